"""Reading a request, and noticing when its client has gone."""

import asyncio
from typing import Any

from fastapi import Request

from chunkwise.web.limits import Refusal, read_body
from chunkwise.web.workbench.fields import Schema, fields_in
from chunkwise.web.workbench.turns import Job

_BYTES_A_CHARACTER = 12  # at most, as JSON escapes it
_BYTES_OF_OPTIONS = 65_536
_watchers: set[asyncio.Task[None]] = set()  # the event loop holds its tasks only weakly


async def body_of(request: Request, media_type: str, largest: int, if_large: str) -> bytes:
    """No browser sends these types to another site unless that site agrees, and this never does."""
    if request.headers.get("Content-Type", "").partition(";")[0].strip().lower() != media_type:
        raise Refusal(415, f"Send the header Content-Type: {media_type}.")
    return await read_body(request, largest, if_large, "Send it again.")


async def fields_of(request: Request, schema: Schema, characters: int) -> dict[str, Any]:
    largest = _BYTES_A_CHARACTER * characters + _BYTES_OF_OPTIONS
    remedy = f"This server takes texts of {characters:,} characters; see --max-characters."
    return fields_in(await body_of(request, "application/json", largest, remedy), schema)


def tied_to(request: Request, job: Job) -> Job:
    """Abandon a job once its request is over, whether it was answered or its client left."""

    async def watch() -> None:
        try:
            while (await request.receive())["type"] != "http.disconnect":
                pass
        finally:
            job.is_abandoned = True

    _watchers.add(watcher := asyncio.create_task(watch()))
    watcher.add_done_callback(_watchers.discard)
    return job
