"""No figure describes a few rows, and none can be had for them by subtraction."""

import json
from dataclasses import replace

import numpy as np
import pytest

from diwift_dist.disclosure import MIN_GROUP_ROWS, band_ends, withheld
from diwift_dist.fit import record
from diwift_dist.fit.record import measure_routes
from diwift_dist.model.tree import Tree
from diwift_dist.report.page import render_report
from diwift_dist.review.rules import rules_text
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.ingest.plan import Groups
from tests.evaluation.known import (
    ENCODER,
    PRICES,
    Sharded,
    assessed,
    calibrated_rows,
    hand_made,
    known_model,
    priced_rows,
)


def test_what_is_withheld_is_nothing_or_enough_and_every_band_is_enough():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = rng.integers(0, 25, rng.integers(1, 7))
        hidden, total = withheld(sizes), sizes.sum()
        assert (sizes[~hidden] >= MIN_GROUP_ROWS).all()
        assert sizes[hidden].sum() in (0, total) or sizes[hidden].sum() >= MIN_GROUP_ROWS
        assert (hidden & (sizes >= MIN_GROUP_ROWS)).sum() <= 1
        bands = np.diff(sizes.cumsum()[band_ends(sizes.cumsum(), range(len(sizes)))], prepend=0)
        assert (bands >= MIN_GROUP_ROWS).all()
        assert bands.sum() == (total if total >= MIN_GROUP_ROWS else 0)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ((40, 59, 1, 0), [("first", 40, False), ("second", 60, True)]),
        ((40, 51, 4, 5), [("first", 40, False), ("second", 60, True)]),
        ((40, 50, 1, 9), [("first", 40, False), ("second", 50, False), ("(other)", 10, True)]),
        ((40, 60, 0, 0), [("first", 40, False), ("second", 60, False)]),
        ((3, 3, 3, 3), [("(other)", 12, True)]),
        ((3, 3, 1, 1), []),
    ],
)
def test_small_audit_and_segment_groups_are_pooled(sizes, expected):
    names, codes = ["first", "second", "Zoroastrian", "Jain"], np.repeat(np.arange(4, dtype=np.int32), sizes)
    rows = replace(calibrated_rows(len(codes)), segments=codes)
    run, details = assessed(known_model(), rows, audit={"faith": lambda ids: Groups(names, codes[ids])}, segments=names)
    for audit in run["audits"]:
        assert [(group["group"], group["rows"], group["pooled"]) for group in audit["groups"]] == expected
    assert "Zoroastrian" not in json.dumps(run) + render_report(run, details)


@pytest.mark.parametrize(("encoder", "make"), [(ENCODER, calibrated_rows), (PRICES, priced_rows)])
def test_a_route_of_two_rows_has_no_figures_and_nor_has_the_rest(encoder, make):
    model, rows = known_model(encoder=encoder), make(200)
    rows = rows.take(np.r_[np.flatnonzero(rows.cells[:, 0] < 0), np.flatnonzero(rows.cells[:, 0] > 0)[:2]])
    run, details = assessed(model, rows)
    assert [(route["metrics"], "residual_quantiles" in route) for route in details["routes"]] == [({}, False)] * 2
    assert [effect["column"] for effect in details["effects"]] == ["score"]
    assert "Too few for figures" in render_report(run, details)
    sizes, scores = measure_routes(model, Sharded(rows))
    assert (sizes[1], scores) == (2, (None, None))
    assert "77" not in rules_text(model, (100, 2), (0.777, 0.777), "rows")


def test_bins_bands_and_the_steps_of_curves_each_hold_enough_rows():
    rows = calibrated_rows(73)
    run, details = assessed(known_model(), rows)
    positives = rows.labels.sum()
    roc = np.array(details["curves"][0]["model"]["roc"]) @ [73 - positives, positives]
    gains = [0, *(73 * band["share_of_rows"] for band in run["rank_ordering"]["gains"])]
    for sizes in ([each["rows"] for each in run["calibration"]["bins"]], np.diff(roc), np.diff(gains)):
        assert len(sizes) > 3
        assert np.round(sizes).min() >= MIN_GROUP_ROWS
        assert np.round(sizes).sum() == 73


def test_regression_is_drawn_as_the_means_of_groups():
    rows = priced_rows(73)
    bands = assessed(known_model(encoder=PRICES), rows)[1]["bands"]
    assert [band["rows"] for band in bands] == [11, 11, 11, 10, 10, 10, 10]
    assert bands[0]["actual"] == pytest.approx(rows.targets[np.argsort(rows.cells[:, 0])[:11]].mean())


def test_typical_cases_hold_no_value_that_few_rows_have():
    encoder = replace(ENCODER, columns=(ENCODER.columns[0], Column("job", "category", ("clerk", "bishop"))))
    rows = calibrated_rows(30)
    rows.cells[:, 0], rows.cells[:, 1] = np.arange(30), np.where(np.arange(30) < 9, 2, 1)
    run, details = assessed(hand_made(encoder, Tree.leaf([True, True]), lambda cells: cells[:, 0] / 10), rows)
    shown = [{cell["column"]: cell["value"] for cell in case["cells"]} for case in details["cases"]]
    assert shown == [
        {"score": "24.5", "job": "clerk"},
        {"score": "14.5", "job": "clerk"},
        {"score": "4.5", "job": "(other)"},
    ]
    assert "bishop" not in json.dumps(run) + render_report(run, details)


def test_routes_count_every_row_of_a_large_table_and_are_scored_on_some(monkeypatch):
    model, rows = known_model(), calibrated_rows(4000)
    sizes, scores = measure_routes(model, Sharded(rows))
    monkeypatch.setattr(record, "ROUTE_SCORED_ROWS", 2000)
    counted, sampled = measure_routes(model, Sharded(rows))
    assert counted == sizes
    assert sampled != scores
    assert sampled == pytest.approx(scores, abs=0.04)
