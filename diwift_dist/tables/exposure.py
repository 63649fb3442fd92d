"""Rows with an exposure as training sees them: each is one mean exposure, and weighs as much as it was exposed.

For the Tweedie family that is the same likelihood as an offset, so no stage of a fit needs to know of exposures. With
its cell at one, nothing can be learned from the column, and a prediction stays in exact proportion to it.
"""

from dataclasses import dataclass, replace

from diwift_dist.config import Settings
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import DerivedSource, Rows


def as_rates(rows: Rows, encoder: Encoder) -> Rows:
    """Rows that have no exposure, or are rates already, stay as they are."""
    if (at := encoder.exposure) is None or rows.exposures is not None:
        return rows
    assert rows.targets is not None
    cells, exposures = rows.cells.copy(), rows.cells[:, at].copy()
    cells[:, at] = 1
    return replace(
        rows, cells=cells, weights=rows.weights * exposures, targets=rows.targets / exposures, exposures=exposures
    )


@dataclass(frozen=True)
class _Rates(DerivedSource):
    encoder: Encoder

    def shard(self, index: int) -> Rows:
        return as_rates(self.source.shard(index), self.encoder)


def per_exposure(data: Dataset, settings: Settings) -> tuple[Dataset, Settings]:
    """The table as rates, and the settings with the exposure among the columns that every row reads."""
    if (at := data.encoder.exposure) is None:
        return data, settings
    train, valid = _Rates(data.train, data.encoder), _Rates(data.valid, data.encoder)
    test = None if data.test is None else _Rates(data.test, data.encoder)
    always = tuple(dict.fromkeys((*settings.selection.always, data.encoder.names[at])))
    return replace(data, train=train, valid=valid, test=test), settings.updated({"selection.always": always})
