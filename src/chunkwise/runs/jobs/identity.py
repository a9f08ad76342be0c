"""Comparing two records of what a job's models are known by."""

from typing import Any

from chunkwise.importing import IMPORT_PATH

# For each digest of files in a job's record of its models: the entries that only name that model.
_NAMED_BY = {
    "its file": ("model", "its name", "file", "adapter of"),
    "the twin's file": ("twin",),
    "the untrained's file": ("untrained",),
}


def is_digest(entry: str) -> bool:
    return entry.endswith((" file", " weights"))


def new_digests(then: dict[str, Any], now: dict[str, Any]) -> set[str]:
    """Return the entries in which the second record has a digest that the first lacks.

    An entry holds no digest, one, or one for each fitted model that an object has loaded so far.
    """
    return {
        entry
        for entry in filter(is_digest, now)
        if set((now[entry] or "").split()) - set((then.get(entry) or "").split())
    }


def updated(then: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Return the record to keep, which holds on to digests that the present model merely lacks."""
    return now | {it: then[it] for it in new_digests(now, then) - new_digests(then, now)}


def differing(then: dict[str, Any], now: dict[str, Any], may_edit_code: bool = False) -> list[str]:
    """Return the entries in which two records of a job's models show different models.

    A digest that one of them merely lacks is no difference: release 0.1 recorded none, and an
    object may load a model on first use. The same files under another name are the same model,
    but a module's objects differ by their names alone.
    """
    replaced = new_digests(then, now) & new_digests(now, then)
    excused = set(filter(is_digest, then | now)) - replaced
    for files, names in _NAMED_BY.items():
        is_module = any(IMPORT_PATH.fullmatch(str(now.get(name))) for name in names)
        if is_module and may_edit_code:
            excused.add(files)
        elif not is_module and now.get(files) and now[files] == then.get(files):
            excused.update(names)
    return [it for it in then | now if it not in excused and then.get(it) != now.get(it)]
