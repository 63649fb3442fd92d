import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.conventions import evidence
from diwift_dist.tables.schema.parsing import parse_numbers
from diwift_dist.tables.schema.times import parse_dates

UNSETTLED = Notation(None, None, None)
NUMBERS = {
    " 12 ": 12, "+3": 3, "1e-3": 0.001, ".5": 0.5, "0,5": 0.5, "0,125": 0.125, "1,234.5": 1234.5, "1.234,5": 1234.5,
    "1,234,567": 1234567, "1.234.567": 1234567, "12,34,567": 1234567, "1\u202f234,5": 1234.5, "1'234.5": 1234.5,
    "$5": 5, "-$5": -5, "5,5 €": 5.5, "(7)": -7, "7-": -7, "\u22127": -7, "12.5%": 0.125, "1,5E+03": 1500,
}  # fmt: skip


def test_numbers_with_one_reading_need_no_notation():
    values, bad = parse_numbers(pa.array(list(NUMBERS)), UNSETTLED)
    assert values.tolist() == list(NUMBERS.values())
    assert not bad.any()


def test_missing_is_not_bad():
    values, bad = parse_numbers(pa.array(["", " ", "NA", "?", "null", "-", None, "#N/A"]), Notation())
    assert np.isnan(values).all()
    assert not bad.any()


def test_other_text_is_bad():
    values, bad = parse_numbers(pa.array(["abc", "1.2.3", "1,23,4", "12 34", "0x1F", "1_000", "5kg"]), Notation())
    assert np.isnan(values).all()
    assert bad.all()


@pytest.mark.parametrize(
    ("notation", "expected"),
    [
        (Notation("decimal", "thousands"), [1.234, 1234]),
        (Notation("thousands", "decimal"), [1234, 1.234]),
        (UNSETTLED, [np.nan, np.nan]),
    ],
)
def test_the_notation_settles_two_readings(notation, expected):
    values, bad = parse_numbers(pa.array(["1.234", "1,234"]), notation)
    np.testing.assert_array_equal(values, expected)
    np.testing.assert_array_equal(bad, np.isnan(expected))


DATES = [
    "2024-03-25", "2024/3/25", "25/03/2024", "3/25/24", "25.03.2024", "25 Mar 2024", "25-Mar-24", "March 25, 2024",
    "2024-03-25T02:00:00+02:00", "3/25/2024 12:00 AM",
]  # fmt: skip


def test_dates_with_one_reading():
    days, _ = parse_dates(pa.array(DATES), UNSETTLED)
    assert days.tolist() == [(pd.Timestamp("2024-03-25") - pd.Timestamp(0)).days] * len(DATES)


def test_day_or_month_first_is_never_guessed():
    cell = pa.array(["01/02/1970"])
    assert parse_dates(cell, UNSETTLED)[1].all()
    assert parse_dates(cell, Notation(first="day"))[0] == 31
    assert parse_dates(cell, Notation(first="month"))[0] == 1


def test_impossible_dates_are_bad():
    assert parse_dates(pa.array(["2024-13-01", "2023-02-29", "13/13/2024", "2024", "may", "1.2.10"]), Notation())[
        1
    ].all()


@pytest.mark.parametrize(("parse", "pool"), [(parse_numbers, list(NUMBERS)), (parse_dates, DATES)])
def test_no_cell_changes_how_another_is_parsed(parse, pool):
    cells = [*pool, "1.234", "1,234", "01/02/2024", "", "junk", "inf", "nan", "0x1F", "1_0", "nan(1)", "9999-12-31"]
    cells.append("2024-03-25T00:00:00.123456789")
    values, bad = parse(pa.array(cells), Notation())
    alone = [parse(pa.array([cell]), Notation()) for cell in cells]
    np.testing.assert_array_equal(values, [value[0] for value, _ in alone])
    np.testing.assert_array_equal(bad, [flag[0] for _, flag in alone])


@pytest.mark.parametrize(
    ("cells", "found"),
    [
        (["1.234", "7"], set()),
        (["1.234", "0.125"], {"."}),
        (["1.234", "1.234.567"], {","}),
        (["1,234", "2,5"], {","}),
        (["01/02/2024", "13/02/2024"], {"day"}),
        (["01/02/2024", "02/13/2024"], {"month"}),
        (["red", "green", "blue", "1,2"], set()),
    ],
)
def test_evidence(cells, found):
    assert evidence(pa.array(cells)) == found
