"""Going by passages first where a context has very many sentences, and opening the strong ones."""

from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise, zip_longest
from math import ceil, sqrt

import numpy as np

from chunkwise.attribution.owen import FEWEST_ORDERS
from chunkwise.explainers.answers.recording import statement_of
from chunkwise.explainers.text.instance import TextSubdivision
from chunkwise.explainers.text.layout import Layout, TextRequest
from chunkwise.explanation.parts import Outcome
from chunkwise.explanation.settings import OWN_SPANS, Settings
from chunkwise.notes import Note
from chunkwise.text.document import Document
from chunkwise.text.spans import Span, owners, trimmed

_MOST_SENTENCES = 100
_MOST_PASSAGES = 60  # past this, short neighbours are joined
_MOST_OPENED = 6
# A passage takes about 5 calls, and a sentence of one that is opened takes 10. With three opened,
# the calls are fewest when a passage has √(sentences / 6) sentences.
_SENTENCES_OVER_SIZE_SQUARED = 6


def by_passages(layout: Layout, request: TextRequest) -> TextRequest | None:
    """Return the request for passages in place of sentences, if there are too many of those."""
    settings, sentences, document = request.settings, layout.chunks, layout.document
    if settings.by != "sentence" or len(sentences) <= _MOST_SENTENCES:
        return None
    size = ceil(max(sqrt(len(sentences) / _SENTENCES_OVER_SIZE_SQUARED), len(sentences) / 50))
    units = [part for unit in _natural_units(layout) for part in _divided(unit, size)]
    if len(units) > _MOST_PASSAGES:
        units = _joined(units, size, layout)
    if len(units) == len(sentences):  # each is a message or a field, which are never joined
        return None
    spans, opened = [Span(unit[0].start, unit[-1].end) for unit in units], _MOST_OPENED
    if settings.budget:  # of which the passages' own values get half at least
        least = FEWEST_ORDERS * (max(map(len, units)) + 1)
        opened = min(
            opened, max(settings.budget - max(settings.budget // 2, 2 * len(units)), 0) // least
        )
    opened = max(settings.refine, opened)
    settings = replace(
        settings,
        by="item" if {*spans} <= _items(document) else OWN_SPANS,
        refine=opened,
        refine_by="sentence" if opened else None,
    )
    return replace(request, settings=settings, spans=spans, joins_items=True)


def on_passages(sentences: int, passages: int, settings: Settings, asked: Settings) -> Note:
    then = f"Up to {settings.refine:,} of the strongest sources were opened into their sentences"
    if not settings.refine:
        then = "The budget was too small to open any into its sentences"
    elif asked.refine_by:
        then += ", in place of `refine_by=`"
    return Note(
        "by-passages",
        f"The context has {sentences:,} sentences, so it was explained by {passages:,} passages. "
        f"{then}.",
    )


def _items(document: Document) -> set[Span]:
    placed = zip(document.parts, document.places, strict=True)
    return {*trimmed(document.text, (part for part, place in placed if place.item is not None))}


def _natural_units(layout: Layout) -> list[list[Span]]:
    """Group the sentences by the item or message that holds them, or else by paragraph."""
    document, units = layout.document, list[Span]()
    for part, place in zip(document.parts, document.places, strict=True):
        units += layout.outline.split(part, "paragraph") if place.item is None else [part]
    pairs = zip(owners(layout.chunks, units), layout.chunks, strict=True)
    return [[span for _, span in run] for _, run in groupby(pairs, key=lambda pair: pair[0])]


def _divided(unit: list[Span], size: int) -> list[list[Span]]:
    if len(unit) <= 2 * size:
        return [unit]
    cuts = np.linspace(0, len(unit), ceil(len(unit) / size) + 1).round().astype(int).tolist()
    return [unit[start:end] for start, end in pairwise(cuts)]


def _joined(units: list[list[Span]], size: int, layout: Layout) -> list[list[Span]]:
    """Join neighbours of one field, unless something that is held lies between them."""
    regions, joined = layout.document.regions, [units[0]]
    for unit in units[1:]:
        last, first = joined[-1][-1], unit[0]
        is_next = len({*owners([last, first], regions)}) == 1 and not any(
            last.end <= block.span.start < first.start for block in layout.held
        )
        if is_next and len(joined[-1]) < size:
            joined[-1] = joined[-1] + unit
        else:
            joined.append(unit)
    return joined


@dataclass(frozen=True)
class SourceSubdivision(TextSubdivision):
    """Opens each statement's strongest source, then each one's second, and so on."""

    orders: int = 10  # fewer than for a classifier, since a language model's calls are dear
    statements: int = 0
    only_sources: bool = False  # or else the whole answer's top chunks make up the number

    def choose(self, outcomes: dict[int, Outcome], focus: int) -> list[int]:
        scale = self.instance.games[0].target.scale_of(self.instance.games[0].whole())
        statements = [statement_of(outcomes[1 + at], scale) for at in range(self.statements)]
        statements.sort(key=lambda it: it.base - it.score)
        in_turn = chain.from_iterable(zip_longest(*(it.sources for it in statements)))
        others = [] if self.only_sources else outcomes[focus].ranking()
        chosen = dict.fromkeys(at for at in (*in_turn, *others) if at is not None)
        return list(chosen)[: self.instance.settings.refine]
