"""A loaded network shows signs of its wrapper, its reach, its arithmetic and its training."""

from typing import Any

import torch

_HEADS = ("classifier", "classification_head", "logits_proj", "score")


def unwrapped(module: Any) -> Any:
    """Return the classifier inside a PEFT model, or any other module itself."""
    return module.get_base_model() if hasattr(module, "get_base_model") else module


def encoder_of(module: Any) -> Any:
    return getattr(unwrapped(module), "base_model", module)


def positions_of(module: Any) -> int | None:
    """Return how many of a text's tokens the network was built to read."""
    positions = getattr(module.config, "max_position_embeddings", None)
    if positions is None or positions <= 0:
        return None
    embeddings = getattr(encoder_of(module), "embeddings", None)
    reserved = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    positions -= 0 if reserved is None else reserved + 1  # RoBERTa counts from past padding
    prompt = getattr(getattr(module, "active_peft_config", None), "num_virtual_tokens", None)
    return int(positions - (prompt or 0))


def reads_past_its_positions(module: Any) -> bool:
    """Rotary and relative positions have no table to run out of."""
    config = module.config
    is_rotary = bool(getattr(config, "rope_parameters", None))
    return is_rotary or not getattr(config, "position_biased_input", True)


def is_quantized(module: Any) -> bool:
    """Say whether torch has quantized any layer, which then has no gradients."""
    kinds = {kind for part in module.modules() for kind in type(part).__mro__}
    return any(kind.__module__.startswith("torch.ao.nn.quantized") for kind in kinds)


def is_autocast(module: Any) -> bool:
    """After training in mixed precision, accelerate leaves ``forward`` inside an autocast."""
    return any("_original_forward" in vars(part) for part in (module, unwrapped(module)))


def is_altered(module: Any) -> bool:
    """Say whether any part has a hook, or a ``forward`` other than its class's."""
    return any(
        "forward" in vars(part) or part._forward_hooks or part._forward_pre_hooks
        for part in module.modules()
    )


def head_is_fresh(module: Any) -> bool:
    """Say whether a head was added to another task's checkpoint, and shows no sign of training."""
    saved_as = getattr(module.config, "architectures", None)
    if not saved_as or any("SequenceClassification" in name for name in saved_as):
        return False
    classifier = unwrapped(module)
    weights = dict(classifier.named_parameters())
    # LoRA starts from zeros, and can learn to suit a frozen head. Loaded again it is frozen too,
    # and the head that it suited is lost.
    if any("lora_B" in name and it.requires_grad and it.any() for name, it in weights.items()):
        return False
    # With PEFT these hold the head as it was, and then a copy that is trained in its place.
    layers = [part for name, part in classifier.named_modules() if name.startswith(_HEADS)]
    found = [getattr(layer, "bias", None) for layer in layers]
    if biases := [it for each in found if (it := each() if callable(each) else each) is not None]:
        return not any(bias.any() for bias in biases)  # they are zero until trained
    head = [weight for name, weight in weights.items() if name.startswith(_HEADS)]
    if not head or not all(torch.equal(head[0], copy.to(head[0])) for copy in head[1:]):
        return False
    # A merged adapter leaves one head, which looks new, and frozen weights around it.
    is_frozen = not all(weight.requires_grad for weight in weights.values())
    is_merged = is_frozen and len(head) == 1 and classifier is module
    return not is_merged and _is_as_drawn(head[0], classifier)


def _is_as_drawn(weight: torch.Tensor, classifier: Any) -> bool:
    """A decoder's head has no bias to tell by, so we look for any other trace of training."""
    config = classifier.config
    # torch counts the writes to a tensor, and drawing it at random is the first.
    if weight.is_inference() or weight._version != 1 or weight.grad is not None:
        return False
    # A fused optimizer's writes are not counted. But Trainer marks a model, and so does its loss.
    if getattr(classifier, "_is_accelerate_prepared", False):
        return False
    if getattr(config, "problem_type", None) == "single_label_classification":
        return False
    spread = float(weight.detach().float().std()) / (
        getattr(config, "initializer_range", 0) or 0.02
    )
    return bool(abs(spread - 1) < 4 / weight.numel() ** 0.5)  # over five standard errors
