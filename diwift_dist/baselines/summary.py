"""A comparison as text, as CSV and as a plot. None of them holds any text from the user's table."""

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from diwift_dist.baselines.methods import METHODS
from diwift_dist.storage import Location

TABLE, PLOT = "compare.csv", "compare.png"
_FIGURES = {  # heading and format
    "auc": ("AUC", "{:.4f}"),
    "average_precision": ("Avg. precision", "{:.4f}"),
    "log_loss": ("Log loss", "{:.4f}"),
    "columns_per_row": ("Columns", "{:.1f}"),
    "flip_rate": ("Flips", "{:.1%}"),
    "judged_auc": ("Judged AUC", "{:.4f}"),
}
_MARKERS = "*osDv^<>PXh"


def as_text(results: Sequence[Mapping[str, Any]]) -> str:
    columns = {
        heading: ["-" if result[name] is None else style.format(result[name]) for result in results]
        for name, (heading, style) in _FIGURES.items()
    }
    return pd.DataFrame(columns, index=[result["title"] for result in results]).to_string()


def draw(axes: Axes, results: Sequence[Mapping[str, Any]]) -> None:
    """A method has the same marker and colour in every plot."""
    for result in results:
        if result["auc"] is not None:
            index = list(METHODS).index(result["method"])
            axes.scatter(
                result["columns_per_row"],
                result["auc"],
                s=50 if index else 220,
                marker=_MARKERS[index % len(_MARKERS)],
                color=colormaps["tab10"](index - 1) if index else "black",
                label=METHODS[result["method"]].title,
            )
    axes.set(xlabel="Columns per row", ylabel="Test AUC")
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)


def save(results: Sequence[Mapping[str, Any]], out: Location) -> None:
    table = pd.DataFrame(results, columns=["method", *_FIGURES, "valid_log_loss"])
    table["trial"] = [json.dumps(result["trial"]) for result in results]
    figure, picture = Figure(figsize=(8, 4.2), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    draw(axes, results)
    if axes.collections:
        figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(picture, format="png", dpi=130)
    (out / TABLE).write_bytes(table.to_csv(index=False).encode())
    (out / PLOT).write_bytes(picture.getvalue())
