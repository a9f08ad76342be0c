"""From a chat server's replies to the labels' probabilities, in one way for all of a model's."""

from dataclasses import replace
from math import log

import numpy as np

from chunkwise.errors import ModelError
from chunkwise.models.http.chat_reply import Reply
from chunkwise.models.http.client import Client
from chunkwise.models.http.logprobs import Step, are_all_certain, read_steps, steps_from
from chunkwise.models.outputs import PROBABILITY_FLOOR, AnswerMetadata, Kind, Outputs, hard_labels
from chunkwise.models.prompt import Prompt
from chunkwise.models.verdicts import NoVerdict, Verdict, VerdictFinder

_TORN = 0.8  # the likeliest label's probability
_NO_LABEL = "the model gave none of the labels. The intervals allow for any"
_AMBIGUOUS = "the verdict could be read in more than one way. The intervals allow for any"
_CUT_OFF = "the model ran out of tokens before its verdict. The intervals allow for any"
_BLOCKED = "the server's content filter blocked the request. The intervals allow for any verdict"
_REFUSED = "the model refused to answer. The intervals allow for any verdict"
_NOT_PLACED = "the verdict could not be found among the tokens listed. The intervals allow for any"
_AFTER_REASONING = (
    "the verdict followed reasoning, so its probability is that given this one line of reasoning, "
    "and is surer than the model is. The intervals allow for other lines"
)


class Reader:
    """Reads replies. The first usable one settles how, since all must be on one scale.

    A verdict is read at the answer's first token, unless the model ``reads_whole``: it is then
    looked for in each whole answer.
    """

    def __init__(
        self, client: Client, prompt: Prompt, finder: VerdictFinder, reads_whole: bool
    ) -> None:
        self._client, self._prompt, self._finder = client, prompt, finder
        self.reads_whole, self.is_settled, self.has_reasoned = reads_whole, False, False
        self._kind: Kind = "logits"

    @property
    def has_logprobs(self) -> bool:
        return self._kind != "one-hot probabilities"

    def needs_room(self, reply: Reply, is_first_try: bool) -> bool:
        """Say whether a reply was cut off before a verdict that we would use."""
        if not reply.is_cut or (self.is_settled and self.has_logprobs and not self.reads_whole):
            return False
        found = self._finder.find(reply.text, is_cut=True)
        if self.reads_whole or not self._begins_with_labels(reply):
            return isinstance(found, NoVerdict)
        # "No doubt" and "1. Style" may begin some reasoning. A model that is torn between labels
        # at that token is answering, though, and a small one may ramble for minutes if let.
        may_mislead = isinstance(found, NoVerdict) and self._finder.begins_like_a_label(reply.text)
        is_torn = self._probabilities(reply.steps, reply).on("probability").max() < _TORN
        return may_mislead and is_first_try and not is_torn

    def outputs(self, reply: Reply, wants_logprobs: bool) -> Outputs:
        if not self.is_settled:
            is_empty = not (reply.steps or reply.text)
            are_real = bool(reply.steps) and not are_all_certain(reply.steps)
            has_logprobs = wants_logprobs and (are_real or is_empty)
            self._kind = "logits" if has_logprobs else "one-hot probabilities"
        if reply.is_filtered or reply.refusal:
            return self._declined(reply)
        found = self._finder.find(reply.text, reply.is_cut)
        if self.is_settled:
            return self._read(reply, found)
        if isinstance(found, Verdict):
            self._adopt(reply, found)
        elif found.is_misleading and self._finder.begins_like_a_label(reply.text):
            return self._unanswered(reply, found)
        outputs = self._read(reply, found)
        self.is_settled = not any(meta.refusal for meta in outputs.metadata)
        return outputs

    def _adopt(self, reply: Reply, verdict: Verdict) -> None:
        """Choose how to read this model from its first verdict."""
        is_misleading = not verdict.is_first and self._finder.begins_like_a_label(reply.text)
        is_at_start = self._begins_with_labels(reply) and not is_misleading
        if self.has_logprobs:
            self.reads_whole |= reply.has_thought or not is_at_start
        else:  # if it was cut off, a short answer has room enough for its verdict
            self.reads_whole |= not verdict.is_first and not reply.is_cut
        if self.has_logprobs and self.reads_whole:
            if not self._steps_of(reply, verdict):
                self._kind = "one-hot probabilities"
            elif verdict.follows_reasoning or reply.has_thought:
                self._kind = "reasoned probabilities"

    def _read(self, reply: Reply, found: Verdict | NoVerdict) -> Outputs:
        is_elsewhere = self.reads_whole or reply.has_thought
        is_another_number = self._finder.begins_with_another_number(reply.text)
        if self.has_logprobs and reply.steps and not (is_elsewhere or is_another_number):
            outputs = self._probabilities(reply.steps, reply)
            is_refused = not self.is_settled and outputs.metadata[0].refusal
            # Two verdicts are more to the point than how the answer would rather begin.
            if is_refused and isinstance(found, NoVerdict) and found.is_misleading:
                return self._unanswered(reply, found)
            return outputs
        if isinstance(found, NoVerdict):
            return self._unanswered(reply, found)
        is_reasoned = found.follows_reasoning or reply.has_thought
        self.has_reasoned |= is_reasoned
        if not self.has_logprobs:
            return hard_labels([found.label], self._prompt.labels)
        if not reply.steps:
            raise ModelError(
                f"{self._client.name} gives log-probabilities only for some requests. To explain "
                'its bare answers, give `request={"logprobs": false}`.'
            )
        if not (steps := self._steps_of(reply, found)):
            return self._any_label(
                _NOT_PLACED,
                f"The model answered {self._quoted(reply.text)}, but its verdict is not among the "
                'tokens listed. To explain its bare answers, give `request={"logprobs": false}`.',
            )
        outputs = self._probabilities(steps, reply)
        [meta] = outputs.metadata
        meta = replace(meta, remarks=meta.remarks + (_AFTER_REASONING,) * is_reasoned)
        values = outputs.values if self._kind == "logits" else np.exp(outputs.values)
        return Outputs(outputs.labels, self._kind, values, metadata=(meta,))

    def _begins_with_labels(self, reply: Reply) -> bool:
        """Say whether the labels hold enough of the first token's probability to be read there."""
        if not reply.steps or are_all_certain(reply.steps) or reply.has_thought:
            return False
        return not self._probabilities(reply.steps, reply).metadata[0].refusal

    def _probabilities(self, steps: list[Step], reply: Reply) -> Outputs:
        return read_steps(self._prompt, steps, reply.has_ended, self._client.secrets.hidden)

    def _steps_of(self, reply: Reply, verdict: Verdict) -> list[Step]:
        return [] if verdict.start is None else steps_from(reply.steps, reply.text, verdict.start)

    def _declined(self, reply: Reply) -> Outputs:
        words = f", saying {self._quoted(reply.refusal)}" if reply.refusal else ""
        if reply.is_filtered:
            return self._any_label(
                _BLOCKED,
                f"The content filter of {self._client.name} blocked the request{words}. Relax the "
                "filter on the server, or leave this input out.",
            )
        return self._any_label(
            _REFUSED, f"The model refused to answer{words}. Change the prompt, or the input."
        )

    def _unanswered(self, reply: Reply, found: NoVerdict) -> Outputs:
        """Record an answer that has no verdict, as a model given an empty text may well give."""
        said = f"The model answered {self._quoted(reply.text)}"
        if reply.is_cut and not found.is_misleading:
            return self._any_label(
                _CUT_OFF,
                f"{said}, and ran out of tokens before any verdict. Give it more, as in "
                '`request={"max_tokens": 16000}` (max_completion_tokens for OpenAI\'s reasoning '
                "models), or end the prompt by asking for one of the labels and nothing else.",
            )
        return self._any_label(
            _AMBIGUOUS if found.is_misleading else _NO_LABEL,
            f"{said}, {self._client.secrets.hidden(found.why)}. End the prompt by asking for one "
            "label and nothing else, or say where the verdict is with `parse=`.",
        )

    def _any_label(self, remark: str, refusal: str) -> Outputs:
        labels, far = self._prompt.labels, -log(PROBABILITY_FLOOR)
        low, high = (-far,) * len(labels), (far,) * len(labels)
        meta = AnswerMetadata(low=low, high=high, remarks=(remark,), refusal=refusal)
        even = np.full((1, len(labels)), 1 / len(labels))
        values = np.log(even) if self._kind == "logits" else even
        return Outputs(labels, self._kind, values, metadata=(meta,))

    def _quoted(self, text: str) -> str:
        """Quote a long answer by both its ends, since a verdict is usually at one of them."""
        secrets, text = self._client.secrets, text.strip()
        if len(hidden := secrets.hidden(text)) > 150 and len(text) < 10_000:
            text = f"{hidden[:60]} … {hidden[-80:]}"
        return secrets.quoted(text)
