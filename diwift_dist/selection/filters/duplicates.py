"""Columns that only repeat each other, under other names for their values or in another unit."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import permutations

import numpy as np
from torch import Tensor

from diwift_dist import hyperparameters as hp
from diwift_dist.networks.predictor import Predictor
from diwift_dist.selection.objective import Objective
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.training.calibration import paired_gain, recentred_losses
from diwift_dist.training.context import TrainingContext


def copy_groups(cells: Cells, kinds: Sequence[Hashable]) -> list[list[int]]:
    """Columns of one kind that order the rows alike or, if they have few values, divide them alike."""
    groups = defaultdict[tuple[Hashable, bytes], list[int]](list)
    for column, values in enumerate(cells.T):
        _, first_rows, ranks = np.unique(values, return_index=True, return_inverse=True)
        repeats = len(first_rows) * hp.ROWS_PER_REPEATED_VALUE <= len(values)
        groups[kinds[column], (first_rows[ranks] if repeats else -1 - ranks).tobytes()].append(column)
    return [group for group in groups.values() if len(group) > 1]


def spare_copies(context: TrainingContext, predictor: Predictor, shown: Masks, objective: Objective) -> Masks:
    """bool [columns]: all but one of each group of copies that cost alike, and any that a cheaper copy can replace.

    One that is always read stays, or else a monotone one or one that the prior reads, or else the one with the fewest
    features. A level's number takes fewer rows to learn than its name, unless its order means nothing. So the copy
    with the most features stays instead if it is clearly the better on validation rows.
    """
    features, valid, cells = context.features, context.valid_sample, context.train_sample.cells.cpu().numpy()
    widths, costs = [span.stop - span.start for span in features.spans], objective.costs
    favour = -objective.prior_penalties(cells).mean(0)

    def losses_with_only(column: int, group: list[int]) -> Tensor:
        mask = shown.copy()
        mask[group] = np.array(group) == column
        return recentred_losses(
            context.loss, predictor(features.apply_mask(valid.inputs, features.tensor(mask))), valid
        )

    def preference(column: int) -> tuple[bool, bool, bool, float]:
        return objective.always[column], shown[column], not objective.routable[column], favour[column]

    def keeper(group: list[int]) -> int:
        preferred = [column for column in group if preference(column) == max(map(preference, group))]
        narrow, wide = min(preferred, key=widths.__getitem__), max(preferred, key=widths.__getitem__)
        if narrow == wide:
            return narrow
        gain, error = paired_gain(losses_with_only(narrow, group), losses_with_only(wide, group), valid)
        return wide if gain > max(hp.STANDARD_ERRORS * error, hp.CLEAR_GAIN * context.null_loss) else narrow

    spare = np.zeros_like(shown)
    for group in copy_groups(cells, list(zip(costs.column_cost, costs.group, strict=True))):
        spare[group] = np.array(group) != keeper(group)
    # The surrogate leans on both of two copies, so elimination alone would find either one worth its price.
    alone = costs.marginal(np.zeros_like(shown))
    for group in copy_groups(cells, widths) if np.ptp(costs.column_cost) else ():
        for dear, cheap in permutations(group, 2):
            shares_fee = costs.group[dear] == costs.group[cheap]
            most = costs.column_cost[cheap] if shares_fee else alone[cheap]
            spare[dear] |= shown[cheap] and objective.routable[dear] and most < costs.column_cost[dear]
    return spare
