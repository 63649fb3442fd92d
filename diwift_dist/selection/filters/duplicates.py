"""Columns that only repeat each other, under other names for their values or in another unit."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from diwift_dist.networks.predictor import Predictor
from diwift_dist.training.calibration import paired_gain, recentred_losses
from diwift_dist.training.context import TrainingContext

_ROWS_PER_REPEATED_VALUE = 10
_CLEAR_GAIN = 0.02
"""As a share of the null loss. It is wide, so that retrains agree on which copy they read."""


def copy_groups(cells: Tensor) -> list[list[int]]:
    groups = defaultdict[bytes, list[int]](list)
    for column, values in enumerate(cells.cpu().numpy().T):
        _, first_rows, ranks = np.unique(values, return_index=True, return_inverse=True)
        repeats = len(first_rows) * _ROWS_PER_REPEATED_VALUE <= len(values)
        groups[(first_rows[ranks] if repeats else -1 - ranks).tobytes()].append(column)
    return [group for group in groups.values() if len(group) > 1]


def spare_copies(context: TrainingContext, predictor: Predictor, shown: Tensor, preference: Tensor) -> Tensor:
    """All but one of each group. Among the most preferred, the one with the fewest features stays.

    A level's number takes fewer rows to learn than its name, unless its order means nothing. So the copy with the
    most features stays instead if it is clearly the better on validation rows.
    """
    features, valid = context.features, context.valid_sample
    widths = [span.stop - span.start for span in features.spans]

    def losses_with_only(column: int, group: list[int]) -> Tensor:
        mask = shown.clone()
        mask[group] = False
        mask[column] = True
        return recentred_losses(context.loss, predictor(features.view(valid.inputs, mask)), valid)

    def keeper(group: list[int]) -> int:
        preferred = [column for column in group if preference[column] == preference[group].max()]
        narrow, wide = min(preferred, key=widths.__getitem__), max(preferred, key=widths.__getitem__)
        if narrow == wide:
            return narrow
        gain, error = paired_gain(losses_with_only(narrow, group), losses_with_only(wide, group), valid)
        return wide if gain > max(2 * error, _CLEAR_GAIN * context.null_loss) else narrow

    spare = torch.zeros_like(shown)
    for group in copy_groups(context.train_sample.cells):
        spare[group] = True
        spare[keeper(group)] = False
    return spare
