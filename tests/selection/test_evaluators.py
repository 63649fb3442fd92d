"""What selection relies on from every evaluator."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from diwift_dist.model.features import FeatureKind, FeatureMap
from diwift_dist.network.evaluator import NetworkEvaluator
from diwift_dist.network.features import Batch, Features
from diwift_dist.network.runtime import seeded
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.tasks import Binary, Multiclass, Regression
from tests.selection.known import KnownLosses

ROWS = 200
CELLS = np.random.default_rng(0).normal(size=(ROWS, 4)).astype(np.float32)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 1.5, ROWS).astype(np.float32)
SHOWN = np.array([True, True, False, False])
MOVES = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 1]], bool)


def known(cells):
    return replace(KnownLosses.of(cells, cells * np.float32([2, 1, -1, 0.5])), weights=WEIGHTS)


def network(task, labels):
    """An untrained surrogate on two features of each column."""

    def evaluator(cells):
        fitted = FeatureMap(np.arange(8) // 2, np.full(8, FeatureKind.VALUE), *np.zeros((3, 8)), *np.zeros((2, 4, 0)))
        inputs = np.stack([cells, np.tanh(cells)], 2).reshape(ROWS, 8)
        with seeded(0):
            surrogate = Surrogate.initial((8, 6, task.n_outputs))
        rows = Batch(*map(torch.tensor, (cells, inputs, labels, WEIGHTS)))
        return NetworkEvaluator.of(replace(surrogate, weights=3 * surrogate.weights), Features(fitted), task.loss, rows)

    return evaluator


EVALUATORS = {
    "known": known,
    "network, binary": network(Binary(), np.arange(ROWS) % 2),
    "network, multiclass": network(Multiclass(3), np.arange(ROWS) % 3),
    "network, regression": network(Regression(), CELLS[:, 0].copy()),
}


@pytest.fixture(params=EVALUATORS)
def build(request):
    return EVALUATORS[request.param]


@pytest.fixture
def rows(build):
    return build(CELLS).take(slice(None), 1.0).with_label_share(0.5)


def test_gains_add_up_to_the_changes_in_the_loss(rows):
    changes = [rows.loss(SHOWN & ~move) - rows.loss(SHOWN | move) for move in MOVES]
    assert np.abs(changes).max() > 0.01
    assert rows.weights @ rows.gains(SHOWN, MOVES) == pytest.approx(changes, abs=1e-5)


def test_a_loss_does_not_depend_on_the_questions_before_it(rows):
    fresh = rows.take(slice(None)).loss(SHOWN)
    rows.loss(~SHOWN)
    assert rows.loss(SHOWN | MOVES[2], without=MOVES[2]) == pytest.approx(fresh, abs=1e-5)
    assert rows.loss(SHOWN) == pytest.approx(fresh, abs=1e-5)


def test_the_losses_of_two_parts_add_up_to_the_whole(rows):
    parts = rows.take(np.arange(0, ROWS, 2)), rows.take(np.arange(1, ROWS, 2))
    assert sum(part.loss(SHOWN) for part in parts) == pytest.approx(rows.loss(SHOWN), abs=1e-5)
    np.testing.assert_array_equal(parts[1].cells, CELLS[1::2])
    np.testing.assert_array_equal(parts[1].labels, rows.labels[1::2])


def test_fewer_rows_of_the_same_total_weight_gain_more_by_chance(rows):
    few = rows.take(slice(50), 1.0)
    assert few.weights == pytest.approx(WEIGHTS[:50] / WEIGHTS[:50].sum())
    assert few.chance_gain > 2 * rows.chance_gain > 0


def test_each_row_is_answered_under_its_own_mask_whatever_its_other_cells_hold(build):
    odd = np.arange(ROWS)[:, None] % 2 == 1
    masks, rows = np.where(odd, SHOWN, ~SHOWN), build(CELLS)
    outputs = rows.outputs(masks)
    np.testing.assert_allclose(outputs, np.where(odd, rows.outputs(SHOWN), rows.outputs(~SHOWN)), atol=1e-5)
    np.testing.assert_array_equal(build(np.where(masks, CELLS, 7)).outputs(masks), outputs)


def test_against_its_own_predictions_no_column_does_harm_in_the_mean(rows):
    own, every = rows.with_label_share(0), np.ones(4, bool)
    assert own.loss(every, recentred=True) < own.loss(SHOWN, recentred=True)


def test_realised_losses_are_those_of_the_labels(build):
    rows = build(CELLS)
    realised = rows.weights @ rows.realised(rows.outputs(SHOWN))
    assert realised == pytest.approx(rows.loss(SHOWN, recentred=True), rel=0.05)


@dataclass(frozen=True)
class Staked:
    """A criterion: the size of the output, times each row's stake."""

    stakes: np.ndarray

    def take(self, rows):
        return Staked(self.stakes[rows])

    def expected(self, outputs, targets):
        return self.stakes * np.abs(outputs[..., 0])


def test_a_network_chooses_by_its_criterion_and_not_by_its_training_loss():
    rows = replace(EVALUATORS["network, binary"](CELLS), criterion=Staked(CELLS[:, 3] ** 2)).take(slice(20, 90))
    without, with_it = (CELLS[20:90, 3] ** 2 * np.abs(rows.outputs(one)[:, 0]) for one in (SHOWN, SHOWN | MOVES[2]))
    assert rows.loss(SHOWN) == pytest.approx(rows.weights @ without, rel=1e-5)
    np.testing.assert_allclose(rows.gains(SHOWN, MOVES)[:, 2], without - with_it, atol=1e-4)
