"""An Explanation as JSON, and back. docs/format.md describes the fields."""

import json
from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar

from chunkwise.errors import ChunkwiseError, InputError, check_format, describe
from chunkwise.explanation.coalitions import EvaluatedCoalitions
from chunkwise.explanation.parts import Chunk, Decision, Flip, Outcome, RowFlip, Sufficient
from chunkwise.explanation.phrases import RowPhrases
from chunkwise.explanation.recourse import Recourse
from chunkwise.explanation.settings import RowSettings, Settings
from chunkwise.formats import dump, load
from chunkwise.models.base import ModelInfo
from chunkwise.models.masker import ShortcutUse
from chunkwise.notes import code_of, restored_notes
from chunkwise.text.form import Form
from chunkwise.text.spans import Span

_Built = TypeVar("_Built")

FORMAT_VERSION = 1
# A setting that a record lacks takes its default, unless it is listed here.
_SETTINGS_BEFORE_THEY_WERE_STORED = {"split_version": 1}


@dataclass(frozen=True)
class _PlainFields:
    """The fields that are stored just as an Explanation holds them. Older records lack some."""

    text: str
    label: str
    predicted: str
    exclusive: bool
    calls: int
    exact: bool
    converged: bool
    parts: tuple[Span, ...]
    unread: tuple[Span, ...]
    windows: tuple[Span, ...]
    version: str
    tokens: int | None = None
    draft: str | None = None
    shortcuts: tuple[ShortcutUse, ...] = ()
    settled: bool = False
    noise: float = 0.0
    exception_bound: float | None = None
    sufficient: Sufficient | None = None
    decision: Decision | None = None
    form: Form | None = None
    title: str | None = None
    checked_label: str | None = None
    phrases: RowPhrases = field(default_factory=RowPhrases)


def to_dict(e: Any) -> dict[str, Any]:
    """Turn an Explanation, whose module imports this one, into what JSON can hold."""
    outcomes = {outcome.label: _outcome_as_dict(outcome) for outcome in e.outcomes}
    return {
        "format_version": FORMAT_VERSION,
        **({} if e.title is None else {"title": e.title}),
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
        "shortcuts": dump(e.shortcuts),
        "exact": e.exact,
        "converged": e.converged,
        "settled": e.settled,
        "noise": e.noise,
        "exception_bound": e.exception_bound,
        "whole_text": dict(e.whole_text) or None,
        "flip": dump(e.flip),
        "sufficient": dump(e.sufficient),
        **({} if e.checked_label is None else {"checked_label": e.checked_label}),
        **({} if e.recourse is None else {"recourse": e.recourse.to_dict()}),
        "parts": e.parts,
        "form": dump(e.form),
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
        "kept": e.kept.to_dict() if e.kept else None,
    }


def read(source: str | bytes, build: Callable[[dict[str, Any]], _Built]) -> _Built:
    """Parse and check a record, and turn whatever is wrong with it into one clear error."""
    try:
        record = json.loads(source.lstrip("\ufeff") if isinstance(source, str) else source)
        check_format("This explanation", record["format_version"], FORMAT_VERSION)
        return build(record)
    except ChunkwiseError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"This is not an explanation ({describe(error)}); give the JSON that chunkwise wrote."
        ) from error


def _of_row(e: Any) -> dict[str, Any]:
    return {
        "decision": dump(e.decision),
        "wording": dict(e.wording),
        "phrases": dump(e.phrases),
        "passages": dict(e.passages),
    }


def _outcome_as_dict(outcome: Outcome) -> dict[str, Any]:
    score = outcome.explainability
    return {**dump(outcome), "explainability": score.to_dict() if score else None}


def fields_of(record: dict[str, Any]) -> dict[str, Any]:
    """Read an Explanation's fields. Any that a later release has added are ignored."""
    plain = load(record, _PlainFields)
    first, *others = (_outcome(each, plain.text) for each in (record, *record["other_labels"]))
    outcomes = {each.label: each for each in (first, *others) if each.rival is None}
    row, flip = record["row"], record["flip"]
    applying = None if plain.exclusive else record.get("predicted_labels")
    details = tuple(record["model_details"].items())
    return dict(
        **vars(plain),
        outcomes=tuple(outcomes[label] for label in record["labels"]),
        contrast=None if first.rival is None else first,
        applying=None if applying is None else tuple(applying),
        whole_text=tuple((record.get("whole_text") or {}).items()),
        flip=None if flip is None else load(flip, RowFlip if row else Flip),
        recourse=Recourse.from_dict(record["recourse"]) if record.get("recourse") else None,
        kept=EvaluatedCoalitions.from_dict(record.get("kept"), len(first.chunks), len(outcomes)),
        notes=restored_notes(record["notes"], record.get("note_codes")),
        model=ModelInfo(record["model"], record["revision"], details),
        settings=_settings(RowSettings if row else Settings, record["settings"]),
        row=tuple(row.items()) if row else (),
        wording=tuple(record.get("wording", {}).items()),
        passages=tuple((name, Span(*span)) for name, span in record.get("passages", {}).items()),
    )


def _settings(kind: type[Settings | RowSettings], stored: dict[str, Any]) -> Any:
    """Restore settings unchecked, so that a later release's options and choices are kept.

    Options that were added since the record was written take their default.
    """
    settings = object.__new__(kind)
    for each in fields(kind):
        if each.name not in stored and each.default is MISSING:
            raise KeyError(each.name)
        vars(settings)[each.name] = _SETTINGS_BEFORE_THEY_WERE_STORED.get(each.name, each.default)
    vars(settings).update(
        {n: tuple(it) if isinstance(it, list) else it for n, it in stored.items()}
    )
    return settings


def _outcome(record: dict[str, Any], text: str) -> Outcome:
    outcome = load(record, Outcome)
    _check_chunks(outcome.chunks, text)
    return outcome


def _check_chunks(chunks: tuple[Chunk, ...], text: str) -> None:
    for chunk in chunks:
        if text[chunk.start : chunk.end] != chunk.text:
            raise ValueError(f"the chunk at {chunk.start} is not in its text")
        _check_chunks(chunk.children, text)
