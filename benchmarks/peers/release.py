"""Another release of chunkwise, in a process of its own. It takes texts as lines of JSON."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path


def source_of(release):
    """The ``src`` folder of a checkout, or of a git revision of this repository."""
    from common import ROOT, WORK

    if (Path(release) / "src" / "chunkwise").is_dir():
        return Path(release).resolve() / "src"
    found = subprocess.run(
        ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{release}^{{commit}}"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    if not (commit := found.stdout.strip()):
        raise SystemExit(f"{release} is neither a checkout of chunkwise nor a git revision.")
    (folder := WORK / f"release-{commit}").mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder / "src"


@contextmanager
def explainer_of(source, model):
    """Yield a function from a text and a seed to what that release finds at its defaults."""
    with subprocess.Popen(
        [sys.executable, "-P", __file__, model],
        env=os.environ | {"PYTHONPATH": str(source)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as worker:

        def explain(text, seed):
            print(json.dumps([text, seed]), file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline())

        assert source in Path(worker.stdout.readline()).parents, "it imported another release"
        yield explain


def _serve(name):
    import chunkwise as cw

    model = cw.load_model(name, device="cpu")
    print(cw.__file__, flush=True)
    for line in sys.stdin:
        (text, seed), started = json.loads(line), time.perf_counter()
        found = cw.explain(model, text, seed=seed, progress=False)
        seconds = time.perf_counter() - started
        values, stderr = found.values.tolist(), [chunk.stderr for chunk in found.chunks]
        print(json.dumps([seconds, found.calls, values, stderr]), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
