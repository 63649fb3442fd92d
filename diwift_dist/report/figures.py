"""How the report writes a figure."""

from collections.abc import Sequence

from diwift_dist.amounts import amount, plain

UNDEFINED = "n/a"
MINUS = "\N{MINUS SIGN}"


def number(value: float | None, digits: int = 3) -> str:
    return UNDEFINED if value is None else f"{value:z,.{digits}f}".replace("-", MINUS)


def signed(value: float | None, digits: int = 3) -> str:
    return UNDEFINED if value is None else f"{value:+z,.{digits}f}".replace("-", MINUS)


def money(value: float | None) -> str:
    return UNDEFINED if value is None else amount(value).replace("-", MINUS)


def significant(value: object) -> str:
    if isinstance(value, float):
        return plain(value, 3).replace("-", MINUS)
    return UNDEFINED if value is None else str(value)


def percent(share: float | None, digits: int = 0) -> str:
    """Only an exact 0 or 1 reads as 0% or 100%."""
    if share is None:
        return UNDEFINED
    step = 10.0**-digits
    if 0 < 100 * share < step / 2 + 1e-12:
        return f"<{step:.{digits}f}%"
    if 100 - step / 2 - 1e-12 < 100 * share < 100 - 1e-9:
        return f">{100 - step:.{digits}f}%"
    return f"{100 * share:z.{digits}f}%"


def span(interval: Sequence[float] | None, digits: int = 3) -> str:
    return UNDEFINED if interval is None else f"{number(interval[0], digits)} to {number(interval[1], digits)}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"
