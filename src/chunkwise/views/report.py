"""A run as one offline page.

Each document's explanation is the ordinary one, rendered here and packed in blocks that the
page unpacks on demand. That keeps ten thousand of them small, and out of the DOM.
"""

import base64
import gzip
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import IO, Any

from chunkwise.corpus.recurring import Recurring, RecurringChunks, key_of
from chunkwise.corpus.results import Result
from chunkwise.errors import InputError, listed
from chunkwise.explanation.record import Explanation
from chunkwise.jobs.store import Store, Stored
from chunkwise.models.outputs import matching_label
from chunkwise.text.printable import one_line, printable
from chunkwise.version import __version__
from chunkwise.views.page import render_bare
from chunkwise.views.templating import Axis, script_named, templates
from chunkwise.views.wording import percent

_USUAL_LIMIT, _MOST_LISTED = 20_000, 100_000
_MOST_CHARACTERS = 100_000_000  # of listed text; a browser's strings end at about five times that
_DOCUMENTS_A_BLOCK = 50
_MOST_RECURRING = 50
_MOST_TRUTHS = 10_000


def write_report(
    store: Store, documents: Iterable[Stored], limit: int | None, notes: list[str], to: IO[bytes]
) -> list[str]:
    """Counts and recurring chunks cover every document; ``limit`` is how many are listed."""
    if (limit := limit or _USUAL_LIMIT) > _MOST_LISTED:
        raise InputError(f"A report lists at most {_MOST_LISTED:,} documents; lower the limit.")
    contents, counts = _Contents(store.truths(_MOST_TRUTHS), limit), store.counts()
    with closing(RecurringChunks()) as counter:
        for stored in documents:
            contents.add(result := Result.of(stored))
            if result.explanation is not None and stored.number is not None:
                counter.add(stored.number, result.explanation)
        recurring = counter.strongest(_MOST_RECURRING)
    own_notes = contents.notes()
    script, script_hash = script_named("report.js")
    page = templates().get_template("report.html").generate(
        corpus=store.fact("corpus") or "",
        model=store.fact("model") or {},
        settings={k: v for k, v in (store.fact("settings") or {}).items() if v is not None},
        counts=counts,
        contents=contents,
        notes=[*notes, *own_notes, *(store.fact("notes") or [])],
        recurring=recurring,
        axis=Axis([0.0, *(abs(each.mean) for each in recurring)]),
        index=contents.index(recurring),
        blocks=contents.blocks(),
        block_size=_DOCUMENTS_A_BLOCK,
        script=script,
        script_hash=script_hash,
        version=__version__,
    )  # fmt: skip
    to.writelines(part.encode() for part in page)
    return own_notes


class _Contents:
    def __init__(self, truths: list[str], limit: int) -> None:
        self._truths, self._limit = truths, limit
        self._label_of: dict[str, str] = {}
        self._labels: tuple[str, ...] = ()
        self._by_index = False
        self._entries: list[dict[str, Any]] = []
        self._blocks: list[str] = []
        self._unpacked: list[str] = []
        self._characters = self.documents = 0
        self.predicted: Counter[str] = Counter()
        self.judged = self.mistakes = self.unconverged = 0
        self.scale = ""

    def add(self, result: Result) -> None:
        e, is_mistake = result.explanation, False
        self.documents += 1
        if e is not None:
            self.scale = e.scale
            self.predicted[one_line(e.predicted)] += 1
            self.unconverged += not e.converged
            if (truth := self._truth_of(result, e)) is not None:
                self.judged += 1
                self.mistakes += (is_mistake := truth != e.predicted)
        if len(self._entries) < self._limit and self._characters < _MOST_CHARACTERS:
            self._list(result, is_mistake)

    def index(self, recurring: Sequence[Recurring]) -> str:
        wanted = {each.key for each in recurring}
        return _packed([{**each, "keys": list(each["keys"] & wanted)} for each in self._entries])

    def blocks(self) -> list[str]:
        return [*self._blocks, _packed(self._unpacked)]

    def notes(self) -> list[str]:
        found = []
        if len(self._entries) < self.documents:
            found.append(
                f"The list has the first {len(self._entries):,} of {self.documents:,} documents "
                "(see --limit). The counts and the recurring chunks cover them all."
            )
        if self._by_index:
            order = listed(self._labels)
            found.append(f"True labels are taken as places, from 0, in the model's {order}.")
        if self._labels and (unknown := [t for t in self._truths if t not in self._label_of]):
            found.append(
                f"True labels that the model does not have, which count neither as right nor as "
                f"wrong: {listed(unknown)}. The model's are {listed(self._labels)}; see --labels."
            )
        return found

    def _truth_of(self, result: Result, e: Explanation) -> str | None:
        """Return the true label in the model's own spelling."""
        if not e.exclusive:
            return None
        # Integrated Gradients records only the label explained, so labels are learnt as they come.
        if not {*e.labels, e.predicted} <= set(self._labels):
            self._labels = labels = tuple(dict.fromkeys([*self._labels, *e.labels, e.predicted]))
            self._label_of = self._matched(labels)
            places = self._matched(tuple(map(str, range(len(e.labels)))))
            are_places = len(e.labels) > 1 and 0 < len(places) == len(self._truths)
            self._by_index = are_places and not self._label_of
            if self._by_index:
                self._label_of = {truth: e.labels[int(at)] for truth, at in places.items()}
        return self._label_of.get(result.truth or "")

    def _matched(self, labels: tuple[str, ...]) -> dict[str, str]:
        return {truth: it for truth in self._truths if (it := matching_label(truth, labels))}

    def _list(self, result: Result, is_mistake: bool) -> None:
        e = result.explanation
        text = result.text if isinstance(result.text, str) else "\n\n".join(result.text or ())
        entry = {"id": one_line(result.id), "text": printable(text), "keys": set[int]()}
        entry["truth"] = one_line(result.truth or "")
        if e is None:
            entry |= {"flags": [result.status], "quote": one_line(result.reason or "")}
        else:
            own = e.for_label(e.predicted) if e.predicted in e.labels else e
            best = max(own.top(len(own.chunks)), key=lambda chunk: chunk.value, default=None)
            flags = {
                "mistake": is_mistake,
                "not converged": not e.converged,
                "part unread": e.unread,
            }
            is_sure = own.label == e.predicted and own.probability is not None
            entry |= {
                "flags": [flag for flag, applies in flags.items() if applies],
                "quote": one_line(best.text if best and best.value > 0 else text, 200),
                "label": one_line(e.predicted),
                "sure": percent(own.probability or 0) if is_sure else "",
                "keys": {key_of(chunk.text) for chunk in e.chunks},
            }
        self._entries.append(entry)
        self._characters += len(text)
        self._unpacked.append("" if e is None else render_bare(e))
        if len(self._unpacked) == _DOCUMENTS_A_BLOCK:
            self._blocks.append(_packed(self._unpacked))
            self._unpacked = []


def _packed(value: object) -> str:
    """Base64 has no character that could end a script element."""
    data = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()
