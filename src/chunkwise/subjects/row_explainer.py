"""What every row explained against one background has in common, prepared once."""

from collections.abc import Collection, Hashable, Iterable
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd

from chunkwise.attribution.game import Floats
from chunkwise.errors import check_whole, listed
from chunkwise.explanation.settings import Settings
from chunkwise.models.outputs import Outputs
from chunkwise.subjects.mixed import text_columns
from chunkwise.tables.closed_form import ClosedForm, closed_form
from chunkwise.tables.decisions import DIRECTIONS, Rule, check_rule
from chunkwise.tables.groups import GivenGroups, read_wording, restricted
from chunkwise.tables.imputation import Modelled, as_frame
from chunkwise.tables.reader import RowReader

PARTS_OF_SAMPLE = 20
_STUDENT = (2.093 / 1.96) ** 2  # since the sample's variance is itself estimated from 20 parts


class _Unstated(int):
    """This default can be told from the same number when a caller states it."""


USUAL_SAMPLE: int = _Unstated(1000)


class RowExplainer:
    """It holds the model, the background, the groups and the rule.

    Making one calls the model only to check a closed form, or to learn CatBoost's categories.
    """

    def __init__(
        self,
        model: object,
        background: object,
        groups: GivenGroups,
        settings: Settings,
        *,
        sample: int = USUAL_SAMPLE,
        cutoff: float | None = None,
        adverse: object = None,
        text: Iterable[Hashable] | str | None = None,
        refine: int | None = None,
        additive: bool = False,
        as_typed: Collection[Hashable] = (),
    ) -> None:
        """With ``additive``, a scale that is not stated is that of the model's closed form."""
        check_rule(cutoff, adverse)
        self.given, self.cutoff, self.adverse = model, cutoff, adverse
        self.refine = None if refine is None else check_whole("refine", refine, 0)
        self.settings = replace(settings, refine=self.refine or 0)
        modelled = Modelled.of(model, background, groups, "background")
        self.text_columns = text_columns(text, modelled.table)
        self.reader = reader = RowReader(
            modelled.model, modelled.table, as_typed, self.text_columns
        )
        if reader.notes:  # it has respelt the background, so fewer of its categories are unseen
            before, now = map(modelled.model.unseen, (modelled.table, reader.background))
            notes = (*(it for it in modelled.notes if it not in before), *reader.notes, *now)
            modelled = replace(modelled, table=reader.background, notes=notes)
        self.modelled = modelled
        self.every_column: pd.Index = as_frame(background, "background").columns
        self.wording, self.notes = read_wording(groups), list(modelled.notes)
        is_a_score = str(adverse) in DIRECTIONS and modelled.model.is_read_unasked
        if settings.scale == "score" or (settings.scale is None and is_a_score):
            modelled.model.take_as_scores()

        self.groups = restricted(modelled.chunks, set(modelled.table) - set(self.text_columns))
        self._note_grouped_text()

        # Hidden text is cut and not replaced, so with no other column one row is all it takes.
        self.rows = modelled.table if self.groups else modelled.table.head(1)
        self.available, self._rng = len(self.rows), np.random.default_rng(settings.seed)
        most = check_whole("sample", sample, min(self.available, 2 * PARTS_OF_SAMPLE))
        self.is_sampled = self.available > most
        if self.is_sampled:
            self.rows = self.rows.take(self._rng.choice(self.available, most, replace=False))
        self.parts = PARTS_OF_SAMPLE if self.is_sampled else 1

        wants_sample = self.is_sampled and not isinstance(sample, _Unstated)
        is_open = not (wants_sample or self.text_columns or settings.estimator == "kernel")
        is_open = is_open and settings.versus is None
        self.closed = self._closed_form(additive) if is_open else None

    def rule(self, outputs: Outputs) -> Rule | None:
        """Return the lender's rule, if there is one, given any answer of the model's."""
        return None if self.adverse is None else Rule.of(self.cutoff, self.adverse, outputs)

    def generator(self) -> np.random.Generator:
        """Return random numbers for one row, which go on from those that drew the sample."""
        return deepcopy(self._rng)

    def _closed_form(self, additive: bool) -> ClosedForm | None:
        modelled, scale = self.modelled, self.settings.scale
        closed = closed_form(modelled.model, modelled.table, self.groups, scale)
        if closed is None or scale is not None or closed.scale in ("log-odds", "score"):
            return closed
        if additive:
            self.settings = replace(self.settings, scale=closed.scale)
            return closed
        self.notes.append(
            f'This model has a closed form with scale="{closed.scale}", which is exact over the '
            "whole background and faster."
        )
        return None

    def _note_grouped_text(self) -> None:
        chunks = self.modelled.chunks.values()
        shared = {column for members in chunks if len(members) > 1 for column in members}
        if taken := [column for column in self.text_columns if column in shared]:
            self.notes.append(f"Explained as text, and not within a group: {listed(taken)}.")


def sampling_variance(by_part: Floats, used: int, available: int) -> Floats:
    """Return what sampling the background adds to values, from each part's: (parts, ...)."""
    spread: Floats = by_part.var(axis=0, ddof=1)
    return _STUDENT * spread / len(by_part) * (1 - used / available)
