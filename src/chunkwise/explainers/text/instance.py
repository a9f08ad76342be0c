"""A text before a model."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution import h_statistic
from chunkwise.attribution.owen import FEWEST_ORDERS
from chunkwise.errors import counted
from chunkwise.explainers.text.flip import find_flip
from chunkwise.explainers.text.game import TextGame
from chunkwise.explainers.text.layout import lay_out, pieces_of
from chunkwise.explainers.text.predictor import CUT_BRINGS_MORE, Predictor
from chunkwise.explainers.text.sufficient import find_sufficient
from chunkwise.explanation.bounds import ScoreBounds
from chunkwise.explanation.cache import CacheEntries, Evaluator
from chunkwise.explanation.game import CallRequest, ModelGame
from chunkwise.explanation.instance import Prediction, Subject
from chunkwise.explanation.methods import METHODS
from chunkwise.explanation.parts import Flip, Sufficient
from chunkwise.explanation.plan import MOST_SETS_KEPT
from chunkwise.explanation.progress import CallCounter
from chunkwise.explanation.remarks import notes_on_answers
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import TextModel
from chunkwise.models.outputs import HIT_FLOOR, Outputs
from chunkwise.text.document import Document
from chunkwise.text.languages import language_note
from chunkwise.text.spans import Span, encodable
from chunkwise.text.splitting import COUNTED_WORD
from chunkwise.text.structure import NOUNS, Block

_ORDERS = 16  # in which a chunk's pieces join, when it is opened
_ENUMERATED_IF_EXACT = 2**14
_MOST_REPEATS = 16
# The first of these that cuts a chunk in two or more is its default refinement.
_FINER = {"word": ("token",), "phrase": ("word",)}
_FINER_OTHERWISE = ("sentence", "phrase", "word")
_NO_TURNS = (
    'No turns were found, such as lines that begin "Customer:" and "Agent:", so the chunks are the '
    "text's paragraphs and other blocks."
)
_BOTH_SIDES = (
    "Both texts of the pair are explained, so the baseline is the model's score with both hidden. "
    'If the first is a query or a question, hold it in place with fixed="first" (--fixed first), '
    "and only the second is explained."
)
_BROKEN_CHARACTERS = "The text has broken characters (lone surrogates); the model read them as �."


class TextSubject(Subject):
    """A text has a game for each of its windows. ``own`` are chunks that the caller brings.

    Those go to the character, unless ``is_jointed`` asks that they leave a well-formed text as
    our own do.
    """

    kind = "text"
    if_too_many_chunks = "use larger chunks, or explain in windows of a smaller size"
    most_calls_for_h = h_statistic.USUAL_CALLS
    games: list[TextGame]

    def __init__(
        self,
        model: TextModel,
        document: Document,
        settings: Settings,
        own: list[Span] | None = None,
        kept: CacheEntries | None = None,
        is_jointed: bool = False,
        seeks_sufficient: bool = True,
    ) -> None:
        self._seeks_sufficient = seeks_sufficient
        removal = METHODS[settings.method].removal(model, settings)
        self.settings = settings = replace(settings, removal=removal)
        self.meter, self.model, self.precision = CallCounter(), model.info, model.precision
        self.lanes = model.lanes
        self._is_jointed = is_jointed = is_jointed or own is None
        self._model, scores = model, Evaluator(self.meter, kept, model)
        self.layout = layout = lay_out(model, document, own, is_jointed, settings, scores)
        self.text, self.chunks, self.noun = document.text, layout.chunks, settings.by
        self.games, self.of_whole = layout.games, layout.games[0].scores
        self.may_be_cheap = not (model.is_smooth or model.is_remote)
        for game in self.games:
            game.steps, game.is_smooth = model.steps, model.is_smooth
            game.may_be_cheap, game.leeway = self.may_be_cheap, ScoreBounds(model.rounding)
        # A network that runs here has no source of noise that the whole text would not show.
        self.most_repeats = 0 if model.is_smooth and not model.is_remote else _MOST_REPEATS
        self.has_own_route = self.games[0].masker.knows_tokens
        billed = [model.billed_tokens(game.masker.seen) or 0 for game in self.games]
        self.tokens_a_call = sum(billed) // len(billed) or None
        self._asker = Predictor(model, layout, settings)
        self.calls_for_decision = int(self._asker.reads_it_all)
        read = {part for game in self.games for part in game.masker.seen.parts}
        self.inputs = max(sum(len(COUNTED_WORD.findall(part.of(self.text))) for part in read), 1)

    chosen: frozenset[int] = frozenset()

    def to_open(self, outcomes: Any, focus: int) -> list[int]:
        return sorted({*super().to_open(outcomes, focus), *self.chosen})

    def again(self) -> Outputs:
        return self.games[0].again()

    @property
    def samples_answers(self) -> bool:
        return self._model.samples_answers

    @property
    def is_exclusive(self) -> bool:
        return all(game.scores.are_exclusive for game in self.games)

    def decision(self, scores: Floats) -> int:
        decided = self._asker.decision(scores)
        self.own_scores = self._asker.own_scores
        return decided

    def children(self, chunk: int) -> list[Span]:
        settings, region, outline = self.settings, self.chunks[chunk], self.layout.outline
        maskers = [self.games[at].masker for at in self.games_of[chunk]]
        finer = _FINER.get(settings.by, _FINER_OTHERWISE)
        for by in [settings.refine_by] if settings.refine_by else finer:
            if len(spans := self._marked(pieces_of(region, by, maskers, outline), region)) > 1:
                return spans
        return []

    def _marked(self, spans: list[Span], parent: Span) -> list[Span]:
        """A bullet or a speaker's name goes with the first child, and is none of its own."""
        block = self.layout.outline.block_of(parent) if self._is_jointed else None
        if block and block.marker and (rest := [it for it in spans if it.end > block.marker.end]):
            return [Span(spans[0].start, rest[0].end), *rest[1:]]
        return spans

    def place_of(self, span: Span, parent: Span | None = None) -> dict[str, Any]:
        block = self.layout.outline.block_of(span)
        if block is None or block.kind is None:
            own = "paragraph" if self.settings.by == "turn" else self.settings.by
            return {"kind": None if parent else own}
        speaker = block.speaker if block.turn else None
        return {"kind": block.kind, "speaker": speaker, "turn": block.turn}

    def need_to_open(self, game: ModelGame, pieces: int) -> CallRequest:
        every = 2 ** (game.players - 1 + pieces)
        if self.settings.estimator == "exact" and every <= _ENUMERATED_IF_EXACT:
            return CallRequest(every, every)
        return CallRequest(
            *(min(every, orders * (pieces + 1)) for orders in (FEWEST_ORDERS, _ORDERS))
        )

    def flip(
        self, values: Floats, margin: Callable[[Masks], Floats], predicted: int, calls: int
    ) -> Flip | None:
        meter, exclusive = self.meter, self.is_exclusive
        limit = meter.calls + meter.recalled + calls

        def ask(cut: Sequence[int]) -> Prediction | None:
            spans, left = self.games[0].cut(self.chunks, cut), limit - meter.calls - meter.recalled
            return self._asker.answer(spans, predicted, exclusive, left)

        now = self._asker.now(predicted, exclusive)
        if now.label != predicted:  # a plain score, or no label applies to begin with
            return None
        return find_flip(values, margin, ask, now, self.games[0].whole().labels)

    def calls_for_sufficient(self, is_enumerated: bool) -> int:
        is_free = is_enumerated and self._cuts_are_coalitions
        return 0 if is_free or not self._seeks_sufficient else MOST_SETS_KEPT

    @property
    def _cuts_are_coalitions(self) -> bool:
        return self.settings.removal == "delete"

    def sufficient(
        self,
        values: Floats,
        margin: Callable[[Masks], Floats],
        predicted: int,
        calls: int,
        is_exact: bool,
    ) -> Sufficient | None:
        meter, exclusive = self.meter, self.is_exclusive
        limit = meter.calls + meter.recalled + calls

        def ask(kept: Sequence[int]) -> Prediction | None:
            cut = sorted(set(range(len(self.chunks))).difference(kept))
            spans, left = self.games[0].cut(self.chunks, cut), limit - meter.calls - meter.recalled
            return self._asker.alone(spans, predicted, exclusive, left)

        now = self._asker.now(predicted, exclusive)
        if now.label != predicted or not self._seeks_sufficient:
            return None
        is_true = is_exact and self._cuts_are_coalitions and len(self.games) == 1
        return find_sufficient(values, margin, ask, now, is_true)

    def cautions(self) -> list[str]:
        found = [*self._model.cautions, *self._asker.cautions]
        if not (missed := sum(span.end - span.start for span in self.layout.unread)):
            return found
        remedy = ' To explain it all, use windows (--long windows, or long="windows").'
        return [
            *found,
            f"The model did not read {missed:,} of the text's {len(self.text):,} characters, which "
            f"are past its window.{remedy if self.settings.long == 'truncate' else ''}",
        ]

    def notes(self, scale: str, shortfall: str | None, crowding: str | None) -> list[str | None]:
        settings, found = self.settings, [*self._asker.remarks, shortfall, crowding]
        found += notes_on_answers(self._model, [game.scores for game in self.games])
        if len(self.games) > 1:
            cause = "is too long to be read at once"
            cause = "was cut up, as asked" if self._asker.reads_it_all else cause
            found.append(
                f"The text {cause}. What is explained is the mean of the model's {scale} over "
                f"{len(self.games):,} windows, each read alone."
            )
        if len(self.layout.document.parts) > 1 and settings.fixed is None:
            found.append(_BOTH_SIDES)
        if settings.hold:
            found.append(_note_on_held(settings.hold, self.layout.held))
        if settings.by == "turn" and not any(block.turn for block in self.layout.outline.blocks):
            found.append(_NO_TURNS)
        if settings.by in ("sentence", "phrase"):
            found.append(language_note(settings.language))
        if self.layout.unread and self._asker.has_cut:
            found.append(CUT_BRINGS_MORE)
        if scale == "log-odds" and any(game.scores.hit_floor for game in self.games):
            found.append(HIT_FLOOR)
        plays_tokens = settings.by == "token" or METHODS[settings.method].on_tokens
        if plays_tokens and not (self.has_own_route or self.games[0].masker.has_tokenizer):
            found.append("This model's tokenizer is not known, so words stand for its tokens.")
        if self.has_own_route and encodable(self.text) != self.text:
            found.append(_BROKEN_CHARACTERS)
        return found

    def recorded(self, scale: str) -> dict[str, Any]:
        return {
            "settings": replace(self.settings, scale=scale),
            "parts": self.layout.document.parts,
            "unread": tuple(self.layout.unread),
            "windows": tuple(self.layout.windows) if len(self.games) > 1 else (),
        }


def _note_on_held(kinds: Sequence[str], held: Sequence[Block]) -> str:
    counts = Counter(block.kind for block in held)
    if not counts:
        return f"Nothing is held: no {' or '.join(NOUNS[kind] for kind in kinds)} was found."
    parts = ", ".join(counted(counts[kind], NOUNS[kind]) for kind in kinds if counts[kind])
    return (
        f"Held in place, and so not explained: {parts}. The model reads what is held every time, "
        "so its effect is part of the baseline."
    )
