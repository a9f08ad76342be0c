"""What every row explained against one background has in common, prepared once."""

from collections.abc import Collection, Hashable, Iterable
from copy import copy, deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd

from chunkwise.errors import check_whole, listed
from chunkwise.explainers.rows.closed_form import ClosedForm, closed_form
from chunkwise.explainers.rows.decisions import DIRECTIONS, Rule, check_rule
from chunkwise.explainers.rows.errors import PARTS_OF_SAMPLE
from chunkwise.explainers.rows.fallback import Finding
from chunkwise.explainers.rows.text_columns import text_columns
from chunkwise.explanation.settings import Settings
from chunkwise.files.groups import GivenGroups, read_wording, restricted
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.decomposition import FAILED_CHECK, decomposed, no_closed_form_note
from chunkwise.models.tabular.imputation import BoundModel, as_frame
from chunkwise.models.tabular.reader import RowReader
from chunkwise.models.tabular.structure import NoStructure

_MOST_MIXTURES_UNSAMPLED = 250_000  # for one row, by a model that might have had a closed form
CERTAIN = (
    "Values are on the probability scale, because the model gives some probabilities of 0 or 1, or "
    "very nearly, and those have no usable log-odds."
)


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
        as_typed: Collection[Hashable] = (),
    ) -> None:
        check_rule(cutoff, adverse)
        self.given, self.cutoff, self.adverse = model, cutoff, adverse
        self.refine = None if refine is None else check_whole("refine", refine, 0)
        self.settings = replace(settings, refine=self.refine or 0)
        modelled = BoundModel.of(model, background, groups, "background")
        self.text_columns = text_columns(text, modelled.table)
        self.reader = reader = RowReader(
            modelled.model, modelled.table, as_typed, self.text_columns
        )
        if reader.notes:  # it has respelt the background, so fewer of its categories are unseen
            before, after = map(modelled.model.unseen, (modelled.table, reader.background))
            notes = (*(it for it in modelled.notes if it not in before), *reader.notes, *after)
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
        self.available = len(modelled.table) if self.groups else 1
        self._most = check_whole("sample", sample, min(self.available, 2 * PARTS_OF_SAMPLE))
        self._is_sample_stated = not isinstance(sample, _Unstated)
        self._draw_background()

        self.findings: tuple[Finding, ...] = ()
        self.closed: ClosedForm | None = None
        self._stated_scale = settings.scale
        wants_sample = self.is_sampled and self._is_sample_stated
        is_open = not (wants_sample or self.text_columns or settings.estimator == "kernel")
        if is_open and settings.versus is None:
            self._try_closed_form()
        elif settings.scale is None and settings.versus is None and self._adds_probabilities():
            self.settings = replace(self.settings, scale="probability")

    def after(self, *findings: Finding) -> "RowExplainer":
        """Return a copy that explains every row as these findings about the model require."""
        later = copy(self)
        later.findings = tuple(dict.fromkeys([*self.findings, *findings]))
        later.notes, new = list(self.notes), set(findings) - set(self.findings)
        if later.closed and new & {"failed check", "noisy"}:
            later._do_without_closed_form(FAILED_CHECK, later.closed.scale)
        if "certain" in new:
            later.settings = replace(later.settings, scale="probability")
            later.notes.append(CERTAIN)
        return later

    def rule(self, outputs: Outputs) -> Rule | None:
        """Return the lender's rule, if there is one, given any answer of the model's."""
        return None if self.adverse is None else Rule.of(self.cutoff, self.adverse, outputs)

    def generator(self) -> np.random.Generator:
        """Return random numbers for one row, which go on from those that drew the sample."""
        return deepcopy(self._rng)

    def _draw_background(self) -> None:
        self.rows = self.modelled.table.head(self.available)
        self._rng = np.random.default_rng(self.settings.seed)
        self.is_sampled = self.available > self._most
        if self.is_sampled:
            self.rows = self.rows.take(self._rng.choice(self.available, self._most, replace=False))
        self.parts = PARTS_OF_SAMPLE if self.is_sampled else 1

    def _try_closed_form(self) -> None:
        """A scale that is not stated is that of the model's closed form."""
        model, table = self.modelled.model, self.modelled.table
        try:
            self.closed = closed = closed_form(model, table, self.groups, self._stated_scale)
        except NoStructure as refusal:
            if refusal.args:
                self._do_without_closed_form(str(refusal), refusal.scale)
        else:
            self.settings = replace(self.settings, scale=closed.scale)

    def _adds_probabilities(self) -> bool:
        """A forest keeps the scale of its closed form when the user asks for another route."""
        try:
            parts = decomposed(self.modelled.model, self.rows, self.modelled.chunks)
        except NoStructure:
            return False
        return "probability" in parts.additive_scales

    def _do_without_closed_form(self, reason: str, scale: str | None) -> None:
        """Keep what can be kept of it: a forest's scale, and the whole background if affordable."""
        self.closed = None
        self.notes.append(no_closed_form_note(reason))
        kept = self._stated_scale or ("probability" if scale == "probability" else None)
        self.settings = replace(self.settings, scale=kept)
        if self.available << len(self.groups) <= _MOST_MIXTURES_UNSAMPLED:
            self._most = self.available
            self._draw_background()

    def _note_grouped_text(self) -> None:
        chunks = self.modelled.chunks.values()
        shared = {column for members in chunks if len(members) > 1 for column in members}
        if taken := [column for column in self.text_columns if column in shared]:
            self.notes.append(f"Explained as text, and not within a group: {listed(taken)}.")
