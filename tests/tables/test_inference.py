"""What training takes each column for, and what the user or the table can declare."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from diwift_dist.config import Settings
from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.kinds.column import Hints
from diwift_dist.tables.kinds.inference import infer_schema
from diwift_dist.tables.text import as_array
from tests.tables.samples import from_frame, read_back

ROWS = 300
RNG = np.random.default_rng(0)
TIMES = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(RNG.integers(0, 700 * 86_400, ROWS), unit="s"))
BIRTHS = pd.Series(pd.Timestamp("1945-01-01") + pd.to_timedelta(RNG.integers(0, 55 * 365, ROWS), unit="D"))
CODES, NOISE, Y = RNG.integers(1, 40, ROWS), RNG.normal(size=ROWS), np.tile([0, 1], ROWS // 2)
SECONDS = (TIMES - pd.Timestamp(0)).dt.total_seconds().astype(int)


def inferred(values, name="c", typed=False, others=NOISE, **settings):
    """The column, its values as they are read back, and the notices."""
    sample = {name: as_array(pd.Series(values)), "other": as_array(pd.Series(others))}
    schema = infer_schema(sample, np.arange(ROWS), Hints(DataSettings(tables=["t.csv"], **settings), typed=typed))
    column = next(column for column in schema.columns if column.name == name)
    cells, bad = column.encode(sample[name], column.notation)
    assert not bad.any()
    return column, pd.Series(column.decode(cells.astype(np.float32))), " ".join(schema.notices)


@pytest.mark.parametrize(
    ("values", "name", "unit"),
    [
        (TIMES.dt.strftime("%Y%m%d"), "c", "D"),
        (TIMES.dt.strftime("%Y%m%d").astype(int), "c", "D"),
        (TIMES.dt.strftime("%Y%m%d%H%M%S").astype(int), "c", "s"),
        (TIMES.dt.strftime("%Y%m").astype(int), "c", "M"),
        (TIMES.dt.strftime("%d.%m.%y"), "c", "D"),
        (TIMES.dt.strftime("%d%b%Y:%H:%M:%S").str.upper(), "c", "s"),
        (SECONDS, "created_at", "s"),
        (SECONDS // 86_400 * 86_400_000, "c", "D"),
    ],
)
def test_dates_are_found(values, name, unit):
    column, read, _ = inferred(values, name)
    assert column.kind == "date"
    assert (read - TIMES.to_numpy().astype(f"datetime64[{unit}]").astype("datetime64[s]")).abs().max().seconds <= 60


def test_quantities_are_not_taken_for_dates():
    for values in (RNG.integers(19_000_000, 21_000_000, ROWS), RNG.integers(190_000, 210_000, ROWS), SECONDS):
        assert inferred(values)[0].kind == "number"
    assert inferred(TIMES.dt.strftime("%Y%m%d").astype(int), numeric=["c"])[0].kind == "number"


def test_the_century_of_two_digit_years():
    for form in ("%d.%m.%y", "%d-%b-%y"):
        _, read, said = inferred(BIRTHS.dt.strftime(form))
        assert (read.dt.round("D") == BIRTHS).all()
        assert "read as 1945 to 1999" in said
    everyone = [f"15-Mar-{row % 100:02}" for row in range(ROWS)]
    with pytest.raises(InputError, match=r"'c' has two-digit years.*--first-year"):
        inferred(everyone)
    assert inferred(everyone, first_year=1925)[1].dt.year.agg(["min", "max"]).tolist() == [1925, 2024]


def test_a_year_that_comes_first_is_not_read_as_the_day():
    with pytest.raises(InputError, match=r"first or last.*--format c=%y-%m-%d"):
        inferred(TIMES.dt.strftime("%y-%m-%d"))
    assert (
        inferred(TIMES.dt.strftime("%y-%m-%d"), formats={"c": "%y-%m-%d"})[1].dt.round("D") == TIMES.dt.floor("D")
    ).all()


def test_durations_and_times_of_day_are_seconds():
    waits = TIMES - TIMES.min()
    for values in (waits, waits.astype(str), waits.map(pd.Timedelta.isoformat)):
        np.testing.assert_allclose(inferred(values)[1], waits.dt.total_seconds(), atol=10)
    for values in (TIMES.dt.time, TIMES.dt.strftime("%I:%M:%S %p")):
        column, read, _ = inferred(values)
        assert (read == SECONDS % 86_400).all()
        assert column.periods[0] * column.scale == pytest.approx(86_400)
    assert inferred(np.resize(["2d", "3d", "4d"], ROWS))[0].kind == "category"


@pytest.mark.parametrize(
    ("values", "settings", "advice"),
    [
        (SECONDS // 86_400 + 25_569, {"formats": {"c": "excel"}}, "--format c=excel"),
        (SECONDS, {"formats": {"c": "unix"}}, "--format c=unix"),
        (TIMES.dt.strftime("%d|%m|%Y %H:%M"), {"formats": {"c": "%d|%m|%Y %H:%M"}}, "--format"),
    ],
)
def test_what_may_be_dates_gets_a_notice_and_can_be_declared(values, settings, advice):
    sample = {"c": as_array(values), "other": as_array(NOISE)}
    assert advice in " ".join(infer_schema(sample, np.arange(ROWS), Hints(DataSettings(tables=["t"]))).notices)
    assert (inferred(values, **settings)[1] - TIMES).abs().max() <= pd.Timedelta("1D")


@pytest.mark.parametrize("code", [-999, 99_999_999, 999])
def test_a_code_for_missing_gets_a_notice_and_can_be_declared(code):
    values = np.where(Y, code, NOISE.round(1) + 50)
    assert f"--missing c={code}" in inferred(values)[2]
    for spelled in (values, values.astype(str)):
        for missing in ({"c": code}, [code]):
            _, read, said = inferred(spelled, missing=missing)
            assert read.isna().tolist() == (Y == 1).tolist()
            assert not said
    assert not inferred(np.r_[RNG.integers(0, 1000, ROWS - 1), 999])[2]


@pytest.mark.parametrize(
    ("values", "how"),
    [
        (np.where(np.arange(ROWS) % 50, (CODES + 400).astype(str), "E939"), {}),
        ([f"{code:05}" for code in CODES], {}),
        (CODES + 1_300_000_000_000_000_000, {}),
        ((CODES + 1_300_000_000_000_000_000).astype(str), {}),
        (CODES.astype(str), {"typed": True}),
        (CODES, {"name": "store_id"}),
        (np.resize(["7", "07", "007", "250", "250.0", "250.1", "250.10", "V1"], ROWS), {}),
    ],
)
def test_a_code_keeps_all_its_digits(values, how):
    column, read, _ = inferred(values, **how)
    assert column.kind == "category"
    repeated = pd.Series(values).duplicated(keep=False)
    assert (read == pd.Series(values).astype(str))[repeated].all()


def test_quantities_stored_as_text_are_numbers():
    assert inferred(np.where(Y, "?", CODES.astype(str)), typed=True)[0].kind == "number"
    assert inferred(CODES.astype(str), typed=True, others=NOISE.astype(str))[0].kind == "number"
    assert inferred([Decimal(int(code)) / 8 for code in CODES])[1].tolist() == (CODES / 8).tolist()


@pytest.mark.parametrize("values", [CODES, CODES / 2, np.resize(["NA", "a", "A", "?", "2024-01-31"], ROWS)])
def test_a_category_by_its_type_is_one(values):
    frame = pd.DataFrame({"c": pd.Categorical(values)})
    for table in (frame, pa.Table.from_pandas(frame)):
        column = dataset_from_frames(table, Y).encoder.columns[0]
        assert len(column.levels) >= len(set(values)) - 2 * (len(set(values)) > 9)
        assert not np.isnan(column.encode(as_array(values))[0]).any()


def test_na_can_be_a_region():
    regions, towns = np.resize(["NA", "EU", "APAC"], ROWS), np.resize(["NA", "Bonn", "Lyon"], ROWS)
    with_gaps = np.resize(["NA", "Bonn", ""], ROWS)
    as_in_r = np.where(Y, "NA", NOISE.astype(str))
    for values, how, kept in (
        (regions, {}, True),
        (with_gaps, {}, True),
        (towns, {"missing": {"c": ""}}, True),
        (towns, {}, False),
        (regions, {"others": as_in_r}, False),
        (regions, {"missing": {"c": "NA"}}, False),
    ):
        assert pd.notna(inferred(values, **how)[1][0]) == kept
    assert "'NA' is read as missing; to read it as a value, add --missing c=" in inferred(towns)[2]


def test_no_notice_quotes_a_value_that_may_be_personal():
    accounts = [f"ann{row}@example.com" if row % 4 == 0 else str(row * 7919) for row in range(ROWS)]
    schema = infer_schema({"c": pa.array(accounts), "other": pa.array(NOISE)}, np.arange(ROWS), Hints())
    assert schema.set_aside == {"c": "it mixes numbers with text"}
    assert "example.com" not in str(schema)


def test_declarations_reach_the_time_column_and_the_target(tmp_path):
    table = pd.DataFrame({"when": TIMES.dt.strftime("%d%m%Y"), "x": NOISE, "label": np.where(CODES == 1, -1, Y)})
    settings = {"time_column": "when", "formats": {"1": "%d%m%Y"}, "missing": {"label": -1}}
    found = read_back(from_frame(table, tmp_path, **settings))
    assert found.index.tolist() == np.flatnonzero(CODES != 1).tolist()
    assert TIMES[found.index[found["split"] == "train"]].max() < TIMES[found.index[found["split"] == "test"]].min()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"formats": {"x": "ddmmyy"}}, "a format is a pattern"),
        ({"formats": {"x": "%d/%m"}}, "needs its year"),
        ({"timezone": "Mars"}, "a time zone is a name"),
        ({"formats": {"z": "excel"}}, "formats names 'z'"),
        ({"missing": {"z": 1}}, "missing names 'z'"),
        ({"categorical": ["x"], "dates": ["x"]}, "two types"),
        ({"dates": ["x"]}, r"is not a date.*formats=\{'x': 'excel'\}"),
    ],
)
def test_a_wrong_declaration_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        dataset_from_frames(pd.DataFrame({"x": CODES}), Y, settings=Settings().updated({"data": settings}).data)
