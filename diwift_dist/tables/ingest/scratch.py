"""Arrow files that carry rows from one pass of the ingest to the next, and from process to process."""

from collections.abc import Sequence

import pyarrow as pa

from diwift_dist.storage import Location, storage_errors


def write_batches(location: Location, batches: Sequence[pa.RecordBatch], compression: str | None = None) -> None:
    """Not synced to disk, since an interrupted ingest starts afresh."""
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with (
        storage_errors(f"write {location}"),
        location.filesystem.open_output_stream(location.path, compression=None) as sink,
        pa.ipc.new_file(sink, batches[0].schema, options=options) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)


def read_batch(location: Location, index: int, positions: list[int] | None = None) -> pa.RecordBatch:
    """Reads only that batch's bytes, and only the columns at `positions`."""
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=positions)
    with storage_errors(f"read {location}"), location.filesystem.open_input_file(location.path) as source:
        return pa.ipc.open_file(source, options=options).get_batch(index)
