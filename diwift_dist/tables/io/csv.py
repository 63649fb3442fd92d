"""CSV, TSV and their relatives."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from diwift_dist.errors import InputError
from diwift_dist.storage import Location
from diwift_dist.tables.io.files import open_text
from diwift_dist.tables.io.layout import (
    HEAD_RECORDS,
    Layout,
    Piece,
    Record,
    Rectangle,
    filled,
    known_among,
    piece_of,
    usual_width,
)
from diwift_dist.tables.limits import MAX_LINE_CHARACTERS

_DELIMITERS = "\t;,|"  # a tie goes to the earlier one: commas are often decimal marks, tabs never are
_HEAD_CHARACTERS = 1 << 20
_PIECE_CHARACTERS = 4 << 20


def read_head(location: Location, encoding: str, known: Collection[str]) -> tuple[str, list[Record]]:
    """The delimiter, and the first records that are not blank."""
    lines: list[str] = []
    size = content = 0
    with open_text(location, encoding) as stream:
        while (content < 5 or (content < HEAD_RECORDS and size < _HEAD_CHARACTERS)) and (
            line := stream.readline(MAX_LINE_CHARACTERS + 1)
        ):
            _check_lines([line], len(lines) + 1, location)
            lines.append(line)
            size, content = size + len(line), content + bool(line.strip())
    heads = {delimiter: _head_records(lines, delimiter) for delimiter in _DELIMITERS}
    if not all(heads.values()):
        raise InputError(f"{location} is empty")

    def fit(delimiter: str) -> tuple[int, bool, float]:
        head = heads[delimiter]
        width = usual_width(head)
        hits = max(known_among(cells, known) for _, cells in head[:30])
        return hits, width > 1 or hits > 0, sum(len(cells) == width for _, cells in head) / len(head)

    best = max(heads, key=fit)
    return (best, heads[best]) if fit(best)[1] else (" ", _head_records(lines, " "))


def _head_records(lines: list[str], delimiter: str) -> list[Record]:
    records = []
    with suppress(csv.Error):  # reading in earnest reports it, with its line
        for line, cells in _records(lines, delimiter, 1, strict=False):
            if filled(cells):
                records.append((line, cells))
    return records


def _records(lines: Iterable[str], delimiter: str, first_line: int, strict: bool = True) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    after_quote = re.compile(rf'" +(?={re.escape(delimiter)}|$)')
    tidy = (after_quote.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise csv.Error(f"line {line:,}: a quotation mark is not closed or not doubled ({error})") from None


def read_pieces(location: Location, encoding: str, delimiter: str, layout: Layout) -> Iterator[Piece]:
    rectangle = Rectangle(str(location), layout.width)
    line = layout.first_line

    def counted(lines: Iterable[str]) -> Iterator[str]:
        nonlocal line
        for text in lines:
            line += 1
            yield text

    with open_text(location, encoding) as stream:
        for _ in islice(stream, line - 1):
            pass
        while lines := stream.readlines(_PIECE_CHARACTERS):
            lines[-1] = lines[-1].rstrip("\x1a")  # how DOS ends a file
            _check_lines(lines, line, location)
            end = line + len(lines)
            if (table := _parse_simple(lines, delimiter, layout.width)) is not None:
                rectangle.refuse_interruption()
                yield table, np.arange(line, end)
                line = end
                continue
            records = []
            try:
                for record in _records(counted(chain(lines, stream)), delimiter, line):
                    records.append(record)
                    if line >= end:  # a quoted value may run past the piece's last line
                        break
            except csv.Error as error:
                raise InputError(f"{location}, {error}") from None
            yield piece_of(rectangle.fit(records), layout.width)
    rectangle.finish()


def _parse_simple(lines: list[str], delimiter: str, width: int) -> pa.Table | None:
    """Arrow is several times quicker, and gives the same cells when there are no quotes and no odd lines."""
    text = "".join(lines)
    if '"' in text or delimiter == " ":
        return None
    names, data = [str(at) for at in range(width)], text.encode()
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(delimiter=delimiter),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return table if len(table) == len(lines) else None


def _check_lines(lines: list[str], first_line: int, location: Location) -> None:
    for number, line in enumerate(lines, first_line):
        if "\0" in line:
            raise InputError(
                f"{location}, line {number:,}: a NUL character is not text. Remove it, or use Parquet, CSV, TSV, JSON "
                "Lines or xlsx; for UTF-16 without a byte-order mark, add --encoding utf-16-le"
            )
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{location}, line {number:,} is over the limit of {MAX_LINE_CHARACTERS:,} characters")
