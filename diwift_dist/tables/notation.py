"""How a column writes its numbers and dates. Saved pickles name this module."""

from dataclasses import dataclass
from typing import Literal

Mark = Literal["decimal", "thousands"] | None


@dataclass(frozen=True)
class Notation:
    """How to read 1.234, 1,234 and 01/02/2024. None means that such a cell is refused."""

    point: Mark = "decimal"
    comma: Mark = None
    first: Literal["day", "month"] | None = None
