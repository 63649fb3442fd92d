"""The saved form of a model's parts, and the record that it keeps for those who review it."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diwift_dist.errors import InputError

Saved = dict[str, Any]
Arrays = dict[str, NDArray]
Part = TypeVar("Part")
Policy = Literal["flag", "refer", "refuse"]
SuspectKind = Literal["missing", "unseen", "out_of_range"]


def separate_arrays(saved: Saved) -> tuple[Saved, Arrays]:
    """JSON, and the arrays. Each is named by its path, such as "predictor.weights", which stays in its place."""
    arrays: Arrays = {}

    def without_arrays(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path[1:]] = np.array(value, order="C")
            return path[1:]
        if isinstance(value, dict):
            return {key: without_arrays(item, f"{path}.{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [without_arrays(item, f"{path}.{index}") for index, item in enumerate(value)]
        return value

    return without_arrays(saved, ""), arrays


def insert_arrays(description: Saved, arrays: Mapping[str, ArrayLike]) -> Saved:
    """The inverse of `separate_arrays`."""
    saved = deepcopy(description)
    for name, array in arrays.items():
        holder: Any = None
        value: Any = saved
        for step in name.split("."):
            holder, key = value, int(step) if isinstance(value, list) else step
            value = holder[key]
        holder[key] = np.asarray(array)
    return saved


def by_kind(kinds: Mapping[str, Callable[[Saved], Part]], saved: Saved) -> Part:
    """Restore a part with the reader that its "kind" names."""
    if saved["kind"] not in kinds:
        raise InputError(f"The model has a part of kind {saved['kind']!r}, from a newer diwift-dist; upgrade")
    return kinds[saved["kind"]](saved)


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
    explore: the share of rows that fetch every cell.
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
    explore: float = 0.0

    def to_saved(self) -> Saved:
        return {key: value for key, value in asdict(self).items() if key != "explore" or value}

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
            explore=saved.get("explore", 0.0),
        )


NO_RECORD = ReviewRecord()
