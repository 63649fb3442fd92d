"""The last stage on a large table: boosted trees on more and more of its rows, for as long as that pays.

Each step divides its rows into parts, trains a booster on each as a job of its own, and averages them. So no process
holds more than one part, and the result does not depend on where the jobs run.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np
import torch

from diwift_dist.arrays import Float32s
from diwift_dist.boosting.booster import Arguments
from diwift_dist.boosting.trees import BoostingStart, Shape
from diwift_dist.estimates import Estimate, mean
from diwift_dist.executor import Executor
from diwift_dist.fit.final_trees import BOOSTING_START_SHARE, TreeTraining
from diwift_dist.fit.method import directions
from diwift_dist.fit.stage import BoostingStep, FitFacts, Retrained, RowsUsed, Screened, Selected, Stage, with_rows_used
from diwift_dist.fit.totals import with_true_total
from diwift_dist.logs import progress_logger
from diwift_dist.model.flat_arrays import under
from diwift_dist.model.head import Head, raw_in_blocks
from diwift_dist.model.predictors import HEADS, Blend, NetworkHead
from diwift_dist.model.saved import by_kind, insert_arrays, separate_arrays
from diwift_dist.model.selectors import Selector
from diwift_dist.network.calibration import blend_weights, recentred_losses
from diwift_dist.network.context import rows_to_hold
from diwift_dist.network.feature_design import design_tree_features
from diwift_dist.network.features import Batch, as_tensors
from diwift_dist.network.label_rates import TableTotals
from diwift_dist.network.runtime import one_thread, seeded
from diwift_dist.runs.stages import Artifact, MemoryStages, Stages, stage_key
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.rows import Rows, sample
from diwift_dist.tables.scans import Part, divide, scan_parts

GROWTH = 8  # of the rows from one step to the next; the last step may be twice as long
LEAST_GAIN = 0.0005  # relative; what a step must be able to have gained, for another to follow
PART_VALUES = 96_000_000  # rows times inputs, which bounds a job's memory
LEAST_PART_ROWS = 200_000  # down to which parts are made smaller, so that each worker has one
MOST_WORKERS = 8  # for which that is done; more parts would leave each too few trees
MOST_PARTS = 16
LEAST_ROUNDS = 200  # that `MOST_TREES` must leave to each part; with many classes there are fewer parts
MOST_ROUNDS = 2500
PATIENCE_SHARE = 0.1  # of a booster's rounds, for which it waits for a gain
MOST_TREES = 12_000  # of all parts and outputs, which bounds the model's size
STOPPING_ROWS = 50_000  # validation rows, for each part
JUDGING_VALUES = 1_000_000  # the most validation rows times outputs that blend and calibrate
SHAPES: Mapping[str, Arguments] = {
    "deep": {"learning_rate": 0.15},  # for labels that the cells all but settle
    "shallow": {
        "learning_rate": 0.3,
        "max_depth": 5,
        "lambda_l2": 100,
        "min_data_in_leaf": 100,
        "feature_fraction": 0.7,
        "feature_fraction_bynode": 1.0,
    },
}

_VALUES_PER_OUTPUT = 12  # what else is kept for each row and output, in inputs


@dataclass(frozen=True)
class _Booster:
    """One job. `key` names all that it depends on, so that a resumed run finds what it kept."""

    train: Part
    valid: Part
    shape: Shape
    rounds: int
    seed: int
    key: str
    title: str


@dataclass(frozen=True)
class _Judged:
    """A calibrated predictor, and its mean loss on a step's validation rows."""

    predictor: Blend
    loss: Estimate
    shape: str | None = None


@dataclass(frozen=True)
class Boost(Stage[Retrained]):
    """Replace the boosted trees of `retrained`, which saw only a sample. Its network stays, and is blended anew.

    The first step tries each shape of tree, and the validation rows choose the one that the later steps use.
    """

    start: Selected | Screened
    retrained: Retrained
    monotone: Mapping[str, int]

    name = "boost"
    result_type = Retrained

    def run(self, executor: Executor, stages: Stages) -> Retrained:
        return self.keep(partial(self.compute, executor, stages), stages)

    def compute(self, executor: Executor, stages: Stages | None = None) -> Retrained:
        """`stages` keeps each part's trees."""
        data, model, training = self.data, self.retrained.model, self._training(executor)
        width = training.features.width + _VALUES_PER_OUTPUT * model.task.n_outputs
        width += len(training.pairs) + len(np.unique(training.pairs))
        part_rows = max(PART_VALUES // width, rows_to_hold(len(data.encoder.names)))
        most_parts = int(np.clip(MOST_TREES // (LEAST_ROUNDS * model.task.n_outputs), 1, MOST_PARTS))
        predictor, facts, shapes, steps = model.predictor, self.retrained.facts, list(SHAPES), list[BoostingStep]()
        for rows in step_sizes(rows_to_hold(len(data.encoder.names)), min(len(data.train), most_parts * part_rows)):
            parts = min(part_count(rows, part_rows, self.settings.workers), most_parts)
            jobs = [job for shape in shapes for job in self._boosters(rows, parts, shape)]
            trees = executor.map(partial(_trees, training, stages or MemoryStages()), jobs)
            by_shape = {shape: trees[at * parts : (at + 1) * parts] for at, shape in enumerate(shapes)}
            by_shape = {shape: own for shape, own in by_shape.items() if training.start.network or any(own)}
            if not by_shape:  # no tree could split
                break
            judging = min(len(data.valid), max(rows // 4, STOPPING_ROWS), JUDGING_VALUES // model.task.n_outputs)
            before, *found = self._judged(predictor, training.start, by_shape, judging, executor)
            best = min(found, key=attrgetter("loss.value"))
            gain, null_loss = before.loss - best.loss, training.null_loss
            shapes = [str(best.shape)]
            if gain.value > 0:
                predictor, facts = best.predictor, _with_loss(facts, best.loss.value)
                facts |= with_rows_used(facts, RowsUsed(boost=rows, calibrate=judging))
            steps.append(BoostingStep(rows=rows, parts=parts, shape=shapes[0], gain=gain.value / null_loss))
            if gain.value + gain.standard_error < LEAST_GAIN * null_loss:
                break
        model = with_true_total(replace(model, predictor=predictor), data.train, data.valid, self._seed("total"))
        return Retrained(model, facts | FitFacts(boosting=steps))

    def _seed(self, *path: str | int) -> int:
        return derive_seed(self.settings.seed, self.name, *path)

    def _training(self, executor: Executor) -> TreeTraining:
        data, encoder, selector = self.data, self.data.encoder, self.retrained.model.selector
        signs, readable, recipe = directions(encoder, self.monotone), selector.needed, self.retrained.recipe
        assert recipe is not None
        totals = TableTotals.of(encoder, data.train, executor)
        rows = sample(data.train, rows_to_hold(len(encoder.names)), self._seed("features"))
        features = design_tree_features(encoder, rows, readable, signs != 0, totals)
        network, counts = self._network(), data.train.stratum_counts
        intercept = encoder.task.loss.intercept(torch.tensor(counts)).numpy()
        start = BoostingStart(intercept, network, BOOSTING_START_SHARE if network else 0.0)
        null_loss, profit = encoder.task.loss.null_loss(counts), self.retrained.model.objective == "profit"
        return TreeTraining(encoder, selector, readable, signs, features, start, recipe.pairs, null_loss, profit)

    def _network(self) -> NetworkHead | None:
        """The blend's networks as one head, with the out-of-fold label rates that a saved model has lost."""
        blend, needed = self.retrained.model.predictor, self.retrained.model.selector.needed
        heads = [pair for pair in zip(blend.heads, blend.weights, strict=True) if isinstance(pair[0], NetworkHead)]
        if not heads:
            return None
        networks = tuple(network for head, _ in heads if isinstance(head, NetworkHead) for network in head.networks)
        weights = np.array([weight for _, weight in heads], np.float32)
        return NetworkHead(self.start.network.features.fitted.restricted(needed), networks, weights / weights.sum())

    def _boosters(self, rows: int, parts: int, shape: str) -> list[_Booster]:
        data, seed = self.data, self._seed(rows)
        most = min(MOST_ROUNDS, MOST_TREES // (parts * data.encoder.task.n_outputs))
        stopping = min(STOPPING_ROWS, rows_to_hold(len(data.encoder.names)))
        count = max(min(parts, len(data.valid) // stopping), 1)
        valid = divide(data.valid, count * stopping, count, seed)
        return [
            _Booster(
                train,
                valid[at % count],
                Shape(SHAPES[shape], parts, PATIENCE_SHARE),
                max(round(most * self.settings.effort), 1),
                derive_seed(seed, at),
                stage_key(self.name, self.inputs | {"part": [rows, parts, at, shape]}),
                f"{rows:,} rows, {shape} trees, part {at + 1} of {parts}",
            )
            for at, train in enumerate(divide(data.train, rows, parts, seed))
        ]

    def _judged(
        self,
        before: Blend,
        start: BoostingStart,
        by_shape: Mapping[str, Sequence[Head | None]],
        rows: int,
        executor: Executor,
    ) -> list[_Judged]:
        """The predictor from before, and then one for each shape, on the same validation rows."""
        model, loss = self.retrained.model, self.data.encoder.task.loss
        networks = [start.network] if start.network else []
        averages = [_averaged(start, trees) for trees in by_shape.values()]
        job = partial(_outputs, model.selector, [before, *averages, *networks], model.task.n_outputs)
        parts = list(scan_parts(job, self.data.valid, executor, rows, self._seed("judging", rows)))
        valid, outputs = Rows.concatenate([one for one, _ in parts]), np.concatenate([one for _, one in parts], 1)
        batch = Batch(*map(torch.from_numpy, (valid.cells, valid.cells, valid.labels, valid.weights)))
        earlier, *later = torch.from_numpy(outputs)

        def estimate(raw: torch.Tensor) -> Estimate:
            return mean(recentred_losses(loss, raw, batch).numpy(), valid.weights, valid.groups)

        judged = [_Judged(before, estimate(earlier))]
        for shape, average, own in zip(by_shape, averages, later, strict=False):
            members = [own, *later[len(averages) :]]
            weights, intercept = blend_weights(loss, members, batch)
            blend = _reweighted(average, start, weights.numpy(), intercept.numpy())
            judged.append(_Judged(blend, estimate(torch.stack(members, -1) @ weights + intercept), shape))
        return judged


def step_sizes(first: int, most: int) -> list[int]:
    """The rows of each step.

    >>> step_sizes(200_000, 300_000), step_sizes(200_000, 8_000_000)
    ([200000, 300000], [200000, 1600000, 8000000])
    """
    sizes = [first]
    while 2 * GROWTH * sizes[-1] < most:
        sizes.append(GROWTH * sizes[-1])
    return [*sizes, most]


def part_count(rows: int, part_rows: int, workers: int) -> int:
    """As few as memory allows, since larger parts learn more; but a multiple of the workers, if none is too small."""
    at_once = max(min(workers, MOST_WORKERS, rows // LEAST_PART_ROWS), 1)
    return min(at_once * math.ceil(rows / part_rows / at_once), MOST_PARTS)


def _with_loss(facts: FitFacts, loss: float) -> FitFacts:
    """With this as the validation loss."""
    score = facts["valid"].copy()
    score["loss"] = loss
    if "log_loss" in score:
        score["log_loss"] = loss
    return facts | FitFacts(valid=score)


def _trees(training: TreeTraining, kept: Stages, job: _Booster) -> Head | None:
    def compute() -> Artifact:
        with seeded(job.seed):
            trees = training.fit(job.train.blocks(), job.valid.rows(), job.rounds, job.seed, job.shape)
        description, arrays = separate_arrays(trees.to_saved()) if trees else (None, {})
        return Artifact(as_tensors({f"trees.{name}": array for name, array in arrays.items()}), {"trees": description})

    found = kept.run("booster", {"job": job.key}, compute)
    progress_logger.info("boost: %s", job.title, extra={"activity": f"Boosting: finished {job.title}"})
    description = found.facts["trees"]
    return description and by_kind(HEADS, insert_arrays(description, under("trees", found.tensors)))


def _averaged(start: BoostingStart, trees: Sequence[Head | None]) -> Blend:
    """The mean of the parts' boosters, with what they add to. Its first head is any network."""
    heads = [(start.network, start.share), *((one, 1 / len(trees)) for one in trees)]
    used = [(head, weight) for head, weight in heads if head]
    weights = np.array([weight for _, weight in used], np.float32)
    return Blend(tuple(head for head, _ in used), weights, start.offset.astype(np.float32))


def _reweighted(average: Blend, start: BoostingStart, weights: Float32s, intercept: Float32s) -> Blend:
    """weights: that of the average, and then that of any network."""
    found = weights[0] * average.weights
    found[: len(weights) - 1] += weights[1:]
    heads = tuple(head for head, weight in zip(average.heads, found, strict=True) if weight)
    return Blend(heads, found[found != 0], weights[0] * start.offset + intercept)


def _outputs(selector: Selector, heads: Sequence[Head], count: int, part: Part) -> tuple[Rows, Float32s]:
    """The part's rows without their cells, and [heads, rows, outputs]."""
    rows = part.rows()
    with one_thread():
        masks = selector.masks(rows.cells)
        outputs = np.array([raw_in_blocks(head, rows.cells, masks, count) for head in heads], np.float32)
    return replace(rows, cells=rows.cells[:, :0].copy()), outputs
