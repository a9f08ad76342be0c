"""What the jobs that put a model through a corpus share."""

import json
from copy import copy
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np

from chunkwise.errors import InputError, check_choice
from chunkwise.explanation.recall import probes_of
from chunkwise.explanation.selfcheck import SUREST_LOG_ODDS
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import TextModel
from chunkwise.models.load import is_hub_name, load
from chunkwise.models.options import ModelOptions
from chunkwise.models.visit import Trust, Visit
from chunkwise.options import declared, gathered
from chunkwise.runs.jobs.job import Job
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.text.document import ModelInput
from chunkwise.text.own import OwnSplitter


@dataclass(frozen=True)
class ModelJob(Job):
    """It holds no loaded model unless the user gave one, so each worker loads its own."""

    noun = "document"
    results_asked_on_resuming = 3
    model: object
    loading: ModelOptions

    def wants_gpu(self) -> bool:
        return is_hub_name(self.model) and self.loading.device != "cpu"


def job_options(arguments: dict[str, Any], loading: ModelOptions) -> JobOptions:
    running = gathered(JobOptions, arguments)
    if loading.max_tokens and running.executor != "local":
        raise InputError("max_tokens is counted in one process; on Ray, cap with max_calls.")
    return running


def check_option_names(options: dict[str, Any], settings: list[str]) -> None:
    for name in options:
        check_choice("option", name, [*settings, *declared(ModelOptions)])


def recorded_splitting(settings: Settings, splitter: OwnSplitter | None) -> dict[str, Any]:
    hold, name = settings.hold and list(settings.hold), splitter and splitter.name
    return {"hold": hold, "splitter": name, "split_version": settings.split_version}


def loaded_for(model: object, options: ModelOptions) -> TextModel:
    own = copy(loaded := load(model, options))
    own.provenance, own.visit = loaded.provenance, Visit(probes_of(own), Trust())
    return own


def changed_splitter(name: str) -> InputError:
    return InputError(
        f"The splitter {name} now gives other chunks than it did for this folder's first "
        "documents. Restore it, or choose another folder."
    )


def identity_of(model: TextModel, given: object) -> dict[str, object]:
    """Where a file or folder lies does not count, so that a run can move to another machine."""
    info = model.info
    is_path = isinstance(given, str | Path) and Path(info.name).exists()
    name = Path(info.name).resolve().name if is_path else info.name
    named = {"model": name, "revision": info.revision, "window": None, **dict(info.details)}
    return {**named, **model.provenance.digests()}


def seed_for(text: ModelInput, settings: Settings) -> int:
    """A seed comes from the text and the settings alone, so order and sharding change nothing."""
    # Named one by one, so that a setting added in a later release leaves these seeds alone.
    chosen = [settings.seed, settings.by, settings.method, settings.estimator, settings.removal]
    return int.from_bytes(blake2b(json.dumps([text, chosen]).encode(), digest_size=4).digest())


def same_scores(now: Any, then: Any, scale: str, model: TextModel) -> bool:
    if scale == "log-odds":
        now, then = np.clip([now, then], -SUREST_LOG_ODDS, SUREST_LOG_ODDS)
    slack = max(model.precision, model.drift)
    return bool(np.allclose(now, then, rtol=slack, atol=slack))
