"""Commands that fit many models into one folder: against the baselines, against cost, and against stability."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from diwift_dist.amounts import amount
from diwift_dist.baselines import NAMES, TRIALS
from diwift_dist.cli.console import console_log, printable
from diwift_dist.cli.settings import Config, Given, Out, Set, Tables, Verbose, open_settings, with_flags
from diwift_dist.errors import InputError
from diwift_dist.flags import TABLE_FLAGS, named
from diwift_dist.logs import progress_logger

if TYPE_CHECKING:
    from diwift_dist.config import Settings
    from diwift_dist.executor import Executor
    from diwift_dist.runs.stages import Stages
    from diwift_dist.stability.front import StabilityFront
    from diwift_dist.storage import Location
    from diwift_dist.tables.dataset import Dataset

logger = logging.getLogger(__name__)

ONE_PLAIN_FIT = {"tuning.trials": 0, "stability.bootstraps": 0, "stability.previous": None}
"""An earlier run's config.json may ask for more than the plain fits that are compared."""
app = typer.Typer()


@contextmanager
def open_study(
    settings: "Settings", out: "Location", verbose: bool
) -> Iterator[tuple["Dataset", "Executor", "Stages"]]:
    """The table, the engine and the stages of a run folder, so that a later run into it finds its fits done."""
    from diwift_dist.boosting.booster import require_lightgbm
    from diwift_dist.distributed.factory import open_executor
    from diwift_dist.fit.decisions import check_decision, check_stakes
    from diwift_dist.network.runtime import one_thread
    from diwift_dist.runs.folder import RunFolder
    from diwift_dist.runs.tracking import ingested
    from diwift_dist.tables.scorable import require_whole

    require_lightgbm()
    with (
        RunFolder.open(out) as folder,
        console_log(out, verbose),
        one_thread(),
        open_executor(settings, out) as executor,
    ):
        data = ingested(settings, folder.stages, executor)
        for notice in data.notices:
            logger.info("%s", notice)
        check_decision(data.encoder.classes, settings.decision)
        check_stakes(data, settings.decision)
        yield require_whole(data, "A comparison of methods"), executor, folder.stages


@app.command()
@with_flags(
    *TABLE_FLAGS,
    *named("--max-columns", "--price", "--costs", "--max-cost", "--cost-cap", "--max-rounds", "--max-routes"),
    *named("--objective", "--positive", "--false-positive-cost", "--false-negative-cost"),
)
def compare(
    tables: Tables,
    out: Out,
    given: Given,
    methods: Annotated[
        list[str] | None, typer.Option("--method", metavar="NAME", help=f"Only these: {', '.join(NAMES)}. Repeatable.")
    ] = None,
    trials: Annotated[
        int, typer.Option(metavar="N", min=1, max=3, help="Settings that each baseline tries on validation rows.")
    ] = TRIALS,
    config: Config = None,
    assignments: Set = None,
    verbose: Verbose = False,
) -> None:
    """Set this method beside every baseline, on your table."""
    from diwift_dist.runs.checks import check_run
    from diwift_dist.storage import Location

    for name in methods or ():
        if name not in NAMES:
            raise InputError(f"--method {name!r}: choose from {', '.join(NAMES)}")
    with open_settings(given | {"data.tables": tables}, config, assignments, out) as stated:
        settings = stated.updated(ONE_PLAIN_FIT)
        folder = Location.of(out)
        check_run(settings, folder)
        local = settings.updated({"engine": {"kind": "local", "address": None}})
        with open_study(local, folder, verbose) as (data, _, stages):
            from diwift_dist.baselines import comparison as study
            from diwift_dist.baselines.data import BenchmarkData
            from diwift_dist.costs.cost_table import with_cost_rows
            from diwift_dist.costs.payoff import profit_advice
            from diwift_dist.tables.dataset import per_exposure

            for advice in profit_advice(settings):
                logger.warning("%s", advice)
            table = BenchmarkData(*per_exposure(data, with_cost_rows(settings)), stages)
            results = study.compare(table, methods or NAMES, trials)
            study.save(results, folder)
    print(printable(f"{study.as_text(results)}\n\nTable: {folder / study.TABLE}\nPlot: {folder / study.PLOT}"))


@app.command()
@with_flags(
    *TABLE_FLAGS,
    *named("--segment-column", "--always", "--costs", "--cost-cap", "--max-rounds", "--max-routes"),
    *named("--engine", "--address", "--workers"),
)
def tradeoff(
    tables: Tables,
    out: Out,
    given: Given,
    budgets: Annotated[
        list[float] | None,
        typer.Option(
            "--budget",
            metavar="X",
            help="A mean cost to try; without --costs, a number of columns. Repeatable. [default: 5% to 75% of a row]",
        ),
    ] = None,
    config: Config = None,
    assignments: Set = None,
    verbose: Verbose = False,
) -> None:
    """Show accuracy against cost over a range of budgets, beside the best fixed set and, with costs, a waterfall."""
    from diwift_dist.runs.checks import check_run
    from diwift_dist.storage import Location

    for budget in budgets or ():
        if not 0 < budget < float("inf"):
            raise InputError(f"--budget {amount(budget)}: it must be a number above zero")
    unbounded = {"selection": {"price": "auto", "max_columns": None, "max_cost": None}}  # the budgets take their place
    with open_settings(given | {"data.tables": tables}, config, assignments, out) as stated:
        settings = stated.updated(ONE_PLAIN_FIT | unbounded)
        if settings.selection.objective != "routed":
            raise InputError(f"The {settings.selection.objective!r} objective takes no budget")
        folder = Location.of(out)
        check_run(settings, folder)
        with open_study(settings, folder, verbose) as (dataset, executor, stages):
            from diwift_dist.baselines import tradeoff as study
            from diwift_dist.config.flags import command_line

            result = study.tradeoff(dataset, settings, executor, stages, budgets or ())
            for point in result["points"]:
                point["command"] = command_line(
                    "run", study.with_budget(settings, point["budget"]), ["--out", str(folder)]
                )
            study.save(result, folder)
    commands = (point["command"] for point in result["points"])
    files = [f"Plot: {folder / study.PLOT}", f"Fixed sets and all metrics: {folder / study.JSON}"]
    print(printable("\n".join([study.as_text(result), *files, "", "To make a budget's model:", *commands])))


ALPHAS = (0.0, 1.0, 3.0)
PRICES = (0.002, 0.005, 0.015)
SHAPES = (math.inf, 30.0, 10.0, 3.0, 1.0, 0.3)
BOOTSTRAPS = {"routed": 5, "rfe": 100}
KEEP = 20
_ROUTED_FLAGS = named(
    "--max-columns", "--previous", "--always", "--costs", "--max-cost", "--cost-cap", "--max-rounds", "--max-routes"
)


def _values(flag: str, metavar: str, what: str, default: tuple[float, ...]) -> Any:
    listed = ", ".join(f"{value:g}" for value in default)
    return typer.Option(flag, metavar=metavar, help=f"{what} Repeatable. [default: {listed}]")


@app.command()
@with_flags(*TABLE_FLAGS, *_ROUTED_FLAGS, *named("--segment-column", "--engine", "--address"))
def stability(
    tables: Tables,
    out: Out,
    given: Given,
    method: Annotated[Literal["routed", "rfe"], typer.Option(help="Per-row selection, or biased RFE.")] = "routed",
    bootstraps: Annotated[
        int | None, typer.Option(metavar="B", min=2, help="Fits at each point. [default: 5, or 100 for rfe]")
    ] = None,
    alphas: Annotated[list[float] | None, _values("--alpha", "A", "A stability penalty to try.", ALPHAS)] = None,
    prices: Annotated[list[float] | None, _values("--price", "X", "A price to try.", PRICES)] = None,
    halves: Annotated[bool, typer.Option(help="Also run whole pipelines on two disjoint halves.")] = True,
    shapes: Annotated[
        list[float] | None, _values("--shape", "S", "rfe: a Gamma shape; inf is no bias.", SHAPES)
    ] = None,
    keep: Annotated[
        int | None, typer.Option(metavar="K", min=1, help=f"rfe: columns to keep. [default: {KEEP}]")
    ] = None,
    fit: Annotated[bool, typer.Option("--fit", help="rfe: fit one --shape on all rows, into rfe.json.")] = False,
    config: Config = None,
    assignments: Set = None,
    verbose: Verbose = False,
) -> None:
    """Map the trade-off between accuracy, stability and what is read."""
    from diwift_dist.runs.checks import check_run
    from diwift_dist.storage import Location

    given |= {"selection.price": prices[0] if prices else None, "stability.bootstraps": bootstraps}
    with open_settings(given | {"data.tables": tables}, config, assignments, out) as stated:
        settings = stated.updated({"tuning.trials": 0})
        settings = settings.updated({"stability.bootstraps": settings.stability.bootstraps or BOOTSTRAPS[method]})
        if method == "rfe":
            routed_only = {flag.name: given.get(flag.key) for flag in _ROUTED_FLAGS}
            _refuse_unused(method, {"--alpha": alphas, "--price": prices} | routed_only)
            _check_shapes(shapes or [], fit)
            if settings.data.task == "regression":
                raise InputError(
                    "Biased RFE (--method rfe) is a logistic regression, so it cannot do --task regression"
                )
            settings = settings.updated({"data.shortlist": False})  # RFE is itself the selection that is measured
        else:
            _refuse_unused(method, {"--shape": shapes, "--keep": keep, "--fit": fit})
            _check_points(settings, alphas or [], prices or [])
        folder = Location.of(out)
        check_run(settings, folder)
        if fit and shapes:
            _fit_rfe(settings, folder, keep or KEEP, shapes[0], verbose)
        elif method == "rfe":
            _show(
                _rfe_front(settings, folder, keep or KEEP, sorted(set(shapes or SHAPES), reverse=True), verbose), folder
            )
        else:
            budgeted = (
                settings.selection.max_columns or settings.selection.max_cost or settings.selection.price != "auto"
            )
            swept = sorted(set(prices or (() if budgeted or settings.selection.objective == "profit" else PRICES)))
            _show(_routed_front(settings, folder, sorted(set(alphas or ALPHAS)), swept, halves, verbose), folder)


def _refuse_unused(method: str, values: dict[str, object]) -> None:
    for flag, value in values.items():
        if value:
            raise InputError(f"{flag} has no meaning with --method {method}")


def _check_shapes(shapes: list[float], fit: bool) -> None:
    if not all(shape > 0 for shape in shapes):
        raise InputError("--shape must be above zero")
    if fit and len(shapes) != 1:
        raise InputError("--fit needs exactly one --shape; inf is no bias")


def _check_points(settings: "Settings", alphas: list[float], prices: list[float]) -> None:
    if settings.selection.objective in ("paper", "none"):
        raise InputError(f"The {settings.selection.objective!r} objective has no prices for alpha to scale")
    for bound in ("max_columns", "max_cost"):
        if prices and getattr(settings.selection, bound) is not None:
            raise InputError(f"Give --price or selection.{bound}, not both: each decides how many columns are read")
    for key, values in (("stability.alpha", alphas), ("selection.price", prices)):
        for value in values:
            settings.updated({key: value})


def _routed_front(
    settings: "Settings", out: "Location", alphas: list[float], prices: list[float], halves: bool, verbose: bool
) -> "StabilityFront":
    from diwift_dist.config.flags import command_line
    from diwift_dist.stability.sweep import routed_front, save_front

    with open_study(settings, out, verbose) as (data, executor, stages):
        front = routed_front(data, settings, executor, stages, alphas, prices, halves)
        for point in front["points"]:
            point["command"] = command_line("run", settings.updated(point["changes"]), ["--out", str(out)])
        save_front(front, data, out)
    return front


def _rfe_front(
    settings: "Settings", out: "Location", keep: int, shapes: list[float], verbose: bool
) -> "StabilityFront":
    from diwift_dist.config.flags import command_line
    from diwift_dist.stability.rfe_front import linear_rows, rfe_front
    from diwift_dist.stability.sweep import save_front

    one_fit = settings.updated({"stability.bootstraps": 0})
    with open_study(settings, out, verbose) as (data, executor, _):
        rows = linear_rows(data, settings, keep)[0]
        progress_logger.info("Fitting %d bootstraps at each of %d shapes", settings.stability.bootstraps, len(shapes))
        front = rfe_front(rows, keep, shapes, settings.stability.bootstraps, settings.seed, executor)
        for point, shape in zip(front["points"], shapes, strict=True):
            more = ["--method", "rfe", "--keep", str(keep), "--shape", str(shape), "--fit", "--out", str(out)]
            point["command"] = command_line("stability", one_fit, more)
        save_front(front, data, out)
    return front


def _fit_rfe(settings: "Settings", out: "Location", keep: int, shape: float, verbose: bool) -> None:
    from diwift_dist.stability.rfe_front import fit_rfe

    with open_study(settings, out, verbose) as (data, _, _):
        model = fit_rfe(data, settings, keep, shape)
        (out / "rfe.json").write_json(model)
    for feature in model["features"]:
        print(printable(" = ".join(feature[part] for part in ("column", "level") if part in feature)))
    print(printable(f"Model: {out / 'rfe.json'}"))


def _show(front: "StabilityFront", out: "Location") -> None:
    from diwift_dist.stability.front import front_table
    from diwift_dist.stability.sweep import PLOT

    commands = (f"# {point['label']}\n{point['command']}" for point in front["points"])
    lines = [front_table(front), "", front["note"], f"Plot: {out / PLOT}", "", "To make a point's model:", *commands]
    print(printable("\n".join(lines)))
