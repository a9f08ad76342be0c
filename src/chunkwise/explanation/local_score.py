"""Local E for a text: the words read, the chunks needed, and how much the chunks interact."""

from dataclasses import replace

import numpy as np

from chunkwise.attribution import interplay
from chunkwise.attribution.game import Floats, Indices, Masks
from chunkwise.attribution.shapley import leaves_a_stand_in
from chunkwise.explanation.budget import Need
from chunkwise.explanation.layout import Layout, Window
from chunkwise.explanation.methods import Shares, Target, game_of
from chunkwise.explanation.record import Outcome
from chunkwise.explanation.settings import Settings
from chunkwise.metrics.score import Explainability, chunks_needed
from chunkwise.text.splitting import COUNTED_WORD


def need(layout: Layout, settings: Settings) -> Need:
    """Nothing, unless the estimator leaves no stand-in for the game."""
    paid = _windows_paid_for(layout, settings)
    return Need(paid * interplay.FEWEST_CALLS, paid * interplay.USUAL_CALLS)


def with_scores(
    outcomes: dict[int, Outcome],
    layout: Layout,
    shares: list[Shares],
    target: Target,
    settings: Settings,
    calls: int,
) -> dict[int, Outcome]:
    rng = np.random.default_rng(settings.seed)
    each = min(calls // max(_windows_paid_for(layout, settings), 1), interplay.USUAL_CALLS)
    parts = [
        _in_window(window, share, target, each, rng)
        for window, share in zip(layout.windows, shares, strict=True)
        if window.players
    ]
    strengths = interplay.summed_interplay(parts, len(layout.chunks)).strength()
    read = {part for window in layout.windows for part in window.reading.seen.parts}
    words = sum(len(COUNTED_WORD.findall(part.of(layout.document.text))) for part in read)
    return {
        label: scored(outcome, max(words, 1), strengths[label])
        for label, outcome in outcomes.items()
    }


def scored(outcome: Outcome, inputs: int, interaction: float) -> Outcome:
    values = np.array([chunk.value for chunk in outcome.chunks])
    needed = chunks_needed(values) if outcome.ranking() else 1
    return replace(outcome, explainability=Explainability(inputs, needed, float(interaction)))


def _windows_paid_for(layout: Layout, settings: Settings) -> int:
    return sum(
        settings.method != "ig" and not leaves_a_stand_in(len(window.players), settings.estimator)
        for window in layout.windows
        if window.players
    )


def _in_window(
    window: Window, shares: Shares, target: Target, calls: int, rng: np.random.Generator
) -> tuple[Indices, interplay.Interplay]:
    """On the game of the chunks, whose tokens may have been the players."""
    chunks, group_of = np.unique(np.array(window.chunk_of, np.intp), return_inverse=True)
    of_players = shares.stand_in or game_of(window, target)

    def score(masks: Masks) -> Floats:
        return of_players(masks[:, group_of])

    if shares.exact:
        return chunks, interplay.enumerated_interplay(score, len(chunks))
    values = np.bincount(group_of, shares.values[:, target.focus]).astype(np.float64)
    return chunks, interplay.sampled_interplay(
        score, values, None if shares.stand_in else calls, rng
    )
