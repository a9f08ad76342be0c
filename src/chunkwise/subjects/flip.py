"""One plain statement that the model itself confirms: cut these out, and the label changes.

The chunks are really cut from the text whatever the removal rule, since that is what a reader
takes "without" to mean, and can try.
"""

import numpy as np

from chunkwise.attribution.game import Floats
from chunkwise.explanation.parts import Flip
from chunkwise.explanation.plan import MOST_CHUNKS_CUT
from chunkwise.models.outputs import probabilities_of
from chunkwise.subjects.layout import Layout
from chunkwise.text.spans import is_blank


def find_flip(
    layout: Layout, supporters: list[int], scale: str, predicted: int, calls: int
) -> Flip | None:
    """Cut the strongest supporter, then the next as well, and so on. None means nothing was cut."""
    games, wholes = layout.games, [game.whole() for game in layout.games]
    labels, exclusive = wholes[0].labels, wholes[0].exclusive
    scores = np.concatenate([whole.on(scale) for whole in wholes])

    def verdict() -> tuple[int | None, Floats | None]:
        mean = scores.mean(axis=0)
        probabilities = probabilities_of(mean, scale, exclusive)
        if exclusive:
            label = int(mean.argmax()) if mean.max() > mean[predicted] else predicted
            return label, probabilities
        applies = probabilities is not None and probabilities[predicted] >= 0.5
        return (predicted if applies else None), probabilities

    if verdict()[0] != predicted:  # a plain score, or no label applies to begin with
        return None
    cuts = [sorted(supporters[: at + 1]) for at in range(min(MOST_CHUNKS_CUT, len(supporters)))]
    if games[0].is_cheap and len(games) == 1 and 0 < len(cuts) <= calls:  # one batch for them all
        games[0].without(*([layout.chunks[at] for at in cut] for cut in cuts))
    flip = None
    for cut, newest in zip(cuts, supporters, strict=False):
        spans = [layout.chunks[index] for index in cut]
        touched = [at for at, game in enumerate(games) if newest in game.chunk_of]
        calls -= len(touched)
        if calls < 0 or _leaves_nothing(layout, cut):
            break
        for at in touched:
            scores[at] = games[at].without(spans).on(scale)[0]
        label, probabilities = verdict()
        shown = predicted if label is None else label
        flip = Flip(
            chunks=tuple(cut),
            changed=label != predicted,
            label=None if label is None else labels[label],
            probability=None if probabilities is None else float(probabilities[shown]),
        )
        if flip.changed:
            break
    return flip


def _leaves_nothing(layout: Layout, cut: list[int]) -> bool:
    if len(cut) < len(layout.chunks):
        return False
    left = layout.document.input(sorted([*layout.chunks, *layout.unread]))
    return is_blank("".join(left))
