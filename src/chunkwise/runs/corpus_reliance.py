"""``cw.reliance``: a model, a corpus and some text in; the decisions that depend on it out."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from chunkwise.errors import (
    InputError,
    ModelError,
    Stopped,
    brief,
    check_choice,
    check_whole,
    counted,
    listed,
    warn_user,
)
from chunkwise.explainers.text.decisions import Decider, TextDecision
from chunkwise.explanation.settings import OWN_SPANS, Settings, named_settings
from chunkwise.metrics.intervals import Interval
from chunkwise.models.base import Billed, TextModel, samples_answers
from chunkwise.models.generative import PICKS_NO_LABEL, GenerativeModel
from chunkwise.models.load import load
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import index_of_label
from chunkwise.notes import Note
from chunkwise.options import documenting, gathered
from chunkwise.progress import mention, quiet_if, roughly
from chunkwise.runs.corpus.documents import Corpus, Item
from chunkwise.runs.corpus.options import CorpusOptions
from chunkwise.runs.corpus.truths import Truths
from chunkwise.runs.model_job import check_model, check_option_names, settings_for, settings_of
from chunkwise.runs.rechecks import without_cache
from chunkwise.runs.reliance.asking import REPEATS_OF_LABELS, Question, answers_to, is_noisy
from chunkwise.runs.reliance.edits import SETTINGS, Editor, Selection, pattern_of
from chunkwise.runs.reliance.phrases import Phrase
from chunkwise.runs.reliance.record import Reliance
from chunkwise.runs.reliance.tally import Answered, share_of, tallied
from chunkwise.runs.themes.record import Theme
from chunkwise.text.custom_chunks import CustomSplitter, Splitter
from chunkwise.text.document import Document
from chunkwise.text.printable import one_line
from chunkwise.text.spans import is_blank, owners
from chunkwise.text.structure import KIND_NAMES, KINDS

_Sought = str | re.Pattern[str] | Theme


@documenting(CorpusOptions)
def reliance(
    model: object,
    corpus: object,
    matching: _Sought | Iterable[str | re.Pattern[str]] | None = None,
    *,
    pattern: str | re.Pattern[str] | None = None,
    theme: Theme | None = None,
    kind: str | None = None,
    field: str | None = None,
    insert: str | None = None,
    position: str = "end",
    by: str | Splitter | None = None,
    label: str | int | None = None,
    text_column: str | Sequence[str] | None = None,
    other_columns: str | Sequence[str] | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    pair_column: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    limit: int | None = None,
    max_calls: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Reliance:
    """Cut something from the documents that have it, and count the decisions that change.

    The model is asked twice about each such document: with it, and without.

    Args:
        model: Anything that ``cw.load_model`` takes or returns.
        corpus: As for ``cw.explain_corpus``.
        matching: A phrase, or several, in any case and spacing. The chunks that hold one are cut.
        pattern: A regular expression, to match as it is written.
        theme: One of a run's ``themes()``, which may be of another corpus or model.
        kind: A kind of block, such as "signature" or "quoted": to cut, or to search in.
        field: A field, a role or a side of a pair: to cut, to search in, or to insert into.
        insert: A text to add instead, to the documents that lack it or whatever else is named.
        position: Where it is added: at the "end" or the "start".
        by: What a chunk is, as for ``cw.explain``; by default a sentence, or the theme's own.
        label: The label that the effect is about; by default the one that is pushed most.
        other_columns: Columns that the model reads beside the texts, and that stay as they are.
        pair_column: The second text, for a model of pairs.
        max_calls: Stop before any call, if it might take more than these.
        progress: Whether to state the cost, and show progress, on standard error.
        options: ``language``, ``long``, ``fixed`` and ``hold``, and those of ``cw.load_model``.
    """
    reading = gathered(CorpusOptions, locals())
    check_option_names(options, SETTINGS)
    if options.get("cache") is not None:
        raise InputError("A check must hear from the model as it is now, so leave out `cache=`.")
    if max_calls is not None:
        check_whole("max_calls", max_calls, 0)
    check_choice("position", position, ("end", "start"))
    if isinstance(matching, Theme) and theme is None:
        matching, theme = None, matching
    selection, subject = _selection(matching, pattern, theme, kind, field, insert)
    settings, splitter = _settings(by, theme, options)

    with quiet_if(not progress):
        documents = Corpus.open(corpus, reading, pair_column, None, other_columns)
        settings, examples = settings_for(documents, settings), documents.examples()
        _check_field(field, list(map(Document.of, examples)), settings)
        loaded = without_cache(load(model, gathered(ModelOptions, options)))
        if isinstance(loaded, GenerativeModel):
            raise InputError(PICKS_NO_LABEL)
        check_model(loaded, examples)
        mention(documents.described())
        check = _Check(loaded, settings, label)
        for item in islice(documents, limit):
            check.add(item, selection, splitter, insert, position == "start")
        with loaded.held():
            answers = check.ask(max_calls, progress)

    if check.takes_more and (selection.phrases or selection.patterns):
        # The other words may be what changes a decision, so the phrase is not blamed alone.
        subject = f"the {'chunk' if splitter else settings.by}s with {subject}"
    found = tallied(
        answers,
        check.label,
        subject=subject,
        inserted=insert is not None,
        model=loaded.info.name,
        corpus=documents.table.name,
        **check.facts(),
    )
    cautions = [*loaded.traits.cautions, *check.cautions(found, selection.phrases)]
    for caution in cautions:
        warn_user(caution)
    return replace(found, notes=(*cautions, *check.notes, *documents.table.notes.values()))


def _selection(
    matching: Any,
    pattern: object,
    theme: object,
    kind: str | None,
    field: str | None,
    insert: str | None,
) -> tuple[Selection, str]:
    """Return what is sought, and the words for what is tested."""
    is_several = isinstance(matching, Iterable) and not isinstance(matching, str | bytes)
    sought = list(matching) if is_several else [] if matching is None else [matching]
    if (is_several and not sought) or not all(isinstance(it, str | re.Pattern) for it in sought):
        raise InputError(f"`matching=` takes a phrase, or a list of them, not {brief(matching)}.")
    phrases = [it for it in sought if isinstance(it, str)]
    patterns = [it for it in sought if not isinstance(it, str)]
    patterns += [] if pattern is None else [pattern_of(pattern)]
    if kind is not None:
        check_choice("kind", kind, KINDS)
    if insert is not None and (not isinstance(insert, str) or is_blank(insert)):
        raise InputError(f"`insert=` takes the text to add, not {brief(insert)}.")
    names = [f"“{one_line(it)}”" for it in phrases]
    names += [f"matches for “{one_line(it.pattern)}”" for it in patterns]
    in_theme = None
    if theme is not None:
        if not (isinstance(theme, Theme) and theme.rule):
            raise InputError(f"`theme=` takes one of a run's themes(), not {brief(theme)}.")
        if names:
            raise InputError("`theme=` chooses its own chunks; leave out `matching=`, `pattern=`.")
        names, in_theme = [theme.subject], theme.rule.claims
    places = [] if kind is None else [f"the {KIND_NAMES[kind]}"]
    places += [] if field is None else [f"the field “{one_line(str(field))}”"]
    if insert is not None:
        phrases = phrases if names or kind else [insert]
        names, places = [f"“{one_line(insert)}”"], places[bool(kind) :]
    if not (names or places):
        raise InputError(
            "Say what to test, with `matching=`, `pattern=`, `kind=`, `field=`, `theme=` or "
            "`insert=`."
        )
    subject = " in ".join(filter(None, [" or ".join(names), *places]))
    return Selection(list(map(Phrase, phrases)), patterns, in_theme, kind, field), subject


def _settings(
    by: object, theme: Theme | None, options: dict[str, Any]
) -> tuple[Settings, CustomSplitter | None]:
    rule = theme.rule if theme else None
    if by is None and rule and rule.by == OWN_SPANS:
        raise InputError("This theme's run had its own splitter; give the same one as `by=`.")
    if by == "token":
        raise InputError('Tokens differ from model to model; for the least cut, use `by="word"`.')
    usual = Settings.by if rule is None else "word" if rule.by == "token" else rule.by
    chosen = {name: options[name] for name in SETTINGS if name in options} | {"by": by or usual}
    if rule and chosen.get("language", Settings.language) == Settings.language:
        chosen["language"] = rule.language
    return named_settings(chosen), CustomSplitter.of(by)


def _check_field(field: str | None, examples: list[Document], settings: Settings) -> None:
    if field is None or not examples:
        return
    if field in (*(settings.hold or ()), settings.fixed):
        raise InputError(
            f"The field {brief(field)} is held in place; to test it, name it among the texts in "
            "`text_column=`, and do not hold it."
        )
    names = [it for each in examples for it in (each.form.holdable if each.form else each.fields)]
    check_choice("field", field, dict.fromkeys(names))


class _Check:
    """The documents that have an edit, gathered before any call so that the cost is known."""

    def __init__(self, model: TextModel, settings: Settings, label: str | int | None) -> None:
        self._model, self._settings, self._wanted = model, settings, label
        self._decider = Decider(model, settings, [] if label is None else [str(label)])
        self.label: str | None = None
        self.notes: list[Note] = []  # that deserve no warning
        self._searched = 0
        self._items: list[tuple[Item, str]] = []  # each with a key that its copies share
        self._skipped: list[Item] = []
        # Each key is in one of these three, and a question may then fail too.
        self._questions: dict[str, Question] = {}
        self._unread: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._is_noisy = False
        self._by_chance: Interval | None = None

    def add(
        self,
        item: Item,
        selection: Selection,
        splitter: CustomSplitter | None,
        insert: str | None,
        at_start: bool,
    ) -> None:
        if item.text is None:
            self._skipped.append(item)
            return
        document = Document.of(item.text)
        settings = settings_of(document, self._settings)
        try:
            editor = Editor(document, settings, splitter)
        except InputError as error:  # all of it is held
            self._skipped.append(item._replace(problem=str(error)))
            return
        self._searched += 1
        edit = (
            editor.cut(selection) if insert is None else editor.insert(insert, at_start, selection)
        )
        if edit is None:
            return
        key = ascii(item.text)
        self._items.append((item._replace(text=None), key))
        try:
            self._model.check_input(document)
            decider = Decider(self._model, settings)
            read = decider.read(edit.with_it)
            if max(owners(edit.found, sorted(it for each in read for it in each.parts))) < 0:
                self._unread.add(key)
            else:
                self._questions[key] = Question(edit, (read, decider.read(edit.without)))
        except (InputError, ModelError) as error:
            self._reasons[key] = str(error)

    @property
    def takes_more(self) -> bool:
        return any(it.edit.takes_more for it in self._questions.values())

    def ask(self, max_calls: int | None, progress: bool) -> list[Answered]:
        traits, questions = self._model.traits, list(self._questions.values())
        # A network that runs here gives the same answer every time.
        may_be_noisy = traits.is_remote or not traits.is_smooth
        self._state_cost(questions, may_be_noisy, max_calls)
        answered: dict[str, tuple[TextDecision, ...]] = {}
        answers = answers_to(self._decider, questions, progress)
        for key, answer in zip(self._questions, answers, strict=True):
            if isinstance(answer, str):
                self._reasons[key] = answer
                continue
            answered[key] = answer
            if self._wanted is not None and self.label is None:  # a misspelt one stops it early
                self.label = answer[0].labels[index_of_label(self._wanted, answer[0].labels)]
        if may_be_noisy and any(a.differs_from(b) for a, b in answered.values()):
            both = [(self._questions[key], answer) for key, answer in answered.items()]
            self._is_noisy = samples_answers(self._model) or is_noisy(
                self._decider, both, traits.precision
            )
        if self._is_noisy:
            self._measure_chance(answered, max_calls, progress)
        return list(self._with_truths(answered))

    def _state_cost(self, questions: list[Question], may_repeat: bool, cap: int | None) -> None:
        if not questions:
            return
        each = sorted((it.calls for it in questions), reverse=True)
        calls, repeats = sum(each), sum(each[:REPEATS_OF_LABELS]) * may_repeat
        cost, tokens = counted(calls, "model call"), 0
        if isinstance(self._model, Billed):
            inputs = (it for question in questions for own in question.versions for it in own)
            tokens = sum(map(self._model.billed_tokens, inputs))
            cost += f" of about {roughly(tokens)} tokens" if tokens else ""
        if repeats:
            cost += f", and up to {repeats:,} more to see whether the model repeats itself"
        cost = f"{len(questions):,} of {counted(self._searched, 'document')} to test, at {cost}."
        if cap is not None and calls + repeats > cap:
            raise Stopped(f"{cost} No call was made, since `max_calls=` is {cap:,}.")
        if isinstance(self._model, Billed):
            self._model.check_cap(tokens)
        mention(cost)

    def _measure_chance(
        self, answered: dict[str, tuple[TextDecision, ...]], cap: int | None, progress: bool
    ) -> None:
        """Ask about each document once more, unedited: what changes then is chance."""
        repeats = [
            it._replace(versions=it.versions[:1])
            for it in map(self._questions.__getitem__, answered)
        ]
        calls = sum(it.calls for it in repeats)
        if cap is not None and self._decider.calls + calls > cap:
            return
        mention(f"The model does not repeat itself; measuring that takes {calls:,} more calls.")
        again = dict(zip(answered, answers_to(self._decider, repeats, progress), strict=True))
        self._by_chance = share_of(
            [
                (key, later[0].differs_from(answered[key][0]))
                for _, key in self._items
                if isinstance(later := again.get(key), tuple)
            ]
        )

    def _with_truths(self, answered: dict[str, tuple[TextDecision, ...]]) -> Iterator[Answered]:
        items = [(item, key) for item, key in self._items if key in answered]
        truths = Truths(dict.fromkeys(it.truth for it, _ in self._items if it.truth is not None))
        for both in answered.values():
            for decision in both:
                truths.learn(decision)
        for item, key in items:
            (with_it, without), edit = answered[key], self._questions[key].edit
            truth = truths.labels_of(item.truth, with_it)
            yield Answered(item.id, key, edit.text, with_it, without, truth, edit.with_it.text)
        self.notes += truths.notes(sum(item.truth is None for item, _ in items))

    def facts(self) -> dict[str, Any]:
        """Return the fields of the result that are not worked out from the answers."""
        return {
            "searched": self._searched,
            "documents": tuple(item.id for item, _ in self._items),
            "unread": tuple(item.id for item, key in self._items if key in self._unread),
            "failed": tuple(item.id for item, key in self._items if key in self._reasons),
            "skipped": tuple(item.id for item in self._skipped),
            "by_chance": self._by_chance,
            "calls": self._decider.calls,
            "tokens": self._decider.tokens,
        }

    def cautions(self, found: Reliance, phrases: Sequence[Phrase]) -> Iterator[Note]:
        if not found.documents:
            searched = counted(found.searched, "document")
            text = (
                f"None of the {searched} has {found.subject}, so nothing was tested. Check the "
                "spelling and the column, or add it to them with `insert=`."
            )
            if found.inserted:
                text = f"Nothing was tested, since none of the {searched} lacks it."
            yield Note("nothing-matched", text)
        cuts = [it.text for it in found.trials if not found.inserted]
        if cuts and (absent := [it.words for it in phrases if not any(map(it.find, cuts))]):
            yield Note(
                "phrase-untested",
                f"In no document that was measured, and so not tested: {listed(absent)}.",
            )
        if found.unread:
            other = '`position="start"`' if found.inserted else '`long="windows"`'
            yield Note(
                "unread",
                f"In {counted(len(found.unread), 'document')} it lies past the model's window, "
                f"where it can change nothing. The figures leave those out; see {other}.",
            )
        if found.failed:
            reason = next(self._reasons[key] for _, key in self._items if key in self._reasons)
            yield Note(
                "failed",
                f"The model failed on {counted(len(found.failed), 'document')}, left out of the "
                f"figures: {listed(found.failed, 3)}. The first: {reason}",
            )
        if self._skipped:
            yield Note(
                "skipped",
                f"Could not be read, and so not searched: {counted(len(found.skipped), 'document')}"
                f". The first: {self._skipped[0].problem}",
            )
        edits = (self._questions[key].edit for _, key in self._items if key in self._questions)
        if emptied := sum(is_blank(edit.without.text) for edit in edits):
            yield Note(
                "nothing-left",
                f"The cut leaves nothing of {counted(emptied, 'document')}, so the model was asked "
                'about an empty text. If other words went with it, cut less with `by="word"`.',
            )
        if self._is_noisy:
            text = "The model does not repeat itself, so some of these changes are chance."
            if chance := self._by_chance:
                text += (
                    f" Asked again with no edit, it changed {round(chance.value * chance.count):,} "
                    f"of {counted(chance.count, 'decision')}."
                )
            yield Note("not-deterministic", text)
