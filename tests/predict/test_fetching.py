"""`next_columns`, `predict_one` and `collect`."""

import pickle
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from diwift_dist import load
from diwift_dist.errors import FetchError, InputError
from diwift_dist.model.tree import ThresholdSplit, Tree
from tests.model import built

ROWS = built.rows(40)
NEURAL = Path(__file__).parents[1] / "runs" / "format-1"
INCOME = built.NAMES[2]


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def paid_for(model, rows):
    cells = model.model_.encoder.encode(rows).cells
    return model.model_.calls.paid(cells, model.model_.masks(cells))


def reading(*names):
    return Tree.leaf(np.isin(built.NAMES, names))


@pytest.fixture(scope="module")
def small():
    """Up to age 40 it reads the plan. Above that the debts, and where those exceed 0.1 the plan and the income."""
    older = Tree.branch(ThresholdSplit(5, 0.0), reading(), reading("plan", INCOME))
    return built.estimator(replace(built.model(), selector=Tree.branch(ThresholdSplit(0, 0.0), reading("plan"), older)))


@pytest.fixture(scope="module", params=[*built.CLASSES, "every part", "mlp", "attention"])
def case(request):
    if request.param == "every part":
        return built.estimator(built.with_every_part(built.model())), ROWS
    if request.param in built.CLASSES:
        return built.estimator(built.model(request.param, seed=len(request.param))), ROWS
    return load(NEURAL / request.param), pd.read_csv(NEURAL / "rows.csv")


def test_one_row_asks_once_for_each_cell_that_it_pays_for_and_answers_as_the_batch_does(case):
    model, rows = case
    selected, predicted, costs = model.select(rows), model.predict(rows), model.cost(rows)
    for place, row in enumerate(records(rows)):
        asked = []

        def fetch(columns, row=row, asked=asked):
            asked += columns
            return {name: row[name] for name in columns}

        result = model.predict_one({}, fetch)
        assert sorted(result.columns) == sorted(selected.columns[selected.iloc[place]])
        assert sorted(asked) == sorted(selected.columns[paid_for(model, rows[place : place + 1])[0]])
        assert (result.prediction, result.cost) == (predicted[place], costs.iloc[place])
        assert result == model.predict_one(row)
        assert model.next_columns({name: row[name] for name in asked}) == []
        if place < 5 and hasattr(model, "classes_"):
            expected = zip(model.classes_, model.predict_proba(rows[place : place + 1])[0], strict=True)
            assert list(result.probabilities.items()) == list(expected)


def test_each_round_asks_for_all_that_is_certain_by_then(small):
    assert small.next_columns({}) == ["age"]
    assert small.next_columns({"age": 30}) == small.next_columns({"age": None}) == ["plan"]
    assert small.next_columns({"age": 50}) == ["debts"]
    assert small.next_columns({"age": 50, "debts": 1}) == ["plan", INCOME]
    assert small.next_columns({"AGE ": 50, "debts": 0, "other": 1}) == []
    assert small.next_columns({"debts": 1}) == ["age", "plan"]  # either age now leads to the plan


def test_a_bad_value_matters_only_in_a_cell_that_is_read(small):
    assert small.predict_one({"age": 30, "plan": None, "debts": "many"}).columns == ["age", "plan"]
    with pytest.raises(InputError, match=r"'debts'.*'many'"):
        small.predict_one({"age": 50, "plan": None, "debts": "many"})


def test_reasons_are_the_shares_with_the_strongest_support_first(small):
    row = {"age": 50, "debts": 1, "plan": "basic", INCOME: 20_000}
    result, shares = small.predict_one(row), small.explain(pd.DataFrame([row])).iloc[0]
    assert {reason.column: (reason.value, reason.share) for reason in result.reasons} == {
        name: (value, shares[name]) for name, value in row.items()
    }
    support = [reason.share * (1 if result.prediction == "good" else -1) for reason in result.reasons]
    assert support == sorted(support, reverse=True)


def time_out(columns):
    raise TimeoutError("no answer")


@pytest.mark.parametrize(
    ("last_fetch", "cause", "columns"),
    [
        (time_out, "failed: TimeoutError", ["plan", INCOME]),
        (lambda _: {"plan": None}, "did not return 'net", [INCOME]),
        (lambda _: None, "did not return 'plan'", ["plan", INCOME]),
    ],
)
def test_a_failed_fetch_names_the_columns_and_the_row_carries_on(small, last_fetch, cause, columns):
    row, given = {"age": 50, "debts": 1, "plan": None, INCOME: 20_000}, {"age": 50}
    with pytest.raises(FetchError, match=cause) as caught:
        small.predict_one(given, lambda names: {"debts": 1} if names == ["debts"] else last_fetch(names))
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.columns == small.next_columns(error.known) == columns
    assert small.predict_one(error.known, lambda names: {name: row[name] for name in names}) == small.predict_one(row)
    assert given == {"age": 50}


def test_without_fetch_an_absent_cell_is_not_taken_for_a_missing_one(small):
    with pytest.raises(FetchError, match="needs 'plan'"):
        small.predict_one({"age": 30})


class Source:
    """Answers in reverse order, as a database may."""

    def __init__(self, rows, fail_at=None):
        self.rows, self.fail_at, self.calls, self.cells = rows, fail_at, 0, Counter()

    def __call__(self, index, columns):
        self.calls += 1
        if self.calls == self.fail_at:
            raise ConnectionError
        self.cells.update((label, name) for label in index for name in columns)
        return self.rows.loc[index[::-1], columns]


def cells_read(model, rows, given=()):
    marks = (model.select(rows) | paid_for(model, rows)).drop(columns=list(given)).stack()
    return Counter(marks.index[marks])


@pytest.mark.parametrize("given", [0, 2])
def test_collect_fetches_each_read_cell_once_and_predicts_as_the_whole_table_does(case, given):
    model, rows = case
    source, known = Source(rows), rows.iloc[:, :given].assign(note="kept")
    collected = model.collect(known, source)
    assert source.cells == cells_read(model, rows, rows.columns[:given])
    pd.testing.assert_frame_equal(collected[known.columns], known)
    np.testing.assert_array_equal(model.predict(collected), model.predict(rows))
    pd.testing.assert_frame_equal(model.explain(collected), model.explain(rows), check_exact=True)


def test_collect_makes_one_call_for_each_round_and_set_of_columns(small):
    source = Source(built.rows(500))
    small.collect(source.rows[[]], source)
    assert source.calls == 4  # age; plan, and debts; plan with income
    assert small.predict(small.collect(ROWS[:0][[]], time_out)).shape == (0,)


def test_collect_carries_on_after_a_failure_without_fetching_anything_twice(small):
    source = Source(ROWS, fail_at=3)
    with pytest.raises(FetchError, match="ConnectionError") as caught:
        small.collect(ROWS[[]], source)
    collected = small.collect(caught.value.known, source)
    assert source.cells == cells_read(small, ROWS)
    np.testing.assert_array_equal(small.predict_proba(collected), small.predict_proba(ROWS))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda frame: frame[1:], "'age' for 40 rows, and left out the rows 'r0'"),
        (lambda frame: frame.reset_index(drop=True), "returned other rows"),
        (lambda frame: pa.table(frame[1:]), "returned other rows"),
        (lambda frame: frame[[]], "did not return 'age'"),
        (lambda frame: None, "NoneType instead of a frame"),
        (lambda frame: frame.assign(age="old"), "row 'r0', column 'age': 'old'"),
    ],
)
def test_collect_makes_up_nothing_that_fetch_did_not_return(small, spoil, cause):
    with pytest.raises(FetchError, match=cause) as caught:
        small.collect(ROWS[[]], lambda index, columns: spoil(ROWS.loc[index, columns]))
    assert caught.value.columns == ["age"]
    collected = small.collect(caught.value.known, Source(ROWS))
    np.testing.assert_array_equal(small.predict_proba(collected), small.predict_proba(ROWS))


def test_collect_needs_labels_that_tell_the_rows_apart(small):
    with pytest.raises(InputError, match="repeats 'r0'"):
        small.collect(ROWS.iloc[[0, 0]], time_out)
