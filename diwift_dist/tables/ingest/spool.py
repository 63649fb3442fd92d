"""Scratch files that carry blocks from one pass of the ingest to the next, and from process to process."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from diwift_dist.storage import Location
from diwift_dist.tables.ingest.shards import batch_from_rows, rows_from_batch
from diwift_dist.tables.io.reader import Block
from diwift_dist.tables.rows import Rows


@dataclass(frozen=True)
class Spooled:
    """A block of the input, not yet parsed."""

    location: Location
    origin: str
    index: int
    source: int  # which input file
    split: int  # that file's split
    first_row: int
    rows: int

    def write(self, block: Block) -> None:
        table = block.table.append_column("line", pa.array(block.lines))
        _write(self.location, table.combine_chunks().to_batches(), "lz4")

    def read(self) -> Block:
        table = pa.ipc.open_file(
            self.location.read_bytes(), options=pa.ipc.IpcReadOptions(use_threads=False)
        ).read_all()
        last = table.num_columns - 1
        return Block(table.remove_column(last), table.column(last).to_numpy(), self.origin)


def scatter(rows: Rows, buckets: np.ndarray, count: int, location: Location) -> None:
    """One file with a batch for each bucket, so that the number of files grows only with the table."""
    order = np.argsort(buckets, kind="stable")
    batch, starts = batch_from_rows(rows.take(order)), np.searchsorted(buckets[order], np.arange(count + 1))
    _write(location, [batch[starts[bucket] : starts[bucket + 1]] for bucket in range(count)], None)


def gather(locations: Sequence[Location], bucket: int) -> Rows:
    parts = []
    for location in locations:
        with location.filesystem.open_input_file(location.path) as source:
            parts.append(rows_from_batch(pa.ipc.open_file(source).get_batch(bucket)))
    return Rows.concatenate(parts)


def _write(location: Location, batches: Sequence[pa.RecordBatch], compression: str | None) -> None:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_file(sink, batches[0].schema, options=options) as writer:
        for batch in batches:
            writer.write_batch(batch)
    location.write_bytes(sink.getvalue())
