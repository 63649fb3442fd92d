"""The profit policy: a small tree that buys a basket where it saves more in errors than it costs.

Backward induction says what holding a basket is worth, counting what may be bought after it. The tree follows that in
steps that can be printed. For each basket that a row holds, it may part the rows by their stake or by single cells.
Then it cuts a scorecard for the prediction so far into bands, and each band stops or buys.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.costs.limits import LIMIT_STANDARD_ERRORS, Limits
from diwift_dist.estimates import STANDARD_ERRORS, Estimate
from diwift_dist.model.tree import ScorecardSplit, Split, Tree
from diwift_dist.selection.candidates import PRIOR_CHOICE_FACTOR
from diwift_dist.selection.pruning import Node, pareto_front
from diwift_dist.selection.purchases import Baskets
from diwift_dist.selection.splitting import Conditions, fit_points
from diwift_dist.tables.rows import Masks

MAX_PURCHASES = 3  # on one route, each of any number of vendors at once
NEXT_BASKETS = 6  # the most promising, among which a node's bands choose
SCORE_BINS = 24  # between which a band may end
STAKE_BINS = 4  # in the backward induction
ROWS_PER_BIN = 60  # the fewest, on average, in the backward induction
MIN_SAMPLES_LEAF = 25
MARGIN_CLIP = 2.5  # log-odds from the threshold, beyond which all rows are alike in being sure
SCORECARD_CONDITIONS = 20  # the most in one scorecard
SCORECARD_ROWS = 6000  # the most that it is fitted on
SCORECARD_MIN_GAIN = 0.001  # the share of the margin's variance that a condition must explain
SURE_ROW_WEIGHT = 0.1  # in that fit, of a row that the free columns settle; one at its threshold weighs 1 more
ROUTE_CHARGE = 0.0002  # what one more route must save, as a share of the cost of the better constant decision
SPLIT_STANDARD_ERRORS = 0.03  # and what a split must also save, of the sampling error of what its rows can gain
CELL_STANDARD_ERRORS = 0.3  # the same for a split on a cell other than the stake, of which there are many to try
CHARGE_FACTORS = (1.0, 2.0, 4.0, 8.0)  # on all three; each gives a candidate, since growing less beats pruning
SIMPLER_STANDARD_ERRORS = 1.0  # by which a simpler policy's realised profit must be ahead, for it to be chosen
PRICE_STEPS = 7  # in the search for the factor on the fees that keeps a limit on the mean cost

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Bands:
    """A scorecard, cut into bins. bins: [rows]. splits: for each bin but the last, the one that ends it."""

    bins: Indices
    splits: Sequence[Split]


@dataclass(frozen=True, eq=False)
class Market:
    """The baskets, with all that a policy may test in them.

    penalties: [rows, baskets], weighted and in money: what the stability prior adds where a row ends with each.
    """

    baskets: Baskets
    limits: Limits
    conditions: Conditions
    penalties: Float32s
    _bands: dict[int, Bands] = field(default_factory=dict)
    _grids: dict[int, Indices] = field(default_factory=dict)

    @property
    def weights(self) -> Float32s:
        return self.baskets.book.rows.weights

    @cached_property
    def losses(self) -> Float64s:
        """[rows, baskets]: the objective without the fees."""
        return self.baskets.expected + self.penalties

    @cached_property
    def follows(self) -> Masks:
        """[baskets, baskets]: whether a row that holds the first may end with the second, calling no vendor again."""
        columns, costs = self.baskets.columns, self.limits.costs
        called = costs.groups_read(columns & ~columns[0]) @ costs.members
        return ~(columns @ ~columns.T) & ~((called & ~columns) @ columns.T)

    @cached_property
    def tests_stake(self) -> Masks:
        """[conditions]."""
        return np.isin(self.conditions.column, [stake.at for stake in self.baskets.book.payoff.stakes])

    def usable(self, held: int) -> Indices:
        """The conditions on a basket's cells."""
        return np.flatnonzero(self.baskets.columns[held][self.conditions.column])

    def bands(self, held: int) -> Bands:
        """Of one scorecard for each basket, which stands for the distance from the row's threshold."""
        if held not in self._bands:
            self._bands[held] = self._fit_bands(held)
        return self._bands[held]

    def grid(self, held: int) -> Indices:
        """[rows]: codes for the rows that are alike in score, in stake and in any cell that decides what to buy."""
        if held not in self._grids:
            bins, scales = self.bands(held).bins, self.baskets.book.scales
            coarser = -(-SCORE_BINS * STAKE_BINS * ROWS_PER_BIN // len(bins))
            sizes = _cuts(scales, np.ones(len(scales)), STAKE_BINS).searchsorted(scales)
            self._grids[held] = (bins // min(coarser, SCORE_BINS // 6) * STAKE_BINS + sizes) * 2 + self._telling(held)
        return self._grids[held]

    def _telling(self, held: int) -> Masks | bool:
        """[rows]: the condition whose two sides most clearly want to end with different baskets, if there is one."""
        baskets, endings = self.baskets, self.follows[held]
        usable = self.usable(held)[~self.tests_stake[self.usable(held)]]
        if not len(usable):
            return False
        extra = self.losses[:, endings] - self.losses[:, [held]]
        extra += np.outer(self.weights, baskets.fees[endings] - baskets.fees[held])
        met, whole = self.conditions.met[:, usable], extra.sum(0)
        right = met.T.astype(np.float32) @ extra.astype(np.float32)
        gains = whole.min() - right.min(1) - (whole - right).min(1)
        return met[:, gains.argmax()] if gains.max() > STANDARD_ERRORS * np.linalg.norm(extra, axis=0).max() else False

    def _fit_bands(self, held: int) -> Bands:
        baskets, usable, first = self.baskets, self.usable(held), slice(SCORECARD_ROWS)
        met, points = self.conditions.met[:, usable].astype(np.float32), np.zeros(0, np.int64)
        if len(usable):
            free, own = baskets.book.margins(baskets.log_odds[:, [0, held]])[first].T.astype(np.float32)
            doubt, target = SURE_ROW_WEIGHT + 4 * expit(free) * expit(-free), own.clip(-MARGIN_CLIP, MARGIN_CLIP)
            points = fit_points(met[first], target, SCORECARD_CONDITIONS, doubt, SCORECARD_MIN_GAIN)
        used = np.flatnonzero(points)
        conditions = tuple(self.conditions.splits[at] for at in usable[used])
        if len(used) < 2:
            return Bands(met[:, used].sum(1).astype(np.intp), conditions)
        totals = met @ points.astype(np.float32)
        regrets = baskets.expected[:, held] - baskets.expected.min(1)  # bins are finer where buying matters
        cuts = _cuts(totals, 1 / len(totals) + regrets / (regrets.sum() or 1.0), SCORE_BINS)
        card = partial(ScorecardSplit, conditions, tuple(points[used].tolist()))
        return Bands(cuts.searchsorted(totals), [card(int(cut)) for cut in cuts])


def _cuts(values: NDArray, mass: Float64s, bins: int) -> NDArray:
    """The distinct values that end all but the last of so many bins of equal mass."""
    order = values.argsort(kind="stable")
    running = mass[order].cumsum()
    cuts = np.unique(values[order][running.searchsorted(np.arange(1, bins) * running[-1] / bins)])
    return cuts[cuts < values.max()]


def _sums(codes: Indices, count: int, values: NDArray) -> Float64s:
    """[count, options], from values [rows, options]."""
    return csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), (count, len(codes))) @ values


def _banded(sums: NDArray, charge: Float64s | float) -> Iterator[NDArray]:
    """Viterbi's recursion: for each bin of sums [bins, ..., options], the least total that ends there with each option.

    Each change of option from one bin to the next is charged.
    """
    totals = np.zeros_like(sums[0])
    for each in sums:
        totals = np.minimum(totals, totals.min(-1, keepdims=True) + charge) + each
        yield totals


def _best_bands(sums: Float64s, charge: float) -> tuple[float, list[int]]:
    """The least total, and each bin's option."""
    totals = list(_banded(sums, charge))
    options = [int(totals[-1].argmin())]
    for before in totals[-2::-1]:
        options.append(options[-1] if before[options[-1]] <= before.min() + charge else int(before.argmin()))
    return float(totals[-1].min()), options[::-1]


@dataclass(frozen=True, eq=False)
class ProfitGrower:
    """price: the factor on the fees, which is 1 unless a limit binds. caution: the factor on the charge for a split."""

    market: Market
    price: float
    caution: float
    max_depth: int
    _onward: dict[tuple[int, int], Float64s] = field(default_factory=dict)

    def root(self) -> Node:
        purchases = int(min(MAX_PURCHASES, self.market.limits.max_rounds))
        return self._grow(np.arange(len(self.market.weights)), 0, purchases, 0)

    def _stopping(self, held: int) -> Float64s:
        """[rows]: the objective, where this basket is a row's last."""
        market = self.market
        return market.losses[:, held] + self.price * market.baskets.fees[held] * market.weights

    def _options(self, held: int, purchases: int) -> tuple[Indices, Float64s]:
        """The basket itself and each that can follow it; and [rows, options], the objective from there on."""
        further = [int(at) for at in np.flatnonzero(self.market.follows[held]) if at != held and purchases]
        onward = (self._worth(at, purchases - 1) for at in further)
        return np.array([held, *further]), np.column_stack([self._stopping(held), *onward])

    def _worth(self, held: int, purchases: int) -> Float64s:
        """[rows]: the objective with this basket, if rows of like score and stake go on as is best for them."""
        if (held, purchases) not in self._onward:
            totals = self._options(held, purchases)[1]
            if totals.shape[1] > 1:
                grid = self.market.grid(held)
                totals = np.take_along_axis(totals, _sums(grid, grid.max() + 1, totals).argmin(1)[grid, None], 1)
            self._onward[held, purchases] = totals[:, 0]
        return self._onward[held, purchases]

    def _grow(self, rows: Indices, held: int, purchases: int, depth: int) -> Node:
        options, totals = self._options(held, purchases)
        if len(options) == 1 or depth >= self.max_depth or len(rows) < 2 * MIN_SAMPLES_LEAF:
            return leaf(self.market, rows, held)
        bands, extra = self.market.bands(held), totals[rows] - totals[rows, :1]
        bins = bands.bins[rows]
        sums = _sums(bins, len(bands.splits) + 1, extra)
        promise = sums.clip(max=0).sum(0) + extra.clip(max=0).sum(0) / len(sums)  # in some band, or else in some rows
        kept = np.r_[0, 1 + promise[1:].argsort(kind="stable")[:NEXT_BASKETS]]
        options, extra, sums = options[kept], extra[:, kept], sums[:, kept]

        charge = float(self._charge(extra[:, 1] @ extra[:, 1]))
        total, chosen = _best_bands(sums, charge)
        if parting := self._parting(rows, held, bins, extra, total):
            split, charge = parting
            right = split.goes_right(self.market.baskets.book.rows.cells, rows)
            left_side, right_side = (self._grow(rows[side], held, purchases, depth + 1) for side in (~right, right))
            return replace(
                leaf(self.market, rows, held), branches=[(split, left_side, right_side)], split_penalty=charge
            )

        def from_bin(first: int, depth: int) -> Node:
            """The band that starts at this bin, and those above it."""
            node, option = leaf(self.market, rows[bins >= first], held), int(options[chosen[first]])
            end = next((at for at in range(first, len(chosen)) if chosen[at] != chosen[first]), None)
            if end is None:
                return self._buying(node, rows[bins >= first], held, option, purchases, depth)
            if depth >= self.max_depth:
                return node
            band = rows[(bins >= first) & (bins < end)]
            low = self._buying(leaf(self.market, band, held), band, held, option, purchases, depth + 1)
            return replace(
                node, branches=[(bands.splits[end - 1], low, from_bin(end, depth + 1))], split_penalty=charge
            )

        return from_bin(0, depth)

    def _buying(self, node: Node, rows: Indices, held: int, bought: int, purchases: int, depth: int) -> Node:
        """The node, with the branches that it has once its rows have bought that basket."""
        if bought == held:
            return node
        after = self._grow(rows, bought, purchases - 1, depth)
        return replace(node, branches=after.branches, split_penalty=after.split_penalty)

    def _charge(self, variance: Float64s, standard_errors: float = SPLIT_STANDARD_ERRORS) -> Float64s:
        """What a split must save. variance: of the total that its rows gain by their most promising purchase."""
        least = ROUTE_CHARGE * self.market.baskets.book.constant_cost
        return self.caution * (least + standard_errors * np.sqrt(variance))

    def _parting(
        self, rows: Indices, held: int, bins: Indices, extra: Float64s, total: float
    ) -> tuple[Split, float] | None:
        """The condition after which each side, with bands of its own, does best, if that beats `total`.

        Each side's bands are charged by its own noise, which is small where the stakes are. The split gets the lesser.
        """
        market = self.market
        usable = market.usable(held)
        met = market.conditions.met[np.ix_(rows, usable)]
        counts = met.sum(0)
        large = np.minimum(counts, len(rows) - counts) >= MIN_SAMPLES_LEAF
        if not large.any():
            return None
        usable, met, present = usable[large], met[:, large].astype(np.float32), np.unique(bins)
        right = np.stack([met[bins == at].T @ extra[bins == at].astype(np.float32) for at in present])
        left = _sums(bins, present[-1] + 1, extra)[present, None] - right
        squares = extra[:, 1] ** 2
        by_side = self._charge(np.stack([squares @ (1 - met), squares @ met]))
        *_, last = _banded(np.stack([left, right], 1), by_side[..., None])
        for_cell = self._charge(squares.sum(), CELL_STANDARD_ERRORS)
        totals = last.min(-1).sum(0) + np.where(market.tests_stake[usable], by_side.min(0), for_cell)
        best = totals.argmin()
        return (market.conditions.splits[usable[best]], float(by_side[:, best].min())) if totals[best] < total else None


def leaf(market: Market, rows: Indices, held: int) -> Node:
    """A node whose rows may end with this basket, or with any that can follow it. Its costs are in money."""
    baskets, endings = market.baskets, market.follows[held]
    losses = market.losses[np.ix_(rows, endings)].sum(0)
    return Node(baskets.columns[endings], losses, market.weights[rows].sum() * baskets.fees[endings])


@dataclass(frozen=True)
class Policy:
    """kind: "bands", "fixed" or "previous". The rest are means over the rows, in money.

    expected, realised: its errors and fees. prior: what the stability prior adds.
    """

    kind: str
    tree: Tree
    expected: Estimate
    realised: Estimate
    prior: float

    @property
    def score(self) -> float:
        return self.expected.value + PRIOR_CHOICE_FACTOR * self.prior


@dataclass(frozen=True)
class PolicySearch:
    """valid: bool [rows], the validation rows, on which limits must hold too."""

    market: Market
    valid: Masks
    max_depth: int

    def best(self, previous: Tree | None = None) -> tuple[Policy, Estimate | None]:
        """The policy to use; and by how much an earlier tree trails it, unless that is the one.

        It is that of the least expected cost, unless a simpler one clearly earned more. Buying nothing, buying
        everything and the best fixed basket are always among those.
        """
        fixed, earlier = self.fixed(), [] if previous is None else self.previous(previous)
        fullest = max(fixed, key=lambda one: one.tree.needed.sum())
        candidates = [fixed[0], min(fixed, key=attrgetter("score")), fullest, *self.grown(), *earlier]
        if (best := min(candidates, key=attrgetter("score"))).kind == "previous":
            return best, None  # the finished models decide whether it is clearly worse

        def lead(other: Policy) -> float:
            gain = best.realised - other.realised
            prior = PRIOR_CHOICE_FACTOR * (best.prior - other.prior)
            return gain.value + prior - SIMPLER_STANDARD_ERRORS * gain.standard_error

        simpler = (one for one in candidates if len(one.tree.splits) <= len(best.tree.splits))
        best = max([best, *simpler], key=lead)
        return best, earlier[0].realised - best.realised if earlier and best.kind != "previous" else None

    def fixed(self) -> list[Policy]:
        """Buying nothing, and each basket that every row may buy."""
        columns = self.market.baskets.columns
        allowed = self.market.limits.allow_fixed(columns) | (np.arange(len(columns)) == 0)
        return [self._measured("fixed", Tree.leaf(each)) for each in columns[allowed]]

    def grown(self) -> list[Policy]:
        roots = (self._within_limits(caution) for caution in CHARGE_FACTORS)
        return [policy for root in roots for policy in self._pruned("bands", root)]

    def previous(self, tree: Tree) -> list[Policy]:
        """An earlier tree, whose every node's columns are among the baskets. Pruning may cut it short."""
        market, cells = self.market, self.market.baskets.book.rows.cells

        def following(at: int, rows: Indices, depth: int) -> Node:
            held = market.baskets.position(tree.surely_read[at])
            fee = market.weights[rows].sum() * market.baskets.fees[[held]]
            node = Node(market.baskets.columns[[held]], market.losses[rows, held].sum(keepdims=True), fee)
            if (split := tree.splits[at]) is not None and depth < self.max_depth:
                right = split.goes_right(cells, rows)
                left_child, right_child = tree.children[at].tolist()
                sides = following(left_child, rows[~right], depth + 1), following(right_child, rows[right], depth + 1)
                node.branches.append((split, *sides))
            return node

        return self._pruned("previous", following(0, np.arange(len(cells)), 0))

    def _allows(self, tree: Tree, margin: float = LIMIT_STANDARD_ERRORS) -> bool:
        limits, weights = self.market.limits, self.market.weights
        if not limits.any_set:
            return True
        masks, valid = tree.masks(self.market.baskets.book.rows.cells), self.valid
        on_valid = limits.allow_means(masks[valid], weights[valid], margin - LIMIT_STANDARD_ERRORS)
        return on_valid and limits.allow_means(masks, weights, margin)

    def _within_limits(self, caution: float) -> Node:
        """Grown at the fees or, if it then buys too much, at about the lowest multiple of them at which it does not."""
        low, high, price, roots = 1.0, np.inf, 1.0, {}
        for _ in range(PRICE_STEPS + 1):
            roots[price] = ProfitGrower(self.market, price, caution, self.max_depth).root()
            front = pareto_front(roots[price], self.market.limits)
            if self._allows(front.tree(front.best(price, len(front)))):
                high = price
            else:
                low = price
            if high == 1:
                break
            price = 4 * low if high == np.inf else (low * high) ** 0.5
        both = [roots[each] for each in {low, high} & set(roots)]
        return replace(both[0], branches=[branch for root in both for branch in root.branches])

    def _pruned(self, kind: str, root: Node) -> list[Policy]:
        """A tree that was fitted elsewhere has had its margin on the limits there."""
        front = pareto_front(root, self.market.limits)
        allows = partial(self._allows, margin=0.0 if kind == "previous" else LIMIT_STANDARD_ERRORS)
        count = front.affordable(allows)
        trees = [front.tree(front.best(1.0, count))] if count else []
        return [self._measured(kind, tree) for tree in trees if allows(tree)]

    def _measured(self, kind: str, tree: Tree) -> Policy:
        baskets, weights = self.market.baskets, self.market.weights
        rows = baskets.book.rows
        taken = np.arange(len(rows)), np.array([baskets.position(each) for each in tree.reads])[tree.leaves(rows.cells)]

        def total(errors: Float64s) -> Estimate:
            each = errors[taken] + weights * baskets.fees[taken[1]]
            return Estimate(float(each.sum()), each - weights * each.sum(), rows.clusters)

        prior = float(self.market.penalties[taken].sum())
        return Policy(kind, tree, total(baskets.expected), total(baskets.realised), prior)
