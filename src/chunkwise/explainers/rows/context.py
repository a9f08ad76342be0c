"""What all rows that are explained against one background share, prepared once."""

from collections.abc import Collection, Hashable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any

import pandas as pd

from chunkwise.errors import InputError, ModelError, brief, check_whole, find_name, listed
from chunkwise.explainers.rows.background import PARTS_OF_SAMPLE, BackgroundSample
from chunkwise.explainers.rows.closed_form import FEW_PASSES, ClosedForm, closed_form
from chunkwise.explainers.rows.decisions import DIRECTIONS, Rule
from chunkwise.explainers.rows.hashes import column_hashes
from chunkwise.explainers.rows.layout import text_columns
from chunkwise.explainers.rows.mixtures import MixturesFromTerms
from chunkwise.explainers.rows.options import RowOptions
from chunkwise.explainers.rows.reference import reference_rows
from chunkwise.explainers.rows.rounding import MOST_CLIPPING
from chunkwise.explainers.rows.wording import ColumnWording
from chunkwise.explanation.shortcuts import CLOSED_FORM
from chunkwise.files.groups import GivenGroups, read_entries, restricted
from chunkwise.models.load import load_for_tables
from chunkwise.models.masker import ShortcutUse
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.declaration import Declaration
from chunkwise.models.tabular.decomposition import decomposed, no_closed_form_note
from chunkwise.models.tabular.findings import Fallback, Finding
from chunkwise.models.tabular.imputation import BoundModel, as_frame, group_numbers
from chunkwise.models.tabular.links import FAILED_CHECK
from chunkwise.models.tabular.reader import RowReader
from chunkwise.models.tabular.structure import NoStructure
from chunkwise.notes import Note

_USUAL_SAMPLE, _USUAL_CALLS = 1000, 256
_MOST_MIXTURES_UNSAMPLED = 250_000  # for one row, by a model that might have had a closed form
_MOST_CHEAP_MIXTURES, _MOST_CHEAP_LEAVES = 1_000_000, 100_000  # by terms: well under a second
_TERMS = "terms"
_ON_PROBABILITY_SCALE = Note(
    "probability-scale",
    "Values are on the probability scale, because the model gives some probabilities of 0 or 1, or "
    "very nearly, and those have no usable log-odds.",
)
_READ_AS_PROBABILITY = Note(
    "read-as-probability",
    "The model returns one number per row, which was read as the probability of the label 1, so "
    "the label 0 has the opposite signs. If the number is an amount or a share, such as a loss, "
    'give `scale="score"`.',
)


def _by_column(entries: dict[str, dict[str, Any]], key: str) -> dict[str, Any]:
    return {name: it for entry in entries.values() for name, it in entry.get(key, {}).items()}


def _note_on_unknown(steps: list[str]) -> Note:
    text = (
        f"A step of the pipeline could not be followed ({'; '.join(dict.fromkeys(steps))}), so it "
        "was run on mixed rows. To skip that, name each new feature's columns in `sources=`."
    )
    return Note("step-not-followed", text)


def protected_among(
    names: Collection[str], given: Iterable[Hashable], read: Iterable[Hashable]
) -> tuple[tuple[str, ...], list[Note]]:
    """Return the protected columns that the model reads, and a note on any that it does not."""
    columns, known = list(map(str, given)), set(map(str, read))
    found = dict.fromkeys(find_name("protected column", name, columns) for name in names)
    if not (unread := [name for name in found if name not in known]):
        return tuple(found), []
    text = (
        f"Protected, but not read by the model, and so with no effect to mark: {listed(unread)}. "
        "Other columns may stand in for such a column, which is not measured."
    )
    return tuple(name for name in found if name in known), [Note("protected-not-read", text)]


class RowContext:
    """A model bound to its background, groups and options. Explaining a row never changes it.

    Making one calls the model only to check a closed form, to learn CatBoost's categories, or to
    choose the rows of a ``reference``.

    Attributes:
        groups: Each group's columns, without the text columns.
        wording: Each group's general wording, if it has one; and ``codes`` likewise.
        when: The wording by condition of each column that has any.
        protected: The group of each protected column that the model reads.
        reader: What reads rows, as the whole background shows their columns to be.
        background: The rows to compare with, which are only those of any ``reference``.
        levels_of_all: With a ``reference``, a summary of the model's answers on every given row.
        settings: The engine's settings. Its scale is None until something settles it.
        closed: The model's closed form, if it is in use.
        terms: What answers for mixed rows in place of the model, if there is no closed form.
    """

    def __init__(
        self,
        model: object,
        background: object,
        groups: GivenGroups,
        options: RowOptions,
        as_typed: Collection[Hashable] = (),
    ) -> None:
        self.given_model, self.options, self.settings = model, options, options.as_settings()
        loaded = load_for_tables(model, options.scale, options.adverse)
        bound = BoundModel.of(loaded, background, groups, "background")
        self.model, self.provenance = bound.model, loaded.provenance
        self.given_columns: pd.Index = as_frame(background, "background").columns
        self.text_columns = text_columns(options.text, bound.table)
        self._groups_with_text = bound.chunks
        self.groups = restricted(bound.chunks, set(bound.table) - set(self.text_columns))
        players = self.groups | {str(column): [column] for column in self.text_columns}
        entries = read_entries(groups, players)
        self.wording = {name: it["wording"] for name, it in entries.items() if "wording" in it}
        self.codes = {name: it["code"] for name, it in entries.items() if "code" in it}
        self.vary = _by_column(entries, "vary")
        protected, unread = protected_among(
            options.protected or (), self.given_columns, bound.table
        )
        group_of = {str(column): name for name, members in players.items() for column in members}
        self.protected = {column: group_of[column] for column in protected}

        # The copy keeps later changes to the caller's table out of the results.
        self.reader = RowReader(self.model, bound.table.copy(), as_typed, self.text_columns)
        self.notes = (*self._notes_on_background(bound), *self._notes_on_grouped_text(), *unread)

        is_a_score = str(options.adverse) in DIRECTIONS and self.model.assumes_probabilities
        if options.scale == "score" or (options.scale is None and is_a_score):
            self.model.take_as_scores()

        self.given_rows = self.reader.background
        self.levels_of_all: tuple[float, ...] = ()
        full = self._compared_with()
        self.when = self._worded_columns(read_entries(groups, bound.chunks), full)
        # Hidden text is cut and not replaced, so with no other column one row is all it takes.
        available = len(full) if self.groups else 1
        most = _USUAL_SAMPLE if options.sample is None else options.sample
        most = check_whole("sample", most, min(available, 2 * PARTS_OF_SAMPLE))
        self.background = BackgroundSample.of(full, available, most, options.seed)

        self.findings: tuple[Finding, ...] = ()
        self.closed: ClosedForm | None = None
        self.terms: MixturesFromTerms | None = None
        self.has_cheap_mixtures = False
        self._choose_route()

    @property
    def route(self) -> str:
        return CLOSED_FORM if self.closed else _TERMS if self.terms else "model"

    @property
    def reads_model(self) -> bool:
        """Whether anything that was read from the model's weights stands in for it."""
        return self.closed is not None or self.terms is not None

    @property
    def shortcut(self) -> ShortcutUse:
        return ShortcutUse(CLOSED_FORM, self.closed is not None, self._why_not_closed)

    @property
    def shortcuts(self) -> tuple[ShortcutUse, ...]:
        return (self.shortcut, ShortcutUse(_TERMS, True)) if self.terms else (self.shortcut,)

    def background_hashes(self) -> dict[str, int]:
        """Return the ``column_hashes`` of the whole background, as it was given."""
        return column_hashes(self.given_rows)

    def after(self, *findings: Finding) -> "RowContext":
        """Return a copy that explains every row as these findings about the model require."""
        later, new = copy(self), set(findings) - set(self.findings)
        later.findings = tuple(dict.fromkeys([*self.findings, *findings]))
        if self.reads_model and new & {"failed check", "noisy"}:
            later._call_the_model(FAILED_CHECK)
        if "certain" in new:
            if self.options.min_value:  # which would otherwise mean log-odds for some rows only
                raise InputError(
                    "The model gives some probabilities of 0 or 1, which have no log-odds, so "
                    f"`min_value=` of {self.options.min_value:g} has no one meaning. Give "
                    '`scale="probability"`, and a size on that scale, such as 0.01.'
                )
            later.settings = replace(later.settings, scale="probability")
            later.notes += (_ON_PROBABILITY_SCALE,)
        return later

    @property
    def rests_on_weights(self) -> bool:
        """Whether it would be out of date if the model were refitted."""
        return self.reads_model or self.options.reference is not None

    def check_refit(self) -> None:
        """Refuse a changed model, if the earlier one chose the rows to compare with."""
        if self.options.reference:
            raise ModelError(
                "The model has changed since its decisions chose the rows of `reference=`; make a "
                "new explainer."
            )

    def wording_needs_column(self, group: str, has_gap: Any) -> Any:
        """Say whether a group's wording depends on its main column, for one row or for many."""
        if any(str(column) in self.when for column in self.groups.get(group, ())):
            return True
        return group in self.wording and has_gap

    def groups_around_protected(self) -> list[int]:
        """Return the groups that must be opened to find a protected column's own effect."""
        holding, groups = set(self.protected.values()), enumerate(self.groups.items())
        return [at for at, (name, members) in groups if name in holding and len(members) > 1]

    def opening(self, refine: int | None) -> "RowContext":
        """Return a copy that opens so many groups at once."""
        later = copy(self)
        later.options = replace(self.options, refine=refine)
        later.settings = replace(self.settings, refine=refine or 0)
        return later

    def on_scale(self, scale: str) -> "RowContext":
        """Return a copy that keeps to this scale, whatever the model answers."""
        later = copy(self)
        later.settings = replace(self.settings, scale=scale)
        return later

    def check_closed_form(self, rows: pd.DataFrame, answers: Outputs) -> None:
        """Fall back on calling the model unless its terms give these answers of its."""
        if (read := self.closed or self.terms) and not read.agrees(rows, answers).all():
            raise Fallback("failed check")

    def check_scale(self, scale: str, clipping: float) -> None:
        """Fall back on probabilities if the floor would decide log-odds that nobody asked for."""
        if scale == "log-odds" and self.settings.scale is None and clipping > MOST_CLIPPING:
            raise Fallback("certain")

    def rule(self, outputs: Outputs) -> Rule | None:
        """Return the decision rule, if there is one, given any answer of the model's."""
        cutoff, adverse = self.options.cutoff, self.options.adverse
        return None if adverse is None else Rule.of(cutoff, adverse, outputs)

    def notes_on_method(self, outputs: Outputs) -> list[Note]:
        """Return notes on how answers like these were read, and on any sample."""
        notes, background = [], self.background
        if self.model.assumes_probabilities and outputs.was_one_number:
            notes.append(_READ_AS_PROBABILITY)
        if background.is_sampled:
            text = (
                f"The background is {len(background.rows):,} of the {background.available:,} rows "
                "given, drawn at random. The intervals allow for that; raise `sample=` to narrow "
                "them."
            )
            notes.append(Note("sampled-background", text))
        return notes

    def _compared_with(self) -> pd.DataFrame:
        if self.options.reference is None:
            return self.given_rows
        rows, note, self.levels_of_all = reference_rows(self.model, self.given_rows, self.options)
        self.notes = (note, *self.notes)
        return rows

    def _worded_columns(
        self, entries: dict[str, dict[str, Any]], rows: pd.DataFrame
    ) -> dict[str, ColumnWording]:
        stated, when = _by_column(entries, "when"), {}
        for column in (it for it in rows if str(it) in stated):
            if column in self.text_columns:
                raise InputError(
                    f"{brief(column)} is explained by its sentences, so it cannot have wording by "
                    "condition; take it out of its group's when."
                )
            type, cells = self.reader.types[column], self.given_rows[column]
            when[str(column)] = ColumnWording.of(stated[str(column)], type, cells, rows[column])
        return when

    def _notes_on_background(self, bound: BoundModel) -> tuple[Note, ...]:
        if not self.reader.notes:
            return bound.notes
        # The reader has respelt the background, so fewer of its categories are unseen.
        outdated = self.model.unseen(bound.table)
        still_true = (note for note in bound.notes if note not in outdated)
        return (*still_true, *self.reader.notes, *self.model.unseen(self.reader.background))

    def _notes_on_grouped_text(self) -> list[Note]:
        groups = self._groups_with_text.values()
        grouped = {column for members in groups if len(members) > 1 for column in members}
        taken = [column for column in self.text_columns if column in grouped]
        if not taken:
            return []
        text = f"Explained as text, and not within a group: {listed(taken)}."
        return [Note("text-out-of-group", text)]

    def _choose_route(self) -> None:
        """Use the closed form if possible, or else the terms on mixed rows, or else the model.

        By default the scale is the closed form's, whichever is used.
        """
        options, declined = self.options, self._reason_not_to_try_closed_form()
        self._why_not_closed = declined
        sources = options.sources
        declaration = None if sources is None else Declaration(sources, self.model.columns)
        is_scale_open = options.scale is None and options.versus is None
        if self.text_columns and not is_scale_open:
            return
        table = self.background.drawn if declined else self.background.full
        try:
            parts = decomposed(self.model, table, declaration)
        except NoStructure as refusal:
            self._why_not_closed = declined or refusal.reason
            if refusal.is_noteworthy and not declined:
                self._call_the_model(refusal.reason)
            return
        if "probability" in parts.additive_scales and is_scale_open:
            self.settings = replace(self.settings, scale="probability")
        if self.text_columns:
            return
        if declaration:
            self.notes += tuple(declaration.conclude())
        group_of = group_numbers(self.groups, self.model.columns)
        passes = max(each.passes_of_steps(group_of) for each in parts.sums)
        if passes and (unknown := [step for each in parts.sums for step in each.unknown_steps]):
            self.notes += (_note_on_unknown(unknown),)
        if not declined:
            try:
                self.closed = closed_form(parts, group_of, options.scale)
            except NoStructure as refusal:
                self._why_not_closed = refusal.reason
            else:
                self.background = replace(self.background, rows=table)
                self.settings = replace(self.settings, scale=self.closed.scale)
                return
        if parts.obstacle or not parts.is_rounded_finely:
            if not declined:
                self._call_the_model(parts.obstacle or "its own rounding is too coarse")
            return
        size = len(self.background.drawn)
        if not all(it.has_room_for_versions(group_of, size, _USUAL_CALLS) for it in parts.sums):
            return  # as for deep trees on principal components, which the model scores quicker
        # Running a user's step on every mixture costs about as much as calling a quick model.
        leaves = sum(each.leaves for each in parts.sums)
        self.has_cheap_mixtures = passes <= FEW_PASSES and leaves <= _MOST_CHEAP_LEAVES
        self._use_whole_background(_MOST_CHEAP_MIXTURES if self.has_cheap_mixtures else None)
        try:
            self.terms = MixturesFromTerms(parts, self.background.rows, group_of)
        except Fallback:  # on rows that were not among those checked
            self._call_the_model(FAILED_CHECK)

    def _reason_not_to_try_closed_form(self) -> str | None:
        options = self.options
        if self.text_columns:
            return "the row has text, whose sentences are cut and not replaced"
        if options.versus is not None:
            return "`versus=` asks for a log-ratio of two labels"
        if options.estimator == "kernel":
            return '`estimator="kernel"` was asked for'
        if options.sample is not None and self.background.is_sampled:
            return "`sample=` asks for only some of the background"
        return None

    def _call_the_model(self, reason: str) -> None:
        """Give up the model's terms, but keep the scale of a forest's."""
        if self.closed and self.options.scale is None and self.closed.scale != "probability":
            self.settings = replace(self.settings, scale=None)
        self.closed = self.terms = None
        self.has_cheap_mixtures, self._why_not_closed = False, reason
        self.notes += (no_closed_form_note(reason),)
        self.background = replace(self.background, rows=self.background.drawn)
        if self.options.sample is None and not self.background.is_sampled:
            self._draw(_USUAL_SAMPLE)
        self._use_whole_background()

    def _use_whole_background(self, most_mixtures: int | None = None) -> None:
        """Do without a sample if the user asked for none, and a row's mixtures are few enough."""
        available, most = self.background.available, most_mixtures or _MOST_MIXTURES_UNSAMPLED
        if self.options.sample is None and available * 2 ** len(self.groups) <= most:
            self._draw(available)

    def _draw(self, most: int) -> None:
        full, available = self.background.full, self.background.available
        self.background = BackgroundSample.of(full, available, most, self.options.seed)
