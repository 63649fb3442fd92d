"""Tables outside the suite's averages, each of which tries one thing: hard shapes, known truth, few rows, shift."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import datasets
from benchmarks.suite.tables import MAX_ROWS, Part, Split, TaskName, divide
from diwift_dist import synthetic

NOISE_CATEGORY = "noise"


@dataclass(frozen=True)
class Case:
    """`draw` takes the split's number as its seed. `runs` are the (method, setting) pairs that the case compares."""

    title: str
    draw: Callable[[int], Split]
    runs: tuple[tuple[str, str], ...]


def _logistic(frame: pd.DataFrame, logits: np.ndarray, rng: np.random.Generator, seed: int) -> Split:
    return divide(frame.assign(label=rng.random(len(frame)) < expit(logits)), "binary", seed)


def _normal(rng: np.random.Generator, rows: int, columns: int) -> pd.DataFrame:
    return pd.DataFrame(rng.standard_normal((rows, columns))).add_prefix("x")


def _weak_columns(seed: int) -> Split:
    rng = np.random.default_rng(seed)
    frame = _normal(rng, 10_000, 50)
    return _logistic(frame, 0.125 * frame.iloc[:, :40].sum(axis=1).to_numpy(), rng, seed)


def _many_levels(seed: int) -> Split:
    rng = np.random.default_rng(seed)
    frame, level = _normal(rng, MAX_ROWS, 5), rng.integers(2000, size=MAX_ROWS)
    logits = 2 * rng.standard_normal(2000)[level] + 0.5 * frame["x0"].to_numpy()
    return _logistic(frame.assign(shop=[f"shop {number}" for number in level]), logits, rng, seed)


def _noise_category(seed: int) -> Split:
    rng = np.random.default_rng(seed)
    frame = _normal(rng, 5000, 5)
    frame[NOISE_CATEGORY] = [f"level {number}" for number in rng.integers(200, size=len(frame))]
    return _logistic(frame, (frame["x0"] + 0.5 * frame["x1"]).to_numpy(), rng, seed)


def _by_split_column(table: datasets.Table, task: TaskName) -> Split:
    parts = [table.frame[table.frame["split"] == name] for name in ("train", "valid", "test")]
    rows = (Part(part.drop(columns=["label", "split"]), part["label"].to_numpy()) for part in parts)
    return Split(task, *rows, known=table.known)


def _named(name: str, seed: int) -> Split:
    return _by_split_column(datasets.load(name, seed), "multiclass" if name == "multiclass" else "binary")


def _numeric(name: str, seed: int) -> Split:
    known = synthetic.generate(name, seed)
    return _by_split_column(datasets.Table(known.table, known), "regression")


_DEFAULT, _NONE, _LIGHTGBM = ("diwift", "default"), ("diwift", "none"), ("lightgbm_all", "none")
_BOTH = (_DEFAULT, _LIGHTGBM)
HARD = {
    "weak_columns": Case("40 weak columns and 10 of noise", _weak_columns, _BOTH),
    "many_levels": Case("A signal in 2,000 levels", _many_levels, _BOTH),
    "noise_category": Case("A category of 200 levels that is noise", _noise_category, _BOTH),
    "prostate": Case("Prostate, 102 rows of 12,600 columns", partial(_named, "prostate"), _BOTH),
    "credit": Case("Credit, where 0.17% of 285,000 rows are frauds", partial(_named, "credit"), _BOTH),
}
KNOWN = {name: Case(name, partial(_named, name), (_DEFAULT,)) for name in synthetic.NAMES}
KNOWN |= {name: Case(name, partial(_numeric, name), (_DEFAULT,)) for name in synthetic.REGRESSION_NAMES}
SMALL = {name: Case(name, partial(_named, name), (*_BOTH, _NONE)) for name in datasets.SMALL}
_BUDGETS = (("diwift", "budget"), ("lightgbm_fixed", "budget"))
SHIFTED = {name: Case(name, partial(_named, name), (*_BOTH, _NONE, *_BUDGETS)) for name in ("coat_shift", "bank_time")}
CASES = HARD | KNOWN | SMALL | SHIFTED
