"""The interface of a loaded model: what every kind offers, and the abilities that some add."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from chunkwise.errors import InputError, check_choice
from chunkwise.models.identity import code_of, digest
from chunkwise.models.masker import BatchCounter, Masker
from chunkwise.models.outputs import USUAL_PRECISION, Outputs
from chunkwise.models.provenance import Provenance
from chunkwise.models.verification import Verification
from chunkwise.notes import Note
from chunkwise.text.document import Document, ModelInput

# How far half precision moves a network's score, in units of the type's epsilon. See "Rounding"
# in docs/methods.md.
STEPS_OF_ROUNDING = 3.0
REMOVALS = ("unk", "mask", "delete")
# Takes the position of a batch's first input among all those that were sent, and its outputs.
Receive = Callable[[int, Outputs], None]


# Caches on disk are keyed by this record's ``repr``: renaming it or a field would orphan them.
@dataclass(frozen=True)
class ModelInfo:
    """The name of a model, as results record it."""

    name: str
    revision: str | None = None
    # What else decides the model's answers, as (name, value): its window, a hypothesis.
    details: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Traits:
    """The facts about a model that decide how it is explained. The defaults suit a function."""

    removals: tuple[str, ...] = ("delete",)  # the ways to hide a chunk, the default first
    has_gradients: bool = False  # so its masker is ``Differentiable``
    has_known_window: bool = True  # otherwise it is given texts of any length
    # A network or a language model has no hand-written rules. Any other model is a black box,
    # which is searched for exceptions before its values are called converged.
    is_smooth: bool = False
    is_remote: bool = False  # every call is a request, which may be paid for
    # These three are in log-odds.
    precision: float = USUAL_PRECISION  # how far two calls on the same text may differ
    drift: float = 0.0  # how far they may differ over a whole run, if that is further
    rounding: float = 0.0  # how far half precision typically moves a score near 0
    cautions: tuple[Note, ...] = ()  # about the model itself, which every result repeats

    @property
    def tolerance(self) -> float:
        """How far an answer may be from one given long before, if the model is the same."""
        return max(self.precision, self.drift)

    def in_half_precision(self, epsilon: float) -> "Traits":
        """Return the traits of a classifier that computes in a type with this epsilon."""
        return replace(self, precision=0.1, rounding=STEPS_OF_ROUNDING * epsilon)

    def resolve_removal(self, removal: str | None) -> str:
        if removal is None:
            return self.removals[0]
        check_choice("removal", removal, REMOVALS)
        if removal not in self.removals:
            offered = " or ".join(f'`removal="{each}"`' for each in self.removals)
            raise InputError(
                f"This model has no {removal} token to put in a removed chunk's place; use "
                f"{offered}."
            )
        return removal


class TextModel(ABC):
    """A loaded model. ``cw.load_model`` makes one from any classifier.

    The small classes below are abilities that only some models inherit; test for one with
    ``isinstance``.
    """

    info: ModelInfo
    traits = Traits()
    provenance = Provenance()  # how runs and caches recognise it
    cache: Path | None = None  # the file that keeps its answers
    verification: Verification | None = None  # set on a job's copy of the model, for each document

    def __repr__(self) -> str:
        return f"<chunkwise model {self.info.name!r}>"

    @abstractmethod
    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        """Call the model as its owner would."""

    def check_input(self, document: Document) -> None:
        """Refuse, before any call, an input of a shape that this model cannot take."""
        if document.form:
            what = "a list of messages" if document.form.is_chat else "a dict of fields"
            raise InputError(
                f"This model reads a text or a pair, not {what}. Give it the text that it gets in "
                "production, or wrap it in a function that takes a list of such inputs."
            )

    @abstractmethod
    def read(self, document: Document) -> Masker:
        """Prepare to hide parts of a document from this model, without calling it."""

    @abstractmethod
    def fits(self, document: Document) -> bool:
        """Say whether a document is short enough to be one window of a long text."""

    def cache_keys(self) -> list[bytes]:
        """Return the keys under which a cache on disk may hold this model's answers.

        New answers go under the first. Users have paid for what is stored under these digests,
        so what goes into them must not change.
        """
        info, source = self.info, self.provenance
        if self.traits.is_remote:
            return [digest(source.origin)]  # whatever name the user gives it
        # This key has the files' names, sizes and times. Release 0.1 wrote no other.
        by_origin = digest(info, source.origin, code_of(source.code))
        if source.files is None:
            return [by_origin]
        code = None if source.is_fixed else (info.name, code_of(source.code))
        return [digest(source.files, info.details, source.options, code), by_origin]

    def recalled(self, outputs: Outputs) -> Outputs:
        """Return a cached answer as the model would give it now, when it may know more labels."""
        return outputs

    def borrowed(self) -> AbstractContextManager[object]:
        """Make the model ready to be called inside the block, and restore it afterwards."""
        return nullcontext()

    def held(self) -> AbstractContextManager[object]:
        """Keep the model ready for a whole job, if making it ready for each text would be slow."""
        return nullcontext()

    @property
    def lanes(self) -> int:
        """How many texts, or windows of one text, are best worked on at once."""
        return 1


class Streaming(ABC):
    """A model whose answers arrive batch by batch, so that each can be stored at once."""

    @abstractmethod
    def send(self, inputs: Sequence[ModelInput], counter: BatchCounter, receive: Receive) -> None:
        """Call the model, and hand each batch's answers to ``receive`` as they arrive."""


class Billed(ABC):
    """A model that is paid for by the token."""

    @abstractmethod
    def billed_tokens(self, document: Document) -> int:
        """Estimate the tokens that one call on a document costs."""

    @abstractmethod
    def check_cap(self, tokens: int) -> None:
        """Raise ``Stopped`` if `max_tokens` might cut off work of this size, and so waste it."""


class Sampling(ABC):
    """A model that may draw its answers at random."""

    @property
    @abstractmethod
    def samples_answers(self) -> bool:
        """Whether it is known to do so. A server shows this only with its first reply."""


class Timed(ABC):
    """A model whose speed can be estimated without timing it, so that results stay repeatable."""

    @abstractmethod
    def seconds(self, document: Document) -> float | None:
        """Estimate how long one call on a document takes, or return None."""


def samples_answers(model: TextModel) -> bool:
    return isinstance(model, Sampling) and model.samples_answers
