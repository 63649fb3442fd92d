"""Find the table among the rows of a text file or a sheet: past titles, and without blank rows or footers."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.conventions import evidence, resolve_notation
from diwift_dist.tables.schema.parsing import parse_numbers
from diwift_dist.tables.text import MISSING, as_array, clean_name, flags, loose_name

logger = logging.getLogger(__name__)

Record = tuple[int, list[str]]  # the line that it starts on, and its cells
Piece = tuple[pa.Table, NDArray[np.int64]]  # some rows, and the line of each

HEAD_RECORDS = 100
_NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
_PADDING = " \t\xa0\ufeff"
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|totale?|totaal)( .*|:)?")


@dataclass(frozen=True)
class Layout:
    header: list[str] | None
    width: int
    first_line: int  # of the data
    titles: list[str]
    header_looks_like_data: bool = False


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def known_among(cells: Sequence[str], known: Collection[str]) -> int:
    return len({loose_name(cell) for cell in cells if not _is_number(cell)}.intersection(known))


def usual_width(head: Sequence[Record]) -> int:
    """Lines of one cell are notes, unless nearly all are like that. Comments do not count."""
    head = [record for record in head if not record[1][0].startswith("# ")] or head
    widths = Counter(len(cells) for _, cells in head)
    if widths[1] <= 0.9 * len(head):
        del widths[1]
    return max(widths, key=lambda width: (widths[width], width))


def find_layout(head: Sequence[Record], has_header: bool, known: Collection[str]) -> Layout:
    """`head` has no blank records. `known` holds the loose names that the header should have."""
    width = usual_width(head)
    comments = next((at for at, (_, cells) in enumerate(head) if not cells[0].startswith("# ")), 0)
    if comments > 1:  # NumPy writes the header as the last of them
        layout = find_layout(head[comments - 1 :], has_header, known)
        return replace(layout, titles=_titles(head[: comments - 1]) + layout.titles)
    fullest = max(filled(cells) for _, cells in head if len(cells) == width)
    if not has_header:
        start = next(at for at, (_, cells) in enumerate(head) if len(cells) == width and not _is_title(cells, fullest))
        return Layout(None, max(_extent(cells) for _, cells in head[start:]), head[start][0], _titles(head[:start]))
    full = [at for at, (_, cells) in enumerate(head) if filled(cells) > fullest / 2 and len(cells) >= width - 1]
    if comments and len(full) > 1 and not any(map(_is_number, head[full[1]][1])):
        full = [at for at in full if at >= comments]
    data = next((at for at in full if any(_is_number(cell) for cell in head[at][1])), full[0] + 1)
    hits = [known_among(cells, known) for _, cells in head[: data + 1]]
    start = max(range(len(hits)), key=lambda at: (hits[at], at in full, at >= comments, -at)) if any(hits) else full[0]
    header, body = [clean_name(cell) for cell in head[start][1]], [cells for _, cells in head[start + 1 :]]
    extent = max((_extent(cells) for cells in body if len(cells) == width), default=0)
    if len(header) == width - 1 and extent == width and all(len(cells) == width and cells[0] for cells in body):
        header.insert(0, "")  # R writes row names without a heading
    header = header[: max(_extent(header), extent)]
    first_line = head[start + 1][0] if body else head[start][0] + 1
    return Layout(header, len(header), first_line, _titles(head[:start]), _looks_like_data(header, body, any(hits)))


def _is_title(cells: Sequence[str], fullest: int) -> bool:
    """A few words in a row that is otherwise empty."""
    return filled(cells) == 1 < fullest and " " in "".join(cells).strip()


def _titles(records: Sequence[Record]) -> list[str]:
    return [" ".join(cells).strip() for _, cells in records]


def _extent(cells: Sequence[str]) -> int:
    return next((len(cells) - at for at, cell in enumerate(reversed(cells)) if cell.strip()), 0)


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def _looks_like_data(header: list[str], body: list[list[str]], has_known_name: bool) -> bool:
    """It has numbers above all the columns of numbers, or else its words come again below."""
    if len(header) > 2 and header == [str(at) for at in range(len(header))]:  # as pandas names an array's columns
        return False
    rows = [cells for cells in body[:50] if len(cells) >= len(header) and cells[0].strip() != header[0]]
    above_numbers, repeated = [], []
    for at, name in enumerate(header[:200]):
        values = {cells[at].strip() for cells in rows if cells[at].strip().lower() not in MISSING}
        if values and name.lower() not in MISSING:
            if all(_is_number(value) for value in values):
                above_numbers.append(name)
            else:
                repeated.append(name in values)
    if not all(_is_number(name) for name in above_numbers):
        return False
    if sum(repeated) > len(repeated) / 2:
        return True
    if has_known_name or not above_numbers:
        return False
    counts_up = (
        len(above_numbers) > 1
        and all(name.isdigit() for name in above_numbers)
        and all(int(right) == int(left) + 1 for left, right in pairwise(above_numbers))
    )
    return not counts_up  # 0, 1, 2 and 2021, 2022 are names


def without_filler(read: Callable[[], Iterable[Piece]], header: Sequence[str], name: str) -> Iterator[Piece]:
    """Leaves out empty rows, repeats of the header, a rule under it, and a closing row that adds up the others."""
    skipped: Counter[str] = Counter()
    held = None
    for piece in _data_rows(read(), header, skipped):
        if held:
            yield held
        held = piece
    if held:
        table, lines = held
        last = [column[-1].as_py().strip() for column in table.columns]
        if _TOTAL.fullmatch(next(filter(None, last), "")):
            if _adds_up(_data_rows(read(), header, Counter()), lines[-1]):
                skipped["closing row of totals"] += 1
                table, lines = table[:-1], lines[:-1]
            else:
                logger.warning("%s: the last row is named like a total but is not one, so it is kept.", name)
        yield table, lines
    for what, count in skipped.items():
        logger.info("%s: skipped %s %s%s.", name, f"{count:,}", what, "s" * (count > 1))


def _data_rows(pieces: Iterable[Piece], header: Sequence[str], skipped: Counter[str]) -> Iterator[Piece]:
    fillers = {"repeated header": header}
    if len(header) > 1:  # with one column, an empty cell is a missing value
        fillers["empty row"] = [""] * len(header)
    for at, (table, lines) in enumerate(piece for piece in pieces if len(piece[1])):
        first = [column[0].as_py().strip() for column in table.columns] if at == 0 else []
        if re.fullmatch("[-=]+", "".join(first)) and set(first) != {"-"}:  # single dashes may be missing values
            skipped["rule under the header"] += 1
            table, lines = table[1:], lines[1:]
        for what, row in fillers.items():
            if (same := _rows_equal(table, row)).any():
                skipped[what] += int(same.sum())
                table, lines = table.filter(~same), lines[~same]
        if len(lines):
            yield table, lines


def _adds_up(pieces: Iterable[Piece], last_line: int) -> bool:
    """Whether one of the last row's numbers is its column's sum, and at least half are a sum, a mean or a count."""
    sums = counts = nonzero = last = np.zeros(1)
    for table, lines in pieces:
        columns = [as_array(column) for column in table.columns]
        notation = resolve_notation(set().union(*map(evidence, columns)), Notation(comma="thousands"))
        numbers = np.column_stack([parse_numbers(column, notation)[0] for column in columns])
        last, above = numbers[-1], np.nan_to_num(numbers[lines < last_line], posinf=0, neginf=0)
        sums, nonzero = sums + above.sum(axis=0), nonzero + (above != 0).sum(axis=0)
        counts = counts + np.isfinite(numbers[lines < last_line]).sum(axis=0)
    is_sum = np.isclose(last, sums, rtol=1e-3) & (nonzero > 1)
    is_other = np.isclose(last, sums / np.maximum(counts, 1), rtol=1e-2) | (last == counts.max())
    return bool(is_sum.any() and 2 * (is_sum | is_other).sum() >= np.isfinite(last).sum())


def _rows_equal(table: pa.Table, row: Sequence[str]) -> NDArray[np.bool_]:
    same = np.ones(len(table), bool)
    for at, cell in enumerate(row):
        same &= flags(pc.equal(pc.utf8_trim(table.column(at), _PADDING), cell.strip(_PADDING)))
        if not same.any():
            break
    return same
