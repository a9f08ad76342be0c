import io

import pytest
from rich.console import Console

from chunkwise.views.tables import Cell, Grid, draw

HEADINGS = ["", "sentence SHAP", "indirect SHAP", "token SHAP", "sentence IG", "token IG"]
CELLS = ["by construction", "unclear", "−1,234,567.89", "by construction", "by construction"]


@pytest.mark.parametrize("width", [74, 80, 91, 100])
def test_no_word_or_number_is_broken_if_all_can_fit(width):
    to = Console(file=io.StringIO(), width=width)
    draw(Grid("Checks", "", HEADINGS, [("Same on a rerun", list(map(Cell, CELLS)))]), to)
    words = " ".join(["Checks", *HEADINGS, "Same on a rerun", *CELLS]).split()
    assert sorted(to.file.getvalue().split()) == sorted(words)
