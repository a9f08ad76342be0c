"""A corpus's true labels, matched to the model's own."""

from chunkwise.errors import listed
from chunkwise.explanation.record import Explanation
from chunkwise.jobs.store import Store
from chunkwise.models.outputs import matching_label

_MOST_TRUTHS = 10_000


class Truths:
    def __init__(self, store: Store) -> None:
        self._truths = store.truths(_MOST_TRUTHS)
        self._label_of: dict[str, str] = {}
        self._by_index = False
        self.labels: tuple[str, ...] = ()  # the model's, as far as they have been seen

    def of(self, truth: str | None, e: Explanation) -> str | None:
        """Return a true label in the model's spelling, or None if it cannot judge a prediction."""
        if not e.exclusive:
            return None
        # Integrated Gradients records only the label explained, so labels are learnt as they come.
        if not {*e.labels, e.predicted} <= set(self.labels):
            self.labels = tuple(dict.fromkeys([*self.labels, *e.labels, e.predicted]))
            self._label_of = self._matched(self.labels)
            places = self._matched(tuple(map(str, range(len(e.labels)))))
            are_places = len(e.labels) > 1 and 0 < len(places) == len(self._truths)
            self._by_index = are_places and not self._label_of
            if self._by_index:
                self._label_of = {truth: e.labels[int(at)] for truth, at in places.items()}
        return self._label_of.get(truth or "")

    def named(self, truth: str) -> str:
        """Return a true label as it is best shown: by the model's name for it, if it has one."""
        return self._label_of.get(truth, truth)

    def notes(self) -> list[str]:
        found, labels = [], listed(self.labels)
        if self._by_index:
            found.append(f"True labels are taken as places, from 0, in the model's {labels}.")
        if self.labels and (unknown := [t for t in self._truths if t not in self._label_of]):
            found.append(
                f"True labels that the model does not have, which count neither as right nor as "
                f"wrong: {listed(unknown)}. The model's are {labels}; see --labels."
            )
        return found

    def _matched(self, labels: tuple[str, ...]) -> dict[str, str]:
        return {truth: it for truth in self._truths if (it := matching_label(truth, labels))}
