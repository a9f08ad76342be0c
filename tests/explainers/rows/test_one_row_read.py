"""The reader's short ways for one row give what its general way gives."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from borrowers import TABLE, fitted
from tabular import AWKWARD

import chunkwise as cw
from chunkwise.files.cells import ColumnType
from chunkwise.files.numbers import MarkEvidence, UnclearMark, decimal_mark, read_number, sizes_of
from chunkwise.models.tabular.columns import ColumnFacts

HUGE = 10**400  # of which pandas cannot make a frame
CELLS = [
    *(0, 1, 2, -1, 7, 255, 256, 2**31, 2**53 + 1, HUGE, True, False, Decimal("2.5")),
    *(0.0, -0.0, 1.0, 0.1, 2.5, 1e-9, 3e4, 1e39, np.inf, np.nan, None, pd.NA, pd.NaT),
    *(np.float32(0.1), np.float64(2), np.int64(3), np.int32(1), np.float32("nan"), np.True_),
    *("a", "A", "x", "p", "self", "Self", "1", "2.5", "1,234", "", "n/a", "2024-01-01", [1]),
    pd.Timestamp("2024-01-02"),
]
WIDE = pd.concat([AWKWARD] * 8, ignore_index=True).assign(
    small=np.arange(32, dtype=np.uint8),
    share=pd.array([0.5, None] * 16, "Float64"),
    code=pd.Categorical([1, 2] * 16),
    mixed=pd.Series([1, 2.5] * 16, dtype=object),
    plain=["a", "x"] * 16,
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "table"),
    [
        (lambda rows: np.full(len(rows), 0.5), WIDE),
        (fitted("logistic"), TABLE),
        (fitted("catboost"), TABLE.astype({"job": object})),
    ],
)
def test_one_row_is_read_as_a_table_of_it_is(model, table):
    rng, compared, whole = np.random.default_rng(0), 0, table
    for name in whole:
        table = whole[[name]] if whole is WIDE else whole  # which spares reading the others
        reader, usual = cw.RowExplainer(model, table)._context.reader, table.to_dict("records")
        # Twice over, since the second time a cell may be remembered.
        for cell in [*CELLS, *CELLS[:2], None, np.nan, True, "a", "self", "Self"]:
            row = usual[rng.integers(len(usual))] | {name: cell}
            if rng.random() < 0.2 and cell is not HUGE:
                row = pd.DataFrame([row])
            general = reader.read(reader.as_table(row, table.columns))
            if general.problems:
                with pytest.raises(cw.InputError) as caught:
                    reader.one(row, table.columns)
                assert str(caught.value) == general.problems[0]
                assert repr(caught.value.column) in general.problems[0]
                continue
            quick, compared = reader.one(row, table.columns), compared + 1
            [found], [expected] = quick.frames, general.frames
            assert found.dtypes.tolist() == expected.dtypes.tolist()
            assert repr(found.to_dict("index")) == repr(expected.to_dict("index"))
            assert said_of(quick) == said_of(general)
    assert compared > 25 * whole.shape[1]


def said_of(read):
    changed = {name: repr(read.given[name][0]) for name, rows in read.changed.items() if rows}
    return read.remarks, read.respelt, changed, read.retyped(read.frames[0])


def test_a_few_sizes_settle_a_decimal_mark_as_all_do():
    def settled(text, sizes):
        evidence = MarkEvidence()
        evidence.add(text, read_number(text), 0)
        try:
            return decimal_mark(evidence, sizes=np.array(sizes))
        except UnclearMark:
            return None

    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(300):
        numbers = rng.lognormal(rng.uniform(-2, 12), rng.uniform(0, 3), rng.integers(2, 60))
        column = pd.Series(numbers.round(rng.integers(2)))
        text = f"{int(10 ** rng.uniform(0, 3))}{rng.choice([',', '.'])}{rng.integers(1000):03}"
        outcome = settled(text, sizes_of(column))
        assert settled(text, ColumnFacts.of(column, ColumnType("x", "number")).sizes) == outcome
        outcomes.add(outcome and outcome[0])
    assert outcomes == {None, ",", "."}
