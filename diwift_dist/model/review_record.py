"""What a model keeps for those who review it and its predictions. None of it changes a mask or a probability."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from diwift_dist.model.saved import Saved

Policy = Literal["flag", "refer", "refuse"]
SuspectKind = Literal["missing", "unseen", "out_of_range"]


@dataclass(frozen=True)
class UsualCells:
    """What one column held in training. Its numbers are in the units of cells.

    ordinary: the kinds, of "missing" and "unseen", that were too common to be suspect.
    counts: for each sign of a change, the read cells that showed it and those that could have.
    sizes: the distances from the value 0 below which a number is small, and above which it is large.
    ahead: for a column that moves on with time, the span past its range that later rows may reach.
    few_values: whether sound rows may all share one value, as those of one region or one product do.
    """

    ordinary: tuple[SuspectKind, ...] = ()
    counts: dict[str, tuple[int, int]] = field(default_factory=dict)
    sizes: tuple[float, float] | None = None
    ahead: tuple[float, float] | None = None
    few_values: bool = False

    @classmethod
    def from_saved(cls, saved: Saved) -> "UsualCells":
        counts = {sign: (shown, among) for sign, (shown, among) in saved["counts"].items()}
        sizes, ahead = (saved[key] and tuple(saved[key]) for key in ("sizes", "ahead"))
        return cls(tuple(saved["ordinary"]), counts, sizes, ahead, saved["few_values"])


@dataclass(frozen=True)
class ReviewRecord:
    """A model saved without one has the defaults.

    on_suspect_input: what happens to a row that reads a cell of one of the `suspect_kinds`.
    plausible: for each number or date that can be read, the ascending ends of the spans of cells that are in range.
    positive: of two classes, the code of the one to be found.
    adverse: the class code that adverse reasons speak for; in regression, 1 for high values and 0 for low ones.
        None where the labels leave it open, and no class was named.
    reason_codes: for some columns, the user's code and wordings.
    route_rows, route_scores: [routes], from the validation rows. A score is the accuracy, or else the MAE.
    usual: for each column that can be read, what a batch is set against. Formats 1 and 2 have none.
    allow_changed: the columns that the batch rule passes over, or "*" for all.
    """

    on_suspect_input: Policy = "flag"
    suspect_kinds: tuple[SuspectKind, ...] = ("missing", "unseen", "out_of_range")
    plausible: dict[str, tuple[float, ...]] = field(default_factory=dict)
    positive: int = 1
    adverse: int | None = 1
    reason_codes: dict[str, tuple[str | None, ...]] = field(default_factory=dict)
    route_rows: tuple[int, ...] = ()
    route_scores: tuple[float | None, ...] = ()
    usual: dict[str, UsualCells] = field(default_factory=dict)
    allow_changed: tuple[str, ...] = ()

    def to_saved(self) -> Saved:
        return asdict(self)

    @classmethod
    def from_saved(cls, saved: Saved) -> "ReviewRecord":
        return cls(
            saved["on_suspect_input"],
            tuple(saved["suspect_kinds"]),
            {name: tuple(ends) for name, ends in saved["plausible"].items()},
            saved["positive"],
            saved["adverse"],
            {name: tuple(wording) for name, wording in saved["reason_codes"].items()},
            tuple(saved["route_rows"]),
            tuple(saved["route_scores"]),
            usual={name: UsualCells.from_saved(each) for name, each in saved.get("usual", {}).items()},
            allow_changed=tuple(saved.get("allow_changed", ())),
        )


NO_RECORD = ReviewRecord()
