"""The kinds of column. Each is one subclass of `Column`, which infers, encodes, decodes and describes its cells.

A new kind is a module here, an import below, a name in `ColumnKind`, and a line in `inference` for when it applies.
"""

from diwift_dist.tables.kinds.category import CategoryColumn
from diwift_dist.tables.kinds.column import KINDS, Column, ColumnKind
from diwift_dist.tables.kinds.date import DateColumn
from diwift_dist.tables.kinds.free_text import TextColumn
from diwift_dist.tables.kinds.number import ExposureColumn, NumberColumn

__all__ = [
    "KINDS",
    "CategoryColumn",
    "Column",
    "ColumnKind",
    "DateColumn",
    "ExposureColumn",
    "NumberColumn",
    "TextColumn",
]
