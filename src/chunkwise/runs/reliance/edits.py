"""What is to be cut from a document, or inserted into it."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from chunkwise.errors import InputError, brief, listed
from chunkwise.explainers.text.explainer import own_chunks
from chunkwise.explainers.text.holding import Holding
from chunkwise.explanation.settings import OWN_SPANS, Settings
from chunkwise.runs.reliance.phrases import Phrase
from chunkwise.text.custom_chunks import CustomSplitter
from chunkwise.text.document import Document
from chunkwise.text.form import Place
from chunkwise.text.languages import language_code
from chunkwise.text.outline import Outline
from chunkwise.text.separators import Separators
from chunkwise.text.spans import Span, clipped, merged, outside, owners, trimmed

SETTINGS = ("language", "long", "fixed", "hold")  # those of an explanation that apply here too


class Edit(NamedTuple):
    """A document with and without what is being tested."""

    with_it: Document
    without: Document
    found: list[Span]  # where it stands in the first
    text: str  # that was cut or inserted
    takes_more: bool = False  # other words of its chunks were cut with it


@dataclass(frozen=True)
class Selection:
    """What is being tested. A field and a kind narrow the search, or else are taken whole."""

    phrases: Sequence[Phrase] = ()
    patterns: Sequence[re.Pattern[str]] = ()
    in_theme: Callable[[str, Place | None], bool] | None = None  # of a chunk's text and place
    kind: str | None = None
    field: str | None = None


class Editor:
    """The edits of one document."""

    def __init__(
        self, document: Document, settings: Settings, splitter: CustomSplitter | None = None
    ) -> None:
        self._document, self._settings, self._splitter = document, settings, splitter
        self._outline = Outline(document.text, document.parts, language_code(settings.language))
        self._holding = Holding(document, settings)

    def cut(self, selection: Selection) -> Edit | None:
        """Cut every chunk that holds some of what is selected, even past the model's window.

        Cutting lets a model read further, so one that was left there could come into view.
        """
        if not (found := self._find(selection)):
            return None
        chunks = self._chunks()
        chosen = [at for at, owner in enumerate(owners(chunks, found)) if owner >= 0]
        # A match may run over what no chunk holds, such as a speaker's name that stays.
        text, cut = self._document.text, merged([*found, *(chunks[at] for at in chosen)])
        takes_more = any(
            letter.isalnum() for it in outside(text, cut, found) for letter in it.of(text)
        )
        left = self.without(chunks, chosen, found)
        return Edit(self._document, left, found, cut_text(text, cut), takes_more)

    def without(
        self, chunks: Sequence[Span], chosen: Sequence[int], also: Sequence[Span] = ()
    ) -> Document:
        """Return what a reader would have left after cutting some of the chunks."""
        outline = None if self._settings.by == OWN_SPANS else self._outline
        cut = Separators(outline, chunks, line_ends=True).cut(chosen, len(chunks))
        return self._document.without(merged([*cut, *also]))

    def insert(self, added: str, at_start: bool, selection: Selection) -> Edit | None:
        """Add a text to the first or last of the field's texts, unless it has what is selected."""
        document, free = self._document, self._free(selection.field)
        if not free or self._find(selection):
            return None
        names = dict.fromkeys(document.places[at].field for at in free)
        if len(names) > 1 and selection.field is None:
            raise InputError(
                f"It is not clear whether to insert into {listed(names)}; name one with `field=`."
            )
        at, texts = free[0 if at_start else -1], [it.of(document.text) for it in document.parts]
        first, second = (added, texts[at]) if at_start else (texts[at], added)
        is_apart = not (first[-1:].strip() and second[:1].strip())
        texts[at] = first + ("" if is_apart else " ") + second
        given = tuple(texts) if len(texts) > 1 else texts[0]
        longer = Document.of(document.form.filled(texts) if document.form else given)
        start = longer.parts[at].start if at_start else longer.parts[at].end - len(added)
        return Edit(longer, document, trimmed(longer.text, [(start, start + len(added))]), added)

    def _free(self, field: str | None) -> list[int]:
        """Return the places of the texts that are not held, in one field or role if it is named."""
        places, free = self._document.places, self._holding.free
        return [at for at in free if field is None or field in (places[at].field, places[at].role)]

    def _find(self, selection: Selection) -> list[Span]:
        text, parts = self._document.text, self._document.parts
        regions = [parts[at] for at in self._free(selection.field)]
        if selection.kind:
            blocks = [block.span for block in self._outline.held([selection.kind])]
            regions = [it for region in regions for it in clipped(text, blocks, region)]
        regions = self._not_held(trimmed(text, regions))
        if selection.in_theme:
            every = self._chunks()
            chunks = [it for region in regions for it in clipped(text, every, region)]
            places = self._document.places if self._document.form else [None] * len(parts)
            placed = zip(chunks, owners(chunks, parts), strict=True)
            return [it for it, at in placed if selection.in_theme(it.of(text), places[at])]
        if not (selection.phrases or selection.patterns):
            return regions
        found = []
        for region in regions:
            own = region.of(text)
            spans = [(start, end) for it in selection.phrases for start, end in it.find(own)]
            spans += [match.span() for it in selection.patterns for match in it.finditer(own)]
            found += [(region.start + start, region.start + end) for start, end in spans]
        return merged(trimmed(text, found))

    def _chunks(self) -> list[Span]:
        document, by = self._document, self._settings.by
        if self._splitter:
            return self._not_held(own_chunks(document, self._splitter))
        regions = document.regions if by == "field" else document.parts
        return self._not_held([it for region in regions for it in self._outline.split(region, by)])

    def _not_held(self, spans: list[Span]) -> list[Span]:
        if not (kinds := self._holding.kinds):
            return spans
        return outside(self._document.text, spans, [it.span for it in self._outline.held(kinds)])


def cut_text(text: str, spans: Iterable[Span]) -> str:
    """Write out what is cut, with an ellipsis wherever something stays in between."""
    written, end = "", None
    for span in spans:
        if end is not None:
            written += " … " if text[end : span.start].strip() else " " * (end < span.start)
        written, end = written + span.of(text), span.end
    return written


def pattern_of(given: object) -> re.Pattern[str]:
    try:
        return re.compile(given)  # type: ignore[call-overload, no-any-return]
    except (re.error, TypeError) as error:
        raise InputError(
            f"`pattern=` must be a regular expression, and {brief(given)} is not ({error}). For "
            "plain words, use `matching=`."
        ) from None
