"""Which rows buy every cell, so that a later model can judge the vendors that this one does not use.

The choice is a hash of the row's key. So it needs no state, is the same in any process and under any model, and has
nothing to do with the row's cells. A larger share keeps the rows of a smaller one.
"""

import hashlib
from collections.abc import Iterable
from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.tables.log_columns import Unfetched, chances
from diwift_dist.tables.text import spell

_SALT = b"explore"  # or the explored rows would follow a split by a hash of the same id


def checked_share(explore: object) -> float:
    if isinstance(explore, bool) or not isinstance(explore, Real) or not 0 <= float(explore) <= 1:
        raise InputError(f"explore is the share of rows that buy every cell, from 0 to 1, and not {explore!r}")
    return float(explore)


def is_explored(key: object, share: float) -> bool:
    """A key counts as its text, so 7, 7.0 and "7" are one. A row without a key is never explored."""
    if not share or (text := _text(key)) is None:
        return False
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8, salt=_SALT).digest()) < share * 2**64


def explored_rows(keys: Iterable[object], share: float) -> NDArray[np.bool_]:
    return np.array([is_explored(key, share) for key in keys], bool)


def exploration_costs(model: Model, log: pd.DataFrame, usual_costs: Float64s) -> Float64s:
    """[rows]: what each row of a log bought beyond its decision, even if some of its calls to explore failed."""
    tried, fetched = chances(log) > 0, np.ones((len(log), len(model.encoder.names)), bool)
    if unfetched := Unfetched.of(log):
        tried, fetched = tried | explored_rows(log.index, model.review.explore), ~unfetched.masks(model.encoder.names)
    return (model.cost_model.cost(fetched) - usual_costs).clip(min=0) * tried


def _text(key: object) -> str | None:
    return "\x1f".join(_text(part) or "" for part in key) if isinstance(key, tuple | list) else spell(key)
