"""Serving a study with Uvicorn."""

import socket
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path

from chunkwise.errors import InputError, check_whole, needing
from chunkwise.files.text import read_file
from chunkwise.study.store import SECRET_FILE, opened
from chunkwise.study.wording import read_wording

_SHORTEST_SECRET = 16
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
        import uvicorn

        from chunkwise.survey.app import survey
    with opened(folder, to_serve=True) as study:
        wording = read_wording(folder, study.facts["labels"])
        secret = read_file(folder / SECRET_FILE, None)[0].strip()
        if len(secret) < _SHORTEST_SECRET:
            raise InputError(
                f"Put {_SHORTEST_SECRET} or more characters in {folder / SECRET_FILE}."
            )
        study.open_with(wording)
        with _listening(host, check_whole("port", port, 0, 65535)) as listener:
            address, port = listener.getsockname()[:2]
            is_private = ip_address(address).is_loopback
            # Or a web page could point its own name at this machine, and read the texts.
            names = {"localhost", address, host, (public_name or host).lower()}
            hosts = names if is_private or public_name else None
            app = survey(folder, study, wording, secret, require_id, hosts)
            url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
            say(f"Serving at {url} until Ctrl-C. A link may add ?participant=ID.")
            say(f"Results are at {url}results; the password is in {folder / SECRET_FILE}.")
            if not is_private:
                say("Whoever can reach this address can read the texts, and it is not encrypted.")
            config = uvicorn.Config(
                app,
                log_level="error",
                access_log=False,  # links hold participants' ids
                server_header=False,
                limit_concurrency=_MOST_CONNECTIONS,
                timeout_graceful_shutdown=5,
            )
            uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_MOST_CONNECTIONS)
    except (OSError, TypeError) as error:
        raise InputError(
            f"Could not listen on {host}, port {port} ({error}); choose another --host or --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
