"""A parameter that is given for each column takes the forms that scikit-learn's and LightGBM's users give it."""

import builtins

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier

from diwift_dist import DIWIFTClassifier, load
from diwift_dist.errors import EngineError, InputError
from diwift_dist.estimator.columns import by_name
from diwift_dist.estimator.parameters import as_settings
from tests.support import BRIEF

NAMES = ["income", "debts", "job"]


def settings(names=NAMES, **given):
    return as_settings(by_name(DIWIFTClassifier(**given).get_params(), names), "classification")


@pytest.mark.parametrize("parameter", ["always", "categorical", "numeric", "dates", "audit_columns", "allow_changed"])
def test_columns_are_chosen_by_name_position_or_mask(parameter):
    mask = [True, False, True]
    for form in (
        *([0, 2], np.array([0, -1]), ["income", 2], range(0, 3, 2), slice(None, None, 2), pd.Index(["income", "job"])),
        *(mask, np.array(mask), pd.Series(mask), pd.Series(mask, NAMES), {"income": True, 1: False, "job": True}),
    ):
        assert settings(**{parameter: form}) == settings(**{parameter: ["income", "job"]}), form


@pytest.mark.parametrize(
    ("parameter", "values"),
    [
        ("monotone", [-1, 1, 0]),
        ("costs", [2.5, 1, 4]),
        ("special_values", [[-9, -8], None, None]),
        ("missing", [[-999], None, ["?", "-"]]),
        ("formats", [None, "excel", None]),
        ("reason_codes", ["Low income", None, ("R7", "The job")]),
    ],
)
def test_values_are_given_by_name_or_position(parameter, values):
    named = {name: value for name, value in zip(NAMES, values, strict=True) if value}
    by_position = {NAMES.index(name): value for name, value in named.items()}
    for form in (values, tuple(values), pd.Series(values), pd.Series(values).to_numpy(), pd.Series(named), by_position):
        assert settings(**{parameter: form}) == settings(**{parameter: named}), form


def test_labels_that_are_numbers_stay_labels_and_a_plain_list_of_codes_is_for_every_column():
    assert settings(["2", "1", "0"], always=[0], weight_column=2) == settings(always="0", weight_column="2")
    assert settings(missing=np.array([-9, -8, -7])).data.missing == {"*": ("-9", "-8", "-7")}
    assert settings(categorical="from_dtype") == settings(categorical="auto") == settings()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"monotone": [1, 0]}, "one for each of X's 3 columns"),
        ({"monotone": "1,0,0"}, "takes a dict or a Series"),
        ({"monotone": {0: 1, "income": -1}}, "'income' twice"),
        ({"special_values": [-9, -8, -7]}, "a list of codes or None for each"),
        ({"always": [3]}, "position 3"),
        ({"always": True}, "names of columns, their positions, or a mask"),
        ({"categorical": lambda X: []}, "names of columns, their positions, or a mask"),
        ({"names": ["1", "2", "3"], "always": [0, 1]}, "labels or positions"),
    ],
)
def test_any_other_form_is_told_which_are_taken(given, cause):
    with pytest.raises(InputError, match=cause):
        settings(**given)


@pytest.mark.slow
def test_a_model_with_such_parameters_predicts_is_saved_and_feeds_the_next_step(tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"income": random.normal(size=400), "owner": random.random(400) < 0.5})
    X["newsletter"], X["job"] = random.random(400) < 0.5, pd.Categorical(random.choice(["a", "b"], 400))
    y = 3 * X["owner"] - 2 * X["income"] + random.logistic(size=400) > 1.5
    given = {"monotone": np.array([-1, 0, 0, 0]), "always": [1], "costs": [1, 1, 9, 9], "allow_changed": [0]}
    given["cost_cap"] = 2
    model = DIWIFTClassifier(**given, missing=pd.Series({"income": [-999], "job": "?"}), settings=BRIEF).fit(X, y)
    assert model.select(X)["owner"].all()
    assert [model.predict_one(X.iloc[at]).prediction for at in range(2)] == model.predict(X)[:2].tolist()
    model.save(tmp_path)
    assert load(tmp_path)._resolved_settings() == model._resolved_settings()
    np.testing.assert_array_equal(load(tmp_path).predict_proba(X), model.predict_proba(X))
    for rows in (X, pl.from_pandas(X)):
        hidden = model.transform(rows)
        assert hidden["newsletter"].isna().any()
        np.testing.assert_array_equal(model.predict_proba(hidden), model.predict_proba(X))
        assert LGBMClassifier(n_estimators=10, n_jobs=1, verbose=-1).fit(hidden, y).score(hidden, y) > 0.75


def test_a_missing_openmp_library_is_reported_before_the_table_is_read(monkeypatch):
    def without_openmp(name, *arguments, usual=builtins.__import__, **options):
        if name == "lightgbm":
            raise OSError("libgomp.so.1: cannot open shared object file")
        return usual(name, *arguments, **options)

    monkeypatch.setattr(builtins, "__import__", without_openmp)
    with pytest.raises(EngineError, match=r"OpenMP.*brew install libomp"):
        DIWIFTClassifier().fit(np.zeros((4, 1)), None)
