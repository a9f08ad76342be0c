"""The sentences about many rows that the report, the workbook and the page on drift share."""

from collections.abc import Iterator
from typing import NamedTuple

from chunkwise.errors import counted
from chunkwise.explainers.rows.block import PortfolioInfo
from chunkwise.explainers.rows.decisions import written_cutoff
from chunkwise.explainers.rows.portfolio import Portfolio
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import sentences

DECISIONS = ("Declined", "Approved")
LIMITS = (
    "Reasons say what the model responds to, not whether it is right or fair, nor whether they "
    "meet a legal duty."
)


def quantity(label: str, scale: str) -> str:
    """Say exactly what the values move, as in "the log-odds of “default”"."""
    return "the score" if label == scale == "score" else f"the {scale} of “{one_line(label)}”"


def plain_quantity(label: str) -> str:
    """Say the same without its scale, and without an article."""
    return "score" if label == "score" else f"score for “{one_line(label)}”"


def for_a_lender(adverse_sign: int) -> tuple[str, str]:
    """Say what blue and orange mean where rows are declined or approved."""
    adverse, favourable = "against approving", "for approving"
    return (adverse, favourable) if adverse_sign > 0 else (favourable, adverse)


def headline(portfolio: Portfolio) -> str:
    totals = portfolio.summary
    counts = {"explained": totals.explained}
    if totals.decisions:
        counts = {word.lower(): totals.decisions[word] for word in DECISIONS}
    counts["failed"] = totals.failed
    told = ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)
    return f"{counted(totals.rows, 'row')}: {told}."


def rule_of(info: PortfolioInfo) -> str | None:
    if (rule := info.rule) is None or rule.cutoff is None:
        return None
    cutoff = written_cutoff(rule.cutoff, rule.is_probability)
    level = f"probability of “{one_line(rule.label)}”" if rule.is_probability else "score"
    side = f"{cutoff} or more" if rule.sign > 0 else f"under {cutoff}"
    return f"A row is declined if its {level} is {side}."


def method(info: PortfolioInfo) -> str:
    how = "Exact Shapley values" if info.is_exact else "Estimated Shapley values"
    route = ", in closed form" if info.is_closed else ""
    if info.is_by_terms:
        route = ", worked out from the model's trees or terms"
    background = counted(info.background, "background row")
    return sentences(
        f"{how} of {quantity(info.label, info.scale)}, against {background}{route}.",
        f"A row's reasons are the groups that {'raise' if info.sign > 0 else 'lower'} it most.",
    )


class GroupRecord(NamedTuple):
    """What was given for a group. Its ``when`` and ``vary`` are written as in Python."""

    group: str
    columns: str
    code: str | None
    wording: str | None
    when: str | None
    vary: str | None


def group_records(info: PortfolioInfo) -> Iterator[GroupRecord]:
    for group, columns in info.groups.items():
        when = {it: info.when[it].as_stated() for it in columns if it in info.when}
        vary = ", ".join(f"{it!r}: {info.vary[it]}" for it in columns if it in info.vary)
        said = info.codes.get(group), info.wording.get(group), repr(when) if when else None
        yield GroupRecord(group, ", ".join(columns), *said, f"{{{vary}}}" if vary else None)
