"""Reading what a browser posts."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl

from fastapi import Request

from chunkwise.web.limits import read_body

_LARGEST_BODY = 4096  # bytes


async def read_form(request: Request) -> dict[str, str]:
    remedies = "Go back, and use the page's form.", "Reload this page."
    body = await read_body(request, _LARGEST_BODY, *remedies)
    return dict(parse_qsl(body.decode(errors="replace")))


def whole(form: Mapping[str, str], name: str) -> int | None:
    return int(form[name]) if re.fullmatch(r"[0-9]{1,12}", form.get(name, "")) else None
