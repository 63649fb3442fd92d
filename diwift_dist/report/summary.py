"""A run's result in plain words. These return text, which the caller escapes."""

from collections.abc import Mapping
from typing import Any

from diwift_dist.report.formats import counted, number, signed, span


def reads_nothing(metrics: Mapping[str, Any]) -> bool:
    return metrics[metrics["evaluated_on"]]["columns_per_row"] == 0


def rows_name(metrics: Mapping[str, Any]) -> str:
    return "test" if metrics["evaluated_on"] == "test" else "validation"


def headline(metrics: Mapping[str, Any]) -> str:
    """How accurate, on how many columns per row, against reading all of them."""
    ours, theirs = metrics[metrics["evaluated_on"]], metrics["no_selection"]
    figure, name = ("log_loss", "log loss") if ours["auc"] is None else ("auc", "AUC")
    score = f"a {rows_name(metrics)} {name} of {number(ours[figure])}"
    width = len(metrics["column_shares"])
    if metrics["objective"] == "none":
        return f"The model reads {counted(ours['columns_per_row'], 'column')} for every row, and reaches {score}."
    if reads_nothing(metrics):
        return (
            "The model reads nothing, and gives every row the same prediction: "
            f"{score}, against {number(theirs[figure])} with every column."
        )
    verb = "Selecting" if metrics["objective"] == "paper" else "Reading"  # its selector sees the whole row
    return (
        f"{verb} {number(ours['columns_per_row'], 1)} of {counted(width, 'column')} per row, the model reaches "
        f"{score}, against {number(theirs[figure])} with every column."
    )


def verdict(metrics: Mapping[str, Any]) -> str:
    """Whether the headline's gap is more than chance."""
    gap = metrics["difference"]["auc"]
    if gap is None:
        return f"The {rows_name(metrics)} rows hold only one class, so AUC is undefined."
    if metrics["objective"] == "none":
        return "No selection was asked for."
    low, high = gap["interval"]
    if low > 0:
        meaning = "is a gain beyond chance"
    elif high < 0:
        meaning = "is a loss beyond chance"
    else:
        meaning = f"could be chance on {counted(metrics['rows'][metrics['evaluated_on']], 'row')}"
    digits = 4 if max(-low, high) < 0.01 else 3
    return f"The difference, {signed(gap['value'], digits)} (95% interval {span(gap['interval'], digits)}), {meaning}."
