import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from diwift_dist.cli import app
from diwift_dist.errors import InputError
from diwift_dist.fit.method import directions
from diwift_dist.fit.retrain import Retraining
from diwift_dist.model import Model
from diwift_dist.model.format import save_model
from diwift_dist.model.tree import LevelSplit, Tree
from diwift_dist.predict.scorer import Scorer
from diwift_dist.predict.table import Scoring
from diwift_dist.storage import Location
from diwift_dist.tables import limits
from diwift_dist.tables.frames import dataset_from_frames
from tests.support import pretrained_context

pytestmark = pytest.mark.slow


def loans(rows, seed):
    """The kind of loan says which of two numbers decides."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(1, 9, (rows, 3)).round(3), columns=["rate", "term", "noise"])
    table["kind"] = rng.choice(["car", "home"], rows)
    table["label"] = np.where(table["rate"].where(table["kind"] == "car", table["term"]) > 5, "bad", "good")
    return table.assign(ref=[f"{row:05}" for row in range(rows)])


TABLE = loans(40, 1)


@pytest.fixture(scope="module")
def model(quick_settings):
    """The tree is given, since these tests depend on which cells are read."""
    table = loans(1500, 0)
    data = dataset_from_frames(table.drop(columns=["label", "ref"]), table["label"])
    encoder = data.encoder
    is_car = LevelSplit(3, (1 + encoder.columns[3].levels.index("car"),))
    tree = Tree.branch(is_car, *(Tree.leaf(np.isin(encoder.names, name)) for name in ("term", "rate")))
    context, network = pretrained_context(data, quick_settings)
    context, network = context.restricted(network, context.features.tensor(tree.needed))
    predictor = Retraining(context, encoder, network, tree, directions(encoder, {})).choose(40)[0]
    return Model(encoder, tree, predictor, "routed", [])


@pytest.fixture
def score(model, tmp_path):
    def scored(table, model=model, executor=None, **options):
        (tmp_path / "in.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
        scoring = Scoring(Scorer.of(model), str(tmp_path / "in.csv"), Location.of(tmp_path / "out.parquet"), **options)
        scored.summary = scoring.run(executor)
        return pd.read_parquet(tmp_path / "out.parquet")

    return scored


def test_the_output_is_the_models_own_row_for_row(model, score, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_ROWS", 256)
    table = loans(600, 1)
    cells = model.encoder.encode(table).cells
    explanation, names = model.explain(cells), np.array(model.encoder.names)
    out = score(table, keep=["ref"], edges={"rate": [0.0]})
    assert list(out) == ["ref", "prediction", "p_bad", "p_good", "columns_used", "reasons", "input_flags"]
    assert out["ref"].tolist() == table["ref"].tolist()
    assert (out["prediction"] == table["label"]).mean() > 0.9
    np.testing.assert_array_equal(out[["p_bad", "p_good"]], explanation.predictions)
    for row, (mask, shares) in enumerate(zip(explanation.masks, explanation.shares, strict=True)):
        assert out["columns_used"][row].split("; ") == names[mask].tolist()
        reasons = re.findall(r"(\w+) = (\S+) \((\S+)\)", out["reasons"][row])
        ranked = sorted(shares[mask], reverse=out["prediction"][row] == "good")
        assert [float(share) for *_, share in reasons] == pytest.approx(ranked, abs=5.1e-4)
        assert {name: value for name, value, _ in reasons} == {
            name: str(table[name][row]).removesuffix(".0") for name in names[mask]
        }
    assert score.summary.rows == 600
    assert [score.summary.reads[name] for name in names] == explanation.masks.sum(axis=0).tolist()
    read = cells[explanation.masks[:, 0], 0]
    assert score.summary.histograms.columns["rate"].tolist() == [(read <= 0).sum(), (read > 0).sum(), 0]


def test_only_needed_columns_are_asked_for(model, score):
    assert "noise" not in model.needed_columns
    pd.testing.assert_frame_equal(score(TABLE[model.needed_columns[::-1]]), score(TABLE))
    with pytest.raises(InputError, match=r"in\.csv: The model needs the column 'kind'"):
        score(TABLE.drop(columns="kind"))


def test_a_bad_value_matters_only_in_a_cell_that_is_read(score):
    clean = score(TABLE)
    unread = ~clean["columns_used"].str.contains("rate")
    assert 0 < unread.sum() < len(TABLE)
    for junk in ("oops", "inf", ""):
        pd.testing.assert_frame_equal(score(TABLE.assign(rate=TABLE["rate"].astype(str).mask(unread, junk))), clean)
    with pytest.raises(
        InputError, match=rf"in\.csv, line {unread.argmin() + 2}, column 'rate': 'oops' is not a number"
    ):
        score(TABLE.assign(rate="oops"))


def test_a_file_saved_differently_gives_the_same_output(score):
    text = "Loans\n" + TABLE.assign(kind=TABLE["kind"].str.upper()).to_csv(index=False, sep=";", decimal=",")
    pd.testing.assert_frame_equal(score(text), score(TABLE))


def test_a_model_from_a_file_without_a_header_takes_another(model, score):
    table = TABLE.drop(columns="ref")
    headerless = replace(model, encoder=replace(model.encoder, header=tuple(table), target="label"))
    for text in (table.to_csv(index=False, header=False), table.iloc[:, :-1].to_csv(index=False, header=False), table):
        pd.testing.assert_frame_equal(score(text, model=headerless, reasons=False), score(table, reasons=False))


def test_new_categories_are_scored_and_counted(score):
    assert np.isfinite(score(TABLE.assign(kind=["boat"] * 3 + ["car"] * 37))["p_bad"]).all()
    assert score.summary.unseen == {"kind": 3}


def test_a_column_that_arrives_empty_is_counted(score):
    score(TABLE.assign(kind=np.nan))
    assert score.summary.missing == {"kind": 40}


def test_no_rows_give_a_header(score):
    out = score(TABLE[:0], keep=["ref"], reasons=False)
    assert (list(out), len(out)) == (["ref", "prediction", "p_bad", "p_good", "columns_used", "input_flags"], 0)


def test_the_input_is_never_overwritten(model, tmp_path):
    table = tmp_path / "in" / "a.csv"
    table.parent.mkdir()
    TABLE.to_csv(table, index=False)
    (tmp_path / "link").symlink_to(table.parent)
    for source, out in ((table, table), (table, tmp_path / "link" / "a.csv"), (table.parent, table.parent / "b.csv")):
        with pytest.raises(InputError, match="would overwrite or join"):
            Scoring(Scorer.of(model), str(source), Location.of(out)).run()
    assert table.read_text() == TABLE.to_csv(index=False)


@pytest.mark.parametrize("engine", ["local", pytest.param("ray", marks=pytest.mark.engine)])
def test_the_command(model, score, tmp_path, engine, request):
    if engine == "ray":
        request.getfixturevalue("ray_executor")
    expected = score(TABLE, keep=["ref"])
    save_model(model, Location.of(tmp_path / "model"))
    paths = [str(tmp_path / name) for name in ("model", "in.csv", "out.csv")]
    arguments = ["predict", *paths[:2], "--out", paths[2], "--keep", "ref", "--engine", engine]
    assert "Wrote 40 predictions" in CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    pd.testing.assert_frame_equal(pd.read_csv(paths[2], dtype={"ref": str}, keep_default_na=False), expected)
