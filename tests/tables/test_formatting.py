import pandas as pd
import pytest

from diwift_dist.tables.encoder import Column, Encoder
from diwift_dist.tables.formatting import MISSING, cell_texts


@pytest.mark.parametrize(
    ("column", "texts"),
    [
        (Column("x", "number", center=41.3, scale=12.7), ["39", "0", "-12.25", "1234567"]),
        (Column("x", "date", center=18_400, scale=200), ["2020-02-22", "2021-07-18 13:45"]),
        (Column("x", "category", ("north", "south")), ["south", "north"]),
    ],
)
def test_cells_read_as_they_were_written(column, texts):
    cells = Encoder((column,), []).encode(pd.DataFrame({"x": [*texts, None]})).cells
    assert cell_texts(column, cells[:, 0]) == [*texts, MISSING]
