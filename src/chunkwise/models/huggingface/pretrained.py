"""From a Hugging Face name, pipeline or (model, tokenizer) to a model ready to explain."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from chunkwise.errors import InputError, ModelError, brief
from chunkwise.models.base import ModelInfo
from chunkwise.models.huggingface.anatomy import (
    head_is_fresh,
    positions_of,
    reads_past_its_positions,
)
from chunkwise.models.huggingface.hub import fetch, untrained_head
from chunkwise.models.huggingface.masker import Stages
from chunkwise.models.huggingface.network import Network, choose_device
from chunkwise.models.huggingface.readout import Readout
from chunkwise.models.huggingface.template import CutOnOneSide, Template, ZeroShot
from chunkwise.models.huggingface.tokenization import Tokenizer
from chunkwise.models.huggingface.transformer import PipelineModel, TransformerModel
from chunkwise.models.options import ModelOptions, label_names
from chunkwise.models.outputs import Kind

_OPTIONS = ("outputs", "labels", "multi_label", "candidate_labels", "hypothesis_template")
_HYPOTHESIS = "This example is {}."  # the zero-shot pipeline's own
_NO_LIMIT = 10**6  # tokenizers without a limit state a huge one


class _Cutting(NamedTuple):
    """A pipeline reads this many tokens, or any number, and may say which side of a pair is cut."""

    reach: int | None
    side: str | None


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
            or before.get("hypothesis_template", _HYPOTHESIS),
            "multi_label": after.get("multi_label", False)
            if options.multi_label is None
            else options.multi_label,
        }
        options = replace(options, **keywords)
        side, cut = None, _stated_limit(tokenizer)  # it always cuts there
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
    return side, length or _stated_limit(tokenizer)


def _name_of(setting: object) -> str | None:
    return str(getattr(setting, "value", setting)).lower() if setting else None


def _assemble(
    module: Any, tokenizer: Any, options: ModelOptions, cutting: _Cutting | None = None
) -> TransformerModel:
    config = module.config
    name = str(config.name_or_path or type(module).__name__)
    if head_is_fresh(module):
        raise untrained_head(name, " If you have trained it, call its save_pretrained first.")
    window, cuts = window_of(module, tokenizer, options.window), True
    if cutting and not options.window:
        window, cuts = cutting.reach or window, cutting.reach is not None
    template, readout = (_zero_shot if options.candidate_labels else _plain)(config, options)
    if cutting and cutting.side in ("only_first", "only_second") and not options.candidate_labels:
        template = CutOnOneSide(cutting.side)
    details = [("outputs", str(readout.kind)), ("dtype", str(module.dtype).removeprefix("torch."))]
    if window:
        details.append(("window", f"{window} tokens"))
    if options.candidate_labels:
        details.append(("hypothesis", options.hypothesis_template or _HYPOTHESIS))
    device = None if options.device is None else choose_device(options.device)
    cutter = Tokenizer(tokenizer, window, getattr(config, "pad_token_id", None), cuts)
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
    positions = positions_of(module)
    if asked and positions and asked > positions:
        raise InputError(f"This model reads at most {positions} tokens; lower the window to that.")
    return asked or min(filter(None, (positions, _stated_limit(tokenizer))), default=None)


def _stated_limit(tokenizer: Any) -> int | None:
    return int(tokenizer.model_max_length) if tokenizer.model_max_length < _NO_LIMIT else None
