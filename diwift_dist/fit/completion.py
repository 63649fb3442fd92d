"""Complete the samples of a log for selection, which must ask what any cell would be worth to any row.

Predictors train on a log as it is, with the unfetched cells hidden. That is sound, because the old routing saw only
cells that are in the row. But selection would then find an unfetched cell worth nothing, and could split on the gap.
So its samples alone are filled in, by chained hot-deck imputation, a block of columns at a time:

- Where the explored rows show beyond chance that a block would help the rows that lack it, such a row takes it from
  an explored one of the same label and a like prediction. A linear model then allows for their other differences.
- Any other block is filled without regard to the label, and marked as guessed. Its cells can replace others that they
  go with, and otherwise only mislead. A few explored rows are too noisy to overrule the old routing on less.

That keeps new routes within the old ones, so their edges would wear away with each generation. Where enough explored
rows can judge a route that strays, most guessed cells of a common column are therefore hidden, and do no harm.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri
from scipy.stats import chi2, rankdata

from diwift_dist.arrays import Float64s
from diwift_dist.costs.cost_model import CostModel
from diwift_dist.estimates import Estimate, mean
from diwift_dist.model.features import FeatureKind
from diwift_dist.network.context import TrainingContext
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.tables.encoder import Encoder, ordinary
from diwift_dist.tables.rows import (
    UNFETCHED_CELL,
    Cells,
    Masks,
    MemorySource,
    Rows,
    RowSource,
    is_unfetched,
    sample,
    scan,
)
from diwift_dist.tables.scorable import FEWEST_ROWS, would_lack

DONORS = 4000  # the most explored rows of each split that lend their cells
NEIGHBOURS = 8  # the donors nearest in prediction, of which a row takes one
ELIGIBLE = 0.2  # how likely a donor must have been to lack the block, had it not been explored
SWEEPS = 2  # over the blocks
EVIDENCE_LEVEL = 0.05  # the chance that any rarely fetched column which tells nothing is taken to tell something
RARE_FACTOR = 3  # a column is rarely fetched unless so many times more rows bought it than explored it
SPREAD_SHARE = 0.5  # of its gain where it is bought, which any other column must gain elsewhere to be bought there
SPREAD_STANDARD_ERRORS = 1.5  # by which it must exceed that
SHOWN_GUESSES = 5  # one row in so many keeps them, so that a vendor does not spread for no reason

_DONOR_SHARDS = 16
_TESTED_OUTPUTS = 4
_TESTED_KINDS = (FeatureKind.SMOOTH, FeatureKind.LEVEL, FeatureKind.MISSING, FeatureKind.SPECIAL)  # made without labels

Index = NDArray[np.intp]


def completed(
    context: TrainingContext, teacher: Surrogate, encoder: Encoder, costs: CostModel, columns: Masks
) -> TrainingContext:
    """The context, with the marked columns filled in throughout its two fixed samples."""
    train = sample(context.train, len(context.train_sample), context.seed("train sample"))
    valid = sample(context.valid, len(context.valid_sample), context.seed("valid sample"))
    rows = Rows.concatenate([train, valid])
    cells, guessed = complete(rows, context, teacher, encoder, costs, columns)
    rows, first, second = replace(rows, cells=cells), slice(len(train)), slice(len(train), None)
    batch, strata = context.features.batch(rows), len(context.train.stratum_counts)
    batch = replace(batch, guessed=context.features.tensor(guessed))
    assert rows.explored is not None
    if np.count_nonzero(rows.explored[second]) >= FEWEST_ROWS:
        harmless = guessed & ~_rare(~guessed[rows.explored == 0], ~guessed[rows.explored > 0])
        harmless[::SHOWN_GUESSES] = False
        batch = replace(batch, inputs=context.features.apply_mask(batch.inputs, context.features.tensor(~harmless)))
    return replace(
        context,
        fixed_samples=(batch.take(first), batch.take(second)),
        completed=(MemorySource(rows.take(first), strata), MemorySource(rows.take(second), strata)),
    )


def complete(
    rows: Rows, context: TrainingContext, teacher: Surrogate, encoder: Encoder, costs: CostModel, columns: Masks
) -> tuple[Cells, Masks]:
    """Some of the context's rows' cells with the marked columns filled in, and which of them are guessed."""
    parts = [rows, _explored(context.train), _explored(context.valid)]
    part = np.repeat(range(len(parts)), list(map(len, parts)))
    rng = np.random.default_rng(context.seed("completion"))
    table = _Table.of(context, teacher, Rows.concatenate(parts), ~encoder.categorical, rng)
    guessed = table.fill(columns, costs, np.flatnonzero(part > 0), np.flatnonzero(part == 2))
    return table.cells[: len(rows)], guessed[: len(rows)]


def _rare(routed: Masks, explored: Masks) -> Masks:
    """[columns], from the cells that the rows of each kind have."""
    return routed.sum(axis=0) < RARE_FACTOR * explored.sum(axis=0)


def _explored(source: RowSource) -> Rows:
    parts: list[Rows] = []
    for rows in scan(source):
        assert rows.explored is not None
        parts.append(rows.take((rows.explored > 0) & (rows.weights > 0)))
        if sum(map(len, parts)) >= DONORS or len(parts) == _DONOR_SHARDS:
            break
    return Rows.concatenate(parts).take(slice(DONORS))


@dataclass(frozen=True)
class _Table:
    """Rows whose `cells` are filled in place.

    gaps: [rows, columns], the cells that were not fetched. scores: the same shape, the normal score of each ordinary
    number and else zero. ranked: for each column of numbers, its fetched values in order.
    """

    context: TrainingContext
    teacher: Surrogate
    rows: Rows
    cells: Cells
    gaps: Masks
    scores: Float64s
    ranked: dict[int, Cells]
    rng: np.random.Generator

    @classmethod
    def of(
        cls, context: TrainingContext, teacher: Surrogate, rows: Rows, ordered: Masks, rng: np.random.Generator
    ) -> "_Table":
        scores, ranked = np.zeros(rows.cells.shape), {}
        for at in np.flatnonzero(ordered).tolist():
            if len(values := rows.cells[known := ~np.isnan(ordinary(rows.cells[:, at])), at]):
                scores[known, at], ranked[at] = ndtri((rankdata(values) - 0.5) / len(values)), np.sort(values)
        return cls(context, teacher, rows, rows.cells.copy(), is_unfetched(rows.cells), scores, ranked, rng)

    def fill(self, columns: Masks, costs: CostModel, explored: Index, held_out: Index) -> Masks:
        """Returns the cells that are guessed. held_out: the explored rows that the teacher did not train on."""
        assert self.rows.explored is not None
        columns = columns & self.gaps.any(axis=0) & ~self.gaps.all(axis=0)
        if not columns.any():
            return self.gaps
        likely = np.zeros(self.gaps.shape)
        likely[:, columns] = would_lack(self.rows, self.gaps[:, columns])
        unseen = self.gaps.copy()  # what each row lacks, or would have lacked had it not been explored
        unseen[explored] |= likely[explored] > 0.5
        fetched = ~self.gaps
        rare = columns & _rare(fetched[self.rows.explored == 0], fetched[explored])
        proven = self._proven(rare, costs, explored, held_out, unseen | rare)

        def donors(block: Index) -> Index:
            return explored[(likely[explored, block[0]] >= ELIGIBLE) & fetched[explored, block[0]]]

        common = self._blocks(columns & ~rare)
        vouched = [*self._blocks(proven), *(block for block in common if self._helps(block, donors(block), unseen))]
        known = np.zeros_like(columns)
        for sweep in range(1 + SWEEPS):  # the first only gives the others something to start from
            for block in (block for block in vouched if len(donors(block)) >= FEWEST_ROWS):
                self._draw(block, donors(block), unseen & ~known, labelled=sweep > 0)
                known[block] = True
        guessed = self.gaps & ~known
        for block in self._blocks(columns & ~known):
            having = donors(block) if len(donors(block)) >= FEWEST_ROWS else np.flatnonzero(fetched[:, block[0]])
            self._draw(block, having, unseen & ~known, labelled=False)
            known[block] = True
        return guessed

    def _blocks(self, columns: Masks) -> list[Index]:
        """The columns, in sets that the same rows lack; those that most rows have come first."""
        blocks: dict[bytes, list[int]] = {}
        for at in sorted(np.flatnonzero(columns).tolist(), key=lambda at: self.gaps[:, at].sum()):
            blocks.setdefault(self.gaps[:, at].tobytes(), []).append(at)
        return list(map(np.array, blocks.values()))

    def _outputs(self, rows: Index, hidden: Masks) -> tuple[Float64s, Float64s]:
        """[rows, n_outputs] twice: the teacher's outputs without the hidden cells, and their loss's gradient."""
        features, cells = self.context.features, np.where(hidden, UNFETCHED_CELL, self.cells[rows])
        batch = features.batch(replace(self.rows.take(rows), cells=cells))
        outputs = self.teacher(batch.inputs)
        gradient = self.context.loss.gradient(outputs, batch.labels)
        return outputs.double().cpu().numpy(), gradient.double().cpu().numpy()

    def _draw(self, block: Index, donors: Index, hidden: Masks, labelled: bool) -> None:
        """Fill the block's gaps from the donors, given the other cells that are not hidden."""
        takers = np.flatnonzero(self.gaps[:, block[0]])
        both = np.r_[donors, takers]
        hidden = hidden[both]
        hidden[:, block] = True
        given = np.where(hidden, 0, self.scores[both])
        if labelled:
            outputs, gradient = self._outputs(both, hidden)
            given = np.c_[given, _standardised(outputs), _standardised(gradient)]
            strata = self.rows.strata[both]
            own = outputs[np.arange(len(both)), strata if outputs.shape[1] > 1 else 0]
            chosen = self._nearest(strata, own, len(donors))
        else:
            chosen = self.rng.integers(len(donors), size=len(takers))
        of_donors, of_takers = given[: len(donors)], given[len(donors) :]
        slopes = _ridge(of_donors, self.scores[np.ix_(donors, block)])
        moves = (of_takers - of_donors[chosen]) @ slopes
        for at, move in zip(block.tolist(), moves.T, strict=True):
            cells, scores = self.cells[donors[chosen], at], self.scores[donors[chosen], at]
            if (ranked := self.ranked.get(at)) is not None:
                numbers = ~np.isnan(ordinary(cells))
                scores = np.where(numbers, scores + move, 0)
                cells = np.where(numbers, ranked.take((ndtr(scores) * len(ranked)).astype(int), mode="clip"), cells)
            self.cells[takers, at], self.scores[takers, at] = cells, scores

    def _nearest(self, strata: NDArray[np.int64], keys: Float64s, donors: int) -> Index:
        """For each row after the first `donors`, one of those: near in its key, and of its stratum if any is."""
        chosen = self.rng.integers(donors, size=len(keys) - donors)
        for stratum in np.unique(strata[:donors]):
            members, takers = np.flatnonzero(strata[:donors] == stratum), strata[donors:] == stratum
            members, count = members[np.argsort(keys[members], kind="stable")], min(NEIGHBOURS, len(members))
            first = (np.searchsorted(keys[members], keys[donors:][takers]) - count // 2).clip(0, len(members) - count)
            chosen[takers] = members[first + self.rng.integers(count, size=len(first))]
        return chosen

    def _helps(self, block: Index, donors: Index, unseen: Masks) -> bool:
        """Whether it clearly gains, in explored rows that would have lacked it, much of what it gains where bought.

        Some gain there is no news: the old routing left it out wherever it was worth less than its price.
        """
        if len(donors) < FEWEST_ROWS:
            return False
        elsewhere = self._gain(block, donors, unseen)
        bought = self._gain(block, np.flatnonzero(~unseen[:, block[0]])[:DONORS], unseen)
        return elsewhere.exceeds(0) and elsewhere.exceeds(SPREAD_SHARE * bought.value, SPREAD_STANDARD_ERRORS)

    def _gain(self, block: Index, rows: Index, unseen: Masks) -> Estimate:
        """By how much the block lowers the teacher's mean loss in rows that have it."""
        hidden, losses = unseen[rows], []
        for is_hidden in (True, False):
            hidden[:, block] = is_hidden
            outputs = torch.from_numpy(self._outputs(rows, hidden)[0]).float()
            losses.append(self.context.loss.value(outputs, torch.from_numpy(self.rows.labels[rows])).numpy())
        return mean(losses[0] - losses[1], self.rows.weights[rows])

    def _proven(self, rare: Masks, costs: CostModel, explored: Index, held_out: Index, unseen: Masks) -> Masks:
        """[columns]: those of the rarely fetched that tell something new, alone or with the rest of their group.

        The teacher learned them from the explored rows themselves, so its gain there would prove nothing.
        """
        if not rare.any():
            return rare
        fetched, hidden = ~self.gaps, unseen[explored]
        sets = [*np.eye(len(rare), dtype=bool)[rare], *(group for group in costs.members & rare if group.sum() > 1)]
        outputs, gradient = self._outputs(explored, hidden)
        given = np.c_[np.where(hidden, 0, self.scores[explored]), _standardised(outputs)]
        inputs = self.context.features(torch.from_numpy(self.cells[explored])).double().numpy()
        fitted, new = self.context.features.fitted, np.isin(explored, held_out)

        def p_values(tested: Masks) -> Iterator[float]:
            """Of its trends, of all its features, and of what the teacher makes of it in rows that are new to that."""
            rows = fetched[np.ix_(explored, tested)].all(axis=1)
            trends = inputs[:, tested[fitted.column] & (fitted.kind == FeatureKind.SMOOTH)]
            shapes = np.c_[inputs[:, tested[fitted.column] & np.isin(fitted.kind, _TESTED_KINDS)], trends**2]
            for features in (trends, shapes):
                yield _score_test(features[rows], given[rows], gradient[rows])
            if (rows & new).any():
                change = self._outputs(explored[rows & new], hidden[rows & new] & ~tested)[0] - outputs[rows & new]
                gains = -(change * gradient[rows & new]).sum(axis=1)
                yield float(ndtr(-gains.sum() / max(np.linalg.norm(gains), 1e-12)))

        proven = [tested for tested in sets if min(p_values(tested)) < EVIDENCE_LEVEL / (2 * len(sets))]
        return np.logical_or.reduce([np.zeros_like(rare), *proven])


def _standardised(values: Float64s) -> Float64s:
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(min=1e-9)


def _ridge(given: Float64s, wanted: Float64s) -> Float64s:
    """[given, wanted]: slopes, under a prior in which all the given columns explain about half of the variance."""
    given = given - given.mean(axis=0)
    return np.linalg.solve(given.T @ given + max(given.shape[1], 1) * np.eye(given.shape[1]), given.T @ wanted)


def _score_test(features: Float64s, given: Float64s, gradient: Float64s) -> float:
    """The p-value of the features going with the gradient beyond what is `given`, whatever the rows' noise."""
    if len(features) < FEWEST_ROWS or not features.shape[1]:
        return 1.0
    both = np.c_[features, gradient[:, :_TESTED_OUTPUTS]]
    both = both - both.mean(axis=0) - (given - given.mean(axis=0)) @ _ridge(given, both)
    own, errors = np.hsplit(both, [features.shape[1]])
    products = (own[:, :, None] * errors[:, None, :]).reshape(len(own), -1)
    solution, _, rank, _ = np.linalg.lstsq(products, np.ones(len(products)), rcond=1e-6)
    return float(chi2.sf(products.sum(axis=0) @ solution, rank)) if rank else 1.0
