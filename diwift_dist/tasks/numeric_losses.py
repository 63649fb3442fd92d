"""The losses for a numeric target. A new one is a `NumericLoss` that is listed in `LOSSES`, at the end.

The setting `data.loss` and saved models name it, and tests/tasks/test_contract.py checks it.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.errors import InputError
from diwift_dist.tasks.arrays import Array, library
from diwift_dist.tasks.loss import Loss
from diwift_dist.tasks.metrics import Estimates, regression_estimates
from diwift_dist.tasks.scaling import TargetScale

ExplainedGroups = Callable[[TargetScale], list[Float64s]]
"""Of the values that a scale would clip, those that the columns explain, by group."""


@dataclass(frozen=True)
class Link:
    """How an output becomes a prediction, and back: functions of one number, applied in order.

    Each has a name that NumPy, torch, ONNX and SQL share. The log link is `Link(inverse=("exp",), forward=("log",))`.
    Only `inverse` is exported.
    """

    inverse: tuple[str, ...] = ()
    forward: tuple[str, ...] = ()


IDENTITY = Link()


def _applied(functions: tuple[str, ...], x: Array) -> Array:
    for name in functions:
        x = getattr(library(x), name)(x)
    return x


@dataclass(frozen=True)
class NumericLoss(Loss):
    """A loss of one output. Its fields are its parameters and what `fit` learned, and are saved with the model."""

    name: ClassVar[str]
    link: ClassVar[Link] = IDENTITY
    primary_metric: ClassVar[str] = "r2"  # the share of the null loss that a model saves, as `estimates` names it

    def fit(self, values: Float64s, weights: Float64s, explained: ExplainedGroups) -> tuple[Self, TargetScale]:
        """This loss for a sample of training targets, and the scale that makes them labels: by default, standardised.

        A loss whose intercept or null loss depends on the targets keeps them as fields. It may raise `InputError`.
        """
        scale = TargetScale.fit(values, weights)
        return self, scale.widened(explained(scale), values, weights)

    def estimates(self, targets: Float64s, predictions: Float64s, weights: Float64s) -> Estimates:
        """Its metrics, from [rows] in the target's units. Each has a title in `metrics.TITLES`."""
        return regression_estimates(targets, predictions, weights)

    def inverse_link(self, outputs: Array) -> Array:
        return _applied(self.link.inverse, outputs)

    def outputs(self, predictions: Array) -> Array:
        """The link itself."""
        return _applied(self.link.forward, predictions)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}

    @staticmethod
    def from_json(saved: Mapping[str, Any]) -> "NumericLoss":
        fields = dict(saved)
        if (name := fields.pop("name")) not in LOSSES:
            raise InputError(
                f"This model has the loss {name!r}, from a newer version of diwift-dist; upgrade to use it"
            )
        return LOSSES[name](**fields)


@dataclass(frozen=True)
class SquaredError(NumericLoss):
    """Half the squared error of the standardised target."""

    name = "squared_error"

    @property
    def lightgbm(self) -> dict[str, object]:
        return {"objective": "regression"}

    def soft_value(self, outputs: Array, targets: Array) -> Array:
        return (outputs - targets)[..., 0] ** 2 / 2

    def soft_gradient(self, outputs: Array, targets: Array) -> Array:
        return outputs - targets

    def hessian_diagonal(self, outputs: Array) -> Array:
        return library(outputs).ones_like(outputs)

    def intercept(self, stratum_counts: Array) -> Array:
        xp = library(stratum_counts)
        return xp.zeros(1, dtype=xp.float32)

    def null_loss(self, stratum_counts: NDArray[np.int64]) -> float:
        """Half the labels' variance, which is one."""
        return 0.5


LOSSES: dict[str, type[NumericLoss]] = {loss.name: loss for loss in [SquaredError]}
DEFAULT_LOSS = SquaredError()
