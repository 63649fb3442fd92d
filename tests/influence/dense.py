"""Small problems, and their curvature as a dense float64 matrix built by autograd."""

from dataclasses import dataclass, replace

import torch
from torch.func import hessian, jacrev

from diwift_dist.influence.curvature import Curvature, Ekfac, mean_loss_gradient
from diwift_dist.influence.solvers import System
from diwift_dist.network.runtime import seeded
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.tasks import Loss, Regression, classification


@dataclass
class Small:
    loss: Loss
    predictor: Surrogate
    x: torch.Tensor
    y: torch.Tensor
    valid_x: torch.Tensor
    valid_y: torch.Tensor

    def outputs(self, weights, x):
        return replace(self.predictor, weights=weights)(x)

    def system(self, damping=0.01, precondition=True, exact=False):
        curvature = Curvature.of(self.loss, self.predictor, self.x, self.y, torch.ones_like(self.x[:, 0]), exact)
        target = mean_loss_gradient(
            self.loss, self.predictor, self.valid_x, self.valid_y, torch.ones_like(self.valid_x[:, 0])
        )
        with seeded(0):
            return System(curvature, target, damping, Ekfac.of(curvature) if precondition else None)

    def dense_curvature(self, exact=False):
        weights, x = self.predictor.weights.double(), self.x.double()
        if exact:
            return hessian(lambda w: self.loss.value(self.outputs(w, x), self.y).mean())(weights)
        jacobian = torch.vmap(jacrev(self.outputs), (None, 0))(weights, x[:, None])[:, 0]
        outputs = self.outputs(weights, x)
        p = outputs.sigmoid() if outputs.shape[1] == 1 else outputs.softmax(1)
        middle = torch.diag_embed(p) - p[:, :, None] * p[:, None, :]
        middle = torch.ones_like(middle) if self.y.is_floating_point() else middle
        return torch.einsum("nci,nck,nkj->ij", jacobian, middle, jacobian) / len(x)

    def dense_solution(self, damping=0.01, exact=False):
        weights = self.predictor.weights.double()
        target = jacrev(lambda w: self.loss.value(self.outputs(w, self.valid_x.double()), self.valid_y).mean())(weights)
        return torch.linalg.solve(self.dense_curvature(exact) + damping * torch.eye(len(weights)), target)


def small_problem(hidden=(8, 8), classes=2, rows=1500, dtype=torch.float32, steps=150):
    """A briefly trained predictor on five columns. One "class" means regression."""
    task = Regression() if classes == 1 else classification(classes)
    loss = task.loss
    with seeded(0):
        x = torch.randn(rows + 300, 5, dtype=dtype)
        logits = x @ torch.randn(5, classes, dtype=dtype) / 2
        logits[:, 0] += x[:, 0] * x[:, 1]
        y = logits[:, 0] / 2 if classes == 1 else torch.multinomial(logits.softmax(1), 1)[:, 0]
        predictor = Surrogate.initial((5, *hidden, task.n_outputs))
    predictor = replace(predictor, weights=predictor.weights.to(dtype))
    for _ in range(steps):
        predictor.weights.sub_(mean_loss_gradient(loss, predictor, x[:rows], y[:rows], torch.ones(rows, dtype=dtype)))
    return Small(loss, predictor, x[:rows], y[:rows], x[rows:], y[rows:])


def relative_error(found, expected):
    return float((found.double() - expected).norm() / expected.norm())
