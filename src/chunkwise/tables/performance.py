"""How well a classifier predicts, and whether two differ by more than the folds' luck."""

import numpy as np
from scipy import stats
from sklearn import metrics

from chunkwise.attribution.game import Floats, Masks
from chunkwise.tables.scorecard import MEASURES


def performance(truth: Masks, predicted: Masks, scores: Floats) -> dict[str, float]:
    """Precision is 0 for a model that never predicts the positive class."""
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        truth, predicted, average="binary", zero_division=0
    )
    found = (
        np.mean(truth == predicted),
        precision,
        recall,
        f1,
        metrics.roc_auc_score(truth, scores),
    )
    return dict(zip(MEASURES, map(float, found), strict=True))


def fold_interval(differences: Floats) -> tuple[float, float, float]:
    """Return the mean and its 95% interval.

    Folds share most of their training rows, so the plain standard error is too small; this has
    Nadeau and Bengio's correction, 1/k + test rows / training rows.
    """
    folds, mean = len(differences), float(differences.mean())
    stderr = np.sqrt(differences.var(ddof=1) * (1 / folds + 1 / (folds - 1)))
    margin = float(stats.t.ppf(0.975, folds - 1) * stderr)
    return mean, mean - margin, mean + margin
