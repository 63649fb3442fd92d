"""A table of new rows, read under a model's schema."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.storage import Location
from diwift_dist.tables.conventions import Evidence, gather_evidence, merge_evidence, scoring_notations
from diwift_dist.tables.encoder import Encoded, Encoder, refuse_absent
from diwift_dist.tables.limits import block_rows
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.plan import find_column
from diwift_dist.tables.reader import Block, TableFile, open_table
from diwift_dist.tables.text import locate, quoted

logger = logging.getLogger(__name__)

_BLOCKS_A_SHARD = 4  # several are in flight at once


@dataclass(frozen=True)
class IncomingBlock:
    block: Block
    needed: list[str]
    data: DataSettings
    delimiter: str | None
    earlier: Evidence  # from the file's first block

    def notations(self, encoder: Encoder) -> dict[str, Notation]:
        columns = {column.name: column for column in encoder.columns if column.kind != "category"}
        found = merge_evidence([self.earlier, gather_evidence(self.block.table, columns.keys() & self.needed)])
        return scoring_notations(found, self.delimiter, self.data, columns)

    def encode(self, encoder: Encoder) -> Encoded:
        return encoder.encode(self.block.table, self.needed, self.notations(encoder))


class IncomingTable:
    """Only the needed columns and those to keep are read. Opening it checks that they are all there."""

    def __init__(
        self, path: str | Location, encoder: Encoder, needed: Collection[str], keep: Sequence[str], data: DataSettings
    ) -> None:
        self.encoder, self.needed, self.data = encoder, list(needed), data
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
        parsed = {column.name for column in self.encoder.columns if column.kind != "category"}.intersection(self.needed)
        rows = block_rows(_BLOCKS_A_SHARD * len(self.encoder.columns))
        for file, columns in zip(self.files, self._columns, strict=True):
            for notice in file.notices:
                logger.info("%s", notice)
            earlier = None
            for block in file.blocks(columns, rows):
                if earlier is None:
                    earlier = gather_evidence(block.table, parsed)
                    _announce(file, earlier)
                yield IncomingBlock(block, self.needed, self.data, file.delimiter, earlier)


def _announce(file: TableFile, found: Evidence) -> None:
    signs = {",": "decimal commas", "day": "dates with the day first", "month": "dates with the month first"}
    if shown := [what for sign, what in signs.items() if any(sign in own for own in found.values())]:
        logger.info("%s has %s.", file.location.name, " and ".join(shown))
