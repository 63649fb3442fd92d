"""The default method's targets, each judged from the kept results."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.pages import markdown_table, mean_and_deviation
from benchmarks.selection.kept import Difference, Kept
from benchmarks.selection.studies import COLUMN_BOUNDS, KNOWN_TABLES, OWN_GENERATORS, SHIFTED_TABLES, SMALL_TABLES

_CALIBRATION_GAP = 0.02


@dataclass(frozen=True)
class Check:
    table: str
    target: str
    measured: str = "not run"
    verdict: str = ""


def _verdict(met: bool | np.bool_) -> str:
    return "met" if met else "**missed**"


def _at_least(table: str, target: str, difference: Difference, floor: float = 0.0) -> Check:
    if not difference.values:
        return Check(table, target)
    verdict = _verdict(difference.mean >= floor)
    if floor - difference.standard_error <= difference.mean < floor:
        verdict += ", by less than its error"
    return Check(table, target, str(difference), verdict)


def _level(kept: Kept, table: str, figure: str, name: str) -> Check:
    difference = kept.difference(table, "routed", "lightgbm", figure)
    target = f"{name} minus LightGBM's ≥ minus one standard error"
    if not difference.values:
        return Check(table, target)
    return Check(table, target, str(difference), _verdict(difference.mean >= -difference.standard_error))


def _ceiling(kept: Kept, table: str, reach: float) -> Check:
    gaps = Difference([run["auc"] - run["ceiling"] for run in kept.runs(table, "routed")])
    return _at_least(table, f"AUC minus the ceiling ≥ -{reach}", gaps, -reach)


def _recovery(kept: Kept, table: str, least_tpr: int, most_fdr: int, worst_fdr: int | None = None) -> Check:
    target = f"TPR ≥ {least_tpr}, FDR ≤ {most_fdr}" + (f", no seed's FDR above {worst_fdr}" if worst_fdr else "")
    tpr, fdr = (kept.values(table, "routed", figure) for figure in ("tpr", "fdr"))
    if not tpr:
        return Check(table, target)
    met = np.mean(tpr) >= least_tpr and np.mean(fdr) <= most_fdr and max(fdr) <= (worst_fdr or 100)
    return Check(
        table, target, f"{np.mean(tpr):.1f}, {np.mean(fdr):.1f}, worst {max(fdr):.1f} ({len(tpr)})", _verdict(met)
    )


def _every(table: str, target: str, outcomes: list[bool]) -> Check:
    if not outcomes:
        return Check(table, target)
    return Check(table, target, f"in {sum(outcomes)} of {len(outcomes)} runs", _verdict(all(outcomes)))


def _at_most(table: str, target: str, values: list[float], limit: float, digits: int) -> Check:
    if not values:
        return Check(table, target)
    return Check(table, target, mean_and_deviation(values, digits), _verdict(np.mean(values) <= limit))


def _bounded(kept: Kept, table: str) -> Check:
    bound = COLUMN_BOUNDS[table]
    return _at_most(table, f"columns per row ≤ {bound}", kept.values(table, "routed", "columns_per_row"), bound, 2)


def _synthetic(kept: Kept) -> Iterator[Check]:
    for table in KNOWN_TABLES:
        yield _ceiling(kept, table, 0.004)
        yield _recovery(kept, table, 99, 2, 6)
    yield _ceiling(kept, "syn3-wide", 0.01)
    yield _recovery(kept, "syn3-wide", 97, 5)
    yield _ceiling(kept, "syn3-spurious", 0.008)
    yield _every(
        "syn3-spurious", "x3 withheld", ["x3" in w for w in kept.values("syn3-spurious", "routed", "withheld")]
    )
    unshifted = [run for run in kept.records if run["method"] == "routed" and run["table"] not in SHIFTED_TABLES]
    yield _every("every table without shift", "nothing withheld", [not run["withheld"] for run in unshifted])
    for table in OWN_GENERATORS:
        yield _recovery(kept, table, 97, 5)
    twice = kept.values("duplicated", "routed", "rows_reading_both_copies")
    yield _every("duplicated", "no row reads both copies of a column", [share == 0 for share in twice])


def _real(kept: Kept) -> Iterator[Check]:
    for table in ("adult", "bank"):
        fixed, whole = (kept.difference(table, "routed", other) for other in ("lightgbm-fixed", "lightgbm"))
        yield _bounded(kept, table)
        yield _at_least(table, f"AUC minus LightGBM's on {COLUMN_BOUNDS[table]} fixed columns > 0", fixed, 1e-9)
        yield _at_least(table, "AUC minus LightGBM's on all columns ≥ -0.003", whole, -0.003)
    yield _bounded(kept, "credit")
    yield _level(kept, "credit", "auc", "AUC")
    yield _level(kept, "credit", "average_precision", "average precision")
    for table in ("coat", "coat_shift"):
        yield _level(kept, table, "auc", "AUC")
    for table in (*SMALL_TABLES, "bank_time"):
        if table in COLUMN_BOUNDS:
            yield _bounded(kept, table)
        yield _at_least(table, "AUC minus No-selection's ≥ 0", kept.difference(table, "routed", "none"))
        yield _at_least(
            table, "No-selection's log loss minus ours ≥ 0", kept.difference(table, "none", "routed", "log_loss")
        )
    gaps = [abs(gap) for gap in kept.values("bank_time", "routed", "calibration_gap")]
    target = f"mean probability within {_CALIBRATION_GAP} of the test rows' positive share"
    yield _at_most("bank_time", target, gaps, _CALIBRATION_GAP, 3)


def checks(kept: Kept) -> list[Check]:
    return [*_synthetic(kept), *_real(kept)]


def table(kept: Kept) -> str:
    every = checks(kept)
    met, unrun = (sum(check.verdict == verdict for check in every) for verdict in ("met", ""))
    summary = f"Of {len(every)} checks, {met} are met, {len(every) - met - unrun} missed and {unrun} not run."
    rows = [(check.table, check.target, check.measured, check.verdict) for check in every]
    return f"{summary}\n\n{markdown_table(['Table', 'Target', 'Measured (seeds)', ''], rows)}"
