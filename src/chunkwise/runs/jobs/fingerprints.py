"""Comparing a job's fingerprint of its models with the one that its folder recorded.

A fingerprint maps names such as "model" and "its file" to descriptions and digests.
"""

from typing import Any

from chunkwise.importing import IMPORT_PATH

Fingerprint = dict[str, Any]

# For each digest of files: the entries that only give a name to the same model.
_NAMES_OF = {
    "its file": ("model", "its name", "file", "adapter of"),
    "the twin's file": ("twin",),
    "the untrained's file": ("untrained",),
}


def is_digest(entry: str) -> bool:
    return entry.endswith((" file", " weights"))


def new_digests(then: Fingerprint, now: Fingerprint) -> set[str]:
    """Return the entries in which the second fingerprint has a digest that the first lacks.

    An entry holds no digest, one, or one for each fitted model that an object has loaded so far.
    """
    return {
        entry
        for entry in filter(is_digest, now)
        if set((now[entry] or "").split()) - set((then.get(entry) or "").split())
    }


def updated(then: Fingerprint, now: Fingerprint) -> Fingerprint:
    """Return the fingerprint to record, with any digests that the present model merely lacks."""
    return now | {entry: then[entry] for entry in new_digests(now, then) - new_digests(then, now)}


def differing(then: Fingerprint, now: Fingerprint, may_edit_code: bool = False) -> list[str]:
    """Return the entries in which two fingerprints show different models.

    A digest that one of them merely lacks is no difference: release 0.1 recorded none, and an
    object may load a model on first use. The same files under another name are the same model,
    but a module's objects differ by their names alone.
    """
    replaced = new_digests(then, now) & new_digests(now, then)
    ignored = set(filter(is_digest, then | now)) - replaced
    for files, names in _NAMES_OF.items():
        is_module = any(IMPORT_PATH.fullmatch(str(now.get(name))) for name in names)
        if is_module and may_edit_code:
            ignored.add(files)
        elif not is_module and now.get(files) and now[files] == then.get(files):
            ignored.update(names)
    return [name for name in then | now if name not in ignored and then.get(name) != now.get(name)]
