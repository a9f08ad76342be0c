"""What a report is of: its model and its data, as a reader knows them."""

from pathlib import PurePath

from chunkwise.errors import counted
from chunkwise.text.printable import one_line

# What messages call data that was given in Python. Stores of every release record these as names.
_UNNAMED = ("the DataFrame", "the corpus", "", None)


def title_of(model: str, data: str | None, count: int, noun: str = "document") -> str:
    """Return "m.skops on reviews.csv", or "m.skops on 200 documents" if the data has no name."""
    return f"{model_name(model)} on {data_name(data, count, noun)}"


def model_name(model: str) -> str:
    if model == "<lambda>":
        return "an unnamed function"
    return one_line(PurePath(model).name if PurePath(model).is_absolute() else model)


def data_name(data: str | None, count: int, noun: str = "document") -> str:
    """A page may be sent to others, so it names a file without the folders that it lay in."""
    if data in _UNNAMED:
        return counted(count, noun)
    return one_line(PurePath(str(data)).name or str(data))
