"""``cw.RowExplainer``, and ``cw.explain_row`` and ``cw.explain_rows`` on top of it."""

import os
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from threading import Event, Lock
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from chunkwise.errors import (
    InputError,
    ModelError,
    Stopped,
    brief,
    check_choice,
    check_whole,
    counted,
    find_name,
    warn_user,
)
from chunkwise.explainers.rows import saving
from chunkwise.explainers.rows.block import RowBlock
from chunkwise.explainers.rows.cell_notes import CHANGED_ANSWER
from chunkwise.explainers.rows.context import RowContext
from chunkwise.explainers.rows.in_memory import RowsInMemory
from chunkwise.explainers.rows.instance import explain_alone
from chunkwise.explainers.rows.live import LiveRows
from chunkwise.explainers.rows.options import RowOptions
from chunkwise.explainers.rows.portfolio import Portfolio
from chunkwise.explainers.rows.portfolio_source import USUAL_REASONS
from chunkwise.explainers.rows.prepared import NOISY, PreparedRows
from chunkwise.explainers.rows.reasons import Reasons
from chunkwise.explainers.rows.recourse.allowed import read_vary
from chunkwise.explainers.rows.recourse.search import USUAL_BUDGET, RecourseSearch, with_recourse
from chunkwise.explainers.rows.warning_filters import warning_filters_kept
from chunkwise.explanation.cache import Cache
from chunkwise.explanation.progress import Listener, Progress
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.recourse import Recourse
from chunkwise.files.groups import GivenGroups
from chunkwise.models.identity import state_digest
from chunkwise.models.tabular.findings import Fallback
from chunkwise.models.tabular.imputation import as_frame
from chunkwise.notes import Note, code_of
from chunkwise.options import declared, documenting, gathered
from chunkwise.progress import progress_bar

_STOPPED = "The work was stopped before this row."


class RowExplainer:
    """An explainer of a table's rows: a model, a background and groups that are prepared once.

    Explaining one row never changes the result for another, so an explainer can be kept, and
    used on several threads at once if the model can. It keeps its own copy of the background.
    If the model is refitted or edited later, the explainer drops its closed form and calls it.

    Args:
        model: As for ``cw.explain_row``, and so are ``background`` and ``groups``.
        cache: As for ``cw.explain``.
        as_typed: Columns whose categories are never respelt, as ``categorical`` in ``cw.score``.
        options: Any other options of ``cw.explain_row``, except ``progress``.
    """

    def __init__(
        self,
        model: object,
        background: object,
        groups: GivenGroups = None,
        *,
        cache: Cache | None = None,
        as_typed: Collection[Hashable] = (),
        **options: Any,
    ) -> None:
        for name in options:
            check_choice("option", name, declared(RowOptions))
        with warning_filters_kept:
            context = RowContext(model, background, groups, RowOptions(**options), as_typed)
        if context.background.is_sampled or context.options.reference:
            # The other rows are not saved, so no reading may rest on them.
            context.reader.background = context.background.rows
        self._start(context, cache)

    def _start(self, context: RowContext, cache: Cache | None) -> None:
        if not isinstance(cache, Cache | None):
            raise InputError(f"For a table, `cache=` must be a cw.Cache(), not {brief(cache)}.")
        if context.vary:  # so that a wrong rule is refused now, and not at the first decline
            read_vary(context.vary, context.reader, context.protected)
        self._context, self._options, self._cache = context, context.options, cache
        self._weights = state_digest(context.given_model) if context.rests_on_weights else None
        self._live: LiveRows | None = None
        self._search: RecourseSearch | None = None
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as joblib sends to a worker, warms up for itself."""
        return vars(self) | {"_live": None, "_search": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=Lock())

    def __repr__(self) -> str:
        context = self._context
        rows = counted(len(context.background.rows), "background row")
        return f"<RowExplainer of {context.model.info.name!r}, against {rows}>"

    def explain(
        self,
        row: object,
        *,
        label: str | int | None = None,
        progress: bool | Listener | None = None,
    ) -> Explanation:
        """Share the model's score for one row among groups of its columns.

        Args:
            row: A Series, a dict, a DataFrame of one row, or an array.
            label: The label to explain this time, in place of the explainer's own.
            progress: As for ``cw.explain``.
        """
        label = self._options.label if label is None else label
        with warning_filters_kept:
            context = self._current()
            found = explain_alone(context, row, label, self._cache, progress, warn=True)
            return with_recourse(found, context, row)

    def reasons(self, row: object, k: int = USUAL_REASONS, *, columns: bool = False) -> Reasons:
        """Return one row's ``k`` strongest reasons with its decision, quickly enough for a service.

        They are the reasons that ``explain_rows`` gives. Nothing is warned of, so read ``notes``.

        Args:
            row: A dict, or anything else that ``explain`` takes.
            k: The most reasons.
            columns: As for ``Portfolio.reasons``.
        """
        count = check_whole("k", k, 0)
        with warning_filters_kept:
            return self._ready().reasons(row, count, columns)

    def recourse(
        self, row: object, vary: Mapping[Any, Any] | None = None, *, budget: int = USUAL_BUDGET
    ) -> Recourse:
        """Find the smallest allowed change that gets a declined row approved, and confirm it.

        Args:
            row: Anything that ``explain`` takes.
            vary: How each column may change: "down", "up", "any", a range such as ``(20, 45)``, a
                list of categories, or a dict of ``direction``, ``min``, ``max``, ``step``,
                ``values`` and ``fill``. By default it is what the groups say.
            budget: The most changed rows to ask the model about.
        """
        with warning_filters_kept:
            search = self._search  # preparing one takes as long as a row does
            if search is None or not search.serves(vary):
                search = self._search = RecourseSearch(self._current(), vary)
            return search.of_given(row, budget)

    def warm_up(self) -> "RowExplainer":
        """Do now what the first call of ``reasons`` would have to, and return the explainer."""
        with warning_filters_kept:
            self._ready().warm_up()
        return self

    def explain_rows(
        self,
        X: object,
        *,
        label: str | int | None = None,
        progress: bool | Listener | None = None,
    ) -> Portfolio:
        """Share the model's score for each of many rows, all for one label and on one scale.

        Args:
            X: The rows: a table of any kind that the background may be.
            label: The label to explain this time, in place of the explainer's own.
            progress: As for ``cw.explain_rows``.
        """
        with warning_filters_kept:
            table, rows = _given_and_read(X, self._context)
            prepared, results = self.prepare(label), None
            while results is None:
                try:
                    results = RowBlock.joined(list(_explain_blocks(prepared, rows, progress)))
                except Fallback as fallback:
                    prepared = prepared.after(fallback.finding)
        cautions = _cautions(results)
        for caution in [*cautions, NOISY] if prepared.info.is_noisy else cautions:
            warn_user(caution)
        return Portfolio(RowsInMemory(prepared, table, rows, results), cautions)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the groups, the options and what is needed of the background, but not the model.

        A file that is not a saved explainer is replaced only with ``overwrite``.
        """
        with warning_filters_kept:
            if self._current() is not self._context:
                raise ModelError(
                    "The model has changed since this explainer was made; make a new one to save."
                )
            saving.save(self._context, path, overwrite)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], model: object, *, cache: Cache | None = None
    ) -> "RowExplainer":
        """Read a saved explainer and warm it up. Any other model than its own is refused."""
        explainer = cls.__new__(cls)
        with warning_filters_kept:
            explainer._start(saving.load(path, model), cache)
        with suppress(InputError):  # `explain` may serve where `reasons` cannot, as with `versus=`
            explainer.warm_up()
        return explainer

    def prepare(self, label: str | int | None = None) -> PreparedRows:
        """Settle the label and the scale for many rows, for a job that brings them in blocks."""
        label = self._options.label if label is None else label
        return PreparedRows(self._current(), label, self._cache)

    def _ready(self) -> LiveRows:
        with self._lock:
            if self._live is None:
                self._live = LiveRows(self.prepare(), self._weights)
            return self._live

    def _current(self) -> RowContext:
        """Drop a closed form that was read from other weights than the model has now.

        Comparing answers is not enough, since an edit may show in only a few background rows.
        """
        context = self._context
        if context.rests_on_weights and state_digest(context.given_model) != self._weights:
            if self._live:
                self._live.suspect_model()
            context.check_refit()
            return context.after("failed check")
        return context


@documenting(RowOptions)
def explain_row(
    model: object,
    row: object,
    background: object,
    groups: GivenGroups = None,
    *,
    cutoff: float | None = None,
    adverse: str | int | None = None,
    reference: str | None = None,
    min_value: float | None = None,
    protected: Iterable[Hashable] | str | None = None,
    text: Iterable[Hashable] | str | None = None,
    language: str = "en",
    refine: int | None = None,
    scale: str | None = None,
    label: str | int | None = None,
    versus: str | int | None = None,
    estimator: str = "auto",
    tolerance: float = 0.1,
    budget: int | None = None,
    sample: int | None = None,
    seed: int = 0,
    sources: GivenGroups = None,
    progress: bool | Listener | None = None,
    cache: Cache | None = None,
) -> Explanation:
    """Share a model's score for one row among groups of its columns.

    With ``adverse``, the result's ``flip`` has the fewest groups that would change the decision.
    To explain one row after another, make a ``cw.RowExplainer`` once.

    Args:
        model: A fitted scikit-learn model, a function of a DataFrame, or what ``cw.load_model``
            makes of either.
        row: A Series, a dict, a DataFrame of one row, or an array.
        background: The rows to compare with. A hidden group takes each one's values in turn,
            and the scores are averaged.
        groups: ``{name: [columns]}``, a TOML file of the same, or a shipped mapping's name. A
            group is one player, and any other column is a player of its own. A group may also be
            ``{"columns": [...], "wording": "what to call it as a reason", "code": "C1"}``, with
            wording by condition in ``"when": {column: {"missing": ..., "high": ..., "low": ...}}``.
        label: The label to explain, by name or index; by default the adverse one, or else the
            predicted one. A regression of several targets needs it.
        progress: As for ``cw.explain``.
        cache: As for ``cw.explain``.
    """
    options = gathered(RowOptions, locals())
    explainer = RowExplainer(model, background, groups, cache=cache, **vars(options))
    return explainer.explain(row, progress=progress)


@documenting(RowOptions)
def explain_rows(
    model: object,
    X: object,
    background: object,
    groups: GivenGroups = None,
    *,
    cutoff: float | None = None,
    adverse: str | int | None = None,
    reference: str | None = None,
    min_value: float | None = None,
    protected: Iterable[Hashable] | str | None = None,
    text: Iterable[Hashable] | str | None = None,
    language: str = "en",
    refine: int | None = None,
    scale: str | None = None,
    label: str | int | None = None,
    estimator: str = "auto",
    tolerance: float = 0.1,
    budget: int | None = None,
    sample: int | None = None,
    seed: int = 0,
    sources: GivenGroups = None,
    progress: bool | Listener | None = None,
    cache: Cache | None = None,
) -> Portfolio:
    """Share a model's score for each of many rows among groups of their columns.

    A row that cannot be explained is recorded with a warning, and the rest go on.

    Args:
        model: As for ``cw.explain_row``.
        X: The rows: a table of any kind that the background may be.
        background: As for ``cw.explain_row``.
        groups: As for ``cw.explain_row``.
        label: The one label that all values are about. By default the adverse one, or 1 of 0
            and 1, or an outlier detector's -1, or else the least likely over the background.
        progress: Whether to show a bar in a terminal; or a function, which is told of the rows
            done before each block of them, and may stop the work.
        cache: As for ``cw.explain``.
    """
    options = gathered(RowOptions, locals())
    explainer = RowExplainer(model, background, groups, cache=cache, **vars(options))
    return explainer.explain_rows(X, progress=progress)


def _given_and_read(X: object, context: RowContext) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a copy of the rows as they were given, and the model's columns of it by position."""
    table, columns = as_frame(X, "X").copy(), context.given_columns
    if isinstance(X, np.ndarray) or issparse(X):
        if table.shape[1] != len(columns):
            raise InputError(
                f"X has {table.shape[1]:,} columns without names, and the background has "
                f"{len(columns):,}; give exactly those, in the same order."
            )
        table.columns = columns
    names, needed = {str(column): column for column in table}, context.model.columns
    try:
        rows = table[[names[find_name("column", each, names)] for each in needed]]
    except InputError as error:
        raise InputError(f"X lacks one of the background's columns. {error}") from None
    index = X.index.copy() if isinstance(X, pd.DataFrame) else table.index
    return table.set_axis(index), rows.set_axis(needed, axis=1)


def _explain_blocks(
    prepared: PreparedRows, rows: pd.DataFrame, progress: bool | Listener | None
) -> Iterator[RowBlock]:
    stop = Event()
    with progress_bar("Explaining", progress in (True, None)) as advance:
        for start in range(0, len(rows), prepared.block_size):
            if callable(progress):
                progress(Progress(start, len(rows), stop.set, lambda: None))
            if stop.is_set():
                if start == 0:
                    raise Stopped("Stopped before any row was explained.")
                left = dict.fromkeys(rows.index[start:], _STOPPED)
                yield RowBlock.failed(left, prepared.info.groups)
                return
            advance(start, len(rows), f"{start:,} of {len(rows):,} rows")
            yield prepared.explain_block(rows[start : start + prepared.block_size])


def _cautions(results: RowBlock) -> list[Note]:
    """Return notes on rows whose answer changed when read, and on rows that failed."""
    problems, rows, cautions = results.facts["problem"].dropna(), len(results.facts), []
    if len(problems) == rows:
        raise InputError(f"No row could be explained. The first: {problems.iloc[0]}")
    notes = results.facts["notes"].dropna().items()
    if changed := [(row, note) for row, note in notes if code_of(note) == CHANGED_ANSWER]:
        position, first = changed[0]
        text = (
            f"Reading the cells changed the model's answer in {counted(len(changed), 'row')} "
            f"(see .scores.notes). The first, at position {position:,}: {first}"
        )
        cautions.append(Note(CHANGED_ANSWER, text))
    failed = problems[problems != _STOPPED]
    if len(failed):
        text = (
            f"Not explained: {counted(len(failed), 'row')} of {rows:,}, whose values are NaN (see "
            f".problems). The first, at position {failed.index[0]:,}: {failed.iloc[0]}"
        )
        cautions.append(Note("rows-failed", text))
    return cautions
