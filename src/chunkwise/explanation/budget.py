"""Sharing one budget of model calls among the steps of an explanation."""

from collections.abc import Sequence
from typing import NamedTuple

from chunkwise.errors import InputError

MOST_CHUNKS_CUT = 5  # by the flip, at a call each
_SELF_CHECK = 1


class Need(NamedTuple):
    least: int
    usual: int  # what the step gets when the user sets no budget


def share_budget(needs: Sequence[Need], budget: int | None, noun: str) -> tuple[list[int], int]:
    """Return the calls for each step, and the total with the self-check's and the flip's."""
    if budget is None:
        usual = [need.usual for need in needs]
        return usual, sum(usual) + _SELF_CHECK + MOST_CHUNKS_CUT
    least = sum(need.least for need in needs) + _SELF_CHECK
    if budget < least:
        raise InputError(
            f"A budget of {budget:,} calls is too small for this {noun} and these settings; give "
            f"at least {least:,}, or use larger chunks."
        )
    spare = budget - least
    spare -= min(MOST_CHUNKS_CUT, spare // 4)
    weights = [need.usual * (need.usual > need.least) for need in needs]
    total = max(sum(weights), 1)
    shares = [need.least + spare * w // total for need, w in zip(needs, weights, strict=True)]
    return shares, budget
