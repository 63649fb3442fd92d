"""The front of accuracy, stability and size: its points as JSON, and as a table."""

from collections.abc import Sequence
from typing import Any

FORMAT_VERSION = 1
Point = dict[str, Any]


def make_front(method: str, bootstraps: int, accuracy_name: str, note: str, points: Sequence[Point]) -> dict[str, Any]:
    """Mark the points that no other matches on all three means and beats on one."""
    merits = [_merits(point) for point in points]

    def is_beaten(own: tuple[float, ...]) -> bool:
        return any(other != own and all(a >= b for a, b in zip(other, own, strict=True)) for other in merits)

    return {
        "format_version": FORMAT_VERSION,
        "method": method,
        "bootstraps": bootstraps,
        "accuracy_name": accuracy_name,
        "note": note,
        "points": [point | {"pareto": not is_beaten(own)} for point, own in zip(points, merits, strict=True)],
    }


def front_table(front: dict[str, Any]) -> str:
    """Plain text, with 95% intervals in brackets."""
    points = front["points"]
    columns = {
        "point": [point["label"] for point in points],
        front["accuracy_name"]: [_estimate(point["accuracy"], 4) for point in points],
        "Phi": [_estimate(point["stability"], 3) + (" *" if point["given_prior"] else "") for point in points],
        "Phi, disjoint halves": [_number(point["disjoint"], 3) for point in points],
        "columns": [_estimate(point["columns"], 1) for point in points],
        "on the front": ["yes" if point["pareto"] else "" for point in points],
    }
    if all(point["disjoint"] is None for point in points):
        del columns["Phi, disjoint halves"]
    padded = [[cell.ljust(max(map(len, [name, *cells]))) for cell in (name, *cells)] for name, cells in columns.items()]
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    if any(point["given_prior"] for point in points):
        lines.append("* given the prior")
    return "\n".join(lines)


def mean_of(estimate: dict[str, Any] | None) -> float | None:
    return estimate["mean"] if estimate else None


def _merits(point: Point) -> tuple[float, ...]:
    """Higher is better. Phi is undefined only when the runs all agree."""
    accuracy, phi = mean_of(point["accuracy"]), mean_of(point["stability"])
    return accuracy or 0.0, 1.0 if phi is None else phi, -point["columns"]["mean"]


def _number(value: float | None, digits: int) -> str:
    return "undefined" if value is None else f"{value:.{digits}f}"


def _estimate(estimate: dict[str, Any] | None, digits: int) -> str:
    text = _number(mean_of(estimate), digits)
    if not estimate or not estimate["interval"]:
        return text
    low, high = estimate["interval"]
    return f"{text} [{low:.{digits}f}, {high:.{digits}f}]"
