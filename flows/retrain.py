"""Retraining on a schedule. Copy this folder and prefect.yaml into your own project, and edit them."""

from typing import Annotated, Literal

from prefect import flow
from prefect.states import State
from pydantic import Field

from diwift_dist.workflow.schedules import Gates, load_settings, scheduled_retrain


@flow(name="diwift-retrain")
def retrain(
    table: str,
    target: str,
    home: str,
    id_column: str | None = None,
    time_column: str | None = None,
    max_columns: Annotated[float, Field(gt=0)] | None = None,
    trials: Annotated[int, Field(ge=0)] | None = None,
    bootstraps: Annotated[int, Field(ge=0)] | None = None,
    alpha: Annotated[float, Field(ge=0)] | None = None,
    workers: Annotated[int, Field(ge=1)] | None = None,
    engine: Literal["ray", "local"] | None = None,
    config: str | None = None,
    min_auc: Annotated[float, Field(ge=0, le=1)] = 0.55,
    max_auc_drop: Annotated[float, Field(ge=0)] = 0.005,
    min_stability: Annotated[float, Field(ge=-1, le=1)] = 0.6,
) -> State:
    """Train a new dated run, and make it current if it passes the gates.

    Args:
        table: The whole table, a path or URI.
        target: The column of labels.
        home: The folder for dated runs and the pointer to the current one.
        id_column: Split by a stable hash of this column. Give this or time_column.
        time_column: Split by time; the latest rows judge the models.
        max_columns: Bounds the mean number of columns read per row.
        trials: Tuning trials.
        bootstraps: Bootstrap runs that measure and steady the selection.
        alpha: The stability penalty.
        workers: Ray Train workers.
        engine: Ray (the default), or the flow's own process.
        config: A YAML file of any other settings. Parameters that are given override it.
        min_auc: The lowest AUC that any model may have.
        max_auc_drop: How far AUC may fall below the current model's.
        min_stability: The lowest per-row agreement (Phi) with the current model's columns.
    """
    # Parameters are flat, because overriding one field of a nested parameter resets its siblings.
    changes = {
        "data.tables": [table],
        "data.target": target,
        "data.id_column": id_column,
        "data.time_column": time_column,
        "selection.max_columns": max_columns,
        "tuning.trials": trials,
        "stability.bootstraps": bootstraps,
        "stability.alpha": alpha,
        "workers": workers,
        "engine.kind": engine,
    }
    settings = load_settings(config, {key: value for key, value in changes.items() if value is not None})
    gates = Gates(min_auc=min_auc, max_auc_drop=max_auc_drop, min_stability=min_stability)
    return scheduled_retrain(settings, home, gates)
