"""statsmodels results, whose features are the columns of the design matrix."""

from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.models.tabular.native.statsmodels import formula_terms
from chunkwise.models.tabular.structure.base import CONSTANT, Linear, NoStructure, Structure


def read(results: Any, width: int) -> Structure:
    model = results.model
    terms = formula_terms(results)
    if terms is None:
        sources = np.arange(width)
        if model.exog.shape[1] > width:  # its constant is not among the table's columns
            sources = np.insert(sources, model.data.const_idx, CONSTANT)
    elif any(len(columns) > 1 for columns in terms):
        raise NoStructure
    else:
        names = list(dict.fromkeys(name for columns in terms for name in columns))
        spec = getattr(model.data, "model_spec", None) or model.data.design_info
        sources = np.full(model.exog.shape[1], CONSTANT)
        for term, columns in zip(spec.terms, terms, strict=True):
            sources[spec.term_slices[term]] = names.index(columns[0]) if columns else CONSTANT

    # Any parameters beyond the design's are such as a dispersion.
    weights = np.asarray(results.params, np.float64)[: len(sources)].reshape(len(sources), -1)
    if np.ndim(results.params) == 2:  # of several classes, the first is what the others are set by
        weights = np.insert(weights, 0, 0, axis=1)

    def features(given: Any) -> Floats:
        return np.asarray(results._transform_predict_exog(given)[0], np.float64)

    return Structure(Linear(weights, np.zeros(weights.shape[1])), features, sources)
