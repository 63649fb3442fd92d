"""A few readable rules that say which rows belong to a group, read off a shallow decision tree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from diwift_dist.evaluation.readable import cell_texts
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Cells

LEAVES = 8
DEPTH = 3
RULES = 3
SMALLEST_RULE = 0.05  # of the group
TREE_CELLS = 100_000


@dataclass(frozen=True)
class _Range:
    """The values above `low` and up to `high`, and perhaps the missing ones."""

    low: float = -np.inf
    high: float = np.inf
    missing: bool = True

    def holds(self, values: NDArray) -> NDArray[np.bool_]:
        return ((values > self.low) & (values <= self.high)) | (np.isnan(values) & self.missing)


Rule = dict[int, _Range]


def describe_group(
    encoder: Encoder, cells: Cells, columns: Sequence[int], members: NDArray[np.bool_]
) -> dict[str, Any]:
    """Rules over these columns, any of which marks a row as a member, and how well they fit the rows.

    `precision` is the share of the marked rows that are members; `coverage` the share of members that are marked.
    """
    if members.all():
        return {"rules": [[]], "precision": 1.0, "coverage": 1.0}
    if not columns:
        return {"rules": [], "precision": None, "coverage": 0.0}
    features = np.column_stack([_feature(encoder, column, cells[:, column], members) for column in columns])
    fitted_on = slice(max(2000, TREE_CELLS // len(columns)))
    tree = DecisionTreeClassifier(max_depth=DEPTH, max_leaf_nodes=LEAVES, min_impurity_decrease=1e-4, random_state=0)
    tree.fit(features[fitted_on], members[fitted_on])

    def marked(rule: Rule) -> NDArray[np.bool_]:
        return np.all([limits.holds(features[:, place]) for place, limits in rule.items()], axis=0)

    found = [rule for rule in _rules(tree, 0, {}) if rule]
    found.sort(key=lambda rule: -int(members[marked(rule)].sum()))
    rules = [rule for rule in found[:RULES] if members[marked(rule)].sum() >= SMALLEST_RULE * members.sum()]
    if not rules:
        return {"rules": [], "precision": None, "coverage": 0.0}
    inside = np.any([marked(rule) for rule in rules], axis=0)
    return {
        "rules": [
            [_condition(encoder, columns[at], cells[:, columns[at]], features[:, at], rule[at]) for at in rule]
            for rule in rules
        ],
        "precision": float(members[inside].mean()),
        "coverage": float(inside[members].mean()),
    }


def _feature(encoder: Encoder, column: int, cells: Cells, members: NDArray[np.bool_]) -> Cells:
    """A category becomes its share of members, so that one split can take any useful set of levels."""
    if encoder.columns[column].kind != "category":
        return cells
    codes = np.nan_to_num(cells + 1).astype(int)
    return (np.bincount(codes, members) / np.maximum(np.bincount(codes), 1)).astype(np.float32)[codes]


def _rules(model: DecisionTreeClassifier, node: int, rule: Rule) -> Iterator[Rule]:
    """The paths to the largest subtrees in which every leaf is mostly members."""
    tree = model.tree_
    if tree.children_left[node] < 0:
        if model.classes_[tree.value[node, 0].argmax()]:
            yield rule
        return
    feature, threshold = int(tree.feature[node]), float(tree.threshold[node])
    missing_left, limits = bool(tree.missing_go_to_left[node]), rule.get(feature, _Range())
    left = rule | {feature: replace(limits, high=min(threshold, limits.high), missing=limits.missing and missing_left)}
    right = rule | {feature: replace(limits, low=threshold, missing=limits.missing and not missing_left)}
    below = [*_rules(model, tree.children_left[node], left), *_rules(model, tree.children_right[node], right)]
    yield from [rule] if below == [left, right] else below


def _condition(encoder: Encoder, column: int, cells: Cells, feature: Cells, limits: _Range) -> dict[str, Any]:
    """Such as {"column": "age", "relation": "is at most", "values": ["30"], "or_missing": False}."""
    holds = limits.holds(feature)
    gaps = np.isnan(cells)

    def condition(relation: str, values: Sequence[float], or_missing: bool = False) -> dict[str, Any]:
        texts = cell_texts(encoder.columns[column], values)
        return {"column": encoder.names[column], "relation": relation, "values": texts, "or_missing": or_missing}

    if encoder.columns[column].kind == "category":
        inside, outside = np.unique(cells[holds]).tolist(), np.unique(cells[~holds]).tolist()
        return condition("is", inside) if len(inside) <= len(outside) else condition("is not", outside)
    present, or_missing = cells[holds & ~gaps], bool((holds & gaps).any())
    if not len(present):
        return condition("is missing", [])
    # Bounds are values that occur, not the tree's midpoints.
    low, high = float(present.min()), float(present.max())
    from_start, to_end = low == np.nanmin(cells), high == np.nanmax(cells)
    if from_start and to_end:
        return condition("is not missing", [])
    if low == high:
        return condition("is", [low], or_missing)
    if from_start:
        return condition("is at most", [high], or_missing)
    if to_end:
        return condition("is at least", [low], or_missing)
    return condition("is between", [low, high], or_missing)
