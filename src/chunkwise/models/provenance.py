"""Where a loaded model came from, and the digests by which runs and caches recognise it."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any

from chunkwise.models.identity import weights_digest

_READ_AT_ONCE = 2**20  # bytes
_DIGESTED_ON_LOADING = 100 * 2**20  # bytes; a larger model is digested only when that is needed
# What loading a folder reads. Logs, checkpoints and results that lie beside these do not count.
_IN_A_FOLDER = (
    *("*.safetensors", "*.index.json", "*model*.bin", "model_head.pkl", "*.onnx", "*.onnx?data"),
    *("config*.json", "*_config.json", "modules.json", "chat_template*", "*.model"),
    *("tokenizer.json", "*vocab*", "merges.txt", "special_tokens_map.json", "added_tokens.json"),
)
_SUBFOLDERS = ("onnx", "[0-9]_*")  # the second are a sentence encoder's modules


@dataclass(eq=False, repr=False)  # an endpoint's origin holds its headers
class Provenance:
    """Where a model came from, by which runs and caches tell it from any other."""

    paths: Sequence[Path] = ()  # the files and folders that it was loaded from
    given: object = None  # the user's own object, which may be refitted or edited at any time
    is_fixed: bool = False  # chunkwise loaded it from files or a commit, so nothing can alter it
    options: object = None  # those that decide its answers and are not in its ``ModelInfo``
    origin: tuple[object, ...] = ()  # everything known at loading that decides its answers
    code: object = None  # the function that is called for its answers, if there is one

    def __post_init__(self) -> None:
        self._files = [file for path in self.paths for file in _files_at(path.absolute(), set())]
        self._state = _sizes_and_times(self._files)
        is_small = sum(size for size, _ in self._state) <= _DIGESTED_ON_LOADING
        # A cheap value that differs between two loads of different files, for caches in memory.
        self.stamp = self.files if is_small else self._state

    def __getstate__(self) -> dict[str, Any]:
        """Digest the files before pickling, since another machine may not have them."""
        return vars(self) | {"files": self.files}

    @cached_property
    def files(self) -> str | None:
        """A digest of the files' bytes, or None if there are none or they changed after loading."""
        found = blake2b(digest_size=8)
        with suppress(OSError):
            for path in self._files:
                with path.open("rb") as file:
                    while piece := file.read(_READ_AT_ONCE):
                        found.update(piece)
            if self._files and _sizes_and_times(self._files) == self._state:
                return found.hexdigest()
        return None

    def digests(self, whose: str = "its") -> dict[str, str | None]:
        """Return the digests that a job records. An object may be refitted, so it is read anew."""
        return {f"{whose} file": self.files, f"{whose} weights": weights_digest(self.given)}


def file_stats(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Return the names, sizes and times of a model's files. Reading its weights would be slow."""
    files = (it for path in paths for it in (sorted(path.iterdir()) if path.is_dir() else [path]))
    stats = ((it.name, os.stat(it)) for it in files if it.is_file() and ".sqlite" not in it.name)
    return [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]


def _files_at(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the files that loading a path reads, with those of an adapter's base model."""
    if path.suffix == ".onnx" and path.is_file():  # its tokenizer is beside it, or a folder above
        home = path.parent if (path.parent / "config.json").is_file() else path.parent.parent
        yield from (it for it in _files_in(home) if it.suffix != ".onnx" or it == path)
    elif path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in seen:
        seen.add(path.resolve())
        yield from _files_in(path)
        with suppress(OSError, ValueError, KeyError, TypeError):  # unless it is an adapter
            adapter = json.loads((path / "adapter_config.json").read_bytes())
            if base := adapter["base_model_name_or_path"]:
                yield from _files_at(Path(os.path.expanduser(base)).absolute(), seen)


def _files_in(folder: Path) -> list[Path]:
    folders = [folder, *(it for pattern in _SUBFOLDERS for it in folder.glob(pattern))]
    found = {it for each in folders for pattern in _IN_A_FOLDER for it in each.glob(pattern)}
    return sorted(filter(Path.is_file, found))


def _sizes_and_times(files: Sequence[Path]) -> list[tuple[int, int]]:
    return [(stat.st_size, stat.st_mtime_ns) for stat in map(os.stat, files)]
