"""The fields of a chat request, which adapt to what the server refuses."""

import re
from typing import Any

from chunkwise.errors import InputError
from chunkwise.models.http.client import Refusal
from chunkwise.models.template import Template

Messages = list[dict[str, Any]]
TOKENS_TO_THINK = 4096
LENGTHS = ("max_tokens", "max_completion_tokens")
OBJECTIONS = (400, 403, 422)  # the statuses with which servers refuse a field
_TOP_LOGPROBS = 20  # the most that OpenAI, vLLM and Ollama list
_FEWER_TOP_LOGPROBS = 5  # the most that TGI lists
_MORE_TOP_LOGPROBS = 200  # llama.cpp has no limit
_SHORTEST_ANSWER, _LONGEST_ANSWER = 5, 64  # tokens
_OPTIONAL = (
    *("reasoning_effort", "chat_template_kwargs", "temperature"),
    *("continue_final_message", "add_generation_prompt"),
)


def tokens_for(labels: tuple[str, ...]) -> int:
    """Return enough tokens for any label, with Markdown around it."""
    longest = max(len(label.encode()) for label in labels)
    return min(max(longest + 2, _SHORTEST_ANSWER), _LONGEST_ANSWER)


class RequestFields:
    """``own`` are the user's fields, which never change. Their messages precede the prompt's.

    ``written`` is the limit on an answer's tokens, unless a request asks for more room. A model
    that picks no label is asked for no log-probabilities, and is left to think as it does in use.
    """

    def __init__(self, template: Template, own: Any, written: int, picks_a_label: bool) -> None:
        self._own = dict(own) if isinstance(own, dict) else {}
        self._earlier = self._own.pop("messages", [])
        is_chat = isinstance(self._earlier, list) and all(
            isinstance(each, dict) and "content" in each for each in self._earlier
        )
        if not (is_chat and (own is None or isinstance(own, dict))):
            raise InputError(
                'With the openai protocol, `request=` holds further fields, such as {"seed": 1} '
                'or {"messages": [{"role": "system", "content": "…"}]}.'
            )
        # At temperature 0 the answer is the likeliest, and the log-probabilities are not scaled.
        # A penalty would change them.
        self._first: dict[str, Any] = {"max_tokens": written, "temperature": 0}
        if picks_a_label and self._own.get("logprobs", True):
            self._first |= {"logprobs": True, "top_logprobs": _TOP_LOGPROBS}
        if template.begins_answer:  # vLLM would otherwise begin another turn
            self._first |= {"continue_final_message": True, "add_generation_prompt": False}
        self._fields = dict(self._first)
        self._length = "max_tokens"
        self._may_think = not picks_a_label
        self._has_asked_not_to_think = self._lists_more = False
        if "max_completion_tokens" in self._own:
            self._rename_length()

    @property
    def wants_logprobs(self) -> bool:
        return bool(self._all().get("logprobs"))

    @property
    def may_sample(self) -> bool:
        """Whether the server may sample. Given no temperature, it uses its own, usually 1."""
        return bool(self._all().get("temperature") != 0)

    @property
    def own(self) -> dict[str, Any]:
        return {name: it for name, it in self._own.items() if it is not None}

    def answer_limit(self, room: int = 0) -> int:
        """Return the most tokens that an answer may have, if it is to have ``room`` at least."""
        return int(self._all(room).get(self._length, TOKENS_TO_THINK))

    def request(self, model: str, messages: Messages, room: int) -> dict[str, Any]:
        return {"model": model, "messages": [*self._earlier, *messages], **self._all(room)}

    def adapt_to(self, refusal: Refusal) -> bool:
        """Change a field that a refusal names, and say whether there was one."""
        before, fields, text = self._all(), self._fields, refusal.text.lower()
        if refusal.status not in OBJECTIONS:
            return False
        if self._length == "max_tokens" and re.search(r"use \W*max_completion_tokens", text):
            # It is a reasoning model of OpenAI's, which may take more once it does not think.
            self._fields = dict(self._first)
            self._rename_length()
            self._ask_not_to_think(reasoning_effort="none")
        elif "output limit was reached" in text:
            return self.get_past_thinking()
        elif re.search(r"log.?prob|top_n_tokens", text):
            is_too_many = re.search(r"top_|greater than", text)
            if is_too_many and fields.get("top_logprobs") == _TOP_LOGPROBS:
                fields["top_logprobs"] = _FEWER_TOP_LOGPROBS
            else:
                self._do_without_logprobs()
        elif named := [name for name in _OPTIONAL if name in text and name in fields]:
            for name in named:
                del fields[name]
        elif re.search("think|reasoning|budget", text):  # Gemini words it by its own settings
            fields.pop("reasoning_effort", None)
        return self._all() != before

    def get_past_thinking(self, keeps_logprobs: bool = False) -> bool:
        """Ask the model not to think, or else give it room to. Say whether anything changed."""
        before = self._all()
        if self._has_asked_not_to_think or self._may_think:
            self._fields[self._length] = TOKENS_TO_THINK
            if not keeps_logprobs:
                self._do_without_logprobs()  # they would be of the thoughts, or of a mind made up
        else:
            unthinking = {"enable_thinking": False}
            self._ask_not_to_think(reasoning_effort="none", chat_template_kwargs=unthinking)
        return self._all() != before

    def list_more(self, room: int) -> bool:
        """Ask for a longer list of likeliest tokens, and say whether anything changed.

        A small model's rarer spellings of a label lie past the twentieth, and move its log-odds.
        """
        before, self._lists_more = self._all(room), True
        return self._all(room) != before

    def _all(self, room: int = 0) -> dict[str, Any]:
        limit = {self._length: max(self._fields.get(self._length, 0), room)}
        fields = self._fields | limit
        length = (fields | self._own).get(self._length) or TOKENS_TO_THINK
        is_short = length <= _LONGEST_ANSWER  # or the reply would take megabytes
        if self._lists_more and fields.get("top_logprobs") == _TOP_LOGPROBS and is_short:
            fields["top_logprobs"] = _MORE_TOP_LOGPROBS
        fields |= self._own
        return {name: it for name, it in fields.items() if it is not None}

    def _rename_length(self) -> None:
        self._length = "max_completion_tokens"
        self._fields[self._length] = self._fields.pop("max_tokens")

    def _ask_not_to_think(self, **fields: Any) -> None:
        if not self._may_think:
            self._fields |= fields
            self._has_asked_not_to_think = True

    def _do_without_logprobs(self) -> None:
        self._fields |= {"logprobs": None, "top_logprobs": None}
