"""A fitted model read as a sum of trees or of linear terms, and helpers for reading one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.cubes import Features
from chunkwise.attribution.trees.bits import Bits
from chunkwise.attribution.trees.ensemble import Ensemble
from chunkwise.models.tabular.findings import Fallback
from chunkwise.models.tabular.libraries import library_of, package_of, wrapped_by

# A feature's source is the position of one input, or else one of these.
SEVERAL, CONSTANT = -1, -2


class NoStructure(Exception):
    """The model is not a sum of trees or linear terms, or not one that can be read exactly.

    ``reason`` completes "no closed form was used, because ...". It is noteworthy if the user would
    expect a closed form. ``scale`` is the one on which the model is a sum, if that much is known.
    """

    def __init__(
        self, reason: str, *, scale: str | None = None, is_noteworthy: bool = True
    ) -> None:
        super().__init__(reason)
        self.reason, self.scale, self.is_noteworthy = reason, scale, is_noteworthy


def unsupported(reason: str) -> NoStructure:
    """Return the refusal for a kind of model that is not expected to have a closed form."""
    return NoStructure(reason, is_noteworthy=False)


@dataclass(frozen=True)
class Linear:
    coefficients: Floats  # (features, outputs)
    intercept: Floats


class JointFeatures(Protocol):
    """Features of 0 or 1 that an estimator itself makes from several of its inputs."""

    # For each such feature, numbered as in ``Structure.features``: its distinct inputs' positions.
    inputs: Mapping[int, tuple[int, ...]]

    def cells(self, given: Any) -> NDArray[Any]:
        """Return all that these features read of what predict takes: (rows, ...)."""

    def against(
        self, background: NDArray[Any], mixtures: Sequence[tuple[int, tuple[int, ...]]]
    ) -> Callable[[NDArray[Any]], Bits]:
        """Prepare to mix rows with the background's ``cells``.

        A mixture is a feature, and those of its inputs that are kept from the explained row. The
        function, which is safe on many threads, takes one row's cells. It returns the background
        rows with which each mixture's feature is 0: (mixtures, words).
        """


@dataclass(frozen=True)
class Structure:
    """A model's terms, which add up to its outputs before any link, such as a sigmoid."""

    terms: Ensemble | Linear
    features: Callable[[Any], Features]  # from what the model's own predict takes
    sources: Indices  # for each feature, the one input of the last estimator that it is made from
    is_single: bool = False  # the library adds up in single precision
    steps: tuple[Any, ...] = ()  # of a pipeline, which come before the last estimator
    joint: JointFeatures | None = None
    # The inputs of each feature whose source is SEVERAL, unless it is one of the joint ones.
    several: Mapping[int, tuple[int, ...]] = field(default_factory=dict)


def structure_of(estimator: Any, width: int) -> Structure:
    """Read a model of ``width`` inputs, through its wrappers and pipelines.

    Only a library's own classes are read, since a user's subclass may predict differently.
    """
    kind, library = type(estimator), library_of(estimator)
    if library is None:
        raise unsupported("it is not a model of a library whose trees or terms can be read")
    if package_of(kind) != library.package:
        raise unsupported(f"{kind.__name__} is not one of {library.name}'s own classes")
    if is_patched(estimator):
        raise unsupported(f"a method of this {kind.__name__} has been replaced")
    if (inner := wrapped_by(estimator)) is not None:
        return structure_of(inner, width)
    if library.package == "sklearn" and kind.__name__ == "Pipeline":
        *before, last = (step for _, step in estimator.steps if not is_skipped(step))
        return behind_steps(before, structure_of(last, getattr(last, "n_features_in_", width)))
    structure: Structure = library.module().structure(estimator, width)
    return structure


def behind_steps(before: Sequence[Any], inner: Structure) -> Structure:
    usual: list[object] = []  # the columns that the steps made of the first rows

    def features(given: Any) -> Any:
        for step in before:
            given = step.transform(given)
        # Terms read their inputs by position, and a step such as get_dummies may move those.
        columns = list(given.columns) if hasattr(given, "columns") else np.shape(given)[1:]
        usual[:] = usual or [columns]
        if columns != usual[0]:
            raise Fallback("failed check")
        return inner.features(given)

    return replace(inner, features=features, steps=(*before, *inner.steps))


def is_skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def is_patched(estimator: Any) -> bool:
    """Say whether a method was replaced on the object itself, so that its type proves nothing."""
    kind, attributes = type(estimator), getattr(estimator, "__dict__", {})
    return any(
        callable(value) and callable(getattr(kind, name, None))
        for name, value in attributes.items()
    )


def set_bits(words: Any) -> Indices:
    """Return the members of a set that is stored as a bitmap of 32-bit words."""
    octets = np.ascontiguousarray(words, "<u4").view(np.uint8)
    return np.flatnonzero(np.unpackbits(octets, bitorder="little"))
