from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from diwift_dist.errors import InputError
from diwift_dist.model.saved import ReviewRecord
from diwift_dist.model.tree import ScorecardSplit, ThresholdSplit, Tree
from diwift_dist.review.reasons import adverse_reasons, read_reason_codes, routed_shares
from diwift_dist.tables.encoder import Column
from diwift_dist.tasks.numeric_losses import Poisson
from tests.evaluation.known import ENCODER, PRICES, hand_made, known_model
from tests.model import built
from tests.review.trees import with_scorecards

X = pd.DataFrame({"score": [1, 1, -1], "extra": [2.0, -2.0, 2.0]}, ["ann", "bob", "cy"])


def switch(encoder=ENCODER, **record):
    """Only `extra` moves the prediction, and `score` decides whether it is read."""
    return hand_made(encoder, known_model().selector, lambda cells: cells[:, 1], review=ReviewRecord(**record))


@pytest.mark.parametrize(("route_rows", "credit"), [((), 0.5), ((89, 9), 0.9), ((9, 89), 0.1)])
def test_a_routing_cell_gets_more_of_what_it_opened_the_rarer_its_route(route_rows, credit):
    reasons = built.estimator(switch(route_rows=route_rows)).reasons(X)
    assert reasons.index.tolist() == ["ann", "ann"]
    assert reasons[["rank", "column", "value", "towards"]].to_numpy().tolist() == [
        [1, "extra", 2.0, "good"],
        [2, "score", 1, "good"],
    ]
    assert reasons["share"].tolist() == pytest.approx([2 - credit, credit])


def test_a_routing_cell_gets_nothing_when_every_route_reads_the_same():
    both = Tree.leaf([True, True])
    model = replace(switch(), selector=Tree.branch(ThresholdSplit(0, 0.0), both, both))
    assert built.estimator(model).reasons(X)["column"].tolist() == ["extra", "extra"]


def test_a_scorecard_credits_the_cell_whose_points_sent_the_row():
    encoder = replace(ENCODER, columns=tuple(Column(name, "number") for name in "abc"))
    card = ScorecardSplit((ThresholdSplit(0, 0.0), ThresholdSplit(1, 0.0)), (3, 3), 0)
    model = hand_made(encoder, Tree.branch(card, Tree.leaf([0, 0, 0]), Tree.leaf([0, 0, 1])), lambda cells: cells[:, 2])
    cells = np.array([[1, -1, 4], [1, 1, 4]], np.float32)
    np.testing.assert_allclose(
        routed_shares(model, cells, model.explain(cells).shares), [[1, 0, 3], [0.5, 0.5, 3]], atol=1e-6
    )


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_shares_keep_their_sum_and_rest_only_on_cells_that_were_read(task):
    model, rows = with_scorecards(task), built.rows(40)
    cells = model.encoder.encode(rows).cells
    explanation = model.explain(cells)
    shares = routed_shares(model, cells, explanation.shares)
    np.testing.assert_allclose(shares.sum(axis=1), explanation.shares.sum(axis=1), atol=1e-9)
    assert not shares[~explanation.masks].any()
    estimator = built.estimator(model)
    reasons = estimator.reasons(rows, top=3)
    pd.testing.assert_frame_equal(estimator.reasons(rows.where(explanation.masks, built.rows(40, 1)), top=3), reasons)
    assert reasons["rank"].max() == 3
    assert all((np.diff(own["share"]) <= 0).all() and (own["share"] > 0).all() for _, own in reasons.groupby(level=0))


@pytest.mark.parametrize(("encoder", "adverse", "share"), [(ENCODER, "bad", 1.5), (PRICES, "low", 15)])
def test_the_adverse_side_can_be_the_first_class_or_low_values(encoder, adverse, share):
    asked = built.estimator(switch(encoder)).reasons(X, top=1, adverse=adverse)
    assert (asked.index.tolist(), asked["towards"].item(), asked["share"].item()) == (["bob"], adverse, share)
    pd.testing.assert_frame_equal(built.estimator(switch(encoder, adverse=0)).reasons(X, top=1), asked)


def test_wording_names_columns_or_groups_and_a_group_gives_one_reason():
    estimator = built.estimator(replace(built.model(), selector=Tree.leaf(np.arange(8) < 7)))
    rows, codes = built.rows(30), {"bureau": ("B1", "Bureau file"), "age": ("007", "Age of {value}")}
    reasons, shares = estimator.reasons(rows, top=9, reason_codes=codes), estimator.explain(rows)
    bureau, total = reasons[reasons["code"] == "B1"], shares["debts"] + shares["branch"]
    assert bureau["share"].to_dict() == pytest.approx(total[total > 0].to_dict())
    assert bureau["column"].tolist() == shares.loc[bureau.index, ["branch", "debts"]].idxmax(axis=1).tolist()
    aged = reasons[(reasons["code"] == "007") & reasons["value"].notna()]
    assert aged["reason"].tolist() == [f"Age of {age:g}" for age in rows.loc[aged.index, "age"]] != []
    assert set(reasons.loc[reasons["code"].isna(), "reason"]) <= set(built.NAMES)


def worded(column, values, function, wording):
    model = hand_made(replace(ENCODER, columns=(column,)), Tree.leaf([True]), function)
    cells = model.encoder.encode(pd.DataFrame({column.name: values})).cells
    codes = read_reason_codes({column.name: wording})
    return adverse_reasons(model, cells, np.ones(cells.shape), 1, 1, codes).texts


@pytest.mark.parametrize(
    ("wording", "texts"),
    [
        ("Job: { Value }", ["Job: chef", "job is missing", "job has a value that is rare or new"]),
        (("J", "Risky job", "No job given", "Unknown job"), ["Risky job", "No job given", "Unknown job"]),
        ({"reason": "Risky job", "if_unseen": "Unknown job"}, ["Risky job", "job is missing", "Unknown job"]),
    ],
)
def test_a_missing_cell_and_an_unseen_category_have_their_own_wording(wording, texts):
    assert worded(Column("job", "category", ("chef",)), ["chef", None, "poet"], lambda x: x[:, 0], wording) == texts


@pytest.mark.parametrize(
    ("wording", "texts"),
    [
        ("Age of {value} is too low", ["Age of 20 is too low", "age is 70", "age is missing"]),
        ("Too many years", ["age is 20", "Too many years", "age is missing"]),
        ("Your age", ["Your age", "Your age", "age is missing"]),
    ],
)
def test_a_value_is_never_called_too_low_where_it_is_too_high(wording, texts):
    assert (
        worded(Column("age", "number", center=45, scale=10), [20, 70, None], lambda x: x[:, 0] ** 2, wording) == texts
    )


def test_a_special_value_is_not_worded_as_a_quantity():
    column, low = Column("months", "number", special_values=(-9.0,)), "Only {value} months since a late payment"
    assert worded(column, [3, -9], lambda x: x[:, 0], low) == [low.format(value=3), "months has the code -9"]
    assert worded(column, [-9], lambda x: x[:, 0], {"reason": low, "if_special": "No file"}) == ["No file"]


def test_a_value_is_given_as_the_applicant_knows_it():
    money, rate = Column("x", "number", center=9000, scale=4000), Column("x", "number", unit="%")
    assert worded(money, [12345.67, 25_000_000], lambda x: x[:, 0], "{value}") == ["12345.67", "25000000"]
    assert worded(rate, ["45.5%"], lambda x: x[:, 0], "{value}") == ["45.5%"]


def test_a_file_of_codes_is_read_as_spreadsheets_save_it(tmp_path):
    file = tmp_path / "codes.csv"
    file.write_bytes(
        'Column;Code;Reason;Note\r\nage;007;"Âge; trop bas";x\r\n;;;\r\ndebts;;Dettes;\r\n'.encode("utf-8-sig")
    )
    assert read_reason_codes(file) == {"age": ("007", "Âge; trop bas"), "debts": (None, "Dettes")}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"reason_codes": {"scor": "Low"}}, "did you mean 'score'"),
        ({"reason_codes": {"score": 3}}, "must be a wording"),
        ({"reason_codes": pd.DataFrame({"column": ["score"] * 2, "reason": ["a", "b"]})}, "twice"),
        ({"reason_codes": pd.DataFrame({"column": ["score"], "reason": [None]})}, "'score' lacks one"),
        ({"reason_codes": pd.DataFrame({"name": ["score"]})}, "need the header"),
        ({"reason_codes": {"score": ("#N/A", "Low")}}, "code of 'score' .* a spreadsheet's error"),
        ({"reason_codes": {"score": "#BEZUG!"}}, "reason of 'score' .* a spreadsheet's error"),
        ({"reason_codes": {"score": "n/a"}}, "'score' lacks one"),
        ({"reason_codes": {"score": "Score of {valeu}"}}, "only {value} is filled in"),
        ({"reason_codes": pd.DataFrame(columns=["column", "reason", "if_mising"])}, "did you mean 'if_missing'"),
        ({"reason_codes": pd.DataFrame(columns=["column", "reason"])}, "has no rows"),
        ({"adverse": "fraud"}, "adverse class 'fraud'"),
        ({"top": 0}, "top must be"),
    ],
)
def test_bad_arguments_are_refused_by_cause(arguments, cause):
    with pytest.raises(InputError, match=cause):
        built.estimator(switch()).reasons(X, **arguments)


@pytest.mark.parametrize(("wording", "said"), [("Too long", "Too long"), ("Too short", "age is 80")])
def test_a_long_exposure_is_never_called_too_short(wording, said):
    plain = built.model("regression")
    columns = (Column("age", "exposure", center=0.0, scale=40.0, unit=""), *built.COLUMNS[1:])
    encoder = replace(plain.encoder, columns=columns, loss=Poisson())
    model = built.estimator(replace(plain, encoder=encoder, selector=Tree.leaf(np.arange(len(columns)) == 0)))
    assert model.reasons(pd.DataFrame({"age": [80]}), reason_codes={"age": wording})["reason"].tolist() == [said]
