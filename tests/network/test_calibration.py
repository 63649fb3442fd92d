import pytest
import torch

from diwift_dist.network.calibration import fit_calibration
from diwift_dist.network.features import Batch
from diwift_dist.network.runtime import seeded
from diwift_dist.tasks.loss import BinaryLogLoss, MulticlassLogLoss, class_logits


@pytest.mark.parametrize(("outputs", "loss"), [(1, BinaryLogLoss()), (3, MulticlassLogLoss(3))])
def test_an_overconfident_and_shifted_predictor_is_put_right(outputs, loss):
    with seeded(0):
        truth = torch.randn(20_000, outputs)
        labels = torch.multinomial(class_logits(truth).softmax(1), 1)[:, 0]
    claimed = 2 * truth + torch.arange(1.0, outputs + 1)
    scale, intercept = fit_calibration(loss, claimed, Batch(truth, truth, labels, torch.ones(len(labels))))
    error = class_logits(scale * claimed + intercept).softmax(1) - class_logits(truth).softmax(1)
    assert float(scale) == pytest.approx(0.5, abs=0.03)
    assert float(error.abs().mean()) < 0.01
