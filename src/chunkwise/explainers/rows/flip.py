"""A row's checked statement: the fewest groups which, were they typical, would change the decision.

A typical group is a hidden one. It takes each background row's values in turn, and the model's
scores are averaged on the explanation's scale, just as for the values. So with every group
typical, the score is the baseline.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.explainers.rows.decisions import Rule
from chunkwise.explainers.rows.game import RowGame
from chunkwise.explanation.parts import MOST_CHUNKS_CUT, RowFlip
from chunkwise.models.outputs import Outputs, probabilities_of

# Up to so many sets of one size are all compared, which covers every size for 14 players.
_MOST_SETS = 2**12
# Past that, a beam search grows the best few sets by one of the strongest players at a time.
_BEAM, _MOST_CANDIDATES = 8, 40
_ROUNDING = 1e-10  # relative; a mean this near to a level counts as that level


@dataclass(frozen=True)
class RuleOnMeans:
    """The decision rule for mean scores, which decides them as it would the model's answers."""

    rule: Rule
    scale: str
    exclusive: bool
    level: float  # of the row as it stands
    declined: bool

    def levels(self, scores: Floats) -> Floats:
        probabilities = probabilities_of(scores, self.scale, self.exclusive)
        levels = (scores if probabilities is None else probabilities)[:, self.rule.index]
        # Votes and points often land on the cut-off itself, and a mean's rounding must not decide.
        for mark in (self.rule.cutoff or 0.0, self.level):
            levels = np.where(abs(levels - mark) <= _ROUNDING * abs(mark), mark, levels)
        return levels

    def leads(self, scores: Floats) -> Floats:
        """Say how far each row of scores is on the present decision's side."""
        rule = self.rule
        if rule.cutoff is not None:
            past = rule.sign * (self.levels(scores) - rule.cutoff)
        elif self.exclusive:
            past = scores[:, rule.index] - np.delete(scores, rule.index, axis=1).max(axis=1)
        else:
            past = self.levels(scores) - 0.5
        return past if self.declined else -past

    def changes(self, scores: Floats) -> Masks:
        if self.rule.cutoff is not None:
            declined = self.rule.is_past(self.levels(scores))
        elif self.exclusive:
            declined = scores.argmax(axis=1) == self.rule.index
        else:
            declined = self.levels(scores) >= 0.5
        return np.not_equal(declined, self.declined)


@dataclass(frozen=True)
class _Best:
    """The set of one size that goes furthest toward changing the decision."""

    kept: Masks
    lead: float
    changes: bool
    beat_all: bool  # it was compared with every other set of its size, by their true scores


def find_row_flip(
    game: RowGame, guess: Callable[[Masks], Floats], decider: RuleOnMeans, calls: int
) -> RowFlip | None:
    """Find the set by ``guess``, which costs no call, and ask the model about it.

    None means that the model was not asked, or that it decides by a rule of its own.
    """
    sizes, found = _best_of_each_size(game.players, guess, decider, game.is_known), []
    for best in sizes:
        found.append(best)
        if best.changes:
            break
    at = len(found) - 1 if found[-1].changes else int(np.argmin([it.lead for it in found]))
    # A wrong guess sends the calls that are left to larger sets, and a right one to smaller.
    tried: dict[int, RowFlip] = {}
    while 0 <= at < len(found) and at not in tried and len(tried) < min(calls, MOST_CHUNKS_CUT):
        ruled_out = [it.beat_all and not it.changes for it in found]
        none_would = all(ruled_out) and len(found) == game.players
        flip = _checked(game, found[at].kept, decider, all(ruled_out[:at]), none_would)
        if flip is None:
            return None
        tried[at] = flip
        is_smallest = flip.changed and flip.is_certain
        is_hopeless = not flip.changed and not found[at].changes  # as was guessed
        if is_smallest or is_hopeless:
            break
        at += -1 if flip.changed else 1
        if at == len(found) and (larger := next(sizes, None)):
            found.append(larger)
    by_size = [tried[at] for at in sorted(tried)]
    return next((flip for flip in by_size if flip.changed), by_size[-1] if by_size else None)


def _best_of_each_size(
    players: int, guess: Callable[[Masks], Floats], decider: RuleOnMeans, is_guess_exact: bool
) -> Iterator[_Best]:
    is_complete, singles, beam = True, list(range(players)), [frozenset[int]()]
    for size in range(1, players + 1):
        is_complete = is_complete and comb(players, size) <= _MOST_SETS
        if is_complete:
            sets = list(map(frozenset, combinations(range(players), size)))
        else:
            candidates = singles[:_MOST_CANDIDATES]
            grown = (each | {more} for each in beam for more in candidates if more not in each)
            sets = list(dict.fromkeys(grown)) or [frozenset(singles[:size])]
        kept = np.ones((len(sets), players), dtype=bool)
        np.put_along_axis(kept, np.array(list(map(list, sets))), False, axis=1)
        scores = guess(kept)
        leads, changes = decider.leads(scores), decider.changes(scores)
        # Equal leads keep the players' order, however this machine happens to round them.
        order = np.lexsort([np.round(leads / (abs(leads).max() or 1), 9), ~changes])
        if size == 1:
            singles = order.tolist()
        beam, best = [sets[at] for at in order[:_BEAM]], order[0]
        yield _Best(
            kept[best], float(leads[best]), bool(changes[best]), is_complete and is_guess_exact
        )


def _checked(
    game: RowGame, kept: Masks, decider: RuleOnMeans, no_fewer_would: bool, none_would: bool
) -> RowFlip | None:
    """Ask the model itself about the row with these groups taken from each background row."""
    rule, counter = decider.rule, game.counter
    model, scores, changed = game.batch.context.model, [], []
    counter.before_batch()
    for rows in game.batch.mixtures(kept[None, game.batch.player_of]):
        outputs = model.predict(rows)
        decided = model.decide(rows) if rule.cutoff is None else None
        declined = rule.declined(outputs)
        if np.any(rule.declined(outputs, decided) != declined):
            counter.count(1)
            return None
        scores.append(_scores_on(outputs, decider.scale))
        changed.append(declined != decider.declined)
    counter.count(1)
    mean = np.concatenate(scores).mean(axis=0, keepdims=True)
    [level], [changes] = decider.levels(mean).tolist(), decider.changes(mean).tolist()
    return RowFlip(
        chunks=tuple(np.flatnonzero(~kept).tolist()),
        changed=changes,
        label=rule.label,
        probability=level if rule.is_probability else None,
        level=level,
        share=float(np.concatenate(changed).mean()),
        is_certain=no_fewer_would if changes else none_would,
    )


def _scores_on(outputs: Outputs, scale: str) -> Floats:
    if scale == "logit" and outputs.kind == "probabilities":
        # The closed form has the logits, but the model gives only their softmax. Logarithms differ
        # from those logits by a constant for each row, which a softmax ignores.
        return np.log(np.maximum(outputs.values, np.finfo(float).tiny))
    return outputs.on(scale)
