import numpy as np
import pandas as pd
import pytest

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Encoder, is_special
from diwift_dist.tables.frames import dataset_from_frames
from diwift_dist.tables.ingest.shortlist import data_to_ingest
from diwift_dist.tables.kinds.number import evident_codes
from tests.flow_support import diwift

RNG = np.random.default_rng(0)
MONTHS, AMOUNTS = RNG.integers(0, 80, 1000), RNG.lognormal(9, 1, 1000).round(2)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (MONTHS, [-9, -8, -7]),
        (MONTHS, [-1]),
        (MONTHS, [-9, -1]),
        (MONTHS, [99]),
        (MONTHS, [-999, 998, 999, 9999]),
        (AMOUNTS, [-3, -2, -1]),
        (AMOUNTS, [9_999_997, 9_999_998, 9_999_999]),
        (-MONTHS * 100, [365_243]),
        (RNG.normal(size=1000), [-999]),
        (RNG.normal(25, 4, 1000).round(1), [99.9]),
        (RNG.poisson(1, 1000), [-1]),
        (RNG.poisson(1, 1000), [96, 98]),
        (RNG.integers(1, 6, 1000), [9]),
        (RNG.integers(300, 851, 1000), [0]),
        (RNG.integers(0, 2, 1000), [-9]),
    ],
)
def test_repeated_values_that_stand_apart_are_codes(values, codes):
    assert evident_codes(values.astype(float)) == ()
    assert evident_codes(np.r_[values, np.repeat(codes, 20), np.nan]) == tuple(codes)


@pytest.mark.parametrize(
    "values",
    [
        RNG.integers(-2, 3, 1000),
        RNG.integers(-1, 2, 1000),
        RNG.integers(-5, 40, 1000),
        RNG.integers(0, 100, 1000),
        RNG.normal(12, 5, 3000).round(),
        RNG.normal(size=1000).clip(-1),
        RNG.choice([-10, 0, 10, 20, 30], 1000),
        RNG.choice([12, 24, 36, 96], 1000),
        RNG.choice([49, 99, 149, 199, 999], 1000),
        RNG.choice([1, 2, 3, 7, 14, 30, 365], 1000),
        np.r_[RNG.integers(1500, 2500, 50), np.zeros(600)],
        np.r_[AMOUNTS, np.zeros(300), -512, -20, 4e7],
        (RNG.pareto(1, 5000) * 3).round(),
    ],
)
def test_scales_tails_and_caps_hold_no_codes(values):
    assert evident_codes(values.astype(float)) == ()


def ingested(values, **changes):
    settings = Settings().updated({key.replace("__", "."): value for key, value in changes.items()})
    return dataset_from_frames(
        pd.DataFrame({"m": values}), np.arange(len(values)) % 2, settings=data_to_ingest(settings)
    )


CODED = np.r_[MONTHS, np.repeat([-9, -8, 9_999_999], 30)]


def test_codes_are_looked_for_under_a_direction_unless_they_are_declared():
    def found(**changes):
        data = ingested(CODED, **changes)
        return data.encoder.columns[0].special_values, [notice for notice in data.notices if "direction" in notice]

    down = {"selection__monotone": {"m": -1}}
    codes, (notice,) = found(**down)
    assert codes == (-9, -8, 9_999_999)
    assert "-9, -8, 9999999. If they are quantities, add special_values={'m': []}" in notice
    assert found(**down, data__special_values={"m": []}) == ((), [])
    assert found(**down, data__missing={"m": [-9]})[0] == (-8, 9_999_999)
    assert found(data__special_values={"M": [-8, -9]}, data__missing={"m": [-9]}) == ((-8,), [])


@pytest.mark.parametrize(
    ("codes", "expected"), [([9_999_999], (9_999_999,)), ([-99, -1], (-99, -1)), ([-9], ()), ([99], ())]
)
def test_without_a_direction_only_codes_that_would_spoil_the_scale_are_special(codes, expected):
    assert ingested(np.r_[MONTHS, np.repeat(codes, 30)]).encoder.columns[0].special_values == expected


def test_a_special_value_has_one_cell_however_it_comes_and_reads_back_whole():
    values = np.r_[MONTHS, np.repeat([-9, 99.9, 9_999_999], 30)]
    encoder = ingested(values, data__special_values={"m": [9_999_999, 99.9, -9]}).encoder
    (column,), given = encoder.columns, pd.DataFrame({"m": [-9, 99.9, 9_999_999, -9.5, 3]})
    assert (20 < column.scale < 26, column.span) == (True, (0, 200))
    cells = encoder.encode(given).cells[:, 0]
    assert is_special(cells).tolist() == [True, True, True, False, False]
    assert column.texts(cells) == ["-9", "99.9", "9999999", "-9.5", "3"]
    for other in (given.astype(np.float32), given.astype(str)):
        assert encoder.encode(other).cells[:, 0].tolist() == cells.tolist()
        assert [column.encode_one(value) for value in other["m"].to_numpy()] == cells.tolist()
    assert Encoder.from_json(encoder.to_json()).columns == (column,)

    earlier = ingested(values, data__special_values={"m": [9_999_999]}).encoder
    assert encoder.translate(cells[:, None], earlier).tolist() == earlier.encode(given).cells.tolist()


def test_a_code_needs_no_percent_sign():
    encoder = ingested([f"{month}%" for month in MONTHS] + ["-9"] * 20, data__special_values={"m": [-9]}).encoder
    encoded = encoder.encode(pd.DataFrame({"m": ["-9", "-9%", "12"]}))
    assert is_special(encoded.cells[:, 0]).tolist() == [True, False, False]
    assert encoded.bad[:, 0].tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("special", "others", "message"),
    [
        ([-9], {}, "given by column"),
        ({"m": ["none"]}, {}, "valid number"),
        ({"m": [np.nan]}, {}, "data.special_values"),
        ({"other": [-9]}, {}, "other"),
        ({"m": [-9]}, {"data__categorical": ["m"]}, "two types"),
        ({"m": [-9]}, {"data__formats": {"m": "excel"}}, "two types"),
    ],
)
def test_what_cannot_be_special_values_is_refused(special, others, message):
    with pytest.raises(InputError, match=message):
        ingested(CODED, data__special_values=special, **others)


def test_the_flag_takes_a_list_and_inspect_shows_the_range_without_it(tmp_path):
    pd.DataFrame({"m": CODED, "y": np.arange(len(CODED)) % 2}).to_csv(tmp_path / "t.csv", index=False)
    flags = ["--special-values", "m=-9,-8", "--special-values", "m=9999999"]
    shown = " ".join(diwift("inspect", tmp_path / "t.csv", "--target", "y", *flags)[0].split())
    assert "0 to 79, median" in shown
    assert "(special values -9, -8, 9999999)" in shown
