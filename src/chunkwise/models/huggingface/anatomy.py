"""What can be seen of a loaded network: its wrapper, its layers, its reach and its arithmetic."""

from collections.abc import Callable
from typing import Any, NamedTuple

from chunkwise.models.shortcuts import Declined


class Layout(NamedTuple):
    """Where a BERT-like architecture keeps the parts that the shortcuts compute with."""

    classifier: str  # the name of its class for sequence classification
    layers: str  # the path from the encoder to its list of layers
    # Paths in a layer: query, key, value, attention's output, and the two feed-forward layers.
    linear: tuple[str, ...]
    norms: tuple[str, str]
    activation: str  # the configuration's field that names it
    # From a layer, its attention's result and its input, to its output.
    after_attention: Callable[[Any, Any, Any], Any]
    # From the classifier and its last layer's first position, (rows, 1, width), to logits.
    head: Callable[[Any, Any], Any] = lambda module, first: module.classifier(first)


def _after_bert_attention(layer: Any, attended: Any, given: Any) -> Any:
    return layer.feed_forward_chunk(layer.attention.output(attended, given))


def _after_distilbert_attention(layer: Any, attended: Any, given: Any) -> Any:
    mixed = layer.sa_layer_norm(layer.attention.out_lin(attended) + given)
    return layer.output_layer_norm(layer.ffn(mixed) + mixed)


_ROBERTA = Layout(
    "RobertaForSequenceClassification",
    "encoder.layer",
    (
        *(f"attention.self.{name}" for name in ("query", "key", "value")),
        *(f"{name}.dense" for name in ("attention.output", "intermediate", "output")),
    ),
    ("attention.output.LayerNorm", "output.LayerNorm"),
    "hidden_act",
    _after_bert_attention,
)
_LAYOUTS = {  # by the configuration's model_type
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA._replace(classifier="XLMRobertaForSequenceClassification"),
    "electra": _ROBERTA._replace(classifier="ElectraForSequenceClassification"),
    "bert": _ROBERTA._replace(
        classifier="BertForSequenceClassification",
        head=lambda module, first: module.classifier(module.bert.pooler(first)),
    ),
    "distilbert": Layout(
        "DistilBertForSequenceClassification",
        "transformer.layer",
        (*(f"attention.{name}_lin" for name in ("q", "k", "v", "out")), "ffn.lin1", "ffn.lin2"),
        ("sa_layer_norm", "output_layer_norm"),
        "activation",
        _after_distilbert_attention,
        lambda module, first: module.classifier(module.pre_classifier(first[:, 0]).relu()),
    ),
}


def layout_of(module: Any) -> Layout:
    """Raise ``Declined`` for any architecture but a BERT-like encoder."""
    config = module.config
    if config.model_type not in _LAYOUTS:
        raise Declined(f"the architecture {config.model_type} is not one of {', '.join(_LAYOUTS)}")
    if getattr(config, "is_decoder", False):
        raise Declined("the network is configured as a decoder")
    return _LAYOUTS[config.model_type]


def is_stock(module: Any) -> bool:
    """Say whether a network's class is transformers' own, and not a subclass or a wrapper."""
    return type(module).__module__.startswith("transformers.")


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
    """Say whether positions are rotary or relative, and so have no table to run out of."""
    config = module.config
    is_rotary = bool(getattr(config, "rope_parameters", None))
    return is_rotary or not getattr(config, "position_biased_input", True)


def is_quantized(module: Any) -> bool:
    """Say whether torch has quantized any layer, which then has no gradients."""
    kinds = {kind for part in module.modules() for kind in type(part).__mro__}
    return any(kind.__module__.startswith("torch.ao.nn.quantized") for kind in kinds)


def is_autocast(module: Any) -> bool:
    """Say whether accelerate has left ``forward`` in an autocast after mixed precision."""
    return any("_original_forward" in vars(part) for part in (module, unwrapped(module)))


def is_altered(module: Any) -> bool:
    """Say whether any part has a hook, or a ``forward`` other than its class's."""
    return any(
        "forward" in vars(part) or part._forward_hooks or part._forward_pre_hooks
        for part in module.modules()
    )
