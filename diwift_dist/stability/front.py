"""The front of accuracy, stability and cost: its points as JSON, and as a table."""

from collections.abc import Callable, Mapping, Sequence
from typing import NotRequired, TypedDict

import pandas as pd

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


class Front(TypedDict):
    """What `front.json` holds."""

    format_version: int
    method: str
    bootstraps: int
    accuracy_name: str
    has_costs: bool
    note: str
    points: list[Point]


def make_front(method: str, bootstraps: int, accuracy_name: str, note: str, points: Sequence[Point]) -> Front:
    """Mark the points that no other matches on all three means and beats on one."""
    merits = [_merits(point) for point in points]

    def is_beaten(own: tuple[float, ...]) -> bool:
        return any(other != own and all(a >= b for a, b in zip(other, own, strict=True)) for other in merits)

    return Front(
        format_version=FORMAT_VERSION,
        method=method,
        bootstraps=bootstraps,
        accuracy_name=accuracy_name,
        has_costs=any("cost" in point for point in points),
        note=note,
        points=[{**point, "pareto": not is_beaten(own)} for point, own in zip(points, merits, strict=True)],
    )


def front_table(front: Front) -> str:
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
