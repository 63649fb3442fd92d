"""Stability control and tuning."""

from pydantic import NonNegativeFloat, NonNegativeInt

from diwift_dist.config.section import Section


class StabilitySettings(Section):
    bootstraps: NonNegativeInt = 0
    alpha: NonNegativeFloat = 1.0
    """The stability penalty. It acts only when there are bootstraps or a previous run."""
    previous: str | None = None


class TuningSettings(Section):
    trials: NonNegativeInt = 0
