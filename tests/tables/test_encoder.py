import json

import numpy as np
import pandas as pd
import pytest

from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import RARE, Encoder
from diwift_dist.tables.frames import dataset_from_frames
from tests.tables.samples import customers


def fit(frame):
    return dataset_from_frames(frame.drop(columns="label"), frame["label"]).encoder


@pytest.fixture(scope="module")
def encoder():
    return fit(customers())


def test_decoding_gives_the_values_back(encoder):
    frame = customers(seed=1).drop(columns="label")
    decoded = encoder.decode(encoder.encode(frame).cells)
    expected = frame.assign(joined=pd.to_datetime(frame["joined"]))
    pd.testing.assert_frame_equal(decoded, expected, check_dtype=False, check_exact=True)


def test_columns_are_aligned_by_name(encoder):
    frame = customers()
    shuffled = frame[frame.columns[::-1]].assign(extra=1).rename(columns={"age": " AGE "})
    np.testing.assert_array_equal(encoder.encode(shuffled).cells, encoder.encode(frame).cells)


def test_only_needed_columns_must_be_there(encoder):
    frame = customers().drop(columns="age")
    assert np.isnan(encoder.encode(frame, ["city"]).cells[:, 0]).all()
    with pytest.raises(InputError, match="needs the column 'age'"):
        encoder.encode(frame, ["age", "city"])


def test_a_new_category_is_counted_and_differs_from_missing(encoder):
    encoded = encoder.encode(pd.DataFrame({"city": ["Oslo", None, " KÖLN"]}), ["city"])
    assert encoded.unseen.sum(axis=1).tolist() == [1, 0, 0]
    assert encoder.decode(encoded.cells)["city"].fillna("").tolist() == [RARE, "", "Köln"]


@pytest.mark.parametrize(("value", "cause"), [("old", "'old' is not a number"), (np.inf, "'inf' is infinite")])
def test_a_bad_cell_matters_only_where_it_is_read(encoder, value, cause):
    frame = customers().astype({"age": object})
    clean = encoder.encode(frame).cells
    frame.loc[3, "age"] = value
    encoded = encoder.encode(frame)
    clean[3, 0] = np.nan
    np.testing.assert_array_equal(encoded.cells, clean)
    encoded.refuse_bad(~encoded.bad)
    with pytest.raises(InputError, match=f"Row 4, column 'age': {cause}"):
        encoded.refuse_bad(np.ones_like(encoded.bad))


@pytest.mark.parametrize("first", [0.5, "x", True, None, 10**30, pd.Timestamp("2020-01-01"), b"\xff", [1]])
def test_one_odd_object_leaves_its_neighbours_alone(first):
    encoder = fit(pd.DataFrame({"flag": [True, False] * 10, "size": [1, 0, 1, 2] * 5, "label": [0, 1] * 10}))
    plain = pd.DataFrame({"flag": [True, False, True], "size": [1, 0, 2]}, dtype=object)
    for row in (0, 2):
        odd = plain.copy()
        odd.iat[row, 0] = odd.iat[row, 1] = first
        others = np.arange(3) != row
        np.testing.assert_array_equal(encoder.encode(odd).cells[others], encoder.encode(plain).cells[others])


@pytest.mark.parametrize("labels", [["no", "yes"], [3, 7], [False, True], [0.0, 1.0], np.array(["a", "b"])])
def test_json_keeps_the_schema_and_the_labels_type(labels):
    frame = customers()
    y = np.tile(labels, 30)
    encoder = dataset_from_frames(frame.drop(columns="label"), y).encoder
    loaded = Encoder.from_json(json.loads(json.dumps(encoder.to_json(), allow_nan=False)))
    assert loaded.columns == encoder.columns
    assert loaded.classes.dtype == y.dtype
    np.testing.assert_array_equal(loaded.classes[loaded.encode_labels(y)], y)


def test_an_unknown_label_is_named(encoder):
    with pytest.raises(InputError, match="Row 2: the label 'maybe'"):
        encoder.encode_labels(["yes", "maybe"])


def test_translating_equals_encoding_afresh(encoder):
    frame = customers(seed=2)
    target = fit(frame.drop(columns="visits").assign(city=frame["city"].replace("Köln", "Oslo"), new=frame["age"] % 7))
    expected = target.encode(customers(), needed=()).cells
    np.testing.assert_array_equal(encoder.translate(encoder.encode(customers()).cells, target), expected)
    assert np.isnan(expected[:, target.names.index("new")]).all()
