"""How well a model predicts, and whether two models differ by more than chance."""

import numpy as np
from scipy import stats
from sklearn import metrics

from chunkwise.arrays import Floats, Masks
from chunkwise.errors import ModelError, brief, listed
from chunkwise.explainers.rows.decisions import Rule
from chunkwise.models.outputs import Outputs
from chunkwise.tables.scorecard import APPROVED_BAD, DECLINED
from chunkwise.tables.target import TargetColumn, output_for


def performance(
    target: TargetColumn | None, outputs: Outputs, decided: list[int] | None, rule: Rule | None
) -> dict[str, float]:
    """Return each measure that suits the target, by name.

    ``decided`` holds the model's own labels, if those may differ from the top score. A target
    with a positive class needs a ``rule``.
    """
    declined = None if rule is None else rule.declined(outputs, decided)
    scores, found = outputs.on(outputs.resolve_scale(None)), {}
    if target is not None and target.positive is not None:
        assert rule is not None
        truth = target.values == 1
        found = {} if declined is None else _of_decisions(truth, declined)
        found |= _of_ranking(truth, rule.sign * scores[:, rule.index])
    elif target is not None and target.classes:
        found = _of_several_classes(target, outputs, decided)
    elif target is not None:
        found = _of_amounts(target, outputs)
    if rule is not None and rule.cutoff is not None and declined is not None:
        found[DECLINED] = declined.mean()
        if target is not None and target.positive is not None:
            found[APPROVED_BAD] = target.values[~declined].sum() / max((~declined).sum(), 1)
    return {measure: float(value) for measure, value in found.items()}


def fold_interval(differences: Floats) -> tuple[float, float, float]:
    """Return the mean and its 95% interval.

    Folds share most of their training rows, so the plain standard error is too small; this has
    Nadeau and Bengio's correction, 1/k + test rows / training rows.
    """
    folds, mean = len(differences), float(differences.mean())
    stderr = np.sqrt(differences.var(ddof=1) * (1 / folds + 1 / (folds - 1)))
    margin = float(stats.t.ppf(0.975, folds - 1) * stderr)
    return mean, mean - margin, mean + margin


def _of_decisions(truth: Masks, predicted: Masks) -> dict[str, float]:
    """Precision is 0 for a model that never predicts the positive class."""
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        truth, predicted, average="binary", zero_division=0
    )
    accuracy = float(np.mean(truth == predicted))
    return {"accuracy": accuracy, "precision": precision, "recall": recall, "F1": f1}


def _of_ranking(truth: Masks, scores: Floats) -> dict[str, float]:
    """KS is the widest gap between the two classes' distributions of scores."""
    false_rates, true_rates, _ = metrics.roc_curve(truth, scores)
    area = metrics.auc(false_rates, true_rates)
    return {"ROC-AUC": area, "Gini": 2 * area - 1, "KS": abs(true_rates - false_rates).max()}


def _of_several_classes(
    target: TargetColumn, outputs: Outputs, decided: list[int] | None
) -> dict[str, float]:
    """Average the one-against-the-rest measures of the classes, with equal weights."""
    places = [outputs.labels.index(output_for(name, outputs)) for name in target.classes]
    truth, scores = np.array(places)[target.values], outputs.on(outputs.resolve_scale(None))
    predicted = scores.argmax(axis=1) if decided is None else np.array(decided)
    each = [
        _of_decisions(truth == at, predicted == at) | _of_ranking(truth == at, scores[:, at])
        for at in places
    ]
    means = {f"macro {name}": float(np.mean([it[name] for it in each])) for name in each[0]}
    del means["macro accuracy"]
    return {"accuracy": float(np.mean(truth == predicted)), **means}


def _of_amounts(target: TargetColumn, outputs: Outputs) -> dict[str, float]:
    truth, is_score = target.values, outputs.kind == "scores" and len(outputs.labels) == 1
    is_share = outputs.kind != "scores" and len(outputs.labels) == 2
    if not (is_score or (is_share and truth.min() >= 0 and truth.max() <= 1)):
        raise ModelError(
            f"The target {brief(target.name)} holds amounts, and the model gives {outputs.kind} "
            f"for {listed(outputs.labels)}; check `target=`, or give "
            '`task="classification"`.'
        )
    predicted = outputs.on("score" if is_score else "probability")[:, -1]
    return {
        "R²": metrics.r2_score(truth, predicted),
        "RMSE": metrics.root_mean_squared_error(truth, predicted),
        "MAE": metrics.mean_absolute_error(truth, predicted),
    }
