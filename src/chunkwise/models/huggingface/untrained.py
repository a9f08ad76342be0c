"""Whether a loaded classifier's head is still as transformers initialised it.

Nothing records that a model was trained, so this goes by its configuration and its weights' values.
transformers starts every bias at exactly zero, and a single step of training moves them. The
weights alone say little: after fine-tuning, their spread is usually still the one they began with.
"""

from typing import Any

import torch

from chunkwise.models.huggingface.anatomy import unwrapped
from chunkwise.models.huggingface.source import untrained_head

_HEADS = (
    *("classifier", "classification_head", "logits_proj", "score"),
    *("pre_classifier", "sequence_summary"),
)
_AS_INITIALISED = (
    "The last layer of this model's classification head looks untrained: its biases are all "
    "exactly zero, as they are when a head is newly added, or resized by ignore_mismatched_sizes. "
    "Unless the rest of the network was trained to suit that layer, the model's answers are "
    "random. Check that this is the checkpoint that was saved after fine-tuning."
)


def check_head(module: Any, name: str, was_in_checkpoint: bool) -> tuple[str, ...]:
    """Refuse a head that was added on loading and is plainly untrained. Return cautions on others.

    ``was_in_checkpoint`` says that we loaded the model ourselves, and found all of its weights.
    A head that was saved with its model is never refused: the encoder may have been trained to
    suit it, and an audit needs a model that is untrained on purpose.
    """
    classifier, config = unwrapped(module), module.config
    # LoRA starts from zeros, and can learn to suit a frozen head. Loaded again it is frozen too,
    # and the head that it suited is lost.
    adapters = (it for key, it in classifier.named_parameters() if "lora_B" in key)
    if any(it.requires_grad and it.any() for it in adapters):
        return ()
    layers = [
        part
        for key, part in classifier.named_modules()
        if key.startswith(_HEADS) and "lora_" not in key and _is_linear(part)
    ]
    # PEFT may hold the last layer twice: as it was, and a copy that is trained in its place.
    last = [layer for layer in layers if layer.out_features == config.num_labels]
    if not last or any(_tensor(layer.weight).is_meta for layer in layers):
        return ()  # a design that we do not know, or weights that are offloaded
    # A ranking loss never moves the bias of a single output, so then the earlier layers must tell.
    problem = getattr(config, "problem_type", None)
    may_rank = config.num_labels == 1 and problem is None
    telling = layers if may_rank else last
    biases = [bias for layer in telling if (bias := _tensor(layer.bias)) is not None]
    if any(bias.any() for bias in biases) or _weights_have_moved(last, config):
        return ()
    looks_untrained = bool(biases) and not (may_rank and layers == last)

    saved_as = [] if was_in_checkpoint else getattr(config, "architectures", None) or []
    was_added = bool(saved_as) and not any("SequenceClassification" in it for it in saved_as)
    # transformers sets this problem type when it first computes a loss, so training may have begun.
    if was_added and problem != "single_label_classification":
        if looks_untrained or classifier is not module:  # PEFT trains a head only as a moved copy
            raise untrained_head(
                name, " If you trained the rest of it under a frozen head, save and load it first."
            )
        return (
            f"The checkpoint was saved as {saved_as[0]}, so its classification head was added "
            "when it was loaded. Its answers mean something only if you have trained it since, "
            "which the model itself does not show.",
        )
    return (_AS_INITIALISED,) if looks_untrained else ()


def _weights_have_moved(copies: list[Any], config: Any) -> bool:
    """Say whether a layer differs from its copy, or is far larger than it could have been drawn."""
    first, *others = (_tensor(layer.weight).detach() for layer in copies)
    if not all(torch.equal(first, other.to(first)) for other in others):
        return True
    drawn = max(getattr(config, "initializer_range", 0) or 0.02, copies[0].in_features ** -0.5)
    return bool(first.float().square().mean().sqrt() > 2 * drawn)


def _is_linear(part: Any) -> bool:
    """torch's quantized layers count, and PEFT's wrappers around a layer do not."""
    return type(part).__module__.startswith("torch.") and hasattr(part, "out_features")


def _tensor(held: Any) -> Any:
    """A quantized layer gives its weight and bias through methods."""
    found = held() if callable(held) else held
    return found.dequantize() if found is not None and found.is_quantized else found
