"""Ways to boost on more rows than one process may hold, on the columns of `rules` that matter."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from benchmarks.pages import markdown_table
from benchmarks.results import Record
from benchmarks.scale.accuracy import LIGHTGBM, Splits, points, with_label_rates
from diwift_dist.boosting.booster import train_booster
from diwift_dist.boosting.trees import AVERAGED_RATE_POWER, AVERAGED_ROUNDS_POWER, BOOSTING_PATIENCE
from diwift_dist.config import Settings
from diwift_dist.fit.boost import MOST_ROUNDS, SHAPES
from diwift_dist.tasks import classification

ROWS, PARTS = 500_000, 8
_SHAPE = {"num_leaves": 32, **SHAPES["shallow"]}
_USEFUL = [*range(15), 39]
_JUDGED_ROWS = 30_000


@dataclass(frozen=True)
class Problem:
    """Inputs and labels for training and for stopping, and inputs to predict."""

    train: tuple[NDArray, NDArray]
    valid: tuple[NDArray, NDArray]
    test: NDArray

    def booster(self, part: slice, earlier: Sequence[lightgbm.Booster] = (), averaged: int = 1) -> lightgbm.Booster:
        """On some training rows, adding to any earlier boosters."""
        train, valid = (
            {"data": inputs, "label": labels, "init_score": _summed(earlier, inputs) if earlier else None}
            for inputs, labels in ([array[part] for array in self.train], self.valid)
        )
        shape = _SHAPE | {"learning_rate": _SHAPE["learning_rate"] * averaged**AVERAGED_RATE_POWER}
        stopping = BOOSTING_PATIENCE, 0.0, averaged**AVERAGED_ROUNDS_POWER
        return train_booster(classification(2), shape, train, valid, MOST_ROUNDS, part.start or 0, *stopping)


Boosted = tuple[list[lightgbm.Booster], float]
"""Boosters, and the weight of each."""


def _summed(boosters: Sequence[lightgbm.Booster], inputs: NDArray) -> NDArray:
    return np.sum([booster.predict(inputs, raw_score=True, num_threads=1) for booster in boosters], 0)


def _whole(problem: Problem) -> Boosted:
    return [problem.booster(slice(None))], 1.0


def _averaged(overshoot: bool, problem: Problem) -> Boosted:
    averaged = PARTS if overshoot else 1
    return [problem.booster(slice(at, None, PARTS), averaged=averaged) for at in range(PARTS)], 1 / PARTS


def _continued(problem: Problem) -> Boosted:
    boosters: list[lightgbm.Booster] = []
    for at in range(PARTS):
        boosters.append(problem.booster(slice(at, None, PARTS), boosters))
    return boosters, 1.0


def _ray_worker(problem: Problem, out: Path) -> None:
    from ray.train import get_context
    from ray.train.lightgbm import get_network_params

    rank, workers = get_context().get_world_rank(), get_context().get_world_size()
    settings = LIGHTGBM | _SHAPE | get_network_params() | {"tree_learner": "data_parallel", "pre_partition": True}
    train = lightgbm.Dataset(*(array[rank::workers] for array in problem.train), params=settings)
    stop = lightgbm.early_stopping(BOOSTING_PATIENCE, verbose=False)
    booster = lightgbm.train(settings, train, MOST_ROUNDS, [train.create_valid(*problem.valid)], callbacks=[stop])
    if rank == 0:
        booster.save_model(out)


def _ray_train(problem: Problem) -> Boosted:
    from ray.train import RunConfig, ScalingConfig
    from ray.train.lightgbm import LightGBMTrainer

    from diwift_dist.distributed.engine import ray_engine

    with tempfile.TemporaryDirectory() as folder, ray_engine(Settings()):
        out, configs = Path(folder, "booster.txt"), (ScalingConfig(num_workers=2), RunConfig(storage_path=folder))
        LightGBMTrainer(lambda: _ray_worker(problem, out), scaling_config=configs[0], run_config=configs[1]).fit()
        return [lightgbm.Booster(model_file=out)], 1.0


RAY_TRAIN = "Ray Train's LightGBM, on two workers"
WAYS: dict[str, Callable[[Problem], Boosted]] = {
    "One booster on all rows": _whole,
    "Eight parts, averaged, each stopped at its own best round": partial(_averaged, False),
    "The same, each run past that round (ours)": partial(_averaged, True),
    "One booster that continues from part to part": _continued,
    RAY_TRAIN: _ray_train,
}


def measure(way: str, seed: int) -> Record:
    splits = Splits.of("rules", ROWS, seed)
    train, valid, test = (inputs[:, _USEFUL] for inputs in with_label_rates(splits))
    few = slice(_JUDGED_ROWS)
    boosters, weight = WAYS[way](Problem((train, splits.train.labels), (valid[few], splits.valid.labels[few]), test))
    facts = {"trees": sum(one.num_trees() for one in boosters)}
    return facts | {"points": points(expit(weight * _summed(boosters, test[few])), splits.test.chances[few])}


def page_block(records: Sequence[Record]) -> str:
    found = sorted(records, key=lambda record: list(WAYS).index(record["way"]))
    lines = [[record["way"], f"{record['points']:.2f}", f"{record['trees']:,}"] for record in found]
    return markdown_table(["Way", "Points", "Trees"], lines)
