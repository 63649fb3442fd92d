"""Queries of SQLite, DuckDB and PostgreSQL. Each runs once, read-only, and its rows are saved as a Parquet file."""

import hashlib
import json
import re
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diwift_dist.config.data import EXAMPLES, DataSettings, database_file, engine_of
from diwift_dist.errors import DiwiftError, InputError
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.io.parquet import open_writer
from diwift_dist.tables.limits import block_rows, refuse_many_columns
from diwift_dist.tables.text import as_array, is_date, spell

_CONNECT_SECONDS = 20
_YEARS_1_TO_9999 = (-62_135_596_800, 253_402_300_800)  # in seconds since 1970
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_CLOSING = re.compile(r";(?:\s|;|--[^\n']*(?:\n|\Z))*\Z")  # a last semicolon, with any comments after it


@dataclass(frozen=True)
class Query(Location):
    """The file that holds a query's rows, or will. Messages name the query, and not the file."""

    database: str
    text: str
    flag: str

    def __str__(self) -> str:
        return f"{self.database} ({self.flag})"


@dataclass(frozen=True)
class Sources:
    """What is to be opened for each table that the settings name."""

    tables: list[str | Query]
    valid: str | Query | None
    test: str | Query | None

    @classmethod
    def of(cls, data: DataSettings) -> "Sources":
        def source(path: str, part: str | None = None) -> str | Query:
            own = getattr(data, f"{part}_query") if part else None
            flag, text = (f"--{part}-query", own) if own else ("--query", data.query)
            if engine_of(path) is None:
                return path
            if not text:
                raise InputError(f'{path} is a database; say what to read, as in --query "SELECT * FROM loans"')
            key = hashlib.sha256(json.dumps([path, text]).encode()).hexdigest()[:12]
            return Query((Location.of(data.query_folder or ".") / f"query-{key}.parquet").uri, path, text, flag)

        for name, paths in {
            "query": [*data.tables, data.valid, data.test],
            "valid_query": [data.valid],
            "test_query": [data.test],
        }.items():
            if getattr(data, name) and not any(map(engine_of, paths)):
                raise InputError(f"--{name.replace('_', '-')} needs one of these databases: {EXAMPLES}")
        valid, test = (source(path, part) if (path := getattr(data, part)) else None for part in ("valid", "test"))
        return cls([source(path) for path in data.tables], valid, test)

    @property
    def queries(self) -> list[Query]:
        return [source for source in (*self.tables, self.valid, self.test) if isinstance(source, Query)]


def save_rows(query: Query, secrets: str = "") -> int:
    """Run a query into its file, and count the rows. secrets: options to add to the database's address.

    A column's type is known only at the end, so the batches wait on disk, and one at a time is in memory.
    """
    with storage_errors(f"save the rows of {query}"), tempfile.TemporaryDirectory(prefix="diwift-") as scratch:
        pieces, types, rows = list[Path](), list[set[pa.DataType]](), 0
        for batch in _batches(query, secrets):
            names, rows = batch.schema.names, rows + len(batch)
            types = types or [set() for _ in names]
            for seen, column in zip(types, batch.columns, strict=True):
                seen.add(column.type)
            pieces.append(Path(scratch, str(len(pieces))))
            with pa.ipc.new_file(pieces[-1], batch.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as file:
                file.write_batch(batch)
        schema = pa.schema(zip(names, map(_common_type, types), strict=True))
        with query.replacing() as draft, closing(open_writer(draft, schema, ".parquet")) as writer:
            for piece in pieces:
                with pa.OSFile(str(piece)) as file:
                    columns = pa.ipc.open_file(file).get_batch(0).columns
                writer.write_table(pa.table(list(map(_converted, columns, schema.types)), schema=schema))
                piece.unlink()
    return rows


def _batches(query: Query, secrets: str) -> Iterator[pa.RecordBatch]:
    """At least one, in types that Parquet has."""
    engine, file, text = engine_of(query.database), database_file(query.database), _CLOSING.sub("", query.text)
    if file is not None and not file.is_file():
        raise InputError(f"{query.database}: there is no file {file.absolute()}. An absolute path takes four slashes")
    try:
        if file is None:
            batches = _from_postgresql(query.database, secrets, text)
        else:
            batches = (_from_sqlite if engine == "sqlite" else _from_duckdb)(file, text)
        for batch in batches:
            names = batch.schema.names
            refuse_many_columns(len(names), str(query))
            if not names:
                raise InputError(f"{query} gives no columns; it must be one SELECT")
            if len(set(names)) < len(names):
                raise InputError(f"{query} gives two columns named {max(names, key=names.count)!r}; rename one with AS")
            yield pa.record_batch(list(map(_plain, batch.columns, batch.schema)), names)
    except DiwiftError:
        raise
    except ImportError:
        raise InputError(f"To read {query.database}, install the package's `{engine}` extra") from None
    except Exception as error:  # each driver has its own types
        cause = " ".join(str(error).partition("\nQuery was:")[0].split())
        raise InputError(f"{query} failed: {cause.replace(secrets, '...') if secrets else cause}") from None


def _from_postgresql(address: str, secrets: str, text: str) -> Iterator[pa.RecordBatch]:
    from adbc_driver_postgresql import dbapi

    place, _, options = address.partition("://")[2].partition("?")
    user, at, place = place.rpartition("@")
    options = "&".join(filter(None, [f"connect_timeout={_CONNECT_SECONDS}", options, secrets]))  # the last one counts
    uri = f"postgresql://{user.replace('@', '%40')}{at}{place}?{options}"
    with dbapi.connect(uri) as connection, connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        cursor.execute(f"{text}\n")  # the driver adds a bracket, which a last comment would swallow
        yield from _at_least_one(cursor.fetch_record_batch())


def _from_duckdb(file: Path, text: str) -> Iterator[pa.RecordBatch]:
    import duckdb

    config: dict = {"autoinstall_known_extensions": False}  # which would be fetched from the internet
    with duckdb.connect(str(file.absolute()), read_only=True, config=config) as connection:
        if [each.type for each in connection.extract_statements(text)] != [duckdb.StatementType.SELECT]:
            raise ValueError("it must be one SELECT")  # even a read-only connection lets COPY write files
        connection.execute("SET enable_progress_bar = false")
        result = connection.sql(text)
        yield from _at_least_one(result.to_arrow_reader(block_rows(len(result.columns))))


def _at_least_one(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    empty = True
    for batch in reader:
        empty = False
        yield batch
    if empty:
        yield pa.RecordBatch.from_pylist([], reader.schema)


def _from_sqlite(file: Path, text: str) -> Iterator[pa.RecordBatch]:
    """SQLite types each cell, and not each column, while its Arrow driver holds a column to its first rows' type."""
    with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        try:  # only a single SELECT makes a view, and a view tells what its columns were declared as
            connection.execute(f"CREATE TEMP VIEW diwift_query AS {text}")
        except sqlite3.OperationalError as error:
            raise ValueError(f"{error}; it must be one SELECT" if "syntax" in str(error) else error) from None
        declared = [column[2].upper() for column in connection.execute("PRAGMA temp.table_info(diwift_query)")]
        cursor = connection.execute(text)
        names = [column[0] for column in cursor.description]
        size, more = block_rows(8 * len(names)), True
        while more:
            rows = cursor.fetchmany(size)
            columns = zip(*rows, strict=True) if rows else [()] * len(names)
            yield pa.record_batch(list(map(_sqlite_column, columns, declared)), names)
            more = len(rows) == size


def _sqlite_column(cells: Sequence[object], declared: str) -> pa.Array:
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) > 1:
        return pa.array(np.array(cells, np.float64), from_pandas=True) if kinds == {int, float} else _spelled(cells)
    is_truth = kinds == {int} and declared.startswith("BOOL") and set(cells) <= {0, 1, None}
    return pa.array(cells).cast(pa.bool_()) if is_truth else pa.array(cells)


def _spelled(cells: Sequence[object]) -> pa.Array:
    return pa.array(map(spell, cells), pa.string())


def _plain(array: pa.Array, field: pa.Field) -> pa.Array:
    """In the type that the column would have in a Parquet file."""
    kind, own = array.type, (field.metadata or {}).get(b"POSTGRESQL:type", b"").decode()
    if getattr(kind, "type_name", None) == "numeric":
        return _decimals(array.storage)
    if own == "money" or getattr(kind, "extension_name", None) == "arrow.opaque":  # in cents, or in undecoded bytes
        cast = "numeric" if own == "money" else "text"
        raise ValueError(f"column {field.name!r} is of the type {own}; cast it with ::{cast}, or leave it out")
    if kind == pa.month_day_nano_interval():  # with a month of 30 days, as both databases count it
        spans = array.to_pylist()
        micros = [span and (30 * span.months + span.days) * 86_400_000_000 + span.nanoseconds // 1000 for span in spans]
        return pa.array(micros, pa.duration("us"))
    if is_date(kind):  # 'infinity' is no moment
        ticks = array.view(pa.int32() if kind == pa.date32() else pa.int64()).fill_null(0).to_numpy()
        seconds = ticks * 86_400.0 if kind == pa.date32() else ticks / _TICKS_A_SECOND[getattr(kind, "unit", "ms")]
        array = pc.if_else((seconds >= _YEARS_1_TO_9999[0]) & (seconds < _YEARS_1_TO_9999[1]), array, None)
        return array.cast(pa.timestamp(kind.unit, "UTC")) if getattr(kind, "tz", None) else array  # not the session's
    return as_array(array)


def _decimals(text: pa.Array) -> pa.Array:
    """PostgreSQL's NUMERIC, which comes as text. It stays exact up to 38 digits."""
    text = pc.if_else(pc.equal(text, "nan"), None, text)
    if text.null_count == len(text):
        return pa.nulls(len(text))
    parts = pc.extract_regex(text.drop_null(), r"^-?(?P<whole>\d+)\.?(?P<fraction>\d*)$")
    whole, scale = (pc.max(pc.utf8_length(parts.field(at))).as_py() for at in (0, 1))
    return text.cast(pa.float64() if parts.null_count or whole + scale > 38 else pa.decimal128(whole + scale, scale))


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    """What holds the values of every batch."""
    types = types - {pa.null()}
    if len(types) <= 1:
        return types.pop() if types else pa.null()
    if all(map(pa.types.is_decimal, types)):
        whole, scale = max(kind.precision - kind.scale for kind in types), max(kind.scale for kind in types)
        return pa.decimal128(whole + scale, scale) if whole + scale <= 38 else pa.float64()
    if types == {pa.bool_(), pa.int64()}:
        return pa.int64()
    numbers = all(pa.types.is_decimal(kind) or kind in (pa.bool_(), pa.int64(), pa.float64()) for kind in types)
    return pa.float64() if numbers else pa.string()


def _converted(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if kind == pa.string():  # as a batch that was itself mixed is written
        return _spelled((array.cast(pa.int64()) if array.type == pa.bool_() else array).to_pylist())
    return array.cast(kind, safe=False)
