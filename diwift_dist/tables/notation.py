"""How a column writes its values. Saved pickles name this module."""

from dataclasses import dataclass
from typing import Literal

Mark = Literal["decimal", "thousands"] | None


@dataclass(frozen=True)
class Notation:
    """What a cell alone cannot tell. Where a mark, the order or the zone is None, a cell that needs it is refused."""

    point: Mark = "decimal"  # in 1.234
    comma: Mark = None  # in 1,234
    first: Literal["day", "month"] | None = None  # in 01/02/2024
    format: str | None = None  # a strptime pattern, "duration", or a key of `config.data.EPOCHS`
    missing: tuple[str, ...] = ()  # codes for a missing value, beyond the usual ones
    years: tuple[int, int] = (1969, 2068)  # the first and the last that a two-digit year can mean
    zone: str | None = "UTC"  # of the times that name none; with `wall_clock`, the one that the others are put in
    wall_clock: bool = False  # whether dates are encoded as local times, and not in UTC
