"""All that chunkwise needs to support the made-up library, as models/tabular/rulebook.py."""

import numpy as np

from chunkwise.attribution.trees.ensemble import Ensemble, Tree
from chunkwise.errors import needing
from chunkwise.models.tabular.inputs import input_values
from chunkwise.models.tabular.libraries import Predictor
from chunkwise.models.tabular.schema import Numbers, Schema
from chunkwise.models.tabular.structure import Structure


def read(path):
    with needing("A rulebook", "rulebook"):
        import rulebook

    return rulebook.load(path)


def predictor(model):
    return Predictor("rulebook", "risk", "probabilities", model.risk, labels=("good", "bad"))


def schema(model):
    width = len(model.columns)
    inputs = dict.fromkeys(range(width), Numbers())
    return Schema(model.columns, width, is_named=True, inputs=inputs)


def structure(model, width):
    trees = [
        Tree(
            left=[1, -1, 3, -1, -1],
            right=[2, -1, 4, -1, -1],
            feature=[a, 0, b, 0, 0],
            threshold=[over_a, 0, over_b, 0, 0],
            missing_left=[True] * 5,
            value=[0, 0, 0, 0, worth],
        )
        for a, over_a, b, over_b, worth in model.rules
    ]
    ensemble = Ensemble(trees, intercept=np.zeros(1))
    used = ensemble.used
    return Structure(ensemble, lambda rows: input_values(rows, used, np.float64), sources=used)
