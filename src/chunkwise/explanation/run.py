"""Running a plan: ever better drafts of an Explanation, until it is finished or stopped."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chunkwise.attribution.game import Floats
from chunkwise.errors import ChunkwiseWarning, Stopped
from chunkwise.explanation import local_score
from chunkwise.explanation.methods import Shares, Target
from chunkwise.explanation.outcomes import summarise, with_children
from chunkwise.explanation.parts import Flip, Outcome
from chunkwise.explanation.plan import Plan
from chunkwise.explanation.progress import Announcer, Listener, Progress
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.selfcheck import self_check
from chunkwise.models.outputs import Outputs, index_of_label

_VALUES_UNFINISHED = (
    "This explanation is unfinished: its values may still move, and an early estimate's intervals "
    "can be too narrow."
)
_REST_UNFINISHED = (
    "This explanation is unfinished: its values are final, but no chunk has been opened or cut."
)


def run(
    plan: Plan,
    label: str | int | None = None,
    progress: bool | Listener | None = False,
    *,
    warn: bool = False,
    values_only: bool = False,
) -> Explanation:
    """Carry a plan out. ``values_only`` gives the same values, with no local E and no flip."""
    meter = plan.subject.meter
    latest: _Draft | None = None
    with ExitStack() as stack:
        listener = progress if callable(progress) else Announcer(plan.described(), progress, stack)

        def report() -> None:
            draft = latest  # as it is now, however long the callback keeps its argument
            state = meter.calls, plan.calls, meter.stop
            listener(Progress(*state, lambda: draft.explanation if draft else None))

        meter.report = report
        try:
            report()
            for latest in _drafts(plan, label, values_only, is_watched=callable(progress)):
                report()
                if latest.unfinished:
                    meter.tally(0)
        except Stopped:
            if latest is None:
                raise
            latest = replace(latest, calls=meter.calls)
        finally:
            meter.report = None  # or a cycle would hold the scores until the collector came
    assert latest is not None
    for caution in latest.cautions if warn else ():
        warnings.warn(caution, ChunkwiseWarning, stacklevel=3)
    return latest.explanation


@dataclass(frozen=True)
class _Draft:
    """This is what is known so far. It is made into an Explanation only if someone looks."""

    plan: Plan
    target: Target
    whole: Outputs
    scores: Floats
    cautions: list[str]
    calls: int = 0
    shares: tuple[Shares, ...] = ()
    # Once the values are final: the outcomes by label index, and the method's error.
    summary: tuple[dict[int, Outcome], float] | None = None
    flip: Flip | None = None
    unfinished: str | None = _VALUES_UNFINISHED

    def summarised(self) -> tuple[dict[int, Outcome], float]:
        subject = self.plan.subject
        return self.summary or summarise(subject, self.shares, self.target, self.whole, self.scores)

    @cached_property
    def explanation(self) -> Explanation:
        plan, subject, target = self.plan, self.plan.subject, self.target
        outcomes, error = self.summarised()
        converged, shortfall = plan.method.verdict(error, self.shares, subject.settings, plan.calls)
        if self.summary is None:  # the estimator has not had its last word
            converged, shortfall = False, None
        crowding = local_score.too_many_chunks(outcomes[target.focus], subject.noun)
        remarks = subject.notes(target.scale, shortfall, crowding)
        return Explanation(
            text=subject.text,
            label=self.whole.labels[target.focus],
            predicted=self.whole.labels[self.scores.argmax()],
            outcomes=tuple(outcomes.values()),
            exclusive=self.whole.exclusive,
            calls=self.calls,
            exact=all(each.exact for each in self.shares) and not subject.is_sampled,
            converged=converged,
            flip=self.flip,
            notes=tuple(filter(None, [self.unfinished, *self.cautions, *remarks])),
            model=subject.model,
            **subject.recorded(target.scale),
        )


def _drafts(
    plan: Plan, label: str | int | None, values_only: bool, is_watched: bool
) -> Iterator[_Draft]:
    subject, meter = plan.subject, plan.subject.meter
    noise = self_check(subject, may_call_again=plan.spare > 1)
    whole, scale, scores = subject.scores()
    predicted = int(scores.argmax())
    focus = predicted if label is None else index_of_label(label, whole.labels)
    target = Target(scale, focus, plan.method.labels_served(whole, scale, focus))
    draft = _Draft(plan, target, whole, scores, [*filter(None, [noise]), *subject.cautions()])

    for shares in _rounds(plan, target, is_watched):
        yield (draft := replace(draft, shares=shares, calls=meter.calls))

    outcomes, error = draft.summarised()
    yield (draft := replace(draft, summary=(outcomes, error), unfinished=_REST_UNFINISHED))

    if not (plan.method.uses_gradients or values_only):
        outcomes = local_score.with_scores(outcomes, subject, shares, focus, plan.for_local_score)
    if children := plan.opener.open(outcomes[focus].ranking(), shares, plan.for_children):
        outcomes = with_children(outcomes, children, subject.text)
    flip = None
    if predicted in outcomes and not values_only:
        chunks = outcomes[predicted].chunks
        supporters = [at for at in outcomes[predicted].ranking() if chunks[at].value > 0]
        # Scores from the cache count as spent, so that it changes nothing but the cost.
        flip = subject.flip(supporters, scale, predicted, plan.calls - meter.calls - meter.recalled)
    yield replace(draft, summary=(outcomes, error), flip=flip, calls=meter.calls, unfinished=None)


def _rounds(plan: Plan, target: Target, is_watched: bool) -> Iterator[tuple[Shares, ...]]:
    """Solve one game after another, and yield the latest shares whenever every game has some."""
    subject, settings = plan.subject, plan.subject.settings

    def of_game(at: int) -> Iterator[Shares]:
        if (game := subject.games[at]).players:
            return plan.method.rounds(
                game, target, settings, plan.for_games[at], settings.seed + at
            )
        nothing = np.zeros((0, len(target.explained)))
        return iter([Shares(nothing, nothing, game.whole().on(target.scale)[0], exact=True)])

    latest: list[Shares] = []
    # A first look at every game gives an early estimate. Starting each again repeats no call, and
    # takes far less memory than keeping hundreds of estimators going in turns.
    if is_watched and len(subject.games) > 1 and not plan.method.uses_gradients:
        latest = [next(of_game(at)) for at in range(len(subject.games))]
    for at in range(len(subject.games)):
        for shares in of_game(at):
            latest[at : at + 1] = [shares]
            if len(latest) == len(subject.games):
                yield tuple(latest)
