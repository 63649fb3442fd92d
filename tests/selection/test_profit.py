"""Buying policies, grown on a teacher that knows the true probabilities."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import expit, logit

from diwift_dist.costs.cost_model import NO_GROUP, CostModel
from diwift_dist.costs.limits import Limits
from diwift_dist.costs.payoff import ErrorCost, Payoff, Stake
from diwift_dist.model.calls import CallPlan
from diwift_dist.selection.profit import Market, PolicySearch
from diwift_dist.selection.purchases import Baskets, Book, in_full, offers
from diwift_dist.selection.splitting import Conditions
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.rows import Rows

ROWS = 3000
AMOUNT, SCORE, FIRST = 0, 1, 2  # two columns are free, and each from FIRST on is a vendor's
STAKE = Stake(AMOUNT, Column("amount", "number"))
PAYOFF = Payoff(1, ErrorCost(1.0, STAKE), ErrorCost(1.0, STAKE))


@dataclass
class Case:
    """`log_odds` takes the cells of the score and the vendors. A hidden cell is averaged over."""

    log_odds: object
    fees: tuple
    spread: float = 0.0

    def __post_init__(self):
        rng, width = np.random.default_rng(0), FIRST + len(self.fees)
        self.cells = np.c_[10 ** rng.uniform(-self.spread, self.spread, ROWS), rng.normal(size=(ROWS, width - 1))]
        self.cells = self.cells.astype(np.float32)
        self.draws, self.asked = rng.normal(size=(8, 1, width)), 0
        self.draws = np.concatenate([self.draws, -self.draws])
        self.labels = (rng.random(ROWS) < expit(self.log_odds(self.cells.T[SCORE:]))).astype(np.int64)
        groups = np.r_[NO_GROUP, NO_GROUP, np.arange(len(self.fees))]
        self.costs = CostModel(np.zeros(width), groups, np.array(self.fees, float), tuple(map(str, groups[FIRST:])))

    def teacher(self, columns):
        self.asked += 1
        filled = np.where(columns, self.cells, self.draws).T[SCORE:]
        return logit(expit(self.log_odds(filled)).mean(1).clip(1e-6, 1 - 1e-6))

    def search(self, **limits):
        limits, every = Limits(self.costs, **{"max_routes": 24} | limits), np.ones(self.cells.shape[1], bool)
        rows = Rows(self.cells, self.labels, np.full(ROWS, 1 / ROWS, np.float32), np.arange(ROWS))
        held = in_full(~every, self.costs, every)
        book = Book(rows, np.ones(ROWS, bool), PAYOFF, self.teacher)
        baskets = Baskets.search(book, held, offers(held, self.costs, every), limits, every * 1.0)
        market = Market(baskets, limits, Conditions.of(self.cells, every, ~every), np.zeros(baskets.log_odds.shape))
        return PolicySearch(market, np.arange(ROWS) % 4 == 0, 16)

    def policy(self, **limits):
        return self.search(**limits).best()[0].tree

    def masks(self, **limits):
        return self.policy(**limits).masks(self.cells)


def added(cells):
    return 3 * cells[0] + 2 * cells[1] + 1.5 * cells[2]


def test_a_vendor_is_bought_in_a_band_round_the_threshold():
    case = Case(lambda cells: 3 * cells[0] + 2 * cells[1], (0.1,))
    bought, distance = case.masks()[:, FIRST], np.abs(case.cells[:, SCORE])
    assert bought[distance < 0.1].all()
    assert not bought[distance > 0.8].any()


def test_large_stakes_buy_more_than_small_ones():
    case = Case(added, (0.05, 0.1), spread=1)
    fifths = np.array_split(case.costs.cost(case.masks())[case.cells[:, AMOUNT].argsort()], 5)
    assert fifths[-1].mean() > 5 * fifths[0].mean()


@pytest.mark.parametrize(("fees", "bought"), [((5, 5), False), ((1e-7, 1e-7), True)])
def test_at_extreme_fees_rows_in_doubt_buy_nothing_or_everything(fees, bought):
    case = Case(added, fees)
    assert (case.masks()[np.abs(case.cells[:, SCORE]) < 1, FIRST:] == bought).all()


def test_a_vendor_that_adds_nothing_is_never_bought():
    assert Case(lambda cells: 3 * cells[0] + 2 * cells[1], (0.01, 0.01)).policy().needed.tolist() == [1, 1, 1, 0]


def test_a_vendor_is_bought_for_what_it_allows_later():
    """The first changes no decision. It only tells where the second does, which is too dear for all rows."""
    case = Case(lambda cells: 8 * cells[2] * (cells[1] > 0.5), (0.01, 0.25))
    masks, telling = case.masks(), case.cells[:, FIRST]
    assert masks[:, FIRST].mean() > 0.95
    assert masks[telling > 0.8, FIRST + 1].mean() > 0.95
    assert masks[telling < 0.3, FIRST + 1].mean() < 0.05
    assert not case.masks(max_rounds=1)[:, FIRST:].any()


def test_a_free_cell_sends_each_row_to_the_vendor_that_knows_it():
    case = Case(lambda cells: 6 * np.where(cells[0] > 0, cells[1], cells[2]), (0.1, 0.1))
    first = case.cells[:, SCORE] > 0
    assert (case.masks()[:, FIRST:] == np.c_[first, ~first]).mean() > 0.9


def test_every_limit_is_kept():
    case = Case(added, (0.02, 0.03), spread=1)
    free = case.policy()
    paid, rounds = case.costs.cost(free.masks(case.cells)), CallPlan(free, case.costs).rounds(case.cells)
    assert (free.is_leaf.sum() > 4, paid.mean() > 0.01, paid.max(), rounds.max()) == (True, True, 0.05, 2)
    assert 1 < case.policy(max_routes=4).is_leaf.sum() <= 4
    assert 0.003 < case.costs.cost(case.masks(max_cost=0.005)).mean() <= 0.005
    assert 0 < case.costs.cost(case.masks(cost_cap=0.025)).max() <= 0.025
    assert CallPlan(case.policy(max_rounds=1), case.costs).rounds(case.cells).max() == 1


def test_the_baskets_that_are_measured_grow_with_the_vendors_and_not_with_their_subsets():
    case = Case(lambda cells: cells.sum(0), (0.001,) * 12)
    baskets = case.search().market.baskets
    assert case.asked <= 5 * 12
    assert baskets.columns.all(1).any()


def test_an_offer_brings_the_cells_that_come_free_with_it():
    """The group has two cells that its fee covers, and one with a price of its own."""
    costs = CostModel(np.array([0, 0, 0, 1, 2.0]), np.array([NO_GROUP, 0, 0, 0, NO_GROUP]), np.array([5.0]), ("lab",))
    every = np.ones(5, bool)
    held = in_full(~every, costs, every)
    assert held.tolist() == [1, 0, 0, 0, 0]
    assert offers(held, costs, every).tolist() == [[0, 1, 1, 1, 0], [0, 1, 1, 0, 0], [0, 0, 0, 0, 1]]
