"""A context that is split and planned: its cost is known before any answer is written."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, ModelError, counted
from chunkwise.explainers.answers.checks import Rewritten, StatementChecks
from chunkwise.explainers.answers.passages import SourceSubdivision, by_passages, on_passages
from chunkwise.explainers.answers.recording import as_answer
from chunkwise.explainers.answers.statements import ByStatement
from chunkwise.explainers.text.instance import laid_out
from chunkwise.explainers.text.layout import Layout, TextRequest
from chunkwise.explainers.text.prepared import Cost, Spent
from chunkwise.explanation.answer import AnswerExplanation
from chunkwise.explanation.cache import CacheEntries
from chunkwise.explanation.instance import ModelDecision
from chunkwise.explanation.pipeline import run
from chunkwise.explanation.plan import Plan
from chunkwise.explanation.progress import CallCounter, Listener, Progress
from chunkwise.explanation.refinement import Refinement
from chunkwise.models.generative import (
    WHOLE_ANSWER,
    Answer,
    AnswerScorer,
    Generation,
    GenerativeModel,
)
from chunkwise.notes import Note
from chunkwise.text.languages import language_code
from chunkwise.text.outline import COUNTED_WORD, Outline
from chunkwise.text.spans import Span, is_blank, outside, trimmed

MOST_STATEMENTS = 200
_MOST_CHARACTERS = 40_000  # of an answer, which is well past its limit in tokens


class _NoDecision(NamedTuple):
    """An answer is not chosen among others. Writing it is the call that a decision would take."""

    extra_calls: int

    def decide(self, scores: Floats) -> ModelDecision:
        return ModelDecision(0)


class PreparedAnswer:
    """One context before a generative model. It is answered once, whatever is asked of it later."""

    def __init__(
        self,
        model: GenerativeModel,
        request: TextRequest,
        answer: str | None,
        entries_for: Callable[[bytes], CacheEntries | None],
    ) -> None:
        self._model, self._entries_for, self._was_given = model, entries_for, answer is not None
        self._language = language_code(request.settings.language)
        self._written = None if answer is None else Generation(answer)
        self._answer = None if answer is None else self._split(answer)
        self._counters = [CallCounter()]  # one for each explanation; the first has the writing too
        self._is_fresh = True
        self._rewritten: Rewritten = {}
        self._layout = laid_out(model, request, CallCounter())[0]
        self._request, self._notes = request, _on_gaps(self._layout) if request.spans else []
        if found := by_passages(self._layout, request):
            sentences, self._request = len(self._layout.chunks), found
            self._layout = laid_out(model, found, CallCounter())[0]
            passages = len(self._layout.chunks)
            self._notes.append(on_passages(sentences, passages, found.settings, request.settings))
        self.chunks: list[Span] = self._layout.chunks

    def cost(self, opened: Collection[int] = ()) -> Cost:
        """Return what ``explain`` will take, or refuse a budget or a context that cannot work."""
        plan = self._plan(self._model, CallCounter(), opened)
        most_calls = plan.calls if opened else plan.uncapped().most_calls
        others = plan.calls - sum(plan.for_games)
        return Cost(plan.calls, most_calls, plan.tokens, 2 ** len(self.chunks) + others)

    @property
    def spent(self) -> Spent:
        return Spent.by(self._counters)

    def cut(self, chunks: Sequence[int]) -> list[Span]:
        """Return what goes from the context when these chunks are cut out, separators included."""
        return self._layout.cut(chunks)

    @property
    def cautions(self) -> list[Note]:
        """What is known to be amiss with the answer, before it is explained."""
        is_cut = self._written is not None and self._written.is_cut
        return [_was_cut(self._model.answer_tokens)] if is_cut else []

    def written(self, progress: Listener | None = None) -> Generation:
        """Return the answer's text, even an empty one, having the model write it if need be."""
        if self._written is None:
            model, counter = self._model, self._counters[0]
            counter.is_stopped = False  # by the listener of an earlier try
            if progress:
                progress(Progress(0, 1, counter.stop, lambda: None))
            with model.borrowed():
                written = model.generate(
                    self._layout.document.input(), counter, model.answer_tokens
                )
            counter.add_tokens(written.tokens)
            if written.refusal:
                raise ModelError(written.refusal)
            self._written = written
        return self._written

    def answer(self, progress: Listener | None = None) -> Answer:
        """Return the answer and its statements, having the model write it if need be."""
        if self._answer is None:
            if is_blank(text := self.written(progress).text):
                raise ModelError(
                    "The model's answer is empty, so there is nothing to explain. Check the "
                    "prompt, raise `answer_tokens=` if the model thinks first, or give `answer=`."
                )
            self._answer = self._split(text)
        return self._answer

    def explain(
        self,
        progress: bool | Listener | None = False,
        *,
        warn: bool = False,
        values_only: bool = False,
        opened: Collection[int] = (),
        first_look: bool = False,
        may_exceed_plan: bool = False,
    ) -> AnswerExplanation:
        """Explain the answer. The arguments are those of ``PreparedText.explain``."""
        self.cost(opened)  # a budget that is too small is refused before the answer is paid for
        with self._model.borrowed():
            answer = self.answer(progress if callable(progress) else None)
            if not self._is_fresh:
                self._counters.append(CallCounter())
            counter, self._is_fresh = self._counters[-1], False
            scorer = self._model.scorer(answer, self._layout.document, counter)
            plan = self._plan(scorer, counter, opened)
            found = run(
                plan.uncapped() if may_exceed_plan else plan,
                WHOLE_ANSWER,
                progress,
                warn=warn,
                values_only=values_only,
                first_look=first_look,
            )
        return cast(AnswerExplanation, found)

    def _plan(
        self, model: GenerativeModel | AnswerScorer, counter: CallCounter, opened: Collection[int]
    ) -> Plan:
        """Before there is a scorer, the plan serves only to count the calls, which are the same."""
        scorer = model if isinstance(model, AnswerScorer) else None
        entries = self._entries_for(scorer.identity) if scorer else None
        request = replace(self._request, cache=entries)
        layout, instance, predictor = laid_out(model, request, counter)
        predictor.notes += self._notes
        predictor.cautions += self.cautions
        before = self._model.calls_to_prepare + (not self._was_given)
        instance = replace(instance, predictor=_NoDecision(before))
        if scorer:
            finish = partial(as_answer, scorer, layout, self._was_given)
            instance = replace(instance, own_method=ByStatement.of(scorer), finish=finish)
        statements = len(self._answer.statements) if self._answer else 0
        subdivision = SourceSubdivision(
            instance, layout, statements=statements, only_sources=request.joins_items
        )
        refinement = Refinement(instance, subdivision, instance.settings.refine)
        checks = StatementChecks(
            layout, scorer, statements if self._was_given else None, self._rewritten
        )
        plan = Plan.of(instance, [refinement, checks])
        return (
            plan.with_step(refinement, replace(refinement, also=sorted(opened))) if opened else plan
        )

    def _split(self, text: str) -> Answer:
        if len(text) > _MOST_CHARACTERS:
            raise InputError(
                f"The answer has {len(text):,} characters and the limit is {_MOST_CHARACTERS:,}; "
                "explain its beginning."
            )
        whole = Span(0, len(text))
        found = Outline(text, [whole], self._language).split(whole, "sentence")
        if len(found) > MOST_STATEMENTS:
            raise InputError(
                f"The answer has {len(found):,} statements and the limit is {MOST_STATEMENTS}; "
                "explain its beginning."
            )
        # Markup between sentences has a probability too, so it goes with the one that follows.
        ends = [span.end for span in found[:-1]]
        return Answer(text, tuple(trimmed(text, zip([0, *ends], [*ends, len(text)], strict=True))))


def _on_gaps(layout: Layout) -> list[Note]:
    """The user's own chunks may leave out text, which the model then always reads."""
    text, parts = layout.document.text, layout.document.parts
    known = sorted([*layout.chunks, *(block.span for block in layout.held)])
    gaps = outside(text, [parts[at] for at in layout.holding.free], known)
    found = (word for gap in gaps for word in COUNTED_WORD.findall(gap.of(text)))
    if not (count := sum(any(map(str.isalnum, word)) for word in found)):
        return []
    return [
        Note(
            "not-in-chunks",
            f"The chunks leave out {counted(count, 'word')} of the context, which the model always "
            "reads. A statement that rests on those is marked as coming from the model itself.",
        )
    ]


def _was_cut(tokens: int) -> Note:
    return Note(
        "answer-cut",
        f"The model had not finished its answer after {tokens:,} tokens, so only this beginning is "
        "explained. For more of it, raise `answer_tokens=`.",
    )
