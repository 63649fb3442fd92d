"""The limits on what rows may read, and the refusal of settings that cannot be kept on a table's columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from numpy.typing import NDArray

from diwift_dist.config.method import SelectionSettings
from diwift_dist.costs.cost_model import CostModel, Masks
from diwift_dist.costs.cost_table import cost_model
from diwift_dist.errors import InputError
from diwift_dist.estimates import mean
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.splits import DROPPED, IS_TARGET
from diwift_dist.tasks import Regression

LIMIT_STANDARD_ERRORS = 1.5  # the margin by which a limit on a mean is kept, so that it holds on fresh rows
ROUTES_WITH_COSTS = 24  # the default limit where there is a cost table, so that a committee can read the policy


@dataclass(frozen=True)
class Limits:
    """What rows may read, with `costs` in the user's unit. A limit that was not set is infinite.

    max_columns and max_cost bound the means over rows, and cost_cap bounds every row.
    max_rounds bounds every row's rounds of calls, for which free cells are at hand. max_routes bounds a tree's leaves.
    """

    costs: CostModel
    max_columns: float = math.inf
    max_cost: float = math.inf
    cost_cap: float = math.inf
    max_rounds: float = math.inf
    max_routes: float = math.inf

    @classmethod
    def of(cls, selection: SelectionSettings, costs: CostModel) -> "Limits":
        usual = None if selection.costs is None else ROUTES_WITH_COSTS
        routes = usual if selection.max_routes == "auto" else selection.max_routes
        bounds = selection.max_columns, selection.max_cost, selection.cost_cap, selection.max_rounds, routes
        return cls(costs, *(math.inf if bound is None else bound for bound in bounds))

    @property
    def any_set(self) -> bool:
        """Whether there is a limit on columns or cost."""
        return self.bounds_means or self.cost_cap < math.inf

    @property
    def bounds_means(self) -> bool:
        return min(self.max_columns, self.max_cost) < math.inf

    @property
    def fixed_cost(self) -> float:
        """The most that a set of columns may cost if every row reads it."""
        return min(self.max_cost, self.cost_cap)

    def for_fixed_set(self) -> "Limits":
        """Where every row reads the same columns, the limit on the mean cost is a cap too."""
        return replace(self, cost_cap=self.fixed_cost)

    def allow_row(self, masks: Masks) -> Masks:
        """[...], from [..., columns]: whether some row may read each of these sets."""
        return self.costs.cost(masks) <= self.cost_cap

    def within_reach(self, opened: Masks) -> Masks:
        """[columns]: whether a row that has these columns may read each one too."""
        return self.costs.cost(opened) + self.costs.marginal(opened) * ~opened <= self.cost_cap * (1 + 1e-9)

    def allow_fixed(self, masks: Masks) -> Masks:
        """[...], from [..., columns]: whether every row may read each of these sets."""
        return (masks.sum(-1) <= self.max_columns) & (self.costs.cost(masks) <= self.fixed_cost)

    def allow_means(self, masks: Masks, weights: NDArray, standard_errors: float = LIMIT_STANDARD_ERRORS) -> bool:
        """Whether masks [rows, columns] keep the limits on means, with that margin for other rows."""
        means = mean(masks.sum(1), weights), mean(self.costs.cost(masks), weights)
        return all(
            found.value + standard_errors * found.standard_error <= limit * (1 + 1e-9)
            for found, limit in zip(means, (self.max_columns, self.max_cost), strict=True)
        )


def check_constraints(selection: SelectionSettings, encoder: Encoder) -> None:
    check_named_columns(selection, encoder.names, {str(encoder.target): IS_TARGET, **encoder.set_aside})
    for name, direction in selection.monotone.items():
        if direction and encoder.columns[encoder.names.index(name)].categorical:
            raise InputError(f"Column {name!r} cannot be monotone: it holds categories, which have no order")
        if direction and encoder.columns[encoder.names.index(name)].scored:
            raise InputError(f"Column {name!r} cannot be monotone: it holds texts, which have no order")
        if direction and encoder.columns[encoder.names.index(name)].exposure:
            raise InputError(f"Column {name!r} needs no direction: predictions are in proportion to the exposure")
    if any(selection.monotone.values()) and len(encoder.classes) > 2:
        raise InputError(f"monotone needs two classes or a numeric target, not {len(encoder.classes)} classes")
    if selection.agreement is not None and isinstance(encoder.task, Regression):
        raise InputError("agreement stops reading once a decision is settled, and regression makes none; use max_cost")
    for name in ("max_cost", "cost_cap"):
        if selection.objective == "none" and getattr(selection, name) is not None:
            raise InputError(f"objective = 'none' reads every cell, so it cannot obey {name}")
    if selection.objective == "routed" and selection.body != "tree":
        for name in ("cost_cap", "agreement", "max_rounds", "max_routes"):
            if getattr(selection, name) not in (None, "auto"):
                raise InputError(f"Only the tree selector can keep {name}, and body is {selection.body!r}")
    if selection.objective == "paper":
        if isinstance(encoder.task, Regression):
            raise InputError("The published objective (objective = 'paper') is for classes, and cannot do regression")
        for name in ("costs", "max_cost", "cost_cap", "agreement", "monotone", "max_routes"):
            if getattr(selection, name) not in (None, {}, "auto"):
                raise InputError(f"The published objective looks at every cell of a row, so it cannot obey {name}")
    cost_model(selection, encoder)


def check_named_columns(
    selection: SelectionSettings, names: Sequence[str], set_aside: Mapping[str, str] | None = None
) -> None:
    """`names` are the columns that a model can read. `set_aside` gives the reason for others, where it is known."""
    for name in selection.always:
        require_column(name, names, set_aside or {}, "always be read")
    for name in selection.monotone:
        require_column(name, names, set_aside or {}, "be monotone")
    if selection.max_columns is not None and len(set(selection.always)) > selection.max_columns:
        raise InputError(f"More columns are always read than max_columns = {selection.max_columns:g} allows")


def require_column(name: str, names: Sequence[str], set_aside: Mapping[str, str], purpose: str) -> None:
    if name not in names:
        hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, names, n=1))
        cause = set_aside.get(name, f"the table has no such column that a model can read{hint}")
        if name in set_aside:
            cause += (" or is an audit column" if cause == DROPPED else "") + ", so it is not a feature"
        raise InputError(f"Column {name!r} cannot {purpose}: {cause}")
