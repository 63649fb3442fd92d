"""Which table to read, and how."""

from typing import Literal

from pydantic import ConfigDict

from diwift_dist.config.section import Section


class DataSettings(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # YAML reads a column named 15 as a number

    tables: tuple[str, ...] = ()
    target: str | None = None
    """Like every column here: a name, or else a number counted from 1, or "last"."""
    task: Literal["classification", "regression"] = "classification"
    valid: str | None = None
    test: str | None = None
    split_column: str | None = None
    time_column: str | None = None
    group_column: str | None = None
    id_column: str | None = None
    """Split by a stable hash of this column, so that a row keeps its split as the table grows."""
    segment_column: str | None = None
    weight_column: str | None = None
    """How much each row counts, in training and in every figure. A row of weight zero is left out."""
    audit_columns: tuple[str, ...] = ()
    """Columns that the model is never given, and that the report breaks its figures down by."""
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    header: bool = True
    names: tuple[str, ...] = ()
    """For files without a header: the columns' names, or the path of one file that lists them."""
    decimal: Literal[".", ","] | None = None
    date_order: Literal["day", "month"] | None = None
    encoding: str | None = None
    sheet: str | None = None
