"""Accuracy against cost at several budgets, beside the best fixed set and a waterfall: as text, JSON and a plot."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from io import BytesIO
from itertools import compress
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from diwift_dist.amounts import amount
from diwift_dist.baselines import TRIALS
from diwift_dist.baselines.data import BenchmarkData, MaskedPredictor
from diwift_dist.baselines.methods import METHODS, Tuned, tune
from diwift_dist.baselines.waterfall import WaterfallSearch
from diwift_dist.config import Settings
from diwift_dist.costs.cost_table import with_cost_rows
from diwift_dist.costs.limits import check_constraints
from diwift_dist.errors import InputError
from diwift_dist.estimates import Estimate
from diwift_dist.executor import Executor
from diwift_dist.fit.fit import fit_reference
from diwift_dist.fit.intervals import set_aside
from diwift_dist.logs import progress_logger
from diwift_dist.network.runtime import one_thread
from diwift_dist.runs.stages import Artifact, Stages
from diwift_dist.storage import Location
from diwift_dist.tables.dataset import Dataset, per_exposure, scored_rows
from diwift_dist.tasks.metrics import TITLES, Metrics, values_of

FORMAT_VERSION = 1
_BUDGET_SHARES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75)
_MOST_COLUMNS = 48  # on a wider table, the shares are of this many average columns
JSON, PLOT = "tradeoff.json", "tradeoff.png"


class BudgetPoint(TypedDict):
    """One budget, on test rows. `gain` is the routed model's primary metric less the fixed set's, paired by row.

    With costs there is also the waterfall that has the least loss within the budget, and the same gain over it.
    """

    budget: float
    routed: Metrics
    fixed: Metrics
    fixed_columns: list[str]
    fixed_method: str
    gain: float | None
    gain_interval: list[float] | None
    waterfall: NotRequired[Metrics]
    waterfall_gain: NotRequired[float | None]
    waterfall_gain_interval: NotRequired[list[float] | None]
    command: NotRequired[str]


class Tradeoff(TypedDict):
    """What `tradeoff.json` holds. Without costs, budgets and costs count columns."""

    format_version: int
    metric: str
    has_costs: bool
    full_cost: float
    rows: int
    no_selection: Metrics
    points: list[BudgetPoint]


def with_budget(settings: Settings, budget: float) -> Settings:
    """The settings of one point's routed model."""
    return settings.updated({f"selection.{'max_columns' if settings.selection.costs is None else 'max_cost'}": budget})


def default_budgets(table: BenchmarkData) -> list[float]:
    """Shares of a full row's cost, as round numbers. None is too small to buy a column beyond those always read."""
    costs, always = table.costs, np.isin(table.data.encoder.names, table.settings.selection.always)
    if not costs.full_cost:
        raise InputError("Every column is free, so there is no cost to trade accuracy for")
    extra = costs.marginal(always)[~always]
    least = float(costs.cost(always)) + min(extra[extra > 0].tolist(), default=0.0)
    most = min(costs.full_cost, table.settings.selection.cost_cap or np.inf)
    whole = costs.full_cost * min(1, _MOST_COLUMNS / table.width)
    shares = [share * whole for share in _BUDGET_SHARES]
    rounded = [round(x) if table.settings.selection.costs is None else float(f"{x:.2g}") for x in shares]
    return sorted({float(f"{min(max(budget, least), most):.12g}") for budget in rounded})


def tradeoff(
    data: Dataset, settings: Settings, executor: Executor, stages: Stages, budgets: Sequence[float] = ()
) -> Tradeoff:
    """Each budget is one job. They share the pretraining, and a later `diwift run` at a budget finds its fit done."""
    if data.test is None:
        raise InputError("The trade-off is measured on test rows, and this table has none")
    table = BenchmarkData(*per_exposure(set_aside(data)[0], with_cost_rows(settings)), stages)
    budgets = sorted(set(budgets)) or default_budgets(table)
    for budget in budgets:
        check_constraints(with_budget(table.settings, budget).selection, data.encoder)
    reference = fit_reference(table.data, table.settings, executor, stages).on_training_rows(executor, stages).model
    progress_logger.info("Fitting at the budgets %s", "; ".join(map(amount, budgets)))
    assert table.data.test is not None
    rows = scored_rows(table.data.test, table.width, settings.seed)
    return Tradeoff(
        format_version=FORMAT_VERSION,
        metric=table.task.primary_metric,
        has_costs=settings.selection.costs is not None,
        full_cost=table.costs.full_cost,
        rows=len(rows),
        no_selection=values_of(table.estimates(rows, *reference.predict_with_mask(rows.cells))),
        points=executor.map(partial(_point, table), budgets, uses_device=True),
    )


def _point(table: BenchmarkData, budget: float) -> BudgetPoint:
    table = replace(table, settings=with_budget(table.settings, budget), parts={})
    inputs = {"data": table.data.key, **table.settings.model_dump(mode="json", exclude={"data", "engine"})}
    kept = table.stages.run("tradeoff", inputs, lambda: Artifact(facts={"point": _measure(table, budget)}))
    return kept.facts["point"]


@one_thread()
def _measure(table: BenchmarkData, budget: float) -> BudgetPoint:
    assert table.data.test is not None
    rows, metric = scored_rows(table.data.test, table.width, table.seed), table.task.primary_metric
    routed = tune(METHODS["routed"], table, [{}]).scorer
    method, fixed = _best_fixed(table)
    predictions, masks = fixed.predict_with_mask(rows.cells)
    ours, theirs = (
        table.estimates(rows, *routed.predict_with_mask(rows.cells)),
        table.estimates(rows, predictions, masks),
    )
    gain = _difference(ours[metric], theirs[metric])
    point = BudgetPoint(
        budget=budget,
        routed=values_of(ours),
        fixed=values_of(theirs),
        fixed_columns=list(compress(table.data.encoder.names, np.logical_or.reduce(masks))),
        fixed_method=method,
        gain=None if gain is None else gain.value,
        gain_interval=None if gain is None else gain.interval(),
    )
    if table.settings.selection.costs is not None:
        waterfall = replace(WaterfallSearch.of(table.data, table.settings), payoff=None).waterfall()
        by_hand = table.estimates(rows, *waterfall.predict_with_mask(rows.cells))
        gain = _difference(ours[metric], by_hand[metric])
        point["waterfall"], point["waterfall_gain"] = values_of(by_hand), None if gain is None else gain.value
        point["waterfall_gain_interval"] = None if gain is None else gain.interval()
    return point


def _best_fixed(table: BenchmarkData) -> tuple[str, MaskedPredictor]:
    """LightGBM on the best set that it finds, or this method unrouted: whichever has the lower validation loss."""
    unrouted = replace(table, settings=table.settings.updated({"selection": {"depth": 0, "agreement": None}}))
    boosted = METHODS["lightgbm-fixed"]
    candidates: dict[str, Tuned] = {
        "lightgbm": tune(boosted, table, boosted.trials(table)[:TRIALS]),
        "unrouted": tune(METHODS["routed"], unrouted, [{}]),
    }
    method = min(candidates, key=lambda name: candidates[name].valid_loss)
    return method, candidates[method].scorer


def _difference(one: Estimate | None, other: Estimate | None) -> Estimate | None:
    return None if one is None or other is None else one - other


def as_text(tradeoff: Tradeoff) -> str:
    metric, title, unit = tradeoff["metric"], TITLES[tradeoff["metric"]], "cost" if tradeoff["has_costs"] else "columns"

    def line(point: BudgetPoint) -> dict[str, str]:
        cells = {
            "budget": amount(point["budget"]),
            f"routed: {unit}": amount(_cost(point["routed"])),
            f"routed: {title}": _number(point["routed"][metric]),
            f"fixed: {unit}": amount(_cost(point["fixed"])),
            f"fixed: {title}": _number(point["fixed"][metric]),
            "gain [95%]": _gain(point["gain"], point["gain_interval"]),
        }
        if "waterfall" not in point:
            return cells
        return cells | {
            f"waterfall: {unit}": amount(_cost(point["waterfall"])),
            f"waterfall: {title}": _number(point["waterfall"][metric]),
            "gain over it [95%]": _gain(point["waterfall_gain"], point["waterfall_gain_interval"]),
        }

    everything = f"{title} {_number(tradeoff['no_selection'][metric])}, {unit} {amount(tradeoff['full_cost'])}"
    table = pd.DataFrame(map(line, tradeoff["points"])).to_string(index=False)
    return f"{table}\n\nReading every column: {everything}. All are means over {tradeoff['rows']:,} test rows."


def figure(tradeoff: Tradeoff) -> Figure:
    """Accuracy against what was spent, which can be less than the budget."""
    picture, metric = Figure(figsize=(7.5, 4.4), layout="constrained"), tradeoff["metric"]
    axes = picture.subplots()
    curves = {
        "Routed": ([point["routed"] for point in tradeoff["points"]], "o-"),
        "Best fixed set": ([point["fixed"] for point in tradeoff["points"]], "s--"),
    }
    if tradeoff["has_costs"]:
        curves["Waterfall"] = [point["waterfall"] for point in tradeoff["points"]], "^-."
    for label, (results, style) in curves.items():
        known = sorted((_cost(result), value) for result in results if (value := result[metric]) is not None)
        axes.plot([cost for cost, _ in known], [value for _, value in known], style, label=label)
    if (everything := tradeoff["no_selection"][metric]) is not None:
        axes.axhline(everything, color="grey", linestyle=":", label=f"Every column ({amount(tradeoff['full_cost'])})")
    axes.set(
        xlabel="Mean cost of a row" if tradeoff["has_costs"] else "Columns per row", ylabel=f"Test {TITLES[metric]}"
    )
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(lambda cost, _: amount(cost))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    return picture


def save(tradeoff: Tradeoff, out: Location) -> None:
    png = BytesIO()
    figure(tradeoff).savefig(png, format="png", dpi=110)
    (out / PLOT).write_bytes(png.getvalue())
    (out / JSON).write_json(tradeoff)


def _cost(metrics: Metrics) -> float:
    return metrics.get("cost_per_row", metrics["columns_per_row"]) or 0.0


def _gain(value: float | None, interval: list[float] | None) -> str:
    return f"{value:+.4f} [{interval[0]:+.4f}, {interval[1]:+.4f}]" if interval else "-"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
