"""Retraining on a schedule. Copy this folder and prefect.yaml into your own project, and edit them."""

from typing import Annotated, Literal

from prefect import flow
from prefect.states import State
from pydantic import Field

from diwift_dist.workflow.schedules import Gates, Table, load_settings, scheduled_retrain

Limit = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
GATES = Gates()


@flow(name="diwift-retrain")
def retrain(
    table: Table,
    target: str,
    home: str,
    id_column: str | None = None,
    time_column: str | None = None,
    max_columns: Annotated[float, Field(gt=0)] | None = None,
    trials: Annotated[int, Field(ge=0)] | None = None,
    bootstraps: Annotated[int, Field(ge=0)] | None = None,
    alpha: Limit | None = None,
    workers: Annotated[int, Field(ge=1)] | None = None,
    engine: Literal["ray", "local"] | None = None,
    config: str | None = None,
    min_auc: Share = GATES.min_auc,
    max_auc_drop: Limit = GATES.max_auc_drop,
    min_stability: Annotated[float, Field(ge=-1, le=1)] = GATES.min_stability,
    min_r2: Annotated[float, Field(le=1)] = GATES.min_r2,
    max_r2_drop: Limit = GATES.max_r2_drop,
    max_total_drop: Limit = GATES.max_total_drop,
    max_cost_rise: Limit = GATES.max_cost_rise,
    max_column_gain: Share = GATES.max_column_gain,
    max_column_score: Share = GATES.max_column_score,
    standard_errors: Limit = GATES.standard_errors,
    unchecked_columns: list[str] | None = None,
    require_approval: bool = GATES.require_approval,
    task: Literal["classification", "regression"] | None = None,
    drop: list[str] | None = None,
    costs: str | None = None,
    max_cost: Limit | None = None,
    cost_cap: Limit | None = None,
    agreement: Share | None = None,
    monotone: dict[str, int] | None = None,
    weight_column: str | None = None,
    audit_columns: list[str] | None = None,
    settings: dict | None = None,
    positive: str | None = None,
    confirmed_directions: list[str] | None = None,
    random_split: bool | None = None,
    special_values: dict[str, list[float]] | None = None,
    gates: dict | None = None,
    objective: Literal["routed", "profit"] | None = None,
    false_negative_cost: float | str | None = None,
    false_positive_cost: float | str | None = None,
    query: str | None = None,
    max_rounds: Annotated[int, Field(ge=1)] | None = None,
    max_routes: Annotated[int, Field(ge=1)] | None = None,
    loss: str | None = None,
    quantile: Share | None = None,
    tweedie_power: float | None = None,
    exposure_column: str | None = None,
    text: list[str] | None = None,
) -> State:
    """Train a new dated run, and make it current if it passes the gates.

    Args:
        table: The whole table: a path, a URI, or a database's address without its password.
        target: The column to predict.
        home: The registry: a folder of dated runs, which records the current one.
        id_column: Split by a stable hash of this column. Give this or time_column.
        random_split: Split by id_column alone, even where several rows are of one entity.
        time_column: Split by time; the latest rows judge the models.
        max_columns: Bounds the mean number of columns read per row.
        trials: Tuning trials.
        bootstraps: Bootstrap runs that measure and steady the selection.
        alpha: The stability penalty.
        workers: Ray Train workers.
        engine: Ray (the default), or the flow's own process.
        config: A YAML file of any other settings. Parameters that are given override it.
        min_auc: The lowest AUC that any classifier may have.
        max_auc_drop: How far AUC may fall below the current model's.
        min_stability: The lowest per-row agreement (Phi) with the current model's columns.
        min_r2: The lowest R² that any regressor may have.
        max_r2_drop: How far R² may fall below the current model's.
        max_total_drop: How far AUC or R² may fall below the best that a model scored when it was promoted.
        max_cost_rise: The share by which a row's mean cost may rise, unless the score rises too.
        max_column_gain: The share of the way to a perfect score that one new or changed column may bring.
        max_column_score: The highest AUC or R² that one column may newly reach alone.
        standard_errors: A change fails a gate only if it is also this far beyond chance.
        unchecked_columns: Columns that may change in any way, and bring any gain.
        require_approval: Hold a model that passes, for `diwift approve` or `diwift decline`.
        task: Classification (the default) or regression.
        loss: What a regression lowers; by default the squared error.
        quantile: What the quantile loss predicts.
        tweedie_power: Of the Tweedie loss, between 1 and 2.
        exposure_column: What a count or an amount is in proportion to.
        drop: Columns to leave out.
        costs: A table of what each column and group costs.
        max_cost: Bounds the mean cost of a row.
        cost_cap: Bounds every row's cost.
        agreement: Stop reading once a row's decision is this likely to be the all-columns model's.
        monotone: By column, 1 if it may only raise the prediction and -1 if it may only lower it.
        weight_column: Each row's weight.
        audit_columns: Groups to report on, which the model never reads.
        settings: Any other setting by its dotted key, as `--set` takes it. It overrides all else.
        positive: Of two classes, the one to be found. Directions bind its probability.
        confirmed_directions: Columns whose direction is to hold although the training rows contradict it.
        special_values: By column of numbers, the codes that are each a category of their own.
        gates: Any limit of the gates by its name. It overrides the parameter of that name.
        objective: How to select. "profit" buys a cell only where it saves more in errors than it costs.
        false_negative_cost: What a miss costs: a number, a column, or NUMBER*COLUMN.
        false_positive_cost: What a false alert costs, in the same forms.
        query: The SELECT to read, where the table is a database. Each run sees its rows anew.
        max_rounds: Bounds every row's rounds of calls to vendors.
        max_routes: Bounds the number of routes. With costs, the default is 24.
        text: Columns of free text, whose words are read.
    """
    # Parameters are flat, because overriding one field of a nested parameter resets its siblings.
    limits = Gates(
        min_auc=min_auc,
        max_auc_drop=max_auc_drop,
        min_stability=min_stability,
        min_r2=min_r2,
        max_r2_drop=max_r2_drop,
        max_total_drop=max_total_drop,
        max_cost_rise=max_cost_rise,
        max_column_gain=max_column_gain,
        max_column_score=max_column_score,
        standard_errors=standard_errors,
        unchecked_columns=tuple(unchecked_columns or ()),
        require_approval=require_approval,
    )
    changes = {
        "data.tables": [table],
        "data.query": query,
        "data.target": target,
        "data.task": task or (loss and "regression"),
        "data.loss": loss,
        "data.quantile": quantile,
        "data.tweedie_power": tweedie_power,
        "data.exposure_column": exposure_column,
        "data.id_column": id_column,
        "data.time_column": time_column,
        "data.random_split": random_split,
        "data.drop": drop,
        "data.text": text,
        "data.special_values": special_values,
        "data.weight_column": weight_column,
        "data.audit_columns": audit_columns,
        "selection.objective": objective,
        "selection.max_columns": max_columns,
        "selection.costs": costs,
        "selection.max_cost": max_cost,
        "selection.cost_cap": cost_cap,
        "selection.max_rounds": max_rounds,
        "selection.max_routes": max_routes,
        "selection.agreement": agreement,
        "selection.monotone": monotone,
        "selection.confirmed_directions": confirmed_directions,
        "decision.positive": positive,
        "decision.false_negative_cost": false_negative_cost,
        "decision.false_positive_cost": false_positive_cost,
        "tuning.trials": trials,
        "stability.bootstraps": bootstraps,
        "stability.alpha": alpha,
        "workers": workers,
        "engine.kind": engine,
    }
    given = {key: value for key, value in changes.items() if value is not None}
    limits = Gates(**limits.model_dump() | (gates or {}))
    return scheduled_retrain(load_settings(config, given | (settings or {})), home, limits)
