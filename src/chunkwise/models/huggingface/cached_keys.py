"""Drafts from cached keys and values: the context is read once, and only what follows it again.

A coalition's kept tokens take their keys from earlier readings, rotated to their new positions.
Keys from the whole prompt still carry what they took from hidden chunks, so each chunk is also read
alone, and its keys lie between the two readings by how much of what came before it is kept.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from chunkwise.arrays import Floats, Masks
from chunkwise.errors import describe
from chunkwise.models.huggingface.alignment import NOWHERE, Alignment, Places
from chunkwise.models.huggingface.anatomy import input_device
from chunkwise.models.huggingface.continuation import AnswerTokens, Continuation, Tables, TokenIds
from chunkwise.models.huggingface.plain_pass import PlainPass
from chunkwise.models.huggingface.prefix_tree import Memory, States
from chunkwise.models.huggingface.products import attention
from chunkwise.models.huggingface.shared_prefix import SharedPrefixPass, tables_by
from chunkwise.models.masker import BatchCounter, Declined

_TOKENS_PER_PASS = {"cpu": 512}
_TOKENS_PER_PASS_ON_GPU = 2048
# A CPU is quickest with one row's keys in its cache, and a GPU with few launches.
_ROW_BY_ROW: tuple[str, ...] = ("cpu",)
_KEYS_PER_PASS = 2**16  # that all the rows of a pass are shown
_KEYS_A_STEP = 32  # oneDNN compiles and keeps a kernel for each shape
_MOST_STEMS = 1024
_NOTHING_AFTER = AnswerTokens((0,))


@dataclass(frozen=True)
class _Row:
    """One prompt. A token with a source takes that token's states, and any other is computed."""

    tokens: TokenIds
    sources: Places
    shares: Floats  # for each token, how far its states are from the lone reading to the whole one

    @cached_property
    def computed(self) -> Places:
        return np.flatnonzero(self.sources == NOWHERE)


@dataclass
class _Readings:
    """A prompt's states, with keys rotated as in the whole prompt."""

    whole: States
    alone: States = field(default_factory=dict)


class CachedKeys:
    """Makes these drafts for a network, by ``plain``'s arithmetic."""

    def __init__(self, passes: SharedPrefixPass, plain: PlainPass) -> None:
        self._passes, self._plain = passes, plain
        self._readings: dict[Alignment, _Readings] = {}

    def forget(self) -> None:
        self._readings = {}

    def check(self, length: int, after: Continuation) -> None:
        """Raise ``Declined`` unless they suit the network, and a prompt of so many tokens."""
        if reason := self._passes.use.reason or self._obstacle:
            raise Declined(reason)
        config = self._plain.module.config.get_text_config()
        slides = "sliding_attention" in (
            getattr(config, "layer_types", None) or ["sliding_attention"]
        )
        window = getattr(config, "sliding_window", None)
        if slides and window and length + after.depth > window:
            raise Declined("the text is longer than the model's sliding window")
        if after.size > min(_MOST_STEMS, self._plain.most_positions):
            raise Declined("what follows the prompt is too long")

    def tables(
        self, whole: Alignment, masks: Sequence[Masks], after: Continuation, counter: BatchCounter
    ) -> Tables:
        readings, done = self._read(whole, counter), 0
        rows = [_row_for(whole, kept) for kept in masks]
        for part in self._in_passes(rows, after):
            found = self._pass(self._plain, part, after, readings)[0]
            yield dict(enumerate(found, done))
            done += len(part)

    def _read(self, whole: Alignment, counter: BatchCounter) -> _Readings:
        if whole in self._readings:
            return self._readings[whole]
        if not (states := self._passes.states(whole.tokens)):
            raise Declined(self._passes.use.reason or "the prompt is a single token")
        dtype = self._plain.products.dtype or self._plain.module.dtype
        readings = _Readings({at: [it.to(dtype) for it in both] for at, both in states.items()})
        alone = {at: [it.clone() for it in both] for at, both in readings.whole.items()}
        head = np.arange(whole.head)
        context = np.arange(whole.head, min(whole.tail, len(whole.tokens) - 1))
        # The first segment was read alone already.
        segments = np.split(context, np.flatnonzero(np.diff(whole.segment_of[context])) + 1)[1:]
        rows = [
            _Row(
                whole.tokens[: whole.head] + whole.tokens[own[0] : own[-1] + 1],
                np.r_[head, np.full(len(own), NOWHERE)],
                np.ones(whole.head + len(own)),
            )
            for own in segments
        ]
        for part in self._in_passes(rows, _NOTHING_AFTER):
            counter.before_batch()
            places = np.concatenate([segments.pop(0) for _ in part])
            computed = self._pass(self._plain, part, _NOTHING_AFTER, readings, keeps=True)[1]
            shifts = places - np.concatenate([row.computed for row in part])
            turn = self._turn(shifts[:, None], dtype)
            for layer, (keys, values) in enumerate(computed):
                alone[layer][0][places] = _turned(keys, turn).to(dtype)
                alone[layer][1][places] = values.to(dtype)
        readings.alone = alone
        return self._readings.setdefault(whole, readings)

    def _in_passes(self, rows: list[_Row], after: Continuation) -> list[list[_Row]]:
        device = input_device(self._plain.module).type
        most = _TOKENS_PER_PASS.get(device, _TOKENS_PER_PASS_ON_GPU)
        most_rows = min(self._plain.most_positions // after.size, self._plain.most_rows)
        parts: list[list[_Row]] = []
        tokens = keys = 0
        for row in rows:
            if not parts or tokens >= most or keys >= _KEYS_PER_PASS or len(parts[-1]) == most_rows:
                parts.append([])
                tokens = keys = 0
            parts[-1].append(row)
            tokens, keys = tokens + len(row.computed) + after.size, keys + len(row.tokens)
        return parts

    def _pass(
        self,
        plain: PlainPass,
        rows: list[_Row],
        after: Continuation,
        readings: _Readings,
        keeps: bool = False,
    ) -> tuple[Floats, list[list[torch.Tensor]]]:
        """Return the rows' tables, and if it ``keeps`` them, each layer's computed states.

        The network is given the computed tokens of all rows as one sequence.
        """
        device, like = input_device(plain.module), readings.whole[0][0]
        descent = np.eye(after.size, dtype=bool)  # which stems each one begins with
        for stem, (parent, _) in enumerate(after.steps, 1):
            descent[stem] |= descent[parent]
        depths = descent.sum(axis=1)[1:] - 1
        tokens, positions, wanted = list[int](), list[int](), list[int]()
        laid_out = []
        for row in rows:
            own = [*row.computed, *(len(row.tokens) - 1 + depths)]
            laid_out.append((row, len(tokens), np.array(own)))
            tokens += [row.tokens[at] for at in row.computed] + [it for _, it in after.steps]
            positions += own
            wanted += range(len(tokens) - after.size, len(tokens))
        together = [[each] for each in laid_out] if device.type in _ROW_BY_ROW else [laid_out]
        mode = _Attention([self._group(each, descent, like) for each in together], readings, keeps)
        given = torch.tensor([tokens, positions, [1] * len(tokens)], device=device)[:, None]
        inputs = dict(zip(("input_ids", "position_ids", "attention_mask"), given, strict=True))
        try:
            # Outermost, so that the many small steps of its own pass through no other mode.
            with mode, plain.products.in_use(), plain.logits_of(lambda states: states[:, wanted]):
                logits = plain.module(**inputs, use_cache=False, return_dict=True).logits[0]
        except Exception as error:  # a real pass will either manage, or say what is wrong
            raise Declined(f"a pass from cached keys failed ({describe(error)})") from error
        if mode.layer != len(readings.whole):
            raise Declined("the model does not use PyTorch's scaled_dot_product_attention")
        found = after.rows(logits, [*range(after.size)] * len(rows))
        return found.reshape(len(rows), after.size, -1), mode.computed

    def _group(
        self, rows: list[tuple[_Row, int, Places]], descent: Masks, like: torch.Tensor
    ) -> "_Group":
        """Take each row with its start in the sequence, and its computed tokens' positions.

        ``like`` is any layer's cached keys.
        """
        new = max(len(own) for _, _, own in rows)
        old = max(len(row.tokens) - len(row.computed) for row, _, _ in rows)
        old += -(old + new) % _KEYS_A_STEP
        sources, shifts = np.zeros((2, len(rows), 1, old + new), np.intp)
        shares, computed = np.ones(sources.shape), np.zeros((len(rows), new), np.intp)
        sees = np.zeros((len(rows), new, old + new), bool)
        sees[:, :, old] = True  # padding that saw nothing would give NaN
        real = list[int]()
        for at, (row, start, own) in enumerate(rows):
            taken, count, stems = np.flatnonzero(row.sources != NOWHERE), len(own), len(descent)
            sources[at, 0, : len(taken)] = row.sources[taken]
            shifts[at, 0, : len(taken)] = taken - row.sources[taken]
            shares[at, 0, : len(taken)] = row.shares[taken]
            computed[at, :count] = start + np.arange(count)
            real += range(at * new, at * new + count)
            sees[at, :count, : len(taken)] = own[:, None] > taken
            among = own[:, None] >= own
            among[-stems:, -stems:] = descent
            sees[at, :count, old : old + count] = among
        device, dtype, heads = input_device(self._plain.module), like.dtype, like.shape[1]
        mask = torch.from_numpy(np.where(sees, np.float32(0), -np.inf)).to(device, dtype)
        return _Group(
            torch.tensor(heads * sources + np.arange(heads)[:, None], device=device),
            torch.tensor(computed, device=device),
            torch.tensor(real, device=device),
            torch.tensor(shares[..., None], dtype=dtype, device=device),
            self._turn(shifts, dtype),
            mask[:, None],
        )

    def _turn(self, shifts: Places, dtype: torch.dtype) -> torch.Tensor:
        """Return the cosines and signed sines that move keys on: (2, *shifts, rotated size)."""
        angles = torch.from_numpy(shifts)[..., None] * self._frequencies[0]
        cos, sin = angles.cos(), angles.sin()
        turn = torch.stack([torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)])
        return turn.to(input_device(self._plain.module), dtype)

    @cached_property
    def _frequencies(self) -> list[torch.Tensor]:
        buffers = self._plain.module.named_buffers()
        return [it.cpu().float() for name, it in buffers if name.endswith(".inv_freq")]

    @cached_property
    def _obstacle(self) -> str | None:
        """The trial moves a prompt's keys back from later positions, and must give its scores."""
        if len(self._frequencies) != 1:
            return "the model does not have one set of rotary positions"
        plain, shift = self._passes.plain, 5
        drawn = tuple(np.random.default_rng(0).integers(plain.vocabulary, size=8).tolist())
        prompt, after = drawn[:6], AnswerTokens(drawn[6:])
        try:
            memory, ids = Memory({}), plain.padded([prompt])["input_ids"]
            later = torch.arange(len(prompt), device=ids.device)[None] + shift
            plain.last(1, True, input_ids=ids, position_ids=later, **{plain.cache_name: memory})
            states = {
                layer: [torch.cat([it[:shift], it]) for it in both]
                for layer, both in memory.states.items()
            }
            sources = np.array([shift, shift + 1, NOWHERE, shift + 3, shift + 4, NOWHERE])
            rows = [_Row(prompt, sources, np.ones(len(prompt)))] * 2
            found = self._pass(plain, rows, after, _Readings(states))[0]
        except Declined as declined:
            return str(declined)
        except Exception as error:
            return f"their trial failed ({describe(error.__cause__ or error)})"
        if not abs(found - tables_by(plain, [prompt], after)).max() <= self._passes.precision:
            return "in a trial, moved keys differed from the plain pass"
        return None


def _row_for(whole: Alignment, kept: Masks) -> _Row:
    tokens, sources = whole.of(kept)
    sources[sources >= min(whole.tail, len(whole.tokens) - 1)] = sources[-1] = NOWHERE
    sizes = np.bincount(whole.segment_of[whole.head :], minlength=len(whole.span_of))
    before = np.cumsum(sizes) - sizes
    left = np.cumsum(own := sizes * whole.segments_kept(kept)) - own
    # The root, since the first text to come before a chunk changes it more than the last does.
    shares = np.sqrt(np.divide(left, before, out=np.ones(len(sizes)), where=before > 0))
    return _Row(tokens, sources, shares[whole.segment_of[sources]])


def _turned(keys: torch.Tensor, turn: torch.Tensor) -> torch.Tensor:
    """Rotate keys along their last axis, whose two halves are paired."""
    cos, sin = turn
    part, rest = keys.tensor_split([cos.shape[-1]], dim=-1)
    part = part.roll(part.shape[-1] // 2, -1).mul_(sin).addcmul_(part, cos)
    return torch.cat([part, rest], -1) if rest.numel() else part


@dataclass
class _Group:
    """Rows that attend together, each padded to ``old`` cached tokens and ``new`` computed ones."""

    sources: torch.Tensor  # (rows, heads, old + new), among the readings' tokens × heads
    computed: torch.Tensor  # (rows, new), as places in the pass's sequence
    real: torch.Tensor  # which of the rows × new are not padding
    shares: torch.Tensor
    turn: torch.Tensor
    mask: torch.Tensor  # (rows, 1, new, old + new), until the first layer repeats its queries


class _Attention(TorchFunctionMode):
    """Takes the place of each layer's attention for one pass, on this thread alone."""

    def __init__(self, groups: list[_Group], readings: _Readings, keeps: bool) -> None:
        super().__init__()
        self._groups, self._readings, self._keeps = groups, readings, keeps
        self.layer = 0
        self.computed: list[list[torch.Tensor]] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is not functional.scaled_dot_product_attention:
            return func(*args, **(kwargs or {}))
        queries, *own = (each[0].transpose(0, 1) for each in args[:3])  # (tokens, heads, size)
        whole = self._readings.whole[self.layer][0]
        # The network may have repeated each key for the heads that share it.
        own = [each[:, :: each.shape[1] // whole.shape[1]].to(whole.dtype) for each in own]
        if self._keeps:
            self.computed.append(own)
        found = [self._attend(it, queries, own, kwargs.get("scale")) for it in self._groups]
        self.layer += 1
        return torch.cat(found).transpose(0, 1)[None]

    def _attend(
        self, group: _Group, queries: torch.Tensor, own: list[torch.Tensor], scale: float | None
    ) -> torch.Tensor:
        (rows, new), heads = group.computed.shape, own[0].shape[1]

        def taken(states: torch.Tensor) -> torch.Tensor:
            found = states.flatten(0, 1).index_select(0, group.sources.ravel())
            return found.view(*group.sources.shape, -1)

        cached = list(map(taken, self._readings.whole[self.layer]))
        for at, alone in enumerate(self._readings.alone.get(self.layer, ())):
            cached[at] = taken(alone).lerp_(cached[at], group.shares)
        keys, values = _turned(cached[0], group.turn), cached[1]
        keys[:, :, -new:], values[:, :, -new:] = (it[group.computed].transpose(1, 2) for it in own)
        # Heads that share keys attend as one, with their queries end to end.
        asking = queries[group.computed].transpose(1, 2).reshape(rows, heads, -1, queries.shape[2])
        if not self.layer:
            group.mask = group.mask.repeat(1, 1, queries.shape[1] // heads, 1)
        found = attention(asking, keys, values, group.mask, scale)
        return (
            found.reshape(rows, -1, new, values.shape[3]).transpose(1, 2).flatten(0, 1)[group.real]
        )
