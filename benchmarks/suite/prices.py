"""Price lists: three published ones, and columns dealt into priced groups for other tables."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.suite.tables import stored_file
from diwift_dist.seeds import derive_seed

PUBLISHED = ("heart_four_sites", "nhanes_diabetes_fasting", "thyroid_ann")
DEALT = ("adult", "hmeq", "pendigits", "spambase", "student_dropout", "ames_housing")
PRICED = PUBLISHED + DEALT
COST_SHARE = 1 / 3  # of what a whole row costs
_FEES = (1.0, 1.0, 2.0, 2.0, 3.0, 5.0)


@dataclass(frozen=True)
class Prices:
    """`table` has the form of a cost file, with a line for each column in the table's order.

    Masks are priced here and not by the package, so that no method keeps its own accounts.
    """

    table: pd.DataFrame

    @classmethod
    def unit(cls, columns: pd.Index) -> Self:
        """Each cell costs 1, so a cost is a count."""
        return cls(pd.DataFrame({"column": columns, "cost": 1.0, "group": None, "group_cost": np.nan}))

    @cached_property
    def cell_costs(self) -> NDArray[np.float64]:
        return self.table["cost"].to_numpy(float)

    @cached_property
    def groups(self) -> list[tuple[NDArray[np.intp], float]]:
        """Each group's column positions, and its fee."""
        return [(rows.index.to_numpy(), rows["group_cost"].max()) for _, rows in self.table.groupby("group")]

    @property
    def full(self) -> float:
        return self.of_columns(range(len(self.table)))

    def of_masks(self, masks: NDArray[np.bool_]) -> NDArray[np.float64]:
        """[rows, columns] -> [rows]."""
        return masks @ self.cell_costs + sum(fee * masks[:, members].any(1) for members, fee in self.groups)

    def of_columns(self, columns: range | list[int] | tuple[int, ...]) -> float:
        return float(self.of_masks(np.isin(np.arange(len(self.table)), columns)[None])[0])

    def bundles(self) -> list[tuple[int, ...]]:
        """What can be bought: the free columns of a group together, and every other column alone."""
        free = [tuple(members[self.cell_costs[members] == 0].tolist()) for members, _ in self.groups]
        alone = set(range(len(self.table))).difference(*free)
        return sorted([bundle for bundle in free if bundle] + [(column,) for column in alone])


def load(table: str, columns: pd.Index, split: int) -> Prices:
    """A table without published prices is dealt afresh for each split, into six groups that each cost one fee."""
    if table in PUBLISHED:
        listed = pd.read_csv(stored_file(table, ".costs.csv"), index_col="column")
        return Prices(listed.loc[columns].rename_axis("column").reset_index())
    group = np.random.default_rng(derive_seed(split, "groups", table)).permutation(len(columns)) % len(_FEES)
    names, fees = [f"source {number}" for number in group], np.take(_FEES, group)
    return Prices(pd.DataFrame({"column": columns, "cost": 0.0, "group": names, "group_cost": fees}))
