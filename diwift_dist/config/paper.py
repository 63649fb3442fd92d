"""The published objective."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from diwift_dist.config.section import Section


class PaperSettings(Section):
    epochs: PositiveInt = 10
    """Rounds of selector training. Each has its own temperature, and solves for the influence anew."""
    steps: PositiveInt | Literal["auto"] = "auto"
    """The selector's steps, over all rounds."""
    learning_rate: PositiveFloat = 1e-3
    initial_logit: float = 4.0
    """Where the gates start. Nearly open, the pretrained network is at the optimum that influence assumes."""
    min_temperature: Annotated[float, Field(gt=0, le=1)] = 1e-3
    """The paper's tau_min, towards which the temperature falls from 1."""
    damping: PositiveFloat = 1.0
    """Added to the exact Hessian, which is indefinite."""
    lissa_steps: PositiveInt = 80
    """Of the first solve; later ones start from the last solution and take a quarter as many."""
