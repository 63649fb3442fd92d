"""Parquet files."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from diwift_dist.storage import Location
from diwift_dist.tables.io.layout import Piece
from diwift_dist.tables.io.reader import EmptyFileError, Opening, TableFile
from diwift_dist.tables.limits import block_rows
from diwift_dist.tables.text import as_array, clean_name

_INDEXES = ("__index_level_", "__null_dask_index__")
# pandas tells Arrow of its periods and intervals when it first converts one. Until then they are read as numbers.
pa.array(pd.PeriodIndex([], freq="D").array)


def recognises(file: Opening) -> bool:
    return file.start.startswith(b"PAR1") or (bool(file.start) and file.location.name.endswith(".parquet"))


def open_file(file: Opening) -> TableFile:
    names, coded, groups = _read_footer(file.location)
    if not names:
        raise EmptyFileError(f"{file.location} is empty")
    pieces, categories = partial(_read_pieces, file.location, names), tuple(map(clean_name, coded))
    return TableFile(file.location, names, pieces, "row", typed=True, coded=categories, row_groups=groups)


def open_writer(stream: pa.NativeFile, schema: pa.Schema, ending: str) -> pq.ParquetWriter:
    return pq.ParquetWriter(stream, schema, write_page_checksum=True)


def _read_footer(location: Location) -> tuple[list[str], list[str], tuple[int, ...]]:
    """The columns' names, those of them that were saved as categories, and the rows of each row group."""
    with location.filesystem.open_input_file(location.path) as source:
        file = pq.ParquetFile(source)
        schema, groups = file.schema_arrow, map(file.metadata.row_group, range(file.num_row_groups))
    coded = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    frame = (schema.pandas_metadata or {}).get("columns", [])  # Arrow itself restores only categories of text
    coded += [column["field_name"] for column in frame if column["pandas_type"] == "categorical"]
    return [name for name in schema.names if not name.startswith(_INDEXES)], coded, tuple(g.num_rows for g in groups)


def _read_pieces(
    location: Location, names: list[str], positions: Sequence[int], span: range | None = None
) -> Iterator[Piece]:
    """span: the rows to read, counted from 0. Only the row groups that they touch are read."""
    wanted = [names[position] for position in positions]
    with location.filesystem.open_input_file(location.path) as source:
        # Without a buffer size, a whole row group is loaded. Nanoseconds would overflow on a date such as 9999-12-31.
        file = pq.ParquetFile(
            source,
            buffer_size=1 << 16,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )
        starts = np.cumsum([0, *(file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))])
        span = range(starts[-1]) if span is None else span
        groups = np.flatnonzero((starts[1:] > span.start) & (starts[:-1] < span.stop)).tolist()
        row = int(starts[groups[0]]) if groups else 0
        for batch in file.iter_batches(block_rows(len(wanted)), groups, wanted, use_threads=False) if groups else ():
            first, end = max(row, span.start), min(row + len(batch), span.stop)
            if first < end:
                columns = [as_array(batch[name][first - row : end - row]) for name in wanted]
                yield pa.table(columns, wanted), np.arange(first, end) + 1
            if (row := row + len(batch)) >= span.stop:
                return
