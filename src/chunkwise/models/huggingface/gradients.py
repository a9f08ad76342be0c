"""A score's slopes as word embeddings move from a baseline token's to the text's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

from chunkwise.arrays import Floats, Indices
from chunkwise.errors import ModelError, describe
from chunkwise.models.huggingface.device import is_out_of_memory
from chunkwise.models.huggingface.network import Network, as_floats
from chunkwise.models.huggingface.readout import Readout
from chunkwise.models.huggingface.tokenization import Tokens
from chunkwise.models.masker import Path
from chunkwise.models.outputs import CountCalls, Outputs
from chunkwise.scheduler import pause


def embedding_path(
    network: Network,
    readout: Readout,
    sequences: Sequence[tuple[Tokens, Indices]],
    spans: int,
    baseline_id: int,
    score: tuple[str, int],
    tally: CountCalls,
) -> Path:
    """Each sequence comes with every token's span, or -1. ``score`` is a scale and a label."""
    baselines = [np.where(owner < 0, tokens.ids, baseline_id) for tokens, owner in sequences]
    # The backward pass keeps every layer's activations, hence half the usual batch.
    length = 2 * sum(map(len, baselines))

    @torch.inference_mode(False)
    @torch.enable_grad()
    def step(points: Floats) -> tuple[Floats, Floats]:
        # A share for each span and one for the fixed tokens: its gradient is the span's slope.
        shares = torch.tensor(points, dtype=torch.float32, device=network.module.device)
        shares = shares[:, None].repeat(1, spans + 1).requires_grad_()
        with _or_use_shap():
            by_sequence = [
                network.forward_between(tokens, baseline, shares[:, owner])
                for (tokens, owner), baseline in zip(sequences, baselines, strict=True)
            ]
        logits = torch.stack(by_sequence, dim=1)
        pull = readout.pulled_back(readout.outputs(as_floats(logits)).slopes(*score))
        with _or_use_shap():
            [slopes] = torch.autograd.grad(logits, shares, torch.from_numpy(pull).to(logits))
        return as_floats(logits), as_floats(slopes)[:, :-1]

    def along(points: Floats) -> tuple[Outputs, Floats]:
        steps = []
        while len(points):
            pause()
            tally(0)
            batch = points[: network.rows_at_once(length)]
            if found := network.within_memory(partial(step, batch), len(batch), length):
                steps.append(found)
                points = points[len(batch) :]
                tally(len(batch))
        logits, slopes = (np.concatenate(each) for each in zip(*steps, strict=True))
        return readout.outputs(logits), slopes

    return along


@contextmanager
def _or_use_shap() -> Iterator[None]:
    """The network has already scored this text, so what fails now is our way to its gradients."""
    try:
        yield
    except (ModelError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise ModelError(
            "Integrated Gradients cannot follow this model's gradients "
            f'({describe(error.__cause__ or error)}); use SHAP (method "shap"), which needs none.'
        ) from error
