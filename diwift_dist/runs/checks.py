"""What can be refused in a moment, before torch, Ray or Prefect is loaded."""

from diwift_dist.config import Settings
from diwift_dist.costs.cost_table import match_costs, read_costs
from diwift_dist.costs.limits import check_named_columns, require_column
from diwift_dist.costs.payoff import AS_STAKE, check_profit
from diwift_dist.errors import InputError
from diwift_dist.review.reasons import read_reason_codes
from diwift_dist.runs.folder import check_writable, holds_model
from diwift_dist.runs.outputs import check_output_folder, input_files
from diwift_dist.runs.registry import resolve_run
from diwift_dist.storage import Location, storage_errors
from diwift_dist.tables.ingest.from_files import check_input
from diwift_dist.tables.ingest.plan import make_plan
from diwift_dist.tables.ingest.shortlist import data_to_ingest


def check_run(settings: Settings, out: Location) -> None:
    """Refuse a command's output folder, and then its settings and tables."""
    check_writable(out)
    check_output_folder(out, input_files(settings))
    check_settings(settings)


def check_settings(settings: Settings) -> None:
    check_profit(settings)
    if settings.tuning.trials and settings.engine.kind == "local":
        raise InputError("--tune runs on Ray Tune, so it cannot be used with --engine local")
    if settings.engine.address and settings.engine.kind == "local":
        raise InputError("--address names a Ray cluster, so it cannot be used with --engine local")
    if settings.stability.previous is not None:
        previous = Location.of(settings.stability.previous)
        with storage_errors(f"read {previous}"):
            if not holds_model(resolve_run(previous)):
                raise InputError(f"--previous {previous} holds no finished model")
    if settings.selection.costs is not None:
        # Only ingest tells which columns need a cost, but the header shows one that the table lacks.
        match_costs(read_costs(settings.selection.costs), (), unread=make_plan(settings.data).first.names)
    read_reason_codes(settings.review.reason_codes)
    names, set_aside = check_input(data_to_ingest(settings), settings.seed)
    for name in settings.decision.stakes:
        require_column(name, names, set_aside, AS_STAKE)
    check_named_columns(settings.selection, names, set_aside)
    if settings.tuning.trials or settings.stability.previous:
        from diwift_dist.fit.train import check_training

        check_training(settings)
