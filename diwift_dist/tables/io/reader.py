"""What the readers of all formats share: a file as bytes or text, and then as named columns in blocks of rows.

The libraries for gzip, zstd and encodings are imported only when they are used.
"""

import bz2
import io
import lzma
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import DiwiftError, InputError
from diwift_dist.storage import Location, describe_failure
from diwift_dist.tables.io.layout import Layout, Piece, Record, find_layout, known_among, usual_width, without_filler
from diwift_dist.tables.limits import block_rows, refuse_many_columns
from diwift_dist.tables.text import quoted

_PIECE = 1 << 20
_BYTE_ORDER_MARKS = {b"\xff\xfe\0\0": "utf_32", b"\0\0\xfe\xff": "utf_32", b"\xff\xfe": "utf_16", b"\xfe\xff": "utf_16"}
_DECOMPRESSORS = {rb"BZh[1-9]": bz2.BZ2Decompressor, rb"\xfd7zXZ\0": lzma.LZMADecompressor}


class EmptyFileError(InputError):
    """A file with neither rows nor columns. In a folder, it is skipped."""


@contextmanager
def reading(location: Location | str) -> Iterator[None]:
    """Turn a library's complaint about a file into a message that names the file."""
    try:
        yield
    except DiwiftError:
        raise
    except UnicodeError as error:
        raise InputError(f"{location} is not in one text encoding ({error}); name it with --encoding") from None
    except Exception as error:  # a damaged archive surfaces as almost any type
        raise InputError(f"{location} cannot be read: {describe_failure(error)}") from error


@contextmanager
def open_bytes(location: Location) -> Iterator[IO[bytes]]:
    """Decompressed, whatever the file is called."""
    from xopen import xopen

    raw = io.BufferedReader(location.filesystem.open_input_stream(location.path, compression=None))
    with raw:
        start = raw.peek(10)
        kind = next((kind for magic, kind in _DECOMPRESSORS.items() if re.match(magic, start)), None)
        with io.BufferedReader(_Streams(location, raw, kind)) if kind else xopen(raw, "rb", threads=0) as stream:
            yield stream


class _Streams(io.RawIOBase):
    """The streams of a bzip2 or xz file, one after another.

    Python's own readers take a later stream that is damaged, or that follows padding, for the end of the file.
    """

    def __init__(self, location: Location, source: IO[bytes], decompressor: Callable[[], Any]) -> None:
        self._location, self._source, self._new, self._stream = location, source, decompressor, decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content:
            if self._stream.eof:
                packed = self._stream.unused_data
                while not (packed := packed.lstrip(b"\0")):
                    if not (packed := self._source.read(_PIECE)):
                        return 0
                self._stream = self._new()
            elif not self._stream.needs_input:
                packed = b""
            elif not (packed := self._source.read(_PIECE)):
                raise InputError(f"{self._location} cannot be read: it is cut short, or damaged near its end")
            try:
                content = self._stream.decompress(packed, len(buffer))
            except (OSError, lzma.LZMAError) as error:
                raise InputError(f"{self._location} cannot be read: it is damaged ({error})") from None
        buffer[: len(content)] = content
        return len(content)


def encoding_of(location: Location) -> str:
    """Judged by its byte-order mark, or else by the first megabyte that is not ASCII, among the first 256."""
    from charset_normalizer import from_bytes

    with open_bytes(location) as stream:
        sample = next((piece for _ in range(256) if not (piece := stream.read(_PIECE)).isascii()), b"")
    if marked := next((name for mark, name in _BYTE_ORDER_MARKS.items() if sample.startswith(mark)), None):
        return marked
    if len(sample) == _PIECE:  # end on a whole character, of one byte or of two
        sample = sample[: 2 * len(sample[1::2].rstrip(bytes(range(128, 256))))]
    found = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"], threshold=1)
    best_first = [match.encoding for match in found]
    return "utf_8" if "utf_8" in best_first or not best_first else best_first[0]  # other text is seldom valid UTF-8


@contextmanager
def open_text(location: Location, encoding: str) -> Iterator[IO[str]]:
    with open_bytes(location) as stream:
        yield io.TextIOWrapper(stream, "utf_8_sig" if encoding.lower() in ("utf_8", "utf-8", "utf8") else encoding)


@dataclass(frozen=True)
class Opening:
    """A file that is about to be opened. known: loose names that its header should have.

    usual_names: the columns of a file without a header, if it is as wide as one of these.
    """

    location: Location
    data: DataSettings
    known: set[str]
    usual_names: Sequence[Sequence[str]]

    @cached_property
    def start(self) -> bytes:
        """Its first bytes, decompressed."""
        with open_bytes(self.location) as stream:
            return stream.read(32)

    @cached_property
    def encoding(self) -> str:
        return self.data.encoding or encoding_of(self.location)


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


def open_grid(file: Opening, head: list[Record], read: Callable[[Layout], Iterator[Piece]]) -> TableFile:
    """A file of rows and cells that does not say where its header is. head: its first records that are not blank."""
    location, data, known = file.location, file.data, file.known
    refuse_many_columns(usual_width(head), str(location))
    layout = find_layout(head, False, known)
    usual = next((list(names) for names in file.usual_names if len(names) == layout.width), None)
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
