"""Two runs of texts, compared document by document."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from chunkwise.errors import counted, listed
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import Settings
from chunkwise.models.outputs import matching_label, written_decision
from chunkwise.notes import Note
from chunkwise.runs.compare.differences import (
    by_importance,
    check_alike,
    refusal,
    use_drift,
    within_noise_note,
)
from chunkwise.runs.compare.pair import (
    DocumentPair,
    ExplanationSummary,
    input_key,
)
from chunkwise.runs.compare.record import Change, Comparison
from chunkwise.runs.compare.themes import changed_themes
from chunkwise.runs.corpus.truths import Labels, Truths, one_label_note
from chunkwise.runs.jobs.store import STATUSES, Store, reading
from chunkwise.runs.results import Run
from chunkwise.runs.themes.checks import checked_cuts
from chunkwise.runs.themes.measuring import HeldParts

# The options that decide what a value means. The others decide only how well it is known.
MEANING = ("by", "method", "removal", "scale", "long", "fixed", "hold")
# By code, the notes on documents that cannot be compared in full.
_PARTLY_COMPARED = {
    "split-differently": "Split into other chunks by each run, so that only their decisions and "
    "scores are compared: {}.",
    "read-differently": "One model read further than the other in {}. Only the chunks that both "
    "read are compared, and the others count among the rest.",
    "other-labels": "Explained for another label in each run, so that only their decisions are "
    "compared: {}. To compare their chunks, give both runs the same label.",
}
_NOT_CONVERGED = (
    "Estimates ended short of their tolerance in {}, whose wide error bars may hide a change; a "
    "larger budget narrows them."
)


class _Document(NamedTuple):
    id: str
    truth: Labels | None
    converged: bool
    summary: ExplanationSummary


class _RunReader:
    """A reader of one run's explanations, which notes what it has seen of the run."""

    def __init__(self, run: Run, spelling: dict[object, str]) -> None:
        self._run, self._spelling = run, spelling
        self.model = ""
        self.corpus: str | None = None
        self.language = Settings.language
        self.meaning: dict[str, object] = {}
        self.labels: dict[str, None] = {}  # an ordered set
        self.has_fields = False
        self.documents = 0  # of any status
        self.skipped = 0
        self.notes_on_truths: list[Note] = []

    def __iter__(self) -> Iterator[tuple[Explanation, _Document]]:
        with reading(self._run.folder) as store:
            yield from self._documents_in(store)

    def _documents_in(self, store: Store) -> Iterator[tuple[Explanation, _Document]]:
        truths, blanks, self.corpus = Truths(store), 0, store.fact("corpus")
        # The run's own, since a document records only the held roles that it has.
        hold = tuple((store.fact("settings") or {}).get("hold") or ()) or None
        for stored in store.entries(STATUSES):
            self.documents += 1
            self.skipped += stored.status == "skipped"
            if stored.json is None:
                continue
            e = Explanation.from_json(stored.json)
            self.model, self.language = e.model.name, str(e.settings.language)
            self.meaning = {name: getattr(e.settings, name) for name in MEANING} | {"hold": hold}
            self.has_fields = e.form is not None
            cuts = checked_cuts(e, store.follow_ups.about(stored.number))
            summary = ExplanationSummary.of(e, self._spelling, cuts.items())
            self.labels |= dict.fromkeys([*summary.labels, *(summary.applying or ())])
            blanks += stored.truth is None
            yield e, _Document(stored.id, truths.labels_of(stored.truth, e), e.converged, summary)
        self.notes_on_truths = truths.notes(blanks)
        if not self.meaning:
            raise refusal(f"{self._run.folder} has no explained document. Resume that run first.")


def compare_texts(first: Run, second: Run) -> Comparison:
    """Documents are paired by their whole input, so neither ids nor order need agree."""
    spelling: dict[object, str] = {}  # of labels, shared by both runs
    old, new = _RunReader(first, spelling), _RunReader(second, spelling)
    unpaired = defaultdict[object, deque[_Document]](deque)
    for e, document in old:
        unpaired[input_key(e)].append(document)

    counts = Counter[str]()  # of compared documents, by what is true of them
    decisions, changes, held = Counter[tuple[str, str]](), list[Change](), HeldParts()
    distinct: dict[object, DocumentPair] = {}
    for e, later in new:
        check_alike(old.meaning, new.meaning)
        if not (copies := unpaired.get(key := input_key(e))):
            continue
        earlier = copies.popleft()
        pair = DocumentPair(earlier.summary, later.summary)
        distinct[key] = pair
        held.add(e)
        labels = later.truth if earlier.truth is None else earlier.truth
        truth = _as_decision(labels, (*old.labels, *new.labels))
        applies = {
            "compared": True,
            "judged": truth is not None,
            "flip-within-noise": pair.is_flip_within_noise,
            "split-differently": not pair.is_split_alike,
            "read-differently": pair.old.read != pair.new.read,
            "other-labels": not pair.labels,
            "one-label-known": pair.old.knows_one_label or pair.new.knows_one_label,
            "not-converged": not (earlier.converged and later.converged),
        }
        counts.update(name for name in applies if applies[name])
        if pair.decisions and not pair.is_flip_within_noise:
            decisions[pair.decisions] += 1
        if change := pair.change(earlier.id, truth):
            changes.append(change)
    _check_comparable(old, new, counts)

    flips = [(it.truth, *it.decisions) for it in changes if it.flipped and it.decisions]
    every, scale = tuple(old.labels | new.labels), str(old.meaning["scale"])
    is_mirrored = scale != "score" and all(it.is_mirrored for it in distinct.values())
    return Comparison(
        unit="document",
        by=str(old.meaning["by"]),
        scale=scale,
        models=(old.model, new.model),
        compared=counts["compared"],
        decisions=dict(decisions.most_common()),
        changes=_in_order(changes),
        themes=changed_themes(list(distinct.values()), old.language) if changes else (),
        groups=(),
        corrected=sum(truth == now for truth, _, now in flips) if counts["judged"] else None,
        broken=sum(truth == was for truth, was, _ in flips) if counts["judged"] else None,
        notes=(*held.notes(), *_notes(old, new, counts)),
        data=new.corpus,
        rivals=(every[0], every[1]) if is_mirrored and len(every) == 2 else None,
        missing=old.documents - old.skipped - counts["compared"],
        within_noise=counts["flip-within-noise"],
    )


def _as_decision(truth: Labels | None, known: tuple[str, ...]) -> str | None:
    """Write the true labels as the decision that would be right."""
    if truth is None:
        return None
    return written_decision(matching_label(label, known) or label for label in truth)


def _check_comparable(old: _RunReader, new: _RunReader, counts: Counter[str]) -> None:
    if not counts["compared"]:
        columns = ", with the same columns" if old.has_fields or new.has_fields else ""
        raise refusal(
            f"no text is explained in both. Run both models on the same corpus{columns}. "
            + use_drift("texts")
        )
    if not old.labels.keys() & new.labels.keys():
        raise refusal(
            f"the first model's labels are {listed(old.labels)}, and the second's are "
            f"{listed(new.labels)}. Give both the same names, with `labels=`."
        )
    if counts["split-differently"] == counts["compared"]:
        raise refusal(
            "they split every text into other chunks. Make both with the same release, language "
            "and splitter; for models with two tokenizers, by word and not by token."
        )


def _in_order(changes: list[Change]) -> tuple[Change, ...]:
    flipped = np.array([change.flipped for change in changes], bool)
    shifted = np.array([sum(abs(shift.value) for shift in change.shifts) for change in changes])
    moved = np.array([abs(it.scores[1] - it.scores[0]) if it.scores else 0.0 for it in changes])
    return tuple(changes[at] for at in by_importance(flipped, shifted, moved))


def _notes(old: _RunReader, new: _RunReader, counts: Counter[str]) -> Iterator[Note]:
    for name, own, other in (("first", old, new), ("second", new, old)):
        if left := own.documents - counts["compared"]:
            yield Note(
                "left-out",
                f"Left out of the {name} run, since their texts are not explained in both: "
                f"{counted(left, 'document')}.",
            )
        if only := [label for label in own.labels if label not in other.labels]:
            yield Note("unshared-labels", f"Labels that only the {name} run has: {listed(only)}.")
    if counts["judged"]:
        yield from dict.fromkeys([*old.notes_on_truths, *new.notes_on_truths])
    if count := counts["flip-within-noise"]:
        yield within_noise_note(count, "document")
    for code, text in _PARTLY_COMPARED.items():
        if count := counts[code]:
            yield Note(code, text.format(counted(count, "document")))
    if count := counts["one-label-known"]:
        yield one_label_note(count)
    if count := counts["not-converged"]:
        yield Note("not-converged", _NOT_CONVERGED.format(counted(count, "document")))
