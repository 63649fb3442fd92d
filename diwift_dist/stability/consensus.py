"""The consensus of bootstraps: one set of columns for all rows, chosen so that other rows would choose it too.

A vote among the bootstraps' selections would share their table's luck. So each column's gain is averaged over their
surrogates before anything is chosen, and near ties are broken by what that luck moves little or not at all: the
column's gain alone, and a fixed hurdle by its name, after Hamer and Dupont. Both are measured in standard errors, so
they fade as rows are added.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from diwift_dist.arrays import Float64s
from diwift_dist.config import Settings
from diwift_dist.estimates import Estimate
from diwift_dist.fit.method import objective_of
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.filters import WIDE_COLUMNS, spare_copies
from diwift_dist.seeds import derive_seed
from diwift_dist.selection.backward import cheapest_first
from diwift_dist.selection.objective import Objective
from diwift_dist.stability.bootstraps import BootstrapRun
from diwift_dist.stability.evidence import Alone, OutOfBag
from diwift_dist.stability.measure import per_row_stability
from diwift_dist.stability.prior import SelectorPrior, tolerates
from diwift_dist.tables.dataset import Dataset, per_exposure, probe_rows
from diwift_dist.tables.rows import Masks
from diwift_dist.tables.scorable import is_log

HIGHEST_HURDLE = 5.5  # at alpha 1, in standard errors; it grows with the root of alpha, and so its cost with alpha
HURDLE_SIGNAL_SHARE = 0.3  # of all the columns' gain in standard errors, if that is less, so that a weak table is read
ALONE_WEIGHT = 0.6  # at alpha 1, of a column's gain alone, beside its gain over those chosen
ALONE_LIMIT = 20.0  # in standard errors, towards which a gain alone is shrunk
NOVELTY_POWER = 0.4  # on the share of that gain which the chosen columns do not repeat
COPY_NOVELTY = 0.03  # taken off that share first, so that a near copy has none
AGREED_PHI = 0.8  # between bootstraps, from which their routes are kept whatever they gain

_LEAST_COST = 0.5  # in average columns, for which even a free one must pay; noise would be read otherwise


def bootstrap_prior(runs: Sequence[BootstrapRun], data: Dataset, settings: Settings) -> SelectorPrior:
    """The bootstraps' selections with their consensus, which binds unless they are clearly better or agree on routes.

    There is no consensus where most found a column that misleads, as their surrogates have leaned on it. Nor is there
    on a log, whose rows cannot say what a column would gain where it was not fetched.
    """
    own, alpha = SelectorPrior(data.encoder, tuple(run.model for run in runs)), settings.stability.alpha
    if is_log(data) or _most([run.misled for run in runs]):
        return own
    routed = _agree_on_routes(runs, data, settings.seed)
    data, settings = per_exposure(data, settings.reading_stakes())
    context = TrainingContext.of(data, runs[0].pretrained.features, settings.training)
    out_of_bag, alone = OutOfBag.of(runs, context), Alone.of(context, data.encoder)
    objective = objective_of(context, data.encoder, settings.selection)
    candidates = _candidates(runs, context, objective, alone)
    if settings.selection.price == "auto":
        objective = objective.for_signal(_signal(out_of_bag, alone, candidates))
    columns = steady_set(out_of_bag, alone, objective, candidates, hurdles(data.encoder.names), alpha)
    if not columns.any():
        return own
    binding = not routed and tolerates(alpha, _shortfall(columns, runs, out_of_bag, objective), objective.null_loss)
    return replace(own, consensus=columns, binding=binding)


def hurdles(names: Sequence[str]) -> Float64s:
    """[columns], evenly spread from 0 to 1. No seed moves them, or two fits would be biased differently."""
    return np.array([derive_seed(0, "bias", name) / 2**63 for name in names])


def steady_set(
    out_of_bag: OutOfBag, alone: Alone, objective: Objective, candidates: Masks, hurdles: Float64s, alpha: float
) -> Masks:
    """Forward selection by merit for the cost, within the limits, while the merit pays (1 + alpha) times the price.

    A gain g lies sqrt(g / chance) standard errors from zero, where `chance` is what one parameter gains by chance.
    A move's merit is its gain, with a share of its gain alone, after its hurdle is taken off on that scale. Weight
    decay makes a surrogate miss weak columns, so the gain is at least that in an additive model.
    """
    chosen, moves = objective.always, objective.moves(candidates & ~objective.always)
    chance, signal = max(out_of_bag.dispersion, 1e-6) / (2 * alone.rows), _signal(out_of_bag, alone, candidates)
    highest = math.sqrt(alpha) * min(HIGHEST_HURDLE * math.sqrt(chance), HURDLE_SIGNAL_SHARE * math.sqrt(signal))
    gains = alone.gains / (1 + alone.gains / (ALONE_LIMIT**2 * chance))
    novelty, added = alone.beside(chosen)

    def demerit(index: int) -> float:
        new = moves[index] & ~chosen
        if not new.any() or not objective.limits.allow_fixed(chosen | new):
            return 0.0
        gain = max(out_of_bag.loss(chosen) - out_of_bag.loss(chosen | new), added[new].max())
        gain += ALONE_WEIGHT * alpha * (gains * (novelty - COPY_NOVELTY).clip(min=0) ** NOVELTY_POWER)[new].max()
        merit = max(math.sqrt(gain) - highest * hurdles[new].mean(), 0) ** 2
        cost = float(objective.cost(chosen | new) - objective.cost(chosen))
        return -merit / cost if merit > (1 + alpha) * objective.price * max(cost, _LEAST_COST) else 0.0

    for index, found in cheapest_first(range(len(moves)), demerit):
        if found:
            chosen = chosen | moves[index]
            novelty, added = alone.beside(chosen)
    return chosen


def _signal(out_of_bag: OutOfBag, alone: Alone, columns: Masks) -> float:
    """What all these columns gain. On very few rows the surrogates learn less than an additive model."""
    return max(out_of_bag.loss(np.zeros_like(columns)) - out_of_bag.loss(columns), alone.together(columns))


def _candidates(runs: Sequence[BootstrapRun], context: TrainingContext, objective: Objective, alone: Alone) -> Masks:
    """All but spare copies; of a wide table, those that a bootstrap reads or that are among the best alone."""
    best = np.argsort(np.argsort(-alone.gains, kind="stable")) < WIDE_COLUMNS
    candidates = best | np.any([run.model.selector.needed for run in runs], 0)
    no_prior = np.zeros((1, len(candidates)), np.float32)
    spare = spare_copies(context, runs[0].pretrained.predictor, candidates, objective, no_prior)
    return objective.always | (candidates & ~spare)


def _shortfall(columns: Masks, runs: Sequence[BootstrapRun], out_of_bag: OutOfBag, objective: Objective) -> Estimate:
    """By how much the set's loss exceeds that of the bootstraps' own selectors, with the price that routes save.

    A surrogate favours the columns that were chosen with it. So it judges only what its own routes add to the columns
    that they mostly read, and the next bootstrap's surrogate judges those.
    """
    masks = [run.model.masks(rows.cells) for run, rows in zip(runs, out_of_bag.evaluators, strict=True)]
    usual, leads = [np.asarray(one.mean(0) > 0.5) for one in masks], []
    for index, (rows, own) in enumerate(zip(out_of_bag.evaluators, masks, strict=True)):
        losses = [rows.realised(rows.outputs(one)) for one in (columns, usual[index - 1], usual[index], own)]
        saved = objective.cost(np.stack([columns, np.logical_or.reduce(own)])).min() - objective.cost(own)
        leads.append(losses[0] - losses[1] + losses[2] - losses[3] + objective.price * saved.clip(min=0))
    return out_of_bag.mean(leads)


def _most(votes: Sequence[bool]) -> bool:
    return 2 * sum(votes) > len(votes)


def _agree_on_routes(runs: Sequence[BootstrapRun], data: Dataset, seed: int) -> bool:
    cells = probe_rows(data.valid, len(data.encoder.names), seed).cells
    masks = np.stack([run.model.masks(cells) for run in runs])
    return _most((masks != masks[:, :1]).any((1, 2)).tolist()) and per_row_stability(masks).value >= AGREED_PHI
