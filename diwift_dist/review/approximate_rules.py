"""Approximate rules for a selector that is a network: which rows read one set of columns.

Each is read off a shallow decision tree. Every tree is grown on the rows that the earlier rules left unmarked.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier

from diwift_dist.evaluation.schema import SurrogateCondition, SurrogateRules
from diwift_dist.tables.encoder import Encoder, is_special
from diwift_dist.tables.rows import Cells

DEPTH = 3
RULES = 3
TREE_CELLS = 50_000
STANDARDS = ((1, 0.05), (4, 0.3))
"""How many other rows a rule may mark for each member, and the least share of the group that it must mark.

The loose standard serves a group that is nowhere the majority, and only if the strict one gives no rule."""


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
) -> SurrogateRules:
    """Rules over these columns, any of which marks a row as a member, and how well they fit the rows."""
    if members.all():
        return {"rules": [[]], "precision": 1.0, "coverage": 1.0}
    for tolerance, smallest in STANDARDS:
        rules, marked = _cover(encoder, cells, columns, members, tolerance, smallest)
        precision = float(members[marked].mean()) if rules else 0.0
        if precision > max(members.mean(), 1 / (1 + tolerance)):
            return {"rules": rules, "precision": precision, "coverage": float(marked[members].mean())}
    return {"rules": [], "precision": None, "coverage": 0.0}


def _cover(
    encoder: Encoder, cells: Cells, columns: Sequence[int], members: NDArray[np.bool_], tolerance: int, smallest: float
) -> tuple[list[list[SurrogateCondition]], NDArray[np.bool_]]:
    rules: list[list[SurrogateCondition]] = []
    marked = np.zeros(len(members), bool)
    while columns and len(rules) < RULES and (members & ~marked).any():
        features = np.column_stack([_feature(encoder, at, cells[:, at], members, ~marked) for at in columns])
        rule = _best_rule(features[~marked], members[~marked], tolerance)
        if not rule or (members & ~marked & _holds(rule, features)).sum() < smallest * members.sum():
            break
        marked |= _holds(rule, features)
        rules.append(
            [_condition(encoder, columns[at], cells[:, columns[at]], features[:, at], rule[at]) for at in rule]
        )
    return rules, marked


def _holds(rule: Rule, features: Cells) -> NDArray[np.bool_]:
    return np.all([limits.holds(features[:, place]) for place, limits in rule.items()], axis=0)


def _best_rule(features: Cells, members: NDArray[np.bool_], tolerance: int) -> Rule | None:
    """The one that marks the most members, less the other rows that it marks."""
    fitted_on = slice(max(2000, TREE_CELLS // features.shape[1]))
    tree = DecisionTreeClassifier(max_depth=DEPTH, min_impurity_decrease=1e-4, random_state=0)
    worth = np.where(members, tolerance, -1)
    rules = filter(None, _rules(tree.fit(features[fitted_on], members[fitted_on], np.abs(worth[fitted_on])), 0, {}))
    return max(rules, key=lambda rule: worth[_holds(rule, features)].sum(), default=None)


def _feature(encoder: Encoder, column: int, cells: Cells, members: NDArray[np.bool_], left: NDArray[np.bool_]) -> Cells:
    """A category becomes its share of members among the rows left, so one split can take many levels."""
    if encoder.columns[column].ordered:
        return cells
    codes = np.nan_to_num(cells + 1).astype(int)
    return (np.bincount(codes, members & left) / np.maximum(np.bincount(codes, left), 1)).astype(np.float32)[codes]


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


def _condition(encoder: Encoder, column: int, cells: Cells, feature: Cells, limits: _Range) -> SurrogateCondition:
    """Such as {"column": "age", "relation": "is at most", "values": ["30"], "or_missing": False}."""
    holds = limits.holds(feature)
    gaps = np.isnan(cells)

    def condition(relation: str, values: Sequence[float], or_missing: bool = False) -> SurrogateCondition:
        texts = encoder.columns[column].texts(values)
        return {"column": encoder.names[column], "relation": relation, "values": texts, "or_missing": or_missing}

    if encoder.columns[column].categorical:
        inside, outside = np.unique(cells[holds]).tolist(), np.unique(cells[~holds]).tolist()
        return condition("is", inside) if len(inside) <= len(outside) else condition("is not", outside)
    present, or_missing = cells[holds & ~gaps], bool((holds & gaps).any())
    if not len(present):
        return condition("is missing", [])
    if (codes := np.unique(present[is_special(present)])).size:
        if is_special(present).all():
            return condition("is", codes.tolist(), or_missing)
        if present.max() < np.nanmax(cells) or codes[0] > np.nanmin(cells):
            named = " or ".join(encoder.columns[column].texts(codes[::-1]))
            return condition(f"is {named}, or is an ordinary value up to", [float(present.max())], or_missing)
    elif is_special(cells).any():
        return condition("is between", [float(present.min()), float(present.max())], or_missing)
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
