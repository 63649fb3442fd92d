"""The deployments of a prefect.yaml, served by this process instead of by a work pool."""

import os
from pathlib import Path
from typing import Any

from prefect import serve
from prefect.deployments.runner import RunnerDeployment
from prefect.exceptions import PrefectException
from prefect.schedules import Cron

from diwift_dist.errors import InputError
from diwift_dist.runs.settings_file import parse_yaml
from diwift_dist.workflow.server import check_reachable, configured_url

_PASSED_ON = ("name", "description", "tags", "version", "parameters", "paused", "concurrency_limit")
_FOR_WORK_POOLS = ("work_pool", "build", "push", "pull")


def serve_deployments(file: str, limit: int) -> None:
    if not configured_url():
        raise InputError("Schedules need a Prefect server: run `prefect server start`, and set PREFECT_API_URL")
    path = Path(file).absolute()
    if not path.is_file():
        raise InputError(f"There is no {path}; copy prefect.yaml and flows/ from the project's repository")
    check_reachable()
    os.chdir(path.parent)  # entry points and parameters are relative to the file, as under `prefect deploy`
    serve(*read_deployments(path), limit=limit)


def read_deployments(path: Path) -> list[RunnerDeployment]:
    tree = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(tree, dict) or not tree.get("deployments"):
        raise InputError(f"{path} lists no deployments")
    try:
        return [_deployment(entry) for entry in tree["deployments"]]
    except (PrefectException, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"A deployment in {path} cannot be served: {type(error).__name__}: {error}") from None


def _deployment(entry: dict[str, Any]) -> RunnerDeployment:
    if unknown := entry.keys() - {*_PASSED_ON, *_FOR_WORK_POOLS, "entrypoint", "schedules"}:
        raise ValueError(f"{', '.join(sorted(unknown))} needs `prefect deploy` and a work pool")
    schedules = [Cron(schedule.pop("cron"), **schedule) for schedule in map(dict, entry.get("schedules") or ())]
    options = {name: entry[name] for name in _PASSED_ON if entry.get(name) is not None}
    return RunnerDeployment.from_entrypoint(entry["entrypoint"], schedules=schedules, **options)
