"""A query gives the table that a Parquet file would, changes nothing, and shows no password."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from diwift_dist.config import Settings
from diwift_dist.config.data import split_password
from diwift_dist.config.flags import command_line, load_settings
from diwift_dist.errors import FolderBusyError, InputError
from diwift_dist.runs.queries import queried
from diwift_dist.storage import Location
from diwift_dist.tables.ingest.plan import make_plan
from diwift_dist.tables.io import sql
from tests.postgres import PASSWORD
from tests.tables.samples import ingested, read_back

COLUMNS = "n INTEGER, amount NUMERIC(12, 3), seen TIMESTAMPTZ, born DATE, owner BOOLEAN, job TEXT, label BOOLEAN"


class Database:
    def __init__(self, address, run):
        self.address, self.run = address, run


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def database(request, tmp_path):
    if request.param == "postgresql":
        server = request.getfixturevalue("postgres")
        server.run("DROP TABLE IF EXISTS loans")
        return Database(server.uri, server.run)

    def run(*statements):
        file = str(tmp_path / "a b.db")
        connection = sqlite3.connect(file, isolation_level=None) if request.param == "sqlite" else duckdb.connect(file)
        with closing(connection):
            for statement in statements:
                connection.execute(statement)

    run("CREATE TABLE other (a INTEGER)")
    return Database(f"{request.param}:///{tmp_path}/a b.db", run)


def settings_for(address, query, **data):
    return Settings().updated({"data": {"tables": [address], "query": query, **data}})


def result(settings):
    return pq.read_table(make_plan(settings.data).first.location.path)


def rows(address, query):
    with queried(settings_for(address, query)) as settings:
        return result(settings)


def loans(count=120):
    random = np.random.default_rng(0)

    def with_gaps(values):
        return [None if at < 20 or random.random() < 0.1 else value for at, value in enumerate(values)]

    start = datetime(2024, 1, 1, tzinfo=UTC)
    times = [start + timedelta(minutes=int(minutes)) for minutes in random.integers(0, 10**6, count)]
    amounts = [Decimal(int(each)) / 1000 for each in random.integers(1000, 10**5, count)]
    return pa.table(
        {
            "n": range(count),
            "amount": pa.array(with_gaps(amounts), pa.decimal128(12, 3)),
            "seen": with_gaps(times),
            "born": with_gaps([time.date() for time in times[::-1]]),
            "owner": with_gaps((random.random(count) < 0.5).tolist()),
            "job": with_gaps(random.choice(["nurse", "clerk", "007"], count).tolist()),
            "label": random.random(count) < 0.4,
        }
    )


def literal(value, zone):
    if isinstance(value, datetime):
        return f"'{pd.Timestamp(value).tz_convert(zone)}'"
    return "NULL" if value is None else str(value) if isinstance(value, int | Decimal) else f"'{value}'"


def test_a_query_gives_the_dataset_of_the_same_table_as_parquet(database, tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "block_rows", lambda _: 16)  # so that the first batch has nothing but gaps
    table = loans()
    zone = "UTC" if database.address.startswith("sqlite") else "Asia/Tokyo"  # SQLite keeps the text as it is
    values = ", ".join(f"({', '.join(literal(cell, zone) for cell in row.values())})" for row in table.to_pylist())
    database.run(f"CREATE TABLE loans ({COLUMNS})", f"INSERT INTO loans VALUES {values}")
    pq.write_table(table, tmp_path / "t.parquet")
    expected = ingested(tmp_path / "t.parquet")
    with queried(settings_for(database.address, "SELECT * FROM loans ORDER BY n; -- all\n")) as settings:
        pq.write_table(result(settings), tmp_path / "q.parquet")
    found = ingested(tmp_path / "q.parquet")
    assert found.encoder.to_json() == expected.encoder.to_json()
    assert [column.kind for column in found.encoder.columns[1:]] == ["number", "date", "date", "category", "category"]
    pd.testing.assert_frame_equal(read_back(found), read_back(expected))


def test_nothing_can_be_written(database, tmp_path):
    database.run("CREATE TABLE loans (n INTEGER)", "INSERT INTO loans VALUES (1)")
    for query in (
        "DELETE FROM loans",
        "DELETE FROM loans RETURNING n",
        "COMMIT; DELETE FROM loans",
        "SELECT 1; DROP TABLE loans",
        "WITH gone AS (DELETE FROM loans RETURNING n) SELECT * FROM gone",
        f"COPY loans TO '{tmp_path}/copy'",
        f"VACUUM INTO '{tmp_path}/copy'",
    ):
        with pytest.raises(InputError, match=r"\(--query\)"):
            rows(database.address, query)
    assert rows(database.address, "SELECT n, ';' AS mark FROM loans").to_pylist() == [{"n": 1, "mark": ";"}]
    assert not (tmp_path / "copy").exists()


def test_faulty_queries_are_refused_with_their_cause(database):
    for query, cause in {"SELECT * FROM lones": "lones", "SELECT 1 AS a, 2 AS a": "two columns named 'a'"}.items():
        with pytest.raises(InputError, match=cause):
            rows(database.address, query)
    assert rows(database.address, "SELECT 1 AS a WHERE 1 = 0").shape == (0, 1)


def test_an_interrupted_run_keeps_its_rows_and_any_other_asks_again(database, tmp_path):
    out, settings = Location.of(tmp_path / "out"), settings_for(database.address, "SELECT * FROM loans")
    database.run("CREATE TABLE loans (n INTEGER)")

    def count(ending=None, attempt=""):
        database.run("INSERT INTO loans VALUES (1)")
        try:
            with queried(settings, out, attempt) as read:
                found = len(result(read))
                with pytest.raises(FolderBusyError), queried(settings, out, "a rival"):
                    pass
                if ending:
                    raise ending
        except (KeyboardInterrupt, InputError):
            pass
        return found

    assert [count(KeyboardInterrupt), count(InputError), count(), count(InputError)] == [1, 1, 1, 4]
    assert [count(KeyboardInterrupt), count(attempt="the next night"), count()] == [5, 6, 7]
    assert not list((tmp_path / "out").rglob("*.parquet"))


def test_sqlite_columns_take_the_type_that_holds_all_their_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "block_rows", lambda _: 2)
    with closing(sqlite3.connect(tmp_path / "t.db")) as connection, connection:
        connection.execute("CREATE TABLE t (amount, code, flag BOOLEAN)")
        connection.executemany("INSERT INTO t VALUES (?, ?, ?)", [(1, 7, 1), (2, 8, 0), (2.5, "x", 2), (3, 9, None)])
    found = rows(f"sqlite:///{tmp_path}/t.db", "SELECT * FROM t").to_pydict()
    assert found == {"amount": [1, 2, 2.5, 3], "code": ["7", "8", "x", "9"], "flag": [1, 0, 2, None]}
    with pytest.raises(InputError, match="there is no file"):
        rows(f"sqlite:///{tmp_path}/other.db", "SELECT 1")
    with pytest.raises(InputError, match="give sqlite:////"):
        make_plan(settings_for(str(tmp_path / "t.db"), None).data)


@pytest.mark.parametrize("database", ["duckdb", "postgresql"], indirect=True)
def test_types_that_parquet_lacks(database):
    key = "0b9e6b5c-62a5-4f0e-9d0c-0c4f5f1f2a3b"
    query = f"""SELECT '{key}'::uuid AS key, interval '1 month 2 days 3 hours' AS wait, 'infinity'::date AS day,
        'infinity'::timestamptz AS closed, 12345678901234567891::numeric(20, 0) AS account"""
    expected = {"key": key, "wait": timedelta(days=32, hours=3), "day": None, "closed": None}
    assert rows(database.address, query).to_pylist() == [expected | {"account": 12345678901234567891}]


def test_postgresql_numbers_and_late_failures(postgres):
    numbers = "SELECT * FROM (VALUES (1.5, 1e50), ('NaN'::numeric, 'Infinity'::numeric), (-20, 0.25)) AS t (a, b)"
    assert rows(postgres.uri, numbers).to_pydict() == {"a": [1.5, None, -20], "b": [1e50, np.inf, 0.25]}
    with pytest.raises(InputError, match="'fee' is of the type money; cast it with ::numeric"):
        rows(postgres.uri, "SELECT 1.5::money AS fee")
    with pytest.raises(InputError, match="division by zero"):
        rows(postgres.uri, "SELECT 1 / (5000 - n) FROM generate_series(1, 9000) AS n")


@pytest.mark.parametrize(
    ("address", "public", "secrets"),
    [
        ("postgresql://u@h:5432/db?sslmode=require", None, ""),
        ("postgresql://h:5432/db?user=me@corp", None, ""),
        ("postgresql://u:p%40ss@[::1]:5/db", "postgresql://u@[::1]:5/db", "password=p%40ss"),
        ("postgres://u@corp:a@b/c?d=e#f@h/db", "postgres://u@corp@h/db", "password=a%40b%2Fc%3Fd%3De%23f"),
        ("postgresql+psycopg://u:123@h/db?a=b", "postgresql+psycopg://u@h/db?a=b", "password=123"),
        ("postgresql://h/db?password=a&b&c=d&sslpassword=e", "postgresql://h/db?c=d", "password=a%26b&sslpassword=e"),
        ("sqlite:///a:b@c.db", None, ""),
    ],
)
def test_a_password_is_taken_out_of_an_address_however_it_is_written(address, public, secrets):
    assert split_password(address) == (public or address, secrets)


def test_a_password_opens_the_database_and_is_never_shown(postgres, monkeypatch, tmp_path):
    for address in (postgres.uri, f"{postgres.address}?password={PASSWORD}"):
        settings = settings_for(address, "SELECT 1 AS a", test_query="SELECT 2 AS a")
        assert "s3cret" not in f"{settings!r} {settings.model_dump_json()} {command_line('run', settings)}"
        with queried(settings) as read:
            assert [source.file.location.flag for source in make_plan(read.data).inputs] == ["--query", "--test-query"]
            assert not read.data.secrets
    wrong = postgres.address.replace("@", ":s3cret@")
    (tmp_path / "bad.yaml").write_text(f"data: {{tables: [{wrong}}}")
    for refused, cause in (
        (lambda: rows(wrong, "SELECT 1"), "password authentication failed"),
        (lambda: rows(wrong, None), "say what to read"),
        (lambda: rows(f"{wrong}?colour=red", "SELECT 1"), "colour"),
        (lambda: rows("postgresql://analyst:s3cret", "SELECT 1"), "malformed"),
        (lambda: rows("mysql://analyst:s3cret@127.0.0.1/a", "SELECT 1"), "one of these databases"),
        (lambda: Settings().updated({"data.tabels": [wrong]}), "no such setting"),
        (lambda: load_settings(str(tmp_path / "bad.yaml"), {}), "not valid YAML"),
    ):
        with pytest.raises(InputError, match=cause) as caught:
            refused()
        assert "s3cret" not in str(caught.value)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert len(rows(postgres.address, "SELECT 1")) == 1
