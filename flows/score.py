"""Batch scoring on a schedule. Copy this folder and prefect.yaml into your own project, and edit them."""

from typing import Annotated, Literal

from prefect import flow
from prefect.states import State
from pydantic import Field

from diwift_dist.workflow.schedules import DriftLimits, Table, load_settings, scheduled_score

LIMITS = DriftLimits()


@flow(name="diwift-score")
def score(
    table: Table,
    home: str,
    keep: list[str] | None = None,
    engine: Literal["ray", "local"] = "local",
    config: str | None = None,
    max_psi: Annotated[float, Field(ge=0)] = LIMITS.max_psi,
    max_read_change: Annotated[float, Field(ge=0, le=1)] = LIMITS.max_read_change,
    interval: Annotated[float, Field(gt=0, lt=1)] | None = None,
    reasons: bool = True,
    on_suspect_input: Literal["flag", "refer", "refuse"] | None = None,
    settings: dict | None = None,
    allow_changed: list[str] | None = None,
    query: str | None = None,
    fees: bool = False,
    max_rate_change: Annotated[float, Field(ge=0, le=1)] = LIMITS.max_rate_change,
    max_fee_change: Annotated[float, Field(ge=0)] = LIMITS.max_fee_change,
    unavailable: list[str] | None = None,
) -> State:
    """Score a table with the current model, and report drift.

    Args:
        table: The rows to score: a path, a URI, or a database's address without its password.
        home: The folder that retraining writes to. Scores go to its scores/ folder.
        keep: Columns to pass through to the predictions, such as ids.
        engine: The flow's own process, or Ray for a large table.
        config: A YAML file whose `data` section says how to read the table.
        max_psi: A column's read cells, the score or the routes have drifted above this population stability index.
        max_read_change: A column's use has drifted when the share of rows that read it moves by more than this.
        max_rate_change: The decisions have drifted when the share of one moves by more than this, or by a factor of 2.
        max_fee_change: The fees have drifted when their mean moves by more than this share.
        interval: For a regressor, also write intervals with this coverage.
        reasons: Rank each row's cells by their contribution; much slower.
        on_suspect_input: For rows that read a missing, unseen or out-of-range cell. By default, as the model says.
        settings: Any other setting by its dotted key, as `--set` takes it. It overrides all else.
        allow_changed: Columns to score though they have changed since training, or "*" for all.
        query: The SELECT to read, where the table is a database. Each run sees its rows anew.
        fees: Also write each row's bill, with a column for each vendor.
        unavailable: Groups or columns that are down. Rows are decided without them, and drift is not judged.
    """
    given = {key: value for key, value in {"data.query": query, "review.allow_changed": allow_changed}.items() if value}
    reading = load_settings(config, {"data.tables": [table], "engine.kind": engine, **given, **(settings or {})})
    limits = DriftLimits(
        max_psi=max_psi, max_read_change=max_read_change, max_rate_change=max_rate_change, max_fee_change=max_fee_change
    )
    return scheduled_score(
        reading,
        home,
        keep or [],
        limits,
        interval=interval,
        reasons=reasons,
        on_suspect_input=on_suspect_input,
        fees=fees,
        unavailable=unavailable or [],
    )
