"""What E does and does not see: models of HMEQ from the plainest to the largest."""

from itertools import product

import pandas as pd
from common import data_file
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import chunkwise as cw

GAPS = {
    "median": SimpleImputer(strategy="median"),
    "median, flagged": SimpleImputer(strategy="median", add_indicator=True),
}
MODELS = [
    ("tree of depth 2", DecisionTreeClassifier(max_depth=2, random_state=0), "probability"),
    ("forest", RandomForestClassifier(random_state=0), "probability"),
    ("logistic", LogisticRegression(), "probability"),
    ("logistic", LogisticRegression(), "log-odds"),
]

table = pd.read_csv(data_file("hmeq.csv"))
truth, found = table.pop("BAD"), []
splits = {"all rows": (table, table)} | {
    f"split {seed}": train_test_split(table, test_size=0.3, stratify=truth, random_state=seed)
    for seed in range(3)
}
for gaps, (name, learner, scale), split in product(GAPS, MODELS, splits):
    train, test = splits[split]
    columns = make_column_transformer(
        (make_pipeline(GAPS[gaps], StandardScaler()), make_column_selector(dtype_include="number")),
        (OneHotEncoder(), ["REASON", "JOB"]),
    )
    model = make_pipeline(columns, learner).fit(train, truth[train.index])
    strength = cw.interaction_strength(model, test, scale=scale).value
    score = cw.explainability(table.shape[1], table.shape[1], strength)
    area = roc_auc_score(truth[test.index], model.predict_proba(test)[:, 1])
    found.append((gaps, name, scale, split, strength, score, area))
names = ["gaps", "model", "scale", "rows", "I", "E", "ROC-AUC"]
print(pd.DataFrame(found, columns=names).round(3).to_string(index=False))
