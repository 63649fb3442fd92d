"""What an estimator's review methods take and give: labelled rows, frames of flags and reasons, and the report."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from diwift_dist.config import Settings
from diwift_dist.disclosure import MIN_GROUP_ROWS
from diwift_dist.errors import InputError
from diwift_dist.evaluation.assessment import HeldOut, Rivals, assess
from diwift_dist.evaluation.challenger import Challenger
from diwift_dist.evaluation.schema import Evaluation
from diwift_dist.executor import SerialExecutor
from diwift_dist.model import Model
from diwift_dist.predict.suspect_input import SuspectCells
from diwift_dist.review.reasons import Reasons
from diwift_dist.runs.outputs import check_output_file
from diwift_dist.storage import Location
from diwift_dist.tables.ingest.plan import Groups, groups_of
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells, Masks, MemorySource, Rows
from diwift_dist.tables.schema.parsing import parse_numbers
from diwift_dist.tables.text import as_array, clean_name, locate, quoted
from diwift_dist.tasks import Binary, Regression


def labelled_rows(model: Model, cells: Cells, y: Any, weights: Any = None) -> MemorySource:
    """Rows with no target or no weight are left out. Ids are positions in `cells`."""
    values = np.asarray(y).ravel()
    weights = np.ones(len(cells)) if weights is None else parse_numbers(as_array(np.asarray(weights)), Notation())[0]
    if not len(values) == len(weights) == len(cells):
        raise InputError(f"X has {len(cells):,} rows, but y has {len(values):,} and the weights {len(weights):,}")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("Every weight must be a number of at least 0")
    ids = np.flatnonzero(~pd.isna(values) & (weights > 0))
    if not len(ids):
        raise InputError("No row has both a target and a weight above 0")
    values = np.where(pd.isna(values), values[ids[0]], values)  # so that an error numbers its row as X does
    labels, kept = model.encoder.encode_labels(values)[ids], (weights[ids] / weights[ids].mean()).astype(np.float32)
    if not isinstance(model.task, Regression):
        return MemorySource(Rows(cells[ids], labels, kept, ids), len(model.encoder.classes))
    targets = parse_numbers(as_array(values), Notation(comma="thousands"))[0][ids]
    return MemorySource(Rows(cells[ids], labels, kept, ids, bins=np.zeros_like(ids), targets=targets), 1)


def flags_frame(suspect: SuspectCells, names: Sequence[str], index: pd.Index) -> pd.DataFrame:
    """`names` are the model's columns, as the user spells them."""
    listed = {kind: _listed(marked, names) for kind, marked in suspect.marked.items()}
    return pd.DataFrame(listed, index, dtype=object).assign(referred=suspect.stopped)


def reasons_frame(reasons: Reasons, towards: NDArray, values: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """towards: [rows], what each row's reasons speak for. values: the rows as given, in the model's columns."""
    given = np.empty(len(reasons.rows), object)
    for at in np.unique(reasons.columns).tolist():
        here = reasons.columns == at
        given[here] = values.iloc[reasons.rows[here], at].to_numpy(object)
    columns = {
        "rank": reasons.ranks,
        "code": np.array(reasons.codes, object),
        "reason": np.array(reasons.texts, object),
        "column": np.array(names, object)[reasons.columns],
        "value": given,
        "share": reasons.shares,
        "towards": towards[reasons.rows],
    }
    return pd.DataFrame(columns, values.index[reasons.rows])


def _listed(marked: Masks, names: Sequence[str]) -> list[list[str]]:
    found: list[list[str]] = [[] for _ in range(len(marked))]
    for row, at in np.argwhere(marked).tolist():
        found[row].append(names[at])
    return found


def audit_values(frame: pd.DataFrame, audit: Any) -> dict[str, Any]:
    """From names of the frame's columns, or from a frame or mapping of values, one for each of its rows."""
    if isinstance(audit, pd.Series):
        audit = audit.to_frame("group" if audit.name is None else audit.name)
    if isinstance(audit, Mapping | pd.DataFrame):
        if short := [str(name) for name, values in audit.items() if len(values) != len(frame)]:
            raise InputError(f"The audit column {quoted(short)} needs a value for each of X's {len(frame):,} rows")
        return {str(name): values for name, values in audit.items()}
    names = [clean_name(name) for name in ([audit] if isinstance(audit, str) else audit)]
    places = locate(names, list(frame.columns))
    if absent := [name for name in names if name not in places]:
        raise InputError(f"X lacks the audit column {quoted(absent)}; pass audit_columns=() to do without")
    return {frame.columns[at]: frame.iloc[:, at] for at in places.values()}


def write_report(
    model: Model,
    source: MemorySource,
    row_count: int,
    out: Location,
    settings: Settings,
    facts: Mapping[str, object],
    audit: Mapping[str, Any],
    challenger: Challenger | None,
) -> Evaluation:
    """`facts` are what the fit found, and `row_count` the rows given, with or without a target."""
    check_output_file(out)
    if len(source) < MIN_GROUP_ROWS:
        raise InputError(
            f"A report needs at least {MIN_GROUP_ROWS} rows with a target, so that it gives away no one's score; "
            f"there are {len(source)}"
        )
    if isinstance(model.task, Binary):  # a model from a run folder has no parameter that says so
        settings = settings.updated({"decision.positive": model.encoder.classes.tolist()[model.review.positive]})
    groups = {name: groups_of(name, values, settings.data) for name, values in audit.items()}
    held_out = HeldOut(
        source,
        "test",
        {"train": 0, "valid": 0, "test": len(source)},
        lambda rows: {name: Groups(each.names, each.codes[rows.ids]) for name, each in groups.items()},
    )
    evaluation, details = assess(model, Rivals(challenger=challenger), held_out, settings, SerialExecutor())
    evaluation["notices"] = list(cast(list[str], facts.get("notices", [])))
    if left_out := row_count - len(source):
        or_lacking = ", or for lacking a cell that the model reads" * (source.rows.explored is not None)
        evaluation["notices"].append(
            f"Rows left out of this report for having no target or no weight{or_lacking}: {left_out:,}."
        )
    from diwift_dist.report.page import render_report  # the light install has no Jinja

    page = render_report(cast(Evaluation, {**facts, **evaluation}), details)
    out.write_bytes(page.encode())
    return evaluation
