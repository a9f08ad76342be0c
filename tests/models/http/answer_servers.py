"""Servers that write answers: one around a real network, and the chat servers around a toy.

``ScoringVllm`` follows vLLM's ``entrypoints/openai/completion`` and ``chat_completion``,
``entrypoints/serve/tokenize`` and ``v1/engine/logprobs.py``. ``Sglang`` follows
``serving_completions.py`` and ``serving_tokenize.py``. ``llama_cpp_pages`` follows
``tools/server``, and ``tgi_pages`` the router's ``server.rs``.
"""

import re

import torch
from models.http.chat_servers import error
from models.http.servers import Server

BROKEN = "\ufffd"


class ScoringVllm(Server):
    """``pair`` is a (model, tokenizer). Fields that it does not know are ignored."""

    pair, context, tokens_billed, version = None, 512, 0, ""
    says = "It is so."
    blocked = ()  # pages that a gateway does not pass

    def respond(self, route, request):
        pages = {
            "/tokenize": self.tokenize,
            "/detokenize": self.detokenize,
            "/v1/completions": self.complete,
            "/v1/chat/completions": self.chat,
        }
        if route[1] not in pages or route[1] in self.blocked:
            return 404, {"detail": "Not Found"}
        with self.lock:
            return pages[route[1]](request)

    def templated(self, request):
        return self.pair[1].apply_chat_template(
            request["messages"],
            add_generation_prompt=request.get("add_generation_prompt", True),
            continue_final_message=request.get("continue_final_message", False),
            **request.get("chat_template_kwargs", {}),
        )["input_ids"]

    def tokenize(self, request):
        if "messages" in request:
            ids = self.templated(request)
        else:
            special = request.get("add_special_tokens", True)
            ids = self.pair[1].encode(request["prompt"], add_special_tokens=special)
        return 200, {"count": len(ids), "max_model_len": self.context, "tokens": ids}

    def detokenize(self, request):
        return 200, {"prompt": self.pair[1].decode(request["tokens"])}

    def reply(self, request, choice, read, written):
        if read + request["max_tokens"] > self.context:
            return error(400, f"This model's maximum context length is {self.context} tokens.")
        self.tokens_billed += read + written
        usage = {"prompt_tokens": read, "completion_tokens": written}
        return 200, {"model": request["model"] + self.version, "choices": [choice], "usage": usage}

    def chat(self, request):
        ids = self.pair[1].encode(self.says, add_special_tokens=False)
        said = ids[: request["max_tokens"]]
        choice = {
            "message": {"role": "assistant", "content": self.pair[1].decode(said)},
            "finish_reason": "stop" if said == ids else "length",
        }
        status, body = self.reply(request, choice, len(read := self.templated(request)), len(said))
        return status, body | {"prompt_logprobs": self.prompt_logprobs(request, read)}

    def prompt_logprobs(self, request, ids):
        if request.get("prompt_logprobs") is None:
            return None
        assert request["prompt_logprobs"] == 0  # or the likeliest tokens would follow each one
        rows = zip(ids, self.scored(ids)[1], self.names(ids), strict=False)
        listed = [{str(at): {"logprob": p, "rank": 1, "decoded_token": it}} for at, p, it in rows]
        return [None, *listed[1:]]

    def scored(self, ids):
        """Return the ids and one more that is written, and the score of each."""
        with torch.no_grad():
            logits = self.pair[0](torch.tensor([ids]), use_cache=False).logits[0]
        every = [*ids, int(logits[-1].argmax())]
        given = logits[range(len(ids)), every[1:]] - logits.logsumexp(-1)
        return every, [None, *given.clamp(min=-9999.0).tolist()]

    def complete(self, request):
        ids = request["prompt"][-request.get("truncate_prompt_tokens", 0) :]
        every, scores = self.scored(ids)
        start = 0 if self.echoes(request) else len(ids)
        listed = {"tokens": self.names(every)[start:], "token_logprobs": scores[start:]}
        choice = {"logprobs": None if request.get("logprobs") is None else listed}
        return self.reply(request, choice, len(ids), 1)

    def echoes(self, request):
        return request.get("echo")

    def names(self, ids):
        """A token that ends in part of a character is empty, and the one that ends it has all."""
        decode, found, begun = self.pair[1].decode, [], []
        for token in ids:
            begun.append(token)
            if not (text := decode(begun)).endswith(BROKEN):
                begun = []
            found.append("" if begun else text)
        return found


class OlderVllm(ScoringVllm):
    """It decodes each token alone."""

    def names(self, ids):
        return [self.pair[1].decode([token]) for token in ids]


class Sglang(OlderVllm):
    def prompt_logprobs(self, request, ids):
        return None

    def detokenize(self, request):
        skips = request.get("skip_special_tokens", True)
        return 200, {"text": self.pair[1].decode(request["tokens"], skip_special_tokens=skips)}

    def echoes(self, request):
        return request.get("echo") and request.get("logprobs")


class EarlyVllm(ScoringVllm):
    """It names tokens as the vocabulary spells them."""

    def names(self, ids):
        return self.pair[1].convert_ids_to_tokens(ids)


def llama_cpp_pages(handler, request):
    """Its /tokenize reads only `content`."""
    if handler.path == "/tokenize":
        return 200, {"tokens": list(range(len(request.get("content", ""))))}
    return handler.path == "/v1/completions" and error(400, "Only no echo is supported")


def tgi_pages(handler, request):
    if handler.path == "/tokenize" and "inputs" not in request:
        return (
            422,
            "Failed to deserialize the JSON body into the target type: missing field `inputs`",
        )
    return None


def retelling(text):
    """Repeat each sentence of the context that has a number, and add a fact of its own."""
    facts = [it.strip() for it in re.findall(r"[^.:\n]+\.", text) if re.search(r"\d", it)]
    said = " ".join([*dict.fromkeys(facts), "Paris is in France."])
    return {tuple(re.findall(r"\s*\S+", said)): 1.0}
