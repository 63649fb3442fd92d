"""What the ingest does for a log: it blanks the cells that were not fetched, counts them, and says what it found."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from diwift_dist.errors import InputError
from diwift_dist.tables.dataset import LogFacts
from diwift_dist.tables.ingest.parts import Stored
from diwift_dist.tables.ingest.splits import TRAIN, UNUSED, Roles, Splits
from diwift_dist.tables.io.reader import Block
from diwift_dist.tables.log_columns import UNFETCHED, Unfetched, chances, without_unfetched
from diwift_dist.tables.rows import Masks
from diwift_dist.tables.text import locate, quoted

_FEWEST_FETCHED = 5  # training rows, with fewer of which a column counts as never fetched


@dataclass(frozen=True)
class Fetched:
    """A stored block in which nothing stands in a feature's unfetched cells, so that no pass can learn from it."""

    stored: Stored
    features: frozenset[str]

    def read(self, names: Collection[str] | None = None) -> Block:
        block = self.stored.read(names)
        if UNFETCHED not in block.table.column_names:
            return block
        try:
            return replace(block, table=without_unfetched(block.table, self.features))
        except InputError as error:
            raise InputError(f"{block.place(0)} or a later one: {error}") from None


@dataclass(frozen=True)
class LogCounts:
    """Of one part. unfetched, in_training: by the listed name, the usable rows and the training rows that lack it."""

    unfetched: Counter[str] = field(default_factory=Counter)
    in_training: Counter[str] = field(default_factory=Counter)
    explored: int = 0

    @classmethod
    def of(cls, block: Block, splits: Splits) -> "LogCounts":
        explored = int(np.count_nonzero(chances(block.table)[splits != UNUSED]))
        if (unfetched := Unfetched.of(block.table)) is None:
            return cls(explored=explored)

        def counted(rows: Masks) -> Counter[str]:
            counts = np.bincount(unfetched.index[rows], minlength=len(unfetched.lists)).tolist()
            found: Counter[str] = Counter()
            for names, count in zip(unfetched.lists, counts, strict=True):
                found.update(dict.fromkeys(names, count))
            return +found

        return cls(counted(splits != UNUSED), counted(splits == TRAIN), explored)


def log_facts(
    roles: Roles, parts: Sequence[LogCounts], rows: int, train_rows: int, notices: list[str]
) -> LogFacts | None:
    """None for a table in which every feature's cell was fetched."""
    unfetched, in_training = (
        sum((getattr(part, name) for part in parts), Counter[str]()) for name in ("unfetched", "in_training")
    )
    known = [*roles.features, *roles.set_aside]
    places = locate(unfetched, known)
    if unknown := [name for name in unfetched if name not in places]:
        notices.append(
            f"{UNFETCHED} lists {quoted(unknown)}, which the table lacks. If a column was renamed, rename it there "
            "too, or its empty cells count as missing."
        )
    names = {name: known[at] for name, at in places.items() if at < len(roles.features)}
    if not names:
        return None
    explored = sum(part.explored for part in parts)
    share = sum(unfetched[name] for name in names) / (rows * len(roles.features))
    notices.append(
        f"The table is a log: {share:.0%} of its cells were not fetched, and count as unknown rather than missing. "
        f"Of its {rows:,} rows, {explored:,} were explored."
    )
    return LogFacts(
        rows=rows,
        explored=explored,
        unfetched={own: unfetched[name] for name, own in names.items()},
        never_fetched=[own for name, own in names.items() if train_rows - in_training[name] < _FEWEST_FETCHED],
    )
