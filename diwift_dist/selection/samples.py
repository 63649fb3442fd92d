"""The training rows that a selector is grown on, and what each of their cells is worth."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear

from diwift_dist.arrays import Float32s
from diwift_dist.network.calibration import fit_calibration
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.features import Batch, Features
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.selection.objective import Objective
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tasks import Loss

COLUMN_PENALTY = 2.0  # for each column, in parameters' worth of chance gain
FREE_COLUMN_PENALTY = 20.0  # the same for a free column, which has no price to offset all that it gains by chance
NODE_INTERCEPT_PRIOR_ROWS = 3.0  # shrinks the intercept that each node refits


_BLOCK_VALUES = 300_000


def blended_targets(loss: Loss, outputs: Tensor, labels: Tensor, label_share: float) -> Tensor:
    """[rows, n_outputs]: a mix of the labels, which are noisy, and the predictions, which favour what is read."""
    predictions = loss.inverse_link(outputs)
    return predictions - label_share * (predictions - loss.targets(labels))


@dataclass(frozen=True)
class SelectionSamples:
    """Rows in random order, whose weights add up to one over the whole tree, and the surrogate that judges them.

    targets: [rows, n_outputs], from `blended_targets`. prior, influence: [rows, columns], in units of the loss, added
    to the objective where the cell is read. noise, curvature: [rows], the loss's squared gradient and its Hessian's
    trace with every candidate shown. free: bool [columns], those that no price keeps out.
    """

    loss: Loss
    features: Features
    surrogate: Surrogate
    rows: Batch
    targets: Tensor
    prior: Float32s
    influence: Float32s
    noise: Tensor
    curvature: Tensor
    free: Masks

    @classmethod
    def gather(
        cls,
        context: TrainingContext,
        surrogate: Surrogate,
        objective: Objective,
        influence: Float32s,
        label_share: float,
    ) -> "SelectionSamples":
        loss, rows = context.loss, context.train_sample
        outputs = surrogate(rows.inputs)
        outputs = outputs + fit_calibration(loss, outputs, rows, rescale=False)[1]
        return cls(
            loss,
            context.features,
            surrogate,
            replace(rows, weights=rows.weights / rows.weights.sum()),
            blended_targets(loss, outputs, rows.labels, label_share),
            objective.prior_penalties(rows.cells.cpu().numpy()),
            influence,
            loss.gradient(outputs, rows.labels).square().sum(1),
            loss.hessian_diagonal(outputs).sum(1),
            objective.free,
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def cells(self) -> Cells:
        return self.rows.cells.cpu().numpy()

    @property
    def weights(self) -> Float32s:
        return self.rows.weights.cpu().numpy()

    @property
    def chance_gain(self) -> float:
        """What one parameter fitted to these rows gains on them by chance: half a nat over the number of all rows."""
        weights = self.rows.weights
        return float(weights.square() @ self.noise / (weights @ self.curvature + weights.mean())) / 2

    def column_penalties(self, shared: bool = False) -> NDArray[np.float64]:
        """[columns]: what reading each one in all these rows adds to the objective, beside its price.

        Each leaf pays for a column's chance gain in full, which keeps a tree small; or the leaves pay it once between
        them, `shared` by their weight.
        """
        parameters = np.where(self.free, FREE_COLUMN_PENALTY, COLUMN_PENALTY)
        share = self.weights.sum() if shared else 1.0
        return self.weights @ (self.prior + self.influence) + share * parameters * self.chance_gain

    def take(self, index: NDArray[np.intp] | slice) -> "SelectionSamples":
        at = index if isinstance(index, slice) else self.features.tensor(index)
        tensors = {name: getattr(self, name)[at] for name in ("targets", "noise", "curvature")}
        return replace(
            self, rows=self.rows.take(at), prior=self.prior[index], influence=self.influence[index], **tensors
        )

    def split(self, right: Masks) -> tuple["SelectionSamples", "SelectionSamples"]:
        return self.take(np.flatnonzero(~right)), self.take(np.flatnonzero(right))

    def first(self, count: int) -> "SelectionSamples":
        """At most so many rows, of the same total weight."""
        few = self.take(slice(count))
        weights = few.rows.weights * (self.rows.weights.sum() / few.rows.weights.sum())
        return replace(few, rows=replace(few.rows, weights=weights))

    def first_layer(self, shown: Masks) -> Tensor:
        """[rows, units]: the surrogate's first pre-activations, with these columns shown."""
        matrix, bias = self.surrogate.layers[0]
        return linear(self.rows.inputs, matrix * self.features.tensor(shown[self.features.fitted.column]), bias)

    def toggled(
        self, sums: Tensor, move: Masks, sign: int, rows: slice = slice(None), out: Tensor | None = None
    ) -> Tensor:
        """`sums` of these rows, with the move's columns shown if the sign is 1, or hidden if it is -1."""
        inputs, matrix = self.rows.inputs[rows], self.surrogate.layers[0][0]
        for column in np.flatnonzero(move).tolist():
            span = self.features.spans[column]
            sums = torch.addmm(sums, inputs[:, span], matrix[:, span].T, alpha=sign, out=out)
        return sums

    def outputs(self, sums: Tensor) -> Tensor:
        return self.surrogate.trace(self.rows.inputs, sums).outputs

    def total_loss(self, sums: Tensor, recentred: bool = False) -> float:
        """`recentred` first takes a Newton step on the intercept, as retraining will for each set of columns."""
        weights, outputs = self.rows.weights, self.outputs(sums)
        if recentred:
            gradient = weights @ self.loss.soft_gradient(outputs, self.targets)
            hessian = weights @ self.loss.hessian_diagonal(outputs) + NODE_INTERCEPT_PRIOR_ROWS * weights.mean()
            outputs = outputs - (gradient / hessian).clamp(-1, 1)
        return float(self.loss.soft_value(outputs, self.targets) @ weights)

    def gains(self, shown: Masks, moves: Masks) -> Float32s:
        """[rows, moves]: by how much a move's cells lower each row's part of the objective, before their price.

        A move whose columns are among the `shown` is judged by hiding them, and any other by showing them.
        """
        sums, signs = self.first_layer(shown), np.where((moves & shown).any(1), -1, 1)
        step, changes = max(_BLOCK_VALUES // ((len(moves) + 1) * sums.shape[1]), 64), []
        for start in range(0, len(self), step):
            rows = slice(start, start + step)
            stacked = sums.new_empty(len(moves) + 1, *sums[rows].shape)
            stacked[0] = sums[rows]
            for place, (move, sign) in enumerate(zip(moves, signs.tolist(), strict=True), 1):
                self.toggled(stacked[0], move, sign, rows, out=stacked[place])
            losses = self.loss.soft_value(self.outputs(stacked), self.targets[rows])
            changes.append(losses[:1] - losses[1:])
        gains = torch.cat(changes, 1).T.cpu().numpy() * signs.astype(np.float32)
        return (gains - (self.prior + self.influence) @ moves.T.astype(np.float32)) * self.weights[:, None]
