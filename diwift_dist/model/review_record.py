"""What a model keeps for those who review it and its predictions. None of it changes a mask or a probability."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from diwift_dist.model.saved import Saved

Policy = Literal["flag", "refer", "refuse"]
SuspectKind = Literal["missing", "unseen", "out_of_range"]


@dataclass(frozen=True)
class ReviewRecord:
    """A model saved without one has the defaults.

    on_suspect_input: what happens to a row that reads a cell of one of the `suspect_kinds`.
    plausible: for each number or date that can be read, its lowest and highest standardised cell that is in range.
    positive: of two classes, the code of the one to be found.
    adverse: the class code that adverse reasons speak for; in regression, 1 for high values and 0 for low ones.
        None where the labels leave it open, and no class was named.
    reason_codes: for some columns, the user's code and wordings.
    route_rows, route_scores: [routes], from the validation rows. A score is the accuracy, or else the MAE.
    """

    on_suspect_input: Policy = "flag"
    suspect_kinds: tuple[SuspectKind, ...] = ("missing", "unseen", "out_of_range")
    plausible: dict[str, tuple[float, float]] = field(default_factory=dict)
    positive: int = 1
    adverse: int | None = 1
    reason_codes: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    route_rows: tuple[int, ...] = ()
    route_scores: tuple[float | None, ...] = ()

    def to_saved(self) -> Saved:
        return asdict(self)

    @classmethod
    def from_saved(cls, saved: Saved) -> "ReviewRecord":
        return cls(
            saved["on_suspect_input"],
            tuple(saved["suspect_kinds"]),
            {name: (low, high) for name, (low, high) in saved["plausible"].items()},
            saved["positive"],
            saved["adverse"],
            {name: tuple(wording) for name, wording in saved["reason_codes"].items()},
            tuple(saved["route_rows"]),
            tuple(saved["route_scores"]),
        )


NO_RECORD = ReviewRecord()
