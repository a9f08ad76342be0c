"""How a document is laid before a model: windows, chunks, and the players of each game.

The score explained is the mean over windows, and most texts have one. A window's players are
the chunks, or for methods that sum over tokens the chunks' tokens, as far as they lie in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby

from chunkwise.errors import InputError
from chunkwise.explainers.text.game import TextGame
from chunkwise.explainers.text.holding import Holding
from chunkwise.explanation.cache import CacheEntries
from chunkwise.explanation.evaluator import Evaluator
from chunkwise.explanation.methods import METHODS
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import TextModel
from chunkwise.models.masker import Masker
from chunkwise.text.document import Document
from chunkwise.text.languages import language_code
from chunkwise.text.outline import Outline, joined_by_tokens, windows
from chunkwise.text.separators import Separators
from chunkwise.text.spans import Span, clipped, outside, owners, tiling, trimmed
from chunkwise.text.structure import Block


@dataclass(frozen=True)
class TextRequest:
    """What is asked about one text, whichever copy of the model answers."""

    document: Document
    settings: Settings
    spans: list[Span] | None = None  # the chunks, unless ``settings.by`` finds them
    # Whether hiding a chunk leaves a well-formed text. A user's own spans go to the character.
    keeps_separators: bool = True
    cache: CacheEntries | None = None
    seeks_sufficient: bool = True
    joins_items: bool = False  # one of ``spans`` may hold several items of a list


@dataclass(frozen=True)
class Layout:
    document: Document
    windows: list[Span]  # of the field that is cut into windows
    games: list[TextGame]  # one for each window
    chunks: list[Span]
    unread: list[Span]
    outline: Outline
    holding: Holding
    held: list[Block]  # for their kind
    keeps_separators: bool

    def cut(self, chosen: Sequence[int]) -> list[Span]:
        """Return what goes from the text itself when these chunks are cut out."""
        return self._separators.cut(chosen, len(self.chunks))

    @cached_property
    def _separators(self) -> Separators:
        outline = self.outline if self.keeps_separators else None
        return Separators(outline, self.chunks, line_ends=True)


def lay_out(model: TextModel, request: TextRequest, evaluator: Evaluator) -> Layout:
    document, settings = request.document, request.settings
    model.check_input(document)
    outline, holding = _outline(document, settings), Holding(document, settings)
    free = holding.free
    windowed = in_windows(model, document, settings, outline)
    maskers = [model.read(window) for window in windowed]

    regions = [document.parts[side] for side in free]
    if settings.by == "field" or request.joins_items:
        whole = dict.fromkeys(owners(trimmed(document.text, regions), document.regions))
        regions = [document.regions[at] for at in whole]
    if request.spans is None:
        pieces = (pieces_of(region, settings.by, maskers, outline) for region in regions)
    else:
        pieces = (clipped(document.text, request.spans, region) for region in regions)
    chunks = list(chain.from_iterable(pieces))
    held = outline.held(holding.kinds) if holding.kinds else []
    if held:
        chunks = outside(document.text, chunks, [block.span for block in held])
    if not chunks and (held or (document.form and settings.hold)):
        raise holding.nothing_left()
    chunks = _read_by_the_model(document.text, chunks, maskers)

    games, separating = [], outline if request.keeps_separators else None
    for masker in maskers:
        players = masker.players(chunks)
        if METHODS[settings.method].on_tokens:
            players = _tokens_of(players, masker)
        chunk_of = owners(players, chunks)
        games.append(
            TextGame(model, masker, players, chunk_of, settings, evaluator.anew(), separating)
        )
    if not any(game.players for game in games):
        raise InputError(
            "The model reads none of the chunks: they are fixed, past its window or empty to its "
            "tokenizer. Give text that it can read, or explain a long one in windows."
        )
    return Layout(
        document,
        windows=[window.parts[free[0]] for window in windowed],
        games=games,
        chunks=chunks,
        unread=sorted({span for masker in maskers for span in _unread(masker)}),
        outline=outline,
        holding=holding,
        held=held,
        keeps_separators=request.keeps_separators,
    )


def in_windows(
    model: TextModel, document: Document, settings: Settings, outline: Outline | None = None
) -> list[Document]:
    if settings.long != "windows":
        return [document]
    if model.fits(document):
        return [document]
    free = Holding(document, settings).free
    spans = _window_spans(model, document, free, outline or _outline(document, settings))
    return [document.with_part(free[0], span) for span in spans]


def _outline(document: Document, settings: Settings) -> Outline:
    language = language_code(settings.language)
    return Outline(document.text, document.parts, language)


def pieces_of(region: Span, by: str, maskers: list[Masker], outline: Outline) -> list[Span]:
    """Split a region. Words and tokens depend on what the model can tell apart."""
    if by not in ("word", "token"):
        return outline.split(region, by)
    tokens = [token for masker in maskers for token in masker.tokens(masker.players([region]))]
    if by == "token":
        return clipped(outline.text, tokens, region)
    return joined_by_tokens(outline.split(region, by), tokens)


def _tokens_of(chunks: list[Span], masker: Masker) -> list[Span]:
    """Tokens take the whitespace between them, so that every method has the same baseline."""
    tokens = masker.tokens(chunks)
    owned = groupby(zip(owners(tokens, chunks), tokens, strict=True), key=lambda pair: pair[0])
    return [
        tile for at, pairs in owned for tile in tiling([token for _, token in pairs], chunks[at])
    ]


def _window_spans(
    model: TextModel, document: Document, free: list[int], outline: Outline
) -> list[Span]:
    part = document.parts[free[0]]
    if len(free) > 1 and document.form:
        raise InputError(
            "The input is longer than the model reads, and only one of its texts can be cut into "
            "windows; keep the others in place with `hold=`."
        )
    if len(free) > 1:
        raise InputError(
            "Only one side of a pair can be cut into windows; hold the other still with `fixed=`."
        )

    def fits(span: Span) -> bool:
        return model.fits(document.with_part(free[0], span))

    if len(document.parts) > 1 and not fits(Span(part.start, part.start + 1)):
        what = "What is held" if document.form else "The fixed side"
        raise InputError(f"{what} alone fills the model's window; shorten it.")
    return windows(outline, part, fits)


def _unread(masker: Masker) -> list[Span]:
    edges = [
        edge
        for whole, seen in zip(masker.document.parts, masker.seen.parts, strict=True)
        for edge in ((whole.start, seen.start), (seen.end, whole.end))
    ]
    return trimmed(masker.document.text, edges)


def _read_by_the_model(text: str, chunks: list[Span], maskers: list[Masker]) -> list[Span]:
    """Clip the chunks to a lone window. With several, a chunk stays whole if any reads it."""
    if len(maskers) == 1:
        return [piece for part in maskers[0].seen.regions for piece in clipped(text, chunks, part)]
    seen = sorted({part for masker in maskers for part in masker.seen.parts})
    return [chunk for chunk, owner in zip(chunks, owners(chunks, seen), strict=True) if owner >= 0]
