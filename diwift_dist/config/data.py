"""Which table to read, and how."""

from diwift_dist.config.section import Section


class DataSettings(Section):
    tables: tuple[str, ...] = ()
    target: str | None = None
    valid: str | None = None
    test: str | None = None
    split_column: str | None = None
    time_column: str | None = None
    group_column: str | None = None
    id_column: str | None = None
    """Split by a stable hash of this column, so that a row keeps its split as the table grows."""
    segment_column: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    header: bool = True
    names: tuple[str, ...] = ()
