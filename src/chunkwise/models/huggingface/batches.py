"""Cutting sequences into passes that suit a device, and that fit in its memory."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError
from chunkwise.models.huggingface.device import Policy, is_out_of_memory
from chunkwise.models.huggingface.tokenization import Tokens
from chunkwise.models.outputs import CountCalls
from chunkwise.scheduler import pause

T = TypeVar("T")
Request = tuple[Sequence[Tokens], CountCalls]


class Launcher(Protocol):
    """This is as much of a network as it takes to feed one."""

    module: Any
    ignores_padding: bool

    @property
    def policy(self) -> Policy: ...
    @property
    def rounding(self) -> float: ...
    def rows_at_once(self, length: int) -> int: ...
    def launch(self, batch: Sequence[Tokens], width: int = 0) -> Callable[[], Floats]: ...
    def within_memory(self, work: Callable[[], T], rows: int, length: int) -> T | None: ...


class _PaddingMatters(Exception):
    pass


def logits_of(network: Launcher, requests: list[Request]) -> list[Floats]:
    """Score several requests in the same passes, and count each row on its own request's tally."""
    sequences = [tokens for each, _ in requests for tokens in each]
    tallies = [tally for each, tally in requests for _ in each]
    lengths = [len(tokens.ids) for tokens in sequences]
    # BART and T5 refuse a batch whose rows differ in their number of end tokens.
    end = getattr(network.module.config, "eos_token_id", None)
    ends = [int((it.ids == end).sum()) if isinstance(end, int) else 0 for it in sequences]
    waiting = sorted(range(len(sequences)), key=lambda row: (ends[row], -lengths[row]))
    policy, found = network.policy, dict[int, Floats]()
    may_pad = network.ignores_padding or policy.tries_padding
    while waiting:
        tallies[first := waiting[0]](0)
        longest, rows, padding = lengths[first], list[int](), 0
        shortest = longest / policy.stretch if may_pad else longest
        for row in waiting[: network.rows_at_once(longest)]:
            padding += longest - lengths[row]
            if ends[row] != ends[first] or lengths[row] < shortest or padding > policy.padding:
                break
            rows.append(row)
        work = partial(_pass, network, [sequences[row] for row in rows])
        try:
            logits = network.within_memory(work, len(rows), longest)
        except _PaddingMatters:  # only for these requests, so that no other depends on them
            may_pad, logits = False, None
        if logits is not None:
            found.update(zip(rows, logits, strict=True))
            del waiting[: len(rows)]
            for tally, count in Counter(tallies[row] for row in rows).items():
                tally(count)
    cuts = np.cumsum([len(each) for each, _ in requests])[:-1]
    return np.split(np.array([found[row] for row in range(len(sequences))]), cuts)


def _pass(network: Launcher, batch: list[Tokens]) -> Floats:
    """Where padding may matter, the last row, which has the most, is also run alone."""
    is_doubtful = not network.ignores_padding and len(batch[-1].ids) < len(batch[0].ids)
    alone = network.launch(batch[-1:]) if is_doubtful else None
    try:
        landed = network.launch(batch)
    except ModelError as error:
        if alone and not is_out_of_memory(error):
            raise _PaddingMatters from error
        raise
    pause()
    logits = landed()
    if alone and not abs(alone() - logits[-1]).max() <= network.rounding * abs(logits).max():
        raise _PaddingMatters
    return logits
