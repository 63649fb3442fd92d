"""The deployments of a prefect.yaml, served by this process instead of by a work pool."""

import json
import os
from pathlib import Path
from typing import Any

from prefect import serve
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule, RRuleSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import PrefectException

from diwift_dist.config.data import refuse_passwords
from diwift_dist.config.flags import parse_yaml
from diwift_dist.errors import InputError
from diwift_dist.workflow.server import check_reachable, configured_url

_PASSED_ON = ("name", "description", "tags", "version", "parameters", "paused", "enforce_parameter_schema")
_FOR_WORK_POOLS = ("work_pool", "build", "push", "pull")
_SCHEDULES = {"cron": CronSchedule, "interval": IntervalSchedule, "rrule": RRuleSchedule}


def serve_deployments(file: str, limit: int) -> None:
    if not configured_url():
        raise InputError("Schedules need a Prefect server: run `prefect server start`, and set PREFECT_API_URL")
    path = Path(file).absolute()
    if not path.is_file():
        raise InputError(f"There is no {path}; copy prefect.yaml and flows/ from the project's repository")
    check_reachable()
    os.chdir(path.parent)  # entry points and parameters are relative to the file, as under `prefect deploy`
    # Prefect would pause them on the way out, and a later `prefect deploy` leaves a pause in place.
    serve(*read_deployments(path), limit=limit, pause_on_shutdown=False)


def read_deployments(path: Path) -> list[RunnerDeployment]:
    tree = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(tree, dict) or not tree.get("deployments"):
        raise InputError(f"{path} lists no deployments")
    refuse_passwords(tree, f"Prefect stores and shows the parameters in {path}")
    try:
        return [_deployment(entry) for entry in tree["deployments"]]
    except (PrefectException, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"A deployment in {path} cannot be served: {type(error).__name__}: {error}") from None


def _deployment(entry: dict[str, Any]) -> RunnerDeployment:
    if unknown := entry.keys() - {
        *_PASSED_ON,
        *_FOR_WORK_POOLS,
        "entrypoint",
        "schedule",
        "schedules",
        "concurrency_limit",
    }:
        raise ValueError(f"{', '.join(sorted(unknown))} needs `prefect deploy` and a work pool")
    schedules = [
        _schedule(schedule) for schedule in (entry.get("schedule"), *(entry.get("schedules") or ())) if schedule
    ]
    options = {name: entry[name] for name in _PASSED_ON if entry.get(name) is not None}
    limit = _concurrency_limit(entry.get("concurrency_limit"))
    return RunnerDeployment.from_entrypoint(
        entry["entrypoint"], schedules=schedules, concurrency_limit=limit, **options
    )


def _concurrency_limit(entry: int | dict | None) -> int | ConcurrencyLimitConfig | None:
    """A number, or a mapping of `limit`, `collision_strategy` and `grace_period_seconds`."""
    if not isinstance(entry, dict):
        return entry
    given = {key: value for key, value in entry.items() if value is not None}
    if unknown := given.keys() - ConcurrencyLimitConfig.model_fields.keys():
        raise ValueError(f"concurrency_limit has no {', '.join(sorted(unknown))}")
    return ConcurrencyLimitConfig(**given) if given else None


def _schedule(entry: dict) -> DeploymentScheduleCreate:
    """From the keys that `prefect deploy` takes."""
    timing = {key: value for key, value in dict(entry).items() if value is not None}
    options = {key: timing.pop(key) for key in ("active", "parameters", "slug", "replaces") if key in timing}
    kinds = [key for key in _SCHEDULES if key in timing]
    if len(kinds) != 1:
        raise ValueError(f"a schedule needs exactly one of {', '.join(_SCHEDULES)}")
    if str(timing.get("rrule")).startswith("{"):
        timing = json.loads(timing.pop("rrule")) | timing
    return DeploymentScheduleCreate(schedule=_SCHEDULES[kinds[0]](**timing), **options)
