"""``cw.AnswerExplainer``, and ``cw.explain_answer`` on top of it."""

import os
from typing import Any

from chunkwise.errors import InputError, brief
from chunkwise.explainers.answers.prepared import PreparedAnswer
from chunkwise.explainers.text.explainer import CacheOrPath, Given, PreparedModel
from chunkwise.explainers.text.holding import Holding
from chunkwise.explanation.answer import AnswerExplanation
from chunkwise.explanation.progress import Listener
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import TextModel
from chunkwise.models.generative import MODELS_ROLES, GenerativeModel
from chunkwise.models.load import load_model
from chunkwise.progress import quiet_if
from chunkwise.text.document import Document
from chunkwise.text.spans import is_blank

_NO_LABELS = "An answer has no labels, so leave out `{}=`; to explain another text, give `answer=`."
# Each of these settings must keep its default, for this reason.
_ONLY_DEFAULTS = {
    "versus": _NO_LABELS.format("versus"),
    "method": "An answer is explained by the Shapley values of whole chunks; leave out `method=`.",
    "scale": "An answer's values are in the unit of its measure; leave out `scale=`.",
    "long": "An answer rests on its whole context, so that is never cut up; leave out `long=`.",
}


class AnswerExplainer(PreparedModel):
    """An explainer of generated answers: a model that is loaded once, and options checked once.

    Args:
        model: A model that writes answers, from ``cw.load_model``; or a function from a list of
            inputs to their answers; or, for chats, a language model that needs no prompt.
        cache: As for ``cw.explain``.
        options: Any other options of ``cw.explain``, except ``progress``.
    """

    model: GenerativeModel

    def __init__(self, model: object, *, cache: CacheOrPath = None, **options: Any) -> None:
        if options.pop("label", None) is not None:
            raise InputError(_NO_LABELS.format("label"))
        super().__init__(model, cache, options)

    def _load(self, model: object, cache: str | os.PathLike[str] | None) -> TextModel:
        outputs = None if isinstance(model, TextModel) else "answers"
        return load_model(model, outputs=outputs, cache=cache)

    def _check(self) -> None:
        model: TextModel = self.model
        if not isinstance(model, GenerativeModel):
            raise InputError(
                f"{brief(model.info.name)} picks a label, and writes no answer. Load a language "
                'model with `prompt=` and no `labels=`, or a function with `outputs="answers"`.'
            )
        for name, message in _ONLY_DEFAULTS.items():
            if getattr(self.settings, name) != getattr(Settings, name):
                raise InputError(message)
        model.traits.resolve_removal(self.settings.removal)

    def explain(
        self, text: Given, answer: str | None = None, *, progress: bool | Listener | None = None
    ) -> AnswerExplanation:
        """Share each statement of an answer among the chunks of its context.

        Args:
            text: As for ``cw.explain``.
            answer: The answer to explain; by default the model writes one.
            progress: As for ``cw.explain``.
        """
        with quiet_if(progress is False), self.model.borrowed():
            return self.prepare(text, answer).explain(progress, warn=True, may_exceed_plan=True)

    def prepare(
        self, text: Given | Document, answer: str | None = None, *, shares_cache: bool = False
    ) -> PreparedAnswer:
        """Split a context and plan its answer's explanation, without calling the model.

        Args:
            text: As for ``cw.explain``, or a document.
            answer: The answer to explain; by default the model writes one.
            shares_cache: Whether scores are shared with other contexts, such as edits of this one.
        """
        _check_answer(answer, document := Document.of(text))
        key = None if shares_cache else document
        return PreparedAnswer(
            self.model, self._request(document), answer, lambda it: self._entries((key, it))
        )


def explain_answer(
    model: object,
    text: Given,
    *,
    answer: str | None = None,
    progress: bool | Listener | None = None,
    cache: CacheOrPath = None,
    **options: Any,
) -> AnswerExplanation:
    """Say which chunks of a context made a language model write each statement of its answer.

    Args:
        model: A model that writes answers: ``cw.load_model`` with a ``prompt`` and no ``labels``.
            A function from a list of inputs to their answers will also do.
        text: What fills the prompt, as for ``cw.explain``: usually a dict of fields, or a chat.
        answer: The answer to explain, such as one from a log. By default the model answers once,
            greedily.
        progress: As for ``cw.explain``.
        cache: As for ``cw.explain``.
        options: Those of ``cw.explain``, such as ``by="item"`` and ``hold=["question"]``.
    """
    # What cannot be explained is refused before a model loads.
    _check_answer(answer, document := Document.of(text))
    settings = Settings(fixed=options.get("fixed"), hold=options.get("hold"))
    Holding(document, settings)
    options["hold"] = settings.hold  # which may have been an iterator
    return AnswerExplainer(model, cache=cache, **options).explain(text, answer, progress=progress)


def _check_answer(answer: object, document: Document) -> None:
    if answer is not None and not isinstance(answer, str):
        raise InputError(f"`answer=` must be the answer's text, not {brief(answer)}.")
    if answer is not None and is_blank(answer):
        raise InputError("The answer is empty; give its text, or leave `answer=` out.")
    chat = document.input()
    if not isinstance(chat, list) or str(chat[-1]["role"]).lower() not in MODELS_ROLES:
        return
    # Left in the context, an answer would be its own source.
    if answer is None or answer.split() == str(chat[-1]["content"]).split():
        raise InputError(
            "The chat ends with a reply, so it has nothing left to answer. To explain that reply, "
            "take it out of the chat and give it as `answer=`. If the model writes about whole "
            'chats, give the chat as a field, as in {"messages": chat}.'
        )
