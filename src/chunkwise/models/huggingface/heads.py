"""How a classifier is asked and read, by its configuration. None of it needs torch."""

from typing import Any

import numpy as np

from chunkwise.errors import InputError, ModelError, brief
from chunkwise.models.huggingface.readout import Readout
from chunkwise.models.huggingface.template import Template, ZeroShot
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Kind

OPTIONS = ("outputs", "labels", "multi_label", "candidate_labels", "hypothesis_template")
HYPOTHESIS = "This example is {}."  # the zero-shot pipeline's own
_NO_LIMIT = 10**6  # tokenizers without a limit state a huge one


def head_of(config: Any, options: ModelOptions) -> tuple[Template, Readout]:
    return (_zero_shot if options.candidate_labels else _plain)(config, options)


def details_of(window: int | None, options: ModelOptions) -> list[tuple[str, str]]:
    details = [("window", f"{window} tokens")] if window else []
    if options.candidate_labels:
        details.append(("hypothesis", options.hypothesis_template or HYPOTHESIS))
    return details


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
    options.allow("a zero-shot model", *OPTIONS[2:], "device", "revision")
    labels = options.candidate_labels or ()
    template = options.hypothesis_template or HYPOTHESIS
    hypotheses = _hypotheses(template, labels)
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
    kind: Kind = "multi-label logits" if apart else "logits"
    return ZeroShot(hypotheses), Readout(labels, kind, entailment)


def _hypotheses(template: str, labels: tuple[str, ...]) -> tuple[str, ...]:
    """Fill the template with ``str.format``, as the zero-shot pipeline does."""
    try:
        if template.format("one label") != template.format("another"):
            return tuple(map(template.format, labels))
    except (LookupError, ValueError, AttributeError, TypeError):
        pass
    raise InputError(
        f"hypothesis_template needs one {{}} for the label, and nothing else in braces: "
        f"{brief(template)}. Double any braces that are meant as text."
    )


def window_within(positions: int | None, tokenizer: Any, asked: int | None) -> int | None:
    if asked and positions and asked > positions:
        raise InputError(f"This model reads at most {positions} tokens; lower the window to that.")
    return asked or min(filter(None, (positions, stated_limit(tokenizer))), default=None)


def stated_limit(tokenizer: Any) -> int | None:
    return int(tokenizer.model_max_length) if tokenizer.model_max_length < _NO_LIMIT else None
