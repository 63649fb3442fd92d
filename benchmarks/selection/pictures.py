"""The pictures of docs/benchmarks.md. Each function gives None while it has nothing to show."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from benchmarks.selection.kept import Kept
from benchmarks.selection.studies import EVERY_METHOD, FAITHFULNESS_TABLES, PICTURED_METHODS
from diwift_dist.baselines.methods import METHODS
from diwift_dist.baselines.summary import draw


def masks(kept: Kept) -> Figure | None:
    pictures = {
        method: run["picture"] for method in PICTURED_METHODS for run in kept.runs("syn3", method) if "picture" in run
    }
    if not pictures:
        return None
    figure = Figure(figsize=(2.6 * len(pictures), 3.1), layout="constrained")
    panels = figure.subplots(1, len(pictures), squeeze=False)[0]
    for axes, (method, picture) in zip(panels, pictures.items(), strict=True):
        truth, read = (np.array([list(map(int, row)) for row in picture[part]]) for part in ("truth", "read"))
        order = np.argsort(-truth[:, 0], kind="stable")  # one side of the switch, then the other
        axes.pcolormesh(truth[order], cmap=ListedColormap(["#f0f0f0", "#9ecae1"]), edgecolors="white", linewidth=0.8)
        row, column = read[order].nonzero()
        axes.scatter(column + 0.5, row + 0.5, s=16, color="black")
        axes.set_xticks(np.arange(truth.shape[1]) + 0.5, [f"x{i + 1}" for i in range(truth.shape[1])], fontsize=7)
        axes.set(yticks=[], frame_on=False, title=METHODS[method].title)
        axes.tick_params(length=0)
        axes.invert_yaxis()
    return figure


def auc_against_columns(kept: Kept) -> Figure | None:
    def points_of(table: str) -> list[dict]:
        """Over the seeds that every method has, as splits differ more than methods do."""
        runs = {method: found for method in EVERY_METHOD if (found := kept.runs(table, method))}
        seeds = [{run["seed"] for run in found} for found in runs.values()]

        def mean(method: str, name: str) -> float:
            return float(np.mean([run[name] for run in runs[method] if all(run["seed"] in each for each in seeds)]))

        return [{"method": m, "auc": mean(m, "auc"), "columns_per_row": mean(m, "columns_per_row")} for m in runs]

    points = {table: points_of(table) for table in FAITHFULNESS_TABLES}
    if not any(points.values()):
        return None
    figure = Figure(figsize=(11.5, 3.5), layout="constrained")
    for axes, (table, means) in zip(figure.subplots(1, len(points)), points.items(), strict=True):
        draw(axes, means)
        axes.set_title(table)
    by_method = {marks.get_label(): marks for axes in figure.axes for marks in axes.collections}
    figure.legend(handles=list(by_method.values()), loc="outside right upper", frameon=False)
    return figure
