"""Recourse on 200 of HMEQ's declines: confirmed by the model, and beside DiCE.

Times are processor time on one thread, for each row, after one row to warm up. DiCE is no
dependency, so install it apart and name its folder:

    pip install --no-deps --target .bench/dice dice-ml==0.12 raiutils
    python benchmarks/recourse.py --dice .bench/dice

The search was developed on `--declines other`, which shares no row with the 200.
"""

import argparse
import contextlib
import io
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from common import data_file, machine, markdown, ratio_of_sums
from lightgbm import LGBMClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import chunkwise as cw

ROWS, CUTOFF = 200, 0.5  # DiCE's own cut-off
VARY = {
    "LOAN": "down",
    "MORTDUE": "down",
    "DEBTINC": (20, 45),
    "DELINQ": "down",
    "NINQ": "down",
    "CLAGE": "up",
}


def halves(has_gaps):
    """DiCE takes no missing cell, so beside it they are filled. Categories become numbers.

    A gap gets another row's cell. With the median, trees would learn that it marks a gap, and the
    slightest move off it would do.
    """
    table, rng = pd.read_csv(data_file("hmeq.csv")), np.random.default_rng(0)
    for column in ("REASON", "JOB"):
        table[column] = table[column].astype("category").cat.codes
    table = table.astype(float).astype({"BAD": int})
    for column in [] if has_gaps else table:
        gaps = table[column].isna()
        table.loc[gaps, column] = rng.choice(table[column][~gaps], gaps.sum())
    train, test = train_test_split(table, test_size=0.5, random_state=0)
    return train.drop(columns="BAD"), train.BAD, test.drop(columns="BAD")


def boosted():
    return LGBMClassifier(n_jobs=1, verbose=-1, random_state=0)


def logistic():
    steps = make_column_transformer(
        (OneHotEncoder(), ["REASON", "JOB"]), remainder=StandardScaler()
    )
    return make_pipeline(steps, LogisticRegression())


MODELS = {  # each with whether it takes the gaps as they are
    "LightGBM": (boosted, False),
    "LightGBM, with gaps": (boosted, True),
    "XGBoost, with gaps": (lambda: XGBClassifier(n_jobs=1, random_state=0), True),
    "Random forest": (lambda: RandomForestClassifier(random_state=0), False),
    "Logistic": (logistic, False),
    "Calibrated LightGBM": (lambda: CalibratedClassifierCV(boosted(), ensemble=False), False),
    "LightGBM as a black box": (boosted, False),
}


def timed(searches, rows):
    """Return each search's results and times. They take turns, so a busy spell slows them all."""
    found, seconds = [[] for _ in searches], np.zeros((len(searches), len(rows)))
    for search in searches:
        search(rows.iloc[[0]])
    for at in range(len(rows)):
        for own, search in enumerate(searches):
            row, started = rows.iloc[[at]], time.process_time()
            found[own].append(search(row))
            seconds[own, at] = time.process_time() - started
    return zip(found, seconds, strict=True)


def range_of(column, own, background):
    low, high = background[column].min(), background[column].max()
    rule = VARY[column]
    return {"down": (low, own), "up": (own, high)}.get(rule, rule)


def dice_search(method, model, background, labels):
    import dice_ml

    data = dice_ml.Data(
        dataframe=background.assign(BAD=labels),
        continuous_features=list(background),
        outcome_name="BAD",
    )
    dice = dice_ml.Dice(data, dice_ml.Model(model=model, backend="sklearn"), method=method)
    settings = {"posthoc_sparsity_algorithm": "binary"}  # its default, linear, is far slower
    settings |= {"random_seed": 0} if method == "random" else {}

    def search(row):
        from raiutils.exceptions import UserConfigValidationException

        ranges = {it: list(range_of(it, row[it].item(), background)) for it in VARY}
        ranges = {it: ends for it, ends in ranges.items() if ends[0] < ends[1]}
        quiet = io.StringIO()
        with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
            try:
                found = dice.generate_counterfactuals(
                    row, 1, 0, features_to_vary=list(ranges), permitted_range=ranges, **settings
                )
            except UserConfigValidationException as error:
                if "No counterfactuals found" not in str(error):
                    raise
                return {}
        [example] = found.cf_examples_list
        best = example.final_cfs_df_sparse
        best = (example.final_cfs_df if best is None else best).iloc[0]
        # It returns every cell, some in single precision.
        return {it: float(best[it]) for it in row if not np.isclose(best[it], row[it].item(), 1e-6)}

    return search


def judged(changes, rows, model, background):
    """Measure each row's change, by code that shares nothing with either search."""
    spread = (background.quantile(0.75) - background.quantile(0.25)).replace(0, np.nan)
    spread = spread.fillna(background.std(ddof=0))
    deviation = (background - background.median()).abs().median().replace(0, 1)  # as DiCE has it
    lines = []
    for own, (_, row) in zip(changes, rows.iterrows(), strict=True):
        new = pd.Series(own, dtype=float)
        changed = pd.DataFrame([row.to_dict() | own])
        moves = (new - row.fillna(background.median())[new.index]).abs()
        ends = {it: range_of(it, row[it], background) for it in own if it in VARY}
        lines.append(
            {
                "found": bool(own),
                "confirmed": bool(own) and model.predict_proba(changed)[0, 1] < CUTOFF,
                "allowed": all(it in ends and ends[it][0] <= own[it] <= ends[it][1] for it in own),
                "size": (0.1 + moves / spread[new.index] + row[new.index].isna()).sum(),
                "deviations": (moves / deviation[new.index]).sum(),
                "columns": len(own),
            }
        )
    return pd.DataFrame(lines)


def line(name, table, seconds, proved=""):
    good = table[table.confirmed & table.allowed]
    counts = len(table), table.found.sum(), len(good), proved
    means = (f"{good[it].mean():.2f}" for it in ("size", "columns"))
    times = (f"{1000 * it:,.0f}" for it in (seconds.mean(), seconds.max()))
    return [name, *map(str, counts), *means, *times]


def compare(name, ours, theirs, our_seconds, their_seconds):
    ours_good, theirs_good = (it.confirmed & it.allowed for it in (ours, theirs))
    both = ours_good & theirs_good
    print(f"{name}: only DiCE finds {(theirs_good & ~ours_good).sum()}; both find {both.sum()}.")
    for measure in ("size", "deviations", "columns"):
        own, other = ours[measure][both], theirs[measure][both]
        print(
            f"  {measure}: median {own.median():.2f} against {other.median():.2f}, mean "
            f"{own.mean():.2f} against {other.mean():.2f}; ours is larger in "
            f"{(own > other + 1e-9).sum()}, by at most {(own - other).max():.3f}"
        )
    print(f"  DiCE's time over ours: {ratio_of_sums(their_seconds, our_seconds)}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--dice", help="the folder that DiCE is installed in")
    parser.add_argument("--methods", nargs="+", default=["random"])
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--declines", default="reported", choices=["reported", "other"])
    parser.add_argument("--rows", type=int, default=ROWS)
    options = parser.parse_args()
    sys.path += [options.dice] if options.dice else []
    print(machine())
    headings = "Model, Declines, Found, Confirmed, Proved, Size, Columns, ms a row, Slowest"
    lines = [headings.split(", ")]
    for name in options.models:
        unfitted, has_gaps = MODELS[name]
        background, labels, test = halves(has_gaps)
        model = unfitted().fit(background, labels)
        # The test rows are split before any model sees them, so the two sets never meet.
        test = test.iloc[:2400] if options.declines == "reported" else test.iloc[2400:]
        rows = test[model.predict_proba(test)[:, 1] >= CUTOFF].head(options.rows)
        given = (lambda it, model=model: model.predict_proba(it)) if "black box" in name else model
        explainer = cw.RowExplainer(given, background, adverse=1, cutoff=CUTOFF)
        methods = options.methods if options.dice and name == "LightGBM" else []
        searches = [dice_search(method, model, background, labels) for method in methods]
        (found, seconds), *by_dice = timed(
            [partial(explainer.recourse, vary=VARY), *searches], rows
        )
        ours = judged([each.changes for each in found], rows, model, background)
        lines.append(line(name, ours, seconds, sum(each.is_certain for each in found)))
        for method, (changes, theirs) in zip(methods, by_dice, strict=True):
            table = judged(changes, rows, model, background)
            lines.append(line(f"The same, by DiCE ({method})", table, theirs))
            compare(f"DiCE ({method})", ours, table, seconds, theirs)
    print(markdown(lines))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
