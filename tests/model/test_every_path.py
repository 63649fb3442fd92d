"""Tables of awkward values get the same mask and prediction from every path, or no prediction."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache, partial
from itertools import compress

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from diwift_dist.distributed.ray_data import BatchScorer
from diwift_dist.errors import InputError
from diwift_dist.model.saved import ReviewRecord
from diwift_dist.predict.suspect_input import suspect_cells
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.notation import Notation
from tests.flow_support import diwift
from tests.model import built

TABLE, ROWS = 'the "new"; rows --', 240
ROWS_ONE_BY_ONE = 12
NAMES = ["a'b\"; DROP TABLE x; --\\", "select", "{0} %s $1 ?", "k", "v1", "Größe", "/* t", "email"]
JUNK = ["n/a 7", "1e999", "1e-999", "--5", "1.2.3", "1,,2", "e5", "()", "inf", "'; --", "9" * 400, "na|?", "2024-13-45"]


@dataclass(frozen=True)
class Case:
    """plain: values that every export must read. odd: those that an export, or Python, may refuse."""

    column: Column
    plain: list
    odd: list = ()
    kind: pa.DataType = pa.string()  # noqa: RUF009


def number(center=1000.0, scale=900.0, span=(-1e4, 1e5), unit="", fine=False, special_values=(), **notation):
    fields = {"span": span, "unit": unit, "fine": fine, "special_values": special_values}
    return Column("", "number", center=center, scale=scale, notation=Notation(**notation), **fields)


def dates(**notation):
    return Column("", "date", center=19_812.0, scale=2.0, notation=Notation(**{"wall_clock": True} | notation))


def levels(*spellings, missing=()):
    return Column("", "category", spellings, notation=Notation(missing=missing))


ORDERED = [
    Case(
        number(comma="thousands", missing=("-999", "none given")),
        ["1,234", " 12 ", "1,234.5", "+7", "(1,200)", "1e3", "2.5E-1", ".5", "007", "NA", "", "-999.0", "None Given"],
        [*JUNK, "12,34", "$5", "5%", "1,2345", "0,123", "300-", "1 234,567", "1 234", "TRUE"],
    ),
    Case(
        number(point="thousands", comma="decimal", unit="€"),
        ["1.234,50 €", "1.234", "€12,5", "-EUR 700", "1\u00a0234,5\u00a0€", "900", "-"],
        [*JUNK[:4], "$5", "€", "5,", "€€5", "12.34,5"],
    ),
    Case(
        number(unit="$", fine=True, span=(1, 9000), comma="thousands"), ["$5", "$1,234.50", "($900)"], ["$1,234", "£5"]
    ),
    Case(number(0.2, 0.1, (0.01, 0.9), "%"), ["12%", "30.5 %", "(5%)", "0.25"], ["250%", "12", "%", "%5"]),
    Case(
        number(0.0, 0.5, special_values=(-9.0, 0.1), missing=("-999",)),
        [-9.0, 0.1, 0.3, -0.2, -999.0, 1e300, -1e307, 5e-324, 1e-60, 0.0, np.nan],
        [np.inf, -np.inf],
        pa.float64(),
    ),
    Case(number(), [Decimal("1.234"), Decimal("1200.500"), Decimal(-3)], kind=pa.decimal128(12, 3)),
    Case(number(0.0, 1.0), [True, False], kind=pa.bool_()),
    Case(
        dates(zone=None, missing=("9999-12-31",)),
        ["2024-03-30", "2024-03-31T09:30", "2024-03-29 23:59:59.5", "9999-12-31", "9999-12-31 00:00:00", "20240401"],
        [*JUNK, "2024-03-30T12:00+09:00", "2024-03-30T12:00Z", "2023-02-29", "2024-03-30 25:00", "30 March 2024"],
    ),
    Case(
        dates(wall_clock=False),
        [datetime(2024, 3, 30, hour, 20, tzinfo=UTC) for hour in range(0, 24, 5)],
        kind=pa.timestamp("us", "Asia/Kolkata"),
    ),
    Case(
        dates(zone="Europe/Paris"),
        ["2024-03-31T00:59:59Z", "2024-03-31T01:00:00Z", "2024-03-30 20:00-0530", "2024-03-30 20:00+09", "2024-03-31"],
        ["2024-03-30 20:00 EST", "2024-03-30 20:00+99", "2150-01-01T00:00Z"],
    ),
    Case(
        dates(zone="Europe/Paris", wall_clock=False, first="day"),
        ["2024-03-31 01:59", "2024-03-31 03:00", "01/04/2024", "30.03.2024 18:30", "2024-03-30T10:00+02:00"],
        ["2024-03-31 02:30", "1/4/2024", "03/30/2024", "31/04/2024"],
    ),
    Case(
        dates(format="unix", wall_clock=False, missing=("-1",)), [1_711_800_000, 1_711_700_001, -1], [2**62], pa.int64()
    ),
    Case(dates(), [20240330.0, 20240401.0, 20240229.0, 0.0, 202403301830.0], [20240230.0, 45_381.0], pa.float64()),
    Case(dates(format="%d%m%Y"), [1042024, 30032024, 29032024], [32032024], pa.int64()),
    Case(dates(missing=("1900-01-01",)), [date(2024, 3, 30), date(1900, 1, 1), date(2024, 4, 1)], kind=pa.date32()),
    Case(dates(format="excel"), ["45381", "45382.75", "2024-03-29"], ["1e99", "March"]),
    Case(dates(format="%Y-%d-%m"), ["2024-01-04", "2024-30-03", "2024-02-04"], ["2024-03-30"]),
    Case(number(4e4, 2e4, None, format="duration"), ["09:30", "18:00:05", "3600", "n/a"], ["1h30m", "36:00", "9:30"]),
    Case(number(4e4, 2e4, None, format="%H%M"), [930, 1805, 5], [2575], pa.int64()),
    Case(number(4e4, 2e4, None, format="duration"), [time(9, 30), time(18, 0, 5)], kind=pa.time64("us")),
]
CATEGORIES = [
    Case(
        levels("Pay as you go", "x'); --", 'it\'s "pro"', "NA", "50% {0}", missing=("Not given",)),
        ["Pay  as you   go ", " PAY AS\u00a0YOU\tGO\r\n", "x'); --", "It\u2019s \u201cPRO\u201d", "NA", "na", "null",
         "  ", "not GIVEN", "50% {0}", "unheard of", "Pay as you", "naïve"],
    ),
    Case(
        levels("7", "12", "1.5", "-3", "0"),
        ["007", "7.0", '="012"', "01,50", "-03", "7.000", "007.000", "7,000", "00", "8", "7.", "1.50"],
        ["1.2E+15", "1e-05"],
    ),
    Case(
        levels("Zürich", "Москва", "İzmir", "東京", "Genève"),
        ["ZÜRICH", "zürich ", "Москва".upper(), "Омск", "İZMIR", "東京\u3000", "大阪", "Zurich"],
        ["Zu\u0308rich", "GENE\u0300VE"],
    ),
    Case(levels("a", "A", "07", "7"), ["a", " A", "7 ", "07", "007", "b"]),
    Case(levels("(60, 80]", "(40, 60]", "(-inf, 40]"), ["(60, 80]", "(40,  60]", "(-inf, 40]", "(0, 1]"]),
    Case(levels("no", "yes"), [True, False], kind=pa.bool_()),
    Case(levels("7", "07", "2.5", "0.30000000000000004"), [7.0, 2.5, 70.0, np.nan], [0.1 + 0.2, 1e17], pa.float64()),
    Case(levels(*(f"Shop {at}" for at in range(300))), [f" shop  {at}" for at in range(0, 320, 7)] + ["Shop 299"]),
]  # fmt: skip
DRAWS = range(len(ORDERED) // 4)


@dataclass(frozen=True)
class Drawn:
    """accepted: the rows that Python does not refuse. wanted: the outcomes of those that it does not refer either.

    plain: whether each row reads no odd value.
    """

    estimator: object
    table: pa.Table
    accepted: pa.Table
    wanted: pd.DataFrame
    plain: np.ndarray


@cache
def drawn(seed):
    rng = np.random.default_rng(seed)
    ordered, categories = iter(ORDERED[seed :: len(DRAWS)]), iter((CATEGORIES * 2)[3 * seed :])
    cases = [next(categories if slot.categorical else ordered) for slot in built.COLUMNS[:-1]]
    cases.append(Case(built.COLUMNS[-1], ["ann@example.com"]))
    names, arrays, odd = rng.permutation(NAMES).tolist(), {}, []
    for name, case in zip(names, cases, strict=True):
        values, plain = [*case.odd, *case.plain, None], len(case.plain) + 1
        shares = np.r_[np.full(len(case.odd), 0.2 / max(len(case.odd), 1)), np.full(plain, 0.8 / plain)]
        picks = rng.choice(len(values), ROWS, p=shares / shares.sum())
        arrays[name] = pa.array(values, case.kind).take(picks)
        odd.append(picks < len(case.odd))
    table, model = (
        pa.table({"id": np.arange(ROWS)} | arrays),
        built.model(list(built.CLASSES)[seed % 3], seed, hidden=4),
    )
    columns = tuple(replace(case.column, name=name) for name, case in zip(names, cases, strict=True))
    encoder = replace(model.encoder, columns=columns)
    selector = built.tree(rng, 3, encoder.encode(table).cells)
    policy = ("flag", "flag", "flag", "refer", "refuse")[seed]
    review = ReviewRecord(policy, ("unseen", "out_of_range"), {names[0]: (-1.0, 50.0)}, allow_changed=("*",))
    model = built.with_every_part(replace(model, selector=selector), seed)
    estimator = built.estimator(replace(model, encoder=encoder, review=review))
    model, encoded = estimator.model_, encoder.encode(table)
    values, masks = model.predict_with_mask(encoded.cells)
    stopped = suspect_cells(model, encoded.cells, masks).stopped
    accepted = ~(encoded.bad & masks).any(1) & ~(stopped & (policy == "refuse"))
    wanted = outcomes(estimator, range(ROWS), model.answers(values), masks, names, values)[accepted & ~stopped]
    return Drawn(estimator, table, table.filter(accepted), wanted, ~(np.transpose(odd) & masks).any(1))


def outcomes(estimator, ids, predictions, masks, names, probabilities):
    used = ["; ".join(compress(names, mask)) for mask in masks]
    by_class = {f"p_{label}": probabilities[:, at] for at, label in enumerate(getattr(estimator, "classes_", []))}
    return pd.DataFrame({"id": ids, "prediction": predictions, "columns_used": used, **by_class})


def one_by_one(case, folder):
    """The first rows only, since reading one odd text takes milliseconds."""
    results = []
    for row in case.table.slice(0, ROWS_ONE_BY_ONE).to_pylist():
        with suppress(InputError):
            answer = case.estimator.predict_one(row)
            by_class = {f"p_{label}": p for label, p in (answer.probabilities or {}).items()}
            results.append(
                {
                    "id": row["id"],
                    "prediction": answer.prediction,
                    "columns_used": "; ".join(answer.columns),
                    **by_class,
                }
            )
    return pd.DataFrame(results, columns=case.wanted.columns)


def in_python(case, folder):
    model, rows = case.estimator, case.accepted.to_pandas(integer_object_nulls=True)
    X = rows.drop(columns="id")
    probabilities = model.predict_proba(X) if hasattr(model, "classes_") else None
    return outcomes(model, rows["id"], model.predict(X), model.select(X).to_numpy(), X.columns, probabilities)


def by_command(case, folder):
    case.estimator.save(folder / "model")
    pq.write_table(case.accepted, folder / "rows.parquet")
    files = folder / "model", folder / "rows.parquet", "--out", folder / "out.parquet"
    diwift("predict", *files, "--keep", "id", "--engine", "local", "--no-reasons")
    return pd.read_parquet(folder / "out.parquet")


def in_batches(case, folder):
    return BatchScorer.of(case.estimator, keep=["id"]).score(case.accepted).to_pandas()


def in_onnx(case, folder):
    """The caller turns numbers and dates into doubles, leaving the codes for missing; infinity stands for a failure."""
    model = case.estimator
    model.export(folder / "model.onnx", "onnx")
    session, inputs = onnxruntime.InferenceSession(folder / "model.onnx"), {}
    for column in compress(model.model_.encoder.columns, model.model_.selector.needed):
        array = case.table[column.name].combine_chunks()
        if column.categorical:
            values = np.array([text or "" for text in array.cast(pa.string()).to_pylist()], object)
        else:
            bare = column.parse(array, replace(column.notation, missing=()))[0]
            values = np.where(column.encode(array)[1], np.inf, bare)
        inputs[column.name] = values[:, None]
    values, masks = session.run(None, inputs)
    answers = model.model_.answers(values) if hasattr(model, "classes_") else values[:, 0]
    return outcomes(model, range(ROWS), np.where(np.isnan(values[:, 0]), None, answers), masks, inputs, values)


def statement(case, folder, dialect):
    case.estimator.export(folder / "model.sql", "sql", TABLE, ["id"], dialect=dialect)
    return (folder / "model.sql").read_text("utf-8")


def quote(name):
    return '"' + name.replace('"', '""') + '"'


def in_sqlite(case, folder):
    def stored(value):
        return float(value) if isinstance(value, Decimal) else str(value) if isinstance(value, date | time) else value

    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE {quote(TABLE)} ({', '.join(map(quote, case.table.column_names))})")
        rows = [list(map(stored, row.values())) for row in case.table.to_pylist()]
        database.executemany(f"INSERT INTO {quote(TABLE)} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        return pd.read_sql(statement(case, folder, None), database)


def in_duckdb(case, folder, dialect):
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.execute("SET TimeZone = 'America/St_Johns'")
        database.register(TABLE, case.table)
        return database.sql(statement(case, folder, dialect)).df()


def in_postgresql(case, folder, server):
    server.load(TABLE, case.table)
    session = "SET jit = off", "SET TIME ZONE 'Asia/Tokyo'", "SET DateStyle = 'German'"
    return server.run(*session, statement(case, folder, "postgresql")).to_pandas()


PATHS = {
    "estimator": in_python,
    "predict_one": one_by_one,
    "command": by_command,
    "batches": in_batches,
    "onnx": in_onnx,
    "sqlite": in_sqlite,
    "portable in duckdb": partial(in_duckdb, dialect=None),
    "duckdb": partial(in_duckdb, dialect="duckdb"),
    "postgresql": in_postgresql,
}


@pytest.mark.filterwarnings("ignore::diwift_dist.errors.ChangedInputWarning")
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("seed", DRAWS)
def test_each_row_gets_the_models_answer_or_none(seed, path, tmp_path, request):
    case, server = drawn(seed), [request.getfixturevalue("postgres")] if path == "postgresql" else []
    got = PATHS[path](case, tmp_path, *server).dropna(subset="prediction").set_index("id").sort_index()
    wanted = case.wanted.set_index("id")
    owed = wanted.index[case.plain[wanted.index]]
    assert len(owed) >= 20
    assert len(wanted) < ROWS
    assert got.index.is_unique
    assert set(owed[owed < (ROWS_ONE_BY_ONE if path == "predict_one" else ROWS)]) <= set(got.index) <= set(wanted.index)
    for name, column in wanted.loc[got.index].items():
        expected = pytest.approx(column.tolist(), rel=1e-5, abs=1e-5) if column.dtype == float else column.tolist()
        assert got[name].tolist() == expected, name
