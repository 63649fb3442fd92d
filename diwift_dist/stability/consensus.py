"""The consensus of bootstraps: one set of columns for all rows, chosen so that other rows would choose it too.

A vote among the bootstraps' selections would share their table's luck. So each column's gain is averaged over their
surrogates before anything is chosen, and near ties are broken by what that luck moves little or not at all: the
column's worth alone, and a fixed bias by its name, after Hamer and Dupont.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from diwift_dist.arrays import Float64s
from diwift_dist.config import Settings
from diwift_dist.fit.method import objective_of
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.evaluator import NetworkEvaluator
from diwift_dist.network.features import Batch
from diwift_dist.network.filters import WIDE_COLUMNS
from diwift_dist.seeds import derive_seed
from diwift_dist.selection.backward import cheapest_first
from diwift_dist.selection.evaluator import Evaluator
from diwift_dist.selection.objective import Objective
from diwift_dist.stability.bootstraps import BootstrapRun
from diwift_dist.stability.measure import per_row_stability
from diwift_dist.stability.prior import PRIOR_TOLERANCE
from diwift_dist.tables.dataset import Dataset, out_of_bag_rows, per_exposure, probe_rows
from diwift_dist.tables.rows import BootstrapSource, Masks, MemorySource
from diwift_dist.tables.scorable import is_log

NAME_BIAS = 0.4  # at alpha 1, the most by which a name raises or lowers the logarithm of a column's merit
ALONE_SHARE = 0.4  # of that logarithm, which is the column's gain alone; the rest is its gain beside those chosen
PRICE_RISE = 1.5  # for each unit of alpha, as a share of the price: columns that barely earn it come and go
LABEL_SHARE = 0.5  # as in `Evaluator.with_label_share`
AGREED_PHI = 0.8  # between bootstraps, from which their routes are kept whatever they gain
EVIDENCE_ROWS = 3000  # the most out-of-bag rows, and validation rows, for each bootstrap

_LEAST_GAIN = 0.0005  # relative; added to a column's gain alone, since one may matter only beside others
_LEAST_COST = 0.5  # in average columns, for which even a free one must pay; noise would be read otherwise


def consensus(runs: Sequence[BootstrapRun], data: Dataset, settings: Settings) -> Masks | None:
    """bool [columns], or None where no one set will do, since most bootstraps found routes that matter.

    Nor will one where most found a column that misleads, as their surrogates have leaned on it. Nor on a log,
    whose rows cannot say what a column would gain where it was not fetched.
    """
    if is_log(data) or _most([run.misled for run in runs]) or _agree_on_routes(runs, data, settings.seed):
        return None
    data, settings = per_exposure(data, settings.reading_stakes())
    contexts = [TrainingContext.of(data, run.pretrained.features, settings.training) for run in runs]
    evidence = Evidence([_on_unseen_rows(*pair) for pair in zip(runs, contexts, strict=True)])
    objective, alpha = objective_of(contexts[0], data.encoder, settings.selection), settings.stability.alpha
    candidates = np.ones(len(data.encoder.names), bool)
    if len(candidates) > WIDE_COLUMNS:
        candidates = np.any([run.model.selector.needed for run in runs], 0)
    columns = steady_set(evidence, objective, candidates, name_biases(data.encoder.names), alpha)

    def lead(run: BootstrapRun, rows: Evaluator) -> float:
        """Of a bootstrap's own selector over that set, in the objective."""
        scores = [
            rows.weights @ (rows.realised(rows.outputs(masks)) + objective.price * objective.cost(masks))
            for masks in (columns, run.model.masks(rows.cells))
        ]
        return float((scores[0] - scores[1]) / rows.weights.sum())

    tolerated = alpha * PRIOR_TOLERANCE * objective.null_loss
    beaten = _most([lead(*pair) > tolerated for pair in zip(runs, evidence.evaluators, strict=True)])
    return None if beaten or not columns.any() else columns


def name_biases(names: Sequence[str]) -> Float64s:
    """[columns], evenly spread from -1 to 1. No seed moves them, or two fits would be biased differently."""
    return np.array([derive_seed(0, "bias", name) / 2**62 - 1 for name in names])


@dataclass(frozen=True)
class Evidence:
    """Several teachers, each with rows that it did not train on."""

    evaluators: Sequence[Evaluator]

    def loss(self, columns: Masks) -> float:
        """The mean over teachers and rows, where every row reads these columns."""
        return float(np.mean([one.loss(columns, recentred=True) / one.weights.sum() for one in self.evaluators]))


def steady_set(evidence: Evidence, objective: Objective, candidates: Masks, biases: Float64s, alpha: float) -> Masks:
    """Forward selection by merit for the cost, within the limits, for as long as the merit pays the raised price.

    A move's merit is a geometric mean of its gain now and its gain alone, times its bias. Its gain now must also be
    half the price, so that a copy of a chosen column has none.
    """
    chosen, moves = objective.always, objective.moves(candidates & ~objective.always)
    current, price = evidence.loss(chosen), objective.price * (1 + PRICE_RISE * alpha)
    alone = np.array([current - evidence.loss(chosen | move) for move in moves]).clip(min=0)
    share = ALONE_SHARE * min(alpha, 1)
    leaning = (alone + _LEAST_GAIN * objective.null_loss) ** share
    leaning *= np.exp(NAME_BIAS * alpha * (moves @ biases) / moves.sum(1))

    def demerit(index: int) -> float:
        more = chosen | moves[index]
        if (more == chosen).all() or not objective.limits.allow_fixed(more):
            return 0.0
        gain, cost = current - evidence.loss(more), float(objective.cost(more) - objective.cost(chosen))
        merit, least = max(gain, 0) ** (1 - share) * leaning[index], price * max(cost, _LEAST_COST)
        return -merit / cost if min(merit, 2 * gain) > least else 0.0

    for index, found in cheapest_first(range(len(moves)), demerit):
        if found:
            chosen = chosen | moves[index]
            current = evidence.loss(chosen)
    return chosen


def _most(votes: Sequence[bool]) -> bool:
    return 2 * sum(votes) > len(votes)


def _agree_on_routes(runs: Sequence[BootstrapRun], data: Dataset, seed: int) -> bool:
    cells = probe_rows(data.valid, len(data.encoder.names), seed).cells
    masks = np.stack([run.model.masks(cells) for run in runs])
    return _most((masks != masks[:, :1]).any((1, 2)).tolist()) and per_row_stability(masks).value >= AGREED_PHI


def _on_unseen_rows(run: BootstrapRun, context: TrainingContext) -> Evaluator:
    unseen = out_of_bag_rows(BootstrapSource(context.train, run.seed), context.features.column_count)
    unseen = unseen.take(unseen.weights > 0)
    sources = [context.valid, *[MemorySource(unseen, len(context.train.stratum_counts))] * bool(len(unseen))]
    rows = Batch.concatenate([context.sample(source, "evidence", EVIDENCE_ROWS) for source in sources])
    teacher = NetworkEvaluator.of(run.pretrained.predictor, context.features, context.loss, rows)
    return teacher.with_label_share(LABEL_SHARE)
