"""How a document is laid before a model: windows, chunks, and the players of each game.

The score explained is the mean over windows, and most texts have one. A window's players are
the chunks, or for methods that sum over tokens the chunks' tokens, as far as they lie in it.
"""

from dataclasses import dataclass
from itertools import compress, groupby

from chunkwise.errors import InputError
from chunkwise.explainers.text.game import TextGame
from chunkwise.explanation.cache import Evaluator
from chunkwise.explanation.methods import METHODS
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import TextModel
from chunkwise.models.masker import Masker
from chunkwise.text.document import Document
from chunkwise.text.languages import language_code
from chunkwise.text.outline import Outline
from chunkwise.text.spans import Span, clipped, outside, owners, tiling, trimmed
from chunkwise.text.splitting import joined_by_tokens
from chunkwise.text.structure import Block
from chunkwise.text.windows import windows


@dataclass(frozen=True)
class Layout:
    document: Document
    windows: list[Span]  # of the part that is windowed
    games: list[TextGame]  # one for each window
    chunks: list[Span]
    unread: list[Span]
    outline: Outline
    held: list[Block]


def lay_out(
    model: TextModel,
    document: Document,
    own: list[Span] | None,
    is_jointed: bool,
    settings: Settings,
    scores: Evaluator,
) -> Layout:
    text, outline = document.text, _outline(document, settings)
    free = _free_sides(document, settings)
    windowed = in_windows(model, document, settings, outline)
    spans, maskers = [each.parts[free[0]] for each in windowed], list(map(model.read, windowed))
    unread = sorted({span for masker in maskers for span in _unread(masker)})

    regions = [document.parts[each] for each in free]
    if own is not None:
        chunks = [piece for region in regions for piece in clipped(text, own, region)]
    else:
        chunks = [
            chunk
            for region in regions
            for chunk in pieces_of(region, settings.by, maskers, outline)
        ]
    if held := outline.held(settings.hold) if settings.hold else []:
        chunks = outside(text, chunks, [block.span for block in held])
        if not chunks:
            raise InputError(
                "Every part of the text is held, so none is left to explain; hold less."
            )
    if len(maskers) == 1:
        seen = maskers[0].seen.parts
        chunks = [piece for region in seen for piece in clipped(text, chunks, region)]
    else:
        chunks = list(compress(chunks, _reaches_a_window(chunks, maskers)))

    laid, jointed = [], outline if is_jointed else None
    for masker in maskers:
        players = masker.players(chunks)
        if METHODS[settings.method].on_tokens:
            players = _tokens_of(players, masker)
        chunk_of = owners(players, chunks)
        laid.append(TextGame(masker, players, chunk_of, settings, scores.anew(), jointed))
        laid[-1].seconds = model.seconds(masker.seen)
    if not any(game.players for game in laid):
        raise InputError(
            "The model reads none of the chunks: they are fixed, past its window or empty to its "
            "tokenizer. Give text that it can read, or explain a long one in windows."
        )
    return Layout(document, spans, laid, chunks, unread, outline, held)


def in_windows(
    model: TextModel, document: Document, settings: Settings, outline: Outline | None = None
) -> list[Document]:
    if settings.long != "windows":
        return [document]
    free = _free_sides(document, settings)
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


def _free_sides(document: Document, settings: Settings) -> list[int]:
    if settings.fixed is None:
        return list(range(len(document.parts)))
    if len(document.parts) == 1:
        raise InputError("fixed holds one side of a pair still; give two texts, or leave it out.")
    return [1 if settings.fixed == "first" else 0]


def _window_spans(
    model: TextModel, document: Document, free: list[int], outline: Outline
) -> list[Span]:
    part = document.parts[free[0]]
    if model.fits(document):
        return [part]
    if len(free) > 1:
        raise InputError(
            "Only one side of a pair can be cut into windows; hold the other still with fixed."
        )

    def fits(span: Span) -> bool:
        return model.fits(document.with_part(free[0], span))

    if len(document.parts) > 1 and not fits(Span(part.start, part.start + 1)):
        raise InputError("The fixed side alone fills the model's window; shorten it.")
    return windows(outline, part, fits)


def _unread(masker: Masker) -> list[Span]:
    edges = [
        edge
        for whole, seen in zip(masker.document.parts, masker.seen.parts, strict=True)
        for edge in ((whole.start, seen.start), (seen.end, whole.end))
    ]
    return trimmed(masker.document.text, edges)


def _reaches_a_window(chunks: list[Span], maskers: list[Masker]) -> list[bool]:
    seen = sorted({part for masker in maskers for part in masker.seen.parts})
    return [owner >= 0 for owner in owners(chunks, seen)]
