"""Choose among the pruned trees, on validation rows, to which none of them was fitted."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from diwift_dist.arrays import Float32s
from diwift_dist.costs.limits import LIMIT_STANDARD_ERRORS
from diwift_dist.estimates import STANDARD_ERRORS, Estimate, mean
from diwift_dist.model.tree import Tree
from diwift_dist.selection.evaluator import Samples
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.pruning import Node, pareto_front
from diwift_dist.tables.rows import Rows

SIMPLER_STANDARD_ERRORS = 1.0  # by which a tree must beat a fixed set, and either must beat the plain set
PRIOR_CHOICE_FACTOR = 8.0  # on a previous run when candidates are compared; they grow under less, to find a change
PRUNING_PRICE_FACTORS = (1.0, 2.5, 6.0)  # on the price; each gives a candidate
FIXED_PRICE_FACTOR = 0.2  # and this too for the fixed set, since weak columns are worth more than they seem alone
FULL_VALIDATION_RATIO = 0.15  # validation rows for each training row, from which they alone choose
LEAF_DOUBLING_PRICE = 0.0004  # relative; the charge for twice as many leaves


@dataclass(frozen=True)
class Candidate:
    """A pruned tree, with means over the validation rows in units of the loss.

    kind: how it was grown. score: its loss and the price of its cells. prior: what the stability prior adds.
    """

    kind: str
    tree: Tree
    score: Estimate
    prior: float

    @property
    def total(self) -> float:
        return self.score.value + self.prior


@dataclass(frozen=True)
class PlainSets:
    """Sets of columns for all rows, as a model that is plainer than the surrogate ranks them.

    paths: one for each ranking, from all the columns that are allowed down to those that are always read.
    held_out_losses: [rows], those of `rows` when that model is cross-fitted behind a tree's masks.
    """

    paths: Sequence[Node]
    rows: Rows
    held_out_losses: Callable[[Tree], Float32s]


@dataclass(frozen=True)
class Judge:
    """Prunes grown trees to the limits, and scores them. Its rows' weights have a mean of about one."""

    train: Samples
    valid: Samples
    objective: Objective
    row_weights: tuple[Float32s, Float32s] | None = None  # of `train` and `valid` in the limits, if not their own
    prior_factor: float = 1.0  # on the penalties of `valid`

    def allows(self, tree: Tree, fitted_elsewhere: bool = False) -> bool:
        """Whether it keeps the limits on validation rows, and with a margin on those and the training rows together.

        A tree that was fitted elsewhere has had its margin there. So it stays unless the validation rows clearly
        break a limit, or all the rows do.
        """
        allows, samples = self.objective.limits.allow_means, (self.valid, self.train)
        masks, weights = [tree.masks(rows.cells) for rows in samples], [rows.weights for rows in samples]
        weights = list(self.row_weights[::-1]) if self.row_weights else weights
        margins = np.array([0, LIMIT_STANDARD_ERRORS]) - fitted_elsewhere * LIMIT_STANDARD_ERRORS
        return allows(masks[0], weights[0], margins[0]) and allows(np.vstack(masks), np.hstack(weights), margins[1])

    def pruned(self, root: Node, prices: Iterable[float], fitted_elsewhere: bool = False) -> Iterator[Tree]:
        """The best subtree within the limits at each price, without repeats."""
        front = pareto_front(root, self.objective.limits)
        allows = partial(self.allows, fitted_elsewhere=fitted_elsewhere)
        count = front.affordable(allows)
        chosen = {front.best(price, count) for price in prices} if count else set()
        return filter(allows, map(front.tree, sorted(chosen)))

    def candidates(self, kind: str, root: Node) -> list[Candidate]:
        """Training rows flatter every column, so the tree is also pruned at higher prices than the one that counts."""
        factors = PRUNING_PRICE_FACTORS if root.branches else (*PRUNING_PRICE_FACTORS, FIXED_PRICE_FACTOR)
        trees = self.pruned(root, (self.objective.price * factor for factor in factors), kind == "previous")
        return [Candidate(kind, tree, self._score(tree), self._prior(tree)) for tree in trees]

    def best(self, candidates: list[Candidate]) -> Candidate:
        """The least score, with each doubling of a tree's leaves charged a little: a simpler tree is steadier.

        A new tree that routes must beat the best fixed set by more than its noise.
        """
        charge = LEAF_DOUBLING_PRICE * self.objective.null_loss

        def total(one: Candidate) -> float:
            return one.total + charge * np.log2(one.tree.is_leaf.sum())

        best = min(candidates, key=total)
        fixed = min((one for one in candidates if not one.tree.routing.any()), key=total, default=best)
        return best if best.kind == "previous" or _beats(best, fixed, SIMPLER_STANDARD_ERRORS) else fixed

    def plain_trees(self, plain: PlainSets) -> list[Tree]:
        """Each path's set that suits the price and the limits, without repeats."""
        nothing = Tree.leaf(self.objective.always)
        trees = (next(self.pruned(path, [self.objective.price]), nothing) for path in plain.paths)
        return list({tree.needed.tobytes(): tree for tree in trees}.values())

    def or_plain(self, best: Candidate, plain: PlainSets) -> Candidate:
        """The plain set that does best out of fold, unless `best` is clearly the better there.

        With no limit a route can save only its price, so it must be clearer still.
        """
        objective, rows = self.objective, plain.rows

        def cross_fitted(kind: str, tree: Tree) -> Candidate:
            scores = objective.scores(plain.held_out_losses(tree), tree.masks(rows.cells))
            return Candidate(kind, tree, mean(scores, rows.weights, rows.groups), self._prior(tree))

        trees, masks = self.plain_trees(plain), best.tree.masks(rows.cells)
        if best.kind == "previous" or all((tree.needed == masks).all() for tree in trees):
            return best
        simple = min((cross_fitted("fixed", tree) for tree in trees), key=attrgetter("total"))
        if (simple.tree.needed == masks).all():
            return best
        margin = SIMPLER_STANDARD_ERRORS if objective.limits.any_set else STANDARD_ERRORS
        return best if _beats(cross_fitted(best.kind, best.tree), simple, margin) else simple

    def _prior(self, tree: Tree) -> float:
        penalties = (tree.masks(self.valid.cells) * self.valid.penalties).sum(1)
        return self.prior_factor * float(np.average(penalties, weights=self.valid.weights))

    def _score_on(self, tree: Tree, rows: Samples) -> Estimate:
        masks = tree.masks(rows.cells)
        losses = rows.evaluator.realised(rows.evaluator.outputs(masks))
        return mean(self.objective.scores(losses, masks), rows.weights)

    def _score(self, tree: Tree) -> Estimate:
        """Very few validation rows would choose by chance, so training rows then make up the share that they lack."""
        score, share = self._score_on(tree, self.valid), len(self.valid) / len(self.train) / FULL_VALIDATION_RATIO
        if share >= 1:
            return score
        on_train = self._score_on(tree, self.train).value
        return Estimate(share * score.value + (1 - share) * on_train, share * score.errors)


def _beats(one: Candidate, simpler: Candidate, standard_errors: float) -> bool:
    lead = simpler.score - one.score
    return lead.exceeds(one.prior - simpler.prior, standard_errors)


def previous_shortfall(candidates: list[Candidate]) -> Estimate | None:
    """By how much the previous model's tree trails the best candidate, if it is among them."""
    earlier = [one.score for one in candidates if one.kind == "previous"]
    if not earlier:
        return None
    return min(earlier, key=attrgetter("value")) - min((one.score for one in candidates), key=attrgetter("value"))
