"""The benchmark's tables, from its kept records."""

import textwrap

import numpy as np
import pandas as pd

from benchmarks.pages import NO_FIGURE, markdown_table
from benchmarks.profit.markets import DEALT_FEES, REAL
from benchmarks.results import Record
from benchmarks.suite.tables import HELD_OUT
from diwift_dist.estimates import Z_95

PRECISE_POINTS = 25  # of the data's worth; the widest half interval on our lead over buying nothing
METHODS = {
    "nothing": "Buy nothing",
    "everything": "Buy everything",
    "fixed": "Best fixed set",
    "cegb": "CEGB",
    "waterfall": "Waterfall",
    "induction": "Backward induction",
    "diwift": "Profit objective",
}


def runs_of(records: list[Record]) -> pd.DataFrame:
    """A row for each table, split, level and method: what it saves against buying nothing, and our lead with its error.

    With real amounts those are in money for each row, and else in points of the data's worth.
    """
    rows = []
    for record in records:
        unit = 1 if record["table"] in REAL else 100 / (record["worth"] or 1)
        for level, found in record["levels"].items():
            totals, place = found["total"], {"table": record["table"], "split": record["split"], "level": level}
            for method, total in totals.items():
                figures = {"saved": totals["nothing"] - total, "lead": total - totals["diwift"]}
                figures["error"] = found["error"][method]
                rows.append(place | {"method": method} | {name: unit * each for name, each in figures.items()})
    return pd.DataFrame(rows, columns=["table", "split", "level", "method", "saved", "lead", "error"])


def lead(runs: pd.DataFrame) -> tuple[float, float]:
    """The mean over tables, and half its interval. No two runs share a test row, so their errors are independent."""
    shares = 1 / runs.groupby("table")["lead"].transform("size") / runs["table"].nunique()
    return shares @ runs["lead"], Z_95 * float(np.linalg.norm(shares * runs["error"]))


def _figure(value: float, digits: int, sign: str = "") -> str:
    return f"{value:{sign}z,.{digits}f}"


def _lead_text(runs: pd.DataFrame, digits: int) -> str:
    if runs.empty:
        return NO_FIGURE
    value, reach = lead(runs)
    return f"{_figure(value, digits, '+')} ± {_figure(reach, digits)}"


def headline(runs: pd.DataFrame) -> str:
    """For the project's README."""
    dealt, loans = runs[~runs["table"].isin(REAL)], runs[(runs["table"] == "hmeq-amounts") & (runs["level"] == "dear")]
    if dealt.empty or loans.empty:
        return ""
    saved, waterfall = loans.groupby("method")["saved"].mean(), dealt[dealt["method"] == "waterfall"]
    cheap, dear = (_lead_text(waterfall[waterfall["level"] == level], 0) for level in DEALT_FEES)
    text = (
        f"On the `hmeq` home loans, with assumed margins and dear fees, that saves {saved['diwift']:,.0f} an "
        f"application against buying nothing. A tuned waterfall, which buys within one band of a free score, saves "
        f"{saved['waterfall']:,.0f}, so the lead is {_lead_text(loans[loans['method'] == 'waterfall'], 0)}. On "
        f"{dealt['table'].nunique()} tables with columns dealt to vendors, it is {cheap} points of the data's worth at "
        f"cheap fees, and {dear} at dear ones."
    )
    return textwrap.fill(text, 120)


def precise(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs of those tables whose test rows can measure a share of the worth, whoever leads there."""
    over_nothing = runs[(runs["method"] == "nothing") & (runs["level"] == "dear")]
    reach = {table: lead(own)[1] for table, own in over_nothing.groupby("table")}
    return runs[runs["table"].map(reach) <= PRECISE_POINTS]


def summary(runs: pd.DataFrame) -> str:
    dealt, rows = runs[~runs["table"].isin(REAL)], []
    levels = dict(list(dealt.groupby("level")))
    for method, title in METHODS.items() if levels else ():
        rows.append([title])
        for of_level in levels.values():
            own = of_level[of_level["method"] == method]
            saved = _figure(own.groupby("table")["saved"].mean().mean(), 1)
            rows[-1] += [saved, "" if method == "diwift" else _lead_text(own, 1)]
    header = [text for level in levels for text in (f"{level.capitalize()} fees", "Our lead")]
    return markdown_table([f"Share of the data's worth, {dealt['table'].nunique()} tables", *header], rows)


def by_table(runs: pd.DataFrame, real: bool) -> str:
    shown, rows = [name for name in METHODS if name != "nothing"], []
    for (table, level), own in runs[runs["table"].isin(REAL) == real].groupby(["table", "level"]):
        saved = own.groupby("method")["saved"].mean()
        digits = 3 if real and saved.abs().max() < 10 else 0
        name = f"`{table}`{' (held out)' * (table in HELD_OUT)}"
        figures = [_figure(saved[method], digits) if method in saved else NO_FIGURE for method in shown]
        leads = [_lead_text(own[own["method"] == method], digits) for method in ("waterfall", "nothing")]
        rows.append([name, level, own["split"].nunique(), *figures, *leads])
    header = ["Table", "Fees", "Splits", *map(METHODS.get, shown), "Lead over the waterfall", "Over buying nothing"]
    return markdown_table(header, rows)


def checks(records: list[Record], runs: pd.DataFrame, timings: list[Record]) -> str:
    """Where the profit objective is clearly behind, how its spending follows the stake, its routes and its time."""
    simple = runs[runs["method"].isin(["nothing", "everything", "waterfall"])].groupby(["table", "level", "method"])
    behind = [f"`{table}`, {level}: {METHODS[method]}" for (table, level, method), own in simple if sum(lead(own)) < 0]
    levels = pd.DataFrame(
        {
            "level": level,
            "method": method,
            "routes": found["routes"],
            "fee": found["full_fee"],
            "low": low,
            "high": high,
        }
        for record in records
        if record["table"] not in REAL
        for level, found in record["levels"].items()
        for method, (low, *_, high) in found["fees_by_fifth"].items()
    )
    rows = [
        ["Behind buying nothing, buying everything or the waterfall, beyond chance", "; ".join(behind) or "Nowhere"]
    ]
    for level, own in levels.groupby("level") if len(levels) else ():
        shares = own[["high", "low"]].div(own["fee"], axis=0).groupby(own["method"]).mean()
        spent = "; ".join(f"{METHODS[method]}: {high:.0%} and {low:.0%}" for method, high, low in shares.itertuples())
        rows.append([f"Share of the full fee spent by the top and the bottom fifth of stakes, at {level} fees", spent])
        rows.append(
            [f"Routes at {level} fees", f"{own['routes'].mean():.0f} on average, {own['routes'].max()} at most"]
        )
    for (table, vendors), own in pd.DataFrame(timings).groupby(["table", "vendors"]) if timings else ():
        rows.append(
            [f"Processor time of a fit on `{table}` with {vendors} vendors", f"{own['fit_seconds'].mean():.1f} s"]
        )
    return markdown_table(["Measure", "Result"], rows)
