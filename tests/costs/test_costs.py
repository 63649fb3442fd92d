import re
from itertools import product

import numpy as np
import pandas as pd
import pytest

from diwift_dist.config import Settings
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.cost_table import cost_model, match_costs, read_costs, with_cost_rows
from diwift_dist.costs.limits import check_constraints
from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Column, Encoder

NAMES = ["age", "cholesterol", "glucose", "late_payments", "open_accounts"]
TEXT = """column,cost,group,group_cost
age,0,,
cholesterol,5.17,blood,2.10
glucose,3.10,blood,
late_payments,0,bureau,5
open_accounts,,bureau,5
"""
ENCODER = Encoder(
    (*(Column(name, "number") for name in NAMES[:4]), Column(NAMES[4], "category", ("few", "many"))),
    np.array([0, 1]),
    {"id": "it was dropped"},
)
SETS = np.array(list(product([False, True], repeat=5)))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "costs.csv").write_text(TEXT)
    return tmp_path / "costs.csv"


def selection(**settings):
    return Settings().updated({"selection": settings}).selection


def test_a_row_pays_for_each_cell_and_once_for_each_group(file):
    costs = match_costs(read_costs(file), NAMES)
    masks = np.array([[0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 1, 1], [0, 0, 1, 0, 1]], bool)
    assert costs.cost(masks).tolist() == [0, 0, 10.37, 5, 10.2]
    assert (costs.full_cost, costs.group_names) == (15.37, ("blood", "bureau"))


def test_without_costs_a_row_pays_its_number_of_columns():
    costs = cost_model(selection(), ENCODER)
    assert costs.cost(SETS).tolist() == SETS.sum(1).tolist()
    assert (costs.marginal(SETS) == 1).all()


def test_a_marginal_cost_is_the_cost_with_a_column_less_that_without(file):
    costs, one = match_costs(read_costs(file), NAMES), np.eye(5, dtype=bool)
    expected = costs.cost(SETS[:, None] | one) - costs.cost(SETS[:, None] & ~one)
    np.testing.assert_allclose(costs.marginal(SETS), expected, atol=1e-9)


def test_every_form_of_the_table_gives_the_same_costs(file):
    frame, expected = pd.read_csv(file), match_costs(read_costs(file), NAMES).key
    frame.to_parquet(file.with_suffix(".parquet"))
    frame.to_excel(file.with_suffix(".xlsx"), index=False)
    german = frame.rename(columns={"group_cost": "Group Cost"}).assign(note="x")
    german.to_csv(file.with_name("de.csv"), sep=";", decimal=",", index=False, encoding="utf-8-sig")
    rows = with_cost_rows(Settings().updated({"selection.costs": str(file)})).model_dump(mode="json")["selection"]
    files = [file.with_suffix(".parquet"), file.with_suffix(".xlsx"), file.with_name("de.csv")]
    for source in (frame, frame.to_dict("records"), selection(**rows).costs, *files):
        assert match_costs(read_costs(source), NAMES).key == expected
    assert CostModel.from_saved(match_costs(read_costs(file), NAMES).to_saved()).key == expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("3.10,blood,", "3.10, BLOOD\u200b,2.1"),
        (",,bureau", ",,Bureau "),
        (",,bureau", ",,bureau."),
        ("age,0,,", "Age ,0,-,-"),
        ("age,0,,", "age,0,NA,NA"),
        ("3.10,blood,", "3.10,blood,n/a"),
        ("group_cost", "GroupCost"),
    ],
)
def test_case_spacing_and_marks_for_an_empty_cell_change_no_cost(file, old, new):
    expected = match_costs(read_costs(file), NAMES).key
    file.write_text(TEXT.replace(old, new))
    assert match_costs(read_costs(file), NAMES).key == expected


@pytest.mark.parametrize("names", [("lab 1", "lab 2"), ("bureauA", "bureauB"), ("tier_i", "tier_ii"), ("#1", "#2")])
def test_groups_of_one_series_stay_apart(names):
    rows = [{"column": column, "group": name, "group_cost": 5} for column, name in zip("ab", names, strict=True)]
    assert match_costs(read_costs(rows), ["a", "b"]).full_cost == 10


def test_no_other_form_of_the_table_makes_a_price_of_an_error(file):
    frame = pd.read_csv(file).astype(object)
    frame.loc[1, "cost"] = "#N/A"  # which a workbook keeps as an error cell
    frame.to_excel(file.with_suffix(".xlsx"), index=False)
    file.write_text("column;cost\nage;1.234\n")
    for source, cause in [
        (file.with_suffix(".xlsx"), "'cholesterol' is '#N/A'"),
        (file, "'1.234', where the mark may be"),
        (frame[:1].assign(group="scan"), "'scan', of column 'age', has no group_cost"),
        ({"age": np.nan}, "'age' has no cost"),
        ({"age": True}, "not a number"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_costs(source)
    for cost, cause in ((True, "not true or false"), (np.nan, "finite number")):
        with pytest.raises(InputError, match=cause):
            selection(costs={"age": cost})


def test_a_star_prices_the_other_columns_and_an_unread_column_may_be_listed():
    prices = {"Late Payments": 4, "id": 9, "*": 0.5}
    for source in (read_costs(prices), prices):
        assert cost_model(selection(costs=source), ENCODER).column_cost.tolist() == [0.5, 0.5, 0.5, 4, 0.5]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("glucose", "glucoze", "'glucoze', but the table has no such column; did you mean 'glucose'"),
        ("age,0,,\n", "", "leave out 'age'"),
        ("5.17", "-5.17", "cost of 'cholesterol' is -5.17; a cost cannot be negative"),
        ("2.10", "-2", "group_cost of 'cholesterol' is -2"),
        ("5.17", "dear", "cost of 'cholesterol' is 'dear', not a number"),
        ("5.17", "inf", "cost of 'cholesterol' is 'inf'"),
        ("3.10,blood,", "3.10,blood,3", "Group 'blood' has two fees, 2.10 and 3"),
        ("age,0,,", "age,0,,2", "'age' has a group_cost, but names no group"),
        ("age,0,,", "age,,,", "'age' has no cost"),
        ("glucose", "age", "'age' more than once"),
        ("glucose", "", "names no column in its row 3"),
        ("column,", "name,", "needs the header"),
        *(
            ("5.17", text, f"cost of 'cholesterol' is '{re.escape(text)}', not a number")
            for text in ("#N/A", "#DIV/0!", "#WERT!", "Err:502", "NaN", "n/a", "-", "?", "unknown", "5%", "TRUE")
        ),
        ("2.10", "#REF!", "group_cost of 'cholesterol' is '#REF!'"),
        ("2.10", "n/a", "'blood', of column 'cholesterol', has no group_cost"),
        *(("3.10,blood", f"3.10,{text}", "a spreadsheet's error") for text in ("#N/A", "#NV", "#¡DIV/0!", "#ЗНАЧ!")),
        ("3.10,blood", "3.10,blod", "'blod', of column 'glucose', has no group_cost.*did you mean 'blood'"),
        (",,bureau", ",,buraeu", "'bureau' and 'buraeu' have the same fee and nearly the same name"),
        ("3.10,blood,", "3.10,BLOOD,3", "two fees"),
        ("age,0,,", "age,0,-,2", "'age' has a group_cost, but names no group"),
        ("glucose", "AGE", "more than once, as 'age', 'AGE'"),
        ("group_cost", "group_cots", "'group_cots'; did you mean 'group_cost'"),
        ("group_cost", "fee", "'fee' but no 'group_cost'"),
        (",cost", ",cots", "'cots'; did you mean 'cost'"),
        (",cost", ",unit price", "'unit price' but no 'cost'"),
        ("5.17,blood,2.10", "$5.17,blood,€2.10", "mixes the currencies"),
        ("5.17", "1e300", "a number up to"),
    ],
)
def test_a_bad_cost_file_is_refused_by_name(file, old, new, cause):
    file.write_text(TEXT.replace(old, new))
    with pytest.raises(InputError, match=cause):
        cost_model(selection(costs=str(file)), ENCODER)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"always": ["glucose"], "cost_cap": 5}, "cost_cap = 5 is below the 5.20 .* 'glucose'"),
        ({"always": ["glucose"], "max_cost": 5}, "max_cost = 5 is below"),
        ({"monotone": {"agee": 1}}, "'agee' cannot be monotone.*did you mean 'age'"),
        ({"monotone": {"open_accounts": -1}}, "'open_accounts' cannot be monotone: it holds categories"),
        ({"objective": "paper"}, "cannot obey costs"),
    ],
)
def test_a_limit_that_cannot_be_kept_is_refused_by_name(file, settings, cause):
    check_constraints(selection(costs=str(file), always=["glucose"], cost_cap=5.2, monotone={"age": 1}), ENCODER)
    with pytest.raises(InputError, match=cause):
        check_constraints(selection(costs=str(file), **settings), ENCODER)
