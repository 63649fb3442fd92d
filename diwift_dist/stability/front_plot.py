"""The front as a picture."""

from io import BytesIO
from itertools import groupby
from typing import Any

from matplotlib.figure import Figure

from diwift_dist.amounts import amount
from diwift_dist.stability.front import Front, Point, mean_of, size_of


def front_figure(front: Front) -> Figure:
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


def front_png(front: Front) -> bytes:
    buffer = BytesIO()
    front_figure(front).savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def _place(point: Point) -> tuple[Any, Any]:
    return mean_of(point["stability"]), mean_of(point["accuracy"])
