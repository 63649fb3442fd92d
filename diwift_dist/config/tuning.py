"""What to tune, over which ranges, and how."""

import math
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, Tag, model_validator

from diwift_dist.config.section import Section

DEFAULT_TRIALS = 20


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
