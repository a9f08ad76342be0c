"""What a language model is asked about after a prompt: a tree of tokens, such as one answer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import torch

from chunkwise.arrays import Floats
from chunkwise.models.masker import BatchCounter

TokenIds = tuple[int, ...]
# Batches of tables (stems, columns), by the index of their prompts.
Tables = Iterator[dict[int, Floats]]
LEAST_LOG = -1e4  # for a token that the model rules out
ROWS_IN_CACHE = 32  # of logits at once, each as long as the vocabulary


class Continuation(ABC):
    """Ways to go on from a prompt, and what to read from the model's logits along them.

    A *stem* is a beginning of one of those ways, and the first is the empty one. The result for
    one prompt is a *table* (stems, columns) of log-probabilities of tokens that may come next.
    """

    columns: int
    steps: list[tuple[int, int]]  # of each stem but the first: its parent's row, and its last token
    # The stems that no other continues, each with the rows of its beginnings, the empty one first.
    # One pass over a stem covers all of these.
    lines: list[tuple[TokenIds, list[int]]]

    @property
    def size(self) -> int:
        return len(self.steps) + 1

    @property
    def depth(self) -> int:
        return max(len(stem) for stem, _ in self.lines)

    @abstractmethod
    def rows(self, logits: torch.Tensor, stems: Sequence[int]) -> Floats:
        """Turn the logits (positions, vocabulary) after some stems into their rows of a table."""


class AnswerTokens(Continuation):
    """One answer. Its table has one column, with the log-probability of each of its tokens."""

    columns = 1

    def __init__(self, tokens: TokenIds) -> None:
        self.tokens = tokens
        self.steps = list(enumerate(tokens[:-1]))
        self.lines = [(tokens[:-1], list(range(len(tokens))))]

    def rows(self, logits: torch.Tensor, stems: Sequence[int]) -> Floats:
        tokens = torch.tensor([self.tokens[at] for at in stems], device=logits.device)
        parts = zip(*(torch.split(it, ROWS_IN_CACHE) for it in (logits, tokens)), strict=True)
        found = [part.float().log_softmax(-1).gather(1, it[:, None]) for part, it in parts]
        return torch.cat(found).clamp(min=LEAST_LOG).cpu().double().numpy()


def counted(batches: Tables, size: int, counter: BatchCounter) -> Sequence[Floats]:
    """Put so many prompts' tables in order, counting each batch and stopping between them."""
    found: dict[int, Floats] = {}
    counter.before_batch()
    for batch in batches:
        found |= batch
        counter.count(len(batch))
        if len(found) < size:
            counter.before_batch()
    return [found[at] for at in range(size)]
