import numpy as np
import pandas as pd
import pytest

from diwift_dist.review.approximate_rules import describe_group
from diwift_dist.tables.encoder import Column, Encoder

JOBS = ("nurse", "clerk", "pilot", "baker", "smith")
ENCODER = Encoder((Column("age", "number", center=41.3, scale=12.7), Column("job", "category", JOBS)), np.arange(2))
RNG = np.random.default_rng(0)
AGE = pd.Series(RNG.integers(18, 80, 3000)).mask(RNG.random(3000) < 0.1)
JOB = pd.Series(RNG.choice(JOBS, 3000)).mask(RNG.random(3000) < 0.1)
CELLS = ENCODER.encode(pd.DataFrame({"age": AGE, "job": JOB})).cells


def describe(members, columns=(0, 1)):
    return describe_group(ENCODER, CELLS, columns, np.asarray(members))


def in_words(description):
    def words(part):
        return " ".join([part["column"], part["relation"], *part["values"], *["or missing"] * part["or_missing"]])

    return [sorted(map(words, rule)) for rule in description["rules"]]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        (AGE <= 30, ["age is at most 30"]),
        (~(AGE < 65), ["age is at least 65 or missing"]),
        (AGE.between(30, 50), ["age is between 30 50"]),
        (AGE.isna(), ["age is missing"]),
        (AGE.notna(), ["age is not missing"]),
        (JOB.isin(["clerk", "baker"]), ["job is clerk baker"]),
        (JOB.isna(), ["job is (missing)"]),
        ((JOB != "pilot") & (AGE >= 40), ["age is at least 40", "job is not pilot"]),
    ],
)
def test_a_simple_group_is_described_exactly_in_the_users_units(members, expected):
    description = describe(members)
    assert in_words(description) == [expected]
    assert description["precision"] == description["coverage"] == 1


def test_separate_parts_become_alternatives_with_the_largest_first():
    assert in_words(describe((AGE <= 40) | (AGE >= 70))) == [["age is at most 40"], ["age is at least 70"]]


def test_a_blurred_group_is_marked_as_approximate():
    description = describe(AGE + np.random.default_rng(1).normal(0, 5, 3000) > 50)
    assert 0.8 < description["precision"] < 1
    assert 0.8 < description["coverage"] < 1


def test_a_group_that_is_nowhere_the_majority_gets_a_loose_rule():
    description = describe((AGE >= 60) & (np.random.default_rng(1).random(3000) < 0.3))
    assert in_words(description) == [["age is at least 60"]]
    assert description["precision"] == pytest.approx(0.3, abs=0.05)


def test_a_group_that_the_columns_do_not_explain_gets_no_rule():
    assert describe(np.random.default_rng(2).random(3000) < 0.1)["rules"] == []
    assert describe(AGE < 30, columns=[])["rules"] == []
