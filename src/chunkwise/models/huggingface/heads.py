"""How a classifier is asked and how its logits are read, according to its configuration.

A ``Template`` turns the user's input into sequences, and a ``Readout`` turns their logits into
the labels' outputs. ONNX models use this module too, so it must not import torch.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, ModelError, brief, listed
from chunkwise.models.huggingface.tokenization import Filled
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Kind, Outputs
from chunkwise.models.template import Turn
from chunkwise.text.document import ModelInput

_ZERO_SHOT_OPTIONS = ("multi_label", "candidate_labels", "hypothesis_template")
HYPOTHESIS = "This example is {}."  # the zero-shot pipeline's own
_PAIR = ("text", "text_pair")  # as transformers names the sides
_NO_LIMIT = 10**6  # tokenizers without a limit state a huge one


@dataclass(frozen=True)
class Template:
    """The way from an input to a network's sequences, of which there is usually one."""

    truncation: str = "longest_first"  # the tokenizer's name for the side that is cut first
    # A zero-shot model pairs a text with each label's hypothesis, which is never cut or hidden.
    hypotheses: tuple[str, ...] = ()

    def fill(self, item: ModelInput) -> list[Filled]:
        own = _sequence_of(item)
        if not self.hypotheses:
            return [own._replace(truncation=self.truncation)]
        if len(own.sides) != 1:
            what = "a chat" if own.turns else "a pair"
            raise InputError(f"A zero-shot model takes one text, not {what}; join its texts.")
        return [
            own._replace(sides=(*own.sides, hypothesis), truncation="only_first")
            for hypothesis in self.hypotheses
        ]


def _sequence_of(item: ModelInput) -> Filled:
    """Take fields only where it is plain how the model was trained to read them."""
    if isinstance(item, str | tuple):
        return Filled((item,) if isinstance(item, str) else item)
    values = [item] if isinstance(item, list) else list(item.values())
    if len(values) == 1 and isinstance(only := values[0], list) and only:
        if isinstance(only[0], dict):
            return Filled((), turns=tuple(map(Turn.of, only)))
    elif isinstance(item, dict) and all(isinstance(value, str) for value in values):
        if len(values) == 1:
            return Filled(tuple(item.values()), is_literal=True)
        if set(item) == set(_PAIR):
            is_swapped = tuple(item) != _PAIR
            return Filled(
                tuple(map(item.__getitem__, _PAIR)), is_literal=True, is_swapped=is_swapped
            )
    raise InputError(
        f'A Hugging Face classifier takes one text, {{"text": …, "text_pair": …}} or a chat, and '
        f"nothing says how this one reads {listed(item)}. Wrap it in a function of a list of "
        "dicts, which joins the fields as they were joined in training."
    )


@dataclass(frozen=True, eq=False)
class Readout:
    """The step from a network's logits to the labels' outputs."""

    labels: tuple[str, ...]
    kind: Kind
    # In a zero-shot model each label has its own sequence, and its output is the sum of that
    # sequence's logits with these weights. Otherwise one sequence has a logit for each label.
    mix: Floats | None = None

    def outputs(self, logits: Floats) -> Outputs:
        """Read logits of shape (texts, sequences a text, logits)."""
        values = logits[:, 0] if self.mix is None else logits @ self.mix
        if values.shape[1] != len(self.labels):
            raise ModelError(
                f"The model gives {values.shape[1]} logits, but there are {len(self.labels)} "
                "labels; name one label for each."
            )
        return Outputs(self.labels, self.kind, values)

    def logits_from(self, scores: Floats) -> Floats:
        """Return logits that this read-out would turn into a pipeline's float32 scores."""
        if self.kind == "scores":
            return scores
        single = np.finfo(np.float32)
        chances = np.clip(scores, single.tiny, 1 - single.epsneg)
        return np.log(chances if self.kind == "logits" else chances / (1 - chances))

    def slopes_by_logit(self, slopes: Floats) -> Floats:
        """Turn slopes by output (texts, labels) into slopes by logit (texts, sequences, logits)."""
        return slopes[:, None] if self.mix is None else slopes[..., None] * self.mix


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
        raise InputError(
            "`hypothesis_template=` is for zero-shot models; give `candidate_labels=` too."
        )
    if options.outputs == "probabilities":
        raise InputError("A Hugging Face model returns logits or scores; leave `outputs=` out.")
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
    options.allow("a zero-shot model", *_ZERO_SHOT_OPTIONS, "device", "dtype", "revision")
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
    is_multi_label = bool(options.multi_label) or len(labels) == 1
    if is_multi_label:  # entailment against contradiction, which is at the other end
        entailment[0 if entails[0] else -1] = -1
    kind: Kind = "multi-label logits" if is_multi_label else "logits"
    return Template(hypotheses=hypotheses), Readout(labels, kind, entailment)


def _hypotheses(template: str, labels: tuple[str, ...]) -> tuple[str, ...]:
    """Fill the template with ``str.format``, as the zero-shot pipeline does."""
    try:
        if template.format("one label") != template.format("another"):
            return tuple(map(template.format, labels))
    except (LookupError, ValueError, AttributeError, TypeError):
        pass
    raise InputError(
        f"`hypothesis_template=` needs one {{}} for the label, and nothing else in braces: "
        f"{brief(template)}. Double any braces that are meant as text."
    )


def window_within(positions: int | None, tokenizer: Any, asked: int | None) -> int | None:
    """Return the window that was asked for, or else the largest that the model allows."""
    if asked and positions and asked > positions:
        raise InputError(f"This model reads at most {positions} tokens; lower `window=` to that.")
    return asked or smallest(positions, stated_limit(tokenizer))


def smallest(*limits: int | None) -> int | None:
    return min(filter(None, limits), default=None)


def stated_limit(tokenizer: Any) -> int | None:
    return int(tokenizer.model_max_length) if tokenizer.model_max_length < _NO_LIMIT else None
