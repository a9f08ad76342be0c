"""The folder of an unfinished training's checkpoints, which is deleted when the training ends."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import torch
from filelock import FileLock, Timeout
from safetensors.torch import load, save

from chunkwise.auditing.training.recipe import RESULTS, UNFINISHED
from chunkwise.errors import InputError, check_format
from chunkwise.files.output import check_unused
from chunkwise.private import create_private_file, create_private_folder, restrict_to_owner

FORMAT_VERSION = 1
Tensors = dict[str, torch.Tensor]
_PLAN, _LOCK, _DELIVERING = "plan.json", "lock", "delivering"
SECONDS_BETWEEN = 60  # checkpoints within a stage; their timing changes no result
_FACTS = "facts"  # the tensor that holds a checkpoint's JSON


class Checkpoints:
    """The checkpoints of one training, each some JSON facts and some tensors under a name.

    No file is mapped into memory or left open, since Windows could not then delete it.
    """

    def __init__(self, out: Path) -> None:
        self._out, self.folder, self._written_at = out, out / UNFINISHED, monotonic()

    @property
    def is_due(self) -> bool:
        return monotonic() - self._written_at >= SECONDS_BETWEEN

    def read(self, name: str) -> tuple[dict[str, Any], Tensors] | None:
        if not (path := self.folder / f"{name}.safetensors").exists():
            return None
        tensors = load(path.read_bytes())
        return json.loads(tensors.pop(_FACTS).numpy().tobytes()), tensors

    def write(self, name: str, facts: dict[str, Any], tensors: Tensors) -> None:
        text = torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)
        on_cpu = {key: it.detach().cpu().contiguous() for key, it in tensors.items()}
        self.write_file(f"{name}.safetensors", save(on_cpu | {_FACTS: text}))
        self._written_at = monotonic()

    def has_work(self) -> bool:
        return any(self.folder.glob("*.safetensors"))

    def deliver(self) -> None:
        """Move the results out. Once it has begun, a rerun may replace those already moved."""
        check_free(self._out)  # the user may have put something there during the training
        (self.folder / _DELIVERING).touch()
        for name in RESULTS:
            if (self._out / name).is_dir():
                shutil.rmtree(self._out / name)
            (self.folder / name).replace(self._out / name)

    def start_or_resume(self, plan: dict[str, Any]) -> None:
        """Record the plan, or check that the work already here was begun with the same one."""
        check_free(self._out)  # again, now that the lock keeps other trainings out
        plan = json.loads(json.dumps({"format_version": FORMAT_VERSION, **plan}))  # tuples to lists
        if not self.has_work():
            self.write_file(_PLAN, json.dumps(plan, indent=2).encode())
        begun = json.loads((self.folder / _PLAN).read_bytes())
        check_format(self.folder, begun.get("format_version"), FORMAT_VERSION)
        if differing := [name for name in plan if plan[name] != begun.get(name)]:
            raise InputError(
                f"The training begun in {self._out} differs in its {', '.join(differing)}. Give "
                f"the same as in {self.folder / _PLAN} to resume it, or delete {self.folder}."
            )

    def write_file(self, name: str, content: bytes) -> None:
        """Write a file atomically, readable only by its owner."""
        create_private_file(draft := self.folder / "draft")
        restrict_to_owner(draft)  # an interrupted write may have left one
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(self.folder / name)


def check_free(out: Path) -> None:
    """Refuse a folder that holds results, or something of the user's where our work would go."""
    folder = out / UNFINISHED
    if not (folder / _DELIVERING).exists():
        check_unused(out, *RESULTS)
    is_ours = folder.is_dir() and (
        (folder / _PLAN).exists() or {it.name for it in folder.iterdir()} <= {_LOCK, "draft"}
    )
    if not is_ours:
        check_unused(out, UNFINISHED)


@contextmanager
def checkpoints_in(out: Path, plan: dict[str, Any]) -> Iterator[Checkpoints]:
    """If the block fails, the folder stays only if it holds work to resume from."""
    checkpoints, is_finished = Checkpoints(out), False
    create_private_folder(checkpoints.folder)
    restrict_to_owner(checkpoints.folder)  # in case it was there already, open to others
    lock = FileLock(checkpoints.folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another training is writing to {out}; wait for it, or choose another folder."
        ) from None
    try:
        checkpoints.start_or_resume(plan)
        yield checkpoints
        is_finished = True
    finally:
        lock.release()
        if is_finished or not checkpoints.has_work():
            shutil.rmtree(checkpoints.folder)
