"""Who has taken part in a study so far, for its owner's page."""

from collections import Counter
from typing import Any

from chunkwise.study.store import CONDITIONS
from chunkwise.views.tables import Cell, Grid

_MOST_LISTED = 500
_STATUSES = ("finished", "unfinished", "inattentive", "withdrawn")


def progress(people: list[dict[str, Any]], planned: int | None) -> dict[str, Any]:
    counts = Counter((each["condition"], each["status"]) for each in people)
    rows = [
        (it.title(), [Cell(f"{counts[name, it]:,}") for name in CONDITIONS]) for it in _STATUSES
    ]
    plan = f"The plan is {planned or 0:,} finished in each condition. Reload for the latest."
    latest = sorted(people, key=lambda each: each["last_seen"])[::-1][:_MOST_LISTED]
    caption = "The last seen come first."
    if len(people) > _MOST_LISTED:
        caption += f" These are {_MOST_LISTED} of {len(people):,}; the download has everyone."
    headings = ["", "Condition", "Status", "Answered", "Last seen, UTC", "Code"]
    return {
        "counts": Grid("Progress", plan, ["", *CONDITIONS], rows),
        "people": Grid("Participants", caption, headings, list(map(_row, latest))),
    }


def _row(person: dict[str, Any]) -> tuple[str, list[Cell]]:
    day, time = person["last_seen"].split("T")
    return person["participant"], [
        Cell(person["condition"]),
        Cell(person["status"], "released" if person["released"] else ""),
        Cell(f"{person['answered']:,}"),
        Cell(time[:5], day),
        Cell(person["code"] or "–"),
    ]
