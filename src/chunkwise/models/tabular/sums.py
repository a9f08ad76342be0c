"""One sum of trees or linear terms, with the columns that its features are made from."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.cubes import Cubes, Features, Rows, distinct_sets, players_in_each
from chunkwise.attribution.linear import LinearGame
from chunkwise.attribution.trees.bits import Bits
from chunkwise.attribution.trees.game import TreeGame
from chunkwise.errors import ModelError, describe
from chunkwise.models.tabular.declaration import Declaration
from chunkwise.models.tabular.findings import Fallback
from chunkwise.models.tabular.imputation import beneath, mixed_rows
from chunkwise.models.tabular.model import TableModel
from chunkwise.models.tabular.structure import Linear, Structure

_OTHER_ROWS = 64  # of the table, that join a batch to show whether a step looks across rows
MOST_PLAYERS_OF_A_FEATURE = 8  # it has a version for each subset of them
_MOST_BYTES = 2**28  # of what a game holds for one row's mixtures
_MANY_OUTPUTS = 16  # of linear terms, as when a stack passes its inputs on
_STEPPED_AGAIN, _ROWS_AROUND = 256, 512  # of a batch of mixtures, and of the background


class Sum:
    """A model's structure, or one of its members', bound to a table of the model's columns.

    Attributes:
        sources: The columns that each feature may be made from: (features, columns).
        unknown_steps: The steps of a pipeline that could not be followed, and got several columns.
    """

    def __init__(
        self,
        model: TableModel,
        table: pd.DataFrame,
        structure: Structure,
        declaration: Declaration | None,
    ) -> None:
        self.model, self.table, self.structure = model, table, structure
        self.terms, self.table_features = structure.terms, self.features(table)
        several = {**structure.several, **(structure.joint.inputs if structure.joint else {})}
        most = max([structure.sources.max(initial=0), *map(max, several.values())])
        inputs = np.arange(most + 1)
        self.may_look_across_rows, self.unknown_steps = False, list[str]()
        if structure.steps:
            from chunkwise.models.tabular.pipelines import Trace  # which imports scikit-learn

            trace = Trace(structure.steps, model.columns, declaration, model.as_given(table))
            self.may_look_across_rows, self.unknown_steps = trace.has_unknown_steps, trace.unknown
            self.sources_of_inputs: Masks = trace.of(inputs)
        else:
            self.sources_of_inputs = inputs[:, None] == np.arange(len(model.columns))
        is_single = structure.sources >= 0
        self.sources: Masks = self.sources_of_inputs[structure.sources.clip(0)] & is_single[:, None]
        for feature, own in several.items():
            self.sources[feature] = self.sources_of_inputs[list(own)].any(axis=0)

    @property
    def leaves(self) -> int:
        return 0 if isinstance(self.terms, Linear) else len(self.terms.leaves)

    @property
    def usual_size(self) -> float:
        """The size of a term."""
        largest = 0.0 if isinstance(self.terms, Linear) else abs(self.terms.value).max()
        return float(largest + abs(self.terms.intercept).max())

    def features(self, rows: pd.DataFrame) -> Features:
        """``rows`` have just the model's columns."""
        features = self.structure.features(self.model.as_given(rows))
        if features.shape[0] != len(rows):
            raise ModelError(f"The model's steps made {features.shape[0]:,} rows of {len(rows):,}.")
        return features

    def outputs(self, features: Features) -> Floats:
        if isinstance(self.terms, Linear):
            return np.asarray(features @ self.terms.coefficients + self.terms.intercept)
        return self.terms.outputs(self.terms.bins(features))

    def outputs_to_check(self, rows: pd.DataFrame) -> Floats:
        """If a step may look across rows, this puts them in another batch than the model did."""
        if not self.may_look_across_rows:
            return self.outputs(self.features(rows))
        others = self.table.head(_OTHER_ROWS)
        return self.outputs(self.features(beneath(others, rows)))[len(others) :]

    def passes_of_steps(self, player_of: Indices) -> float:
        """Return how often the pipeline runs over the background, for one row and these players."""
        players = players_in_each(self.sources, player_of)
        if players.max(initial=0) > MOST_PLAYERS_OF_A_FEATURE:
            return np.inf
        spanning = np.flatnonzero(players > 1).tolist()
        if (joint := self.structure.joint) and set(spanning) <= joint.inputs.keys():
            inputs = sorted({each for feature in spanning for each in joint.inputs[feature]})
            if (players_in_each(self.sources_of_inputs[inputs], player_of) <= 1).all():
                return 0
        return len(Cubes(distinct_sets(self.sources[spanning])[0], player_of).mixtures)

    def has_room_for_versions(self, player_of: Indices, size: int, most: float = np.inf) -> bool:
        """Say whether the walk can hold one row's mixed versions, ``most`` for a feature.

        Each has a set of the background's ``size`` rows for every test of its feature.
        """
        if isinstance(self.terms, Linear):
            return True
        players = players_in_each(self.sources, player_of).clip(1, 64)
        sets = np.minimum(2.0**players - 2, most) @ np.diff(self.terms.test_starts)
        return bool(sets * max(size, 1024) / 8 <= _MOST_BYTES)


class SumGame:
    """A sum's games against some background rows, whose ``game`` takes what ``rows`` returns."""

    def __init__(self, terms: Sum, background: pd.DataFrame, group_of: Indices) -> None:
        self._sum, self._background, self._group_of = terms, background, group_of
        is_whole = background is terms.table
        self.features = terms.table_features if is_whole else terms.features(background)
        self._usual_oddities = _oddities(self.features).any(axis=1)
        self._splitters = WeakKeyDictionary[Cubes, Callable[[Any], Bits] | None]()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_splitters": None}  # weak references cannot be pickled

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _splitters=WeakKeyDictionary())

    @cached_property
    def game(self) -> LinearGame | TreeGame:
        terms, played = self._sum.terms, (self.features, self._sum.sources, self._group_of)
        if isinstance(terms, Linear):
            return LinearGame(terms.coefficients, terms.intercept, *played)
        return TreeGame(terms, *played)

    def outputs_of_mixtures(self, rows: Rows, kept: Masks) -> Iterator[Floats]:
        """Yield each row's outputs with these sets of columns kept: (sets, background, outputs)."""
        if self._has_room_to_play(kept):
            return self.game.scores(rows, kept, each=True)
        outputs = map(self._sum.outputs, rows.mixed(kept))
        return (np.array(list(islice(outputs, len(kept)))) for _ in range(len(rows)))

    def _has_room_to_play(self, kept: Masks) -> bool:
        terms, size = self._sum.terms, len(self._background)
        if isinstance(terms, Linear):  # whose game holds every term's every output
            is_wide = len(terms.intercept) > _MANY_OUTPUTS
            return not is_wide or size * terms.coefficients.nbytes <= _MOST_BYTES
        return self._sum.has_room_for_versions(distinct_sets(kept.T)[1], size, len(kept))

    def rows(self, rows: pd.DataFrame, features: Features | None = None) -> Rows:
        features = self._sum.features(rows) if features is None else features
        return Rows(features, partial(self._mixed, rows), partial(self._mixed_splits, rows))

    def _mixed(self, rows: pd.DataFrame, kept: Masks) -> Iterator[Features]:
        """Run the pipeline's steps on as many whole mixtures at a time as the model takes."""
        size, table = len(self._background), beneath(self._background, rows)

        def sources_of(numbers: Indices) -> dict[Any, Indices]:
            mixtures = np.arange(numbers[0] // size, numbers[-1] // size + 1)
            own, others = size + mixtures[:, None] // len(kept), np.arange(size)
            is_kept = kept[mixtures % len(kept)].T
            alike = {it.tobytes(): np.where(it[:, None], own, others).ravel() for it in is_kept}
            return {name: alike[it.tobytes()] for name, it in zip(table, is_kept, strict=True)}

        at_once = max(self._sum.model.batch_size // size, 1) * size
        for _, mixtures in mixed_rows(table, len(rows) * len(kept) * size, sources_of, at_once):
            features = self._features_of_mixtures(mixtures)
            yield from (features[start : start + size] for start in range(0, len(mixtures), size))

    def _features_of_mixtures(self, mixtures: pd.DataFrame) -> Features:
        """Where the model itself has no answer, such as for x ÷ 0, the terms must give none."""
        model = self._sum.model
        try:
            features = self._sum.features(mixtures)
        except Fallback:
            raise
        except Exception as error:  # of the user's own step
            model.predict(mixtures.head(model.batch_size))  # which words it as for any model
            raise ModelError(f"A step failed on mixed rows with {describe(error)}.") from error
        oddities = _oddities(features)
        is_new = oddities.any(axis=1) & ~self._usual_oddities
        if is_new.any():
            model.predict(mixtures.take(np.unique(oddities.argmax(axis=1)[is_new])))
        if self._sum.may_look_across_rows:
            self._check_steadiness(mixtures, features)
        return features

    def _check_steadiness(self, mixtures: pd.DataFrame, features: Features) -> None:
        """Put some mixtures through the steps again, among many of the background's rows.

        A kept column is the same in all of a coalition's mixtures. So a step that fills gaps with
        the batch's median, say, may pass every check on real rows and still go wrong here.
        """
        terms, count = self._sum, min(len(mixtures), _STEPPED_AGAIN)
        some = np.random.default_rng(0).choice(len(mixtures), count, replace=False)
        around = self._background.take(np.arange(_ROWS_AROUND) % len(self._background))
        again = terms.features(beneath(around, mixtures.take(some)))[_ROWS_AROUND:]
        first, second = terms.outputs(features[some]), terms.outputs(again)
        # A step in single precision may round differently in another batch.
        if (abs(first - second) > 1e-5 * (abs(first).max() + terms.usual_size)).any():
            raise Fallback("noisy")

    def _mixed_splits(self, rows: pd.DataFrame, cubes: Cubes) -> Iterator[Bits] | None:
        if self._sum.structure.joint is None:
            return None
        if cubes not in self._splitters:
            self._splitters[cubes] = self._splitter(cubes)
        splitter = self._splitters[cubes]
        return None if splitter is None else map(splitter, self._joint_cells(rows))

    def _splitter(self, cubes: Cubes) -> Callable[[Any], Bits] | None:
        """The library's own way serves if each input that it reads is wholly kept or hidden."""
        joint, sources = self._sum.structure.joint, self._sum.sources_of_inputs
        assert joint is not None
        has_kept, has_hidden = (
            (it @ sources.T).tolist() for it in (cubes.mixtures, ~cubes.mixtures)
        )
        wanted = []
        for feature, at in zip(cubes.feature_of.tolist(), cubes.mixture_of.tolist(), strict=True):
            kept = tuple(each for each in joint.inputs.get(feature, ()) if has_kept[at][each])
            if not kept or any(has_hidden[at][each] for each in kept):
                return None
            wanted.append((feature, kept))
        return joint.against(self._joint_cells(self._background), wanted)

    def _joint_cells(self, rows: pd.DataFrame) -> Any:
        structure, given = self._sum.structure, self._sum.model.as_given(rows)
        assert structure.joint is not None
        for step in structure.steps:
            given = step.transform(given)
        return structure.joint.cells(given)


def _oddities(features: Features) -> Masks:
    """Mark the cells that are NaN, and then those that are infinite: (2, rows, features)."""
    if issparse(features):  # a row's sum is odd if any of its cells is
        features = np.asarray(features.sum(axis=1)).reshape(-1, 1)
    return np.array([np.isnan(features), np.isinf(features)])
