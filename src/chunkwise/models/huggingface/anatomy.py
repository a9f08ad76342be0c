"""Any loaded network: its wrapper, its reach and its arithmetic, and replacing one of its parts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any

import torch


def is_stock(module: Any) -> bool:
    """Say whether a network's class is transformers' own, and not a subclass or a wrapper."""
    return type(module).__module__.startswith("transformers.")


def unwrapped(module: Any) -> Any:
    """Return the classifier inside a PEFT model, or any other module itself."""
    return module.get_base_model() if hasattr(module, "get_base_model") else module


def name_of(module: Any) -> str:
    return str(module.config.name_or_path or type(module).__name__)


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def encoder_of(module: Any) -> Any:
    return getattr(unwrapped(module), "base_model", module)


def is_dispatched(module: Any) -> bool:
    """Say whether accelerate moves the network's weights or inputs between devices as it runs."""
    return _execution_device(module) is not None


def input_device(module: Any) -> torch.device:
    """Return where inputs go. A network whose first weights are offloaded says "meta"."""
    device: torch.device = module.device
    return torch.device(_execution_device(module) or device) if device.type == "meta" else device


def _execution_device(module: Any) -> str | None:
    hooks = (vars(part).get("_hf_hook") for part in module.modules())
    each = (it for hook in hooks for it in getattr(hook, "hooks", [hook]))
    found = (getattr(hook, "execution_device", None) for hook in each)
    return next((str(torch.device(it)) for it in found if it is not None), None)


def first_position(module: Any) -> int:
    """Return the position of a text's first token. RoBERTa counts from past its padding token."""
    embeddings = getattr(encoder_of(module), "embeddings", None)
    reserved = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    return 0 if reserved is None else int(reserved) + 1


def positions_of(module: Any) -> int | None:
    """Return how many of a text's tokens the network was built to read."""
    positions = getattr(module.config, "max_position_embeddings", None)
    if positions is None or positions <= 0:
        return None
    prompt = getattr(getattr(module, "active_peft_config", None), "num_virtual_tokens", None)
    return int(positions - first_position(module) - (prompt or 0))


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


@contextmanager
def replacing_forward(part: Any, forward: Callable[..., Any]) -> Iterator[None]:
    """Inside the block, a part of a network runs another function instead of its own.

    Only on this thread: on another, its owner may be using the same model in production.
    """
    own, plain, thread = vars(part).get("forward"), part.forward, get_ident()
    vars(part)["forward"] = lambda *given, **named: (forward if get_ident() == thread else plain)(
        *given, **named
    )
    try:
        yield
    finally:
        del vars(part)["forward"]
        if own:
            vars(part)["forward"] = own
