"""Putting a text before a model: its instance, its steps, and what its result records."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from chunkwise.attribution import h_statistic
from chunkwise.attribution.owen import FEWEST_ORDERS
from chunkwise.explainers.text.counterfactuals import Counterfactuals
from chunkwise.explainers.text.game import may_be_cheap
from chunkwise.explainers.text.layout import Layout, TextRequest, lay_out, pieces_of
from chunkwise.explainers.text.predictor import CUT_BRINGS_MORE, TextPredictor
from chunkwise.explanation.evaluator import Evaluator
from chunkwise.explanation.game import CallRequest, ModelGame
from chunkwise.explanation.instance import CallTraits, Instance
from chunkwise.explanation.local_score import LocalScore
from chunkwise.explanation.methods import METHODS
from chunkwise.explanation.parts import Outcome
from chunkwise.explanation.plan import Plan
from chunkwise.explanation.progress import CallCounter
from chunkwise.explanation.refinement import Refinement
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import Billed, TextModel, samples_answers
from chunkwise.models.outputs import HIT_FLOOR, ONLY_LABELS
from chunkwise.notes import Note
from chunkwise.text.languages import language_note
from chunkwise.text.outline import COUNTED_WORD, WHOLE_TEXTS
from chunkwise.text.spans import Span, encodable

_ORDERS = 16  # in which a chunk's pieces join, when it is opened
_ENUMERATED_IF_EXACT = 2**14
_MOST_REPEATS = 16
# The first of these that cuts a chunk in two or more is its default refinement.
_FINER_OTHERWISE = ("sentence", "phrase", "word")
_FINER = {"word": ("token",), "phrase": ("word",), "field": ("item", *_FINER_OTHERWISE)}
_NO_TURNS = Note(
    "no-turns",
    'No turns were found, such as lines that begin "Customer:" and "Agent:", so the chunks are the '
    "text's paragraphs and other blocks.",
)
_WORDS_FOR_TOKENS = Note(
    "words-for-tokens", "This model's tokenizer is not known, so words stand for its tokens."
)
_BROKEN_CHARACTERS = Note(
    "broken-characters",
    "The text has broken characters (lone surrogates); the model read them as �.",
)


class TextPlanner:
    """One text laid before one model, for one question. Making it calls no model."""

    def __init__(self, model: TextModel, request: TextRequest) -> None:
        self.layout, self.instance, predictor = laid_out(model, request, CallCounter())
        instance, layout, settings = self.instance, self.layout, self.instance.settings
        self._refinement = Refinement(instance, TextSubdivision(instance, layout), settings.refine)
        self._counterfactuals = Counterfactuals(
            layout, predictor, settings, request.seeks_sufficient
        )

    def plan(self, opened: Collection[int] = ()) -> Plan:
        """``opened`` are more chunks to open, whose calls come on top of the budget."""
        if not opened:
            return self._plan
        refinement = replace(self._refinement, also=sorted(opened))
        return self._plan.with_step(self._refinement, refinement)

    @cached_property
    def _plan(self) -> Plan:
        instance, words = self.instance, _words_read(self.layout)
        rng = np.random.default_rng([instance.settings.seed])
        local_score = LocalScore(instance, words, rng, h_statistic.USUAL_CALLS)
        return Plan.of(instance, [local_score, self._refinement, self._counterfactuals])


def laid_out(
    model: TextModel, request: TextRequest, counter: CallCounter
) -> tuple[Layout, Instance, TextPredictor]:
    """Split a text, and make its games. No model is called."""
    removal = METHODS[request.settings.method].removal(model, request.settings)
    settings = replace(request.settings, removal=removal)
    evaluator = Evaluator(counter, request.cache, model)
    layout = lay_out(model, replace(request, settings=settings), evaluator)
    predictor = TextPredictor(model, layout, settings)
    instance = Instance(
        input=request.document,
        chunks=layout.chunks,
        noun=settings.by,
        games=layout.games,
        evaluator=layout.games[0].evaluator,
        settings=settings,
        traits=_traits(model, layout),
        predictor=predictor,
        recorder=TextRecorder(model, layout, settings, predictor),
    )
    return layout, instance, predictor


def _traits(model: TextModel, layout: Layout) -> CallTraits:
    tokens = None
    if isinstance(model, Billed):
        billed = [model.billed_tokens(game.masker.seen) for game in layout.games]
        tokens = sum(billed) // len(billed)
    # A network that runs here has no source of noise that the whole text would not show.
    is_steady = model.traits.is_smooth and not model.traits.is_remote
    return CallTraits(
        precision=model.traits.precision,
        most_repeats=0 if is_steady else _MOST_REPEATS,
        has_own_route=layout.games[0].masker.knows_tokens,
        may_be_cheap=may_be_cheap(model),
        tokens_a_call=tokens or None,
        lanes=model.lanes,
        samples_answers=lambda: samples_answers(model),
    )


def _words_read(layout: Layout) -> int:
    parts = {part for game in layout.games for part in game.masker.seen.parts}
    return max(sum(len(COUNTED_WORD.findall(part.of(layout.document.text))) for part in parts), 1)


@dataclass(frozen=True)
class TextSubdivision:
    """Opens the top chunks into those of the next finer granularity."""

    instance: Instance
    layout: Layout
    orders: int = _ORDERS

    def children(self, chunk: int) -> list[Span]:
        settings, layout, parent = self.instance.settings, self.layout, self.layout.chunks[chunk]
        maskers = [layout.games[at].masker for at in self.instance.games_of[chunk]]
        finer = _FINER.get(settings.by, _FINER_OTHERWISE)
        for by in [settings.refine_by] if settings.refine_by else finer:
            spans = self._with_marker(pieces_of(parent, by, maskers, layout.outline), parent)
            if len(spans) > 1:
                return spans
        return []

    def choose(self, outcomes: dict[int, Outcome], focus: int) -> list[int]:
        return outcomes[focus].ranking()[: self.instance.settings.refine]

    def request(self, game: ModelGame, pieces: int) -> CallRequest:
        every = 2 ** (game.players - 1 + pieces)
        if self.instance.settings.estimator == "exact" and every <= _ENUMERATED_IF_EXACT:
            return CallRequest(every, every)
        least, usual = FEWEST_ORDERS * (pieces + 1), self.orders * (pieces + 1)
        return CallRequest(min(every, least), min(every, usual))

    def generator(self, game: int, chunk: int) -> np.random.Generator:
        return np.random.default_rng([self.instance.settings.seed, game, chunk])

    def _with_marker(self, spans: list[Span], parent: Span) -> list[Span]:
        """A bullet or a speaker's name goes with the first child, and is not a child itself."""
        block = self.layout.outline.block_of(parent) if self.layout.keeps_separators else None
        if block and block.marker and (rest := [it for it in spans if it.end > block.marker.end]):
            return [Span(spans[0].start, rest[0].end), *rest[1:]]
        return spans


@dataclass(frozen=True)
class TextRecorder:
    model: TextModel
    layout: Layout
    settings: Settings
    predictor: TextPredictor

    def place_of(self, span: Span, parent: Span | None = None) -> dict[str, Any]:
        return self._in_outline(span, parent) | self._in_input(span)

    def _in_input(self, span: Span) -> dict[str, Any]:
        document = self.layout.document
        if document.form is None and len(document.parts) == 1:
            return {}
        at = bisect_right(document.parts, span.start, key=lambda part: part.end)
        place, is_inside = document.places[at], span.end <= document.parts[at].end
        is_whole_list = self.settings.by == "field" and span in self._chunks and not place.role
        item = place.item if is_inside and not is_whole_list else None
        return {"field": place.field, "item": item, "role": place.role}

    @cached_property
    def _chunks(self) -> set[Span]:
        return set(self.layout.chunks)

    def _in_outline(self, span: Span, parent: Span | None) -> dict[str, Any]:
        block = self.layout.outline.block_of(span)
        if self.settings.by in WHOLE_TEXTS and not parent:
            return {"kind": None}
        if block is None or block.kind is None:
            own = "paragraph" if self.settings.by == "turn" else self.settings.by
            return {"kind": None if parent else own}
        speaker = block.speaker if block.turn or block.kind == "quoted" else None
        return {"kind": block.kind, "speaker": speaker, "turn": block.turn}

    def cautions(self) -> list[Note]:
        found = [*self.model.traits.cautions, *self.predictor.cautions]
        if missed := sum(span.end - span.start for span in self.layout.unread):
            text = (
                f"The model did not read {missed:,} of the text's "
                f"{len(self.layout.document.text):,} characters, which are past its window."
            )
            if self.settings.long == "truncate":
                text += ' To explain it all, use `long="windows"`.'
            found.append(Note("unread", text))
        return found

    def notes(self, scale: str) -> list[Note]:
        return [*self.predictor.notes, *self._on_answers(scale), *self._on_chunks(scale)]

    def fields(self, scale: str) -> dict[str, Any]:
        layout = self.layout
        return {
            "model": self.model.info,
            "settings": replace(self.settings, scale=scale),
            "shortcuts": [use for game in layout.games for use in game.masker.shortcuts()],
            "parts": layout.document.parts,
            "form": layout.document.form and layout.document.form.storable(),
            "unread": tuple(layout.unread),
            "windows": tuple(layout.windows) if len(layout.games) > 1 else (),
        }

    def _on_answers(self, scale: str) -> Iterator[Note]:
        """Yield notes on answers that were bounded, odd, or taken from a cache unchecked."""
        evaluators = [game.evaluator for game in self.layout.games]
        answers = [answer for each in evaluators for answer in each.answers()]
        metadata = [batch.metadata[at] for batch, at in answers if batch.metadata]
        remarks = Counter(remark for each in metadata for remark in each.remarks)
        for remark, count in sorted(remarks.items()):
            yield Note("unusual-answers", f"In {count:,} of {len(answers):,} answers {remark}.")
        if answers and answers[0][0].is_only_label:
            yield ONLY_LABELS
        if recall := evaluators[0].recall:
            yield from recall.notes()
        if scale == "log-odds" and any(each.hit_floor for each in evaluators):
            yield HIT_FLOOR

    def _on_chunks(self, scale: str) -> Iterator[Note]:
        """Yield notes on how the text was cut up and read."""
        settings, layout, masker = self.settings, self.layout, self.layout.games[0].masker
        if len(layout.games) > 1:
            cause = "is too long to be read at once"
            if self.predictor.reads_it_all:
                cause = "was cut up, as asked"
            yield Note(
                "windows",
                f"The text {cause}. What is explained is the mean of the model's {scale} over "
                f"{len(layout.games):,} windows, each read alone.",
            )
        yield from layout.holding.notes(layout.held)
        if settings.by == "turn" and not any(block.turn for block in layout.outline.blocks):
            yield _NO_TURNS
        if settings.by in ("sentence", "phrase") and (note := language_note(settings.language)):
            yield note
        if layout.unread and self.predictor.has_cut:
            yield CUT_BRINGS_MORE
        plays_tokens = settings.by == "token" or METHODS[settings.method].on_tokens
        if plays_tokens and not (masker.knows_tokens or masker.has_tokenizer):
            yield _WORDS_FOR_TOKENS
        if masker.knows_tokens and encodable(layout.document.text) != layout.document.text:
            yield _BROKEN_CHARACTERS
