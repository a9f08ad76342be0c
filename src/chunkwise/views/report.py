"""A run as one offline page.

Each document's explanation is the ordinary one, rendered here and packed in blocks that the
page unpacks on demand. That keeps ten thousand of them small, and out of the DOM.
"""

import base64
import gzip
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from math import floor, log10
from typing import IO, Any

from chunkwise.errors import InputError
from chunkwise.explanation.record import Explanation
from chunkwise.runs.corpus.truths import Truths
from chunkwise.runs.jobs.store import Store
from chunkwise.runs.result import Result
from chunkwise.runs.themes.measuring import Measurer, Presence
from chunkwise.runs.themes.record import Theme
from chunkwise.runs.themes.recurring import RecurringChunks
from chunkwise.text.markup import is_html, rendered
from chunkwise.text.printable import one_line, printable
from chunkwise.text.structure import NOUNS
from chunkwise.version import __version__
from chunkwise.views.naming import Names
from chunkwise.views.page import render_bare
from chunkwise.views.templating import Axis, script_named, templates
from chunkwise.views.wording import percent

_USUAL_LIMIT, _MOST_LISTED = 20_000, 100_000
_MOST_CHARACTERS = 100_000_000  # of listed text; a browser's strings end at about five times that
_DOCUMENTS_A_BLOCK = 50
_MOST_RECURRING = 50
_LONGEST_QUOTE = 200
_NO_LABEL = "No label"
_FEW_TEXTS = 4  # whose interval is so wide that it would flatten every other bar


def write_report(
    store: Store, statuses: Sequence[str], limit: int | None, notes: list[str], to: IO[bytes]
) -> list[str]:
    """Counts, themes and recurring chunks cover every document; ``limit`` are listed."""
    if (limit := limit or _USUAL_LIMIT) > _MOST_LISTED:
        raise InputError(f"A report lists at most {_MOST_LISTED:,} documents; lower the limit.")
    measurer, counts = Measurer(store), store.counts()
    contents = _Contents(measurer.truths, limit)
    with closing(RecurringChunks()) as counter:
        for stored in store.entries(statuses):
            result, present = Result.of(stored), []
            if result.explanation is not None and stored.number is not None:
                counter.add(stored.number, result.explanation)
                present = measurer.add(stored, result.explanation)
            contents.add(result, stored.number, present)
        recurring, keys_of = counter.strongest(_MOST_RECURRING)
    themes, groups = measurer.themes()
    own_notes = [*contents.notes(), *themes.notes]
    script, script_hash = script_named("report.js")
    page = templates().get_template("report.html").generate(
        corpus=store.fact("corpus") or "",
        model=store.fact("model") or {},
        settings={k: v for k, v in (store.fact("settings") or {}).items() if v is not None},
        counts=counts,
        contents=contents,
        notes=[*notes, *own_notes, *(store.fact("notes") or [])],
        themes=themes,
        group_of=dict(zip(themes, groups, strict=True)),
        recurring=recurring,
        kinds={NOUNS.get(kind, kind): mean for kind, mean in themes.by_kind.items()},
        chart=_Chart,
        extent=_extent,
        reach=_reach,
        plain=_plain,
        index=contents.index(keys_of),
        blocks=contents.blocks(),
        block_size=_DOCUMENTS_A_BLOCK,
        script=script,
        script_hash=script_hash,
        version=__version__,
    )  # fmt: skip
    to.writelines(part.encode() for part in page)
    return own_notes


class _Chart(Axis):
    """Some bars share an axis, and a number of decimals."""

    def __init__(self, values: Iterable[float | None]) -> None:
        super().__init__(ends := [0.0, *filter(None, values)])
        self.ends = min(ends), max(ends)
        self._decimals = min(max(1 - floor(log10(max(map(abs, ends)) or 1)), 2), 6)

    def at(self, value: float) -> float:
        """An interval that was left out of the axis runs to its edge."""
        return min(max(super().at(value), 0.0), 100.0)

    def number(self, value: float) -> str:
        return f"{value:z,.{self._decimals}f}".replace("-", "−")


def _extent(theme: Theme) -> tuple[float, float, float]:
    """Return a theme's effect and the ends of its interval, as sizes in its own direction."""
    sign = 1 if theme.effect > 0 else -1
    low, high = sorted(sign * end for end in theme.interval)
    return sign * theme.effect, low, high


def _reach(themes: Iterable[Theme]) -> Iterator[float]:
    """Yield what the themes' axis must hold."""
    for theme in themes:
        size, low, high = _extent(theme)
        yield from (size, low, high) if theme.measured_on > _FEW_TEXTS else (size,)


class _Contents:
    def __init__(self, truths: Truths, limit: int) -> None:
        self._truths, self._limit = truths, limit
        self._entries: list[tuple[int | None, dict[str, Any]]] = []
        self._blocks: list[str] = []
        self._unpacked: list[str] = []
        self._characters = self.documents = 0
        self.predicted: Counter[str] = Counter()
        self.judged = self.mistakes = self.unconverged = 0
        self.scale = ""
        self.is_multi_label = False
        self._behind: Counter[frozenset[int]] = Counter()  # mistakes, by the groups behind them

    def add(self, result: Result, number: int | None, present: Sequence[Presence]) -> None:
        e, is_mistake = result.explanation, False
        self.documents += 1
        self._behind[frozenset(each.group for each in present if each.is_behind_mistake)] += 1
        if e is not None:
            self.scale = str(e.settings.scale)
            self.predicted.update(_counted_under(e))
            self.is_multi_label |= not e.exclusive and e.predicted_labels is not None
            self.unconverged += not e.converged
            if (truth := self._truths.labels_of(result.truth, e)) is not None:
                self.judged += 1
                self.mistakes += (is_mistake := truth != set(e.predicted_labels or ()))
        if len(self._entries) < self._limit and self._characters < _MOST_CHARACTERS:
            self._entries.append((number, self._entry(result, is_mistake, present)))
            self._unpacked.append("" if e is None else render_bare(e))
            if len(self._unpacked) == _DOCUMENTS_A_BLOCK:
                self._blocks.append(_packed(self._unpacked))
                self._unpacked = []

    def pushed_by(self, groups: Iterable[int]) -> int:
        """Count the mistakes that any of some groups is behind."""
        chosen = set(groups)
        return sum(count for behind, count in self._behind.items() if behind & chosen)

    def index(self, keys_of: dict[int, set[int]]) -> str:
        for number, entry in self._entries:
            keys = () if number is None else sorted(keys_of.get(number, ()))
            entry["has"] |= {f"recurring-{key}": ["", 0] for key in keys}
            entry["truth"] = one_line(self._truths.named(entry["truth"]))
        return _packed([entry for _, entry in self._entries])

    def blocks(self) -> list[str]:
        return [*self._blocks, _packed(self._unpacked)]

    def notes(self) -> list[str]:
        note = (
            f"The list has the first {len(self._entries):,} of {self.documents:,} documents "
            "(see --limit). The counts, themes and recurring chunks cover them all."
        )
        return [note] if len(self._entries) < self.documents else []

    def _entry(self, result: Result, is_mistake: bool, present: Sequence[Presence]) -> Any:
        """``has`` maps what a reader may choose to a quotation of it, and its push here."""
        e = result.explanation
        text = result.text if isinstance(result.text, str) else "\n\n".join(result.text or ())
        self._characters += len(text)
        text, has = _plain(text), dict[str, tuple[str, float]]()
        entry = {"id": one_line(result.id), "text": printable(text), "truth": result.truth}
        if e is None:
            return entry | {
                "flags": [result.status],
                "quote": one_line(result.reason or ""),
                "has": has,
            }
        own, names = e.for_label(e.predicted) if e.predicted in e.labels else e, Names(e)
        best = max(own.top(len(own.chunks)), key=lambda chunk: chunk.value, default=None)
        for group, chunk, push, is_behind in present:
            has[f"theme-{group}"] = names.quote(chunk, _LONGEST_QUOTE), float(f"{push:.3g}")
            if is_behind:
                has[f"mistakes-{group}"] = has[f"theme-{group}"]
        flags = {"mistake": is_mistake, "not converged": not e.converged, "part unread": e.unread}
        return entry | {
            "flags": [flag for flag, applies in flags.items() if applies],
            "quote": one_line(
                names.quote(best) if best and best.value > 0 else text, _LONGEST_QUOTE
            ),
            "labels": _counted_under(e),
            "sure": _sureness(e),
            "has": has,
        }


def _counted_under(e: Explanation) -> list[str]:
    labels = (e.predicted,) if e.predicted_labels is None else e.predicted_labels
    return list(map(one_line, labels)) or [_NO_LABEL]


def _sureness(e: Explanation) -> str:
    """Give the probability of each label that applies, or else of the one that comes nearest."""
    labels = e.predicted_labels or (e.predicted,)
    chances = [e.for_label(it).own_probability if it in e.labels else None for it in labels]
    if None in chances:
        return ""
    nearest = "" if e.predicted_labels else f"nearest {one_line(e.predicted)} "
    return nearest + ", ".join(percent(chance or 0) for chance in chances)


def _plain(text: str) -> str:
    return rendered(text) if is_html(text) else text


def _packed(value: object) -> str:
    """Base64 has no character that could end a script element."""
    data = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
