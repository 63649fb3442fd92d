"""Find the table among the rows of a text file or a sheet: past titles, and without blank rows or footers."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.tables.text import MISSING, clean_name, flags, loose_name, matches, quoted

logger = logging.getLogger(__name__)

Record = tuple[int, list[str]]  # the line that it starts on, and its cells
Piece = tuple[pa.Table, NDArray[np.int64]]  # some rows, and the line of each

HEAD_RECORDS = 100
_NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
_PADDING = " \t\xa0\ufeff-"  # with the dash, a rule under the header counts as an empty row
_TOTAL = r"(?i)^\s*(grand )?totals?:?\s*$"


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
    """Lines of one cell are notes, unless nearly all are like that."""
    widths = Counter(len(cells) for _, cells in head)
    if widths[1] <= 0.9 * len(head):
        del widths[1]
    return max(widths, key=lambda width: (widths[width], width))


def find_layout(head: Sequence[Record], has_header: bool, known: Collection[str]) -> Layout:
    """`head` has no blank records. `known` holds the loose names that the header should have."""
    width = usual_width(head)
    fullest = max(filled(cells) for _, cells in head if len(cells) == width)
    if not has_header:
        start = next(
            at for at, (_, cells) in enumerate(head) if len(cells) == width and filled(cells) >= min(2, fullest)
        )
        return Layout(None, max(_extent(cells) for _, cells in head[start:]), head[start][0], _titles(head[:start]))
    full = [at for at, (_, cells) in enumerate(head) if filled(cells) > fullest / 2 and len(cells) >= width - 1]
    data = next((at for at in full if any(_is_number(cell) for cell in head[at][1])), full[0] + 1)
    hits = [known_among(cells, known) for _, cells in head[: data + 1]]
    start = max(range(len(hits)), key=lambda at: (hits[at], at in full, -at)) if any(hits) else full[0]
    header, body = [clean_name(cell) for cell in head[start][1]], [cells for _, cells in head[start + 1 :]]
    extent = max((_extent(cells) for cells in body if len(cells) == width), default=0)
    if len(header) == width - 1 and extent == width and all(len(cells) == width and cells[0] for cells in body):
        header.insert(0, "")  # R writes row names without a heading
    header = header[: max(_extent(header), extent)]
    first_line = head[start + 1][0] if body else head[start][0] + 1
    return Layout(header, len(header), first_line, _titles(head[:start]), _looks_like_data(header, body, any(hits)))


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


def piece_of(records: Sequence[Record], width: int) -> Piece:
    cells = pa.array([cells for _, cells in records], pa.list_(pa.string(), width)).flatten()
    columns = [cells.take(np.arange(at, len(cells), width)) for at in range(width)]
    return pa.table(columns, [str(at) for at in range(width)]), np.array([line for line, _ in records], np.int64)


class Rectangle:
    """Makes records as wide as the header. A lone note may follow the table, but may not interrupt it."""

    def __init__(self, name: str, width: int) -> None:
        self.name, self.width = name, width
        self.footer: list[Record] = []
        self.comments = 0

    def fit(self, records: Iterable[Record]) -> list[Record]:
        kept = []
        for line, cells in records:
            if len(cells) == self.width or (len(cells) > self.width and 0 < _extent(cells) <= self.width):
                self.refuse_interruption()
                kept.append((line, cells[: self.width]))
            elif not filled(cells):
                continue
            elif cells[0].startswith("# "):  # without the space it may be a faulty row, such as one for order #12
                self.comments += 1
            elif len(cells) == 1 and not _is_number(cells[0]):
                self.footer.append((line, cells))
            else:
                raise self._ragged(line, cells)
        return kept

    def refuse_interruption(self) -> None:
        if self.footer:
            raise self._ragged(*self.footer[0])

    def finish(self) -> None:
        if self.comments:
            logger.info("%s: skipped %s lines of comment.", self.name, f"{self.comments:,}")
        if self.footer:
            logger.info("%s: skipped %s below the table.", self.name, quoted(_titles(self.footer), 3))

    def _ragged(self, line: int, cells: list[str]) -> InputError:
        hint = "a value that holds the separator needs quotes" if len(cells) > self.width else "is the line cut short?"
        return InputError(
            f"{self.name}, line {line:,}: {len(cells):,} cells where {self.width:,} were expected; {hint}"
        )


def without_filler(pieces: Iterable[Piece], header: Sequence[str], name: str) -> Iterator[Piece]:
    """Leaves out empty rows, repeats of the header and a closing row of totals."""
    skipped: Counter[str] = Counter()
    fillers = {"repeated header": header}
    if len(header) > 1:  # with one column, an empty cell is a missing value
        fillers["empty row"] = [""] * len(header)
    held = None
    for table, lines in pieces:
        for what, row in fillers.items():
            if (same := _rows_equal(table, row)).any():
                skipped[what] += int(same.sum())
                table, lines = table.filter(~same), lines[~same]
        if len(lines):
            if held:
                yield held
            held = table, lines
    if held:
        table, lines = held
        if len(lines) > 1 and np.flatnonzero(matches(table.column(0), _TOTAL)).tolist() == [len(lines) - 1]:
            skipped["closing row of totals"] += 1
            table, lines = table[:-1], lines[:-1]
        yield table, lines
    for what, count in skipped.items():
        logger.info("%s: skipped %s %s%s.", name, f"{count:,}", what, "s" * (count > 1))


def _rows_equal(table: pa.Table, row: Sequence[str]) -> NDArray[np.bool_]:
    same = np.ones(len(table), bool)
    for at, cell in enumerate(row):
        same &= flags(pc.equal(pc.utf8_trim(table.column(at), _PADDING), cell.strip(_PADDING)))
        if not same.any():
            break
    return same
