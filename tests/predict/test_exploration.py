"""What `collect` and `predict_one` log, and the rows that buy every cell."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from diwift_dist import load
from diwift_dist.errors import FetchError, InputError
from diwift_dist.model.fallbacks import Fallbacks
from diwift_dist.predict.exploration import explored_rows
from diwift_dist.predict.scorer import Scorer
from diwift_dist.predict.table import Scoring
from diwift_dist.storage import Location
from diwift_dist.tables.log_columns import EXPLORED, UNFETCHED, listed
from tests.model import built
from tests.predict.test_vendors import PRICES, invoice, priced

ROWS = built.rows(120)


def model_exploring(share, seed=0):
    return priced(built.model(seed=seed)).set_params(explore=share)


def collected(model, rows=ROWS, calls=None):
    def fetch(index, columns):
        if calls is not None:
            calls.append((index, columns))
        return rows.loc[index, columns]

    return model.collect(rows[[]], fetch)


def test_the_share_is_kept_and_a_key_counts_as_its_text():
    keys = range(20_000)
    few, more = explored_rows(keys, 0.05), explored_rows(keys, 0.2)
    assert few.mean() == pytest.approx(0.05, abs=0.005)
    assert more[few].all()
    assert (explored_rows(map(str, keys), 0.2) == more).all()
    assert (explored_rows(map(float, keys), 0.2) == more).all()
    assert not explored_rows([None], 1).any()


@pytest.mark.parametrize("share", [-0.1, 5, "0.1", None, float("nan")])
def test_a_share_that_is_none_is_refused(share):
    with pytest.raises(InputError, match="from 0 to 1"):
        collected(model_exploring(share))


def test_the_log_lists_exactly_what_was_not_fetched_and_exploring_changes_no_decision():
    calls, model = [], model_exploring(0.3)
    log, plain = collected(model, calls=calls), collected(model_exploring(0))
    fetched = pd.DataFrame(False, ROWS.index, ROWS.columns)
    for index, columns in calls:
        fetched.loc[index, columns] = True
    assert [list(listed(text)) for text in log[UNFETCHED]] == [list(ROWS.columns[~row]) for row in fetched.to_numpy()]
    explored = explored_rows(ROWS.index, 0.3)
    assert fetched[explored].all(axis=None)
    assert (log[EXPLORED].fillna(0) == 0.3 * explored).all()
    assert plain[EXPLORED].isna().all()
    np.testing.assert_array_equal(model.predict_proba(log), model.predict_proba(plain))

    billed = [sum(invoice(PRICES, [names for index, names in calls if row in index]).values()) for row in ROWS.index]
    pd.testing.assert_series_equal(model.cost(log), model.cost(ROWS))
    np.testing.assert_allclose(model.cost(log) + model.exploration_cost(log), billed)


def test_one_row_is_explored_as_in_collect_and_calls_each_vendor_once():
    model, plain = model_exploring(0.3), model_exploring(0)
    log, records = collected(model), []
    for key, row in ROWS[:40].iterrows():
        calls = []
        result = model.predict_one({}, lambda names: calls.append(names) or row[names], key=key)  # noqa: B023
        usual = plain.predict_one(row)
        assert (result.probabilities, result.fees, result.model_id) == (usual.probabilities, usual.fees, usual.model_id)
        assert result.explored == (log.at[key, EXPLORED] > 0)
        assert result.cost + result.exploration_cost == pytest.approx(sum(invoice(PRICES, calls).values()))
        assert result.record[UNFETCHED] == log.at[key, UNFETCHED]
        assert model.next_columns({}, key) == calls[0]
        records.append(
            json.loads(json.dumps(result.record, default=lambda value: None if pd.isna(value) else str(value)))
        )
    np.testing.assert_array_equal(model.predict_proba(pd.DataFrame(records)), model.predict_proba(ROWS[:40]))
    assert model_exploring(0, seed=1).predict_one(ROWS.iloc[0]).model_id != result.model_id


def test_a_failure_to_explore_costs_no_decision_and_is_not_logged_as_exploration():
    def fetch(index, columns):
        if "email" in columns:  # which no route reads
            raise TimeoutError
        return ROWS.loc[index, columns]

    model = model_exploring(1)
    pd.testing.assert_frame_equal(model.collect(ROWS[[]], fetch), collected(model_exploring(0)))
    result = model.predict_one({}, lambda columns: fetch("r0", columns), key="r0")
    assert not result.explored
    assert result.probabilities == model.predict_one(ROWS.loc["r0"]).probabilities


def test_the_share_is_saved(tmp_path):
    model_exploring(0.3).save(tmp_path / "model")
    assert Scorer.load(Location.of(tmp_path / "model")).model.review.explore == 0.3
    pd.testing.assert_frame_equal(collected(load(tmp_path / "model")), collected(model_exploring(0.3)))


def test_another_model_refuses_a_cell_that_was_not_fetched_and_collects_only_those(tmp_path):
    log, other, asked = collected(model_exploring(0.3)), model_exploring(0, seed=1), Counter()
    for method in (other.predict, other.select, other.explain):
        with pytest.raises(InputError, match="was not fetched"):
            method(log)
    log.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(InputError, match=r"log\.csv, line .* was not fetched"):
        Scoring(other.scorer(), str(tmp_path / "log.csv"), Location.of(tmp_path / "out.csv")).run()
    assert any(other.next_columns(row) for _, row in log.iterrows())

    def fetch(index, columns):
        asked.update((row, name) for row in index for name in columns)
        return ROWS.loc[index, columns]

    more = other.collect(log, fetch)
    assert all(count == 1 and name in listed(log.at[row, UNFETCHED]) for (row, name), count in asked.items())
    np.testing.assert_array_equal(other.predict_proba(more), other.predict_proba(ROWS))
    pd.testing.assert_series_equal(more[EXPLORED], log[EXPLORED])
    assert list(more.columns) == list(log.columns)


@pytest.mark.parametrize("down", ["email", "debts"])
def test_what_a_row_bought_while_failing_to_explore_is_billed_apart(down):
    model = priced(built.model(), fallbacks=Fallbacks()).set_params(explore=1, on_fetch_error="fall_back")
    for key, row in ROWS[:10].iterrows():
        calls = []

        def fetch(columns, row=row, calls=calls):
            if down in columns:
                raise TimeoutError
            calls.append(columns)
            return row[columns]

        result = model.predict_one({}, fetch, key=key)
        assert not result.explored
        assert result.cost == model.cost(ROWS.loc[[key]], result.unavailable).item()
        assert result.cost + result.exploration_cost == pytest.approx(sum(invoice(PRICES, calls).values()))


def test_an_explored_row_with_an_unreadable_cell_hands_back_what_it_bought():
    model = model_exploring(1)
    key = model.select(ROWS)["age"].idxmax()
    row = ROWS.loc[key].to_dict() | {"age": "old"}
    with pytest.raises(FetchError, match="'old'") as caught:
        model.predict_one({}, lambda columns: row, key=key)
    assert caught.value.known.keys() == row.keys()


def test_a_line_of_a_log_is_understood_in_capitals():
    log, other = collected(model_exploring(0))[:20], model_exploring(0, seed=1)
    asked = [other.next_columns(row) for _, row in log.iterrows()]
    assert any(asked)
    assert [other.next_columns(row) for _, row in log.rename(columns=str.upper).iterrows()] == asked
