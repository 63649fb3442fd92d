"""How large a table may be, and how much of it one process holds."""

from diwift_dist.errors import InputError

MAX_COLUMNS = 50_000
MAX_CLASSES = 100
MAX_LEVELS = 20_000  # of a category, commonest first; the rest share one code
ONE_HOT_LEVELS = 255  # the commonest levels, which get a feature each
MAX_SEGMENTS = 50
MAX_TEXT_CHARACTERS = 100_000  # of one free text
MAX_LINE_CHARACTERS = 4_000_000
MAX_WORKBOOK_BYTES = 2 << 30  # unpacked
MAX_WORKBOOK_RATIO = 100  # of its unpacked size to its own; about 10 is usual

BLOCK_ROWS = 65_536
BLOCK_CELLS = 4_000_000
SAMPLE_ROWS = 200_000
SAMPLE_CELLS = 6_000_000


def refuse_many_columns(count: int, what: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(f"{what} has {count:,} columns; the limit is {MAX_COLUMNS:,}")


def block_rows(columns: int) -> int:
    """The rows in one shard, or in one piece of a table that is being read."""
    return max(256, min(BLOCK_ROWS, BLOCK_CELLS // max(columns, 1)))


def sample_rows(columns: int) -> int:
    """The training rows that the encoder is fitted on."""
    return max(256, min(SAMPLE_ROWS, SAMPLE_CELLS // max(columns, 1)))
