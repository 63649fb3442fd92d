"""Settings of the method: training, selection and its costs, the published objective, stability and tuning."""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    field_validator,
    model_validator,
)

from diwift_dist.config.section import Section

OTHER_COLUMNS = "*"
_Share = Annotated[float, Field(gt=0, le=1)]
_USUAL_LOGITS = {"soft": 0.0, "hard": 4.0}
_USUAL_FLOORS = {"soft": 1.0, "hard": 1e-3}
MAX_ALPHA = 20.0
DEFAULT_TRIALS = 20


class CostRow(Section):
    """A row pays `cost` for each cell of `column` that it reads, and `group_cost` once for each group it touches."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # YAML reads a column named 15 as a number

    column: str
    """A name, or "*" for every column that has no row of its own."""
    cost: float | None = None
    group: str | None = None
    group_cost: float | None = None
    latency_ms: float | None = None
    """How long a call to the group takes, or to the column if it has none."""

    @field_validator("cost", "group_cost", "latency_ms", mode="before")
    @classmethod
    def _not_a_truth_value(cls, amount: object) -> object:
        if isinstance(amount, bool):  # as YAML reads yes and no
            raise ValueError("a cost is a number, not true or false")
        return amount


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
    chains: PositiveInt | Literal["auto"] = "auto"
    """Independent LiSSA chains, which are averaged; "auto" is one for each worker, and at least two."""
    steps: PositiveInt = 60
    curvature: Literal["gauss_newton", "hessian"] = "gauss_newton"
    preconditioner: Literal["ekfac", "none"] = "ekfac"
    screen: bool = True
    """Withhold columns whose meaning shifts between the training and validation rows."""

    def chain_count(self, workers: int = 1) -> int:
        return max(2, workers) if self.chains == "auto" else self.chains


class SelectionSettings(Section):
    objective: Literal["routed", "profit", "paper", "none"] = "routed"
    body: Literal["tree", "mlp", "attention"] = "tree"
    depth: NonNegativeInt = 16
    """The most splits on a row's route. At 0, every row reads the same columns."""
    price: NonNegativeFloat | Literal["auto"] = "auto"
    """What reading a cell of average cost must gain, as a share of the null loss."""
    max_columns: PositiveFloat | None = None
    """A bound on the mean number of columns read per row."""
    always: tuple[str, ...] = ()
    costs: str | tuple[CostRow, ...] | None = None
    """The cost table: its path, its rows, or a mapping of column to cost. Without one, each cell costs 1."""
    max_cost: NonNegativeFloat | None = None
    """A bound on the mean cost of a row."""
    cost_cap: NonNegativeFloat | None = None
    """A bound on the cost of every row, whatever its values."""
    max_rounds: PositiveInt | None = None
    """A bound on every row's rounds of calls. Free columns are taken to be at hand."""
    max_routes: PositiveInt | Literal["auto"] | None = "auto"
    """A bound on the tree's routes; "auto" is 24 where there are costs, and else none."""
    fallbacks: NonNegativeInt = 6
    """The most vendors that get a fit without them, for an outage. One that would hardly be missed gets none."""
    agreement: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of rows whose decision must match that of a model on all columns. A row stops reading early."""
    monotone: dict[str, Literal[-1, 0, 1]] = Field(default_factory=dict)
    """By column: 1 if the target, or the positive class's probability, may only rise with it; -1 if only fall."""
    confirmed_directions: tuple[str, ...] = ()
    """Columns whose direction is to hold although the training rows clearly contradict it."""
    temperature: PositiveFloat = 0.3
    """Where the temperature of a neural body's gates ends; it starts at 1."""
    influence_weight: NonNegativeFloat = 1.0
    steps: PositiveInt | Literal["auto"] = "auto"

    @field_validator("costs", mode="before")
    @classmethod
    def _costs_as_rows(cls, costs: object) -> object:
        return [{"column": name, "cost": cost} for name, cost in costs.items()] if isinstance(costs, dict) else costs

    @field_validator("monotone", mode="before")
    @classmethod
    def _names_as_text(cls, directions: object) -> object:
        return {str(name): sign for name, sign in directions.items()} if isinstance(directions, dict) else directions


class RetrainSettings(Section):
    steps: PositiveInt | Literal["auto"] = "auto"
    refit: bool = True
    """Whether the predictor is at last trained again, on the training and validation rows together."""
    pairs: bool = True
    """Whether the boosted trees get the label rates of those pairs of categories that clearly tell something."""


class PaperSettings(Section):
    gates: Literal["soft", "hard"] = "soft"
    """A soft gate scales its cell, so every cell is read. A hard gate passes its cell or zeroes it."""
    epochs: PositiveInt = 10
    """Rounds of selector training. Each has its own temperature, and solves for the influence anew."""
    steps: NonNegativeInt | Literal["auto"] = "auto"
    """The selector's steps, over all rounds; 0 leaves it untrained."""
    learning_rate: PositiveFloat = 1e-4
    initial_logit: float | Literal["auto"] = "auto"
    """Where the gates start; "auto" is 0 (half open) for soft gates, and 4 for hard ones, which then hide nothing."""
    min_temperature: _Share | Literal["auto"] = "auto"
    """The paper's tau_min, to which the temperature falls from 1; "auto" is 1 for soft gates and 0.001 for hard."""
    damping: PositiveFloat = 1.0
    """Added to the exact Hessian, which is indefinite."""
    lissa_steps: PositiveInt = 80
    """Of the first solve; later ones start from the last solution and take half as many."""
    checkpoint: _Share = 1.0
    """The share of pretraining after which its weights are taken."""

    @property
    def starting_logit(self) -> float:
        return _USUAL_LOGITS[self.gates] if self.initial_logit == "auto" else self.initial_logit

    @property
    def final_temperature(self) -> float:
        return _USUAL_FLOORS[self.gates] if self.min_temperature == "auto" else self.min_temperature


class StabilitySettings(Section):
    bootstraps: NonNegativeInt = 0
    alpha: float = Field(default=1.0, ge=0, le=MAX_ALPHA)
    """The stability penalty. It acts only when there are bootstraps or a previous run."""
    previous: str | None = None

    @field_validator("bootstraps")
    @classmethod
    def _can_be_compared(cls, bootstraps: int) -> int:
        if bootstraps == 1:
            raise ValueError("stability is undefined for one run; ask for two or more")
        return bootstraps


class Range(Section):
    low: float
    high: float
    log: bool = True
    integer: bool = False

    @model_validator(mode="after")
    def _is_drawable(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and self.low <= 0:
            raise ValueError("a logarithmic range must start above zero; add `log: false`")
        return self


Choices = Annotated[tuple[bool | int | float | str, ...], Field(min_length=1)]
# Told apart by shape, so that an error speaks of the kind that was meant.
_KIND = Discriminator(lambda values: "range" if isinstance(values, dict | Range) else "choices")
Space = dict[str, Annotated[Annotated[Range, Tag("range")] | Annotated[Choices, Tag("choices")], _KIND]]


class TuningSettings(Section):
    trials: NonNegativeInt = 0
    """Including the one that keeps the run's own settings."""
    search: Literal["grid", "random", "optuna"] = "optuna"
    space: Space = Field(default_factory=dict)
    """Dotted keys, each with a list of choices or a range. Empty means the built-in space."""
    rungs: PositiveInt = 2
    reduction: int = Field(default=3, ge=2)
    """Each rung trains this many times longer than the one before, on this many times fewer trials."""
    finalists: PositiveInt = 3
    """The best trials that are bootstrapped. The run's own settings join them."""
    bootstraps: int = Field(default=5, ge=5)
    stability_weight: NonNegativeFloat = 0.05
    """At 0.05, a tenth of Phi is worth one column per row."""

    @property
    def grid_size(self) -> int:
        return math.prod(len(choices) for choices in self.space.values() if isinstance(choices, tuple))
