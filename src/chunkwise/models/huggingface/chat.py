"""Messages as a tokenizer's chat template writes them, in tokens, with the input's text kept text.

ONNX models use this module too, so it must not import torch.
"""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from chunkwise.errors import InputError, brief, describe
from chunkwise.models.template import Turn
from chunkwise.text.form import ROLES
from chunkwise.text.spans import Span, owners

_FIRST_PRIVATE_CHARACTER = 0xE000
# What ends the written chat, as ``apply_chat_template`` is told.
NEW_ANSWER = {"add_generation_prompt": True, "enable_thinking": False}
BEGUN_ANSWER = {"continue_final_message": True, "enable_thinking": False}
NO_ANSWER: dict[str, bool] = {}


class Copy(NamedTuple):
    """A text of the input, without its outer spaces, and where the template has written it."""

    turn: int
    source: Span  # in that turn's content
    span: Span  # in what was written


@dataclass(frozen=True)
class Written:
    """The string that a model reads."""

    text: str
    copies: list[Copy]  # in the order in which they were written


class ChatTemplate:
    """A fast tokenizer and its chat template. With no template, it takes one user's message.

    Control tokens that the input spells, such as <|im_end|>, are tokenized as ordinary text.
    """

    def __init__(self, tokenizer: Any, ending: dict[str, bool]) -> None:
        self._tokenizer, self._ending = tokenizer, ending
        self._source = source = str(getattr(tokenizer, "chat_template", None) or "")
        self.exists = bool(source)
        added = tokenizer.added_tokens_decoder
        # Templates also use control tokens that are not marked as special, such as <think>.
        used = {at for at, it in added.items() if it.content.strip() and it.content in source}
        special = (at for at, token in added.items() if token.special)
        self._controls: set[int] = {*tokenizer.all_special_ids, *special, *used}
        self._unknown = tokenizer.unk_token_id  # which is slow to look up for every token
        self._markers = [added[at].content for at in sorted(used)]

    def write(self, turns: Sequence[Turn]) -> Written:
        """Fill in the template, or refuse if it leaves out any of the input's text.

        A template may trim, reorder or drop messages, and look at what they say. So it gets the
        real contents, with marks around the input's texts, which show where they went.
        """
        sources = [
            (at, core)
            for at, turn in enumerate(turns)
            for span in turn.filled
            if (core := _without_spaces(turn.content, span)).start < core.end
        ]
        if not self.exists:
            [turn] = turns
            return Written(turn.content, [Copy(0, span, span) for _, span in sources])
        messages = [turn.message for turn in turns]
        taken = set(self._source).union(*(str(it) for each in messages for it in each.values()))
        characters = map(chr, range(_FIRST_PRIVATE_CHARACTER, sys.maxunicode))
        mark = next(each for each in characters if each not in taken)
        for number, (at, span) in reversed(list(enumerate(sources))):
            content = messages[at]["content"]
            text = span.of(content)
            for marker in self._markers:  # or Qwen's template drops all before a </think>
                text = text.replace(marker, f"{marker[0]}{mark}-{marker[1:]}")
            marked = f"{mark}{number}({text}{mark}{number})"
            messages[at]["content"] = content[: span.start] + marked + content[span.end :]
        applied = self._applied(messages).replace(f"{mark}-", "")
        text, *found = re.split(rf"{mark}(\d+)\(([^{mark}]*){mark}\1\)", applied)
        copies, missing = [], set(range(len(sources)))
        for index, copied, after in zip(found[::3], found[1::3], found[2::3], strict=True):
            copies.append(Copy(*sources[int(index)], Span(len(text), len(text) + len(copied))))
            missing.discard(int(index))
            text += copied + after
        if missing or mark in text:
            at = sources[min(missing, default=0)][0]
            raise InputError(
                f"This model's chat template leaves out all or part of message {at}, whose role "
                f"is {brief(turns[at].role)}, so the model would not read it. Give it a role and "
                "a place that the template takes, or join it to another message."
            )
        return Written(text, copies)

    def check(self, turns: Sequence[Turn]) -> None:
        """Refuse messages that would not all reach the model, each as what it is."""
        for at, turn in enumerate(turns):
            role = [] if turn.role in ROLES else [("role", turn.role)]
            for name, value in (*role, *turn.extra):
                if self.control_in(str(value)):
                    raise InputError(
                        f"The {brief(name)} of message {at} spells a special token of the "
                        f"model's: {brief(value)}. Change it, or move it into the content."
                    )
        self.write([turn.wholly_filled() for turn in turns])

    def encode(self, written: Written) -> tuple[list[int], list[Span]]:
        """Return the tokens, and their places in what was written."""
        whole, texts = written.text, [copy.span for copy in written.copies]
        ids, spans = self._encode(whole, add_special_tokens=not self.exists)
        controls = [
            at for at, token in enumerate(ids) if self._is_control(token, spans[at].of(whole))
        ]
        inside = owners([_without_spaces(whole, spans[at]) for at in controls], texts)
        forged = {at for at, owner in zip(controls, inside, strict=True) if owner >= 0}
        if not forged:
            return ids, spans
        # A forged control token is one inside the user's text. A tokenizer reads each stretch
        # between control tokens separately, so only the stretches with a forged one are read again.
        found, plain = list[tuple[int, Span]](), list(zip(ids, spans, strict=True))
        for before, after in pairwise([-1, *sorted({*controls} - forged), len(ids)]):
            if forged.isdisjoint(range(before + 1, after)):
                found += plain[before + 1 : after]
            else:
                found += self.as_text(whole, Span(spans[before + 1].start, spans[after - 1].end))
            found += plain[after : after + 1]
        return [token for token, _ in found], [span for _, span in found]

    def control_in(self, text: str, **keywords: bool) -> str | None:
        """Return the first part of a text that the tokenizer reads as a control token."""
        tokens = zip(*self._encode(text, **keywords), strict=True)
        return next((at.of(text) for it, at in tokens if self._is_control(it, at.of(text))), None)

    def token_spans(self, text: str) -> list[Span]:
        """Return where a text's tokens are, if it is read by itself."""
        return self._encode(text, split_special_tokens=True)[1]

    def _applied(self, messages: list[dict[str, Any]]) -> str:
        try:
            return str(
                self._tokenizer.apply_chat_template(messages, tokenize=False, **self._ending)
            )
        except Exception as error:
            roles = brief([message["role"] for message in messages], 120)
            remedy = (
                "Give messages that it takes; or set the tokenizer's chat_template to None, and "
                "write the template into the prompt."
            )
            if not all(message["content"] for message in messages):
                remedy += " If it takes no empty message, keep that role in place with `hold=`."
            raise InputError(
                f"This model's chat template does not take messages with the roles {roles} "
                f"({describe(error)}). {remedy}"
            ) from error

    def _is_control(self, token: int, source: str) -> bool:
        if token == self._unknown:  # it also stands for any unknown character
            return bool(source.strip() == self._tokenizer.unk_token)
        return token in self._controls

    def as_text(self, whole: str, stretch: Span) -> list[tuple[int, Span]]:
        """Tokenize without control tokens. One that the tokenizer insists on is spelt out."""
        found = []
        encoded = self._encode(stretch.of(whole), split_special_tokens=True)
        for token, (start, end) in zip(*encoded, strict=True):
            span = Span(stretch.start + start, stretch.start + end)
            if self._is_control(token, span.of(whole)):
                letters = (Span(at, at + 1) for at in range(*span))
                found += [(it, at) for at in letters for it in self._encode(at.of(whole))[0]]
            else:
                found.append((token, span))
        return found

    def _encode(self, text: str, **keywords: bool) -> tuple[list[int], list[Span]]:
        keywords = {"add_special_tokens": False, "verbose": False} | keywords
        encoded = self._tokenizer(text, return_offsets_mapping=True, **keywords)
        return encoded["input_ids"], [Span(*edges) for edges in encoded["offset_mapping"]]


def _without_spaces(text: str, span: Span) -> Span:
    """Trim as a template does. A control token's span, too, may take in the spaces around it."""
    source = span.of(text)
    start = span.end - len(source.lstrip())
    return Span(start, start + len(source.strip()))
