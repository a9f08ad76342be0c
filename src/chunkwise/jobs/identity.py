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


def differing(then: dict[str, Any], now: dict[str, Any], may_edit_code: bool = False) -> list[str]:
    """Return the entries in which two records of a job's models show different models.

    A digest counts only if both have it, since earlier releases recorded none. The same files
    under another name are the same model, but a module's objects differ by their names alone.
    """
    excused = {it for it in then | now if is_digest(it) and not (then.get(it) and now.get(it))}
    for files, names in _NAMED_BY.items():
        is_module = any(IMPORT_PATH.fullmatch(str(now.get(name))) for name in names)
        if is_module and may_edit_code:
            excused.add(files)
        elif not is_module and now.get(files) and now[files] == then.get(files):
            excused.update(names)
    return [it for it in then | now if it not in excused and then.get(it) != now.get(it)]
