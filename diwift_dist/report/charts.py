"""The geometry of the report's plots. A template draws them, so that users' text is escaped in one place."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.ticker import MaxNLocator

from diwift_dist.report.formats import MINUS

Point = Sequence[float]


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: Sequence[float] = (0, 0.25, 0.5, 0.75, 1)
    as_percent: bool = True

    @classmethod
    def around(cls, label: str, values: Iterable[float]) -> "Axis":
        values = list(values)
        margin = 0.04 * (max(values) - min(values)) or 0.01
        ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(min(values) - margin, max(values) + margin)
        return cls(label, list(ticks), as_percent=False)

    def fraction(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def text(self, tick: float) -> str:
        return f"{tick:.0%}" if self.as_percent else f"{round(tick, 9):zg}".replace("-", MINUS)


@dataclass(frozen=True)
class Line:
    points: Sequence[Point]
    style: str  # a class in style.css
    name: str = ""  # in the legend


@dataclass(frozen=True)
class Dot:
    point: Point
    style: str
    title: str
    text: str = ""


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis
    lines: list[Line] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    width: int = 320
    height: int = 290
    left, top = 52, 10

    @property
    def right(self) -> int:
        return self.width - 18

    @property
    def bottom(self) -> int:
        return self.height - 42

    def across(self, value: float) -> float:
        return round(self.left + self.x.fraction(value) * (self.right - self.left), 1)

    def up(self, value: float) -> float:
        return round(self.bottom - self.y.fraction(value) * (self.bottom - self.top), 1)

    def path(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.across(x)},{self.up(y)}" for x, y in points)


DIAGONAL = Line([(0, 0), (1, 1)], "guide")


def _curve_lines(curves: Sequence[Mapping[str, Any]], kind: str) -> list[Line]:
    if len(curves) == 1:
        return [
            Line(curves[0]["no_selection"][kind], "reference", "Every column"),
            Line(curves[0]["model"][kind], "series-0", "This model"),
        ]
    return [Line(curve["model"][kind], f"series-{index}", curve["class"]) for index, curve in enumerate(curves)]


def _threshold_dot(decision: Mapping[str, Any], x: str, y: str) -> list[Dot]:
    point = (decision.get(x), decision.get(y))
    return (
        [] if point[0] is None or point[1] is None else [Dot([point[0], point[1]], "series-0", "The saved threshold")]
    )


def roc_plot(curves: Sequence[Mapping[str, Any]], decision: Mapping[str, Any]) -> Plot:
    lines = [DIAGONAL, *_curve_lines(curves, "roc")]
    return Plot(
        Axis("False-positive rate"), Axis("Recall"), lines, _threshold_dot(decision, "false_positive_rate", "recall")
    )


def precision_plot(curves: Sequence[Mapping[str, Any]], decision: Mapping[str, Any]) -> Plot:
    share = curves[0]["model"]["share"]
    chance = [Line([(0, share), (1, share)], "guide")] if len(curves) == 1 else []
    lines = chance + _curve_lines(curves, "precision_recall")
    return Plot(Axis("Recall"), Axis("Precision"), lines, _threshold_dot(decision, "recall", "precision"))


def calibration_plot(bins: Sequence[Mapping[str, Any]]) -> Plot:
    bars = [Line([(each["stated"], end) for end in each["interval"]], "series-0 whisker") for each in bins]
    dots = [Dot((each["stated"], each["observed"]), "series-0", f"Rows: {each['rows']:,}") for each in bins]
    return Plot(Axis("Stated probability"), Axis("Observed share"), [DIAGONAL, *bars], dots)


def front_plot(front: Mapping[str, Any]) -> Plot | None:
    """Accuracy against stability. Points are numbered as in the table; those with no stability are left out."""
    points = {
        index: point
        for index, point in enumerate(front["points"], 1)
        if point["accuracy"] and point["stability"]["mean"] is not None
    }
    if not points:
        return None
    groups: dict[str, list[Point]] = {point["group"]: [] for point in points.values()}
    bars, dots = [], []
    for index, point in points.items():
        style = f"series-{list(groups).index(point['group']) % 6}"
        x, y = point["stability"]["mean"], point["accuracy"]["mean"]
        groups[point["group"]].append((x, y))
        bars.append(Line([(end, y) for end in point["stability"]["interval"] or (x, x)], f"{style} whisker"))
        bars.append(Line([(x, end) for end in point["accuracy"]["interval"] or (y, y)], f"{style} whisker"))
        dots.append(Dot((x, y), style if point["pareto"] else f"{style} hollow", point["label"], str(index)))
    lines = bars + [Line(line, f"series-{index % 6}", name) for index, (name, line) in enumerate(groups.items())]
    xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
    return Plot(Axis.around("Stability (Phi)", xs), Axis.around(front["accuracy_name"], ys), lines, dots, 480, 320)


def runs_of_ones(bits: str) -> str:
    """An SVG path, one unit high, that covers each 1."""
    return "".join(f"M{run.start()} 0h{len(run[0])}v1h-{len(run[0])}z" for run in re.finditer("1+", bits))


def bar_width(value: float, largest: float) -> str:
    return f"{100 * abs(value) / largest if largest else 0:.1f}%"
