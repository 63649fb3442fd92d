"""The three-layer network and the training loop that the neural baselines share."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import entropy
from torch import Tensor, nn

from diwift_dist.baselines.task import Task, Trial
from diwift_dist.evaluation.faithfulness import Judge, Scorer
from diwift_dist.networks.feature_design import design_features
from diwift_dist.networks.features import Batch, Features, Kind
from diwift_dist.networks.loss import class_logits, loss_for
from diwift_dist.networks.runtime import seeded
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.rows import Cells, Masks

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


def sized_trials(task: Task) -> list[Trial]:
    """For methods that read a set number of columns: that number is tuned or, where it is given, the learning rate."""
    return [
        {"columns": columns, "learning_rate": rate}
        for rate in (LEARNING_RATE, 3 * LEARNING_RATE, LEARNING_RATE / 3)
        for columns in task.column_counts()
    ]


def top_columns(scores: Tensor, count: int) -> Tensor:
    return torch.zeros_like(scores, dtype=torch.bool).scatter_(-1, scores.topk(count).indices, True)


@dataclass(frozen=True)
class Bench:
    """A task's rows as network inputs."""

    task: Task
    features: Features
    train: Batch
    valid: Batch

    @classmethod
    def of(cls, task: Task, mask_channel: bool = False) -> "Bench":
        """The default method's features. As published, a baseline's network sees a hidden cell as plain zeros."""

        def build() -> Bench:
            features = task.shared("features", lambda: design_features(task.data.encoder, task.train))
            kept = (features.kind != Kind.SHOWN) | mask_channel
            names = ("column", "kind", "a", "b", "centre")
            features = replace(features, **{name: getattr(features, name)[kept] for name in names})
            return cls(task, features, features.batch(task.train), features.batch(task.valid))

        return task.shared(f"bench {mask_channel}", build)

    @property
    def label_entropy(self) -> float:
        return float(entropy(np.bincount(self.task.train.labels)))

    def predictor(self) -> nn.Sequential:
        return mlp(self.features.width, self.task.data.encoder.task.n_outputs)

    def selector(self) -> nn.Sequential:
        return mlp(self.features.width, self.features.column_count)

    def losses(self, predictor: nn.Module, batch: Batch, masks: Tensor) -> Tensor:
        return loss_for(self.task.data.encoder.task).value(
            predictor(self.features.view(batch.inputs, masks)), batch.labels
        )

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
        decay = self.label_entropy * max(5e-5, 2 / rows)
        optimiser = torch.optim.Adam([{"params": part.parameters()} for part in together], learning_rate, fused=True)
        predicting, selecting = optimiser.param_groups
        predicting["weight_decay"] = decay  # on a selector, whose gradients are faint, it would erase the choice
        best_loss, best_state, best_check = math.inf, copy.deepcopy(together.state_dict()), 0
        for check in range(_CHECKS):
            rate = learning_rate * min(1, 2 * (1 - check / _CHECKS))
            predicting["lr"] = rate
            # A selector that follows an untrained predictor settles on the wrong columns, so it waits.
            selecting["lr"] = 0.0 if predictor and check < _WARM_UP else _SELECTOR_RATE_SHARE * rate
            for _ in range(math.ceil(step_share * min(self.task.steps, max(rows, _SMALL_TABLE_STEPS)) / _CHECKS)):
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
            with seeded(derive_seed(self.task.seed, "full network")):
                return self.train_behind(lambda _: torch.ones(self.task.width), LEARNING_RATE, step_share=0.4)

        return self.task.shared("full network", train)

    def scorer(self, choose: Chooser, predictor: nn.Module) -> Scorer:
        return self.task.unthinned(_MaskedNetwork(self.features, choose, predictor))


def _probabilities(predictor: nn.Module, view: Tensor) -> NDArray[np.float64]:
    return class_logits(predictor(view)).double().softmax(1).numpy()


@dataclass(frozen=True)
class _MaskedNetwork:
    features: Features
    choose: Chooser
    predictor: nn.Module

    def score(self, cells: Cells) -> tuple[NDArray[np.float64], Masks]:
        probabilities, masks = [], []
        for block in self.features.tensor(cells).split(_BLOCK):
            inputs = self.features(block)
            masks.append(self.choose(inputs).expand(len(block), -1))
            probabilities.append(_probabilities(self.predictor, self.features.view(inputs, masks[-1])))
        return np.concatenate(probabilities), torch.cat(masks).numpy()


def any_mask_network(task: Task, purpose: str) -> tuple[Bench, nn.Module]:
    """A network trained under random masks of every density, and so valid under any. Each purpose has its own."""
    bench = Bench.of(task, mask_channel=True)

    def random_masks(inputs: Tensor) -> Tensor:
        return torch.rand(len(inputs), task.width) < 0.2 + 0.8 * torch.rand(len(inputs), 1)

    def train() -> nn.Module:
        with seeded(derive_seed(task.seed, purpose)):
            return bench.train_behind(random_masks, LEARNING_RATE, step_share=1.0)

    return bench, task.shared(purpose, train)


def judge(task: Task) -> Judge:
    """The network of `faithfulness.judged_auc`. It shares no weights with any method."""
    bench, network = any_mask_network(task, "judge")

    def probabilities(cells: Cells, masks: Masks) -> NDArray[np.float64]:
        features = bench.features
        blocks = zip(features.tensor(cells).split(_BLOCK), torch.tensor(masks).split(_BLOCK), strict=True)
        return np.concatenate([_probabilities(network, features.view(features(x), shown)) for x, shown in blocks])

    return probabilities
