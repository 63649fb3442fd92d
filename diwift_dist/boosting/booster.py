"""The one call that trains LightGBM, and plain LightGBM on fixed columns, which the baselines use."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from diwift_dist.arrays import Float64s
from diwift_dist.errors import EngineError
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import Cells, Masks, Rows
from diwift_dist.tasks import Loss, Task

if TYPE_CHECKING:
    from lightgbm import Booster
    from lightgbm.callback import CallbackEnv

Columns = tuple[int, ...]
Arguments = Mapping[str, Any]

_REPEATABLE = {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbosity": -1}
_LONGEST_STEP = 3.0  # of a leaf before the learning rate, under a loss whose curvature is only expected
_PLAIN_L2 = 10  # without it, the first leaves that catch a very rare class overshoot and training never recovers
_PLAIN_PATIENCE = 30


def require_lightgbm() -> None:
    """Refuse before any work, and not at the first tree, if LightGBM cannot be loaded. Call it after torch's import."""
    try:
        import lightgbm  # noqa: F401
    except OSError as error:
        raise EngineError(
            "LightGBM cannot be loaded, most likely because its OpenMP library is missing. Install that with "
            "`brew install libomp` on macOS, `apt-get install libgomp1` on Debian or `dnf install libgomp` on "
            f"Fedora. The loader said: {error}"
        ) from None


def train_booster(
    task: Task,
    parameters: Arguments,
    train: Arguments,
    valid: Arguments | None,
    max_rounds: int,
    seed: int,
    patience: int,
    min_gain: float = 0.0,
    overshoot: float = 1.0,
    patience_share: float = 0.0,
) -> "Booster":
    """Stopped once the loss of any validation rows has not fallen by `min_gain` for `patience` rounds.

    train, valid: the arguments of a `lightgbm.Dataset`. overshoot: the rounds that are kept, over the best number.
    patience_share: of the best number, to which the patience grows.
    """
    import lightgbm  # after torch, and always on one thread: see docs/install.md

    settings = {**task.loss.lightgbm, **_REPEATABLE, "seed": seed % 2**31, **parameters}
    training, *validation = (lightgbm.Dataset(**rows, params=settings) for rows in (train, valid) if rows)
    if not task.loss.lightgbm:
        settings |= {"objective": _derivatives(task.loss, train), "metric": "None", "max_delta_step": _LONGEST_STEP}
        if not any(map(training.construct().feature_num_bin, range(training.num_feature()))):
            # Where no input can be split, LightGBM takes only an objective of its own. This tree adds nothing.
            settings["objective"] = "regression"
            training.set_label(np.zeros(training.num_data()))
    if valid is None:
        return lightgbm.train(settings, training, max_rounds)
    stop: Callable[[CallbackEnv], None] = lightgbm.early_stopping(patience, verbose=False, min_delta=min_gain)
    if overshoot > 1 or patience_share:
        stop = _LateStopping(patience, min_gain, overshoot, patience_share)
    measure = None if task.loss.lightgbm else _measure(task.loss, valid)
    return lightgbm.train(settings, training, max_rounds, validation, feval=measure, callbacks=[stop])


@dataclass(eq=False)
class _LateStopping:
    """Early stopping that waits longer as the rounds go on, and ends at so many times the best round."""

    patience: int
    min_gain: float
    factor: float
    patience_share: float
    best_loss: float = math.inf
    best_round: int = 0

    def __call__(self, state: "CallbackEnv") -> None:
        from lightgbm import EarlyStopException

        results, rounds = state.evaluation_result_list or [], state.iteration + 1
        if results[0][2] < self.best_loss - self.min_gain:
            self.best_loss, self.best_round = results[0][2], rounds
        wanted = round(self.factor * self.best_round)
        if rounds >= max(wanted, self.best_round + max(self.patience, self.patience_share * self.best_round)):
            raise EarlyStopException(wanted - 1, results)


def _derivatives(loss: Loss, train: Arguments) -> Callable[..., Any]:
    """A loss of one output as LightGBM's objective."""
    targets, weights = loss.targets(np.asarray(train["label"], np.float64)), train.get("weight", 1.0)

    def derivatives(raw: Float64s, _: object) -> tuple[Float64s, Float64s]:
        gradient, curvature = (of(raw[:, None], targets)[:, 0] for of in (loss.soft_gradient, loss.curvature))
        return weights * gradient, weights * curvature

    return derivatives


def _measure(loss: Loss, valid: Arguments) -> Callable[..., Any]:
    """The same as its metric."""

    def measure(raw: Float64s, _: object) -> tuple[str, float, bool]:
        return "loss", float(np.average(loss.value(raw[:, None], valid["label"]), weights=valid.get("weight"))), False

    return measure


@dataclass(frozen=True)
class PlainTrees:
    """LightGBM on the cells of some columns, perhaps none, with its own handling of categories."""

    task: Task
    booster: "Booster"
    columns: Columns

    @classmethod
    def fit(
        cls,
        encoder: Encoder,
        train: Rows,
        valid: Rows | None,
        columns: Columns,
        shape: Arguments,
        rounds: int,
        seed: int,
    ) -> Self:
        """`shape` holds LightGBM's own parameters, such as `num_leaves`. Any validation rows stop it early."""
        categories = np.flatnonzero(encoder.categorical[list(columns)]).tolist()
        few = max(len(train) // 20, 2)  # under LightGBM's own limits, a tiny table allows no split at all
        limits = {"lambda_l2": _PLAIN_L2, "min_data_in_leaf": min(20, few), "min_data_per_group": min(100, few)}
        training, validation = (
            {
                "data": _inputs(rows.cells, columns),
                "label": rows.labels,
                "weight": rows.weights,
                "categorical_feature": categories,
            }
            if rows is not None
            else {}
            for rows in (train, valid)
        )
        parameters = {**limits, **shape}
        booster = train_booster(encoder.task, parameters, training, validation or None, rounds, seed, _PLAIN_PATIENCE)
        return cls(encoder.task, booster, columns)

    @property
    def valid_loss(self) -> float:
        return min(self.booster.best_score["valid_0"].values())

    @property
    def gains(self) -> Float64s:
        """Of the splits on each of `columns`."""
        return self.booster.feature_importance("gain")

    def predict_with_mask(self, cells: Cells) -> tuple[Float64s, Masks]:
        """A column that no tree splits on does not count as read."""
        raw = np.asarray(self.booster.predict(_inputs(cells, self.columns), raw_score=True, num_threads=1))
        masks = np.zeros(cells.shape, bool)
        masks[:, self.columns] = self.booster.feature_importance()[: len(self.columns)] > 0
        return self.task.inverse_link(raw.reshape(len(cells), -1)), masks


def _inputs(cells: Cells, columns: Columns) -> Cells:
    """LightGBM needs a column, so with none it gets a constant."""
    return cells[:, columns] if columns else np.zeros((len(cells), 1), np.float32)
