"""A comparison as text, as CSV and as a plot. None of them holds any text from the user's table."""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from diwift_dist.amounts import amount
from diwift_dist.baselines.methods import METHODS
from diwift_dist.storage import Location

Results = Sequence[Mapping[str, Any]]

TABLE, PLOT = "compare.csv", "compare.png"
_METRICS: dict[str, tuple[str, Callable[[float], str]]] = {  # heading and format; a comparison has those of its task
    "auc": ("AUC", "{:.4f}".format),
    "average_precision": ("Avg. precision", "{:.4f}".format),
    "log_loss": ("Log loss", "{:.4f}".format),
    "r2": ("R²", "{:.4f}".format),
    "rmse": ("RMSE", amount),
    "mae": ("MAE", amount),
    "columns_per_row": ("Columns", "{:.1f}".format),
    "cost_per_row": ("Cost", amount),
    "flip_rate": ("Flips", "{:.1%}".format),
    "judged_auc": ("Judged AUC", "{:.4f}".format),
    "judged_r2": ("Judged R²", "{:.4f}".format),
}
_MARKERS = "*osDv^<>PXh"


def as_text(results: Results) -> str:
    columns = {
        heading: ["-" if result[name] is None else style(result[name]) for result in results]
        for name, (heading, style) in _METRICS.items()
        if name in results[0]
    }
    return pd.DataFrame(columns, index=[result["title"] for result in results]).to_string()


def draw(axes: Axes, results: Results) -> None:
    """Accuracy against cost or columns. A method has the same marker and colour in every plot."""
    size = "cost_per_row" if any("cost_per_row" in result for result in results) else "columns_per_row"
    metric = "r2" if any("r2" in result for result in results) else "auc"
    for result in results:
        if result[metric] is not None:
            index = list(METHODS).index(result["method"])
            axes.scatter(
                result[size],
                result[metric],
                s=50 if index else 220,
                marker=_MARKERS[index % len(_MARKERS)],
                color=colormaps["tab10"](index - 1) if index else "black",
                label=METHODS[result["method"]].title,
            )
    axes.set(xlabel=f"{_METRICS[size][0]} per row", ylabel=f"Test {_METRICS[metric][0]}")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(lambda cost, _: amount(cost))
    axes.grid(alpha=0.3)


def save(results: Results, out: Location) -> None:
    names = [name for name in ("method", *_METRICS, "valid_log_loss", "valid_rmse") if name in results[0]]
    table = pd.DataFrame(results, columns=names)
    table["trial"] = [json.dumps(result["trial"]) for result in results]
    figure, picture = Figure(figsize=(8, 4.2), layout="constrained"), io.BytesIO()
    axes = figure.subplots()
    draw(axes, results)
    if axes.collections:
        figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(picture, format="png", dpi=130)
    (out / TABLE).write_bytes(table.to_csv(index=False).encode())
    (out / PLOT).write_bytes(picture.getvalue())
