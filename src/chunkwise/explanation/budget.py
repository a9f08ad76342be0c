"""Sharing one budget of model calls among the steps of an explanation."""

from collections.abc import Sequence
from dataclasses import dataclass

from chunkwise.errors import InputError
from chunkwise.explanation.flip import MOST_CHUNKS_CUT

_SELF_CHECK = 1


@dataclass(frozen=True)
class Need:
    least: int
    usual: int  # what the step gets when the user sets no budget


def share_budget(
    needs: Sequence[Need], budget: int | None, noun: str = "text"
) -> tuple[list[int], int]:
    """The calls for each step, and the total once the self-check and the flip have theirs."""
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
