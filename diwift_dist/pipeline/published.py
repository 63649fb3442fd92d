"""The stages of the published method: pretrain on whole rows, select by influence, retrain."""

import logging
from dataclasses import dataclass

from diwift_dist.config import Settings, TrainingSettings
from diwift_dist.config.paper import PaperSettings
from diwift_dist.executor import Executor
from diwift_dist.networks.runtime import one_thread
from diwift_dist.pipeline.method import Pretrain, Retrain
from diwift_dist.pipeline.results import FitFacts, Fitted, Selected, Surrogate
from diwift_dist.pipeline.stage import Stage
from diwift_dist.selection.published import train_selector
from diwift_dist.stages import Stages
from diwift_dist.tables.dataset import Dataset

log = logging.getLogger(__name__)

_LIGHT_L2 = 1e-5
_LONGER_STEPS = 3000
_FASTER = 3


@dataclass(frozen=True)
class SelectPublished(Stage[Selected]):
    """The paper's Algorithm 2."""

    pretrained: Surrogate
    paper: PaperSettings
    chains: int
    always: tuple[str, ...]

    name = "select"
    result_type = Selected

    def compute(self, executor: Executor) -> Selected:
        context, predictor = self.open(self.pretrained.network)
        always, train = self.column_mask(self.always), context.train_sample
        selector, solution = train_selector(context, self.paper, self.chains, predictor, always, executor)
        facts = self.pretrained.facts | FitFacts(influence=solution.report(), price=0.0)
        return Selected(
            self.pretrained.network, selector, train.mean(selector.masks(train.cells).sum(1).float()), facts
        )


def _pretrain(
    data: Dataset, settings: Settings, executor: Executor, stages: Stages
) -> tuple[TrainingSettings, Surrogate]:
    """As usual, or longer and with less weight decay, whichever does better on validation.

    Numbers squeezed into [0, 1] need large weights, and under the usual decay the network misses even x1 x2.
    """
    candidates = [settings]
    if settings.network.l2 == "auto" and settings.pretrain.steps == "auto":
        network = {"l2": _LIGHT_L2, "learning_rate": _FASTER * settings.network.learning_rate}
        candidates.append(settings.updated({"network": network, "pretrain.steps": _LONGER_STEPS}))

    def valid_loss(attempt: tuple[Pretrain, Surrogate]) -> float:
        context, predictor = attempt[0].open(attempt[1].network)
        with one_thread():
            valid = context.valid_sample
            return valid.mean(context.loss.value(predictor(valid.inputs), valid.labels))

    attempts = [Pretrain(data, candidate.training, published=True) for candidate in candidates]
    best, pretrained = min(((stage, stage.run(executor, stages)) for stage in attempts), key=valid_loss)
    return best.settings, pretrained


def fit_published(data: Dataset, settings: Settings, executor: Executor, stages: Stages) -> Fitted:
    if settings.selection.max_columns is not None or settings.selection.price != "auto":
        log.warning("The published objective puts no price on columns, so price and max_columns have no effect.")
    training, pretrained = _pretrain(data, settings, executor, stages)
    always, chains = settings.selection.always, settings.influence.chains
    selected = SelectPublished(data, training, pretrained, settings.paper, chains, always).run(executor, stages)
    final = Retrain(data, training, selected, settings.retrain, always, published=True).run(executor, stages)
    return Fitted(final.model, final.key, final.facts, pretrained.network)
