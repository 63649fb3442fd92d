"""The Poisson, gamma, Tweedie and quantile losses, and exposures, through whole fits."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest

from diwift_dist import DIWIFTClassifier, DIWIFTRegressor, load
from diwift_dist.errors import InputError
from tests.flow_support import BRIEF_FLAGS, diwift, read_json
from tests.model.test_export import run_onnx, run_sql
from tests.support import BRIEF, MASKS_ONLY, QUICK


def policies(rows, seed=0):
    """The columns, and each row's expected count. Risky rows are insured for longer, which must not be learned."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "noise"])
    X["years"] = rng.uniform(0.02, 1, rows) * np.where(X["a"] > 0, 2, 1)
    return X, (X["years"] * np.exp(0.7 * X["a"] - 0.4 * X["b"])).to_numpy()


def counts(expected):
    return np.random.default_rng(1).poisson(expected)


@pytest.fixture(scope="module")
def poisson():
    X, expected = policies(3000)
    return DIWIFTRegressor(loss="poisson", exposure_column="years", settings=QUICK).fit(X, counts(expected))


def test_rates_are_learned_and_the_total_is_right(poisson):
    X, expected = policies(3000, seed=2)
    predicted = poisson.predict(X)
    assert np.median(np.abs(np.log(predicted / expected))) < 0.1
    assert predicted.sum() / expected.sum() == pytest.approx(1, abs=0.05)


def test_every_row_reads_its_exposure_and_is_predicted_in_proportion(poisson):
    X = policies(300, seed=2)[0]
    longer = X.assign(years=2 * X["years"])
    assert poisson.select(X)["years"].all()
    assert "years" in poisson.next_columns({})
    pd.testing.assert_frame_equal(poisson.select(longer), poisson.select(X))
    np.testing.assert_allclose(poisson.predict(longer), 2 * poisson.predict(X), rtol=1e-6)
    assert poisson.predict_one(X.iloc[0].to_dict()).prediction == poisson.predict(X[:1])[0]
    with warnings.catch_warnings(action="error"):  # a batch of yearly quotes is no changed input
        poisson.predict(X.assign(years=1.0))


def test_shares_are_logarithms_of_factors(poisson):
    X, model = policies(50, seed=2)[0], poisson.model_
    explanation = model.explain(model.encoder.encode(X).cells)
    np.testing.assert_allclose(np.exp(explanation.base + explanation.shares.sum(1)), poisson.predict(X), rtol=1e-5)
    assert np.ptp(poisson.explain(X)["years"] - np.log(X["years"])) < 1e-6


def test_the_saved_model_and_the_exports_apply_the_exposure(poisson, tmp_path):
    X = policies(50, seed=2)[0]
    expected = poisson.predict(X)
    poisson.save(tmp_path / "model")
    for copy in (load(tmp_path / "model"), pickle.loads(pickle.dumps(poisson))):
        np.testing.assert_array_equal(copy.predict(X), expected)
    X.loc[:2, "years"], expected[:3] = [0, -1, np.nan], np.nan
    exported = [run_sql(engine, poisson, X, tmp_path)["prediction"] for engine in ("sqlite", "duckdb")]
    for found in (*exported, run_onnx(poisson, X, tmp_path)[0][:, 0]):
        np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize(("years", "cause"), [(0, "'0' is not above 0"), (-1.5, "not above 0"), (None, "is missing")])
def test_no_row_is_predicted_without_a_positive_exposure(poisson, years, cause):
    X = policies(5)[0]
    X.loc[3, "years"] = years
    with pytest.raises(InputError, match=f"Row 4, column 'years'.*{cause}"):
        poisson.predict(X)
    with pytest.raises(InputError, match=cause):
        poisson.predict_one(X.iloc[3].to_dict())


def test_the_report_gives_the_loss_its_total_and_factors(poisson, tmp_path):
    X, expected = policies(400, seed=2)
    found = poisson.report(X, counts(expected), tmp_path / "report.html", audit_columns={"old": X["a"] > 0})
    assert found["test"]["total_ratio"] == pytest.approx(poisson.predict(X).sum() / counts(expected).sum())
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("test D² of", "The loss is poisson", "\N{MULTIPLICATION SIGN}1."))
    with pytest.raises(InputError, match=r"not in 2 of the rows, such as '-1' \(row 1\)"):
        poisson.report(X, np.r_[-1, -1, counts(expected)[2:]], tmp_path / "report.html")


def test_with_no_signal_only_the_exposure_is_read(tmp_path):
    X = policies(600)[0][["noise", "years"]]
    model = DIWIFTRegressor(loss="poisson", exposure_column="years", price=0.1, settings=BRIEF)
    rates = model.fit(X, counts(3 * X["years"])).predict(X) / X["years"]
    np.testing.assert_allclose(rates, 3, rtol=0.1)
    assert model.select(X).any().tolist() == [False, True]
    np.testing.assert_allclose(run_onnx(model, X, tmp_path)[0][:, 0], model.predict(X), rtol=1e-5)
    np.testing.assert_allclose(run_sql("sqlite", model, X, tmp_path)["prediction"], model.predict(X), rtol=1e-5)


@pytest.mark.usefixtures("short_teacher")
def test_a_limit_holds_for_the_mean_over_rows_and_not_over_exposure():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["a", "b"]).assign(short=rng.random(3000) < 0.7)
    X["years"] = np.where(X["short"], 0.1, 2)
    y = counts(50 * X["years"] * np.exp(X["short"] * (X["a"] + X["b"])))
    model = DIWIFTRegressor(loss="poisson", exposure_column="years", max_columns=2.8, settings=QUICK | MASKS_ONLY)
    assert 2 <= model.fit(X, y).cost(X).mean() <= 2.8


@pytest.mark.parametrize(("loss", "spread"), [("gamma", 0.7), ("gamma", 0.02), ("tweedie", 0.7)])
def test_amounts_are_learned_in_any_unit_and_however_little_they_vary(loss, spread):
    X, rng = policies(2000)[0], np.random.default_rng(1)
    X["region"] = rng.choice(["north", "south", "west"], len(X))
    expected = 1e6 * np.exp(spread * (X["a"] + (X["region"] == "west")).to_numpy())
    y = expected * rng.gamma(2 / spread**2, spread**2 / 2, len(X))
    y *= 2 * (rng.random(len(X)) < 0.5) if loss == "tweedie" else 1
    predicted = DIWIFTRegressor(loss=loss, settings=QUICK).fit(X, y).predict(X)
    assert np.median(np.abs(np.log(predicted / expected))) < 0.2 * spread
    assert predicted.sum() / y.sum() == pytest.approx(1, abs=0.02)


def test_a_quantile_follows_a_spread_that_no_mean_shows_and_refuses_influence():
    X = policies(3000)[0]
    deviation = np.where(X["b"] > 0, 3, 1)
    y = deviation * np.random.default_rng(1).normal(size=len(X))
    model = DIWIFTRegressor(loss="quantile", quantile=0.9, settings=QUICK).fit(X, y)
    below = pd.Series(y <= model.predict(X)).groupby(deviation).mean()
    assert below.tolist() == pytest.approx([0.9, 0.9], abs=0.04)
    with pytest.raises(InputError, match="quantile loss has none"):
        model.influence(X, y)


@pytest.mark.usefixtures("short_teacher")
def test_a_target_that_is_never_negative_gets_no_negative_prediction():
    X = policies(1000)[0]
    y = np.exp(1.5 * X["a"])
    model = DIWIFTRegressor(settings=BRIEF).fit(X, y)
    assert model.predict(X).min() >= 0
    assert model.model_.encoder.target_scale.floor == 0
    assert DIWIFTRegressor(settings=BRIEF).fit(X, y - 2).predict(X).min() < 0


@pytest.mark.parametrize(
    ("parameters", "changed", "cause"),
    [
        (
            {"loss": "poisson"},
            {"y": -2},
            "y must be 0 or more under the loss poisson, and is not in 3 rows, such as '-2'",
        ),
        ({"loss": "gamma"}, {"y": 0}, r"above 0 under the loss gamma, and is not in 3 rows, such as '0' \(X, row 8\)"),
        (
            {"loss": "tweedie", "exposure_column": "years"},
            {"years": 0},
            "'years' must be above 0, and is not in 3 rows",
        ),
        ({"loss": "poisson", "exposure_column": "years"}, {"years": np.nan}, "3 rows, such as an empty cell"),
        ({"loss": "poisson", "exposure_column": "term"}, {}, "exposure_column names 'term'"),
        ({"loss": "poisson", "exposure_column": "years", "weight_column": "years"}, {}, "because it weights the rows"),
        ({"loss": "poisson", "exposure_column": "years", "monotone": {"years": 1}}, {}, "needs no direction"),
        ({"exposure_column": "years"}, {}, "exposure_column is for the loss poisson or gamma or tweedie"),
        ({"quantile": 0.9}, {}, "quantile is for the loss quantile"),
        ({"loss": "quantile", "quantile": 90}, {}, "less than 1"),
        ({"loss": "tweedie", "tweedie_power": 2.5}, {}, "less than 2"),
        ({"settings": {"data.loss": "gamma"}}, {}, "as the parameter loss"),
    ],
)
def test_refusals_name_the_cause(parameters, changed, cause):
    X, expected = policies(100)
    table = X.assign(y=expected)
    for name, value in changed.items():
        table.loc[7:9, name] = value
    with pytest.raises(InputError, match=cause):
        DIWIFTRegressor(**parameters).fit(table.drop(columns="y"), table["y"])


def test_classes_take_no_loss():
    X = policies(100)[0]
    with pytest.raises(InputError, match="use DIWIFTRegressor"):
        DIWIFTClassifier(loss="poisson").fit(X, X["a"] > 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [["--loss=tweedie", "--tweedie-power=1.2", "--exposure-column=years"], ["--loss=quantile", "--quantile=0.8"]],
)
@pytest.mark.usefixtures("short_teacher")
def test_a_run_and_the_commands_after_it_follow_the_loss(flags, tmp_path):
    X, expected = policies(800)
    table, run = tmp_path / "table.csv", tmp_path / "run"
    X.assign(claims=counts(3 * expected)).to_csv(table, index=False)
    given = [table, "--target=claims", *flags, *BRIEF_FLAGS]
    diwift("run", *given, "--engine=local", "--set=review.challenger=true", "--bootstraps=2", "--out", run)
    metrics = read_json(run / "metrics.json")
    assert min(metrics["test"]["d2"], metrics["no_selection"]["d2"], metrics["challenger"]["metrics"]["d2"]) > 0.3
    diwift("predict", run, table, "--interval=0.9", "--out", tmp_path / "scores.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv")["prediction"], load(run).predict(X), rtol=1e-5)
    assert f"--loss={load(run).loss}" in flags
    if "--loss=quantile" in flags:
        with pytest.raises(InputError, match="quantile loss has none"):
            diwift("influence", run, "--engine=local", "--out", tmp_path / "influence.csv")
    methods = ["--method=lightgbm", "--method=none", "--trials=1", "--set=effort=0.1"]
    diwift("compare", *given, *methods, "--out", tmp_path / "compared")
    assert pd.read_csv(tmp_path / "compared" / "compare.csv")["d2"].min() > 0.3
