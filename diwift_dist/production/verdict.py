"""What the gates made of one run, as its verdict.json keeps it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError
from typing_extensions import TypedDict

from diwift_dist.errors import InputError
from diwift_dist.runs.registry import VERDICT
from diwift_dist.storage import Location, storage_errors


class Figures(TypedDict, total=False):
    """On the new run's test rows. `current_` marks the current model's, and `promoted_` those that it had then."""

    rows: int
    auc: float | None
    current_auc: float | None
    promoted_auc: float | None
    r2: float | None
    current_r2: float | None
    promoted_r2: float | None
    rmse: float | None
    current_rmse: float | None
    mae: float | None
    current_mae: float | None
    cost_per_row: float | None
    current_cost_per_row: float | None
    stability: float | None
    share_of_rows_changed: float
    columns_came: list[str]
    columns_went: list[str]


class Verdict(BaseModel):
    """outcome: "held" passed and waits for a person; "unchanged" trained nothing, and names the earlier run."""

    model_config = ConfigDict(frozen=True)

    format_version: int = 1
    outcome: Literal["promoted", "held", "rejected", "unchanged"]
    run: str
    compared_with: str | None = None
    reasons: list[str]
    warnings: list[str] = []
    figures: Figures = {}

    @classmethod
    def read(cls, run: Location) -> "Verdict":
        try:
            with storage_errors(f"read {run / VERDICT}"):
                return cls.model_validate_json((run / VERDICT).read_bytes())
        except ValidationError:
            raise InputError(f"{run / VERDICT} is damaged") from None

    def write(self, run: Location) -> None:
        (run / VERDICT).write_json(self.model_dump(mode="json"))
