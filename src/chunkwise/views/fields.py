"""An explanation's input as it was given: each field under its name, and a chat as a chat."""

from collections.abc import Iterator
from itertools import groupby

from chunkwise.explanation.record import Explanation
from chunkwise.text.document import Document
from chunkwise.text.form import Place
from chunkwise.text.printable import one_line, printable
from chunkwise.text.spans import Span
from chunkwise.views.blocks import Field, Item, Segment
from chunkwise.views.segments import Segmenter, field_name
from chunkwise.views.wording import Wording

_HELD = "held in place"
_LONGEST_EXTRA = 40  # characters


def fields(e: Explanation, has_figures: bool = True) -> list[Field]:
    """Return all of the input, in order. A lone text or a chat is one field, with no name.

    A list that is one chunk has its figure beside its name, unless ``has_figures`` is off.
    """
    segmenter = Segmenter(e)
    if e.row or (e.form is None and len(e.parts) < 2):
        return [Field([Item(segmenter.of(Span(0, len(e.text))))])]
    form, places = e.form, Document(e.text, e.parts, e.form).places
    held = {*(getattr(e.settings, "hold", None) or ()), getattr(e.settings, "fixed", None)} - {None}
    is_chat = form is not None and form.is_chat

    def item(place: Place, part: Span) -> Item:
        segments = segmenter.of(part)
        if place.item is None:
            return Item(segments)
        is_held = place.role in held and (is_chat or place.field not in held)
        remarks = [*_extras(place), _HELD if is_held else "", "" if segments else "empty"]
        role = None if place.role is None else field_name(place.role)
        return Item(segments, place.item + 1, role, _joined(remarks))

    if is_chat:
        return [Field(list(map(item, places, e.parts)))]
    runs = groupby(zip(places, e.parts, strict=True), key=lambda pair: pair[0].field)
    items = {name: [item(*pair) for pair in run] for name, run in runs}
    number = Wording(e).number
    constants, found = dict(form.constants if form else ()), []
    for name in form.names if form else items:
        own = [it for it in items.get(name, ()) if it.segments or it.number]
        remarks = [_HELD if name in held else "", "" if own else "empty"]
        spread = (it.chunk for each in own for it in each.segments if not it.has_figure)
        if whole_list := next(spread, None):
            remarks.append(f"{number(whole_list.value) if has_figures else 'taken'} as a whole")
        if name in constants:
            value = "no value" if constants[name] is None else printable(str(constants[name]))
            own, remarks = [Item([Segment(value, "fixed")])], ["not text, so left as given"]
        found.append(Field(own, field_name(name if form else f"{name} text"), _joined(remarks)))
    return found


def question_and_context(e: Explanation) -> tuple[list[Field], list[Field]]:
    """Divide an answer's input. Its question is the held fields, and a chat's last user turn.

    That turn stays in the context too, since the chat would make no sense without it.
    """
    question, context = list[Field](), list[Field]()
    for field in fields(e, has_figures=False):
        if turns := [item.segments for item in field.items if item.role == "user"]:
            question.append(Field([Item(turns[-1])]))
        if field.remark.startswith(_HELD) and not turns:
            question.append(Field(field.items, field.name, field.remark[len(_HELD) + 2 :]))
        else:
            context.append(field)
    if len(question) == 1 and question[0].items:  # which needs no name
        question = [Field(question[0].items)]
    return question, context


def _extras(place: Place) -> Iterator[str]:
    for key, value in place.extra:
        yield f"{one_line(key, _LONGEST_EXTRA)} “{one_line(str(value), _LONGEST_EXTRA)}”"


def _joined(remarks: list[str]) -> str:
    return ", ".join(filter(None, remarks))
