"""Find a table's files, in a folder or a Delta table, and open each; and write a table piece by piece."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.io import delta
from diwift_dist.tables.io.formats import FORMAT_NAMES, FORMATS, OUTPUT_ENDINGS, OUTPUTS
from diwift_dist.tables.io.reader import EmptyFileError, Opening, TableFile, reading
from diwift_dist.tables.limits import refuse_many_columns
from diwift_dist.tables.text import Table, as_array, as_text, clean_name, is_date, is_number, loose_name, matches

Partition = dict[str, str | None]  # the columns that a file's `key=value` folders stand for

_OTHER_LAKES = {
    r"(^|/)metadata/[^/]*\.metadata\.json": "an Iceberg",
    r"(^|/)\.hoodie/": "a Hudi",
    "/_delta_log/": "a Delta",
}
_HIDDEN = re.compile(r"(^|/)([._]|~\$)|_\$folder\$$")
_OF_FORMATS = "|".join(re.escape(ending) for each in FORMATS for ending in each.endings)
_ENDINGS = re.compile(rf"(?i)({_OF_FORMATS}|\.(gz|bz2|xz|zst|bak)|~)+$")
# What is refused by name, by its first bytes, and not mistaken for text.
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    rb"SQLite format 3": "a SQLite database",
    rb".{8}DUCK": "a DuckDB database",
    rb".{4}Standard (Jet|ACE)": "an Access database",
    rb"ARROW1\0|FEA1": "an Arrow or Feather file",
    rb"Obj\x01": "an Avro file",
    rb"ORC[\0-\x08\x0b\x11\x80-\xff]": "an ORC file",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*": "a SAS file",
    rb"\$FL[23]@": "an SPSS file",
    rb"<stata_dta>|[qrs][\x01\x02]\x01\0": "a Stata file",
    rb"RDX\d\n|X\n\0\0\0": "an R data file",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a NumPy file",
    rb"\x80[\x02-\x05]": "a pickle",
    rb"%PDF": "a PDF",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "an HTML or XML document",
}


class Listed(NamedTuple):
    """One file of a table."""

    location: Location
    partition: Partition
    view: delta.View | None = None


def open_table(
    path: str | Location, data: DataSettings, expected: Collection[str] = (), usual_names: Sequence[Sequence[str]] = ()
) -> list[TableFile]:
    """A file, or each file of a folder. Only their beginnings are read.

    `expected` names help to find the header. A file in which none of them is found has no header, if it is as wide as
    one of the `usual_names`.
    """
    known = {loose_name(name) for name in expected}
    files, listed = list[TableFile](), list_files(path)
    for location, partition, view in listed:
        try:
            with reading(location):
                file = _open_file(Opening(location, data, known, usual_names))
                file = view.of(file) if view else file
        except EmptyFileError:  # a job with no rows for one of its parts leaves an empty file
            if view or (not files and location == listed[-1].location):
                raise
            continue
        refuse_many_columns(len(file.names), str(location))
        names = [clean_name(name) or f"Unnamed: {at}" for at, name in enumerate(file.names)]
        partition = {key: value for key, value in partition.items() if key not in names}
        files.append(replace(file, names=[*names, *partition], partition=partition))
    return files


def _open_file(file: Opening) -> TableFile:
    for each in FORMATS:
        if not each.text and each.module.recognises(file):
            return each.module.open_file(file)
    for signature, what in _OTHER_FORMATS.items():
        if re.match(signature, file.start, re.DOTALL):
            if (engine := what.split()[1].lower()) in ("sqlite", "duckdb"):
                raise InputError(f"{file.location} is {what}; give {engine}:///{file.location}, and a --query")
            raise InputError(f"{file.location} is {what}; export the table as plain {FORMAT_NAMES}")
    opened = next(each for each in FORMATS if each.text and each.module.recognises(file)).module.open_file(file)
    if file.encoding == "cp1252" and not file.data.encoding:
        notice = f"{file.location.name} is not UTF-8, so it is read as Windows-1252; if it is not that, add --encoding."
        return replace(opened, notices=(*opened.notices, notice))
    return opened


def list_files(path: str | Location) -> list[Listed]:
    """A file, or a folder's files in order."""
    location = Location.of(path)
    with reading(path):
        kind = location.filesystem.get_file_info(location.path).type
        if kind == fs.FileType.NotFound:
            raise InputError(f"{path} does not exist")
        if kind != fs.FileType.Directory:
            if location.is_local and not Path(location.path).is_file():
                raise InputError(f"{path} is a pipe or a device; a table is read more than once, so save it to a file")
            return [Listed(location, {})]
        names = list(location.file_sizes())
        if any(name.startswith(f"{delta.LOG}/") for name in names):
            return [Listed(file, {}, view) for file, view in delta.live_files(location)]
    for pattern, lake in _OTHER_LAKES.items():
        if any(re.search(pattern, name) for name in names):
            raise InputError(
                f"{path} holds {lake} table, whose files include rows that were replaced or deleted; "
                + ("name that table's own folder" if "Delta" in lake else "export its current rows to Parquet")
            )
    stems: dict[str, str] = {}
    for name in (name for name in names if not _HIDDEN.search(name)):
        if (twin := stems.setdefault(_ENDINGS.sub("", name), name)) != name:
            raise InputError(f"{path} holds both {twin} and {name}, which may be the same rows; move or rename one")
    if not stems:
        raise InputError(f"The folder {path} has no files")
    return [Listed(location / name, _partition(name)) for name in stems.values()]


def _partition(name: str) -> Partition:
    pairs = [unquote(part).split("=", 1) for part in name.split("/")[:-1] if "=" in part]
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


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
