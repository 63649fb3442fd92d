"""The target and weight columns: which rows count and how much, their strata, and their labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.amounts import amount
from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.parts import refuse_cells
from diwift_dist.tables.ingest.shortlist import Shortlist
from diwift_dist.tables.ingest.splits import SPLITS, TRAIN
from diwift_dist.tables.io.reader import Block
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Rows
from diwift_dist.tables.schema.parsing import Values, declared_missing, parse_numbers
from diwift_dist.tables.schema.target import (
    ANY_READING,
    USE_REGRESSION,
    label_codes,
    looks_like_a_quantity,
    marked_groups,
)
from diwift_dist.tables.text import as_array, as_text, distinct, flags, quoted
from diwift_dist.tasks.numeric_losses import DEFAULT_LOSS, NumericLoss
from diwift_dist.tasks.scaling import TargetScale

Flags = NDArray[np.bool_]

_LARGEST_TARGET = 1e150  # its square is finite


def has_target(block: Block, data: DataSettings) -> Flags:
    array = as_array(block.table[data.target])
    notation = replace(ANY_READING, missing=data.missing.get(str(data.target), ()))
    if data.task == "regression":
        values, unreadable = parse_numbers(array, notation)
        return unreadable | ~np.isnan(values)
    text, index = distinct(array)
    return (flags(text.is_valid()) & ~declared_missing(text, notation))[index]


@dataclass(frozen=True)
class TargetSample:
    """[rows] of some training rows. Without a column for them, the weights and the exposures are ones."""

    values: NDArray
    weights: Values
    exposures: Values

    @staticmethod
    def concatenate(parts: Sequence["TargetSample"]) -> "TargetSample":
        return TargetSample(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


@dataclass(frozen=True)
class Fault:
    """How many cells of one column break a rule, and where the first is, with its value."""

    count: int
    example: str

    @classmethod
    def of(cls, block: Block, name: str, faulty: Flags) -> "Fault":
        if not faulty.any():
            return cls(0, "")
        row = int(faulty.argmax())
        value = as_text(as_array(block.table[name][row : row + 1]))[0].as_py()
        return cls(int(faulty.sum()), f"{quoted([value]) if value else 'an empty cell'} ({block.place(row)})")


def refuse_faults(faults: Sequence[Fault], rule: str) -> None:
    """One message for all the parts of a table."""
    if count := sum(fault.count for fault in faults):
        example = next(fault.example for fault in faults if fault.count)
        raise InputError(f"{rule}, and is not in {count:,} row{'s' * (count > 1)}, such as {example}")


@dataclass(frozen=True)
class ClassTarget:
    """Its values are class codes, and each class is a stratum."""

    name: str
    classes: NDArray

    @property
    def n_strata(self) -> int:
        return len(self.classes)

    def values(self, block: Block, source: int, used: Flags) -> NDArray:
        return label_codes(as_array(block.table[self.name]), self.classes)

    def strata(self, values: NDArray) -> NDArray[np.int64]:
        return values

    def check(self, counts: NDArray[np.int64], splits: Sequence[int], what: str) -> list[str]:
        """Refuse a split that lacks too many classes, given the rows of each split and class. Returns notices."""
        notices = []
        quantity = looks_like_a_quantity([[str(label)] for label in self.classes])
        for split in splits:
            present = counts[split] > 0
            if present.all() or not (present.any() or quantity):  # an empty split has a message of its own
                continue
            cause = (
                f"{what}: the {SPLITS[split]} split has no row of class {quoted(self.classes[~present])} "
                f"({counts[:, ~present].sum():,} in the whole table)"
            )
            if split == TRAIN or present.sum() < 2:
                advice = "Each class needs a row in each split: add rows, or merge or remove the class"
                raise InputError(f"{cause}. {USE_REGRESSION if quantity else advice}")
            notices.append(f"{cause}, so its figures leave that class out.")
        if quantity:
            notices.append(f"{what} holds {len(self.classes)} numbers, each read as a class. {USE_REGRESSION}.")
        return notices

    def fit(self, encoder: Encoder, drawn: TargetSample, sample: Shortlist, what: str, notices: list[str]) -> Encoder:
        return replace(encoder, classes=self.classes)

    def labelled(self, rows: Rows, encoder: Encoder) -> Rows:
        return rows


@dataclass(frozen=True)
class NumberTarget:
    """Its values are numbers in the target's own units, and its strata are quantile bins."""

    name: str
    notations: tuple[Notation, ...]  # for each source
    loss: NumericLoss = DEFAULT_LOSS
    edges: tuple[float, ...] = ()
    never_negative: bool = False  # in the rows that are given for training

    @property
    def n_strata(self) -> int:
        return len(self.edges) + 1

    def values(self, block: Block, source: int, used: Flags) -> NDArray:
        array = as_array(block.table[self.name])
        values, unreadable = parse_numbers(array, self.notations[source])
        if (used & unreadable).any():
            text = used & parse_numbers(array, ANY_READING)[1]
            advice = "; to predict classes, leave out --task regression (in Python, use DIWIFTClassifier)"
            cause = "is not a number, as a regression target must be"
            refuse_cells(block, self.name, text, cause + advice if 2 * text.sum() > used.sum() else cause)
        refuse_cells(block, self.name, used & (unreadable | np.isinf(values)))
        refuse_cells(block, self.name, used & (np.abs(values) > _LARGEST_TARGET), "is too large to be a target")
        return values

    def strata(self, values: NDArray) -> NDArray[np.int64]:
        return np.searchsorted(self.edges, values, "right")

    def check(self, counts: NDArray[np.int64], splits: Sequence[int], what: str) -> list[str]:
        """A split may lack any bin: the latest rows of a growing quantity all lie in the highest."""
        return []

    def fit(self, encoder: Encoder, drawn: TargetSample, sample: Shortlist, what: str, notices: list[str]) -> Encoder:
        """The encoder with its scale and loss, from training rows. `sample` holds some with their columns."""
        values, weights, usual = drawn.values, drawn.weights, float(np.average(drawn.exposures, weights=drawn.weights))
        if values.min() == values.max():
            raise InputError(
                f"{what} is constant: it is {amount(values[0])} in all {len(values):,} training rows that were "
                "sampled, so there is nothing to predict"
            )

        columns = tuple(replace(column, scale=usual) if column.exposure else column for column in encoder.columns)
        encoder, exposures = replace(encoder, columns=columns), drawn.exposures / usual
        values = values / np.maximum(exposures, 1)

        def explained(scale: TargetScale) -> list[Values]:
            if scale.clipped(sample.values).sum() < 2:
                return []
            cells = np.concatenate([encoder.encode(table, notations={}).cells for table in sample.tables])
            own = sample.values / np.fmax(encoder.exposures(cells), 1)
            return [own[group] for group in marked_groups(cells, scale.clipped(own))]

        loss, scale = self.loss.fit(values, weights, exposures, explained)
        if self.never_negative and not loss.multiplicative:
            scale = replace(scale, floor=0.0)
        if (wild := values[scale.clipped(values)]).size:
            notices.append(  # it reaches the report, so it quotes no row's own target
                f"{what} has values far beyond the others that no column explains, in {wild.size:,} of the training "
                "rows sampled. Training clips them, and reported errors use the true values."
            )
        return replace(encoder, target_scale=scale, loss=loss)

    def labelled(self, rows: Rows, encoder: Encoder) -> Rows:
        """Rows whose labels are still `values`, with the labels that training sees."""
        values = rows.labels
        return replace(rows, labels=encoder.number_labels(values, rows.cells), bins=self.strata(values), targets=values)


Target = ClassTarget | NumberTarget


def has_weights(block: Block, name: str | None) -> bool:
    """Held-out frames have none, even where the training frame does."""
    return name is not None and name in block.table.schema.names


def is_weightless(block: Block, name: str | None) -> NDArray[np.bool_]:
    if not has_weights(block, name):
        return np.zeros(len(block.lines), bool)
    return parse_numbers(as_array(block.table[name]), ANY_READING)[0] == 0


def read_weights(block: Block, name: str, notation: Notation, used: NDArray[np.bool_]) -> Values:
    weights, unreadable = parse_numbers(as_array(block.table[name]), notation)
    refuse_cells(block, name, used & (unreadable | np.isinf(weights)))
    refuse_cells(block, name, used & np.isnan(weights), "is missing, and every row needs a weight; 0 leaves a row out")
    refuse_cells(block, name, used & (weights < 0), "is negative, which a weight cannot be")
    return weights


def read_exposures(block: Block, name: str | None, notations: Mapping[str, Notation], used: Flags) -> Values:
    """NaN where one is missing. Without a column for them, they are ones."""
    if name is None:
        return np.ones(len(used))
    if name not in block.table.schema.names:
        raise InputError(f"{block.place(0)}: there is no exposure column {name!r}, and every row needs one")
    exposures, unreadable = parse_numbers(as_array(block.table[name]), notations.get(name, Notation()))
    refuse_cells(block, name, used & (unreadable | np.isinf(exposures)))
    return exposures
