"""The choice among trials. Ray Tune's part is tested with the distributed package."""

import json
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

from benchmarks.datasets import dataset_from_table
from diwift_dist.config import Settings
from diwift_dist.config.method import Range
from diwift_dist.errors import DiwiftError, InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import fit_model
from diwift_dist.fit.train import train
from diwift_dist.fit.tuning import Trial, final_score, measure_trial, search_space, tune
from diwift_dist.runs.stages import MemoryStages
from tests.stability.tables import TINY, Unreadable, twins_dataset


def every_point(sweep):
    """The simplest sweeper: a grid, of which no trial gets past the first rung."""
    trials = []
    for values in product(*sweep.space.values()):
        changes = dict(zip(sweep.space, values, strict=True))
        try:
            trials.append(Trial(changes, 0, sweep.measure(changes, 0)))
        except DiwiftError as error:
            trials.append(Trial(changes, error=str(error)))
    return trials


class CountingStages(MemoryStages):
    def __init__(self):
        super().__init__()
        self.computed = Counter()

    def run(self, name, inputs, compute):
        return super().run(name, inputs, lambda: self.computed.update([name]) or compute())


@pytest.fixture(scope="module")
def data():
    return replace(twins_dataset(rows=600), test=Unreadable())


@pytest.fixture(scope="module")
def settings(quick_settings):
    return quick_settings.updated(TINY | {"tuning": {"trials": 9, "search": "grid", "finalists": 1}})


@pytest.fixture(scope="module")
def swept(data, settings):
    """The run's own learning rate is too low to learn, one trial's is right, and one trial cannot work."""
    space = {"network.learning_rate": [0.01, 1e-5, 1e30]}
    settings, stages = settings.updated({"network.learning_rate": 1e-6, "tuning.space": space}), CountingStages()
    return settings, stages, *tune(data, settings, SerialExecutor(), stages, every_point)


@pytest.mark.slow
def test_the_best_finalist_wins_and_every_trial_is_reported(swept):
    _, _, tuned, facts = swept
    facts = json.loads(json.dumps(facts, allow_nan=False))
    assert tuned.network.learning_rate == 0.01
    assert tuned.effort == 1
    assert (facts["best"], facts["failed"]) == (1, 1)
    assert [trial["status"] for trial in facts["trials"]] == ["finalist", "finalist", "stopped", "failed"]
    assert facts["trials"][0]["changes"] == {}
    assert facts["trials"][3]["error"]


@pytest.mark.slow
def test_the_score_is_loss_columns_and_instability(data, swept):
    _, stages, tuned, facts = swept
    fit, trial = fit_model(data, tuned, stages=stages).facts, facts["trials"][1]
    score = fit["valid"]["log_loss"] / fit["label_entropy"] + 0.005 * fit["valid"]["columns_per_row"]
    assert trial["final_score"] == pytest.approx(final_score(score, trial["per_row"], 0.05))
    assert (final_score(0.5, 0.6, 0.05), final_score(0.5, None, 0.05)) == pytest.approx((0.52, 0.5))
    assert stages.computed["bootstrap"] == 2 * 5


@pytest.mark.slow
def test_a_repeat_and_the_winners_bootstraps_compute_nothing_again(data, swept):
    settings, stages, tuned, _ = swept
    before = stages.computed.copy()
    again = settings.updated({"stability": {"bootstraps": 5, "alpha": 0}})
    result = train(data, again, SerialExecutor(), stages, sweeper=every_point)
    assert result.settings.network == tuned.network
    assert set(result.facts) == {"tuning", "stability"}
    assert stages.computed == before + Counter(refit=1)  # which no trial has


@pytest.mark.slow
def test_the_runs_own_settings_stand_when_every_other_trial_fails(data, settings):
    settings = settings.updated({"tuning.space": {"network.learning_rate": [1e30]}, "selection.objective": "none"})
    tuned, facts = tune(data, settings, SerialExecutor(), MemoryStages(), every_point)
    assert (tuned, facts["best"], facts["failed"]) == (settings, 0, 1)


def test_the_run_fails_if_all_trials_do(data, settings):
    settings = settings.updated({"selection.always": ["absent"], "tuning.space": {"selection.price": [0.01]}})
    with pytest.raises(DiwiftError, match=r"2 of 2 failed.*absent"):
        tune(data, settings, SerialExecutor(), MemoryStages(), every_point)


@pytest.mark.usefixtures("short_teacher")
def test_trials_share_pretraining_and_early_rungs_are_shorter(data, settings):
    stages = CountingStages()
    for price in (0.01, 0.02):
        measure_trial(data, settings, stages, {"selection.price": price}, 0)
    assert (stages.computed["pretrain"], stages.computed["select"]) == (1, 2)
    fit_model(data, settings.updated({"effort": 1 / 3, "selection.price": 0.01}), stages=stages)
    assert (stages.computed["pretrain"], stages.computed["select"]) == (1, 2)


def test_tuning_without_a_sweeper_is_refused(data, settings):
    with pytest.raises(InputError, match="Ray Tune"):
        train(data, settings, SerialExecutor(), MemoryStages())


@pytest.mark.parametrize("objective", ["routed", "paper", "none"])
def test_the_built_in_space_is_a_valid_one(objective):
    settings = Settings().updated({"selection.objective": objective})
    space = search_space(settings)
    assert search_space(settings.updated({"tuning.space": space})) == space


@pytest.mark.parametrize(
    ("selection", "temperatures"),
    [
        ({}, set()),
        ({"body": "mlp"}, {"selection.temperature"}),
        ({"body": "attention"}, {"selection.temperature"}),
        ({"objective": "paper"}, {"paper.min_temperature"}),
        ({"objective": "none"}, set()),
    ],
)
def test_temperature_is_swept_for_each_selector_that_has_one(selection, temperatures):
    assert {key for key in search_space(Settings().updated({"selection": selection})) if "temp" in key} == temperatures


def test_a_setting_may_be_swept_if_any_trial_would_read_it():
    space = {"selection.body": ("tree", "mlp"), "selection.temperature": (0.1, 1.0)}
    assert search_space(Settings().updated({"tuning.space": space})) == space


def test_what_the_user_has_set_is_not_tuned():
    left = search_space(Settings().updated({"network.hidden": 77, "selection.max_columns": 5}))
    assert set(search_space(Settings())) - set(left) == {"network.hidden", "selection.price"}


@pytest.mark.parametrize(
    ("tuning", "cause"),
    [
        ({"space": {"network.hiden": [5]}}, "no such setting"),
        ({"space": {"seed": [1, 2]}}, "can be tuned"),
        ({"space": {"network.hidden": [50, -1]}}, "network.hidden"),
        ({"space": {"network.hidden": {"low": 10, "high": 100}}}, "integer"),
        ({"space": {"network.l2": {"low": 0, "high": 1}}}, "above zero"),
        ({"space": {"network.l2": {"low": 1, "high": 0.1}}}, "below high"),
        ({"space": {"network.l2": []}}, "at least 1"),
        ({"search": "grid"}, "list of choices"),
        ({"search": "grid", "trials": 2, "space": {"network.hidden": [5, 6]}}, "--tune 3"),
        ({"space": {"selection.temperature": [0.1, 1]}}, "a tree has no gates"),
        ({"space": {"paper.damping": [0.1, 1]}}, "'routed' objective does not read it"),
        ({"bootstraps": 4}, "tuning.bootstraps"),
    ],
)
def test_a_bad_space_is_refused_with_its_cause(tuning, cause):
    with pytest.raises(InputError, match=cause):
        search_space(Settings().updated({"tuning": tuning}))


@pytest.fixture(scope="module")
def shifted():
    """A switch, so that depth and gates matter, and columns that leak on training rows, so that influence does."""
    rng = np.random.default_rng(0)
    x, split = rng.normal(size=(2500, 11)), np.resize(["train", "train", "train", "valid", "valid"], 2500)
    signal = 4 * np.where(x[:, 0] > 0, x[:, 1], x[:, 2]) + x[:, 3:7] @ [1, 0.7, 0.5, 0.3]
    label = signal > rng.logistic(size=2500)
    x[:, 7:] += np.outer(label * (split == "train"), [0.2, 0.4, 0.6, 0.8])
    return dataset_from_table(pd.DataFrame(x).add_prefix("x").assign(label=label, split=split))


@pytest.mark.slow
@pytest.mark.parametrize("selection", [{}, {"body": "mlp"}, {"objective": "paper"}], ids=["tree", "mlp", "paper"])
def test_every_swept_setting_changes_the_model(shifted, quick_settings, selection, monkeypatch):
    """The ends of each range give different models. Settings that the selectors share are tried with the tree."""
    monkeypatch.setattr("diwift_dist.network.additive.ADDITIVE_ROWS", 0)  # as on a large table, where it has no say
    space = search_space(Settings().updated({"selection": selection}))
    shared = search_space(Settings()) if selection else {}
    settings, stages = quick_settings.updated({"selection": selection}), MemoryStages()
    settings = settings.updated({"influence.screen": False, "paper": {"steps": 9, "lissa_steps": 4}})
    settings = settings.updated({"pretrain.steps": 80, "selection.steps": 10, "retrain.steps": 4})

    def digests(key):
        values = space[key]
        ends = (values.low, values.high) if isinstance(values, Range) else (values[0], values[-1])
        brief = {"effort": 0.05, "selection.objective": "none"} if key.startswith("network.") else {}
        return {fit_model(shifted, settings.updated({key: end, **brief}), stages=stages).model.digest for end in ends}

    swept = [key for key in space if key not in shared]
    assert swept
    assert [key for key in swept if len(digests(key)) == 1] == []
