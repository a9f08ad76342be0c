"""What a client is told when its request fails, and what little is logged."""

from pathlib import Path
from traceback import extract_tb

from chunkwise.errors import ChunkwiseError, ModelError, Stopped
from chunkwise.progress import say
from chunkwise.web.limits import Refusal


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return Refusal(error.status, error.message)  # without its traceback
    if isinstance(error, ChunkwiseError):
        status = 502 if isinstance(error, ModelError | Stopped) else 422
        return Refusal(status, str(error))
    # Its message may quote a text, so only its kind and place are logged.
    place = extract_tb(error.__traceback__)[-1]
    failure = f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}"
    say(f"A request failed: {failure}.")
    return Refusal(500, f"The server failed ({failure}). Please report it.")
