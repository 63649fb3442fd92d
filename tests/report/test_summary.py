import pytest

from diwift_dist.report.summary import verdict


@pytest.mark.parametrize(
    ("interval", "words"),
    [([0.01, 0.03], "a gain"), ([-0.03, -0.01], "a loss"), ([-0.01, 0.03], "could be chance on 1,200 rows")],
)
def test_a_difference_counts_only_when_its_interval_leaves_out_zero(interval, words):
    difference = {"auc": {"value": sum(interval) / 2, "interval": interval}}
    metrics = {
        "task": "classification",
        "test": {"auc": 0.9},
        "evaluated_on": "test",
        "objective": "routed",
        "rows": {"test": 1200},
        "difference": difference,
    }
    assert words in verdict(metrics)
