"""The picture of the cells that each method reads."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from benchmarks.paper.kept import Kept
from benchmarks.paper.runner import BENCHMARKED
from benchmarks.paper.studies import PICTURED_METHODS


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
        axes.set(yticks=[], frame_on=False, title=BENCHMARKED[method].title)
        axes.tick_params(length=0)
        axes.invert_yaxis()
    return figure
