"""From a Hugging Face name, pipeline or (model, tokenizer) to a model ready to explain."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from chunkwise.errors import InputError, ModelError, brief
from chunkwise.models.base import ModelInfo
from chunkwise.models.huggingface.hub import fetch, untrained_head
from chunkwise.models.huggingface.masker import Stages
from chunkwise.models.huggingface.network import Network, choose_device
from chunkwise.models.huggingface.readout import Readout
from chunkwise.models.huggingface.template import Template, ZeroShot
from chunkwise.models.huggingface.tokenization import Tokenizer
from chunkwise.models.huggingface.transformer import PipelineModel, TransformerModel
from chunkwise.models.options import ModelOptions, label_names
from chunkwise.models.outputs import Kind

_OPTIONS = ("outputs", "labels", "multi_label", "candidate_labels", "hypothesis_template")
_HYPOTHESIS = "This example is {}."  # the zero-shot pipeline's own
_NO_LIMIT = 10**6  # tokenizers without a limit state a huge one


def from_pretrained(name: str, options: ModelOptions) -> TransformerModel:
    options.allow("a Hugging Face model", *_OPTIONS, "device", "dtype", "revision")
    device = choose_device(options.device)
    module, tokenizer, commit = fetch(name, options)
    options = replace(options, device=None, dtype=None, revision=commit)
    return _assemble(module.to(device), tokenizer, options)


def from_objects(given: Any, options: ModelOptions) -> TransformerModel:
    if hasattr(given, "_postprocess_params"):
        return _from_pipeline(given, options)
    options.allow("a loaded Hugging Face model", *_OPTIONS, "device")
    if isinstance(given, tuple) and len(given) == 2:
        for module, tokenizer in (given, given[::-1]):
            is_model = isinstance(module, torch.nn.Module) and hasattr(module, "config")
            if is_model and hasattr(tokenizer, "unk_token_id"):
                return _assemble(module, tokenizer, options)
    raise ModelError(
        "A Hugging Face model needs its tokenizer: pass (model, tokenizer), a pipeline or a name."
    )


def _from_pipeline(pipeline: Any, options: ModelOptions) -> TransformerModel:
    options.allow("a pipeline, which has its own device", *_OPTIONS)
    before, after = pipeline._preprocess_params, pipeline._postprocess_params
    keywords: dict[str, Any]
    if hasattr(pipeline, "entailment_id"):
        candidates = options.candidate_labels or before.get("candidate_labels")
        if not candidates:
            raise InputError(
                "A zero-shot pipeline needs labels: load_model(pipeline, candidate_labels=[...])."
            )
        keywords = {
            "candidate_labels": label_names("candidate_labels", candidates),
            "hypothesis_template": options.hypothesis_template
            or before.get("hypothesis_template", _HYPOTHESIS),
            "multi_label": after.get("multi_label", False)
            if options.multi_label is None
            else options.multi_label,
        }
        model = _assemble(pipeline.model, pipeline.tokenizer, replace(options, **keywords))
        # This pipeline cuts a text at its tokenizer's limit, and cannot be told another.
        if model.tokenizer.window != _stated_limit(pipeline.tokenizer):
            return model
        return PipelineModel(model, pipeline, keywords)

    applied = after.get("function_to_apply")
    applied = str(getattr(applied, "value", applied)).lower() if applied else None
    if applied and options.outputs is None and options.multi_label is None:
        outputs = "scores" if applied == "none" else "logits"
        options = replace(options, outputs=outputs, multi_label=applied == "sigmoid")
    options = replace(options, window=options.window or before.get("max_length"))
    model = _assemble(pipeline.model, pipeline.tokenizer, options)
    if options.candidate_labels:
        return model
    keywords = {"top_k": None, "function_to_apply": "none"}
    if model.tokenizer.window:
        keywords |= {"truncation": True, "max_length": model.tokenizer.window}
    return PipelineModel(model, pipeline, keywords)


def _assemble(module: Any, tokenizer: Any, options: ModelOptions) -> TransformerModel:
    config = module.config
    name = str(config.name_or_path or type(module).__name__)
    if _head_is_fresh(module):
        raise untrained_head(name)
    window = window_of(module, tokenizer, options.window)
    template, readout = (_zero_shot if options.candidate_labels else _plain)(config, options)
    details = [("outputs", str(readout.kind)), ("dtype", str(module.dtype).removeprefix("torch."))]
    if window:
        details.append(("window", f"{window} tokens"))
    if options.candidate_labels:
        details.append(("hypothesis", options.hypothesis_template or _HYPOTHESIS))
    device = None if options.device is None else choose_device(options.device)
    cutter = Tokenizer(tokenizer, window, getattr(config, "pad_token_id", None))
    stages = Stages(template, cutter, Network(module, device, options.batch_size), readout)
    return TransformerModel(stages, ModelInfo(name, options.revision, tuple(details)))


def _plain(config: Any, options: ModelOptions) -> tuple[Template, Readout]:
    """Read the logits as the text-classification pipeline would."""
    if options.hypothesis_template:
        raise InputError("hypothesis_template is for zero-shot models; give candidate_labels too.")
    if options.outputs == "probabilities":
        raise InputError("A Hugging Face model returns logits or scores; leave outputs out.")
    names = [str(name) for _, name in sorted(config.id2label.items())]
    if len(set(names)) < len(names):
        names = [f"{name} ({index})" for index, name in enumerate(names)]
    problem = getattr(config, "problem_type", None)
    usual: Kind = "multi-label logits" if problem == "multi_label_classification" else "logits"
    kind = options.kind("scores" if problem == "regression" else usual)
    if len(names) == 1 and kind == "logits":
        kind = "multi-label logits"
    return Template(), Readout(options.labels or tuple(names), kind)


def _zero_shot(config: Any, options: ModelOptions) -> tuple[Template, Readout]:
    """Read the logits as the zero-shot pipeline would."""
    options.allow("a zero-shot model", *_OPTIONS[2:], "device", "revision")
    labels = options.candidate_labels or ()
    template = options.hypothesis_template or _HYPOTHESIS
    if template.count("{}") != 1:
        raise InputError(f"hypothesis_template needs one {{}} for the label: {brief(template)}.")
    entails = [at for at, name in config.id2label.items() if name.lower().startswith("entail")]
    if not entails:
        raise ModelError(
            f"This model has no entailment label, only {brief(list(config.id2label.values()))}; "
            "zero-shot needs one trained on entailment, such as facebook/bart-large-mnli."
        )
    entailment = np.zeros(len(config.id2label))
    entailment[entails[0]] = 1
    apart = bool(options.multi_label) or len(labels) == 1
    if apart:  # entailment against contradiction, which is at the other end
        entailment[0 if entails[0] else -1] = -1
    hypotheses = tuple(template.replace("{}", label) for label in labels)
    kind: Kind = "multi-label logits" if apart else "logits"
    return ZeroShot(hypotheses), Readout(labels, kind, entailment)


def window_of(module: Any, tokenizer: Any, asked: int | None) -> int | None:
    positions = getattr(module.config, "max_position_embeddings", None)
    if positions is not None and positions > 0:
        embeddings = getattr(module.base_model, "embeddings", None)
        reserved = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        positions -= 0 if reserved is None else reserved + 1  # RoBERTa counts from past padding
    else:
        positions = None
    if asked and positions and asked > positions:
        raise InputError(f"This model reads at most {positions} tokens; lower the window to that.")
    return asked or min(filter(None, (positions, _stated_limit(tokenizer))), default=None)


def _stated_limit(tokenizer: Any) -> int | None:
    return int(tokenizer.model_max_length) if tokenizer.model_max_length < _NO_LIMIT else None


def _head_is_fresh(module: Any) -> bool:
    """A head added to another task's checkpoint has biases of zero until it is trained."""
    saved_as = getattr(module.config, "architectures", None)
    if not saved_as or any("SequenceClassification" in name for name in saved_as):
        return False
    biases = [
        weight
        for name, weight in module.named_parameters()
        if name.startswith(("classifier", "classification_head")) and name.endswith("bias")
    ]
    return bool(biases) and not any(bias.any() for bias in biases)
