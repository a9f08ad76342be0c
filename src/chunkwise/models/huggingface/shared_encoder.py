"""Classifiers on one encoder: making an untrained copy, and running the encoder once for all."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import replace
from hashlib import blake2b
from typing import Any

import numpy as np
import torch

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError
from chunkwise.models.huggingface.anatomy import (
    encoder_of,
    input_device,
    replacing_forward,
    unwrapped,
)
from chunkwise.models.huggingface.network import Network
from chunkwise.models.huggingface.tokenization import Tokens
from chunkwise.models.huggingface.transformer import TransformerModel
from chunkwise.models.masker import BatchCounter


def untrained_copy(model: TransformerModel, seed: int) -> TransformerModel:
    """Put the same encoder, not copied, under layers that are initialised afresh."""
    module = model.network.module
    encoder = encoder_of(module)
    fresh = deepcopy(module, {id(part): part for part in (*encoder.modules(), module.config)})
    in_encoder = set(encoder.modules())
    parts = [part for part in fresh.modules() if part not in in_encoder]
    if not (layers := [part for part in parts if hasattr(part, "reset_parameters")]):
        raise ModelError("This model has no layers outside its encoder; give an untrained one.")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        for layer in layers:  # on the CPU, whose random numbers are the same on every machine
            layer.cpu().reset_parameters()
            layer.to(input_device(module))
    info = replace(model.info, name=f"{model.info.name}, untrained")
    network = model.network.for_module(fresh)
    untrained = TransformerModel(model.template, model.tokenizer, network, model.readout, info)
    untrained.may_round = model.may_round
    return untrained


class SharedEncoder(Network):
    """Several classifiers on one encoder, which is run once on each input for all of them.

    The logits are remembered until ``forget``.
    """

    def __init__(self, members: Sequence[Network]) -> None:
        vars(self).update(vars(members[0]))
        self._others = members[1:]
        self._known: dict[bytes, Floats] = {}
        self._cuts = np.cumsum([0, *(len(each.module.config.id2label) for each in members)])

    def forget(self) -> None:
        self._known.clear()

    def logits_of(self, member: int, sequences: Sequence[Tokens], counter: BatchCounter) -> Floats:
        keys = [blake2b(tokens.as_bytes(), digest_size=16).digest() for tokens in sequences]
        new = {key: it for key, it in zip(keys, sequences, strict=True) if key not in self._known}
        if new:
            self._known.update(zip(new, self.logits(list(new.values()), counter), strict=True))
        own = slice(*self._cuts[member : member + 2])
        return np.array([self._known[key][own] for key in keys])

    def forward(self, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
        encoder, encoded = self.module.base_model, []
        encode = encoder.forward

        def remembering(*given: Any, **named: Any) -> Any:
            encoded.append(encode(*given, **named))
            return encoded[0]

        with replacing_forward(encoder, remembering):
            logits = [super().forward(inputs)]
        for other in self._others:
            with replacing_forward(other.module.base_model, lambda *_, **__: encoded[0]):
                logits.append(other.forward(inputs))
        return torch.cat(logits, dim=1)


class _Member(Network):
    """One classifier of a shared encoder.

    Gradients, and the plain call that checks an explanation, still go through its own module.
    """

    def __init__(self, own: Network, shared: SharedEncoder, place: int) -> None:
        vars(self).update(vars(own))
        self._shared, self._place = shared, place

    def logits(self, sequences: Sequence[Tokens], counter: BatchCounter) -> Floats:
        return self._shared.logits_of(self._place, sequences, counter)


def sharing_encoders(
    models: dict[str, TransformerModel],
) -> dict[str, tuple[TransformerModel, SharedEncoder]]:
    """Return copies of the models, each with the shared encoder that it now scores through."""
    groups: list[list[str]] = []
    for name, model in models.items():
        for group in groups:
            if _same_encoder(models[group[0]].network, model.network):
                group.append(name)
                break
        else:
            groups.append([name])
    joined = {}
    for group in groups:
        shared = SharedEncoder([models[name].network for name in group])
        for place, name in enumerate(group):
            member = copy(models[name])
            member.network = _Member(member.network, shared, place)
            joined[name] = member, shared
    return joined


def _same_encoder(first: Network, second: Network) -> bool:
    one, other = first.module, second.module
    if type(one) is not type(other) or one.base_model is one or one.device != other.device:
        return False
    # An adapter's base model includes the head, and quantized weights are packed out of sight.
    if unwrapped(one) is not one or first.is_quantized or second.is_quantized:
        return False
    weights, others = one.base_model.state_dict(), other.base_model.state_dict()
    return weights.keys() == others.keys() and all(
        torch.equal(weight, others[name]) for name, weight in weights.items()
    )
