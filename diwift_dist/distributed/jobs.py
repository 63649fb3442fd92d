"""A `diwift` command as a Ray job."""

import asyncio
import logging
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import aiohttp
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobStatus, JobSubmissionClient

from diwift_dist.environment import environment
from diwift_dist.errors import EngineError, InputError

logger = logging.getLogger(__name__)


def run_job(dashboard: str, arguments: Sequence[str], working_dir: Path | None, write: Callable[[str], None]) -> int:
    """Run `diwift ARGUMENTS` on the cluster, pass its log to `write`, and return its exit status."""
    client = _client(dashboard)
    try:
        job = client.submit_job(
            entrypoint=shlex.join(["diwift", *arguments]),  # the head hands this to a shell
            runtime_env={"working_dir": str(working_dir)} if working_dir else None,
        )
    except (RuntimeError, ValueError, OSError) as error:
        raise EngineError(f"The cluster at {dashboard} did not take the job: {error}") from None
    logger.info("Submitted job %s", job)
    try:
        asyncio.run(_stream_log(client, job, write))
        while not (info := client.get_job_info(job)).status.is_terminal():
            time.sleep(1)
    except KeyboardInterrupt:
        with suppress(RuntimeError, OSError):
            client.stop_job(job)
        raise
    except (RuntimeError, OSError, aiohttp.ClientError) as error:
        raise EngineError(f"Lost touch with job {job} at {dashboard}; it may still be running. {error}") from None
    if info.status == JobStatus.SUCCEEDED:
        return 0
    if not info.driver_exit_code:
        raise EngineError(f"Job {job} ended as {info.status.value.lower()}: {info.message}")
    return info.driver_exit_code if info.driver_exit_code > 0 else 128 - info.driver_exit_code  # a signal, as shells do


def _client(dashboard: str) -> JobSubmissionClient:
    if not dashboard.startswith(("http://", "https://")):
        raise InputError(f"--dashboard must be an http:// or https:// address, not {dashboard!r}")
    dashboard = dashboard.rstrip("/")
    try:
        without_token = requests.get(f"{dashboard}/api/version", timeout=15)  # Ray's client would wait for ever
    except requests.RequestException:
        raise EngineError(f"No Ray dashboard answers at {dashboard}") from None
    try:
        with environment({"RAY_API_SERVER_ADDRESS": dashboard}):  # or else RAY_ADDRESS would overrule the argument
            return JobSubmissionClient(dashboard)
    except AuthenticationError:
        if without_token.ok:
            raise EngineError(
                f"The cluster at {dashboard} has authentication off, and Ray's client has it on. Start the cluster "
                "with a token, or set RAY_AUTH_MODE=disabled here."
            ) from None
        raise EngineError(
            f"The cluster at {dashboard} wants its token: put it in ~/.ray/auth_token or RAY_AUTH_TOKEN"
        ) from None
    except (RuntimeError, OSError, KeyError) as error:
        raise EngineError(f"What answers at {dashboard} is not a usable Ray dashboard: {error}") from None


async def _stream_log(client: JobSubmissionClient, job: str, write: Callable[[str], None]) -> None:
    async for text in client.tail_job_logs(job):
        write(text)
