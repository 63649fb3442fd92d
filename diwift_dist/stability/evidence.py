"""What columns are worth, measured in ways that a table's luck moves little. All gains are falls in the mean loss."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.estimates import Estimate, mean
from diwift_dist.model.features import FeatureKind
from diwift_dist.network.context import TrainingContext, rows_to_hold
from diwift_dist.network.evaluator import NetworkEvaluator
from diwift_dist.network.feature_design import design_features
from diwift_dist.selection.evaluator import Evaluator
from diwift_dist.stability.bootstraps import BootstrapRun
from diwift_dist.tables.dataset import out_of_bag_rows
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import SAMPLE_ROWS, BootstrapSource, Masks, MemorySource, Rows, sample

UNSEEN_ROWS = 3000  # the most out-of-bag rows, and validation rows, for each bootstrap
VALID_WEIGHT = 0.4  # of a validation row, which every bootstrap gets, beside a training row, which 37% of them do
ALONE_RIDGE = 15.0  # in rows
PATTERN_RIDGE = 0.1  # added to each pattern's correlation with itself


@dataclass(frozen=True)
class OutOfBag:
    """The bootstraps' surrogates, each with rows that it did not train on.

    units: those of all these rows in turn, since a row comes once for each bootstrap that left it out.
    dispersion: the loss's squared gradient over its curvature, with every column read. It is about one for classes.
    """

    evaluators: Sequence[Evaluator]
    units: NDArray[np.int64]
    dispersion: float
    _losses: dict[bytes, float] = field(default_factory=dict)

    @classmethod
    def of(cls, runs: Sequence[BootstrapRun], context: TrainingContext) -> "OutOfBag":
        evaluators, units, dispersions, loss = [], [], [], context.loss
        for run in runs:
            features, surrogate = run.pretrained.features, run.pretrained.predictor
            rows = _unseen_rows(run, context)
            batch = features.batch(rows)
            evaluators.append(NetworkEvaluator.of(surrogate, features, loss, batch))
            units.append(rows.units)
            outputs, targets = surrogate(batch.inputs), loss.targets(batch.labels)
            noise, curvature = loss.soft_gradient(outputs, targets).square(), loss.curvature(outputs, targets)
            dispersions.append(batch.mean(noise.sum(1)) / batch.mean(curvature.sum(1)))
        return cls(evaluators, np.concatenate(units), float(np.mean(dispersions)))

    def loss(self, columns: Masks) -> float:
        """The mean over bootstraps and rows, where every row reads these columns."""
        if (key := columns.tobytes()) not in self._losses:
            losses = [one.loss(columns, recentred=True) / one.weights.sum() for one in self.evaluators]
            self._losses[key] = float(np.mean(losses))
        return self._losses[key]

    def mean(self, values: Sequence[NDArray]) -> Estimate:
        """Of a value for each row of each evaluator."""
        return mean(np.concatenate(values), np.concatenate([one.weights for one in self.evaluators]), self.units)


def _unseen_rows(run: BootstrapRun, context: TrainingContext) -> Rows:
    columns = context.features.column_count
    count = rows_to_hold(columns, UNSEEN_ROWS)
    valid = sample(context.valid, count, run.seed)
    unseen = out_of_bag_rows(BootstrapSource(context.train, run.seed), columns)
    if not unseen.weights.any():
        return valid
    unseen = sample(MemorySource(unseen, len(context.train.stratum_counts)), count, run.seed)
    return Rows.concatenate([replace(valid, weights=VALID_WEIGHT * valid.weights), unseen])


@dataclass(frozen=True)
class Alone:
    """Each column's own ridge regression, on training and validation rows together.

    gains: [columns], less what so many features gain by chance. rows: how many independent rows those are worth.
    patterns: [columns, rows * outputs], what each predicts, of length one. Their products are correlations.
    """

    gains: Float64s
    patterns: Float32s
    rows: float

    @classmethod
    def of(cls, context: TrainingContext, encoder: Encoder) -> "Alone":
        loss, columns, outputs = context.loss, len(encoder.names), context.task.n_outputs
        count = rows_to_hold(columns * outputs, SAMPLE_ROWS)
        rows = Rows.concatenate([sample(part, count, context.seed("alone")) for part in (context.train, context.valid)])
        features, shares = design_features(encoder, rows), rows.weights / rows.weights.sum(dtype=np.float64)
        start = np.tile(context.intercept.cpu().numpy(), (len(rows), 1))
        gradients = loss.gradient(start, rows.labels)
        gradients = gradients - shares @ gradients
        variance = float(shares @ np.square(gradients).sum(1))
        chance = sum(mean(one, shares, rows.groups).standard_error ** 2 for one in gradients.T)
        independent = variance / chance if chance else float(len(rows))
        inputs, root = features.batch(rows).inputs.numpy(), np.sqrt(shares)[:, None]
        explained, patterns = np.zeros(columns), np.zeros((columns, gradients.size), np.float32)
        for column, span in enumerate(features.spans):
            design = _fixed_shapes(inputs[:, span], features.fitted.kind[span])
            design = root * (design - shares @ design)
            gram, products = design.T @ design, design.T @ (root * gradients)
            inverse = np.linalg.inv(gram + ALONE_RIDGE / independent * np.eye(len(gram)))
            explained[column] = (products * (inverse @ products)).sum() - (inverse * gram).sum() * chance
            pattern = (design @ (inverse @ products)).ravel()
            patterns[column] = pattern / (np.linalg.norm(pattern) or 1.0)
        curvature = shares @ loss.curvature(start, loss.targets(rows.labels)).sum(1) / max(outputs - 1, 1)
        return cls(explained.clip(min=0) / (2 * curvature), patterns, independent)

    def together(self, columns: Masks) -> float:
        """What these columns gain in one additive model of their patterns."""
        patterns, lengths = self.patterns[columns], np.sqrt(self.gains[columns])
        return float(lengths @ np.linalg.solve(patterns @ patterns.T + PATTERN_RIDGE * np.eye(len(lengths)), lengths))

    def beside(self, chosen: Masks) -> tuple[Float64s, Float64s]:
        """Each [columns]: the share of its pattern that the chosen ones do not repeat, and what it adds to them."""
        correlations, lengths = (self.patterns[chosen] @ self.patterns.T).astype(np.float64), np.sqrt(self.gains)
        weights = np.linalg.solve(correlations[:, chosen] + 1e-4 * np.eye(len(correlations)), correlations)
        novelty = (1 - (correlations * weights).sum(0)).clip(0, 1)
        return novelty, (lengths - lengths[chosen] @ weights).clip(min=0) ** 2 / (novelty + PATTERN_RIDGE)


def _fixed_shapes(inputs: Float32s, kinds: NDArray) -> Float32s:
    """A column's features with a V and an S in place of its steps, which the labels' luck sets apart in near copies."""
    score = inputs[:, kinds == FeatureKind.SMOOTH]
    return np.c_[inputs[:, kinds != FeatureKind.RAMP], np.abs(score), np.tanh(2 * score)]
