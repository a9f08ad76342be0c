"""The waits that a server asks for in its headers."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_BYTES_A_TOKEN = 4


def seconds_asked(headers: Mapping[str, str]) -> float:
    """Retry-After holds seconds or a date. OpenAI adds a finer header of its own."""
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    retry_after = headers.get("retry-after", "")
    with suppress(ValueError):
        return float(retry_after)
    with suppress(ValueError, TypeError):
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    return 0.0


def seconds_until_room(headers: Mapping[str, str], requests: int, size: int) -> float:
    """Return how long until a limit has room for so many more requests of ``size`` bytes."""
    waits = [0.0]
    for unit, needed in (("requests", requests), ("tokens", requests * size / _BYTES_A_TOKEN)):
        with suppress(KeyError, ValueError):
            if float(headers[f"x-ratelimit-remaining-{unit}"]) < needed:
                # A duration as Go writes it: 20ms, 7.5s, 2m0s.
                parts = re.findall(r"([\d.]+)(ms|s|m|h|$)", headers[f"x-ratelimit-reset-{unit}"])
                waits.append(sum(float(count) * _SECONDS_IN[of or "s"] for count, of in parts))
    return max(waits)
