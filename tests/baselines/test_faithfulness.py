from dataclasses import dataclass

import numpy as np
import pytest

from benchmarks.datasets import dataset_from_table
from diwift_dist.baselines.data import BenchmarkData, flip_rate
from diwift_dist.baselines.network import judge
from diwift_dist.config import Settings
from diwift_dist.tables.rows import in_memory
from diwift_dist.tasks import Binary, Regression
from tests.baselines.tables import mixed


@dataclass
class Sign:
    """Decides by the sign of the first column, and claims to have read one column."""

    claimed: int

    def predict_with_mask(self, cells):
        positive = (cells[:, 0] > 0).astype(float)
        return np.stack([1 - positive, positive], 1), np.tile(np.arange(2) == self.claimed, (len(cells), 1))


def test_only_a_false_claim_flips_decisions():
    cells = np.random.default_rng(0).standard_normal((4000, 2)).astype(np.float32)
    assert flip_rate(Binary(), Sign(claimed=0), cells) == 0
    assert flip_rate(Binary(), Sign(claimed=1), cells) == pytest.approx(0.5, abs=0.03)


def test_a_number_flips_when_it_moves_by_a_tenth_of_the_targets_spread():
    class Unowned:
        def predict_with_mask(self, cells):
            return cells[:, :1], np.zeros(cells.shape, bool)

    cells = np.resize(np.float32([0, 1]), (4000, 1))
    assert flip_rate(Regression(), Unowned(), 0.09 * cells) == 0
    assert flip_rate(Regression(), Unowned(), 0.11 * cells) == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
def test_the_judge_credits_useful_cells_and_not_a_label_in_the_mask():
    task = BenchmarkData(dataset_from_table(mixed(3000)), Settings(effort=0.1))
    test, names, network = in_memory(task.data.test), np.array(task.data.encoder.names), judge(task)

    def judged_auc(masks):
        return task.estimates(test, network(test.cells, masks), masks)["auc"].value

    useful = np.tile(np.isin(names, ["signal", "kind"]), (len(test), 1))
    assert judged_auc(useful) > 0.9
    # A code may suit the judge by chance, but then its mirror image suits it as badly.
    codes = [names == np.where(test.labels == label, "a", "b")[:, None] for label in (0, 1)]
    assert np.mean([judged_auc(code) for code in codes]) == pytest.approx(0.5, abs=0.07)
