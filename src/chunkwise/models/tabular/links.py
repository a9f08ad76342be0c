"""The function that turns a sum of terms into a model's answers, found from those answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from chunkwise.arrays import Floats, Masks
from chunkwise.models.outputs import softmax
from chunkwise.models.tabular.structure import NoStructure

NEGLIGIBLE = 1e-4  # rounding under this share of the scores' range leaves the values exact
FAILED_CHECK = "the terms that were read from it did not give its own answers"
_MOST_ROUNDING = 1e-2  # of that range; past this, the terms no longer describe the model
_LEAST_SLOPE = 0.05  # of a sigmoid; nearer 0 or 1, a probability has too few digits of its margin


def _one_against_the_rest(margins: Floats) -> Floats:
    probabilities = expit(margins)
    return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "identity": np.asarray,
    "sigmoid": expit,
    "softmax": softmax,
    "exp": np.exp,
    "probit": ndtr,
    "shared sigmoids": _one_against_the_rest,
}


@dataclass(frozen=True)
class Link:
    """A model's answers are ``function(outputs @ mix + offset)``."""

    name: str
    mix: Floats  # (outputs, labels)
    offset: Floats | float = 0.0

    def before(self, outputs: Floats) -> Floats:
        if len(self.mix) == 1 and outputs.ndim == 2:  # a label at a time is several times quicker
            return (self.mix.T * outputs.T).T + self.offset
        return outputs @ self.mix + self.offset

    def __call__(self, outputs: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(_FUNCTIONS[self.name](self.before(outputs)))


class LinkFit:
    """The link that leads from some outputs of the terms to the answers, and how exactly it does.

    ``usual_size`` is that of a term, since a sum near 0 is rounded as coarsely as the terms that
    cancel. ``is_single`` says that the model adds in single precision, where we use double.
    """

    def __init__(
        self, outputs: Floats, answers: Floats, usual_size: float = 0, is_single: bool = False
    ) -> None:
        self._usual_size, self._is_single = usual_size + 1e-12, is_single
        links = _links(outputs.shape[1], answers.shape[1])
        fitting = (link for link in links if self._matches(link, outputs, answers).all())
        if (link := next(fitting, None)) is None:
            raise NoStructure(FAILED_CHECK)
        self.link: Link = link
        scores = link.before(outputs)
        self._range, self._typical = np.ptp(scores, axis=0), scores[0]
        # A value is a mean of differences of two scores, and either may be off.
        self._rounding = 2 * self._differences(outputs, answers).max(axis=0)

    @property
    def coarse_rounding(self) -> str | None:
        """Say why the terms no longer describe the model, if it rounds so coarsely."""
        if not (self._rounding > _MOST_ROUNDING * self._range)[self._range > 0].any():
            return None
        return (
            f"its own rounding moves its scores by up to {self._rounding.max() / 2:.2g}, and they "
            f"span only {self._range.max():.2g}"
        )

    def rounding(self, distances: Floats) -> Floats:
        """Return how far the model's rounding may move the values of rows: (rows, labels).

        ``distances`` are from each row's score to the background's mean.
        """
        ranges = np.maximum(self._range, abs(distances))
        return np.where((self._rounding > NEGLIGIBLE * ranges) & (ranges > 0), self._rounding, 0.0)

    def agrees(self, outputs: Floats, answers: Floats) -> Masks:
        """Say for each row whether these outputs give the answer."""
        # The error bars allow for the rounding seen in the check, so no row may be off by more.
        ranges = np.maximum(self._range, abs(self.link.before(outputs) - self._typical))
        allowed = np.maximum(self._rounding, NEGLIGIBLE * ranges)
        is_near = self._differences(outputs, answers) <= allowed
        is_within_rounding: Masks = (is_near | (ranges == 0)).all(axis=1)
        return self._matches(self.link, outputs, answers) & is_within_rounding

    def leeway(self, outputs: Floats) -> Floats:
        """Return how far the model's own sums may be from each row of outputs: (rows, 1)."""
        size = abs(outputs).max(axis=1, keepdims=True) + self._usual_size
        return np.asarray((2e-5 if self._is_single else 1e-9) * size)

    def _differences(self, outputs: Floats, answers: Floats) -> Floats:
        """Return how far the model's own sums are from the terms', or 0 where that cannot show."""
        expected = self.link(outputs)
        differences: Floats = abs(expected - answers)
        if self.link.name == "identity":
            return differences
        if self.link.name == "exp":
            return differences / np.maximum(expected, np.finfo(float).tiny)
        slopes = expected * (1 - expected)
        return differences / np.where(slopes > _LEAST_SLOPE, slopes, np.inf)

    def _matches(self, link: Link, outputs: Floats, answers: Floats) -> Masks:
        """Allow for the rounding of sums before the link, and of the answer after it."""
        expected = link(outputs)
        if link.name == "identity":
            allowed = self.leeway(outputs)
        elif link.name == "exp":
            allowed = self.leeway(abs(outputs) + 1) * expected
        else:
            of_answer = 3e-7 if self._is_single else 1e-12
            allowed = self.leeway(abs(outputs) + 1) * expected * (1 - expected) + of_answer
        close = np.isfinite(expected) & (abs(expected - answers) <= allowed)
        return np.asarray(close.all(axis=1))


def _links(outputs: int, labels: int) -> Iterator[Link]:
    """Yield each link that could lead from so many outputs of the terms to so many labels."""
    if (outputs, labels) == (1, 2):
        against = np.array([[-1.0, 1.0]])
        yield Link("sigmoid", against)
        yield Link("sigmoid", -against)  # a statsmodels formula models the first class
        yield Link("identity", against, np.array([1.0, 0.0]))  # a forest's share of votes
        yield Link("identity", against)
        yield Link("identity", np.array([[0.0, 1.0]]))
        yield from (Link("probit", mix) for mix in (against, -against))
    elif outputs == labels:
        if labels == 2:  # a softmax of two
            yield Link("sigmoid", np.array([[1.0, -1.0], [-1.0, 1.0]]))
        yield from (Link(name, np.eye(labels)) for name in _FUNCTIONS)
