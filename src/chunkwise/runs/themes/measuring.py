"""A run's themes, found in some of its documents and measured in the others."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import counted, listed
from chunkwise.explainers.text.holding import Holding
from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import OWN_SPANS, Settings
from chunkwise.metrics.intervals import Interval, wilson
from chunkwise.notes import Note
from chunkwise.runs.corpus.truths import Labels, Truths, knows_one_label, one_label_note
from chunkwise.runs.jobs.store import Store, StoredEntry
from chunkwise.runs.themes.by_field import FieldGroupings, Placed, fit_by_field
from chunkwise.runs.themes.checks import ThemeCheck
from chunkwise.runs.themes.grouping import Group, sampled, strength
from chunkwise.runs.themes.means import Effect, Mean
from chunkwise.runs.themes.places import FieldImportance, Where, places_of
from chunkwise.runs.themes.record import Theme, Themes
from chunkwise.runs.themes.recurring import key_of
from chunkwise.text.document import Document
from chunkwise.text.spans import Span, without
from chunkwise.text.structure import KIND_NAMES, blocks

_POSITIONS = ("first", "early", "middle", "late", "last")
_EXAMPLES = 5
_HELD_IS_UNSEEN = (
    "The model read what was held every time, so its effect is part of the baseline, and a "
    "shortcut in it would not show here."
)
_MIXED_RULES = (
    "Split by an earlier release's rules: {}. Those rules told signatures, quoted replies and "
    "other parts from sentences differently, and the figures by kind and by position follow them."
)


def themes_in(store: Store) -> Themes:
    return _measured(store).themes()[0]


def questions_on_themes(store: Store, count: int) -> list[tuple[int, list[int]]]:
    """Return each text's number with the chunks to cut, for each of the top themes in turn."""
    measurer = _measured(store)
    top = measurer.themes()[1][:count]
    return [question for group in top for question in measurer.questions(group)]


def _measured(store: Store) -> "Measurer":
    measurer = Measurer(store)
    for stored in store.entries(["explained"]):
        if stored.json is not None:
            measurer.add(stored, Explanation.from_json(stored.json))
    return measurer


class Presence(NamedTuple):
    """What one group does in one document."""

    group: int
    strongest: Chunk
    push: float  # the sum of its chunks' values, in its own direction
    is_behind_mistake: bool
    decides: bool  # asked without it, the model decided otherwise


@dataclass
class _GroupTotals:
    """What the documents so far have shown of one group."""

    group: Group
    place: Where
    label: str
    effect: Effect
    examples: dict[int, tuple[float, str]] = field(default_factory=dict)  # by wording
    ids: list[str] = field(default_factory=list)
    effects: list[float] = field(default_factory=list)  # in each of those
    mistakes: list[str] = field(default_factory=list)
    is_wrong: Counter[bool] = field(default_factory=Counter)  # of its labelled documents
    check: ThemeCheck = field(default_factory=ThemeCheck)

    def offer_example(self, chunk: Chunk) -> None:
        size, kept = self.group.sign * chunk.value, self.examples
        if len(kept) < _EXAMPLES or size > min(kept.values())[0]:
            key = key_of(chunk.text)
            kept[key] = max(kept.get(key, (size, chunk.text)), (size, chunk.text))
            if len(kept) > _EXAMPLES:
                del kept[min(kept, key=kept.__getitem__)]

    def theme(self) -> Theme:
        order = np.argsort(-self.group.sign * np.array(self.effects), kind="stable")
        return Theme(
            self.group.name,
            self.group.words,
            self.label,
            self.effect.value,
            self.effect.interval,
            self.effect.whole.size,
            tuple(text for _, text in sorted(self.examples.values(), reverse=True)),
            tuple(self.ids[at] for at in order),
            tuple(self.mistakes),
            _error_rate(self.is_wrong),
            self.effect.measured_on,
            field=self.place.field,
            role=self.place.role,
        )


class Measurer:
    """The measurement of a run's themes, to which each explained document is added in turn.

    Copies of a text are all listed and all judged, but are one observation of an effect.
    """

    def __init__(self, store: Store) -> None:
        self.truths, self._store = Truths(store), store
        self._grouping, labels = _fitted(store, self.truths)
        self._groups = [
            _GroupTotals(each, place, labels[each.column], Effect(each.sign))
            for each, place in zip(self._grouping.groups, self._grouping.places, strict=True)
        ]
        self._texts: set[int | None] = set()
        self._explained, self._labels = 0, tuple(labels)
        self._latest: Explanation | None = None
        self._held = HeldParts()
        self._split_versions: Counter[int] = Counter()
        self._blanks = self._partly_known = 0
        self._is_wrong: Counter[bool] = Counter()
        self._positions = {name: Mean() for name in _POSITIONS}
        self._kinds: dict[str, Mean] = defaultdict(Mean)
        self._fields = FieldImportance()

    def add(self, stored: StoredEntry, e: Explanation) -> list[Presence]:
        is_new, truth = stored.number not in self._texts, self.truths.labels_of(stored.truth, e)
        self._texts.add(stored.number)
        self._explained, self._latest = self._explained + 1, e
        self._held.add(e)
        if isinstance(e.settings, Settings):
            self._split_versions[e.settings.split_version] += 1
        self._blanks += stored.truth is None
        self._partly_known += knows_one_label(e)
        is_wrong = truth != Labels(e.predicted_labels or ())
        if truth is not None:
            self._is_wrong[is_wrong] += 1
        values = {it.label: np.array([chunk.value for chunk in it.chunks]) for it in e.outcomes}
        if is_new:
            self._add_positions_and_kinds(e, values)
            self._fields.add(e)
        found, texts = [], [chunk.text for chunk in e.chunks]
        replies = self._store.follow_ups.about(stored.number) if self._groups else {}
        for number, members in self._grouping.members(texts, places_of(e)).items():
            totals = self._groups[number]
            if totals.label not in values:
                continue
            label, sign = totals.label, totals.group.sign
            sums = {name: float(own[members.chunks].sum()) for name, own in values.items()}
            strongest = max(members.chunks, key=(sign * values[label]).__getitem__)
            best = e.outcomes[e.labels.index(label)].chunks[strongest]
            totals.ids.append(stored.id)
            totals.effects.append(sums[label])
            if is_new:
                totals.effect.add(values[label].tolist(), *members)
                totals.offer_example(best)
            if truth is not None:
                totals.is_wrong[is_wrong] += 1
            if is_behind := truth is not None and _pushed_wrongly(e, truth, label, sign, sums):
                totals.mistakes.append(stored.id)
            reply = replies.get(json.dumps(members.chunks))
            decides = totals.check.add(stored, e, members.chunks, truth, reply)
            found.append(Presence(number, best, sign * sums[label], is_behind, decides))
        return found

    def questions(self, group: int) -> Iterable[tuple[int, list[int]]]:
        return self._groups[group].check.questions.items()

    def themes(self) -> tuple[Themes, list[int]]:
        """Return the themes that are borne out, and the group that each is."""
        means = {
            number: each.effect.whole
            for number, each in enumerate(self._groups)
            if each.effect.is_borne_out
        }
        order = sorted(means, key=lambda at: -strength(means[at].value, means[at].size))
        e, corpus = self._latest, self._store.fact("corpus")
        model = e.model.name if e else str((self._store.fact("model") or {}).get("model", ""))
        by = str(e.settings.by) if e else Themes.by
        found = []
        for at in order:
            theme = replace(self._groups[at].theme(), rule=self._grouping.rule(at, by))
            facts = {"model": model, "corpus": corpus, "searched": self._explained}
            facts |= {"subject": theme.subject, "documents": theme.documents}
            reliance = self._groups[at].check.reliance(theme.label, **facts)
            found.append(replace(theme, reliance=reliance))
        of_checks = (note for it in found if it.reliance for note in it.reliance.notes)
        themes = Themes(
            tuple(found),
            {name: mean.summary() for name, mean in self._positions.items() if mean.count},
            {name: mean.summary() for name, mean in sorted(self._kinds.items())},
            _error_rate(self._is_wrong),
            (*self._notes(), *dict.fromkeys(of_checks)),
            self._fields.summary(),
            model=model,
            corpus=corpus,
            explained=self._explained,
            by=by,
            scale=str(e.settings.scale) if e else "",
            labels=self._labels,
            decides=bool(e and e.predicted_labels is not None),
            exclusive=bool(e and e.exclusive),
        )
        return themes, order

    def _notes(self) -> list[Note]:
        found = [*self._held.notes(), *self.truths.notes(self._blanks)]
        if len(self._split_versions) > 1:
            older = self._split_versions.total() - self._split_versions[max(self._split_versions)]
            found.append(Note("earlier-rules", _MIXED_RULES.format(counted(older, "document"))))
        if waiting := self._store.follow_ups.work_left()[0]:
            text = f"Not yet made: {counted(waiting, 'check')} of the top themes. Resume the run."
            found.append(Note("checks-unfinished", text))
        if self._partly_known:
            found.append(one_label_note(self._partly_known))
        if self._grouping.documents < len(self._texts):
            text = (
                f"Themes were found in a random {self._grouping.documents:,} of the "
                f"{len(self._texts):,} texts, and then looked for in them all."
            )
            found.append(Note("themes-sampled", text))
        return found

    def _add_positions_and_kinds(self, e: Explanation, values: dict[str, Floats]) -> None:
        """Values are toward the prediction: the mean over several labels, and nothing for none."""
        labels = (e.predicted,) if e.predicted_labels is None else e.predicted_labels
        if not (known := [values[label] for label in labels if label in values]):
            return
        toward, by_kind = np.mean(known, axis=0).tolist(), defaultdict(list)
        for chunk, value in zip(e.chunks, toward, strict=True):
            by_kind[chunk.kind or str(e.settings.by)].append(value)
        for kind, own in by_kind.items():
            self._kinds[kind].add(sum(own), len(own))
        if len(toward) >= 3 and e.form is None:  # among fields, a position says only which it is
            # Every text counts once in each place, or short ones, whose chunks are worth more,
            # would make the ends seem to matter.
            first, *inner, last = toward
            thirds = np.repeat(inner, 3).reshape(3, -1).mean(axis=1)
            for mean, value in zip(self._positions.values(), [first, *thirds, last], strict=True):
                mean.add(value)


class HeldParts:
    """A count of the documents with text that was held in place, which no theme can show."""

    def __init__(self) -> None:
        self._documents: Counter[str] = Counter()  # by the kind of part that is held
        self._names: Counter[str] = Counter()  # the same, by field or role
        self._fixed: str | None = None
        self._partly_split = 0  # documents in which the user's splitter left words out

    def add(self, e: Explanation) -> None:
        assert isinstance(e.settings, Settings)
        self._fixed = e.settings.fixed
        if e.settings.hold:
            document = Document(e.text, e.parts, e.form)
            holding = Holding(document, e.settings)
            free = [e.parts[at] for at in holding.free] if holding.kinds else []
            present = {block.kind for part in free for block in blocks(e.text, part)}
            self._documents.update({kind: int(kind in present) for kind in holding.kinds})
            names = {name for it in document.places for name in (it.field, it.role)}
            held = (name for name in e.settings.hold if name not in holding.kinds)
            self._names.update(name for name in held if name in names)
        elif e.settings.by == OWN_SPANS and not e.settings.fixed:
            seen = sorted([*(Span(chunk.start, chunk.end) for chunk in e.chunks), *e.unread])
            self._partly_split += any(map(str.isalnum, without(e.text, Span(0, len(e.text)), seen)))

    def notes(self) -> Iterator[Note]:
        def held(what: str, advice: str = "") -> Note:
            text = f"Held in place, and so in no theme: {what}. {_HELD_IS_UNSEEN}{advice}"
            return Note("held-in-place", text)

        if parts := [
            f"every {KIND_NAMES[kind]} (in {counted(count, 'document')})"
            for kind, count in self._documents.items()
            if count
        ]:
            yield held(", ".join(parts), " To see it, explain the corpus without `hold=`.")
        if absent := [KIND_NAMES[kind] for kind, count in self._documents.items() if not count]:
            yield Note("nothing-held", f"No {' or '.join(absent)} was found to hold in place.")
        if self._names:
            yield held(listed(self._names))
        if self._fixed is not None:
            yield held(f"the {self._fixed} text of each pair")
        if self._partly_split:
            documents = counted(self._partly_split, "document")
            yield held(f"what the splitter leaves out of its chunks (in {documents})")


def _pushed_wrongly(
    e: Explanation, truth: Labels, label: str, sign: int, sums: dict[str, float]
) -> bool:
    """Say whether a theme, for or against ``label``, pushed a document toward its mistake.

    ``sums`` has the sum of the theme's values in the document, for each label.
    """
    predicted = Labels(e.predicted_labels or ())
    if label not in (predicted - truth if sign > 0 else truth - predicted):
        return False
    if not e.exclusive:
        return sign * sums[label] > 0
    return sums.get(e.predicted, 0.0) > sum(sums.get(it, 0.0) for it in truth)


def _error_rate(is_wrong: Counter[bool]) -> Interval | None:
    if not (count := is_wrong.total()):
        return None
    return Interval(is_wrong[True] / count, *wilson(is_wrong[True] / count, count), count)


def _fitted(store: Store, truths: Truths) -> tuple[FieldGroupings, list[str]]:
    """Return the groups, and the label of each column. ``truths`` learns the model's labels."""
    columns: dict[str, int] = {}

    def texts_and_values(stored: StoredEntry) -> Placed:
        e = Explanation.from_json(stored.json or "")
        truths.learn(e)
        places = [columns.setdefault(label, len(columns)) for label in e.labels]
        values = np.full((len(e.chunks), len(columns)), np.nan)
        values[:, places] = np.transpose([[c.value for c in it.chunks] for it in e.outcomes])
        return [chunk.text for chunk in e.chunks], values, places_of(e)

    def distinct() -> Iterator[StoredEntry]:
        seen = set()
        for stored in store.entries(["explained"]):
            if stored.json is not None and stored.number not in seen:
                seen.add(stored.number)
                yield stored

    count = sum(1 for _ in distinct())
    language = (store.fact("settings") or {}).get("language", Settings.language)
    grouping = fit_by_field(map(texts_and_values, sampled(distinct(), count)), language)
    return grouping, list(columns)
