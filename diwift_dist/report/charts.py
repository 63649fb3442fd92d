"""The geometry of the report's plots. A template draws them, so that users' text is escaped in one place."""

import base64
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Literal

from matplotlib.ticker import MaxNLocator

from diwift_dist.amounts import plain
from diwift_dist.evaluation.schema import (
    CalibrationBin,
    CallPath,
    ClassCurves,
    Curves,
    Decision,
    Effect,
    PredictionBand,
    RouteSummary,
)
from diwift_dist.report.figures import MINUS
from diwift_dist.stability.front import StabilityFront, front_png

Point = Sequence[float]


@dataclass(frozen=True)
class Axis:
    label: str
    ticks: Sequence[float] = (0, 0.25, 0.5, 0.75, 1)
    as_percent: bool = True
    texts: Sequence[str] = ()  # one for each tick, in place of its number

    @classmethod
    def around(cls, label: str, values: Iterable[float], steps: int = 5, as_percent: bool = False) -> "Axis":
        values = list(values)
        low, high = min(values), max(values)
        margin = 0 if high > low else max(abs(low) * 1e-6, 0.01)
        ticks = MaxNLocator(steps, steps=[1, 2, 2.5, 5, 10]).tick_values(low - margin, high + margin)
        return cls(label, list(map(float, ticks)), as_percent)

    def fraction(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def text(self, tick: float) -> str:
        if self.texts:
            return self.texts[list(self.ticks).index(tick)]
        step = self.ticks[1] - self.ticks[0]
        fine = (each for each in _UNITS if each[0] <= min(2 * step, max(map(abs, self.ticks))))
        unit, suffix = (0.01, "%") if self.as_percent else next(fine, (1, ""))
        text = plain(round(tick / step) * step / unit, 12).replace("-", MINUS)
        return text + suffix if tick or self.as_percent else text


_UNITS = ((1e9, "bn"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Line:
    points: Sequence[Point]
    style: str  # a class in style.css
    name: str = ""  # in the legend


@dataclass(frozen=True)
class Dot:
    point: Point
    style: str
    title: str = ""
    radius: float = 3.5


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis
    lines: list[Line] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    width: int = 320
    height: int = 290
    top = 10

    @property
    def left(self) -> int:
        return (24 if self.y.label else 8) + 7 * max(len(self.y.text(tick)) for tick in self.y.ticks)

    @property
    def right(self) -> int:
        return self.width - max(18, 4 * len(self.x.text(self.x.ticks[-1])))

    @property
    def bottom(self) -> int:
        return self.height - (42 if self.x.label else 22)

    def across(self, value: float) -> float:
        return round(self.left + self.x.fraction(value) * (self.right - self.left), 1)

    def up(self, value: float) -> float:
        return round(self.bottom - self.y.fraction(value) * (self.bottom - self.top), 1)

    def path(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.across(x)},{self.up(y)}" for x, y in points)


DIAGONAL = Line([(0, 0), (1, 1)], "guide")


def _curve_lines(curves: Sequence[ClassCurves], points: Callable[[Curves], Sequence[Point]]) -> list[Line]:
    if len(curves) > 1:
        return [Line(points(each["model"]), f"series-{index}", each["label"]) for index, each in enumerate(curves)]
    ours, theirs = curves[0]["model"], curves[0]["no_selection"]
    reference = [Line(points(theirs), "reference", "Every column")] if theirs else []
    return [*reference, Line(points(ours), "series-0", "This model")]


def _threshold_dot(x: float | None, y: float | None) -> list[Dot]:
    return [] if x is None or y is None else [Dot([x, y], "series-0", "The saved threshold")]


def roc_plot(curves: Sequence[ClassCurves], decision: Decision) -> Plot:
    lines = [DIAGONAL, *_curve_lines(curves, lambda each: each["roc"])]
    dots = _threshold_dot(decision.get("false_positive_rate"), decision.get("recall"))
    return Plot(Axis("False-positive rate"), Axis("Recall"), lines, dots)


def precision_plot(curves: Sequence[ClassCurves], decision: Decision) -> Plot:
    share = curves[0]["model"]["share"]
    chance = [Line([(0, share), (1, share)], "guide")] if len(curves) == 1 else []
    lines = chance + _curve_lines(curves, lambda each: each["precision_recall"])
    return Plot(
        Axis("Recall"), Axis("Precision"), lines, _threshold_dot(decision.get("recall"), decision.get("precision"))
    )


def calibration_plot(bins: Sequence[CalibrationBin]) -> Plot:
    bars = [Line([(each["stated"], end) for end in each["interval"]], "series-0 whisker") for each in bins]
    dots = [Dot((each["stated"], each["observed"]), "series-0", f"Rows: {each['rows']:,}") for each in bins]
    return Plot(Axis("Stated probability"), Axis("Observed share"), [DIAGONAL, *bars], dots)


def band_plot(bands: Sequence[PredictionBand]) -> Plot:
    points = [(each["predicted"], each["actual"]) for each in bands]
    x, y = (Axis.around(name, (value for point in points for value in point)) for name in ("Predicted", "Actual"))
    diagonal = Line([(end, end) for end in (x.ticks[0], x.ticks[-1])], "guide")
    return Plot(x, y, [diagonal], _band_dots(points, bands), 400, 320)


def residual_plot(bands: Sequence[PredictionBand]) -> Plot:
    points = [(each["predicted"], each["actual"] - each["predicted"]) for each in bands]
    bars = [
        Line([(at, mean - each["spread"]), (at, mean + each["spread"])], "series-0 whisker")
        for (at, mean), each in zip(points, bands, strict=True)
    ]
    x = Axis.around("Predicted", (at for at, _ in points))
    y = Axis.around("Residual", [0, *(end for bar in bars for _, end in bar.points)])
    return Plot(x, y, [Line([(x.ticks[0], 0), (x.ticks[-1], 0)], "guide"), *bars], _band_dots(points, bands), 400, 320)


def _band_dots(points: Sequence[Point], bands: Sequence[PredictionBand]) -> list[Dot]:
    return [Dot(point, "series-0", f"Rows: {each['rows']:,}", 2.5) for point, each in zip(points, bands, strict=True)]


def widest_residual(routes: Sequence[RouteSummary]) -> float:
    return max(abs(value) for route in routes for value in route["residual_quantiles"]) or 1.0


def box_path(quantiles: Sequence[float], reach: float) -> str:
    """An SVG path of a box with whiskers, one unit high, on a scale that puts `reach` at 1."""
    low, first, median, third, high = (round(value / reach, 4) for value in quantiles)
    return f"M{low} .5H{first}M{third} .5H{high}M{first} .2H{third}V.8H{first}ZM{median} .2V.8"


def effect_axis(effects: Sequence[Effect], regression: bool) -> Axis:
    """One scale for them all."""
    predictions = [value for effect in effects for value in effect["predictions"]]
    return Axis.around("", predictions or [0], 4, as_percent=not regression)


def effect_plot(effect: Effect, scale: Axis) -> Plot:
    values, texts = effect["values"], effect["texts"]
    dates = Axis("", [values[0], values[-1]], False, [texts[0][:10], texts[-1][:10]])
    points = list(zip(values, effect["predictions"], strict=True))
    dots = [Dot(point, "series-0", text, 1.5) for point, text in zip(points, texts, strict=True)]
    x = dates if effect["kind"] == "date" else Axis.around("", values, 3)
    return Plot(x, scale, [Line(points, "series-0")], dots, 240, 140)


def front_picture(front: StabilityFront) -> str:
    """The picture that `diwift stability` also saves, as a data URI."""
    return "data:image/png;base64," + base64.b64encode(front_png(front)).decode()


def runs_of_ones(bits: str) -> str:
    """An SVG path, one unit high, that covers each 1."""
    return "".join(f"M{run.start()} 0h{len(run[0])}v1h-{len(run[0])}z" for run in re.finditer("1+", bits))


def bar_width(value: float, largest: float) -> str:
    return f"{100 * abs(value) / largest if largest else 0:.1f}%"


@dataclass(frozen=True)
class Step:
    """A share of the rows in one round: they call some vendors, are decided, were decided before, or are pooled."""

    share: float
    kind: Literal["call", "decided", "gap", "pooled"]
    vendors: Sequence[str] = ()


def call_flow(paths: Sequence[CallPath]) -> list[list[Step]]:
    """For each round, steps from left to right. Rows that have made the same calls so far lie side by side."""
    known = sorted((path["rounds"], path["share"]) for path in paths if path["rounds"] is not None)
    pooled = [Step(path["share"], "pooled") for path in paths if path["rounds"] is None]
    flow = []
    for done in range(max((len(rounds) for rounds, _ in known), default=0)):
        steps = []
        for calls, members in groupby(((rounds[: done + 1], share) for rounds, share in known), itemgetter(0)):
            share = sum(map(itemgetter(1), members))
            ended = Step(share, "decided" if len(calls) == done else "gap")
            steps.append(Step(share, "call", calls[done]) if len(calls) > done else ended)
        flow.append(steps + pooled * (not done))
    return flow


def tint(index: int) -> str:
    """A colour for each of any number of things. Steps of the golden angle keep the hues apart."""
    return f"hsl({(210 + 137.5 * index) % 360:.0f} 62% 48%)"
