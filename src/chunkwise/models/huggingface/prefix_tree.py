"""Prompts as a tree of tokens, so that a causal model computes each shared beginning once.

A node is one token after one particular beginning, and keeps that token's keys and values. New
nodes of many prompts go through the network as one row: each has its depth as its position, and a
mask lets it attend to its own ancestors alone.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from chunkwise.attribution.game import Floats, Masks
from chunkwise.models.huggingface.label_tokens import LabelTokens, TokenIds
from chunkwise.models.huggingface.plain_pass import PlainPass, Tables

_ROOT = -1
# A pass takes prompts until it has this many new nodes, and is cut in two at twice as many.
# Attention costs the square of that, masked or not, so a larger pass is slower.
_NODES_PER_PASS = {"cpu": 192}
_NODES_PER_PASS_ON_GPU = 1024
MOST_BYTES = 512 * 2**20  # of keys and values; past it, all but the prompt in hand are dropped


class _Store(DynamicCache):  # type: ignore[misc]
    """This keeps every node's keys and values, and shows a pass only those that it may need."""

    def __init__(self) -> None:
        super().__init__()
        self.states: dict[int, list[torch.Tensor]] = {}  # by layer; (1, heads, nodes, size)
        self.shown = torch.empty(0, dtype=torch.long)

    def get_seq_length(self, *_: Any, **__: Any) -> int:
        return len(self.shown)

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, ...]:
        old = self.states.get(layer) or [keys[:, :, :0], values[:, :, :0]]
        pairs = list(zip(old, (keys, values), strict=True))
        self.states[layer] = [torch.cat(pair, dim=2) for pair in pairs]
        shown = self.shown.to(keys.device)
        return tuple(torch.cat([past.index_select(2, shown), new], dim=2) for past, new in pairs)

    def keep(self, nodes: list[int]) -> None:
        for states in self.states.values():
            states[:] = [each[:, :, nodes] for each in states]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for states in self.states.values() for each in states)


class PrefixTree:
    """``instructions`` begin every prompt, and are kept from one document to the next.

    ``gap`` puts so many masked nodes between a pass's old and new ones. That must change nothing.
    """

    def __init__(
        self, plain: PlainPass, labels: LabelTokens, instructions: TokenIds, gap: int = 0
    ) -> None:
        self._plain, self._labels, self._instructions, self._gap = plain, labels, instructions, gap
        self._size = _NODES_PER_PASS.get(plain.module.device.type, _NODES_PER_PASS_ON_GPU)
        self._store = _Store()
        self._nodes: list[tuple[int, int, int]] = []  # parent, token and depth; parents first
        self._children: dict[tuple[int, int], int] = {}  # by parent and token
        # In passes of their own, so that their rounding is the same whichever document is first.
        self._grow(instructions)
        self._compute(0, [])

    def tables(self, prompts: Sequence[TokenIds]) -> Tables:
        # In this order a prompt shares most with its neighbours. The next is at the end.
        waiting = sorted(range(len(prompts)), key=prompts.__getitem__, reverse=True)
        while waiting:
            if self._store.nbytes > MOST_BYTES:
                self.prune(prompts[waiting[-1]])
            first, asked = len(self._nodes), dict[int, list[int]]()
            while waiting and len(self._nodes) - first < self._size:
                at = waiting.pop()
                asked[at] = self._ask(prompts[at])
                if len(asked) == self._plain.most_rows:
                    break
            rows = self._compute(first, [node for nodes in asked.values() for node in nodes])
            yield dict(zip(asked, np.split(rows, len(asked)), strict=True))

    def prune(self, prompt: TokenIds = ()) -> None:
        """Drop every node but the instructions' and those that one prompt can use."""
        kept = sorted({*self._path(self._instructions), *self._path(prompt)})
        moved = {_ROOT: _ROOT} | {old: new for new, old in enumerate(kept)}
        nodes = [self._nodes[at] for at in kept]
        self._nodes = [(moved[parent], token, depth) for parent, token, depth in nodes]
        self._children = {(up, token): at for at, (up, token, _) in enumerate(self._nodes)}
        self._store.keep(kept)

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

    def _ask(self, prompt: TokenIds) -> list[int]:
        """Return a node for each stem. They are always new, since logits are not kept."""
        nodes: dict[TokenIds, int] = {(): self._add(self._grow(prompt[:-1]), prompt[-1])}
        for stem in self._labels.stems[1:]:
            nodes[stem] = self._add(nodes[stem[:-1]], stem[-1])
        return list(nodes.values())

    def _compute(self, first: int, asked: list[int]) -> Floats:
        """Run the nodes from ``first`` on, and return a table's row for each that is asked."""
        rows = [np.empty((0, len(self._labels.tokens)))]
        for start in range(first, len(self._nodes), 2 * self._size):
            new = range(start, min(start + 2 * self._size, len(self._nodes)))
            wanted = [node - start for node in asked if node in new]
            rows.append(self._labels.rows(self._logits(new, wanted or [0]))[: len(wanted)])
        return np.concatenate(rows)

    def _logits(self, new: range, wanted: list[int]) -> torch.Tensor:
        module, parameters = self._plain.module, self._plain.parameters
        old, sees = self._ancestry(new)
        if old and self._gap:
            sees = np.insert(sees, [len(old)] * self._gap, False, axis=1)
            old += old[:1] * self._gap
        _, tokens, depths = torch.tensor([self._nodes[at] for at in (*old, *new)]).T
        self._store.shown = torch.tensor(old, dtype=torch.long)
        inputs = {
            "input_ids": tokens[None, len(old) :].to(module.device),
            "position_ids": depths[None, len(old) :].to(module.device),
            "attention_mask": _masks(module, torch.from_numpy(sees), depths),
            "cache" if "cache" in parameters else "past_key_values": self._store,
        }
        if is_chosen := "logits_to_keep" in parameters:
            inputs["logits_to_keep"] = torch.tensor(wanted, device=module.device)
        with torch.no_grad():
            logits: torch.Tensor = module(**inputs, use_cache=True, return_dict=True).logits[0]
        return logits if is_chosen else logits[wanted]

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
    """A network takes a full mask as it comes, so its sliding window is for us to apply."""

    def added(allowed: torch.Tensor) -> torch.Tensor:
        mask = torch.zeros(allowed.shape, dtype=module.dtype)
        return mask.masked_fill_(~allowed, torch.finfo(mask.dtype).min)[None, None].to(
            module.device
        )

    config = module.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ["sliding_attention"])
    if not (window := getattr(config, "sliding_window", None)) or "sliding_attention" not in kinds:
        return added(sees)
    near = added(sees & (depths[-len(sees) :, None] - depths < window))
    return near if len(kinds) == 1 else {"full_attention": added(sees), "sliding_attention": near}
