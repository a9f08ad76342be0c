"""Models known only by their answers: functions, and whatever can be wrapped as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from chunkwise.errors import ChunkwiseError, ModelError, describe
from chunkwise.models.answers import read_answer
from chunkwise.models.base import ModelInfo, TextModel
from chunkwise.models.masker import Masker
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Kind, Outputs, Tally, check_same_labels
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import Span
from chunkwise.text.splitting import COUNTED_WORD

BATCH_SIZE = 32
# The window for a long text when none is stated: about what 512 tokens hold.
_WINDOW_WORDS = 350


@dataclass(frozen=True)
class Function:
    """This is a user's function or estimator, which may take texts or rows."""

    call: Callable[[Any], object]
    name: str
    kind: Kind
    labels: tuple[str, ...] | None
    options: ModelOptions
    estimator: object = None  # if it is a scikit-learn model's method
    rule: Callable[[Any], list[int]] | None = None  # from inputs to the labels that it decides on

    def decide(self, inputs: Any) -> list[int] | None:
        try:
            return self.rule(inputs) if self.rule else None
        except Exception as error:
            raise ModelError(
                f"The model gives scores, but its predict failed ({describe(error)}); pass its "
                "predict_proba instead."
            ) from error

    def answer(self, inputs: Any, noun: str, given: str) -> Outputs:
        """Call it on a batch of texts or rows. ``given`` describes such batches, should it fail."""
        count = inputs.shape[0] if hasattr(inputs, "shape") else len(inputs)
        try:
            answer = self.call(inputs)
        except ChunkwiseError:
            raise
        except Exception as error:
            raise ModelError(
                f"The model failed ({describe(error)}). It is given {given}."
            ) from error
        return read_answer(answer, count, self.kind, self.labels, noun)


class FunctionModel(TextModel):
    def __init__(self, function: Function, batch_size: int) -> None:
        self.function = function
        self._window = window = function.options.window
        self._batch_size, self.has_known_window = batch_size, window is not None
        details = (("outputs", function.kind), *([("window", f"{window} words")] if window else []))
        self.info = ModelInfo(function.name, details=details)

    def predict(self, inputs: Sequence[ModelInput], tally: Tally) -> Outputs:
        answers, size = [], self._batch_size
        given = f"lists of up to {size} texts, some of them empty"
        for start in range(0, len(inputs), size):
            answers.append(self.function.answer(list(inputs[start : start + size]), "text", given))
            check_same_labels(answers[0], answers[-1])
            tally(len(answers[-1].values))
        return replace(answers[0], values=np.concatenate([answer.values for answer in answers]))

    def decide(self, inputs: Sequence[ModelInput]) -> list[int] | None:
        return self.function.decide(list(inputs))

    def read(self, document: Document) -> Masker:
        seen = _first_words(document, self._window) if self._window else document
        return Masker(document, seen, self.predict, self._batch_size)

    def fits(self, document: Document) -> bool:
        return _first_words(document, self._window or _WINDOW_WORDS) == document


def _first_words(document: Document, limit: int) -> Document:
    """Cut a document to so many words. Of a pair, the longer side gives way first."""
    ends = [
        [word.end() for word in islice(COUNTED_WORD.finditer(document.text, *part), limit + 1)]
        for part in document.parts
    ]
    counts = [len(side) for side in ends]
    while sum(counts) > limit:
        counts[counts.index(max(counts))] -= 1
    parts = (
        part if count == len(side) else Span(part.start, side[count - 1])
        for part, side, count in zip(document.parts, ends, counts, strict=True)
    )
    return Document(document.text, tuple(parts))
