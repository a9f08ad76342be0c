"""A model that writes answers, and the view of it that scores one given answer."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar, NoReturn

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import InputError
from chunkwise.models.base import TextModel
from chunkwise.models.identity import digest
from chunkwise.models.masker import BatchCounter
from chunkwise.models.outputs import LOG_PROBABILITY, STATEMENTS_MADE, AnswerMetadata, Kind, Outputs
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span, owners, trimmed

WHOLE_ANSWER = "answer"  # the label of the first output
MODELS_ROLES = ("assistant", "model", "ai", "gpt", "bot")  # as chats and logs name its turns
USUAL_ANSWER_TOKENS = 256
MOST_ANSWER_TOKENS = 4096
PICKS_NO_LABEL = (
    "This model writes answers and picks no label. To explain an answer, use cw.explain_answer; to "
    "explain a choice, give the answers that count, such as No and Yes, as `labels=`."
)


@dataclass(frozen=True)
class Generation:
    """What a model wrote, with no end token."""

    text: str
    is_cut: bool = False  # it reached the limit on its length before the model ended it
    tokens: int | None = None  # that were read and written
    refusal: str | None = None  # why there is no answer, as when a server's filter blocked it


@dataclass(frozen=True)
class Answer:
    """An answer, and the spans of its statements in order."""

    text: str
    statements: tuple[Span, ...]

    def placed(self, tokens: Sequence[Span]) -> list[Span]:
        """Return tokens without their outer spaces, each beginning inside a statement.

        One that lies between statements moves to the start of the next, or the end of the last.
        """
        found, ends = [], [statement.end for statement in self.statements]
        for token in tokens:
            [(start, end)] = trimmed(self.text, [token]) or [token]
            own = self.statements[min(int(np.searchsorted(ends, start, "right")), len(ends) - 1)]
            start = min(max(start, own.start), own.end - 1)
            found.append(Span(start, min(max(end, start + 1), own.end)))
        return found


class GenerativeModel(TextModel):
    """A model that writes an answer. ``cw.load_model`` makes one from a prompt with no labels.

    Its ``read`` serves only to plan: it refuses an input that is too long, and cuts none.
    """

    answer_tokens = USUAL_ANSWER_TOKENS  # the most that it may write
    calls_to_prepare = 0  # the most that ``scorer`` makes

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> NoReturn:
        raise InputError(PICKS_NO_LABEL)

    @abstractmethod
    def generate(self, item: ModelInput, counter: BatchCounter, most_tokens: int) -> Generation:
        """Answer once, greedily, in at most so many tokens. It counts as one call."""

    @abstractmethod
    def scorer(self, answer: Answer, document: Document, counter: BatchCounter) -> "AnswerScorer":
        """Return the model that scores this answer, for a document and what is left of it.

        A server may have to be asked what it can do, and those requests are counted.
        """


class AnswerScorer(TextModel):
    """A generative model held to one answer, whose *pieces* it scores: tokens, or statements.

    Its outputs are the whole answer's score, each statement's, and then each piece's. The first two
    are sums of the pieces, so one call serves them all and their values add up.
    """

    kind: ClassVar[Kind] = "log-likelihoods"

    def __init__(self, model: GenerativeModel, answer: Answer, pieces: Sequence[Span]) -> None:
        self.model, self.answer, self.pieces = model, answer, answer.placed(pieces)
        self.statement_of = owners(self.pieces, answer.statements)
        self.info, self.traits, self.provenance = model.info, model.traits, model.provenance
        self.cache, self.verification = model.cache, model.verification
        numbered = ("statement", answer.statements), ("piece", self.pieces)
        names = (f"{noun} {at + 1}" for noun, spans in numbered for at in range(len(spans)))
        self.labels = (WHOLE_ANSWER, *names)

    def outputs(self, of_pieces: Floats, metadata: Sequence[AnswerMetadata] = ()) -> Outputs:
        """Add up the pieces' scores, which are (inputs, pieces)."""
        members = np.equal.outer(self.statement_of, range(len(self.answer.statements)))
        values = np.column_stack([of_pieces.sum(axis=1), of_pieces @ members, of_pieces])
        return Outputs(self.labels, self.kind, values, metadata=tuple(metadata), are_targets=True)

    @property
    def scale(self) -> str:
        return LOG_PROBABILITY if self.kind == "log-likelihoods" else STATEMENTS_MADE

    @property
    def identity(self) -> bytes:
        """A digest of what it scores, which keeps one answer's scores from another's in a cache."""
        answer = self.answer
        return digest(self.kind, ascii(answer.text), answer.statements, self.pieces)

    def cache_keys(self) -> list[bytes]:
        return [digest(self.model.cache_keys()[0], self.identity)]

    def check_input(self, document: Document) -> None:
        self.model.check_input(document)

    def fits(self, document: Document) -> bool:
        return self.model.fits(document)

    def borrowed(self) -> AbstractContextManager[object]:
        return self.model.borrowed()
