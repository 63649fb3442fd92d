"""Dates, times and durations, as databases, statistics packages and spreadsheets export them."""

from dataclasses import replace
from datetime import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.times import parse_dates, parse_durations

SPELLINGS = {
    "2024-01-31": [
        "20240131", "31.01.24", "31. 1. 2024", "31-JAN-24", "31JAN2024", "31jan24", "Jan 31st, 2024", "2024-Jan-31",
        "Wednesday, January 31, 2024", "31. Januar 2024", "31 janv. 2024", "31 de enero de 2024", "2024年1月31日",
        "2024. 1. 31.", "1/31/2024 12:00:00 AM", "2024-01-30 24:00", "20240131.0",
    ],
    "2024-01-31 13:45:00": [
        "2024-01-31T13:45", "2024-01-31 13:45:00.0000000", "2024-01-31-13.45.00.000000", "20240131134500",
        "202401311345", "20240131T134500Z", "31JAN2024:13:45:00", "31jan2024 13:45:00", "Jan 31 2024  1:45PM",
        "Jan 31 2024  1:45:00:000PM", "31-JAN-24 01.45.00.000000 PM", "Wed Jan 31 13:45:00 2024", "31.01.24, 13:45",
        "Wed Jan 31 08:45:00 EST 2024", "Wed, 31 Jan 2024 13:45:00 GMT", "31/Jan/2024:14:45:00 +0100",
        "2024-01-31 14:45:00+01", "2024-01-31 13:45:00 UTC", "2024-01-31 05:45:00.000 -0800", "2024-01-31T19:15+05:30",
        "2024-01-31T14:45+01:00[Europe/Paris]", "Wed Jan 31 2024 14:45:00 GMT+0100 (Central European Standard Time)",
        "2024-01-31 13:45:00 +0000 UTC", "January 31, 2024 at 1:45 p.m.", "2024-01-31 13:45:00,000",
    ],
    "2024-04-01": ["2024-04", "2024/04", "04/2024", "Apr 2024", "Apr-24", "2024m4", "2024Q2", "Q2 2024", "2024-W14"],
    "9999-12-31": ["9999-12-31", "99991231", "31.12.9999"],
}  # fmt: skip


def days(moment):
    return np.datetime64(moment, "us").astype(np.int64) / 1e6 / 86_400


@pytest.mark.parametrize("moment", SPELLINGS)
def test_exported_dates(moment):
    values, _ = parse_dates(pa.array(SPELLINGS[moment]), Notation())
    assert dict(zip(SPELLINGS[moment], values, strict=True)) == dict.fromkeys(SPELLINGS[moment], days(moment))


def test_what_is_no_date():
    cells = ["45322", "2024-01-15:13:45", "2024-01-31 13:45 XYZ", "31 Foo 2024", "1234-05", "13:45", "20241301"]
    assert parse_dates(pa.array(cells), Notation())[1].all()
    values, bad = parse_dates(pa.array(["0000-00-00", "00000000", "0", "NaT", "#NULL!"]), Notation())
    assert np.isnan(values).all()
    assert not bad.any()


@pytest.mark.parametrize(
    ("pattern", "cell", "moment"),
    [
        ("excel", 45322.5, "2024-01-31 12:00"),
        ("excel", "45322,5", "2024-01-31 12:00"),
        ("excel", "2024-01-31", "2024-01-31"),
        ("sas", 23406, "2024-01-31"),
        ("stata-ms", 23406 * 86_400_000, "2024-01-31"),
        (
            "spss",
            (pd.Timestamp("2024-01-31").toordinal() - pd.Timestamp("1582-10-14").toordinal()) * 86_400,
            "2024-01-31",
        ),
        ("unix", 1706708700, "2024-01-31 13:45"),
        ("unix", 0, "1970-01-01"),
        ("unix-ns", 1706708700 * 10**9, "2024-01-31 13:45"),
        ("%d%m%Y", 1022024, "2024-02-01"),
        ("%y-%m-%d", "24-01-31", "2024-01-31"),
        ("%y%m%d", "550315", "1955-03-15"),
        ("%Y-%j %H%M %z", "2024-031 1445 +0100", "2024-01-31 13:45"),
    ],
)
def test_declared_formats(pattern, cell, moment):
    assert parse_dates(pa.array([cell, None]), Notation(format=pattern, years=(1940, 2039)))[0][0] == days(moment)


def test_two_digit_years_follow_one_rule():
    cells = pa.array(["03/15/55", "15-Mar-55", "15.03.55"])
    assert (parse_dates(cells, Notation(years=(1940, 2005)))[0] == days("1955-03-15")).all()
    for years in ((2000, 2030), (1900, 2100)):  # no such year, and two of them
        assert parse_dates(cells, Notation(years=years))[1].all()


def test_time_zones():
    cells, noon = pa.array(["2024-07-01 12:00", "2024-07-01 12:00+02:00", "2024-07-01 12:00Z"]), days("2024-07-01T12")

    def hours(**how):
        return ((parse_dates(cells, Notation(**how))[0] - noon) * 24).round(6)

    np.testing.assert_array_equal(hours(zone="Asia/Tokyo"), [-9, -2, 0])
    np.testing.assert_array_equal(hours(zone=None), [np.nan, -2, 0])
    np.testing.assert_array_equal(hours(zone="Asia/Tokyo", wall_clock=True), [0, 7, 9])
    np.testing.assert_array_equal(hours(zone=None, wall_clock=True), [0, np.nan, 0])


DURATIONS = {
    93_784: ["1 days 02:03:04", "1 day, 2:03:04", "26:03:04", "P1DT2H3M4S", "1.02:03:04", "+01 02:03:04.000000",
             "1d 2h 3m 4s", "1 day 2 hours 3 mins 4 secs", "93784"],
    -3_600: ["-1 days +23:00:00", "-1 day, 23:00:00", "-01:00:00", "-PT1H", "PT-1H", "-0h60m"],
    -93_600: ["-1 days -02:00:00", "-1.02:00:00", "-1d2h"],
    49_500: ["13:45", "13:45:00", "1:45 PM", "01:45:00 pm", "13:45:00+01", "825 min", "13.75 hours", "13,75 h"],
    32 * 86_400: ["1 mon 2 days", "P1M2D", "32 days"],
}  # fmt: skip


@pytest.mark.parametrize("seconds", DURATIONS)
def test_exported_durations(seconds):
    values, _ = parse_durations(pa.array(DURATIONS[seconds]), Notation(format="duration"))
    assert dict(zip(DURATIONS[seconds], values, strict=True)) == dict.fromkeys(DURATIONS[seconds], seconds)


def test_durations_by_type_and_by_format():
    notation = Notation(format="duration")
    assert parse_durations(pa.array([time(13, 45)]), notation)[0] == 49_500
    assert parse_durations(pa.array([pd.Timedelta("1h")]), notation)[0] == 3_600
    assert parse_durations(pa.array(["4:13"]), replace(notation, format="%M:%S"))[0] == 253
    assert parse_durations(pa.array([45]), replace(notation, format="%H%M"))[0] == 2_700
    assert parse_durations(pa.array(["p", "3 kg", "12:75", "-"]), notation)[1].tolist() == [True, True, True, False]
