"""What clients ask of the served model, and what each open page has found out so far.

A program asks only for an explanation. A page may also open a chunk or try an edit, so it has a
session, which holds its latest results and the model's answers. That is only a cache: the page
owns its texts and changes, and sends them again if the server has forgotten them.
"""

import secrets
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any
from zlib import crc32

from chunkwise.errors import InputError
from chunkwise.explainers.answers.explainer import AnswerExplainer
from chunkwise.explainers.answers.prepared import PreparedAnswer
from chunkwise.explainers.text.explainer import Explainer
from chunkwise.explainers.text.prepared import PreparedText, TextPrediction
from chunkwise.explanation.cache import Cache
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import TextModel
from chunkwise.models.generative import Generation, GenerativeModel
from chunkwise.notes import Note
from chunkwise.text.document import SIDES, Document
from chunkwise.text.spans import Span
from chunkwise.text.structure import KINDS
from chunkwise.web.guard import Refusal
from chunkwise.web.options import WorkbenchLimits
from chunkwise.web.workbench.jobs import QueuedJob

Changes = Mapping[str, str | None]  # by a chunk's name: its new wording, or None to cut it out
Contrast = tuple[str, str] | None  # a label and its rival, if one is chosen
MOST_SESSIONS = 32
_MOST_QUESTIONS, _MOST_TRIALS = 4, 8  # of a session; of a question
_NAME_LENGTHS = range(32, 65)  # long enough that nobody can guess another's


@dataclass(frozen=True)
class Question:
    """A text to explain, and how."""

    document: Document
    options: Mapping[str, Any]  # as an explainer takes them
    settings: Settings  # the same, once checked
    notes: tuple[Note, ...]  # on where the text came from
    answer: str | None = None  # to explain, in place of the one that the model would write
    title: str | None = None  # the name of its file, or its id in the run

    def is_same(self, other: "Question") -> bool:
        """To Python, a field of 1 equals one of 1.0 or True; to a model it need not."""
        return self == other and repr(self.document.form) == repr(other.document.form)


@dataclass(frozen=True)
class Trial:
    """The model's answer to a text with some chunks cut out or reworded."""

    changes: Changes
    document: Document
    prediction: TextPrediction | Generation


@dataclass(frozen=True)
class Opening:
    """An explanation in which some chunks have been opened."""

    chunks: frozenset[str]  # by name
    explanation: Explanation


class Service:
    """The served model, with the default options and the limits of a question to it."""

    def __init__(
        self, model: TextModel, defaults: Mapping[str, Any], limits: WorkbenchLimits
    ) -> None:
        self.model, self.defaults, self.limits = model, defaults, limits
        self.writes_answers = isinstance(model, GenerativeModel)
        # The explainer refuses defaults that cannot work with this model.
        self.hold = self._settings(defaults).hold or ()

    def _settings(self, options: Mapping[str, Any]) -> Settings:
        kind = AnswerExplainer if self.writes_answers else Explainer
        return kind(self.model, **options).settings

    @cached_property
    def digests(self) -> dict[str, str | None]:
        """A large model's files take a while to digest, so that is done once and only if needed."""
        return self.model.provenance.digests()

    def question(
        self,
        document: Document,
        options: Mapping[str, Any],
        notes: tuple[Note, ...] = (),
        answer: str | None = None,
        title: str | None = None,
    ) -> Question:
        """Check a text's size and its options, to which the server's defaults are added."""
        if answer is not None and not self.writes_answers:
            raise InputError("This model picks a label, and has no answer to explain.")
        self.check_size(document, answer)
        options = {**self.defaults, **options}
        return Question(document, options, self._settings(options), notes, answer, title)

    def held_on_a_page(self, document: Document, ticked: Sequence[str]) -> list[str]:
        """The page says which fields and roles are held, and the server's options the rest."""
        names = document.form.holdable if document.form else []
        others = [*KINDS, *(SIDES if document.form is None and len(document.parts) > 1 else ())]
        return [*ticked, *(it for it in self.hold if it in others and it not in names)]

    def explain(self, question: Question, job: QueuedJob) -> Explanation:
        """Do as ``cw.explain`` does, but search for exceptions only if the limit leaves room."""
        prepared: PreparedText | PreparedAnswer
        if self.writes_answers:
            explainer = AnswerExplainer(self.model, **question.options)
            prepared = explainer.prepare(question.document, question.answer)
            explain: Callable[..., Explanation] = prepared.explain
        else:
            prepared = Explainer(self.model, **question.options).prepare(question.document)
            explain = partial(prepared.explain, None, label_must_occur=True)
        cost = prepared.cost()
        self.check_cost(cost.calls)
        may_exceed_plan = cost.most_calls <= self.limits.max_calls
        return explain(job.give_way, warn=True, may_exceed_plan=may_exceed_plan)

    def check_size(self, document: Document, answer: str | None = None) -> None:
        size, most = sum(end - start for start, end in document.parts), self.limits.max_characters
        size += len(answer or "")
        if form := document.form:  # a model may be sent these too
            beside = [
                it for place in form.places for it in (place.role or "", *chain(*place.extra))
            ]
            beside += [*form.names, *(value for _, value in form.constants)]
            size += sum(len(str(it)) for it in beside)
        if size > most:
            raise Refusal(
                413,
                f"The {'input' if form or answer else 'text'} has {size:,} characters and this "
                f"server takes {most:,}. Explain it in parts, or start the server with a higher "
                "`max_characters=`.",
            )

    def check_cost(self, calls: int) -> None:
        if calls > self.limits.max_calls:
            raise InputError(
                f"That could take {calls:,} model calls and this server allows "
                f"{self.limits.max_calls:,}. Use larger chunks or a lower budget, or start the "
                "server with a higher `max_calls=`."
            )


@dataclass(eq=False)
class Findings:
    """All that is known so far about one question."""

    question: Question
    # An answer is kept with what wrote it, so that no later job has it written again.
    prediction: TextPrediction | PreparedAnswer | None = None
    explanation: Explanation | None = None
    is_finished: bool = False
    origin: str | None = None  # for a run's document: says whether its stored values are shown
    # A contrast's parts cannot be worked out from its labels', so each has its own opening.
    openings: dict[Contrast, Opening] = field(default_factory=dict)
    trials: tuple[Trial, ...] = ()  # the latest first
    key: str = field(default_factory=lambda: secrets.token_hex(8))  # by which its page asks for it

    def explained(self) -> Explanation:
        if self.explanation is None:
            raise Refusal(409, "There are no values yet. Press Explain, and wait for some.")
        return self.explanation

    def trial_of(self, changes: Changes) -> Trial | None:
        return next((trial for trial in self.trials if trial.changes == changes), None)

    def keep(self, trial: Trial) -> Trial:
        self.trials = (trial, *self.trials)[:_MOST_TRIALS]
        return trial


@dataclass
class Session:
    _findings: list[Findings] = field(default_factory=list)  # the latest first
    _cache: Cache = field(default_factory=Cache)

    def findings_on(self, question: Question) -> Findings:
        """Return what is known about a question, which is nothing yet if it is new."""
        same = (it for it in self._findings if it.question.is_same(question))
        findings = next(same, None) or Findings(question)
        others = (it for it in self._findings if it is not findings)
        self._findings = [findings, *others][:_MOST_QUESTIONS]
        return findings

    def with_key(self, key: str) -> Findings | None:
        return next((it for it in self._findings if it.key == key), None)

    def cache(self, most_answers: int) -> Cache:
        """Return the cache of the model's answers, emptied first if it has grown too large."""
        if self._cache.size > most_answers:
            self._cache = Cache()
        return self._cache


class Sessions:
    """The sessions, by the names that their pages made up. The least recently used is dropped."""

    def __init__(self) -> None:
        self.start_again()

    def start_again(self) -> None:
        """Forget every answer, as a restart would. A job's thread may call this."""
        self._by_name: OrderedDict[str, Session] = OrderedDict()
        self.start = secrets.token_hex(8)  # by which a page knows the values of an earlier model

    def named(self, name: str) -> Session:
        """Return a session, which is begun if it is new."""
        if len(name) not in _NAME_LENGTHS:
            raise Refusal(400, "That request names no session. Reload the page.")
        by_name = self._by_name  # which may be replaced meanwhile
        session = by_name.setdefault(name, Session())
        by_name.move_to_end(name)
        if len(by_name) > MOST_SESSIONS:
            by_name.popitem(last=False)
        return session

    def findings(self, name: str, key: str) -> Findings:
        """Return a session's findings, or refuse with the status that has a page ask again."""
        findings = self.named(name).with_key(key) if name in self._by_name else None
        if findings is None:
            raise Refusal(410, "The server no longer holds this text. Press Explain to go on.")
        return findings


def chunk_name(text: str, start: int, end: int) -> str:
    """Name a chunk by its place and its words, since another server may number them otherwise."""
    return f"{start}-{crc32(text[start:end].encode(errors='replace')):x}"


def is_one_text(parts: Sequence[Span], span: Span) -> bool:
    """Say whether a chunk lies in one text, as all do but a whole list."""
    return span.end <= parts[bisect_right(parts, span.start, key=lambda part: part.start) - 1].end


def changed(document: Document, edits: Mapping[Span, str], cut: list[Span]) -> Document:
    """Reword some spans of a document, and cut others out. No two of them may overlap."""
    growth = {span.end: len(wording) - (span.end - span.start) for span, wording in edits.items()}

    def moved(span: Span) -> Span:
        start, end = (edge + sum(by for at, by in growth.items() if at <= edge) for edge in span)
        return Span(start, end)

    text = document.text
    for span in sorted(edits, reverse=True):
        text = text[: span.start] + edits[span] + text[span.end :]
    reworded = replace(document, text=text, parts=tuple(map(moved, document.parts)))
    return reworded.without(list(map(moved, cut)))
