"""What selection does on a table that is much larger than its samples: it judges and widens its trees on more rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import torch

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.estimates import mean
from diwift_dist.executor import Executor
from diwift_dist.fit.boosted_widening import BoostedWidening, ScoredRows
from diwift_dist.model.features import FeatureMap, fold_of
from diwift_dist.model.tree import Tree
from diwift_dist.network.calibration import fit_calibration
from diwift_dist.network.context import TrainingContext, rows_to_hold
from diwift_dist.network.features import Features
from diwift_dist.network.runtime import one_thread
from diwift_dist.network.surrogate import Surrogate
from diwift_dist.selection.candidates import Candidate, Judge
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.segments import Prior, Residuals, SegmentSearch, grafted
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Masks, Rows, RowSource
from diwift_dist.tables.scans import Part, scan_parts
from diwift_dist.tasks import Loss

BEYOND_SAMPLE_ROWS = 50_000  # training rows, from which selection looks beyond its samples
JUDGING_GROWTH = 5  # of the validation rows, from one comparison of the candidates to the next
OUT_OF_THE_RACE = 3.0  # standard errors behind the best candidate
SETTLED_ERROR = 0.0002  # relative; differences that are known this closely need no more rows
FIRST_WIDENING_ROWS, WIDENING_GROWTH = 100_000, 2.5
WIDENING_VALUES = 25_000_000  # the most rows times columns and outputs, which the driver holds
BOOSTED_VALUES = 200_000  # rows times outputs on which boosted trees widen it, down to `BEYOND_SAMPLE_ROWS` rows
BOOSTED_ROUNDS, BOOSTED_TREES = 200, 800  # the most; a round has a tree for each output

_BUCKETS = 512  # among which rows, or their groups, are dealt, to give a sampling error in bounded memory
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class _Teacher:
    """The surrogate as a worker gets it. shifts: [trees, n_outputs], which recentre it under each tree's masks."""

    features: FeatureMap
    surrogate: Surrogate
    loss: Loss
    trees: Sequence[Tree]
    shifts: Float32s

    def _outputs(self, part: Part, training: bool) -> Iterator[tuple[Rows, list[tuple[Masks, Float64s]]]]:
        """Blocks of rows, with their masks and outputs under each tree."""
        features = Features(self.features)
        for whole in part.blocks():
            for start in range(0, len(whole), _BLOCK_ROWS):
                rows = whole.take(slice(start, start + _BLOCK_ROWS))
                versions = self.features.out_of_fold(rows.units) if training else 0
                inputs, found = torch.from_numpy(self.features(rows.cells, None, versions)), []
                for tree, shift in zip(self.trees, self.shifts, strict=True):
                    masks = tree.masks(rows.cells)
                    outputs = self.surrogate(features.apply_mask(inputs, torch.from_numpy(masks))).numpy() + shift
                    found.append((masks, outputs.astype(np.float64)))
                yield rows, found

    @one_thread()
    def score_totals(self, objective: Objective, part: Part) -> Float64s:
        """[1 + trees, buckets]: the rows' weights, and then their weighted losses and prices under each tree."""
        totals = np.zeros((1 + len(self.trees), _BUCKETS))
        for rows, found in self._outputs(part, training=False):
            scores = [objective.scores(self.loss.value(raw, rows.labels), masks) for masks, raw in found]
            buckets = fold_of(rows.units, _BUCKETS)
            totals += [np.bincount(buckets, rows.weights * each, _BUCKETS) for each in [np.ones(len(rows)), *scores]]
        return totals

    @one_thread()
    def residuals(self, training: bool, part: Part) -> list[Residuals]:
        """Under the first tree."""
        found = []
        for rows, ((_, raw), *_) in self._outputs(part, training):
            weights, targets = rows.weights.astype(np.float64), self.loss.targets(rows.labels)
            derivatives = self.loss.soft_gradient(raw, targets), self.loss.curvature(raw, targets)
            found.append(Residuals(rows.cells, weights, *(weights[:, None] * one for one in derivatives)))
        return found

    @one_thread()
    def scored(self, training: bool, part: Part) -> list[ScoredRows]:
        """Under the first tree."""
        return [ScoredRows(rows, raw.astype(np.float32)) for rows, ((_, raw), *_) in self._outputs(part, training)]


@dataclass(frozen=True)
class LargeSelection:
    """judge: on the usual samples, with the surrogate as their teacher."""

    encoder: Encoder
    context: TrainingContext
    surrogate: Surrogate
    judge: Judge
    executor: Executor

    def contenders(self, candidates: list[Candidate]) -> tuple[list[Candidate], int]:
        """Those that are not clearly behind, scored on as many validation rows as tell them apart; and that number.

        A candidate that follows a stability prior stays in the race, since it may win from behind.
        """
        source, objective, rows = self.context.valid, self.judge.objective, len(self.judge.valid)
        while True:
            best, steadiest = self.judge.best(candidates), min(one.prior for one in candidates)
            candidates = [
                one
                for one in candidates
                if one.kind == "previous"
                or steadiest == one.prior < best.prior
                or not (one.score - best.score).exceeds(0, OUT_OF_THE_RACE)
            ]
            error = max((one.score - best.score).standard_error for one in candidates)
            if rows >= len(source) or error <= SETTLED_ERROR * objective.null_loss:
                return candidates, rows
            rows = min(JUDGING_GROWTH * rows, len(source))
            job = partial(self._teacher([one.tree for one in candidates]).score_totals, objective)
            totals = reduce(np.add, scan_parts(job, source, self.executor, rows, self.context.seed("judging")))
            weights, *sums = totals[:, totals[0] > 0]
            candidates = [
                replace(one, score=mean(total / weights, weights)) for one, total in zip(candidates, sums, strict=True)
            ]

    def widened(self, tree: Tree, price: float, allowed: Masks, max_depth: int, prior: Prior) -> tuple[Tree, int]:
        """The tree, widened on more and more training rows until they add nothing to it; and their last number.

        Boosted trees come last, so that a column which only a segment needs has its route by then.
        """
        context, judge, categorical = self.context, self.judge, self.context.features.fitted.categorical
        search = SegmentSearch.of(judge.objective, price, allowed, categorical, judge.train.cells, prior)
        most = min(len(context.train), WIDENING_VALUES // (len(allowed) * context.task.n_outputs))
        rows = min(FIRST_WIDENING_ROWS, most)
        while True:
            teacher = self._teacher([tree])
            train, valid = self._residuals(teacher, True, rows), self._residuals(teacher, False, rows // 2)
            leaves = self.executor.map(search.grow, search.routes(tree, train, valid, max_depth))
            found = next(judge.pruned(grafted(tree, leaves), [price]), tree)
            if rows == most or np.array_equal(found.reads, tree.reads):
                return self._widened_by_trees(found, price, allowed, prior), rows
            tree, rows = found, min(round(WIDENING_GROWTH * rows), most)

    def _widened_by_trees(self, tree: Tree, price: float, allowed: Masks, prior: Prior) -> Tree:
        context, teacher, seed = self.context, self._teacher([tree]), self.context.seed("boosted widening")

        def scored(source: RowSource, rows: int) -> ScoredRows:
            parts = scan_parts(partial(teacher.scored, source is context.train), source, self.executor, rows, seed)
            return ScoredRows.concatenate([block for part in parts for block in part])

        rows = rows_to_hold(len(allowed), max(BOOSTED_VALUES // context.task.n_outputs, BEYOND_SAMPLE_ROWS))
        rounds = context.steps(min(BOOSTED_ROUNDS, BOOSTED_TREES // context.task.n_outputs), BOOSTED_ROUNDS)
        search = BoostedWidening(self.encoder, self.judge.objective, price, allowed, prior, rounds, seed)
        leaves = search.leaves(tree, scored(context.train, rows), scored(context.valid, rows // 3))
        return next(self.judge.pruned(grafted(tree, leaves), [price]), tree)

    def _residuals(self, teacher: _Teacher, training: bool, rows: int) -> Residuals:
        job, source = partial(teacher.residuals, training), self.context.train if training else self.context.valid
        parts = scan_parts(job, source, self.executor, rows, self.context.seed("widening", rows))
        return Residuals.concatenate([block for part in parts for block in part])

    def _teacher(self, trees: Sequence[Tree]) -> _Teacher:
        context, valid = self.context, self.judge.valid
        outputs = (context.features.tensor(valid.evaluator.outputs(tree.masks(valid.cells))) for tree in trees)
        shifts = torch.stack([fit_calibration(context.loss, one, context.valid_sample, False)[1] for one in outputs])
        surrogate = self.surrogate.copy(torch.device("cpu"))
        return _Teacher(context.features.fitted, surrogate, context.loss, trees, shifts.cpu().numpy())
