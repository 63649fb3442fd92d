"""Each export is run by its own engine, on rows full of ties, gaps and unseen categories."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from itertools import compress
from pathlib import Path

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pytest

from diwift_dist import load
from diwift_dist.errors import InputError
from diwift_dist.model.export.json_rules import boundary
from diwift_dist.model.export.sql import operations
from diwift_dist.model.tree import LevelSplit, ThresholdSplit, Tree
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.notation import Notation
from tests.flow_support import diwift
from tests.model import built

TESTS = Path(__file__).parents[1]
ROWS = built.rows(300).reset_index(drop=True)
TABLE = 'the "new" rows'


def run_onnx(model, rows, folder):
    model.export(folder / "model.onnx", "onnx")
    session, inputs = onnxruntime.InferenceSession(folder / "model.onnx"), {}
    for entry in session.get_inputs():
        column = rows[entry.name]
        if entry.type == "tensor(string)":
            values = column.astype("string").fillna("").to_numpy(object)
        elif column.dtype.kind == "M":
            values = ((column - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
        else:
            values = column.to_numpy(np.float64)
        inputs[entry.name] = values[:, None]
    predictions, masks = session.run(["probabilities" if hasattr(model, "classes_") else "prediction", "mask"], inputs)
    assert json.loads(session.get_modelmeta().custom_metadata_map["columns"]) == list(inputs)
    return predictions, [list(compress(inputs, mask)) for mask in masks]


def query(engine, statement, rows):
    if engine == "duckdb":
        with duckdb.connect(config={"threads": 1}) as database:
            database.register(TABLE, rows.reset_index(names="id"))
            return database.sql(statement).df().set_index("id").sort_index()
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql(TABLE, database, index_label="id")
        return pd.read_sql(statement, database, index_col="id").sort_index()


def run_sql(engine, model, rows, folder, **options):
    model.export(folder / "model.sql", "sql", TABLE, ["id"], **options)
    return query(engine, (folder / "model.sql").read_text(), rows)


def follow_rules(rules, row):
    """From the page on shipping alone."""
    columns = {column["name"]: column for column in rules["columns"]}

    def holds(test):
        if "scorecard" in test:
            return sum(entry["points"] for entry in test["scorecard"] if holds(entry["if"])) > test["above"]
        value, column = row[test["column"]], columns[test["column"]]
        if pd.isna(value):
            return test["missing"]
        if column["kind"] == "category":
            level = {level.lower(): level for level in column["levels"]}.get(str(value).lower())
            return test["unseen"] if level is None else level in test["in"]
        return (value.timestamp() / 86_400 if column["kind"] == "date" else value) > test["above"]

    node = rules["tree"]
    while "if" in node:
        node = node["then" if holds(node["if"]) else "else"]
    return node


def columns_read(model, rows):
    selected = model.select(rows)
    return [list(compress(selected.columns, mask)) for mask in selected.to_numpy()]


def expected(model, rows):
    return model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows)[:, None]


@pytest.fixture(scope="module", params=[*built.CLASSES, "every part", "constant", "released"])
def case(request):
    if request.param == "released":
        saved = TESTS / "released" / "saved"
        return load(saved / "parameters"), pd.read_csv(saved / "rows.csv", parse_dates=["joined"]).drop(columns="id")
    if request.param == "every part":
        return built.estimator(built.with_every_part(built.model("multiclass", hidden=3))), ROWS
    if request.param == "constant":
        return built.estimator(built.model(depth=0, hidden=3)), ROWS
    return built.estimator(built.model(request.param, seed=len(request.param), depth=7, hidden=4)), ROWS


def test_onnx_gives_the_same_masks_and_predictions(case, tmp_path):
    predictions, columns = run_onnx(*case, tmp_path)
    assert columns == columns_read(*case)
    np.testing.assert_allclose(predictions, expected(*case), atol=1e-5, rtol=1e-6)


@pytest.mark.parametrize("engine", ["duckdb", "sqlite"])
def test_sql_gives_the_same_columns_and_predictions(case, engine, tmp_path):
    model, rows = case
    result = run_sql(engine, model, rows, tmp_path)
    assert result["columns_used"].tolist() == ["; ".join(names) for names in columns_read(model, rows)]
    if model.model_.costs:
        np.testing.assert_allclose(result["cost"], model.cost(rows))
    names = ["prediction"]
    if hasattr(model, "classes_"):
        assert result["prediction"].tolist() == model.predict(rows).tolist()
        names = [f"p_{label}" for label in model.classes_]
    np.testing.assert_allclose(result[names], expected(model, rows), atol=1e-5, rtol=1e-6)


def test_json_rules_lead_each_row_to_its_columns(case, tmp_path):
    model, rows = case
    model.export(tmp_path / "rules.json", "json")
    rules = json.loads((tmp_path / "rules.json").read_text())
    leaves = [follow_rules(rules, row) for row in rows.astype(object).to_dict("records")]
    assert [leaf["read"] for leaf in leaves] == columns_read(model, rows)
    assert [leaf["cost"] for leaf in leaves] == model.cost(rows).tolist()


@pytest.mark.parametrize("threshold", [0.0, -0.37, 1 / 3, 999_999.0])
def test_a_boundary_is_the_last_double_that_goes_left(threshold):
    column = Column("x", "number", center=0.1, scale=7.3)
    last = boundary(column, threshold)
    cells = np.array([[column.encode_one(last)], [column.encode_one(float(np.nextafter(last, np.inf)))]], np.float32)
    assert ThresholdSplit(0, threshold).goes_right(cells).tolist() == [False, True]


def one_split(split, column):
    """It reads `debts` on the right only."""
    model = built.model()
    columns = (column, *built.COLUMNS[1:])
    tree = Tree.branch(split, *(Tree.leaf(np.isin(built.NAMES, names)) for names in ([], ["debts"])))
    return built.estimator(replace(model, encoder=replace(model.encoder, columns=columns), selector=tree))


@pytest.mark.parametrize(
    ("split", "column", "values"),
    [
        (
            LevelSplit(0, (1, 3, 4), missing_right=False),
            Column("a'b\"; DROP TABLE x; --\\", "category", ("Z\u00fcrich", "x'); --", "NA", "7", "\u0130/*")),
            ["Z\u00fcrich", "Z\u00dcRICH", "x'); --", "NA", "n/a", "", None, "7.0", "8", "\u0130/*"],
        ),
        (
            ThresholdSplit(0, -2.0, missing_right=True),
            Column("select", "number", notation=Notation(missing=("-999",))),
            [-999, -998, -2, -1.9999, np.nan, 1e30],
        ),
        (
            ThresholdSplit(0, 0.5),
            Column("when", "date", center=11_016.0),
            pd.to_datetime(
                ["2000-02-29 12:00:00", "2000-02-29 12:00:01", "1900-03-01 00:00:00", "2100-01-31 00:00:00", None]
            ),
        ),
    ],
    ids=["category", "number", "date"],
)
def test_awkward_names_and_values_route_as_in_python(split, column, values, tmp_path):
    model, rows = one_split(split, column), pd.DataFrame({column.name: values, "debts": 0.5})
    read = columns_read(model, rows)
    assert {len(names) for names in read} == {1, 2}
    assert run_onnx(model, rows, tmp_path)[1] == read
    for engine in ("duckdb", "sqlite"):
        result = run_sql(engine, model, rows, tmp_path, prediction=False)
        assert result["columns_used"].tolist() == ["; ".join(names) for names in read]
        assert list(result) == ["route", "columns_used", "cost"]


def test_sqlite_takes_a_blank_for_missing_and_names_an_absent_column(tmp_path):
    model = one_split(ThresholdSplit(0, -5.0), built.COLUMNS[0])
    assert run_sql("sqlite", model, pd.DataFrame({"age": ["", "40"], "debts": 1}), tmp_path)["route"].tolist() == [1, 2]
    with pytest.raises(pd.errors.DatabaseError, match="no such column"):
        run_sql("sqlite", model, pd.DataFrame({"debts": [1]}), tmp_path)


def test_a_long_cascade_does_not_overflow_sqlites_parser(tmp_path):
    tree = Tree.leaf(np.isin(built.NAMES, "plan"))
    for threshold in np.linspace(2, -2, 60).tolist():
        tree = Tree.branch(ThresholdSplit(0, threshold), Tree.leaf(np.isin(built.NAMES, [])), tree)
    model = built.estimator(replace(built.model(), selector=tree))
    leaves = tree.leaves(model.model_.encoder.encode(ROWS).cells)
    assert run_sql("sqlite", model, ROWS, tmp_path)["route"].tolist() == np.cumsum(tree.is_leaf)[leaves].tolist()


def test_too_large_a_predictor_leaves_the_routing_and_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(operations, "MAX_TERMS", 100)
    assert list(run_sql("sqlite", built.estimator(built.model()), ROWS, tmp_path)) == ["route", "columns_used", "cost"]
    assert "no prediction" in caplog.text


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        ("mlp", "--format onnx", "network as its selector"),
        ("attention", "--format sql", "network as its selector"),
        ("published", "--format json", 'objective="paper"'),
        ("run", "--format pmml", "no export format 'pmml'"),
        ("run", "--format onnx --keep id", "sql format only"),
        ("run", "--format sql --keep Prediction", "'Prediction'"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(model, arguments, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        diwift("export", TESTS / "runs" / "format-1" / model, "--out", tmp_path / "out", *arguments.split())
    assert not list(tmp_path.iterdir())


def test_onnx_refuses_a_column_named_as_an_output(tmp_path):
    with pytest.raises(InputError, match="'mask' has the name"):
        one_split(ThresholdSplit(0, 0.0), Column("mask", "number")).export(tmp_path / "model.onnx", "onnx")


def test_the_command_exports_but_never_over_the_model(tmp_path):
    built.estimator(built.model()).save(tmp_path)
    diwift("export", tmp_path, "--format", "sql", "--out", tmp_path / "q.sql", "--table", TABLE, "--keep", "id")
    assert query("sqlite", (tmp_path / "q.sql").read_text(), ROWS)["prediction"].tolist() == list(
        load(tmp_path).predict(ROWS)
    )
    with pytest.raises(InputError, match="would overwrite"):
        diwift("export", tmp_path, "--format", "json", "--out", tmp_path / "model.json")
