"""What a fit promises about monotone columns, costs and agreement, whichever columns it picks."""

import numpy as np
import pandas as pd
import pytest

from diwift_dist import DIWIFTClassifier, DIWIFTRegressor, load
from diwift_dist.errors import InputError
from tests.flow_support import QUICK_FLAGS, diwift, read_json
from tests.support import MASKS_ONLY, NO_REFIT, QUICK

pytestmark = pytest.mark.slow

TRAINING_ROWS = 4000
COSTS = pd.DataFrame(
    {
        "column": ["plan", "age", "income", "debt", "calls", "noise"],
        "cost": [0.1, 0.2, 1.0, 1.5, 2.0, 0.0],
        "group": [None, None, "bureau", "bureau", None, None],
        "group_cost": [None, None, 2.0, 2.0, None, None],
    }
)


def applicants(rows, seed):
    """And their risk, in log-odds. The plan says which columns matter; age and debt each turn back on themselves."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["income", "debt", "calls", "noise"])
    X = X.assign(plan=rng.choice(["basic", "plus"], rows), age=rng.integers(18, 70, rows).astype(float))
    years = (X["age"] - 44) / 15
    credit = 1.5 * (X["debt"] + np.sin(3 * X["debt"]) - X["income"])
    risk = np.where(X["plan"] == "basic", credit, 2.5 * X["calls"]) + years + np.sin(4 * years)
    return X, (risk + rng.logistic(size=rows)).to_numpy()


def arbitrary(rows):
    """Rows unlike any that trained: far out, with gaps and with a plan that was never seen."""
    rng, X = np.random.default_rng(2), applicants(rows, 2)[0]
    numbers = X.select_dtypes("number")
    X[numbers.columns] = numbers * rng.choice([1, 1, 1, -1, 4, 1e4], numbers.shape)
    return X.assign(plan=rng.choice(["basic", "plus", "new"], rows)).mask(rng.random(X.shape) < 0.1)


def fitted(estimator=DIWIFTClassifier, settings=None, **parameters):
    X, risk = applicants(TRAINING_ROWS, 0)
    y = risk if estimator is DIWIFTRegressor else risk > 0
    return estimator(**parameters, settings=QUICK | (settings or {})).fit(X, y)


@pytest.fixture(scope="module")
def fresh():
    return applicants(10_000, 1)[0]


@pytest.mark.parametrize(
    ("estimator", "parameters"),
    [(DIWIFTClassifier, {}), (DIWIFTRegressor, {}), (DIWIFTClassifier, {"agreement": 0.95})],
    ids=["classes", "regression", "agreement"],
)
@pytest.mark.usefixtures("short_teacher")
def test_a_monotone_column_moves_every_rows_prediction_one_way(estimator, parameters):
    directions, steps = {"debt": 1, "income": -1}, np.r_[-1e9, -50, np.linspace(-4, 4, 81), 50, 1e9]
    model, rows = fitted(estimator, monotone=directions, **parameters), arbitrary(200)
    assert model.model_.routing_columns
    for name, direction in directions.items():
        swept = rows.loc[rows.index.repeat(len(steps))].assign(**{name: np.tile(steps, len(rows))})
        predictions = model.predict(swept) if estimator is DIWIFTRegressor else model.predict_proba(swept)[:, 1]
        curves = direction * predictions.reshape(len(rows), -1)
        assert np.diff(curves).min() >= 0
        assert (curves[:, -1] - curves[:, 0]).max() > 0.3


@pytest.mark.parametrize("parameters", [{}, {"agreement": 0.95}], ids=["price", "agreement"])
@pytest.mark.usefixtures("short_teacher")
def test_no_row_costs_more_than_the_cap(fresh, parameters):
    model = fitted(settings=NO_REFIT, costs=COSTS, cost_cap=4.7, **parameters)  # the bureau and the plan, but no age
    assert model.cost(pd.concat([fresh, arbitrary(5000)], ignore_index=True)).max() <= 4.7
    tree = model.model_.selector
    assert 2 < model.model_.cost_model.cost(tree.reads[tree.is_leaf]).max() <= 4.7


@pytest.mark.usefixtures("short_teacher")
def test_a_column_beyond_the_cap_does_not_raise_the_price_of_the_others():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 3)), columns=["dear", "weak", "noise"])
    model = DIWIFTRegressor(costs={"dear": 6, "weak": 1, "noise": 1}, cost_cap=5, settings=QUICK | MASKS_ONLY)
    model.fit(X, X["dear"] + 0.2 * X["weak"] + 0.3 * rng.normal(size=1500))
    assert model.facts_["price"] < 0.001
    assert model.select(X)["weak"].all()


@pytest.mark.parametrize("estimator", [DIWIFTClassifier, DIWIFTRegressor])
@pytest.mark.usefixtures("short_teacher")
def test_max_cost_bounds_the_mean_on_fresh_rows(fresh, estimator):
    assert 1 < fitted(estimator, MASKS_ONLY, costs=COSTS, max_cost=2.6).cost(fresh).mean() <= 2.6


@pytest.mark.parametrize(("cheap", "dear"), [("celsius", "fahrenheit"), ("fahrenheit", "celsius")])
def test_of_two_copies_the_cheaper_is_read_and_free_noise_is_not(cheap, dear):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 3)), columns=["celsius", "pulse", "noise"])
    X["fahrenheit"] = 32 + 1.8 * X["celsius"]
    y = rng.logistic(size=len(X)) < 2 * X["celsius"] + 1.5 * X["pulse"]
    model = DIWIFTClassifier(costs={cheap: 1, dear: 3, "pulse": 1, "noise": 0}, settings=QUICK | MASKS_ONLY).fit(X, y)
    assert set(model.model_.needed_columns) == {cheap, "pulse"}


@pytest.mark.parametrize("decision", [{}, {"decision.alert_budget": 0.2}], ids=["likeliest", "threshold"])
def test_early_stopping_agrees_with_the_model_on_all_columns_and_is_saved_whole(fresh, decision, tmp_path):
    model, reference = fitted(agreement=0.95, settings=decision), fitted(objective="none", settings=decision)
    assert model.model_.threshold == reference.model_.threshold
    assert (model.model_.threshold is not None) == bool(decision)
    assert model.facts_["agreement"]["reached"] >= 0.95
    # The rule is set on 800 validation rows. In a fifth of them, a share of 0.95 has a standard error of 0.017.
    decided = reference.predict(fresh)
    assert pd.Series(model.predict(fresh) == decided).groupby(decided).mean().min() >= 0.95 - 0.017
    assert model.cost(fresh).mean() < 0.92 * reference.cost(fresh).mean()

    model.save(tmp_path / "model")
    loaded, rows = load(tmp_path / "model"), pd.concat([fresh, arbitrary(500)], ignore_index=True)
    for method in ("predict", "predict_proba", "select"):
        assert np.array_equal(getattr(loaded, method)(rows), getattr(model, method)(rows))


def test_a_run_under_agreement_reports_it_and_predicts_with_reason_codes_and_referrals(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, risk = applicants(TRAINING_ROWS, 0)
    X.assign(default=(risk > 0).astype(int)).to_csv("table.csv", index=False)
    wording = pd.DataFrame({"column": X.columns, "code": X.columns.str.upper(), "reason": "Because of " + X.columns})
    wording.to_csv("reasons.csv", index=False)
    review = ["--always", "age", "--reason-codes", "reasons.csv", "--on-suspect-input", "refer"]
    training = ["table.csv", "--target", "default", "--agreement", 0.95, "--engine", "local", *QUICK_FLAGS]
    summary, _ = diwift("run", *training, *review, "--out", "run")
    metrics = read_json(tmp_path / "run/metrics.json")
    assert metrics["agreement"]["reached"] >= metrics["agreement_asked"] == 0.95
    assert metrics["agreement_with_no_selection"]["value"] > 0.92
    assert "95% was asked for" in summary
    assert "Reading stops early" in (tmp_path / "run/report.html").read_text()

    (tmp_path / "reasons.csv").unlink()  # the model keeps the wording
    X[:100].assign(age=[np.nan, 900, *X["age"][2:100]]).to_csv("new.csv", index=False)
    diwift("predict", "run", "new.csv", "--out", "referred.csv")
    scored = pd.read_csv("referred.csv")
    assert scored.index[scored["referred"]].tolist() == scored.index[scored["prediction"].isna()].tolist() == [0, 1]
    assert scored["input_flags"].dropna().tolist() == ["age: missing", "age: out of range"]
    adverse = scored[scored["prediction"] == 1]
    assert len(adverse) > 20
    for row in adverse.itertuples():
        assert row.reason_code_1.lower() in row.columns_used.split("; ")
        assert row.reason_1 == f"Because of {row.reason_code_1.lower()}"

    diwift("predict", "run", "new.csv", "--on-suspect-input", "flag", "--out", "flagged.csv")
    assert pd.read_csv("flagged.csv")["prediction"].notna().all()
    with pytest.raises(InputError, match="age"):
        diwift("predict", "run", "new.csv", "--on-suspect-input", "refuse", "--out", "refused.csv")
    assert not (tmp_path / "refused.csv").exists()
