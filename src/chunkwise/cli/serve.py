"""``chunkwise serve``."""

import os
from importlib import import_module
from pathlib import Path

from chunkwise.attribution.estimators import MOST_CALLS
from chunkwise.cli import options
from chunkwise.cli.explain import DEMO_MODEL
from chunkwise.cli.messages import results_only
from chunkwise.cli.options import option
from chunkwise.errors import InputError, check_whole, needing
from chunkwise.explanation.settings import named_settings
from chunkwise.models.load import load_model
from chunkwise.progress import say
from chunkwise.text.document import MOST_CHARACTERS

_TOKEN = "CHUNKWISE_TOKEN"
_MOST_JOBS = 256
_SPARE_CONNECTIONS = 200  # beyond those of the jobs, so that refusals get through


def serve(
    model: str | None = option(
        None, f"{options.MODEL_HELP} By default, a demo model of English sentiment.", "NAME"
    ),
    run: Path | None = option(None, "A run to browse, and to take documents from.", "DIR"),
    host: str = option("127.0.0.1", f"The address; beyond loopback, set {_TOKEN}.", "ADDRESS"),
    port: int = option(8000, "The port; 0 takes a free one.", "N"),
    public_name: str | None = option(None, "The host name in links, behind a proxy.", "NAME"),
    max_characters: int = option(100_000, "The longest text to take.", "N"),
    max_calls: int = option(10_000, "The most model calls for one question.", "N"),
    max_jobs: int = option(32, "The most questions in hand at once.", "N"),
    *,
    explaining: options.Explaining,
    loading: options.Loading,
) -> None:
    """Explore a model's decisions in a browser, and let programs ask for explanations."""
    with needing("Serving a model", "fastapi", "uvicorn", "werkzeug"):
        from chunkwise.web.access import SHORTEST_SECRET
        from chunkwise.web.listening import listening
    from chunkwise.corpus.results import Run
    from chunkwise.explanation.methods import METHODS
    from chunkwise.workbench.app import workbench
    from chunkwise.workbench.service import Service
    from chunkwise.workbench.turns import Turns

    # Whatever can be refused is refused before a model takes seconds to load.
    settings = named_settings(explaining)
    check_whole("max-characters", max_characters, 1, MOST_CHARACTERS)
    check_whole("max-calls", max_calls, settings.budget or 1, MOST_CALLS)
    check_whole("max-jobs", max_jobs, 1, _MOST_JOBS)
    folder, token = run and Run(run).folder, os.environ.get(_TOKEN, "").strip()
    with listening(host, port) as place, results_only():
        if (token or public_name or not place.is_private) and len(token) < SHORTEST_SECRET:
            raise InputError(
                f"Set {_TOKEN} to a secret of {SHORTEST_SECRET} or more characters. Beyond "
                "loopback, or behind a proxy, every request needs it."
            )
        loaded = load_model(DEMO_MODEL if model is None else model, **loading)
        METHODS[settings.method].removal(loaded, settings)
        import_module("chunkwise.attribution.gp.adaptive")  # or the first question waits for SciPy
        service = Service(loaded, explaining, max_characters, max_calls)
        turns = Turns(loaded, max_jobs)
        app = workbench(service, turns, folder, place.names(public_name), public_name, token)
        say(f"Serving at {place.url} until Ctrl-C. Open it in a browser, or POST to /explain.")
        if model is None:
            say(f"No --model given, so this is the demo model, {DEMO_MODEL}.")
        if token:
            say(f"A browser will ask for a password: give {_TOKEN}, with any user name.")
        if not place.is_private:
            say("The token and the texts are not encrypted; put a proxy with HTTPS in front.")
        with turns.taken():
            place.serve(app, max_jobs + _SPARE_CONNECTIONS, turns.close)
