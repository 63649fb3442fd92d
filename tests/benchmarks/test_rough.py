import numpy as np
import pandas as pd
import pytest

from benchmarks.rough.variants import DATE, ENTITY, VARIANTS, WITHOUT_COPIES
from benchmarks.suite.tables import Part


def table(rows=4000):
    """`row` says where a row came from. A quarter of the labels are 1."""
    return Part(pd.DataFrame({"row": np.arange(rows)}), (np.arange(rows) % 4 == 0).astype(int))


def made(name, rows=4000, seed=0):
    return VARIANTS[name](table(rows), np.random.default_rng(seed))


@pytest.mark.parametrize("name", VARIANTS)
def test_no_fresh_row_is_one_of_the_users_own_and_labels_stay_with_their_rows(name):
    rough = made(name)
    assert list(rough.own.X) == list(rough.fresh.X)
    assert set(rough.own.X["row"]).isdisjoint(rough.fresh.X["row"])
    for X, y in (rough.own, rough.fresh):
        assert np.array_equal(y, X["row"] % 4 == 0) == (name != "noise")


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_follows_its_seed(name):
    first, again, other = (made(name, seed=seed).own.X for seed in (0, 0, 1))
    assert first.equals(again)
    assert not first.equals(other)


def test_a_table_is_cut_only_if_enough_rows_are_left_to_score_on():
    rough = made("rows-300", 500)
    assert (len(rough.own.y), len(rough.fresh.y)) == (300, 200)
    assert [name for name in VARIANTS if made(name, 499)] == ["dated"]


def test_few_positives_are_about_thirty_and_a_twentieth():
    rough = made("few-positives", 20_000)
    assert 15 < rough.own.y.sum() < 50
    assert rough.fresh.y.mean() == pytest.approx(0.05, abs=0.015)


def test_copies_are_of_the_rows_that_they_are_compared_with():
    plain, repeated, oversampled = (made(name) for name in (WITHOUT_COPIES, "repeated", "oversampled"))
    for rough in (repeated, oversampled):
        assert set(rough.own.X["row"]) == set(plain.own.X["row"])
        assert rough.fresh.X.equals(plain.fresh.X)
    assert set(repeated.own.X["row"].value_counts()) == {2, 3, 4, 5}
    assert np.bincount(oversampled.own.y).tolist() == [(plain.own.y == 0).sum()] * 2


def test_an_account_has_several_statements_of_one_row_and_is_never_fresh():
    rough = made("entities")
    accounts = rough.own.X.groupby(ENTITY)
    assert (len(accounts), set(accounts.size()), set(accounts["row"].nunique())) == (500, set(range(3, 10)), {1})
    assert accounts["statement_amount"].nunique().min() > 1
    assert set(rough.own.X[ENTITY]).isdisjoint(rough.fresh.X[ENTITY])
    assert (rough.drop, made("entities-id-dropped").drop) == ((), (ENTITY,))


def test_dated_rows_are_in_order_with_the_last_quarter_fresh_and_a_rate_that_wanders():
    rough = made("dated")
    assert (len(rough.own.y), len(rough.fresh.y)) == (3000, 1000)
    assert pd.concat([rough.own.X[DATE], rough.fresh.X[DATE]]).is_monotonic_increasing
    weeks = pd.Series(rough.own.y).groupby(pd.to_datetime(rough.own.X[DATE]).dt.to_period("W"))
    by_chance = (0.25 * 0.75 / weeks.size()).mean()
    assert weeks.mean().var() > 2 * by_chance
