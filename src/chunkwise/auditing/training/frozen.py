"""The frozen part of an encoder, run once on every text and remembered."""

import os
import shutil
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from chunkwise.arrays import Indices
from chunkwise.auditing.training.checkpoints import Checkpoints
from chunkwise.errors import InputError, describe
from chunkwise.models.huggingface.anatomy import replacing_forward
from chunkwise.models.huggingface.network import Network
from chunkwise.models.huggingface.pooled import mean_pooled
from chunkwise.models.huggingface.tokenization import Tokens
from chunkwise.notes import Note
from chunkwise.private import create_private_file

_CHECKPOINT = "encoded"
_ROUNDING = 0.02  # of states kept in half precision, once they have been through the last layers


class Frozen:
    """An encoder with each text's pooled features, and on disk the input of its tuned layers."""

    def __init__(self, network: Network, texts: list[Tokens], tuned: Collection[int]) -> None:
        self._network, self._encoder = network, network.module.base_model
        self._texts = texts
        self.lengths = np.array([len(text.ids) for text in texts])
        self._starts = np.concatenate([[0], np.cumsum(self.lengths)])
        self._width = self._encoder.config.hidden_size
        self._layers = _layers_of(self._encoder, max(tuned))
        self._depths = [count for count in tuned if 0 < count < len(self._layers)]
        self._states: dict[int, Path] = {}  # of float16 (tokens, width), text after text
        self._extra_outputs: int | None = None  # where a layer returns a tuple
        self._features = torch.zeros(len(texts), self._width)

    def last(self, count: int) -> torch.nn.ModuleList:
        return torch.nn.ModuleList(self._layers[len(self._layers) - count :])

    @torch.no_grad()
    def encode(self, checkpoints: Checkpoints, progress: Callable[[int, int], None]) -> list[Note]:
        """Run the encoder on every text that it has not yet been run on, and return notes."""
        self._states = {count: checkpoints.folder / f"states-{count}" for count in self._depths}
        waiting, tokens = np.argsort(-self.lengths, kind="stable"), int(self._starts[-1])
        if earlier := checkpoints.read(_CHECKPOINT):
            facts, tensors = earlier
            waiting, self._features = waiting[facts["texts"] :], tensors["features"]
            self._extra_outputs = facts["extra_outputs"]
        else:
            _check_room(checkpoints.folder, 2 * tokens * self._width * len(self._depths))
        for path in self._states.values():
            create_private_file(path)
        with ExitStack() as stack:
            mode = "r+b" if earlier else "wb"
            files = {
                count: stack.enter_context(it.open(mode)) for count, it in self._states.items()
            }
            while len(waiting):
                longest = int(self.lengths[waiting[0]])
                rows = waiting[: self._network.rows_at_once(longest)]
                work = partial(self._encode_batch, rows, files)
                if (features := self._network.within_memory(work, len(rows), longest)) is None:
                    continue
                self._features[rows], waiting = features, waiting[len(rows) :]
                if checkpoints.is_due or not len(waiting):
                    for file in files.values():
                        file.flush()
                        os.fsync(file.fileno())
                    done = len(self._texts) - len(waiting)
                    facts = {"texts": done, "extra_outputs": self._extra_outputs}
                    checkpoints.write(_CHECKPOINT, facts, {"features": self._features})
                progress(tokens - int(self.lengths[waiting].sum()), tokens)
        obstacle = next(filter(None, map(self._obstacle_to_resuming, self._depths)), None)
        if obstacle is None:
            return []
        self._states = {}
        text = (
            f"This encoder cannot start from its middle ({obstacle}), so every epoch ran all its "
            "layers."
        )
        return [Note("all-layers-ran", text)]

    def pooled(self, rows: Indices, tuned: int) -> torch.Tensor:
        """Run some texts through the last layers as they now are."""
        if not tuned:
            return self._features[rows].to(self._encoder.device)
        inputs = self._inputs(rows)
        with ExitStack() as stack:
            if tuned in self._states:
                hidden = np.zeros((*inputs["input_ids"].shape, self._width), np.float32)
                for line, row in zip(hidden, rows, strict=True):
                    count, start = self.lengths[row] * self._width, self._offset(row)
                    read = np.fromfile(self._states[tuned], np.float16, count, offset=start)
                    line[: self.lengths[row]] = read.reshape(-1, self._width)
                state = torch.from_numpy(hidden).to(self._encoder.device)
                extra = self._extra_outputs
                output = state if extra is None else (state, *[None] * extra)
                for layer in self._layers[:-tuned]:
                    stack.enter_context(replacing_forward(layer, lambda *_, **__: output))
            return mean_pooled(self._encoder, inputs)

    def _inputs(self, rows: Indices) -> dict[str, torch.Tensor]:
        return self._network.collate([self._texts[row] for row in rows])

    def _offset(self, row: int) -> int:
        return int(2 * self._width * self._starts[row])

    def _encode_batch(self, rows: Indices, files: dict[int, IO[bytes]]) -> torch.Tensor:
        """Write the states that the tuned layers start from, and return the pooled features."""

        def keep(file: IO[bytes], _layer: object, _inputs: object, output: Any) -> None:
            if isinstance(output, tuple):
                output, self._extra_outputs = output[0], len(output) - 1
            for line, row in zip(output.half().cpu().numpy(), rows, strict=True):
                file.seek(self._offset(row))
                file.write(line[: self.lengths[row]].tobytes())

        with ExitStack() as hooks:
            for count, file in files.items():
                layer = self._layers[-count - 1]
                hooks.enter_context(layer.register_forward_hook(partial(keep, file)))
            return mean_pooled(self._encoder, self._inputs(rows)).cpu()

    def _obstacle_to_resuming(self, tuned: int) -> str | None:
        """Check on two texts that the last layers give the same result from the stored states."""
        rows = np.array([self.lengths.argmin(), self.lengths.argmax()])
        try:
            resumed, plain = self.pooled(rows, tuned), self.pooled(rows, 0)
        except Exception as error:  # its layers may pass more than a state to each other
            return describe(error)
        if (resumed - plain).norm() <= _ROUNDING * plain.norm():
            return None
        return "its results then differ"


def _layers_of(encoder: Any, tuned: int) -> list[torch.nn.Module]:
    depth = getattr(encoder.config, "num_hidden_layers", 0)
    lists = (part for part in encoder.modules() if isinstance(part, torch.nn.ModuleList))
    layers = next((list(each) for each in lists if len(each) == depth), [])
    if tuned > len(layers):
        raise InputError(
            f"This encoder has {len(layers)} layers that can be tuned apart, not {tuned}; lower "
            "`tuned_layers=`."
        )
    return layers


def _check_room(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"Tuning layers keeps {size / 1e9:.1f} GB beside the models while it runs, and "
            f"{free / 1e9:.1f} GB is free; make room, lower `limit=`, or use `tuned_layers=0`."
        )
