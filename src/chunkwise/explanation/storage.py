"""An Explanation as JSON, and back. docs/format.md describes the fields."""

import json
from dataclasses import MISSING, asdict, fields
from typing import Any

from chunkwise.errors import ChunkwiseError, InputError, check_format, describe
from chunkwise.explanation.coalitions import EvaluatedCoalitions
from chunkwise.explanation.parts import Chunk, Decision, Flip, Outcome, RowFlip, Sufficient
from chunkwise.explanation.settings import RowSettings, Settings
from chunkwise.metrics.score import Explainability
from chunkwise.models.base import ModelInfo
from chunkwise.notes import code_of, restored_notes
from chunkwise.options import gathered
from chunkwise.text.spans import Span

FORMAT_VERSION = 1
# A setting that a record lacks takes its default, unless it is listed here.
_SETTINGS_BEFORE_THEY_WERE_STORED = {"split_version": 1}


def to_dict(e: Any) -> dict[str, Any]:
    """Turn an Explanation, whose module imports this one, into what JSON can hold."""
    outcomes = {outcome.label: _outcome_as_dict(outcome) for outcome in e.outcomes}
    return {
        "format_version": FORMAT_VERSION,
        "text": e.text,
        # Beside a contrast, the label's own outcome is among the others.
        **(_outcome_as_dict(e.contrast) if e.contrast else outcomes.pop(e.label)),
        "scale": e.scale,
        "predicted": e.predicted,
        "predicted_labels": e.predicted_labels,
        "labels": e.labels,
        "exclusive": e.exclusive,
        "calls": e.calls,
        "tokens": e.tokens,
        "draft": e.draft,
        "exact": e.exact,
        "converged": e.converged,
        "settled": e.settled,
        "noise": e.noise,
        "exception_bound": e.exception_bound,
        "whole_text": dict(e.whole_text) or None,
        "flip": e.flip and asdict(e.flip),
        "sufficient": e.sufficient and asdict(e.sufficient),
        "parts": e.parts,
        "unread": e.unread,
        "windows": e.windows,
        "row": dict(e.row) or None,
        **(_of_row(e) if e.row else {}),
        "notes": e.notes,
        "note_codes": [code_of(note) for note in e.notes],
        "model": e.model.name,
        "revision": e.model.revision,
        "model_details": dict(e.model.details),
        "settings": dict(vars(e.settings)),
        "version": e.version,
        "other_labels": list(outcomes.values()),
        "kept": e.kept and e.kept.to_dict(),
    }


def fields_in(source: str | bytes) -> dict[str, Any]:
    """Read an Explanation's fields. Any that a later release has added are passed over."""
    try:
        record = json.loads(source.lstrip("\ufeff") if isinstance(source, str) else source)
        check_format("This explanation", record["format_version"], FORMAT_VERSION)
        return _fields(record)
    except ChunkwiseError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"This is not an explanation ({describe(error)}); give what to_json() or --json wrote."
        ) from error


def _of_row(e: Any) -> dict[str, Any]:
    return {
        "decision": e.decision and asdict(e.decision),
        "wording": dict(e.wording),
        "passages": dict(e.passages),
    }


def _outcome_as_dict(outcome: Outcome) -> dict[str, Any]:
    return {
        **vars(outcome),
        "chunks": list(map(_chunk_as_dict, outcome.chunks)),
        "explainability": outcome.explainability and outcome.explainability.to_dict(),
    }


def _chunk_as_dict(chunk: Chunk) -> dict[str, Any]:
    return {**vars(chunk), "children": list(map(_chunk_as_dict, chunk.children))}


def _fields(record: dict[str, Any]) -> dict[str, Any]:
    text, flip, row = record["text"], record["flip"], record["row"]
    first, *others = (_outcome(each, text) for each in (record, *record["other_labels"]))
    outcomes = {each.label: each for each in (first, *others) if each.rival is None}
    enough = record.get("sufficient")
    applying = None if record["exclusive"] else record.get("predicted_labels")
    spans = {
        name: tuple(Span(int(start), int(end)) for start, end in record[name])
        for name in ("parts", "unread", "windows")
    }
    return dict(
        text=text,
        **{name: record[name] for name in ("label", "predicted", "version")},
        **{name: bool(record[name]) for name in ("exclusive", "exact", "converged")},
        outcomes=tuple(outcomes[label] for label in record["labels"]),
        applying=None if applying is None else tuple(applying),
        calls=int(record["calls"]),
        tokens=record.get("tokens"),
        draft=record.get("draft"),
        settled=bool(record.get("settled")),
        noise=float(record.get("noise", 0)),
        exception_bound=record.get("exception_bound"),
        whole_text=tuple((record.get("whole_text") or {}).items()),
        flip=flip and gathered(RowFlip if row else Flip, flip | {"chunks": tuple(flip["chunks"])}),
        sufficient=enough and gathered(Sufficient, enough | {"chunks": tuple(enough["chunks"])}),
        contrast=None if first.rival is None else first,
        kept=EvaluatedCoalitions.from_dict(record.get("kept"), len(first.chunks), len(outcomes)),
        notes=restored_notes(record["notes"], record.get("note_codes")),
        model=ModelInfo(
            record["model"], record["revision"], tuple(record["model_details"].items())
        ),
        settings=_settings(RowSettings if row else Settings, record["settings"]),
        row=tuple(row.items()) if row else (),
        decision=record.get("decision") and gathered(Decision, record["decision"]),
        wording=tuple(record.get("wording", {}).items()),
        passages=tuple((name, Span(*span)) for name, span in record.get("passages", {}).items()),
        **spans,
    )


def _settings(kind: type[Settings | RowSettings], stored: dict[str, Any]) -> Any:
    """Restore settings unchecked, so that a later release's options and choices are kept.

    An option that is missing is younger than the record, which was made as its default is.
    """
    settings = object.__new__(kind)
    for each in fields(kind):
        is_young = each.name not in stored and each.default is not MISSING
        before = _SETTINGS_BEFORE_THEY_WERE_STORED.get(each.name, each.default)
        vars(settings)[each.name] = before if is_young else stored[each.name]
    vars(settings).update(
        {n: tuple(it) if isinstance(it, list) else it for n, it in stored.items()}
    )
    return settings


def _outcome(record: dict[str, Any], text: str) -> Outcome:
    numbers = ("base", "score", "base_probability", "probability", "error")
    base, score, base_probability, probability, error = (record[name] for name in numbers)
    local = record["explainability"]
    return Outcome(
        record["label"],
        float(base),
        float(score),
        None if base_probability is None else float(base_probability),
        None if probability is None else float(probability),
        float(error),
        tuple(_chunk(each, text) for each in record["chunks"]),
        local and Explainability(local["inputs"], local["outputs"], local["interaction"]),
        record.get("rival"),
    )


def _chunk(record: dict[str, Any], text: str) -> Chunk:
    start, end = record["start"], record["end"]
    if text[start:end] != record["text"]:
        raise ValueError(f"the chunk at {start} is not in its text")
    children = tuple(_chunk(child, text) for child in record["children"])
    value, stderr = float(record["value"]), float(record["stderr"])
    place = map(record.get, ("kind", "speaker", "turn"))
    return Chunk(start, end, record["text"], value, stderr, children, *place)
