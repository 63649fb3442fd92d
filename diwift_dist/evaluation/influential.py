"""The columns whose training cells have the most influence on the validation loss."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from diwift_dist.evaluation.schema import Influential
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Rows

ENOUGH_CELLS = 1_000_000


def most_influential(encoder: Encoder, shards: Iterable[tuple[Rows, NDArray[np.float32]]]) -> Influential:
    """Reads shards only until it has enough cells. Positive influence raises the validation loss."""
    width, rows_seen = len(encoder.names), 0
    total, magnitude = np.zeros(width), np.zeros(width)
    for rows, influence in shards:
        total += influence.sum(axis=0, dtype=np.float64)
        magnitude += np.abs(influence).sum(axis=0, dtype=np.float64)
        rows_seen += len(rows)
        if rows_seen * width >= ENOUGH_CELLS:
            break
    return {
        "rows": rows_seen,
        "columns": [
            {"column": encoder.names[at], "mean": total[at] / rows_seen, "magnitude": magnitude[at] / rows_seen}
            for at in np.argsort(-magnitude, kind="stable")
        ],
    }
