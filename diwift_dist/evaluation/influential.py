"""The training cells and columns with the most influence on the validation loss."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from diwift_dist.evaluation.schema import Influential, InfluentialCell
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.formatting import cell_texts
from diwift_dist.tables.rows import Rows

TOP_CELLS = 8
ENOUGH_CELLS = 1_000_000


def most_influential(encoder: Encoder, shards: Iterable[tuple[Rows, NDArray[np.float32]]]) -> Influential:
    """Reads shards only until it has enough cells. Positive influence raises the validation loss."""
    width, rows_seen = len(encoder.names), 0
    total, magnitude = np.zeros(width), np.zeros(width)
    cells: list[InfluentialCell] = []
    for rows, influence in shards:
        total += influence.sum(axis=0, dtype=np.float64)
        magnitude += np.abs(influence).sum(axis=0, dtype=np.float64)
        rows_seen += len(rows)
        order = np.argsort(influence, axis=None)
        for place in np.union1d(order[:TOP_CELLS], order[-TOP_CELLS:]).tolist():
            row, column = divmod(place, width)
            cells.append(
                {
                    "row": int(rows.ids[row]),
                    "column": encoder.names[column],
                    "value": cell_texts(encoder.columns[column], [rows.cells[row, column]])[0],
                    "label": str(encoder.classes[rows.labels[row]])
                    if rows.targets is None
                    else f"{rows.targets[row]:.10g}",
                    "influence": float(influence[row, column]),
                }
            )
        if rows_seen * width >= ENOUGH_CELLS:
            break
    cells.sort(key=lambda cell: -abs(cell["influence"]))
    return {
        "rows": rows_seen,
        "columns": [
            {"column": encoder.names[at], "mean": total[at] / rows_seen, "magnitude": magnitude[at] / rows_seen}
            for at in np.argsort(-magnitude, kind="stable")
        ],
        "raising": [cell for cell in cells if cell["influence"] > 0][:TOP_CELLS],
        "lowering": [cell for cell in cells if cell["influence"] < 0][:TOP_CELLS],
    }
