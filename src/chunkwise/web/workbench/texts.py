"""A model of texts, made ready to serve."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from chunkwise.models.base import TextModel
from chunkwise.web.options import WorkbenchLimits
from chunkwise.web.workbench.api import api_routes, health_route
from chunkwise.web.workbench.app import Served
from chunkwise.web.workbench.jobs import JobQueue
from chunkwise.web.workbench.offers import Offer, check_hold, recorded
from chunkwise.web.workbench.pages import SCRIPT_HASH
from chunkwise.web.workbench.questions import Service
from chunkwise.web.workbench.routes import PageRoutes

_USUAL_JOBS, _USUAL_RATE = 32, 30


def served_texts(
    model: TextModel,
    defaults: Mapping[str, Any],
    run: Path | None,
    limits: WorkbenchLimits,
    offer: Offer | None = None,
    patience: float = 0.0,
) -> Served:
    """``offer`` is how the page's form begins; by default, as the model records.

    ``patience`` is the seconds that one call is known to need, or that the user has allowed it.
    """
    service, offer = Service(model, defaults, limits), offer or recorded(model)
    check_hold(model, offer, service.hold)
    import_module("chunkwise.attribution.gp.adaptive")  # or the first question waits for SciPy
    queue = JobQueue(model, limits.max_jobs or _USUAL_JOBS, patience, limits.deadline)
    routers = (
        api_routes(service, queue),
        health_route(queue),
        PageRoutes(service, queue, run, offer).router(),
    )
    return Served(queue, routers, SCRIPT_HASH, "/explain", limits.max_rate or _USUAL_RATE)
