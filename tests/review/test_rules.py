"""The rules are followed here as a person would: from their text alone, on the table's own values."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from diwift_dist.model.tree import LevelSplit, ThresholdSplit, Tree
from diwift_dist.review.rules import Levels, boundary_text, condition_text, routes, routes_taken, rules_text, scorecards
from diwift_dist.selection.round_thresholds import with_round_thresholds
from diwift_dist.tables.encoder import Column
from tests.model import built
from tests.review.trees import IS_MISSING, with_scorecards

QUOTED = r'"(?:[^"\\]|\\.)*"'


def holds(phrase, value):
    if pd.isna(value):
        return phrase.startswith(("is missing", "is anything"))
    phrase = phrase.removeprefix("is missing, or ").removeprefix("is present and ")
    if phrase in ("is missing", "is impossible", "is not missing", "is anything"):
        return phrase in ("is not missing", "is anything")
    if levels := re.findall(QUOTED, phrase):
        listed = str(value).lower() in [json.loads(level).lower() for level in levels]
        return listed != phrase.startswith(("is not", "is none"))
    bounds = [re.fullmatch(r"(?:is )?(>|<=|after|on or before) (.*)", part).groups() for part in phrase.split(" and ")]
    read = pd.Timestamp if isinstance(value, pd.Timestamp) else float
    return all((value > read(bound)) == (relation in (">", "after")) for relation, bound in bounds)


def meets(condition, values):
    assert condition.startswith("(") == (", or " in condition)
    condition = condition[1:-1] if condition.startswith("(") else condition
    name, phrase = re.fullmatch(rf"({QUOTED}|Score \d+|\S+) (.*)", condition).groups()
    return holds(phrase, values[json.loads(name) if name[0] == '"' else name])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("make", [built.model, with_scorecards])
def test_each_row_meets_the_rules_of_its_own_route_and_of_no_other(make, seed):
    model, X = make("binary", seed), built.rows(120)
    cells, listed, cards = model.encoder.encode(X).cells, routes(model), scorecards(model)
    masks = model.masks(cells)
    paid = model.calls.cost(cells, masks)
    for row, place, mask, cost in zip(X.to_dict("records"), routes_taken(model, cells), masks, paid, strict=True):
        for name, card in cards.items():
            row[name] = sum(points for at, entries in card.items() for text, points in entries if holds(text, row[at]))
        (met,) = [route for route in listed if all(meets(condition, row) for condition in route.conditions)]
        assert met.number == place + 1
        assert (met.columns, met.cost) == (X.columns[mask].tolist(), cost)


def test_the_text_gives_each_route_in_the_tables_own_terms():
    leaf = Tree.leaf(np.arange(8) == 5)
    ages = Tree.branch(ThresholdSplit(0, -0.8), leaf, Tree.branch(ThresholdSplit(0, 0.4), leaf, leaf))
    tree = Tree.branch(LevelSplit(1, (1,), True), ages, Tree.branch(ThresholdSplit(2, IS_MISSING, True), leaf, leaf))
    blocks = rules_text(replace(built.model(), selector=tree), [50, 30, 0, 10, 10], [0.8, 1, None, 1, 0], "rows").split(
        "\n\n"
    )
    assert blocks[1].splitlines() == [
        "Route 2: 30 of 100 rows (30.0%), cost 6.35, accuracy 100.0%",
        '  if   plan is present and is not "basic"',
        "  and  age > 30 and <= 45",
        "  read age, plan, debts",
    ]
    assert blocks[2].startswith("Route 3: 0 of 100 rows (0.0%), cost 6.35\n")
    assert blocks[4].splitlines()[1:3] == [
        '  if   (plan is missing, or is "basic")',
        r'  and  "net \"income\"" is missing',
    ]


@pytest.mark.parametrize(
    ("missing", "text"),
    [(True, '(job is missing, or is none of "a", "b")'), (False, 'job is present and is none of "a", "b"')],
)
def test_a_negated_condition_says_first_what_becomes_of_a_missing_cell(missing, text):
    assert condition_text("job", Levels(frozenset({0, 3}), missing), Column("job", "category", tuple("abc"))) == text


@pytest.mark.parametrize(
    ("center", "scale", "text"),
    [
        (600.3, 97.1, "847"),
        (1e9, 0.37, "1000000000.25"),
        (3e-9, 1e-9, "2.5e-09"),
        (5.1, 3.3, "0"),
        (4e6, 3e6, "1250000"),
    ],
)
def test_a_threshold_is_written_as_the_value_that_it_came_from(center, scale, text):
    column = Column("x", "number", center=center, scale=scale)
    assert boundary_text(column, np.float32(column.standardised(np.array([float(text)]))[0])) == text


@pytest.mark.parametrize(
    ("kind", "low", "high", "text"),
    [
        ("number", 27, 28, "27.5"),
        ("number", 26, 28, "27"),
        ("number", -1, 1.2, "0"),
        ("number", 0.4312, 0.4471, "0.44"),
        ("number", 91_250, 104_000, "98000"),
        ("date", 18_262, 18_263, "2020-01-01 12:00"),
        ("date", 18_262, 18_269.2, "2020-01-05"),
    ],
)
def test_a_threshold_moves_to_a_round_value_between_its_neighbours(kind, low, high, text):
    column, leaf = Column("x", kind, center=low + 11.37, scale=13.1), Tree.leaf(np.ones(1, bool))
    cells = column.standardised(np.array([[low], [high], [np.nan]])).astype(np.float32)
    tree = Tree.branch(ThresholdSplit(0, float(cells[0, 0])), leaf, leaf)
    assert boundary_text(column, with_round_thresholds(tree, [column], cells).splits[0].threshold) == text


@pytest.mark.parametrize("seed", range(4))
def test_round_thresholds_change_no_route_of_the_rows_that_they_were_set_by(seed):
    model = with_scorecards("binary", seed)
    cells = model.encoder.encode(built.rows(120)).cells
    cells = np.vstack([cells, np.nextafter(cells[:40], np.float32(np.inf))])  # gaps with no room in them
    rounded = with_round_thresholds(model.selector, model.encoder.columns, cells)
    assert rounded.splits != model.selector.splits
    assert np.array_equal(rounded.leaves(cells), model.selector.leaves(cells))
