"""All that selection knows of a model: what the loss of some rows is when some of their columns are read.

An `Evaluator` answers that for a teacher, which is any model that predicts from a subset of a row's cells. It turns
the teacher's outputs into losses with a `Criterion`, which need not be the loss that the teacher was trained on.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float32s
from diwift_dist.model.tree import Split
from diwift_dist.tables.rows import Cells, Masks

RowIndex = NDArray[np.intp] | slice


class Criterion(Protocol):
    """The loss by which columns are chosen, for each of some rows. Outputs are before the task's link."""

    def take(self, rows: RowIndex) -> Self: ...

    def expected(self, outputs: Float32s, targets: Float32s) -> Float32s:
        """[..., rows], from outputs [..., rows, n_outputs]. Trees grow on this, so it must be smooth.

        targets: [rows, n_outputs], what each row's label is expected to be, such as its classes' probabilities.
        """

    def realised(self, outputs: Float32s, labels: NDArray) -> Float32s:
        """[rows], from outputs [rows, n_outputs]. Finished trees are judged on this."""

    def chance_gain(self, weights: Float32s) -> float:
        """By how much one parameter that is fitted to these rows lowers their weighted total by chance."""


class Evaluator(Protocol):
    """A teacher with some rows, in random order. `columns` is bool [columns]: those that every row reads."""

    @property
    def cells(self) -> Cells: ...

    @property
    def labels(self) -> NDArray: ...

    @property
    def weights(self) -> Float32s: ...

    @property
    def chance_gain(self) -> float:
        """What one parameter that is fitted to these rows takes off `loss` by chance."""

    def take(self, rows: RowIndex, total_weight: float | None = None) -> Self:
        """Some of the rows, with their own weights, or with those scaled to a total."""

    def with_label_share(self, share: float) -> Self:
        """With targets that are this share of the labels, and for the rest the prediction from every column.

        Labels are noisy, and predictions favour what the teacher reads. It starts with the labels alone.
        """

    def outputs(self, masks: Masks) -> Float32s:
        """[rows, n_outputs], from masks [columns] or [rows, columns]. No cell outside them may change it."""

    def loss(self, columns: Masks, without: Masks | None = None, recentred: bool = False) -> float:
        """The weighted total of the expected losses. Successive calls mostly differ by a column or two.

        `without` hides some of the columns for this call alone. `recentred` first refits the intercept to these rows,
        as retraining will.
        """

    def gains(self, columns: Masks, moves: Masks) -> Float32s:
        """[rows, moves]: by how much each row's expected loss is lower with a move's columns than without.

        moves: bool [moves, columns]. Each lies wholly inside `columns`, or wholly outside.
        """

    def realised(self, outputs: Float32s) -> Float32s:
        """[rows]: the losses of these outputs against the labels, once their intercept is refitted."""


@dataclass(frozen=True)
class Samples:
    """An evaluator's rows, with what each of their cells adds to the objective where it is read.

    penalties: [rows, columns], in units of the loss. They hold the stability prior and, while trees grow, influence.
    """

    evaluator: Evaluator
    penalties: Float32s

    def __len__(self) -> int:
        return len(self.penalties)

    @property
    def cells(self) -> Cells:
        return self.evaluator.cells

    @property
    def weights(self) -> Float32s:
        return self.evaluator.weights

    def take(self, rows: RowIndex, total_weight: float | None = None) -> "Samples":
        return Samples(self.evaluator.take(rows, total_weight), self.penalties[rows])

    def split(self, split: Split) -> tuple["Samples", "Samples"]:
        """The rows that go left, and those that go right."""
        right = split.goes_right(self.cells)
        return self.take(np.flatnonzero(~right)), self.take(np.flatnonzero(right))

    def first(self, count: int) -> "Samples":
        """At most so many rows, of the same total weight."""
        return self if len(self) <= count else self.take(slice(count), float(self.weights.sum()))

    def for_growing(self, label_share: float, influence: Float32s | float = 0.0) -> "Samples":
        """The rows of a tree's root, whose weights add up to one. influence: [rows, columns]."""
        return Samples(self.evaluator.take(slice(None), 1.0).with_label_share(label_share), self.penalties + influence)

    def gains(self, columns: Masks, moves: Masks) -> Float32s:
        """[rows, moves]: by how much a move's cells lower each row's part of the objective, before their price."""
        penalties = self.penalties @ moves.T.astype(np.float32)
        return (self.evaluator.gains(columns, moves) - penalties) * self.weights[:, None]
