"""Running a plan: ever better drafts of an Explanation, until it is finished or stopped."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.estimators import is_within
from chunkwise.attribution.game import Scorer, plain_sum
from chunkwise.errors import InputError, Stopped, warn_user
from chunkwise.explanation import local_score
from chunkwise.explanation.coalitions import EvaluatedCoalitions
from chunkwise.explanation.contrast import Contrast
from chunkwise.explanation.instance import Subject, which_target
from chunkwise.explanation.keeping import keep, tabled
from chunkwise.explanation.methods import Attributions, Target
from chunkwise.explanation.outcomes import summarise, with_children
from chunkwise.explanation.parts import Flip, Outcome, Sufficient
from chunkwise.explanation.plan import Plan
from chunkwise.explanation.progress import Announcer, Listener, Progress
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.selfcheck import Noise, noise_in_coalitions, self_check
from chunkwise.models.outputs import Outputs, index_of_label, labels_that_apply, probabilities_of
from chunkwise.scheduler import side_by_side

_MOST_SCORES = 200_000_000
_VALUES_UNFINISHED = (
    "This explanation is unfinished: its values may still move, and an early estimate's intervals "
    "can be too narrow."
)
_NOT_SETTLED = (
    "settle stops early only where a text is read in one window by a deterministic model, so this "
    "went on to the tolerance."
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
    """Carry a plan out. ``values_only`` gives the same values, with no step after them."""
    meter = plan.subject.meter
    latest: _Draft | None = None
    with ExitStack() as stack:
        listener = progress
        if not callable(listener):
            listener = Announcer(plan.described(), plan.calls, listener, stack)

        def report() -> None:
            draft = latest  # as it is now, however long the callback keeps its argument
            state = meter.calls, plan.most_calls, meter.stop
            tokens = meter.tokens, plan.tokens
            listener(Progress(*state, lambda: draft.explanation if draft else None, *tokens))

        meter.report = report
        try:
            report()
            for latest in _drafts(plan, label, values_only, is_watched=callable(progress)):
                report()
                if latest.unfinished:
                    meter.tally(0)
        except Stopped as stop:
            # Unless the listener asked, it is the model's cap, and a job must store no draft.
            if latest is None or not (meter.is_stopped or warn):
                raise
            cautions = latest.cautions if meter.is_stopped else [str(stop), *latest.cautions]
            latest = replace(latest, calls=meter.calls, cautions=cautions)
            latest = latest if values_only else latest.with_kept()
        finally:
            meter.report = None  # or a cycle would hold the scores until the collector came
    assert latest is not None
    for caution in latest.cautions if warn else ():
        warn_user(caution)
    return latest.explanation


@dataclass(frozen=True)
class _Draft:
    """This is what is known so far. It is made into an Explanation only if someone looks."""

    plan: Plan
    target: Target
    whole: Outputs
    scores: Floats
    predicted: int
    cautions: list[str]
    noise: Noise | None = None
    calls: int = 0
    shares: tuple[Attributions, ...] = ()
    # Once the values are final: the outcomes by label index, and the method's error.
    summary: tuple[dict[int, Outcome], float] | None = None
    flip: Flip | None = None
    sufficient: Sufficient | None = None
    kept: EvaluatedCoalitions | None = None
    unfinished: str | None = _VALUES_UNFINISHED

    def with_kept(self) -> "_Draft":
        if self.kept or self.plan.method.on_tokens:  # a game of tokens says nothing of pairs
            return self
        return replace(self, kept=keep(self.plan.subject, self.shares, self.target, self.noise))

    def summarised(self) -> tuple[dict[int, Outcome], float]:
        subject = self.plan.subject
        return self.summary or summarise(
            subject, self.shares, self.target, self.whole, self.scores, self.noise
        )

    def _whole_text(self) -> tuple[tuple[str, float], ...]:
        own, whole = self.plan.subject.own_scores, self.whole
        if own is None or whole.kind == "one-hot probabilities":
            return ()
        probabilities = probabilities_of(own, self.target.scale, whole.exclusive)
        levels = own if probabilities is None else probabilities
        return tuple(zip(whole.labels, levels.tolist(), strict=True))

    @cached_property
    def explanation(self) -> Explanation:
        plan, subject, target = self.plan, self.plan.subject, self.target
        outcomes, error = self.summarised()
        converged, shortfall = plan.method.verdict(error, self.shares, subject.settings, plan.calls)
        is_bounded = any(game.leeway for game in subject.games)
        if self.summary is None:  # the estimator has not had its last word
            converged, shortfall = False, None
        elif converged and (self.noise or subject.is_sampled or is_bounded):
            total = outcomes[target.focus].error
            if not (converged := is_within(total, subject.settings.tolerance)):
                cause = "the model's noise" if self.noise else "the sample of the background"
                cause = "scores that are rounded or only bounded" if is_bounded else cause
                shortfall = (
                    f"The estimated error is {total:.0%}. It is caused by {cause}, so a larger "
                    "budget would not lower it."
                )
        crowding = local_score.too_many_chunks(outcomes[target.focus], subject.noun)
        remarks = subject.notes(target.scale, shortfall, crowding)
        if subject.settings.settle and not target.settle:
            remarks = [*remarks, _NOT_SETTLED]
        bounds = [it.exception_bound for it in self.shares if it.exception_bound is not None]
        applying = None
        if not (subject.is_exclusive or self.whole.are_targets):
            own = self.scores if subject.own_scores is None else subject.own_scores
            labels = self.whole.labels
            applying = labels_that_apply(labels, own[: len(labels)], target.scale)
        return Explanation(
            text=subject.text,
            label=outcomes[target.focus].label,
            predicted=self.whole.labels[self.predicted],
            outcomes=tuple(each for each in outcomes.values() if each.rival is None),
            contrast=next((each for each in outcomes.values() if each.rival is not None), None),
            exclusive=subject.is_exclusive,
            applying=applying,
            calls=self.calls,
            tokens=subject.meter.tokens,
            draft=next(filter(None, (each.draft for each in self.shares)), None),
            exact=all(each.exact for each in self.shares)
            and not (subject.is_sampled or self.noise or is_bounded),
            converged=converged,
            settled=any(each.knows_top for each in self.shares),
            exception_bound=max(bounds, default=None),
            whole_text=self._whole_text(),
            flip=self.flip,
            sufficient=self.sufficient,
            kept=self.kept,
            notes=tuple(filter(None, [self.unfinished, *self.cautions, *remarks])),
            model=subject.model,
            noise=self.noise.size(target.focus) if self.noise else 0.0,
            **subject.recorded(target.scale),
        )


def _drafts(
    plan: Plan, label: str | int | None, values_only: bool, is_watched: bool
) -> Iterator[_Draft]:
    subject, meter = plan.subject, plan.subject.meter
    if has_budget := subject.settings.budget is not None:
        subject.of_whole.limit_cache_checks(max(plan.spare - 2, 0) // 2)
    differing = self_check(subject, may_call_again=plan.spare > 1)
    whole, scale, scores = subject.scores()
    if plan.calls * len(scores) > _MOST_SCORES:
        raise InputError(
            f"{plan.calls:,} calls of {len(scores):,} labels would be over {_MOST_SCORES:,} "
            "scores; lower the budget."
        )
    predicted = subject.decision(scores)
    if whole.are_targets:  # the largest of several quantities is no prediction
        if (named := subject.named_label() if label is None else label) is None:
            raise which_target(whole.labels)
        predicted = index_of_label(named, whole.labels)
    usual, labels = subject.usual_focus(predicted), len(scores)
    focus = usual if label is None else index_of_label(label, whole.labels)
    explained = plan.method.labels_served(whole, scale, focus)
    own_scores = scores[explained]
    if (versus := subject.settings.versus) is not None:
        contrast = Contrast.asked(whole, scores, label, versus, usual)
        for game in subject.games:
            game.contrast = contrast
        scores = np.r_[scores, np.mean([contrast.of(game.whole()) for game in subject.games])]
        focus, explained = labels, [*explained, labels]
    # A window's top chunks are not the text's, and other errors than the estimator's move them.
    may_settle = len(subject.games) == 1 and differing is None
    settle = subject.settings.settle if may_settle else None
    target = Target(scale, focus, explained, settle, plan.beyond_budget)
    draft = _Draft(plan, target, whole, scores, predicted, subject.cautions())

    def with_noise(noise: Noise | None) -> _Draft:
        if noise is None:
            return replace(draft, calls=meter.calls)
        cautions = [noise.note(focus, subject, scale), *subject.cautions()]
        return replace(draft, noise=noise, cautions=cautions, calls=meter.calls)

    def calls_left() -> int:
        # Scores from the cache count as spent, so that it changes nothing but the cost.
        beyond = sum(min(each.extra_calls, plan.beyond_budget) for each in draft.shares)
        return plan.calls + beyond - meter.calls - meter.recalled

    if differing:  # early estimates allow for the noise that is known so far
        draft = with_noise(Noise.measured(subject, scale, differing, None, 0))
    for shares in _rounds(plan, target, is_watched):
        yield (draft := replace(draft, shares=shares, calls=meter.calls))

    if has_budget:  # the spare calls are handed out from here on
        subject.of_whole.limit_cache_checks(0)
    spare = calls_left() - plan.for_local_score - sum(plan.for_children)
    draft = with_noise(noise_in_coalitions(subject, scale, differing, shares, spare))
    outcomes, error = draft.summarised()
    yield (draft := replace(draft, summary=(outcomes, error), unfinished=_REST_UNFINISHED))

    if not (plan.method.uses_gradients or values_only):
        shares = tuple(map(tabled, subject.games, shares))
        draft = replace(draft, shares=shares).with_kept()
        outcomes = local_score.with_scores(outcomes, subject, shares, focus, plan.for_local_score)
    opened = [] if values_only else subject.to_open(outcomes, focus)
    if children := plan.opener.open(opened, shares, plan.for_children):
        outcomes = with_children(outcomes, children, subject, draft.noise)
    flip = sufficient = None
    if predicted in outcomes and not values_only:
        values = np.array([chunk.value for chunk in outcomes[predicted].chunks])
        guess = partial(_guess, plan, shares, own_scores)
        margin = partial(_margin, subject, guess, target.explained.index(predicted), scale)
        flip = subject.flip(values, margin, predicted, calls_left())
        if flip and draft.noise and draft.noise.could_undo(flip, predicted, scale):
            flip = None
        elif flip is None and not draft.noise:
            flip = subject.row_flip(guess, scale, calls_left())
        is_exact = all(each.exact for each in shares)
        sufficient = subject.sufficient(values, margin, predicted, calls_left(), is_exact)
        if sufficient and draft.noise and draft.noise.could_undo(sufficient, predicted, scale):
            sufficient = None
    draft = replace(draft, summary=(outcomes, error), flip=flip, sufficient=sufficient)
    yield replace(draft, calls=meter.calls, unfinished=None)


def _guess(plan: Plan, shares: Sequence[Attributions], scores: Floats, kept: Masks) -> Floats:
    """Guess the labels' scores from the games' surrogates, or failing those from the values."""
    left = np.tile(scores, (len(kept), 1))
    for game, share in zip(plan.subject.games, shares, strict=True):
        if not (masks := kept[:, game.chunk_of]).all():
            guess = share.surrogate or partial(plain_sum, share.values)
            moved = guess(masks) - guess(np.ones_like(masks[:1]))
            left += moved[:, : len(scores)] / len(shares)  # a game may have further outputs
    return left


def _margin(subject: Subject, guess: Scorer, own: int, scale: str, kept: Masks) -> Floats:
    """Guess how far one label leads its rivals, or else an even chance."""
    left, even = guess(kept), 0.5 * (scale == "probability")
    has_rivals = subject.is_exclusive and left.shape[1] > 1
    lead: Floats = left[:, own] - (np.delete(left, own, axis=1).max(axis=1) if has_rivals else even)
    return lead


def _rounds(plan: Plan, target: Target, is_watched: bool) -> Iterator[tuple[Attributions, ...]]:
    """Solve the games, and yield the latest shares whenever every game has some."""
    subject, settings = plan.subject, plan.subject.settings

    def of_game(at: int) -> Iterator[Attributions]:
        if (game := subject.games[at]).players:
            return plan.method.rounds(
                game, target, settings, plan.for_games[at], settings.seed + at
            )
        nothing = np.zeros((0, len(target.explained)))
        [base] = game.scored(game.whole(), target.scale)
        return iter([Attributions(nothing, nothing, base, exact=True)])

    count, uses_gradients = len(subject.games), plan.method.uses_gradients
    width = 1 if uses_gradients else min(subject.lanes, count)
    in_turn = partial(side_by_side, count=count, width=width, of_one_text=True)
    latest: dict[int, Attributions] = {}
    # A first look at every game gives an early estimate. Starting each again repeats no call, and
    # takes far less memory than keeping hundreds of estimators going in turns. It changes which
    # games share a pass, and so their rounding, so where they do it is taken watched or not.
    if (is_watched or width > 1) and count > width and not uses_gradients:
        latest = dict(in_turn(lambda at: islice(of_game(at), 1)))
    for at, shares in in_turn(of_game):
        latest[at] = shares
        if len(latest) == count:
            yield tuple(latest[each] for each in range(count))
