"""``cw.explain_row``: by the model's closed form if it has one, or else by asking it."""

from collections.abc import Hashable, Iterable

from chunkwise.explainers.rows.explainer import USUAL_SAMPLE, RowExplainer
from chunkwise.explainers.rows.fallback import Fallback
from chunkwise.explainers.rows.instance import plan_row
from chunkwise.explainers.rows.warning_filters import filters_kept
from chunkwise.explanation.cache import Cache
from chunkwise.explanation.pipeline import run
from chunkwise.explanation.progress import Listener
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import Settings
from chunkwise.files.groups import GivenGroups
from chunkwise.options import documenting, gathered


@documenting(Settings)
def explain_row(
    model: object,
    row: object,
    background: object,
    groups: GivenGroups = None,
    *,
    cutoff: float | None = None,
    adverse: str | int | None = None,
    text: Iterable[Hashable] | str | None = None,
    language: str = "en",
    refine: int | None = None,
    scale: str | None = None,
    label: str | int | None = None,
    versus: str | int | None = None,
    estimator: str = "auto",
    tolerance: float = 0.1,
    budget: int | None = None,
    sample: int = USUAL_SAMPLE,
    seed: int = 0,
    progress: bool | Listener | None = None,
    cache: Cache | None = None,
) -> Explanation:
    """Share a model's score for one row among groups of its columns.

    Args:
        model: A fitted scikit-learn model, a function of a DataFrame, or what ``cw.load_model``
            makes of either.
        row: A Series, a dict, a DataFrame of one row, or an array.
        background: The rows to compare with. A hidden group takes each one's values in turn,
            and the scores are averaged.
        groups: ``{name: [columns]}``, a TOML file of the same, or a shipped mapping's name. A
            group is one player, and any other column is a player of its own. A group may also be
            ``{"columns": [...], "wording": "what to call it as a reason"}``.
        cutoff: The probability of the adverse label, or the score, from which a row is declined.
            Where low is adverse, a row is declined below it.
        adverse: The label of the bad outcome, or "low" or "high" for a score. Reasons are then the
            adverse ones, and ``flip`` has the fewest groups that would change the decision.
        text: Columns that hold text, whose sentences play beside the groups.
        refine: How many of the strongest reasons to open into their columns, which is most of
            the model calls. By default every group is opened.
        scale: log-odds, probability or logit; or score, which takes the model's output as it
            comes. By default the one on which the model has a closed form; failing that log-odds,
            or probability if the model gives any probability of 0 or 1.
        label: The label to explain, by name or index; by default the adverse one, or else the
            predicted one. A regression of several targets needs it.
        estimator: auto, exact or kernel. auto enumerates up to 8 groups, and up to 14 where that
            takes at most 500,000 predictions.
        budget: The most calls in all, each of which scores the whole background.
        sample: The most background rows to use. Sampling widens the standard errors. Unless this
            is given, a model with a closed form uses them all.
        progress: As for ``cw.explain``.
        cache: As for ``cw.explain``.
    """
    settings = gathered(Settings, locals() | {"refine": 0})
    with filters_kept:
        explainer = RowExplainer(
            model,
            background,
            groups,
            settings,
            sample=sample,
            cutoff=cutoff,
            adverse=adverse,
            text=text,
            refine=refine,
        )
        return explained(explainer, row, label, progress, cache, warn=True)


def explained(
    explainer: RowExplainer,
    row: object,
    label: str | int | None = None,
    progress: bool | Listener | None = False,
    cache: Cache | None = None,
    *,
    values_only: bool = False,
    warn: bool = False,
    is_alone: bool = True,
) -> Explanation:
    """Explain one of many rows. ``values_only`` leaves out columns, local E and the flip.

    Unless the row ``is_alone``, a ``Fallback`` is left to the caller, since it holds for all rows.
    """
    spent = 0
    while True:
        # A closed form's time is not in its few calls, so they would foretell a wrong wait.
        shown = False if explainer.closed and progress is None else progress
        plan = plan_row(explainer, row, cache, spent)
        try:
            return run(plan, label, shown, warn=warn, values_only=values_only)
        except Fallback as fallback:
            if not is_alone:
                raise
            explainer, spent = (
                explainer.after(fallback.finding),
                plan.instance.evaluator.counter.calls,
            )
