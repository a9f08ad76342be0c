"""Fitting a head, and perhaps the encoder's last layers, with AdamW and early stopping."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from chunkwise.attribution.game import Indices
from chunkwise.training.examples import Examples
from chunkwise.training.frozen import Frozen
from chunkwise.training.recipe import Candidate, Recipe

_BATCHES_SORTED_TOGETHER = 16


@dataclass(frozen=True)
class Fit:
    """A fit holds the weights of the epoch with the best validation accuracy."""

    candidate: Candidate
    head: torch.nn.Module
    layers: dict[str, Any]


class Fitter:
    def __init__(self, frozen: Frozen, examples: Examples, recipe: Recipe) -> None:
        self._frozen, self._examples, self._recipe = frozen, examples, recipe

    def fit(
        self, head: torch.nn.Module, rate: float, tuned: int, progress: Callable[[int, int], None]
    ) -> Fit:
        """Batches and dropout follow the recipe's seed, so two fits differ only by ``head``."""
        examples, recipe, layers = self._examples, self._recipe, self._frozen.last(tuned)
        rng = np.random.default_rng(recipe.seed)
        optimiser = torch.optim.AdamW([*head.parameters(), *layers.parameters()], lr=rate)
        best = None
        with _restored(layers), torch.random.fork_rng():
            torch.manual_seed(recipe.seed)
            for epoch in range(1, recipe.epochs + 1):
                layers.train().requires_grad_(True)
                for rows in self._batches(rng):
                    logits = head(self._frozen.pooled(rows, tuned))
                    targets = torch.from_numpy(examples.targets[rows]).to(logits.device)
                    optimiser.zero_grad()
                    torch.autograd.backward(torch.nn.functional.cross_entropy(logits, targets))
                    optimiser.step()
                layers.eval()
                predicted = self._predict(head, tuned, examples.validation)
                accuracy = float(np.mean(predicted == examples.targets[examples.validation]))
                if best is None or accuracy > best.candidate.validation_accuracy:
                    candidate = Candidate(rate, tuned, accuracy, epoch)
                    best = Fit(candidate, deepcopy(head), deepcopy(layers.state_dict()))
                progress(epoch, recipe.epochs)
                if epoch - best.candidate.best_epoch >= recipe.patience:
                    break
        assert best is not None
        return best

    @contextmanager
    def in_place(self, fit: Fit) -> Iterator[None]:
        """Inside the block, the encoder has a fit's layers."""
        with _restored(layers := self._frozen.last(fit.candidate.tuned_layers)):
            layers.load_state_dict(fit.layers)
            yield

    def test_predictions(self, fit: Fit) -> Indices:
        with self.in_place(fit):
            return self._predict(fit.head, fit.candidate.tuned_layers, self._examples.test)

    @torch.no_grad()
    def _predict(self, head: torch.nn.Module, tuned: int, rows: Indices) -> Indices:
        """The prediction is -1 where training has diverged."""
        order = np.argsort(self._frozen.lengths[rows], kind="stable")
        predicted = np.empty(len(rows), np.intp)
        for batch in self._cut(order):
            logits = head(self._frozen.pooled(rows[batch], tuned)).cpu().numpy()
            predicted[batch] = np.where(np.isfinite(logits).all(axis=1), logits.argmax(axis=1), -1)
        return predicted

    def _batches(self, rng: np.random.Generator) -> list[Indices]:
        """Batch texts that are about equally long, so that little of the work is padding."""
        rows, batches = rng.permutation(self._examples.train), []
        for pool in self._cut(rows, _BATCHES_SORTED_TOGETHER):
            batches += self._cut(pool[np.argsort(self._frozen.lengths[pool], kind="stable")])
        return [batches[at] for at in rng.permutation(len(batches))]

    def _cut(self, rows: Indices, batches: int = 1) -> list[Indices]:
        size = batches * self._recipe.batch_size
        return np.split(rows, range(size, len(rows), size))


@contextmanager
def _restored(layers: torch.nn.Module) -> Iterator[None]:
    pretrained = deepcopy(layers.state_dict())
    try:
        yield
    finally:
        layers.load_state_dict(pretrained)
        layers.eval().requires_grad_(False).zero_grad()
