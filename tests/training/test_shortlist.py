import torch

from diwift_dist.networks.runtime import seeded
from diwift_dist.training.elimination import cheapest_first
from diwift_dist.training.shortlist import copies


def test_copies_are_found_under_other_names_and_units_and_the_preferred_one_stays():
    with seeded(0):
        number, other, level = torch.randn(200), torch.randn(200), torch.randint(4, (200,)).float()
    cells = torch.stack([number, 3 * number + 1, other, level, (level + 2) % 4], 1)
    assert copies(cells, torch.zeros(5)).tolist() == [False, True, False, False, True]
    assert copies(cells, torch.tensor([0, 1, 0, 0, 0])).tolist() == [True, False, False, False, True]


def test_elimination_measures_a_redundant_partner_again_before_removing_it():
    left = {"a", "b", "c"}

    def worth(name):
        return 2 if name == "c" else 0 if {"a", "b"} <= left else 9

    for name, _ in cheapest_first("abc", worth, limit=5):
        left.remove(name)
    assert left == {"b"}
