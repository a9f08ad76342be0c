"""A served language model that writes its own answer, and the choice of how that is scored."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from threading import Event, Lock
from typing import Any

from chunkwise.errors import InputError, ModelError, listed
from chunkwise.models.base import Billed, ModelInfo, Traits
from chunkwise.models.generative import USUAL_ANSWER_TOKENS, Answer, AnswerScorer, Generation
from chunkwise.models.http.chat_reply import Reply
from chunkwise.models.http.chat_request import (
    LENGTHS,
    OBJECTIONS,
    TOKENS_TO_THINK,
    Messages,
    RequestFields,
)
from chunkwise.models.http.client import Client, Refusal
from chunkwise.models.http.conversation import Conversation, Exchange
from chunkwise.models.http.echo import Echo
from chunkwise.models.http.prefill import Prefill
from chunkwise.models.http.scoring import AnswerTokens, CannotScore, ScoringRoute
from chunkwise.models.http.sender import CONCURRENCY, OneByOne, Sender, Served
from chunkwise.models.masker import BatchCounter, Masker
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import AnswerMetadata, Outputs
from chunkwise.models.regeneration import Restatements, Rule, UnseenWindow
from chunkwise.models.template import Template
from chunkwise.scheduler import taking_turns
from chunkwise.text.document import Document, ModelInput

_GLIMPSE = 16  # tokens of an answer, which show whether the model begins by thinking
_DECLINED = (
    "the model or the server's filter declined to answer. The intervals allow for any answer"
)
_THINKS = "the model thinks before it answers, so its answer does not follow from the prompt alone"
_NOT_THINKING = (
    'Turn its thinking off, as with `request={"chat_template_kwargs": {"enable_thinking": false}}`'
)


class Writer(Conversation):
    """Has a served model write answers. The answer is what it shows, without its thoughts."""

    def __init__(self, client: Client, options: ModelOptions, request: Any) -> None:
        template = Template.of(options.prompt)
        written = min(_GLIMPSE, options.answer_tokens or _GLIMPSE)
        fields = RequestFields(template, request, written, picks_a_label=False)
        super().__init__(client, options, template, fields)
        self.first: tuple[Messages, Reply] | None = None  # the first that were sent and answered
        self.source: str | None = None  # the model that the server last named

    @property
    def is_settled(self) -> bool:
        return self.first is not None

    def room(self, most_tokens: int) -> int:
        """Servers count thoughts against the limit on an answer's length."""
        return most_tokens + TOKENS_TO_THINK * self.has_thought

    def glimpse(self, item: ModelInput, exchange: Exchange) -> None:
        """Ask for an answer's first few tokens, which show how the server must be asked."""
        with self._alone_until_settled():
            self._settle(*self._reply_to(item, exchange, 0))

    def write(self, item: ModelInput, exchange: Exchange, most_tokens: int) -> Reply:
        with self._alone_until_settled():
            messages, reply = self._reply_to(item, exchange, room := self.room(most_tokens))
            limit, needed = self.fields.answer_limit, self.room(most_tokens)
            if reply.is_cut and limit(needed) > limit(room):  # it has just been seen to think
                try:
                    reply = self._ask(messages, exchange, needed)
                except Refusal as refusal:
                    if refusal.status in OBJECTIONS:
                        raise ModelError(
                            f"The model needs room to think, and {self.client.name} refused "
                            f"{needed:,} tokens ({self.client.secrets.quoted(refusal.text)}). Give "
                            'as many as fit, as in `request={"max_tokens": 2000}`.'
                        ) from None
                    raise
            self._settle(messages, reply)
        return replace(reply, text=reply.text.lstrip()) if reply.has_thought else reply

    def declined(self, reply: Reply) -> str | None:
        """Say why a reply is no answer, if it is none."""
        if not (reply.is_filtered or reply.refusal):
            return None
        who = f"The content filter of {self.client.name}" if reply.is_filtered else "The model"
        words = f", saying {self.client.secrets.quoted(reply.refusal)}" if reply.refusal else ""
        return f"{who} refused to answer{words}. Change the prompt, or the input."

    def _settle(self, messages: Messages, reply: Reply) -> None:
        self.source = self.client.secrets.hidden(reply.model) if reply.model else self.source
        if not (self.first or reply.is_filtered):
            self.first = messages, reply


class WritingModel(UnseenWindow, Billed):
    """A generative model behind a URL."""

    calls_to_prepare = 6  # a glimpse of its answer, three in trials, and two to place the tokens

    def __init__(self, client: Client, options: ModelOptions, request: Any) -> None:
        self.writer = writer = Writer(client, options, request)
        self.rule, self._measure = Rule.of(options.still_made), options.measure
        if options.still_made is not None:
            if options.measure == "log-probability":
                raise InputError("`still_made=` is for regeneration; leave it or `measure=` out.")
            self._measure = "regeneration"
        self.answer_tokens = options.answer_tokens or USUAL_ANSWER_TOKENS
        if stated := [name for name in LENGTHS if name in writer.fields.own]:
            if options.answer_tokens:
                raise InputError(f"Give `answer_tokens=` or {stated[0]} in `request=`, not both.")
            self.answer_tokens = writer.fields.answer_limit()
        self.window, self.concurrency = options.window, options.concurrency or CONCURRENCY
        self.at_once = self.at_once * self.concurrency
        # Its scores move with whatever else the server has in its batch.
        self.traits = Traits(is_smooth=True, is_remote=True, drift=0.25)
        details = (
            ("endpoint", client.name),
            *writer.template.details,
            ("outputs", "answers"),
            ("answer_tokens", str(self.answer_tokens)),
            *([("measure", self._measure)] if self._measure else []),
            *(self.rule.details if self._measure != "log-probability" else ()),
        )
        self.info = ModelInfo(writer.model, options.revision, details)
        self._trial = _Trial(Lock())  # which copies of the model share

    def check_input(self, document: Document) -> None:
        self.writer.check_input(document)

    def billed_tokens(self, document: Document) -> int:
        return self.writer.estimated_tokens(document.input(), self.writer.room(self.answer_tokens))

    def check_cap(self, tokens: int) -> None:
        if not self.cache:  # with a cache, nothing that is paid for is lost
            self.writer.spending.check(tokens)

    def generate(self, item: ModelInput, counter: BatchCounter, most_tokens: int) -> Generation:
        counter.before_batch()
        reply = self.writer.write(item, exchange := Exchange(), most_tokens)
        counter.count(1)
        return Generation(reply.text, reply.is_cut, exchange.tokens, self.writer.declined(reply))

    def scorer(self, answer: Answer, document: Document, counter: BatchCounter) -> AnswerScorer:
        route = self._route(document, exchange := Exchange(), counter)
        if isinstance(route, str):
            return _Regenerated(self, answer, document, route, exchange)
        counter.before_batch()
        messages = self.writer.messages(document.input(), exchange)
        tokens = route.tokens_of(answer, messages, exchange, counter)
        return _Likelihoods(self, answer, tokens, route, exchange)

    def _route(
        self, document: Document, exchange: Exchange, counter: BatchCounter
    ) -> ScoringRoute | str:
        """Return the way to score a given answer, or what a result says of why there is none."""
        writer, trial = self.writer, self._trial
        with taking_turns(trial.lock):
            if not writer.is_settled:
                counter.before_batch()
                writer.glimpse(document.input(), exchange)
                counter.count(1)
            if self._measure == "regeneration":
                return ""
            if writer.first is None:
                raise ModelError(
                    f"The content filter of {writer.client.name} blocked the request. Relax the "
                    "filter on the server, or leave this input out."
                )
            if trial.found is None and not writer.has_thought:
                counter.before_batch()
                trial.found = _tried(writer, *writer.first, exchange, counter)
        found = _THINKS if writer.has_thought else trial.found
        if isinstance(found, ScoringRoute):
            return found
        why = f"{writer.client.name} cannot score a given answer: {found}."
        if self._measure is None:
            return why
        remedy = _NOT_THINKING if writer.has_thought else "Use a server that can, such as vLLM"
        raise ModelError(f"{why} {remedy}; or leave `measure=` out.")


def _tried(
    writer: Writer, messages: Messages, reply: Reply, exchange: Exchange, counter: BatchCounter
) -> ScoringRoute | str:
    """Token ids go first, since no chat template can then change the answer."""
    try:
        return Echo.tried(writer, messages, reply, exchange, counter)
    except CannotScore as no_echo:
        try:
            return (
                _THINKS
                if writer.has_thought
                else Prefill.tried(writer, messages, exchange, counter)
            )
        except CannotScore as no_prefill:
            return f"{no_echo}, and {no_prefill}"


@dataclass
class _Trial:
    """What a server was found able to do."""

    lock: Lock
    found: ScoringRoute | str | None = None


class _ServedScorer(Served, AnswerScorer, Billed):
    """A scorer that makes a request or two for each input."""

    model: WritingModel

    def _connect(self, preparing: Exchange) -> None:
        self._sender = Sender(OneByOne(self._answer), self.model.concurrency, 1)
        self._source = self.model.writer.source
        self._unreported = {"tokens": preparing.billed}  # which are added to the first call's

    @abstractmethod
    def _scored(self, item: ModelInput, exchange: Exchange) -> Outputs: ...

    def read(self, document: Document) -> Masker:
        return self.model.masker(document, self.predict)

    def billed_tokens(self, document: Document) -> int:
        return self.model.billed_tokens(document)

    def check_cap(self, tokens: int) -> None:
        self.model.check_cap(tokens)

    def _answer(self, item: ModelInput, abandoned: Event) -> Outputs:
        outputs = self._scored(item, Exchange(abandoned, self._unreported.pop("tokens", [])))
        # The evaluator compares scores with each other, but never sees who wrote the answer.
        sources = {self._source, outputs.metadata[0].source} - {None}
        if len(sources) > 1:
            raise ModelError(
                "The answer came from one model and its scores from another: "
                f"{listed(sorted(map(str, sources)))}. Name one version in `served_model=`, or "
                "load the model again if it has been replaced."
            )
        return outputs


class _Regenerated(_ServedScorer, Restatements):
    def __init__(
        self, model: WritingModel, answer: Answer, document: Document, why: str, exchange: Exchange
    ) -> None:
        super().__init__(model, answer, document, model.rule, why)
        self._connect(exchange)

    @property
    def samples_answers(self) -> bool:
        """Hidden thoughts may differ unseen. Any other answer shows it when it is asked again."""
        writer = self.model.writer
        return writer.fields.may_sample or writer.has_thought or super().samples_answers

    def _scored(self, item: ModelInput, exchange: Exchange) -> Outputs:
        writer = self.model.writer
        reply = writer.write(item, exchange, self.model.answer_tokens)
        refusal = writer.declined(reply)
        meta = AnswerMetadata(remarks=(_DECLINED,) if refusal else (), refusal=refusal)
        meta = writer.metadata(exchange, reply.model, meta)
        return self.judged(item, Generation(reply.text, reply.is_cut), meta)


class _Likelihoods(_ServedScorer):
    def __init__(
        self,
        model: WritingModel,
        answer: Answer,
        tokens: AnswerTokens,
        route: ScoringRoute,
        exchange: Exchange,
    ) -> None:
        super().__init__(model, answer, tokens.spans)
        self._route, self._tokens = route, tokens
        self._connect(exchange)

    def billed_tokens(self, document: Document) -> int:
        return self.model.writer.estimated_tokens(document.input(), len(self._tokens.ids) + 1)

    def _scored(self, item: ModelInput, exchange: Exchange) -> Outputs:
        _, scores, source = self._route.scores(item, self._tokens, exchange)
        meta = self.model.writer.metadata(exchange, source, AnswerMetadata())
        return self.outputs(scores[None], [meta])
