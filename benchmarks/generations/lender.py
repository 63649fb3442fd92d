"""A made-up lender, whose applicants never run out: five free columns, and five vendors of which it can afford few."""

import numpy as np
import pandas as pd
from scipy.special import expit

FREE = ["age", "income", "loan", "tenure", "work"]
VENDORS = {
    "bureau": (3.0, ["score", "late_payments", "searches"]),
    "bank": (2.0, ["balance", "overdrafts"]),
    "telco": (1.0, ["arrears", "plan"]),
    "device": (1.0, ["device_risk", "device_age"]),
    "social": (1.0, ["friends", "posts"]),
}
COSTS = pd.DataFrame(
    [{"column": name, "cost": 0.0} for name in FREE]
    + [
        {"column": name, "cost": 0.0, "group": vendor, "group_cost": fee}
        for vendor, (fee, names) in VENDORS.items()
        for name in names
    ]
)
MAX_COST = 3.0


def applicants(rows: int, seed: int, first: int = 0, device_matters: bool = False) -> tuple[pd.DataFrame, pd.Series]:
    """The bureau tells most about employees and the bank about the self-employed. Social never tells anything.

    Device tells nothing either, unless `device_matters`. Rows are numbered from `first`.
    """
    rng = np.random.default_rng([seed, first])
    wealth, credit, cash, phone, fraud = rng.normal(size=(5, rows))

    def noisy(values: np.ndarray, noise: float) -> np.ndarray:
        return values + noise * rng.normal(size=rows)

    work = rng.choice(["employed", "self-employed", "retired"], rows, p=[0.55, 0.3, 0.15])
    age = np.where(work == "retired", rng.integers(62, 85, rows), rng.integers(19, 64, rows))
    credit, cash = 0.4 * wealth + 0.9 * credit, 0.4 * wealth + 0.9 * cash
    thin_file = rng.random(rows) < np.where(age < 25, 0.4, 0.03)
    table = pd.DataFrame(
        {
            "age": age,
            "income": np.exp(10.4 + 0.45 * noisy(wealth, 0.4)).round(-2),
            "loan": np.exp(noisy(9 + 0.2 * wealth, 0.6)).round(-2),
            "tenure": rng.gamma(2, age / 14).round(1),
            "work": work,
            "score": np.where(thin_file, np.nan, (660 + 60 * noisy(credit, 0.35)).round()),
            "late_payments": rng.poisson(np.exp(-0.6 - 0.8 * credit)),
            "searches": rng.poisson(np.exp(0.5 - 0.2 * credit)),
            "balance": np.exp(7 + noisy(cash, 0.4)).round(),
            "overdrafts": rng.poisson(np.exp(-0.3 - 0.7 * cash)),
            "arrears": np.maximum(40 * noisy(-0.4 * credit - phone, 0.5), 0).round(),
            "plan": np.where(noisy(phone, 1.0) > -0.5, "contract", "prepaid"),
            "device_risk": expit(noisy(fraud, 0.5)).round(3),
            "device_age": np.exp(noisy(2.5 - 0.3 * fraud, 0.5)).round(),
            "friends": rng.poisson(np.exp(noisy(5 - age / 60, 0.5))),
            "posts": rng.poisson(3, rows),
        },
        pd.RangeIndex(first, first + rows),
    )
    self_employed = work == "self-employed"
    log_odds = (
        -1.9
        + 0.6 * np.log(table["loan"] / table["income"] * 4)
        - 0.4 * wealth
        - 0.04 * (table["tenure"] - 6)
        + 0.5 * self_employed
        - np.where(self_employed, 0.3, 1.1) * credit
        - np.where(self_employed, 1.3, 0.15) * cash
        - 0.3 * phone
        + 0.9 * fraud * device_matters
    )
    return table, (expit(log_odds) > rng.random(rows)).astype(int)
