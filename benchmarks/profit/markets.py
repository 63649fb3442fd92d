"""Tables whose columns are sold by vendors, with what errors cost and the levels of fees."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, train_test_split

from benchmarks import datasets
from benchmarks.suite import tables
from benchmarks.suite.tables import SPLITS, Part, Split

DEALT = tuple(name for name, entry in tables.TABLES.items() if entry.task == "binary")
OWN_ROWS = 6000  # the most training and validation rows
DEALT_FEES = {"cheap": 0.3, "dear": 1.0}  # for all vendors together, as a share of the data's worth
STAKE = "stake"


@dataclass(frozen=True)
class Market:
    """vendors: each one's columns. shares: each one's part of the full fee. Any other column is free.

    full_fees: by level, in money; None where they follow the data's worth.
    """

    split: Split
    vendors: list[list[str]]
    shares: list[float]
    stake: str
    false_negative_cost: str
    false_positive_cost: str
    full_fees: dict[str, float] | None = None

    def cost_rows(self, full_fee: float) -> list[dict[str, object]]:
        sold = (
            {"column": column, "cost": 0, "group": f"vendor {number}", "group_cost": share * full_fee}
            for number, (columns, share) in enumerate(zip(self.vendors, self.shares, strict=True), 1)
            for column in columns
        )
        return [{"column": "*", "cost": 0}, *sold]


@dataclass(frozen=True)
class RealAmounts:
    """The amounts are the table's own. The vendors, margins and fees are assumed.

    vendors: a pattern for each one's columns, and its share. fees: for all of them, as shares of the mean amount.
    """

    table: str
    amount: str
    lost: float  # of the amount, where a positive row is accepted
    margin: float  # of the amount, forgone where a negative row is refused
    vendors: dict[str, float]
    fees: dict[str, float]
    own_rows: int = OWN_ROWS


_LOAN_FEES = {"cheap": 0.001, "dear": 0.03}
REAL = {
    "hmeq-amounts": RealAmounts(
        "hmeq", "LOAN", 0.5, 0.1, {"DEROG|DELINQ|CL.*|NINQ": 0.2, "MORTDUE|VALUE": 0.3, "DEBTINC": 0.5}, _LOAN_FEES
    ),
    "taiwan-amounts": RealAmounts(
        "taiwan_default", "LIMIT_BAL", 0.5, 0.1, {r"PAY_\d": 0.5, "BILL.*": 0.2, "PAY_AMT.": 0.3}, _LOAN_FEES
    ),
    "fraud-amounts": RealAmounts(
        "credit",
        "Amount",
        1.0,
        0.02,
        {"V[1-7]": 0.2, "V([89]|1[0-4])": 0.5, "V(1[5-9]|2[01])": 0.3},
        {"cheap": 0.0001, "dear": 0.003},
        own_rows=100_000,
    ),
}


def _divided(X: pd.DataFrame, y: np.ndarray, own_rows: int, seed: int) -> Split:
    """Each split tests on its own third of the table. Training and validation rows are as 3 to 1."""
    own, test = list(StratifiedKFold(len(SPLITS), shuffle=True, random_state=0).split(X, y))[seed % len(SPLITS)]
    if len(own) > own_rows:
        own = train_test_split(own, train_size=own_rows, stratify=y[own], random_state=seed)[0]
    train, valid = train_test_split(own, test_size=0.25, stratify=y[own], random_state=seed)
    return Split("binary", *(Part(X.iloc[rows].reset_index(drop=True), y[rows]) for rows in (train, valid, test)))


def dealt(table: str, seed: int, vendors: int = 3) -> Market:
    """The columns go at random to a free source and the vendors, whose fees are as 1, 2, 3 and so on.

    Each row gets a lognormal stake. The costs of errors put the threshold at the share of positive rows.
    """
    frame, rng = tables.read(table), np.random.default_rng(seed)
    X, y = frame.drop(columns="label"), pd.factorize(frame["label"], sort=True)[0]
    owners = rng.permutation(X.shape[1]) % (vendors + 1)
    sold = [X.columns[owners == number].tolist() for number in range(1, vendors + 1)]
    X = X.assign(**{STAKE: rng.lognormal(-0.5, 1, len(X))})
    split = _divided(X, y, OWN_ROWS, seed)
    rate, shares = split.train.y.mean(), np.arange(1, vendors + 1) / (vendors * (vendors + 1) / 2)
    return Market(split, sold, shares.tolist(), STAKE, f"{1 - rate}*{STAKE}", f"{rate}*{STAKE}")


def with_real_amounts(name: str, seed: int) -> Market:
    case = REAL[name]
    frame = tables.read(case.table) if case.table in tables.TABLES else datasets.load(case.table).frame
    frame = frame.drop(columns=["split", "SEX"], errors="ignore")
    sold = [frame.columns[frame.columns.str.fullmatch(pattern)].tolist() for pattern in case.vendors]
    errors = f"{case.lost}*{case.amount}", f"{case.margin}*{case.amount}"
    fees = {level: share * float(frame[case.amount].mean()) for level, share in case.fees.items()}
    split = _divided(frame.drop(columns="label"), pd.factorize(frame["label"], sort=True)[0], case.own_rows, seed)
    return Market(split, sold, list(case.vendors.values()), case.amount, *errors, fees)


def market(name: str, seed: int) -> Market:
    return with_real_amounts(name, seed) if name in REAL else dealt(name, seed)
