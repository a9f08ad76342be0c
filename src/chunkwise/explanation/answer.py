"""The explanation of a generated answer: one like any other, which also has statements."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field, replace
from math import log
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution.game import relative_error
from chunkwise.errors import InputError, check_format, check_whole
from chunkwise.explanation import storage
from chunkwise.explanation.parts import Z_95, Chunk, Outcome
from chunkwise.explanation.record import Explanation
from chunkwise.formats import dump, load
from chunkwise.models.outputs import LOG_PROBABILITY, STATEMENTS_MADE
from chunkwise.text.spans import Span, trimmed

if TYPE_CHECKING:
    import pandas

_VERSION = 1
# A statement's score has moved if it is ten times as likely or unlikely, or is made half the time
# more or less. It is unlikely after such a fall, and is kept after a fall of no more than ``KEPT``.
MOVED = {LOG_PROBABILITY: log(10), STATEMENTS_MADE: 0.5}
KEPT = {LOG_PROBABILITY: log(2), STATEMENTS_MADE: 0.25}
_SURPRISE_BY_A_CHUNK, _SURPRISE_BY_THE_CONTEXT = 0.1, 0.25
_SHARE_OF_A_SOURCE = 0.1  # of the strongest chunk's value


@dataclass(frozen=True)
class Necessary:
    """What the model did once a statement's strongest sources were cut out."""

    chunks: tuple[int, ...]  # indices of those cut out; the most tried, if it stayed likely
    changed: bool  # the statement became unlikely
    score: float  # the statement's, then
    answer: str | None = None  # what the model then wrote, if the statement became unlikely
    is_cut: bool = False  # that answer reached the limit on its length


@dataclass(frozen=True)
class Enough:
    """The fewest chunks found that keep a statement likely, with every other cut out."""

    chunks: tuple[int, ...]  # indices; all of them, if no smaller set was found
    score: float


@dataclass(frozen=True)
class Checks:
    """What the model itself confirmed about one statement."""

    necessary: Necessary | None = None
    enough: Enough | None = None
    # Each group is one chunk of ``enough``, and then those that kept the statement in its place.
    stand_ins: tuple[tuple[int, ...], ...] = ()
    margin: float = 0.0  # see ``Statement``


@dataclass(frozen=True)
class Statement:
    """A sentence of the answer, or another span of it: ``answer[start:end]``.

    Its score is given the answer before it, and its chunks' values add up to ``score - base``.
    """

    start: int
    end: int
    text: str
    base: float
    score: float
    chunks: tuple[Chunk, ...] = field(repr=False)
    scale: str = LOG_PROBABILITY
    # These are of sentences that have sources. The first are numbers and names in it that the
    # context neither holds nor makes much likelier, as spans of the answer.
    unsourced: tuple[Span, ...] = ()
    necessary: Necessary | None = None
    enough: Enough | None = None
    stand_ins: tuple[tuple[int, ...], ...] = ()
    # How far ``score - base`` may be off, if the model is noisy or either was only bounded.
    margin: float = 0.0
    repeats: bool = False  # the answer has said it before, and the whole context hardly moves it

    @property
    def values(self) -> Floats:
        return np.array([chunk.value for chunk in self.chunks])

    @property
    def stderr(self) -> Floats:
        return np.array([chunk.stderr for chunk in self.chunks])

    @property
    def error(self) -> float:
        """Return the estimated relative error of the values."""
        return relative_error(self.values, self.stderr**2)

    @property
    def origin(self) -> str:
        """Say what the statement rests on, which says nothing of whether it is true.

        context   the context makes it likely
        model     the context hardly moves it, so it comes from the model itself
        repeated  it says again what the answer has said, which hides where that came from
        opposed   the context only makes it less likely
        unclear   the intervals are too wide to tell
        not made  asked again with the whole context, the model did not make it
        """
        if self.repeats:
            return "repeated"
        return origin_of(self.values, self.stderr, self.base, self.score, self.scale, self.margin)

    @property
    def from_model(self) -> bool:
        return self.origin == "model"

    @property
    def sources(self) -> tuple[int, ...]:
        """Return the indices of the chunks that clearly support it, the strongest first."""
        return sources_of(self.values, self.stderr) if self.origin == "context" else ()

    def top(self, count: int = 3) -> list[Chunk]:
        """Return the chunks of largest effect, for the statement or against it."""
        outcome = Outcome("", self.base, self.score, None, None, 0.0, self.chunks)
        return [self.chunks[at] for at in outcome.ranking()[: check_whole("count", count, 0)]]


def least_moves(base: float, scale: str) -> tuple[float, float]:
    """Return how far one chunk, or the whole context, must move a statement for that to count.

    Any context shifts every token a little, by its topic and style. So the bars rise with the
    statement's surprise when it has none.
    """
    moved, surprise = MOVED[scale], -base if scale == LOG_PROBABILITY else 0.0
    by_chunk = float(np.clip(_SURPRISE_BY_A_CHUNK * surprise, moved, 2 * moved))
    return by_chunk, max(_SURPRISE_BY_THE_CONTEXT * surprise, moved)


def origin_of(
    values: Floats, stderr: Floats, base: float, score: float, scale: str, margin: float = 0.0
) -> str:
    """See ``Statement.origin``. Chunks may cancel out, so each counts as well as their sum."""
    by_chunk, by_context = least_moves(base, scale)
    low, high = np.round([values - Z_95 * stderr, values + Z_95 * stderr], 9)
    if scale == STATEMENTS_MADE and score < by_context:
        return "not made"
    # The gain rests on two calls. Where those are in doubt, the values may still bear it out.
    gain = round(score - base, 9)
    for origin, change, least, most in (
        ("context", gain, low, high),
        ("opposed", -gain, -high, -low),
    ):
        sure = min(change, max(change - margin, least.clip(0).sum()))
        if sure >= by_context or (least >= by_chunk).any():
            return origin
        if change >= by_context or (most >= by_chunk).any():
            return "unclear"
    return "model"


def sources_of(values: Floats, stderr: Floats) -> tuple[int, ...]:
    is_source = (values > Z_95 * stderr) & (values >= _SHARE_OF_A_SOURCE * values.max())
    return tuple(at for at in np.argsort(-values.round(9), kind="stable").tolist() if is_source[at])


@dataclass(frozen=True, eq=False)
class Pieces:
    """The answer's tokens, from whose values those of any span follow."""

    spans: tuple[Span, ...]
    base: Floats  # (pieces,)
    score: Floats
    values: Floats  # (chunks, pieces)
    stderr: Floats


@dataclass(frozen=True, repr=False)
class AnswerExplanation(Explanation):
    """Why a model wrote an answer. ``chunks`` and ``values`` are about the whole of it."""

    _stored_mark = "statements"
    answer: str = field(kw_only=True)
    statements: tuple[Statement, ...] = field(kw_only=True)
    was_given: bool = field(kw_only=True)  # by the user, rather than written for this explanation
    pieces: Pieces = field(kw_only=True, compare=False)

    @property
    def predicted_labels(self) -> None:
        return None

    @property
    def leaning(self) -> float | None:
        """Return how much the answer leans on its context, from 0 to 1.

        It is the share of the answer's surprise that the context removes, counting only statements
        that have sources. By regeneration it is a share of the statements that were made again, and
        None if there are none.
        """
        known = [it for it in self.statements if it.origin != "not made"]
        gain = sum(max(it.score - it.base, 0) for it in known if it.origin == "context")
        most = -self.base if self.scale == LOG_PROBABILITY else len(known)
        return min(gain / (most or 1), 1.0) if known else None

    def for_span(self, start: int, end: int) -> Statement:
        """Return the values for ``answer[start:end]``, such as a date, with no further model calls.

        The span grows to whole tokens. Its errors are upper bounds, and its chunks are not opened.
        """
        start = check_whole("start", start, 0, len(self.answer) - 1)
        end = check_whole("end", end, start + 1, len(self.answer))
        pieces = self.pieces
        starts, ends = np.transpose(pieces.spans)
        inside = (starts < end) & (ends > start)
        if not (inside.any() and trimmed(self.answer, [(start, end)])):
            raise InputError(f"The answer has no words from {start} to {end}; give a wider span.")
        # Tokens overlap where a character takes several, and each character must be whole.
        while (wider := (starts < ends[inside].max()) & (ends > starts[inside].min()))[
            ~inside
        ].any():
            inside = wider
        span = Span(int(starts[inside].min()), int(ends[inside].max()))
        if self.scale == STATEMENTS_MADE and trimmed(self.answer, [(start, end)]) != [span]:
            raise InputError(
                "This answer was scored by regeneration, which knows only whole statements; give "
                "the span of one or more."
            )
        stderr, margin = np.zeros(len(self.chunks)), 0.0
        for statement in self.statements:
            own = (starts >= statement.start) & (starts < statement.end)
            if (own == inside).all():
                return statement
            margin += statement.margin if (own & inside).any() else 0.0
            # The error of a sum is at most the sum of the errors, however they are related.
            directly = pieces.stderr[:, own & inside].sum(axis=1)
            stderr += np.minimum(
                directly, statement.stderr + pieces.stderr[:, own & ~inside].sum(1)
            )
        values = pieces.values[:, inside].sum(axis=1)
        chunks = self.chunks if inside.all() else _restated(self.chunks, values, stderr)
        base, score = float(pieces.base[inside].sum()), float(pieces.score[inside].sum())
        return Statement(
            *span, span.of(self.answer), base, score, chunks, self.scale, margin=margin
        )

    def versus(self, label: str | int) -> NoReturn:
        raise InputError("An answer has no rival label; explain the other answer with `answer=`.")

    def statement_frame(self) -> "pandas.DataFrame":
        """Return ``to_frame()`` for each statement in turn, with its number, text and origin."""
        import pandas

        frames = []
        for at, it in enumerate(self.statements):
            frame = replace(self, outcomes=(replace(self._outcome, chunks=it.chunks),)).to_frame()
            about = {"statement": at, "statement_text": it.text, "origin": it.origin}
            frames.append(frame.assign(**about)[[*about, *frame.columns]])
        return pandas.concat(frames, ignore_index=True)

    def _as_dict(self) -> dict[str, Any]:
        pieces = self.pieces
        table = np.vstack([pieces.base, pieces.score, pieces.values, pieces.stderr])
        return super()._as_dict() | {
            "answer": self.answer,
            "answer_version": _VERSION,
            "answer_was_given": self.was_given,
            "leaning": self.leaning,
            "statements": list(map(_statement_as_dict, self.statements)),
            "pieces": pieces.spans,
            "piece_values": b64encode(table.astype("<f4").tobytes()).decode(),
        }

    @classmethod
    def _from_dict(cls, record: dict[str, Any]) -> "AnswerExplanation":
        check_format("This explanation of an answer", record["answer_version"], _VERSION)
        plain, answer = storage.fields_of(record), load(record["answer"], str)
        chunks, spans = plain["outcomes"][0].chunks, load(record["pieces"], tuple[Span, ...])
        table = np.frombuffer(b64decode(record["piece_values"]), "<f4").astype(np.float64)
        table = table.reshape(2 + 2 * len(chunks), len(spans))
        scale = plain["settings"].scale
        return cls(
            **plain,
            answer=answer,
            statements=tuple(_statement(it, answer, chunks, scale) for it in record["statements"]),
            was_given=load(record["answer_was_given"], bool),
            pieces=Pieces(spans, table[0], table[1], *np.split(table[2:], 2)),
        )

    def __repr__(self) -> str:
        return (
            f"<Explanation of an answer of {len(self.statements)} statements: {len(self.chunks)} "
            f"chunks take the {self.scale} from {self.base:.3g} to {self.score:.3g}; {self.calls} "
            "calls>"
        )


def _restated(chunks: tuple[Chunk, ...], values: Floats, stderr: Floats) -> tuple[Chunk, ...]:
    rows = zip(chunks, (values + 0.0).tolist(), stderr.tolist(), strict=True)
    return tuple(replace(it, value=value, stderr=error, children=()) for it, value, error in rows)


def _statement_as_dict(statement: Statement) -> dict[str, Any]:
    """The chunks' texts and places are the whole answer's, and are stored only there."""

    def numbers(chunks: tuple[Chunk, ...]) -> dict[str, list[float]]:
        return {"values": [it.value for it in chunks], "stderr": [it.stderr for it in chunks]}

    own = {name: it for name, it in vars(statement).items() if name not in ("chunks", "scale")}
    children = [numbers(it.children) if it.children else None for it in statement.chunks]
    derived = {"origin": statement.origin, "sources": statement.sources}
    return {**dump(own), **derived, **numbers(statement.chunks), "children": children}


def _statement(
    record: dict[str, Any], answer: str, whole: tuple[Chunk, ...], scale: str
) -> Statement:
    def restated(chunks: tuple[Chunk, ...], numbers: dict[str, Any]) -> tuple[Chunk, ...]:
        return _restated(chunks, *np.array([numbers["values"], numbers["stderr"]], np.float64))

    chunks = tuple(
        replace(own, children=restated(chunk.children, inner) if inner else ())
        for own, chunk, inner in zip(
            restated(whole, record), whole, record["children"], strict=True
        )
    )
    found = replace(load({**record, "chunks": [], "scale": scale}, Statement), chunks=chunks)
    checked = [it.chunks for it in (found.necessary, found.enough) if it] + [*found.stand_ins]
    if answer[found.start : found.end] != found.text or scale not in MOVED:
        raise ValueError(f"the statement at {found.start} is not in its answer")
    if not all(0 <= at < len(chunks) for each in checked for at in each):
        raise ValueError("a statement names chunks that the explanation lacks")
    return found
