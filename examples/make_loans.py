"""Writes loans.csv: 600 synthetic loans, whose risk follows the formula below."""

from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 600
rng = np.random.default_rng(0)
income = rng.lognormal(10.7, 0.4, ROWS).round(-2)
amount = (income * rng.uniform(0.1, 0.9, ROWS)).round(-2)
loans = pd.DataFrame(
    {
        "loan_id": [f"L{number:04}" for number in range(1, ROWS + 1)],
        "late_payments": rng.poisson(0.7, ROWS),
        "years_of_credit": rng.integers(0, 25, ROWS),
        "income": income.astype(int),
        "debt_ratio": rng.beta(2.5, 5, ROWS).round(2),
        "employment": rng.choice(
            ["permanent", "temporary", "self-employed"], ROWS, p=[0.6, 0.2, 0.2]
        ),
        "savings": rng.lognormal(8.3, 1.1, ROWS).round(-1),
        "security": rng.choice(["none", "car", "home"], ROWS),
        "amount": amount.astype(int),
        "months": rng.choice([12, 24, 36, 60], ROWS),
        "branch": rng.choice(["north", "south", "east", "west"], ROWS),
        "applied_online": rng.random(ROWS) < 0.5,
        "page_views": rng.poisson(6, ROWS),
    }
)
temporary = loans.employment == "temporary"
log_odds = (
    -3.6
    + 0.8 * loans.late_payments
    - 0.06 * loans.years_of_credit
    + loans.debt_ratio * (4 + 3 * temporary)
    - 0.6 * (np.log(loans.savings) - 8.3)
    - 1.0 * (loans.security == "home")
    + 1.5 * amount / income
    + 0.015 * loans.months
)
loans["outcome"] = np.where(rng.logistic(size=ROWS) < log_odds, "default", "repaid")
loans["savings"] = loans.savings.astype("Int64").mask(rng.random(ROWS) < 0.05)
loans.to_csv(Path(__file__).with_name("loans.csv"), index=False, lineterminator="\n")
