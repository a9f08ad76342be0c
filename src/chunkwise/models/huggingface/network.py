"""Running a Hugging Face network on token ids: batches, devices, gradients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from inspect import signature
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from chunkwise.attribution.game import Floats
from chunkwise.errors import ModelError, describe
from chunkwise.models.huggingface.anatomy import encoder_of, is_autocast, is_quantized
from chunkwise.models.huggingface.last_layer import LastLayer, answering
from chunkwise.models.huggingface.pooled import PooledClassifier
from chunkwise.models.huggingface.tokenization import Ids, Tokens
from chunkwise.models.outputs import Tally

# On a CPU, larger batches fall out of the cache and run slower. These run near the cores' peak, so
# int8 weights (which move the logits) and a process for each core gain nothing.
_TOKENS_PER_BATCH = {"cpu": 1024}
_TOKENS_PER_BATCH_ON_GPU = 16384
_MOST_PADDING = 1.1  # longest over shortest in one batch
# Architectures whose logits do not change under masked padding on the right. Others are
# batched only with sequences of their own length.
_PADDABLE = frozenset(
    {"albert", "bert", "distilbert", "electra", "modernbert", "roberta", "xlm-roberta"}
)

# One thread at a time borrows an encoder, since borrowing changes it.
_LOCKS: WeakKeyDictionary[torch.nn.Module, RLock] = WeakKeyDictionary()


class Network:
    def __init__(self, module: Any, device: torch.device | None, batch_size: int | None) -> None:
        self.module = module
        self._device = device  # None: wherever the module is
        self._pad_id = getattr(module.config, "pad_token_id", None)
        self._end_id = getattr(module.config, "eos_token_id", None)
        self.is_quantized = is_quantized(module)
        # Decoders without a padding token refuse batches altogether. Dynamic quantization takes
        # its scales from the whole batch, so that each text would move the others' scores.
        self._most_rows = 1 if self._pad_id is None or self.is_quantized else batch_size or 1024
        is_stock = type(module).__module__.startswith("transformers.")
        is_known = is_stock or isinstance(module, PooledClassifier)
        self._paddable = is_known and module.config.model_type in _PADDABLE
        self._keywords = {"return_dict": True} if is_stock else {}
        if "use_cache" in signature(module.forward).parameters:
            self._keywords["use_cache"] = False
        self._shrink = 1  # how many times smaller than usual batches must be to fit in memory
        self._last_layer: LastLayer | None = None

    def for_module(self, module: Any) -> "Network":
        return Network(module, self._device, self._most_rows)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Put the network on its device, frozen and in evaluation mode, and then back."""
        with _LOCKS.setdefault(encoder_of(self.module), RLock()), self._made_ready():
            yield

    @contextmanager
    def _made_ready(self) -> Iterator[None]:
        module = self.module
        modes = [(part, part.training) for part in module.modules()]
        trainable = [weight for weight in module.parameters() if weight.requires_grad]
        home = module.device
        try:
            module.eval().requires_grad_(False)
            if self._device is not None:
                module.to(self._device)
            if not (self.is_quantized or is_autocast(module)):  # it would round otherwise
                self._last_layer = LastLayer.of(module)
            yield
        finally:
            self._last_layer = None
            if module.device != home:
                module.to(home)
            for weight in trainable:
                weight.requires_grad_(True)
            for part, training in modes:
                part.training = training

    def logits(self, sequences: Sequence[Tokens], tally: Tally) -> Floats:
        # BART and T5 refuse a batch whose rows differ in their number of end tokens.
        ends = [self._ends(tokens) for tokens in sequences]
        waiting = sorted(range(len(ends)), key=lambda row: (ends[row], -len(sequences[row].ids)))
        found: dict[int, Floats] = {}
        while waiting:
            tally(0)
            longest = len(sequences[waiting[0]].ids)
            shortest = longest / _MOST_PADDING if self._paddable else longest
            rows = waiting[: self.rows_at_once(longest)]
            rows = [row for row in rows if ends[row] == ends[rows[0]]]
            rows = [row for row in rows if len(sequences[row].ids) >= shortest]
            try:
                with torch.no_grad():
                    logits = self.quickly(self.collate([sequences[row] for row in rows]))
            except ModelError as error:
                if len(rows) == 1 or not isinstance(error.__cause__, torch.OutOfMemoryError):
                    raise
                self._shrink *= 2
                continue
            found.update(zip(rows, as_floats(logits), strict=True))
            del waiting[: len(rows)]
            tally(len(rows))
        return np.array([found[row] for row in range(len(sequences))])

    def _ends(self, tokens: Tokens) -> int:
        return int((tokens.ids == self._end_id).sum()) if isinstance(self._end_id, int) else 0

    @property
    def tokens_at_once(self) -> int:
        return _TOKENS_PER_BATCH.get(self.module.device.type, _TOKENS_PER_BATCH_ON_GPU)

    def rows_at_once(self, length: int) -> int:
        return max(1, min(self.tokens_at_once // length, self._most_rows) // self._shrink)

    def collate(self, batch: Sequence[Tokens]) -> dict[str, torch.Tensor]:
        width = max(len(tokens.ids) for tokens in batch)

        def padded(rows: list[Ids], filler: int) -> torch.Tensor:
            table = np.full((len(rows), width), filler)
            for line, row in zip(table, rows, strict=True):
                line[: len(row)] = row
            return torch.from_numpy(table).to(self.module.device)

        inputs = {
            "input_ids": padded([tokens.ids for tokens in batch], self._pad_id or 0),
            "attention_mask": padded([np.ones_like(tokens.ids) for tokens in batch], 0),
        }
        if types := [tokens.types for tokens in batch if tokens.types is not None]:
            inputs["token_type_ids"] = padded(types, 0)
        return inputs

    def quickly(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        short = self._last_layer
        with short.in_place(inputs["attention_mask"]) if short else nullcontext():
            return self.forward(inputs)

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        try:
            output = self.module(**inputs, **self._keywords)
        except Exception as error:
            raise ModelError(
                f"The model failed ({describe(error)}). Check that the tokenizer is the model's "
                "own; if it reads fewer tokens than its configuration says, state its window."
            ) from error
        logits = (
            output.get("logits") if isinstance(output, dict) else getattr(output, "logits", None)
        )
        if not isinstance(logits, torch.Tensor) or logits.ndim != 2:
            raise ModelError(
                f"{type(self.module).__name__} has no head that classifies a whole text; load it "
                "with AutoModelForSequenceClassification."
            )
        return logits

    def forward_between(self, tokens: Tokens, baseline: Ids, shares: torch.Tensor) -> torch.Tensor:
        """Run with each word embedding a share (rows, tokens) of the way from a baseline's.

        The ids go in as usual and their embeddings are swapped, so that positions, pooling
        and everything else that a model reads from ids stay as they are.
        """
        embeddings = self.module.get_input_embeddings()
        embed = embeddings.forward
        start = embed(torch.from_numpy(baseline).to(self.module.device))
        inputs = self.collate([tokens] * len(shares))

        def between(found: torch.Tensor) -> Any:
            return (start + shares[..., None] * (found - start)).to(start.dtype)

        def blend(ids: torch.Tensor) -> Any:
            found, width = embed(ids), len(tokens.ids)
            if torch.equal(ids[:, :width], inputs["input_ids"]):  # Longformer adds its own padding
                return torch.cat([between(found[:, :width]), found[:, width:]], dim=1)
            if torch.equal(ids.T, inputs["input_ids"]):  # XLNet puts the tokens before the rows
                return between(found.transpose(0, 1)).transpose(0, 1)
            raise ValueError("it rearranges the tokens before it embeds them")

        with answering(embeddings, blend):
            return self.quickly(inputs)


def as_floats(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()


def choose_device(name: str | None) -> torch.device:
    if name is None:
        gpu = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else None
        return torch.device(gpu or "cpu")
    try:
        return torch.empty(0, device=name).device
    except Exception as error:
        raise ModelError(
            f"The device {name!r} is not available here; use cpu, or leave it out to take a GPU "
            "if there is one."
        ) from error
