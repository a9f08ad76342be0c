"""Two runs of texts, compared document by document."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from chunkwise.errors import counted, listed
from chunkwise.explanation.record import Explanation
from chunkwise.models.outputs import matching_label
from chunkwise.runs.compare.pair import Account, DocumentPair, written_decision
from chunkwise.runs.compare.record import Change, Comparison
from chunkwise.runs.compare.refusals import check_alike, refusal
from chunkwise.runs.compare.themes import changed_themes
from chunkwise.runs.corpus.truths import ONE_LABEL_KNOWN, Labels, Truths
from chunkwise.runs.jobs.store import reading
from chunkwise.runs.results import Run
from chunkwise.runs.themes.held import Held

# Options that say what a value means. The others say only how well it is known.
_QUESTION = ("by", "method", "removal", "scale", "long", "fixed", "hold")
_REMARKS = {
    "by chance": "Decided otherwise, but within the noise of a model that is not deterministic, "
    "and so not counted: {}.",
    "split": "Split into other chunks by each run, so that only their decisions and scores are "
    "compared: {}.",
    "read": "One model read further than the other in {}. Only the chunks that both read are "
    "compared, and the others count among the rest.",
    "label": "Explained for another label in each run, so that only their decisions are compared: "
    "{}. To compare their chunks, give both runs the same label.",
    "one of many": ONE_LABEL_KNOWN,
    "rough": "Estimates ended short of their tolerance in {}, whose wide error bars may hide a "
    "change; a larger budget narrows them.",
}


@dataclass
class _Side:
    """This is what has been seen of one run."""

    run: Run
    model: str = ""
    question: dict[str, object] = field(default_factory=dict)
    labels: dict[str, None] = field(default_factory=dict)
    documents: int = 0
    notes_on_truths: list[str] = field(default_factory=list)

    def accounts(
        self, spelling: dict[object, str]
    ) -> Iterator[tuple[str, Labels | None, Explanation, Account]]:
        with reading(self.run.folder) as store:
            truths = Truths(store)
        blanks = 0
        for result in self.run:
            self.documents += 1
            if (e := result.explanation) is not None:
                self.model = e.model.name
                self.question = {name: getattr(e.settings, name) for name in _QUESTION}
                account = Account.of(e, spelling)
                self.labels |= dict.fromkeys([*account.labels, *(account.applying or ())])
                blanks += result.truth is None
                yield result.id, truths.labels_of(result.truth, e), e, account
        self.notes_on_truths = truths.notes(blanks)
        if not self.question:
            raise refusal(f"{self.run.folder} has no explained document. Resume that run first.")


def compare_texts(first: Run, second: Run) -> Comparison:
    """Documents are paired by their text, so neither ids nor order need agree."""
    old, new, spelling = _Side(first), _Side(second), dict[object, str]()
    waiting = defaultdict[object, deque[tuple[str, Labels | None, bool, Account]]](deque)
    for name, labels, e, account in old.accounts(spelling):
        waiting[e.text, e.parts].append((name, labels, e.converged, account))

    met, decisions, changes = Counter[str](), Counter[tuple[str, str]](), list[Change]()
    distinct: dict[object, DocumentPair] = {}
    held = Held()
    for _, later_truth, e, account in new.accounts(spelling):
        check_alike(old.question, new.question)
        if not (copies := waiting.get((e.text, e.parts))):
            continue
        name, labels, converged, earlier = copies.popleft()
        distinct[earlier.text, e.parts] = pair = DocumentPair(earlier, account)
        met.update(["compared", *_remarks(pair), *["rough"] * (not (converged and e.converged))])
        if pair.decisions and not pair.is_chance:
            decisions[pair.decisions] += 1
        held.add(e)
        truth = _spelt(later_truth if labels is None else labels, (*old.labels, *new.labels))
        met["one of many"] += earlier.knows_one_label or account.knows_one_label
        met["judged"] += truth is not None
        changes += filter(None, [pair.change(name, truth)])
    _check_shared(old, new, met)

    changes.sort(key=_importance)
    flips = [(it.truth, *it.decisions) for it in changes if it.flipped and it.decisions]
    return Comparison(
        unit="document",
        by=str(old.question["by"]),
        scale=str(old.question["scale"]),
        models=(old.model, new.model),
        compared=met["compared"],
        decisions=dict(decisions.most_common()),
        changes=tuple(changes),
        themes=changed_themes(list(distinct.values())) if changes else (),
        groups=(),
        corrected=sum(truth == now for truth, _, now in flips) if met["judged"] else None,
        broken=sum(truth == was for truth, was, _ in flips) if met["judged"] else None,
        notes=(*held.notes(), *_notes(old, new, met)),
    )


def _spelt(truth: Labels | None, known: tuple[str, ...]) -> str | None:
    """Write the true labels as the decision that would be right."""
    if truth is None:
        return None
    return written_decision(matching_label(label, known) or label for label in truth)


def _remarks(pair: DocumentPair) -> Iterator[str]:
    applies = {
        "by chance": pair.is_chance,
        "split": not pair.is_split_alike,
        "read": pair.old.read != pair.new.read,
        "label": not pair.labels,
    }
    return (name for name in applies if applies[name])


def _check_shared(old: _Side, new: _Side, met: Counter[str]) -> None:
    if not met["compared"]:
        raise refusal("no text is explained in both. Run both models on the same corpus.")
    if not old.labels.keys() & new.labels.keys():
        raise refusal(
            f"the first model's labels are {listed(old.labels)}, and the second's are "
            f"{listed(new.labels)}. Give both the same names, with labels."
        )
    if met["split"] == met["compared"]:
        raise refusal(
            "they split every text into other chunks. Make both with the same release, language "
            "and splitter; for models with two tokenizers, by word and not by token."
        )


def _importance(change: Change) -> tuple[bool, float, float]:
    before, after = change.scores or (0, 0)
    return not change.flipped, -sum(abs(it.value) for it in change.shifts), -abs(after - before)


def _notes(old: _Side, new: _Side, met: Counter[str]) -> Iterator[str]:
    for name, own, other in (("first", old, new), ("second", new, old)):
        if left := own.documents - met["compared"]:
            yield (
                f"Left out of the {name} run, since their texts are not explained in both: "
                f"{counted(left, 'document')}."
            )
        if only := [label for label in own.labels if label not in other.labels]:
            yield f"Labels that only the {name} run has: {listed(only)}."
    if met["judged"]:
        yield from dict.fromkeys([*old.notes_on_truths, *new.notes_on_truths])
    for name, remark in _REMARKS.items():
        if met[name]:
            yield remark.format(counted(met[name], "document"))
