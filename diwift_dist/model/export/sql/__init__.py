"""The SQL back end: a model as one SELECT statement."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

from diwift_dist.config.data import EPOCHS
from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.export.program import Program, UnknownPart
from diwift_dist.model.export.sql.cells import layouts, read_category, read_date, read_duration, read_number
from diwift_dist.model.export.sql.operations import Writer
from diwift_dist.model.export.sql.query import DIALECTS, PORTABLE, Dialect, Query, Term, TooLarge
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.text import quoted

log = logging.getLogger(__name__)


def form_needed(column: Column) -> str:
    notation = column.notation
    if not column.temporal and not notation.format:
        example = "1.234,5" if notation.comma == "decimal" else "1,234.5"
        return f"numbers, or text such as {example}{f' {column.unit}' if column.unit else ''}"
    forms = ["dates", "timestamps", "ISO text"] if column.temporal else ["seconds"]
    forms += [f"{notation.format} times"] * (notation.format in EPOCHS)
    forms += [f"zero-padded {' or '.join(found)}"] if (found := layouts(column)) else []
    if column.temporal and notation.zone is None:
        return f"{', '.join(forms)}, {'without' if notation.wall_clock else 'with'} an offset from UTC"
    return ", ".join(forms)


def to_sql(
    model: Model, names: Sequence[str], table: str, keep: Sequence[str], predicts: bool, dialect: str | None
) -> str:
    if dialect is not None and dialect.lower() not in DIALECTS:
        raise InputError(f"There is no SQL dialect {dialect!r}; choose duckdb, sqlite or postgresql")
    statement = partial(_statement, model, names, table, keep, DIALECTS[dialect.lower()] if dialect else PORTABLE)
    try:
        return statement(predicts)
    except (TooLarge, UnknownPart) as error:
        routing = statement(False)
        log.warning("%s, so the query gives each row's route and columns, and no prediction.", error)
        return routing


def _statement(
    model: Model, names: Sequence[str], table: str, keep: Sequence[str], dialect: Dialect, predicts: bool
) -> str:
    query = Query(dialect)
    program, write = Program(model, names, partial(_read, query), predicts), Writer(query)
    outputs = _prediction(program, write) if predicts else {}
    (route,), reads = write(program.route), program.tree.reads[program.tree.is_leaf]
    by_route = {
        "route": query("({0} + 1)", route),
        "columns_used": write.look_up(route, ["; ".join(compress(names, row)) for row in reads]),
    }
    if model.costs is not None:
        by_route["cost"] = write.look_up(route, model.calls.route_costs.astype(float).tolist())
    outputs |= {name: _unless(program.lost, term, write) for name, term in by_route.items()}
    if predicts and model.may_refer:
        outputs["referred"] = _unless(program.unreadable, query("({0} IS TRUE)", *write(program.stopped)), write)
    if taken := [name for name in keep if name.casefold() in map(str.casefold, outputs)]:
        raise InputError(f"--keep {quoted(taken)}: the query has a column of that name")
    head = "".join(f"-- {line}\n" for line in (f"A diwift-dist model, for {dialect.engines}.", dialect.advice) if line)
    return head + query.select(table, {name: query.source(name) for name in keep} | outputs)


def _read(query: Query, name: str, column: Column) -> tuple[Any, Any]:
    timed = read_date if column.temporal else read_duration
    read = read_category if column.categorical else timed if column.temporal or column.notation.format else read_number
    return read(query, query.source(name), column)


def _unless(test: Any, term: Term, write: Writer) -> Term:
    return write.query("CASE WHEN {0} IS NOT TRUE THEN {1} END", *write(test), term)


def _prediction(program: Program, write: Writer) -> dict[str, Term]:
    """A row that is referred keeps its probabilities, as in Python."""
    encoder, values = program.model.encoder, write(program.predictions)
    withheld = program.unreadable | program.stopped
    if encoder.target_scale is not None:
        return {"prediction": _unless(withheld, values[0], write)}
    labels = encoder.to_json()["classes"]
    branches = " ".join(f"WHEN {{{at}}} THEN {{{at + len(labels)}}}" for at in range(len(labels)))
    decision = write.query(f"CASE {branches} END", *write(program.chosen), *labels)
    hidden = withheld if program.model.review.on_suspect_input == "refuse" else program.unreadable
    named = {f"p_{label}": _unless(hidden, term, write) for label, term in zip(encoder.classes, values, strict=True)}
    return {"prediction": _unless(withheld, decision, write)} | named
