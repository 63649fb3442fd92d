import copy
import pickle
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from diwift_dist import DIWIFTClassifier, load
from diwift_dist.errors import ChangedInputWarning, InputError
from diwift_dist.model.format import save_model
from diwift_dist.storage import Location
from tests.evaluation.customers import ROUTING, customers
from tests.support import BRIEF, QUICK

X, y = customers(2400)
NEW, NEW_LABELS = customers(200, seed=1)
SMALL = slice(400)
pytestmark = pytest.mark.slow


def quick(**parameters):
    return DIWIFTClassifier(**{"price": 0.02, "settings": QUICK | {"influence.screen": False}} | parameters)


def brief(**parameters):
    return quick(settings=BRIEF, **parameters)


@pytest.fixture(scope="module")
def model():
    return quick(settings=ROUTING).fit(X.assign(constant=1, empty=np.nan), y)


def test_it_learns_which_column_each_row_needs(model):
    selected = model.select(NEW)
    assert selected.index.equals(NEW.index)
    assert list(selected.columns) == [*X.columns, "constant", "empty"]
    assert set(selected.dtypes) == {np.dtype(bool)}
    assert selected["balance"].equals(NEW["plan"] == "prepaid")
    assert selected["region"].equals(NEW["plan"] == "contract")
    assert not selected[["shoe_size", "joined", "constant", "empty"]].any(axis=None)
    assert model.score(NEW, NEW_LABELS) > 0.8


def test_shares_add_up_to_the_log_odds_less_one_base(model):
    shares = model.explain(NEW)
    assert np.ptp(logit(model.predict_proba(NEW)[:, 1]) - shares.sum(axis=1)) < 1e-5
    assert (shares != 0).equals(model.select(NEW))
    assert shares["balance"][NEW["plan"] == "prepaid"].corr(NEW["balance"]) < -0.8


def test_transform_keeps_just_what_the_prediction_needs(model):
    hidden = model.transform(NEW)
    pd.testing.assert_frame_equal(hidden[NEW.columns], NEW.where(model.select(NEW)[NEW.columns]))
    np.testing.assert_array_equal(model.predict_proba(hidden), model.predict_proba(NEW))


JUNK = {
    "plan": [None, "unheard of"],
    "balance": [None, np.nan, np.inf, -np.inf, 1e300, -7, "twelve", "1,5", "1.234,5", "", "?"],
    "region": [None, np.nan, np.inf, "atlantis", "NORTH", "south", 3, ""],
    "shoe_size": [None, np.inf, "large", 41.5],
    "joined": [None, "yesterday", "31/12/1999", np.inf, pd.Timestamp("1970-01-01")],
}


@pytest.mark.parametrize("seed", range(12))
def test_no_change_to_unselected_cells_or_to_other_rows_changes_any_answer(model, seed):
    rng = np.random.default_rng(seed)
    rows = NEW.sample(rng.choice([1, 7, 60]), random_state=seed)
    selected, changed = model.select(rows), rows.astype(object)
    assert not selected[rows.columns].all(axis=None)
    for name, junk in JUNK.items():
        drawn = np.array(junk, object)[rng.integers(len(junk), size=len(rows))]
        changed[name] = np.where(selected[name], changed[name], drawn)
    batch = pd.concat([changed, customers(rng.choice([1, 30, 1500]), seed)[0]], ignore_index=True)
    order = rng.permutation(len(batch))
    batch, places = batch.iloc[order], np.argsort(order)[: len(rows)]
    for answer in (model.select, model.predict_proba, model.explain):
        assert np.asarray(answer(batch))[places].tobytes() == np.asarray(answer(rows)).tobytes()


@pytest.mark.parametrize("value", [np.inf, "twelve"])
def test_a_bad_value_in_a_cell_that_is_read_is_refused_by_column(model, value):
    with pytest.raises(InputError, match=r"Row \d+, column 'balance'"):
        model.predict(NEW.assign(balance=value))


def test_an_unseen_category_gets_a_finite_prediction_and_is_counted(model, caplog):
    with pytest.warns(ChangedInputWarning, match="'region'"):
        assert np.isfinite(model.predict_proba(NEW.assign(region="atlantis"))).all()
    count = (NEW["plan"] == "contract").sum()
    assert caplog.messages[-2].endswith(f": {count} ({count} in 'region', such as 'atlantis')")


@pytest.mark.usefixtures("short_teacher")
def test_a_category_seen_only_in_validation_is_counted():
    held_out = NEW.assign(region=["atlantis"] * 7 + list(NEW["region"][7:]))
    fitted = brief().fit(X[SMALL], y[SMALL], held_out, NEW_LABELS)
    assert np.isfinite(fitted.predict_proba(held_out)).all()
    assert any("7 cells of 'region'" in notice for notice in fitted.facts_["notices"])


def test_columns_are_found_by_name(model):
    expected = model.predict_proba(NEW)
    np.testing.assert_array_equal(model.predict_proba(NEW.iloc[:, ::-1].assign(extra="x")), expected)
    np.testing.assert_array_equal(model.predict_proba(NEW[["region", "balance", "plan"]]), expected)
    with pytest.raises(InputError, match="needs the column 'balance'"):
        model.predict(NEW.drop(columns="balance"))


def test_no_rows_give_no_answers(model):
    assert model.predict_proba(NEW[:0]).shape == (0, 2)
    assert model.explain(NEW[:0]).shape == model.transform(NEW[:0]).shape == (0, 7)


@pytest.mark.usefixtures("short_teacher")
def test_a_table_of_only_categories_gives_one_result_whatever_their_type():
    tables = [X[["plan", "region"]].astype(kind) for kind in (object, "string", "category")]
    first, *others = (brief().fit(table, y).predict_proba(table) for table in tables)
    assert roc_auc_score(y, first[:, 1]) > 0.7
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_a_column_multiplied_by_a_thousand_gives_the_same_selection(model):
    scaled = quick(settings=ROUTING).fit(X.assign(balance=1000 * X["balance"], constant=1, empty=np.nan), y)
    pd.testing.assert_frame_equal(scaled.select(NEW.assign(balance=1000 * NEW["balance"])), model.select(NEW))


@pytest.mark.parametrize("labels", [["no", "yes"], [3, 7], [False, True], ["a", "b", "c"]])
@pytest.mark.usefixtures("short_teacher")
def test_labels_keep_their_values_and_type_through_save_and_load(labels, tmp_path):
    table = X[["balance", "shoe_size"]][:150]
    target = np.array(labels)[(table["shoe_size"] - 35) * len(labels) // 13]
    fitted = brief().fit(table, target)
    fitted.save(tmp_path)
    predicted = load(tmp_path).predict(table)
    assert predicted.dtype == target.dtype
    np.testing.assert_array_equal(predicted, fitted.predict(table))
    assert (predicted == target).mean() > 0.8


def test_a_loaded_or_unpickled_model_is_the_same_model(model, tmp_path):
    model.save(tmp_path / "saved")
    assert {path.suffix for path in (tmp_path / "saved").iterdir()} == {".json", ".safetensors"}
    for other in (load(tmp_path / "saved"), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(other.explain(NEW), model.explain(NEW), check_exact=True)
        assert (other.price, other.settings, other.n_features_in_) == (model.price, model.settings, 7)


def test_load_takes_a_run_folder_and_names_what_is_wrong_with_others(model, tmp_path):
    with pytest.raises(InputError, match="no finished model"):
        load(tmp_path)
    save_model(model.model_, Location.of(tmp_path / "model"))
    np.testing.assert_array_equal(load(tmp_path).predict_proba(NEW), model.predict_proba(NEW))


@pytest.mark.usefixtures("short_teacher")
def test_101_read_only_rows_really_train_and_survive_loading_by_position(tmp_path):
    cells = np.random.default_rng(0).normal(size=(101, 4))
    cells[:, 0] = 5
    labels, weights = (cells[:, 2] > 0).astype(int), np.ones(101)
    for array in (cells, labels, weights):
        array.setflags(write=False)
    quick().fit(cells, labels, sample_weight=weights).save(tmp_path)
    loaded = load(tmp_path)
    assert loaded.score(cells, labels) > 0.9
    np.testing.assert_array_equal(loaded.transform(cells), np.where(loaded.select(cells), cells, np.nan))


def test_three_positives_in_200_rows_give_a_modest_model():
    labels = np.arange(200) < 3
    probabilities = quick().fit(X[:200], labels).predict_proba(NEW)[:, 1]
    assert 0 < probabilities.mean() < 0.1


def test_on_noise_it_reads_nothing_and_says_so(caplog):
    fitted = quick(price="auto").fit(X[SMALL], np.random.default_rng(99).integers(0, 2, 400))
    assert not fitted.select(NEW).any(axis=None)
    assert not fitted.explain(NEW).any(axis=None)
    assert "reads nothing" in caplog.text


def test_a_price_of_zero_is_allowed():
    assert quick(price=0).fit(X[SMALL], y[SMALL]).score(NEW, NEW_LABELS) > 0.7


@pytest.mark.usefixtures("short_teacher")
def test_sample_weights_decide_between_rows_that_disagree():
    cells = np.tile(np.random.default_rng(0).normal(size=(200, 2)), (2, 1))
    first = np.arange(400) < 200
    labels = (cells[:, 0] > 0) == first
    fitted = brief().fit(cells, labels, sample_weight=np.where(first, 1, 20))
    assert fitted.score(cells[~first], labels[~first]) > 0.9


@pytest.mark.usefixtures("short_teacher")
def test_always_and_an_alert_budget_are_kept_with_the_model(tmp_path):
    fitted = quick(always="shoe_size", settings=BRIEF | {"decision.alert_budget": 0.1})
    fitted.fit(X[SMALL], y[SMALL], NEW, NEW_LABELS).save(tmp_path)
    assert load(tmp_path).select(NEW)["shoe_size"].all()
    assert (load(tmp_path).predict(NEW) == "yes").sum() == 20


def test_influence_is_given_for_each_training_cell(model, tmp_path):
    model = copy.deepcopy(model).set_params(settings=BRIEF)  # each call pretrains a network
    influence = model.influence(X[SMALL], y[SMALL], NEW, NEW_LABELS)
    assert influence.index.equals(X.index[SMALL])
    assert np.isfinite(influence).all(axis=None)
    assert influence["region"].abs().mean() > 0 == influence["constant"].abs().max()
    model.save(tmp_path)
    pd.testing.assert_frame_equal(load(tmp_path).influence(X[SMALL], y[SMALL], NEW, NEW_LABELS), influence)
    assert model.influence(X[SMALL], y[SMALL]).isna().all(axis=1).sum() == 80


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"price": -1}, "selection.price"),
        ({"objective": "best"}, "selection.objective"),
        ({"always": ["height"]}, "'height'"),
        ({"settings": {"network.hiden": 3}}, "no such setting"),
        ({"settings": {"selection.price": 0.1}}, "as the parameter price"),
        ({"settings": {"selection": {"price": 0.1}}}, "as the parameter price"),
        ({"settings": {"data.drop": ["plan"]}}, "'data.drop' is for `diwift run`"),
        ({"settings": {"tuning.trials": 2}}, "Ray Tune"),
    ],
)
def test_bad_parameters_are_refused_by_name(parameters, cause):
    with pytest.raises(InputError, match=cause):
        quick(**parameters).fit(X[SMALL], y[SMALL])


@pytest.mark.usefixtures("short_teacher")
def test_the_callers_random_streams_and_threads_are_left_alone(tmp_path):
    def state():
        streams = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
        return pickle.dumps(streams), torch.get_num_threads(), torch.is_grad_enabled()

    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        before = state()
        fitted = quick(random_state=None).fit(X[SMALL], y[SMALL])
        fitted.save(tmp_path)
        load(tmp_path).explain(NEW)
        fitted.influence(X[SMALL], y[SMALL])
        assert state() == before
    finally:
        torch.set_num_threads(threads)


def test_a_new_process_gives_the_same_model_without_ray_or_prefect(monkeypatch, pytestconfig):
    program = f"""
import sys
from diwift_dist import DIWIFTClassifier
from tests.evaluation.customers import customers
X, y = customers(300)
model = DIWIFTClassifier(**{quick().get_params()}).fit(X, y)
model.explain(X)
print(model.model_.digest, *{{"ray", "prefect"}} & set(sys.modules))
"""
    monkeypatch.setenv("PYTHONHASHSEED", "4321")
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.setenv(variable, "2")  # `make test` gives this process one
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=pytestconfig.rootpath, text=True)
    assert printed.split() == [quick().fit(*customers(300)).model_.digest]
