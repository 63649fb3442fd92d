"""The routing tree as JSON, in the table's own units and category names."""

import json
import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.export.program import answers_by_code, as_scorecard, routing_tree
from diwift_dist.model.saved import Saved
from diwift_dist.model.tree import CellSplit, ScorecardSplit, ThresholdSplit
from diwift_dist.tables.encoder import Column

FORMAT_VERSION = 1
_LARGEST_VALUE = float(np.finfo(np.float64).max)


def boundary(column: Column, threshold: float) -> float:
    """The largest double whose ordinary cell does not exceed the threshold, so that comparing with it splits alike.

    It is found by bisection over the doubles in their order, since no formula undoes the rounding to float32.
    """

    def double(rank: int) -> float:
        return float(np.copysign(np.int64(abs(rank)).view(np.float64), rank))

    def goes_left(value: float) -> bool:
        return bool(np.float32(column.standardised(np.array([value]))[0]) <= np.float32(threshold))

    if not goes_left(-_LARGEST_VALUE):
        return -_LARGEST_VALUE
    high = int(np.float64(np.inf).view(np.int64))
    low = 1 - high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if goes_left(double(middle)) else (low, middle)
    return double(low)


def to_json(model: Model, names: Sequence[str]) -> str:
    tree, columns = routing_tree(model), model.encoder.columns
    route_numbers = np.cumsum(tree.is_leaf).tolist()

    def condition(split: CellSplit) -> Saved:
        column, test = columns[split.column], {"column": names[split.column]}
        if column.scored:
            raise InputError(f"This model routes on {names[split.column]!r} as text, which cannot be exported")
        if isinstance(split, ThresholdSplit) and column.ordered:
            return test | {"above": boundary(column, split.threshold), "missing": split.missing_right}
        codes = np.flatnonzero(answers_by_code(split, column)[:-1]).tolist()
        levels = [column.levels[code - 1] for code in codes if code]
        return test | {"in": levels, "unseen": 0 in codes, "missing": split.missing_right}

    def terms_of(split: CellSplit, points: int) -> list[Saved]:
        """A special value that `above` puts on the wrong side has its points put right by a test on each side of it."""
        terms: list[Saved] = [{"points": points, "if": (test := condition(split))}]
        for value, cell in columns[split.column].special_lookup.items():
            assert isinstance(split, ThresholdSplit)
            if error := points * ((cell > split.threshold) - (value > test["above"])):
                sides = (error, math.nextafter(value, -math.inf)), (-error, value)
                terms += [{"points": worth, "if": test | {"above": edge, "missing": False}} for worth, edge in sides]
        return terms

    def node(index: int) -> Saved:
        if (split := tree.splits[index]) is None:
            reads = tree.reads[index]
            cost = float(model.calls.route_costs[route_numbers[index] - 1])
            return {"route": route_numbers[index], "read": list(compress(names, reads)), "cost": cost}
        card, (left, right) = as_scorecard(split), tree.children[index].tolist()
        terms = [term for pair in zip(card.conditions, card.points, strict=True) for term in terms_of(*pair)]
        plain = len(terms) == 1 and not isinstance(split, ScorecardSplit)
        test = terms[0]["if"] if plain else {"scorecard": terms, "above": card.threshold}
        return {"if": test, "then": node(right), "else": node(left)}

    described: list[Saved] = [
        {"name": name, "kind": column.kind} | ({"levels": column.levels} if column.categorical else {})
        for name, column in compress(zip(names, columns, strict=True), tree.needed)
    ]
    for entry, column in zip(described, compress(columns, tree.needed), strict=True):
        entry |= {"missing_codes": column.notation.missing} if column.notation.missing else {}
        entry |= {"format": column.notation.format} if column.notation.format else {}
        entry |= {"special_values": column.special_values} if column.special_values else {}
    rules = {"format": "diwift-rules", "format_version": FORMAT_VERSION, "columns": described, "tree": node(0)}
    return json.dumps(rules, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
