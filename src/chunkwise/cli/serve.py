"""``chunkwise serve``."""

import os
import secrets
from importlib import import_module
from pathlib import Path

from chunkwise.attribution.estimators import MOST_CALLS
from chunkwise.cli import options
from chunkwise.cli.explain import DEMO_MODEL
from chunkwise.cli.messages import results_only
from chunkwise.cli.options import flag, option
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
    host: str = option("127.0.0.1", "The address to listen on.", "ADDRESS"),
    port: int = option(8000, "The port; 0 takes a free one.", "N"),
    public_name: str | None = option(None, "The host name in links, behind a proxy.", "NAME"),
    max_characters: int = option(100_000, "The longest text to take.", "N"),
    max_calls: int = option(10_000, "The most model calls for one question.", "N"),
    max_jobs: int = option(32, "The most questions in hand at once.", "N"),
    no_token: bool = flag("--no-token", "Let in every user of this machine. On loopback only."),
    *,
    explaining: options.Explaining,
    loading: options.Loading,
) -> None:
    """Explore a model's decisions in a browser, and let programs ask for explanations.

    Requests need the token in the link that is printed. To choose your own, set CHUNKWISE_TOKEN.
    """
    with needing("Serving a model", "fastapi", "uvicorn", "werkzeug"):
        from chunkwise.web.access import SHORTEST_SECRET
        from chunkwise.web.listening import listening, public_address
    from chunkwise.explanation.methods import METHODS
    from chunkwise.runs.results import Run
    from chunkwise.web.workbench.app import workbench
    from chunkwise.web.workbench.service import Service
    from chunkwise.web.workbench.turns import Turns

    # Whatever can be refused is refused before a model takes seconds to load.
    settings = named_settings(explaining)
    check_whole("max-characters", max_characters, 1, MOST_CHARACTERS)
    check_whole("max-calls", max_calls, settings.budget or 1, MOST_CALLS)
    check_whole("max-jobs", max_jobs, 1, _MOST_JOBS)
    folder = run and Run(run).folder
    public_url = public_name and public_address(public_name).geturl()
    own_token = "" if no_token else os.environ.get(_TOKEN, "").strip()
    if 0 < len(own_token) < SHORTEST_SECRET:
        raise InputError(
            f"Set {_TOKEN} to a secret of {SHORTEST_SECRET} or more characters, or unset it to "
            "have one generated."
        )
    # Only a generated token is printed. The user's own outlives the server, and so must stay out
    # of logs and a browser's history.
    generated = "" if no_token or own_token else secrets.token_hex(24)
    query = generated and f"?token={generated}"
    with listening(host, port) as place, results_only():
        if no_token and (public_name or not place.is_private):
            raise InputError(
                "--no-token works only on loopback and without --public-name, since anyone who "
                "reached this server could call the model and read the run. Leave it out."
            )
        loaded = load_model(DEMO_MODEL if model is None else model, **loading)
        METHODS[settings.method].removal(loaded, settings)
        import_module("chunkwise.attribution.gp.adaptive")  # or the first question waits for SciPy
        service = Service(loaded, explaining, max_characters, max_calls)
        turns = Turns(loaded, max_jobs)
        hosts, token = place.names(public_name), own_token or generated
        app = workbench(service, turns, folder, hosts, public_name, token, bool(generated))
        say(f"Serving at {place.url}{query} until Ctrl-C. Open that link in a browser.")
        if public_url:
            say(f"Through your proxy, the link is {public_url}{query}")
        if model is None:
            say(f"No --model given, so this is the demo model, {DEMO_MODEL}.")
        if no_token:
            say("With --no-token, every user of this machine can call the model and read the run.")
        elif own_token:
            say(f"A browser will ask for a password: give {_TOKEN}, with any user name.")
        else:
            say("Programs POST to /explain, with the link's token as Authorization: Bearer TOKEN.")
        if not place.is_private:
            say("From another machine, put this machine's name or address in the link.")
            say("The token and the texts are not encrypted; put a proxy with HTTPS in front.")
        with turns.taken():
            place.serve(app, max_jobs + _SPARE_CONNECTIONS, turns.close)
