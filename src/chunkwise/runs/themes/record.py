"""What a model relies on over a run: the frozen records that ``Run.themes()`` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, overload

from chunkwise.errors import counted
from chunkwise.metrics.intervals import Interval
from chunkwise.runs.reliance.record import Reliance
from chunkwise.runs.themes.places import InField
from chunkwise.text.printable import one_line
from chunkwise.views import render

if TYPE_CHECKING:
    import pandas

    from chunkwise.runs.themes.by_field import ThemeRule

_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Theme(InField):
    """The chunks, in many documents, that say similar things and push the same way."""

    name: str  # its main words, or its text if it has only one wording
    words: tuple[str, ...]
    label: str
    effect: float  # the mean value of its chunks for that label; negative if they count against it
    interval: tuple[float, float]  # 95%, of that mean; endless if it was measured on no text
    chunks: int  # how many it has, in distinct texts
    examples: tuple[str, ...]  # its strongest chunks, each in another wording
    documents: tuple[str, ...]  # the ids of all that have it, where it counts most first
    mistakes: tuple[str, ...]  # those of them that are wrong, and that it pushed the wrong way
    error_rate: Interval | None  # among its documents that have a true label
    # The texts that ``effect`` and ``interval`` come from, whose values had no part in finding it.
    # With 0 it is too rare for that, and ``effect`` is of the texts that it was found in.
    measured_on: int
    # What the model decided without it, if it is among the top themes that its run checked.
    reliance: Reliance | None = field(default=None, compare=False)
    rule: "ThemeRule | None" = field(default=None, compare=False)  # for ``cw.reliance``

    @property
    def subject(self) -> str:
        """What a reliance on it is of, in words that need no definition of a theme."""
        words = f"“{self.name}”"
        if set(self.name.split(", ")) <= set(self.words):
            words = f"the {self.rule.by if self.rule else 'chunk'}s on {words}"
        return words + (f" in {one_line(self.where)}" if self.where else "")

    def __repr__(self) -> str:
        low, high = self.interval
        interval = f"{low:+.3g} to {high:+.3g}" if self.measured_on else "too rare for an interval"
        checked = self.reliance and self.reliance.share and self.reliance
        changed = f", deciding {len(checked.changed):,}" if checked else ""
        where = f" in {one_line(self.where)!r}" if self.where else ""
        return (
            f"<Theme {self.name!r}{where}: {self.effect:+.3g} ({interval}) on "
            f"{one_line(self.label)!r}, in {counted(len(self.documents), 'document')}{changed}>"
        )


@dataclass(frozen=True, repr=False)
class Themes(Sequence[Theme], render.Drawn):
    """A run's themes as a sequence, the strongest first, with figures on the whole run."""

    _themes: tuple[Theme, ...]
    # A chunk's mean value for its document's prediction. ``count`` is of distinct texts.
    by_position: dict[str, Interval]
    by_kind: dict[str, Interval]
    error_rate: Interval | None  # among all documents that have a true label
    notes: tuple[str, ...]
    # The mean size of each explained field's total value, the largest first.
    field_importance: dict[str, Interval] = field(default_factory=dict)
    model: str = ""
    corpus: str | None = None
    explained: int = 0  # documents
    by: str = "chunk"  # what a chunk is
    scale: str = ""  # of the effects
    labels: tuple[str, ...] = ()
    decides: bool = False  # the model gives labels, and not only scores
    exclusive: bool = False  # exactly one label applies

    @property
    def behind_mistakes(self) -> tuple[Theme, ...]:
        """Return the themes that pushed any document toward a wrong label, by how many."""
        return tuple(sorted((it for it in self if it.mistakes), key=lambda it: -len(it.mistakes)))

    def to_frame(self) -> "pandas.DataFrame":
        """Return a row for each theme, with counts of its documents, mistakes and changes."""
        import pandas

        columns = ["name", "label", "effect", "low", "high", "chunks", "documents", "mistakes"]
        rows = [
            (it.name, it.label, it.effect, *it.interval, it.chunks, len(it.documents),
             len(it.mistakes), it.error_rate and it.error_rate.value, it.examples[0],
             it.measured_on, it.field, it.role,
             len(it.reliance.changed) if it.reliance and it.reliance.share else None)
            for it in self
        ]  # fmt: skip
        columns += ["error_rate", "example", "measured_on", "field", "role", "changed"]
        return pandas.DataFrame(rows, columns=columns)

    @overload
    def __getitem__(self, at: int) -> Theme: ...
    @overload
    def __getitem__(self, at: slice) -> tuple[Theme, ...]: ...
    def __getitem__(self, at: int | slice) -> Theme | tuple[Theme, ...]:
        return self._themes[at]

    def __len__(self) -> int:
        return len(self._themes)

    def __repr__(self) -> str:
        lines = [f"\n  {theme!r}" for theme in self[:_SHOWN]]
        more = f"\n  and {len(self) - _SHOWN} more" if len(self) > _SHOWN else ""
        notes = "".join(f"\n  Note: {one_line(note)}" for note in self.notes)
        return f"<{counted(len(self), 'theme')}{''.join(lines)}{more}{notes}>"
