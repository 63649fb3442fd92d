"""What a model reads, shown on a sample of rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from diwift_dist.evaluation.descriptions import describe_group
from diwift_dist.tables.formatting import cell_texts
from diwift_dist.tables.rows import Masks, Rows

if TYPE_CHECKING:
    from diwift_dist.model import Model

COLUMN_SETS = 8
PICTURE_ROWS = 300
PICTURE_COLUMNS = 40
LISTED_ROWS = 300
LISTED_CELLS = 4000


def example_count(width: int) -> int:
    return int(np.clip(2_000_000 // max(width, 1), 1000, 20_000))


def reading_details(model: "Model", rows: Rows, positive: int) -> dict[str, Any]:
    """`rows` come in random order."""
    probabilities, masks = model.score(rows.cells)
    correct = model.decide(probabilities) == rows.labels
    listed = int(np.clip(LISTED_CELLS / max(masks.sum(axis=1).mean(), 1), 10, LISTED_ROWS))
    return {
        "examined_rows": len(rows),
        **_column_sets(model, rows, masks, correct, positive),
        "picture": _picture(model.encoder.names, masks),
        "sample": _listing(model, rows.take(np.argsort(rows.ids[:listed])), positive),
    }


def _column_sets(model: "Model", rows: Rows, masks: Masks, correct: NDArray, positive: int) -> dict[str, Any]:
    names = model.encoder.names
    packed = np.ascontiguousarray(np.packbits(masks, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()  # sorts far faster than rows of booleans
    _, first, group, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    routing = np.isin(names, model.routing_columns)
    sets = []
    for index in np.argsort(-sizes, kind="stable")[:COLUMN_SETS]:
        members, mask = group == index, masks[first[index]]
        # A routed selector's choice rests only on routing columns that it read.
        deciding = np.flatnonzero(routing & mask if model.objective == "routed" else routing).tolist()
        is_positive = rows.labels[members] == positive
        sets.append(
            {
                "columns": [names[column] for column in np.flatnonzero(mask)],
                "rows": int(sizes[index]),
                "share": float(members.mean()),
                "accuracy": float(correct[members].mean()),
                "positive_rate": float(is_positive.mean()) if len(model.encoder.classes) == 2 else None,
                "description": describe_group(model.encoder, rows.cells, deciding, members),
            }
        )
    return {"column_sets": sets, "column_set_count": len(sizes)}


def _picture(names: list[str], masks: Masks) -> dict[str, Any]:
    """Evenly spaced rows, once rows with like masks have been put together; one string of bits for each column."""
    shares = masks.mean(axis=0)
    columns = np.argsort(-shares, kind="stable")[:PICTURE_COLUMNS]
    shown = masks[:, columns]
    most_even_last = np.argsort(-np.abs(shares[columns] - 0.5), kind="stable")
    order = np.lexsort(~shown[:, most_even_last].T)
    chosen = order[np.linspace(0, len(order) - 1, min(len(order), PICTURE_ROWS)).round().astype(int)]
    return {names[column]: "".join(np.where(masks[chosen, column], "1", "0")) for column in columns}


def _listing(model: "Model", rows: Rows, positive: int) -> list[dict[str, Any]]:
    names, classes = model.encoder.names, [str(label) for label in model.encoder.classes.tolist()]
    explanation = model.explain(rows.cells)
    texts = [cell_texts(column, cells) for column, cells in zip(model.encoder.columns, rows.cells.T, strict=True)]
    decisions = model.decide(explanation.probabilities)
    binary = len(classes) == 2
    shares = explanation.shares * (-1 if binary and not positive else 1)
    return [
        {
            "row": int(rows.ids[row]),
            "label": classes[rows.labels[row]],
            "prediction": classes[decisions[row]],
            "probability": float(explanation.probabilities[row, positive if binary else decisions[row]]),
            "cells": [
                {"column": names[column], "value": texts[column][row], "share": float(shares[row, column])}
                for column in np.argsort(-np.abs(shares[row]), kind="stable")
                if explanation.masks[row, column]
            ],
        }
        for row in range(len(rows))
    ]
