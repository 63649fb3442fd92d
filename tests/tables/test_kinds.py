"""What every kind of column must do. A new kind needs an entry in EXAMPLES."""

import json
import pickle
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Column, Encoder
from diwift_dist.tables.kinds import KINDS, ColumnKind
from diwift_dist.tables.kinds.column import MISSING_TEXT, Hints
from diwift_dist.tables.kinds.inference import infer_schema


class Example(NamedTuple):
    texts: list[str]  # as the kind itself writes them; ascending, if it is ordered
    refused: object
    summary: str


EXAMPLES = {
    "number": Example(["-12.25", "0", "39", "4567"], "many", "-12.25 to 4567, median 0"),
    "date": Example(
        ["2020-02-22", "2020-03-01", "2021-07-18 13:45"], "soon", "2020-02-22 to 2021-07-18T13:45, median 2020-03-01"
    ),
    "category": Example(["north", "south", "west"], 2.0**60, "'north', 'south'"),
}


def inferred(texts):
    (column,) = infer_schema({"x": pa.array(texts)}, np.arange(len(texts)), Hints()).columns
    return column


def encoder_of(column):
    return Encoder((column,), np.arange(2))


def cells_of(column, values):
    encoded = encoder_of(column).encode(pd.DataFrame({"x": values}))
    encoded.refuse_bad()
    return encoded.cells[:, 0]


@pytest.fixture(params=EXAMPLES)
def kind(request):
    return request.param


@pytest.fixture
def texts(kind):
    return EXAMPLES[kind].texts


@pytest.fixture
def column(texts):
    return inferred(texts * 3)


def test_every_kind_is_named_and_has_an_example():
    assert set(KINDS) == set(get_args(ColumnKind)) == {*EXAMPLES, "exposure", "text"}  # both only ever declared


def test_a_kind_that_is_not_known_is_refused():
    with pytest.raises(InputError, match="'x' is of the kind 'colour'"):
        Column("x", "colour")


def test_it_is_inferred_from_its_own_text(kind, column):
    assert (column.kind, type(column)) == (kind, KINDS[kind])


def test_a_constant_column_is_set_aside(texts):
    with pytest.raises(InputError, match="it is constant"):
        inferred(texts[:1] * 5)


def test_cells_read_as_they_were_written(column, texts):
    assert column.texts(cells_of(column, [*texts, None])) == [*texts, MISSING_TEXT]


def test_decoded_values_give_their_cells_again(column, texts):
    cells = cells_of(column, [*texts, None])
    np.testing.assert_array_equal(cells_of(column, column.decode(cells)), cells)


def test_one_value_gets_the_cell_that_it_gets_in_a_table(column, texts):
    np.testing.assert_array_equal([*map(column.encode_one, [*texts, None])], cells_of(column, [*texts, None]))


def test_a_bad_value_is_refused_alike_alone_and_in_a_table(kind, column):
    with pytest.raises(InputError) as alone:
        column.encode_one(EXAMPLES[kind].refused)
    with pytest.raises(InputError) as in_table:
        cells_of(column, [EXAMPLES[kind].refused])
    assert str(in_table.value) == str(alone.value).replace("Column", "Row 1, column", 1)


def test_cells_are_either_in_order_or_codes_of_levels(column, texts):
    cells = cells_of(column, texts)
    assert column.ordered != column.categorical
    if column.categorical:
        assert [column.levels[int(cell) - 1] for cell in cells] == texts
    else:
        assert (np.diff(cells) > 0).all()
        for text, cell, value in zip(texts, cells, column.values(cells).tolist(), strict=True):
            shortest = next(each for each in column.roundings(value) if column.cell_of(each) == cell)
            assert column.value_text(shortest) == text


def test_translation_gives_the_cells_of_the_other_encoder(column, texts):
    other = inferred(texts * 2 + texts[-1:] * 9)
    assert other != column
    translated = encoder_of(column).translate(cells_of(column, [*texts, None])[:, None], encoder_of(other))
    np.testing.assert_array_equal(translated[:, 0], cells_of(other, [*texts, None]))


def test_it_sums_up_its_cells(kind, column, texts):
    assert column.summary(cells_of(column, [*texts, None])).startswith(EXAMPLES[kind].summary)


def test_it_survives_saving_and_pickling(column):
    assert Encoder.from_json(json.loads(json.dumps(encoder_of(column).to_json()))).columns == (column,)
    assert pickle.loads(pickle.dumps(column)) == column
