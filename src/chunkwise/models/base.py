"""What every kind of text model offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from chunkwise.errors import InputError, check_choice
from chunkwise.models.identity import code_of, digest
from chunkwise.models.masker import Masker
from chunkwise.models.outputs import CountCalls, Outputs
from chunkwise.models.provenance import Provenance
from chunkwise.models.visit import Visit
from chunkwise.text.document import Document, ModelInput

# How far half precision moves a network's score, in steps between the numbers near 1. See
# "Rounding" in docs/methods.md.
STEPS_OF_ROUNDING = 3.0
REMOVALS = ("unk", "mask", "delete")
# It is given some consecutive inputs' outputs, and the place of the first among those asked about.
Receive = Callable[[int, Outputs], None]


@dataclass(frozen=True)
class ModelInfo:
    name: str
    revision: str | None = None
    # What else decides the model's answers, as (name, value): its window, a hypothesis.
    details: tuple[tuple[str, str], ...] = ()


class TextModel(ABC):
    """``cw.load_model`` makes one of these from any classifier."""

    info: ModelInfo
    removals: tuple[str, ...] = ("delete",)  # the default first
    has_gradients = False
    has_known_window = True  # or it is given texts of any length
    steps: Sequence[object] = ()  # of a scikit-learn pipeline
    seconds_a_character: float | None = None  # where that is all that a call's time depends on
    precision = 1e-3  # how far two honest calls on the same text may differ, in log-odds
    rounding = 0.0  # how far half precision typically moves a score near 0, in log-odds
    drift = 0.0  # how far they may differ between the checks of a run, if that is further
    # A network or a language model has no rules of its own. Any other model is a black box, which
    # is searched for exceptions before its values are called converged.
    is_smooth = False
    samples_answers = False  # it is known to draw its answers at random
    is_remote = False  # so every call is a request, which may be paid for
    cache: Path | None = None  # the file that keeps its answers
    origin: tuple[object, ...] = ()  # what decides its answers besides ``info``
    code: object = None  # the user's function, if it is one
    provenance = Provenance()  # its files or the user's object, by which runs and caches know it
    visit: Visit | None = None  # set on a job's copy of the model, for each document
    cautions: tuple[str, ...] = ()  # about the model itself, for every result

    def __repr__(self) -> str:
        return f"<chunkwise model {self.info.name!r}>"

    @property
    def lanes(self) -> int:
        """So many texts, or windows of one, are best worked on at once."""
        return 1

    @abstractmethod
    def predict(self, inputs: Sequence[ModelInput], tally: CountCalls) -> Outputs:
        """Call the model as its owner would."""

    @abstractmethod
    def read(self, document: Document) -> Masker:
        """Prepare to hide parts of a document from this model, without calling it."""

    @abstractmethod
    def fits(self, document: Document) -> bool:
        """Say whether a document will do as one window of a long text."""

    def identity(self) -> bytes:
        """Return what a cache knows this model by."""
        return digest(self.info, self.origin, code_of(self.code))

    def recalled(self, outputs: Outputs) -> Outputs:
        """Return a cached answer as the model would give it now, when it may know more labels."""
        return outputs

    def send(self, inputs: Sequence[ModelInput], tally: CountCalls, receive: Receive) -> None:
        """Call the model, and hand over the answers as they arrive."""
        receive(0, self.predict(inputs, tally))

    def seconds(self, document: Document) -> float | None:
        """Reckon what one call takes, if that can be told without timing it."""
        rate = self.seconds_a_character
        return rate and rate * sum(part.end - part.start for part in document.parts)

    def billed_tokens(self, document: Document) -> int | None:
        """Guess what one call costs, if the model is one that is paid for by the token."""
        return None

    def check_cap(self, tokens: int) -> None:
        """Raise ``Stopped`` if a cap might cut off work of so many tokens, and lose it."""
        return

    def decide(self, inputs: Sequence[ModelInput]) -> list[int] | None:
        """Return each input's label by the model's own rule, if that may not be the top score."""
        return None

    def as_first_read(self) -> "TextModel":
        """Return the model as it was read by the release whose rules for chunks were version 1."""
        return self

    def borrowed(self) -> AbstractContextManager[object]:
        """The model is ready to be called inside the block, and as it was afterwards."""
        return nullcontext()

    def held(self) -> AbstractContextManager[object]:
        """It is kept ready inside the block, if making it so for each text would be slow."""
        return nullcontext()

    def resolve_removal(self, removal: str | None) -> str:
        if removal is None:
            return self.removals[0]
        check_choice("removal", removal, REMOVALS)
        if removal not in self.removals:
            raise InputError(
                f"This model has no {removal} token to put in a removed chunk's place; use "
                f"removal {' or '.join(self.removals)}."
            )
        return removal
