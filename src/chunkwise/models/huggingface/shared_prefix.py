"""Passes that share the prompts' beginnings, for as long as that agrees with the plain pass."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from math import inf

import numpy as np
import torch

from chunkwise.arrays import Floats
from chunkwise.errors import describe
from chunkwise.models.huggingface.continuation import (
    LEAST_LOG,
    AnswerTokens,
    Continuation,
    Tables,
    TokenIds,
    counted,
)
from chunkwise.models.huggingface.network import as_floats
from chunkwise.models.huggingface.plain_pass import PlainPass
from chunkwise.models.huggingface.prefix_tree import Memory, PrefixTree, States
from chunkwise.models.masker import NOT_COUNTED, Declined, ShortcutUse

# In the trial, this many masked nodes lie between a prompt's beginning and its end. That exposes a
# network which takes distances from the order of its keys, as ALiBi and local attention do.
_GAP = 512
_SHORT_ROW = 8
_NEXT_TOKENS_COMPARED = 8


class SharedPrefixPass:
    """A pass that uses a prefix tree where it can, and otherwise the plain pass.

    A document's longest prompt so far, usually its first, is read by a plain pass, whose keys go
    into the tree. Its end is then computed both ways, which finds what only shows at length.
    """

    def __init__(self, plain: PlainPass, precision: float) -> None:
        self.plain, self.precision = plain, precision
        self.forget()

    def forget(self) -> None:
        """Drop all that is known of the present document."""
        self.has_scored = False
        self._trees: dict[PlainPass, PrefixTree] = {}
        self._longest = 0  # that was checked, in tokens
        self._failure: str | None = None

    @property
    def use(self) -> ShortcutUse:
        reason = self._obstacle or self._failure
        return ShortcutUse("shared prefix", used=reason is None, reason=reason)

    def tables(
        self, prompts: Sequence[TokenIds], after: Continuation, rounded: PlainPass | None = None
    ) -> Tables:
        """``rounded`` passes are not checked, so first ``check`` the whole prompt."""
        self.has_scored, left = True, dict(enumerate(prompts))
        if self.use.used and prompts:
            with self._giving_way():
                longest = max(left, key=lambda at: len(left[at]))
                if not rounded and len(left[longest]) + after.depth > self._longest:
                    table = self._checked(left[longest], after)
                    del left[longest]
                    yield {longest: table}
                yield from _taken(left, self._tree(rounded or self.plain), after)
        yield from _taken(left, rounded or self.plain, after)

    def check(self, prompt: TokenIds) -> None:
        """Give up the tree unless it is right at a prompt's length."""
        if self.use.used and len(prompt) > self._longest:
            with self._giving_way():
                self._checked(prompt, _NextTokens())

    def states(self, prompt: TokenIds) -> States:
        """Return the keys and values of all but a prompt's last token, if the tree can."""
        self.check(prompt)
        if self.use.used:
            with self._giving_way():
                return self._tree(self.plain).states(prompt[:-1])
        return {}

    def _tree(self, plain: PlainPass) -> PrefixTree:
        if plain not in self._trees:
            self._trees[plain] = PrefixTree(plain)
        return self._trees[plain]

    @contextmanager
    def _giving_way(self) -> Iterator[None]:
        try:
            yield
        except Declined as declined:
            self._trees, self._failure = {}, str(declined)
        except Exception as error:  # the plain pass will either manage, or say what is wrong
            cause = describe(error.__cause__ or error)
            self._trees, self._failure = {}, f"it failed on this text ({cause})"
        except KeyboardInterrupt:
            self._trees, self._longest = {}, 0  # one is half computed
            raise

    def _checked(self, prompt: TokenIds, after: Continuation) -> Floats:
        if len(prompt) + after.depth > self._reach:
            raise Declined("the model takes positions differently in a text of this length")
        tree = self._tree(self.plain)
        plainly = self._plainly(tree, prompt, after)
        [table] = next(tree.tables([prompt], after)).values()
        if not abs(table[after.lines[0][1][: len(plainly)]] - plainly).max() <= self.precision:
            raise Declined("on this text it differed from the plain pass")
        self._longest = len(prompt) + after.depth
        return table

    def _plainly(self, tree: PrefixTree, prompt: TokenIds, after: Continuation) -> Floats:
        """Plant a prompt in a tree. Return the first line's rows, by the network's own masks."""
        plain, (stem, rows) = self.plain, after.lines[0]
        rows = rows[: plain.most_positions]
        known = tree.trunk if prompt[:-1] == tree.trunk else ()
        memory = Memory(tree.states(known))
        ids = plain.padded([prompt[len(known) :] + stem[: len(rows) - 1]])["input_ids"]
        output = plain.last(len(rows), use_cache=True, input_ids=ids, **{plain.cache_name: memory})
        tree.plant(prompt[:-1], memory.states)
        return after.rows(output.logits[0, -len(rows) :], rows)

    @property
    def _reach(self) -> float:
        """The length past which a network turns to other frequencies, or attends within chunks."""
        config = self.plain.module.config.get_text_config()
        rope = getattr(config, "rope_parameters", None) or {}
        limits = {
            "longrope": rope.get("original_max_position_embeddings"),
            "dynamic": getattr(config, "max_position_embeddings", None),
        }
        chunk = getattr(config, "attention_chunk_size", None)
        return float(min(limits.get(rope.get("rope_type", "")) or inf, chunk or inf))

    @cached_property
    def _obstacle(self) -> str | None:
        """Why a tree does not suit the network, if it does not.

        The trial is a small tree of arbitrary tokens, which forks within a row, across rows and
        across passes.
        """
        plain = self.plain
        if not plain.is_causal:
            return "the model is an encoder-decoder"
        if plain.is_quantized:
            return "the model is quantized, so prompts in one pass would move each other's scores"
        drawn = np.random.default_rng(0).integers(plain.vocabulary, size=(4, 3))
        a, b, c, d = map(tuple, drawn.tolist())
        prompts, after = [a + b + c, a + b + d, a + c + d, a + c + b], AnswerTokens(b[:2])
        try:
            tree = PrefixTree(plain, _SHORT_ROW, _GAP)
            self._plainly(tree, a, after)
            found = [self._plainly(tree, a, after)]  # from the tree's keys, this time
            found += [
                it for each in (prompts[:3], prompts[3:]) for it in tables_by(tree, each, after)
            ]
        except Exception as error:  # the network has no place for a mask, positions or our cache
            return f"its trial failed ({describe(error.__cause__ or error)})"
        if (
            not abs(np.subtract(found, tables_by(plain, [a, *prompts], after))).max()
            <= self.precision
        ):
            return "in a trial it differed from the plain pass"
        return None


class _NextTokens(Continuation):
    """The log-probabilities of the likeliest first tokens, whichever they are."""

    columns = _NEXT_TOKENS_COMPARED

    def __init__(self) -> None:
        self.steps, self.lines = [], [((), [0])]

    def rows(self, logits: torch.Tensor, stems: Sequence[int]) -> Floats:
        return as_floats(logits.float().log_softmax(-1).topk(self.columns).values.clamp(LEAST_LOG))


def tables_by(
    passes: PrefixTree | PlainPass, prompts: list[TokenIds], after: Continuation
) -> Sequence[Floats]:
    return counted(passes.tables(prompts, after), len(prompts), NOT_COUNTED)


def _taken(
    left: dict[int, TokenIds], passes: PrefixTree | PlainPass, after: Continuation
) -> Tables:
    """Score some numbered prompts, and take each from among them when it is done."""
    numbers = list(left)
    for found in passes.tables(list(left.values()), after):
        for at in found:
            del left[numbers[at]]
        yield {numbers[at]: table for at, table in found.items()}
