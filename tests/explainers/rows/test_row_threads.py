"""Rows explained on several threads leave the host's process as it was."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event, get_ident

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier
from threadpoolctl import threadpool_info, threadpool_limits

import chunkwise as cw

X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 15))).add_prefix("c").assign(n=1)
ROWS = X.head(2).to_dict("records")


def smooth(rows):
    return 1 / (1 + np.exp(rows.c0 * rows.c1 - rows.c2))


def state():
    pools = {it["filepath"]: it["num_threads"] for it in threadpool_info()}
    return list(warnings.filters), pools, np.geterr()


def test_four_threads_get_what_one_gets_and_change_nothing():
    boosted = GradientBoostingClassifier(n_estimators=3, random_state=0).fit(X, X.c0 > 0)
    work = [(model, row) for model in (smooth, boosted) for row in ROWS]

    def values(each):  # too many columns to enumerate, so the function's values are estimated
        return cw.explain_row(*each, X, budget=24, progress=False).values

    alone, interval = list(map(values, work)), sys.getswitchinterval()
    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = state()
        sys.setswitchinterval(1e-3)
        try:
            together = list(pool.map(values, work))
        finally:
            sys.setswitchinterval(interval)
        assert state() == before
    np.testing.assert_allclose(together, alone, atol=1e-6)


def test_filters_that_a_library_swaps_on_two_threads_are_put_back():
    """The model does as scikit-learn's validation does, at the worst moments for each thread."""
    first_in, second_in, first_out, seen = Event(), Event(), Event(), set()

    def model(rows):
        if get_ident() not in seen:
            seen.add(get_ident())
            is_first = not first_in.is_set()
            with warnings.catch_warnings():
                warnings.simplefilter("error", BytesWarning)
                (first_in if is_first else second_in).set()
                assert (second_in if is_first else first_out).wait(30)
                if not is_first:  # by now the first thread has put the host's own list back
                    warnings.simplefilter("error", UnicodeWarning)
            first_out.set()
        return smooth(rows)

    before, table = list(warnings.filters), X[["c0", "c1", "c2"]]
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(cw.explain_row, model, ROWS[0], table)
        assert first_in.wait(30)
        pool.submit(cw.explain_row, model, ROWS[1], table).result()
        first.result()
    assert warnings.filters == before
