"""Fitting a head, and perhaps the encoder's last layers, with AdamW and early stopping."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from chunkwise import formats
from chunkwise.arrays import Indices
from chunkwise.auditing.training.checkpoints import Checkpoints, Tensors
from chunkwise.auditing.training.examples import Examples
from chunkwise.auditing.training.frozen import Frozen
from chunkwise.auditing.training.recipe import Candidate, Recipe
from chunkwise.progress import Advance

_BATCHES_SORTED_TOGETHER = 16


@dataclass(frozen=True)
class Fit:
    """The weights of the epoch with the best validation accuracy."""

    candidate: Candidate
    head: torch.nn.Module
    layers: dict[str, Any]


class _FitState:
    """The state of a fit under way, from which it can resume at any step."""

    def __init__(self, head: torch.nn.Module, layers: torch.nn.Module, rate: float) -> None:
        self._head, self._layers = head, layers
        self._both = torch.nn.ModuleDict({"head": head, "layers": layers})
        self.optimiser = torch.optim.AdamW(self._both.parameters(), lr=rate)
        self.steps = self.epochs = 0
        self.best: Candidate | None = None
        self._best_weights: Tensors = {}

    def end_epoch(self, candidate: Candidate) -> None:
        self.epochs += 1
        if self.best is None or candidate.validation_accuracy > self.best.validation_accuracy:
            self.best, self._best_weights = candidate, deepcopy(self._both.state_dict())

    def is_over(self, recipe: Recipe) -> bool:
        is_stale = self.best is not None and self.epochs - self.best.best_epoch >= recipe.patience
        return is_stale or self.epochs == recipe.epochs

    def fit(self) -> Fit:
        assert self.best is not None
        self._both.load_state_dict(self._best_weights)
        return Fit(self.best, deepcopy(self._head), deepcopy(self._layers.state_dict()))

    def saved(self, is_over: bool) -> tuple[dict[str, Any], Tensors]:
        groups = {"best": self._best_weights}
        if not is_over:
            moments = self.optimiser.state_dict()["state"]  # by the place of the parameter
            groups |= {"now": self._both.state_dict()} | {str(n): it for n, it in moments.items()}
        facts = {"steps": self.steps, "epochs": self.epochs, "best": formats.dump(self.best)}
        tensors = {f"{name}/{key}": it for name in groups for key, it in groups[name].items()}
        return facts, tensors

    def restore(self, facts: dict[str, Any], tensors: Tensors) -> None:
        self.steps, self.epochs = facts["steps"], facts["epochs"]
        self.best = None if facts["best"] is None else formats.load(facts["best"], Candidate)
        groups = defaultdict[str, Tensors](dict)
        for name, tensor in tensors.items():
            group, _, key = name.partition("/")
            groups[group][key] = tensor
        self._best_weights = groups.pop("best", {})
        if "now" in groups:
            self._both.load_state_dict(groups.pop("now"))
            moments = {int(place): each for place, each in groups.items()}
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


class Fitter:
    """A trainer of heads and last layers, on one frozen encoder and one set of examples."""

    def __init__(
        self, frozen: Frozen, examples: Examples, recipe: Recipe, checkpoints: Checkpoints
    ) -> None:
        self._frozen, self._examples = frozen, examples
        self._recipe, self._checkpoints = recipe, checkpoints

    def fit(
        self, name: str, head: torch.nn.Module, rate: float, tuned: int, progress: Advance
    ) -> Fit:
        """Batches and dropout follow the recipe's seed, so two fits differ only by ``head``."""
        examples, recipe, layers = self._examples, self._recipe, self._frozen.last(tuned)
        rng = np.random.default_rng(recipe.seed)
        with _restored(layers), torch.random.fork_rng():
            state = _FitState(head, layers, rate)
            if earlier := self._checkpoints.read(name):
                state.restore(*earlier)
            for _ in range(state.epochs):  # which brings the generator to where it was
                self._batches(rng)
            while not state.is_over(recipe):
                layers.train().requires_grad_(True)
                batches = self._batches(rng)
                for rows in batches[state.steps - state.epochs * len(batches) :]:
                    # Seeded afresh, so that a resumed fit drops the same units on any device.
                    torch.manual_seed(recipe.seed + state.steps)
                    self._step(state, head, tuned, rows)
                    if self._checkpoints.is_due:
                        self._checkpoints.write(name, *state.saved(is_over=False))
                    progress(state.steps, recipe.epochs * len(batches))
                layers.eval()
                predicted = self._predict(head, tuned, examples.validation)
                accuracy = float(np.mean(predicted == examples.targets[examples.validation]))
                state.end_epoch(Candidate(rate, tuned, accuracy, state.epochs + 1))
                if tuned or state.is_over(recipe):  # a head's epoch takes less than a write
                    self._checkpoints.write(name, *state.saved(state.is_over(recipe)))
            return state.fit()

    def _step(self, state: _FitState, head: torch.nn.Module, tuned: int, rows: Indices) -> None:
        logits = head(self._frozen.pooled(rows, tuned))
        targets = torch.from_numpy(self._examples.targets[rows]).to(logits.device)
        state.optimiser.zero_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(logits, targets))
        state.optimiser.step()
        state.steps += 1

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
        """Return each row's class, or -1 where training has diverged."""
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
    """Put the layers' pretrained weights back after the block."""
    pretrained = deepcopy(layers.state_dict())
    try:
        yield
    finally:
        layers.load_state_dict(pretrained)
        layers.eval().requires_grad_(False).zero_grad()
