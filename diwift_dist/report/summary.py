"""A run's result in plain words. These return text, which the caller escapes."""

import math
from typing import NamedTuple

from diwift_dist.amounts import plain
from diwift_dist.evaluation.schema import Comparison, Evaluation, Measured
from diwift_dist.report import pays
from diwift_dist.report.figures import counted, money, number, percent, signed, significant, span
from diwift_dist.tasks.metrics import TITLES, Metrics


class Tile(NamedTuple):
    label: str
    figure: str
    note: str


def own_metrics(run: Evaluation) -> Metrics:
    return run[run["evaluated_on"]]


def primary_metric(run: Evaluation) -> str:
    """A regression from an earlier version names no loss."""
    return "auc" if run["task"] != "regression" else run["loss"]["metric"] if "loss" in run else "r2"


def factor(share: float) -> str:
    """A share of a logarithm, as what it multiplies by."""
    return f"\N{MULTIPLICATION SIGN}{plain(math.exp(share), 3)}"


def reads_nothing(run: Evaluation) -> bool:
    return own_metrics(run)["columns_per_row"] == 0


def rows_name(run: Evaluation) -> str:
    return "test" if run["evaluated_on"] == "test" else "validation"


def digits(run: Evaluation) -> dict[str, int]:
    """The decimal places of each metric. Those in the user's units follow their size."""

    def places(size: float | None, fewest: int) -> int:
        return min(max(2 - math.floor(math.log10(size or 1)), fewest), 12)

    error = places(own_metrics(run).get("rmse"), 0)
    cost = places(run["cost"]["mean"] or run["cost"]["all_columns"], 2) if "cost" in run else 1
    return dict.fromkeys(TITLES, 3) | {"rmse": error, "mae": error, "columns_per_row": 1, "cost_per_row": cost}


def headline(run: Evaluation) -> str:
    """How accurate, at what cost or on how many columns per row, against reading all of them."""
    ours, key, places = own_metrics(run), _leading_metric(run), digits(run)
    score = f"a {rows_name(run)} {_name(key)} of {number(ours[key], places[key])}"
    if run["objective"] == "none":
        return f"The model reads {counted(ours['columns_per_row'] or 0, 'column')} for every row, and reaches {score}."
    if "no_selection" in run:
        score += f", against {number(run['no_selection'][key], places[key])} with every column"
    if reads_nothing(run):
        return f"The model reads nothing, and gives every row the same prediction: {score}."
    if "cost" in run:
        mean, full = money(run["cost"]["mean"]), money(run["cost"]["all_columns"])
        return f"At a cost of {mean} per row instead of {full}, the model reaches {score}."
    verb = "Selecting" if run["objective"] == "paper" else "Reading"  # its selector sees the whole row
    width = counted(len(run["column_shares"]), "column")
    return f"{verb} {number(ours['columns_per_row'], 1)} of {width} per row, the model reaches {score}."


def verdict(run: Evaluation) -> str:
    """Whether the headline's gap is more than chance."""
    key = _leading_metric(run)
    if key != primary_metric(run):
        held = f"one {'class' if key == 'log_loss' else 'value'}, so {TITLES[primary_metric(run)]}"
        return f"The {rows_name(run)} rows hold only {held} is undefined."
    if run["objective"] == "none":
        return "No selection was asked for."
    if "difference" not in run:
        return "These figures hold for new rows only if the model was not fitted on the rows given."
    return f"The difference, {_judged(run, run['difference'][key])}."


def price_of_directions(run: Evaluation) -> str:
    """What the monotone directions cost, against the same fit without them."""
    key, free = _leading_metric(run), run["unconstrained"]
    without = f"Without the directions, {_name(key)} is {number(free['metrics'][key], digits(run)[key])}."
    return (
        f"{without} Their effect, {_judged(run, free['difference'][key])}." if key == primary_metric(run) else without
    )


def agreement(run: Evaluation) -> str:
    """How often the decision is that of the model with every column, if a share was asked for."""
    if "agreement_asked" not in run or "agreement_with_no_selection" not in run:
        return ""
    reached = run["agreement_with_no_selection"]
    low, high = (percent(end, 1) for end in reached["interval"] or ())
    return (
        f"Its decision is that of the model with every column for {percent(reached['value'], 1)} of {rows_name(run)} "
        f"rows (95% interval {low} to {high}); {100 * run['agreement_asked']:g}% was asked for."
    )


def cost_tiles(run: Evaluation) -> list[Tile]:
    cost = run["cost"]
    return [
        Tile("Mean cost", money(cost["mean"]), f"for {number(own_metrics(run)['columns_per_row'], 1)} columns"),
        Tile("Saving", percent(cost["saving"]), f"every column costs {money(cost['all_columns'])}"),
        Tile("Worst row", money(cost["worst_row"]), f"{money(cost['worst_possible'])} is the most possible"),
    ]


def result_tiles(run: Evaluation) -> list[Tile]:
    """The figures that matter first: for two classes, those at the threshold in use."""
    ours, places = own_metrics(run), digits(run)
    reading = Tile("Columns per row", number(ours["columns_per_row"], 1), f"on average, of {len(run['column_shares'])}")
    if run["task"] == "regression":
        second = next(key for key in ("total_ratio", "share_below", "rmse") if key in ours)
        keys = primary_metric(run), second, "mae"
        tiles = [Tile(TITLES[key], number(ours[key], places[key]), _beside(run, key)) for key in keys]
        if "coverage" not in run:
            return [*tiles, reading]
        coverage = run["coverage"]
        return [*tiles, Tile("Coverage", percent(coverage["value"], 1), f"of {percent(coverage['nominal'])} intervals")]
    decision = run["decision"]
    sizes = [sum(counts) for counts in decision["confusion"]]
    accuracy = Tile(
        "Accuracy", percent(decision["accuracy"], 1), f"{percent(max(sizes) / sum(sizes), 1)} with no model"
    )
    if decision["positive"] is None:
        return [
            accuracy,
            *(Tile(TITLES[key], number(ours[key]), _beside(run, key)) for key in ("auc", "log_loss")),
            reading,
        ]
    if "error_cost" in decision:
        errors = decision["error_cost"]
        last = Tile("Cost of errors", money(errors["per_row"]), f"per row; {money(errors['no_model'])} with no model")
    elif decision["threshold"] is not None:
        last = Tile("False-positive rate", percent(decision["false_positive_rate"], 1), "of the other rows")
    else:
        last = accuracy
    threshold = "set by its stake" if follows_stake(run) else f"of {significant(positive_threshold(run))}"
    return [
        Tile(f"Called {decision['positive']}", percent(decision["alert_rate"], 1), f"at a threshold {threshold}"),
        Tile("Recall", percent(decision["recall"], 1), f"of the rows that are {decision['positive']}"),
        Tile("Precision", percent(decision["precision"], 1), "of the calls are right"),
        last,
    ]


def follows_stake(run: Evaluation) -> bool:
    """Whether the threshold differs by row."""
    return run["decision"]["threshold"] is None and "error_cost" in run["decision"]


def positive_threshold(run: Evaluation) -> float:
    """The probability of the positive class at which a row is given it."""
    threshold = run["decision"]["threshold"]
    if threshold is None:
        return 0.5
    return threshold if run["decision"]["positive"] == run["classes"][1] else 1 - threshold


def rivals(run: Evaluation) -> list[Comparison]:
    """The other models that were measured on the same rows."""
    found: list[Comparison] = []
    if "no_selection" in run and run["objective"] != "none":
        found.append({"name": "Every column", "metrics": run["no_selection"], "difference": run["difference"]})
    return found + [each for each in (run.get("challenger"), run.get("unconstrained")) if each]


def summary_lines(run: Evaluation) -> list[str]:
    """The report's first screen, for the console and for Prefect."""
    lines = [headline(run)]
    if "cost" in run:
        lines.append(_in_a_line(cost_tiles(run)))
        if paid := [f"{each['group']} {percent(each['share_of_rows'])}" for each in run["cost"]["groups"][:8]]:
            lines.append(f"Rows that pay for: {', '.join(paid)}")
    if "calls" in run and (wait := run["calls"].get("wait_ms")):
        lines.append(f"Mean wait: {number(wait['mean'], 0)} ms; 95th percentile: {number(wait['p95'], 0)} ms")
    lines += [_in_a_line(result_tiles(run)), agreement(run), *(pays.summary_lines(run) if "money" in run else ())]
    return [line for line in lines if line]


def _in_a_line(tiles: list[Tile]) -> str:
    return "; ".join(f"{tile.label}: {tile.figure}" for tile in tiles)


def _leading_metric(run: Evaluation) -> str:
    first, fallback = primary_metric(run), "rmse" if run["task"] == "regression" else "log_loss"
    return fallback if own_metrics(run)[first] is None else first


def _name(key: str) -> str:
    return "log loss" if key == "log_loss" else TITLES[key]


def _beside(run: Evaluation, key: str) -> str:
    if "no_selection" in run and run["objective"] != "none":
        return f"{number(run['no_selection'][key], digits(run)[key])} with every column"
    return f"95%: {span(run['intervals'][key], digits(run)[key])}"


def _judged(run: Evaluation, gap: Measured | None) -> str:
    """Of a metric for which higher is better."""
    assert gap is not None
    low, high = gap["interval"] or (0, 0)
    if low > 0:
        meaning = "is a gain beyond chance"
    elif high < 0:
        meaning = "is a loss beyond chance"
    else:
        meaning = f"could be chance on {counted(run['rows'][run['evaluated_on']], 'row')}"
    places = 4 if max(-low, high) < 0.01 else 3
    return f"{signed(gap['value'], places)} (95% interval {span(gap['interval'], places)}), {meaning}"
