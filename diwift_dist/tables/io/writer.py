"""Write a table piece by piece, in the format that the output's name ends in."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from diwift_dist.errors import InputError
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.io.formats import OUTPUT_ENDINGS, OUTPUTS
from diwift_dist.tables.text import Table, as_array, as_text, is_date, is_number, matches

_FORMULA = r"^\s*(=|[-+@].)|^[\t\r]"
_NUMBER = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?$"


def check_output(out: Location) -> None:
    if not out.name.lower().endswith(tuple(OUTPUTS)):
        raise InputError(f"The name of the output {out} must end in {OUTPUT_ENDINGS}")
    with storage_errors(f"write {out}"):
        if out.is_folder():
            raise InputError(f"The output {out} is a folder; name a file")


class TableWriter:
    """The first piece sets the columns and their types."""

    def __init__(self, out: Location, stream: pa.NativeFile) -> None:
        ending = next(ending for ending in OUTPUTS if out.name.lower().endswith(ending))
        self._out, self._stream, self._text = out, stream, OUTPUTS[ending].text
        self._open = partial(OUTPUTS[ending].module.open_writer, ending=ending.removesuffix(".gz"))
        self._writer: Any = None
        self._schema: pa.Schema | None = None

    def write(self, piece: Table) -> None:
        table = piece if isinstance(piece, pa.Table) else pa.Table.from_pandas(piece, preserve_index=False)
        if self._text:
            names = _inert(pa.array(table.column_names, pa.string())).to_pylist()
            table = pa.table([_for_spreadsheets(as_array(column)) for column in table.columns], names)
        with storage_errors(f"write {self._out}"):
            if self._schema is None:
                self._schema, self._writer = table.schema, self._open(self._stream, table.schema)
            try:
                table = table if table.schema == self._schema else table.cast(self._schema)
            except pa.ArrowException as error:
                raise InputError(
                    f"A column of {self._out} changes its type from one file to the next: {error}"
                ) from None
            self._writer.write_table(table)

    def close(self) -> None:
        with storage_errors(f"write {self._out}"), ExitStack() as stack:
            stack.callback(self._stream.close)
            if self._writer is not None:
                self._writer.close()


@contextmanager
def table_writer(out: Location) -> Iterator[TableWriter]:
    """The file appears, or replaces an older one, only when the block ends without an error."""
    check_output(out)
    compression = "gzip" if out.name.lower().endswith(".gz") else None
    with out.replacing() as draft:
        with storage_errors(f"write {out}"):
            writer = TableWriter(out, pa.output_stream(draft, compression=compression))
        try:
            yield writer
        except BaseException:
            with suppress(Exception):
                writer.close()
            raise
        writer.close()


def _for_spreadsheets(array: pa.Array) -> pa.Array:
    if is_number(array.type) or is_date(array.type) or pa.types.is_boolean(array.type):
        return array
    return _inert(as_text(array))


def _inert(text: pa.Array) -> pa.Array:
    """An apostrophe before text that a spreadsheet would run as a formula."""
    formulas = matches(text, _FORMULA) & ~matches(text, _NUMBER)
    return pc.if_else(formulas, pc.binary_join_element_wise("'", text, ""), text) if formulas.any() else text
