"""``cw.analyze_study``, and its result: an analysis that can show and save itself."""

import os
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError, brief
from chunkwise.files.output import OutputFile, Work
from chunkwise.files.sheets import write_csv
from chunkwise.options import documenting
from chunkwise.study.analysis import Analysis, analyse
from chunkwise.study.answers import from_study, from_table
from chunkwise.study.options import AnalysisOptions
from chunkwise.study.store import ANSWER_COLUMNS
from chunkwise.views import render


@dataclass(frozen=True, repr=False, kw_only=True)
class StudyAnalysis(Analysis):
    """The result of ``cw.analyze_study``: whether highlights helped people."""

    _path: Path = field(compare=False)
    _rows: list[dict[str, Any]] | None = field(compare=False)

    def to_html(self) -> str:
        """Return one self-contained page, which needs no network and no scripts."""
        return render.to_html(self)

    def export(self, to: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the page (.html), the figures (.json), or a study's answers and codes (.csv).

        A file that is not an earlier output of that kind is replaced only with ``overwrite``.
        """
        path = Path(to).expanduser()
        if (suffix := path.suffix.lower()) not in (".html", ".json", ".csv"):
            raise InputError(f"{path} does not say its format; end it with .html, .json or .csv.")
        file = OutputFile(path, Work.STUDY, suffix.removeprefix("."), [self._path], overwrite)
        if suffix == ".csv":
            file.write(answers_as_csv(self))
        else:
            file.write(self.to_html() if suffix == ".html" else self.to_json(2) + "\n")

    def _repr_html_(self) -> str:
        return render.to_html(self, whole_page=False)

    def __repr__(self) -> str:
        return str(render.summary(self))


@documenting(AnalysisOptions)
def analyze_study(
    folder: str | os.PathLike[str],
    *,
    alpha: float | None = None,
    control: str | None = None,
    questions: int | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> StudyAnalysis:
    """Say whether highlights helped people, on accuracy, time and information rate.

    Args:
        folder: A study's folder, which is only read, or a file with a table of answers.
        encoding: A table's encoding, if it cannot be detected.
        sheet: The sheet that holds the table, in a workbook.
    """
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"Give the path of a study or of a table, not {brief(type(folder))}.")
    path = Path(folder).expanduser()
    options = AnalysisOptions(alpha, control, questions)
    if not path.is_dir():
        answers = from_table(path, options.questions, encoding, sheet)
    elif control or questions or encoding or sheet:
        raise InputError(
            "`control=`, `questions=`, `encoding=` and `sheet=` are for a table; leave them out."
        )
    else:
        answers = from_study(path)
    found = analyse(answers, options.alpha, options.control)
    return StudyAnalysis(**vars(found), _path=path.absolute(), _rows=answers.rows)


def answers_as_csv(analysis: StudyAnalysis) -> bytes:
    """Return exactly the answers that were analysed, although more may have come since."""
    if analysis._rows is None:
        raise InputError("A CSV holds a study's answers, and this is no study; use .html or .json.")
    stream = BytesIO()
    write_csv(ANSWER_COLUMNS, analysis._rows, stream)
    return stream.getvalue()
