"""Scoring a given answer by vLLM's `prompt_logprobs`, which needs only the chat route.

The answer is sent as the assistant's unfinished message, so it ends the prompt. It is found once,
as the tokens that follow the prompt with no answer. Every later prompt must end in those tokens.
"""

from typing import Any

import numpy as np

from chunkwise.models.generative import Answer
from chunkwise.models.http.chat_request import LENGTHS, Messages
from chunkwise.models.http.conversation import Conversation, Exchange
from chunkwise.models.http.scoring import TRIAL, AnswerTokens, Scored, ScoringRoute
from chunkwise.models.masker import BatchCounter


class Prefill(ScoringRoute):
    @classmethod
    def tried(
        cls, chat: Conversation, messages: Messages, exchange: Exchange, counter: BatchCounter
    ) -> "Prefill":
        """Try the server on messages that it has answered. Many ignore fields that they lack."""
        route = cls(chat)
        with route._on_trial("for `prompt_logprobs`"):
            route.tokens_of(TRIAL, messages, exchange, counter)
        return route

    def tokens_of(
        self, answer: Answer, messages: Messages, exchange: Exchange, counter: BatchCounter
    ) -> AnswerTokens:
        # Many templates trim a message, and in the others its space would merge with their own.
        text = answer.text.rstrip() if self._chat.template.begins_answer else answer.text.strip()
        sent, remarks = self._escaped(text, exchange)
        prompt, alone = self._read(messages, "", exchange, counter)
        self._refuse_open_thoughts("".join(alone.names))
        ids, joint = self._read(messages, sent, exchange, counter)
        if ids[: len(prompt)] != prompt:
            raise self._unexpected("its template writes another prompt before a given answer")
        names = joint.names[len(prompt) :]
        return AnswerTokens(sent, ids[len(prompt) :], self._spelt(answer, names), names, remarks)

    def _scored(self, messages: Messages, answer: AnswerTokens, exchange: Exchange) -> Scored:
        (ids, found), count = self._read(messages, answer.text, exchange), len(answer.ids)
        if ids[-count:] != answer.ids:
            raise self._unexpected("it scored other tokens than the answer's")
        return Scored(answer.names, found.scores[-count:], found.model)

    def _read(
        self,
        messages: Messages,
        answer: str,
        exchange: Exchange,
        counter: BatchCounter | None = None,
    ) -> tuple[list[int], Scored]:
        """Return a prompt's token ids and their scores, but for the first, which has none."""

        def read(reply: Any) -> tuple[list[int], Scored]:
            if counter:  # a request that is refused is no call
                counter.count(1)
            count, _ = self._bill(reply["usage"], exchange)
            # Asked for no likelier tokens, it lists at each place only the one that is there.
            listed = [token for (token,) in map(dict.items, reply["prompt_logprobs"][1:])]
            scores = np.array([it["logprob"] for _, it in listed], np.float64)
            if not (len(listed) == count - 1 and (scores <= 1e-4).all() and scores.any()):
                raise ValueError
            names = [str(it["decoded_token"]) for _, it in listed]
            model = str(reply["model"]) if reply.get("model") else None
            return [int(token) for token, _ in listed], Scored(names, scores, model)

        chat, fields = self._chat, dict[str, Any](prompt_logprobs=0)
        if answer:
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
            if chat.template.begins_answer:
                messages, answer = messages[:-1], messages[-1]["content"] + answer
            messages = [*messages, {"role": "assistant", "content": answer}]
        request = chat.fields.request(chat.model, messages, 0) | fields
        request |= {name: 1 for name in LENGTHS if name in request}
        why = "its chat gave no `prompt_logprobs` for each token"
        with chat.spending.reserving(chat.most_read(request["messages"]) + 1):
            return self._post(self._client.url.path, request, read, why, exchange)
