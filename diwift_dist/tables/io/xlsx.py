"""Excel workbooks."""

import io
import warnings
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from diwift_dist.errors import InputError
from diwift_dist.storage import Location
from diwift_dist.tables.io.layout import HEAD_RECORDS, Layout, Piece, Record, Rectangle, filled, known_among, piece_of
from diwift_dist.tables.limits import block_rows
from diwift_dist.tables.text import quoted, spell


def _load(location: Location, values: bool = True) -> Any:
    import openpyxl  # slow to import, and seldom needed

    content = io.BytesIO(location.read_bytes())
    try:
        with warnings.catch_warnings(action="ignore"):
            return openpyxl.load_workbook(content, read_only=True, data_only=values)
    except Exception as error:  # a damaged archive surfaces as almost any type
        raise InputError(f"{location} is not a readable xlsx workbook ({error}); if it is a zip, unpack it") from None


def _rows(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs record a wrong size
    return sheet.iter_rows()


def _cells(row: Any) -> list[str]:
    return [spell(cell.value) or "" for cell in row]


def read_head(location: Location, sheet: str | None, known: Collection[str]) -> tuple[str, list[Record]]:
    """The name of the sheet that holds the table, and its first records that are not blank."""
    workbook = _load(location)
    if sheet is not None and sheet not in workbook.sheetnames:
        raise InputError(f"{location} has no sheet {sheet!r}, only {quoted(workbook.sheetnames)}")
    heads = {}
    for page in workbook.worksheets:
        if page.title == sheet or (sheet is None and page.sheet_state == "visible"):
            records = enumerate(map(_cells, _rows(page)), 1)
            if head := list(islice((record for record in records if filled(record[1])), HEAD_RECORDS)):
                width = max(len(cells) for _, cells in head)
                heads[page.title] = [(line, cells + [""] * (width - len(cells))) for line, cells in head]
    if not heads:
        raise InputError(f"{location} is empty")
    # A sheet that describes the columns has their names too, but not in one row and not first.
    fit = {
        title: max((known_among(cells, known), len(head) > 1, filled(cells) > 1) for _, cells in head[:10])
        for title, head in heads.items()
    }
    best = [title for title in heads if fit[title] == max(fit.values())]
    if len(best) > 1:
        raise InputError(f"{location} has tables on the sheets {quoted(best)}; choose one with --sheet")
    return best[0], heads[best[0]]


def read_pieces(location: Location, sheet: str, layout: Layout) -> Iterator[Piece]:
    rectangle = Rectangle(str(location), layout.width)
    records = _records(location, sheet, layout)
    while some := list(islice(records, block_rows(8 * layout.width))):
        yield piece_of(rectangle.fit(some), layout.width)


def _records(location: Location, sheet: str, layout: Layout) -> Iterator[Record]:
    rows = zip(_rows(_load(location)[sheet]), _rows(_load(location, values=False)[sheet]), strict=True)
    for line, (row, formulas) in islice(enumerate(rows, 1), layout.first_line - 1, None):
        for cell, formula in zip(row, formulas, strict=True):
            if cell.value is None and cell.data_type == "n" and formula.data_type == "f":
                raise InputError(
                    f"{location}, cell {formula.coordinate}: a formula without a saved result; "
                    "open the workbook in a spreadsheet program and save it"
                )
        if filled(cells := _cells(row)):
            yield line, cells + [""] * (layout.width - len(cells))
