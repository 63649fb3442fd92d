"""A table of new rows, read under a model's schema."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.storage import Location
from diwift_dist.tables.encoder import Encoded, Encoder, refuse_absent
from diwift_dist.tables.ingest.plan import find_column
from diwift_dist.tables.io.reader import Block, TableFile, open_table
from diwift_dist.tables.limits import block_rows
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.schema.conventions import Evidence, gather_evidence, merge_evidence, scoring_notations
from diwift_dist.tables.text import locate, quoted

logger = logging.getLogger(__name__)

_BLOCKS_A_SHARD = 4  # several are in flight at once


class Selecting(Protocol):
    """What reading a table needs to know of a model."""

    @property
    def encoder(self) -> Encoder: ...

    @property
    def needed_columns(self) -> list[str]: ...

    @property
    def routing_columns(self) -> list[str]: ...

    def masks(self, cells: Cells) -> Masks: ...


@dataclass(frozen=True)
class IncomingBlock:
    block: Block
    data: DataSettings
    delimiter: str | None
    earlier: tuple[Evidence, Evidence]  # from the file's first block: of the cells that were read, and of all

    def encode(self, model: Selecting) -> tuple[Encoded, tuple[Evidence, Evidence]]:
        """The cells, and the evidence that they were parsed by."""
        encoder, needed, table = model.encoder, model.needed_columns, self.block.table
        parsed = {
            at: column
            for at, column in enumerate(encoder.columns)
            if column.kind != "category" and column.name in needed
        }
        names = {column.name for column in parsed.values()}
        anywhere = merge_evidence([self.earlier[1], gather_evidence(table, names)])

        def encoded_given(read: Evidence) -> Encoded:
            notations = scoring_notations(read, anywhere, self.delimiter, self.data, parsed.values())
            return encoder.encode(table, needed, notations)

        encoded = encoded_given({})
        if not encoded.bad.any():
            return encoded, ({}, anywhere)
        masks = model.masks(encoded.cells)
        unrouted = (encoded.bad & masks)[:, np.isin(encoder.names, model.routing_columns)].any(axis=1)
        own = (
            gather_evidence(table.select([column.name]).filter(masks[:, at] & ~unrouted), names)
            for at, column in parsed.items()
        )
        read = merge_evidence([self.earlier[0], *own])
        return encoded_given(read), (read, anywhere)


class IncomingTable:
    """Only the needed columns and those to keep are read. Opening it checks that they are all there."""

    def __init__(self, path: str | Location, model: Selecting, keep: Sequence[str], data: DataSettings) -> None:
        self.model, self.needed, self.data, encoder = model, model.needed_columns, data, model.encoder
        # A model trained on a file without a header takes another such file, with or without the labels.
        usual = [encoder.header, [name for name in encoder.header if name != encoder.target]]
        expected = [*encoder.names, *encoder.set_aside, *keep, encoder.target or ""]
        self.files = open_table(path, data, [name for name in expected if name], usual)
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
        return columns or {"": 0}  # even a model that reads nothing gives a line for each row

    def __iter__(self) -> Iterator[IncomingBlock]:
        rows = block_rows(_BLOCKS_A_SHARD * len(self.model.encoder.columns))
        for file, columns in zip(self.files, self._columns, strict=True):
            for notice in file.notices:
                logger.info("%s", notice)
            earlier = None
            for block in file.blocks(columns, rows):
                if earlier is None:  # a short last block may hold no evidence of its own
                    _, earlier = IncomingBlock(block, self.data, file.delimiter, ({}, {})).encode(self.model)
                    _announce(file, earlier[0])
                yield IncomingBlock(block, self.data, file.delimiter, earlier)


def _announce(file: TableFile, found: Evidence) -> None:
    signs = {",": "decimal commas", "day": "dates with the day first", "month": "dates with the month first"}
    if shown := [what for sign, what in signs.items() if any(sign in own for own in found.values())]:
        logger.info("%s has %s.", file.location.name, " and ".join(shown))
