"""The Explanation: a frozen record, which views, files and other tools read."""

import json
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.attribution.estimators import is_within
from chunkwise.errors import InputError, check_choice, check_whole, needing
from chunkwise.explanation import storage
from chunkwise.explanation.coalitions import (
    MOST_NUMBERS,
    MOST_PLAYERS,
    EvaluatedCoalitions,
    KeptQuestion,
)
from chunkwise.explanation.parts import (
    NOT_OPENED,
    Chunk,
    Decision,
    Flip,
    Outcome,
    Pair,
    Reason,
    Sufficient,
    main_column,
    rounding_floor,
)
from chunkwise.explanation.phrases import Phrase, RowPhrases, chosen_phrase
from chunkwise.explanation.recourse import Recourse
from chunkwise.explanation.settings import RowSettings, Settings
from chunkwise.explanation.target import DO_NOT_COMPETE, NO_DEGREES, check_rivals
from chunkwise.metrics.score import Explainability
from chunkwise.models.base import ModelInfo
from chunkwise.models.masker import ShortcutUse
from chunkwise.models.outputs import index_of_label, labels_that_apply
from chunkwise.notes import Note, has_code
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.form import Form
from chunkwise.text.printable import one_line
from chunkwise.text.spans import Span
from chunkwise.version import __version__
from chunkwise.views import render

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

_SIGNS = {"for": 1, "against": -1}
_LONGEST_TICK = 80  # characters


@dataclass(frozen=True, repr=False)
class Explanation:
    """Why a model gave a text or a row its label: each chunk's value, and how sure that is."""

    _stored_mark: ClassVar[str | None] = None  # of a subclass: a key that only its records have
    text: str  # of a row: its groups, columns and cells, written out
    label: str  # the one that chunks, values, base and score are about
    predicted: str  # the model's own decision; of labels that stand alone, only the likeliest
    outcomes: tuple[Outcome, ...]  # one for each label explained
    exclusive: bool  # exactly one label applies
    calls: int
    exact: bool
    converged: bool
    flip: Flip | None
    parts: tuple[Span, ...]  # the whole text, or each text of a pair, of fields or of a chat
    unread: tuple[Span, ...]  # past the model's window
    windows: tuple[Span, ...]  # if the score is a mean over several
    notes: tuple[Note, ...]  # what a reader should know before trusting the numbers
    model: ModelInfo
    settings: Settings | RowSettings
    row: tuple[tuple[str, str], ...] = ()  # (column, cell as it is shown); a text has none
    version: str = field(default=__version__)
    noise: float = 0.0  # how far two calls on one input were seen to differ, on the scale
    tokens: int | None = None  # that a language model read and wrote in those calls
    draft: str | None = None  # what stood in for the model in most coalitions, checked against it
    settled: bool = False  # it stopped early, once the top ``settle`` chunks were known
    # Only a row has these.
    decision: Decision | None = None  # if it was explained with ``adverse``
    wording: tuple[tuple[str, str], ...] = ()  # (group, what the user calls it as a reason)
    passages: tuple[tuple[str, Span], ...] = ()  # (text column, where its cell is in ``text``)
    sufficient: Sufficient | None = None  # only a text has this
    contrast: Outcome | None = None  # if set, it is shown in place of the label's own outcome
    # The scores from which ``versus`` and ``pairs`` are answered without the model.
    kept: EvaluatedCoalitions | None = field(default=None, compare=False)
    # Where labels stand alone, those that apply: ``outcomes`` may hold only some of the labels.
    applying: tuple[str, ...] | None = None
    # If the values explain a mean over windows though the model can read the whole text: each
    # label, with the probability (or the plain score) that the model gives it there.
    whole_text: tuple[tuple[str, float], ...] = ()
    # Of a black box: a rule that applies to under this share of coalitions may have been missed.
    exception_bound: float | None = None
    # The fast routes that were tried, and why any of them gave way.
    shortcuts: tuple[ShortcutUse, ...] = ()
    form: Form | None = None  # of fields or a chat: what each of ``parts`` is
    # What was explained, as its reader knows it: a file's name, or a document's or a row's id.
    title: str | None = field(default=None, compare=False)
    checked_label: str | None = None  # that ``flip`` and ``sufficient`` test, if not ``predicted``
    # Of a row: its groups' codes, the wording that fits its cells, and its protected columns.
    phrases: RowPhrases = field(default_factory=RowPhrases)
    recourse: Recourse | None = None  # of a declined row, if its groups say what may vary

    @property
    def input(self) -> ModelInput:
        """Return what was explained: the text, the pair, the dict of fields or the messages."""
        return dict(self.row) or Document(self.text, self.parts, self.form).input()

    @property
    def predicted_labels(self) -> tuple[str, ...] | None:
        """Return all the labels that the model gives: one, or for a multi-label model any number.

        A model that gives a plain score, or several targets, has None.
        """
        if self.exclusive:
            return (self.predicted,)
        if self.applying is not None or self.settings.scale == "score":
            return self.applying
        scores = [outcome.score for outcome in self.outcomes]
        return labels_that_apply(self.labels, scores, str(self.settings.scale))

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(outcome.label for outcome in self.outcomes)

    @property
    def chunks(self) -> tuple[Chunk, ...]:
        """Return the chunks that the model read, in the text's order."""
        return self._outcome.chunks

    @property
    def values(self) -> Floats:
        return np.array([chunk.value for chunk in self.chunks])

    @property
    def stderr(self) -> Floats:
        return np.array([chunk.stderr for chunk in self.chunks])

    @property
    def base(self) -> float:
        """Return the score with every chunk removed."""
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
    def own_probability(self) -> float | None:
        """Return the label's probability as the model gives it when it is asked plainly.

        That is ``probability``, unless a text that the model can read whole was cut into windows.
        """
        if self.probability is None:
            return None
        return dict(self.whole_text).get(self.label, self.probability)

    @property
    def error(self) -> float:
        """Return the estimated relative error of the values."""
        return self._outcome.error

    @property
    def explainability(self) -> Explainability | None:
        """Return local E with its three terms; None for Integrated Gradients."""
        return self._outcome.explainability

    @property
    def scale(self) -> str:
        scale = str(self.settings.scale)
        return "log-ratio" if self.contrast and scale != "score" else scale

    @property
    def rival(self) -> str | None:
        """Return the label that this one is explained against, or None if against all the rest."""
        return self._outcome.rival

    @property
    def _outcome(self) -> Outcome:
        return self.contrast or self.outcomes[self.labels.index(self.label)]

    def for_label(self, label: str) -> "Explanation":
        """Return the same explanation about another label, with no further model calls."""
        check_choice("label", label, self.labels)
        return replace(self, label=label, contrast=None)

    def versus(self, label: str | int) -> "Explanation":
        """Return the explanation of this label against another, with no further model calls.

        Its score is the logarithm of the ratio of their probabilities, or for a model of plain
        scores their difference.
        """
        if not self.exclusive:
            raise InputError(DO_NOT_COMPETE)
        if self.probability is None and self.scale != "score":
            raise InputError(NO_DEGREES)
        rival = self.labels[index_of_label(label, self.labels)] if self.labels[1:] else str(label)
        check_rivals(self.label, rival)
        if rival == self.rival:
            return self
        plain = self.for_label(self.label)._outcome
        if (len(self.labels), self.settings.scale) == (2, "log-odds"):
            return replace(self, contrast=replace(plain, rival=rival))
        found = self._question(rival, "Contrasts").outcome(plain, rival)
        converged = self.converged and is_within(found.error, self.settings.tolerance)
        return replace(self, contrast=found, converged=converged)

    def top(self, count: int = 3, side: str | None = None) -> list[Chunk]:
        """Return the chunks of largest effect, and none that has no effect.

        ``side`` is "for" or "against" the label; by default they may be either.
        """
        ranked = [self.chunks[at] for at in self._outcome.ranking()]
        if side is not None:
            check_choice("side", side, _SIGNS)
            ranked = [chunk for chunk in ranked if _SIGNS[side] * chunk.value > 0]
        return ranked[: check_whole("count", count, 0)]

    def pairs(self, count: int = 3) -> list[Pair]:
        """Return the pairs of largest Shapley interaction index, with no further model calls.

        Of two chunks for the label, a positive value means that they need each other, and a
        negative one that either stands in for the other. A pair that just adds up is left out.
        """
        return self._question(self.rival, "Pairs").pairs(check_whole("count", count, 0))

    def _question(self, rival: str | None, about: str) -> KeptQuestion:
        if self.kept is None:
            raise InputError(f"{about} {self._why_nothing_is_kept(about == 'Contrasts')}.")
        own = self.labels.index(self.label)
        other = None if rival is None else self.labels.index(rival)
        scale, labels = str(self.settings.scale), len(self.labels)
        return KeptQuestion(self.kept, scale, labels, bool(self.row), own, other)

    def _why_nothing_is_kept(self, may_ask_again: bool) -> str:
        otherwise = ", or explain it again with `versus=`" if may_ask_again else ""
        if self.settings.method != "shap":
            return f'come from the scores of whole chunks; use `method="shap"`{otherwise}'
        numbers = len(self.labels) * len(self.chunks) ** 2
        if len(self.chunks) > MOST_PLAYERS or 16 * numbers > MOST_NUMBERS:
            return (
                f"come from scores that are kept only for up to {MOST_PLAYERS} chunks in a window "
                f"and {MOST_NUMBERS:,} numbers in all; use larger chunks{otherwise}"
            )
        return (
            "come from the model's scores, and this explanation holds none: an earlier chunkwise "
            "stored it, or it is unfinished. Explain the input again"
        )

    def reasons(self, count: int = 4) -> list[Reason]:
        """List a row's groups that count most for the label, each with its main column.

        If the row was explained with ``adverse``, they are the adverse ones, whatever the label.
        One whose interval includes zero keeps its place, and is marked ``uncertain``.
        """
        if not self.row:
            raise InputError("Reasons name a table's columns; for a text, use top().")
        if self._stopped_before_opening():
            raise InputError("This explanation stopped before its groups were opened; use top().")
        outcome, sign = self._of_reasons()
        found = list(outcome.reasons(sign, self._min_value).items())
        found, marked = found[: check_whole("count", count, 0)], self.protected
        groups = {group for column, group in self.phrases.protected if column in marked}
        return [self._reason(outcome.chunks[at], uncertain, groups) for at, uncertain in found]

    @property
    def trifles(self) -> int:
        """Return how many of a row's reasons are left out for being smaller than ``min_value``."""
        outcome, sign = self._of_reasons()
        return len(outcome.reasons(sign)) - len(outcome.reasons(sign, self._min_value))

    @property
    def protected(self) -> dict[str, float]:
        """Return the own effect of each protected column that counts against a row.

        It is NaN, and so still listed, if the column's group could not be opened.
        """
        sign, effects = self._of_reasons()[1], self.protected_effects()
        return {column: value for column, value in effects.items() if not sign * value <= 0}

    def protected_effects(self) -> dict[str, float]:
        """Return every protected column's own effect on the label of the reasons, either way."""
        outcome, effects = self._of_reasons()[0], {}
        values = np.array([[chunk.value for chunk in outcome.chunks]])
        floor = rounding_floor(values, outcome.base, np.array([outcome.score])).item()
        for column, group in self.phrases.protected:
            own = [it for it in outcome.chunks if (self.column_of(it) or it.text) == group]
            if own and self.column_of(own[0]) is None:  # a text's effect is its sentences' sum
                value = next((it.value for it in own[0].children if it.text == column), np.nan)
            else:
                value = sum(sentence.value for sentence in own)
            effects[column] = 0.0 if abs(value) <= floor else value
        return effects

    @property
    def _min_value(self) -> float | None:
        return self.settings.min_value if isinstance(self.settings, RowSettings) else None

    def _of_reasons(self) -> tuple[Outcome, int]:
        """Return the outcome whose values are the reasons, and the sign of one that counts."""
        if self.decision:
            return self.outcomes[self.labels.index(self.decision.label)], self.decision.sign
        return self._outcome, 1

    def opened(self) -> "Explanation":
        """Return it with every group opened that would be on demand, and no hold on the model."""
        return self

    def _stopped_before_opening(self) -> bool:
        first = self.chunks[0]
        is_unopened = not first.children and self.column_of(first) is None
        return self.settings.refine is None and is_unopened and not has_code(self.notes, NOT_OPENED)

    def column_of(self, chunk: Chunk) -> str | None:
        """Return the text column that holds a row's sentence, or None for any other chunk."""
        holding = (name for name, span in self.passages if span.start <= chunk.start < span.end)
        return next(holding, None)

    def _reason(self, chunk: Chunk, uncertain: bool, marked: set[str]) -> Reason:
        """``marked`` are the groups in which a protected column counts against the row."""
        group, phrases, (outcome, sign) = chunk.text, self.phrases, self._of_reasons()
        cause: tuple[str | None, str | None, float | None] = None, None, None
        if (column := self.column_of(chunk)) is not None:
            group, cause = column, (column, chunk.text, chunk.value)
        elif chunk.children:
            main = chunk.children[main_column([child.value for child in chunk.children], sign)]
            cause = main.text, dict(self.row)[main.text], main.value
        general = Phrase(dict(self.wording).get(group), dict(phrases.codes).get(group))
        held = (it for it in phrases.cells if it.holds(outcome.label, sign, outcome.rival))
        fitting = next((it.phrase for it in held if it.column == cause[0]), None)
        said = chosen_phrase(general, *cause[:2], fitting, group in phrases.incomplete)
        words = said.wording, said.code, said.condition
        return Reason(group, chunk.value, *cause, chunk.stderr, uncertain, *words, group in marked)

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps(self.opened()._as_dict(), indent=indent, allow_nan=False)

    @classmethod
    def from_json(cls, source: str | bytes) -> "Explanation":
        """Read what ``to_json`` wrote, of a text, a row or an answer."""

        def build(record: dict[str, Any]) -> Explanation:
            kinds = (kind for kind in Explanation.__subclasses__() if kind._stored_mark in record)
            return next(kinds, Explanation)._from_dict(record)

        return storage.read(source, build)

    def _as_dict(self) -> dict[str, Any]:
        return storage.to_dict(self)

    @classmethod
    def _from_dict(cls, record: dict[str, Any]) -> "Explanation":
        return cls(**storage.fields_of(record))

    def to_html(self) -> str:
        """Return one self-contained page, which needs no network and no scripts."""
        return render.to_html(self.opened())

    def plot(self, count: int = 8) -> "Figure":
        """Return a matplotlib figure of the strongest chunks, with their intervals."""
        return render.plot(self, count)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each chunk, with its 95% interval as ``low`` and ``high``.

        Fields and chats add the columns ``field``, ``item`` and ``role``.
        """
        import pandas

        rows = [(c.start, c.end, c.text, c.value, c.stderr, *c.interval) for c in self.chunks]
        columns = ["start", "end", "text", "value", "stderr", "low", "high"]
        frame = pandas.DataFrame(rows, columns=columns)
        if self.form is None:
            return frame
        return frame.assign(
            field=[chunk.field for chunk in self.chunks],
            item=pandas.array([chunk.item for chunk in self.chunks], "Int64"),
            role=[chunk.role for chunk in self.chunks],
        )

    def to_shap(self) -> Any:
        """Return a ``shap.Explanation`` for shap's own plots."""
        with needing("to_shap()", "shap"):
            import shap
        # shap's text plot joins the pieces, so each takes the text up to the next with it.
        cuts = [0, *(chunk.start for chunk in self.chunks[1:]), self.chunks[-1].end]
        pieces = [self.text[start:end] for start, end in pairwise(cuts)]
        # Its other plots write "display_data = feature name".
        names = [chunk.text for chunk in self.chunks]
        shown = [f"{self.settings.by} {at + 1}" for at in range(len(names))]
        if self.form:
            shown = list(map(str, render.sources(self)))
            # Held texts lie between the chunks, and would seem to share a neighbour's value.
            pieces = [
                f"{chunk.text} " if source == before else f"[{source}] {chunk.text} "
                for chunk, source, before in zip(self.chunks, shown, [None, *shown], strict=False)
            ]
        if self.row:
            names = [self.column_of(chunk) or chunk.text for chunk in self.chunks]
            shown = pieces = [self._held_by(chunk) for chunk in self.chunks]
        return shap.Explanation(
            values=self.values,
            base_values=self.base,
            data=np.array(pieces, object),
            display_data=np.array(list(map(_for_matplotlib, shown)), object),
            feature_names=names if self.row else list(map(_for_matplotlib, names)),
            error_std=self.stderr,
        )

    def _held_by(self, chunk: Chunk) -> str:
        """Return a sentence itself, a column's cell, or the cells of a group."""
        if not self.row or self.column_of(chunk) is not None:
            return chunk.text
        later = (each.start for each in self.chunks if chunk.start < each.start < self.parts[0].end)
        return self.text[chunk.end + 2 : next(later, self.parts[0].end)].strip()

    def _repr_html_(self) -> str:
        return render.to_html(self.opened(), whole_page=False)

    def __str__(self) -> str:
        """Return what the command prints: the decision, what decided it, and the chunks."""
        return render.to_text(self)

    def __repr__(self) -> str:
        about = repr(self.label) + ("" if self.rival is None else f" against {self.rival!r}")
        return (
            f"<Explanation of {about}: {len(self.chunks)} chunks take the {self.scale} "
            f"from {self.base:.3g} to {self.score:.3g}; {self.calls} calls>"
        )


def _for_matplotlib(text: str) -> str:
    """Two dollar signs would otherwise make a formula."""
    return one_line(text, _LONGEST_TICK).replace("$", r"\$")
