"""``cw.Explainer``, and ``cw.explain`` on top of it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from chunkwise.errors import InputError, check_choice
from chunkwise.explainers.text.holding import Holding
from chunkwise.explainers.text.layout import TextRequest
from chunkwise.explainers.text.prepared import PreparedText
from chunkwise.explanation.cache import Cache, CacheEntries, kept_in
from chunkwise.explanation.methods import METHODS
from chunkwise.explanation.progress import Listener
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import Settings, named_settings, own_settings
from chunkwise.models.base import TextModel
from chunkwise.models.generative import PICKS_NO_LABEL, GenerativeModel
from chunkwise.models.load import load_model
from chunkwise.options import declared, documenting
from chunkwise.progress import quiet_if
from chunkwise.text.custom_chunks import CustomSplitter, Splitter, checked_spans
from chunkwise.text.document import Document
from chunkwise.text.spans import Span, is_blank

Given = str | tuple[str, str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]
CacheOrPath = Cache | str | os.PathLike[str] | None
_Chunking = CustomSplitter | list[Any] | None  # the user's own splitter or spans, if any


class PreparedModel(ABC):
    """What the explainers of texts and of answers share: a model and options, checked once."""

    def __init__(self, model: object, cache: CacheOrPath, options: Mapping[str, Any]) -> None:
        known = declared(Settings)
        for name in options:
            check_choice("option", name, known)
        by = options.get("by", Settings.by)
        chunking: _Chunking
        if isinstance(by, str) or callable(by):
            settings, chunking = named_settings(options), CustomSplitter.of(by)
        else:
            settings = own_settings(options)
            chunking = list(by) if isinstance(by, Iterable) else [by]
        path = cache if isinstance(cache, str | os.PathLike) else None
        self._cache = Cache.checked(cache) if path is None else None
        self._given_model = model  # by which a cache in memory knows it
        self._set_up(self._load(model, path), settings, chunking)

    @classmethod
    def from_settings(
        cls, model: TextModel, settings: Settings, splitter: CustomSplitter | None = None
    ) -> Self:
        """Make an explainer from options that a job or a server has already checked."""
        explainer = cls.__new__(cls)
        explainer._cache = None
        explainer._set_up(model, settings, splitter)
        return explainer

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.model.info.name!r}, by {self.settings.by}>"

    def _load(self, model: object, cache: str | os.PathLike[str] | None) -> TextModel:
        return load_model(model, cache=cache)

    @abstractmethod
    def _check(self) -> None:
        """Refuse a model or settings that cannot serve, here and not once for each text."""

    def _set_up(self, model: TextModel, settings: Settings, chunking: _Chunking) -> None:
        self.model, self.settings, self._chunking = model, settings, chunking
        self._check()

    def _request(self, document: Document, spans: list[Span] | None = None) -> TextRequest:
        if spans is None and isinstance(self._chunking, CustomSplitter):
            spans = own_chunks(document, self._chunking)
        elif spans is None and self._chunking is not None:
            spans = checked_spans(document.text, self._chunking)
        return TextRequest(document, self.settings, spans, self._chunking is None)

    def _entries(self, key: Hashable) -> CacheEntries | None:
        return None if self._cache is None else kept_in(self._cache, self._given_model, key)


class Explainer(PreparedModel):
    """An explainer of texts: a model that is loaded once, and options that are checked once.

    Explaining one text never changes the result for another, so an explainer can be kept for as
    long as the model is.

    Args:
        model: Anything that ``cw.load_model`` takes or returns.
        label: The label to explain, by name or index; by default the predicted one.
        cache: As for ``cw.explain``.
        options: Any other options of ``cw.explain``, except ``progress``.
    """

    label: str | int | None = None

    def __init__(
        self,
        model: object,
        *,
        label: str | int | None = None,
        cache: CacheOrPath = None,
        **options: Any,
    ) -> None:
        super().__init__(model, cache, options)
        self.label = label

    def _check(self) -> None:
        if isinstance(self.model, GenerativeModel):
            raise InputError(PICKS_NO_LABEL)
        METHODS[self.settings.method].removal(self.model, self.settings)

    def explain(
        self,
        text: Given,
        *,
        label: str | int | None = None,
        progress: bool | Listener | None = None,
    ) -> Explanation:
        """Share the model's score for a text among the text's chunks.

        Args:
            text: As for ``cw.explain``.
            label: The label to explain this time, in place of the explainer's own.
            progress: As for ``cw.explain``.
        """
        with quiet_if(progress is False), self.model.borrowed():
            return self.prepare(text).explain(
                label, progress, warn=True, may_exceed_plan=True, label_must_occur=True
            )

    def prepare(
        self,
        text: Given | Document,
        spans: list[Span] | None = None,
        *,
        seeks_sufficient: bool = True,
        finds_labels: bool = True,
        shares_cache: bool = False,
    ) -> PreparedText:
        """Split a text and plan its explanation, without calling the model.

        Args:
            text: As for ``cw.explain``, or a document.
            spans: Chunks to use in place of those that ``by`` would find.
            seeks_sufficient: Whether to look for the fewest chunks that keep the label.
            finds_labels: Whether to begin again when a function answers with a new label.
            shares_cache: Whether answers are shared with other texts, such as edits of this one.
        """
        document, settings = Document.of(text), self.settings
        # The self-check is of the first window, so what decides the windows is in the key.
        key = document, settings.long, settings.fixed, settings.language
        request = replace(
            self._request(document, spans),
            cache=self._entries(None if shares_cache else key),
            seeks_sufficient=seeks_sufficient,
        )
        return PreparedText(self.model, request, self.label, finds_labels)


def own_chunks(document: Document, splitter: CustomSplitter) -> list[Span]:
    """A user's splitter is given each of the fields' texts alone, as they know it."""
    if document.form is None:
        return splitter(document.text)
    return [
        Span(part.start + start, part.start + end)
        for part in document.parts
        if not is_blank(text := part.of(document.text))
        for start, end in splitter(text)
    ]


@documenting(Settings)
def explain(
    model: object,
    text: Given,
    *,
    by: str | Iterable[tuple[int, int]] | Splitter = "sentence",
    method: str = "shap",
    estimator: str = "auto",
    removal: str | None = None,
    scale: str | None = None,
    label: str | int | None = None,
    versus: str | int | None = None,
    tolerance: float = 0.1,
    budget: int | None = None,
    long: str = "truncate",
    seed: int = 0,
    language: str = "en",
    steps: int | None = None,
    fixed: str | None = None,
    refine: int = 0,
    refine_by: str | None = None,
    hold: Iterable[str] | None = None,
    draft: bool = True,
    settle: int | None = None,
    progress: bool | Listener | None = None,
    cache: CacheOrPath = None,
) -> Explanation:
    """Share a model's score for a text among the text's chunks.

    Args:
        model: Anything that ``cw.load_model`` takes or returns.
        text: A string; a tuple of two for a model of pairs; a dict of fields, each a text, a list
            of texts or a single value; or a list of ``{"role", "content"}`` messages.
        by: field, item, turn, paragraph, line, sentence, phrase, word or token; a list of
            (start, end); or a function from the text to one, or its name as
            ``package.module:function``. Text outside the chunks stays.
        label: The label to explain, by name or index; by default the predicted one.
        progress: Whether to report on standard error, by default only for a long job; or a
            function to call with each ``cw.Progress``.
        cache: A ``cw.Cache`` that keeps the model's scores for another question, or the path of
            a file that keeps them on disk.
    """
    arguments = locals()
    options = {name: arguments[name] for name in declared(Settings)}
    options["hold"] = Settings(hold=options["hold"]).hold  # which may have been an iterator
    # What cannot be explained is refused before a model loads.
    Holding(Document.of(text), Settings(fixed=fixed, hold=options["hold"]))
    return Explainer(model, label=label, cache=cache, **options).explain(text, progress=progress)
