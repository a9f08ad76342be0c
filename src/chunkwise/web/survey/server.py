"""Serving a study with Uvicorn."""

from collections.abc import Callable
from pathlib import Path

from chunkwise.errors import InputError, needing
from chunkwise.files.text import read_file
from chunkwise.study.store import SECRET_FILE, opened
from chunkwise.study.wording import FILE_NAME, read_wording

_MOST_CONNECTIONS = 1000


def serve(
    folder: Path,
    host: str,
    port: int,
    public_name: str | None,
    require_id: bool,
    say: Callable[[str], None],
) -> None:
    """Serve until Ctrl-C."""
    with needing("Serving a study", "fastapi", "uvicorn", "werkzeug"):
        from chunkwise.web.access import SHORTEST_SECRET
        from chunkwise.web.listening import listening, public_address
        from chunkwise.web.survey.app import survey
    with opened(folder, to_serve=True) as study:
        wording = read_wording(folder, study.facts["labels"])
        secret = read_file(folder / SECRET_FILE, None)[0].strip()
        if len(secret) < SHORTEST_SECRET:
            raise InputError(f"Put {SHORTEST_SECRET} or more characters in {folder / SECRET_FILE}.")
        study.open_with(wording)
        with listening(host, port) as place:
            app = survey(folder, study, wording, secret, require_id, place.names(public_name))
            say(f"Serving at {place.url} until Ctrl-C. A link may add ?participant=ID.")
            url = public_address(public_name).geturl() if public_name else place.url
            if public_name:
                say(f"The link for participants is {url}")
            say(f"Try it, uncounted, at {url}preview and follow it at {url}results")
            say(f"The password for both is in {folder / SECRET_FILE}, with any user name.")
            if not wording.contact:
                say(f"Note: {folder / FILE_NAME} has no contact for people who get stuck.")
            if not place.is_private:
                say("Whoever can reach this address can read the texts, and it is not encrypted.")
            place.serve(app, _MOST_CONNECTIONS)
