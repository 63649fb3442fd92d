"""A run as one Prefect flow, with a task for each stage. The fan-out happens on Ray, inside the tasks."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import httpx
from prefect import flow, get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException, TerminationSignal
from prefect.states import Cancelled, State

from diwift_dist.config import Settings
from diwift_dist.distributed.factory import open_executor, sweeper_for
from diwift_dist.executor import Executor
from diwift_dist.logs import package_logger, redirect_logger
from diwift_dist.runs.folder import RunFolder
from diwift_dist.storage import Location
from diwift_dist.workflow.server import configured_url, prefect_server

if TYPE_CHECKING:
    from diwift_dist.runs.run import RunMetrics

Result = TypeVar("Result")

_CANCEL_POLL_SECONDS = 2


def run_flow(
    name: str,
    settings: Settings,
    out: Location | None,
    work: Callable[[Executor], Result],
    record: Mapping[str, object],
) -> Result:
    """Do `work` as a new flow run, on the configured Prefect server and Ray cluster or on embedded ones.

    out: as for `open_executor`. record: what was asked, which Prefect shows as the run's parameters.
    """
    watch = _watch_for_cancellation if configured_url() else nullcontext
    with prefect_server() as wait_for_server, open_executor(settings, out) as executor:
        _load_libraries()
        wait_for_server()
        outcome = _Outcome()

        @flow(name=name, persist_result=False)
        def run(parameters: dict) -> State | None:
            with watch(), logs_to_prefect():
                return outcome.of(lambda: work(executor))

        try:
            return outcome.result(run(dict(record), return_state=True))
        except TerminationSignal:
            raise KeyboardInterrupt from None


def train_in_tasks(settings: Settings, folder: RunFolder, executor: Executor) -> "RunMetrics":
    """The body of a training flow: every stage as a task, then the metrics as an artifact."""
    from diwift_dist.runs.run import run_stages
    from diwift_dist.workflow.artifacts import post_metrics

    metrics = run_stages(settings, folder, executor, sweeper=sweeper_for(settings, executor), run_step=as_task)
    post_metrics(metrics, folder.location)
    return metrics


def as_task(name: str, work: Callable[[], Result]) -> Result:
    """Prefect neither caches nor stores the result: the run folder does, under keys that know the data."""
    outcome = _Outcome()

    @task(name=name, cache_policy=NO_CACHE, persist_result=False)
    def stage() -> State | None:
        return outcome.of(work)

    return outcome.result(stage(return_state=True))


@contextmanager
def logs_to_prefect() -> Iterator[None]:
    """Show the package's progress and notices in the flow run's log too."""
    handlers = [*package_logger.handlers, _Forwarder(get_run_logger())]
    with redirect_logger(package_logger, handlers, logging.INFO):
        yield


class _Forwarder(logging.Handler):
    def __init__(self, target: logging.Logger | logging.LoggerAdapter) -> None:
        super().__init__()
        self._target = target

    def emit(self, record: logging.LogRecord) -> None:
        self._target.log(record.levelno, "%s", record.getMessage())


class _Outcome:
    """Carries a result past Prefect, and makes an interrupt a cancellation, which Prefect would call a crash."""

    def __init__(self) -> None:
        self._interrupt: BaseException = KeyboardInterrupt()
        self._value: Any = None

    def of(self, work: Callable[[], object]) -> State | None:
        try:
            self._value = work()
        except (KeyboardInterrupt, TerminationSignal) as interrupt:
            self._interrupt = interrupt
            return Cancelled(message="Cancelled. The same run resumes after the last finished stage.")
        return None

    def result(self, state: State) -> Any:
        if state.is_cancelled() or state.is_cancelling():
            raise self._interrupt
        state.result()  # raises what the work raised
        return self._value


@contextmanager
def _watch_for_cancellation() -> Iterator[None]:
    """A run started from the command line has no worker to stop it when someone cancels it in Prefect."""
    context, over = FlowRunContext.get(), threading.Event()
    assert context is not None
    assert context.flow_run is not None
    run_id, client, runner = context.flow_run.id, get_client(sync_client=True), threading.get_ident()

    def watch() -> None:
        while not over.wait(_CANCEL_POLL_SECONDS):
            with suppress(httpx.HTTPError, PrefectException):  # an outage of the server must not end the run
                state = client.read_flow_run(run_id).state
                if state and (state.is_cancelling() or state.is_cancelled()) and not over.is_set():
                    signal.pthread_kill(runner, signal.SIGTERM)
                    return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _load_libraries() -> None:
    """Torch and the report's libraries take seconds to import; the embedded server is starting meanwhile."""
    import diwift_dist.runs.run  # noqa: F401
