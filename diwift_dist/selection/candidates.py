"""Choose among the pruned trees, on validation rows, to which none of them was fitted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from diwift_dist.estimates import Estimate, mean
from diwift_dist.model.tree import Tree
from diwift_dist.network.calibration import recentred_losses
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.features import Batch
from diwift_dist.network.plain_set import PlainSets
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.selection.objective import BUDGET_STANDARD_ERRORS, Objective
from diwift_dist.selection.pruning import Node, pareto_front
from diwift_dist.stability.prior import tolerates

PLAIN_STANDARD_ERRORS = 1.0  # by which a tree that was grown on the network must beat its set of columns
PRIOR_CHOICE_FACTOR = 8.0  # on that charge when candidates are compared; they grow under less, to find a real change
PRUNING_PRICE_FACTORS = (1.0, 2.5, 6.0)  # on the price; each gives a candidate
FIXED_PRICE_FACTOR = 0.2  # and this too for the fixed set, since weak columns are worth more than they seem alone
FULL_VALIDATION_RATIO = 0.15  # validation rows for each training row, from which they alone choose
LEAF_DOUBLING_PRICE = 0.0004  # relative


@dataclass(frozen=True)
class Candidate:
    """A pruned tree, with means over the validation rows in units of the loss.

    kind: how it was grown. score: its loss and the price of its cells. prior: what the stability prior adds.
    """

    kind: str
    tree: Tree
    score: Estimate
    prior: float


@dataclass(frozen=True)
class Judge:
    context: TrainingContext
    surrogate: Surrogate
    objective: Objective

    def allows(self, tree: Tree, fitted_elsewhere: bool = False) -> bool:
        """Whether it keeps the limits on validation rows, and with a margin on those and the training rows together.

        A tree that was fitted elsewhere has had its margin there. So it stays unless the validation rows clearly
        break a limit, or all the rows do.
        """
        allows, samples = self.objective.allows, (self.context.valid_sample, self.context.train_sample)
        masks = [tree.masks(rows.cells.cpu().numpy()) for rows in samples]
        weights = [rows.weights.cpu().numpy() for rows in samples]
        margins = np.array([0, BUDGET_STANDARD_ERRORS]) - fitted_elsewhere * BUDGET_STANDARD_ERRORS
        return allows(masks[0], weights[0], margins[0]) and allows(np.vstack(masks), np.hstack(weights), margins[1])

    def pruned(self, root: Node, prices: Iterable[float], fitted_elsewhere: bool = False) -> Iterator[Tree]:
        """The best subtree within the limits at each price, without repeats."""
        front, allows = (
            pareto_front(root, self.objective.within_cap),
            partial(self.allows, fitted_elsewhere=fitted_elsewhere),
        )
        count = front.affordable(allows)
        chosen = {front.best(price, count) for price in prices} if count else set()
        return filter(allows, map(front.tree, sorted(chosen)))

    def candidates(self, kind: str, root: Node) -> list[Candidate]:
        """Training rows flatter every column, so the tree is also pruned at higher prices than the one that counts."""
        objective, valid = self.objective, self.context.valid_sample
        cells, weights = valid.cells.cpu().numpy(), valid.weights.cpu().numpy()
        penalties, found = objective.prior_penalties(cells), []
        factors = PRUNING_PRICE_FACTORS if root.branches else (*PRUNING_PRICE_FACTORS, FIXED_PRICE_FACTOR)
        for tree in self.pruned(root, (objective.price * factor for factor in factors), kind == "previous"):
            prior = float(np.average((tree.masks(cells) * penalties).sum(1), weights=weights))
            found.append(Candidate(kind, tree, self._score(tree), prior))
        return found

    def plain_tree(self, plain: PlainSets) -> Tree:
        return next(self.pruned(plain.path, [self.objective.price]), Tree.leaf(self.objective.always))

    def or_plain(self, best: Candidate, plain: PlainSets) -> Candidate:
        """The additive model's set, unless the validation rows clearly prefer `best`: few of them err by chance."""
        objective, valid, tree = self.objective, self.context.valid_sample, self.plain_tree(plain)
        if best.kind == "previous":
            return best
        losses = recentred_losses(self.context.loss, plain.valid_outputs, valid).cpu().numpy()
        added = plain.shortfall(tree.needed) + objective.price * objective.cost(tree.needed)
        weights = valid.weights.cpu().numpy()
        lead = mean(losses + added, weights) - self._score_on(best.tree, valid)
        prior = float(np.average(objective.prior_penalties(valid.cells.cpu().numpy()) @ tree.needed, weights=weights))
        margin = PLAIN_STANDARD_ERRORS * lead.standard_error - PRIOR_CHOICE_FACTOR * (prior - best.prior)
        if lead.value > margin and best.tree.needed.any():  # whether to read nothing is for all the rows to say
            return best
        return Candidate("fixed", tree, mean(losses + added, weights), prior)

    def _score_on(self, tree: Tree, rows: Batch) -> Estimate:
        context, objective, masks = self.context, self.objective, tree.masks(rows.cells.cpu().numpy())
        outputs = self.surrogate(context.features.apply_mask(rows.inputs, context.features.tensor(masks)))
        losses = recentred_losses(context.loss, outputs, rows).cpu().numpy()
        return mean(losses + objective.price * objective.cost(masks), rows.weights.cpu().numpy())

    def _score(self, tree: Tree) -> Estimate:
        """Very few validation rows would choose by chance, so training rows then make up the share that they lack."""
        context, score_on = self.context, partial(self._score_on, tree)
        score = score_on(context.valid_sample)
        share = len(context.valid_sample) / len(context.train_sample) / FULL_VALIDATION_RATIO
        if share >= 1:
            return score
        return Estimate(share * score.value + (1 - share) * score_on(context.train_sample).value, share * score.errors)

    def prior_holds(self, candidates: list[Candidate]) -> bool:
        """Whether the previous tree is not clearly worse than the best candidate, beyond what alpha tolerates."""
        earlier = [one.score for one in candidates if one.kind == "previous"]
        if self.objective.prior is None or not earlier:
            return True
        rise = min(earlier, key=attrgetter("value")) - min((one.score for one in candidates), key=attrgetter("value"))
        return tolerates(self.objective.prior.alpha, rise, self.context.null_loss)

    def best(self, candidates: list[Candidate]) -> Candidate:
        """The least score, with each doubling of a tree's leaves charged a little: a simpler tree is steadier."""
        charge = LEAF_DOUBLING_PRICE * self.context.null_loss
        return min(
            candidates,
            key=lambda one: (
                one.score.value + PRIOR_CHOICE_FACTOR * one.prior + charge * np.log2(one.tree.is_leaf.sum())
            ),
        )
