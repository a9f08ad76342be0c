"""Sentence-aligned windows, for a text longer than the model can read at once."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import pairwise

from chunkwise.text.outline import Outline
from chunkwise.text.spans import Span
from chunkwise.text.splitting import words

Fits = Callable[[Span], bool]


def windows(outline: Outline, region: Span, fits: Fits) -> list[Span]:
    """Pack whole chunks into few windows. One that is too long is opened, at last into words."""
    if fits(region):
        return [region]

    def pieces(span: Span) -> list[Span]:
        found = []
        for piece in outline.split(span, "sentence"):
            if fits(piece):
                found.append(piece)
            elif piece != span:
                found += pieces(piece)
            else:
                found += words(outline.text, piece)
        return found

    units = pieces(region) or [region]

    def run(first: int, stop: int) -> Span:
        return Span(units[first].start, units[stop - 1].end)

    cuts = [0]
    while (first := cuts[-1]) < len(units):
        reach = 1  # doubled, so that no more than about two windows of text are ever measured
        while first + reach < len(units) and fits(run(first, first + reach)):
            reach *= 2
        stops = range(first + 2, min(first + reach, len(units)) + 1)
        cuts.append(first + 1 + bisect_left(stops, True, key=lambda at: not fits(run(first, at))))

    # Windows count equally, so a scrap at the end would weigh too much: even out the last two.
    while len(cuts) > 2 and cuts[-2] - 1 > cuts[-3]:
        before, last = run(cuts[-3], cuts[-2] - 1), run(cuts[-2] - 1, cuts[-1])
        if last.end - last.start > before.end - before.start or not fits(last):
            break
        cuts[-2] -= 1
    return [run(first, stop) for first, stop in pairwise(cuts)]
