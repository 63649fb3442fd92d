"""Each loss's hand-written derivatives against autograd, and its value against the task's own."""

import numpy as np
import pytest
import torch
from torch.func import grad, hessian

from diwift_dist.network.loss import loss_for
from diwift_dist.network.runtime import seeded
from diwift_dist.tasks import Binary, Multiclass, Regression

CASES = [(Binary(), [0, 1, 1]), (Multiclass(3), [2, 0, 1]), (Regression(), [3.7, -2.0, 0.0])]


@pytest.fixture(params=CASES, ids=lambda case: case[0].name)
def case(request):
    task, labels = request.param
    outputs = torch.linspace(-2, 3, 3 * task.n_outputs, dtype=torch.float64).view(3, -1) ** 2 - 1
    return task, loss_for(task), outputs, torch.tensor(np.array(labels))


def test_the_value_is_the_tasks_row_loss(case):
    task, loss, outputs, labels = case
    expected = task.row_losses(labels.numpy(), task.inverse_link(outputs.numpy()))
    np.testing.assert_allclose(loss.value(outputs, labels), expected)
    np.testing.assert_allclose(loss.soft_value(outputs, loss.targets(labels)), expected)


def test_derivatives_match_autograd(case):
    _, loss, outputs, labels = case

    def total(x):
        return loss.value(x, labels).sum()

    dense = torch.einsum("rirj->rij", hessian(total)(outputs))
    torch.testing.assert_close(loss.gradient(outputs, labels), grad(total)(outputs))
    torch.testing.assert_close(loss.hessian_diagonal(outputs), dense.diagonal(dim1=1, dim2=2))
    torch.testing.assert_close(loss.hessian_product(outputs, outputs), (dense @ outputs[..., None])[..., 0])
    with seeded(0):
        roots = loss.hessian_root(outputs.repeat(4000, 1)).view(4000, 3, -1)
    torch.testing.assert_close(torch.einsum("nri,nrj->rij", roots, roots) / 4000, dense, rtol=0, atol=0.01)


@pytest.mark.parametrize(
    ("task", "labels"),
    [(Binary(), [0, 0, 0, 1]), (Multiclass(3), [0, 1, 2, 2]), (Regression(), [-1.0, 1.0, -1.0, 1.0])],
)
def test_the_null_loss_is_that_of_the_intercept(task, labels):
    labels, loss = torch.tensor(labels), loss_for(task)
    counts = 1000 * labels.unique(return_counts=True)[1].numpy()
    outputs = loss.fit_intercept_only(counts).expand(4, -1)
    assert float(loss.value(outputs, labels).mean()) == pytest.approx(task.null_loss(counts), rel=1e-5)
