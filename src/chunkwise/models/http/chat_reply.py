"""A chat completion, as the servers that share OpenAI's protocol each write it."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from chunkwise.models.http.client import Refusal
from chunkwise.models.http.logprobs import Step, steps_in

# A chat template may open the thoughts itself, so that the answer only closes them.
_THOUGHTS = re.compile(r"^.*?</think>|^\s*<think>.*", re.DOTALL)
_FILTERED = re.compile(r"content_filter|ResponsibleAIPolicyViolation|content_policy_violation")


@dataclass(frozen=True)
class Reply:
    """The parts of a chat completion that we use."""

    text: str = ""  # without any thoughts
    steps: list[Step] = field(default_factory=list)
    has_ended: bool = False  # the model stopped of itself
    is_cut: bool = False  # by the limit on its length
    has_thought: bool = False  # in sight, or in place of any answer
    has_thought_unseen: bool = False
    is_filtered: bool = False
    refusal: str = ""  # the words of the model or of the filter, in place of an answer
    prompt_tokens: int | None = None
    billed_tokens: int | None = None  # in all, with any hidden thoughts
    model: str | None = None
    is_from_ollama: bool = False
    is_from_llama_cpp: bool = False

    @classmethod
    def of(cls, body: str) -> "Reply":
        """Read a reply's body. One of another shape raises whatever reading it does."""
        reply = json.loads(body)
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        finish, read = str(choice.get("finish_reason")), usage.get("prompt_tokens")
        is_cut, is_filtered = finish == "length", finish.startswith("content_filter")
        # Gemini sends no message if it has nothing to put in one.
        message = (choice.get("message") or {}) if is_cut or is_filtered else choice["message"]
        parts = _parts(message.get("content") or "")
        text = "".join(part["text"] for part in parts if part.get("type") == "text")
        refusals = [it.get("refusal") for it in (message, *parts)]
        steps = steps_in((choice.get("logprobs") or {}).get("content") or [])
        thoughts = message.get("reasoning_content") or message.get("reasoning")
        thoughts = thoughts or any(part.get("type") == "thinking" for part in parts)
        # Gemini counts its thoughts only in the total.
        in_parts = int(read) + int(usage.get("completion_tokens") or 0) if read else 0
        total = int(usage.get("total_tokens") or 0)
        unseen = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        return cls(
            text=_THOUGHTS.sub("", text, count=1),
            steps=steps,
            has_ended=finish == "stop",
            is_cut=is_cut,
            has_thought=bool(thoughts or _THOUGHTS.match(text) or (is_cut and not (text or steps))),
            has_thought_unseen=bool(unseen or total > in_parts > 0),
            is_filtered=is_filtered,
            refusal=str(next(filter(None, refusals), "")),
            prompt_tokens=int(read) if read else None,
            billed_tokens=max(in_parts, total) or None,
            model=str(reply["model"]) if reply.get("model") else None,
            is_from_ollama=reply.get("system_fingerprint") == "fp_ollama",
            is_from_llama_cpp="timings" in reply,
        )

    @classmethod
    def of_filter(cls, refusal: Refusal) -> "Reply | None":
        """Azure's filter answers 400 to a prompt that it blocks. That is about this input alone."""
        if refusal.status != 400 or not _FILTERED.search(refusal.text):
            return None
        words = refusal.text
        with suppress(ValueError, TypeError, LookupError, RecursionError):
            words = str(json.loads(words)["error"]["message"])
        return cls(is_filtered=True, refusal=words)


def status_inside(body: str) -> int | None:
    """Return the status of an error that came inside a 200, as gateways send a model's failure."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        reply = json.loads(body) if '"error"' in body else {}
        reply = reply[0] if isinstance(reply, list) else reply
        choice = (reply.get("choices") or [{}])[0]
        error = choice.get("error") or reply.get("error")
        if error or choice.get("finish_reason") == "error":
            code = str(error.get("code") if isinstance(error, dict) else "")
            # Its 502 or 503 is not a cold start, since the server itself has answered.
            return int(code) if re.fullmatch(r"4\d\d", code) else 500
    return None


def _parts(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}]
