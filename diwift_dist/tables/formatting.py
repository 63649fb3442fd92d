"""Encoded cells as the text that a person would recognise."""

import numpy as np
from numpy.typing import ArrayLike

from diwift_dist.amounts import plain
from diwift_dist.tables.encoder import Column, is_special
from diwift_dist.tables.schema.special_values import listed

MISSING = "(missing)"


def cell_texts(column: Column, cells: ArrayLike) -> list[str]:
    cells = np.asarray(cells, np.float32)
    values = np.asarray(column.decode(cells))
    if column.kind == "number":
        texts = [plain(value, 6) for value in values.tolist()]
        for at in np.flatnonzero(is_special(cells)).tolist():
            texts[at] = listed([values[at]])
    elif column.kind == "date":
        texts = [text.removesuffix("T00:00").replace("T", " ") for text in np.datetime_as_string(values, "m").tolist()]
    else:
        texts = values.tolist()
    return [MISSING if gap else text for text, gap in zip(texts, np.isnan(cells).tolist(), strict=True)]
