"""Choosing the words of a row's reason, by one rule for every route that gives reasons."""

from dataclasses import dataclass

MISSING, HIGH, LOW = "missing", "high", "low"


@dataclass(frozen=True)
class Phrase:
    """What a reason is called, and the condition on its main cell that chose those words."""

    wording: str | None = None
    code: str | None = None
    condition: str | None = None


@dataclass(frozen=True)
class CellPhrase:
    """A phrase whose condition one of a row's cells meets.

    For "high" and "low", ``raises`` and ``lowers`` are the labels whose scores the cell raises and
    lowers, beside the same row with a lower or a higher number. Other conditions have None.
    """

    column: str
    phrase: Phrase
    raises: tuple[str, ...] | None = None
    lowers: tuple[str, ...] = ()

    def holds(self, label: str, sign: int, rival: str | None) -> bool:
        """Say whether it is true of a reason that moves this label's score this way."""
        if self.raises is None:
            return True
        return label in (self.raises if sign > 0 else self.lowers) and rival not in self.raises


@dataclass(frozen=True)
class RowPhrases:
    """What an Explanation keeps, besides its groups' general wording, to word any reason later."""

    codes: tuple[tuple[str, str], ...] = ()  # (group, code)
    cells: tuple[CellPhrase, ...] = ()
    incomplete: tuple[str, ...] = ()  # the groups that have a missing cell
    protected: tuple[tuple[str, str], ...] = ()  # (protected column, its group)


def is_missing(cell: str) -> bool:
    """Say whether a cell, as it is shown, is a gap or a blank text."""
    return cell.strip().lower() in ("", MISSING)


def chosen_phrase(
    general: Phrase, column: str | None, cell: str | None, fitting: Phrase | None, has_gap: bool
) -> Phrase:
    """Return a reason's phrase, given its group's, and any that fits its main column's cell.

    A group's general wording may speak of a value, so it is never used where the cell is missing,
    nor where the main column is not known and the group ``has_gap``.
    """
    if fitting:
        return Phrase(fitting.wording, fitting.code or general.code, fitting.condition)
    if cell is not None and is_missing(cell):
        return Phrase(f"{column} is missing", general.code, MISSING)
    return Phrase(code=general.code) if column is None and has_gap else general
