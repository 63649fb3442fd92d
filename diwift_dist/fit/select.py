"""The method's steps in order: from a surrogate to a frozen selector.

The surrogate is a network that predicts from any subset of a row's cells, so it can say what each cell is worth.
Column masks have fixed names: `allowed` may be read by some row, `opened` has been read on the way to a node,
`shown` is given to the surrogate, and `needed` is read at some leaf.

1. Work out each training cell's influence. Rule out copies, and most columns of a wide table.
2. Grow a backward tree, and adapt the surrogate to the columns that it reads.
3. Grow a forward tree and, where a limit binds, one under each of the backward tree's leaves. With the one fixed set
   of columns and a previous model's tree, these are the candidates.
4. Prune each to the price and the limits, and choose one on validation rows. Where rows are few, it must clearly beat
   the set that a cross-fitted teacher chooses, out of fold on all the rows.
5. On a large table, judge them on more rows, and widen the winner with the columns and rare routes that those show.
6. If the settings ask for a neural body, train it from that tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from diwift_dist.arrays import Float32s
from diwift_dist.boosting.teacher import BoostedTeacher
from diwift_dist.config.method import SelectionSettings
from diwift_dist.fit.large_selection import BEYOND_SAMPLE_ROWS, LargeSelection
from diwift_dist.fit.stage import RowsUsed
from diwift_dist.influence.screen import Region
from diwift_dist.influence.solvers import InfluenceEstimator
from diwift_dist.influence.term import InfluenceTerm
from diwift_dist.model.selectors import Selector
from diwift_dist.model.tree import Tree
from diwift_dist.network.additive import suits_additive
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.distillation import distill_to_gates
from diwift_dist.network.evaluator import NetworkEvaluator
from diwift_dist.network.filters import narrow, spare_copies
from diwift_dist.network.plain_set import plain_sets
from diwift_dist.network.pretrain import adapted
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.selection.candidates import Judge, previous_shortfall
from diwift_dist.selection.evaluator import Samples
from diwift_dist.selection.growth import Growth
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.search import TreeSearch
from diwift_dist.selection.settling import SETTLING_PRICE, SettlingTrees
from diwift_dist.stability.prior import StabilityPenalty, tolerates
from diwift_dist.tables.rows import Cells, Masks

GROWTH = Growth()
ADAPTATION_STEPS = 700


@dataclass(frozen=True)
class Selection:
    """A frozen selector, and how it was come by."""

    selector: Selector
    surrogate: Surrogate  # takes the features of `selector.needed`
    kind: str  # of the chosen candidate
    price: float  # of an average column, at which a fixed set keeps the limits, as a share of the null loss
    prior_held: bool  # False if a previous model's tree was not chosen, and is clearly worse than the best
    rows: RowsUsed


def select(
    context: TrainingContext,
    settings: SelectionSettings,
    surrogate: Surrogate,
    allowed: Masks,
    objective: Objective,
    stability: StabilityPenalty | None,
    direction: Tensor | None,
    regions: Sequence[Region],
    estimator: InfluenceEstimator,
    teacher: BoostedTeacher,
    rows_differ: bool,
) -> Selection:
    """`allowed`, `direction` (influence's h) and `regions` come from `influence/screen.py`."""
    growing = objective  # trees that grew for a weak signal's low price would be slow, and mostly noise
    if settings.price == "auto":
        objective = objective.for_signal(_explained(context, surrogate, allowed))
    if stability and stability.prior.binding and (consensus := stability.prior.consensus) is not None:
        tree = Tree.leaf(objective.always | (consensus & allowed))
        surrogate = adapted(context, surrogate, tree, context.steps(settings.steps, ADAPTATION_STEPS))
        surrogate = context.restricted(surrogate, context.features.tensor(tree.needed))[1]
        return Selection(tree, surrogate, "consensus", objective.price / objective.null_loss, True, RowsUsed())
    # A column that no row may buy would raise the price of all the others.
    allowed = allowed & objective.limits.within_reach(objective.always)
    h = settings.influence_weight * direction if direction is not None and settings.influence_weight else None
    influence = InfluenceTerm.of(context, surrogate, allowed, h, regions)
    prior = partial(_prior_penalties, stability, objective.null_loss)
    judge = _judge(context, surrogate, objective, stability)
    allowed = objective.always | (
        allowed & ~spare_copies(context, surrogate, allowed, objective, judge.train.penalties)
    )
    plain, protected = None, influence.involved | (judge.train.penalties < 0).any(0)
    if not regions and suits_additive(context, surrogate):  # one set for all rows cannot route round a region
        plain = plain_sets(context, surrogate, teacher, objective, allowed, prior, rows_differ)
    for tree in judge.plain_trees(plain) if plain else ():
        protected = protected | tree.needed
    context, surrogate, allowed = narrow(context, surrogate, allowed, protected, objective)

    judge, categorical = _judge(context, surrogate, objective, stability), context.features.fitted.categorical
    search = TreeSearch(
        GROWTH, growing, judge.train, allowed, categorical, settings.depth, influence.values, influence.involved
    )
    draft = search.backward_draft(judge)
    surrogate = adapted(context, surrogate, draft, context.steps(settings.steps, ADAPTATION_STEPS))

    judge = _judge(context, surrogate, objective, stability)
    previous = stability.prior.previous_tree(judge.train.cells, allowed, objective.routable) if stability else None
    roots = search.roots(judge.train, draft, settings.body == "tree", previous)
    candidates = [candidate for kind, root in roots.items() for candidate in judge.candidates(kind, root)]
    large, rows = None, RowsUsed(grow=len(judge.train), choose=len(judge.valid))
    if len(context.train) >= BEYOND_SAMPLE_ROWS and context.completed is None:  # a log's gaps would pass for segments
        large = LargeSelection(teacher.encoder, context, surrogate, judge, teacher.executor)
        candidates, rows["choose"] = large.contenders(candidates)
    best = judge.best(candidates) if plain is None else judge.or_plain(judge.best(candidates), plain)
    price = search.price if search.limited else objective.price
    if large:
        steadying = partial(_prior_penalties, stability, judge.prior_factor * objective.null_loss)
        asked = price if objective.limits.bounds_means else objective.price  # a cap makes no column dearer
        tree, rows["widen"] = large.widened(best.tree, asked, allowed & ~influence.involved, settings.depth, steadying)
        best = replace(best, tree=tree, kind="segments" if best.kind.startswith("fixed") else best.kind)

    selector: Selector = best.tree
    if settings.body != "tree" and best.tree.routing.any():
        solver = None if h is None else estimator
        selector = distill_to_gates(context, settings, surrogate, best.tree, objective, prior, search.price, solver)
    surrogate = context.restricted(surrogate, context.features.tensor(selector.needed))[1]
    kind = best.kind if best.kind == "previous" or best.tree.routing.any() else "fixed"
    rise = None if kind == "previous" else previous_shortfall(candidates)
    prior_held = stability is None or rise is None or tolerates(stability.alpha, rise, objective.null_loss)
    return Selection(selector, surrogate, kind, price / objective.null_loss, prior_held, rows)


def settling_trees(
    context: TrainingContext,
    settings: SelectionSettings,
    surrogate: Surrogate,
    allowed: Masks,
    objective: Objective,
    stability: StabilityPenalty | None,
    steps: int,
) -> SettlingTrees:
    """Under `agreement`: the context's labels are decisions, which the surrogate first learns in so many steps."""
    objective = replace(objective, price=SETTLING_PRICE * context.null_loss, null_loss=context.null_loss)
    train = _judge(context, surrogate, objective, stability).train
    search = TreeSearch(GROWTH, objective, train, allowed, context.features.fitted.categorical, settings.depth)
    draft = Tree.leaf(search.fixed.best_set(search.price))
    surrogate = adapted(context, surrogate, draft, steps)
    return SettlingTrees.grow(search, _judge(context, surrogate, objective, stability))


def _explained(context: TrainingContext, surrogate: Surrogate, allowed: Masks) -> float:
    """The mean loss that the surrogate removes on the training sample."""
    rows = context.train_sample
    shown = context.features.tensor(allowed)
    outputs = surrogate(
        context.features.apply_mask(rows.inputs, shown if rows.guessed is None else shown & ~rows.guessed)
    )
    return context.null_loss - rows.mean(context.loss.value(outputs, rows.labels))


def _prior_penalties(stability: StabilityPenalty | None, null_loss: float, cells: Cells) -> Float32s:
    """[rows, columns], in units of the loss: negative for the cells that the prior reads, and else positive."""
    return np.zeros_like(cells) if stability is None else null_loss * stability.penalties(cells)


def _judge(
    context: TrainingContext, surrogate: Surrogate, objective: Objective, stability: StabilityPenalty | None
) -> Judge:
    """The context's training and validation samples, with the surrogate as their teacher."""
    samples = context.train_sample, context.valid_sample
    evaluators = (NetworkEvaluator.of(surrogate, context.features, context.loss, rows) for rows in samples)
    train, valid = (Samples(one, _prior_penalties(stability, objective.null_loss, one.cells)) for one in evaluators)
    row_weights = samples[0].row_weights, samples[1].row_weights
    return Judge(train, valid, objective, row_weights, stability.choice_factor if stability else 1.0)
