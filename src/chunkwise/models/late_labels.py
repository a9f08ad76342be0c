"""Explaining a function whose labels are known only from its answers.

Every game needs all the labels from the start. So when a new one turns up the work begins again,
and what the function has said is played back to it, at no new call.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from chunkwise.errors import InputError, ModelError, brief, listed
from chunkwise.models.answers import UnknownLabel, names_in, read_names
from chunkwise.models.base import TextModel
from chunkwise.models.function import FunctionModel, awaited
from chunkwise.models.outputs import Outputs, matching_label
from chunkwise.text.document import ModelInput

T = TypeVar("T")
MOST_LABELS = 20
ANY_OTHER = "(any other)"  # beside a lone label, which would be taken for a plain score


def finding_labels(
    model: TextModel,
    work: Callable[[TextModel], T],
    wanted: object = None,
    known: Iterable[str] = (),
) -> T:
    """Do some work with a model, and start it again whenever the model gives a new label.

    ``wanted`` is a label that the model must be seen to give, and ``known`` are any seen before.
    """
    try:
        return work(model)
    except UnknownLabel as first:
        if not isinstance(model, FunctionModel) or model.function.labels or not len(first.inputs):
            raise
        log = _AnswerLog(lambda inputs: model.function.call(model._batch(inputs)))
        log.keep(first.inputs, first.names)
    expected = [*known, *([] if wanted is None else [str(wanted)])]
    while True:
        labels = _distinct([*expected, *log.names])
        try:
            result = work(_Labelled(model, log, labels))
        except UnknownLabel:
            continue
        if wanted is not None and matching_label(str(wanted), tuple(log.names)) is None:
            raise InputError(
                f"The model never answered {brief(wanted)}, only {listed(log.names)}. If that "
                "is one of its labels, name them all with `labels=`."
            )
        if hasattr(result, "calls"):  # count those of every attempt, and not only of the last
            return cast(T, replace(cast(Any, result), calls=log.calls))
        return result


def _distinct(names: list[str]) -> tuple[str, ...]:
    labels: tuple[str, ...] = ()
    for name in names:
        if matching_label(name, labels) is None:
            labels += (name,)
        if len(labels) > MOST_LABELS:
            raise ModelError(
                f"The model gave over {MOST_LABELS} answers, such as {listed(labels, 3)}. "
                "It must return labels and not free text; if it has so many, name them with "
                "`labels=`."
            )
    return tuple(sorted(labels)) if len(labels) > 1 else (*labels, ANY_OTHER)


class _AnswerLog:
    """Every answer that the function has given, for playing back.

    A text has one answer for each time that it was asked about, so that noise still shows.
    Inputs are known by their ``ascii``, since a dict cannot be hashed, and 1 == 1.0 == True.
    """

    def __init__(self, call: Callable[[Any], object]) -> None:
        self._call = call
        self._answers: defaultdict[str, list[str]] = defaultdict(list)
        self.calls = 0
        self.names: dict[str, None] = {}  # in the order first given

    def keep(self, texts: Sequence[ModelInput], names: Sequence[str]) -> None:
        for text, name in zip(texts, names, strict=True):
            self._answers[ascii(text)].append(name)
        self.names |= dict.fromkeys(names)
        self.calls += len(texts)

    def playback(self) -> Callable[[list[ModelInput]], list[str]]:
        asked = Counter[str]()

        def answer(texts: list[ModelInput]) -> list[str]:
            turns, new = [], []
            for text in texts:
                turns.append((key := ascii(text), asked[key]))
                if asked[key] >= len(self._answers[key]):
                    new.append(text)
                asked[key] += 1
            if new:
                given = awaited(self._call(new))
                names = names_in(given, None)
                if names is None or len(names) != len(new):
                    raise ModelError(
                        f"The model returned {brief(given)} for {len(new):,} texts; it must take "
                        "a list of texts, and return one label for each."
                    )
                self.keep(new, names)
            return [self._answers[key][turn] for key, turn in turns]

        return answer


class _Labelled(FunctionModel):
    """A copy of a model, with the labels that are known so far."""

    def __init__(self, model: FunctionModel, log: _AnswerLog, labels: tuple[str, ...]) -> None:
        vars(self).update(vars(model))
        self.function = replace(model.function, call=log.playback(), labels=labels)
        self._log, self._model = log, model

    def decide(self, inputs: Sequence[ModelInput]) -> list[int] | None:
        return self._model.decide(inputs)

    def _batch(self, inputs: Sequence[ModelInput]) -> Any:
        return list(inputs)  # the log puts those that are new in the function's own form

    def recalled(self, outputs: Outputs) -> Outputs:
        names = [outputs.labels[at] for at in outputs.values.argmax(axis=1)]
        self._log.names |= dict.fromkeys(names)
        return read_names(names, self.function.labels, ())
