"""The model's schema: how each of the user's values becomes one float32, in training and in new rows.

A new row's cell is first read on its own, as training read its column. Where that leaves a spelling such as 1.234
open, the cells that the model reads may settle it. Where those contradict a reading, the cell is refused. So no cell
changes another's value, and a cell that is not read has no effect at all.

Saved pickles name `Column` and `Encoder` in this module. What each kind of column does is in `tables.kinds`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.kinds.column import LARGEST_CELL, RARE, Column, is_special, ordinary
from diwift_dist.tables.kinds.inference import kind_of
from diwift_dist.tables.log_columns import Unfetched, blanked
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import UNFETCHED_CELL, Cells, Masks, is_unfetched
from diwift_dist.tables.schema.conventions import (
    UNSETTLED,
    Evidence,
    declared,
    evidence,
    merge_evidence,
    resolve_notation,
    shown_notations,
)
from diwift_dist.tables.schema.parsing import parse_numbers
from diwift_dist.tables.schema.target import NO_LABEL, label_codes
from diwift_dist.tables.text import (
    Table,
    as_array,
    as_text,
    column_at,
    is_text,
    locate,
    names_of,
    other_spellings,
    quoted,
)
from diwift_dist.tasks import Regression, Task, classification
from diwift_dist.tasks.numeric_losses import DEFAULT_LOSS, NumericLoss
from diwift_dist.tasks.scaling import TargetScale

__all__ = ["LARGEST_CELL", "RARE", "Column", "Encoded", "Encoder", "is_special", "ordinary", "refuse_absent"]

FORMAT_VERSION = 1
_BLANK = Column("", "number")


@dataclass(frozen=True)
class Encoded:
    """Some rows' cells, [rows, columns], and what there is to say about them."""

    cells: Cells
    bad: Masks  # refused; the cell is NaN
    unseen: Masks  # a category that training saw rarely or never; the cell is 0
    columns: tuple[Column, ...]
    arrays: Mapping[int, pa.Array]  # the values as they were given, by the column's position
    evidence: Evidence = field(default_factory=dict)  # what the cells that are read showed, if that was looked into
    unfetched: Masks | None = None  # in a log, the cells that its own column lists; each is `UNFETCHED_CELL`

    def refuse_bad(
        self, masks: Masks | bool = True, place: Callable[[int], str] | None = None, python: bool = False
    ) -> None:
        """Raise if a bad cell is in `masks`. `place` describes a row, given its position. With `python`, or with no
        `place`, the remedy is given as a parameter and not as a flag."""
        bad = self.bad & masks
        if bad.any():
            row, index = divmod(int(bad.argmax()), bad.shape[1])
            column, where = self.columns[index], place(row) if place else f"Row {row + 1:,}"
            refusal = column.refusal(self.arrays[index][row : row + 1], python or place is None)
            raise InputError(f"{where}, column {column.name!r}: {refusal}")

    def refuse_unfetched(self, masks: Masks, place: Callable[[int], str] | None = None) -> None:
        """Raise if a cell in `masks` was never fetched, since it must not pass for a missing one."""
        if self.unfetched is not None and (lacking := self.unfetched & masks).any():
            rows = np.flatnonzero(lacking.any(axis=1))
            names = [self.columns[at].name for at in np.flatnonzero(lacking[rows[0]])]
            others = f", and {len(rows) - 1:,} more rows lack a cell too" if len(rows) > 1 else ""
            raise InputError(
                f"{place(rows[0]) if place else f'Row {rows[0] + 1:,}'} needs {quoted(names)}, which was not fetched "
                f"for it{others}. The log is another model's; fetch what this one reads with collect(log, fetch)"
            )

    def unseen_values(self, masks: Masks) -> dict[str, list[str]]:
        """By column, the commonest few of the unseen categories within `masks`."""
        unseen = self.unseen & masks
        return {
            self.columns[at].name: list(
                as_text(self.arrays[at].filter(unseen[:, at])).to_pandas().value_counts().index[:3]
            )
            for at in np.flatnonzero(unseen.any(axis=0)).tolist()
        }


@dataclass(frozen=True, eq=False)
class Encoder:
    columns: tuple[Column, ...]
    classes: NDArray
    set_aside: dict[str, str] = field(default_factory=dict)  # the columns that are not used, and why
    header: tuple[str, ...] = ()  # the names given to a training file without a header, the target's included
    target: str | None = None  # the name of its column
    target_scale: TargetScale | None = None  # in regression, where `classes` is empty
    loss: NumericLoss = DEFAULT_LOSS  # in regression

    @property
    def task(self) -> Task:
        return classification(len(self.classes)) if self.target_scale is None else Regression(self.loss)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def categorical(self) -> Masks:
        """[columns]: those whose cells are codes of levels."""
        return np.array([column.categorical for column in self.columns], bool)

    @cached_property
    def exposure(self) -> int | None:
        """The position of the column that predictions are in proportion to, if there is one."""
        return next((at for at, column in enumerate(self.columns) if column.exposure), None)

    def exposures(self, cells: Cells) -> NDArray[np.float64]:
        """[rows], as multiples of the mean exposure of training; or else ones."""
        return np.ones(len(cells)) if self.exposure is None else cells[:, self.exposure].astype(np.float64)

    def number_labels(self, values: NDArray[np.float64], cells: Cells) -> NDArray[np.float32]:
        """Numeric targets as rates for one mean exposure. A claim on a short exposure is clipped only by its amount."""
        assert self.target_scale is not None
        exposures = self.exposures(cells)
        labels = self.target_scale.standardise(values / np.maximum(exposures, 1))
        return (labels / np.minimum(exposures, 1)).astype(np.float32)

    @property
    def share_unit(self) -> float:
        """What a usual share of a prediction measures: one, or the spread of a target whose shares are in its units."""
        return 1.0 if self.target_scale is None or self.loss.multiplicative else self.target_scale.scale

    def encode(
        self, frame: Table, needed: Collection[str] | None = None, notations: Mapping[str, Notation] | None = None
    ) -> Encoded:
        """Columns are found by name. One that is not `needed` may be absent, and is then missing in every row.

        `notations` are for training, and give a file's own decimal marks and date orders. New rows go through
        `read_cells`.
        """
        names = names_of(frame)
        positions = locate(self.names, names)
        refuse_absent(self.names if needed is None else needed, positions, names)
        cells = np.full((len(self.columns), len(frame)), np.nan, np.float32)
        bad, arrays = np.zeros(cells.shape, bool), {}
        unfetched = None if (listed := Unfetched.of(frame)) is None else listed.masks(self.names)
        for index, column in enumerate(self.columns):
            if column.name in positions:
                array = column_at(frame, positions[column.name])
                arrays[index] = array = array if unfetched is None else blanked(array, unfetched[:, index])
                notation = None if notations is None else column.notation
                if notations and is_text(array.type) and column.name in notations:
                    notation = column.written(notations[column.name])
                cells[index], bad[index] = column.encode(array, notation)
        cells = np.ascontiguousarray(cells.T)
        if unfetched is not None:
            cells[unfetched] = UNFETCHED_CELL
        unseen = (cells == 0) & self.categorical
        return Encoded(cells, bad.T, unseen, self.columns, arrays, unfetched=unfetched)

    def declared(self, data: DataSettings | None) -> "Encoder":
        """This schema, for rows that are written as the settings say."""
        if data is None or not any(
            (data.decimal, data.date_order, data.formats, data.missing, data.timezone, data.first_year)
        ):
            return self
        for one in self.columns:
            notation = declared(Notation(), one.name, data)
            if notation.format and one.ordered and one.kind != kind_of(pa.array([]), notation):
                raise InputError(
                    f"The model reads {one.name!r} as a {one.kind}, so {notation.format!r} is no format for it"
                )
        columns = (
            replace(one, notation=declared(one.notation, one.name, data), fine=None if data.decimal else one.fine)
            for one in self.columns
        )
        return replace(self, columns=tuple(columns))

    def encode_labels(self, labels: ArrayLike) -> NDArray:
        """A target's values as `Rows.labels`. Every row must have one."""
        values = np.asarray(labels).ravel()
        if self.target_scale is not None:
            numbers = parse_numbers(as_array(values), Notation(comma="thousands"))[0]
            if not np.isfinite(numbers).all():
                row = int(np.isfinite(numbers).argmin())
                raise InputError(f"Row {row + 1:,}: the target {quoted([values[row]])} is not a finite number")
            if (refused := np.flatnonzero(self.loss.refused(numbers))).size:
                raise InputError(
                    f"The target must be {self.loss.allowed_targets} under the loss {self.loss.name}, and is not in "
                    f"{refused.size:,} of the rows, such as {quoted([values[refused[0]]])} (row {refused[0] + 1:,})"
                )
            return self.target_scale.standardise(numbers)
        codes = label_codes(as_array(values), self.classes)
        if (codes < 0).any():
            row = int((codes < 0).argmax())
            if codes[row] == NO_LABEL:
                raise InputError(f"Row {row + 1:,} has no label")
            raise InputError(f"Row {row + 1:,}: the label {quoted([values[row]])} is none of {quoted(self.classes)}")
        return codes

    def decode_targets(self, labels: NDArray) -> NDArray:
        """`Rows.labels` as the target's own values. In regression, predictions of them too."""
        return self.classes[labels] if self.target_scale is None else self.target_scale.restore(labels)

    def decode(self, cells: Cells) -> pd.DataFrame:
        """Readable values: numbers to about seven digits, dates to the minute, and RARE for a pooled category."""
        return pd.DataFrame({column.name: column.decode(cells[:, index]) for index, column in enumerate(self.columns)})

    def translate(self, cells: Cells, target: "Encoder") -> Cells:
        """The same rows as `target` codes them. A column that is absent here, or of another kind, is missing."""
        translated = np.full((len(cells), len(target.columns)), np.nan, np.float32)
        positions = locate(target.names, self.names)
        for index, column in enumerate(target.columns):
            if column.name not in positions:
                continue
            source, values = self.columns[positions[column.name]], cells[:, positions[column.name]]
            translated[:, index] = values if source == column else column.translate(values, source)
            translated[is_unfetched(values), index] = UNFETCHED_CELL
        return translated

    def to_json(self) -> dict[str, Any]:
        plain = self.classes.dtype.kind not in "mM"
        values = self.classes if plain else self.classes.astype(f"{self.classes.dtype.kind}8[us]")  # ns would be counts
        classes = [value.item() if isinstance(value, np.generic) else value for value in values]
        return {
            "format_version": FORMAT_VERSION,
            "columns": [_saved(column) for column in self.columns],
            "classes": [value if plain and isinstance(value, int | float) else str(value) for value in classes],
            "class_type": self.classes.dtype.str,
            "set_aside": self.set_aside,
            "header": list(self.header),
            "target": self.target,
            **({} if self.target_scale is None else {"target_scale": _saved_scale(self.target_scale)}),
            **({} if self.loss == DEFAULT_LOSS else {"loss": self.loss.to_json()}),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Encoder":
        if saved["format_version"] > FORMAT_VERSION:
            raise InputError("This model's schema was saved by a newer version of diwift-dist; upgrade to read it")
        columns = tuple(
            Column(**_tupled(entry) | {"notation": Notation(**_tupled(entry["notation"]))})
            for entry in saved["columns"]
        )
        classes = saved["classes"]
        if np.dtype(saved["class_type"]).kind == "m" and ":" in classes[0]:  # NumPy reads only counts as durations
            classes = pd.to_timedelta([other_spellings(text)[0] for text in classes])
        classes = np.array(classes, saved["class_type"])
        scale = TargetScale(**saved["target_scale"]) if "target_scale" in saved else None
        loss = NumericLoss.from_json(saved["loss"]) if "loss" in saved else DEFAULT_LOSS
        return cls(columns, classes, dict(saved["set_aside"]), tuple(saved["header"]), saved["target"], scale, loss)


def _saved(column: Column) -> dict[str, object]:
    """Keys that the first format lacked are left out at their defaults, so that its digests stay as they are."""

    def entries(values: Column | Notation, default: Column | Notation, always: int) -> dict[str, object]:
        pairs = ((item.name, getattr(values, item.name)) for item in fields(values))
        kept = ((key, value) for at, (key, value) in enumerate(pairs) if at < always or value != getattr(default, key))
        return {key: list(value) if isinstance(value, tuple) else value for key, value in kept}

    return entries(column, _BLANK, 7) | {"notation": entries(column.notation, _BLANK.notation, 3)}


def _saved_scale(scale: TargetScale) -> dict[str, float]:
    return {key: value for key, value in asdict(scale).items() if value is not None}


def _tupled(entry: Mapping[str, object]) -> Any:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}


def refuse_absent(needed: Collection[str], found: Collection[str], names: list[str]) -> None:
    if absent := [name for name in needed if name not in found]:
        plural = "s" * (len(absent) > 1)
        raise InputError(f"The model needs the column{plural} {quoted(absent)}, but the table has {quoted(names, 20)}")


class Selecting(Protocol):
    """What reading a table needs to know of a model."""

    @property
    def encoder(self) -> Encoder: ...

    @property
    def needed_columns(self) -> list[str]: ...

    @property
    def routing_columns(self) -> list[str]: ...

    def masks(self, cells: Cells) -> Masks: ...


def read_cells(
    model: Selecting, table: Table, data: DataSettings | None = None, earlier: Evidence | None = None
) -> Encoded:
    """Call `refuse_bad` on the result, with the masks. earlier: the `evidence` of other rows of the same file."""
    encoder, earlier = model.encoder.declared(data), earlier or {}
    alone = encoder.encode(table, model.needed_columns)
    parsed = [column.ordered and not column.scored for column in encoder.columns]
    text = {at: array for at, array in alone.arrays.items() if is_text(array.type) and parsed[at]}
    columns = {at: encoder.columns[at] for at in text}
    signs = {at: evidence(text[at]) | earlier.get(column.name, set()) for at, column in columns.items()}
    if not alone.bad[:, list(text)].any() and all(_agrees(signs[at], columns[at].notation) for at in text):
        return alone

    masks = model.masks(alone.cells)
    routed = ~(alone.bad & masks)[:, np.isin(encoder.names, model.routing_columns)].any(axis=1)
    read = {column.name: evidence(text[at].filter(masks[:, at] & routed)) for at, column in columns.items()}
    found = merge_evidence([earlier, read])
    cells, bad = alone.cells.copy(), alone.bad.copy()
    # A column speaks only for those that training found written as it was.
    shown = {
        point: shown_notations(
            {one.name: found[one.name] for one in columns.values() if one.notation.point == point}, UNSETTLED
        )
        for point in {column.notation.point for column in columns.values()}
    }
    for at, column in columns.items():
        notation = column.written(shown[column.notation.point][column.name])
        settled, still_bad = column.encode(text[at], declared(notation, column.name, data or DataSettings()))
        settled = settled.astype(np.float32)
        # A model that predates `unit` knows too little of its training values to doubt a cell on its own.
        takes = ~still_bad & (bad[:, at] | (column.unit is None))
        contradicted = ~still_bad & ~takes & (settled != cells[:, at]) & ~np.isnan(settled)
        cells[:, at] = np.where(takes, settled, np.where(contradicted, np.nan, cells[:, at]))
        bad[:, at] = (bad[:, at] & ~takes) | contradicted
    return replace(alone, cells=cells, bad=bad, evidence=found)


def _agrees(signs: set[str], notation: Notation) -> bool:
    shown = resolve_notation(signs, notation)
    return shown.point == notation.point and notation.first in (shown.first, None)


def unseen_warning(counts: Mapping[str, int], examples: Mapping[str, Sequence[str]]) -> str:
    """By column: how many cells that were read hold a category that has no level, and some of their values."""
    names = sorted(examples, key=lambda name: -counts[name])[:8]
    each = "; ".join(f"{counts[name]:,} in {name!r}, such as {quoted(examples[name][:3])}" for name in names)
    return f"Cells read whose category training saw rarely or never: {sum(counts.values()):,} ({each})"
