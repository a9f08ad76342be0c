"""The Explanation: a frozen record, which views, files and other tools read."""

import json
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkwise.attribution.game import Floats
from chunkwise.errors import ChunkwiseError, InputError, check_choice, check_whole, describe
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import ModelInfo
from chunkwise.text.spans import Span
from chunkwise.version import __version__

if TYPE_CHECKING:
    import pandas

FORMAT_VERSION = 1
Z_95 = 1.959964
_ROUNDING = 1e-9  # of the scores' own size


@dataclass(frozen=True)
class Chunk:
    """``text[start:end]``, and how far it moves the score toward the label."""

    start: int
    end: int
    text: str
    value: float
    stderr: float
    children: tuple["Chunk", ...] = ()  # finer chunks whose values add up to this one's

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of the value."""
        return self.value - Z_95 * self.stderr, self.value + Z_95 * self.stderr


@dataclass(frozen=True)
class Outcome:
    """One label's score, and the chunks' shares of it."""

    label: str
    base: float
    score: float
    base_probability: float | None
    probability: float | None
    error: float  # the expected ‖values − truth‖ / ‖values‖
    chunks: tuple[Chunk, ...]

    def ranking(self) -> list[int]:
        """The chunks that have any effect, by index, the largest effect first."""
        sizes = [abs(chunk.value) for chunk in self.chunks]
        floor = _ROUNDING * max(abs(self.base), abs(self.score), *sizes)
        return sorted(
            (at for at, size in enumerate(sizes) if size > floor), key=lambda at: -sizes[at]
        )


@dataclass(frozen=True)
class Flip:
    """What the model said once the strongest chunks for its prediction were cut from the text."""

    chunks: tuple[int, ...]  # indices of those cut out; the most tried, if nothing changed
    changed: bool
    label: str | None  # the label then; None where a label that stands alone no longer applies
    probability: float | None  # of that label, or of the one that no longer applies


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why a model gave a text its label. Made by ``cw.explain``."""

    text: str
    label: str  # the one that chunks, values, base and score are about
    predicted: str  # the one with the highest score
    outcomes: tuple[Outcome, ...]  # one for each label explained
    exclusive: bool  # exactly one label applies
    calls: int
    exact: bool
    converged: bool
    flip: Flip | None
    parts: tuple[Span, ...]  # the whole text, or the two sides of a pair
    unread: tuple[Span, ...]  # past the model's window
    windows: tuple[Span, ...]  # if the score is a mean over several
    notes: tuple[str, ...]  # what a reader should know before trusting the numbers
    model: ModelInfo
    settings: Settings
    version: str = field(default=__version__)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(outcome.label for outcome in self.outcomes)

    @property
    def chunks(self) -> tuple[Chunk, ...]:
        """The chunks that the model read, in the text's order."""
        return self._outcome.chunks

    @property
    def values(self) -> Floats:
        return np.array([chunk.value for chunk in self.chunks])

    @property
    def stderr(self) -> Floats:
        return np.array([chunk.stderr for chunk in self.chunks])

    @property
    def base(self) -> float:
        """The score with every chunk removed."""
        return self._outcome.base

    @property
    def score(self) -> float:
        return self._outcome.score

    @property
    def base_probability(self) -> float | None:
        return self._outcome.base_probability

    @property
    def probability(self) -> float | None:
        return self._outcome.probability

    @property
    def error(self) -> float:
        """The estimated relative error of the values."""
        return self._outcome.error

    @property
    def scale(self) -> str:
        return str(self.settings.scale)

    @property
    def _outcome(self) -> Outcome:
        return self.outcomes[self.labels.index(self.label)]

    def for_label(self, label: str) -> "Explanation":
        """The same explanation about another label, with no further model calls."""
        check_choice("label", label, self.labels)
        return replace(self, label=label)

    def top(self, count: int = 3) -> list[Chunk]:
        """The chunks of largest effect, for or against. One of no effect is never among them."""
        return [self.chunks[at] for at in self._outcome.ranking()[: check_whole("count", count, 0)]]

    def to_json(self, indent: int | None = None) -> str:
        others = [asdict(each) for each in self.outcomes if each is not self._outcome]
        record = {
            "format_version": FORMAT_VERSION,
            "text": self.text,
            **asdict(self._outcome),
            "scale": self.scale,
            "predicted": self.predicted,
            "labels": self.labels,
            "exclusive": self.exclusive,
            "calls": self.calls,
            "exact": self.exact,
            "converged": self.converged,
            "flip": self.flip and asdict(self.flip),
            "parts": self.parts,
            "unread": self.unread,
            "windows": self.windows,
            "notes": self.notes,
            "model": self.model.name,
            "revision": self.model.revision,
            "model_details": dict(self.model.details),
            "settings": asdict(self.settings),
            "version": self.version,
            "other_labels": others,
        }
        return json.dumps(record, indent=indent, allow_nan=False)

    @classmethod
    def from_json(cls, source: str | bytes) -> "Explanation":
        try:
            record = json.loads(source.lstrip("\ufeff") if isinstance(source, str) else source)
            if (version := record["format_version"]) != FORMAT_VERSION:
                raise InputError(
                    f"This explanation has format version {version!r}, and chunkwise "
                    f"{__version__} reads version {FORMAT_VERSION}; upgrade chunkwise."
                )
            return _explanation(record)
        except ChunkwiseError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"This is not an explanation ({describe(error)}); give what to_json() or --json "
                "wrote."
            ) from error

    def to_html(self) -> str:
        """One self-contained page, which needs no network and no scripts."""
        from chunkwise.views.page import render

        return render(self, whole_page=True)

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each chunk, with its 95% interval as ``low`` and ``high``."""
        import pandas

        rows = [(c.start, c.end, c.text, c.value, c.stderr, *c.interval) for c in self.chunks]
        columns = ["start", "end", "text", "value", "stderr", "low", "high"]
        return pandas.DataFrame(rows, columns=columns)

    def to_shap(self) -> Any:
        """A ``shap.Explanation`` for shap's own plots."""
        try:
            import shap
        except ImportError as error:
            raise ChunkwiseError("to_shap() needs shap; install it: pip install shap") from error
        # shap's text plot joins the pieces, so each takes the text up to the next with it.
        cuts = [0, *(chunk.start for chunk in self.chunks[1:]), self.chunks[-1].end]
        return shap.Explanation(
            values=self.values,
            base_values=self.base,
            data=np.array([self.text[a:b] for a, b in pairwise(cuts)], object),
            feature_names=[chunk.text for chunk in self.chunks],
            error_std=self.stderr,
        )

    def _repr_html_(self) -> str:
        from chunkwise.views.page import render

        return render(self, whole_page=False)

    def __repr__(self) -> str:
        return (
            f"<Explanation of {self.label!r}: {len(self.chunks)} chunks take the {self.scale} "
            f"from {self.base:.3g} to {self.score:.3g}; {self.calls} calls>"
        )


def _explanation(record: dict[str, Any]) -> Explanation:
    text, flip = record["text"], record["flip"]
    outcomes = {each["label"]: _outcome(each, text) for each in (record, *record["other_labels"])}
    spans = {
        name: tuple(Span(int(start), int(end)) for start, end in record[name])
        for name in ("parts", "unread", "windows")
    }
    return Explanation(
        text=text,
        label=record["label"],
        predicted=record["predicted"],
        outcomes=tuple(outcomes[label] for label in record["labels"]),
        exclusive=bool(record["exclusive"]),
        calls=int(record["calls"]),
        exact=bool(record["exact"]),
        converged=bool(record["converged"]),
        flip=flip and Flip(**{**flip, "chunks": tuple(flip["chunks"])}),
        notes=tuple(record["notes"]),
        model=ModelInfo(
            record["model"], record["revision"], tuple(record["model_details"].items())
        ),
        settings=Settings(**record["settings"]),
        version=record["version"],
        **spans,
    )


def _outcome(record: dict[str, Any], text: str) -> Outcome:
    numbers = ("base", "score", "base_probability", "probability", "error")
    base, score, base_probability, probability, error = (record[name] for name in numbers)
    return Outcome(
        record["label"],
        float(base),
        float(score),
        None if base_probability is None else float(base_probability),
        None if probability is None else float(probability),
        float(error),
        tuple(_chunk(each, text) for each in record["chunks"]),
    )


def _chunk(record: dict[str, Any], text: str) -> Chunk:
    start, end = record["start"], record["end"]
    if text[start:end] != record["text"]:
        raise ValueError(f"the chunk at {start} is not in its text")
    children = tuple(_chunk(child, text) for child in record["children"])
    return Chunk(
        start, end, record["text"], float(record["value"]), float(record["stderr"]), children
    )
