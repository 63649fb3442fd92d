"""The surrogate as selection sees it: an `Evaluator`, and the training loss as its `Criterion`."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import linear

from diwift_dist.arrays import Float32s
from diwift_dist.network.calibration import fit_calibration
from diwift_dist.network.features import Batch, Features
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.selection.evaluator import Criterion, RowIndex
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tasks import Loss

NODE_INTERCEPT_PRIOR_ROWS = 3.0  # shrinks the intercept that each node refits

_BLOCK_VALUES = 300_000


@dataclass(frozen=True)
class LossCriterion:
    """Chooses by the loss that trains.

    noise, curvature: [rows], the loss's squared gradient and its Hessian's trace, with every column shown.
    """

    loss: Loss
    noise: Float32s
    curvature: Float32s

    @classmethod
    def of(cls, loss: Loss, outputs: Tensor, labels: Tensor) -> Self:
        noise = loss.gradient(outputs, labels).square().sum(1)
        curvature = loss.curvature(outputs, loss.targets(labels)).sum(1)
        return cls(loss, noise.cpu().numpy(), curvature.cpu().numpy())

    def take(self, rows: RowIndex) -> Self:
        return replace(self, noise=self.noise[rows], curvature=self.curvature[rows])

    def expected(self, outputs: Float32s, targets: Float32s) -> Float32s:
        return self.loss.soft_value(torch.from_numpy(outputs), torch.from_numpy(targets)).numpy()

    def realised(self, outputs: Float32s, labels: NDArray) -> Float32s:
        return self.loss.value(torch.from_numpy(outputs), torch.from_numpy(labels)).numpy()

    def chance_gain(self, weights: Float32s) -> float:
        """Half a nat over the number of all rows, where the model is right."""
        return float(weights**2 @ self.noise / (weights @ self.curvature + weights.mean())) / 2


@dataclass
class _LastSums:
    """The columns that `loss` was last asked about, and the first layer's sums with them."""

    columns: Masks | None = None
    sums: Tensor | None = None


@dataclass(frozen=True)
class NetworkEvaluator:
    """The first layer is a sum over columns, so showing or hiding one adds or takes away only that column's part.

    predictions: [rows, n_outputs], after the link and from every column. residuals: those less the labels.
    """

    surrogate: Surrogate
    features: Features
    training_loss: Loss
    criterion: Criterion
    rows: Batch
    predictions: Float32s
    residuals: Float32s
    label_share: float = 1.0
    _last: _LastSums = field(default_factory=_LastSums, init=False)

    @classmethod
    def of(cls, surrogate: Surrogate, features: Features, loss: Loss, rows: Batch) -> Self:
        """It chooses by the training loss. Replace its `criterion` to choose by another."""
        known = rows.inputs if rows.guessed is None else features.apply_mask(rows.inputs, ~rows.guessed)
        outputs = _recentred(loss, surrogate(known), rows)
        predictions = loss.inverse_link(outputs)
        residuals = (predictions - loss.targets(rows.labels)).cpu().numpy()
        criterion = LossCriterion.of(loss, outputs, rows.labels)
        return cls(surrogate, features, loss, criterion, rows, predictions.cpu().numpy(), residuals)

    @cached_property
    def cells(self) -> Cells:
        return self.rows.cells.cpu().numpy()

    @cached_property
    def labels(self) -> NDArray:
        return self.rows.labels.cpu().numpy()

    @cached_property
    def weights(self) -> Float32s:
        return self.rows.weights.cpu().numpy()

    @property
    def chance_gain(self) -> float:
        return self.criterion.chance_gain(self.weights)

    def take(self, rows: RowIndex, total_weight: float | None = None) -> Self:
        batch = self.rows.take(rows if isinstance(rows, slice) else self.features.tensor(rows))
        if total_weight is not None:
            batch = replace(batch, weights=batch.weights / (batch.weights.sum() / total_weight))
        predictions, residuals, criterion = self.predictions[rows], self.residuals[rows], self.criterion.take(rows)
        return replace(self, rows=batch, predictions=predictions, residuals=residuals, criterion=criterion)

    def with_label_share(self, share: float) -> Self:
        return replace(self, label_share=share)

    def outputs(self, masks: Masks) -> Float32s:
        if masks.ndim == 1:
            return self.surrogate.from_sums(self._sums(masks)).cpu().numpy()
        return self.surrogate(self.features.apply_mask(self.rows.inputs, self.features.tensor(masks))).cpu().numpy()

    def loss(self, columns: Masks, without: Masks | None = None, recentred: bool = False) -> float:
        sums = self._sums_from_last(columns)
        outputs = self.surrogate.from_sums(sums if without is None else self._toggled(sums, without & columns, -1))
        if recentred:  # by one Newton step
            loss, weights, targets = self.training_loss, self.rows.weights, self.features.tensor(self._targets)
            gradient = weights @ loss.soft_gradient(outputs, targets)
            hessian = weights @ loss.curvature(outputs, targets) + NODE_INTERCEPT_PRIOR_ROWS * weights.mean()
            outputs = outputs - (gradient / hessian).clamp(-1, 1)
        losses = self.criterion.expected(outputs.cpu().numpy(), self._targets)
        return float(torch.from_numpy(losses) @ self.rows.weights.cpu())

    def gains(self, columns: Masks, moves: Masks) -> Float32s:
        sums, signs = self._sums(columns), np.where((moves & columns).any(1), -1, 1)
        step, changes = max(_BLOCK_VALUES // ((len(moves) + 1) * sums.shape[1]), 64), []
        for start in range(0, len(sums), step):
            rows = slice(start, start + step)
            stacked = sums.new_empty(len(moves) + 1, *sums[rows].shape)
            stacked[0] = sums[rows]
            for place, (move, sign) in enumerate(zip(moves, signs.tolist(), strict=True), 1):
                self._toggled(stacked[0], move, sign, rows, out=stacked[place])
            losses = self.criterion.take(rows).expected(
                self.surrogate.from_sums(stacked).cpu().numpy(), self._targets[rows]
            )
            changes.append(losses[:1] - losses[1:])
        return np.concatenate(changes, 1).T * signs.astype(np.float32)

    def realised(self, outputs: Float32s) -> Float32s:
        recentred = _recentred(self.training_loss, self.features.tensor(outputs), self.rows)
        return self.criterion.realised(recentred.cpu().numpy(), self.labels)

    @cached_property
    def _targets(self) -> Float32s:
        return self.predictions - self.label_share * self.residuals

    def _sums(self, columns: Masks) -> Tensor:
        """[rows, units]: the first layer's pre-activations."""
        matrix, bias = self.surrogate.layers[0]
        return linear(self.rows.inputs, matrix * self.features.tensor(columns[self.features.fitted.column]), bias)

    def _sums_from_last(self, columns: Masks) -> Tensor:
        last = self._last
        if last.columns is None or last.sums is None:
            sums = self._sums(columns)
        else:
            sums = self._toggled(self._toggled(last.sums, columns & ~last.columns, 1), last.columns & ~columns, -1)
        last.columns, last.sums = columns.copy(), sums
        return sums

    def _toggled(
        self, sums: Tensor, move: Masks, sign: int, rows: slice = slice(None), out: Tensor | None = None
    ) -> Tensor:
        """`sums` of these rows, with the move's columns shown if the sign is 1, or hidden if it is -1."""
        matrix = self.surrogate.layers[0][0]
        for column in np.flatnonzero(move).tolist():
            span = self.features.spans[column]
            sums = torch.addmm(sums, self.rows.inputs[rows, span], matrix[:, span].T, alpha=sign, out=out)
        return sums


def _recentred(loss: Loss, outputs: Tensor, rows: Batch) -> Tensor:
    return outputs + fit_calibration(loss, outputs, rows, rescale=False)[1]
