import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from diwift_dist import BiasedRFE
from diwift_dist.errors import InputError
from diwift_dist.stability import nogueira


def table(rows=60, columns=120, seed=0, signal=1.5):
    """The first four columns differ between the classes."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    x = rng.standard_normal((rows, columns))
    x[:, :4] += signal * y[:, None]
    return pd.DataFrame(x).add_prefix("g"), y


@parametrize_with_checks([BiasedRFE(), BiasedRFE(1, shape=2.0)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_without_bias_it_ranks_as_scikit_learns_rfe():
    X, y = table(columns=12, signal=0.5)
    plain = RFE(LogisticRegression(C=1 / 2, tol=1e-10), n_features_to_select=3).fit(scale(X), y)
    np.testing.assert_array_equal(BiasedRFE(3, l2=1, step=0.01).fit(X, y).ranking_, plain.ranking_)


def test_finds_the_signal_at_any_scale_and_never_a_constant():
    X, y = table()
    X = X.assign(g0=X["g0"] * 1e-6, g9=X["g9"] * 1e6, g10=0.1)
    assert list(BiasedRFE(4).fit(X, y).get_feature_names_out()) == ["g0", "g1", "g2", "g3"]
    favoured = np.arange(X.shape[1]) == 10
    assert not BiasedRFE(4, prior=favoured, alpha=20).fit(X, y).support_[10]


def test_each_of_several_classes_keeps_its_column():
    y = np.arange(90) % 3
    x = np.random.default_rng(0).standard_normal((90, 30))
    x[np.arange(90), y] += 3
    assert BiasedRFE(3).fit(x, np.array(["a", "b", "c"])[y]).get_support(indices=True).tolist() == [0, 1, 2]


def test_a_smaller_shape_is_more_stable():
    tables = [table(seed=seed, signal=0.5) for seed in range(8)]
    phis = [nogueira([BiasedRFE(10, shape=s).fit(*t).support_ for t in tables]).value for s in (None, 1, 0.1)]
    assert phis[0] + 0.1 < phis[1] < phis[2] - 0.1


def test_a_prior_breaks_ties_but_yields_to_signal():
    X, y = table()
    X["twin"] = X["g0"]
    for favoured, other in (("g0", "twin"), ("twin", "g0")):
        prior = pd.Series({other: 0.0, favoured: 1.0, "g50": 1.0, "absent": 1.0})
        kept = BiasedRFE(4, prior=prior, alpha=1).fit(X, y).get_feature_names_out()
        assert set(kept) == {favoured, "g1", "g2", "g3"}


def test_a_weight_is_that_many_copies():
    X, y = table(signal=0.3)
    counts = np.random.default_rng(1).integers(0, 3, len(y))
    copied = np.repeat(np.arange(len(y)), counts)
    weighted = BiasedRFE(10, shape=3).fit(X, y, counts).ranking_
    np.testing.assert_array_equal(weighted, BiasedRFE(10, shape=3).fit(X.iloc[copied], y[copied]).ranking_)
    assert (weighted != BiasedRFE(10, shape=3).fit(X, y).ranking_).any()


def test_in_a_searched_and_pickled_pipeline():
    X, y = table()
    pipeline = make_pipeline(BiasedRFE(4).set_output(transform="pandas"), LogisticRegression())
    search = GridSearchCV(pipeline, {"biasedrfe__shape": [0.01, None]}, cv=3).fit(X, y)
    assert search.best_params_ == {"biasedrfe__shape": None}
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    pd.testing.assert_frame_equal(restored[0].transform(X), X.iloc[:, :4])


@pytest.mark.parametrize("prior", [[0.5, 0.5], np.full(120, 2.0), np.full(120, np.nan), pd.Series(np.zeros(120))])
def test_an_unusable_prior_is_refused(prior):
    with pytest.raises(InputError, match="prior"):
        BiasedRFE(prior=prior).fit(*table())
