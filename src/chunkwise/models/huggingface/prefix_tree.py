"""Prompts as a tree of tokens, so that a causal model computes each shared beginning once.

A node is one token after one particular beginning, and keeps that token's keys and values. New
nodes of many prompts go through the network together: each has its depth as its position, and a
mask lets it attend to its own ancestors alone. Attention costs as much masked as not, so a pass is
laid out in short rows, and each row is shown only its own nodes' ancestors, from any row.
"""

from collections.abc import Sequence
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache

from chunkwise.arrays import Floats, Masks
from chunkwise.errors import describe
from chunkwise.models.huggingface.continuation import AnswerTokens, Continuation, Tables, TokenIds
from chunkwise.models.huggingface.plain_pass import PlainPass
from chunkwise.models.masker import Declined, ShortcutUse

_ROOT = -1
# A pass takes prompts until it has this many new nodes, and is cut in two at twice as many.
_NODES_PER_PASS = {"cpu": 768}
_NODES_PER_PASS_ON_GPU = 2048
_NODES_PER_ROW = 64  # or a quarter of the depth, since each row has its own copy of the ancestors
MOST_BYTES = 512 * 2**20  # of keys and values; past it, all but the prompt in hand are dropped
# In the trial, this many masked nodes lie between a prompt's beginning and its end. That exposes a
# network which takes distances from the order of its keys, as ALiBi and local attention do.
_GAP = 512
_SHORT_ROW = 8


class _NodeCache(DynamicCache):  # type: ignore[misc]
    """A cache of every node's keys and values, which shows a pass only those that it needs."""

    def __init__(self) -> None:
        super().__init__()
        self.states: dict[int, list[torch.Tensor]] = {}  # by layer; (nodes, heads, size)
        self.shown = torch.empty(0, 0, dtype=torch.long)  # (rows, older + new) nodes
        self.older = 0  # how many earlier nodes each row is shown
        self.new = 0  # how many nodes the whole pass computes

    def get_seq_length(self, *_: Any, **__: Any) -> int:
        return self.older

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, ...]:
        """Take and return (rows, heads, nodes, size)."""
        states = [each.transpose(1, 2).flatten(0, 1)[: self.new] for each in (keys, values)]
        if layer in self.states:
            states = [torch.cat(pair) for pair in zip(self.states[layer], states, strict=True)]
        self.states[layer] = states
        return tuple(each[self.shown].transpose(1, 2) for each in states)

    def keep(self, nodes: list[int]) -> None:
        for states in self.states.values():
            states[:] = [each[nodes] for each in states]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for states in self.states.values() for each in states)


class PrefixTree:
    """A tree of the prompts' tokens, with the keys and values of each.

    ``instructions`` begin every prompt, and are kept from one document to the next. ``row`` is the
    least width of a row, and ``gap`` is how many masked nodes to put between a row's older and new
    ones. Neither should change any answer, which the trial below checks.
    """

    def __init__(
        self, plain: PlainPass, instructions: TokenIds, row: int = _NODES_PER_ROW, gap: int = 0
    ) -> None:
        self._plain, self._instructions = plain, instructions
        self._row, self._gap = row, gap
        self._size = _NODES_PER_PASS.get(plain.module.device.type, _NODES_PER_PASS_ON_GPU)
        self._store = _NodeCache()
        self._nodes: list[tuple[int, int, int]] = []  # parent, token and depth; parents first
        self._children: dict[tuple[int, int], int] = {}  # by parent and token
        # In passes of their own, so that their rounding is the same whichever document is first.
        self._grow(instructions)
        self._compute(0, [], AnswerTokens((0,)))

    def tables(self, prompts: Sequence[TokenIds], after: Continuation) -> Tables:
        # In this order a prompt shares most with its neighbours. The next is at the end.
        waiting = sorted(range(len(prompts)), key=prompts.__getitem__, reverse=True)
        while waiting:
            if self._store.nbytes > MOST_BYTES:
                self.prune(prompts[waiting[-1]])
            first, asked = len(self._nodes), dict[int, list[int]]()
            while waiting and len(self._nodes) - first < self._size:
                at = waiting.pop()
                asked[at] = self._ask(prompts[at], after)
                if len(asked) == self._plain.most_rows:
                    break
            rows = self._compute(first, [node for nodes in asked.values() for node in nodes], after)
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
                rows.append(after.rows(logits, (done + np.arange(len(wanted))) % after.size))
            first, done = new.stop, done + len(wanted)
        return np.concatenate(rows)

    def _logits(self, new: range, wanted: list[int]) -> torch.Tensor:
        module, store = self._plain.module, self._store
        shown, sees = self._laid_out(new)
        width = sees.shape[1]
        _, tokens, depths = torch.tensor(self._nodes)[shown].to(module.device).unbind(-1)
        store.shown, store.new = shown.to(module.device), len(new)
        store.older = shown.shape[1] - width
        inputs = {
            "input_ids": tokens[:, -width:].contiguous(),
            "position_ids": depths[:, -width:].contiguous(),
            "attention_mask": _masks(module, sees.to(module.device), depths),
            self._plain.cache_name: store,
        }
        # logits_to_keep would take the same places in every row.
        only_wanted = module.get_output_embeddings().register_forward_pre_hook(
            lambda _, given: given[0].flatten(0, 1)[None, wanted]
        )
        with only_wanted:
            logits: torch.Tensor = self._plain.call(**inputs, use_cache=True).logits[0]
        return logits

    def _laid_out(self, new: range) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each row's nodes (rows, older + new), and the mask (rows, new, older + new)."""
        rows = ceil(len(new) / max(self._row, self._nodes[new[-1]][2] // 4))
        width = ceil(len(new) / rows)
        parts = [new[start : start + width] for start in range(0, len(new), width)]
        found = list(map(self._ancestry, parts))
        older = max(len(old) for old, _ in found) + self._gap
        shown = np.zeros((len(parts), older + width), dtype=np.int64)  # padded with any node
        sees = np.zeros((len(parts), width, older + width), dtype=bool)
        for row, (part, (old, seen)) in enumerate(zip(parts, found, strict=True)):
            columns = [*range(len(old)), *range(older, older + len(part))]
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


class SharedPrefixPass:
    """A pass that uses a prefix tree for as long as that is seen to agree with the plain pass."""

    def __init__(self, plain: PlainPass, instructions: TokenIds, precision: float) -> None:
        self._plain, self._instructions, self._precision = plain, instructions, precision
        self._tree: PrefixTree | None = None
        # For the present document: the longest prompt that was checked, and why the tree gave way.
        self._longest = 0
        self._failure: str | None = None

    @property
    def use(self) -> ShortcutUse:
        reason = self._obstacle or self._failure
        return ShortcutUse("shared prefix", used=reason is None, reason=reason)

    def tables(self, prompts: Sequence[TokenIds], after: Continuation) -> Tables:
        left = dict(enumerate(prompts))
        if self.use.used:
            try:
                for found in self._checked(prompts, after):
                    left = {at: prompt for at, prompt in left.items() if at not in found}
                    yield found
            except Declined as declined:
                self._tree, self._failure = None, str(declined)
            except Exception as error:  # the plain pass will either manage, or say what is wrong
                self._tree, self._failure = None, f"it failed on this text ({describe(error)})"
            except KeyboardInterrupt:
                self._tree = None  # it is half computed
                raise
        rest = list(left)
        for found in self._plain.tables(list(left.values()), after):
            yield {rest[at]: table for at, table in found.items()}

    def next_document(self) -> None:
        """Keep the instructions alone, so that no result depends on the documents before it."""
        self._longest, self._failure = 0, None
        if self._tree:
            self._tree.prune()

    @cached_property
    def _obstacle(self) -> str | None:
        """Why a tree does not suit the network, if it does not.

        The trial is a small tree of arbitrary tokens, which forks within a row, across rows and
        across passes.
        """
        if not self._plain.is_causal:
            return "the model is an encoder-decoder"
        if self._plain.is_quantized:
            return "the model is quantized, so prompts in one pass would move each other's scores"
        drawn = np.random.default_rng(0).integers(self._plain.vocabulary, size=(4, 3))
        a, b, c, d = map(tuple, drawn.tolist())
        after = AnswerTokens(b)
        prompts = [a + b + c, a + b + d, a + c + d, a + c + b]
        try:
            tree = PrefixTree(self._plain, a, _SHORT_ROW, _GAP)
            batches = [_in_order(tree.tables(each, after)) for each in (prompts[:3], prompts[3:])]
        except Exception as error:  # the network has no place for a mask, positions or our cache
            return f"its trial failed ({describe(error)})"
        if not self._agrees(prompts, [*batches[0], *batches[1]], after):
            return "in a trial it differed from the plain pass"
        return None

    def _checked(self, prompts: Sequence[TokenIds], after: Continuation) -> Tables:
        """Yield the tree's tables, or raise ``Declined`` once one of them is wrong.

        Each prompt that is the document's longest so far, usually the first, is run both ways.
        That finds what only shows at length, and weights that changed after the instructions ran.
        """
        self._tree = self._tree or PrefixTree(self._plain, self._instructions)
        for found in self._tree.tables(prompts, after):
            at = max(found, key=lambda each: len(prompts[each]))
            if len(prompts[at]) > self._longest:
                if not self._agrees([prompts[at]], [found[at]], after):
                    raise Declined("on this text it differed from the plain pass")
                self._longest = len(prompts[at])
            yield found

    def _agrees(self, prompts: list[TokenIds], tables: list[Floats], after: Continuation) -> bool:
        stem, rows = after.lines[0]
        rows = rows[: self._plain.most_positions]
        logits, _ = self._plain.logits(prompts, stem[: len(rows) - 1], len(rows), {})
        plainly = after.rows(logits.flatten(0, 1), rows * len(prompts))
        found = np.concatenate([table[rows] for table in tables])
        return bool(abs(plainly - found).max() <= self._precision)


def _in_order(batches: Tables) -> list[Floats]:
    found = {at: table for batch in batches for at, table in batch.items()}
    return [found[at] for at in sorted(found)]
