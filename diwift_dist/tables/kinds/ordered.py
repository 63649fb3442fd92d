"""What numbers and dates share: a cell is the parsed value, less a center and over a scale."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.tables.kinds.column import CONSTANT, EMPTY, LARGEST_CELL, Column, Sample
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.schema.conventions import advice, lenient
from diwift_dist.tables.schema.parsing import Values


class OrderedColumn(Column):
    ordered = True

    def scaled(self, sample: Sample, values: Values, bad: Masks) -> Column | None:
        """With the center and scale of its training values; None if it is set aside."""
        finite = np.sort(values[np.isfinite(values)])
        # A column with bad cells is kept, so that encoding refuses the first of them by row.
        kept = bad.any() or np.isinf(values).any() or self.name in sample.hints.varying
        if not kept and (not len(finite) or (len(finite) == len(values) and finite[0] == finite[-1])):
            sample.set_aside[self.name] = CONSTANT if len(finite) else EMPTY
            return None
        center, scale = _center_and_scale(finite[~np.isin(finite, list(self.special_lookup))])
        return replace(self, center=center, scale=scale, unit="")

    def encode(self, array: pa.Array, notation: Notation | None = None) -> tuple[NDArray, Masks]:
        values, bad = self.parse(array, notation or self.notation)
        bad = bad | np.isinf(values) | self._in_doubt(array, values, alone=notation is None)
        return self.with_special_values(self.standardised(values), bad, values)

    def with_special_values(self, cells: NDArray, bad: Masks, values: Values) -> tuple[NDArray, Masks]:
        """Standardised values as cells: a special value has its own and is never refused, and a refused one is NaN."""
        for value, cell in self.special_lookup.items():
            cells, bad = np.where(values == value, cell, cells), bad & ~(values == value)
        return np.where(bad, np.nan, cells), bad

    @cached_property
    def missing_values(self) -> Values:
        """The values of the codes that were declared to mean missing."""
        if not self.notation.missing:
            return np.zeros(0)
        notation = replace(self.notation, missing=(), zone=self.notation.zone or "UTC")
        values = self.parse(pa.array(self.notation.missing, pa.string()), notation)[0]
        return values[np.isfinite(values)]

    def _in_doubt(self, array: pa.Array, values: Values, alone: bool) -> Masks | bool:
        """The cells that parse, but may not mean what they seem to. alone: whether no other cells vouch for them."""
        return False

    def _quick_cell(self, value: object) -> float | None:
        if self.notation.format or (number := self._plain_value(value)) is None:
            return None
        if number in self.special_lookup:
            return self.special_lookup[number]
        return float(np.float32(max(-LARGEST_CELL, min(LARGEST_CELL, (number - self.center) / self.scale))))

    def _plain_value(self, value: object) -> float | None:
        """What `parse` would give for a value that needs no parsing, or else None."""
        raise NotImplementedError

    def why_refused(self, cell: pa.Array, python: bool) -> str:
        add = partial(advice, python)
        value, bad = self.parse(cell, lenient(self.notation))
        if not bad[0]:
            infinite = "is infinite; replace it with a number or leave the cell empty"
            return infinite if np.isinf(value[0]) else self._why_ambiguous(cell, add)
        if pattern := self.notation.format:
            return f"is not in the format {pattern!r}; name its own, as in {add('formats', '%d/%m/%Y', self.name)}"
        as_missing = f"if it means missing, add {add('missing', str(cell[0].as_py())[:60], self.name)}"
        return self._why_unreadable(cell, add, as_missing)

    def _why_unreadable(self, cell: pa.Array, add: Callable[..., str], as_missing: str) -> str:
        """For a cell that has no reading. add: words a setting as the user would give it."""
        raise NotImplementedError

    def _why_ambiguous(self, cell: pa.Array, add: Callable[..., str]) -> str:
        """For a cell that has more than one reading."""
        raise NotImplementedError

    def summary(self, cells: Cells) -> str:
        if not len(known := cells[cells >= -LARGEST_CELL]):
            return ""
        low, middle, high = map(self._brief, np.asarray(self.decode(np.quantile(known, [0, 0.5, 1], method="lower"))))
        return f"{low} to {high}, median {middle}"

    def _brief(self, value: Any) -> str:
        """A decoded value, for `summary`."""
        raise NotImplementedError


def _center_and_scale(ordered: Values) -> tuple[float, float]:
    """The median keeps float32's digits where the values are dense; clipping the tails keeps outliers from setting
    the scale. Both follow a change of units."""
    if not len(ordered):
        return 0.0, 1.0
    center, tail = ordered[len(ordered) // 2], len(ordered) // 200
    for kept in (ordered.clip(ordered[tail], ordered[-1 - tail]) if tail else ordered, ordered):
        if kept[0] < kept[-1]:
            size = max(abs(kept[0]), abs(kept[-1]))  # squares of huge values would overflow
            return float(center), float((kept / size).std() * size)
    return float(center), 1.0
