import numpy as np
import pytest
from scipy.special import expit

from benchmarks.profit import page
from benchmarks.profit.__main__ import README
from benchmarks.profit.peers import Induction
from benchmarks.results import Results


def test_backward_induction_buys_for_large_stakes_near_the_threshold():
    rng = np.random.default_rng(0)
    free, sold = rng.normal(size=(2, 4000))
    chances = {frozenset(): expit(2 * free), frozenset({0}): expit(3 * free + 2 * sold)}
    induction = Induction(rng.random(4000) < chances[frozenset({0})], chances, chances, (1.0, 1.0))
    stakes = rng.choice([0.1, 1.0], 4000)
    policy = induction.policy(stakes, np.array([0.1]))
    bought = policy.bought[:, 0]
    assert bought[(stakes == 1) & (np.abs(free) < 0.15)].all()
    assert not bought[(stakes < 1) | (np.abs(free) > 1)].any()
    np.testing.assert_array_equal(policy.chances, np.where(bought, chances[frozenset({0})], chances[frozenset()]))


def record(table, split, ours, waterfall):
    totals = {"nothing": 10, "waterfall": waterfall, "diwift": ours}
    found = {"total": totals, "error": dict.fromkeys(totals, 0.1), "routes": 3, "full_fee": 1}
    found["fees_by_fifth"] = {"diwift": [0, 1]}
    return {"table": table, "split": split, "worth": 5, "levels": {"dear": found}}


def test_leads_are_in_points_of_the_worth_and_a_clear_loss_is_named():
    records = [record("adult", 0, 6, 7), record("adult", 1, 6, 8), record("bank", 0, 8, 7.5)]
    runs = page.runs_of(records)
    assert page.lead(runs[runs["method"] == "waterfall"]) == pytest.approx(
        (10, 1.96 * (2**2 / 2 + 2**2) ** 0.5 / 2), 1e-3
    )
    named = page.checks(records, runs, [])
    assert "`bank`, dear: Waterfall" in named
    assert "adult" not in named


def test_the_readme_gives_the_kept_results():
    headline = page.headline(page.runs_of(Results("profit").records()))
    assert "hmeq" in headline
    assert headline in README.read_text()
