"""Stability control."""

from pydantic import Field, NonNegativeInt, field_validator

from diwift_dist.config.section import Section

MAX_ALPHA = 20.0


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
