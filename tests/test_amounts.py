import re

import numpy as np
import pytest

from diwift_dist.amounts import amount, plain
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.report.page import render_report
from diwift_dist.report.summary import summary_lines
from diwift_dist.review.rules import rules_text
from tests.evaluation.known import assessed, calibrated_rows, known_model


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1450, "1,450"),
        (1450.5, "1,450.50"),
        (-2.5e9, "-2,500,000,000"),
        (999.9996, "1,000"),
        (10 / 3, "3.33"),
        (0.1 + 0.2, "0.30"),
        (1200.002, "1,200"),
        (1.005, "1.005"),
        (1.25e-5, "0.0000125"),
        (-0.0, "0"),
        (float("inf"), "inf"),
    ],
)
def test_an_amount_reads_as_money(value, text):
    assert amount(value) == text


def test_a_plain_value_has_no_exponent_and_no_commas():
    values = [2024.0, 12_345_678.9, 5e-5, 1 / 3, -0.0, np.float32(0.1)]
    assert [plain(value, 6) for value in values] == ["2024", "12345679", "0.00005", "0.333333", "0", "0.1"]


def test_large_costs_and_small_fees_are_written_out_in_the_report_the_console_and_the_rules():
    model = known_model(costs=CostModel(np.array([1.45e6, 0]), np.array([-1, 0]), np.array([2e-5]), ("bureau",)))
    errors = {"decision.positive": "bad", "decision.false_negative_cost": 5e6, "decision.false_positive_cost": 1e4}
    run, details = assessed(model, calibrated_rows(200), errors)
    run["decision"]["threshold"] = 0.99998
    page = re.sub(r"<(style|script).*?</\1>|<[^>]+>", " ", render_report(run, details), flags=re.S)
    for text in (page, "\n".join(summary_lines(run)), rules_text(model, (), (), "rows")):
        assert "1,450,000" in text
        assert not re.search(r"\de[-+\N{MINUS SIGN}]\d", text)
    assert {"0.00002", "5,000,000."} <= set(page.split())
