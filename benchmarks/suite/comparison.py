"""Questions to the kept results. Methods are compared only on the tables and splits that both have."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from benchmarks.suite.runs import OURS

_PLACE = ["table", "split"]
_RATIOS = {"share": ("columns", "width"), "spent": ("cost", "limit")}


class Contender(NamedTuple):
    method: str
    setting: str
    label: str = ""


LIGHTGBM, CATBOOST = Contender("lightgbm_all", "none"), Contender("catboost", "none")
FIXED, CEGB = Contender("lightgbm_fixed", "budget"), Contender("cegb", "budget")
REFITTED = "refitted"  # the label of a peer that was trained again, on the training and validation rows together


def ours(setting: str, label: str = "") -> Contender:
    return Contender(OURS, setting, label)


class Kept:
    """`runs` has a row for each kept run, with its place and its figures."""

    def __init__(self, runs: pd.DataFrame) -> None:
        self.runs = runs.reindex(columns=runs.columns.union([*_PLACE, *Contender._fields], sort=False))

    def only(self, tables: Collection[str], splits: Collection[int] | None = None) -> "Kept":
        runs = self.runs[self.runs["table"].isin(tables)]
        return Kept(runs if splits is None else runs[runs["split"].isin(splits)])

    def comparable(self) -> "Kept":
        """Without the splits that only peers have, and the runs in which CEGB's search found no column to read."""
        runs = self.runs.reindex(columns=self.runs.columns.union(["columns"], sort=False))
        own = runs["method"] == OURS
        shared = runs["split"].isin(runs.loc[own, "split"]) | (not own.any())
        return Kept(runs[shared & ~((runs["method"] == CEGB.method) & (runs["columns"] == 0))])

    def beside(self, *contenders: Contender) -> "Kept":
        """On the splits of each table that any of these has, unless they have none at all."""
        if not (places := {place for one in contenders for place in self.values(one).index}):
            return self
        return Kept(self.runs.loc[[place in places for place in zip(*(self.runs[key] for key in _PLACE), strict=True)]])

    def splits(self, contender: Contender) -> pd.Series:
        """By table, how many are kept."""
        return self.values(contender).groupby("table").size()

    def values(self, contender: Contender, figure: str = "points") -> pd.Series:
        """By table and split. `share` is the percentage of cells read, and `spent` that of the limit."""
        if contender.label == REFITTED:
            return self.values(contender._replace(label=""), "refit_points" if figure == "points" else figure)
        if figure in _RATIOS:
            part, whole = (self.values(contender, name) for name in _RATIOS[figure])
            return (100 * part / whole).dropna()
        runs = self._by_contender[contender]
        return (runs[figure] if figure in runs else pd.Series(index=runs.index, name=figure, dtype=float)).dropna()

    @cached_property
    def _by_contender(self) -> dict[tuple, pd.DataFrame]:
        runs = self.runs.set_index(_PLACE)
        return defaultdict(runs[:0].copy, iter(runs.groupby(list(Contender._fields))))

    def means(self, contender: Contender, figure: str = "points") -> pd.Series:
        """By table, over its splits."""
        return self.values(contender, figure).groupby("table").mean()

    def gaps(self, contender: Contender, other: Contender, figure: str = "points") -> pd.Series:
        """`contender` less `other`, by table and split."""
        return (self.values(contender, figure) - self.values(other, figure)).dropna()

    def mean_gaps(self, contender: Contender, other: Contender, figure: str = "points") -> pd.Series:
        """By table, over the splits that both have."""
        return self.gaps(contender, other, figure).groupby("table").mean()
