"""How a corpus is read, where that cannot be told from the corpus itself."""

import sys
from dataclasses import dataclass
from typing import Any

from chunkwise.options import check_each, option, whole

THEMES_CHECKED = 8  # by a run, unless it is told otherwise


@dataclass(frozen=True)
class CorpusOptions:
    text_column: Any = option(
        None, "The column of texts, if it is not clear; or several, as fields.", repeats=True
    )
    id_column: str | None = option(None, "The column of ids, if it is not clear.")
    label_column: str | None = option(None, "The column of true labels, if it is not clear.")
    encoding: str | None = option(None, "The file's encoding, if it is not recognised.")
    sheet: str | None = option(None, "The workbook's sheet; by default the largest visible one.")
    limit: int | None = option(None, "Take only the first N documents.", whole(1, sys.maxsize))

    def __post_init__(self) -> None:
        check_each(self)
