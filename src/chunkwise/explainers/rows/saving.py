"""A saved explainer: its groups, its options, and no more of the background than they need.

The file is a zip that holds one JSON document, so that a checksum shows any damage. The model is
not in it, but there is enough to tell it from another. Loading prepares all else anew.
"""

import io
import json
import os
import sys
import zipfile
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from chunkwise import formats
from chunkwise.errors import ChunkwiseError, InputError, ModelError, check_format, describe
from chunkwise.explainers.rows.background import BackgroundSample
from chunkwise.explainers.rows.context import RowContext
from chunkwise.explainers.rows.masking import masked_background
from chunkwise.explainers.rows.options import RowOptions
from chunkwise.explainers.rows.prepared import PreparedRows
from chunkwise.explainers.rows.stored_table import dump_cell, dump_column, load_cell, load_column
from chunkwise.explainers.rows.wording import ColumnWording
from chunkwise.files.output import SAVED_EXPLAINER, OutputFile, Work
from chunkwise.models.identity import code_of, digest, is_model, state_digest
from chunkwise.models.load import load_for_tables
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.columns import ColumnFacts
from chunkwise.models.tabular.findings import Finding
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.notes import Note
from chunkwise.private import create_private_file, restrict_to_owner
from chunkwise.version import __version__

FORMAT_VERSION = 2  # the first had no codes, conditions or reference
_MOST_ANSWERS = 10_000  # numbers that the model gave, which it must give again
_ROWS_COMPARED = 16  # whose values a masked table must leave as they are
_PYTHON = "{}.{}".format(*sys.version_info)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)
_MISREAD = (LookupError, ValueError, TypeError, AttributeError, ArithmeticError)


@dataclass(frozen=True)
class _Signature:
    """What tells a model from another."""

    name: str
    weights: str | None  # a digest of the fitted models that it is, or calls
    code: str | None  # a digest of a function's bytecode, which only the same ``python`` shares
    python: str
    labels: tuple[str, ...]
    kind: str
    answers: list[list[float]] | None  # for the first rows, unless it is not deterministic


@dataclass(frozen=True)
class _Column:
    name: Any
    data: dict[str, Any]  # its dtype and cells
    kind: str
    categories: list[Any] | None  # unless the model lists them
    as_typed: bool
    facts: ColumnFacts


@dataclass(frozen=True)
class _Saved:
    format_version: int
    version: str
    model: _Signature
    options: dict[str, Any]
    groups: dict[str, list[str]]
    wording: dict[str, str]
    notes: list[tuple[str, str]]  # each with its code first
    scale: str | None
    route: str
    why_not_closed: str | None
    given_columns: list[Any]  # the names of all, since a row may be a list with a cell for each
    form: str
    available: int  # the rows that any sample was drawn from
    generator: dict[str, Any]  # the state of the random numbers once it was drawn
    is_masked: bool
    columns: list[_Column]
    codes: dict[str, str] = field(default_factory=dict)
    when: dict[str, ColumnWording] = field(default_factory=dict)  # with the real rows' quartiles
    vary: dict[str, Any] = field(default_factory=dict)
    # Of the whole background, so that results can be set beside those from before it was saved.
    hashes: dict[str, int] = field(default_factory=dict)
    levels_of_all: tuple[float, ...] = ()


class LoadedContext(RowContext):
    """A context on the rows that were saved, with what the whole background had shown."""

    def __init__(self, model: object, saved: _Saved, table: pd.DataFrame) -> None:
        self.is_masked, self._saved_reason = saved.is_masked, saved.why_not_closed
        columns = dict(zip(table, saved.columns, strict=True))
        as_typed = [name for name, column in columns.items() if column.as_typed]
        options = RowOptions(**saved.options)
        super().__init__(model, _in_form(table, saved.form), saved.groups, options, as_typed)
        if saved.route == "model":
            self.terms, self.has_cheap_mixtures = None, False
        if self.route != saved.route:
            raise ModelError("Its trees or terms cannot be read as they were then.")
        for name, column in columns.items():
            known = None if column.categories is None else list(map(load_cell, column.categories))
            self.reader.restore(name, column.kind, known, column.facts)
        self.wording, self._why_not_closed = saved.wording, saved.why_not_closed
        self.codes, self.when, self.vary = saved.codes, saved.when, saved.vary
        self._hashes, self.levels_of_all = saved.hashes, saved.levels_of_all
        self.given_columns = pd.Index(list(map(load_cell, saved.given_columns)))
        self.notes = tuple(Note(code, text) for code, text in saved.notes)
        self.settings = replace(self.settings, scale=saved.scale)
        if not self.closed:
            rows, rng = self.reader.background, np.random.Generator(np.random.PCG64())
            rng.bit_generator.state = saved.generator
            self.background = BackgroundSample(rows, saved.available, rows, rows, rng)

    def background_hashes(self) -> dict[str, int]:
        return self._hashes or super().background_hashes()

    def _compared_with(self) -> pd.DataFrame:
        """The rows that were saved are already those of any reference."""
        return self.given_rows

    def _reason_not_to_try_closed_form(self) -> str | None:
        """The rows that were saved may allow one where the whole background did not."""
        return self._saved_reason

    def after(self, *findings: Finding) -> RowContext:
        if self.closed and self.is_masked and findings:
            raise ModelError(
                "The model does not answer as it did when this explainer was saved, and the saved "
                "background suits only that model; make a new explainer from the background."
            )
        return super().after(*findings)


def save(context: RowContext, to: str | os.PathLike[str], overwrite: bool) -> None:
    path = Path(os.path.expanduser(to))
    file = OutputFile(path, Work.EXPLAINER, "zip", overwrite=overwrite)
    document = json.dumps(formats.dump(_least_record(context)))
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        # With no date, the same explainer is always the same bytes.
        archive.writestr(zipfile.ZipInfo(SAVED_EXPLAINER), document, zipfile.ZIP_DEFLATED)
    with suppress(OSError):  # writing says why
        create_private_file(path)
    if path.is_file():
        restrict_to_owner(path)
    file.write(content.getvalue())


def load(source: str | os.PathLike[str], model: object) -> RowContext:
    path = Path(os.path.expanduser(source))
    saved, table = _read(path)
    load_for_tables(model)  # what is no model at all has its own error
    try:
        context = LoadedContext(model, saved, table)
        why = _difference(saved.model, context)
    except ChunkwiseError as error:
        why = str(error)
    if why:
        raise ModelError(
            f"This is not the model that {path} was saved with ({saved.model.name}). {why} Give "
            "that model, or make and save a new explainer for this one."
        )
    return context


def _read(path: Path) -> tuple[_Saved, pd.DataFrame]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}.") from error
    if SAVED_EXPLAINER.encode() not in content:
        raise InputError(f"{path} is not a saved explainer; give a file from RowExplainer.save.")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            data = json.loads(archive.read(SAVED_EXPLAINER))
        if data["format_version"] != 1:
            check_format(f"The explainer {path}", data["format_version"], FORMAT_VERSION)
        saved = formats.load(data, _Saved)
        return saved, _table_of(saved)
    except InputError:
        raise
    except (*_DAMAGE, *_MISREAD) as error:
        raise InputError(
            f"The explainer {path} is damaged or cut short ({describe(error)}); copy it or save it "
            "again."
        ) from error


def _table_of(saved: _Saved) -> pd.DataFrame:
    return pd.DataFrame({load_cell(it.name): load_column(it.data) for it in saved.columns})


def _in_form(table: pd.DataFrame, form: str) -> object:
    """Return the rows as the kind of table that they first were, which the model is given too."""
    if form == "DataFrames":
        return table
    return table.to_numpy() if form == "arrays" else csr_matrix(table.to_numpy())


def _least_record(context: RowContext) -> _Saved:
    """Return the record that says least about the background's rows and still does their work.

    Masking rests on a proof. Comparing the answers guards against a fault in that proof.
    """
    if (table := masked_background(context)) is not None:
        with suppress(ChunkwiseError):
            saved = _record(context, table, is_masked=True)
            if _answers_alike(context, LoadedContext(context.given_model, saved, _table_of(saved))):
                return saved
    was_masked = isinstance(context, LoadedContext) and context.is_masked
    return _record(context, context.background.rows, was_masked)


def _answers_alike(first: RowContext, second: RowContext) -> bool:
    both = [PreparedRows(it, it.options.label, None) for it in (first, second)]
    if both[0].info != both[1].info:
        return False
    if not first.closed:
        return True
    rows = first.background.drawn.head(_ROWS_COMPARED).reset_index(drop=True)
    blocks = (prepared.explain_block(rows) for prepared in both)
    one, other = (np.array([block.values, block.stderr]) for block in blocks)
    return bool(np.allclose(one, other, 0, 1e-11 * np.nanmax(abs(one)), equal_nan=True))


def _record(context: RowContext, table: pd.DataFrame, is_masked: bool) -> _Saved:
    reader, background = context.reader, context.background
    try:
        columns = [
            _Column(
                name=dump_cell(name),
                data=dump_column(cells),
                kind=reader.types[name].kind,
                categories=_dumped_cells(reader.categories_from_background(name)),
                as_typed=name in reader.as_typed,
                facts=reader.facts[name],
            )
            for name, cells in table.items()
        ]
        given_columns = list(map(dump_cell, context.given_columns))
    except TypeError as error:
        raise InputError(f"A column's name or category cannot be saved, since {error}.") from error
    return _Saved(
        format_version=FORMAT_VERSION,
        version=__version__,
        model=_signature(context, table),
        options=formats.dump(
            vars(context.options) | {"protected": list(context.protected) or None}
        ),
        groups={name: list(map(str, it)) for name, it in context._groups_with_text.items()},
        wording=context.wording,
        notes=[(note.code, str(note)) for note in context.notes],
        scale=context.settings.scale,
        route=context.route,
        hashes=context.background_hashes(),
        levels_of_all=context.levels_of_all,
        why_not_closed=context.shortcut.reason,
        given_columns=given_columns,
        form=context.model.given_form,
        available=background.available,
        generator=dict(background.generator().bit_generator.state),
        is_masked=is_masked,
        columns=columns,
        codes=context.codes,
        when=context.when,
        vary=context.vary,
    )


def _dumped_cells(cells: Collection[object] | None) -> list[Any] | None:
    return None if cells is None else list(map(dump_cell, cells))


def _signature(context: RowContext, table: pd.DataFrame) -> _Signature:
    labels = len(predict_rows(context.model, table.head(1)).labels)
    rows = table.head(max(_MOST_ANSWERS // max(labels, 10), 1))
    answers, again = (predict_rows(context.model, rows) for _ in range(2))
    steady = answers.values.tolist() if _are_same(answers, again) else None
    name = context.model.info.name
    return _Signature(name, *_digests(context), _PYTHON, answers.labels, answers.kind, steady)


def _digests(context: RowContext) -> tuple[str | None, str | None]:
    """Digest a model's weights and its code, alike whether it was fitted here or read from a file.

    A function may load its model on first use, so call it before this.
    """
    fitted = context.model.estimator
    if not is_model(fitted):
        call = load_for_tables(context.given_model).function.call
        return state_digest(call), code_of(call).hex()
    if hasattr(fitted, "get_booster"):
        fitted = fitted.get_booster()
    if hasattr(fitted, "get_dump"):  # XGBoost, whose own bytes also say what wrote them
        return digest(fitted.get_dump()).hex(), None
    return state_digest(getattr(fitted, "booster_", fitted)), None


def _difference(saved: _Signature, context: RowContext) -> str | None:
    """Say how a model differs from the one that was saved."""
    found = predict_rows(context.model, context.background.full.head(len(saved.answers or [0])))
    weights, code = _digests(context)
    if (found.labels, found.kind) != (saved.labels, saved.kind):
        return "It has other labels, or another kind of output."
    if saved.answers and not _are_same(found, replace(found, values=np.array(saved.answers))):
        return "It gives other answers."
    if weights != saved.weights:
        return "Its weights differ, or its library stores them in another way."
    if code != saved.code and saved.python == _PYTHON:
        return "Its code differs."
    return None


def _are_same(first: Outputs, second: Outputs) -> bool:
    """Allow only for another machine's rounding."""
    return first.close_to(second, 1e-4 if first.epsilon else 1e-6)
