"""A model of texts, made ready to serve."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError, ModelError
from chunkwise.models.base import TextModel
from chunkwise.models.function import FunctionModel
from chunkwise.web.options import WorkbenchLimits
from chunkwise.web.workbench.api import api_routes, health_route
from chunkwise.web.workbench.app import Served
from chunkwise.web.workbench.jobs import JobQueue
from chunkwise.web.workbench.pages import SCRIPT_HASH
from chunkwise.web.workbench.questions import Service
from chunkwise.web.workbench.routes import PageRoutes

_USUAL_JOBS, _USUAL_RATE = 32, 30
# A model of texts takes at least one: the empty text is what is left when all chunks are hidden.
_TRIED = ("It was good.", "", ("It was good.", "It was not."))


def served_texts(
    model: TextModel, defaults: Mapping[str, Any], run: Path | None, limits: WorkbenchLimits
) -> Served:
    service = Service(model, defaults, limits)
    import_module("chunkwise.attribution.gp.adaptive")  # or the first question waits for SciPy
    queue = JobQueue(model, limits.max_jobs or _USUAL_JOBS)
    routers = (
        api_routes(service, queue),
        health_route(queue),
        PageRoutes(service, queue, run).router(),
    )
    return Served(queue, routers, SCRIPT_HASH, "/explain", limits.max_rate or _USUAL_RATE)


def check_reads_texts(model: TextModel) -> None:
    """Refuse a function or an estimator that fails on every text, as a model of rows does.

    Nothing but a call can tell, since a function does not say what it takes.
    """
    if not isinstance(model, FunctionModel):
        return
    failures = []
    for text in _TRIED:
        try:
            model.function.answer([text], "text", "a list of texts")
        except ModelError as error:
            failures.append(error)
        else:
            return
    raise InputError(
        "This model takes no text. If it reads a table's rows, give `background=` the rows to "
        f"compare with, such as the training rows. {failures[0]}"
    )
