"""Accuracy against cells read, as means over the suite."""

from functools import reduce

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.suite.comparison import CATBOOST, CEGB, FIXED, LIGHTGBM, Kept, ours

_OURS, _PEER = "#1f5fbf", "#6b7280"
_MOST = 0.75  # a method with fewer of the tables than this is left out, or it would shrink the mean for all
# Each point's title, and where that stands from the point: 1 to the right, -1 to the left.
_POINTS = {
    ours("budget"): ("diwift, max_columns", -1),
    ours("default"): ("diwift, default", -1),
    ours("none"): ("diwift, all columns", 1),
    FIXED: ("LightGBM, fixed columns", 1),
    CEGB: ("LightGBM, CEGB", -1),
    LIGHTGBM: ("LightGBM, all columns", -1),
    CATBOOST: ("CatBoost", -1),
}


def accuracy_against_cells(kept: Kept) -> Figure | None:
    """Over the tables that every plotted method has, each beside LightGBM on its own splits; None if there are none."""
    gaps = {contender: found for contender in _POINTS if len(found := kept.mean_gaps(contender, LIGHTGBM))}
    widest = max(map(len, gaps.values()), default=0)
    gaps = {contender: found for contender, found in gaps.items() if len(found) > _MOST * widest}
    if not gaps or (shared := reduce(pd.Index.intersection, (found.index for found in gaps.values()))).empty:
        return None

    places = {
        contender: (kept.means(contender, "share")[shared].mean(), found[shared].mean())
        for contender, found in gaps.items()
    }
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.axhline(0, color="#d1d5db", linewidth=1, zorder=0)
    own = [place for contender, place in places.items() if contender == ours(contender.setting)]
    axes.plot([x for x, _ in own], [y for _, y in own], color=_OURS, linewidth=1.5)
    for contender, place in places.items():
        (title, side), colour = _POINTS[contender], _OURS if place in own else _PEER
        axes.scatter(*place, color=colour, marker="o" if place in own else "s", s=42, zorder=3)
        align = {"ha": "left" if side > 0 else "right", "va": "bottom" if place in own else "center"}
        style = {"color": colour, "fontsize": 9, "bbox": {"color": "white", "pad": 1}, "zorder": 1}
        axes.annotate(title, place, (8 * side, 0), textcoords="offset points", **align, **style)
    axes.set(
        xlim=(-2, 124), xticks=range(0, 101, 25), xlabel="Cells read, %", ylabel="D² points against LightGBM on all"
    )
    axes.set_title(f"Means over {len(shared)} classification tables", fontsize=10, loc="left")
    axes.margins(y=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
