"""What wrong decisions cost: for each kind of error a number, or a number times one of the row's cells, its stake."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diwift_dist.arrays import Float64s
from diwift_dist.config import Settings
from diwift_dist.config.run import DecisionSettings, positive_index, required_positive
from diwift_dist.costs.limits import require_column
from diwift_dist.errors import InputError
from diwift_dist.tables.encoder import Column, Encoder, is_special
from diwift_dist.tables.rows import Cells, Masks, Rows

AS_STAKE = "be the stake in the cost of an error"
_NO_CODE = ". If it is a true amount, add --special-values COL= (in Python, special_values={COL: []})"


@dataclass(frozen=True)
class Stake:
    """A column of amounts, and its position among the cells. An amount is usable if it is a number from zero up."""

    at: int
    column: Column

    @property
    def zero(self) -> np.float32:
        """The cell of an amount of zero."""
        return np.float32(self.column.cell_of(0))

    def usable(self, cells: Cells) -> Masks:
        """[rows]."""
        return cells[:, self.at] >= self.zero

    def amounts(self, cells: Cells) -> Float64s:
        """[rows]. Zero where the amount is not usable."""
        own = cells[:, self.at]
        return np.where(own > self.zero, np.asarray(self.column.decode(own)).clip(0), 0.0)


@dataclass(frozen=True)
class ErrorCost:
    factor: float
    stake: Stake | None = None

    def __call__(self, cells: Cells) -> Float64s:
        """[rows]."""
        return self.factor * (np.ones(len(cells)) if self.stake is None else self.stake.amounts(cells))


@dataclass(frozen=True)
class Payoff:
    """The costs of the two errors, for classes coded 0 and 1. Its methods read no cell but the stakes."""

    positive: int
    false_negative: ErrorCost
    false_positive: ErrorCost

    @classmethod
    def of(cls, settings: DecisionSettings, encoder: Encoder) -> "Payoff | None":
        """None if the settings give no cost of an error."""
        if not settings.has_costs:
            return None
        miss, false_alert = (ErrorCost(factor, _stake(name, encoder)) for factor, name in settings.error_costs)
        if miss == false_alert:
            return cls(positive_index(encoder.classes, settings), miss, false_alert)
        return cls(required_positive(encoder.classes, settings, "The costs of errors depend"), miss, false_alert)

    @property
    def stakes(self) -> list[Stake]:
        both = self.false_negative.stake, self.false_positive.stake
        return list({stake.at: stake for stake in both if stake is not None}.values())

    @property
    def by_class(self) -> tuple[ErrorCost, ErrorCost]:
        """What an error costs in a row of the first class, and in one of the second."""
        costs = self.false_positive, self.false_negative
        return costs if self.positive else (costs[1], costs[0])

    @property
    def threshold(self) -> float | None:
        """The probability from which the second class is the cheaper decision; None if that differs by row."""
        first, second = self.by_class
        return first.factor / (first.factor + second.factor) if first.stake == second.stake else None

    def thresholds(self, cells: Cells) -> Float64s:
        """[rows]: the same for each row. It is a half where neither error costs anything."""
        if self.threshold is not None:
            return np.full(len(cells), self.threshold)
        first, second = self.at_risk(cells).T
        return np.divide(first, first + second, out=np.full(len(cells), 0.5), where=first + second > 0)

    def at_risk(self, cells: Cells) -> Float64s:
        """[rows, 2]: what a wrong decision costs if the row is of the first class, and if it is of the second."""
        return np.column_stack([cost(cells) for cost in self.by_class])

    def error_costs(self, cells: Cells, labels: NDArray, decisions: NDArray) -> Float64s:
        """[rows]: what each decision cost. Labels and decisions are class codes."""
        return self.at_risk(cells)[np.arange(len(cells)), labels] * (labels != decisions)

    def usable(self, cells: Cells) -> Masks:
        """[rows]: those that can be decided, since no stake is missing, negative or a special value."""
        return np.logical_and.reduce([np.ones(len(cells), bool), *(stake.usable(cells) for stake in self.stakes)])

    def check_stakes(self, rows: Rows, split: str) -> None:
        """Refuse labelled rows of which one that counts has no usable stake."""
        for stake in self.stakes:
            unusable = np.flatnonzero(~stake.usable(rows.cells) & (rows.weights > 0))
            if len(unusable):
                first = unusable[rows.ids[unusable].argmin()]
                cell = rows.cells[first, stake.at : stake.at + 1]
                fault = "missing" if np.isnan(cell[0]) else "a special value" if is_special(cell)[0] else "negative"
                shown = "" if fault == "missing" else f" ({stake.column.texts(cell)[0]})"
                raise InputError(
                    f"Row {rows.ids[first] + 1:,}: the stake {stake.column.name!r} is {fault}{shown}, so the cost of "
                    f"an error in that {split} row is not known. Give every row an amount of zero or more, or leave "
                    f"out those without one{_NO_CODE * (fault == 'a special value')}"
                )

    def to_saved(self) -> dict[str, Any]:
        costs = {"false_negative": self.false_negative, "false_positive": self.false_positive}
        saved = {name: {"factor": cost.factor, "column": cost.stake and cost.stake.at} for name, cost in costs.items()}
        return {"positive": self.positive, **saved}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any], encoder: Encoder) -> "Payoff":
        def cost(factor: float, column: int | None) -> ErrorCost:
            return ErrorCost(factor, None if column is None else Stake(column, encoder.columns[column]))

        return cls(saved["positive"], cost(**saved["false_negative"]), cost(**saved["false_positive"]))


def check_profit(settings: Settings) -> None:
    """Refuse a profit objective that has nothing to weigh, or settings that it cannot keep."""
    selection = settings.selection
    if selection.objective != "profit":
        return
    if settings.data.task == "regression":
        raise InputError("The profit objective weighs the costs of wrong decisions, so it needs two classes")
    if selection.costs is None:
        raise InputError("The profit objective needs the fees: give a cost table with --costs (in Python, costs=)")
    if None in (settings.decision.false_negative_cost, settings.decision.false_positive_cost):
        raise InputError(
            "The profit objective needs the costs of both errors, in the currency of the fees: give "
            "--false-negative-cost and --false-positive-cost (in Python, false_negative_cost= and false_positive_cost=)"
        )
    for name, usual in (("max_columns", None), ("agreement", None), ("price", "auto"), ("body", "tree")):
        if getattr(selection, name) != usual:
            raise InputError(
                f"The profit objective grows a tree that buys whatever pays for its fee, so it takes no {name}. "
                "To spend less, give max_cost or cost_cap"
            )


def profit_advice(settings: Settings) -> list[str]:
    """A notice for a fit that is given both fees and costs of errors, and does not weigh them."""
    if settings.selection.objective == "profit" or settings.selection.costs is None or not settings.decision.has_costs:
        return []
    return [
        "The costs of errors only set the threshold here, so a row may buy cells that do not pay. If they are in the "
        "currency of the fees, --objective profit (in Python, objective='profit') weighs the one against the other."
    ]


def _stake(name: str | None, encoder: Encoder) -> Stake | None:
    if name is None:
        return None
    require_column(name, encoder.names, encoder.set_aside, AS_STAKE)
    at = encoder.names.index(name)
    if not (column := encoder.columns[at]).quantity:
        raise InputError(
            f"Column {name!r} cannot {AS_STAKE}: it is read as a {column.kind}. "
            f"If it holds amounts, add --numeric COL (in Python, numeric=[{name!r}])"
        )
    return Stake(at, column)
