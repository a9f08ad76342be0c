"""The options of ``cw.load_model``, checked once for every kind of model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from chunkwise.errors import InputError, brief
from chunkwise.models.cache_file import cache_path
from chunkwise.models.generative import MOST_ANSWER_TOKENS
from chunkwise.models.outputs import Kind
from chunkwise.models.prompt import prompt_text
from chunkwise.models.ratings import Ratings
from chunkwise.models.verdicts import parse_option
from chunkwise.options import check_each, one_of, option, whole

_OUTPUTS = ("probabilities", "logits", "scores", "similarity", "answers")
_MEASURES = ("log-probability", "regeneration")
_FOR_EVERY_MODEL = ("window", "batch_size", "allow_pickle", "name", "cache")


def label_names(name: str, given: object) -> tuple[str, ...]:
    names = tuple(map(str, given)) if isinstance(given, Iterable) else ()
    if isinstance(given, str) or not names or len(set(names)) < len(names):
        raise InputError(f"`{name}=` must be a list of different names, not {brief(given)}.")
    return names


def _labels(name: str, given: object) -> tuple[str, ...]:
    names = label_names(name, given)
    if isinstance(given, Mapping):
        return Ratings.of(name, given)
    return given if isinstance(given, Ratings) else names


def _device(_: str, given: object) -> str:
    return "cpu" if str(given) == "-1" else str(given)  # as transformers' pipelines number it


def _dtype(name: str, given: object) -> object:
    return one_of(("float32", "bfloat16", "float16"))(name, str(given).removeprefix("torch."))


def _seconds(name: str, given: object) -> float:
    if not (isinstance(given, int | float) and 0 < given <= 3600):
        raise InputError(f"`{name}=` must be up to 3,600 seconds, not {brief(given)}.")
    return given


def _not_blank(name: str, given: object) -> str:
    if not (isinstance(given, str) and given.strip()):
        raise InputError(f"`{name}=` must be a string that is not blank, not {brief(given)}.")
    return given


@dataclass(frozen=True, repr=False)  # headers hold keys
class ModelOptions:
    """The options of ``cw.load_model``. Each kind of model in ``kinds`` takes some of them."""

    outputs: str | None = option(
        None,
        "What the model returns: probabilities, logits or scores; similarity, if it embeds; or "
        "answers, if it writes them.",
        one_of(_OUTPUTS),
    )
    labels: tuple[str, ...] | None = option(
        None,
        "Names for the model's outputs, in order; or a judge's answers, each with its number.",
        _labels,
    )
    multi_label: bool | None = option(None, "Several labels may apply to one text.")
    window: int | None = option(
        None,
        "The most tokens that the model reads at once (or words, if its tokenizer is unknown).",
        whole(8),
    )
    batch_size: int | None = option(None, "The most texts or rows in one call.", whole(1))
    device: str | None = option(
        None, "Where the model runs: cpu, cuda, cuda:1, mps, or a GPU's number.", _device
    )
    dtype: str | None = option(
        None, "The model's precision: float32, or the less exact bfloat16 or float16.", _dtype
    )
    revision: str | None = option(
        None, "A hub model's commit or tag; or a name for an endpoint's version."
    )
    candidate_labels: tuple[str, ...] | None = option(
        None, "Classify into these, zero-shot, with an entailment model.", label_names
    )
    hypothesis_template: str | None = option(None, "The zero-shot hypothesis, with {} for a label.")
    prompt: str | None = option(
        None,
        "Ask a language model this, with {text} for the text or a slot for each field; or a list "
        "of messages; or a file of either.",
        prompt_text,
        "TEXT",
    )
    parse: Any = option(
        None,
        "Where a served model's answer has its verdict: a JSON path, or a pattern with one group.",
        parse_option,
        "TEXT",
    )
    answer_tokens: int | None = option(
        None,
        "The most tokens that a model with no labels may write; by default 256.",
        whole(1, MOST_ANSWER_TOKENS),
    )
    measure: str | None = option(
        None,
        "How a served model's answer is scored: log-probability, the default where the server can "
        "give it; or regeneration, which asks again and looks for each statement.",
        one_of(_MEASURES),
    )
    still_made: Any = option(
        None,
        "For regeneration: a function of a statement and a new answer, which says whether that "
        "still makes it; or its name, as package.module:function.",
        metavar="FUNCTION",
    )
    protocol: str | None = option(
        None, "An endpoint's protocol: huggingface, tei, openai, vllm, mlflow or kserve."
    )
    served_model: str | None = option(None, "The model's name on its server.", _not_blank)
    request: Any = option(
        None, 'The JSON to send to an endpoint, with "{texts}" or "{text}" in it.', metavar="JSON"
    )
    response: Any = option(
        None, "Where an endpoint's reply has the scores, such as data[].probs.", metavar="PATH"
    )
    headers: Any = option(
        None,
        "Headers to send to an endpoint; ${NAME} is read from the environment.",
        metavar="JSON",
    )
    concurrency: int | None = option(
        None, "The most requests in flight at once; by default 4.", whole(1, 256)
    )
    max_tokens: int | None = option(
        None, "Stop before a served model's calls cost more than this many tokens in all.", whole(1)
    )
    cache: Any = option(
        None,
        "A file in which to keep the model's answers, so that none is paid for twice.",
        cache_path,
        "PATH",
    )
    name: str | None = option(None, "What results call the model.", _not_blank)
    tokenizer: Any = option(
        None, "A function's tokenizer, which shows what it leaves unread.", metavar="NAME"
    )
    timeout: float | None = option(
        None, "Seconds to wait for an endpoint; by default 60.", _seconds
    )
    allow_pickle: bool = option(False, "Load pickled models and weights, which can run any code.")

    def __post_init__(self) -> None:
        check_each(self)

    @property
    def writes_answers(self) -> bool:
        """A language model that is given no labels to choose among writes its own answer."""
        return self.outputs == "answers" or (self.prompt is not None and self.labels is None)

    def allow(self, kind_of_model: str, *names: str) -> None:
        """Refuse options that would do nothing for a kind of model."""
        for field in fields(self):
            unused = field.name not in (*names, *_FOR_EVERY_MODEL)
            if unused and getattr(self, field.name) is not None:
                raise InputError(
                    f"`{field.name}=` does not apply to {kind_of_model}; leave it out."
                )
        if isinstance(self.labels, Ratings) and "prompt" not in names:
            raise InputError(
                f"`labels=` with numbers is for a prompted language model, and not for "
                f"{kind_of_model}; give only the names, in the order of the model's outputs."
            )

    def kind(self, default: Kind) -> Kind:
        """Return what the model returns: what the user said, or else what is usual for it."""
        stated = self.outputs or default
        if stated == "probabilities":
            return "multi-label probabilities" if self.multi_label else "probabilities"
        if stated == "scores":
            if self.multi_label:
                raise InputError(
                    "`multi_label=` says how to read logits or probabilities, and scores are taken "
                    "as they come; leave it out, or set `outputs=`."
                )
            return "scores"
        if self.multi_label is None and default == "multi-label logits":
            return default
        return "multi-label logits" if self.multi_label else "logits"
