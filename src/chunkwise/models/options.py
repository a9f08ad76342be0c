"""The options of ``cw.load_model``, checked once for every kind of model."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

from chunkwise.errors import InputError, brief, check_choice, check_whole
from chunkwise.models.outputs import Kind

OUTPUTS = ("probabilities", "logits", "scores")
DTYPES = ("float32", "bfloat16", "float16")
PROTOCOLS = ("huggingface", "tei")
_SMALLEST_WINDOW = 8
_FOR_EVERY_MODEL = ("window", "batch_size", "allow_pickle")


@dataclass(frozen=True)
class Options:
    outputs: str | None = None
    labels: tuple[str, ...] | None = None
    multi_label: bool | None = None
    window: int | None = None
    batch_size: int | None = None
    device: str | None = None
    dtype: str | None = None
    revision: str | None = None
    candidate_labels: tuple[str, ...] | None = None
    hypothesis_template: str | None = None
    protocol: str | None = None
    timeout: float | None = None
    allow_pickle: bool = False

    def __post_init__(self) -> None:
        if self.outputs is not None:
            check_choice("outputs", self.outputs, OUTPUTS)
        if self.dtype is not None:
            check_choice("dtype", self.dtype, DTYPES)
        if self.protocol is not None:
            check_choice("protocol", self.protocol, PROTOCOLS)
        if self.window is not None:
            check_whole("window", self.window, _SMALLEST_WINDOW)
        if self.batch_size is not None:
            check_whole("batch_size", self.batch_size, 1)
        if self.timeout is not None and not (
            isinstance(self.timeout, int | float) and 0 < self.timeout <= 3600
        ):
            raise InputError(f"timeout must be up to 3,600 seconds, not {brief(self.timeout)}.")

    def allow(self, kind_of_model: str, *names: str) -> None:
        """Refuse options that would do nothing for a kind of model."""
        for field in fields(self):
            unused = field.name not in (*names, *_FOR_EVERY_MODEL)
            if unused and getattr(self, field.name) is not None:
                raise InputError(f"{field.name} does not apply to {kind_of_model}; leave it out.")

    def kind(self, default: Kind) -> Kind:
        """What the model returns: what the user said, or else what is usual for it."""
        stated = self.outputs or default
        if stated in ("probabilities", "scores"):
            if self.multi_label:
                raise InputError(
                    f"multi_label says how to read logits, and {stated} are taken as they come; "
                    "leave it out, or set outputs to logits."
                )
            return "scores" if stated == "scores" else "probabilities"
        apart = default == "multi-label logits" if self.multi_label is None else self.multi_label
        return "multi-label logits" if apart else "logits"


def label_names(option: str, given: Iterable[object] | None) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = tuple(map(str, given)) if isinstance(given, Iterable) else ()
    if isinstance(given, str) or not names or len(set(names)) < len(names):
        raise InputError(f"{option} must be a list of different names, not {brief(given)}.")
    return names
