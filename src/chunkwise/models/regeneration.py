"""Scoring an answer by asking again and looking for its statements; and functions that answer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import ChunkwiseError, InputError, ModelError, brief, counted, describe
from chunkwise.importing import IMPORT_PATH, imported
from chunkwise.models import restating
from chunkwise.models.base import ModelInfo, Sampling, Traits
from chunkwise.models.function import BATCH_SIZE, awaited
from chunkwise.models.generative import Answer, AnswerScorer, Generation, GenerativeModel
from chunkwise.models.identity import code_of, digest, weights_digest
from chunkwise.models.masker import BatchCounter, Masker, Predict
from chunkwise.models.options import ModelOptions
from chunkwise.models.outputs import AnswerMetadata, Outputs, joined
from chunkwise.models.provenance import Provenance
from chunkwise.notes import Note
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.outline import COUNTED_WORD

_SHARE_FOR_ROOM = (
    0.8  # of the answer up to a statement's end, without which it could not be reached
)
_CUT_OFF = (
    "the new answer was cut off at `answer_tokens=` before it had made every statement. Those "
    "count as not made, and the intervals allow for either"
)
_REWORDED = "the model, asked the same again, wrote something else"


@dataclass(frozen=True)
class Rule:
    """What decides whether a new answer still makes a statement: ours, or the user's function."""

    function: Callable[[str, str], Any] = restating.still_made
    name: str | None = None  # of the user's function
    key: str = f"default {restating.VERSION}"  # by which caches and jobs know it

    @classmethod
    def of(cls, given: object) -> "Rule":
        if given is None:
            return cls()
        is_named = isinstance(given, str) and IMPORT_PATH.fullmatch(given)
        function = imported(str(given), InputError) if is_named else given
        if not callable(function):
            raise InputError(
                "`still_made=` must be a function of a statement and a new answer, or its name as "
                f"package.module:function; not {brief(given)}."
            )
        name = getattr(function, "__name__", type(function).__name__)
        known_by = digest(code_of(function), weights_digest(function)).hex()[:16]
        return cls(function, name, f"{name} {known_by}")

    @property
    def details(self) -> tuple[tuple[str, str], ...]:
        return (("still_made", self.key),)

    def note(self, why: str) -> Note:
        """``why`` says why no log-probabilities are used, as a sentence, unless the user chose."""
        rule = f"your function {self.name} says so" if self.name else restating.RULE
        remedy = (
            "" if self.name else " That compares words; `still_made=` takes a rule of your own."
        )
        return Note(
            "regeneration",
            f"{why} These values are of another measure than log-probability: the model answered "
            "again with chunks cut out, and each statement scores 1 if it was still made. A new "
            f"answer makes it if {rule}.{remedy}".lstrip(),
        )

    def score(self, statement: str, answer: str) -> float:
        try:
            found = awaited(self.function(statement, answer))
        except ChunkwiseError:
            raise
        except Exception as error:
            raise ModelError(
                f"The `still_made=` function failed ({describe(error)}). It is given a statement "
                "and a new answer, which may be empty."
            ) from error
        if not (isinstance(found, Real | np.bool_) and 0 <= float(found) <= 1):
            raise ModelError(
                f"The `still_made=` function returned {brief(found)}; it must return True or "
                "False, or a number from 0 to 1."
            )
        return float(found)


class Restatements(AnswerScorer, Sampling):
    """A scorer whose pieces are the statements, each scored by whether a new answer makes it."""

    kind = "restatements"

    def __init__(
        self, model: GenerativeModel, answer: Answer, document: Document, rule: Rule, why: str
    ) -> None:
        super().__init__(model, answer, answer.statements)
        self._rule, self._whole = rule, document.input()
        # The score is a step, however smooth the network behind it.
        cautions = (*self.traits.cautions, rule.note(why))
        self.traits = replace(self.traits, is_smooth=False, drift=0.0, cautions=cautions)
        self._written: dict[bytes, bytes] = {}  # digests, of each input and its first answer
        self._has_varied = False

    @property
    def identity(self) -> bytes:
        return digest(super().identity, self._rule.key)

    @property
    def samples_answers(self) -> bool:
        return self._has_varied

    def recalled(self, outputs: Outputs) -> Outputs:
        self._has_varied |= any(_REWORDED in each.remarks for each in outputs.metadata)
        return outputs

    def judged(self, item: ModelInput, new: Generation, meta: AnswerMetadata) -> Outputs:
        """Score what the model wrote for an input. After a refusal, nothing is known."""
        statements, written = self.answer.statements, digest(new.text)
        if meta.refusal:
            return self._bounded(np.zeros(len(statements)), meta)
        if self._written.setdefault(digest(item), written) != written:
            self._has_varied, meta = True, replace(meta, remarks=(*meta.remarks, _REWORDED))
        made = np.ones(len(statements))
        # Our rule finds its own sentences, and may not find the answer's where those were cut.
        if self._rule.name or new.text.strip() != self.answer.text.strip():
            made[:] = [self._rule.score(it.of(self.answer.text), new.text) for it in statements]
        if not new.is_cut or (made == 1).all():
            return self.outputs(made[None], [meta])
        lacking = (it for it, score in zip(statements, made, strict=True) if score < 0.5)
        if item == self._whole and any(len(new.text) < _SHARE_FOR_ROOM * it.end for it in lacking):
            meta = replace(
                meta,
                refusal=f"Asked again, the model was cut off after {len(new.text):,} characters, "
                f"and the answer has {len(self.answer.text):,}; raise `answer_tokens=`.",
            )
        return self._bounded(made, replace(meta, remarks=(*meta.remarks, _CUT_OFF)))

    def _bounded(self, least: Floats, meta: AnswerMetadata) -> Outputs:
        low, high = self.outputs(np.stack([least, np.ones_like(least)])).values.tolist()
        return self.outputs(least[None], [replace(meta, low=tuple(low), high=tuple(high))])


class UnseenWindow(GenerativeModel):
    """A generative model whose tokenizer is not known, so its window is stated in words."""

    window: int | None = None
    at_once = BATCH_SIZE  # inputs

    def fits(self, document: Document) -> bool:
        return self.window is None or _count_words(document) <= self.window

    def read(self, document: Document) -> Masker:
        return self.masker(document, self.predict)

    def masker(self, document: Document, predict: Predict) -> Masker:
        if not self.fits(document):
            raise InputError(
                f"The input has {_count_words(document):,} words, and `window=` is "
                f"{self.window:,}. Nothing is cut from an answer's context; shorten it."
            )
        return Masker(document, document, predict, self.at_once)


class AnsweringFunction(UnseenWindow):
    """A user's function from a list of inputs to a list of answers, such as a whole pipeline."""

    def __init__(self, call: Any, name: str | None, options: ModelOptions) -> None:
        if options.measure == "log-probability":
            raise InputError(
                "A function gives only its answers, which have no log-probabilities; leave "
                "`measure=` out."
            )
        self._call, self._rule = call, Rule.of(options.still_made)
        self.window, self.at_once = options.window, options.batch_size or BATCH_SIZE
        name = name or getattr(call, "__name__", type(call).__name__)
        self.info = ModelInfo(name, details=(("outputs", "answers"), *self._rule.details))
        self.traits = Traits(has_known_window=self.window is not None)
        self.provenance = Provenance(code=call)

    def check_input(self, document: Document) -> None:
        """A function takes whatever it is given."""

    def generate(self, item: ModelInput, counter: BatchCounter, most_tokens: int) -> Generation:
        return Generation(self.answers([item], counter)[0])

    def scorer(self, answer: Answer, document: Document, counter: BatchCounter) -> AnswerScorer:
        why = "A function gives only its answers."
        return _FunctionScorer(self, answer, document, self._rule, why)

    def answers(self, batch: Sequence[ModelInput], counter: BatchCounter) -> list[str]:
        counter.before_batch()
        try:
            given = awaited(self._call(deepcopy(list(batch))))  # it may edit them
            is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
            found = list(given) if is_list else []
        except ChunkwiseError:
            raise
        except Exception as error:
            raise ModelError(
                f"The model failed ({describe(error)}). It is given lists of up to {self.at_once} "
                "inputs, with some of their texts cut short or empty."
            ) from error
        if len(found) != len(batch) or not all(isinstance(each, str) for each in found):
            raise ModelError(
                f"The model returned {brief(found or given)} for {counted(len(batch), 'input')}; "
                "it must take a list of inputs, and return a list with a string for each."
            )
        counter.count(len(batch))
        return list(map(str, found))


class _FunctionScorer(Restatements):
    model: AnsweringFunction

    def read(self, document: Document) -> Masker:
        return self.model.masker(document, self.predict)

    def predict(self, inputs: Sequence[ModelInput], counter: BatchCounter) -> Outputs:
        rows, size = [], self.model.at_once
        for batch in (inputs[start : start + size] for start in range(0, len(inputs), size)):
            for item, text in zip(batch, self.model.answers(batch, counter), strict=True):
                rows.append((self.judged(item, Generation(text), AnswerMetadata()), 0))
        return joined(rows)


def _count_words(document: Document) -> int:
    return sum(len(COUNTED_WORD.findall(document.text, *part)) for part in document.parts)
