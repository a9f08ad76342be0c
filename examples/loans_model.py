"""A lender's model, for ``--model examples.loans_model:model``. It is fitted as it is imported."""

from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

loans = pd.read_csv(Path(__file__).with_name("loans.csv"))
X = loans.loc[:, "late_payments":"months"]
model = HistGradientBoostingClassifier(
    max_iter=60, max_depth=3, categorical_features=["employment", "security"]
).fit(X, loans["outcome"])
