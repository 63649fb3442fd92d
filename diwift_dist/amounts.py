"""Numbers as people write them, with no exponent: sums of money, and a table's own values."""

import math

import numpy as np

_SMALLEST, _LARGEST = 1e-12, 1e18  # beyond these, the zeros could not be counted


def amount(value: float) -> str:
    """A cost or a target's value: 1,450 or 1,450.50, and a small one to three digits, such as 0.0000125.

    Below 100, one more digit is kept where it makes the figure exact, so that a fee of 1.005 reads as it was given.
    """
    if not _SMALLEST <= abs(value) < _LARGEST:
        return f"{value:z.3g}"
    places = max(2 - math.floor(math.log10(abs(value))), 2)
    places += abs(value) < 100 and math.isclose(round(value, places + 1), value, rel_tol=1e-12)
    whole, _, fraction = f"{value:,.{places}f}".partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}" if int(fraction) else whole


def plain(value: float, digits: int) -> str:
    """To this many significant digits, or to the unit if it is longer. With no commas, since it may be a year."""
    if not _SMALLEST <= abs(value) < _LARGEST:
        return f"{value:z.{digits}g}"
    if abs(value) >= 10**digits:
        return f"{value:.0f}"
    return np.format_float_positional(float(value), digits, fractional=False, trim="-")
