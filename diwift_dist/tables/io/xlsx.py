"""Excel workbooks."""

import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import time, timedelta
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from diwift_dist.errors import InputError
from diwift_dist.storage import Location
from diwift_dist.tables.io.layout import HEAD_RECORDS, Layout, Piece, Record, filled, known_among
from diwift_dist.tables.io.reader import EmptyFileError, Opening, TableFile, open_grid
from diwift_dist.tables.limits import MAX_LINE_CHARACTERS, MAX_WORKBOOK_BYTES, MAX_WORKBOOK_RATIO, block_rows
from diwift_dist.tables.text import quoted, spell

_NOT_CALCULATED = re.compile(rb"""(fullCalcOnLoad|forceFullCalc)=["'](1|true)|calc(Completed|OnSave)=["'](0|false)""")
_FORMULA = re.compile(rb"</(\w+:)?f>")
_REMEDY = "open the workbook in a spreadsheet program, recalculate it and save it"


def recognises(file: Opening) -> bool:
    return file.start.startswith(b"PK\x03\x04")


def open_file(file: Opening) -> TableFile:
    sheet, head = _read_head(file.location, file.data.sheet, file.known)
    return replace(open_grid(file, head, partial(_read_pieces, file.location, sheet)), unit="row")


def _load(location: Location, values: bool = True) -> Any:
    import openpyxl  # slow to import, and seldom needed

    content = io.BytesIO(location.read_bytes())
    parts = zipfile.ZipFile(content).infolist()
    if not any(part.filename.startswith("xl/") for part in parts):
        raise InputError(f"{location} is a zip archive, and not an xlsx workbook; unpack it, or save it as xlsx or CSV")
    size = sum(part.file_size for part in parts)
    if size > min(MAX_WORKBOOK_BYTES, (32 << 20) + MAX_WORKBOOK_RATIO * content.getbuffer().nbytes):
        raise InputError(
            f"{location} unpacks to {size >> 20:,} MB, which is over the limit for a workbook: "
            f"{MAX_WORKBOOK_BYTES >> 20:,} MB, or {MAX_WORKBOOK_RATIO} times its size. Save the table as CSV"
        )
    with warnings.catch_warnings(action="ignore"):
        workbook = openpyxl.load_workbook(content, read_only=True, data_only=values)
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # some programs record a wrong size
    return workbook


def _cells(values: Sequence[object]) -> list[str]:
    """Up to the last that holds a value: a cell that only has formatting may be 16,000 columns away."""
    end = max((at for at, value in enumerate(values, 1) if value is not None), default=0)
    return [spell(value) or "" for value in values[:end]]


def _read_head(location: Location, sheet: str | None, known: Collection[str]) -> tuple[str, list[Record]]:
    """The name of the sheet that holds the table, and its first records that are not blank."""
    workbook = _load(location)
    if sheet is not None and sheet not in workbook.sheetnames:
        raise InputError(f"{location} has no sheet {sheet!r}, only {quoted(workbook.sheetnames)}")
    heads = {}
    for page in workbook.worksheets:
        if page.title == sheet or (sheet is None and page.sheet_state == "visible"):
            records = enumerate(map(_cells, islice(page.values, 5 * HEAD_RECORDS)), 1)
            if head := list(islice((record for record in records if filled(record[1])), HEAD_RECORDS)):
                width = max(len(cells) for _, cells in head)
                heads[page.title] = [(line, cells + [""] * (width - len(cells))) for line, cells in head]
    if not heads:
        raise EmptyFileError(f"{location} is empty")
    # A sheet that describes the columns has their names too, but not in one row and not first.
    fit = {
        title: max((known_among(cells, known), len(head) > 1, filled(cells) > 1) for _, cells in head[:10])
        for title, head in heads.items()
    }
    best = [title for title in heads if fit[title] == max(fit.values())]
    if len(best) > 1:
        raise InputError(f"{location} has tables on the sheets {quoted(best)}; choose one with --sheet")
    return best[0], heads[best[0]]


def _read_pieces(location: Location, sheet: str, layout: Layout) -> Iterator[Piece]:
    records = _records(location, sheet, layout)
    while some := list(islice(records, block_rows(8 * layout.width))):
        columns = [pa.array(cells, pa.string()) for cells in zip(*(cells for _, cells in some), strict=True)]
        yield pa.table(columns, [str(at) for at in range(layout.width)]), np.array([line for line, _ in some])


def _records(location: Location, sheet: str, layout: Layout) -> Iterator[Record]:
    def rows(values: bool) -> Iterator[Any]:
        yield from enumerate(
            _load(location, values)[sheet].iter_rows(layout.first_line, max_col=layout.width), layout.first_line
        )

    formulas = rows(values=False)  # read only as far as the last row that is looked up
    stand_ins = _asks_for_calculation(location)
    zeros: dict[int, str | None] = {}  # by column, its first formula, for as long as all their results are 0
    for line, row in rows(values=True):
        if not filled(cells := [spell(cell.value) or "" for cell in row]):
            continue
        if sum(map(len, cells)) > MAX_LINE_CHARACTERS:
            raise InputError(f"{location}, row {line:,} is over the limit of {MAX_LINE_CHARACTERS:,} characters")
        gaps = [at for at, cell in enumerate(row) if cell.value is None and cell.data_type == "n"]
        if gaps or stand_ins:
            written = next(formula for at, formula in formulas if at == line)
            if unsaved := [written[at].coordinate for at in gaps if written[at].data_type == "f"]:
                raise InputError(f"{location}, cell {unsaved[0]}: a formula without a saved result; {_REMEDY}")
            for at in (at for at, cell in enumerate(written) if stand_ins and cell.data_type == "f"):
                zeros[at] = zeros.get(at, written[at].coordinate) if _is_zero(row[at].value) else None
        yield line, cells
    if first := next(filter(None, zeros.values()), None):
        raise InputError(
            f"{location}, cell {first}: a formula without a saved result. The workbook asks to be recalculated, and "
            f"every formula in that column holds 0; {_REMEDY}"
        )


def _is_zero(value: object) -> bool:
    """A cell that is formatted as a date or a duration shows its 0 as one."""
    return value in (0, "0", time(0), timedelta(0))


def _asks_for_calculation(location: Location) -> bool:
    """Whether the workbook has formulas and is marked as not calculated. Libraries then save 0 for each result.

    openpyxl reports the mark as set where it is absent, so it is looked up here.
    """
    archive = zipfile.ZipFile(io.BytesIO(location.read_bytes()))
    parts = archive.namelist()
    if not any(_NOT_CALCULATED.search(archive.read(name)) for name in parts if re.fullmatch(r"xl/workbook.*", name)):
        return False
    for name in (name for name in parts if name.startswith("xl/worksheets/")):
        with archive.open(name) as sheet:
            text = b""
            while piece := sheet.read(1 << 20):
                if _FORMULA.search(text := text[-16:] + piece):
                    return True
    return False
