"""A model as one SELECT statement that runs unchanged in DuckDB and SQLite.

The user's names and levels appear only as quoted identifiers and quoted text, and never in comments.
"""

import logging
import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.export.sql_predictor import PredictorQuery, Query, TooLarge, identifier, number, text, total
from diwift_dist.model.export.values import (
    UnknownPart,
    as_scorecard,
    boundary,
    codes_going_right,
    missing_numbers,
    routing_tree,
    spellings,
)
from diwift_dist.model.tree import CellSplit, ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.text import quoted

log = logging.getLogger(__name__)

_LARGEST_LITERAL = 1e308
_LEAST_EXPONENT = "-700e0"  # keeps exp within the doubles


def to_sql(model: Model, names: Sequence[str], table: str, keep: Sequence[str], predicts: bool) -> str:
    """In the query's steps, x3 is the value of column 3 or its category's code, and k0 the first kept column."""
    tree = routing_tree(model)
    try:
        return _statement(model, tree, names, table, keep, predicts)
    except (TooLarge, UnknownPart) as error:
        statement = _statement(model, tree, names, table, keep, predicts=False)
        log.warning("%s, so the query gives each row's route and columns, and no prediction.", error)
        return statement


def _statement(model: Model, tree: Tree, names: Sequence[str], table: str, keep: Sequence[str], predicts: bool) -> str:
    columns, needed = model.encoder.columns, tree.needed if predicts else tree.routing
    kept = {f"k{at}": f"t.{identifier(name)}" for at, name in enumerate(keep)}
    values = {f"x{at}": _value(f"t.{identifier(names[at])}", columns[at]) for at in np.flatnonzero(needed).tolist()}
    query = Query(".".join(map(identifier, table.split("."))) + " AS t")
    query.step(
        "Each number, date in days since 1970, or category's code. NULL is missing.", kept | values | {"one": "1"}
    )
    query.carried = [*kept, *values]
    query.step("The routing tree.", {"route": _route(tree, columns, 0, "    ")})
    query.carried.append("route")

    outputs = _prediction(query, model) if predicts else {}
    reads = tree.reads[tree.is_leaf]
    outputs |= {"route": "route", "columns_used": _by_route([text("; ".join(compress(names, row))) for row in reads])}
    if model.costs is not None:
        outputs["cost"] = _by_route([number(cost) for cost in model.costs.cost(reads)])
    if taken := [name for name in keep if name.casefold() in map(str.casefold, outputs)]:
        raise InputError(f"--keep {quoted(taken)}: the query has a column of that name")
    return query.select(dict(zip(keep, kept, strict=True)) | outputs)


def _value(source: str, column: Column) -> str:
    spelled = f"CAST({source} AS TEXT)"
    if column.categorical:
        return _code(spelled, column)
    if column.temporal:
        return f"CASE WHEN {spelled} LIKE '____-__-__%' THEN {_days(spelled)} END"
    value = f"CAST({source} AS DOUBLE)"
    tests = [
        f"abs({value}) <= {number(_LARGEST_LITERAL)}",
        *(f"{value} <> {number(code)}" for code in missing_numbers(column)),
    ]
    # SQLite keeps a blank or a word in a column of numbers as text, and would take it for zero.
    digit = f"trim({spelled}, '0123456789') <> {spelled}"
    return f"CASE WHEN {digit} THEN CASE WHEN {' AND '.join(tests)} THEN {value} END END"


def _code(spelled: str, column: Column) -> str:
    """Engines agree on the lower case of ASCII alone, so other spellings are listed as they are."""
    codes = {
        key: "NULL" if math.isnan(code) else str(int(code))
        for key, code in spellings(column).items()
        if "\0" not in key
    }
    folded = {key: code for key, code in codes.items() if key.isascii() and key == key.lower().strip()}
    exact = {key: code for key, code in codes.items() if not key.isascii() or folded.get(key.lower().strip()) != code}
    expression = "0"
    for subject, branches in ((f"lower(trim(coalesce({spelled}, '')))", folded), (f"trim({spelled})", exact)):
        if branches:
            cases = " ".join(f"WHEN {text(key)} THEN {code}" for key, code in branches.items())
            expression = f"CASE {subject} {cases} ELSE {expression} END"
    return f"CASE WHEN {spelled} IS NOT NULL THEN {expression} END"


def _days(spelled: str) -> str:
    """From ISO text, by the Julian day number's formula, since the engines share no function for dates."""

    def part(start: int, length: int = 2) -> str:
        return f"CAST('0' || substr({spelled}, {start}, {length}) AS BIGINT)"

    def quotient(dividend: str, divisor: int) -> str:
        return f"(({dividend}) - ({dividend}) % {divisor}) / {divisor}"

    year, month = f"{part(1, 4)} + 4800 - CAST({part(6)} < 3 AS INTEGER)", f"({part(6)} + 9) % 12"
    leap_days = f"{quotient(year, 4)} - {quotient(year, 100)} + {quotient(year, 400)}"
    days = f"{part(9)} + {quotient(f'153 * ({month}) + 2', 5)} + 365 * ({year}) + {leap_days} - 2472633"
    return f"(({days}) * 86400 + {part(12)} * 3600 + {part(15)} * 60 + {part(18)}) / 86400e0"


def _route(tree: Tree, columns: Sequence[Column], node: int, indent: str) -> str:
    """Routes are numbered as in `rules`. A CASE follows the larger subtrees, as SQLite's parser nests only so deep."""
    if tree.splits[node] is None:
        return str(int(tree.is_leaf[: node + 1].sum()))
    lines, inner = ["CASE"], indent + "  "
    while (split := tree.splits[node]) is not None:
        card, (node, branch) = as_scorecard(split), tree.children[node].tolist()
        tests = [_condition(one, columns[one.column]) for one in card.conditions]
        points = [f"CASE WHEN {test} THEN {points} ELSE 0 END" for test, points in zip(tests, card.points, strict=True)]
        test = f"{total(points)} > {card.threshold}" if isinstance(split, ScorecardSplit) else tests[0]
        if _size(tree, branch) > _size(tree, node):
            node, branch, test = branch, node, f"({test}) IS NOT TRUE"
        lines.append(f"{inner}WHEN {test} THEN {_route(tree, columns, branch, inner)}")
    return "\n".join([*lines, f"{inner}ELSE {_route(tree, columns, node, inner)}", f"{indent}END"])


def _size(tree: Tree, node: int) -> int:
    return 1 if tree.is_leaf[node] else sum(_size(tree, child) for child in tree.children[node].tolist())


def _condition(condition: CellSplit, column: Column) -> str:
    """True where it goes right, and otherwise false or NULL."""
    value = f"x{condition.column}"
    if isinstance(condition, ThresholdSplit) and column.ordered:
        last_left = np.clip(boundary(column, condition.threshold), -_LARGEST_LITERAL, _LARGEST_LITERAL)
        test, lookup = f"{value} > {number(last_left)}", column.special_lookup.items()
        if special := " ".join(f"WHEN {number(code)} THEN {cell > condition.threshold}" for code, cell in lookup):
            test = f"CASE {value} {special} ELSE {test} END"
    else:
        test = f"{value} IN ({', '.join(map(str, codes_going_right(condition, column) or [-1]))})"
    return f"({test} OR {value} IS NULL)" if condition.missing_right else test


def _by_route(values: Sequence[str]) -> str:
    return (
        "CASE route" + "".join(f"\n    WHEN {route} THEN {value}" for route, value in enumerate(values, 1)) + "\n  END"
    )


def _prediction(query: Query, model: Model) -> dict[str, str]:
    raw = PredictorQuery(query, model).outputs()
    if (scale := model.encoder.target_scale) is not None:
        label = raw[0]
        for function in model.encoder.loss.link.inverse:
            label = f"{function}({label})"
        return {"prediction": f"{label} * {number(scale.scale)} + {number(scale.center)}"}
    logits = ["0e0", *raw] if len(raw) == 1 else raw
    best = (
        "CASE "
        + " ".join(
            f"WHEN {' AND '.join(f'{logit} >= {later}' for later in logits[code + 1 :])} THEN {logit}"
            for code, logit in enumerate(logits[:-1])
        )
        + f" ELSE {logits[-1]} END"
    )
    query.carried += raw
    query.step("The largest logit.", {"best": best})
    odds = {
        f"e{code}": f"exp(CASE WHEN {logit} - best > {_LEAST_EXPONENT} THEN {logit} - best ELSE {_LEAST_EXPONENT} END)"
        for code, logit in enumerate(logits)
    }
    query.step("Each class's odds against the likeliest.", odds)
    probabilities = [f"{name} / {total(list(odds))}" for name in odds]
    classes = model.encoder.to_json()["classes"]
    labels = [text(label) if isinstance(label, str) else str(label).upper() for label in classes]
    if model.threshold is None:
        decision = " ".join(f"WHEN {name} = 1 THEN {label}" for name, label in zip(odds, labels, strict=True))
    else:
        decision = f"WHEN {probabilities[1]} >= {number(model.threshold)} THEN {labels[1]} ELSE {labels[0]}"
    named = {f"p_{label}": value for label, value in zip(model.encoder.classes, probabilities, strict=True)}
    return {"prediction": f"CASE {decision} END"} | named
