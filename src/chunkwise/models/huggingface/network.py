"""Running a Hugging Face network on token ids: borrowing it, batches, and limits of memory."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, partial
from inspect import signature
from threading import RLock
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch

from chunkwise import scheduler
from chunkwise.arrays import Floats
from chunkwise.errors import ModelError, blaming_the_device, describe
from chunkwise.models.huggingface import device as devices
from chunkwise.models.huggingface.anatomy import (
    encoder_of,
    input_device,
    is_autocast,
    is_dispatched,
    is_quantized,
    is_stock,
    positions_of,
    replacing_forward,
)
from chunkwise.models.huggingface.heads import window_within
from chunkwise.models.huggingface.last_layer import LastLayer
from chunkwise.models.huggingface.pooled import PooledClassifier
from chunkwise.models.huggingface.products import Products
from chunkwise.models.huggingface.tokenization import Ids, Tokens
from chunkwise.models.masker import BatchCounter, Declined, ShortcutUse
from chunkwise.models.options import ModelOptions

T = TypeVar("T")

# Architectures whose logits are known not to change under masked padding on the right.
_PADDABLE = frozenset(
    {"albert", "bert", "distilbert", "electra", "modernbert", "roberta", "xlm-roberta"}
)

# One thread at a time borrows an encoder, since borrowing changes it.
_LOCKS: WeakKeyDictionary[torch.nn.Module, RLock] = WeakKeyDictionary()
_BORROWERS: dict["Network", int] = {}  # the thread that has borrowed each network
Request = tuple[Sequence[Tokens], BatchCounter]  # sequences to score, and where to count them


class _PaddingMatters(Exception):
    """Padding changed the logits of a network that is not known to ignore it."""


class Network:
    """A torch module, which may be the user's own, and the way to feed it batches."""

    def __init__(self, module: Any, device: torch.device | None, batch_size: int | None) -> None:
        self.module = module
        if device is not None and is_dispatched(module):
            if device.type != input_device(module).type:
                raise ModelError(
                    f"accelerate runs this model on {input_device(module)}, and it cannot be "
                    "moved; leave `device=` out."
                )
            device = None
        self._device = device  # None: wherever the module is
        self._pad_id = getattr(module.config, "pad_token_id", None)
        self._width = getattr(module.config, "hidden_size", None)
        self.is_quantized = is_quantized(module)
        # Decoders without a padding token refuse batches altogether. Dynamic quantization takes
        # its scales from the whole batch, so that each text would move the others' scores.
        self._most_rows = 1 if self._pad_id is None or self.is_quantized else batch_size or 1024
        is_known = is_stock(module) or isinstance(module, PooledClassifier)
        self._ignores_padding = is_known and module.config.model_type in _PADDABLE
        self._keywords = {"return_dict": True} if is_stock(module) else {}
        if "use_cache" in signature(module.forward).parameters:
            self._keywords["use_cache"] = False
        self._tokens_that_fit: int | None = None  # once memory has run out
        self._in_flight: Callable[[], Floats] | None = None  # a function that waits for a pass
        self._last_layer: LastLayer | None = None
        self.shortcuts: tuple[ShortcutUse, ...] = ()  # as of the latest time that it was borrowed

    def for_module(self, module: Any) -> "Network":
        return Network(module, self._device, self._most_rows)

    @property
    def device(self) -> torch.device:
        """Where the network runs while it is borrowed."""
        return self._device or input_device(self.module)

    @property
    def policy(self) -> devices.Policy:
        return devices.policy_for(self.device)

    @property
    def half_precision(self) -> torch.dtype | None:
        """The type that the network computes in, if that is coarser than float32."""
        if is_autocast(self.module):  # it may be float16 or bfloat16, so assume the coarser
            return torch.bfloat16
        dtype: torch.dtype = self.module.dtype
        if dtype == torch.float32 and self.device.type != "meta":
            return devices.float32_rounding(self.device)
        return dtype if torch.finfo(dtype).bits < 32 else None

    def held(self) -> AbstractContextManager[object]:
        """Borrow the network for a whole job, unless that would only keep other threads waiting."""
        is_away = self._device not in (None, self.module.device)
        return self.borrowed() if is_away or self.policy.lanes > 1 else nullcontext()

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Put the network on its device, frozen and in evaluation mode, and then back.

        A nested block does nothing, whether on the same thread or in one of its lanes.
        """
        if _BORROWERS.get(self) == scheduler.owner_thread():
            yield
            return
        lock = _LOCKS.setdefault(encoder_of(self.module), RLock())
        with lock, blaming_the_device(), self._made_ready():
            try:
                _BORROWERS[self] = scheduler.owner_thread()
                yield
            finally:
                _BORROWERS.pop(self, None)

    @contextmanager
    def _made_ready(self) -> Iterator[None]:
        module = self.module
        modes = [(part, part.training) for part in module.modules()]
        # By name, since offloading replaces the weights after each pass.
        trainable = {name for name, weight in module.named_parameters() if weight.requires_grad}
        home = module.device
        try:
            module.eval().requires_grad_(False)
            if self._device is not None:
                devices.moved(module, self._device)
            self._try_last_layer()
            yield
        finally:
            self._last_layer = self._in_flight = None
            for name, weight in module.named_parameters():
                weight.requires_grad_(name in trainable)
            for part, training in modes:
                part.training = training
            if module.device != home:  # last, since it fails on a device that has failed
                module.to(home)

    def _try_last_layer(self) -> None:
        try:
            if self.is_quantized or is_autocast(self.module):
                raise Declined("it would round differently from a quantized or autocast network")
            self._last_layer = LastLayer.checked(self.module, is_rounded=bool(self.half_precision))
            self.shortcuts = (ShortcutUse("last layer", used=True),)
        except Declined as declined:
            self.shortcuts = (ShortcutUse("last layer", used=False, reason=str(declined)),)

    def logits(self, sequences: Sequence[Tokens], counter: BatchCounter) -> Floats:
        """Score some sequences. Only the windows of one text ever share a pass.

        Rounding depends on the shape of a pass, so sharing one between documents would make each
        result depend on the others in its run.
        """
        if scheduler.is_window_lane():
            return scheduler.batched(self._in_padded_passes, (sequences, counter))
        return self._in_padded_passes([(sequences, counter)])[0]

    def rounded_logits(
        self, rounding: Products, sequences: Sequence[Tokens], counter: BatchCounter
    ) -> Floats:
        """Score some sequences with the products in a coarser type. The weights are only read."""
        return self._in_padded_passes([(sequences, counter)], rounding)[0]

    def _in_padded_passes(
        self, requests: list[Request], rounding: Products | None = None
    ) -> list[Floats]:
        """Score several requests in passes of similar lengths that fit in memory."""
        sequences = [tokens for each, _ in requests for tokens in each]
        counters = [counter for each, counter in requests for _ in each]
        lengths = [len(tokens.ids) for tokens in sequences]
        # BART and T5 refuse a batch whose rows differ in their number of end tokens.
        end = getattr(self.module.config, "eos_token_id", None)
        ends = [int((it.ids == end).sum()) if isinstance(end, int) else 0 for it in sequences]
        waiting = sorted(range(len(sequences)), key=lambda row: (ends[row], -lengths[row]))
        policy, found = self.policy, dict[int, Floats]()
        run = partial(self._rounded_pass, rounding) if rounding else self._checked_pass
        may_pad = self._ignores_padding or policy.tries_padding
        while waiting:
            first = waiting[0]
            counters[first].before_batch()
            longest, rows, padding = lengths[first], list[int](), 0
            shortest = longest / policy.stretch if may_pad else longest
            for row in waiting[: self.rows_at_once(longest)]:
                padding += longest - lengths[row]
                if ends[row] != ends[first] or lengths[row] < shortest or padding > policy.padding:
                    break
                rows.append(row)
            work = partial(run, [sequences[row] for row in rows])
            try:
                logits = self.within_memory(work, len(rows), longest)
            except _PaddingMatters:  # only for these requests, so no later result depends on them
                may_pad, logits = False, None
            if logits is not None:
                found.update(zip(rows, logits, strict=True))
                del waiting[: len(rows)]
                for counter, count in Counter(counters[row] for row in rows).items():
                    counter.count(count)
        cuts = np.cumsum([len(each) for each, _ in requests])[:-1]
        return np.split(np.array([found[row] for row in range(len(sequences))]), cuts)

    def _rounded_pass(self, rounding: Products, batch: list[Tokens]) -> Floats:
        """float16 can overflow, and a layer may refuse the type. The pass is then not rounded."""
        with suppress(ModelError), rounding.in_use():
            if np.isfinite(logits := self._checked_pass(batch)).all():
                return logits
        return self._checked_pass(batch)

    def _checked_pass(self, batch: list[Tokens]) -> Floats:
        """Run one pass. Where padding may matter, check the most padded row by running it alone."""
        needs_check = not self._ignores_padding and len(batch[-1].ids) < len(batch[0].ids)
        alone = self._launch(batch[-1:]) if needs_check else None
        try:
            together = self._launch(batch)
        except ModelError as error:
            if alone and not devices.is_out_of_memory(error):
                raise _PaddingMatters from error
            raise
        scheduler.pause()  # other lanes prepare their passes while the device runs this one
        logits = together()
        if alone:
            # Passes of different shapes round differently, by this share of the largest logit.
            rounding = 2e-2 if self.half_precision else 1e-4
            if not abs(alone() - logits[-1]).max() <= rounding * abs(logits).max():
                raise _PaddingMatters
        return logits

    def _launch(self, batch: Sequence[Tokens]) -> Callable[[], Floats]:
        """Start a pass, and return a function that waits for its logits.

        The pass before is fetched first. A device works in order, so fetching it later would mean
        waiting for this one too.
        """
        earlier, self._in_flight = self._in_flight, None
        if earlier:
            earlier()
        with torch.no_grad():
            logits = self._shortened_forward(self.collate(batch))
        self._in_flight = cache(partial(as_floats, logits))
        return self._in_flight

    def in_passes(
        self, run: Callable[[list[int]], T], lengths: Sequence[int], counter: BatchCounter
    ) -> Iterator[tuple[list[int], T]]:
        """Call ``run`` on batches of row numbers, the longest rows first, and yield its results."""
        waiting = sorted(range(len(lengths)), key=lambda row: -lengths[row])
        while waiting:
            scheduler.pause()
            counter.before_batch()
            longest = lengths[waiting[0]]
            rows = waiting[: self.rows_at_once(longest)]
            if (found := self.within_memory(partial(run, rows), len(rows), longest)) is not None:
                del waiting[: len(rows)]
                counter.count(len(rows))
                yield rows, found

    def within_memory(self, work: Callable[[], T], rows: int, length: int) -> T | None:
        """Do a pass. If memory runs out, return None, and allow half its size from now on."""
        try:
            return work()
        except (ModelError, RuntimeError) as error:
            if not devices.is_out_of_memory(error):
                raise
            if rows == 1:
                raise ModelError(
                    f"The memory of {self.device} ran out on a single text. Free some, "
                    'lower `window=`, or use `dtype="bfloat16"` or `device="cpu"`.'
                ) from error.__cause__ or error
        self._tokens_that_fit = min(self.tokens_at_once, rows * length // 2)
        return None

    @property
    def tokens_at_once(self) -> int:
        return self._tokens_that_fit or self.policy.tokens

    def rows_at_once(self, length: int) -> int:
        tokens = self._tokens_that_fit or self.policy.tokens_for(self._width)
        return max(1, min(tokens // length, self._most_rows))

    def collate(self, batch: Sequence[Tokens]) -> dict[str, torch.Tensor]:
        width = max(len(tokens.ids) for tokens in batch)

        def padded(rows: list[Ids], filler: int) -> torch.Tensor:
            table = np.full((len(rows), width), filler)
            for line, row in zip(table, rows, strict=True):
                line[: len(row)] = row
            return torch.from_numpy(table).to(input_device(self.module))

        inputs = {
            "input_ids": padded([tokens.ids for tokens in batch], self._pad_id or 0),
            "attention_mask": padded([np.ones_like(tokens.ids) for tokens in batch], 0),
        }
        if types := [tokens.types for tokens in batch if tokens.types is not None]:
            inputs["token_type_ids"] = padded(types, 0)
        return inputs

    def _shortened_forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        short = self._last_layer
        with short.in_place(inputs["attention_mask"]) if short else nullcontext():
            return self.forward(inputs)

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        try:
            output = self.module(**inputs, **self._keywords)
        except Exception as error:
            raise ModelError(
                f"The model failed ({describe(error)}). Check that the tokenizer is the model's "
                "own; if it reads fewer tokens than its configuration says, state its `window=`."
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
        start = embed(torch.from_numpy(baseline).to(input_device(self.module)))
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

        with replacing_forward(embeddings, blend):
            return self._shortened_forward(inputs)


def as_floats(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()


def module_and_tokenizer(given: object) -> tuple[Any, Any] | None:
    """Return the two parts of a pair that the user may have given in either order."""
    if isinstance(given, tuple) and len(given) == 2:
        for module, tokenizer in (given, given[::-1]):
            if isinstance(module, torch.nn.Module) and hasattr(tokenizer, "unk_token_id"):
                return module, tokenizer
    return None


def network_for(module: Any, options: ModelOptions) -> Network:
    device = None if options.device is None else devices.choose_device(options.device)
    return Network(module, device, options.batch_size)


def window_of(module: Any, tokenizer: Any, asked: int | None) -> int | None:
    return window_within(positions_of(module), tokenizer, asked)
