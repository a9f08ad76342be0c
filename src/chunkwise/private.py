"""Private files: stores and drafts hold users' texts, so only their owner may read them."""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from time import time

from filelock import FileLock

_SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")
_SCRATCH_PREFIX = ".chunkwise-"
_SCRATCH_NAME = re.compile(r"\.chunkwise-[a-z0-9_]{8}")
_SCRATCH_LOCK = "in-use.lock"
_SECONDS_UNTIL_ABANDONED = 3600


def create_private_folder(folder: Path) -> None:
    """Create the folder if it is missing. One that the user made keeps its permissions."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def create_private_file(path: Path) -> None:
    """Create an empty file if there is none, so that it is never readable by others.

    Call this before SQLite opens a store: it gives the store's permissions to its companion files.
    """
    # An existing file is not opened, since closing it would drop this process's locks on it.
    with suppress(FileExistsError):
        os.close(os.open(os.path.realpath(path), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def restrict_to_owner(store: Path) -> None:
    """Remove other users' access from one of our stores, and from its SQLite companion files."""
    for suffix in ("", *_SQLITE_COMPANIONS):
        path = Path(os.path.realpath(store) + suffix)
        # The file may be absent, or another user's, or on a disk that has no permissions.
        with suppress(OSError):
            path.chmod(path.stat().st_mode & stat.S_IRWXU)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private folder for drafts, by default among the system's temporary files.

    It is removed afterwards. If the process is killed first, the next call with the same parent
    removes it: the folder is locked while in use, and the system frees a dead process's locks.
    """
    parent = parent or Path(gettempdir())
    clear_abandoned_drafts(parent)
    with (
        TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True) as name,
        FileLock(Path(name, _SCRATCH_LOCK)),
    ):
        yield Path(name)


def clear_abandoned_drafts(parent: Path) -> None:
    for folder in parent.glob(f"{_SCRATCH_PREFIX}*"):
        if _SCRATCH_NAME.fullmatch(folder.name) and not folder.is_symlink():
            with suppress(OSError):  # it is another user's, or has just gone
                if _is_abandoned(folder):
                    shutil.rmtree(folder)


def _is_abandoned(folder: Path) -> bool:
    held, lock = list(folder.iterdir()), folder / _SCRATCH_LOCK
    if lock in held and len(held) > 1:
        with suppress(TimeoutError), FileLock(lock, timeout=0):
            return True
        return False
    # With no lock or no draft, its writer may only just have started, so judge by its age.
    last_change = max(path.lstat().st_mtime for path in [folder, *held])
    return time() - last_change > _SECONDS_UNTIL_ABANDONED
