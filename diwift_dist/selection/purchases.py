"""What a row could buy, and what its decision would then cost: the table on which a profit policy is grown.

A *teacher* gives each row's log-odds from any set of columns, out of fold. An *offer* is what one purchase brings: a
vendor, or a priced cell. A *basket* is all the columns that a row holds after some purchases.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.costs.payoff import Payoff
from diwift_dist.tables.rows import Masks, Rows

LABEL_SHARE = 0.1  # of a row's expected outcome; the rest is the teacher's probability, which is far less noisy
DECISION_SOFTNESS = 0.3  # log-odds; a decision this near its threshold could fall either way in the final model
CALIBRATION_PRECISION = 10.0  # of a normal prior that leaves the teacher's log-odds as they are
MAX_OFFERS = 30  # that are measured one by one; the others come only with everything
WIDE_LEVELS = 3  # purchases up to which several orders of buying are followed
TRIES = 3  # the most promising offers that are measured as the next purchase
HOPELESS_SHARE = 0.1  # of its fee; an order ends where no offer saves this much over all rows

Teacher = Callable[[Masks], Float32s]
"""From bool [columns] to [rows]: the log-odds of the second class, by a model that did not train on the row."""


def in_full(columns: Masks, costs: CostModel, allowed: Masks) -> Masks:
    """[..., columns]: with every allowed cell that then costs nothing more."""
    return columns | (allowed & (costs.marginal(columns) == 0))


def offers(held: Masks, costs: CostModel, allowed: Masks) -> Masks:
    """[offers, columns]: each cell that `held` lacks, with all that comes free with it; and each group as a whole."""
    alone = np.flatnonzero(allowed & ~held)[:, None] == np.arange(len(held))
    found = in_full(np.concatenate([alone, costs.members & allowed]), costs, allowed) & ~held
    return np.unique(found[found.any(1)], axis=0)[::-1]


@dataclass(frozen=True)
class Book:
    """Rows with their stakes, and a teacher for them. Their weights add up to one.

    current: bool [rows], those whose labels speak for new rows. Where the rows shift, the training rows' do not.
    known: for a log, the teacher without the cells that were guessed. Only its answers say anything of the labels.
    """

    rows: Rows
    current: Masks
    payoff: Payoff
    teacher: Teacher
    known: Teacher | None = None

    @cached_property
    def at_risk(self) -> Float64s:
        return self.payoff.at_risk(self.rows.cells)

    @cached_property
    def constant_cost(self) -> float:
        """The mean cost of the better of the two decisions, if every row gets the same."""
        labels = self.rows.labels
        return float(np.bincount(labels, self.rows.weights * self.at_risk[np.arange(len(labels)), labels], 2).min())

    @cached_property
    def scales(self) -> Float64s:
        """[rows]: what a unit of log-odds is worth at the row's threshold."""
        return self.at_risk.prod(1) / self.at_risk.sum(1).clip(min=np.finfo(float).tiny)

    @cached_property
    def _thresholds(self) -> Float64s:
        return logit(self.payoff.thresholds(self.rows.cells).clip(1e-9, 1 - 1e-9))

    def log_odds(self, columns: Masks) -> Float64s:
        """[rows]: the teacher's, calibrated."""
        answers = self.teacher(columns)[:, None]
        return self.stacked(answers) if self.known is None else self.stacked(self.known(columns)[:, None], answers)

    def stacked(self, log_odds: NDArray, applied_to: NDArray | None = None) -> Float64s:
        """[rows], from [rows, models]: their logistic regression on the labels, drawn towards the last model."""
        rows = self.rows.take(self.current)
        weights = rows.weights * len(self.rows)
        centre = np.average(log_odds[:, -1], weights=expit(log_odds[:, -1]) * expit(-log_odds[:, -1]) + 1e-12)
        design = np.c_[np.ones(len(log_odds)), log_odds - centre]
        inputs, prior = design[self.current], np.r_[centre, np.zeros(log_odds.shape[1] - 1), 1.0]
        found, ridge = prior.copy(), CALIBRATION_PRECISION * np.eye(len(prior))
        for _ in range(8):
            chances = expit(inputs @ found)
            gradient = (weights * (chances - rows.labels)) @ inputs + ridge @ (found - prior)
            step = np.linalg.solve((inputs.T * (weights * chances * (1 - chances))) @ inputs + ridge, gradient)
            found -= step / max(np.abs(step).max(), 1.0)
        return (design if applied_to is None else np.c_[design[:, 0], applied_to - centre]) @ found

    def margins(self, log_odds: Float64s) -> Float64s:
        """By how much log-odds [rows, baskets] are above each row's threshold."""
        return log_odds - self._thresholds[:, None]

    def outcomes(self, chances: Float64s, label_share: float) -> Float64s:
        """[rows]: a probability of the second class, from the labels where they count and from `chances`."""
        return chances + label_share * self.current * (self.rows.labels - chances)

    def error_costs(self, log_odds: Float64s, outcomes: Float64s) -> Float64s:
        """[rows, baskets]: the weighted cost of the decisions that these log-odds lead to."""
        second = expit(self.margins(log_odds) / DECISION_SOFTNESS)
        if_first, if_second = (self.at_risk * np.c_[1 - outcomes, outcomes] * self.rows.weights[:, None]).T
        return second * if_first[:, None] + (1 - second) * if_second[:, None]


@dataclass(frozen=True)
class Baskets:
    """The sets of columns among which a policy chooses. The first is what every row holds, and is in all the others.

    columns: bool [baskets, columns]. fees: [baskets]. log_odds: [rows, baskets].
    """

    book: Book
    columns: Masks
    fees: Float64s
    log_odds: Float64s
    fullest: Float64s  # [rows]: the log-odds from every offer, whether or not a row may buy them all

    @classmethod
    def search(
        cls, book: Book, held: Masks, on_offer: Masks, limits: Limits, usage: NDArray, also: Iterable[Masks] = ()
    ) -> "Baskets":
        """Along a few orders of buying, so that their number grows with the offers and not with their subsets.

        usage: [columns], how much the teacher rests on each, which shortlists the offers. also: baskets to include.
        """
        everything = held | on_offer.any(0)
        fullest, measured = book.stacked((book.known or book.teacher)(everything)[:, None]), {}
        outcomes = book.outcomes(expit(fullest), LABEL_SHARE)

        def errors(basket: Masks) -> float:
            if (key := basket.tobytes()) not in measured:
                is_fullest = book.known is None and (basket == everything).all()
                measured[key] = basket, fullest if is_fullest else book.log_odds(basket)
            return float(book.error_costs(measured[key][1][:, None], outcomes).sum())

        errors(held)
        promise = (on_offer @ usage) / (limits.costs.cost(held | on_offer) - limits.costs.cost(held)).clip(min=1e-300)
        _follow_orders(errors, held, on_offer[np.sort(np.argsort(-promise, kind="stable")[:MAX_OFFERS])], limits)
        for basket in filter(limits.allow_row, (everything, *also)):
            errors(basket)
        columns, log_odds = map(np.stack, zip(*measured.values(), strict=True))
        return cls(book, columns, limits.costs.cost(columns), log_odds.T, fullest)

    @cached_property
    def chances(self) -> Float64s:
        """[rows]: the best estimate of the second class's probability. Offers that add only noise count for nothing."""
        return expit(self.book.stacked(np.c_[self.log_odds[:, 0], self.log_odds.mean(1), self.fullest]))

    @cached_property
    def expected(self) -> Float64s:
        """[rows, baskets]: the weighted cost of errors, on which policies grow."""
        return self.book.error_costs(self.log_odds, self.book.outcomes(self.chances, LABEL_SHARE))

    @cached_property
    def realised(self) -> Float64s:
        """The same against the labels, on which they are judged."""
        return self.book.error_costs(self.log_odds, self.book.outcomes(self.chances, 1.0))

    def position(self, columns: Masks) -> int:
        return int((self.columns == columns).all(1).argmax())


def _follow_orders(errors: Callable[[Masks], float], held: Masks, on_offer: Masks, limits: Limits) -> None:
    """Call `errors` on the baskets along orders by the saving for each unit of fee, and by the saving less the fee.

    Every offer is measured as the first purchase. After that, only those that last saved most for their fee are.
    """
    cost, ratios = limits.costs.cost, np.full(len(on_offer), np.inf)
    parents = [held]
    for level in range(len(on_offer)):
        steps = []
        for parent in parents:
            fees, before = cost(parent | on_offer) - cost(parent), errors(parent)
            open_offers = np.flatnonzero((fees > 0) & limits.allow_row(parent | on_offer))
            for at in open_offers[np.argsort(-ratios[open_offers], kind="stable")][: TRIES if level else None]:
                basket = parent | on_offer[at]
                after = errors(basket)
                ratios[at] = (before - after) / fees[at]
                steps.append((ratios[at], after + float(cost(basket)), basket))
        if not steps or (level >= WIDE_LEVELS and max(step[0] for step in steps) < HOPELESS_SHARE):
            return
        by_ratio, by_total = max(steps, key=lambda step: step[0]), sorted(steps, key=lambda step: step[1])
        chosen = [by_ratio, *by_total[: 2 if not level else 1 if level < WIDE_LEVELS else 0]]
        parents = list({basket.tobytes(): basket for _, _, basket in chosen}.values())
