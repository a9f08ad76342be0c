"""From a Hugging Face name, pipeline or (model, tokenizer) to a model ready to explain."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch

from chunkwise.errors import InputError, ModelError
from chunkwise.models.base import ModelInfo
from chunkwise.models.huggingface.anatomy import (
    positions_of,
    reads_past_its_positions,
    unwrapped,
)
from chunkwise.models.huggingface.device import choose_device, moved
from chunkwise.models.huggingface.heads import (
    HYPOTHESIS,
    OPTIONS,
    details_of,
    head_of,
    stated_limit,
    window_within,
)
from chunkwise.models.huggingface.hub import fetch
from chunkwise.models.huggingface.masker import Stages
from chunkwise.models.huggingface.network import Network
from chunkwise.models.huggingface.source import ASK_IT, is_language_model, untrained_head
from chunkwise.models.huggingface.template import CutOnOneSide
from chunkwise.models.huggingface.tokenization import Tokenizer
from chunkwise.models.huggingface.transformer import PipelineModel, TransformerModel
from chunkwise.models.huggingface.untrained import check_head
from chunkwise.models.options import ModelOptions, label_names


class _Cutting(NamedTuple):
    """A pipeline reads this many tokens, or any number, and may say which side of a pair is cut."""

    reach: int | None
    side: str | None


def from_pretrained(name: str, options: ModelOptions) -> TransformerModel:
    options.allow("a Hugging Face model", *OPTIONS, "device", "dtype", "revision")
    device = choose_device(options.device)
    module, tokenizer, commit = fetch(name, options)
    loaded = replace(options, device=None, dtype=None, revision=commit)
    adapter = getattr(module, "active_peft_config", None)
    model = _assemble(moved(module, device), tokenizer, loaded, was_in_checkpoint=not adapter)
    model.stages = replace(model.stages, may_round=options.dtype is None)
    if adapter:
        base = ("adapter of", str(adapter.base_model_name_or_path))
        model.info = replace(model.info, details=(*model.info.details, base))
    return model


def from_objects(given: Any, options: ModelOptions) -> TransformerModel:
    if hasattr(given, "_postprocess_params"):
        return _from_pipeline(given, options)
    options.allow("a loaded Hugging Face model", *OPTIONS, "device")
    if isinstance(given, tuple) and len(given) == 2:
        for module, tokenizer in (given, given[::-1]):
            is_model = isinstance(module, torch.nn.Module) and hasattr(module, "config")
            if is_model and hasattr(tokenizer, "unk_token_id"):
                return _assemble(module, tokenizer, options)
    raise ModelError(
        "A Hugging Face model needs its tokenizer: pass (model, tokenizer), a pipeline or a name."
    )


def _from_pipeline(pipeline: Any, options: ModelOptions) -> TransformerModel:
    options.allow("a pipeline, which has its own device", *OPTIONS)
    before, after = pipeline._preprocess_params, pipeline._postprocess_params
    module, tokenizer = pipeline.model, pipeline.tokenizer
    keywords: dict[str, Any]
    if is_zero_shot := hasattr(pipeline, "entailment_id"):
        candidates = options.candidate_labels or before.get("candidate_labels")
        if not candidates:
            raise InputError(
                "A zero-shot pipeline needs labels: load_model(pipeline, candidate_labels=[...])."
            )
        keywords = {
            "candidate_labels": label_names("candidate_labels", candidates),
            "hypothesis_template": options.hypothesis_template
            or before.get("hypothesis_template", HYPOTHESIS),
            "multi_label": after.get("multi_label", False)
            if options.multi_label is None
            else options.multi_label,
        }
        options = replace(options, **keywords)
        side, cut = None, stated_limit(tokenizer)  # it always cuts there
    else:
        keywords = {"top_k": None}
        applied = _name_of(after.get("function_to_apply"))
        if options.outputs is not None or options.multi_label is not None:
            keywords["function_to_apply"] = "none"  # the caller reads the logits another way
        elif applied:
            outputs = "scores" if applied == "none" else "logits"
            options = replace(options, outputs=outputs, multi_label=applied == "sigmoid")
        side, cut = _truncation(before, tokenizer)

    end = None if reads_past_its_positions(module) else positions_of(module)
    reach = min(filter(None, (cut, end)), default=None)
    model = _assemble(module, tokenizer, options, _Cutting(reach, side))
    is_widened = bool(cut and options.window and options.window > cut)
    if options.candidate_labels and (is_widened or not is_zero_shot):
        return model  # the pipeline has no call that does what was asked
    if is_widened:
        keywords["max_length"] = options.window
    limit = options.window or (None if reach == cut else end)
    return PipelineModel(model, pipeline, keywords, limit)


def _truncation(settings: dict[str, Any], tokenizer: Any) -> tuple[str | None, int | None]:
    """Return how and where a tokenizer cuts with these settings. Unless asked, it does not."""
    how, length = settings.get("truncation"), settings.get("max_length")
    if how is None:
        how = length is not None and not settings.get("padding")
    if (side := _name_of(how)) in (None, "do_not_truncate"):
        return None, None
    return side, length or stated_limit(tokenizer)


def _name_of(setting: object) -> str | None:
    return str(getattr(setting, "value", setting)).lower() if setting else None


def _assemble(
    module: Any,
    tokenizer: Any,
    options: ModelOptions,
    cutting: _Cutting | None = None,
    was_in_checkpoint: bool = False,
) -> TransformerModel:
    config = module.config
    name = str(config.name_or_path or type(module).__name__)
    if is_language_model(type(unwrapped(module)).__name__):
        raise untrained_head(name, ASK_IT)
    cautions = check_head(module, name, was_in_checkpoint)
    window, cuts = window_of(module, tokenizer, options.window), True
    if cutting and not options.window:
        window, cuts = cutting.reach or window, cutting.reach is not None
    template, readout = head_of(config, options)
    if cutting and cutting.side in ("only_first", "only_second") and not options.candidate_labels:
        template = CutOnOneSide(cutting.side)
    details = [("outputs", str(readout.kind)), ("dtype", str(module.dtype).removeprefix("torch."))]
    details += details_of(window, options)
    device = None if options.device is None else choose_device(options.device)
    cutter = Tokenizer(tokenizer, window, getattr(config, "pad_token_id", None), cuts)
    stages = Stages(template, cutter, Network(module, device, options.batch_size), readout)
    model = TransformerModel(stages, ModelInfo(name, options.revision, tuple(details)))
    model.traits = replace(model.traits, cautions=cautions)
    return model


def window_of(module: Any, tokenizer: Any, asked: int | None) -> int | None:
    return window_within(positions_of(module), tokenizer, asked)
