import os
import random
from functools import partial
from types import SimpleNamespace

import pytest
import ray

from diwift_dist.config.method import Range
from diwift_dist.distributed.tune import OrderedASHA, OrderedOptuna, RaySweeper
from diwift_dist.fit.tuning import Sweep
from tests.distributed.measures import bowl, stored, troubled
from tests.distributed.support import Cancelled, wait_until

SPACE = {
    "a.rate": Range(low=1e-3, high=1),
    "a.size": Range(low=1, high=3, log=False, integer=True),
    "b.kind": ("x", "y"),
}


def sweep_of(search, trials, measure=bowl, space=SPACE, rungs=2):
    return Sweep("key", space, search, trials, rungs, reduction=2, seed=3, measure=measure)


@pytest.mark.engine
@pytest.mark.slow
def test_a_grid_reports_failed_trials_and_survives_a_killed_worker(ray_executor, tmp_path):
    space = {"a.rate": (0.01, 1, 0.5, 0.2, 0.02)}
    trials = RaySweeper(ray_executor)(sweep_of("grid", 5, partial(troubled, tmp_path), space))
    assert (tmp_path / "died").exists()
    assert [(trial.changes["a.rate"], trial.rung, trial.error) for trial in trials] == [
        (0.01, 1, None),
        (1, 0, "ValueError: too fast"),
        (0.5, 0, "Its score is not finite"),
        (0.2, 0, None),  # stopped by ASHA
        (0.02, 1, None),
    ]
    assert trials[0].figures["score"] == 0.5


@pytest.mark.engine
@pytest.mark.slow
def test_an_interrupted_sweep_frees_its_cpus_and_resumes(ray_executor, tmp_path, sigterm_cancels):
    sweep = sweep_of("optuna", 12, partial(stored, tmp_path, os.getpid()))
    earlier_groups = set(ray.util.placement_group_table())
    with pytest.raises(Cancelled):
        RaySweeper(ray_executor)(sweep)
    wait_until(lambda: ray.available_resources().get("CPU") == 2)
    before = {float(path.stem.rpartition("-")[0]) for path in tmp_path.glob("*.done")}

    trials = RaySweeper(ray_executor)(sweep)
    assert len(trials) == 12
    assert before < {trial.changes["a.rate"] for trial in trials}
    assert {trial.rung for trial in trials} == {0, 1}
    assert len({trial.figures["pid"] for trial in trials}) < 6  # workers stay warm
    # Ray can lose what a withdrawn placement group asked for, so none may ask for a CPU.
    groups = [group for name, group in ray.util.placement_group_table().items() if name not in earlier_groups]
    assert {resource for group in groups for bundle in group["bundles"].values() for resource in bundle} == {"memory"}


@pytest.mark.engine
@pytest.mark.slow
def test_random_search_draws_plain_values_from_the_space(ray_executor, capfd):
    trials = RaySweeper(ray_executor)(sweep_of("random", 12, rungs=1))
    rates, sizes, kinds = ([trial.changes[key] for trial in trials] for key in SPACE)
    assert len(set(rates)) == 12
    assert all(type(rate) is float and 1e-3 <= rate <= 1 for rate in rates)
    assert {(type(size), size) for size in sizes} == {(int, 1), (int, 2), (int, 3)}
    assert set(kinds) == {"x", "y"}
    assert capfd.readouterr() == ("", "")


def report(score, rung):
    return {"rung": rung, "budget": 2**rung, "score": score, "figures": [("score", score)], "failure": None}


def rungs_reached(scores, shuffle):
    """Run ASHA over three rungs, with the trials reporting in a random order."""
    scheduler = OrderedASHA(sweep_of("random", len(scores), rungs=3))
    running = [SimpleNamespace(trial_id=str(i), config={}, status="RUNNING", at=0) for i in range(len(scores))]
    for trial in running:
        scheduler.on_trial_add(None, trial)
    while running:
        trial = shuffle.choice(running)
        if scheduler.on_trial_result(None, trial, report(scores[int(trial.trial_id)], trial.at)) == scheduler.STOP:
            running.remove(trial)
        trial.at += 1
    return [trial.rung for trial in scheduler.trials()]


def test_asha_stops_the_same_trials_in_whatever_order_they_report():
    for seed in range(20):
        assert rungs_reached([3, 5, 1, 2.2, 9, 0], random.Random(seed)) == [2, 0, 2, 1, 0, 2]


def drawn_rates(shuffle, sign=1):
    """Draw as far ahead as the searcher allows, and finish the trials in a random order."""
    searcher = OrderedOptuna(sweep_of("optuna", 16))
    searcher.set_search_properties(None, None, {"a.rate": ray.tune.loguniform(1e-3, 1)})
    rates, running = [], []
    while len(rates) < 16:
        if changes := searcher.suggest(str(len(rates))):
            running.append(len(rates))
            rates.append(changes["a.rate"])
        else:
            done = running.pop(shuffle.randrange(len(running)))
            searcher.on_trial_complete(str(done), report(sign * rates[done], 0))
    return rates


def test_optuna_follows_the_scores_but_not_their_order_of_arrival():
    rates = drawn_rates(random.Random(0))
    assert drawn_rates(random.Random(1)) == rates
    assert sum(rates[8:]) < sum(drawn_rates(random.Random(0), sign=-1)[8:])
