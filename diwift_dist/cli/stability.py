"""The accuracy-stability front."""

import logging
import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from diwift_dist.cli import options
from diwift_dist.cli import settings as flags
from diwift_dist.cli.console import printable
from diwift_dist.cli.study import open_study
from diwift_dist.errors import InputError

if TYPE_CHECKING:
    from diwift_dist.config import Settings
    from diwift_dist.stability.front import Front
    from diwift_dist.storage import Location

app = typer.Typer()
logger = logging.getLogger(__name__)

ALPHAS = (0.0, 1.0, 3.0)
PRICES = (0.002, 0.005, 0.015)
SHAPES = (math.inf, 30.0, 10.0, 3.0, 1.0, 0.3)
BOOTSTRAPS = {"routed": 5, "rfe": 100}
KEEP = 20


def _values(flag: str, metavar: str, what: str, default: tuple[float, ...]) -> Any:
    listed = ", ".join(f"{value:g}" for value in default)
    return typer.Option(flag, metavar=metavar, help=f"{what} Repeatable. [default: {listed}]")


@app.command()
def stability(
    tables: options.Tables,
    out: flags.Out,
    target: options.Target = None,
    task: options.Task = None,
    method: Annotated[Literal["routed", "rfe"], typer.Option(help="Per-row selection, or biased RFE.")] = "routed",
    bootstraps: Annotated[
        int | None, typer.Option(metavar="B", min=2, help="Fits at each point. [default: 5, or 100 for rfe]")
    ] = None,
    alphas: Annotated[list[float] | None, _values("--alpha", "A", "A stability penalty to try.", ALPHAS)] = None,
    prices: Annotated[list[float] | None, _values("--price", "X", "A price to try.", PRICES)] = None,
    max_columns: flags.MaxColumns = None,
    costs: flags.Costs = None,
    max_cost: flags.MaxCost = None,
    cost_cap: flags.CostCap = None,
    halves: Annotated[bool, typer.Option(help="Also run whole pipelines on two disjoint halves.")] = True,
    previous: flags.Previous = None,
    shapes: Annotated[
        list[float] | None, _values("--shape", "S", "rfe: a Gamma shape; inf is no bias.", SHAPES)
    ] = None,
    keep: Annotated[
        int | None, typer.Option(metavar="K", min=1, help=f"rfe: columns to keep. [default: {KEEP}]")
    ] = None,
    fit: Annotated[bool, typer.Option("--fit", help="rfe: fit one --shape on all rows, into rfe.json.")] = False,
    valid: options.Valid = None,
    test: options.Test = None,
    split_column: options.SplitColumn = None,
    time_column: options.TimeColumn = None,
    group_column: options.GroupColumn = None,
    id_column: options.IdColumn = None,
    segment_column: options.SegmentColumn = None,
    weight_column: options.WeightColumn = None,
    audit_columns: options.AuditColumns = None,
    drop: options.Drop = None,
    always: flags.Always = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    dates: options.Dates = None,
    no_header: options.NoHeader = False,
    names: options.Names = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    formats: options.Formats = None,
    missing: options.Missing = None,
    timezone: options.Timezone = None,
    first_year: options.FirstYear = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    seed: flags.Seed = None,
    engine: flags.Engine = None,
    address: flags.Address = None,
    config: flags.Config = None,
    assignments: flags.Set = None,
) -> None:
    """Map the trade-off between accuracy, stability and what is read."""
    from diwift_dist.pipeline.checks import check_run
    from diwift_dist.storage import Location

    data = options.data_changes(locals())
    given = {
        "seed": seed,
        "selection.price": prices[0] if prices else None,
        "selection.max_columns": max_columns,
        "selection.costs": costs,
        "selection.max_cost": max_cost,
        "selection.cost_cap": cost_cap,
        "selection.always": always,
        "stability.bootstraps": bootstraps,
        "stability.previous": previous,
        "engine.kind": engine,
        "engine.address": address,
    }
    settings = flags.build_settings(data | given, config, assignments).updated({"tuning.trials": 0})
    settings = settings.updated({"stability.bootstraps": settings.stability.bootstraps or BOOTSTRAPS[method]})
    if method == "rfe":
        routed_only = {"alpha": alphas, "price": prices, "max-columns": max_columns, "previous": previous}
        _refuse_unused(
            method, routed_only | {"always": always, "costs": costs, "max-cost": max_cost, "cost-cap": cost_cap}
        )
        _check_shapes(shapes or [], fit)
        if settings.data.task == "regression":
            raise InputError("Biased RFE (--method rfe) is a logistic regression, so it cannot do --task regression")
        settings = settings.updated({"data.shortlist": False})  # it is itself the selection whose stability is measured
    else:
        _refuse_unused(method, {"shape": shapes, "keep": keep, "fit": fit})
        _check_points(settings, alphas or [], prices or [])
    folder = Location.of(out)
    check_run(settings, folder)
    if fit and shapes:
        _fit_rfe(settings, folder, keep or KEEP, shapes[0])
    elif method == "rfe":
        _show(_rfe_front(settings, folder, keep or KEEP, sorted(set(shapes or SHAPES), reverse=True)), folder)
    else:
        budgeted = settings.selection.max_columns or settings.selection.max_cost or settings.selection.price != "auto"
        swept = sorted(set(prices or (() if budgeted else PRICES)))
        _show(_routed_front(settings, folder, sorted(set(alphas or ALPHAS)), swept, halves), folder)


def _refuse_unused(method: str, values: dict[str, object]) -> None:
    for flag, value in values.items():
        if value:
            raise InputError(f"--{flag} has no meaning with --method {method}")


def _check_shapes(shapes: list[float], fit: bool) -> None:
    if not all(shape > 0 for shape in shapes):
        raise InputError("--shape must be above zero")
    if fit and len(shapes) != 1:
        raise InputError("--fit needs exactly one --shape; inf is no bias")


def _check_points(settings: "Settings", alphas: list[float], prices: list[float]) -> None:
    if settings.selection.objective != "routed":
        raise InputError(f"The {settings.selection.objective!r} objective has no prices for alpha to scale")
    for bound in ("max_columns", "max_cost"):
        if prices and getattr(settings.selection, bound) is not None:
            raise InputError(f"Give --price or selection.{bound}, not both: each decides how many columns are read")
    for key, values in (("stability.alpha", alphas), ("selection.price", prices)):
        for value in values:
            settings.updated({key: value})


def _routed_front(
    settings: "Settings", out: "Location", alphas: list[float], prices: list[float], halves: bool
) -> "Front":
    from diwift_dist.cli.command_line import command_line
    from diwift_dist.pipeline.front import routed_front, save_front

    with open_study(settings, out) as (data, executor, stages):
        front = routed_front(data, settings, executor, stages, alphas, prices, halves)
        for point in front["points"]:
            point["command"] = command_line("run", settings.updated(point["changes"]), ["--out", str(out)])
        save_front(front, data, out)
    return front


def _rfe_front(settings: "Settings", out: "Location", keep: int, shapes: list[float]) -> "Front":
    from diwift_dist.cli.command_line import command_line
    from diwift_dist.pipeline.front import save_front
    from diwift_dist.pipeline.rfe import linear_rows
    from diwift_dist.stability.rfe_front import rfe_front

    one_fit = settings.updated({"stability.bootstraps": 0})
    with open_study(settings, out) as (data, executor, _):
        rows = linear_rows(data, settings, keep)[0]
        logger.info("Fitting %d bootstraps at each of %d shapes", settings.stability.bootstraps, len(shapes))
        front = rfe_front(rows, keep, shapes, settings.stability.bootstraps, settings.seed, executor)
        for point, shape in zip(front["points"], shapes, strict=True):
            more = ["--method", "rfe", "--keep", str(keep), "--shape", str(shape), "--fit", "--out", str(out)]
            point["command"] = command_line("stability", one_fit, more)
        save_front(front, data, out)
    return front


def _fit_rfe(settings: "Settings", out: "Location", keep: int, shape: float) -> None:
    from diwift_dist.pipeline.rfe import fit_rfe

    with open_study(settings, out) as (data, _, _):
        model = fit_rfe(data, settings, keep, shape)
        (out / "rfe.json").write_json(model)
    for feature in model["features"]:
        print(printable(" = ".join(feature[part] for part in ("column", "level") if part in feature)))
    print(printable(f"Model: {out / 'rfe.json'}"))


def _show(front: "Front", out: "Location") -> None:
    from diwift_dist.pipeline.front import PLOT
    from diwift_dist.stability.front import front_table

    commands = (f"# {point['label']}\n{point['command']}" for point in front["points"])
    lines = [front_table(front), "", front["note"], f"Plot: {out / PLOT}", "", "To make a point's model:", *commands]
    print(printable("\n".join(lines)))
