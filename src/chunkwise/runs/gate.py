"""The gate on a share of changed decisions, which reliances and comparisons share."""

from collections.abc import Iterator

from chunkwise.errors import InputError, brief, counted


def check_share(fail_above: object) -> None:
    """Refuse a limit that nothing could exceed, such as 5 for 5%."""
    is_number = isinstance(fail_above, int | float) and not isinstance(fail_above, bool)
    if not (is_number and 0 <= fail_above < 1):  # type: ignore[operator]
        raise InputError(
            "`fail_above=` is a share, from 0 up to but not including 1, such as 0.01 for 1%; not "
            f"{brief(fail_above)}."
        )


def above(fail_above: float, changed: int, known: int, unknown: int, why: str) -> Iterator[str]:
    """Yield the reason, if more than a share of some decisions changed, or may have.

    ``changed`` are among the ``known`` ones. ``why`` says why the others are ``unknown``.
    """
    if changed / known > fail_above:
        yield f"{changed:,} of {counted(known, 'decision')} changed ({changed / known:.1%})"
    elif (changed + unknown) / (known + unknown) > fail_above:
        yield (
            f"{changed:,} of {counted(known, 'decision')} changed, but {unknown:,} more {why}, "
            "and a gate counts those as changed"
        )
