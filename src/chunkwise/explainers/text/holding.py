"""Which parts of an input stay in place: fields, roles, and kinds of block such as signatures."""

from collections import Counter
from collections.abc import Iterator, Sequence

from chunkwise.errors import InputError, check_choice, counted, listed
from chunkwise.explanation.settings import Settings
from chunkwise.notes import Note
from chunkwise.text.document import SIDES, Document
from chunkwise.text.spans import is_blank
from chunkwise.text.structure import KIND_NAMES, KINDS, Block

_BOTH_SIDES = Note(
    "both-sides",
    "Both texts of the pair are explained, so the baseline is the model's score with both hidden. "
    'If the first is a query or a question, hold it in place with `fixed="first"`, and only the '
    "second is explained.",
)
_ALL_HELD = "Every part of the text is held, so none is left to explain; hold less."


class Holding:
    """What ``hold`` and ``fixed`` mean for one document. A field comes before a kind of its name.

    Attributes:
        free: The places of the parts that are explained.
        kinds: The kinds of block that are held within those.
    """

    def __init__(self, document: Document, settings: Settings) -> None:
        self._document, form = document, document.form
        self._is_pair = form is None and len(document.parts) > 1
        names = form.holdable if form else list(SIDES) if self._is_pair else []
        if settings.fixed is not None and not self._is_pair:
            remedy = "for fields, use `hold=`" if form else "give two texts, or leave it out"
            raise InputError(f"`fixed=` holds one side of a pair still; {remedy}.")
        for name in (hold := settings.hold or ()):
            check_choice("part to hold", name, dict.fromkeys([*names, *KINDS]))
        self._names = [name for name in hold if name in names]
        self.kinds = [name for name in hold if name not in names]
        held = {*self._names, settings.fixed} - {None}
        self.free = [at for at, it in enumerate(document.places) if not {it.field, it.role} & held]
        if not self.free:
            raise self.nothing_left()

    def nothing_left(self) -> InputError:
        form, fields = self._document.form, self._document.fields
        others = {*self._names, *dict(form.constants)} if form else set()
        names = [name for name in (form.names if form else ()) if name not in others]
        if (
            form
            and not form.is_chat
            and names
            and all(is_blank(fields.get(name, "")) for name in names)
        ):
            return InputError(
                f"There is no text in {listed(names)}, and the rest is held, so nothing is left to "
                "explain; give some, or hold less."
            )
        return InputError(_ALL_HELD)

    def notes(self, blocks: Sequence[Block]) -> Iterator[Note]:
        """``blocks`` are those that were held for their kind."""
        form, places = self._document.form, self._document.places
        if self._is_pair and len(self.free) > 1:
            yield _BOTH_SIDES
        if form and form.constants:
            yield Note(
                "not-text",
                f"Not text, and so left as given: {listed([name for name, _ in form.constants])}. "
                "Their effect is not shown. To explain them beside the text, use "
                "cw.explain_row(…, text=[…]).",
            )
        present = {*(form.names if form else ()), *(it.field for it in places)}
        present |= {place.role for place in places if place.role}
        counts, names = (
            Counter(it.kind for it in blocks),
            [it for it in self._names if it in present],
        )
        found = [listed(names)] if names else []
        found += [counted(counts[kind], KIND_NAMES[kind]) for kind in self.kinds if counts[kind]]
        if found:
            yield Note(
                "held",
                f"Held in place, and so not explained: {', '.join(found)}. The model reads what is "
                "held every time, but its effect is not shown.",
            )
        elif self._names or self.kinds:
            nouns = [*(f"{role} message" for role in self._names), *map(KIND_NAMES.get, self.kinds)]
            yield Note(
                "nothing-held", f"Nothing is held: no {' or '.join(map(str, nouns))} was found."
            )
