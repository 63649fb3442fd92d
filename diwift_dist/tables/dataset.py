"""An encoded, split table."""

from dataclasses import dataclass, field
from typing import Any

from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import RowSource


@dataclass(frozen=True)
class Dataset:
    encoder: Encoder
    train: RowSource
    valid: RowSource
    test: RowSource | None
    key: str  # changes whenever the encoder or the rows do; stage keys build on it
    notices: tuple[str, ...] = ()
    segment_names: tuple[str, ...] = ()  # what the codes in `Rows.segments` stand for
    facts: dict[str, Any] = field(default_factory=dict)
