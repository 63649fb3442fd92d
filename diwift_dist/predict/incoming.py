"""A table of new rows, read under a model's schema."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.storage import Location
from diwift_dist.tables.encoder import Encoded, Selecting, read_cells, refuse_absent
from diwift_dist.tables.ingest.fingerprint import Stamp
from diwift_dist.tables.ingest.plan import Span, find_column, spans_of
from diwift_dist.tables.io.files import open_table
from diwift_dist.tables.io.reader import Block, TableFile
from diwift_dist.tables.limits import block_rows
from diwift_dist.tables.log_columns import UNFETCHED, log_columns
from diwift_dist.tables.schema.conventions import Evidence
from diwift_dist.tables.text import locate, quoted

logger = logging.getLogger(__name__)

_BLOCKS_A_SHARD = 4
"""A block to score has this fraction of a shard's cells, because several are in flight at once."""
_BLOCKS_A_SPAN = 4
_MOST_BLOCKS_A_ROW_GROUP = 64
"""Each span decodes its row group from the start, so beyond this one reader is quicker."""


@dataclass(frozen=True)
class IncomingBlock:
    block: Block
    data: DataSettings
    earlier: Evidence  # of the cells that were read in the file's first block
    stamp = None  # it carries its rows

    def blocks(self, model: Selecting) -> Iterable["IncomingBlock"]:
        return [self]

    def encode(self, model: Selecting) -> Encoded:
        return read_cells(model, self.block.table, self.data, self.earlier)


@dataclass(frozen=True)
class IncomingSpan:
    """Rows that are yet to be read."""

    span: Span
    data: DataSettings
    earlier: Evidence | None  # None if the span is the whole file

    @property
    def stamp(self) -> Stamp:
        return self.span.stamp

    def blocks(self, model: Selecting) -> Iterable[IncomingBlock]:
        return _incoming(self.span.file, self.span.blocks(), model, self.data, self.earlier)


Incoming = IncomingBlock | IncomingSpan


class IncomingTable:
    """Only the needed columns and those to keep are read. Opening it checks that they are all there."""

    def __init__(self, path: str | Location, model: Selecting, keep: Sequence[str], data: DataSettings) -> None:
        self.model, self.needed, self.data, encoder = model, model.needed_columns, data, model.encoder
        # A model trained on a file without a header takes another such file, with or without the labels.
        usual = [encoder.header, [name for name in encoder.header if name != encoder.target]]
        expected = [*encoder.names, *encoder.set_aside, *keep, encoder.target or ""]
        self.files = open_table(path, data, [name for name in expected if name], usual)
        for name in {*data.formats, *data.missing} - {"*"}:
            if not locate([name], [*encoder.names, *encoder.set_aside, encoder.target or ""]):
                raise InputError(f"The model has no column {name!r} for --format or --missing")
        kept = list(dict.fromkeys(find_column(name, self.files[0], "--keep") for name in keep))
        # A kept column that is also needed goes by the model's spelling, so that it is read once.
        spellings = {at: name for name, at in locate(self.needed, kept).items()}
        self.keep = [spellings.get(at, name) for at, name in enumerate(kept)]
        self._columns = [self._find(file) for file in self.files]

    def _find(self, file: TableFile) -> dict[str, int]:
        try:
            columns = locate([*self.needed, *self.keep], file.names)
            refuse_absent(self.needed, columns, file.names)
        except InputError as error:
            raise InputError(f"{file.location}: {error}") from None
        if absent := [name for name in self.keep if name not in columns]:
            raise InputError(f"{file.location} has no column {quoted(absent)} for --keep")
        if UNFETCHED not in columns and (at := log_columns(file.names).get(UNFETCHED)) is not None:
            columns[UNFETCHED] = at
        return columns or {"": 0}  # even a model that reads nothing gives a line for each row

    def jobs(self, for_workers: bool = False) -> Iterator[Incoming]:
        """In order: blocks that this process has read or, for workers, spans of Parquet to read themselves."""
        rows = block_rows(_BLOCKS_A_SHARD * len(self.model.encoder.columns))
        for file, columns in zip(self.files, self._columns, strict=True):
            for notice in file.notices:
                logger.info("%s", notice)
            if not for_workers or not 0 < max(file.row_groups, default=0) <= _MOST_BLOCKS_A_ROW_GROUP * rows:
                yield from _incoming(file, file.blocks(columns, rows), self.model, self.data, None)
                continue
            spans, earlier = spans_of(file, columns, rows, _BLOCKS_A_SPAN // 2, _BLOCKS_A_SPAN), None
            if len(spans) > 1:
                earlier = next(_incoming(file, spans[0].blocks(), self.model, self.data, None)).earlier
            yield from (IncomingSpan(span, self.data, earlier) for span in spans)


def _incoming(
    file: TableFile, blocks: Iterable[Block], model: Selecting, data: DataSettings, earlier: Evidence | None
) -> Iterator[IncomingBlock]:
    """earlier: None if the blocks start with the file's first."""
    for block in blocks:
        if earlier is None:  # a short last block may hold no evidence of its own
            earlier = read_cells(model, block.table, data).evidence
            _announce(file, earlier)
        yield IncomingBlock(block, data, earlier)


def _announce(file: TableFile, found: Evidence) -> None:
    signs = {",": "decimal commas", "day": "dates with the day first", "month": "dates with the month first"}
    if shown := [what for sign, what in signs.items() if any(sign in own for own in found.values())]:
        logger.info("%s has %s.", file.location.name, " and ".join(shown))
