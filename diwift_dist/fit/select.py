"""The method's steps in order: from a surrogate to a frozen selector.

The surrogate is a network that predicts from any subset of a row's cells, so it can say what each cell is worth.
Column masks have fixed names: `allowed` may be read by some row, `opened` has been read on the way to a node,
`shown` is given to the surrogate, and `needed` is read at some leaf.

1. Work out each training cell's influence. Rule out copies, and most columns of a wide table.
2. Grow a backward tree, and adapt the surrogate to the columns that it reads.
3. Grow a forward tree and, where a limit binds, one under each of the backward tree's leaves. With the one fixed set
   of columns and a previous model's tree, these are the candidates.
4. Prune each to the price and the limits, and choose one on validation rows. Where rows are few, it must clearly beat
   the set that an additive model chooses.
5. If the settings ask for a neural body, train it from that tree.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from diwift_dist.config.method import SelectionSettings
from diwift_dist.influence.screen import Region
from diwift_dist.influence.solvers import InfluenceEstimator
from diwift_dist.influence.term import InfluenceTerm
from diwift_dist.network.additive import suits_additive
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.distillation import distill_to_gates
from diwift_dist.network.filters import narrow, spare_copies
from diwift_dist.network.mirror import Selector, TreeSelector
from diwift_dist.network.plain_set import PlainSets
from diwift_dist.network.pretrain import adapted
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.selection.candidates import Judge
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.search import TreeSearch
from diwift_dist.tables.rows import Masks

ADAPTATION_STEPS = 700


@dataclass(frozen=True)
class Selection:
    selector: Selector
    surrogate: Surrogate  # takes the features of `selector.needed`
    kind: str  # of the chosen candidate
    price: float  # of an average column, at which a fixed set keeps the limits, as a share of the null loss
    prior_held: bool  # False if a previous model's tree was not chosen, and is clearly worse than the best


def select(
    context: TrainingContext,
    settings: SelectionSettings,
    surrogate: Surrogate,
    allowed: Masks,
    objective: Objective,
    direction: Tensor | None,
    regions: Sequence[Region],
    estimator: InfluenceEstimator,
) -> Selection:
    """`allowed`, `direction` (influence's h) and `regions` come from `filters/shift_screen.py`."""
    h = settings.influence_weight * direction if direction is not None and settings.influence_weight else None
    influence = InfluenceTerm.of(context, surrogate, allowed, h, regions)
    allowed = objective.always | (allowed & ~spare_copies(context, surrogate, allowed, objective))
    plain, protected = None, influence.involved
    if not regions and suits_additive(context, surrogate):  # one set for all rows cannot route round a region
        plain = PlainSets.fit(context, objective, allowed)
        protected = protected | Judge(context, surrogate, objective).plain_tree(plain).needed
    context, surrogate, allowed = narrow(context, surrogate, allowed, protected, objective)

    search = TreeSearch.start(context, surrogate, objective, allowed, influence, settings.depth)
    draft = TreeSelector(search.backward_draft(), context.features.device)
    surrogate = adapted(context, surrogate, draft, context.steps(settings.steps, ADAPTATION_STEPS))

    judge = Judge(context, surrogate, objective)
    roots = search.roots(surrogate, draft.tree, forward=settings.body == "tree")
    candidates = [candidate for kind, root in roots.items() for candidate in judge.candidates(kind, root)]
    best = judge.best(candidates) if plain is None else judge.or_plain(judge.best(candidates), plain)

    tree = TreeSelector(best.tree, context.features.device)
    selector: Selector = tree
    if settings.body != "tree" and tree.routing.any():
        solver = None if h is None else estimator
        selector = distill_to_gates(context, settings, surrogate, tree, objective, search.price, solver)
    surrogate = context.restricted(surrogate, selector.needed)[1]
    kind = best.kind if best.kind == "previous" or best.tree.routing.any() else "fixed"
    prior_held = kind == "previous" or judge.prior_holds(candidates)
    return Selection(selector, surrogate, kind, search.price / context.null_loss, prior_held)
