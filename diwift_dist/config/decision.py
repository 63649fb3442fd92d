"""How probabilities become decisions."""

from typing import Annotated, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from diwift_dist.config.section import Section

Share = Annotated[float, Field(gt=0, lt=1)]


class DecisionSettings(Section):
    """With neither costs nor a budget, the prediction is the likeliest class."""

    positive: str | None = None
    """Of two classes, the one to be found. Labels such as 0 and 1, or no and yes, need not name it."""
    false_positive_cost: PositiveFloat | None = None
    """What a false alert costs. If only one cost is given, the other is 1."""
    false_negative_cost: PositiveFloat | None = None
    """What a missed positive row costs."""
    alert_budget: Share | None = None
    """The largest share of validation rows that may be called positive."""
    false_positive_rate: Share = 0.01
    """The false-positive rate at which recall is reported."""

    @property
    def has_costs(self) -> bool:
        return self.false_positive_cost is not None or self.false_negative_cost is not None

    @property
    def sets_threshold(self) -> bool:
        return self.has_costs or self.alert_budget is not None

    @field_validator("positive", mode="before")
    @classmethod
    def _label_as_text(cls, label: object) -> str | None:
        return None if label is None else str(label)

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.has_costs and self.alert_budget is not None:
            raise ValueError("give costs or an alert budget, not both")
        return self
