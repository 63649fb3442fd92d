"""An earlier run: loading it, and what changed since."""

from itertools import compress
from typing import TypedDict

import numpy as np
import pandas as pd

from diwift_dist.config import Settings
from diwift_dist.model import Model
from diwift_dist.runs.model_format import load_model
from diwift_dist.selection.prior import masks_of
from diwift_dist.stability import summary
from diwift_dist.stability.measure import column_sets
from diwift_dist.stability.samples import probe_rows
from diwift_dist.storage import Location
from diwift_dist.tables.rows import RowSource


class ColumnChange(TypedDict):
    """The share of rows that read a column, under each model."""

    column: str
    before: float
    after: float


class Changes(summary.Agreement):
    """How a model's masks differ from the previous model's."""

    rows_changed: int
    columns_came: list[str]
    columns_went: list[str]
    columns: list[ColumnChange]


def load_previous(settings: Settings) -> Model | None:
    folder = settings.stability.previous
    return None if folder is None else load_model(Location.of(folder))


def compare_models(previous: Model, model: Model, rows: RowSource, seed: int) -> Changes:
    """How the explanations of held-out rows, coded by `model`'s encoder, differ between the two models."""
    names = list(dict.fromkeys([*model.encoder.names, *previous.encoder.names]))
    cells = probe_rows(rows, len(names), seed).cells
    frames = (
        pd.DataFrame(masks_of(previous, model.encoder, cells), columns=previous.encoder.names),
        pd.DataFrame(model.masks(cells), columns=model.encoder.names),
    )
    masks = np.stack([frame.reindex(columns=names, fill_value=False).to_numpy(bool) for frame in frames])
    before, after = column_sets(masks)
    return {
        **summary.agreement(masks, names, {*previous.routing_columns, *model.routing_columns}),
        "rows_changed": int((masks[0] != masks[1]).any(1).sum()),
        "columns_came": list(compress(names, after & ~before)),
        "columns_went": list(compress(names, before & ~after)),
        "columns": [
            {"column": name, "before": float(old), "after": float(new)}
            for name, old, new in zip(names, *masks.mean(1), strict=True)
            if old or new
        ],
    }
