"""Prompts as a tree of tokens, so that a causal model computes each shared beginning once.

A node is one token after one particular beginning, and keeps that token's keys and values. New
nodes of many prompts go through the network together: each has its depth as its position, and a
mask lets it attend to its own ancestors alone. Attention costs as much masked as not, so a pass is
laid out in short rows, and each row is shown only its own nodes' ancestors, from any row.
"""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from chunkwise.arrays import Floats, Masks
from chunkwise.models.huggingface.anatomy import input_device
from chunkwise.models.huggingface.continuation import AnswerTokens, Continuation, Tables, TokenIds
from chunkwise.models.huggingface.plain_pass import PlainPass

_ROOT = -1
# A pass takes prompts until it has this many new nodes, and is cut in two at twice as many.
_NODES_PER_PASS = {"cpu": 768}
_NODES_PER_PASS_ON_GPU = 2048
_NODES_PER_ROW = 64  # or a quarter of the depth, since each row has its own copy of the ancestors
MOST_BYTES = 512 * 2**20  # of keys and values; past it, all but the prompt in hand are dropped
# By layer: the keys and the values of some tokens, each (tokens, heads, size).
States = dict[int, list[torch.Tensor]]


class Memory(DynamicCache):  # type: ignore[misc]
    """The usual cache of one prompt, which may begin with some states, and shows what it holds."""

    def __init__(self, states: States) -> None:
        super().__init__()
        self.states: States = {}
        for layer, (keys, values) in states.items():
            self.update(keys.transpose(0, 1)[None], values.transpose(0, 1)[None], layer)

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *more: Any, **named: Any
    ) -> Any:
        found = super().update(keys, values, layer, *more, **named)
        self.states[layer] = [each[0].transpose(0, 1) for each in found]
        return found


class _NodeCache(DynamicCache):  # type: ignore[misc]
    """A cache of every node's keys and values, which shows a pass only those that it needs."""

    def __init__(self) -> None:
        super().__init__()
        self.states: States = {}  # with room for nodes to come
        self.shown = torch.empty(0, 0, dtype=torch.long)  # (rows, older + new) nodes
        self.older = 0  # how many earlier nodes each row is shown
        self.new = range(0)  # the nodes that the whole pass computes

    def get_seq_length(self, *_: Any, **__: Any) -> int:
        return self.older

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, ...]:
        """Take and return (rows, heads, nodes, size)."""
        given = keys.to(values.dtype), values
        self.store(layer, [each.transpose(1, 2).flatten(0, 1)[: len(self.new)] for each in given])
        shown = self.shown.to(keys.device)
        return tuple(
            each.index_select(0, shown.ravel()).view(*shown.shape, *each.shape[1:]).transpose(1, 2)
            for each in self.states[layer]
        )

    def store(self, layer: int, states: list[torch.Tensor]) -> None:
        """Keep the new nodes' states."""
        start, stop = self.new.start, self.new.stop
        kept = self.states.setdefault(layer, [each[:0] for each in states])
        for at, each in enumerate(states):
            if len(kept[at]) < stop:
                larger = each.new_empty((stop + stop // 2, *each.shape[1:]))
                larger[:start] = kept[at][:start]
                kept[at] = larger
            kept[at][start:stop] = each

    def of(self, nodes: list[int]) -> States:
        return {layer: [each[nodes] for each in both] for layer, both in self.states.items()}

    @property
    def nbytes(self) -> int:
        return self.new.stop * sum(each[0].nbytes for both in self.states.values() for each in both)


class PrefixTree:
    """A tree of the prompts' tokens, with the keys and values of each.

    ``row`` is the least width of a row, and ``gap`` is how many masked nodes to put between a row's
    older and new ones. Neither should change any answer, which a trial checks.
    """

    def __init__(self, plain: PlainPass, row: int = _NODES_PER_ROW, gap: int = 0) -> None:
        self._plain, self._row, self._gap = plain, row, gap
        self._device = input_device(plain.module)
        self._size = _NODES_PER_PASS.get(self._device.type, _NODES_PER_PASS_ON_GPU)
        self._store = _NodeCache()
        self._nodes: list[tuple[int, int, int]] = []  # parent, token and depth; parents first
        self._children: dict[tuple[int, int], int] = {}  # by parent and token
        self.trunk: TokenIds = ()  # the latest tokens to be planted, which are never dropped

    def plant(self, tokens: TokenIds, states: States) -> None:
        """Take the states of a beginning from a plain pass."""
        first, known = len(self._nodes), len(self._path(tokens))
        self._grow(tokens)
        self.trunk = tokens
        if known < len(tokens):
            self._store.new = range(first, len(self._nodes))
            for layer, both in states.items():
                self._store.store(layer, [each[known : len(tokens)] for each in both])

    def states(self, tokens: TokenIds) -> States:
        """Return the states of a beginning, computing those that the tree lacks."""
        first = len(self._nodes)
        self._grow(tokens)
        self._compute(first, [], AnswerTokens((0,)))
        return self._store.of(self._path(tokens)) if tokens else {}

    def tables(self, prompts: Sequence[TokenIds], after: Continuation) -> Tables:
        # In this order a prompt shares most with its neighbours. The next is at the end.
        waiting = sorted(range(len(prompts)), key=prompts.__getitem__, reverse=True)
        while waiting:
            if self._store.nbytes > MOST_BYTES:
                self._prune(prompts[waiting[-1]])
            first, asked = len(self._nodes), dict[int, list[int]]()
            while waiting and len(self._nodes) - first < self._size:
                at = waiting.pop()
                asked[at] = self._ask(prompts[at], after)
                if len(asked) == self._plain.most_rows:
                    break
            rows = self._compute(first, [node for nodes in asked.values() for node in nodes], after)
            yield dict(zip(asked, np.split(rows, len(asked)), strict=True))

    def _prune(self, prompt: TokenIds) -> None:
        """Drop every node but the trunk's and those that one prompt can use."""
        kept = sorted({*self._path(self.trunk), *self._path(prompt)})
        moved = {_ROOT: _ROOT} | {old: new for new, old in enumerate(kept)}
        nodes = [self._nodes[at] for at in kept]
        self._nodes = [(moved[parent], token, depth) for parent, token, depth in nodes]
        self._children = {(up, token): at for at, (up, token, _) in enumerate(self._nodes)}
        self._store.states, self._store.new = self._store.of(kept) if kept else {}, range(len(kept))

    def _path(self, tokens: TokenIds) -> list[int]:
        """Return the nodes of as many of the tokens as the tree has."""
        path = [_ROOT]
        for token in tokens:
            if (node := self._children.get((path[-1], token))) is None:
                break
            path.append(node)
        return path[1:]

    def _add(self, parent: int, token: int) -> int:
        self._nodes.append((parent, token, 0 if parent == _ROOT else self._nodes[parent][2] + 1))
        return len(self._nodes) - 1

    def _grow(self, tokens: TokenIds) -> int:
        node = _ROOT
        for token in tokens:
            if (node, token) not in self._children:
                self._children[node, token] = self._add(node, token)
            node = self._children[node, token]
        return node

    def _ask(self, prompt: TokenIds, after: Continuation) -> list[int]:
        """Return a node for each stem. They are always new, since logits are not kept."""
        nodes = [self._add(self._grow(prompt[:-1]), prompt[-1])]
        for parent, token in after.steps:
            nodes.append(self._add(nodes[parent], token))
        return nodes

    def _compute(self, first: int, asked: list[int], after: Continuation) -> Floats:
        """Run the nodes from ``first`` on, and return a table's row for each that is asked."""
        rows, done = [np.empty((0, after.columns))], 0
        while first < len(self._nodes):
            next_asked = asked[done : done + self._plain.most_positions + 1]
            ends = [first + 2 * self._size, len(self._nodes)]
            new = range(first, min(*ends, *next_asked[self._plain.most_positions :]))
            wanted = [node - first for node in next_asked if node in new]
            logits = self._logits(new, wanted or [0])
            if wanted:
                stems = [(done + at) % after.size for at in range(len(wanted))]
                rows.append(after.rows(logits, stems))
            first, done = new.stop, done + len(wanted)
        return np.concatenate(rows)

    def _logits(self, new: range, wanted: list[int]) -> torch.Tensor:
        module, store = self._plain.module, self._store
        shown, sees = self._laid_out(new)
        width = sees.shape[1]
        _, tokens, depths = torch.tensor(self._nodes)[shown].to(self._device).unbind(-1)
        store.shown, store.new = shown, new
        store.older = shown.shape[1] - width
        inputs = {
            "input_ids": tokens[:, -width:].contiguous(),
            "position_ids": depths[:, -width:].contiguous(),
            "attention_mask": _masks(module, sees.to(self._device), depths),
            self._plain.cache_name: store,
        }
        # logits_to_keep would take the same places in every row.
        with self._plain.logits_of(lambda states: states.flatten(0, 1)[None, wanted]):
            logits: torch.Tensor = self._plain.call(**inputs, use_cache=True).logits[0]
        return logits

    def _laid_out(self, new: range) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each row's nodes (rows, older + new), and the mask (rows, new, older + new)."""
        rows = ceil(len(new) / max(self._row, self._nodes[new[-1]][2] // 4))
        width = ceil(len(new) / rows)
        parts = [new[start : start + width] for start in range(0, len(new), width)]
        found = list(map(self._ancestry, parts))
        most = max(len(old) for old, _ in found)
        older = most + self._gap
        shown = np.zeros((len(parts), older + width), dtype=np.int64)  # padded with any node
        sees = np.zeros((len(parts), width, older + width), dtype=bool)
        for row, (part, (old, seen)) in enumerate(zip(parts, found, strict=True)):
            # Padding comes first, where attention can skip it.
            columns = [*range(most - len(old), most), *range(older, older + len(part))]
            shown[row, columns] = [*old, *part]
            sees[row][: len(part), columns] = seen
            sees[row, len(part) :, -1] = True  # padding that saw nothing would give NaN
        return torch.from_numpy(shown), torch.from_numpy(sees)

    def _ancestry(self, new: range) -> tuple[list[int], Masks]:
        """Return the new nodes' older ancestors, and what each sees: (new, older + new)."""
        lines: dict[int, list[int]] = {}
        for parent in {self._nodes[node][0] for node in new}.difference(new):
            line, node = lines.setdefault(parent, []), parent
            while node != _ROOT:
                line.append(node)
                node = self._nodes[node][0]
        old = sorted({node for line in lines.values() for node in line})
        sees = np.zeros((len(new), len(old) + len(new)), dtype=bool)
        for row, node in enumerate(new):
            if (parent := self._nodes[node][0]) in new:
                sees[row] = sees[parent - new.start]
            else:
                sees[row, np.searchsorted(old, lines[parent])] = True
            sees[row, len(old) + row] = True
        return old, sees


def _masks(module: Any, sees: torch.Tensor, depths: torch.Tensor) -> Any:
    """Return additive masks with the sliding window applied, which a network would not do."""

    def added(allowed: torch.Tensor) -> torch.Tensor:
        mask = torch.zeros_like(allowed, dtype=module.dtype)
        return mask.masked_fill_(~allowed, torch.finfo(mask.dtype).min)[:, None]

    config = module.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ["sliding_attention"])
    window = getattr(config, "sliding_window", None)
    if not window or "sliding_attention" not in kinds:
        return added(sees)
    near = added(sees & (depths[:, -sees.shape[1] :, None] - depths[:, None] < window))
    return near if len(kinds) == 1 else {"full_attention": added(sees), "sliding_attention": near}
