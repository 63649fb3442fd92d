import numpy as np
import pandas as pd
import pytest
import torch

from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.network.filters import copy_groups, spare_copies
from diwift_dist.network.runtime import seeded
from diwift_dist.selection.objective import Objective
from diwift_dist.tables.frames import dataset_from_frames
from tests.support import pretrained_context


def test_copies_are_found_under_other_names_and_units():
    with seeded(0):
        number, other, level = torch.randn(200), torch.randn(200), torch.randint(4, (200,)).float()
    cells = torch.stack([number, 3 * number + 1, other, level, (level + 2) % 4], 1)
    assert copy_groups(cells.numpy(), "aaaaa") == [[0, 1], [3, 4]]
    assert copy_groups(cells.numpy(), "abaaa") == [[3, 4]]


def spare(logits_of, settings, preferred=None):
    rng = np.random.default_rng(0)
    grade, x = rng.integers(20, size=4000), rng.normal(size=4000)
    table = pd.DataFrame({"name": [f"s{each}" for each in grade], "grade": grade, "x": x, "x_again": x})
    labels = rng.logistic(size=len(table)) < logits_of(table)
    settings = settings.updated({"effort": 1, "pretrain.steps": 400})
    context, predictor = pretrained_context(dataset_from_frames(table, labels), settings)
    every = np.ones(4, bool)
    objective = Objective(0.0, Limits(CostModel.uniform(4)), always=table.columns == preferred, routable=every)
    no_prior = np.zeros(context.train_sample.cells.shape, np.float32)
    return list(table.columns[spare_copies(context, predictor, every, objective, no_prior)])


@pytest.mark.parametrize(
    ("logits_of", "preferred", "expected"),
    [
        (lambda table: table.grade / 4 - 2.5, None, ["name", "x_again"]),
        (lambda table: np.where(table.grade % 2, 3, -3) * table.x, None, ["grade", "x_again"]),
        (lambda table: table.grade / 4 - 2.5, "name", ["grade", "x_again"]),
        (lambda table: table.x, "x_again", ["name", "x"]),
    ],
)
def test_a_levels_number_stays_unless_its_order_means_nothing_or_its_name_is_preferred(
    logits_of, preferred, expected, quick_settings
):
    assert spare(logits_of, quick_settings, preferred) == expected
