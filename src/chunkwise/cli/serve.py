"""The command ``chunkwise serve``, for a model of texts or of a table's rows."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated

from chunkwise.cli import options, tables
from chunkwise.cli.explain import MODEL_OR_DEMO, load_or_demo
from chunkwise.cli.messages import results_only, say_notes
from chunkwise.cli.options import Chosen, Flags, flag, flag_for, option
from chunkwise.errors import InputError, needing
from chunkwise.explainers.rows.options import RowOptions
from chunkwise.explanation.settings import Settings, named_settings
from chunkwise.models.base import TextModel
from chunkwise.models.load import load_for_tables, load_model
from chunkwise.models.options import ModelOptions
from chunkwise.models.tabular.options import TableOptions
from chunkwise.options import declared
from chunkwise.progress import say
from chunkwise.web.options import AddressOptions, AnswerOptions, WorkbenchLimits

if TYPE_CHECKING:
    from chunkwise.explainers.rows.explainer import RowExplainer
    from chunkwise.web.workbench.app import Served

# The other flags of `reasons` mean the same for texts, and come with those of `explain`.
_ROW_FLAGS = [name for name in tables.ROW_FLAGS if name not in declared(Settings)]
_MAY_READ_ROWS = (
    "This model takes no plain text, so it is served as a model of fields. If it reads a table's "
    "rows, give --background the rows to compare with."
)
_TIMES_THE_TRIAL = 3  # a call may take at least so many times as long as those at the start did
_ExplainerAndUnits = tuple["RowExplainer", Mapping[str, str]]


def serve(
    model: str | None = MODEL_OR_DEMO,
    run: Path | None = option(None, "A folder from chunkwise run, to browse its documents.", "DIR"),
    background: Path | None = option(
        None,
        "To serve a table's model: the rows to compare with, such as the training rows.",
        "FILE",
    ),
    groups: str | None = tables.GROUPS,
    explainer: Path | None = option(
        None, "A file from RowExplainer.save, in place of --background and its options.", "FILE"
    ),
    no_token: bool = flag(
        "--no-token", "Ask for no token, so any user of this machine gets in. On loopback only."
    ),
    *,
    of_rows: Annotated[Chosen, Flags(RowOptions, _ROW_FLAGS)],
    answering: Annotated[Chosen, Flags(AnswerOptions)],
    reading: Annotated[Chosen, Flags(TableOptions, tables.TABLE_FLAGS)],
    address: options.Address,
    limits: Annotated[Chosen, Flags(WorkbenchLimits)],
    explaining: options.Explaining,
    loading: options.Loading,
) -> None:
    """Serve a model's explanations to a browser and to programs.

    For a model of texts, fields or chats, the options of explain become the defaults of POST
    /explain. A --prompt with no --labels, or --outputs answers, explains what the model writes.
    With --background or --explainer the model reads a table's rows, and POST /reasons
    answers as reasons would.

    Requests need the token in the link that is printed. To choose your own, set CHUNKWISE_TOKEN.
    """
    with needing("Serving a model", "fastapi", "uvicorn", "werkzeug"):
        from chunkwise.web.workbench import app

    bounds, answers = WorkbenchLimits(**limits), AnswerOptions(**answering)
    on_background = ["groups"] if groups else []
    on_background += _given(RowOptions, of_rows) + _given(TableOptions, reading)
    if not (background or explainer):
        given = on_background + _given(AnswerOptions, answering)
        given += _given(WorkbenchLimits, {"max_rows": bounds.max_rows})
        _refuse(given, "only for a table's rows; give --background too, such as the training rows")
        _check_budget(explaining, bounds)
        prepare = partial(_texts, model, loading, explaining, _checked_run(run), bounds)
    else:
        given = ["run"] if run else []
        given += _given(Settings, explaining, but=tables.ROW_FLAGS)
        given += _given(ModelOptions, loading, but=[*tables.MODEL_FLAGS, "name"])
        _refuse(given, "only for texts; to serve a table's rows, leave that out")
        if model is None:
            raise InputError("Give --model too: the fitted model that reads the rows.")
        tables.check_model_name(model)
        shared = {name: explaining[name] for name in tables.ROW_FLAGS if name in explaining}
        if explainer:
            given = (["background"] if background else []) + on_background
            _refuse(given + _given(Settings, shared), "settled by --explainer; leave that out")
            make = partial(_saved, explainer)
        else:
            assert background is not None
            chosen = RowOptions(**of_rows, **shared), TableOptions(**reading)
            make = partial(_from_background, background, groups, *chosen, answers.id_column)
        prepare = partial(_rows, model, loading, make, answers, bounds)
    with results_only():  # which also puts the filters of warnings back
        app.serve(prepare, AddressOptions(**address), no_token)


def _given(group: type, chosen: Chosen, but: Collection[str] = ()) -> list[str]:
    """Return the options that were not left at their defaults."""
    known = declared(group)
    changed = (name for name, value in chosen.items() if value != known[name].default)
    return [name for name in changed if name not in but]


def _refuse(names: list[str], why: str) -> None:
    if names:
        verb = "is" if len(names) == 1 else "are"
        raise InputError(f"{', '.join(map(flag_for, names))} {verb} {why}.")


def _checked_run(run: Path | None) -> Path | None:
    from chunkwise.runs.results import Run

    return None if run is None else Run(run).folder


def _check_budget(explaining: Chosen, limits: WorkbenchLimits) -> None:
    budget = named_settings(explaining).budget
    if budget is not None and budget > limits.max_calls:
        raise InputError(
            f"`budget=` is {budget:,} and `max_calls=` is {limits.max_calls:,}, so requests would "
            "be refused; lower the first or raise the second."
        )


def _texts(
    model: str | None, loading: Chosen, defaults: Chosen, run: Path | None, limits: WorkbenchLimits
) -> "Served":
    from chunkwise.web.workbench.offers import probed
    from chunkwise.web.workbench.texts import served_texts

    loaded, began = load_or_demo(model, loading), monotonic()
    offer = probed(loaded, defaults["hold"] or (), defaults["by"])
    patience = max(_TIMES_THE_TRIAL * (monotonic() - began), loading["timeout"] or 0.0)
    if offer.may_read_rows:
        say(_MAY_READ_ROWS)
    return served_texts(loaded, defaults, run, limits, offer, patience)


def _rows(
    model: str,
    loading: Chosen,
    make: Callable[[TextModel], _ExplainerAndUnits],
    answers: AnswerOptions,
    limits: WorkbenchLimits,
) -> "Served":
    from chunkwise.web.workbench.rows.routes import served_rows
    from chunkwise.web.workbench.rows.service import RowService

    explainer, units = make(load_model(model, **loading))
    service = RowService(explainer, answers, limits, units)
    say_notes(service.info.notes)
    served = served_rows(service)
    warnings.simplefilter("ignore")  # from now on, a library's warning could quote an applicant
    return served


def _saved(path: Path, model: TextModel) -> _ExplainerAndUnits:
    from chunkwise.explainers.rows.explainer import RowExplainer

    return RowExplainer.load(path, model), {}


def _from_background(
    path: Path,
    groups: str | None,
    chosen: RowOptions,
    reading: TableOptions,
    id_column: str | None,
    model: TextModel,
) -> _ExplainerAndUnits:
    from chunkwise.explainers.rows.explainer import RowExplainer
    from chunkwise.runs.reasons.source import read_background

    reading = replace(reading, categorical=(*reading.categorical, *(chosen.text or ())))
    file = read_background(path, load_for_tables(model), groups, reading, id_column)
    chosen, on_protected = file.watching(chosen)
    say_notes([*on_protected, *file.notes])
    explainer = RowExplainer(model, file.table, file.groups, as_typed=file.as_typed, **vars(chosen))
    return explainer, file.units
