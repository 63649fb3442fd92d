"""The training rows that columns are inferred from, and what inference has to say about them.

Notices and reasons are saved with a run, so they quote no cell that could be one person's.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.conventions import advice

EMPTY = "it is empty"
CONSTANT = "it is constant"
IDENTIFIER = "it looks like a row id"
FREE_TEXT = "its values hardly repeat, like ids or free text"
ROWS_TO_JUDGE_IDS = 20


@dataclass(frozen=True)
class Hints:
    """What is known beyond the sampled rows."""

    data: DataSettings = field(default_factory=DataSettings)  # with every column under its exact name
    coded: Collection[str] = ()  # columns that the table itself types as categories
    varying: Collection[str] = ()  # columns that are not constant in the whole table
    notations: Mapping[str, Notation] = field(default_factory=dict)
    find_ids: bool = True
    typed: bool = False  # whether the table tells text from numbers, as Parquet and DataFrames do


@dataclass
class Sample:
    """arrays: the sampled cells, by column. positions: the sampled rows' places in the input."""

    arrays: Mapping[str, pa.Array]
    positions: NDArray[np.int64]
    hints: Hints
    set_aside: dict[str, str] = field(default_factory=dict)  # by name, the reason
    codes: list[str] = field(default_factory=list)  # the columns that look like numbers and are read as categories
    notices: list[str] = field(default_factory=list)

    def advice(self, setting: str, value: str | int, column: str | None = None) -> str:
        """A setting, its value and its column, as the user would write them."""
        return advice(not self.hints.data.tables, setting, value, column)
