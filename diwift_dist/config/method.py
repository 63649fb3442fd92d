"""Settings of the method itself."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from diwift_dist.config.section import Section


class NetworkSettings(Section):
    hidden: PositiveInt = 64
    """Units in each of the predictor's two hidden layers."""
    learning_rate: PositiveFloat = 1e-2
    l2: NonNegativeFloat | Literal["auto"] = "auto"
    """Weight decay as a share of the null loss; "auto" follows the table's size."""
    batch_size: PositiveInt = 256


class PretrainSettings(Section):
    steps: PositiveInt | Literal["auto"] = "auto"
    sync_every: PositiveInt | Literal["auto"] = "auto"
    """Steps between exchanges of shards: 1 averages gradients, more averages weights."""


class InfluenceSettings(Section):
    damping: PositiveFloat = 0.01
    chains: PositiveInt = 2
    steps: PositiveInt = 60
    curvature: Literal["gauss_newton", "hessian"] = "gauss_newton"
    preconditioner: Literal["ekfac", "none"] = "ekfac"
    screen: bool = True
    """Withhold columns whose meaning shifts between the training and validation rows."""


class SelectionSettings(Section):
    objective: Literal["routed", "paper", "none"] = "routed"
    body: Literal["tree", "mlp", "attention"] = "tree"
    depth: NonNegativeInt = 5
    """The most questions that the tree asks about a row."""
    price: NonNegativeFloat | Literal["auto"] = "auto"
    """What reading one cell costs, as a share of the null loss."""
    max_columns: PositiveFloat | None = None
    """A bound on the mean number of columns read per row."""
    always: tuple[str, ...] = ()
    temperature: PositiveFloat = 0.3
    """Where the temperature of a neural body's gates ends; it starts at 1."""
    influence_weight: NonNegativeFloat = 1.0
    steps: PositiveInt | Literal["auto"] = "auto"


class RetrainSettings(Section):
    steps: PositiveInt | Literal["auto"] = "auto"
