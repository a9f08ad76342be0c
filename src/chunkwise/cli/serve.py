"""``chunkwise serve``."""

from functools import partial
from pathlib import Path
from typing import Annotated

from chunkwise.cli import options
from chunkwise.cli.explain import MODEL_OR_DEMO, load_or_demo
from chunkwise.cli.messages import results_only
from chunkwise.cli.options import Chosen, Flags, flag, option
from chunkwise.errors import needing
from chunkwise.web.options import AddressOptions, WorkbenchLimits


def serve(
    model: str | None = MODEL_OR_DEMO,
    run: Path | None = option(None, "A folder from chunkwise run, to browse its documents.", "DIR"),
    no_token: bool = flag(
        "--no-token", "Ask for no token, so any user of this machine gets in. On loopback only."
    ),
    *,
    address: options.Address,
    limits: Annotated[Chosen, Flags(WorkbenchLimits)],
    explaining: options.Explaining,
    loading: options.Loading,
) -> None:
    """Serve a text model's explanations to a browser and to programs.

    Requests need the token in the link that is printed. To choose your own, set CHUNKWISE_TOKEN.
    The options of explain become the defaults of every request.
    """
    with needing("Serving a model", "fastapi", "uvicorn", "werkzeug"):
        from chunkwise.web.workbench import app

    load = partial(load_or_demo, model, loading)
    with results_only():
        app.serve(
            load, explaining, run, AddressOptions(**address), WorkbenchLimits(**limits), no_token
        )
