"""Models in files. Boosters are told apart by their content, whatever the suffix."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from zipfile import ZipFile

from chunkwise.errors import ChunkwiseError, ModelError, describe

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
_SUFFIXES = (".skops", *_PICKLE_SUFFIXES, ".txt", ".json", ".ubj", ".cbm")
_START = 4096  # bytes
_FORMS = {
    "lightgbm": rb"\s*tree\r?\nversion=",
    "xgboost": rb'\s*\{(\s*"|[LlIiU].{1,8})learner',
    "cbm": rb"CBM1",
    "catboost json": rb'\s*\{\s*"(ctr_data|features_info|model_info|oblivious_trees)"',
    "skops": rb"PK\x03\x04",
    "pickle": rb"\x80[\x02-\x05]",
}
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
_UNKNOWN = (
    "no model that chunkwise knows. Give what save_model writes in LightGBM, XGBoost or CatBoost, "
    "or a .skops file; for a Hugging Face model, give its folder"
)


def safe_suffixes() -> list[str]:
    return [suffix for suffix in _SUFFIXES if suffix not in _PICKLE_SUFFIXES]


def is_model_file(path: Path) -> bool:
    """Say whether this names a saved model, or would if it existed."""
    if path.suffix.lower() in _SUFFIXES:
        return True
    try:
        return path.is_file() and _match(_start_of(path)) not in (None, "skops", "pickle")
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
    from chunkwise.models.tabular.native.xgboost import check_version  # which imports pandas

    start, suffix = _start_of(path), path.suffix.lower()
    usual = "pickle" if suffix in _PICKLE_SUFFIXES else "skops" if suffix == ".skops" else None
    form = _match(start) or usual
    if form == "pickle":
        if not allow_pickle:
            raise ModelError(
                f"{path} is a pickle, which can run any code. If you trust it, pass --allow-pickle "
                "(allow_pickle=True); or save the model with skops, or a booster's save_model."
            )
        import joblib

        check_version(path, _unpacked(path.read_bytes()))
        return joblib.load(path)
    if form == "skops":
        from chunkwise.models import skops

        with ZipFile(path) as archive:
            for name in archive.namelist():
                if name.endswith(".bin"):  # how skops stores bytes, such as a booster's
                    check_version(path, archive.read(name))
        return skops.read(path, allow_pickle)
    if form is None:
        found = (what for pattern, what in _NOT_MODELS.items() if re.match(pattern, start))
        raise ModelError(f"{path} is {next(found, _UNKNOWN)}.")

    from chunkwise.models.tabular.native import catboost, lightgbm, xgboost

    if form in ("lightgbm", "xgboost"):
        return lightgbm.read(path) if form == "lightgbm" else xgboost.read(path)
    return catboost.read(path, form.removeprefix("catboost "))


def _unpacked(content: bytes) -> bytes:
    found = (unpack for start, unpack in _DECOMPRESSORS.items() if content.startswith(start))
    return next(found, bytes)(content)


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_START).removeprefix(b"\xef\xbb\xbf")


def _match(start: bytes) -> str | None:
    return next((form for form, it in _FORMS.items() if re.match(it, start, re.DOTALL)), None)
