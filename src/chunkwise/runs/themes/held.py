"""What a run held in place, which no theme can show."""

from collections import Counter

from chunkwise.errors import counted
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import OWN_SPANS, Settings
from chunkwise.text.spans import Span, without
from chunkwise.text.structure import NOUNS, blocks

_UNSEEN = (
    "The model read what was held every time, so its effect is part of the baseline, and a "
    "shortcut in it would not show here."
)


class Held:
    """This counts, for each kind of part that ``hold`` names, the documents that have one."""

    def __init__(self) -> None:
        self._documents: Counter[str] = Counter()
        self._fixed: str | None = None
        self._partly_split = 0  # documents in which the user's splitter left words out

    def add(self, e: Explanation) -> None:
        assert isinstance(e.settings, Settings)
        self._fixed = e.settings.fixed
        if e.settings.hold:
            present = {block.kind for part in e.parts for block in blocks(e.text, part)}
            self._documents.update({kind: int(kind in present) for kind in e.settings.hold})
        elif e.settings.by == OWN_SPANS and not e.settings.fixed:
            seen = sorted([*(Span(chunk.start, chunk.end) for chunk in e.chunks), *e.unread])
            self._partly_split += any(map(str.isalnum, without(e.text, Span(0, len(e.text)), seen)))

    def notes(self) -> list[str]:
        found = []
        if held := [
            f"every {NOUNS[kind]} (in {counted(count, 'document')})"
            for kind, count in self._documents.items()
            if count
        ]:
            found.append(
                f"Held in place, and so in no theme: {', '.join(held)}. {_UNSEEN} To see it, "
                "explain the corpus without hold."
            )
        if absent := [NOUNS[kind] for kind, count in self._documents.items() if not count]:
            found.append(f"No {' or '.join(absent)} was found to hold in place.")
        if self._fixed is not None:
            found.append(
                f"Held in place, and so in no theme: the {self._fixed} text of each pair. {_UNSEEN}"
            )
        if self._partly_split:
            found.append(
                "Held in place, and so in no theme: what the splitter leaves out of its chunks "
                f"(in {counted(self._partly_split, 'document')}). {_UNSEEN}"
            )
        return found
