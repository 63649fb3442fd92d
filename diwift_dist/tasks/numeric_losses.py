"""The losses for a numeric target. A new one is a `NumericLoss` that is listed in `LOSSES`, at the end.

The setting `data.loss` and saved models name it, and tests/tasks/test_contract.py checks it. Each is scaled to be
roughly a log-likelihood in nats, with outputs of zero as the best constant, so the same priors and rates suit them all.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from diwift_dist.amounts import plain
from diwift_dist.arrays import Float64s
from diwift_dist.errors import InputError
from diwift_dist.estimates import mean
from diwift_dist.tasks import metrics
from diwift_dist.tasks.loss import Array, Loss, library
from diwift_dist.tasks.metrics import Estimates
from diwift_dist.tasks.scaling import TargetScale, weighted_quantile

ExplainedGroups = Callable[[TargetScale], list[Float64s]]
"""Of the values that a scale would clip, those that the columns explain, by group."""

_LEAST_DISPERSION = 1e-4  # below it, float32 cannot tell the deviances apart
_LARGEST_EXPONENT = 20.0
_TINY = 1e-30


@dataclass(frozen=True)
class Link:
    """How an output becomes a prediction, and back. The output times `unit` goes through `inverse`, in order.

    Each function has a name that NumPy, torch, ONNX and SQL share. `forward` undoes them, and is not exported.
    """

    inverse: tuple[str, ...] = ()
    forward: tuple[str, ...] = ()
    unit: float = 1.0


def _applied(functions: tuple[str, ...], x: Array) -> Array:
    for name in functions:
        x = getattr(library(x), name)(x)
    return x


@dataclass(frozen=True)
class NumericLoss(Loss):
    """A loss of one output. Its fields are its parameters and what `fit` learned, and are saved with the model."""

    name: ClassVar[str]
    primary_metric: ClassVar[str] = "d2"  # the share of the null loss that a model saves, as `estimates` names it
    multiplicative: ClassVar[bool] = False  # its link is the logarithm, so shares are factors and it takes an exposure
    allowed_targets: ClassVar[str] = "any number"  # says what `refused` leaves

    @property
    def link(self) -> Link:
        return Link()

    @property
    def title(self) -> str:
        """Its name with its parameters, which together say whether two scores can be compared."""
        return self.name

    @property
    def sklearn(self) -> dict[str, object]:
        """The parameters of the nearest loss in scikit-learn's gradient boosting, for the challenger."""
        return {"loss": "squared_error"}

    def refused(self, values: Float64s) -> NDArray[np.bool_]:
        """The targets for which it is not defined."""
        return np.zeros(len(values), bool)

    def fit(
        self, values: Float64s, weights: Float64s, exposures: Float64s, explained: ExplainedGroups
    ) -> tuple[Self, TargetScale]:
        """This loss for a sample of training targets, and the scale that makes them labels: by default, standardised.

        exposures: of mean one, and all ones unless the loss is multiplicative. `values` are for one exposure at most.
        """
        scale = TargetScale.fit(values, weights)
        return self, scale.widened(explained(scale), values, weights)

    def estimates(
        self, targets: Float64s, predictions: Float64s, weights: Float64s, exposures: Float64s | float = 1.0
    ) -> Estimates:
        """Its metrics, from [rows] in the target's units. Each has a title in `metrics.TITLES`."""
        return metrics.regression_estimates(targets, predictions, weights)

    def inverse_link(self, outputs: Array) -> Array:
        link = self.link
        return _applied(link.inverse, outputs * link.unit)

    def outputs(self, predictions: Array) -> Array:
        """The link itself."""
        link = self.link
        return _applied(link.forward, predictions) / link.unit

    def intercept(self, stratum_counts: Array) -> Array:
        xp = library(stratum_counts)
        return xp.zeros(1, dtype=xp.float32)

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
    primary_metric = "r2"

    @property
    def lightgbm(self) -> dict[str, object]:
        return {"objective": "regression"}

    def soft_value(self, outputs: Array, targets: Array) -> Array:
        return (outputs - targets)[..., 0] ** 2 / 2

    def soft_gradient(self, outputs: Array, targets: Array) -> Array:
        return outputs - targets

    def hessian_diagonal(self, outputs: Array) -> Array:
        return library(outputs).ones_like(outputs)

    def null_loss(self, stratum_counts: NDArray[np.int64]) -> float:
        """Half the labels' variance, which is one."""
        return 0.5


@dataclass(frozen=True)
class Tweedie(NumericLoss):
    """Half the deviance of a target whose variance is dispersion * mean ** power, over that dispersion.

    Labels are rates, in units of the mean rate. null: the training loss of predicting that mean.
    """

    power: float = 1.5
    dispersion: float = 1.0
    null: float = 0.5

    name = "tweedie"
    multiplicative = True
    allowed_targets = "0 or more"

    @property
    def link(self) -> Link:
        """Where the target varies little, so does its logarithm, and the unit keeps the outputs near one in size."""
        return Link(("exp",), ("log",), min(self.dispersion, 1.0) ** 0.5)

    @property
    def title(self) -> str:
        return f"tweedie of power {plain(self.power, 6)}" if 1 < self.power < 2 else self.name

    @property
    def sklearn(self) -> dict[str, object]:
        return {"loss": "gamma" if self.power == 2 else "poisson"}

    def refused(self, values: Float64s) -> NDArray[np.bool_]:
        return values <= 0 if self.power == 2 else values < 0

    def fit(
        self, values: Float64s, weights: Float64s, exposures: Float64s, explained: ExplainedGroups
    ) -> tuple[Self, TargetScale]:
        """The dispersion is Pearson's. A long tail that the columns explain inflates that, so the deviance caps it."""
        covered, weights = np.minimum(exposures, 1), weights * exposures
        standard = super().fit(values, weights, exposures, explained)[1]
        level = np.average(np.minimum(values, standard.highest) / covered, weights=weights)
        scale = TargetScale.relative_to(float(level), standard.highest, positive=self.power == 2)
        rates = scale.standardise(values) / covered
        deviance = float(np.average(self._half_deviance(np.zeros(1), rates), weights=weights))
        pearson = float(weights @ (covered * (rates - 1) ** 2) / (weights @ (covered / exposures)))
        dispersion = max(min(pearson, 4 * deviance / float(np.average(rates > 0, weights=weights))), _LEAST_DISPERSION)
        dispersion, null = (float(np.float32(one)) for one in (dispersion, max(deviance / dispersion, 1e-6)))
        return replace(self, dispersion=dispersion, null=null), scale

    def estimates(
        self, targets: Float64s, predictions: Float64s, weights: Float64s, exposures: Float64s | float = 1.0
    ) -> Estimates:
        """D² is that of the rates, weighted by exposure, against one rate for all rows."""
        errors = metrics.regression_estimates(targets, predictions, weights)
        if not (total := weights @ targets):
            return {"d2": None, "total_ratio": None} | errors
        level, d2 = total / (weights * exposures).sum(), None
        rates, predicted = (one / exposures / level for one in (targets, predictions))
        if np.ptp(rates) > 1e-9:
            logs = np.log(np.maximum(predicted, math.exp(-_LARGEST_EXPONENT))), np.zeros(1)
            d2 = metrics.share_saved(*(mean(exposures * self._half_deviance(one, rates), weights) for one in logs))
        return {"d2": d2, "total_ratio": metrics.ratio(mean(predictions, weights), mean(targets, weights))} | errors

    def _half_deviance(self, logs: Array, y: Array) -> Array:
        """Of predictions, given as their logarithms."""
        xp, power = library(logs), self.power
        if power == 1:
            return y * (xp.log(y.clip(min=_TINY)) - logs - 1) + xp.exp(logs)
        if power == 2:
            return y * xp.exp(-logs) + logs - xp.log(y.clip(min=_TINY)) - 1
        best = y.clip(min=0) ** (2 - power) / (2 - power)
        return (y * xp.exp((1 - power) * logs) - best) / (power - 1) + xp.exp((2 - power) * logs) / (2 - power)

    def _logs(self, outputs: Array) -> Array:
        return (outputs * self.link.unit).clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)

    def soft_value(self, outputs: Array, targets: Array) -> Array:
        return self._half_deviance(self._logs(outputs), targets)[..., 0] / self.dispersion

    def soft_gradient(self, outputs: Array, targets: Array) -> Array:
        exp, logs = library(outputs).exp, self._logs(outputs)
        return (exp(logs) - targets) * exp((1 - self.power) * logs) * (self.link.unit / self.dispersion)

    def hessian_diagonal(self, outputs: Array) -> Array:
        return library(outputs).exp((2 - self.power) * self._logs(outputs)) * (self.link.unit**2 / self.dispersion)

    def null_loss(self, stratum_counts: NDArray[np.int64]) -> float:
        return self.null


@dataclass(frozen=True)
class Poisson(Tweedie):
    """For counts."""

    power: float = 1.0
    name = "poisson"


@dataclass(frozen=True)
class Gamma(Tweedie):
    """For positive amounts whose errors grow in proportion."""

    power: float = 2.0
    name = "gamma"
    allowed_targets = "above 0"


@dataclass(frozen=True)
class Quantile(NumericLoss):
    """The pinball loss. Labels are scaled to have the null loss that standard normal ones would."""

    quantile: float = 0.5

    name = "quantile"
    curved = False

    @property
    def title(self) -> str:
        return f"quantile {plain(self.quantile, 6)}"

    @property
    def sklearn(self) -> dict[str, object]:
        return {"loss": "quantile", "quantile": self.quantile}

    @property
    def _density(self) -> float:
        """Of the standard normal at this quantile. It is also that distribution's least pinball loss."""
        return math.exp(-(ndtri(self.quantile) ** 2) / 2) / math.sqrt(math.tau)

    @property
    def _slope(self) -> float:
        """Makes the gradient's variance equal the expected Hessian, as a log-likelihood's does."""
        return self._density / (self.quantile * (1 - self.quantile))

    def fit(
        self, values: Float64s, weights: Float64s, exposures: Float64s, explained: ExplainedGroups
    ) -> tuple[Self, TargetScale]:
        scale = super().fit(values, weights, exposures, explained)[1]
        steps = scale.steps(values)
        best = weighted_quantile(steps, weights, self.quantile)
        null = float(np.average(self._pinball(steps - best), weights=weights))
        return self, replace(scale, mean=best, deviation=null / self._density)

    def estimates(
        self, targets: Float64s, predictions: Float64s, weights: Float64s, exposures: Float64s | float = 1.0
    ) -> Estimates:
        errors = metrics.regression_estimates(targets, predictions, weights)
        d2 = below = None
        if errors.pop("r2"):
            constant = weighted_quantile(targets, weights, self.quantile)
            d2 = metrics.share_saved(*(mean(self._pinball(targets - one), weights) for one in (predictions, constant)))
        if len(targets):
            below = mean(targets <= predictions, weights)
        return {"d2": d2, "share_below": below} | errors

    def _pinball(self, residuals: Array) -> Array:
        return abs(residuals) / 2 + (self.quantile - 0.5) * residuals

    def soft_value(self, outputs: Array, targets: Array) -> Array:
        return self._slope * self._pinball(targets - outputs)[..., 0]

    def soft_gradient(self, outputs: Array, targets: Array) -> Array:
        side = library(outputs).sign(outputs - targets)
        return self._slope * (side / 2 + (0.5 - self.quantile) * abs(side))

    def hessian_diagonal(self, outputs: Array) -> Array:
        """The expected one for normal labels of which nothing is known."""
        return library(outputs).full_like(outputs, self._slope * self._density)

    def curvature(self, outputs: Array, targets: Array) -> Array:
        """On average about the slope times the residuals' density at zero, by a kernel as wide as their mean size."""
        sizes = abs(outputs - targets)
        return self._slope * math.sqrt(self.quantile * (1 - self.quantile)) / (sizes + sizes.mean() + 1e-3)

    def best_shift(self, residuals: Float64s, weights: Float64s) -> float:
        return weighted_quantile(residuals, weights, self.quantile)

    def null_loss(self, stratum_counts: NDArray[np.int64]) -> float:
        return self._slope * self._density


LOSSES: dict[str, type[NumericLoss]] = {loss.name: loss for loss in (SquaredError, Poisson, Gamma, Tweedie, Quantile)}
DEFAULT_LOSS = SquaredError()
