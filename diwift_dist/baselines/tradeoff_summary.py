"""The trade-off as text, as JSON and as a plot."""

from io import BytesIO

import pandas as pd
from matplotlib.figure import Figure

from diwift_dist.amounts import amount
from diwift_dist.baselines.tradeoff import BudgetPoint, Tradeoff
from diwift_dist.evaluation.metrics import TITLES, Metrics
from diwift_dist.storage import Location

JSON, PLOT = "tradeoff.json", "tradeoff.png"


def as_text(tradeoff: Tradeoff) -> str:
    metric, title, unit = tradeoff["metric"], TITLES[tradeoff["metric"]], "cost" if tradeoff["has_costs"] else "columns"

    def line(point: BudgetPoint) -> dict[str, str]:
        interval = point["gain_interval"]
        return {
            "budget": amount(point["budget"]),
            f"routed: {unit}": amount(_cost(point["routed"])),
            f"routed: {title}": _number(point["routed"][metric]),
            f"fixed: {unit}": amount(_cost(point["fixed"])),
            f"fixed: {title}": _number(point["fixed"][metric]),
            "gain [95%]": f"{point['gain']:+.4f} [{interval[0]:+.4f}, {interval[1]:+.4f}]" if interval else "-",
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


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"
