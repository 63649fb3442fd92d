"""The three-layer network and the training loop that the neural baselines share."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from diwift_dist.baselines.data import BenchmarkData, Judge, MaskedPredictor, Trial
from diwift_dist.model.features import FeatureKind
from diwift_dist.network.feature_design import design_features
from diwift_dist.network.features import Batch, Features
from diwift_dist.network.runtime import seeded
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tasks import Task

Chooser = Callable[[Tensor], Tensor]  # from a row's inputs, all shown, to its mask

LEARNING_RATE = 5e-3
_HIDDEN = 100
_BATCH = 384
_SMALL_TABLE_STEPS = 500
_CHECKS = 16
_PATIENCE = 6
_WARM_UP = 1
_SELECTOR_RATE_SHARE = 0.3
_BLOCK = 16_384


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, outputs)
    )


def sized_trials(table: BenchmarkData) -> list[Trial]:
    """For methods that read a set number of columns: that number is tuned or, where it is given, the learning rate."""
    return [
        {"columns": columns, "learning_rate": rate}
        for rate in (LEARNING_RATE, 3 * LEARNING_RATE, LEARNING_RATE / 3)
        for columns in table.column_counts()
    ]


def top_columns(scores: Tensor, count: int) -> Tensor:
    return torch.zeros_like(scores, dtype=torch.bool).scatter_(-1, scores.topk(count).indices, True)


@dataclass(frozen=True)
class BaselineTrainer:
    """A table's rows as network inputs."""

    table: BenchmarkData
    features: Features
    train: Batch
    valid: Batch

    @classmethod
    def of(cls, table: BenchmarkData, mask_channel: bool = False) -> "BaselineTrainer":
        """The default method's features. As published, a baseline's network sees a hidden cell as plain zeros."""

        def build() -> BaselineTrainer:
            features = table.shared("features", lambda: design_features(table.data.encoder, table.train))
            features = Features(features.fitted.subset((features.fitted.kind != FeatureKind.SHOWN) | mask_channel))
            return cls(table, features, features.batch(table.train), features.batch(table.valid))

        return table.shared(f"trainer {mask_channel}", build)

    @property
    def null_loss(self) -> float:
        return self.table.task.loss.null_loss(np.bincount(self.table.train.strata))

    def predictor(self) -> nn.Sequential:
        return mlp(self.features.width, self.table.task.n_outputs)

    def selector(self) -> nn.Sequential:
        return mlp(self.features.width, self.features.column_count)

    def losses(self, predictor: nn.Module, batch: Batch, masks: Tensor) -> Tensor:
        return self.table.task.loss.value(predictor(self.features.apply_mask(batch.inputs, masks)), batch.labels)

    def optimise(
        self,
        predictor: nn.Module | None,
        selector: nn.Module | None,
        row_losses: Callable[[Batch], Tensor],
        valid_losses: Callable[[Batch], Tensor],
        learning_rate: float,
        step_share: float = 1.0,
    ) -> None:
        """Adam at a falling rate. The networks end frozen, in the state that did best on validation."""
        together, rows = nn.ModuleList([predictor or nn.Identity(), selector or nn.Identity()]), len(self.train)
        together.requires_grad_(True)
        decay = self.null_loss * max(5e-5, 2 / rows)
        optimiser = torch.optim.Adam([{"params": part.parameters()} for part in together], learning_rate, fused=True)
        predicting, selecting = optimiser.param_groups
        predicting["weight_decay"] = decay  # on a selector, whose gradients are faint, it would erase the choice
        best_loss, best_state, best_check = math.inf, copy.deepcopy(together.state_dict()), 0
        for check in range(_CHECKS):
            rate = learning_rate * min(1, 2 * (1 - check / _CHECKS))
            predicting["lr"] = rate
            # A selector that follows an untrained predictor settles on the wrong columns, so it waits.
            selecting["lr"] = 0.0 if predictor and check < _WARM_UP else _SELECTOR_RATE_SHARE * rate
            for _ in range(math.ceil(step_share * min(self.table.steps, max(rows, _SMALL_TABLE_STEPS)) / _CHECKS)):
                batch = self.train.take(torch.randint(rows, (_BATCH,)))
                optimiser.zero_grad()
                (row_losses(batch) * batch.weights).mean().backward()
                optimiser.step()
            with torch.no_grad():
                loss = self.valid.mean(valid_losses(self.valid))
            if loss < best_loss:
                best_loss, best_state, best_check = loss, copy.deepcopy(together.state_dict()), check
            elif check - best_check >= _PATIENCE:
                break
        together.load_state_dict(best_state)
        together.requires_grad_(False)

    def train_behind(self, choose: Chooser, learning_rate: float, step_share: float = 0.6) -> nn.Module:
        """A new predictor, shown only the chosen cells. One network alone needs fewer steps than a pair."""
        predictor = self.predictor()

        def masked_losses(batch: Batch) -> Tensor:
            return self.losses(predictor, batch, choose(batch.inputs))

        self.optimise(predictor, None, masked_losses, masked_losses, learning_rate, step_share)
        return predictor

    def full_network(self) -> nn.Module:
        """Trained on every column, once for all the methods that start from it."""

        def train() -> nn.Module:
            with seeded(derive_seed(self.table.seed, "full network")):
                return self.train_behind(lambda _: torch.ones(self.table.width), LEARNING_RATE, step_share=0.4)

        return self.table.shared("full network", train)

    def scorer(self, choose: Chooser, predictor: nn.Module) -> MaskedPredictor:
        return self.table.unthinned(_MaskedNetwork(self.table.task, self.features, choose, predictor))


def _predictions(task: Task, predictor: nn.Module, view: Tensor) -> NDArray[np.float64]:
    return task.inverse_link(predictor(view).numpy())


@dataclass(frozen=True)
class _MaskedNetwork:
    task: Task
    features: Features
    choose: Chooser
    predictor: nn.Module

    def predict_with_mask(self, cells: Cells) -> tuple[NDArray[np.float64], Masks]:
        predictions, masks = [], []
        for block in self.features.tensor(cells).split(_BLOCK):
            inputs = self.features(block)
            masks.append(self.choose(inputs).expand(len(block), -1))
            predictions.append(_predictions(self.task, self.predictor, self.features.apply_mask(inputs, masks[-1])))
        return np.concatenate(predictions), torch.cat(masks).numpy()


def any_mask_network(table: BenchmarkData, purpose: str) -> tuple[BaselineTrainer, nn.Module]:
    """A network trained under random masks of every density, and so valid under any. Each purpose has its own."""
    trainer = BaselineTrainer.of(table, mask_channel=True)

    def random_masks(inputs: Tensor) -> Tensor:
        return torch.rand(len(inputs), table.width) < 0.2 + 0.8 * torch.rand(len(inputs), 1)

    def train() -> nn.Module:
        with seeded(derive_seed(table.seed, purpose)):
            return trainer.train_behind(random_masks, LEARNING_RATE, step_share=1.0)

    return trainer, table.shared(purpose, train)


def judge(table: BenchmarkData) -> Judge:
    """A separate network, trained on random masks, that is shown only a method's cells.

    It has agreed no code with any selector, so a label smuggled in the mask's pattern is lost on it.
    """
    trainer, network = any_mask_network(table, "judge")

    def predictions(cells: Cells, masks: Masks) -> NDArray[np.float64]:
        features = trainer.features
        blocks = zip(features.tensor(cells).split(_BLOCK), torch.tensor(masks).split(_BLOCK), strict=True)
        return np.concatenate(
            [_predictions(table.task, network, features.apply_mask(features(x), shown)) for x, shown in blocks]
        )

    return predictions
