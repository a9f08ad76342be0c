"""The experiment of Islam et al.: original, domain and constructed features, cross-validated."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from chunkwise.attribution.game import Indices, Masks
from chunkwise.errors import InputError, brief, listed
from chunkwise.metrics.score import Explainability
from chunkwise.tables.dataset import Dataset, positive_class
from chunkwise.tables.features import ConstructedFeatures, DomainSelector
from chunkwise.tables.groups import Groups, restricted
from chunkwise.tables.interaction import interaction_strength
from chunkwise.tables.learners import coded, columns_that_matter, encoder, learners
from chunkwise.tables.performance import fold_interval, performance
from chunkwise.tables.scorecard import MEAN, MEASURES, ORIGINAL, Difference, Entry, Scorecard
from chunkwise.tables.scoring import Choices, scorecard

Progress = Callable[[int, int], None]  # steps done, and in all

_HELD_OUT_ROWS_FOR_H = 100  # in each fold
_MOST_JOBS = 8
_FEWEST_OF_A_CLASS = 10  # the SVM's calibration splits each training fold again


@dataclass(frozen=True)
class _Fold:
    train: Indices
    test: Indices
    columns: list[Hashable]  # of non-zero importance on its training rows


@dataclass(frozen=True)
class _Trial:
    interaction: float
    clipped: bool
    performance: dict[str, float]


def run_experiment(dataset: Dataset, choices: Choices, progress: Progress) -> Scorecard:
    positive = positive_class(dataset, choices.positive)
    features, truth, notes = _rows_to_use(dataset, positive, choices)
    parallel = Parallel(choices.jobs or min(cpu_count(), _MOST_JOBS), return_as="generator")
    settings = [ORIGINAL, "domain", "constructed"] if dataset.groups else [ORIGINAL]
    steps = choices.folds * (1 + len(settings))
    progress(0, steps)

    splitter = StratifiedKFold(choices.folds, shuffle=True, random_state=choices.seed)
    splits = list(splitter.split(features, truth))
    important = parallel(
        delayed(columns_that_matter)(features.iloc[train], truth[train], choices.seed)
        for train, _ in splits
    )
    folds = []
    for (train, test), columns in zip(splits, important, strict=True):
        if not columns or (dataset.groups and not restricted(dataset.groups, columns)):
            which = "in the groups " if columns else ""
            raise InputError(f"No column {which}says anything of the target; are they constant?")
        folds.append(_Fold(train, test, columns))
        progress(len(folds), steps)

    tasks = list(product(settings, folds))
    found = parallel(
        delayed(_trials)(setting, fold, features, truth, dataset.groups, choices)
        for setting, fold in tasks
    )
    trials: dict[tuple[str, str], list[_Trial]] = {}
    for done, ((setting, _), of_learners) in enumerate(zip(tasks, found, strict=True), 1):
        for learner, trial in of_learners.items():
            trials.setdefault((setting, learner), []).append(trial)
        progress(len(folds) + done, steps)

    kept = {column for fold in folds for column in fold.columns}
    if dropped := [column for column in features if column not in kept]:
        notes.append(f"Dropped for having zero importance in every fold: {listed(dropped)}.")
    if any(trial.clipped for each in trials.values() for trial in each):
        notes.append("In some folds H passed 1, as correlated columns can make it; it counts as 1.")
    groups = restricted(dataset.groups, kept)
    in_groups = sum(map(len, groups.values()))
    chunks = {
        ORIGINAL: (len(kept), len(kept)),
        "domain": (in_groups, in_groups),
        "constructed": (in_groups, len(groups)),
    }
    entries = [
        _entry(setting, learner, chunks[setting], [each], choices)
        for (setting, learner), each in trials.items()
    ]
    summary = [
        _entry(
            name, MEAN, chunks[name], [t for key, t in trials.items() if key[0] == name], choices
        )
        for name in settings
    ]
    differences = tuple(_differences(entries + summary))
    return scorecard(dataset, choices, positive, None, summary, entries, differences, notes)


def _rows_to_use(
    dataset: Dataset, positive: str, choices: Choices
) -> tuple[pd.DataFrame, Masks, list[str]]:
    assert dataset.target is not None
    features, truth = coded(dataset.features), (dataset.target == positive).to_numpy(bool)
    rows, notes = np.arange(len(truth)), []
    least = max(_FEWEST_OF_A_CLASS, choices.folds)
    if len(truth) > choices.most_rows + 1 and min(truth.sum(), (~truth).sum()) >= least:
        rows, _ = train_test_split(
            rows, train_size=choices.most_rows, stratify=truth, random_state=choices.seed
        )
        notes.append(
            f"The learners use a stratified sample of {len(rows):,} of the {len(truth):,} rows; "
            "see --most-rows."
        )
    positives = int(truth[rows].sum())
    if min(positives, len(rows) - positives) < least:
        raise InputError(
            f"Of {len(rows):,} rows, {positives:,} are {brief(positive)}; cross-validation needs "
            f"at least {least} of each class. Give more rows."
        )
    return features.iloc[rows], truth[rows], notes


def _trials(
    setting: str,
    fold: _Fold,
    features: pd.DataFrame,
    truth: Masks,
    groups: Groups,
    choices: Choices,
) -> dict[str, _Trial]:
    """Try every learner in one setting on one fold, fitting on its training rows alone."""
    train, test = (features.iloc[rows][fold.columns] for rows in (fold.train, fold.test))
    groups = restricted(groups, fold.columns)
    if setting != ORIGINAL:
        selector = DomainSelector(groups).fit(train)
        train, test = selector.transform(train), selector.transform(test)
    is_constructed = setting == "constructed"
    prepare = [ConstructedFeatures(groups), StandardScaler()] if is_constructed else [encoder()]
    sample = test.sample(
        min(choices.sample or _HELD_OUT_ROWS_FOR_H, len(test)), random_state=choices.seed
    )
    trials = {}
    # One thread, so that the result does not depend on the machine's cores.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", ConvergenceWarning
        )  # the network's 200 epochs are its budget
        for name, learner in learners(choices.seed).items():
            model = make_pipeline(*prepare, learner).fit(train, truth[fold.train])
            probability = model.predict_proba(test)[:, 1]
            strength = interaction_strength(
                model,
                sample,
                groups if is_constructed else None,
                summary=choices.summary,
                sample=len(sample),
            )
            trials[name] = _Trial(
                strength.value,
                strength.value == 1,
                performance(truth[fold.test], probability > 0.5, probability),
            )
    return trials


def _entry(
    setting: str, name: str, chunks: tuple[int, int], trials: list[list[_Trial]], choices: Choices
) -> Entry:
    """``trials`` has a list of folds for each learner that the entry is the mean of."""
    strengths = np.mean([[trial.interaction for trial in folds] for folds in trials], axis=0)
    by_fold = {
        measure: np.mean([[t.performance[measure] for t in folds] for folds in trials], 0).tolist()
        for measure in MEASURES
    }
    score = Explainability(*chunks, float(strengths.mean()), choices.weights)
    return Entry(
        setting, name, score, float(strengths.std(ddof=1) / len(strengths) ** 0.5), by_fold
    )


def _differences(entries: list[Entry]) -> Iterator[Difference]:
    original = {entry.learner: entry for entry in entries if entry.setting == ORIGINAL}
    for entry, measure in product(entries, MEASURES):
        if entry.setting != ORIGINAL:
            losses = np.subtract(original[entry.learner].by_fold[measure], entry.by_fold[measure])
            yield Difference(entry.setting, entry.learner, measure, *fold_interval(losses))
