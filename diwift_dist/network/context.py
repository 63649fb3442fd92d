"""What every training stage works on: rows as tensors, the sizes that follow from the table, and its rare rows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.config import TrainingSettings
from diwift_dist.errors import DivergenceError
from diwift_dist.network.features import Batch, Features
from diwift_dist.network.surrogate import Surrogate, SurrogateOptimiser
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import SAMPLE_ROWS, Cells, Focused, Rows, RowSource, batches, sample, stratum_boosts
from diwift_dist.tasks import Classification, Loss, Task
from diwift_dist.tasks.loss import class_logits

DESIGN_ROWS = 200_000  # the most training rows that features are designed on
DESIGN_CELLS = 10_000_000  # and the most cells
SAMPLE_VALUES = 20_000_000  # the most features times rows in such a sample
REFERENCE_BATCH_SIZE = 256  # the batch size that the step counts below are stated for
ROWS_FOR_FULL_STEPS = 15_000  # effective rows at which a stage takes its stated steps
MIN_STEP_FACTOR, MAX_STEP_FACTOR = 0.3, 4.0  # bounds on how the step count follows the table's size
MAX_AUTO_L2 = 0.02  # relative; beyond it even an obvious signal cannot keep three layers away from zero

_BLOCK_VALUES = 1_000_000
_SMALLEST_BOOST = 2.0
_FULL_BOOST_PROBABILITY = 1 / 30
"""A row this likely to be of a rare class is drawn as often as one that is."""
_SCORED_VALUES = 250_000


@dataclass(frozen=True)
class TrainingContext:
    """The task, the rows and their features, with the sizes and step counts that follow from them."""

    task: Task
    features: Features
    train: RowSource
    valid: RowSource
    settings: TrainingSettings
    fixed_samples: tuple[Batch, Batch] | None = None  # stand in for freshly drawn training and validation samples
    completed: tuple[RowSource, RowSource] | None = None  # of a log, those samples' rows with their cells filled in

    @classmethod
    def of(cls, data: Dataset, features: Features, settings: TrainingSettings) -> "TrainingContext":
        return cls(data.encoder.task, features, data.train, data.valid, settings)

    @cached_property
    def loss(self) -> Loss:
        return self.task.loss

    @property
    def null_loss(self) -> float:
        """The mean training loss of a model that reads nothing. Prices and penalties are shares of it."""
        return self.task.loss.null_loss(self.train.stratum_counts)

    @property
    def effective_sample_size(self) -> float:
        """The rows that a table of two balanced classes would need for the same total null loss."""
        return len(self.train) * self.null_loss / math.log(2)

    @property
    def l2(self) -> float:
        """Weight decay, in units of the loss. It starts low, since pretraining raises it where a network overfits."""
        chosen = self.settings.network.l2
        return self.null_loss * (min(1 / self.effective_sample_size, MAX_AUTO_L2) if chosen == "auto" else chosen)

    @property
    def every_column(self) -> Tensor:
        return torch.ones(self.features.column_count, dtype=torch.bool, device=self.features.device)

    @property
    def intercept(self) -> Tensor:
        """[n_outputs]: the outputs of a predictor that reads nothing."""
        return self.loss.intercept(torch.tensor(self.train.stratum_counts)).to(self.features.device)

    def steps(self, chosen: int | Literal["auto"], usual: int) -> int:
        """`usual` suits a middling table; the automatic count follows the square root of the table's size."""
        if chosen == "auto":
            growth = math.sqrt(self.effective_sample_size / ROWS_FOR_FULL_STEPS)
            growth = min(max(growth, MIN_STEP_FACTOR), 1.0) * min(max(growth / 1.5, 1.0), MAX_STEP_FACTOR)
            chosen = round(usual * growth * math.sqrt(REFERENCE_BATCH_SIZE / self.settings.network.batch_size))
        return max(1, round(chosen * self.settings.effort))

    def seed(self, *path: str | int) -> int:
        return derive_seed(self.settings.seed, *path)

    def new_predictor(self) -> Surrogate:
        hidden = self.settings.network.hidden
        predictor = Surrogate.initial((self.features.width, hidden, hidden, self.task.n_outputs))
        predictor.layers[-1][1].copy_(self.intercept)
        return predictor.copy(self.features.device)

    def optimiser(self, predictor: Surrogate) -> SurrogateOptimiser:
        return SurrogateOptimiser(predictor, self.l2 * predictor.decay_factor)

    def sample(self, source: RowSource, name: str, rows: int = SAMPLE_ROWS) -> Batch:
        """Fewer rows than asked for where they are wide."""
        count = min(rows, max(SAMPLE_VALUES // max(self.features.width, 1), 256))
        return self.features.batch(sample(source, count, self.seed(name)))

    @cached_property
    def train_sample(self) -> Batch:
        """A bounded sample in random order, so that any prefix is a sample too."""
        return self.fixed_samples[0] if self.fixed_samples else self.sample(self.train, "train sample")

    @cached_property
    def valid_sample(self) -> Batch:
        return self.fixed_samples[1] if self.fixed_samples else self.sample(self.valid, "valid sample")

    def batches(
        self, seed: int, per_cell: Callable[[Tensor], Tensor] | None = None, part: int = 0, parts: int = 1
    ) -> Iterator[tuple[Batch, Tensor]]:
        """Endless training batches, each with `per_cell` of its cells. The work is done many batches at a time."""
        size = self.settings.network.batch_size
        block_size = size * min(max(_BLOCK_VALUES // (size * max(self.features.width, 1)), 1), 16)
        for rows in batches(self.train, block_size, seed, part, parts):
            block = self.features.batch(rows, self._kept_inputs(rows))
            extra = block.cells if per_cell is None else per_cell(block.cells)
            for start in range(0, block_size, size):
                yield block.take(slice(start, start + size)), extra[start : start + size]

    def _kept_inputs(self, rows: Rows) -> Tensor | None:
        """A small table's rows come round many times, so their features are computed once."""
        if self.train.shard_count > 1 or len(self.train) * self.features.width > SAMPLE_VALUES:
            return None
        ids, inputs = self._inputs_by_id
        return inputs.index_select(0, self.features.tensor(ids.searchsorted(rows.ids)))

    @cached_property
    def _inputs_by_id(self) -> tuple[NDArray[np.int64], Tensor]:
        rows = self.train.shard(0)
        ids, first = np.unique(rows.ids, return_index=True)
        return ids, self.features.batch(rows.take(first)).inputs

    def restricted(self, predictor: Surrogate, columns: Tensor) -> tuple["TrainingContext", Surrogate]:
        """The same context and predictor without the features of the other columns, which stay hidden for good."""
        features, members = self.features.kept(columns)
        matrix = predictor.layers[0][0]
        weights = torch.cat([matrix[:, members].flatten(), predictor.weights[matrix.numel() :]])
        train, valid = (
            replace(rows, inputs=rows.inputs[:, members]) for rows in (self.train_sample, self.valid_sample)
        )
        smaller = replace(self, features=features, fixed_samples=(train, valid))  # the same rows keep losses paired
        return smaller, replace(predictor, sizes=(features.width, *predictor.sizes[1:]), weights=weights)


def rows_to_hold(columns: int, most: int = DESIGN_ROWS) -> int:
    """How many rows of this width a stage may sample into memory."""
    return min(most, max(DESIGN_CELLS // columns, 1000))


def is_large(source: RowSource, columns: int) -> bool:
    """Whether a stage must go through these rows in parts, to see them all."""
    return len(source) > rows_to_hold(columns)


def require_finite(predictor: Surrogate, stage: str) -> Surrogate:
    if not predictor.weights.isfinite().all():
        raise DivergenceError(f"Training diverged in the {stage} stage; lower network.learning_rate")
    return predictor


@dataclass(frozen=True)
class HardExampleWeights:
    features: Features
    predictor: Surrogate
    shown: Tensor
    stratum_boosts: NDArray[np.float64]

    def __call__(self, cells: Cells) -> NDArray[np.float64]:
        features, step = self.features, max(_SCORED_VALUES // max(self.features.width, 1), 64)
        blocks = (features(features.tensor(cells[start : start + step])) for start in range(0, len(cells), step))
        outputs = torch.cat([self.predictor(features.apply_mask(inputs, self.shown)) for inputs in blocks])
        probabilities = class_logits(outputs).softmax(1).cpu().numpy()
        return (np.minimum(probabilities / _FULL_BOOST_PROBABILITY, 1) * self.stratum_boosts).max(1)


def has_rare_class(context: TrainingContext) -> bool:
    classifies = isinstance(context.task, Classification)
    return classifies and bool(stratum_boosts(context.train.stratum_counts).max() > _SMALLEST_BOOST)


def focused(context: TrainingContext, predictor: Surrogate, shown: Tensor) -> TrainingContext:
    """The same losses, estimated from better chosen rows. Without a rare class it is the same context."""
    if not has_rare_class(context):
        return context
    boost = HardExampleWeights(context.features, predictor.copy(), shown, stratum_boosts(context.train.stratum_counts))
    return replace(context, train=Focused(context.train, boost), valid=Focused(context.valid, boost))
