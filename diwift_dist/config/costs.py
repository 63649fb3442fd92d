"""A cost table as a setting holds it."""

from pydantic import ConfigDict, field_validator

from diwift_dist.config.section import Section

OTHER_COLUMNS = "*"


class CostRow(Section):
    """A row pays `cost` for each cell of `column` that it reads, and `group_cost` once for each group it touches."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # YAML reads a column named 15 as a number

    column: str
    """A name, or "*" for every column that has no row of its own."""
    cost: float | None = None
    group: str | None = None
    group_cost: float | None = None

    @field_validator("cost", "group_cost", mode="before")
    @classmethod
    def _not_a_truth_value(cls, amount: object) -> object:
        if isinstance(amount, bool):  # as YAML reads yes and no
            raise ValueError("a cost is a number, not true or false")
        return amount
