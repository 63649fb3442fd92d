"""A model for other runtimes: an ONNX graph, a SQL query, or its routing as JSON. docs/shipping.md specifies each."""

import logging
from collections.abc import Sequence

from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.export.json_rules import to_json
from diwift_dist.model.export.sql import to_sql

log = logging.getLogger(__name__)


def export(
    model: Model,
    format: str,
    names: Sequence[str],
    table: str = "input",
    keep: Sequence[str] = (),
    prediction: bool = True,
) -> bytes:
    """`names` are the encoder's columns as the user spells them. The last three arguments concern SQL alone."""
    if format == "sql":
        content = to_sql(model, names, table, keep, prediction).encode()
    elif keep or not prediction:
        raise InputError("Keeping columns and leaving out the prediction are for the sql format only")
    elif format == "json":
        content = to_json(model, names).encode()
    elif format == "onnx":
        try:
            from diwift_dist.model.export.onnx import to_onnx
        except ImportError:
            raise InputError('Exporting to ONNX needs the onnx package: pip install "diwift-dist[onnx]"') from None
        content = to_onnx(model, names)
    else:
        raise InputError(f"There is no export format {format!r}; choose onnx, sql or json")
    if (policy := model.review.on_suspect_input) != "flag":
        log.warning("The model is set to %s rows with suspect cells. The export predicts for every row.", policy)
    return content
