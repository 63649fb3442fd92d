"""One call to each vendor, and the bill."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from diwift_dist import load
from diwift_dist.costs.cost_table import match_costs, read_costs
from diwift_dist.errors import FetchError, InputError
from diwift_dist.model.tree import ThresholdSplit, Tree
from diwift_dist.predict.table import Scoring
from diwift_dist.review.rules import routes, routes_taken
from diwift_dist.storage import Location
from tests.model import built
from tests.predict.test_fetching import INCOME, NEURAL, reading, records

ROWS = built.rows(60)
HEADER = ["column", "cost", "group", "group_cost", "latency_ms"]
PRICES = pd.DataFrame(
    [
        ("age", 0, None, None, None),
        ("debts", 0, "bureau", 5, 300),
        ("owner", 0, "bureau", None, None),
        (INCOME, 2, "bank", 1, 900),
        ("branch", 0.5, "bank", 1, 900),
        ("joined", 0, "bank", 1, 900),
        ("*", 0.25, None, None, 20),
    ],
    columns=HEADER,
)


def priced(model, prices=PRICES, **changes):
    return built.estimator(replace(model, costs=match_costs(read_costs(prices), model.encoder.names), **changes))


def invoice(prices, calls):
    """What sources that charge for every call would bill."""
    listed, bill = prices.set_index("column"), Counter()
    for columns in calls:
        lines = listed.loc[[name if name in listed.index else "*" for name in columns]].set_axis(columns)
        for name, line in lines.iterrows():
            bill[name if pd.isna(line["group"]) else line["group"]] += line["cost"]
        for group in lines["group"].dropna().unique():
            bill[group] += prices["group_cost"][prices["group"] == group].max()
    return +bill


def calls_for(model, row, given=()):
    calls = []
    result = model.predict_one(
        {name: row[name] for name in given}, lambda names: calls.append(names) or {name: row[name] for name in names}
    )
    return result, calls


def neural():
    model, rows = load(NEURAL / "mlp").model_, pd.read_csv(NEURAL / "rows.csv")[:60]
    lines = [(name, at % 3, f"v{at % 2}", 4, None) for at, name in enumerate(model.encoder.names)]
    return priced(model, prices := pd.DataFrame(lines, columns=HEADER)), rows, prices


@pytest.mark.parametrize("seed", [0, 1, 2, "neural"])
def test_a_fetch_that_pays_for_each_call_is_billed_the_reported_cost(seed):
    model, rows, prices = neural() if seed == "neural" else (priced(built.model(seed=seed)), ROWS, PRICES)
    fees, costs, predicted = model.fees(rows), model.cost(rows), model.predict(rows)
    np.testing.assert_allclose(fees.sum(axis=1), costs)
    together = {label: [] for label in rows.index}

    def fetch(index, columns):
        for label in index:
            together[label].append(columns)
        return rows.loc[index, columns]

    assert (model.predict(model.collect(rows[[]], fetch)) == predicted).all()
    for place, row in enumerate(records(rows)[:20]):
        result, calls = calls_for(model, row)
        assert calls == together[rows.index[place]]
        assert invoice(prices, calls) == pytest.approx(+Counter(result.fees))
        assert (result.fees, result.cost) == (fees.iloc[place].to_dict(), costs.iloc[place])
        assert result.prediction == predicted[place]


@pytest.fixture(scope="module")
def bank_first():
    """The income routes, and only one side reads the branch. Then the debts route, and one side reads `owner`."""
    richer = Tree.branch(ThresholdSplit(5, 0.0), reading("branch"), reading("branch", "owner"))
    return priced(built.model(), selector=Tree.branch(ThresholdSplit(2, 0.0), reading(), richer))


def test_a_vendor_that_routes_is_asked_for_all_that_the_row_may_read(bank_first):
    row = {INCOME: 1_000, "branch": 120}
    result, calls = calls_for(bank_first, row)
    assert (calls, result.columns, result.route) == ([[INCOME, "branch"]], [INCOME], 1)
    assert result.fees == {"bank": 3.5, "bureau": 0, "plan": 0, "email": 0}
    assert [route.cost for route in routes(bank_first.model_)] == [3.5, 8.5, 8.5]
    assert bank_first.next_columns({INCOME: 1_000}) == []
    assert bank_first.next_columns({INCOME: 90_000, "branch": 120}) == ["debts", "owner"]


def test_a_vendor_that_does_not_route_waits_until_its_priced_cells_are_settled():
    model = priced(
        built.model(), selector=Tree.branch(ThresholdSplit(5, 0), reading(INCOME), reading(INCOME, "branch"))
    )
    result, calls = calls_for(model, {"debts": 0, INCOME: 1})
    assert (calls, result.cost) == ([["debts"], [INCOME]], 8)


def test_a_bad_value_that_came_with_a_call_matters_only_where_it_is_read():
    rows = pd.DataFrame({"debts": [0, "many"], INCOME: [1_000, 90_000], "branch": 120, "owner": True, "age": [20, 60]})
    late = Tree.branch(ThresholdSplit(2, 0.0), reading("owner"), reading("owner", "debts"))
    model = priced(built.model(), selector=late)
    unread = rows.assign(debts=["many", 0])
    collected = model.collect(rows[[]], lambda index, columns: unread.loc[index, columns])
    assert (model.predict(collected) == model.predict(unread)).all()
    assert calls_for(model, records(unread)[0])[0].columns == [INCOME, "owner"]
    with pytest.raises(FetchError, match="'debts': 'many'") as caught:
        model.collect(rows[[]], lambda index, columns: rows.loc[index, columns])
    assert caught.value.known.fetched["debts"].tolist() == [True, False]


def test_the_wait_is_the_sum_over_rounds_of_the_slowest_call():
    older = Tree.branch(ThresholdSplit(5, 0.0), reading("plan"), reading("plan", INCOME))
    model = priced(built.model(), selector=Tree.branch(ThresholdSplit(0, 0.0), reading(), older)).model_
    cells = model.encoder.encode(pd.DataFrame({"age": [30, 50, 50], "debts": [1, 0, 1]}), needed=()).cells
    rounds = model.calls.rounds(cells)
    assert rounds.max(1).tolist() == [0, 1, 2]
    assert model.calls.waits(rounds).tolist() == [0, 300, 1200]


def test_under_a_limit_on_rounds_the_free_cells_come_first(tmp_path):
    tree = Tree.branch(ThresholdSplit(0, 0.0), reading("plan"), reading("plan", "debts"))
    assert priced(built.model(), selector=tree).next_columns({}) == ["age", "plan"]
    priced(built.model(), selector=tree, max_rounds=1).save(tmp_path)
    assert calls_for(load(tmp_path), {"age": 50, "plan": None, "debts": 1})[1] == [["age"], ["plan", "debts"]]


def test_a_row_s_route_is_that_of_the_rules():
    model = built.estimator(built.with_every_part(built.model()))
    taken = routes_taken(model.model_, model.model_.encoder.encode(ROWS).cells)
    assert [model.predict_one(row).route for row in records(ROWS)] == (taken + 1).tolist()


def test_predict_writes_the_bill(bank_first, tmp_path: Path):
    ROWS.to_parquet(table := tmp_path / "rows.parquet", index=False)
    out = Location.of(tmp_path / "scores.parquet")
    Scoring(bank_first.scorer().allowing(["*"]), str(table), out, reasons=False, fees=True).run()
    written = pd.read_parquet(out.path).set_axis(ROWS.index)
    pd.testing.assert_frame_equal(written.filter(like="fee_"), bank_first.fees(ROWS).add_prefix("fee_"))
    with pytest.raises(InputError, match="without costs"):
        Scoring(built.estimator(replace(built.model(), costs=None)).scorer(), str(table), out, fees=True)


@pytest.mark.parametrize(
    ("latencies", "cause"),
    [([1, 2, 3], "two values of latency_ms"), ([1, 1, None], "'b' has no latency_ms"), ([1, 1, -1], "negative")],
)
def test_a_slip_never_becomes_a_latency(latencies, cause):
    prices = pd.DataFrame({"column": list("xyz"), "group": list("aab"), "group_cost": 1, "latency_ms": latencies})
    with pytest.raises(InputError, match=cause):
        read_costs(prices)
