"""A corpus's true labels, matched to the model's own."""

import re
from collections.abc import Iterable, Iterator
from itertools import compress, islice

from chunkwise.errors import counted, folded, listed
from chunkwise.explainers.text.decisions import TextDecision
from chunkwise.explanation.record import Explanation
from chunkwise.models.outputs import label_key, matching_label, written_labels
from chunkwise.notes import Note
from chunkwise.runs.jobs.store import Store

Labels = frozenset[str]

_MOST_TRUTHS = 10_000  # distinct cells, from which the way they are written is learnt
_NONE = ("none", "no_label", "-", "[]", "()", "{}", "set()")  # as ``folded`` writes them
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_SEPARATORS = (";", "|", ",", "\n", "+", None)  # None is any white space


class Truths:
    """The reader of a corpus's true labels.

    A true label is read as a set: of one label, or for a multi-label model, of any number.
    """

    def __init__(self, source: Store | Iterable[str]) -> None:
        """``source`` is a job's store, or the distinct cells."""
        cells = source.truths(_MOST_TRUTHS) if isinstance(source, Store) else source
        self._cells = list(islice(cells, _MOST_TRUTHS))
        self._labels: tuple[str, ...] = ()  # the model's, as far as they have been seen
        self._is_multi_label = False
        self._written_as = "names"  # or "places" among the labels, or "flags" of 0 and 1
        self._read: dict[str, Labels | None] = {}
        self._blank_is_none = False

    def learn(self, e: Explanation | TextDecision) -> None:
        """Note the model's labels, of which an explanation by gradients records only some."""
        if e.predicted_labels is None:
            return
        likeliest = [e.predicted] if isinstance(e, Explanation) else []
        labels = tuple(dict.fromkeys([*self._labels, *e.labels, *likeliest, *e.predicted_labels]))
        if labels == self._labels and (e.exclusive or self._is_multi_label):
            return
        self._labels, self._is_multi_label = labels, self._is_multi_label or not e.exclusive
        self._written_as = self._way_of_writing(has_every_label=e.labels == labels)
        self._read = {cell: self._labels_in(cell, self._written_as) for cell in self._cells}
        # Joining no labels gives an empty cell, unless the corpus has another way to write that.
        read = self._read.values()
        self._blank_is_none = self._is_multi_label and any(read) and Labels() not in read

    def labels_of(self, cell: str | None, e: Explanation | TextDecision) -> Labels | None:
        """Return the true labels as the model spells them, or None if they are not known."""
        if e.predicted_labels is None:
            return None
        self.learn(e)
        if cell is None:
            return Labels() if self._blank_is_none else None
        if cell not in self._read:
            self._read[cell] = self._labels_in(cell, self._written_as)
        return self._read[cell]

    def of(self, cell: str | None, e: Explanation) -> str | None:
        """Return the true labels written out, or None if they are not known."""
        return None if self.labels_of(cell, e) is None else self.named(cell)

    def named(self, cell: str | None) -> str:
        """Return a true label as it is best shown: in the model's own words, if it has them."""
        found = Labels() if cell is None and self._blank_is_none else self._read.get(cell or "")
        if found is None:
            return cell or ""
        return written_labels((label for label in self._labels if label in found), ", ")

    def notes(self, blanks: int) -> list[Note]:
        """Say how the true labels were read. ``blanks`` documents have an empty cell."""
        found, labels = [], listed(self._labels)
        if self._written_as == "places":
            text = f"True labels are taken as places, from 0, in the model's {labels}."
            found.append(Note("truths-as-places", text))
        if self._written_as == "flags":
            text = f"True labels are taken as a 0 or a 1 for each of the model's {labels}."
            found.append(Note("truths-as-flags", text))
        if self._blank_is_none and blanks:
            text = (
                f"An empty true label is taken to mean that no label applies, in "
                f'{counted(blanks, "document")}. If they are only unlabelled, write "none" for '
                "the documents to which none applies, and empty ones will not be judged."
            )
            found.append(Note("empty-truths", text))
        if unknown := [cell for cell, labels_read in self._read.items() if labels_read is None]:
            text = (
                f"True labels that the model does not have, which count neither as right nor as "
                f"wrong: {listed(unknown)}. The model's are {labels}; see `labels=`."
            )
            found.append(Note("unknown-truths", text))
        return found

    def _way_of_writing(self, has_every_label: bool) -> str:
        def reads_all(way: str) -> bool:
            return all(self._labels_in(cell, way) is not None for cell in self._cells)

        if not (self._cells and has_every_label):
            return "names"
        if self._is_multi_label and reads_all("flags"):
            return "flags"
        has_names = any(self._labels_in(cell, "names") for cell in self._cells)
        return "places" if self._labels[1:] and not has_names and reads_all("places") else "names"

    def _labels_in(self, cell: str, way: str) -> Labels | None:
        labels = self._labels
        names = tuple(map(str, range(len(labels)))) if way == "places" else labels
        for parts in _readings(cell) if self._is_multi_label else [[cell]]:
            if way == "flags":
                flags = list(map(label_key, parts))
                if len(flags) == len(labels) and set(flags) <= {0, 1}:
                    return Labels(compress(labels, flags))
                continue
            matches = [it for part in parts if (it := matching_label(part, names)) is not None]
            if parts and len(matches) == len(parts):
                return Labels(labels[names.index(it)] for it in matches)
        return Labels() if self._is_multi_label and folded(cell) in _NONE else None


def knows_one_label(e: Explanation) -> bool:
    """Say whether a stored explanation records only one of the labels that may apply."""
    may_have_others = e.settings.method == "ig" and not e.exclusive
    return may_have_others and e.applying is None and e.predicted_labels is not None


def one_label_note(documents: int) -> Note:
    return Note(
        "one-label-known",
        "Release 0.1.0 stored one label for Integrated Gradients, of the several that may apply, "
        f"so only that one counts as predicted: {counted(documents, 'document')}. Explain them "
        "again to count them all.",
    )


def _readings(cell: str) -> Iterator[list[str]]:
    """Yield each way to read a cell as a list. A label's own name may hold a separator."""
    yield [cell]
    if quoted := _QUOTED.findall(cell):  # as Python, NumPy and JSON write a list
        yield [single or double for single, double in quoted]
    inner = cell[1:-1] if cell[:1] + cell[-1:] in ("[]", "()", "{}") else cell
    for separator in _SEPARATORS:
        yield [part.strip() for part in inner.split(separator) if part.strip()]
