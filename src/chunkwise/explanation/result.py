"""What is known of an explanation so far, and how that becomes an Explanation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.estimators import is_within
from chunkwise.attribution.game import plain_sum, relative_error
from chunkwise.explanation.answer import Checks
from chunkwise.explanation.bounds import chunks_widened
from chunkwise.explanation.coalitions import EvaluatedCoalitions
from chunkwise.explanation.instance import Instance, ModelDecision
from chunkwise.explanation.methods import Attributions, Query
from chunkwise.explanation.on_demand import Opener, UnopenedExplanation
from chunkwise.explanation.parts import Chunk, Flip, Outcome, Sufficient
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.selfcheck import Noise
from chunkwise.models.outputs import Outputs, labels_that_apply, probabilities_of
from chunkwise.notes import Note
from chunkwise.text.spans import Span

VALUES_UNFINISHED = Note(
    "unfinished",
    "This explanation is unfinished: its values may still move, and an early estimate's intervals "
    "can be too narrow.",
)
STEPS_UNFINISHED = Note(
    "unfinished",
    "This explanation is unfinished: its values are final, but no chunk has been opened or cut.",
)
_NOT_SETTLED = Note(
    "not-settled",
    "`settle=` stops early only where a text is read in one window by a deterministic model, so "
    "this went on to the tolerance.",
)


@dataclass(frozen=True)
class PartialResult:
    """The state that the pipeline and its steps pass on. Each returns a changed copy."""

    instance: Instance
    query: Query
    budget: int
    whole: Outputs  # the first game's, with nothing hidden
    scores: Floats  # of each of the target's columns, as a mean over the games
    decision: ModelDecision
    cautions: Sequence[Note]
    noise: Noise | None = None
    calls: int = 0
    attributions: tuple[Attributions, ...] = ()  # one for each game
    # Once the values are final: the outcomes by column, and the error of the method alone.
    outcomes: dict[int, Outcome] | None = None
    error: float = 0.0
    kept: EvaluatedCoalitions | None = None
    flip: Flip | None = None
    sufficient: Sufficient | None = None
    checked_label: str | None = None  # that those two test, if not the predicted one
    checks: Mapping[int, Checks] = field(default_factory=dict)  # of an answer, by statement
    notes: tuple[Note, ...] = ()  # that the steps have added
    unfinished: Note | None = VALUES_UNFINISHED
    opener: Opener | None = None  # if some chunks are opened only on demand

    def calls_left(self) -> int:
        """Answers from a cache count as spent, so that a cache changes nothing but the cost."""
        counter, most_beyond = self.instance.evaluator.counter, self.query.beyond_budget
        beyond = sum(min(each.extra_calls, most_beyond) for each in self.attributions)
        return self.budget + beyond - counter.calls - counter.recalled

    def guess(self, kept: Masks) -> Floats:
        """Guess the explained labels' scores for coalitions of chunks, with no model call."""
        labels = [at for at in self.query.explained if at < len(self.whole.labels)]
        guessed = np.tile(self.scores[labels], (len(kept), 1))
        for game, result in zip(self.instance.games, self.attributions, strict=True):
            masks = kept[:, game.chunk_of]
            if not masks.all():
                score = result.surrogate or partial(plain_sum, result.values)
                moved = score(masks) - score(np.ones_like(masks[:1]))
                guessed += moved[:, : len(labels)] / len(self.attributions)
        return guessed

    def summarised(self) -> tuple[dict[int, Outcome], float]:
        """Return the outcomes by column, and the method's own error in the column asked about."""
        if self.outcomes is not None:
            return self.outcomes, self.error
        instance, query, whole = self.instance, self.query, self.whole
        values, variance, error = self._by_chunk()
        places = [instance.recorder.place_of(chunk) for chunk in instance.chunks]
        bases = np.mean([each.base[: len(self.scores)] for each in self.attributions], axis=0)
        labels, contrast = len(whole.labels), instance.games[0].target.contrast
        before = after = None
        if whole.kind != "one-hot probabilities":  # a hard label does not say how sure it is
            before = probabilities_of(bases[:labels], query.scale, whole.exclusive)
            after = probabilities_of(self.scores[:labels], query.scale, whole.exclusive)
        outcomes = {}
        for place, column in enumerate(query.explained):
            label, rival = column, None
            if contrast and column == labels:
                label, rival = contrast.label, whole.labels[contrast.rival]
            own = values[:, place], variance[:, place]
            outcomes[column] = Outcome(
                label=whole.labels[label],
                base=float(bases[column]),
                score=float(self.scores[column]),
                base_probability=None if before is None else float(before[label]),
                probability=None if after is None else float(after[label]),
                error=relative_error(*own),
                chunks=chunks_with_values(instance.input.text, instance.chunks, places, *own),
                rival=rival,
            )
        return outcomes, error

    def _by_chunk(self) -> tuple[Floats, Floats, float]:
        """Return the chunks' values and variances (chunks, columns), and the method's error."""
        instance, query, games = self.instance, self.query, len(self.attributions)
        # Values are linear in the game, so the values of a mean are the mean of the values.
        columns = self.attributions[0].values.shape[1]
        values, variance = np.zeros((2, len(instance.chunks), columns))
        for game, result in zip(instance.games, self.attributions, strict=True):
            chunks, group_of = np.unique(np.array(game.chunk_of, np.intp), return_inverse=True)
            more, more_variance = result.summed(group_of.tolist(), len(chunks))
            values[chunks] += more / games
            variance[chunks] += more_variance / games**2
        focus = query.explained.index(query.focus)
        error = relative_error(values[:, focus], variance[:, focus])

        values, variance = instance.with_sampling_error(values, variance)
        for game in instance.games:
            if self.noise and game.players:
                added = self.noise.in_values(game.players)[query.explained] / games**2
                np.add.at(variance, game.chunk_of, added)
        return values, chunks_widened(variance, instance.games), error

    @cached_property
    def explanation(self) -> Explanation:
        """The result as an Explanation, built on demand since most early ones are never read."""
        instance, query, results = self.instance, self.query, self.attributions
        outcomes, error = self.summarised()
        converged, shortfall = self._verdict(outcomes[query.focus], error)
        notes = [self.unfinished, *self.cautions, shortfall, *self.notes]
        notes += instance.recorder.notes(query.scale)
        if instance.settings.settle and not query.settle:
            notes.append(_NOT_SETTLED)
        bounds = [each.exception_bound for each in results if each.exception_bound is not None]
        fields = instance.recorder.fields(query.scale)
        tried = [*fields.pop("shortcuts", ()), *(use for it in results for use in it.shortcuts)]
        kind = partial(UnopenedExplanation, opener=self.opener) if self.opener else Explanation
        found = kind(
            text=instance.input.text,
            label=outcomes[query.focus].label,
            predicted=self.whole.labels[self.decision.predicted],
            outcomes=tuple(each for each in outcomes.values() if each.rival is None),
            contrast=next((each for each in outcomes.values() if each.rival is not None), None),
            exclusive=instance.is_exclusive,
            applying=self._labels_that_apply(),
            calls=self.calls,
            tokens=instance.evaluator.counter.tokens,
            draft=next((each.draft for each in results if each.draft), None),
            shortcuts=tuple(dict.fromkeys(tried)),
            exact=all(each.exact for each in results) and self._other_error() is None,
            converged=converged,
            settled=any(each.knows_top for each in results),
            exception_bound=max(bounds, default=None),
            whole_text=self._whole_text(),
            flip=self.flip,
            sufficient=self.sufficient,
            checked_label=self.checked_label,
            kept=self.kept,
            notes=tuple(note for note in notes if note),
            noise=self.noise.size(query.focus) if self.noise else 0.0,
            **fields,
        )
        return instance.finish(found, self.checks) if instance.finish else found

    def _other_error(self) -> str | None:
        """Name the source of error that more calls would not lower, if there is one."""
        if any(game.bounds for game in self.instance.games):
            return "scores that are rounded or only bounded"
        if self.noise:
            return "the model's noise"
        return "the sample of the background" if self.instance.sampling else None

    def _verdict(self, outcome: Outcome, error: float) -> tuple[bool, Note | None]:
        """Say whether the values converged, with a note if there is more to say."""
        if self.outcomes is None:  # the estimator has not finished
            return False, None
        settings, method = self.instance.settings, self.instance.method
        converged, note = method.verdict(error, self.attributions, settings, self.budget)
        cause = self._other_error()
        if converged and cause and not is_within(outcome.error, settings.tolerance):
            return False, Note(
                "irreducible-error",
                f"The estimated error is {outcome.error:.0%}. It is caused by {cause}, so a larger "
                "budget would not lower it.",
            )
        return converged, note

    def _labels_that_apply(self) -> tuple[str, ...] | None:
        if self.instance.is_exclusive or self.whole.are_targets:
            return None
        own, labels = self.decision.own_scores, self.whole.labels
        scores = self.scores if own is None else own
        return labels_that_apply(labels, scores[: len(labels)], self.query.scale)

    def _whole_text(self) -> tuple[tuple[str, float], ...]:
        own, whole = self.decision.own_scores, self.whole
        if own is None or whole.kind == "one-hot probabilities":
            return ()
        probabilities = probabilities_of(own, self.query.scale, whole.exclusive)
        levels = own if probabilities is None else probabilities
        return tuple(zip(whole.labels, levels.tolist(), strict=True))


def chunks_with_values(
    text: str, spans: list[Span], places: list[dict[str, Any]], values: Floats, variance: Floats
) -> tuple[Chunk, ...]:
    # Adding 0.0 turns −0 into 0.
    rows = zip(spans, (values + 0.0).tolist(), np.sqrt(variance).tolist(), places, strict=True)
    return tuple(
        Chunk(*span, span.of(text), value, error, **place) for span, value, error, place in rows
    )
