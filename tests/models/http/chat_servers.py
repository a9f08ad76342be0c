"""Chat servers on loopback around one toy language model, each with its own server's quirks.

``OpenAi`` follows openai-python's types and the errors that its users report; ``Vllm`` follows
``vllm/entrypoints``; ``LlamaCpp`` follows ``tools/server`` and the real server's replies;
``Ollama`` follows ``openai/openai.go`` and ``llm/llama_server.go``. ``DeepSeek`` and ``Gemini``
follow the replies that their users report, as do ``Azure`` and ``Gpt5``. ``Anthropic`` follows its
page on OpenAI's SDK, and the errors that its users report.
"""

import re
from collections import Counter
from math import log

import numpy as np
from models.http.servers import Server
from support import keywords

PROMPT = "Review: {text}\nIs it kind?"
END = "<|im_end|>"
CHATTER = [f"Hm{at}" for at in range(30)]


def yes_or_no(text):
    """Return the probability of each answer, as a tuple of tokens."""
    p = keywords([text])[0]
    answers = {("Yes", "."): 0.6 * p, (" yes",): 0.3 * p, ("No",): 0.9 * (1 - p)}
    return answers | {("Not", " sure"): 0.05, ("The", " film"): 0.05}


def chatty(text):
    """Thirty other openings push an unlikely label off any list of twenty."""
    p = keywords([text * 2])[0]
    return {("Yes",): 0.7 * p, ("No",): 0.7 * (1 - p)} | {(it,): 0.01 for it in CHATTER}


def error(status, message, **more):
    return status, {"error": {"message": message, "type": "invalid_request_error", **more}}


class Chat(Server):
    answers = staticmethod(yes_or_no)
    most_listed, context, tokens_billed = 20, 4096, 0
    gives_logprobs = reads_special_tokens = True
    fingerprint, version, path = None, "", "/v1/chat/completions"

    def respond(self, route, request):
        if route != ("POST", self.path):
            return 404, {"detail": "Not Found"}
        message = "\n".join(each["content"] for each in request["messages"])
        if refusal := self.refusal(request, read := self.count(message)):
            return refusal
        self.inputs.append(message)
        if self.reads_special_tokens:
            message = message.split(END)[0]  # the user's turn ends there
        steps, has_ended = self.generate(message, request)
        text = b"".join(token for token, _ in steps).decode(errors="ignore")
        choice = {"index": 0, "message": self.message(text)}
        choice["finish_reason"] = "stop" if has_ended else "length"
        if request.get("logprobs") and self.gives_logprobs:
            top = request.get("top_logprobs", 0)
            choice["logprobs"] = {"content": [self.step(*each, top) for each in steps]}
        read = min(read, self.context - 1)
        total = read + len(steps) + self.hidden_thoughts(message)
        with self.lock:
            self.tokens_billed += total
        return 200, {
            "object": "chat.completion",
            "model": request["model"] + self.version,
            "system_fingerprint": self.fingerprint,
            "choices": [choice],
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": len(steps),
                "total_tokens": total,
            },
        }

    def hidden_thoughts(self, message):
        return 0

    def refusal(self, request, read):
        if request.get("top_logprobs", 0) > self.most_listed:
            return error(400, "Requested sample logprobs of 20, which is greater than max allowed")
        return read >= self.context and error(400, "This model's maximum context length is short")

    def count(self, message):
        special = f"{re.escape(END)}|" * self.reads_special_tokens
        return 9 + len(re.findall(rf"{special}\w+|\S", message))

    def generate(self, message, request):
        assert request.get("temperature", 1) == 0, "the answer would be drawn at random"
        return self.greedy(self.answers(message), request["max_tokens"])

    def greedy(self, answers, most):
        encoded = [
            ([it if isinstance(it, bytes) else it.encode() for it in tokens], p)
            for tokens, p in answers.items()
        ]
        said, steps = [], []
        while len(said) < most:
            following = Counter()
            for tokens, p in encoded:
                if tokens[: len(said)] == said:
                    following[[*tokens, b""][len(said)]] += p
            total = following.total()
            ranked = [(token, p / total) for token, p in following.most_common()]
            if not ranked[0][0]:
                return steps, True
            said.append(ranked[0][0])
            steps.append((said[-1], ranked))
        return steps, False

    def message(self, text):
        return {"role": "assistant", "content": text}

    def step(self, token, ranked, top):
        listed = [self.entry(*each) for each in ranked[:top]]
        return self.entry(*ranked[0]) | {"top_logprobs": listed}

    def entry(self, token, p):
        text = token.decode(errors="replace")
        return {"token": text, "logprob": log(p) if p else -9999.0, "bytes": list(token)}


class OpenAi(Chat):
    reads_special_tokens, version = False, "-2024-08-06"
    fields = ("model", "messages", "max_tokens", "temperature", "logprobs", "top_logprobs", "seed")

    def refusal(self, request, read):
        if unknown := request.keys() - set(self.fields):
            return error(400, f"Unrecognized request argument supplied: {min(unknown)}")
        return super().refusal(request, read)

    def entry(self, token, p):
        return super().entry(token, p) | ({} if token else {"token": "<|end|>", "bytes": None})


class Reasoning(OpenAi):
    """Its thinking is hidden, and counts against the limit."""

    can_stop_thinking = False

    def refusal(self, request, read):
        if self.can_stop_thinking and "logprobs" in request and "reasoning_effort" not in request:
            return error(400, "Unsupported parameter: 'logprobs' is not supported with this model.")
        if "max_tokens" in request:
            return error(
                400,
                "Unsupported parameter: 'max_tokens' is not supported with this model. Use "
                "'max_completion_tokens' instead.",
            )
        if request.get("reasoning_effort") == "none":
            unknown = "Unsupported value: 'reasoning_effort' does not support 'none'."
            return not self.can_stop_thinking and error(400, unknown)
        if "temperature" in request:
            return error(400, "Unsupported value: 'temperature' does not support 0.")
        if "logprobs" in request:
            return error(403, "You are not allowed to request logprobs from this model")
        return request["max_completion_tokens"] < 300 and error(
            400,
            "Could not finish the message because max_tokens or model output limit was reached.",
        )

    def generate(self, message, request):
        return self.greedy(self.answers(message), request["max_completion_tokens"])


class Sampling(Reasoning):
    """It refuses any temperature but its own, 1, so it draws each answer at random."""

    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def generate(self, message, request):
        answers = self.answers(message)
        with self.lock:
            drawn = self.rng.choice(len(answers), p=list(answers.values()))
        return self.greedy({list(answers)[drawn]: 1}, request["max_completion_tokens"])


class DeepSeek(OpenAi):
    """At temperature 0 the chosen token has the log-probability 0, and any other has -9999."""

    lists_others = True

    def step(self, token, ranked, top):
        others = [(each, 0) for each, _ in ranked[1:]]
        return super().step(token, [(token, 1), *others], top if self.lists_others else 0)


class Gemini(Chat):
    """Its thoughts are billed, and only ``total_tokens`` counts them."""

    gives_logprobs = False

    def hidden_thoughts(self, message):
        return 400


class Vllm(Chat):
    pass


class Thinking(Vllm):
    def generate(self, message, request):
        if request.get("chat_template_kwargs", {}).get("enable_thinking", True):
            return self.greedy({("<think>", *["so"] * 50): 1.0}, request["max_tokens"])
        return super().generate(message, request)


class LlamaCpp(Chat):
    most_listed, fingerprint = 50_000, "b1-3c585b3"

    def entry(self, token, p):
        return {"id": 7, **super().entry(token, p)} | ({} if p else {"logprob": -3.4028235e38})


class Ollama(Chat):
    fingerprint = "fp_ollama"

    def refusal(self, request, read):
        return None  # a prompt that is too long is cut

    def entry(self, token, p):
        return {name: it for name, it in super().entry(token, p).items() if it != []}


class Gpt5(Reasoning):
    """Its thoughts use up a small limit, and the reply is then a 200 with nothing in it."""

    thoughts = 300

    def refusal(self, request, read):
        return super().refusal(request | {"max_completion_tokens": 300}, read)

    def respond(self, route, request):
        status, body = super().respond(route, request)
        if status == 200:
            thoughts = min(self.thoughts, request["max_completion_tokens"])
            if thoughts < self.thoughts:
                empty = {"role": "assistant", "content": "", "refusal": None}
                body["choices"] = [{"index": 0, "message": empty, "finish_reason": "length"}]
            body["usage"]["completion_tokens_details"] = {"reasoning_tokens": thoughts}
            for count in ("completion_tokens", "total_tokens"):
                body["usage"][count] += thoughts
            with self.lock:
                self.tokens_billed += thoughts
        return status, body


class Azure(OpenAi):
    """Its filter blocks a prompt before the model sees it."""

    path = "/openai/v1/chat/completions"

    def blocks(self, message):
        return False

    def refusal(self, request, read):
        if self.blocks(request["messages"][-1]["content"]):
            words = "The response was filtered due to the prompt triggering Azure OpenAI's policy."
            inner = {"code": "ResponsibleAIPolicyViolation"}
            return error(400, words, param="prompt", code="content_filter", innererror=inner)
        return super().refusal(request, read)


class Anthropic(Chat):
    """It ignores the fields that it lacks, log-probabilities among them."""

    gives_logprobs = reads_special_tokens = False

    def refusal(self, request, read):
        if not all(each["content"].strip() for each in request["messages"]):
            return error(400, "messages: text content blocks must contain non-whitespace text")
        return None


class ThinkingGemini(Chat):
    """It refuses unknown fields, in a list of errors, and has no message until it has thought."""

    path, can_stop_thinking = "/v1beta/openai/chat/completions", False
    fields = ("model", "messages", "max_tokens", "temperature", "reasoning_effort")

    def refusal(self, request, read):
        unknown = [name for name in request if name not in self.fields]
        words = "\n".join(
            f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
            for name in unknown
        )
        if not words and request.get("reasoning_effort") == "none" and not self.can_stop_thinking:
            words = "Budget 0 is invalid. This model only works in thinking mode."
        return words and (400, [{"error": {"code": 400, "message": words}}])

    def respond(self, route, request):
        status, body = super().respond(route, request)
        if status == 200 and request.get("reasoning_effort") != "none":
            thoughts = min(300, request["max_tokens"])
            if thoughts < 300:
                empty = {"role": "assistant"}
                body["choices"] = [{"index": 0, "message": empty, "finish_reason": "length"}]
            body["usage"]["total_tokens"] += thoughts
            with self.lock:
                self.tokens_billed += thoughts
        return status, body
