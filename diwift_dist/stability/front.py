"""The front of accuracy, stability and cost: its points as JSON, as a table and as a picture."""

from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from itertools import groupby
from typing import Any, NotRequired, TypedDict

import pandas as pd
from matplotlib.figure import Figure

from diwift_dist.amounts import amount
from diwift_dist.stability.summary import MeanWithInterval

FORMAT_VERSION = 1


class Point(TypedDict):
    """One setting, measured over bootstraps.

    changes: the settings that make it. group: the points that a plot joins. stability: Phi between the bootstraps,
    which share a prior if `given_prior`. disjoint: Phi between fits on two halves. columns, cost: per row.
    """

    label: str
    group: str
    changes: Mapping[str, object]
    accuracy: MeanWithInterval | None
    stability: MeanWithInterval | None
    columns: MeanWithInterval | None
    cost: NotRequired[MeanWithInterval | None]  # only with costs
    given_prior: bool
    disjoint: float | None
    pareto: NotRequired[bool]
    command: NotRequired[str]


class StabilityFront(TypedDict):
    """What `front.json` holds."""

    format_version: int
    method: str
    bootstraps: int
    accuracy_name: str
    has_costs: bool
    note: str
    points: list[Point]


def make_front(method: str, bootstraps: int, accuracy_name: str, note: str, points: Sequence[Point]) -> StabilityFront:
    """Mark the points that no other matches on all three means and beats on one."""
    merits = [_merits(point) for point in points]

    def is_beaten(own: tuple[float, ...]) -> bool:
        return any(other != own and all(a >= b for a, b in zip(other, own, strict=True)) for other in merits)

    return StabilityFront(
        format_version=FORMAT_VERSION,
        method=method,
        bootstraps=bootstraps,
        accuracy_name=accuracy_name,
        has_costs=any("cost" in point for point in points),
        note=note,
        points=[{**point, "pareto": not is_beaten(own)} for point, own in zip(points, merits, strict=True)],
    )


def front_table(front: StabilityFront) -> str:
    """Plain text, with 95% intervals in brackets."""
    points = front["points"]
    columns = {
        front["accuracy_name"]: [_estimate(point["accuracy"], "{:.4f}".format) for point in points],
        "Phi": [
            _estimate(point["stability"], "{:.3f}".format) + (" *" if point["given_prior"] else "") for point in points
        ],
    }
    if any(point["disjoint"] is not None for point in points):
        columns["Phi, disjoint halves"] = [_number(point["disjoint"], "{:.3f}".format) for point in points]
    columns["columns"] = [_estimate(point["columns"], "{:.1f}".format) for point in points]
    if front["has_costs"]:
        columns["cost"] = [_estimate(point["cost"], amount) for point in points]
    columns["on the front"] = ["yes" if point["pareto"] else "" for point in points]
    table = pd.DataFrame(columns, index=[point["label"] for point in points]).to_string()
    return table + "\n* given the prior" * any(point["given_prior"] for point in points)


def mean_of(estimate: MeanWithInterval | None) -> float | None:
    return estimate["mean"] if estimate else None


def size_of(point: Point) -> float:
    """The mean cost of a row, or without costs its number of columns."""
    return mean_of(point.get("cost", point["columns"])) or 0.0


def _merits(point: Point) -> tuple[float, ...]:
    """Higher is better. Phi is undefined only when the runs all agree."""
    accuracy, phi = mean_of(point["accuracy"]), mean_of(point["stability"])
    return accuracy or 0.0, 1.0 if phi is None else phi, -size_of(point)


def _number(value: float | None, style: Callable[[float], str]) -> str:
    return "undefined" if value is None else style(value)


def _estimate(estimate: MeanWithInterval | None, style: Callable[[float], str]) -> str:
    text = _number(mean_of(estimate), style)
    if not estimate or not estimate["interval"]:
        return text
    low, high = estimate["interval"]
    return f"{text} [{style(low)}, {style(high)}]"


def front_figure(front: StabilityFront) -> Figure:
    """Accuracy against Phi, with 95% intervals and a line for each group. Beaten points are hollow."""
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    drawn = [point for point in front["points"] if None not in _place(point)]
    for index, (group, members) in enumerate(groupby(drawn, lambda point: point["group"])):
        points, colour = list(members), f"C{index}"
        size = sum(map(size_of, points)) / len(points)
        described = f"cost {amount(size)}" if "cost" in points[0] else f"{size:.1f} columns"
        axes.plot(*zip(*map(_place, points), strict=True), color=colour, label=f"{group} ({described})")
        for point in points:
            x, y = _place(point)
            if interval := point["stability"] and point["stability"]["interval"]:
                axes.hlines(y, interval[0], interval[1], color=colour, alpha=0.3)
            if interval := point["accuracy"] and point["accuracy"]["interval"]:
                axes.vlines(x, interval[0], interval[1], color=colour, alpha=0.3)
            axes.plot(x, y, "o", color=colour, markerfacecolor=colour if point["pareto"] else "white")
            name = point["label"].removeprefix(f"{group}, ")
            axes.annotate(name, (x, y), xytext=(5, 5), textcoords="offset points", fontsize=8, color=colour)
    conditional = any(point["given_prior"] for point in drawn)
    axes.set_xlabel("Stability, Phi" + (" (given the prior, where alpha is above 0)" if conditional else ""))
    axes.set_ylabel(front["accuracy_name"])
    axes.set_title(f"{front['bootstraps']} bootstraps; filled points are on the front", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08)
    if drawn:
        axes.legend(frameon=False)
    return figure


def front_png(front: StabilityFront) -> bytes:
    buffer = BytesIO()
    front_figure(front).savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def _place(point: Point) -> tuple[Any, Any]:
    return mean_of(point["stability"]), mean_of(point["accuracy"])
