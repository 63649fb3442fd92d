"""Drift and the gates, on what a model in use has logged."""

import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.datasets import dataset_from_table
from diwift_dist import load
from diwift_dist.model.format import load_model
from diwift_dist.predict.histograms import Histograms
from diwift_dist.predict.table import Summary
from diwift_dist.production.candidate import Incumbent
from diwift_dist.production.drift import DriftLimits, Profile, answer_drift, changed_columns, drift
from diwift_dist.production.gates import Gates
from diwift_dist.production.retrain import retrain
from diwift_dist.production.table_sample import TableSample
from diwift_dist.storage import Location
from diwift_dist.tables.rows import UNFETCHED_CELL
from tests.fit.test_own_log import COSTS, lender
from tests.flow_support import read_json, retraining_settings, train_locally
from tests.model import built
from tests.predict.test_vendors import priced
from tests.production.test_batch import score
from tests.production.test_promotion import changed, failures, first, loans
from tests.released.test_0_2_1 import CURRENT, EARLIER, SAVED
from tests.tables.test_logs import logged

MODEL = priced(built.model()).model_
CELLS = MODEL.encoder.encode(built.rows(20_000)).cells


def alarms(profile, cells, model=MODEL):
    """For a log of these rows."""
    predictions, masks = model.predict_with_mask(cells)
    cells = np.where(masks, cells, UNFETCHED_CELL)
    reads = Counter(dict(zip(model.encoder.names, masks.sum(axis=0).tolist(), strict=True)))
    counted = Histograms.of(model, cells, predictions, masks, profile.edges, profile.score_edges)
    batch, limits = Summary(len(cells), reads, histograms=counted), DriftLimits()
    columns = {one.column for one in drift(profile, batch, limits) if one.drifted}
    return columns | {one.name for one in answer_drift(profile, model, batch, limits) if one.drifted}


def test_an_unchanged_log_raises_no_alarm():
    rng, raised = np.random.default_rng(0), 0
    for trial in range(100):
        before, now = np.split(rng.choice(CELLS, 400 + (30, 200, 2000)[trial % 3], replace=False), [400])
        raised += bool(alarms(Profile.of(MODEL, before), now))
    assert raised <= 2
    log = np.where(MODEL.masks(CELLS), CELLS, UNFETCHED_CELL)
    assert changed_columns(Profile.of(MODEL, CELLS), MODEL, log, 0.2) == {}


def test_a_change_in_the_routes_the_fees_the_score_or_the_decisions_raises_one():
    profile, (predictions, masks) = Profile.of(MODEL, CELLS[:5000]), MODEL.predict_with_mask(CELLS)
    fees = MODEL.calls.cost(CELLS, masks)
    assert {"route", "fees"} <= alarms(profile, CELLS[fees < fees.mean()])
    assert "score" in alarms(profile, CELLS[predictions[:, 1] > np.median(predictions[:, 1])])
    stricter = replace(MODEL, threshold=float(np.quantile(predictions[:, 1], 0.5)), payoff=None)
    lenient = replace(stricter, threshold=float(np.quantile(predictions[:, 1], 0.4)))
    assert alarms(Profile.of(stricter, CELLS[:5000]), CELLS[5000:], lenient) == {"decision"}


@pytest.mark.slow
def test_a_registry_of_the_last_release_scores_its_own_log_without_an_alarm(tmp_path):
    home, rows = Location.of(shutil.copytree(SAVED / "home", tmp_path / "home")), pd.read_csv(SAVED / "rows.csv")
    log = load(home.path).collect(rows[[]], lambda index, columns: rows.loc[index, columns])
    batch = score(home, tmp_path, log.assign(id=log.index))
    assert batch.drifted + batch.drifted_answers == []
    assert "score" in [one.name for one in batch.answers]

    run = home / "runs" / EARLIER  # unlike the current run, it has not kept its table
    model = load_model(run)
    profile = Profile.read(run, model)
    assert (profile.format_version, Profile.read(home / "runs" / CURRENT, load(home.path).model_).format_version) == (
        1,
        2,
    )
    assert alarms(profile, model.encoder.encode(rows).cells, model) == set()


@pytest.fixture(scope="module")
def incumbent():
    table = loans(3000)
    current = first(table).current
    kept = TableSample.of(dataset_from_table(table), by_time=False, seed=0)
    return Incumbent(replace(current, table=kept), current.baseline.own)


def accepted_by(incumbent, table):
    model = incumbent.current.model
    return model.predict_with_mask(model.encoder.encode(table).cells)[0][:, 1] >= 0.5


@pytest.mark.slow
def test_outcomes_for_accepted_rows_alone_are_named(incumbent):
    table = loans(8000)
    found = failures(table[accepted_by(incumbent, table)], incumbent)
    assert "Nearly all the training rows are ones that the current model accepted" in found["accepted only"]
    assert "'False' for 0." in found["accepted only"]
    assert "accepted only" not in failures(table, incumbent)


@pytest.mark.slow
def test_a_sharp_change_in_the_decision_rate_is_held_back_though_the_score_is_the_same(incumbent):
    table = loans(12_000)
    fewer_bad = table[table["label"] | (table["split"] == "test") | (table.index % 6 == 0)]
    assert failures(fewer_bad, incumbent).keys() == {"decisions"}
    assert failures(fewer_bad, incumbent, max_decision_change=1) == {}


@pytest.mark.slow
def test_a_column_that_was_not_fetched_has_not_gone_empty_and_one_that_was_still_can(incumbent):
    table = loans(6000)

    def as_log(table, explore):
        return logged(table, pd.DataFrame({"noise": True, "debt": table["income"] > 60}), explore)

    assert failures(as_log(table, 0.2), incumbent) == {}
    assert "'debt' has gone empty" in failures(as_log(table.assign(debt=np.nan), 0.2), incumbent)["feed"]
    assert "'debt'" in failures(as_log(changed(table, "debt", lambda cells: 100 * cells), 0.2), incumbent)["feed"]
    assert "of the test rows lack a cell" in failures(as_log(table, 0), incumbent)["unjudged"]


@pytest.mark.slow
@pytest.mark.parametrize("explore", [0.1, 0])
@pytest.mark.usefixtures("short_teacher")
def test_a_model_is_retrained_on_its_own_log_and_promoted(explore, quick_settings, tmp_path):
    table, _, signal = lender(6000)
    table, home = table.assign(label=signal > 0, id=table.index), Location.of(tmp_path / "home")
    prices = [{"column": name, "cost": cost} for name, cost in COSTS.items()]
    changes = {
        "selection.costs": prices,
        "selection.max_cost": 0.6,
        "review.explore": explore,
        "review.challenger": True,
    }

    def retrained(rows):
        settings = retraining_settings(quick_settings.updated(changes), tmp_path, rows, id_column="id")
        return retrain(settings, home, Gates(), train_locally)

    assert retrained(table[:3000]).outcome == "promoted"
    log = load(home.path).collect(table[3000:][["id", "age", "label"]], lambda index, names: table.loc[index, names])
    batch = score(home, tmp_path, log)
    assert batch.drifted + batch.drifted_answers == []

    verdict = retrained(log)
    assert (verdict.outcome, verdict.reasons) == ("promoted", ["Every gate passed."])
    metrics = read_json(tmp_path / "home" / "runs" / verdict.run / "metrics.json")
    assert metrics["test"]["auc"] == pytest.approx(verdict.figures["promoted_auc"], abs=0.06)
    assert ("no_selection" in metrics, "challenger" in metrics) == (bool(explore), bool(explore))
    assert metrics["log"]["unjudged"] == ([] if explore else ["device", "social"])
    assert len(verdict.warnings) == (not explore)


@pytest.mark.slow
def test_a_columns_use_is_recorded_on_test_rows_since_a_refit_trains_on_the_others(incumbent):
    table, current = incumbent.current.table, incumbent.current
    on_test = (loans(3000)["split"] == "test").to_numpy()[table.rows.ids]
    feeds = table.feeds(current.model, seed=0)
    for name in current.model.needed_columns:
        assert current.baseline.feeds[name].importance == pytest.approx(feeds[name].importance[on_test].mean())
