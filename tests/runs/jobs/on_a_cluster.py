"""Runs corpora on a Ray of its own with a pretended GPU, and prints what it saw as JSON."""

import json
import os
import sys
from pathlib import Path

import ray
from corpora import by_id
from logs import explain_log
from ray._raylet import AuthenticationMode, get_authentication_mode
from support import keywords

import chunkwise as cw
from chunkwise.runs.jobs.ray import kept_to_this_machine

folder = Path(sys.argv[1])
texts = [f"Review {at} is good. It is dull." for at in range(150)]


class Model:
    """Writes down each time that it arrives in a process, and the GPU share that it has there."""

    def __reduce__(self):
        return arrived, ()

    def __call__(self, batch):
        return keywords(batch)


def arrived():
    def model(batch):
        share = ray.get_runtime_context().get_assigned_resources()["GPU"]
        (folder / f"gpu-{share}").touch()
        return keywords(batch)

    with (folder / "loads").open("a") as log:
        log.write(f"{os.getpid()}\n")
    model.__name__ = "Model"
    return model


def looks_around(batch):
    names = "CUDA_VISIBLE_DEVICES", "CHUNKWISE_API_TOKEN"
    (folder / "environment").write_text(json.dumps({name: os.getenv(name) for name in names}))
    return keywords(batch)


def changes(batch):
    if texts[10] in batch:
        (folder / "changed").touch()
    return keywords(batch) / (2 if (folder / "changed").exists() else 1)


def on_ray(model, name, **options):
    return cw.explain_corpus(model, texts, folder / name, executor="ray", **options)


os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["CUDA_VISIBLE_DEVICES"] = "0"
os.environ["CHUNKWISE_API_TOKEN"] = "of node"  # set before Ray starts, as the manual says
with kept_to_this_machine():
    ray.init("local", num_cpus=4, num_gpus=1, include_dashboard=False)
    whole = by_id(on_ray(Model(), "whole", gpus_per_worker=0.5))
    loads = (folder / "loads").read_text().split()
    found = {
        "equals local": whole == by_id(cw.explain_corpus(Model(), texts, folder / "local")),
        "loads": len(loads),
        "processes": len(set(loads)),
        "gpus held": [float(path.name[4:]) for path in folder.glob("gpu-*")],
        "addresses": [node["NodeManagerAddress"] for node in ray.nodes()],
        "needs a token": get_authentication_mode() == AuthenticationMode.TOKEN,
        "capped calls": on_ray(keywords, "capped", workers=2, max_calls=66).calls,
    }
    try:
        on_ray("nowhere:model", "missing", workers=1)
    except cw.ChunkwiseError as error:
        found["error"] = str(error)
    on_ray(looks_around, "no gpu", workers=1, gpus_per_worker=0, limit=1)
    found["without a gpu"] = json.loads((folder / "environment").read_text())
    try:
        on_ray(changes, "changing", workers=1, limit=20)
    except cw.ModelError as error:
        found["change"] = str(error)
    found["kept after the change"] = cw.Run(folder / "changing").counts["explained"]
    answers = explain_log("logs:pipeline", executor="ray", workers=1)
    found["answers equal local"] = by_id(answers) == by_id(explain_log("logs:pipeline"))
    found["answers explained"] = answers.counts["explained"]
    ray.shutdown()
print(json.dumps(found))
