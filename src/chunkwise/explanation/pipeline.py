"""Carrying out a plan: check the model, choose the target, solve the games, then take the steps."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from chunkwise.errors import InputError, Stopped, warn_user
from chunkwise.explanation.keeping import with_coalitions, with_score_tables
from chunkwise.explanation.methods import Attributions, Query
from chunkwise.explanation.plan import Plan
from chunkwise.explanation.progress import Announcer, Listener, Progress
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.result import STEPS_UNFINISHED, PartialResult
from chunkwise.explanation.selfcheck import Noise, noise_in_coalitions, self_check
from chunkwise.explanation.target import Contrast, LabelTarget, which_target
from chunkwise.models.outputs import index_of_label
from chunkwise.notes import Note
from chunkwise.scheduler import interleaved

_MOST_SCORES = 200_000_000


def run(
    plan: Plan,
    label: str | int | None = None,
    progress: bool | Listener | None = False,
    *,
    warn: bool = False,
    values_only: bool = False,
    first_look: bool = False,
) -> Explanation:
    """Carry out a plan, and return the latest result if it is stopped on the way.

    ``values_only`` gives the same values, with no step after them. ``first_look`` gives a
    listener rough values early.
    """
    counter, most, tokens = plan.instance.evaluator.counter, plan.most_calls, plan.tokens
    latest: PartialResult | None = None
    with ExitStack() as stack:
        listener = progress
        if not callable(listener):
            listener = Announcer(plan.described(), plan.calls, listener, stack)

        def report() -> None:
            result = latest  # as it is now, however long the listener keeps its argument

            def estimate() -> Explanation | None:
                return result.explanation if result else None

            listener(Progress(counter.calls, most, counter.stop, estimate, counter.tokens, tokens))

        counter.report = report
        try:
            report()
            for latest in _results(plan, label, values_only, callable(progress), first_look):
                report()
                if latest.unfinished:
                    counter.before_batch()
        except Stopped as stop:
            # Unless the listener asked, it is the model's cap on tokens, and a job must not store
            # an unfinished result.
            if latest is None or not (counter.is_stopped or warn):
                raise
            if not counter.is_stopped:
                latest = replace(latest, cautions=[Note("token-cap", str(stop)), *latest.cautions])
            latest = replace(latest, calls=counter.calls)
            if not (values_only or latest.kept):
                latest = with_coalitions(latest)
        finally:
            counter.report = None  # or a cycle would hold the scores until the collector came
    assert latest is not None
    if warn:
        for caution in latest.cautions:
            warn_user(caution)
    return latest.explanation


def _results(
    plan: Plan, label: str | int | None, values_only: bool, is_watched: bool, first_look: bool
) -> Iterator[PartialResult]:
    """Yield a result after each round of estimates, once the values are final, and at the end."""
    instance, evaluator = plan.instance, plan.instance.evaluator
    counter, has_budget = evaluator.counter, instance.settings.budget is not None
    if has_budget:
        evaluator.limit_cache_checks(max(plan.spare - 2, 0) // 2)
    differing = self_check(instance, may_call_again=plan.spare > 1)
    # A window's top chunks are not the text's, and noise can move them after they seem settled.
    may_settle = len(instance.games) == 1 and differing is None
    result = _start(plan, label, may_settle, first_look)
    query = result.query

    if differing:  # early estimates allow for the noise that is known so far
        result = _with_noise(result, Noise.measured(instance, differing, None, 0))
    for attributions in _rounds(plan, query, is_watched):
        result = replace(result, attributions=attributions, calls=counter.calls)
        yield result

    if has_budget:  # the spare calls are handed out from here on
        evaluator.limit_cache_checks(0)
    spare = result.calls_left() - plan.for_steps
    if noise := noise_in_coalitions(instance, query.scale, differing, result.attributions, spare):
        result = _with_noise(result, noise)
    outcomes, error = result.summarised()
    result = replace(
        result, outcomes=outcomes, error=error, calls=counter.calls, unfinished=STEPS_UNFINISHED
    )
    yield result

    if not values_only:
        result = with_coalitions(with_score_tables(result))
        for step, shares in plan.steps:
            result = step.apply(result, shares)
    yield replace(result, calls=counter.calls, unfinished=None)


def _start(
    plan: Plan, label: str | int | None, may_settle: bool, first_look: bool
) -> PartialResult:
    """Ask about the whole input, and from the answer choose the games' target and its focus."""
    instance, settings = plan.instance, plan.instance.settings
    whole, scale, scores = instance.whole()
    labels = len(scores)
    if plan.calls * labels > _MOST_SCORES:
        raise InputError(
            f"{plan.calls:,} calls of {labels:,} labels would be over {_MOST_SCORES:,} scores; "
            "lower the budget."
        )
    decision = instance.predictor.decide(scores)
    named = decision.default_label if label is None else index_of_label(label, whole.labels)
    if whole.are_targets:  # the largest of several quantities is no prediction
        if named is None:
            raise which_target(whole.labels)
        decision = decision._replace(predicted=named)
    focus = decision.predicted if named is None else named
    explained = instance.method.labels_served(whole, scale, focus)

    contrast = None
    if settings.versus is not None:
        contrast = Contrast.asked(whole, scores, label, settings.versus, focus)
        scores = np.r_[scores, np.mean([contrast.of(game.whole()) for game in instance.games])]
        focus, explained = labels, [*explained, labels]
    for game in instance.games:
        game.target = LabelTarget(scale, contrast)

    settle = settings.settle if may_settle else None
    query = Query(scale, focus, explained, settle, plan.beyond_budget, first_look)
    cautions = list(instance.recorder.cautions())
    return PartialResult(instance, query, plan.calls, whole, scores, decision, cautions)


def _with_noise(result: PartialResult, noise: Noise) -> PartialResult:
    instance, query = result.instance, result.query
    note = noise.note(query.focus, instance, query.scale)
    return replace(result, noise=noise, cautions=[note, *instance.recorder.cautions()])


def _rounds(plan: Plan, query: Query, is_watched: bool) -> Iterator[tuple[Attributions, ...]]:
    """Solve the games, and yield the latest attributions whenever every game has some."""
    instance, settings, method = plan.instance, plan.instance.settings, plan.instance.method

    def of_game(at: int) -> Iterator[Attributions]:
        game = instance.games[at]
        if game.players:
            return method.rounds(game, query, settings, plan.for_games[at], settings.seed + at)
        nothing = np.zeros((0, len(query.explained)))
        [base] = game.target.scores(game.whole())
        return iter([Attributions(nothing, nothing, base, exact=True)])

    count = len(instance.games)
    width = 1 if method.uses_gradients else min(instance.traits.lanes, count)
    in_turn = partial(interleaved, count=count, width=width, of_one_text=True)
    latest: dict[int, Attributions] = {}
    # One round of every game gives an early estimate. Starting each again repeats no call, and
    # takes far less memory than keeping hundreds of estimators going in turns. Where games share
    # a pass, that round changes their rounding, so it is then taken whether watched or not.
    if (is_watched or width > 1) and count > width and not method.uses_gradients:
        latest = dict(in_turn(lambda at: islice(of_game(at), 1)))
    for at, attributions in in_turn(of_game):
        latest[at] = attributions
        if len(latest) == count:
            yield tuple(latest[each] for each in range(count))
