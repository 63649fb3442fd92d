"""A model over HTTP. The caller posts what it knows of a row, fetches what the answer names, and posts again.

The service keeps nothing of a row between requests, calls nobody, and logs no cell.
"""

import asyncio
import logging
import socket
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any, Literal

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, generate_latest
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from threadpoolctl import threadpool_limits
from typing_extensions import TypedDict

from diwift_dist.errors import InputError
from diwift_dist.predict.outages import Fetcher
from diwift_dist.production.served_models import ServedModels
from diwift_dist.tables.log_columns import EXPLORED, UNFETCHED

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 1 << 20
_REFRESH_SECONDS = 1.0
_SECONDS_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.02, 0.1, 1.0)

Cell = bool | int | float | str | None
_CELL_TYPES = "a number, text, true, false or null"


class Question(BaseModel):
    """What is known of one row."""

    model_config = ConfigDict(extra="forbid", strict=True)

    known: dict[str, Cell] = Field(description="By column. Null is a missing cell; leave out one that is not fetched.")
    unavailable: list[str] = Field([], description="Groups or columns that cannot be had.")
    key: str | int | None = Field(None, description="The row's id, by which it may be explored.")
    model: str | None = Field(None, description="The model of the row's first answer, so that it finishes on that one.")
    reasons: bool = Field(True, description="False leaves them out, which is quicker.")


class Fetch(TypedDict):
    """The row needs these columns, from these groups."""

    done: Literal[False]
    fetch: list[str]
    groups: list[str]
    model: str


class Reason(TypedDict):
    column: str
    value: Any
    share: float


class Decision(TypedDict):
    """The fields of `predict_one`'s result, and the two columns of a log."""

    done: Literal[True]
    prediction: Cell
    probabilities: dict[str, float] | None
    columns: list[str]
    cost: float
    fees: dict[str, float]
    route: int | None
    reasons: list[Reason] | None
    flags: dict[str, str]
    referred: bool
    unavailable: list[str]
    explored: bool
    exploration_cost: float
    diwift_unfetched: str
    diwift_explored: float | None
    model: str


class Refusal(TypedDict):
    error: str


def answer(scorer: Fetcher, question: Question) -> Fetch | Decision:
    found = scorer.step(question.known, question.key, question.unavailable)
    if isinstance(found, list):
        return Fetch(done=False, fetch=found, groups=scorer.groups_of(found), model=scorer.model_id)
    reasons = (
        [Reason(column=name, value=value, share=share) for name, value, share in found.reasons]
        if question.reasons
        else None
    )
    return Decision(
        done=True,
        prediction=found.prediction,
        probabilities=found.probabilities and {_label(name): p for name, p in found.probabilities.items()},
        columns=found.columns,
        cost=found.cost,
        fees=found.fees,
        route=found.route,
        reasons=reasons,
        flags=found.flags,
        referred=found.referred,
        unavailable=found.unavailable,
        explored=found.explored,
        exploration_cost=found.exploration_cost,
        diwift_unfetched=found.record[UNFETCHED],
        diwift_explored=found.record[EXPLORED],
        model=scorer.model_id,
    )


def _label(label: object) -> str:
    """A class as a JSON key: spelled as JSON spells it as a value."""
    return label if isinstance(label, str) else to_json(label, fallback=str).decode().strip('"')


def _json(content: object, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null", fallback=str), status, media_type="application/json")


async def _question(request: Request) -> Question:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise HTTPException(413, f"The request is larger than {MAX_REQUEST_BYTES:,} bytes")
    try:
        return Question.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
    place = first["loc"]
    if first["type"] == "json_invalid":
        raise HTTPException(400, first["msg"])
    if len(place) > 1 and place[0] == "known":
        raise HTTPException(422, f"The cell of {place[1]!r} must be {_CELL_TYPES}")
    if first["type"] == "extra_forbidden":
        raise HTTPException(422, f"There is no field {place[0]!r}; the fields are {', '.join(Question.model_fields)}")
    raise HTTPException(422, f"{place[0] if place else 'The request'}: {first['msg']}")


class Service:
    """`app` is an ASGI application. A row is scored on the event loop, since that is quicker than a thread's turn."""

    def __init__(self, models: ServedModels) -> None:
        self.models, self._registry = models, CollectorRegistry()
        self._answers = Counter("diwift_answers", "Answers of /decide", ["model", "kind"], registry=self._registry)
        self._refusals = Counter("diwift_refusals", "Requests that failed", ["status"], registry=self._registry)
        self._fees = Counter("diwift_fees", "What the decided rows cost", ["model"], registry=self._registry)
        self._seconds = Histogram(
            "diwift_answer_seconds", "Time to score a request", buckets=_SECONDS_BUCKETS, registry=self._registry
        )
        routes = [
            Route("/decide", self._decide, methods=["POST"]),
            Route("/health", lambda _: _json({"status": "ok", "model": models.current.model_id})),
            Route("/metrics", lambda _: Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)),
            Route("/openapi.json", lambda _: _json(openapi())),
        ]
        self.app = Starlette(routes=routes, exception_handlers={HTTPException: self._refuse}, lifespan=self._watching)

    async def _decide(self, request: Request) -> Response:
        question = await _question(request)
        scorer, start = await self._scorer(question.model), time.perf_counter()
        try:
            found = answer(scorer, question)
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        except Exception as error:  # its message may quote a cell, so only its type and place are logged
            log.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
            raise HTTPException(500, "The row could not be scored; the service's log has the place") from None
        self._seconds.observe(time.perf_counter() - start)
        self._answers.labels(scorer.model_id, "decision" if found["done"] else "fetch").inc()
        if found["done"]:
            self._fees.labels(scorer.model_id).inc(found["cost"] + found["exploration_cost"])
        return _json(found)

    async def _scorer(self, model_id: str | None) -> Fetcher:
        if model_id is None:
            return self.models.current
        if found := self.models.in_memory(model_id) or await asyncio.to_thread(self.models.look_up, model_id):
            return found
        raise HTTPException(409, f"The model {model_id[:40]!r} is not served; post the row again without `model`")

    async def _refuse(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        self._refusals.labels(error.status_code).inc()
        response = _json(Refusal(error=error.detail), error.status_code)
        response.headers.update(error.headers or {})
        return response

    @asynccontextmanager
    async def _watching(self, app: Starlette) -> AsyncIterator[None]:
        async def watch() -> None:
            while True:
                await asyncio.sleep(_REFRESH_SECONDS)
                await asyncio.to_thread(self.models.refresh)

        task = asyncio.create_task(watch())
        with threadpool_limits(1):  # one row's products are too small to share out
            yield
        task.cancel()


def openapi() -> dict[str, Any]:
    types: dict[str, Any] = {"question": Question, "answer": Fetch | Decision, "refusal": Refusal}
    schemas, shared = TypeAdapter.json_schemas(
        [(name, "validation", TypeAdapter(kind)) for name, kind in types.items()],
        ref_template="#/components/schemas/{model}",
    )

    def body(name: str, description: str) -> dict[str, Any]:
        return {"description": description, "content": {"application/json": {"schema": schemas[name, "validation"]}}}

    def plain(description: str) -> dict[str, Any]:
        return {"get": {"responses": {"200": {"description": description}}}}

    causes = {
        "400": "The request is not JSON",
        "409": "The model that it names is not served",
        "413": f"It is larger than {MAX_REQUEST_BYTES:,} bytes",
        "422": "A field or a cell cannot be used",
    }
    responses = {"200": body("answer", "The columns to fetch, or the decision")}
    responses |= {status: body("refusal", cause) for status, cause in causes.items()}
    decide = {"requestBody": body("question", "One row") | {"required": True}, "responses": responses}
    return {
        "openapi": "3.1.0",
        "info": {"title": "diwift-dist", "version": version("diwift-dist")},
        "paths": {
            "/decide": {"post": decide},
            "/health": plain("The current model's id"),
            "/metrics": plain("Counts and times, as Prometheus text"),
        },
        "components": {"schemas": shared["$defs"]},
    }


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes a free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None
    listener.setsockopt(
        socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
    )  # or each answer's body waits 40 ms behind its header
    return listener


def server(models: ServedModels) -> uvicorn.Server:
    """It keeps no access log, since a caller may put anything in a URL."""
    app = Service(models).app
    return uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning", ws="none", proxy_headers=False))
