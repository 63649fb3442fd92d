"""What a fit on a log can and cannot know: the rows that it may trust, and the vendors that it can no longer judge."""

from dataclasses import replace
from typing import TypedDict

import numpy as np

from diwift_dist.config.method import SelectionSettings
from diwift_dist.costs.cost_model import NO_GROUP
from diwift_dist.costs.cost_table import cost_model
from diwift_dist.errors import InputError
from diwift_dist.network.context import TrainingContext
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.scorable import FEWEST_ROWS, ever_fetched, is_log, require_whole, whole_rows
from diwift_dist.tables.text import quoted


class LogSummary(TypedDict):
    """unjudged: groups, or columns outside one, that nothing speaks for or against. judged_in_part: the same, but for
    the rows that bought them."""

    rows: int
    explored: int
    unjudged: list[str]
    judged_in_part: list[str]


def check_log(data: Dataset, selection: SelectionSettings) -> None:
    """Refuse, before any training, what the log cannot support."""
    if not is_log(data):
        return
    if selection.agreement is not None:
        require_whole(data, "agreement")
    if lacking := [name for name in selection.always if name in data.facts["log"]["never_fetched"]]:
        raise InputError(
            f"Every row is to read {quoted(lacking)}, but the log's training rows never fetched it; "
            "collect some rows with explore first"
        )


def on_explored_rows(context: TrainingContext, data: Dataset) -> TrainingContext:
    """With the explored rows as its validation rows, if there are enough: whole, and chosen by no model."""
    trusted = whole_rows(data.valid, ever_fetched(data))
    return context if trusted is None else replace(context, valid=trusted)


def log_summary(data: Dataset, selection: SelectionSettings) -> LogSummary | None:
    if not is_log(data):
        return None
    facts, costs, names = data.facts["log"], cost_model(selection, data.encoder), data.encoder.names
    vendors = np.array(
        [name if at == NO_GROUP else costs.group_names[at] for name, at in zip(names, costs.group, strict=True)], object
    )
    unjudged = [vendor for vendor in dict.fromkeys(vendors) if not ever_fetched(data)[vendors == vendor].any()]
    unseen = ~ever_fetched(data) if facts["explored"] >= FEWEST_ROWS else np.isin(names, list(facts["unfetched"]))
    in_part = [vendor for vendor in dict.fromkeys(vendors[unseen]) if vendor not in unjudged]
    return LogSummary(rows=facts["rows"], explored=facts["explored"], unjudged=unjudged, judged_in_part=in_part)


def log_warnings(summary: LogSummary | None) -> list[str]:
    if summary is None or not (summary["unjudged"] or summary["judged_in_part"]):
        return []
    wholly, partly = summary["unjudged"], summary["judged_in_part"]
    sentences = [
        *[f"This log can no longer judge {quoted(wholly, 20)}, which its training rows never fetched."] * bool(wholly),
        *[f"The log judges {quoted(partly, 20)} only in the rows and columns that were fetched."] * bool(partly),
        "No retraining can find one that has become useful. Collect with explore=0.05 to keep them in view.",
    ]
    return [" ".join(sentences)]
