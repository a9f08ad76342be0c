"""A small corpus, and models that misbehave on cue. Other processes import this by name."""

import os
import signal
from itertools import islice, permutations
from pathlib import Path

from support import WEIGHTS, saturating

SENTENCES = [*(f"It is {word}." for word in WEIGHTS), "It is long.", "So good!", "A bit dull."]
# Those of seven sentences are estimated, and so depend on their seed.
RECORDS = [
    {"id": f"{at:03}", "text": " ".join([f"Review {at} of many.", *order[: 6 - 4 * (at % 4 > 0)]])}
    for at, order in enumerate(islice(permutations(SENTENCES), 0, None, 211))
]


def logged(texts):
    """Writes down its process and each whole review; at the cue, once, it gets a signal."""
    folder = Path(os.environ["CORPORA_FOLDER"])
    for record in RECORDS:
        if record["text"] in texts:
            with (folder / "seen").open("a") as log:
                log.write(f"{os.getpid()} {record['id']}\n")
            if (cue := folder / f"cue-{record['id']}").exists():
                name = cue.read_text()
                cue.unlink()
                if name == "SIGINT":  # which a shell's background jobs start out ignoring
                    signal.signal(signal.SIGINT, signal.default_int_handler)
                os.kill(os.getpid(), signal.Signals[name])
    if any("poison" in text for text in texts):
        os.kill(os.getpid(), signal.SIGKILL)
    return saturating(texts)


def seen(folder):
    """(process, id), in order."""
    return [tuple(line.split()) for line in (folder / "seen").read_text().splitlines()]


def by_id(run):
    return {result.id: result.explanation for result in run}
