"""Models made of random parts, and rows that reach their every edge. Nothing is trained."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from diwift_dist import DIWIFTClassifier, DIWIFTRegressor
from diwift_dist.costs.cost_table import match_costs, read_costs
from diwift_dist.model import Model
from diwift_dist.model.boosted import MAX_LEAVES, NO_NODE, BoostedHead
from diwift_dist.model.features import FeatureKind, FeatureMap
from diwift_dist.model.head import Network
from diwift_dist.model.predictors import Blend, CompleteRowHead, NetworkHead
from diwift_dist.model.tree import LevelSplit, ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.tables.encoder import Column, Encoder
from diwift_dist.tasks.scaling import TargetScale

COLUMNS = (
    Column("age", "number", center=40.0, scale=12.5),
    Column("plan", "category", ("basic", "Plus", 'it\'s "pro"; --')),
    Column('net "income"', "number", center=31_000.0, scale=9_000.0),
    Column("branch", "category", tuple(str(number) for number in range(100, 400))),
    Column("joined", "date", center=19_900.0, scale=200.0, periods=(7 / 200,)),
    Column("debts", "number", center=0.1, scale=0.3),
    Column("owner", "category", ("false", "true")),
    Column("email", "category", ("ann@example.com", "bob@example.com")),  # never read
)
NAMES = [column.name for column in COLUMNS]
READABLE = len(COLUMNS) - 1
COSTS = pd.DataFrame(
    [("age", 0, None, None), ("debts", 0.1, "bureau", 5), ("branch", 0.2, "bureau", 5), ("*", 1.25, None, None)],
    columns=["column", "cost", "group", "group_cost"],
)
CLASSES = {"binary": np.array(["bad", "good"], object), "multiclass": np.array([1, 2, 3]), "regression": np.array([])}


def floats(values):
    return np.asarray(values, np.float32)


def rows(count, seed=0):
    """With missing cells, unseen categories, and values that tie with the thresholds of `tree`."""
    rng = np.random.default_rng(seed)
    values = [
        rng.integers(18, 70, count),
        rng.choice([*COLUMNS[1].levels, "PLUS", "unheard of"], count),
        rng.normal(31_000, 9_000, count).round(-3),
        rng.integers(95, 405, count),
        pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 400, count), "D"),
        rng.normal(0.1, 0.3, count).round(1),
        rng.random(count) < 0.5,
        rng.choice(COLUMNS[7].levels, count),
    ]
    frame = pd.DataFrame(dict(zip(NAMES, values, strict=True)), index=[f"r{row}" for row in range(count)])
    frame = frame.astype({"branch": "Int64", "owner": "boolean"})
    return frame.mask(rng.random(frame.shape) < 0.1)


def encoder(task="binary"):
    return Encoder(COLUMNS, CLASSES[task], target_scale=TargetScale(200.0, 30.0, 9.0) if task == "regression" else None)


def tree(rng, depth, cells):
    if not depth:
        return Tree.leaf(np.r_[rng.random(READABLE) < 0.3, False])
    column, missing_right = int(rng.integers(READABLE)), bool(rng.integers(2))
    if levels := len(COLUMNS[column].levels):
        split = LevelSplit(column, tuple(np.flatnonzero(rng.random(levels + 1) < 0.5).tolist()), missing_right)
    else:
        split = ThresholdSplit(column, float(rng.choice(cells[~np.isnan(cells[:, column]), column])), missing_right)
    return Tree.branch(split, *(tree(rng, depth - rng.integers(1, 1 + min(depth, 2)), cells) for _ in "lr"))


def features(rng):
    table = []
    for index, column in enumerate(COLUMNS[:READABLE]):
        table += [(index, FeatureKind.MISSING, 0, 0)]
        if column.kind == "category":
            table += [(index, FeatureKind.LEVEL, code, 0) for code in range(min(len(column.levels), 5) + 1)]
        else:
            table += [
                (index, FeatureKind.SHOWN, 0, 0),
                (index, FeatureKind.SMOOTH, 0, 0),
                (index, FeatureKind.RAMP, -0.2, 2.0),
            ]
            table += [(index, FeatureKind.WAVE, 1.0, 2 * np.pi / period) for period in column.periods]
    column, kind, a, b = map(np.array, zip(*table, strict=True))
    knots, scores = (floats(np.sort(rng.normal(size=(len(COLUMNS), 6)))[:, [0, 0, 1, 2, 3, 4, 5]]) for _ in "ks")
    return FeatureMap(column, kind, floats(a), floats(b), floats(0.4 * (kind == FeatureKind.RAMP)), knots, scores)


def network(rng, sizes, activation):
    layers = ((rng.normal(size=shape) / shape[0] ** 0.5, rng.normal(size=shape[1]) / 3) for shape in pairwise(sizes))
    return Network(tuple((floats(matrix), floats(bias)) for matrix, bias in layers), activation)


def model(task="binary", seed=0, depth=5, hidden=8):
    rng, coder = np.random.default_rng(seed), encoder(task)
    inputs, outputs = features(rng), coder.task.n_outputs
    networks = tuple(network(rng, (inputs.width, hidden, hidden, outputs), kind) for kind in ("silu", "relu"))
    predictor = Blend(
        (NetworkHead(inputs, networks, floats([1.5, 1])),), floats([1.1]), floats(rng.random(outputs) / 9)
    )
    selector = tree(rng, depth, coder.encode(rows(60)).cells)
    threshold = 0.45 if task == "binary" else None
    return Model(coder, selector, predictor, "routed", [], threshold, match_costs(read_costs(COSTS), NAMES))


def estimator(fitted):
    return (DIWIFTRegressor if fitted.task.name == "regression" else DIWIFTClassifier)._restore(fitted, None)


def boosted(rng, cells, outputs, rounds=6):
    """Thresholds are values that the inputs take, so that many rows tie with them."""
    table = [
        (0, FeatureKind.VALUE, -1, 1.5),
        (2, FeatureKind.VALUE, -9, 9),
        (3, FeatureKind.TABLE, 0, 0),
        (1, FeatureKind.TABLE, 0, 0),
    ]
    table += [
        (1, FeatureKind.LEVEL, 2, 0),
        (4, FeatureKind.WAVE, 1, 180),
        (5, FeatureKind.MISSING, 0, 0),
        (5, FeatureKind.SHOWN, 0, 0),
    ]
    column, kind, a, b = map(np.array, zip(*sorted(table), strict=True))
    no_knots, tables = floats(np.zeros((len(COLUMNS), 3))), floats(rng.normal(size=(1, 2, 250)))
    inputs = FeatureMap(column, kind, floats(a), floats(b), floats(0 * a), no_knots, no_knots, tables)
    shape = (outputs, rounds, MAX_LEAVES - 1)
    feature, children = np.full(shape, NO_NODE, np.int32), np.zeros((*shape, 2), np.int8)
    feature[:, 1:, :4] = rng.integers(inputs.width, size=(outputs, rounds - 1, 4))  # the first tree is one leaf
    children[:, 1:, :4] = [[1, 2], [~0, ~1], [~2, 3], [~3, ~4]]
    thresholds = inputs(cells)[rng.integers(len(cells), size=shape), feature]
    values = floats(rng.normal(size=(outputs, rounds, MAX_LEAVES)) / 3)
    return BoostedHead(inputs, feature, thresholds, rng.random(shape) < 0.5, children, values)


def with_every_part(plain, seed=0):
    """With a scorecard at the root, boosted trees, and a head for the rows that read every column."""
    rng, cells = np.random.default_rng(seed), plain.encoder.encode(rows(60)).cells
    conditions = (ThresholdSplit(0, 0.0), ThresholdSplit(0, 0.4, True), LevelSplit(1, (0, 2), True))
    everything = np.arange(len(COLUMNS)) < READABLE
    selector = Tree.branch(ScorecardSplit(conditions, (3, -1, 2), 3), plain.selector, Tree.leaf(everything))
    trees, more_trees = (boosted(rng, cells, plain.task.n_outputs) for _ in "pc")
    partial = replace(plain.predictor, heads=(*plain.predictor.heads, trees), weights=floats([0.6, 0.5]))
    head = CompleteRowHead(partial, replace(plain.predictor, heads=(more_trees,)), everything)
    return replace(plain, selector=selector, predictor=replace(plain.predictor, heads=(head,)))
