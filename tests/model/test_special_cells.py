"""Special values, from a fit to the rules, the flags and the exports."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from diwift_dist import DIWIFTClassifier, load
from diwift_dist.evaluation.effects import effect_curves
from diwift_dist.model.features import FeatureKind
from diwift_dist.model.tree import ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.predict.suspect_input import suspect_cells
from diwift_dist.production.drift import Profile
from diwift_dist.review.rules import routes, scorecards
from diwift_dist.selection.splitting import Conditions
from diwift_dist.tables.rows import Rows
from tests.model import built
from tests.model.test_export import columns_read, follow_rules, run_onnx, run_sql

RISKS = {-9: 0.5, -8: 0.9, -7: 0.1, 999: 0.75}
WHEN_MISSING = 0.25
RNG = np.random.default_rng(0)
MONTHS = np.where(RNG.random(2000) < 0.5, RNG.choice([*RISKS, np.nan], 2000), RNG.integers(0, 80, 2000))
X = pd.DataFrame({"months": MONTHS, "debt": RNG.normal(size=2000)})
Y = RNG.random(2000) < np.nan_to_num([RISKS.get(month, 0.8 - month / 120) for month in MONTHS], nan=WHEN_MISSING)
PROBE = pd.DataFrame({"months": [*RISKS, np.nan, -20, -8.5, -6, *range(80), 998, 1000], "debt": 0.5})


@pytest.fixture(scope="module")
def directed():
    return DIWIFTClassifier(monotone={"months": -1}, settings={"effort": 0.2}).fit(X, Y)


@pytest.fixture(scope="module")
def routed():
    """A network and boosted trees, behind a tree that parts the codes. -6 is declared, and in no training row."""
    declared = {"months": [*RISKS, -6]}
    model = DIWIFTClassifier("none", special_values=declared, settings={"effort": 0.1}).fit(X, Y).model_
    column = model.encoder.columns[0]
    cuts = [ThresholdSplit(0, float(cell) + 1e6) for cell in column.special_cells]
    thirty = ThresholdSplit(0, column.cell_of(30))
    few, both = Tree.leaf([True, False]), Tree.leaf([True, True])
    scored = Tree.branch(ScorecardSplit((cuts[0], cuts[1]), (-2, 2), 1), both, few)
    return built.estimator(replace(model, selector=Tree.branch(thirty, Tree.branch(cuts[2], few, scored), both)))


def test_undeclared_codes_and_gaps_keep_their_own_risks_under_a_direction(directed):
    risks = directed.predict_proba(PROBE)[:, 1]
    np.testing.assert_allclose(risks[:5], [*RISKS.values(), WHEN_MISSING], atol=0.12)
    assert (np.diff(risks[5:]) <= 0).all()
    assert risks[5] > risks[-1] + 0.3
    assert any("-9, -8, -7, 999" in notice for notice in directed.facts_["notices"])


def test_a_special_cell_feeds_no_feature_of_the_order(routed):
    model = routed.model_
    features, cells = model.predictor.network_head.features, model.encoder.encode(PROBE[:4]).cells
    inputs = features(cells)[:, features.column == 0]
    kinds = features.kind[features.column == 0]
    assert (inputs[:, kinds == FeatureKind.SPECIAL] == np.eye(4)[::-1]).all()
    assert not inputs[:, ~np.isin(kinds, (FeatureKind.SPECIAL, FeatureKind.SHOWN))].any()


@pytest.mark.parametrize("name", ["directed", "routed"])
def test_every_way_to_score_agrees(name, request, tmp_path):
    model = request.getfixturevalue(name)
    expected, read = model.predict_proba(PROBE), columns_read(model, PROBE)
    model.save(tmp_path / "saved")
    for copy in (load(tmp_path / "saved"), pickle.loads(pickle.dumps(model))):
        assert (copy.predict_proba(PROBE) == expected).all()
    one_by_one = [list(model.predict_one(row).probabilities.values()) for row in PROBE[:9].to_dict("records")]
    np.testing.assert_allclose(one_by_one, expected[:9], atol=1e-6)
    assert np.ptp(model.explain(PROBE).sum(axis=1) - np.log(expected[:, 1] / expected[:, 0])) < 1e-4

    probabilities, columns = run_onnx(model, PROBE, tmp_path)
    np.testing.assert_allclose(probabilities, expected, atol=1e-5)
    assert columns == read
    for engine in ("duckdb", "sqlite"):
        result = run_sql(engine, model, PROBE, tmp_path)
        np.testing.assert_allclose(result["p_True"], expected[:, 1], atol=1e-5)
        assert result["columns_used"].tolist() == ["; ".join(names) for names in read]
    model.export(tmp_path / "rules.json", "json")
    rules = json.loads((tmp_path / "rules.json").read_text())
    assert [follow_rules(rules, row)["read"] for row in PROBE.to_dict("records")] == read


def test_rules_name_the_codes(routed):
    assert [route.conditions[0] for route in routes(routed.model_)] == [
        "(months is missing, or is one of -7, -6, 999)",
        "(months is one of -9, -8, or is <= 30 (but not -7, -6))",
        "(months is one of -9, -8, or is <= 30 (but not -7, -6))",
        "months > 30 (but not 999)",
    ]
    assert scorecards(routed.model_) == {"Score 1": {"months": [("is -9", 2)]}}


def test_a_scorecard_can_part_each_code_from_the_others(routed):
    cells = routed.model_.encoder.encode(pd.concat([PROBE[:4], X])).cells
    met = Conditions.of(cells, np.array([True, False]), np.zeros(2, bool)).met
    assert len(np.unique(met[[0, 1, 2, 3, 4 + np.flatnonzero(MONTHS == 0)[0]]], axis=0)) == 5


def test_a_code_is_in_range_and_does_not_widen_it(directed):
    cells = directed.model_.encoder.encode(pd.DataFrame({"months": [*RISKS, 40, 998, -999], "debt": 0.0})).cells
    suspect = suspect_cells(directed.model_, cells, np.ones(cells.shape, bool))
    assert suspect.any_kind[:, 0].tolist() == [False] * 5 + [True] * 2


def test_a_reason_does_not_call_a_code_too_low(directed):
    rows = pd.DataFrame({"months": [-8, 0], "debt": 0.0})
    reasons = directed.reasons(rows, top=1, reason_codes={"months": "{value} months is too few"})
    assert reasons["reason"].tolist() == ["months has the code -8", "0 months is too few"]


def test_effects_and_the_drift_profile_keep_codes_apart(directed):
    model = directed.model_
    cells = model.encoder.encode(X).cells
    rows = Rows(cells, Y.astype(np.int64), np.arange(len(Y)), np.ones(len(Y), np.float32))
    (effect,) = (each for each in effect_curves(model, rows, 1) if each["column"] == "months")
    assert 0 <= min(effect["values"]) < max(effect["values"]) < 80
    assert effect["when_special"] == pytest.approx({str(code): risk for code, risk in RISKS.items()}, abs=0.12)
    assert Profile.of(model, cells).counts["months"][:4] == [np.sum(code == MONTHS) for code in reversed(RISKS)]
