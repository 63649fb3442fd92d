"""The published retraining: one network behind frozen gates, with no cell hidden beyond them."""

from collections.abc import Callable, Iterator
from itertools import islice

from torch import Tensor

from diwift_dist.networks.predictor import Predictor
from diwift_dist.training.context import TrainingContext, require_finite
from diwift_dist.training.optimiser import lr_schedule
from diwift_dist.training.pretrain import masked_gradient

USUAL_STEPS = 600
_CHECKPOINTS = 10


def retraining_checkpoints(
    context: TrainingContext, start: Predictor, gates: Callable[[Tensor], Tensor], steps: int
) -> Iterator[Predictor]:
    """Copies of the network at even intervals. `gates` maps cells to their factors, [rows, columns]."""
    network = start.copy()
    optimiser, interval = context.optimiser(network), max(steps // _CHECKPOINTS, 1)
    for step, (batch, factors) in enumerate(islice(context.batches(context.seed("retrain"), gates), steps), 1):
        rate = lr_schedule(context.settings.network.learning_rate / 2, step / steps)
        optimiser.descend(masked_gradient(context, network, batch, factors), rate)
        if (steps - step) % interval == 0:
            yield require_finite(network, "retrain").copy()
