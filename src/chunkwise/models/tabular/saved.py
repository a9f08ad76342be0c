"""Models in files. A library's own files are told apart by their content, whatever the suffix."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from zipfile import ZipFile

from chunkwise.errors import ChunkwiseError, ModelError, describe
from chunkwise.models.tabular.libraries import LIBRARIES, Library

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
_PICKLE_MAGIC, _SKOPS_MAGIC = rb"\x80[\x02-\x05]", rb"PK\x03\x04"
_START = 4096  # bytes that are read to recognise a file
# What joblib may compress a pickle with, by how the file starts.
_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x78": zlib.decompress,
    b"\x1f\x8b": gzip.decompress,
    b"BZ": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
    b"\x5d\x00": lzma.decompress,
}
_SAVE_IT = "Save the model with its save_model method"
_NOT_MODELS = {
    rb'\s*\{\s*"name":\s*"tree"': f"LightGBM's dump_model, which it cannot load. {_SAVE_IT}",
    rb'\s*(booster\[0\]|\[\s*\{\s*"nodeid")': f"XGBoost's dump, which it cannot load. {_SAVE_IT}",
    rb"binf": "in XGBoost's old binary format. Save it as .json with the version that made it",
    rb"version https://git-lfs": "a Git LFS pointer, not the model. Fetch it with git lfs pull",
}


def safe_suffixes() -> list[str]:
    """Return the suffixes of model files that can be read without running code."""
    return list(dict.fromkeys([".skops", *(it for each in LIBRARIES for it in each.suffixes)]))


def is_model_file(path: Path) -> bool:
    """Say whether this names a saved model, or would if it existed."""
    if path.suffix.lower() in (*safe_suffixes(), *_PICKLE_SUFFIXES):
        return True
    try:
        return path.is_file() and _library_that_wrote(_start_of(path)) is not None
    except (OSError, ValueError):  # no path at all, such as a very long name
        return False


def read_file(path: Path, allow_pickle: bool) -> object:
    if not path.is_file():
        raise ModelError(f"There is no model file {path}; check the path.")
    try:
        return _read(path, allow_pickle)
    except ChunkwiseError:
        raise
    except Exception as error:
        raise ModelError(
            f"Could not read {path} ({describe(error)}). Save the model again with the version "
            "of its library that is installed here."
        ) from error


def _read(path: Path, allow_pickle: bool) -> object:
    start, suffix = _start_of(path), path.suffix.lower()
    if library := _library_that_wrote(start):
        return library.module().read(path)
    if re.match(_SKOPS_MAGIC, start):
        return _read_skops(path, allow_pickle)
    if re.match(_PICKLE_MAGIC, start) or suffix in _PICKLE_SUFFIXES:
        return _read_pickle(path, allow_pickle)
    if suffix == ".skops":
        return _read_skops(path, allow_pickle)
    for pattern, what in _NOT_MODELS.items():
        if re.match(pattern, start):
            raise ModelError(f"{path} is {what}.")
    *others, last = (library.name for library in LIBRARIES if library.magic)
    raise ModelError(
        f"{path} is no model that chunkwise knows. Give what save_model writes in "
        f"{', '.join(others)} or {last}, or a .skops file; for a Hugging Face model, give its "
        "folder."
    )


def _read_pickle(path: Path, allow_pickle: bool) -> object:
    if not allow_pickle:
        raise ModelError(
            f"{path} is a pickle, which can run any code. If you trust it, pass "
            "`allow_pickle=True`; or save the model with skops, or a booster's save_model."
        )
    import joblib

    from chunkwise.models.tabular.xgboost import check_version

    check_version(path, _unpacked(path.read_bytes()))
    return joblib.load(path)


def _read_skops(path: Path, allow_pickle: bool) -> object:
    from chunkwise.models.tabular import skops
    from chunkwise.models.tabular.xgboost import check_version

    with ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".bin"):  # how skops stores bytes, such as a booster's
                check_version(path, archive.read(name))
    return skops.read(path, allow_pickle)


def _unpacked(content: bytes) -> bytes:
    found = (unpack for start, unpack in _DECOMPRESSORS.items() if content.startswith(start))
    return next(found, bytes)(content)


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_START).removeprefix(b"\xef\xbb\xbf")


def _library_that_wrote(start: bytes) -> Library | None:
    writers = (it for it in LIBRARIES if it.magic and re.match(it.magic, start, re.DOTALL))
    return next(writers, None)
