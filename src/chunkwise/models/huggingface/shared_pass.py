"""A prefix tree is used only for as long as it is seen to give what the plain pass gives."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.models.huggingface.label_tokens import LabelTokens, TokenIds
from chunkwise.models.huggingface.plain_pass import PlainPass, Tables
from chunkwise.models.huggingface.prefix_tree import PrefixTree

# In the trial, so many masked nodes lie between a prompt's beginning and its end. That shows up a
# network which takes distances from the order of its keys, as ALiBi and local attention do.
_GAP = 512
_SHORT_ROW = 8


class SharedPass:
    def __init__(
        self, plain: PlainPass, labels: LabelTokens, instructions: TokenIds, precision: float
    ) -> None:
        self._plain, self._labels = plain, labels
        self._instructions, self._precision = instructions, precision
        self._tree: PrefixTree | None = None
        # For the document in hand: the longest prompt that was compared, and whether one differed.
        self._longest, self._has_failed = 0, False

    @cached_property
    def suits_the_network(self) -> bool:
        """Try a small tree of arbitrary tokens, with forks in a row, across rows and passes."""
        if not self._plain.is_causal or self._plain.is_quantized:
            return False
        vocabulary = self._plain.module.get_input_embeddings().weight.shape[0]
        a, b, c, d = map(tuple, np.random.default_rng(0).integers(vocabulary, size=(4, 3)).tolist())
        prompts = [a + b + c, a + b + d, a + c + d, a + c + b]
        try:
            tree = PrefixTree(self._plain, self._labels, a, _SHORT_ROW, _GAP)
            batches = [_in_order(tree.tables(each)) for each in (prompts[:3], prompts[3:])]
        except Exception:  # of any kind: it has no place for a mask, positions or our cache
            return False
        return self._agrees(prompts, [*batches[0], *batches[1]])

    def tables(self, prompts: Sequence[TokenIds]) -> Tables:
        left = dict(enumerate(prompts))
        if self.suits_the_network and not self._has_failed:
            for found in self._checked(prompts):
                left = {at: prompt for at, prompt in left.items() if at not in found}
                yield found
        rest = list(left)
        for found in self._plain.tables(list(left.values())):
            yield {rest[at]: table for at, table in found.items()}

    def next_document(self) -> None:
        """Keep the instructions alone, so that no result depends on the documents before it."""
        self._longest, self._has_failed = 0, False
        if self._tree:
            self._tree.prune()

    def _checked(self, prompts: Sequence[TokenIds]) -> Tables:
        """Each prompt that is the document's longest so far, usually the first, is run both ways.

        That finds what only shows at length, and weights that changed after the instructions ran.
        """
        try:
            self._tree = self._tree or PrefixTree(self._plain, self._labels, self._instructions)
            for found in self._tree.tables(prompts):
                at = max(found, key=lambda each: len(prompts[each]))
                if len(prompts[at]) > self._longest:
                    if not self._agrees([prompts[at]], [found[at]]):
                        break
                    self._longest = len(prompts[at])
                yield found
            else:
                return
        except KeyboardInterrupt:
            self._tree = None  # it is half computed
            raise
        except Exception:  # the plain pass will either manage, or say what is wrong
            pass
        self._tree, self._has_failed = None, True

    def _agrees(self, prompts: list[TokenIds], tables: list[Floats]) -> bool:
        plainly = self._labels.rows(self._plain.next_logits(prompts))
        return bool(abs(plainly - [table[0] for table in tables]).max() <= self._precision)


def _in_order(batches: Tables) -> list[Floats]:
    found = {at: table for batch in batches for at, table in batch.items()}
    return [found[at] for at in sorted(found)]
