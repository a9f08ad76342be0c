"""The app: the API and the workbench, behind one guard."""

from collections.abc import Collection
from pathlib import Path

from fastapi import FastAPI

from chunkwise.version import __version__
from chunkwise.web.workbench.api import api
from chunkwise.web.workbench.bench import Bench
from chunkwise.web.workbench.guard import Guard
from chunkwise.web.workbench.service import Service
from chunkwise.web.workbench.turns import Turns


def workbench(
    service: Service,
    turns: Turns,
    run: Path | None,
    hosts: Collection[str] | None,
    public_name: str | None,
    token: str | None,
    is_in_link: bool = False,
) -> FastAPI:
    # FastAPI's pages of documentation would load their scripts from another site.
    app = FastAPI(title="chunkwise", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(Guard, hosts, public_name, token, is_in_link)
    app.include_router(api(service, turns))
    app.include_router(Bench(service, turns, run).router())
    if token:
        schemes = {"token": {"type": "http", "scheme": "bearer"}}
        described = app.openapi()  # which FastAPI keeps, and serves
        described.update(components={"securitySchemes": schemes}, security=[{"token": []}])
    return app
