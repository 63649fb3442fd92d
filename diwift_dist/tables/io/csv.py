"""CSV, TSV and their relatives. Arrow parses every row; Python's `csv` only tries separators on the first lines."""

import csv
import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv as arrow_csv

from diwift_dist.errors import InputError
from diwift_dist.storage import Location
from diwift_dist.tables.io.layout import HEAD_RECORDS, Layout, Piece, Record, filled, known_among, usual_width
from diwift_dist.tables.io.reader import EmptyFileError, Opening, TableFile, open_grid, open_text
from diwift_dist.tables.limits import MAX_LINE_CHARACTERS
from diwift_dist.tables.text import matches, quoted

logger = logging.getLogger(__name__)

_DELIMITERS = "\t;,|"  # a tie goes to the earlier one: commas are often decimal marks, tabs never are
_HEAD_CHARACTERS = 1 << 20
_PIECE_CHARACTERS = 2 << 20
_QUOTED = r'"(?:[^"]++|"")*+"'
_NOTE = r"(?i)\D.* .*|\W+|end|eof|\d+ (rows?|records?)\b.*"  # and not the first cell of a row that was cut short

Misfits = dict[int, arrow_csv.InvalidRow]  # the records of another width, by the line that each starts on


def recognises(file: Opening) -> bool:
    """Any text that no other format has taken."""
    return True


def open_file(file: Opening) -> TableFile:
    delimiter, head = _read_head(file.location, file.encoding, file.known)
    read = partial(_read_pieces, file.location, file.encoding, delimiter)
    return replace(open_grid(file, head, read), delimiter=delimiter)


def open_writer(stream: pa.NativeFile, schema: pa.Schema, ending: str) -> arrow_csv.CSVWriter:
    delimiter = "\t" if ending == ".tsv" else ","
    return arrow_csv.CSVWriter(stream, schema, write_options=arrow_csv.WriteOptions(delimiter=delimiter))


def _read_head(location: Location, encoding: str, known: Collection[str]) -> tuple[str, list[Record]]:
    """The delimiter, and the first records that are not blank."""
    lines: list[str] = []
    size = content = 0
    with open_text(location, encoding) as stream:
        while content < HEAD_RECORDS and size < _HEAD_CHARACTERS * (1 if content >= 5 else 16) and len(lines) < 50_000:
            if not (line := stream.readline(MAX_LINE_CHARACTERS + 1)):
                break
            _check(line, len(lines) + 1, location)
            lines.append(line)
            size, content = size + len(line), content + (not line.isspace() and not line.startswith("# "))
    heads = {delimiter: list(_head_records(lines, delimiter)) for delimiter in _DELIMITERS}
    if not all(heads.values()):
        raise EmptyFileError(f"{location} is empty")

    def fit(delimiter: str) -> tuple[int, bool, float]:
        head = heads[delimiter]
        width, hits = usual_width(head), max(known_among(cells[:1000] + cells[-1000:], known) for _, cells in head)
        return hits, width > 1 or hits > 0, sum(len(cells) == width for _, cells in head) / len(head)

    best = max(heads, key=fit)
    return (best, heads[best]) if fit(best)[1] else (" ", list(_head_records([*map(str.strip, lines)], " ")))


def _head_records(lines: list[str], delimiter: str) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), 32 * _HEAD_CHARACTERS))
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    for cells in reader:
        if filled(cells):
            yield line, cells
        line = reader.line_num + 1


def _read_pieces(location: Location, encoding: str, delimiter: str, layout: Layout) -> Iterator[Piece]:
    """Comments are skipped, and so are notes that follow the table. Any other row of the wrong width is refused."""
    line, rest, comments, notes = layout.first_line, "", 0, Misfits()
    with open_text(location, encoding) as stream:
        for _ in islice(stream, line - 1):
            pass
        while text := stream.read(_PIECE_CHARACTERS) + stream.readline(MAX_LINE_CHARACTERS + 1):
            text = rest + text.removesuffix("\x1a")  # how DOS ends a file
            _check(text, line, location)
            table, lines, misfits, unfinished = _parse(text, delimiter, layout.width, line, location)
            for start, row in misfits.items():
                if row.text.startswith("# "):  # without the space it may be a faulty row, such as one for order #12
                    comments += 1
                elif row.text.strip(f' \t"{delimiter}'):
                    notes[start] = row
            for start, row in notes.items():
                if row.actual_columns > 1 or not re.fullmatch(_NOTE, row.text) or (len(lines) and start < lines[-1]):
                    wide = row.actual_columns > layout.width
                    hint = "a value that holds the separator needs quotes" if wide else "is the line cut short?"
                    raise InputError(
                        f"{location}, line {start:,}: {row.actual_columns:,} cells where {layout.width:,} "
                        f"were expected; {hint}"
                    )
            yield table, lines
            done = text.count("\n") if unfinished is None else unfinished - line
            line, rest = line + done, "" if unfinished is None else text.split("\n", done)[-1]
            if len(rest) > MAX_LINE_CHARACTERS:
                break
    if rest:
        raise _unclosed(location, line)
    if comments:
        logger.info("%s: skipped %s lines of comment.", location, f"{comments:,}")
    if notes:
        logger.info("%s: skipped %s below the table.", location, quoted((row.text for row in notes.values()), 3))


def _parse(
    text: str, delimiter: str, width: int, first_line: int, location: Location
) -> tuple[pa.Table, NDArray[np.int64], Misfits, int | None]:
    """The rows, the line of each, the misfits, and the line of a last record whose quotes are still open.

    A NUL is added as a line of its own. It is the last record, unless an open quotation swallows it.
    """
    text = _unpadded(text, delimiter).removesuffix("\n")
    if width == 1:  # an empty line between rows is a missing value
        text = re.sub(r"(?m)^(?=\n)", '""', text.rstrip("\n"))
    data, names, invalid = f"{text}\n\0".encode(), [str(at) for at in range(width)], list[arrow_csv.InvalidRow]()

    def skip(row: arrow_csv.InvalidRow) -> str:
        invalid.append(row)
        return "skip"

    table = arrow_csv.read_csv(
        pa.py_buffer(data),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=skip),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    fits = np.ones(len(table) + len(invalid), bool)
    fits[[row.number - 1 for row in invalid]] = False
    lengths = np.diff(np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")), prepend=-1, append=len(data))
    lines = first_line + np.flatnonzero(lengths > 1)  # Arrow does not count empty lines
    end = lines[-1]
    if len(lines) > len(fits):  # some cells hold line breaks
        breaks = np.zeros(len(fits), np.int64)
        breaks[fits] = sum(pc.count_substring_regex(column, "\n+").to_numpy() for column in table.columns)
        breaks[~fits] = [len(re.findall("\n+", row.text)) for row in invalid]
        lines = lines[np.arange(len(fits)) + breaks.cumsum() - breaks]
        cell = rf'(?:{_QUOTED}|(?!")[^{delimiter}\n]*+)'
        sound = re.match(rf"(?:{cell}(?:[{delimiter}]{cell})*+\n)*+", text + "\n")
        if sound and (line := first_line + sound[0].count("\n")) < lines[-1]:  # a stray mark would join rows
            raise _unclosed(location, line)
    misfits = dict(zip(lines[:-1][~fits[:-1]].tolist(), invalid, strict=False))
    surplus = {line: row.actual_columns - width for line, row in misfits.items() if row.actual_columns > width}
    if spare := [line for line, count in surplus.items() if misfits[line].text.endswith(delimiter * count)]:
        texts = text.split("\n")
        for line in spare:  # empty cells beyond the last column
            at = line - first_line + misfits[line].text.count("\n")
            texts[at] = texts[at][: -surplus[line]]
        return _parse("\n".join(texts), delimiter, width, first_line, location)
    return table[: fits[:-1].sum()], lines[:-1][fits[:-1]], misfits, None if lines[-1] == end else int(lines[-1])


def _unpadded(text: str, delimiter: str) -> str:
    """Without spaces around quoted cells, and with one space between cells if that is the delimiter."""
    if delimiter == " ":
        return re.sub(rf"(?m)({_QUOTED})|^ +| +$|( ) +", r"\1\2", text)
    if '"' in text and matches(pa.array([text]), rf'[{delimiter}\n] +"|" +[{delimiter}\n]')[0]:
        return re.sub(rf"(?<![^{delimiter}\n]) *+({_QUOTED}) *+(?![^{delimiter}\n])", r"\1", text)
    return text


def _unclosed(location: Location, line: int) -> InputError:
    return InputError(f"{location}, line {line:,}: a quotation mark is not closed or not doubled")


def _check(text: str, first_line: int, location: Location) -> None:
    """Only the last line can be over the limit."""
    if "\0" in text:
        line = first_line + text.count("\n", 0, text.index("\0"))
        raise InputError(
            f"{location}, line {line:,}: a NUL character is not text. Remove it, or save the table in another "
            "format; for UTF-16 without a byte-order mark, add --encoding utf-16-le"
        )
    if len(text) - (start := text.rfind("\n", 0, -1) + 1) > MAX_LINE_CHARACTERS:
        line = first_line + text.count("\n", 0, start)
        raise InputError(f"{location}, line {line:,} is over the limit of {MAX_LINE_CHARACTERS:,} characters")
