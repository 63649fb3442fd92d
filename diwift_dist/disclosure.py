"""The fewest rows that a published figure may describe, so that none gives one person's score or outcome.

A total less its other parts gives the part that was left out, so what is left out must reach that size too.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

MIN_GROUP_ROWS = 10


def withheld(sizes: ArrayLike) -> NDArray[np.bool_]:
    """The parts of a whole that get no figures: the small ones and, if their sum is small too, the next smallest."""
    sizes = np.asarray(sizes)
    hidden = sizes < MIN_GROUP_ROWS
    if 0 < sizes[hidden].sum() < MIN_GROUP_ROWS and not hidden.all():
        hidden[np.where(hidden, np.inf, sizes).argmin()] = True
    return hidden


def band_ends(reached: NDArray[np.int64], ends: ArrayLike) -> NDArray[np.int64]:
    """Cut an ordered run of rows into bands, joining a small band to the next, or to the last before it.

    reached: [places], the rows up to and including each place. ends: ascending places where a band should end.
    Returns the ends that stay, which finish with the last place; none if all the rows together are too few.
    """
    kept, before = [], 0
    for end in np.asarray(ends).tolist():
        if min(reached[end] - before, reached[-1] - reached[end]) >= MIN_GROUP_ROWS:
            kept.append(end)
            before = reached[end]
    return np.array([*kept, len(reached) - 1] if reached[-1] >= MIN_GROUP_ROWS else [], np.int64)


def even_bands(values: NDArray, most: int) -> list[NDArray[np.int64]]:
    """The places of the rows in up to `most` bands of about one size, from the lowest value up."""
    count = min(most, len(values) // MIN_GROUP_ROWS)
    return np.array_split(np.argsort(values, kind="stable"), count) if count else []
