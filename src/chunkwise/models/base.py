"""What every kind of text model offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from chunkwise.errors import InputError, check_choice
from chunkwise.models.masker import Masker
from chunkwise.models.outputs import Outputs, Tally
from chunkwise.text.document import Document, ModelInput

REMOVALS = ("unk", "mask", "delete")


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
    is_cheap = False  # so cheap that more texts in fewer batches save time
    precision = 1e-3  # how far two honest calls on the same text may differ, in log-odds

    def __repr__(self) -> str:
        return f"<chunkwise model {self.info.name!r}>"

    @abstractmethod
    def predict(self, inputs: Sequence[ModelInput], tally: Tally) -> Outputs:
        """Call the model as its owner would."""

    @abstractmethod
    def read(self, document: Document) -> Masker:
        """Prepare to hide parts of a document from this model, without calling it."""

    @abstractmethod
    def fits(self, document: Document) -> bool:
        """Say whether a document will do as one window of a long text."""

    def decide(self, inputs: Sequence[ModelInput]) -> list[int] | None:
        """Return each input's label by the model's own rule, if that may not be the top score."""
        return None

    def borrowed(self) -> AbstractContextManager[object]:
        """The model is ready to be called inside the block, and as it was afterwards."""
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
