"""Scoring a given answer on a server that echoes a prompt's log-probabilities, as vLLM does.

The server's /tokenize writes each prompt as its chat route would, up to where the answer begins.
The answer's own token ids are appended, and /completions is given the ids. So the answer is never
searched for, and no chat template can trim it or put anything before it.
"""

from typing import Any

import numpy as np

from chunkwise.errors import InputError, brief
from chunkwise.models.generative import Answer
from chunkwise.models.http.chat_reply import Reply
from chunkwise.models.http.chat_request import Messages
from chunkwise.models.http.client import Refusal
from chunkwise.models.http.conversation import Conversation, Exchange
from chunkwise.models.http.scoring import (
    INSTEAD,
    LACKING,
    TRIAL,
    AnswerTokens,
    CannotScore,
    Scored,
    ScoringRoute,
    placed,
    shared,
    visible,
)
from chunkwise.models.masker import BatchCounter

_ENDING_TOKENS = 16  # of a prompt, after which the answer is tokenized


class Echo(ScoringRoute):
    """The pages of a chat server that tokenize and score."""

    def __init__(self, chat: Conversation) -> None:
        super().__init__(chat)
        self._base = chat.client.url.path.removesuffix("/chat/completions")
        self._root = self._base.removesuffix("/v1")
        self._decodes = True  # or it has no /detokenize, and the echoed names must do

    @classmethod
    def tried(
        cls,
        chat: Conversation,
        messages: Messages,
        reply: Reply,
        exchange: Exchange,
        counter: BatchCounter,
    ) -> "Echo":
        """Try the server on messages that it has answered. Many ignore fields that they lack."""
        echo = cls(chat)
        if echo._base == chat.client.url.path:
            raise CannotScore("it has no page for plain completions")
        with echo._on_trial("to tokenize or echo a prompt"):
            prompt = echo._prompt(messages, exchange)
            if len(prompt) != reply.prompt_tokens:
                raise CannotScore("its /tokenize does not write a prompt as its chat does")
            ending, ids = prompt[-_ENDING_TOKENS:], echo._ids(TRIAL.text, exchange)
            counter.count(1)
            names = echo._echoed(ending + ids, len(ending + ids) - 1, exchange).names
            try:
                before = echo._text(ending, exchange)
            except Refusal as refusal:
                if refusal.status not in LACKING:
                    raise
                echo._decodes, before = False, "".join(names[: -len(ids)])
                echo._spelt(TRIAL, names[-len(ids) :])
            echo._refuse_open_thoughts(before)
        return echo

    def tokens_of(
        self, answer: Answer, messages: Messages, exchange: Exchange, counter: BatchCounter
    ) -> AnswerTokens:
        ending = self._prompt(messages, exchange)[-_ENDING_TOKENS:]
        if self._decodes:
            before = self._text(ending, exchange)
        else:
            counter.count(1)
            before = "".join(self._echoed(ending, len(ending) - 1, exchange).names)
        sent, remarks = self._escaped(answer.text, exchange)
        # Alone, a text may be given a leading space that the model would not write here.
        prompt, joint = (self._ids(before + it, exchange) for it in ("", sent))
        ids = joint[len(prompt) :] if joint[: len(prompt)] == prompt else self._ids(sent, exchange)

        def decoded(count: int) -> str:
            return visible(self._text(ending + ids[:count], exchange)).removeprefix(visible(before))

        if self._decodes and (back := decoded(len(ids))) != (own := visible(answer.text)):
            at = shared(back, own)
            raise InputError(
                f"The tokenizer of {self._client.name} changes the answer at "
                f"{brief(own[at : at + 20])}, so its tokens cannot be placed. Give the answer as "
                f"the model would write it. {INSTEAD}"
            )
        counter.count(1)
        names = self._echoed(ending + ids, len(ids), exchange).names
        spans = placed(answer.text, names, decoded) if self._decodes else self._spelt(answer, names)
        return AnswerTokens(sent, ids, spans, names, remarks)

    def _scored(self, messages: Messages, answer: AnswerTokens, exchange: Exchange) -> Scored:
        ids = self._prompt(messages, exchange) + answer.ids
        return self._echoed(ids, len(answer.ids), exchange)

    def _prompt(self, messages: Messages, exchange: Exchange) -> list[int]:
        request = self._chat.fields.request(self._chat.model, messages, 0)
        for name in ("temperature", "max_tokens"):  # vLLM would log a warning about each
            request.pop(name, None)
        return self._tokenized(request, exchange)

    def _ids(self, text: str, exchange: Exchange) -> list[int]:
        return self._tokenized(self._request(prompt=text, add_special_tokens=False), exchange)

    def _tokenized(self, request: dict[str, Any], exchange: Exchange) -> list[int]:
        def read(reply: Any) -> list[int]:
            ids = list(reply["tokens"])
            if not ids or not all(type(each) is int for each in ids):  # llama.cpp reads no messages
                raise ValueError
            return ids

        why = "its /tokenize gave no tokens"
        return self._post(f"{self._root}/tokenize", request, read, why, exchange)

    def _text(self, ids: list[int], exchange: Exchange) -> str:
        def read(reply: Any) -> str:
            return str(reply["prompt" if "prompt" in reply else "text"])  # vLLM's, or SGLang's

        request = self._request(tokens=ids, skip_special_tokens=False)
        why = "its /detokenize gave no text"
        return self._post(f"{self._root}/detokenize", request, read, why, exchange)

    def _echoed(self, ids: list[int], last: int, exchange: Exchange) -> Scored:
        """Score the ``last`` of some tokens. One more is written, since not all servers take 0."""

        def read(reply: Any) -> Scored:
            count, written = self._bill(reply["usage"], exchange)
            if count != len(ids):
                raise self._unexpected(f"it read {count:,} tokens of a prompt of {len(ids):,}")
            listed = reply["choices"][0]["logprobs"]
            names, scores = listed["tokens"], listed["token_logprobs"]
            if not len(names) == len(scores) == count + written:
                raise ValueError
            # Only the first token has no score. None becomes NaN, which fails the comparison.
            found = np.array(scores[1:count], np.float64)
            if not ((found[-last:] <= 1e-4).all() and found.any()):
                raise ValueError
            model = str(reply["model"]) if reply.get("model") else None
            return Scored(list(map(str, names[count - last : count])), found[-last:], model)

        # SGLang scores no prompt if `logprobs` is 0.
        request = self._request(prompt=ids, echo=True, logprobs=1, max_tokens=1, temperature=0)
        request["return_tokens_as_token_ids"] = False
        why = "it did not echo a log-probability for each token of a prompt"
        with self._chat.spending.reserving(len(ids) + 1):
            return self._post(f"{self._base}/completions", request, read, why, exchange)

    def _request(self, **fields: Any) -> dict[str, Any]:
        """The user's own fields go too, since they may hold a key or choose an adapter."""
        return {"model": self._chat.model, **self._chat.fields.own, **fields}
