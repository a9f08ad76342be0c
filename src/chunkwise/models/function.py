"""Models known only by their answers: functions, async or not, and what can be wrapped as one."""

import asyncio
import os
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from inspect import isawaitable
from itertools import islice
from threading import Thread
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkwise.errors import (
    ChunkwiseError,
    ModelError,
    brief,
    counted,
    describe,
    needing,
)
from chunkwise.models import records
from chunkwise.models.answers import UnknownLabel, names_in, read_answer, read_names
from chunkwise.models.base import ModelInfo, TextModel, Traits
from chunkwise.models.masker import BatchCounter, Masker
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import Kind, Outputs, check_same_labels
from chunkwise.scheduler import beat
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.outline import COUNTED_WORD
from chunkwise.text.spans import Span

if TYPE_CHECKING:
    from chunkwise.models.huggingface.masker import TokenWindow

BATCH_SIZE = 32
# The window for a long text when none is stated: about what 512 tokens hold.
_WINDOW_WORDS = 350


@dataclass(frozen=True)
class Function:
    """A user's function or an estimator's method, which may take texts or rows."""

    call: Callable[[Any], object]
    name: str
    kind: Kind
    labels: tuple[str, ...] | None
    options: ModelOptions
    estimator: object = None  # the fitted object, if ``call`` is a method of one
    rule: Callable[[Any], list[int]] | None = None  # the model's own decision for each input
    gives_margins: bool = False  # see ``Outputs.are_margins``
    gives_targets: bool = False  # it is a regression, so several outputs are separate quantities

    def decide(self, inputs: Any) -> list[int] | None:
        """Return each input's label by the model's own rule, such as a tuned threshold, if any."""
        try:
            return self.rule(inputs) if self.rule else None
        except Exception as error:
            raise ModelError(
                f"The model gives scores, but its predict failed ({describe(error)}); pass its "
                "predict_proba instead."
            ) from error

    def answer(self, inputs: Any, noun: str, given: str) -> Outputs:
        """Call the function on a batch. ``noun`` and ``given`` describe the inputs in errors."""
        count = inputs.shape[0] if hasattr(inputs, "shape") else len(inputs)
        try:
            answer = awaited(self.call(inputs))
        except ChunkwiseError:
            raise
        except Exception as error:
            raise ModelError(
                f"The model failed ({describe(error)}). It is given {given}."
            ) from error
        beat()
        if self.kind == "probabilities" and (names := names_in(answer, self.labels)):
            if len(names) != count or isinstance(answer, str):
                raise ModelError(
                    f"The model returned {brief(answer)} for {counted(count, noun)}; it must take "
                    f"several {noun}s at once, and return a list with a label for each."
                )
            return read_names(names, self.labels, inputs)
        outputs = read_answer(answer, count, self.kind, self.labels, noun)
        if self.gives_targets and self.kind == "scores" and len(outputs.labels) > 1:
            return replace(outputs, are_targets=True)
        return replace(outputs, are_margins=True) if self.gives_margins else outputs


class OpaqueModel(TextModel):
    """A model that is given strings, and known only by its answers: a function or an endpoint.

    What it reads of a long text is what the user states, as a window of words or of tokens.
    """

    # Whether the window is narrower than what the model could read, so that cutting a text to
    # the window changes the answer.
    reads_past_window = False

    def __init__(self, name: str, kind: Kind, options: ModelOptions, batch_size: int) -> None:
        self._tokens = _token_window(options)
        self._window = self._tokens.size if self._tokens else options.window
        self._batch_size = batch_size
        self.traits = Traits(has_known_window=self._window is not None)
        details: list[tuple[str, str]] = [("outputs", kind)]
        if self._window:
            details.append(("window", f"{self._window} {'tokens' if self._tokens else 'words'}"))
        self.info = ModelInfo(name, details=tuple(details))

    def read(self, document: Document) -> Masker:
        if self._tokens:
            is_checked = not self.reads_past_window
            return self._tokens.read(document, self.predict, self._batch_size, is_checked)
        seen = _first_words(document, self._window) if self._window else document
        return Masker(document, seen, self.predict, self._batch_size)

    def fits(self, document: Document) -> bool:
        if self._tokens and self._window:
            return self._tokens.fits(document)
        return _first_words(document, self._window or _WINDOW_WORDS) == document


class FunctionModel(OpaqueModel):
    """A function of this process, which is called in batches."""

    def __init__(self, function: Function, batch_size: int = BATCH_SIZE) -> None:
        """``batch_size`` holds unless the user has stated one."""
        options = function.options
        super().__init__(function.name, function.kind, options, options.batch_size or batch_size)
        self.function = function

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        answers, size = [], self._batch_size
        given = self._described(inputs[0])
        for start in range(0, len(inputs), size):
            batch = inputs[start : start + size]
            try:
                answers.append(self.function.answer(self._batch(batch), "text", given))
            except UnknownLabel as unknown:
                unknown.inputs = batch  # and not the copy, which the function may have edited
                raise
            check_same_labels(answers[0], answers[-1])
            counter.count(len(answers[-1].values))
        return replace(answers[0], values=np.concatenate([answer.values for answer in answers]))

    def decide(self, inputs: Sequence[ModelInput]) -> list[int] | None:
        return self.function.decide(self._batch(inputs))

    def check_input(self, document: Document) -> None:
        """A function takes whatever it is given. A fitted model says which columns it reads."""
        estimator = self.function.estimator
        if records.reads_only_strings(estimator):
            super().check_input(document)
        if hasattr(estimator, "fit"):
            records.check_columns(estimator, document)

    def _described(self, example: ModelInput) -> str:
        """Say what the model is given, for when it fails."""
        most = f"up to {self._batch_size}"
        if isinstance(example, list):
            return f"lists of {most} chats, each a list of messages, some of them empty"
        if not isinstance(example, dict):
            return f"lists of {most} texts, some of them empty"
        is_frame = records.takes_frames(self.function.estimator)
        return (
            (f"DataFrames of {most} rows" if is_frame else f"lists of {most} dicts")
            + ", with some texts cut short or empty; keep any field that is a category in place "
            "with `hold=`"
        )

    def _batch(self, inputs: Sequence[ModelInput]) -> Any:
        if isinstance(inputs[0], dict) and records.takes_frames(self.function.estimator):
            return records.as_frame(self.function.estimator, inputs)
        return deepcopy(list(inputs))  # a model may edit dicts, and they may be asked about again


def function_model(call: Any, name: str | None, options: ModelOptions) -> FunctionModel:
    """Wrap any callable. A bare ``predict_proba`` or ``predict`` brings facts from its owner."""
    owner, method = getattr(call, "__self__", None), getattr(call, "__name__", None)
    is_classifier = hasattr(owner, "predict_proba") or hasattr(owner, "decision_function")
    function = Function(
        call,
        name or method or type(call).__name__,
        options.kind("probabilities"),
        options.labels or (classes_of(owner) if method == "predict_proba" else None),
        options,
        owner,
        gives_targets=method == "predict" and hasattr(owner, "fit") and not is_classifier,
    )
    return FunctionModel(function)


def classes_of(estimator: object) -> tuple[str, ...] | None:
    classes = getattr(estimator, "classes_", None)
    # CatBoost's regressors have an empty array, and several outputs have a list for each.
    if classes is None or not len(classes) or any(np.ndim(name) for name in classes):
        return None
    return tuple(map(str, classes))


def _token_window(options: ModelOptions) -> "TokenWindow | None":
    if options.tokenizer is None:
        return None
    with needing("tokenizer", "transformers"):
        from chunkwise.models.huggingface.masker import TokenWindow

    return TokenWindow(options.tokenizer, options.window)


def _first_words(document: Document, limit: int) -> Document:
    """Cut a document to ``limit`` words. Of several texts, the longest is cut first."""
    ends = [
        [word.end() for word in islice(COUNTED_WORD.finditer(document.text, *part), limit + 1)]
        for part in document.parts
    ]
    counts = [len(side) for side in ends]
    while sum(counts) > limit:
        counts[counts.index(max(counts))] -= 1
    parts = (
        part if count == len(side) else Span(part.start, [part.start, *side][count])
        for part, side, count in zip(document.parts, ends, counts, strict=True)
    )
    return document.with_parts(list(parts))


def awaited(answer: Any) -> Any:
    """Wait for a coroutine, or for a list of them together. Anything else is returned as it is."""
    if not (isawaitable(answer) or _are_awaitable(answer)):
        return answer
    future = asyncio.run_coroutine_threadsafe(_gathered(answer), _event_loop(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def _are_awaitable(answer: Any) -> bool:
    return isinstance(answer, list | tuple) and bool(answer) and all(map(isawaitable, answer))


async def _gathered(answer: Any) -> Any:
    if isawaitable(answer):
        return await answer
    tasks = list(map(asyncio.ensure_future, answer))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:  # if one has failed, the user should not pay for the rest
            task.cancel()


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """Return the one event loop of a process: async clients stay tied to the first loop they use.

    A forked process inherits the loop without its thread, and so starts its own.
    """
    loop = asyncio.new_event_loop()
    Thread(target=loop.run_forever, name=f"chunkwise-{process}", daemon=True).start()
    return loop
