"""How a file's reasons are kept in a run's folder, and the Portfolio that reads them back."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from chunkwise import formats
from chunkwise.errors import InputError, check_format, counted
from chunkwise.explainers.rows.block import PortfolioInfo, RowBlock
from chunkwise.explainers.rows.decisions import outcome_word
from chunkwise.explainers.rows.hashes import column_hashes
from chunkwise.explainers.rows.marks import NO_ADVERSE_GROUP
from chunkwise.explainers.rows.portfolio import Portfolio
from chunkwise.explainers.rows.portfolio_source import Origin, PortfolioBlock
from chunkwise.explainers.rows.prepared import PreparedRows
from chunkwise.explainers.rows.reason_lines import ReasonLines
from chunkwise.explainers.rows.wording import gaps_in
from chunkwise.explanation.parts import Reason
from chunkwise.explanation.phrases import Phrase, chosen_phrase
from chunkwise.explanation.record import Explanation
from chunkwise.files.cells import ColumnType
from chunkwise.notes import code_of, restored_notes
from chunkwise.runs.jobs.store import STATUSES, StoredEntry, reading, writing
from chunkwise.runs.jobs.tasks import decoded
from chunkwise.runs.reasons.source import BackgroundFile, Payload, typed

FORMAT_VERSION = 1
VERB = "reasons"
_FIRST_FIELDS = 8  # of a Reason, which are all that older blocks have; the rest are stored apart


def stored_form(
    block: RowBlock, reasons: ReasonLines, reading_notes: Mapping[str, str], witness: object
) -> str:
    """Return a block's results as JSON. A reason is a bare list of its fields, in order."""
    results = {
        "facts": block.facts_as_lists(),
        "values": block.values.to_numpy().tolist(),
        "stderr": block.stderr.to_numpy().tolist(),
        "reasons": ReasonLines(reasons.counts, reasons.lines[:, :_FIRST_FIELDS]).as_lists(),
        "more_of_reasons": reasons.lines[:, _FIRST_FIELDS:].tolist(),
        "protected": block.protected.reindex(block.facts.index).to_dict("list"),
        "notes": block.notes,
        "note_codes": list(map(code_of, block.notes)),
        "reading": reading_notes,
        "reading_codes": list(map(code_of, reading_notes.values())),
    }
    try:
        # msgspec writes numbers far more quickly, but NaN and infinity as null. That will do for a
        # failed row's values, but the witness's cells must come back as they were.
        whole = results | {"witness": msgspec.Raw(json.dumps(witness))}
        return msgspec.json.encode(whole, enc_hook=formats.dump).decode()
    except UnicodeError:  # a lone surrogate
        return json.dumps(results | {"witness": witness})


def store_description(
    folder: Path, info: PortfolioInfo, origin: Origin, background: BackgroundFile
) -> None:
    """Store what only the model and the files can tell, so that the folder stands alone."""
    described = {
        "about": formats.dump(info),
        "note_codes": list(map(code_of, info.notes)),
        "origin": formats.dump(origin),
        "origin_note_codes": list(map(code_of, origin.notes)),
        "columns": origin.columns,
        "units": dict(background.units),
        "background": column_hashes(background.table),
    }
    with writing(folder, VERB) as store:
        store.set_facts(described=described)


def read_portfolio(folder: Path) -> Portfolio:
    """Open the folder of a finished run, which needs neither the model nor the files."""
    with reading(folder, VERB) as store:
        is_described, counts = store.fact("described") is not None, store.counts()
    if not is_described or counts["waiting"] or not counts["explained"]:
        raise InputError(
            f"The run in {folder} is not complete; give the same chunkwise reasons command again, "
            "which resumes it."
        )
    return Portfolio(StoredRows(folder))


class StoredRows:
    """A portfolio's source that streams its blocks from a run's folder."""

    def __init__(self, folder: Path, prepared: PreparedRows | None = None) -> None:
        self.prepared = prepared
        with reading(folder, VERB) as store:
            described, settings = store.fact("described"), store.fact("settings")
        check_format(f"The run in {folder}", settings["format"], FORMAT_VERSION)
        self._folder, self._background_hashes = folder, dict(described["background"])

        # Older folders have no codes, no origin and no units.
        info = formats.load(described["about"], PortfolioInfo)
        self.info = replace(info, notes=restored_notes(info.notes, described.get("note_codes")))
        columns, units = described["columns"], described.get("units", {})
        least = {"name": folder.name, "columns": columns, "top": settings["top"]}
        origin = formats.load(described.get("origin", least), Origin)
        notes = restored_notes(origin.notes, described.get("origin_note_codes"))
        self.origin = replace(origin, notes=notes)
        self._types = [
            ColumnType(name, kind, (), mark, units.get(name, ""), as_typed)
            for name, (kind, mark, as_typed) in zip(columns, settings["reading"], strict=True)
        ]

    def blocks(self) -> Iterator[PortfolioBlock]:
        start = 0
        with reading(self._folder, VERB) as store:
            for stored in store.entries(STATUSES):
                rows = range(start, start + len(stored.payload["ids"]))
                yield self._block(stored, rows)
                start = rows.stop

    def table(self) -> pd.DataFrame:
        frames = [
            pd.DataFrame(dict(zip(self.origin.columns, block.cells, strict=True)), list(block.ids))
            for block in self.blocks()
        ]
        return pd.concat(frames)

    def explanation(self, position: int) -> Explanation:
        raise InputError(
            f"The run in {self._folder} does not hold its model, which a row's whole explanation "
            "needs; use chunkwise reasons --id."
        )

    def background_hashes(self) -> dict[str, int]:
        return self._background_hashes

    def _block(self, stored: StoredEntry, rows: range) -> PortfolioBlock:
        payload, groups = stored.payload, self.info.groups
        found: dict[str, Any]
        if stored.json is None:  # the whole block failed, so each row is given the block's reason
            results = RowBlock.failed(dict.fromkeys(rows, str(stored.reason)), groups)
            found = {"reasons": [[] for _ in rows], "more_of_reasons": []}
        else:
            found = decoded(stored.json)
            values, stderr = (np.array(found[it], np.float64) for it in ("values", "stderr"))
            facts = found["facts"] if "trifles" in found["facts"] else _older_facts(found)
            results = RowBlock.of(rows, groups, values, stderr, **facts)
            notes = restored_notes(found["notes"], found.get("note_codes"))
            texts = found["reading"]
            coded = restored_notes(list(texts.values()), found.get("reading_codes"))
            by_kind = dict(zip(texts, coded, strict=True))
            protected = pd.DataFrame(found.get("protected", {}), rows, dtype=np.float64)
            results = replace(results, notes=notes, reading_notes=by_kind, protected=protected)
        return PortfolioBlock(
            results=results,
            ids=payload["ids"],
            numbers=payload["numbers"],
            segments=payload["segments"] or None,
            cells=payload["cells"],
            typed_cells=lambda: typed(payload, self._types).rows,
            reasons=partial(self._reasons, found, payload),
        )

    def _reasons(
        self, found: dict[str, Any], payload: Payload, count: int, columns: bool
    ) -> ReasonLines:
        if count > self.origin.top or columns:
            raise InputError(
                f"The run in {self._folder} holds only {counted(self.origin.top, 'reason')} for "
                "each row, with the columns that were found then; run chunkwise reasons again for "
                "more."
            )
        if "more_of_reasons" not in found:
            return self._reworded(found["reasons"], payload).strongest(count)
        more = iter(found["more_of_reasons"])
        whole = [[reason + next(more) for reason in own] for own in found["reasons"]]
        return ReasonLines.of_lists(whole).strongest(count)

    def _reworded(self, stored: list[list[list[Any]]], payload: Payload) -> ReasonLines:
        """Read an older block, which gave a group's general wording even to a missing cell."""
        cells = typed(payload, self._types).rows
        has_gap = {
            group: np.any([gaps_in(cells[column]) for column in members], axis=0)
            for group, members in self.info.groups.items()
        }

        def reworded(row: int, reason: Reason) -> Reason:
            cause = reason.column, reason.cell, None, has_gap[reason.group][row]
            return replace(reason, **vars(chosen_phrase(Phrase(reason.wording), *cause)))

        rows = enumerate(stored)
        return ReasonLines.of([[reworded(at, Reason(*it)) for it in own] for at, own in rows])


def _older_facts(found: dict[str, Any]) -> dict[str, Any]:
    """Complete an older block, which left no reason out and did not say why a decline had none."""
    facts, notes = found["facts"], []
    for decision, note, reasons in zip(
        facts["decision"], facts["notes"], found["reasons"], strict=True
    ):
        why = NO_ADVERSE_GROUP if decision == outcome_word(True) and not reasons else None
        notes.append(" ".join(filter(None, [note, why])) or None)
    return {**facts, "notes": notes, "trifles": [None if it else 0 for it in facts["problem"]]}
