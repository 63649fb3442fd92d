"""Boosted trees that are cross-fitted on top of another model: what they add, and through which columns."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.boosting.booster import PlainTrees
from diwift_dist.boosting.trees import BoostingRows, boost
from diwift_dist.executor import Executor
from diwift_dist.model.boosted import tree_inputs
from diwift_dist.model.head import raw_in_blocks
from diwift_dist.network.feature_design import design_tree_features
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.dataset import fold_numbers
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Masks, Rows

TEACHER_FOLDS = 3
TEACHER_ROUNDS = 150  # the most
MEASURED_COLUMNS = 20  # those with the most splits; the others count as worth nothing
RANKING_ROUNDS, RANKING_RATE = 70, 0.08  # of the trees that rank columns by their gains

_RANKING_SHAPE = {"num_leaves": 6, "learning_rate": RANKING_RATE, "feature_fraction_bynode": 0.5}


@dataclass(frozen=True)
class CrossFitted:
    """outputs: [rows, n_outputs], each from the trees that left the row's fold out, with their start.

    worths: [columns], by how much the trees would raise the mean loss if they had to do without each one.
    """

    outputs: Float32s
    worths: Float64s


@dataclass(frozen=True)
class _Problem:
    encoder: Encoder
    rows: Rows
    masks: Masks
    start: Float32s
    folds: np.ndarray
    measured_columns: int
    seed: int


@dataclass(frozen=True)
class BoostedTeacher:
    """Each fold is one of the executor's jobs."""

    encoder: Encoder
    executor: Executor
    seed: int

    def cross_fit(self, rows: Rows, masks: Masks, start: Float32s, with_worths: bool = False) -> CrossFitted:
        """masks: [rows, columns]. start: [rows, n_outputs], which must be out of fold itself."""
        folds = fold_numbers(rows.strata, TEACHER_FOLDS, self.seed, rows.groups, rows.periods)
        outputs, worths, numbers = start.copy(), np.zeros(masks.shape[1]), np.unique(folds).tolist()
        if masks.any() and len(numbers) > 1 and TEACHER_ROUNDS:
            problem = _Problem(self.encoder, rows, masks, start, folds, MEASURED_COLUMNS * with_worths, self.seed)
            for number, part in zip(numbers, self.executor.map(partial(_fit_fold, problem), numbers), strict=True):
                outputs[folds == number] = part.outputs
                worths += part.worths * rows.weights[folds == number].sum() / rows.weights.sum()
        return CrossFitted(outputs, worths.clip(min=0))

    def gains(self, rows: Rows, allowed: Masks) -> Float64s:
        """[columns]: about the mean loss that splits on each remove from these very rows, in trees with no start."""
        gains, columns = np.zeros(len(allowed)), tuple(np.flatnonzero(allowed).tolist())
        if columns:
            trees = PlainTrees.fit(self.encoder, rows, rows, columns, _RANKING_SHAPE, RANKING_ROUNDS, self.seed)
            gains[allowed] = RANKING_RATE * trees.gains / rows.weights.sum()
        return gains


def _fit_fold(problem: _Problem, number: int) -> CrossFitted:
    """Of the fold's own rows.

    A column is measured by giving each row another's cell. The trees then lack what it told them, and are misled by as
    much again, so it is worth half the rise in the loss.
    """
    task, held_out = problem.encoder.task, problem.folds == number
    train, held = problem.rows.take(~held_out), problem.rows.take(held_out)
    start, masks, worths = problem.start[held_out], problem.masks[held_out], np.zeros(problem.masks.shape[1])
    no_directions = np.zeros(len(worths), np.int64)
    features = design_tree_features(problem.encoder, train, np.logical_or.reduce(problem.masks), no_directions != 0)
    if not features.width:
        return CrossFitted(start, worths)
    inputs = tree_inputs(features, train.cells, problem.masks[~held_out], features.out_of_fold(train.units))
    training = BoostingRows(inputs, train.labels, train.weights, problem.start[~held_out])
    stopping = BoostingRows(tree_inputs(features, held.cells, masks), held.labels, held.weights, start)
    seed = derive_seed(problem.seed, number)
    if (trees := boost(task, features, training, stopping, no_directions, TEACHER_ROUNDS, 0.0, seed)) is None:
        return CrossFitted(start, worths)

    def mean_loss(outputs: Float64s) -> float:
        return float(np.average(task.loss.value(outputs, held.labels), weights=held.weights))

    outputs = start + raw_in_blocks(trees, held.cells, masks, task.n_outputs)
    chances = held.weights.astype(np.float64)
    others = np.random.default_rng(seed).choice(len(held), len(held), p=chances / chances.sum())
    for column in trees.most_used(np.ones(len(worths), bool), problem.measured_columns):
        cells = held.cells.copy()
        cells[:, column] = cells[others, column]
        misled = start + raw_in_blocks(trees, cells, masks, task.n_outputs)
        worths[column] = (mean_loss(misled) - mean_loss(outputs)) / 2
    return CrossFitted(outputs.astype(np.float32), worths)
