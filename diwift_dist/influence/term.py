"""The objective's influence term: what training on a cell does to the validation loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.influence.cells import removal_influence
from diwift_dist.influence.screen import Region
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.tables.rows import Masks

REGION_PENALTY = 1.0  # relative; the least influence of a cell there


@dataclass(frozen=True)
class InfluenceTerm:
    """values: [training sample, columns], in units of the loss; positive where the cell raises the validation loss.

    involved: bool [columns], those that do harm in a region or that mark it. A tree needs both to read round it.
    """

    values: NDArray[np.float32]
    involved: Masks

    @classmethod
    def of(
        cls,
        context: TrainingContext,
        surrogate: Surrogate,
        allowed: Masks,
        h: Tensor | None = None,
        regions: Sequence[Region] = (),
    ) -> "InfluenceTerm":
        """Zero without an h. A first-order estimate falls short of real harm, so a region's cells get a floor."""
        features, rows = context.features, context.train_sample
        values, involved = np.zeros(rows.cells.shape, np.float32), np.zeros_like(allowed)
        if h is not None:
            shown = features.tensor(allowed)
            values = removal_influence(context.loss, surrogate, features, h, rows, shown).cpu().numpy()
        for region in regions:
            inside = region.holds(rows.cells.cpu().numpy())
            values[inside, region.column] = values[inside, region.column].clip(min=REGION_PENALTY * context.null_loss)
            involved[[region.column, *region.split.columns]] = True
        return cls(values, involved)
