"""A loaded network shows signs of its wrapper, its reach and its arithmetic."""

from typing import Any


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
