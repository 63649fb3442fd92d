"""Every method on one table, as text, CSV and a plot. Each method's metrics are a stage, so a comparison resumes."""

import io
import json
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from diwift_dist.amounts import amount
from diwift_dist.baselines import NAMES
from diwift_dist.baselines.data import BenchmarkData
from diwift_dist.baselines.methods import METHODS, measure, tune
from diwift_dist.baselines.network import judge
from diwift_dist.costs.limits import Limits
from diwift_dist.errors import DivergenceError, InputError
from diwift_dist.logs import progress_logger
from diwift_dist.runs.stages import Artifact
from diwift_dist.storage import Location
from diwift_dist.tables.rows import in_memory
from diwift_dist.tasks import Regression
from diwift_dist.tasks.numeric_losses import DEFAULT_LOSS

log = logging.getLogger(__name__)

Result = dict[str, Any]
"""A method's name, its title, and what `measure` returns."""
Results = Sequence[Mapping[str, Any]]

TABLE, PLOT = "compare.csv", "compare.png"
_METRICS: dict[str, tuple[str, Callable[[float], str]]] = {  # heading and format; a comparison has those of its task
    "auc": ("AUC", "{:.4f}".format),
    "average_precision": ("Avg. precision", "{:.4f}".format),
    "log_loss": ("Log loss", "{:.4f}".format),
    "d2": ("D²", "{:.4f}".format),
    "total_ratio": ("Total", "{:.3f}".format),
    "share_below": ("At or below", "{:.1%}".format),
    "r2": ("R²", "{:.4f}".format),
    "rmse": ("RMSE", amount),
    "mae": ("MAE", amount),
    "columns_per_row": ("Columns", "{:.1f}".format),
    "cost_per_row": ("Cost", amount),
    "errors_plus_fees": ("Errors + fees", amount),
    "flip_rate": ("Flips", "{:.1%}".format),
    "judged_auc": ("Judged AUC", "{:.4f}".format),
    "judged_d2": ("Judged D²", "{:.4f}".format),
    "judged_r2": ("Judged R²", "{:.4f}".format),
}
_MARKERS = "*osDpv^<>PXh"


def _result(name: str, table: BenchmarkData, trials: int) -> Result:
    method, settings, test = METHODS[name], table.settings, table.data.test
    if test is None:
        raise InputError("A comparison needs test rows, and this table has none")

    def compute() -> Artifact:
        progress_logger.info("Fitting %s", method.title)
        tuned = tune(method, table, method.trials(table)[:trials])
        return Artifact(facts=measure(tuned, in_memory(test), judge(table), table.seed))

    inputs = {"data": table.data.key, "method": name, "steps": table.steps, "trials": method.trials(table)[:trials]}
    if method.is_diwift:
        inputs |= settings.model_dump(mode="json", exclude={"data", "engine"})
    else:
        inputs |= {"seed": table.seed} | settings.selection.model_dump(mode="json", include={"costs", "always"})
        inputs |= settings.model_dump(mode="json", include={"decision"})
    return {"method": name, "title": method.title, **table.stages.run("compare", inputs, compute).facts}


def _spending_as_much(name: str, table: BenchmarkData, routed: Result) -> BenchmarkData:
    """With no bound of the user's, the fixed set may spend what the routed method did.

    So may the waterfall, unless errors have costs to weigh its fees against.
    """
    if name == "waterfall":
        bounded = table.payoff is not None or table.settings.selection.max_cost is not None
    else:
        bounded = name != "lightgbm-fixed" or Limits.of(table.settings.selection, table.costs).any_set
    if bounded:
        return table
    if routed.get("cost_per_row") or name == "waterfall":
        bound = {"selection.max_cost": routed["cost_per_row"] * (1 + 1e-9)}
    else:
        bound = {"selection.max_columns": max(1, math.ceil(routed["columns_per_row"] - 1e-6))}
    return replace(table, settings=table.settings.updated(bound))


def compare(table: BenchmarkData, names: Sequence[str], trials: int) -> list[Result]:
    """Metrics for each of the named methods that can run, in the order of `METHODS`."""
    results: dict[str, Result] = {}
    skipped = []
    for name, method in METHODS.items():
        if name not in names:
            continue
        if method.needs_costs and table.settings.selection.costs is None:
            skipped += [f"{method.title}: it needs --costs"] * (names is not NAMES)  # said only if it was asked for
        elif method.classes_only and isinstance(table.task, Regression):
            skipped.append(f"{method.title}: it cannot do regression")
        elif not method.any_loss and table.data.encoder.loss != DEFAULT_LOSS:
            skipped.append(f"{method.title}: it trains on squared error alone")
        elif not method.is_installed:
            skipped.append(f'{method.title}. In the clone, run: pip install ".[baselines]"')
        else:
            own = _spending_as_much(name, table, results["routed"]) if "routed" in results else table
            try:
                results[name] = _result(name, own, trials)
            except DivergenceError as error:
                skipped.append(f"{method.title}: {error}")
    if not results:
        raise InputError("None of the chosen methods could run. " + "; ".join(skipped))
    for reason in skipped:
        log.warning("Skipped %s", reason)
    return list(results.values())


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
    metric = next((name for name in ("d2", "r2") if any(name in result for result in results)), "auc")
    for result in results:
        if result[metric] is not None:
            index = list(METHODS).index(result["method"])
            axes.scatter(
                result[size],
                result[metric],
                s=50 if index else 220,
                marker=_MARKERS[index % len(_MARKERS)],
                color=colormaps["tab10"]((index - 1) % 10) if index else "black",
                label=METHODS[result["method"]].title,
            )
    axes.set(xlabel=f"{_METRICS[size][0]} per row", ylabel=f"Test {_METRICS[metric][0]}")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(lambda cost, _: amount(cost))
    axes.grid(alpha=0.3)


def save(results: Results, out: Location) -> None:
    names = [name for name in ("method", *_METRICS, "valid_log_loss", "valid_rmse", "valid_loss") if name in results[0]]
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
