"""Encoded cells as the text that a person would recognise."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from diwift_dist.tables.encoder import Column

MISSING = "(missing)"


def cell_texts(column: Column, cells: ArrayLike) -> list[str]:
    return [_text(value) for value in np.asarray(column.decode(np.asarray(cells, np.float32)), object)]


def _text(value: object) -> str:
    if pd.isna(value):
        return MISSING
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:z.6g}"
    return str(value)
