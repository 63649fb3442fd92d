"""The report of real runs, opened in a real browser."""

import os
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.browser import chromium, find_chromium
from diwift_dist.executor import SerialExecutor
from diwift_dist.pipeline.train import train
from diwift_dist.report.page import render_report
from diwift_dist.runs.model_format import save_model
from diwift_dist.stability.front import make_front
from diwift_dist.storage import Location
from diwift_dist.tables.rows import MemorySource
from tests.evaluation import runs
from tests.evaluation.runs import MARKUP
from tests.support import QUICK

pytestmark = pytest.mark.slow
HOSTILE = "</pre><script id=injected>document.title = 'ran'</script>"


@pytest.fixture(scope="module")
def browser():
    if find_chromium() is None and "CI" not in os.environ:
        pytest.skip("there is no chromium on PATH")
    with chromium() as started:
        yield started


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and afterwards checks that it asked for nothing, ran cleanly and took no text for markup."""
    page, file, requests, complaints = browser.new_page(), tmp_path / "report.html", [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))  # where blocked requests are reported
    page.on("pageerror", lambda error: complaints.append(error.message))

    def show(metrics):
        file.write_text(render_report(metrics), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield show
    assert (set(requests), complaints) == ({file.as_uri()}, [])
    assert page.locator("#injected, [src], a:not([href^='#'])").count() == 0
    assert not {"None", "nan", "NaN", "inf"} & set(page.inner_text("body").replace(",", " ").split())
    page.close()


def tuning():
    unscored = dict.fromkeys(["score", "log_loss", "columns_per_row", "per_row", "per_row_interval", "final_score"])
    scores = {"score": 0.61, "log_loss": 0.4, "columns_per_row": 2.0, "per_row": 0.9, "final_score": 0.615}
    trials = [
        unscored | scores | {"number": 0, "changes": {}, "status": "finalist", "error": None},
        unscored | {"number": 1, "changes": {"selection.price": 0.0123456}, "status": "failed", "error": HOSTILE},
    ]
    return {"search": "random", "best": 0, "changes": {}, "failed": 1, "trials": trials}


def front():
    points = [
        {
            "label": f"alpha {alpha}",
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


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """A run with everything that a report can show."""
    run, previous = runs.marked_up(), Location.of(tmp_path_factory.mktemp("previous"))
    save_model(run.fitted.model, previous)
    retrains = run.settings.updated(QUICK | {"stability": {"bootstraps": 2, "previous": str(previous)}})
    rows = run.data.test.shard(0)
    metrics = run.evaluate(
        {"decision.false_negative_cost": 4},
        test=MemorySource(replace(rows, segments=(rows.ids % 2).astype(np.int32)), 2),
        segment_names=(HOSTILE, "odd"),
        notices=(HOSTILE,),
    )
    return {
        **metrics,
        **train(run.data, retrains, SerialExecutor(), run.stages).facts,
        "withheld_columns": [HOSTILE],
        "withheld": [{"column": HOSTILE, "gain": 0.1234, "standard_error": 0.01}],
        "tuning": tuning(),
        "front": front(),
        "seconds": {"ingest": 0.0, "pretrain": 12.34},
        "config": {"tables": [HOSTILE]},
    }


def test_it_leads_with_the_result_and_shows_users_text_as_text(show, full):
    page = show(full)
    assert page.inner_text("h1") == (
        f"Reading 2.0 of 5 columns per row, the model reaches a test AUC of {full['test']['auc']:.3f}, "
        f"against {full['no_selection']['auc']:.3f} with every column."
    )
    assert page.title() == "DIWIFT report: </title><a id=injected>"
    assert page.is_visible("#guarantee")
    for place, text in [
        ("#routing", MARKUP["plan"]),
        ("#sets", f"{MARKUP['plan']} is {MARKUP['prepaid']}"),
        (".picture", MARKUP["balance"]),
        ("#sample", f"{MARKUP['region']} = {MARKUP['north']}"),
        ("#never-read", MARKUP["shoe_size"]),
        ("#unread", "<hr id=injected>"),
        ("#withheld", f"{HOSTILE}\t0.1234"),
        ("#decisions", f"called {MARKUP['yes']} once that class's probability reaches 0.2"),
        ("#influential-columns", MARKUP["region"]),
        ("#stability", MARKUP["balance"]),
        ("#previous", "validation rows"),
        ("#penalty", "(alpha 1)"),
        ("#seconds", "12.3"),
        ("#solver", "Residual"),
        *[(place, HOSTILE) for place in ("#notices", "#segments", "#front", "#trials")],
    ]:
        assert text in page.inner_text(place), place
    assert "Approximate" not in page.inner_text("#sets")
    assert (page.locator("#front circle").count(), page.locator("#front circle.hollow").count()) == (3, 1)
    assert page.locator("#accuracy svg.plot").count() == 3


def test_the_search_box_filters_the_sample(show, full):
    page, sample = show(full), full["details"]["sample"]
    prepaid = [row for row in sample if MARKUP["prepaid"] in [cell["value"] for cell in row["cells"]]]
    wrong = [row for row in prepaid if row["label"] != row["prediction"]]
    assert 0 < len(wrong) < len(prepaid) < len(sample)
    for query, rows in [("PREPAID", prepaid), (f"= {MARKUP['prepaid']}, wrong", wrong), ("(.*", []), ("", sample)]:
        page.fill("#search", query)
        assert page.locator("#sample tbody tr:not([hidden])").count() == int(page.inner_text("#found")) == len(rows)


@pytest.mark.parametrize("width", [360, 1400])
def test_the_page_fits_the_window_even_with_a_very_long_name(show, full, width):
    page = show(full | {"never_read_columns": ["x" * 300], "notices": ["y" * 300]})
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("objective", ["paper", "none"])
def test_the_guarantee_is_claimed_only_for_the_routed_objective(show, full, objective):
    page = show(full | {"objective": objective})
    assert page.locator("#guarantee, #routing").count() == 0
    assert ("can still change" in page.inner_text("header")) == (objective == "paper")


def test_a_routing_column_that_only_some_rows_read_is_named_in_their_sets(show, full):
    page = show(full | {"routing_columns": [MARKUP["plan"], MARKUP["balance"]]})
    assert f"Some rows go on to {MARKUP['balance']}" in page.inner_text("#routing")
    assert page.inner_text("#sets").count(MARKUP["balance"]) == 1


def test_a_model_that_reads_nothing_says_so(show):
    page = show(runs.noise().evaluate())
    assert page.inner_text("h1").startswith("The model reads nothing")
    assert page.locator("#sets, #stability, #tuning, #front").count() == 0


def test_several_classes_without_test_rows(show):
    page = show(runs.three_classes().evaluate(test=None))
    assert "a validation AUC" in page.inner_text("h1")
    assert "There are no test rows" in page.inner_text("header")
    assert sorted(page.locator("#accuracy .legend").first.locator("bdi").all_inner_texts()) == ["0", "1", "2"]


def test_test_rows_of_one_class(show):
    run = runs.marked_up()
    rows = run.data.test.shard(0)
    page = show(run.evaluate(test=MemorySource(rows.take(rows.labels == 0), 2)))
    assert "a test log loss" in page.inner_text("h1")
    assert "only one class" in page.inner_text(".lead")
