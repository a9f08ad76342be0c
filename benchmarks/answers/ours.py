"""Running chunkwise on the real model, and keeping the results so that a run can be resumed."""

import json
import time
from functools import cache
from hashlib import sha256
from pathlib import Path

from common import WORK

import chunkwise as cw
from answers import plain


def explained(model, asked, **options):
    """Return an explanation of the given answer at the defaults, with its checks, and its time."""
    given = {"passages": list(asked.passages), "question": asked.question}
    started = time.perf_counter()
    found = cw.explain_answer(
        model, given, answer=asked.answer, by="item", hold=["question"], progress=False, **options
    )
    seconds = time.perf_counter() - started
    assert [it.text for it in found.chunks] == list(asked.passages)
    assert [(it.start, it.end) for it in found.statements] == asked.spans
    return found, seconds


@cache
def real_model():
    """Loading and the first pass are not timed, as they are not for the peers."""
    model = cw.load_model(plain.MODEL, prompt=plain.PROMPT)
    given = {"passages": ["Tea is hot."], "question": "Is tea hot?"}
    cw.explain_answer(model, given, answer="Yes.", by="item", hold=["question"], progress=False)
    plain.one_by_one([plain.chat(**given)], "Yes.")
    return model


class Results(dict):
    """They are kept under a digest of the code, so those of two versions are never mixed."""

    def __init__(self, name):
        folders = Path(cw.__file__).parent, Path(__file__).parent
        code = b"".join(it.read_bytes() for each in folders for it in sorted(each.rglob("*.py")))
        self.path = WORK / "answers" / f"{name}-{sha256(code).hexdigest()[:12]}.json"
        super().__init__(json.loads(self.path.read_text()) if self.path.exists() else {})

    def once(self, key, measure, *arguments, **options):
        if key not in self:
            self[key] = measure(*arguments, **options)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(json.dumps(self))
        return self[key]
