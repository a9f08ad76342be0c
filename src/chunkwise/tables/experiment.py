"""The experiment of Islam et al.: original, domain and constructed features, cross-validated."""

import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed
from sklearn import ensemble
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC, LinearSVR
from threadpoolctl import threadpool_limits

from chunkwise.arrays import Floats, Indices
from chunkwise.errors import InputError, brief, counted, listed
from chunkwise.explainers.rows.decisions import Rule
from chunkwise.files.groups import Groups, restricted
from chunkwise.metrics.score import Explainability
from chunkwise.models.load import load_model
from chunkwise.models.outputs import HIT_FLOOR, Outputs
from chunkwise.models.tabular.dataset import Dataset
from chunkwise.notes import Note, code_of
from chunkwise.progress import Advance
from chunkwise.tables.breakdown import Example, chosen_row
from chunkwise.tables.features import ConstructedFeatures
from chunkwise.tables.interaction import interaction_strength
from chunkwise.tables.options import ScoreOptions
from chunkwise.tables.performance import fold_interval, performance
from chunkwise.tables.scorecard import (
    MEAN,
    ORIGINAL,
    Difference,
    Entry,
    Scorecard,
    headline,
    new_scorecard,
    strongest,
)
from chunkwise.tables.target import TargetColumn, cutoff_in_words, read_target, rule_for, scale_for

_DOMAIN, _CONSTRUCTED = "domain", "constructed"
_HELD_OUT_ROWS_FOR_H = 100  # in each fold
_MOST_JOBS = 8
_FEWEST_OF_A_CLASS = 10  # the SVM's calibration splits each training fold again
_FEWEST_IN_A_FOLD = 5  # rows of a regression
_MOST_CATEGORIES = 50  # the rarer ones share a column


@dataclass(frozen=True)
class _Fold:
    train: Indices
    test: Indices
    columns: list[Hashable]  # of non-zero importance on its training rows


@dataclass(frozen=True)
class _Trial:
    """What was measured of one learner, in one setting, on one fold."""

    interaction: float
    per_chunk: dict[str, float]
    hit_floor: bool
    performance: dict[str, float]


@dataclass(frozen=True, eq=False)
class _Design:
    """The data and options that every fit shares."""

    features: pd.DataFrame
    target: TargetColumn
    groups: Groups
    options: ScoreOptions
    rule: Rule | None

    def columns(self, setting: str, fold: _Fold) -> list[Hashable]:
        grouped = {column for members in self.groups.values() for column in members}
        return [name for name in fold.columns if setting == ORIGINAL or name in grouped]

    def chunks(self, setting: str, fold: _Fold) -> Groups:
        return restricted(self.groups, fold.columns) if setting == _CONSTRUCTED else {}

    def fitted(self, setting: str, fold: _Fold, learner: Any) -> Any:
        """Fit a learner, and all that prepares its input, on a fold's training rows alone."""
        groups = self.chunks(setting, fold)
        steps = [_constructor(self.target, groups), StandardScaler()] if groups else [_encoder()]
        rows = self.features.iloc[fold.train][self.columns(setting, fold)]
        return make_pipeline(*steps, learner).fit(rows, self.target.values[fold.train])


def run_experiment(
    dataset: Dataset, options: ScoreOptions, progress: Advance
) -> tuple[Scorecard, Example]:
    target = read_target(dataset, options.task, options.positive, options.adverse)
    position, notes = chosen_row(dataset, options), list[str]()
    # The scale and the rule need only the labels, and no predictions.
    answers = _outputs(target, np.zeros((0, len(target.classes) or 1)))
    scale, rule = scale_for(answers, options), rule_for(answers, target, options)
    design = _Design(_coded(dataset.features), target, dataset.groups, options, rule)
    splits = _splits(target, options, notes)
    parallel = Parallel(options.jobs or min(cpu_count(), _MOST_JOBS), return_as="generator")
    settings = [ORIGINAL, _DOMAIN, _CONSTRUCTED] if dataset.groups else [ORIGINAL]
    steps = options.folds * (1 + len(settings))
    progress(0, steps)

    important = parallel(
        delayed(columns_that_matter)(design.features.iloc[train], target.take(train), options.seed)
        for train, _ in splits
    )
    folds = []
    for (train, test), columns in zip(splits, important, strict=True):
        if not columns or (dataset.groups and not restricted(dataset.groups, columns)):
            which = "in the groups " if columns else ""
            raise InputError(f"No column {which}says anything of the target; are they constant?")
        folds.append(_Fold(train, test, columns))
        progress(len(folds), steps)

    domain_is_original = all(design.columns(_DOMAIN, fold) == fold.columns for fold in folds)
    tasks = list(product([it for it in settings if it != _DOMAIN or not domain_is_original], folds))
    found = parallel(delayed(_trials)(design, setting, fold) for setting, fold in tasks)
    trials: dict[str, dict[str, list[_Trial]]] = {setting: {} for setting in settings}
    for done, ((setting, _), of_learners) in enumerate(zip(tasks, found, strict=True), 1):
        for learner, trial in of_learners.items():
            trials[setting].setdefault(learner, []).append(trial)
        progress(steps - len(tasks) + done, steps)
    if domain_is_original:
        trials[_DOMAIN] = trials[ORIGINAL]
        text = "Every column is in a group, so the domain setting is the same as the original."
        notes.append(Note("domain-is-original", text))

    card = _card(dataset, design, folds, trials, notes)
    card = replace(card, scale=scale, domain_is_original=domain_is_original)
    return card, _example(card, design, folds, position)


def _splits(
    target: TargetColumn, options: ScoreOptions, notes: list[str]
) -> list[tuple[Indices, Indices]]:
    """Return each fold's training and held-out rows."""
    rows, strata = np.arange(len(target.values)), target.values if target.classes else None
    _check_enough(target, options)
    if len(rows) >= options.most_rows + max(len(target.classes), 2):
        sample, _ = train_test_split(
            rows, train_size=options.most_rows, stratify=strata, random_state=options.seed
        )
        text = (
            f"The learners use a {'stratified' if target.classes else 'random'} sample of "
            f"{len(sample):,} of the {len(rows):,} rows; see `most_rows=`."
        )
        notes.append(Note("learnt-from-sample", text))
        rows = sample
        _check_enough(target.take(rows), options)
    kind = StratifiedKFold if target.classes else KFold
    splitter = kind(options.folds, shuffle=True, random_state=options.seed)
    return [(rows[train], rows[test]) for train, test in splitter.split(rows, target.values[rows])]


def _check_enough(target: TargetColumn, options: ScoreOptions) -> None:
    rows = len(target.values)
    if not target.classes:
        if rows < (least := _FEWEST_IN_A_FOLD * options.folds):
            raise InputError(f"There are only {counted(rows, 'row')}; give at least {least}.")
        return
    counts = np.bincount(target.values, minlength=len(target.classes))
    if counts.min() < (least := max(_FEWEST_OF_A_CLASS, options.folds)):
        other = ", or name one class with `positive=`, to face the rest" if len(counts) > 2 else ""
        raise InputError(
            f"Of {rows:,} rows, {counts.min():,} are {brief(target.classes[counts.argmin()])}; "
            f"cross-validation needs at least {least} of each class. Give more rows{other}."
        )


def _outputs(target: TargetColumn, values: Any) -> Outputs:
    if target.classes:
        return Outputs(target.classes, "probabilities", values)
    return Outputs(("score",), "scores", values.reshape(-1, 1))


@contextmanager
def _repeatably() -> Iterator[None]:
    """Use one thread, so that the result does not depend on the machine's cores."""
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # 200 epochs are the network's budget
        yield


def _trials(design: _Design, setting: str, fold: _Fold) -> dict[str, _Trial]:
    """Try every learner in one setting on one fold."""
    options, target = design.options, design.target.take(fold.test)
    test = design.features.iloc[fold.test][design.columns(setting, fold)]
    sample = test.sample(
        min(options.sample or _HELD_OUT_ROWS_FOR_H, len(test)), random_state=options.seed
    )
    trials = {}
    with _repeatably():
        for name, learner in learners(target, options.seed).items():
            model = design.fitted(setting, fold, learner)
            predict = model.predict_proba if target.classes else model.predict
            outputs = _outputs(target, predict(test))
            strength = interaction_strength(
                model,
                sample,
                design.chunks(setting, fold),
                summary=options.summary,
                scale=options.scale,
                sample=len(sample),
            )
            hit_floor = options.scale == "log-odds" and bool(outputs.at_floor.any())
            measured = performance(target, outputs, None, design.rule)
            trials[name] = _Trial(strength.value, strength.per_chunk, hit_floor, measured)
    return trials


def _card(
    dataset: Dataset,
    design: _Design,
    folds: list[_Fold],
    trials: dict[str, dict[str, list[_Trial]]],
    notes: list[str],
) -> Scorecard:
    kept = {column for fold in folds for column in fold.columns}
    if dropped := [column for column in design.features if column not in kept]:
        text = f"Dropped for having zero importance in every fold: {listed(dropped)}."
        notes.append(Note("unimportant-columns", text))
    every = [(name, it) for each in trials.values() for name in each for it in each[name]]
    if any(trial.interaction == 1 for _, trial in every):
        text = "In some folds H passed 1, as correlated columns can make it; it counts as 1."
        notes.append(Note("h-above-1", text))
    if floored := dict.fromkeys(name for name, trial in every if trial.hit_floor):
        notes.append(Note(code_of(HIT_FLOOR), f"For {listed(floored)}: {HIT_FLOOR}"))
    groups, options = restricted(dataset.groups, kept), design.options
    in_groups = sum(map(len, groups.values()))
    chunks = {  # how many go into the model, and how many the explanation is given in
        ORIGINAL: (len(kept), len(kept)),
        _DOMAIN: (in_groups, in_groups),
        _CONSTRUCTED: (in_groups, len(groups)),
    }
    entries, summary = [], []
    for setting, of_learners in trials.items():
        for learner, each in of_learners.items():
            entries.append(_entry(setting, learner, chunks[setting], [each], options))
        summary.append(_entry(setting, MEAN, chunks[setting], [*of_learners.values()], options))
    return new_scorecard(
        dataset,
        options,
        design.target,
        model=None,
        notes=notes,
        summary=tuple(summary),
        entries=tuple(entries),
        differences=tuple(_differences(entries + summary)),
        cutoff=cutoff_in_words(design.rule),
    )


def _example(card: Scorecard, design: _Design, folds: list[_Fold], position: int) -> Example:
    """Fit the last setting's best learner again, on a fold that did not train on the row."""
    setting, target = card.summary[-1].setting, design.target
    rivals = (entry for entry in card.entries if entry.setting == setting)
    best = max(rivals, key=lambda entry: entry.performance[headline(entry.by_fold)]).learner
    fold = next((fold for fold in folds if position in fold.test), folds[0])
    with _repeatably():
        fitted = design.fitted(setting, fold, learners(target, design.options.seed)[best])
    table = design.features[design.columns(setting, fold)]
    model, groups = load_model(fitted, labels=target.classes or None), design.chunks(setting, fold)
    background, row = table.iloc[fold.train], table.iloc[[position]]
    return Example(model, background, row, position, groups, setting, best, design.rule)


def _entry(
    setting: str,
    name: str,
    chunks: tuple[int, int],
    trials: list[list[_Trial]],
    options: ScoreOptions,
) -> Entry:
    """``trials`` has a list of folds for each learner that the entry is the mean of."""
    strengths = np.mean([[trial.interaction for trial in folds] for folds in trials], axis=0)
    by_fold = {
        measure: np.mean([[t.performance[measure] for t in folds] for folds in trials], 0).tolist()
        for measure in trials[0][0].performance
    }
    score = Explainability(*chunks, float(strengths.mean()), options.term_weights)
    stderr = float(strengths.std(ddof=1) / len(strengths) ** 0.5)
    fits = [trial.per_chunk for folds in trials for trial in folds]
    per_chunk = pd.DataFrame(fits).fillna(0).mean().to_dict()  # a fold may drop a column
    return Entry(setting, name, score, stderr, by_fold, per_chunk, strongest(fits))


def _differences(entries: list[Entry]) -> Iterator[Difference]:
    original = {entry.learner: entry for entry in entries if entry.setting == ORIGINAL}
    for entry, measure in product(entries, entries[0].by_fold):
        if entry.setting != ORIGINAL:
            losses = np.subtract(original[entry.learner].by_fold[measure], entry.by_fold[measure])
            yield Difference(entry.setting, entry.learner, measure, *fold_interval(losses))


def learners(target: TargetColumn, seed: int) -> dict[str, Any]:
    """Return the paper's five learners, at scikit-learn's defaults."""
    if not target.classes:
        return _regressors(seed)
    return {
        "neural network": MLPClassifier(random_state=seed),
        # Calibrated, so that its interaction is measured on probabilities like the others'.
        "linear SVM": CalibratedClassifierCV(LinearSVC(dual=False), cv=3, ensemble=False),
        "random forest": ensemble.RandomForestClassifier(random_state=seed),
        "extra trees": ensemble.ExtraTreesClassifier(random_state=seed),
        "gradient boosting": ensemble.GradientBoostingClassifier(random_state=seed),
    }


def _regressors(seed: int) -> dict[str, Any]:
    def standardised(learner: Any) -> Any:
        """The defaults of a network and an SVM suit a target of about 1."""
        return TransformedTargetRegressor(learner, transformer=StandardScaler())

    return {
        "neural network": standardised(MLPRegressor(random_state=seed)),
        "linear SVM": standardised(LinearSVR(dual=False, loss="squared_epsilon_insensitive")),
        "random forest": ensemble.RandomForestRegressor(random_state=seed),
        "extra trees": ensemble.ExtraTreesRegressor(random_state=seed),
        "gradient boosting": ensemble.GradientBoostingRegressor(random_state=seed),
    }


class _ByClass(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Constructed features for several classes: one for each class and group.

    Classes have no order, so a column can be correlated with only one of them at a time.
    """

    def __init__(self, groups: Groups) -> None:
        self.groups = groups

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        self.feature_names_in_ = np.array(X.columns, dtype=object)
        self.parts_ = [ConstructedFeatures(self.groups).fit(X, y == it) for it in np.unique(y)]
        return self

    def transform(self, X: pd.DataFrame) -> Floats:
        return np.hstack([part.transform(X) for part in self.parts_])


def _constructor(target: TargetColumn, groups: Groups) -> Any:
    return _ByClass(groups) if len(target.classes) > 2 else ConstructedFeatures(groups)


def _coded(features: pd.DataFrame) -> pd.DataFrame:
    """Turn numbers into floats and categories into codes, which encode many times faster."""
    return pd.DataFrame(
        {
            name: column.astype(np.float64)
            if pd.api.types.is_numeric_dtype(column)
            else pd.Categorical(pd.factorize(column.astype(str), sort=True)[0])
            for name, column in features.reset_index(drop=True).items()
        }
    )


def _encoder() -> Any:
    """Return an encoder of coded columns. Being missing counts as a feature of its own."""
    numbers = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    categories = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=_MOST_CATEGORIES, sparse_output=False
    )
    return make_column_transformer(
        (make_pipeline(numbers, StandardScaler()), make_column_selector(dtype_exclude="category")),
        (categories, make_column_selector(dtype_include="category")),
    )


def columns_that_matter(features: pd.DataFrame, target: TargetColumn, seed: int) -> list[Hashable]:
    """Return the columns to which a random forest gives any importance at all."""
    ranks = features.astype(np.float64).rank(method="dense")  # which float32 can hold
    forest = learners(target, seed)["random forest"].fit(ranks, target.values)
    return list(features.columns[forest.feature_importances_ > 0])
