"""The stages of the routed method, in order: pretrain, screen, select and retrain."""

import logging
from dataclasses import dataclass

import torch

from diwift_dist import hyperparameters as hp
from diwift_dist.config.method import InfluenceSettings, RetrainSettings, SelectionSettings
from diwift_dist.executor import Executor
from diwift_dist.model import Model
from diwift_dist.networks.ensemble import Ensemble
from diwift_dist.networks.feature_design import design_features
from diwift_dist.networks.paper import unit_range
from diwift_dist.networks.restore import restore_selector, selector_tensors
from diwift_dist.networks.runtime import resolve_device
from diwift_dist.networks.selector import Selector
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.pipeline.results import (
    FitFacts,
    Pretrained,
    Retrained,
    Selected,
    Surrogate,
    ValidationScore,
    WithheldColumn,
)
from diwift_dist.pipeline.stage import Stage
from diwift_dist.seeds import derive_seed
from diwift_dist.selection.filters.shift_screen import screen
from diwift_dist.selection.prior import StabilityPenalty
from diwift_dist.selection.select import select
from diwift_dist.stages import stage_key
from diwift_dist.tables.batches import sample
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tasks import Classification
from diwift_dist.training import retrain as retraining
from diwift_dist.training.context import TrainingContext
from diwift_dist.training.pretrain import pretrain, pretraining_steps
from diwift_dist.training.warm_start import warm_start_weights

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pretrain(Stage[Surrogate]):
    """Design the features, and train a network under random masks; or on whole rows, as `published`."""

    warm_start: Model | None = None
    published: bool = False
    until: float = 1.0  # the share of the steps after which the weights are taken

    name = "pretrain"
    result_type = Surrogate

    def compute(self, executor: Executor) -> Surrogate:
        data, settings = self.data, self.settings
        count = min(hp.DESIGN_ROWS, max(hp.DESIGN_CELLS // len(data.encoder.names), 1000))
        features = design_features(data.encoder, sample(data.train, count, derive_seed(settings.seed)))
        features = unit_range(features) if self.published else features
        context = TrainingContext.of(data, features.to(resolve_device(settings.device)), settings)
        start = context.new_predictor()
        if self.warm_start is not None:
            start = warm_start_weights(self.warm_start, context, data.encoder, start)
        predictor = pretrain(
            context, start, executor, not self.published, stage_key(self.name, self.inputs), self.until
        )
        facts = FitFacts(pretrain_steps=pretraining_steps(context), null_loss=context.null_loss)
        if isinstance(context.task, Classification):
            facts["label_entropy"] = context.null_loss
        return Surrogate(Pretrained(features, predictor), context.every_column, facts)


@dataclass(frozen=True)
class Screen(Stage[Surrogate]):
    """Solve for the influence, and withhold the columns whose meaning shifts."""

    pretrained: Surrogate
    influence: InfluenceSettings
    always: tuple[str, ...]

    name = "influence"
    result_type = Surrogate

    def compute(self, executor: Executor) -> Surrogate:
        context, predictor = self.open(self.pretrained.network, self.pretrained.allowed)
        screened = screen(context, self.influence, predictor, self.column_mask(self.always), executor)
        withheld = [
            WithheldColumn(column=self.data.encoder.names[one.column], gain=one.gain, standard_error=one.standard_error)
            for one in screened.withheld
        ]
        facts = self.pretrained.facts | FitFacts(influence=screened.solution.report(), withheld=withheld)
        return Surrogate(Pretrained(context.features, screened.predictor), screened.allowed, facts)


@dataclass(frozen=True)
class Select(Stage[Selected]):
    """Choose each row's columns."""

    screened: Surrogate
    selection: SelectionSettings
    influence: InfluenceSettings
    prior: StabilityPenalty | None = None

    stream = "select"
    result_type = Selected

    @property
    def name(self) -> str:
        return "select" if self.prior is None else "select_stably"

    def compute(self, executor: Executor) -> Selected:
        context, predictor = self.open(self.screened.network, self.screened.allowed)
        always = self.column_mask(self.selection.always)
        allowed = self.screened.allowed.to(always.device)
        chosen = select(context, self.selection, self.influence, predictor, allowed, always, executor, self.prior)
        network = Pretrained(context.features.kept(chosen.selector.needed)[0], chosen.predictor)
        facts = self.screened.facts | FitFacts(price=chosen.price)
        return Selected(network, chosen.selector, chosen.columns_per_row, facts)


@dataclass(frozen=True)
class Retrain(Stage[Retrained]):
    """Train the final predictor behind the frozen selector."""

    selected: Selected
    retrain: RetrainSettings
    always: tuple[str, ...]

    name = "retrain"
    result_type = Retrained

    def compute(self, executor: Executor) -> Retrained:
        network, selector = self.selected.network, self.selected.selector
        every_column = torch.ones(network.features.column_count, dtype=torch.bool)
        context, start = self.open(network, every_column)
        selector = restore_selector(context.features, selector.describe(), selector_tensors(selector))  # on the device
        steps = context.steps(self.retrain.steps, retraining.USUAL_STEPS)
        predictor = retraining.retrain(context, start, selector.masks, steps)
        if not (self.always or retraining.finds_signal(context, predictor, selector.masks)):
            log.warning("No column predicts the labels well enough to pay its price, so the model reads nothing.")
            selector = TreeSelector.constant(~context.every_column)
            context = context.restricted(start, selector.needed)[0]
            predictor = retraining.constant_predictor(context)
        return _finish(self.data.encoder, context, selector, predictor, "routed", self.selected.facts)


@dataclass(frozen=True)
class NoSelection(Stage[Retrained]):
    """The same retraining with every column, as the reference."""

    pretrained: Surrogate
    retrain: RetrainSettings

    name = "no_selection"
    result_type = Retrained

    def compute(self, executor: Executor) -> Retrained:
        context, start = self.open(self.pretrained.network, self.pretrained.allowed)
        selector = TreeSelector.constant(context.every_column)
        steps = 2 * context.steps(self.retrain.steps, retraining.USUAL_STEPS)  # selection would have trained it too
        predictor = retraining.retrain(context, start, selector.masks, steps)
        return _finish(self.data.encoder, context, selector, predictor, "none", self.pretrained.facts)


def _finish(
    encoder: Encoder, context: TrainingContext, selector: Selector, predictor: Ensemble, objective: str, facts: FitFacts
) -> Retrained:
    valid = context.valid_sample
    masks = selector.masks(valid.cells)
    loss = valid.mean(context.loss.value(predictor(context.features.view(valid.inputs, masks)), valid.labels))
    score = ValidationScore(loss=loss, columns_per_row=valid.mean(masks.sum(1).float()))
    if isinstance(context.task, Classification):
        score["log_loss"] = loss
    withheld = facts.get("withheld", [])
    names = [entry["column"] for entry in withheld]
    model = Model(encoder, selector.fitted(), predictor.fitted(context.features), objective, names)
    return Retrained(model, facts | FitFacts(withheld=withheld, valid=score))
