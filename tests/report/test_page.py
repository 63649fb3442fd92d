"""The report, opened in a real browser."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.browser import chromium, find_chromium
from diwift_dist.amounts import amount
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.train import train
from diwift_dist.model.format import load_model, save_model
from diwift_dist.model.tree import LevelSplit, ThresholdSplit, Tree
from diwift_dist.report.page import render_report
from diwift_dist.stability.front import make_front
from diwift_dist.storage import Location
from diwift_dist.tables.rows import MemorySource
from tests.evaluation import runs
from tests.evaluation.known import ENCODER, PRICES, assessed, calibrated_rows, hand_made, known_model, priced_rows
from tests.evaluation.runs import MARKUP
from tests.evaluation.test_money import lender

pytestmark = pytest.mark.slow
HOSTILE = "</pre><script id=injected>document.title = 'ran'</script>"


@pytest.fixture(scope="module")
def tab():
    """One for all the tests, as each has a process of its own."""
    if find_chromium() is None and "CI" not in os.environ:
        pytest.skip("there is no chromium on PATH")
    with chromium() as started:
        yield started.new_page()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a report, and afterwards checks that it asked for nothing, ran cleanly and took no text for markup."""
    page, file, requests, complaints = tab, tmp_path / "report.html", [], []
    page.set_viewport_size({"width": 1280, "height": 720})
    page.emulate_media(media="screen")
    listeners = {
        "request": lambda request: requests.append(request.url),
        "console": lambda message: complaints.append(message.text),  # where blocked requests are reported
        "pageerror": lambda error: complaints.append(error.message),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def show(results, **changes):
        run, details = results
        file.write_text(render_report(run | changes, details, {"tables": [HOSTILE]}), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield show
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert (set(requests), complaints) == ({file.as_uri()}, [])
    assert page.locator("#injected, [src]:not([src^='data:']), a:not([href^='#'])").count() == 0
    assert not {"None", "nan", "NaN", "inf"} & set(page.inner_text("body").replace(",", " ").split())


def tuning():
    unscored = dict.fromkeys(
        ["score", "loss", "cost_per_row", "columns_per_row", "per_row", "per_row_interval", "final_score"]
    )
    scores = {
        "score": 0.61,
        "loss": 0.4,
        "cost_per_row": 3.0,
        "columns_per_row": 2.0,
        "per_row": 0.9,
        "final_score": 0.615,
    }
    trials = [
        unscored | scores | {"number": 0, "changes": {}, "status": "finalist", "error": None},
        unscored | {"number": 1, "changes": {"selection.price": 0.0123456}, "status": "failed", "error": HOSTILE},
    ]
    return {"search": "random", "best": 0, "changes": {}, "failed": 1, "trials": trials}


def front():
    points = [
        {
            "label": f"{HOSTILE}, alpha {alpha}",
            "group": HOSTILE,
            "accuracy": {"mean": auc, "interval": [auc - 0.01, auc + 0.01]},
            "stability": {"mean": phi, "interval": None},
            "columns": {"mean": 2.0, "interval": None},
            "given_prior": alpha > 0,
            "disjoint": None,
            "command": HOSTILE,
        }
        for alpha, auc, phi in [(0, 0.91, 0.7), (1, 0.9, 0.9), (2, 0.89, 0.8), (3, 0.85, None)]
    ]
    return make_front("routed", 5, "validation AUC", "", points)


def switch(encoder):
    """Prepaid rows read their balance and, where that is high, the region. The others read the region."""
    prepaid = encoder.columns[0].levels.index(MARKUP["prepaid"]) + 1
    plan, region = Tree.leaf([True, False, False, False, False]), Tree.leaf([True, False, True, False, True])
    tree = Tree.branch(LevelSplit(0, (prepaid,)), region, Tree.branch(ThresholdSplit(1, 0.5), plan, region))
    costs = CostModel(np.array([0, 1, 1, 1, 0.0]), np.array([-1, 0, -1, 0, -1]), np.array([5.0]), (HOSTILE,))
    return hand_made(encoder, tree, lambda cells: 0.3 * cells[:, 2] - 3 * cells[:, 1] - 0.7, costs=costs)


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A run with everything that a classifier's report can show."""
    run, previous = runs.marked_up(), Location.of(tmp_path_factory.mktemp("previous"))
    save_model(run.fitted.model, previous)
    retrains = run.settings.updated({"stability": {"bootstraps": 2, "previous": str(previous)}})
    rows = run.data.test.shard(0)
    metrics, details = run.evaluate(
        {"decision.false_negative_cost": 4, "selection.agreement": 0.99},
        switch(run.data.encoder),
        test=MemorySource(replace(rows, segments=(rows.ids % 2).astype(np.int32)), 2),
        segment_names=(HOSTILE, "odd"),
        notices=(HOSTILE,),
    )
    rival = {"name": HOSTILE, "metrics": metrics["no_selection"], "difference": metrics["difference"]}
    return {
        **run.fitted.facts,
        **metrics,
        **train(run.data, retrains, SerialExecutor(), run.stages).facts,
        "warnings": [HOSTILE],
        "agreement": {"target": 0.99, "reached": 0.993, "interval": [0.987, 0.997], "rows": 1000},
        "withheld_columns": [HOSTILE],
        "withheld": [{"column": HOSTILE, "gain": 0.1234, "standard_error": 0.01}],
        "challenger": rival,
        "unconstrained": rival,
        "monotone": {MARKUP["balance"]: -1},
        "tuning": tuning(),
        "front": front(),
        "seconds": {"ingest": 0.0, "pretrain": 12.34},
    }, details


@pytest.mark.parametrize("size", [(1280, 720), (390, 844)])
def test_with_fees_and_costs_of_errors_the_first_screen_says_whether_the_data_pays(show, size):
    page, (run, _) = show(results := lender(HOSTILE), objective="profit"), results
    page.set_viewport_size({"width": size[0], "height": size[1]})
    ours, nothing = (run["money"]["policies"][name]["per_row"] for name in ("model", "buy_nothing"))
    assert page.inner_text("h1") == (
        f"The data pays: errors plus fees come to {ours:.3f} a row, against {nothing:.3f} with nothing bought."
    )
    box = page.locator("#policies").bounding_box()
    assert box["y"] + box["height"] < size[1]
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    assert all(HOSTILE in page.inner_text(place) for place in ("#waterfall", "#flow", "#paths", "#groups-paid"))
    assert f"{run['date']} · model {run['model_id']}" in page.inner_text("#stamp")
    assert "at most 350 ms" in page.inner_text("#rounds")


def test_it_leads_with_the_result_and_shows_users_text_as_text(show, full):
    page, run = show(full), full[0]
    assert page.inner_text("h1") == (
        f"At a cost of {amount(run['cost']['mean'])} per row instead of 8, the model reaches a test AUC of "
        f"{run['test']['auc']:.3f}, against {run['no_selection']['auc']:.3f} with every column."
    )
    assert page.title() == "DIWIFT report: </title><a id=injected>"
    assert page.is_visible("#guarantee")
    for place, text in [
        (".lead", "99% was asked for"),
        ("#cost", f"Saving\n{run['cost']['saving']:.0%}"),
        ("#answer", "The data does not pay"),
        ("#cost", "Worst row\n7\n"),
        ("#results", f"Called {MARKUP['yes']}\n{run['decision']['alert_rate']:.1%}\nat a threshold of"),
        ("#results", "Cost of errors"),
        ("#routing", MARKUP["plan"]),
        ("#sets", f'"{MARKUP["plan"]}" is "{MARKUP["prepaid"]}"'),
        (".picture", MARKUP["balance"]),
        ("#sample", f"{MARKUP['region']} = {MARKUP['north']}"),
        ("#effects", MARKUP["north"]),
        ("#effects", "joined"),
        ("#small-steps", "to just above"),
        ("#whole-steps", MARKUP["prepaid"]),
        ("#monotone", f"never rise as {MARKUP['balance']} rises"),
        ("#never-read", MARKUP["shoe_size"]),
        ("#unread", "<hr id=injected>"),
        ("#withheld", f"{HOSTILE}\t0.1234"),
        ("#decisions", f"called {MARKUP['yes']} once that class's probability reaches"),
        ("#decisions", "agreed on 99.3% (95% interval 98.7% to 99.7%)"),
        ("#gini", f"{2 * run['test']['auc'] - 1:.3f}"),
        ("#influential-columns", MARKUP["region"]),
        ("#stability", MARKUP["balance"]),
        ("#previous", "validation rows"),
        ("#penalty", "(alpha 1)"),
        ("#seconds", "12.3"),
        *[(place, HOSTILE) for place in ("#warning-1", "#fees", "#notices", "#audit", "#figures", "#front", "#trials")],
    ]:
        assert text in page.inner_text(place), place
    assert "Accuracy" not in page.inner_text("#results")
    assert "Approximate" not in page.inner_text("#sets")
    assert page.locator("img.front").evaluate("picture => picture.naturalWidth") > 0
    assert page.locator("#accuracy svg.plot").count() == 3


def test_the_search_box_filters_the_typical_cases(show, full):
    page, sample = show(full), full[1]["cases"]
    prepaid = [row for row in sample if MARKUP["prepaid"] in [cell["value"] for cell in row["cells"]]]
    read = [row for row in prepaid if MARKUP["region"] in [cell["column"] for cell in row["cells"]]]
    assert 0 < len(read) < len(prepaid) < len(sample)
    both = f"= {MARKUP['prepaid']}, {MARKUP['region']}"
    for query, rows in [("PREPAID", prepaid), (both, read), ("(.*", []), ("", sample)]:
        page.fill("#search", query)
        assert page.locator("#sample tbody tr:not([hidden])").count() == int(page.inner_text("#found")) == len(rows)


def test_the_page_fits_narrow_and_wide_windows_even_with_a_very_long_name(show, full):
    page = show(full, never_read_columns=["x" * 300], notices=["y" * 300])
    for width in (360, 1400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert show(full).locator("header").bounding_box()["height"] < 800


def test_printing_unfolds_everything_and_cuts_off_no_table(show, full):
    page = show(full)
    page.set_viewport_size({"width": 690, "height": 800})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("details:not([open])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 690


@pytest.mark.parametrize("objective", ["paper", "none"])
def test_the_guarantee_is_claimed_only_for_the_routed_objective(show, full, objective):
    page = show(full, objective=objective)
    assert page.locator("#guarantee, #routing").count() == 0
    assert ("can still change" in page.inner_text("header")) == (objective == "paper")


def test_a_routing_column_that_only_some_rows_read_is_named_apart(show, full):
    assert f"Some rows go on to {MARKUP['balance']}" in show(full).inner_text("#routing")


def test_a_default_run_leads_with_columns_and_names_the_flag_for_stability(show):
    page = show(assessed(known_model(), calibrated_rows(200), no_selection=known_model()))
    assert page.inner_text("h1").startswith("Reading 1.5 of 2 columns per row")
    assert "Accuracy" in page.inner_text("#results")
    assert "--bootstraps" in page.inner_text("#stability")
    assert page.locator("#cost, #tuning, #front").count() == 0


def test_regression_shows_its_errors_beside_no_selection(show):
    results = assessed(known_model(encoder=PRICES), priced_rows(200), no_selection=known_model(0.5, PRICES))
    page, run = show(results), results[0]
    assert f"a test R² of {run['test']['r2']:.3f}, against {run['no_selection']['r2']:.3f}" in page.inner_text("h1")
    assert f"RMSE\n{run['test']['rmse']:.1f}\n{run['no_selection']['rmse']:.1f} with" in page.inner_text("#results")
    assert page.locator("#accuracy circle").count() == 2 * 20
    assert page.locator("#residuals tbody tr").count() == 2
    assert "Mean prediction" in page.inner_text("#audit")


def test_a_selector_that_is_a_network_gets_approximate_rules(show):
    model = load_model(Location.of(Path(__file__).parents[1] / "runs" / "format-1" / "mlp"))
    rows = calibrated_rows(100)
    cells = np.random.default_rng(0).integers(0, 3, (100, len(model.encoder.names))).astype(np.float32)
    page = show(assessed(model, replace(rows, cells=cells)))
    assert "no rules of its own" in page.inner_text("#reading")
    assert page.locator("#sets .set").count() > 0


def test_a_model_that_reads_nothing_says_so(show):
    model = hand_made(ENCODER, Tree.leaf([False, False]), lambda cells: cells[:, 0])
    page = show(assessed(model, calibrated_rows(100), no_selection=known_model()))
    assert page.inner_text("h1").startswith("The model reads nothing")
    assert page.locator("#sets, #effects, #cliffs").count() == 0


def test_several_classes_without_test_rows(show):
    model = hand_made(replace(ENCODER, classes=np.arange(3)), known_model().selector, lambda cells: cells[:, [0, 1, 1]])
    rows = calibrated_rows(100)
    page = show(assessed(model, replace(rows, labels=rows.ids % 3), split="valid", no_selection=model))
    assert "a validation AUC" in page.inner_text("h1")
    assert "There are no test rows" in page.inner_text("header")
    assert sorted(page.locator("#accuracy .legend").first.locator("bdi").all_inner_texts()) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("model", "rows", "metric"),
    [(known_model(), calibrated_rows(1), "log loss"), (known_model(encoder=PRICES), priced_rows(1), "RMSE")],
)
def test_one_test_row(show, model, rows, metric):
    page = show(assessed(model, rows, no_selection=model))
    assert f"a test {metric}" in page.inner_text("h1")
    assert "hold only one" in page.inner_text(".lead")
