"""Any supported file, as named columns in blocks of rows."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.storage import Location
from diwift_dist.tables.io import csv, jsonl, parquet, xlsx
from diwift_dist.tables.io.files import EmptyFileError, encoding_of, list_files, open_bytes, open_text, reading
from diwift_dist.tables.io.layout import Layout, Piece, Record, find_layout, known_among, usual_width, without_filler
from diwift_dist.tables.limits import block_rows, refuse_many_columns
from diwift_dist.tables.text import clean_name, loose_name, quoted

_JSON = re.compile(r'(?:\s*+(?://|#|```).*+)*+\s*+(\[\s*)?\{\s*["}]')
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


@dataclass(frozen=True)
class Block:
    """Consecutive rows of one file."""

    table: pa.Table
    lines: NDArray[np.int64]
    origin: str  # such as "sales.csv, line"

    def place(self, row: int) -> str:
        return f"{self.origin} {self.lines[row]:,}"


@dataclass(frozen=True)
class TableFile:
    """One file, with its header read. A Parquet file's can be pickled."""

    location: Location
    names: list[str]
    pieces: Callable[..., Iterable[Piece]]  # of the columns at the given positions and, in Parquet, a span of rows
    unit: str = "line"
    delimiter: str | None = None
    typed: bool = False  # whether the file tells text from numbers
    headerless: bool = False
    partition: Mapping[str, str | None] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    coded: tuple[str, ...] = ()  # the columns that the file itself types as categories
    row_groups: tuple[int, ...] = ()  # in Parquet, the rows of each

    def blocks(self, columns: Mapping[str, int], rows: int | None = None, span: range | None = None) -> Iterator[Block]:
        """The columns at the given positions, under the given names. Blocks are cut alike in every format.

        span: only these rows of a Parquet file, counted from 0.
        """
        stored = len(self.names) - len(self.partition)
        positions = sorted({position for position in columns.values() if position < stored}) or [0]
        order = {position: at for at, position in enumerate(positions)}
        with reading(self.location):
            pieces = self.pieces(positions) if span is None else self.pieces(positions, span)
            for table, lines in _recut(pieces, rows or block_rows(len(columns))):
                arrays = [
                    table.column(order[position])
                    if position < stored
                    else pa.repeat(pa.scalar(self.partition[self.names[position]], pa.string()), len(lines))
                    for position in columns.values()
                ]
                yield Block(pa.table(arrays, list(columns)), lines, f"{self.location}, {self.unit}")


def _recut(pieces: Iterable[Piece], size: int) -> Iterator[Piece]:
    held: Piece | None = None
    for table, lines in pieces:
        held = (table, lines) if held is None else (pa.concat_tables([held[0], table]), np.r_[held[1], lines])
        while len(held[1]) >= size:
            yield held[0][:size], held[1][:size]
            held = held[0][size:], held[1][size:]
    if held is not None and len(held[1]):
        yield held


def open_table(
    path: str | Location, data: DataSettings, expected: Collection[str] = (), usual_names: Sequence[Sequence[str]] = ()
) -> list[TableFile]:
    """A file, or each file of a folder. Only their beginnings are read.

    `expected` names help to find the header. A file in which none of them is found has no header, if it is as wide as
    one of the `usual_names`.
    """
    known = {loose_name(name) for name in expected}
    files, listed = list[TableFile](), list_files(path)
    for location, partition in listed:
        try:
            with reading(location):
                file = _open_file(location, data, known, usual_names)
        except EmptyFileError:  # a job with no rows for one of its parts leaves an empty file
            if not files and location == listed[-1][0]:
                raise
            continue
        refuse_many_columns(len(file.names), str(location))
        names = [clean_name(name) or f"Unnamed: {at}" for at, name in enumerate(file.names)]
        partition = {key: value for key, value in partition.items() if key not in names}
        files.append(replace(file, names=[*names, *partition], partition=partition))
    return files


def _open_file(
    location: Location, data: DataSettings, known: set[str], usual_names: Sequence[Sequence[str]]
) -> TableFile:
    with open_bytes(location) as stream:
        start = stream.read(32)
    if start.startswith(b"PAR1") or (start and location.name.endswith(".parquet")):
        names, coded, groups = parquet.read_footer(location)
        if not names:
            raise EmptyFileError(f"{location} is empty")
        pieces = partial(parquet.read_pieces, location, names)
        return TableFile(
            location, names, pieces, "row", typed=True, coded=tuple(map(clean_name, coded)), row_groups=groups
        )
    for signature, what in _OTHER_FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{location} is {what}; export the table as Parquet, CSV, JSON Lines or a plain xlsx")
    if start.startswith(b"PK\x03\x04"):
        sheet, head = xlsx.read_head(location, data.sheet, known)
        read = partial(xlsx.read_pieces, location, sheet)
        return replace(_open_grid(location, head, read, data, known, usual_names), unit="row")
    encoding = data.encoding or encoding_of(location)
    with open_text(location, encoding) as text:
        is_json = _JSON.match(text.read(4096))
    if is_json:
        names = jsonl.read_names(location, encoding)
        file = TableFile(location, names, partial(jsonl.read_pieces, location, encoding, names))
    else:
        delimiter, head = csv.read_head(location, encoding, known)
        read = partial(csv.read_pieces, location, encoding, delimiter)
        file = replace(_open_grid(location, head, read, data, known, usual_names), delimiter=delimiter)
    if encoding == "cp1252" and not data.encoding:
        notice = f"{location.name} is not UTF-8, so it is read as Windows-1252; if it is not that, add --encoding."
        return replace(file, notices=(*file.notices, notice))
    return file


def _open_grid(
    location: Location,
    head: list[Record],
    read: Callable[[Layout], Iterator[Piece]],
    data: DataSettings,
    known: set[str],
    usual_names: Sequence[Sequence[str]],
) -> TableFile:
    refuse_many_columns(usual_width(head), str(location))
    layout = find_layout(head, False, known)
    usual = next((list(names) for names in usual_names if len(names) == layout.width), None)
    notices = []
    if data.names:
        names = _given_names(data, layout.width)
        if not layout.width <= len(names) <= max(layout.width, usual_width(head)):  # the last columns may start empty
            raise InputError(f"--names gives {len(names):,} names, but {location} has {layout.width:,} columns")
    elif usual and not (data.header and any(known_among(cells, known) > 1 for _, cells in head[:30])):
        names = usual
        notices.append(f"{location.name} has no header, so its columns are taken to be in the training file's order.")
    elif not data.header:
        names = [f"c{at + 1}" for at in range(layout.width)]
    else:
        layout = find_layout(head, True, known)
        names = layout.header or []
        if layout.header_looks_like_data:
            raise InputError(
                f"{location} seems to have no header: its first row is {quoted(names, 4)}. Add --no-header, and the "
                f"columns are c1 to c{len(names)} (--target last picks the last), or list their names with --names"
            )
    if layout.header is None:
        layout = replace(layout, width=len(names))

    def pieces(positions: Sequence[int]) -> Iterator[Piece]:
        rows = without_filler(partial(read, layout), names, str(location))
        return ((table.select(positions), lines) for table, lines in rows)

    if layout.titles:
        notices.append(f"{location.name}: skipped {quoted(layout.titles, 3)} above the table.")
    return TableFile(location, names, pieces, headerless=layout.header is None, notices=tuple(notices))


def _given_names(data: DataSettings, width: int) -> list[str]:
    names = list(data.names)
    if (listing := names_file(data)) is not None:
        with reading(listing), open_text(listing, encoding_of(listing)) as text:
            lines = [line.strip() for line in text if line.strip() and not line.startswith(("|", "#"))]
        if described := [line.partition(":")[0] for line in lines if ":" in line]:  # C4.5's format, as UCI publishes
            names = described
            if len(names) == width - 1:  # that format does not name the class
                names.append(
                    data.target if data.target and data.target not in [*names, "last", str(width)] else "class"
                )
        else:
            names = [name for line in lines for name in re.split("[,;\t]", line)]
    return names


def names_file(data: DataSettings) -> Location | None:
    return Location.of(data.names[0]) if len(data.names) == 1 and Location.of(data.names[0]).exists() else None
