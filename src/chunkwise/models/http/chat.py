"""A served language model that is prompted to choose among labels."""

from dataclasses import replace
from threading import Event
from typing import Any

from chunkwise.models.http.chat_reading import Reader
from chunkwise.models.http.chat_reply import Reply
from chunkwise.models.http.chat_request import (
    OBJECTIONS,
    TOKENS_TO_THINK,
    Messages,
    RequestFields,
    tokens_for,
)
from chunkwise.models.http.client import Client, Refusal
from chunkwise.models.http.conversation import Conversation, Exchange
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import AnswerMetadata, Outputs
from chunkwise.models.prompt import Prompt
from chunkwise.models.ratings import expected_rating
from chunkwise.models.verdicts import VerdictFinder
from chunkwise.text.document import ModelInput

_TOKENS_TO_REASON = 1024


class Chat(Conversation):
    """The service of a prompted language model."""

    def __init__(self, client: Client, options: ModelOptions, request: Any) -> None:
        self.prompt = prompt = Prompt.of(options.prompt, options.labels)
        fields = RequestFields(
            prompt.template, request, tokens_for(prompt.labels), picks_a_label=True
        )
        super().__init__(client, options, prompt.template, fields)
        finder = VerdictFinder(prompt, options.parse)
        self.details = (*prompt.details, *finder.details)
        self._reader = Reader(client, prompt, finder, reads_whole=options.parse is not None)

    @property
    def is_settled(self) -> bool:
        return self._reader.is_settled

    @property
    def samples_answers(self) -> bool:
        """Whether an answer rests on tokens that the server may not choose the same way twice.

        Reasoning is such even at temperature 0: one near tie, which the rest of the server's batch
        decides, sends it another way.
        """
        reader, is_drawn = self._reader, self.fields.may_sample or self.has_thought
        return self.is_settled and (reader.has_reasoned or (is_drawn and not reader.has_logprobs))

    def billed_tokens(self, item: ModelInput) -> int:
        return self.estimated_tokens(item, self._room)

    def answer(self, batch: list[ModelInput], abandoned: Event) -> Outputs:
        [item], exchange = batch, Exchange(abandoned)
        with self._alone_until_settled():
            messages, reply = self._reply_to(item, exchange, self._room)
            reply = self._with_its_verdict(messages, reply, exchange)
            outputs = self._reader.outputs(reply, self.fields.wants_logprobs)
        [meta] = outputs.metadata or [AnswerMetadata()]
        meta = self.metadata(exchange, reply.model, meta)
        return expected_rating(replace(outputs, metadata=(meta,)), self.prompt.labels)

    @property
    def _room(self) -> int:
        return _TOKENS_TO_REASON if self._reader.reads_whole else 0

    def _with_its_verdict(self, messages: Messages, reply: Reply, exchange: Exchange) -> Reply:
        """Ask again, with more room, while the answer is cut off before its verdict."""
        tried = self._room
        for room in (_TOKENS_TO_REASON, TOKENS_TO_THINK):
            is_more = self.fields.answer_limit(room) > self.fields.answer_limit(tried)
            if is_more and self._reader.needs_room(reply, is_first_try=not tried):
                try:
                    reply, tried = self._ask(messages, exchange, room), room
                except Refusal as refusal:
                    if refusal.status not in OBJECTIONS:
                        raise
                    break  # the model's context has no such room
        return reply

    def _asks_otherwise(self, reply: Reply, room: int) -> bool:
        if reply.is_from_llama_cpp and self.fields.list_more(room):
            return True
        # The model's thoughts took the place of its answer, or of the answer's probabilities.
        is_silenced = reply.has_thought and (reply.steps or not reply.has_ended)
        return bool(is_silenced) and self.fields.get_past_thinking(room > 0)
