"""A model's figures on a log: its own from the rows that it can score, and its rivals' from the explored rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from diwift_dist.config import Settings
from diwift_dist.evaluation.assessment import HeldOut, Rivals, assess
from diwift_dist.evaluation.schema import Details, Differences, Evaluation
from diwift_dist.executor import Executor
from diwift_dist.model import Model
from diwift_dist.tables.dataset import uniform_rows
from diwift_dist.tables.rows import SAMPLE_ROWS, RowSource
from diwift_dist.tables.scorable import lacks, scorable_source, stands_for_all
from diwift_dist.tasks.metrics import Metrics

_COUNTED = ("columns_per_row", "cost_per_row")  # these need no label, and have no luck in common with another model's


def assess_on_log(
    model: Model, rivals: Rivals, held_out: HeldOut, whole: RowSource | None, settings: Settings, executor: Executor
) -> tuple[Evaluation, Details]:
    """whole: the held-out rows that have every cell, if they can stand for all."""
    source = scorable_source(held_out.source, model.masks)
    own = replace(held_out, source=source or held_out.source)
    evaluation, details = assess(model, Rivals(), own, settings, executor)
    evaluation["notices"] += _about_scored_rows(model, held_out.source, source)
    if whole is None:
        if rivals == Rivals():
            evaluation["notices"].append(
                "The model with every column and the challenger are left out, since too few rows have every cell."
            )
        return evaluation, details

    beside = assess(model, rivals, HeldOut(whole, held_out.name, held_out.counts), settings, executor)[0]
    ours = evaluation[held_out.name]
    if "no_selection" in beside:
        evaluation["no_selection"] = _beside(ours, beside["no_selection"], beside["difference"])
        evaluation["difference"] = beside["difference"]
    for name in ("unconstrained", "challenger"):
        if name in beside:
            rival = evaluation[name] = beside[name]
            rival["metrics"] = _beside(ours, rival["metrics"], rival["difference"])
    if "money" in beside:
        evaluation["money"] = beside["money"]
    if "outages" in beside:
        evaluation.setdefault("outages", beside["outages"])
    if "monotone" in beside:
        evaluation["monotone"] = beside["monotone"]
    if "agreement_with_no_selection" in beside:
        evaluation["agreement_with_no_selection"] = beside["agreement_with_no_selection"]
    evaluation["notices"].append(
        f"Other models are compared with this one on the {len(whole):,} held-out rows that have every cell. Their "
        "figures are this model's, moved by the difference on those rows."
    )
    return evaluation, details


def _beside(ours: Mapping[str, float | None], theirs: Metrics, differences: Differences) -> Metrics:
    """A rival's figures for all the rows. A few rows' luck cancels in a paired difference, and not in a score."""
    moved = dict(theirs)
    for name, difference in differences.items():
        if difference and name not in _COUNTED and (own := ours.get(name)) is not None:
            value = own - difference["value"]
            moved[name] = float(np.clip(value, 0, 1)) if 0 <= own <= 1 and 0 <= (theirs[name] or 0) <= 1 else value
    return moved


def _about_scored_rows(model: Model, every: RowSource, scored: RowSource | None) -> list[str]:
    cells = uniform_rows(every, SAMPLE_ROWS, seed=0).cells
    if not (share := float(lacks(cells, model.masks(cells)).mean())):
        return []
    start = f"{share:.1%} of the held-out rows lack a cell that this model reads"
    if scored is None:
        return [f"{start}. They are scored with those cells hidden, so the figures are not those of the model in use."]
    rows = scored.shard(0)
    if rows.explored is not None and rows.explored.any() and stands_for_all(rows, share):
        return [f"{start}, and explored rows stand in for them."]
    return [f"{start}. Too few explored rows can stand in for them, so the figures are for the others."]
