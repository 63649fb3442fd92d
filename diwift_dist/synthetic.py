"""Tables whose true columns are known for every row.

syn1 to invase6 follow Chen et al. (L2X) and Yoon et al. (INVASE): x ~ N(0, I) and P(y = 1) = 1 / (1 + exp(U)).
In the regression tables, y is U plus normal noise, or a skewed or counted function of it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from diwift_dist.arrays import Float64s
from diwift_dist.errors import InputError


@dataclass(frozen=True)
class Synthetic:
    table: pd.DataFrame  # the columns x1, x2, ..., then `label` and `split`
    truth: pd.DataFrame  # which cells the label depends on
    probabilities: Float64s  # the true ones, a column for each class; in regression, one column of y's true mean
    copies: dict[str, str]  # exact copy -> its original; `truth` marks only the original


@dataclass(frozen=True)
class _Rule:
    """Each row's U (one for each class after the first), and the cells that it was computed from."""

    energy: Float64s
    truth: NDArray[np.bool_]


def _rule(x: Float64s, columns: list[int], *energies: Float64s) -> _Rule:
    truth = np.zeros(x.shape, bool)
    truth[:, columns] = True
    return _Rule(np.stack(energies, 1), truth)


def _product(x: Float64s) -> _Rule:
    return _rule(x, [0, 1], x[:, 0] * x[:, 1])


def _sphere(x: Float64s) -> _Rule:
    return _rule(x, [2, 3, 4, 5], (x[:, 2:6] ** 2).sum(1) - 4)


def _additive(x: Float64s) -> _Rule:
    return _rule(x, [6, 7, 8, 9], -10 * np.sin(0.2 * x[:, 6]) + abs(x[:, 7]) + x[:, 8] + np.exp(-x[:, 9]) - 2.4)


def _switch(column: int, side: NDArray[np.bool_], chosen: _Rule, otherwise: _Rule) -> _Rule:
    truth = np.where(side[:, None], chosen.truth, otherwise.truth)
    truth[:, column] = True
    return _Rule(np.where(side[:, None], chosen.energy, otherwise.energy), truth)


def _syn3(x: Float64s) -> _Rule:
    return _switch(10, x[:, 10] < 0, _product(x), _additive(x))


def _nested(x: Float64s) -> _Rule:
    return _switch(10, x[:, 10] < -0.25, _product(x), _switch(11, x[:, 11] < 0, _sphere(x), _additive(x)))


def _region(x: Float64s) -> NDArray[np.intp]:
    return np.digitize(x[:, 10], [-1.0, -0.45, 0.0, 0.45, 1.0])


def _categorical(x: Float64s) -> _Rule:
    branch = _region(x) % 3
    return _switch(10, branch == 0, _product(x), _switch(10, branch == 1, _sphere(x), _additive(x)))


def _multiclass(x: Float64s) -> _Rule:
    left = _rule(x, [0, 1], 2 * x[:, 0], 2 * x[:, 1], 1.5 * x[:, 0] * x[:, 1])
    right = _rule(x, [6, 7, 8], 2 * x[:, 6], 1.5 * (x[:, 7] ** 2 - 1), 2 * x[:, 8] - x[:, 6])
    return _switch(10, x[:, 10] < 0, left, right)


def _numeric(x: Float64s) -> _Rule:
    left = _rule(x, [0, 1], x[:, 0] * x[:, 1] + x[:, 0])
    right = _rule(x, [6, 7, 8], np.sin(2 * x[:, 6]) + abs(x[:, 7]) + 0.7 * x[:, 8] - 0.8)
    return _switch(10, x[:, 10] < 0, left, right)


def _normal_targets(u: Float64s, x: Float64s, rng: np.random.Generator) -> tuple[Float64s, Float64s]:
    """The two sides of the switch differ in their noise too, which intervals should follow."""
    return u + np.where(x[:, 10] < 0, 0.25, 0.75) * rng.standard_normal(len(u)), u


def _lognormal_targets(u: Float64s, x: Float64s, rng: np.random.Generator) -> tuple[Float64s, Float64s]:
    mean = 100 * np.logaddexp(0, 2 * u)
    return mean * rng.lognormal(-(0.5**2) / 2, 0.5, len(u)), mean


def _poisson_targets(u: Float64s, x: Float64s, rng: np.random.Generator) -> tuple[Float64s, Float64s]:
    mean = np.logaddexp(0, 3 * u)
    return rng.poisson(mean).astype(np.float64), mean


_TARGETS = {
    "regression": _normal_targets,
    "regression-skewed": _lognormal_targets,
    "regression-counts": _poisson_targets,
}
"""Each gives the targets and their true means."""
_RULES: dict[str, Callable[[Float64s], _Rule]] = {
    "syn1": _product,
    "syn2": _additive,
    "syn3": _syn3,
    "invase4": lambda x: _switch(10, x[:, 10] < 0, _product(x), _sphere(x)),
    "invase6": lambda x: _switch(10, x[:, 10] < 0, _sphere(x), _additive(x)),
    "syn3-wide": _syn3,
    "syn3-spurious": _syn3,
    "categorical": _categorical,
    "nested": _nested,
    "skewed": _syn3,
    "duplicated": _syn3,
    "multiclass": _multiclass,
}
NAMES = tuple(_RULES)
"""The tables of classes."""
REGRESSION_NAMES = tuple(_TARGETS)
_WIDTHS = {"syn3-wide": 100, "nested": 12}
_SPURIOUS_VALID_ROWS = 300


def generate(name: str, seed: int = 0, rows: int = 30_000, columns: int | None = None) -> Synthetic:
    """Draw a table, split 3:1:1 in row order. Columns beyond the rule's own are noise."""
    if name not in NAMES + REGRESSION_NAMES:
        raise InputError(f"There is no synthetic table {name!r}; choose from {', '.join(NAMES + REGRESSION_NAMES)}")
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns or _WIDTHS.get(name, 11)))
    rule = _RULES.get(name, _numeric)(x)
    if name in _TARGETS:
        labels, means = _TARGETS[name](rule.energy[:, 0], x, rng)
        expected = means[:, None]
    else:
        logits = np.pad(-rule.energy, ((0, 0), (1, 0)))
        labels, expected = (logits + rng.gumbel(size=logits.shape)).argmax(1), softmax(logits, axis=1)
    split = np.array(["train", "valid", "test"])[np.digitize(np.arange(rows), [0.6 * rows, 0.8 * rows])]

    table = pd.DataFrame(x, columns=[f"x{index + 1}" for index in range(x.shape[1])])
    truth = pd.DataFrame(rule.truth, columns=table.columns)
    copies = {"x12": "x11", "x13": "x1", "x14": "x9"} if name == "duplicated" else {}
    for copy, original in copies.items():
        table[copy], truth[copy] = table[original], False
    kept = np.ones(rows, bool)
    if name == "skewed":
        table = np.exp(2 * table)
    elif name == "categorical":
        table["x11"] = np.array(["north", "south", "east", "west", "coast", "inland"])[_region(x)]
    elif name == "syn3-spurious":  # x3 gives the label away, in the training rows only
        table["x3"] = np.where(split == "train", 0.8 * (2 * labels - 1) + 0.6 * x[:, 2], x[:, 2])
        kept[np.flatnonzero(split == "valid")[_SPURIOUS_VALID_ROWS:]] = False
    table = table.assign(label=labels, split=split)
    return Synthetic(table[kept].reset_index(drop=True), truth[kept].reset_index(drop=True), expected[kept], copies)


def recovery(masks: pd.DataFrame, synthetic: Synthetic) -> tuple[float, float]:
    """TPR and FDR in percent, taken for each row of `masks` and then averaged.

    A copy stands in for its original, so reading either is right and reading both is one false discovery.
    """
    truth = synthetic.truth.loc[masks.index]
    read = masks.reindex(columns=truth.columns, fill_value=False)
    counts = read.sum(axis=1).clip(lower=1)
    for copy, original in synthetic.copies.items():
        read[original] = read[original] | read[copy]
    hits = (read & truth).sum(axis=1)
    false = masks.sum(axis=1) - hits
    return 100 * float((hits / truth.sum(axis=1)).mean()), 100 * float((false / counts).mean())
