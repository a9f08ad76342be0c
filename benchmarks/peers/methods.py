"""The peers, each at its best settings: a function of a game, its players, a budget and a seed."""

import json
import os
import select
import subprocess
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import shap
import torch
from captum.attr import KernelShap, ShapleyValueSampling
from common import WORK
from scipy.cluster.hierarchy import linkage

SHAPIQ_PYTHON = Path(os.environ.get("SHAPIQ_PYTHON", WORK / "shapiq" / "bin" / "python"))
MOST_OWN_SECONDS = 60


class TooSlowError(Exception):
    """A method's own arithmetic took more than MOST_OWN_SECONDS."""


def captum(explainer, samples, game, players, budget, seed):
    torch.manual_seed(seed)
    return explainer(lambda kept: torch.tensor(game(kept.numpy() > 0))).attribute(
        torch.ones(1, players), n_samples=samples(budget, players), perturbations_per_eval=512
    )[0]


def shap_kernel(game, players, budget, seed):
    np.random.seed(seed)  # noqa: NPY002 (shap draws from the global generator)
    explainer = shap.KernelExplainer(game, np.zeros((1, players)))
    return explainer.shap_values(np.ones(players), nsamples=budget - 2, l1_reg=0, silent=True)


def shap_partition(game, players, budget, seed):
    """Owen values on a tree of neighbours, as shap gives for text. It has no randomness."""
    tree = linkage(np.arange(players)[:, None], "complete")
    masker = shap.maskers.Partition(np.zeros((1, players)), clustering=tree)
    explainer = shap.PartitionExplainer(game, masker)
    return explainer(np.ones((1, players)), max_evals=budget, batch_size=32, silent=True).values[0]


def shapiq(method, game, players, budget, seed):
    worker = _shapiq_worker()
    print(json.dumps([method, players, budget, seed]), file=worker.stdin, flush=True)
    left = MOST_OWN_SECONDS
    while True:
        started = time.perf_counter()
        if not select.select([worker.stdout], [], [], max(left, 0))[0]:
            worker.kill()
            _shapiq_worker.cache_clear()
            _shapiq_worker()  # now, so that no method is timed with its start-up
            raise TooSlowError
        message = json.loads(worker.stdout.readline())
        left -= time.perf_counter() - started
        if "values" in message:
            return message["values"]
        packed = np.frombuffer(bytes.fromhex(message["masks"]), dtype=bool)
        print(json.dumps(game(packed.reshape(-1, players)).tolist()), file=worker.stdin, flush=True)


@cache
def _shapiq_worker():
    if not SHAPIQ_PYTHON.exists():
        raise SystemExit(f"{SHAPIQ_PYTHON} is missing; `make bench` installs shapiq there.")
    command = [SHAPIQ_PYTHON, Path(__file__).with_name("shapiq_worker.py")]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    worker.stdout.readline()  # its imports are done
    return worker


# Those that most often lead come first, so that the others can be stopped once they have lost.
PEERS = {
    **{
        f"shapiq {method}": partial(shapiq, method)
        for method in ("OddSHAP", "LeverageSHAP", "RegressionMSR")
    },
    "shap Kernel": shap_kernel,
    "shap Partition": shap_partition,
    "Captum ShapleyValueSampling": partial(
        captum, ShapleyValueSampling, lambda budget, players: max(1, budget // players)
    ),
    "Captum KernelShap": partial(captum, KernelShap, lambda budget, _: budget),
    "shapiq ShaplEIG": partial(shapiq, "ShaplEIG"),
}
