"""JSON Lines: one object a line. A nested object's keys become columns such as `address.city`."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from diwift_dist.errors import InputError
from diwift_dist.storage import Location
from diwift_dist.tables.io.layout import Piece
from diwift_dist.tables.io.reader import Opening, TableFile, open_text
from diwift_dist.tables.limits import MAX_COLUMNS, MAX_LINE_CHARACTERS, block_rows
from diwift_dist.tables.text import quoted

logger = logging.getLogger(__name__)

_START = re.compile(r'(?:\s*+(?://|#|```).*+)*+\s*+(\[\s*)?\{\s*["}]')
_CELLS_TO_FIND_NAMES = 2_000_000


def recognises(file: Opening) -> bool:
    with open_text(file.location, file.encoding) as text:
        return _START.match(text.read(4096)) is not None


def open_file(file: Opening) -> TableFile:
    names = _read_names(file.location, file.encoding)
    return TableFile(file.location, names, partial(_read_pieces, file.location, file.encoding, names))


def _flat(pairs: list[tuple[str, Any]]) -> dict[str, str | None]:
    record: dict[str, str | None] = {}
    for key, value in pairs:
        if key in record:
            raise ValueError(f"the key {key!r} comes twice")
        if isinstance(value, dict):
            record.update({f"{key}.{inner}": cell for inner, cell in value.items()})
        else:
            record[key] = value if value is None or isinstance(value, str) else json.dumps(value)
    return record


def _number(text: str) -> str:
    """As it was written, so that a long id keeps its digits. 1.234 could be a thousand and more; 1.2340 could not."""
    return text + "0" * (text[-4:-3] == "." and text[-3:].isdigit())


_DECODER = json.JSONDecoder(object_pairs_hook=_flat, parse_float=_number, parse_int=str, parse_constant=str)


def _records(location: Location, encoding: str) -> Iterator[tuple[int, dict[str, str | None]]]:
    with open_text(location, encoding) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(f"{location}, line {number:,} is over the limit of {MAX_LINE_CHARACTERS:,} characters")
            if not (line := line.strip().lstrip("\ufeff")):
                continue
            try:
                record = _DECODER.decode(line)
                if not isinstance(record, dict):
                    raise ValueError("it is not an object")
            except (ValueError, RecursionError) as error:
                cause = error.msg if isinstance(error, json.JSONDecodeError) else error
                raise InputError(f"{location}, line {number:,}: {cause}. JSON Lines needs one object a line") from None
            yield number, record


def _read_names(location: Location, encoding: str) -> list[str]:
    """Writers often leave out the keys of missing values, so one record is not enough."""
    names: dict[str, Any] = {}
    cells = 0
    for _, record in _records(location, encoding):
        names.update(record)
        cells += len(record)
        if cells > _CELLS_TO_FIND_NAMES or len(names) > MAX_COLUMNS:
            break
    return list(names)


def _read_pieces(location: Location, encoding: str, names: Sequence[str], positions: Sequence[int]) -> Iterator[Piece]:
    wanted = [names[position] for position in positions]
    records, seen = _records(location, encoding), set[str]()
    while some := list(islice(records, block_rows(8 * len(names)))):
        seen.update(*(record for _, record in some))
        columns = [pa.array([record.get(name) for _, record in some], pa.string()) for name in wanted]
        yield pa.table(columns, wanted), np.array([line for line, _ in some])
    if late := sorted(seen.difference(names)):
        logger.warning(
            "%s: %s first appear too far down to be read; put them in the first line.", location, quoted(late)
        )
