"""What every training stage works on: rows as tensors, and the sizes that follow from the table."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from diwift_dist.config import Settings
from diwift_dist.errors import DivergenceError
from diwift_dist.networks.features import Batch, Features
from diwift_dist.networks.loss import output_count
from diwift_dist.networks.predictor import Predictor
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.batches import batches, sample
from diwift_dist.tables.rows import RowSource
from diwift_dist.training.optimiser import PredictorOptimiser

_SAMPLE_ROWS = 10_000
_SAMPLE_VALUES = 20_000_000
_BLOCK_VALUES = 1_000_000
_USUAL_BATCH = 256
_ROWS_FOR_FULL_STEPS = 15_000
_LARGEST_GROWTH = 4.0
_SMALL_TABLE_ROWS = 10_000
_STRONGEST_AUTOMATIC_L2 = 0.02
"""Beyond this even an obvious signal cannot keep a network of three layers away from zero."""


@dataclass(frozen=True)
class Problem:
    features: Features
    train: RowSource
    valid: RowSource
    settings: Settings

    @property
    def entropy(self) -> float:
        """Of the training labels. Prices and penalties are shares of it, so they suit rare labels too."""
        shares = self.train.class_counts / len(self.train)
        return -sum(share * math.log(share) for share in shares.tolist() if share)

    @property
    def evidence(self) -> float:
        """The size of a balanced table that says as much about its labels."""
        return len(self.train) * self.entropy / math.log(2)

    @property
    def l2(self) -> float:
        chosen = self.settings.network.l2
        automatic = max(1, _SMALL_TABLE_ROWS / self.evidence) ** 0.8 / self.evidence
        return self.entropy * (min(automatic, _STRONGEST_AUTOMATIC_L2) if chosen == "auto" else chosen)

    @property
    def every_column(self) -> Tensor:
        return torch.ones(self.features.column_count, dtype=torch.bool, device=self.features.device)

    @property
    def class_logits(self) -> Tensor:
        """The outputs of a predictor that reads nothing."""
        rates = torch.tensor(self.train.class_counts + 0.5, dtype=torch.float32, device=self.features.device).log()
        return rates[1:] - rates[0] if len(rates) == 2 else rates - rates.mean()

    def steps(self, chosen: int | Literal["auto"], usual: int) -> int:
        """`usual` suits a middling table; the automatic count follows the square root of the table's size."""
        if chosen == "auto":
            growth = math.sqrt(self.evidence / _ROWS_FOR_FULL_STEPS)
            growth = min(max(growth, 0.3), 1.0) * min(max(growth / 1.5, 1.0), _LARGEST_GROWTH)
            chosen = round(usual * growth * math.sqrt(_USUAL_BATCH / self.settings.network.batch_size))
        return max(1, round(chosen * self.settings.effort))

    def seed(self, *path: str | int) -> int:
        return derive_seed(self.settings.seed, *path)

    def new_predictor(self) -> Predictor:
        hidden = self.settings.network.hidden
        predictor = Predictor.initial((self.features.width, hidden, hidden, output_count(len(self.train.class_counts))))
        predictor.layers[-1][1].copy_(self.class_logits)
        return predictor.copy(self.features.device)

    def optimiser(self, predictor: Predictor) -> PredictorOptimiser:
        return PredictorOptimiser(predictor, self.l2)

    def sample(self, source: RowSource, name: str, rows: int = _SAMPLE_ROWS) -> Batch:
        """Fewer rows than asked for where they are wide."""
        count = min(rows, max(_SAMPLE_VALUES // max(self.features.width, 1), 256))
        return self.features.batch(sample(source, count, self.seed(name)))

    @cached_property
    def train_sample(self) -> Batch:
        """A bounded sample in random order, so that any prefix is a sample too."""
        return self.sample(self.train, "train sample")

    @cached_property
    def valid_sample(self) -> Batch:
        return self.sample(self.valid, "valid sample")

    def batches(
        self, seed: int, per_cell: Callable[[Tensor], Tensor] | None = None, part: int = 0, parts: int = 1
    ) -> Iterator[tuple[Batch, Tensor]]:
        """Endless training batches, each with `per_cell` of its cells. The work is done many batches at a time."""
        size = self.settings.network.batch_size
        block_size = size * min(max(_BLOCK_VALUES // (size * max(self.features.width, 1)), 1), 16)
        for rows in batches(self.train, block_size, seed, part, parts):
            block = self.features.batch(rows)
            extra = block.cells if per_cell is None else per_cell(block.cells)
            for start in range(0, block_size, size):
                yield block.take(slice(start, start + size)), extra[start : start + size]

    def restricted(self, predictor: Predictor, columns: Tensor) -> tuple["Problem", Predictor]:
        """The same problem and predictor without the features of the other columns, which stay hidden for good."""
        features, members = self.features.kept(columns)
        matrix = predictor.layers[0][0]
        weights = torch.cat([matrix[:, members].flatten(), predictor.weights[matrix.numel() :]])
        smaller = replace(self, features=features)
        for name in ("train_sample", "valid_sample"):  # the same rows, so that losses stay paired
            rows = getattr(self, name)
            vars(smaller)[name] = replace(rows, inputs=rows.inputs[:, members])
        return smaller, Predictor((features.width, *predictor.sizes[1:]), weights)


def require_finite(predictor: Predictor, stage: str) -> Predictor:
    if not predictor.weights.isfinite().all():
        raise DivergenceError(f"Training diverged in the {stage} stage; lower network.learning_rate")
    return predictor
