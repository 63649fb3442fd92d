"""Columns that selection need not look at: copies of others, and most columns of a wide table."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import permutations

import numpy as np
from torch import Tensor

from diwift_dist.arrays import Float32s
from diwift_dist.estimates import CLEAR_GAIN, STANDARD_ERRORS
from diwift_dist.network.calibration import paired_gain, recentred_losses
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.pretrain import pretrained_afresh
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.selection.objective import Objective
from diwift_dist.tables.rows import Cells, Masks

ROWS_PER_REPEATED_VALUE = 10  # columns with at least so many are copies if they divide the rows alike, in any order
WIDE_COLUMNS = 64  # a table with more is narrowed
WIDE_KEPT_SHARE = 0.25  # of its columns, each time

_MOST_PAIRED_FEATURES = 4000


def copy_groups(cells: Cells, kinds: Sequence[Hashable]) -> list[list[int]]:
    """Columns of one kind that order the rows alike or, if they have few values, divide them alike."""
    groups = defaultdict[tuple[Hashable, bytes], list[int]](list)
    for column, values in enumerate(cells.T):
        _, first_rows, ranks = np.unique(values, return_index=True, return_inverse=True)
        repeats = len(first_rows) * ROWS_PER_REPEATED_VALUE <= len(values)
        groups[kinds[column], (first_rows[ranks] if repeats else -1 - ranks).tobytes()].append(column)
    return [group for group in groups.values() if len(group) > 1]


def spare_copies(
    context: TrainingContext, predictor: Surrogate, shown: Masks, objective: Objective, prior: Float32s
) -> Masks:
    """bool [columns]: all but one of each group of copies that cost alike, and any that a cheaper copy can replace.

    One that is always read stays, or else a monotone one or one that the prior reads, or else the one with the fewest
    features. A level's number takes fewer rows to learn than its name, unless its order means nothing. So the copy
    with the most features stays instead if it is clearly the better on validation rows.

    prior: [training sample, columns], its penalties.
    """
    features, valid, cells = context.features, context.valid_sample, context.train_sample.cells.cpu().numpy()
    widths, costs = [span.stop - span.start for span in features.spans], objective.costs
    favour = -prior.mean(0)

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
        return wide if gain > max(STANDARD_ERRORS * error, CLEAR_GAIN * context.null_loss) else narrow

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


def _reliance(context: TrainingContext, predictor: Surrogate) -> Tensor:
    """To second order, how far the predictions move when a column's cells are replaced by their mean."""
    rows = context.train_sample
    trace = predictor.trace(rows.inputs)
    slope = predictor.input_gradient(predictor.vjp(trace, context.loss.hessian_root(trace.outputs)))
    return rows.weights @ context.features.column_sums(slope * (rows.inputs - rows.inputs.mean(0))).square()


def _interacting(context: TrainingContext, predictor: Surrogate) -> Tensor:
    """Columns in a pair whose product still explains the residuals. Among much noise, a network misses those."""
    rows, features = context.train_sample, context.features
    found = ~context.every_column
    if features.width > _MOST_PAIRED_FEATURES:
        return found
    centred = rows.inputs - rows.inputs.mean(0)
    squares = centred.square()
    for errors in (context.loss.gradient(predictor(rows.inputs), rows.labels) * rows.weights[:, None]).T[:8, :, None]:
        evidence = ((centred * errors).T @ centred).square() / ((squares * errors.square()).T @ squares + 1e-9)
        found[features.column[evidence.amax(1) > 4 * math.log(features.width) + 6]] = True
    return found


def narrow(
    context: TrainingContext, predictor: Surrogate, listed: Masks, protected: Masks, objective: Objective
) -> tuple[TrainingContext, Surrogate, Masks]:
    """The context and predictor on the columns that are left, and those columns.

    It repeats while the table is wide and fewer columns do better on validation rows, so weak columns that matter
    together stay. A column is judged for its cost, and the protected ones are never dropped.
    """
    features, columns = context.features, np.eye(len(listed), dtype=bool)
    kept, costs = listed & (objective.always | protected), objective.cost(columns)

    def valid_losses(of: TrainingContext, network: Surrogate) -> Tensor:
        return recentred_losses(of.loss, network(of.valid_sample.inputs), of.valid_sample)

    context, predictor = context.restricted(predictor, features.tensor(listed))
    while (count := int((listed & ~kept).sum())) > WIDE_COLUMNS:
        reliance = np.where(listed, _reliance(context, predictor).cpu().numpy(), -1)
        ranks = np.minimum(*(np.argsort(np.argsort(-worth, kind="stable")) for worth in (reliance, reliance / costs)))
        fewer = kept | _interacting(context, predictor).cpu().numpy() | (ranks < WIDE_KEPT_SHARE * count)
        if (fewer & ~kept).sum() > (1 + WIDE_KEPT_SHARE) / 2 * count:
            break
        smaller = context.restricted(predictor, features.tensor(fewer))[0]
        refitted = pretrained_afresh(smaller, features.tensor(fewer), seed=count)
        if context.valid_sample.mean(valid_losses(smaller, refitted) - valid_losses(context, predictor)) > 0:
            break
        context, predictor, listed = smaller, refitted, fewer
    return context, predictor, listed
