"""The routing tree as JSON, in the table's own units and category names."""

import json
from collections.abc import Sequence
from itertools import compress

import numpy as np

from diwift_dist.model import Model
from diwift_dist.model.export.values import as_scorecard, boundary, codes_going_right, routing_tree, special_going_right
from diwift_dist.model.saved import Saved
from diwift_dist.model.splits import CellSplit, ScorecardSplit, ThresholdSplit

FORMAT_VERSION = 1


def to_json(model: Model, names: Sequence[str]) -> str:
    tree, columns = routing_tree(model), model.encoder.columns
    route_numbers = np.cumsum(tree.is_leaf).tolist()

    def condition(split: CellSplit) -> Saved:
        column, test = columns[split.column], {"column": names[split.column]}
        if isinstance(split, ThresholdSplit) and column.kind != "category":
            test |= {"special": special_going_right(split, column)} if column.special_values else {}
            return test | {"above": boundary(column, split.threshold), "missing": split.missing_right}
        codes = codes_going_right(split, column)
        levels = [column.levels[code - 1] for code in codes if code]
        return test | {"in": levels, "unseen": 0 in codes, "missing": split.missing_right}

    def node(index: int) -> Saved:
        if (split := tree.splits[index]) is None:
            reads = tree.reads[index]
            cost = float(model.cost_model.cost(reads))
            return {"route": route_numbers[index], "read": list(compress(names, reads)), "cost": cost}
        card, (left, right) = as_scorecard(split), tree.children[index].tolist()
        terms = [
            {"points": points, "if": condition(one)} for one, points in zip(card.conditions, card.points, strict=True)
        ]
        test = {"scorecard": terms, "above": card.threshold} if isinstance(split, ScorecardSplit) else terms[0]["if"]
        return {"if": test, "then": node(right), "else": node(left)}

    described = [
        {"name": name, "kind": column.kind} | ({"levels": column.levels} if column.kind == "category" else {})
        for name, column in compress(zip(names, columns, strict=True), tree.needed)
    ]
    for entry, column in zip(described, compress(columns, tree.needed), strict=True):
        entry |= {"missing_codes": column.notation.missing} if column.notation.missing else {}
        entry |= {"special_values": sorted(column.special_lookup)} if column.special_values else {}
    rules = {"format": "diwift-rules", "format_version": FORMAT_VERSION, "columns": described, "tree": node(0)}
    return json.dumps(rules, indent=1, ensure_ascii=False, allow_nan=False) + "\n"
