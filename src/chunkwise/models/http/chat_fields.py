"""The fields of a chat request. Servers differ in which they take, and each says what it won't."""

import re
from typing import Any

from chunkwise.errors import InputError
from chunkwise.models.http.client import Refusal

_TOP, _TOP_AT_LEAST = 20, 5  # OpenAI's, vLLM's and Ollama's limit; TGI's
_SHORTEST_ANSWER, _LONGEST_ANSWER = 5, 64  # tokens
TOKENS_TO_THINK = 4096
_OBJECTIONS = (400, 403, 422)


class Fields:
    """``own`` are the user's, which always stand. Their messages come before the prompt."""

    def __init__(self, labels: tuple[str, ...], own: Any) -> None:
        self._own = dict(own) if isinstance(own, dict) else {}
        self._earlier = self._own.pop("messages", [])
        is_chat = isinstance(self._earlier, list) and all(
            isinstance(each, dict) and "content" in each for each in self._earlier
        )
        if not (is_chat and (own is None or isinstance(own, dict))):
            raise InputError(
                'With the openai protocol, request holds further fields, such as {"seed": 1} or '
                '{"messages": [{"role": "system", "content": "…"}]}.'
            )
        # Enough for any label, with Markdown around it. At temperature 0 the answer is the
        # likeliest, and the log-probabilities are not scaled. A penalty would change them.
        longest = max(len(label.encode()) for label in labels)
        written = min(max(longest + 2, _SHORTEST_ANSWER), _LONGEST_ANSWER)
        self._first: dict[str, Any] = {"max_tokens": written, "temperature": 0}
        if self._own.get("logprobs", True):
            self._first |= {"logprobs": True, "top_logprobs": _TOP}
        self._fields = dict(self._first)
        self._length = "max_tokens"
        self._has_asked_not_to_think = False
        if "max_completion_tokens" in self._own:
            self._rename_length()

    @property
    def wants_logprobs(self) -> bool:
        return bool(self._all().get("logprobs"))

    @property
    def may_sample(self) -> bool:
        """Without a temperature, a server uses its own, which is usually 1."""
        return bool(self._all().get("temperature") != 0)

    @property
    def most_written(self) -> int:
        return int(self._all().get(self._length, TOKENS_TO_THINK))

    def request(self, model: str, message: str) -> dict[str, Any]:
        messages = [*self._earlier, {"role": "user", "content": message}]
        return {"model": model, "messages": messages, **self._all()}

    def give_way_to(self, refusal: Refusal) -> bool:
        """Change a field that a refusal names, and say whether there was one."""
        before, fields, text = self._all(), self._fields, refusal.text.lower()
        if refusal.status not in _OBJECTIONS:
            return False
        if self._length == "max_tokens" and re.search(r"use \W*max_completion_tokens", text):
            # It is a reasoning model of OpenAI's, which may take more once it does not think.
            self._fields = dict(self._first)
            self._rename_length()
            self._ask_not_to_think(reasoning_effort="none")
        elif "output limit was reached" in text:
            return self.get_past_thinking()
        elif re.search(r"log.?prob|top_n_tokens", text):
            is_too_many = (
                re.search(r"top_|greater than", text) and fields.get("top_logprobs") == _TOP
            )
            if is_too_many:
                fields["top_logprobs"] = _TOP_AT_LEAST
            else:
                self._do_without_logprobs()
        else:
            for name in ("reasoning_effort", "chat_template_kwargs", "temperature"):
                if name in text:
                    fields.pop(name, None)
        return self._all() != before

    def get_past_thinking(self) -> bool:
        """Ask the model not to think, or failing that let it, and say whether that is new."""
        before = self._all()
        if self._has_asked_not_to_think:
            self._fields[self._length] = TOKENS_TO_THINK
            self._do_without_logprobs()  # they would be of the thoughts, or of a mind made up
        else:
            unthinking = {"enable_thinking": False}
            self._ask_not_to_think(reasoning_effort="none", chat_template_kwargs=unthinking)
        return self._all() != before

    def _all(self) -> dict[str, Any]:
        return {name: it for name, it in (self._fields | self._own).items() if it is not None}

    def _rename_length(self) -> None:
        self._length = "max_completion_tokens"
        self._fields[self._length] = self._fields.pop("max_tokens")

    def _ask_not_to_think(self, **fields: Any) -> None:
        self._fields |= fields
        self._has_asked_not_to_think = True

    def _do_without_logprobs(self) -> None:
        self._fields |= {"logprobs": None, "top_logprobs": None}
