"""Writes down what the chunkwise on the path does. See README.md."""

import json
import pickle
import shutil
import tempfile
from pathlib import Path

from release import cases, surface
from release.cases import HERE, ROWS
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import chunkwise as cw


def write(path, records):
    lines = (f"{json.dumps(name)}: {json.dumps(record)}" for name, record in records.items())
    path.write_text("{\n" + ",\n".join(lines).replace(f"{cases.ROOT}/", "") + "\n}\n")


stored = HERE / "stored"
shutil.rmtree(stored, ignore_errors=True)
cases.run_in(stored / "run", max_calls=150)
cases.audit_in(stored / "audit", max_calls=2000)
for lock in stored.glob("*/run.lock"):
    lock.unlink()

with tempfile.TemporaryDirectory() as where:
    scratch = Path(shutil.copytree(stored, Path(where, "stored")))
    finished = {
        "run": cases.records_of(cases.run_in(scratch / "run")),
        "audit": json.loads(cases.audit_in(scratch / "audit").to_json()),
    }
    write(stored / "finished.json", finished)
    results = surface.results(Path(where))
    attributes = {kind: surface.attributes_of(each) for kind, each in results.items()}
    write(
        HERE / "surface.json",
        {"names": surface.names(), "attributes": attributes, "flags": surface.flags()},
    )

del results["run"]  # which is only the name of its folder
steps = cw.DomainSelector(cases.tabular.GROUPS), cw.ConstructedFeatures(cases.tabular.GROUPS)
pipeline = make_pipeline(*steps, LogisticRegression()).fit(ROWS, ROWS.x1 > 0)
results["features"] = list(steps), pipeline[:-1].transform(ROWS[:3]).tolist()
(stored / "results.pickle").write_bytes(pickle.dumps(results))

made = {name: json.loads(case().to_json()) for name, case in cases.CASES.items()}
made |= {name: json.loads(case().to_json()) for name, case in cases.TORCH_CASES.items()}
write(HERE / "results.json", made | {"game": cases.game_values()})
