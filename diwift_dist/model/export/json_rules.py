"""The routing tree as JSON, in the table's own units and category names."""

import json
import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from diwift_dist.model import Model
from diwift_dist.model.export.values import as_scorecard, boundary, codes_going_right, routing_tree
from diwift_dist.model.saved import Saved
from diwift_dist.model.tree import CellSplit, ScorecardSplit, ThresholdSplit

FORMAT_VERSION = 1


def to_json(model: Model, names: Sequence[str]) -> str:
    tree, columns = routing_tree(model), model.encoder.columns
    route_numbers = np.cumsum(tree.is_leaf).tolist()

    def condition(split: CellSplit) -> Saved:
        column, test = columns[split.column], {"column": names[split.column]}
        if isinstance(split, ThresholdSplit) and column.ordered:
            return test | {"above": boundary(column, split.threshold), "missing": split.missing_right}
        codes = codes_going_right(split, column)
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
            cost = float(model.cost_model.cost(reads))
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
        entry |= {"special_values": column.special_values} if column.special_values else {}
    rules = {"format": "diwift-rules", "format_version": FORMAT_VERSION, "columns": described, "tree": node(0)}
    return json.dumps(rules, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
