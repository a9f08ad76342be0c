"""What a served model seems to take, so that the page can offer it unasked.

An offer is only how the form begins: the model itself checks every input.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from chunkwise.errors import ChunkwiseError, InputError, check_choice
from chunkwise.models.base import TextModel
from chunkwise.models.function import FunctionModel
from chunkwise.models.generative import GenerativeModel
from chunkwise.text.document import SIDES, Document
from chunkwise.text.form import ROLES
from chunkwise.text.structure import KINDS
from chunkwise.web.workbench.entries import Kind

_TEXT = "It was good."
# A model of texts takes at least one: the empty text is what is left when all chunks are hidden.
_TEXTS = (_TEXT, "", (_TEXT, "It was not."))
_MOST_KEYS = 100


@dataclass(frozen=True)
class Offer:
    shape: Literal["text", "pair", "fields", "chat"] = "text"
    fields: dict[str, Kind] = field(default_factory=dict)
    categories: tuple[str, ...] = ()  # fields that the page begins by holding
    is_complete: bool = False  # the model is known to read no other fields
    may_read_rows: bool = False  # it took no text, and nothing showed that it takes fields


def recorded(model: TextModel) -> Offer:
    """Return what a model says that it takes, without calling it."""
    details = dict(model.info.details)
    if details.get("outputs") == "similarity":
        return Offer("pair")
    if (slots := details.get("slots", "text").split(", ")) == ["messages"]:
        return Offer("chat")
    if slots != ["text"]:
        kinds: dict[str, Kind] = {it: "chat" if it == "messages" else "text" for it in slots}
        return Offer("fields", kinds, is_complete=True)
    estimator = model.function.estimator if isinstance(model, FunctionModel) else None
    columns = getattr(estimator, "feature_names_in_", getattr(estimator, "feature_names_", None))
    return Offer() if columns is None else _of_columns(estimator, list(map(str, columns)))


def probed(model: TextModel, hold: Collection[str], by: str = "sentence") -> Offer:
    """Find what a model takes, and refuse one that reads only a table's rows.

    Nothing but a call can tell, since a function does not say what it takes.
    """
    offer = recorded(model)
    if isinstance(model, GenerativeModel):
        return _for_answers(model, offer, hold, by)
    if not isinstance(model, FunctionModel):
        return offer
    if "text" in offer.fields.values() and not offer.may_read_rows:
        return offer
    failures: list[ChunkwiseError] = []

    def takes(given: object) -> bool:
        try:
            model.function.answer([given], "text", "a list of texts")
        except ChunkwiseError as error:
            failures.append(error)
            return False
        return True

    if any(map(takes, _TEXTS)):
        return Offer()
    names = [name for name in hold if name not in (*KINDS, *ROLES, *SIDES)]
    if offer.fields and (offer.may_read_rows or names):
        return offer
    if not offer.fields:
        asked = _AnyFields()
        has_worked = takes(asked)
        if not has_worked and any(map(takes, _chats())):
            return Offer("chat")
        if has_worked or asked.was_read or names:
            kinds: dict[str, Kind] = dict.fromkeys([*dict.keys(asked), *names], "text")
            return Offer("fields", kinds, may_read_rows=not has_worked)
        if any(name in ROLES for name in hold):
            return Offer("chat")
    raise InputError(
        "This model takes no text, fields or chat. If it reads a table's rows, give `background=` "
        f"the rows to compare with, such as the training rows. {failures[0]}"
    )


def _for_answers(model: TextModel, offer: Offer, hold: Collection[str], by: str) -> Offer:
    """A trial answer would be slow or paid for, so this goes by the prompt and the options."""
    names = [name for name in hold if name not in (*KINDS, *ROLES, *SIDES)]
    has_prompt = "prompt" in dict(model.info.details)
    if not has_prompt and names:
        offer = Offer("fields", dict.fromkeys(["", *names], "text"))
    elif not has_prompt and any(name in ROLES for name in hold):
        offer = Offer("chat")
    if by != "item":
        return offer
    lists = [name for name, kind in offer.fields.items() if kind == "text" and name not in hold]
    return replace(offer, fields=offer.fields | dict.fromkeys(lists, "list"))


def check_hold(model: TextModel, offer: Offer, hold: Collection[str]) -> None:
    """Refuse a name that no request to this model could have."""
    if offer.is_complete:
        # Any slot may be filled with messages, but a column cannot.
        known = [*offer.fields, *(() if isinstance(model, FunctionModel) else ROLES)]
    elif offer.shape in ("text", "pair") and not _may_take_fields(model, hold):
        known = list(SIDES)
    else:
        return
    for name in hold:
        check_choice("part to hold", name, dict.fromkeys([*known, *KINDS]))


def _may_take_fields(model: TextModel, hold: Collection[str]) -> bool:
    names = [name for name in hold if name not in (*KINDS, *SIDES)]
    # An endpoint's own request may need other fields too, so a trial with these proves nothing.
    if not names or (model.traits.is_remote and "prompt" not in dict(model.info.details)):
        return True
    for given in (dict.fromkeys(names, _TEXT), _chats()[0]):
        try:
            model.check_input(Document.of(given))
        except InputError:
            continue
        return True
    return False


def _chats() -> list[list[dict[str, str]]]:
    whole = [{"role": role, "content": _TEXT} for role in ("system", "user", "assistant")]
    return [[dict(whole[1])], whole]


class _AnyFields(dict[str, str]):
    """A dict that has whatever field is asked of it, and so learns what a function reads."""

    was_read = False

    def __missing__(self, key: object) -> str:
        if not isinstance(key, str) or len(self) >= _MOST_KEYS:
            raise KeyError(key)
        self.was_read, self[key] = True, _TEXT
        return _TEXT

    def get(self, key: str, default: object = None) -> Any:
        return self[key] if isinstance(key, str) else default

    def __iter__(self) -> Iterator[str]:
        """With this defined, ``**fields`` and ``dict(fields)`` go through ``keys``."""
        return super().__iter__()

    def keys(self) -> Any:
        self.was_read = True
        return super().keys()


def _of_columns(estimator: Any, columns: list[str]) -> Offer:
    """Tell texts, categories and numbers apart by the steps that a pipeline gives them to."""
    steps, routes = _steps_in(estimator), {name: list[Any]() for name in columns}
    router = next((step for step in steps if hasattr(step, "transformers_")), None)
    if router is None:
        routes = dict.fromkeys(columns, steps)
    for _, step, chosen in router.transformers_ if router else ():
        names = [chosen] if isinstance(chosen, str) else chosen
        for name in names if isinstance(names, Collection) else ():
            if name in routes:
                routes[name] = [*routes[name], *_steps_in(step)]
    texts = [name for name in columns if any(map(_may_read_text, routes[name]))]
    categories = [it for it in columns if any(hasattr(step, "categories_") for step in routes[it])]
    is_sure = any(map(_is_vectorizer, steps))
    if hasattr(estimator, "get_text_feature_indices"):  # CatBoost reads both itself
        texts = [columns[at] for at in estimator.get_text_feature_indices()]
        categories = [columns[at] for at in estimator.get_cat_feature_indices()]
        is_sure = bool(texts)
    elif not texts and any(map(_may_read_text, steps)):  # a step before the router may make them
        texts = [name for name in columns if name not in categories]
    # Where every column goes through every step, there is no telling which are the categories.
    held = tuple(name for name in categories if texts and name not in texts)
    kinds: dict[str, Kind] = {it: "text" if it in (*texts, *held) else "value" for it in columns}
    return Offer("fields", kinds, held, is_complete=True, may_read_rows=bool(texts) and not is_sure)


def _steps_in(estimator: Any) -> list[Any]:
    """Return a fitted model and every step inside it, the outer ones first."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    inner = [
        each[1]
        for name in ("steps", "transformers_", "transformer_list")
        if isinstance(listed := getattr(estimator, name, None), list)
        for each in listed
    ]
    inner += [it.estimator for it in getattr(estimator, "calibrated_classifiers_", ())[:1]]
    if isinstance(members := getattr(estimator, "named_estimators_", None), dict):
        inner += members.values()
    return [estimator, *(each for step in inner for each in _steps_in(step))]


def _is_vectorizer(step: object) -> bool:
    return type(step).__module__ == "sklearn.feature_extraction.text"


def _may_read_text(step: object) -> bool:
    """A step of the user's own may read anything."""
    is_foreign = hasattr(step, "transform") and not type(step).__module__.startswith("sklearn.")
    return _is_vectorizer(step) or is_foreign or getattr(step, "func", None) is not None
