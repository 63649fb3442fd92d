"""Whether the data pays, in plain words. These return text, which the caller escapes."""

import math
from typing import NamedTuple

from diwift_dist.evaluation.schema import Evaluation, Measured, PolicyCost
from diwift_dist.report.figures import counted, number, percent, significant, span

_TITLES = {
    "model": "This model",
    "waterfall": "A waterfall",
    "buy_everything": "Buying everything",
    "buy_nothing": "Buying nothing",
    "no_model": "One decision for all",
}
_MOST_NAMED = 5


class Policy(NamedTuple):
    title: str
    cost: PolicyCost


def policies(run: Evaluation) -> list[Policy]:
    """The model comes first. Having no model is shown only where buying nothing could not be measured."""
    found = run["money"]["policies"]
    shown = (name for name in _TITLES if name in found and not (name == "no_model" and "buy_nothing" in found))
    return [Policy(_TITLES[name], found[name]) for name in shown]


def places(run: Evaluation) -> int:
    """The decimal places of a sum for one row."""
    return _places(max(each.cost["per_row"] for each in policies(run)) / 10)


def total_places(run: Evaluation) -> int:
    return _places(max(each.cost["total"] for each in policies(run)))


def rounded(value: float) -> str:
    """An estimate of a sum, to three digits or to the unit."""
    return number(value, _places(value))


def side(gap: Measured) -> str:
    """Whether it is above or below zero by more than chance."""
    low, high = gap["interval"] or (0, 0)
    return "gain" if low > 0 else "loss" if high < 0 else "chance"


def answer(run: Evaluation) -> str:
    found, digits = run["money"]["policies"], places(run)
    ours = f"plus fees come to {number(found['model']['per_row'], digits)} a row"
    if "buy_nothing" not in found:
        return f"Errors {ours}, against {number(found['no_model']['per_row'], digits)} with no model."
    if not (fees := found["model"]["fees"]):
        return f"The model buys no data, and its errors cost {number(found['model']['per_row'], digits)} a row."
    if math.isclose(fees, found["buy_nothing"]["fees"], rel_tol=1e-6):
        return f"The model buys only what it must always read, and errors {ours}."
    opening = {
        "gain": "The data pays",
        "loss": "The data does not pay",
        "chance": f"On {counted(run['money']['rows'], 'row')}, it is not clear that the data pays",
    }[side(found["buy_nothing"]["model_saves"])]
    return f"{opening}: errors {ours}, against {number(found['buy_nothing']['per_row'], digits)} with nothing bought."


def against_waterfall(run: Evaluation) -> str:
    if (waterfall := run["money"]["policies"].get("waterfall")) is None:
        return ""
    saved, digits = waterfall["model_saves"], places(run)
    meaning = "could be chance" if side(saved) == "chance" else "is beyond chance"
    low, high = saved["interval"] or (0, 0)
    verb, interval = ("saves", [low, high]) if saved["value"] >= 0 else ("loses", [-high, -low])
    gap = f"{number(abs(saved['value']), digits)} a row (95% interval {span(interval, digits)})"
    return f"Against a waterfall, the model {verb} {gap}, which {meaning}."


def waterfall_rule(run: Evaluation) -> str:
    rule = run["money"]["waterfall"]
    if not (vendors := rule["vendors"]):
        return "The best one on the validation rows buys nothing."
    *first, last = vendors[:_MOST_NAMED] + [f"{len(vendors) - _MOST_NAMED} more"] * (len(vendors) > _MOST_NAMED)
    named = f"{', '.join(first)} and {last}" if first else last
    low, high = (f"{significant(100 * end)}%" if 0 < end < 0.01 else percent(end) for end in rule["band"])
    tests = [f"the free columns put the risk at {low} to {high}"] * (rule["band"] != [0, 1])
    tests += [f"{rule['stake']} is at least {rounded(rule['floor'])}"] * (rule["stake"] is not None)
    rows = f"where {' and '.join(tests)}" if tests else "for every row"
    return f"The best one on the validation rows buys {named} {rows}."


def summary_lines(run: Evaluation) -> list[str]:
    """For the console."""
    digits, rows = places(run), counted(run["money"]["rows"], "row")
    lines = [answer(run)]
    for at, (title, cost) in enumerate(policies(run)):
        saved = cost["model_saves"]
        total = number(cost["total"], total_places(run))
        line = f"  {title}: {number(cost['per_row'], digits)} a row, {total} on {rows}"
        saving = f"; the model saves {number(saved['value'], digits)} a row ({span(saved['interval'], digits)})"
        lines.append(line + saving * bool(at))
    return lines


def _places(size: float) -> int:
    """Those that give this size three digits."""
    return min(max(2 - math.floor(math.log10(size or 1)), 0), 12)
