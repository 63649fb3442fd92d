"""New rows are read as training read them, from Python, one at a time and from a file."""

import json
import subprocess
import sys
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from typer.testing import CliRunner

from diwift_dist.cli import app
from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Column, Encoder, read_cells
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.text import as_array
from tests.model import built

ROWS = 200
RNG = np.random.default_rng(0)
TIMES = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 50 * 1440, ROWS), unit="min"))
TRAINING = pd.DataFrame(
    {
        "amount": RNG.uniform(100, 5000, ROWS).round(1),
        "rate": RNG.uniform(1, 9, ROWS).round(3),
        "share": [f"{share:.1f}%" for share in RNG.uniform(1, 30, ROWS)],
        "price": [f"${price:,}" for price in RNG.integers(1, 9000, ROWS)],
        "paid": TIMES.dt.tz_localize("Asia/Tokyo"),
        "seen": TIMES,
        "sent": TIMES.dt.strftime("%d/%m/%Y"),
        "born": pd.Timestamp("1945-01-01") + pd.to_timedelta(RNG.integers(0, 55 * 365, ROWS), unit="D"),
        "wait": TIMES - TIMES.min(),
        "owner": RNG.random(ROWS) < 0.5,
        "smoker": RNG.choice(["Y", "N"], ROWS),
        "zip": RNG.choice(["01234", "20095", "80331"], ROWS),
        "shop": pd.Categorical(1_300_000_000_000_000_001 + RNG.integers(0, 3, ROWS)),
        "city": RNG.choice(["Zürich", "Bern"], ROWS),
    }
)


@pytest.fixture(scope="module")
def encoder():
    fitted = dataset_from_frames(TRAINING, np.arange(ROWS) % 2).encoder
    loaded = Encoder.from_json(json.loads(json.dumps(fitted.to_json(), allow_nan=False)))
    assert loaded.columns == fitted.columns
    return loaded


@dataclass
class Reads:
    """A model that reads these columns in the first `rows` rows."""

    encoder: Encoder
    needed_columns: list
    rows: int = ROWS
    routing_columns = ()

    def masks(self, cells):
        return np.isin(self.encoder.names, self.needed_columns) & (np.arange(len(cells)) < self.rows)[:, None]


def read(encoder, name, values, rows=ROWS, **settings):
    model = Reads(encoder, [name], rows)
    encoded = read_cells(model, pd.DataFrame({name: values}), DataSettings(**settings))
    encoded.refuse_bad(model.masks(encoded.cells))
    return encoded.cells[:rows, encoder.names.index(name)].tolist()


@pytest.mark.parametrize(
    ("name", "usual", "others"),
    [
        ("amount", 2357.5, ["2357.5", "2,357.5", "2.357,5", "2 357,50", "$2,357.50", Decimal("2357.5000000000")]),
        ("amount", 2357, ["2,357", 2357.0, np.int16(2357), np.float32(2357)]),
        ("rate", 1.234, ["1.234", " 1.234", "1.234e0"]),
        ("share", "12.5%", [0.125, "12,5 %"]),
        ("price", "$1,234", [1234, "1,234", "USD 1234"]),
        ("paid", pd.Timestamp("2024-01-05 09:00", tz="Asia/Tokyo"), ["2024-01-05T00:00Z", "2024-01-05 09:00+09"]),
        ("seen", pd.Timestamp("2024-01-15"), ["2024-01-15", "1/15/24", 20240115, pd.Timestamp("2024-01-15").date()]),
        ("sent", "02/01/2024", ["2024-01-02", "2 Jan 24"]),
        ("born", "1955-03-15", ["03/15/55", "15-Mar-55"]),
        ("wait", pd.Timedelta("26h"), ["1 days 02:00:00", "26:00", "P1DT2H", 93_600]),
        ("owner", True, ["TRUE", "t", 1, 1.0, -1, "Yes", "WAHR"]),
        ("smoker", "N", [False, "no", 0, "F"]),
        ("zip", "01234", [1234, 1234.0, "1234.0", '="01234"', Decimal("1234.0000000000")]),
        ("shop", 1_300_000_000_000_000_002, ["1300000000000000002"]),
        ("city", "Zürich", ["ZÜRICH ", "Zu\u0308rich"]),
    ],
)
def test_another_spelling_gives_the_same_cell(encoder, name, usual, others):
    column, (expected,) = encoder.columns[encoder.names.index(name)], read(encoder, name, [usual])
    assert expected != 0
    assert read(encoder, name, pd.Series(others, dtype=object)) == [expected] * len(others)
    for value in (usual, *others):
        assert read(encoder, name, [value]) == [column.encode_one(value)] == [expected]


@pytest.mark.parametrize(
    ("name", "value", "cause", "settings", "same"),
    [
        ("amount", "2.357", "decimal=','", {"decimal": ","}, 2357),
        ("amount", "12%", "another unit", None, None),
        ("amount", "n.d.", r"missing=\{'amount': \['n.d.'\]\}", None, None),
        ("share", 12.5, "another unit.*with %", None, None),
        ("price", "€12", r"another unit.*with \$", None, None),
        ("paid", "2024-01-05 09:00", "no time zone.*timezone=", {"timezone": "Asia/Tokyo"}, "2024-01-05T00:00Z"),
        ("seen", "2024-01-05 00:00-09:00", "a time zone.*timezone=", {"timezone": "Asia/Tokyo"}, "2024-01-05 18:00"),
        ("seen", 45306, "serial number.*formats=", {"formats": {"seen": "excel"}}, "2024-01-15"),
        (
            "seen",
            "15/01/31",
            "century.*first_year=",
            {"formats": {"seen": "%y/%m/%d"}, "first_year": 2000},
            "2015-01-31",
        ),
        ("born", "01/02/1960", "date_order='day'", {"date_order": "month"}, "1960-01-02"),
        ("shop", 1.3e18, "lost digits", None, None),
        ("shop", "1.3E+18", "lost digits", None, None),
    ],
)
def test_a_doubtful_spelling_is_refused_with_the_remedy(encoder, name, value, cause, settings, same):
    encoder = replace(encoder, columns=[c for c in encoder.columns if c.name == name])
    if name == "born":  # a frame's other columns had shown the day first
        encoder = replace(
            encoder, columns=[replace(c, notation=replace(c.notation, first=None)) for c in encoder.columns]
        )
    with pytest.raises(InputError, match=f"Row 1, column '{name}': '.+' .*{cause}"):
        read(encoder, name, [value])
    with pytest.raises(InputError, match=f"Column '{name}': '.+' .*{cause}"):
        encoder.columns[0].encode_one(value)
    if settings:
        assert read(encoder, name, [value], **settings) == read(encoder, name, [same])


def test_cells_that_are_read_settle_an_open_spelling(encoder):
    assert read(encoder, "amount", ["2.357", "3.995,4"]) == read(encoder, "amount", [2357, 3995.4])
    assert read(encoder, "amount", ["2.357", "3995.4"]) == read(encoder, "amount", [2.357, 3995.4])
    assert read(encoder, "rate", ["1,234", "2,5"]) == read(encoder, "rate", [1.234, 2.5])


@pytest.mark.parametrize(("name", "cells"), [("rate", ["1.234", "2,5"]), ("sent", ["02/01/2024", "01/15/2024"])])
def test_no_cell_changes_the_value_of_another(encoder, name, cells):
    assert read(encoder, name, cells, rows=1) == read(encoder, name, cells[:1])
    with pytest.raises(InputError, match=f"Row 1, column '{name}': '{cells[0]}' could have"):
        read(encoder, name, cells)


def test_a_cell_that_is_not_read_settles_nothing(encoder):
    with pytest.raises(InputError, match="could have a decimal mark"):
        read(encoder, "amount", ["2.357", "3.995,4"], rows=1)


def test_a_model_of_the_first_format_follows_the_cells_that_it_reads():
    released = Encoder((Column("rate", "number"),), np.array([0, 1]))
    assert read(released, "rate", ["1.234", "2,5"]) == [1234, 2.5]
    assert list(released.to_json()["columns"][0]) == [
        "name",
        "kind",
        "levels",
        "center",
        "scale",
        "periods",
        "notation",
    ]


def test_one_cell_agrees_with_a_batch(encoder):
    odd = [None, np.nan, pd.NA, "", "NA", True, 0, -0.0, 1e299, 1e308, np.inf, 2**63, 10**400, 0.1, "x", b"x", [1]]
    odd += [
        pd.NaT,
        np.True_,
        np.int8(7),
        1234.0,
        np.float32(0.1),
        1.3e18,
        -99.0,
        "YES",
        "?",
        "N/A",
        "new-level 2",
        "77",
    ]
    odd += [date(1931, 2, 3), pd.Timestamp("2024-02-29 10:11:12.000013"), "2024-02-29T10:11", "2023-02-29"]
    for column in encoder.declared(DataSettings(missing={"rate": [0, "-99,0"]})).columns:
        for value in (*odd, *TRAINING[column.name][:3]):
            cells, bad = column.encode(as_array(pd.Series([value], dtype=object)))
            if bad[0]:
                with pytest.raises(InputError, match=column.name):
                    column.encode_one(value)
            else:
                np.testing.assert_equal(column.encode_one(value), float(np.float32(cells[0])) + 0, (column.name, value))


def test_a_gap_leaves_long_codes_whole(encoder):
    codes = TRAINING["shop"][:5].tolist()
    model = Reads(encoder, ["shop"])
    cells = read_cells(model, pa.table({"shop": [*codes, None]})).cells[:5, encoder.names.index("shop")]
    assert cells.tolist() == read(encoder, "shop", codes)


def test_python_and_the_command_line_take_the_same_declarations(tmp_path, caplog):
    model, rows = built.estimator(built.model()), built.rows(40)
    expected = model.predict_proba(rows)
    serials = (rows["joined"] - pd.Timestamp("1899-12-30")).dt.days
    exported = rows.assign(age=rows["age"].fillna(-999), joined=serials)
    model.save(tmp_path / "model")
    exported.to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(InputError, match=r"formats=\{'joined': 'excel'\}"):
        model.predict_proba(exported)
    model.set_params(formats={"joined": "excel"}, missing=-999)
    np.testing.assert_array_equal(model.predict_proba(exported), expected)
    assert "in 'plan', such as 'unheard of'" in caplog.text
    one_by_one = [list(model.predict_one(row).probabilities.values()) for row in exported.to_dict("records")]
    np.testing.assert_allclose(one_by_one, expected, atol=1e-6)

    command = [
        "predict",
        *(str(tmp_path / name) for name in ("model", "new.csv")),
        "--out",
        str(tmp_path / "p.parquet"),
    ]
    assert "--format joined=excel" in str(CliRunner().invoke(app, command).exception)
    CliRunner().invoke(app, [*command, "--format", "joined=excel", "--missing", "-999"], catch_exceptions=False)
    np.testing.assert_array_equal(pd.read_parquet(tmp_path / "p.parquet")[["p_bad", "p_good"]], expected)


@pytest.mark.slow
def test_scoring_from_python_imports_no_file_reader():
    script = (
        "import sys; from tests.model import built; built.estimator(built.model()).predict(built.rows(5)); "
        "print(*{'torch', 'xopen', 'openpyxl', 'deltalake'} & set(sys.modules))"
    )
    assert not subprocess.check_output([sys.executable, "-c", script], text=True, cwd=Path(__file__).parents[2]).split()
