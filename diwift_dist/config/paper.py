"""The published objective."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from diwift_dist.config.section import Section

_Share = Annotated[float, Field(gt=0, le=1)]
_USUAL_LOGITS = {"soft": 0.0, "hard": 4.0}
_USUAL_FLOORS = {"soft": 1.0, "hard": 1e-3}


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
    """Of the first solve; later ones start from the last solution and take a quarter as many."""
    checkpoint: _Share = 1.0
    """The share of pretraining after which its weights are taken."""

    @property
    def starting_logit(self) -> float:
        return _USUAL_LOGITS[self.gates] if self.initial_logit == "auto" else self.initial_logit

    @property
    def final_temperature(self) -> float:
        return _USUAL_FLOORS[self.gates] if self.min_temperature == "auto" else self.min_temperature
