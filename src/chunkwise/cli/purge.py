"""``chunkwise purge``."""

from pathlib import Path

from chunkwise.cli.messages import say_notes
from chunkwise.cli.options import argument
from chunkwise.errors import counted, listed
from chunkwise.text.printable import one_line


def purge(folder: Path = argument(..., "The folder of a run or an audit.", "DIR")) -> None:
    """Erase for good the documents that have left a corpus."""
    from chunkwise.runs.purging import purge as erase

    purged = erase(folder)
    print(one_line(f"Erased {counted(purged.documents, 'document')} from {folder}."))
    if not purged.documents:
        print("To erase a document, remove it from the corpus and run again before you purge.")
    if purged.removed:
        names = listed(path.name for path in purged.removed)
        print(f"Removed {names}, which chunkwise export makes again.")
    say_notes(purged.notes())
