"""A model for other runtimes: an ONNX graph, a SQL query, or its routing as JSON. docs/shipping.md specifies each.

`program` states the model's work once, as expressions. A back end reads the cells and writes those operations.
"""

import logging
from collections.abc import Callable, Sequence

from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.export import sql
from diwift_dist.model.export.json_rules import to_json
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.text import quoted

log = logging.getLogger(__name__)


def export(
    model: Model,
    format: str,
    names: Sequence[str],
    table: str = "input",
    keep: Sequence[str] = (),
    prediction: bool = True,
    dialect: str | None = None,
) -> bytes:
    """`names` are the encoder's columns as the user spells them. The last four arguments concern SQL alone."""
    if format == "sql":
        content = sql.to_sql(model, names, table, keep, prediction, dialect).encode()
        _name_forms(model, names, sql.form_needed, "A row that reads another form gets no prediction.")
    elif keep or not prediction or dialect:
        raise InputError("A dialect, keeping columns and leaving out the prediction are for the sql format only")
    elif format == "json":
        content = to_json(model, names).encode()
        if (policy := model.review.on_suspect_input) != "flag":
            log.warning("The model is set to %s rows with suspect cells. The rules only route, for every row.", policy)
    elif format == "onnx":
        try:
            from diwift_dist.model.export import onnx
        except ImportError:
            raise InputError('Exporting to ONNX needs the onnx package: pip install "diwift-dist[onnx]"') from None
        content = onnx.to_onnx(model, names)
        _name_forms(model, names, onnx.form_needed, "Convert them, and give them as doubles.")
    else:
        raise InputError(f"There is no export format {format!r}; choose onnx, sql or json")
    return content


def _name_forms(model: Model, names: Sequence[str], form_needed: Callable[[Column], str], advice: str) -> None:
    """Log the form in which each number and date must come: as a warning, unless all were plain numbers in training."""
    columns: dict[str, list[str]] = {}
    plain = True
    for name, column, needed in zip(names, model.encoder.columns, model.selector.needed, strict=True):
        if needed and column.ordered and not column.scored:
            columns.setdefault(form_needed(column), []).append(name)
            notation = column.notation
            plain &= not (column.temporal or column.unit != "" or notation.format or notation.point != "decimal")
    if columns:
        forms = "; ".join(f"{quoted(each, len(each))} as {form}" for form, each in columns.items())
        log.log(logging.INFO if plain else logging.WARNING, "The export reads %s. %s", forms, advice)
