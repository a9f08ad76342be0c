"""From a Hugging Face name, pipeline or (model, tokenizer) to a classifier with a trained head."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch

from chunkwise.errors import InputError, ModelError
from chunkwise.models.base import ModelInfo, TextModel
from chunkwise.models.huggingface import prompted
from chunkwise.models.huggingface.anatomy import (
    dtype_name,
    name_of,
    positions_of,
    reads_past_its_positions,
    unwrapped,
)
from chunkwise.models.huggingface.device import choose_device, moved
from chunkwise.models.huggingface.heads import (
    HYPOTHESIS,
    Template,
    details_of,
    head_of,
    smallest,
    stated_limit,
)
from chunkwise.models.huggingface.hub import fetch
from chunkwise.models.huggingface.network import module_and_tokenizer, network_for, window_of
from chunkwise.models.huggingface.source import (
    ASK_IT,
    NotAClassifier,
    is_language_model,
    untrained_head,
)
from chunkwise.models.huggingface.tokenization import Tokenizer
from chunkwise.models.huggingface.transformer import PipelineModel, TransformerModel
from chunkwise.models.options import ModelOptions, label_names
from chunkwise.notes import Note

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


class _Truncation(NamedTuple):
    """How a pipeline cuts a long input."""

    reach: int | None  # the tokens that it reads, or None for any number
    side: str | None  # the tokenizer's name for the side of a pair that is cut


def from_name(name: str, _: str | None, options: ModelOptions) -> TextModel:
    device = choose_device(options.device)
    try:
        module, tokenizer, commit = fetch(name, options)
    except NotAClassifier:
        if not options.labels:
            raise
        return _for_chats(name, options)
    loaded = replace(options, device=None, revision=commit)
    adapter = getattr(module, "active_peft_config", None)
    model = _assemble(moved(module, device), tokenizer, loaded, was_in_checkpoint=not adapter)
    model.may_round = options.dtype is None
    if adapter:
        base = ("adapter of", str(adapter.base_model_name_or_path))
        model.info = replace(model.info, details=(*model.info.details, base))
    return model


def _for_chats(given: object, options: ModelOptions) -> TextModel:
    """Take a language model with labels and no prompt, which scores the next turn of a chat."""
    options.allow("a language model", "labels", "device", "dtype", "revision")
    if isinstance(given, str):
        return prompted.from_name(given, given, options)
    return prompted.from_objects(given, None, options)


def _generates(module: Any) -> bool:
    return is_language_model(type(unwrapped(module)).__name__)


def from_pair(given: object, _: str | None, options: ModelOptions) -> TextModel:
    pair = module_and_tokenizer(given)
    if pair is None or not hasattr(pair[0], "config"):
        raise ModelError(
            "A Hugging Face model needs its tokenizer: pass (model, tokenizer), a pipeline or a "
            "name."
        )
    if options.labels and _generates(pair[0]):
        return _for_chats(given, options)
    return _assemble(*pair, options)


def from_pipeline(pipeline: Any, _: str | None, options: ModelOptions) -> TextModel:
    """Take a pipeline's network, and read and cut texts as the pipeline's settings say."""
    if options.labels and _generates(pipeline.model):
        return _for_chats(pipeline, options)
    before, after = pipeline._preprocess_params, pipeline._postprocess_params
    module, tokenizer = pipeline.model, pipeline.tokenizer
    keywords: dict[str, Any]  # for the call of the pipeline that checks each explanation
    is_zero_shot = hasattr(pipeline, "entailment_id")
    if is_zero_shot:
        keywords = _zero_shot_keywords(before | after, options)
        options = replace(options, **keywords)
        side, cut = None, stated_limit(tokenizer)  # it always cuts there
    else:
        keywords = {"top_k": None}
        applied = _value_of(after.get("function_to_apply"))
        if options.outputs is not None or options.multi_label is not None:
            keywords["function_to_apply"] = "none"  # the caller reads the logits another way
        elif applied:
            outputs = "scores" if applied == "none" else "logits"
            options = replace(options, outputs=outputs, multi_label=applied == "sigmoid")
        side, cut = _truncation(before, tokenizer)

    end = None if reads_past_its_positions(module) else positions_of(module)
    reach = smallest(cut, end)
    model = _assemble(module, tokenizer, options, _Truncation(reach, side))
    is_widened = bool(cut and options.window and options.window > cut)
    if options.candidate_labels and (is_widened or not is_zero_shot):
        return model  # the pipeline has no call that does what was asked
    if is_widened:
        keywords["max_length"] = options.window
    limit = options.window or (None if reach == cut else end)
    return PipelineModel(model, pipeline, keywords, limit)


def _zero_shot_keywords(settings: dict[str, Any], options: ModelOptions) -> dict[str, Any]:
    """Return the user's zero-shot options, completed from a pipeline's own settings."""
    candidates = options.candidate_labels or settings.get("candidate_labels")
    if not candidates:
        raise InputError("A zero-shot pipeline needs labels; give them as `candidate_labels=`.")
    template = options.hypothesis_template or settings.get("hypothesis_template", HYPOTHESIS)
    multi_label = options.multi_label
    if multi_label is None:
        multi_label = settings.get("multi_label", False)
    return {
        "candidate_labels": label_names("candidate_labels", candidates),
        "hypothesis_template": template,
        "multi_label": multi_label,
    }


def _truncation(settings: dict[str, Any], tokenizer: Any) -> tuple[str | None, int | None]:
    """Return how and where a tokenizer cuts with these settings. Unless asked, it does not."""
    how, length = settings.get("truncation"), settings.get("max_length")
    if how is None:
        how = length is not None and not settings.get("padding")
    if (side := _value_of(how)) in (None, "do_not_truncate"):
        return None, None
    return side, length or stated_limit(tokenizer)


def _value_of(setting: object) -> str | None:
    return str(getattr(setting, "value", setting)).lower() if setting else None


def _assemble(
    module: Any,
    tokenizer: Any,
    options: ModelOptions,
    truncation: _Truncation | None = None,
    was_in_checkpoint: bool = False,
) -> TransformerModel:
    config, name = module.config, name_of(module)
    if _generates(module):
        raise untrained_head(name, ASK_IT)
    cautions = _check_head(module, name, was_in_checkpoint)
    window, cuts = window_of(module, tokenizer, options.window), True
    if truncation and not options.window:
        window, cuts = truncation.reach or window, truncation.reach is not None
    template, readout = head_of(config, options)
    side = truncation.side if truncation else None
    if side in ("only_first", "only_second") and not template.hypotheses:
        template = Template(side)
    details = [("outputs", str(readout.kind)), ("dtype", dtype_name(module.dtype))]
    info = ModelInfo(name, options.revision, (*details, *details_of(window, options)))
    windowed = Tokenizer(tokenizer, window, getattr(config, "pad_token_id", None), cuts)
    model = TransformerModel(template, windowed, network_for(module, options), readout, info)
    model.traits = replace(model.traits, cautions=cautions)
    return model


def _check_head(module: Any, name: str, was_in_checkpoint: bool) -> tuple[Note, ...]:
    """Refuse a head that was added on loading and is plainly untrained. Return cautions on others.

    Nothing records that a model was trained, so this goes by its configuration and its weights.
    transformers starts every bias at exactly zero, and one step of training moves them. The other
    weights say little: after fine-tuning, their spread is usually still the one they began with.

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
        caution = (
            f"The checkpoint was saved as {saved_as[0]}, so its classification head was added "
            "when it was loaded. Its answers mean something only if you have trained it since, "
            "which the model itself does not show."
        )
        return (Note("head-added-on-loading", caution),)
    return (Note("head-looks-untrained", _AS_INITIALISED),) if looks_untrained else ()


def _weights_have_moved(copies: list[Any], config: Any) -> bool:
    """Say whether a layer differs from its copy, or is far larger than it could have been drawn."""
    first, *others = (_tensor(layer.weight).detach() for layer in copies)
    if not all(torch.equal(first, other.to(first)) for other in others):
        return True
    drawn = max(getattr(config, "initializer_range", 0) or 0.02, copies[0].in_features ** -0.5)
    return bool(first.float().square().mean().sqrt() > 2 * drawn)


def _is_linear(part: Any) -> bool:
    """Recognise torch's linear layers, quantized or not, but not PEFT's wrappers around them."""
    return type(part).__module__.startswith("torch.") and hasattr(part, "out_features")


def _tensor(held: Any) -> Any:
    """Return a layer's weight or bias, which a quantized layer gives through a method."""
    found = held() if callable(held) else held
    return found.dequantize() if found is not None and found.is_quantized else found
