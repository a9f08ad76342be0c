"""The drift between two portfolios, by group."""

from collections.abc import Iterator

import numpy as np

from chunkwise.errors import InputError, brief, counted, listed
from chunkwise.explainers.rows.block import PortfolioInfo
from chunkwise.explainers.rows.decisions import written_cutoff
from chunkwise.explainers.rows.hashes import column_key
from chunkwise.explainers.rows.portfolio import Portfolio
from chunkwise.explainers.rows.tally import Cases
from chunkwise.notes import Note, code_of
from chunkwise.runs.drift.measuring import measure
from chunkwise.runs.drift.record import LEFT_OUT, Drift, refusal

_PRECISION = 1e-5  # relative, of single-precision scores
# These notes of a portfolio are about reasons' columns or each row's errors, which drift lacks.
_NOT_OF_DRIFT = {
    "no-main-columns",
    "trifles",
    "sampled-background",
    "rows-over-tolerance",
    "rows-failed",
}
_ONE_BACKGROUND = (
    "Explain both against one background, such as the training rows: with one cw.RowExplainer, or "
    "by giving chunkwise drift the two files themselves."
)


class _Period:
    """A portfolio's explained rows, with the groups in a given order."""

    def __init__(self, portfolio: Portfolio, groups: list[str], top: int) -> None:
        self._portfolio, self._top = portfolio, top
        self._order = [list(portfolio.source.info.groups).index(group) for group in groups]

    def __call__(self) -> Iterator[Cases]:
        for block in self._portfolio.blocks():
            cases = block.cases(self._portfolio.source.info, self._top)
            by_group = ("values", "is_reason", "is_first")
            yield cases._replace(**{it: getattr(cases, it)[:, self._order] for it in by_group})


def drift_of_rows(first: Portfolio, second: Portfolio, label: object) -> Drift:
    info, top = first.source.info, min(first.origin.top, second.origin.top)
    if label is not None and str(label) != info.label:
        raise InputError(
            f"These rows' values are about {brief(info.label)}, not {brief(label)}; leave `label=` "
            "out, or explain both for that label."
        )
    _check_alike(first, second)
    groups = list(info.groups)
    found = measure(_Period(first, groups, top), _Period(second, groups, top), groups, "row")
    if bool(first.summary.decisions) != bool(second.summary.decisions):
        raise refusal("only one has a cut-off that decides its rows. Give both one, or neither.")
    if not (info.is_noisy or second.source.info.is_noisy):
        _check_baselines(found.score.change - found.groups["change"].sum(), first, second)
    was, now = first.origin.file, second.origin.file
    return Drift(
        **found._replace(notes=(*found.notes, *_notes(first, second)))._asdict(),
        unit="row",
        names=(None, None) if was == now else (was, now),
        model=info.model,
        label=info.label,
        scale=info.scale,
        declines=bool(first.summary.decisions),
        top=top,
        descriptions=dict(info.wording),
        made_with=first.made_with(),
    )


def _check_alike(first: Portfolio, second: Portfolio) -> None:
    """Refuse two portfolios whose values mean different things, and name every such difference."""
    old, new = first.source.info, second.source.info
    faults = []
    if shown := _other_model(old, new):
        faults.append(
            f"their models differ ({shown}). For two models on the same rows, use compare."
        )
    if unlike := _other_groups(old, new):
        faults.append(f"their groups differ (in {listed(unlike, 4)}). Give both the same groups.")
    if shown := _other_background(first, second):
        faults.append(f"their backgrounds differ ({shown}). {_ONE_BACKGROUND}")
    for name, was, now in (
        ("scale", old.scale, new.scale),
        ("label", old.label, new.label),
        ("adverse", old.rule and old.rule.adverse, new.rule and new.rule.adverse),
    ):
        if was != now:
            faults.append(
                f"{name} is {brief(was)} in the first and {brief(now)} in the second. Give both "
                f"the same `{name}=`."
            )
    if faults:
        raise refusal(" Also, ".join(faults))


def _other_model(old: PortfolioInfo, new: PortfolioInfo) -> str | None:
    """Say what shows two models to differ. A file's name or place does not."""
    was, now = old.recipe.digests, new.recipe.digests
    for kind in was.keys() & now.keys():
        # An object has a digest for each model that it has loaded so far.
        first, second = set(was[kind].split()), set(now[kind].split())
        if first - second and second - first:
            return f"the digest of the {kind} was {was[kind]}, and is {now[kind]}"
    return None


def _other_groups(old: PortfolioInfo, new: PortfolioInfo) -> list[str]:
    was, now = (
        {name: set(map(column_key, columns)) for name, columns in info.groups.items()}
        for info in (old, new)
    )
    return [name for name in was | now if was.get(name) != now.get(name)]


def _other_background(first: Portfolio, second: Portfolio) -> str | None:
    old, new = first.source.info, second.source.info
    was, now = first.source.background_hashes(), second.source.background_hashes()
    if old.reference != new.reference:
        return f"`reference=` was {old.reference!r}, and is {new.reference!r}"
    if old.reference and old.rule != new.rule:
        return "`reference=` chose their rows by different cut-offs"
    if old.background != new.background:
        return f"{counted(old.background, 'row')} in the first, {new.background:,} in the second"
    columns = [it for own in old.groups.values() for it in own if column_key(it) in now]
    unlike = [it for it in columns if was.get(column_key(it)) != now[column_key(it)]]
    return f"in {listed(unlike, 4)}" if unlike else None


def _check_baselines(gap: float, first: Portfolio, second: Portfolio) -> None:
    """Refuse models that no digest tells apart, but whose answers on the background do.

    ``gap`` is what the groups leave of the change in the mean score, and so that of the baseline.
    """
    was, now = first.source.info.recipe, second.source.info.recipe
    size = max(
        abs(each.tally.outcomes.mean[0]) + abs(each.tally.values.mean).sum()
        for each in (first, second)
    )
    has_digests = was.digests.keys() & now.digests.keys()
    answers = [(was.levels_of_all, now.levels_of_all)]
    answers += [] if has_digests else [(was.answers, now.answers)]
    if abs(gap) > _PRECISION * max(size, 1e-3) or any(
        old and new and not np.allclose(old, new, _PRECISION, 1e-9) for old, new in answers
    ):
        raise refusal(
            "the background is scored differently in each. Either their models differ, or other "
            "rows were drawn from the background, as by another `seed=` or another order of its "
            f"rows. {_ONE_BACKGROUND}"
        )


def _notes(first: Portfolio, second: Portfolio) -> Iterator[Note]:
    old, new = first.source.info, second.source.info
    for name, each in (("earlier", first), ("later", second)):
        if failed := each.summary.failed:
            [row] = each.first_problems(1)
            yield Note(
                LEFT_OUT,
                f"Not explained, and so left out: {failed:,} of the {name} "
                f"{counted(each.summary.rows, 'row')}. If they are unlike the rest, the drift is "
                f"wrong by that much. The first, {brief(row.id)}: {row.problem}",
            )
    if old.rule and new.rule and old.rule.cutoff != new.rule.cutoff:
        was, now = (
            "the model's own" if it.cutoff is None else written_cutoff(it.cutoff, it.is_probability)
            for it in (old.rule, new.rule)
        )
        text = f"The cut-off went from {was} to {now}, which changes declines by itself."
        yield Note("cutoff-differs", text)
    if old.min_value != new.min_value:
        text = "`min_value=` differs, which changes the rates of reasons by itself."
        yield Note("min-value-differs", text)
    if old.is_noisy or new.is_noisy:
        text = "The model is noisy, so the groups' changes add up to the score's only roughly."
        yield Note("rough-sum", text)
    if not (old.is_exact and new.is_exact):
        text = (
            "The values are estimates. An error that both periods share, as from one sample of the "
            "background, mostly cancels in a change; the intervals do not show what is left of it."
        )
        yield Note("estimated-values", text)
    earlier, later = (
        [it for it in each.notes if code_of(it) not in _NOT_OF_DRIFT] for each in (first, second)
    )
    yield from (Note(code_of(note), note) for note in earlier if note in later)
    for name, own, others in (("earlier", earlier, later), ("later", later, earlier)):
        yield from (Note(code_of(it), f"The {name} rows: {it}") for it in own if it not in others)
