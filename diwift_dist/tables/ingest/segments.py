"""The groups of rows that test metrics are reported by."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.amounts import plain
from diwift_dist.tables.encoder import RARE, Column
from diwift_dist.tables.kinds import KINDS
from diwift_dist.tables.kinds.column import MISSING_TEXT
from diwift_dist.tables.kinds.inference import kind_of
from diwift_dist.tables.limits import MAX_SEGMENTS
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import FEW_VALUES
from diwift_dist.tables.schema.times import format_dates
from diwift_dist.tables.text import distinct, keys_of


@dataclass(frozen=True)
class Segments:
    """A column's commonest values or, where it holds many numbers or dates, its fifths."""

    column: Column
    edges: tuple[float, ...] = ()

    @classmethod
    def fit(cls, name: str, array: pa.Array, notation: Notation) -> "Segments":
        kind = kind_of(array, notation)
        if KINDS[kind].ordered:
            values = KINDS[kind].parse(array, notation)[0]
            if len(np.unique(values := values[np.isfinite(values)])) > FEW_VALUES:
                edges = np.unique(np.quantile(values, [0.2, 0.4, 0.6, 0.8], method="lower"))
                return cls(Column(name, kind), tuple(edges.tolist()))
        text, index = distinct(array)
        counts = pc.value_counts(text.take(index).drop_null()).to_pylist()
        spellings = [entry["values"] for entry in sorted(counts, key=lambda entry: (-entry["counts"], entry["values"]))]
        levels: dict[str, str] = {}
        for key, spelling in zip(keys_of(pa.array(spellings, pa.string())).to_pylist(), spellings, strict=True):
            levels.setdefault(key, spelling)
        return cls(Column(name, "category", tuple(levels.values())[:MAX_SEGMENTS]))

    @property
    def names(self) -> list[str]:
        if not self.edges:
            return [RARE, *self.column.levels, MISSING_TEXT]
        dates = self.column.temporal
        edges = (
            list(format_dates(np.array(self.edges)).astype(str)) if dates else [plain(edge, 10) for edge in self.edges]
        )
        between = [f"over {low} to {high}" for low, high in pairwise(edges)]
        return [f"up to {edges[0]}", *between, f"over {edges[-1]}", MISSING_TEXT]

    def codes(self, array: pa.Array, notation: Notation) -> NDArray[np.int32]:
        if not self.edges:
            values = codes = self.column.encode(array, notation)[0]
        else:
            values = self.column.parse(array, notation)[0]
            codes = np.searchsorted(self.edges, values)
        return np.where(np.isnan(values), len(self.names) - 1, codes).astype(np.int32)
