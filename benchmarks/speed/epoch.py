"""An epoch of pretraining on credit, beside the matrix multiplications in it."""

from itertools import pairwise

import torch

from benchmarks.speed.bench import Bench, Figures, timed
from diwift_dist.executor import SerialExecutor
from diwift_dist.pipeline.fit import pretrain_network
from diwift_dist.training.context import TrainingContext
from diwift_dist.training.pretrain import pretrain


def bare_products(sizes: tuple[int, ...], batch: int) -> list[tuple[torch.Tensor, ...]]:
    """The two factors and the result of each product in one step: forward, to the weights, and to the layer before."""
    products = []
    for index, (inputs, outputs) in enumerate(pairwise(sizes)):
        before, matrix, after = torch.randn(batch, inputs), torch.randn(outputs, inputs), torch.randn(batch, outputs)
        pairs = [(before, matrix.T), (after.T, before)] + [(after, matrix)] * (index > 0)
        products += [(left, right, left @ right) for left, right in pairs]
    return products


def epoch(bench: Bench) -> None:
    data, batch = bench.table("credit").dataset(), bench.settings.network.batch_size
    steps = len(data.train) // batch
    settings = bench.settings.updated({"pretrain.steps": steps, "effort": 1})
    network = pretrain_network(data, settings)
    context, predictor = TrainingContext.of(data, network.features, settings), network.predictor

    def ours(_: int) -> Figures:
        return {"seconds": timed(lambda: pretrain(context, predictor, SerialExecutor()))[0], "steps": steps}

    def bare(_: int) -> Figures:
        products = bare_products(predictor.sizes, batch) * steps
        return {"seconds": timed(lambda: [torch.mm(left, right, out=out) for left, right, out in products])[0]}

    bench.race("epoch", {"diwift": ours, "bare": bare}, 5)
