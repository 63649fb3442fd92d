"""What a model keeps for review, and what the report sets beside it."""

from typing import Literal

from pydantic import ConfigDict, Field, NonNegativeFloat

from diwift_dist.config.section import Section


class ReviewSettings(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    on_suspect_input: Literal["flag", "refer", "refuse"] = "flag"
    """For a row that reads a suspect cell: name the cell, also withhold the decision, or raise an error."""
    suspect_kinds: tuple[Literal["missing", "unseen", "out_of_range"], ...] = Field(
        default=("missing", "unseen", "out_of_range"), min_length=1
    )
    """The kinds of cell that get a row referred or refused. All three are always named."""
    suspect_share: float = Field(default=0.004, ge=0, le=1)
    """The most training rows to flag for missing or unseen cells. Columns where those are commoner flag none."""
    allow_changed: tuple[str, ...] = ()
    """Columns with which a batch is scored though they have changed since training, or "*" for all."""
    range_margin: NonNegativeFloat = 0.5
    """How far past the training range a value is still in range, as a share of that range."""
    adverse: str | None = None
    """What adverse reasons speak for: one of two classes, by default the positive one; in regression high or low."""
    reason_codes: str | dict[str, tuple[str | None, ...]] | None = None
    """A code and its wordings for each column or group, or the path of a table with column, code and reason."""
    challenger: bool = True
    """Whether a run fits boosted trees on every column, for the report."""
