"""The stages of the published method: pretrain on whole rows, select by influence, retrain.

As in the authors' code, every choice between checkpoints goes by validation AUC.
"""

import logging
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from torch import Tensor

from diwift_dist.config import Settings, TrainingSettings
from diwift_dist.config.method import PaperSettings, RetrainSettings
from diwift_dist.executor import Executor
from diwift_dist.fit.method import Pretrain
from diwift_dist.fit.stage import FitFacts, Fitted, Retrained, Screened, Stage, TrainedSurrogate, ValidationScore
from diwift_dist.model import Model
from diwift_dist.model.flat_arrays import under
from diwift_dist.model.predictors import Blend
from diwift_dist.network.calibration import fit_calibration
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.features import as_tensors
from diwift_dist.network.runtime import one_thread, seeded
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.paper.selector import (
    USUAL_STEPS,
    PublishedSelector,
    new_selector,
    retraining_checkpoints,
    train_epochs,
)
from diwift_dist.runs.stages import Artifact, Stages
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tasks.metrics import classification_metrics

log = logging.getLogger(__name__)

_LIGHT_L2 = 1e-5
_LONGER_STEPS = 3000
_FASTER = 3
_PATIENCE = 2  # epochs without a gain; a falling temperature always goes on to its floor


def _validation_auc(context: TrainingContext, predictor: Surrogate, gates: Tensor) -> float:
    """gates: [columns] or [validation rows, columns]. It is 0 where the validation rows hold one class."""
    valid = context.valid_sample
    outputs = predictor(context.features.apply_mask(valid.inputs, gates)).double().numpy(force=True)
    labels, weights = valid.labels.numpy(force=True), valid.weights.numpy(force=True)
    return classification_metrics(labels, context.task.inverse_link(outputs), weights)["auc"] or 0.0


@dataclass(frozen=True)
class TrainedGates:
    """The result of the published selection: the pretrained network, and a `PublishedSelector`'s state."""

    network: TrainedSurrogate
    state: dict[str, Tensor]
    temperature: float | None
    facts: FitFacts
    key: str = ""

    def to_artifact(self) -> Artifact:
        state = {f"selector.{name}": value.cpu() for name, value in self.state.items()}
        facts = {"selector": {"temperature": self.temperature}, "facts": self.facts}
        return Artifact(self.network.to_tensors() | state, facts)

    @classmethod
    def from_artifact(cls, kept: Artifact) -> Self:
        network, state = TrainedSurrogate.from_tensors(kept.tensors), as_tensors(under("selector", kept.tensors))
        return cls(network, state, kept.facts["selector"]["temperature"], kept.facts["facts"], kept.key)


@dataclass(frozen=True)
class SelectPublished(Stage[TrainedGates]):
    """The paper's Algorithm 2. The epoch is kept whose gates serve the frozen network best."""

    pretrained: Screened
    paper: PaperSettings
    chains: int
    always: tuple[str, ...]

    name = "select"
    result_type = TrainedGates

    def compute(self, executor: Executor) -> TrainedGates:
        context, predictor = self.open(self.pretrained.network)
        selector = new_selector(context.features, self.paper, self.column_mask(self.always))
        facts, valid = self.pretrained.facts | FitFacts(price=0.0), context.valid_sample
        if self.paper.steps != 0:
            best_auc, stale = -1.0, 0
            for solution in train_epochs(context, self.paper, self.chains, predictor, selector, executor):
                auc, stale = _validation_auc(context, predictor, selector.gates(valid.inputs)), stale + 1
                if auc >= best_auc:
                    best_auc, stale, best_state = auc, 0, deepcopy(selector.state_dict())
                    facts["influence"] = solution.report()
                if stale == _PATIENCE and self.paper.final_temperature == 1:
                    break
            selector.load_state_dict(best_state)
        return TrainedGates(self.pretrained.network, selector.state_dict(), selector.temperature, facts)


@dataclass(frozen=True)
class RetrainPublished(Stage[Retrained]):
    """Train the pretrained network on behind the frozen gates, then calibrate it."""

    selected: TrainedGates
    retrain: RetrainSettings

    name = "retrain"
    result_type = Retrained

    def compute(self, executor: Executor) -> Retrained:
        context, start = self.open(self.selected.network)
        features, valid = context.features, context.valid_sample
        with seeded(0):  # building it draws weights, which are then overwritten
            selector = PublishedSelector(features, self.selected.state["always"], self.selected.temperature)
        selector.load_state_dict(self.selected.state)
        gates, steps = selector.gates(valid.inputs), context.steps(self.retrain.steps, USUAL_STEPS)
        checkpoints = retraining_checkpoints(
            context, start, lambda cells: selector.gates(features(cells).contiguous()), steps
        )
        network = max(reversed(list(checkpoints)), key=lambda checkpoint: _validation_auc(context, checkpoint, gates))
        view = features.apply_mask(valid.inputs, gates)
        scale, intercept = fit_calibration(context.loss, network(view), valid)
        head = network.as_head(features.fitted, float(scale))
        predictor = Blend((head,), np.ones(1, np.float32), intercept.numpy(force=True))
        model = Model(self.data.encoder, selector.fitted(), selector.gating(predictor), "paper", [])
        loss = valid.mean(context.loss.value(scale * network(view) + intercept, valid.labels))
        columns = valid.mean(selector.masks(valid.cells).sum(1).float())
        score = ValidationScore(loss=loss, log_loss=loss, columns_per_row=columns)
        return Retrained(model, self.selected.facts | FitFacts(withheld=[], valid=score))


def _pretrain(
    data: Dataset, settings: Settings, executor: Executor, stages: Stages
) -> tuple[TrainingSettings, Screened]:
    """As usual, or longer and with less weight decay, whichever does better when it is finished.

    Numbers squeezed into [0, 1] need large weights, and under the usual decay the network misses even x1 x2.
    """
    candidates = [settings]
    if settings.network.l2 == "auto" and settings.pretrain.steps == "auto":
        network = {"l2": _LIGHT_L2, "learning_rate": _FASTER * settings.network.learning_rate}
        candidates.append(settings.updated({"network": network, "pretrain.steps": _LONGER_STEPS}))

    def auc(attempt: tuple[Pretrain, Screened]) -> float:
        context, predictor = attempt[0].open(attempt[1].network)
        with one_thread():
            return _validation_auc(context, predictor, context.every_column)

    attempts = [Pretrain(data, candidate.training, published=True) for candidate in candidates]
    best, pretrained = max(((stage, stage.run(executor, stages)) for stage in attempts), key=auc)
    if settings.paper.checkpoint < 1:
        pretrained = replace(best, until=settings.paper.checkpoint).run(executor, stages)
    return best.settings, pretrained


def fit_published(data: Dataset, settings: Settings, executor: Executor, stages: Stages) -> Fitted:
    if settings.selection.max_columns is not None or settings.selection.price != "auto":
        log.warning("The published objective puts no price on columns, so price and max_columns have no effect.")
    training, pretrained = _pretrain(data, settings, executor, stages)
    always, chains = settings.selection.always, settings.influence.chain_count(settings.workers)
    selected = SelectPublished(data, training, pretrained, settings.paper, chains, always).run(executor, stages)
    final = RetrainPublished(data, training, selected, settings.retrain).run(executor, stages)
    return Fitted(final.model, final.key, final.facts, pretrained.network)
