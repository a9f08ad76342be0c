"""A file's reasons as a job: blocks of rows in, stored results out, here or on Ray."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from chunkwise.errors import counted
from chunkwise.explainers.rows.batch import BlockExplainer
from chunkwise.explainers.rows.block import FACTS, About, RowBlock
from chunkwise.explainers.rows.explainer import USUAL_SAMPLE, RowExplainer
from chunkwise.explainers.rows.fallback import Finding
from chunkwise.explainers.rows.reasons import reasons_of
from chunkwise.explanation.settings import Settings
from chunkwise.files.cells import ColumnType
from chunkwise.models.load import load
from chunkwise.models.options import ModelOptions
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.runs.jobs.job import Job, Work
from chunkwise.runs.jobs.store import STATUSES, reading
from chunkwise.runs.reasons.source import Background, Payload, typed

FORMAT_VERSION = 1
_WITNESSES = 16  # rows of each block, on which the model is later asked again


@dataclass(frozen=True)
class Choices:
    """These, the model and the two tables decide every result."""

    settings: Settings
    label: str | None
    top: int
    columns: bool
    cutoff: float | None
    adverse: str | None
    text: list[str] | None
    sample: int | None


@dataclass(frozen=True)
class ReasonsJob(Job):
    verb, noun = "reasons", "block"
    to_start_again = "delete that folder to start again"
    tasks_for_estimate = 1

    model: str
    loading: ModelOptions
    background: Background
    choices: Choices
    types: list[ColumnType]
    digest: str  # of the file
    findings: tuple[Finding, ...] = ()  # that earlier blocks made about the model

    def __getstate__(self) -> dict[str, Any]:
        """Each worker prepares its own explainer."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def blocks(self) -> BlockExplainer:
        return self.prepared(load(self.model, self.loading))

    def prepared(self, model: object, refine: bool = True) -> BlockExplainer:
        """With ``refine``, only the reasons that are written are opened into columns."""
        chosen, background = self.choices, self.background
        explainer = RowExplainer(
            model,
            background.table,
            background.groups,
            chosen.settings,
            sample=USUAL_SAMPLE if chosen.sample is None else chosen.sample,
            cutoff=chosen.cutoff,
            adverse=chosen.adverse,
            text=chosen.text,
            refine=chosen.top if refine else None,
            as_typed=background.as_typed,
        ).after(*self.findings)
        vars(self)["blocks"] = blocks = BlockExplainer(explainer, chosen.label)
        return blocks

    def after(self, findings: Sequence[Finding]) -> "ReasonsJob":
        """Return the job that explains every row as these findings require."""
        if not findings:
            return self
        job = replace(self, findings=tuple(findings))
        job.prepared(self.blocks.explainer.given)
        return job

    def recorded(self) -> dict[str, Any]:
        chosen, loading = self.choices, self.loading
        names = ("scale", "estimator", "tolerance", "budget", "seed", "language")
        found = {
            "format": FORMAT_VERSION,
            "the file": self.digest,
            "the background": self.background.digest(),
            "groups": self.background.groups,
            "reading": [(it.kind, it.mark, it.as_typed) for it in self.types],
            **{name: value for name, value in vars(chosen).items() if name != "settings"},
            **{name: getattr(chosen.settings, name) for name in names},
            **{"outputs": loading.outputs, "labels": loading.labels},
        }
        return dict(json.loads(json.dumps(found)))

    def defaults(self) -> dict[str, Any]:
        return {}

    def to_do(self, tasks: int) -> str:
        return f"{counted(tasks, 'block')} of up to {counted(self.blocks.size, 'row')} to explain"

    def identity(self) -> dict[str, object]:
        """A model that is retrained may agree on every witness, so its digests are compared too."""
        about, loaded = self.blocks.about, load(self.blocks.explainer.given, ModelOptions())
        found = {"its name": Path(about.model).name, "its scale": about.scale}
        return {**found, **loaded.provenance.digests(), "the rows in a block": self.blocks.size}

    def agrees_with(self, stored: Sequence[str]) -> bool:
        for result in map(json.loads, stored):
            if any(result["facts"]["is_closed"]) and not self.blocks.about.is_closed:
                return False  # its closed form is no longer trusted
            witness = result["witness"]
            now, then = self._answers(witness["rows"]), np.array(witness["answers"])
            is_same = np.shape(now) == then.shape and np.allclose(now, then, rtol=1e-4, atol=1e-6)
            if not (is_same or self.blocks.is_noisy):
                return False
        return True

    def plan(self, payload: Payload) -> Work:
        blocks, (rows, problems, of_reading) = self.blocks, typed(payload, self.types)
        before, background = blocks.model.rows_predicted, blocks.about.background
        most = blocks.most_calls(rows, self.choices.columns)

        def result() -> str:
            return json.dumps(self._result(payload, rows, problems) | {"reading": of_reading})

        def calls_made() -> int:  # as for one row, a call is the whole background's worth of rows
            return min(-(-(blocks.model.rows_predicted - before) // background), most)

        return Work(most, result, calls_made)

    def _result(
        self, payload: Payload, rows: pd.DataFrame, problems: dict[int, str]
    ) -> dict[str, Any]:
        block = self.blocks.explain(rows, problems)
        found = reasons_of(self.blocks, rows, block, self.choices.top, self.choices.columns)
        chosen = list(found)[:_WITNESSES]
        cells = [[column[at] for at in chosen] for column in payload["cells"]]
        witness = {"problems": [], "cells": cells}
        facts = block.facts.astype(object).where(block.facts.notna(), None)
        return {
            "facts": {name: facts[name].tolist() for name in FACTS},
            "values": block.values.to_numpy().tolist(),
            "stderr": block.stderr.to_numpy().tolist(),
            "reasons": [[[*vars(it).values()] for it in found.get(row, [])] for row in rows.index],
            "notes": block.notes,
            "witness": {"rows": witness, "answers": self._answers(witness)},
        }

    def _answers(self, payload: Payload) -> list[list[float]]:
        """Return the model's answers for some rows, and for the background's first."""
        reader = self.blocks.explainer.reader
        rows = reader.read(typed(payload, self.types)[0])
        frames = [reader.background.head(_WITNESSES), *rows.frames]
        return [row for it in frames for row in predict_rows(self.blocks.model, it).values.tolist()]


class Finished(NamedTuple):
    """This is a stored block of rows, with what was found for it."""

    payload: Payload
    block: RowBlock
    reasons: list[list[list[Any]]]  # for each row, the fields of each Reason
    of_reading: dict[str, str]  # notes, by kind


def finished(folder: Path, about: About) -> Iterator[Finished]:
    """Stream a run's blocks in the file's order. In one that failed, every row has its reason."""
    with reading(folder, ReasonsJob.verb) as store:
        for stored in store.entries(STATUSES):
            rows = range(len(stored.payload["ids"]))
            if stored.json is None:
                failed = RowBlock.failed(dict.fromkeys(rows, str(stored.reason)), about.groups)
                yield Finished(stored.payload, failed, [[] for _ in rows], {})
                continue
            found = json.loads(stored.json)
            block = RowBlock.of(
                rows, about.groups, found["values"], found["stderr"], **found["facts"]
            )
            block = replace(block, notes=tuple(found["notes"]))
            yield Finished(stored.payload, block, found["reasons"], found["reading"])
