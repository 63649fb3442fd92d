"""The stages of the published method: pretrain on whole rows, select by influence, retrain."""

import logging
from dataclasses import replace

from diwift_dist.networks.loss import losses
from diwift_dist.networks.runtime import one_thread
from diwift_dist.pipeline.fit import Fitted, Fitting, fitted_from
from diwift_dist.stages import Artifact
from diwift_dist.training.paper import train_selector

log = logging.getLogger(__name__)

_LIGHT_L2 = 1e-5
_LONGER_STEPS = 3000
_FASTER = 3


def _pretrain(fitting: Fitting) -> tuple[Fitting, Artifact]:
    """As usual, or longer and with less weight decay, whichever does better on validation.

    Numbers squeezed into [0, 1] need large weights, and under the usual decay the network misses even x1 x2.
    """
    settings = fitting.settings
    candidates = [fitting]
    if settings.network.l2 == "auto" and settings.pretrain.steps == "auto":
        network = {"l2": _LIGHT_L2, "learning_rate": _FASTER * settings.network.learning_rate}
        bolder = settings.updated({"network": network, "pretrain.steps": _LONGER_STEPS})
        candidates.append(replace(fitting, settings=bolder))

    def valid_loss(attempt: tuple[Fitting, Artifact]) -> float:
        problem, predictor = fitting.open(attempt[1])
        with one_thread():
            valid = problem.valid_sample
            return valid.mean(losses(predictor(valid.inputs), valid.labels))

    return min(((candidate, candidate.pretrain(published=True)) for candidate in candidates), key=valid_loss)


def fit_published(fitting: Fitting) -> Fitted:
    settings = fitting.settings
    if settings.selection.max_columns is not None or settings.selection.price != "auto":
        log.warning("The published objective puts no price on columns, so price and max_columns have no effect.")
    fitting, pretrained = _pretrain(fitting)

    def select() -> Artifact:
        problem, predictor = fitting.open(pretrained)
        always = fitting.always(problem.features.device)
        selector, solution = train_selector(problem, predictor, always, fitting.executor)
        tensors = {f"selector.{name}": value.cpu() for name, value in selector.state_dict().items()}
        facts = {"influence": solution.facts(), "price": 0.0, "selector": selector.describe()}
        return Artifact(pretrained.tensors | tensors, pretrained.facts | facts)

    inputs = {
        "after": pretrained.key,
        "paper": settings.paper,
        "chains": settings.influence.chains,
        "always": settings.selection.always,
    }
    return fitted_from(fitting.retrain(fitting.run("select", inputs, select)), pretrained)
