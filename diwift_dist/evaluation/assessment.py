"""Everything that is measured of a model on held-out rows, in one pass over them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from operator import call
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from diwift_dist.config import Settings
from diwift_dist.config.run import positive_index
from diwift_dist.evaluation.breakdowns import as_segment, by_group, mask_picture, route_summaries
from diwift_dist.evaluation.challenger import Challenger
from diwift_dist.evaluation.effects import effect_curves, typical_cases
from diwift_dist.evaluation.figures import add_class_figures, add_number_figures, loss_facts
from diwift_dist.evaluation.metrics import outcome_estimates
from diwift_dist.evaluation.money import Alternatives, money
from diwift_dist.evaluation.outages import outage_figures
from diwift_dist.evaluation.outcomes import (
    ScoredSplit,
    compared,
    cost_summary,
    differences,
    score_split,
    split_estimates,
)
from diwift_dist.evaluation.schema import (
    Audit,
    Comparison,
    Details,
    Evaluation,
    RowCounts,
    SuspectInputs,
)
from diwift_dist.evaluation.vendors import calls, has_vendors
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.model import Model
from diwift_dist.predict.suspect_input import suspect_cells
from diwift_dist.review.cliffs import measure_cliffs
from diwift_dist.review.rules import scorecards
from diwift_dist.tables.ingest.plan import Groups
from diwift_dist.tables.rows import Rows, RowSource
from diwift_dist.tasks.metrics import interval_of, values_of

_EXAMPLE_CELLS = 2_000_000

GroupReader = Callable[[Rows], Mapping[str, Groups]]
"""The value that each audit column has in each of some rows."""


@dataclass(frozen=True)
class Rivals:
    """What a model is set beside: itself with every column, itself without monotone directions, another method.

    free_columns, alternatives: itself with no purchase, and other ways of buying, where cells and errors have costs.
    """

    no_selection: Model | None = None
    unconstrained: Model | None = None
    challenger: Challenger | None = None
    free_columns: Model | None = None
    alternatives: Alternatives | None = None


@dataclass(frozen=True)
class HeldOut:
    """The rows to judge on, which split they are, and the sizes of all the splits."""

    source: RowSource
    name: Literal["test", "valid"]
    counts: RowCounts
    audit_groups: GroupReader = lambda rows: {}
    segment_column: str | None = None
    segment_names: Sequence[str] = ()


def assess(
    model: Model, rivals: Rivals, held_out: HeldOut, settings: Settings, executor: Executor
) -> tuple[Evaluation, Details]:
    names, classes = model.encoder.names, [str(label) for label in model.encoder.classes.tolist()]
    positive, priced = positive_index(model.encoder.classes, settings.decision), model.costs is not None
    others = {
        name: replace(other, threshold=model.threshold, costs=model.costs, payoff=model.payoff)
        for name, other in (("no_selection", rivals.no_selection), ("unconstrained", rivals.unconstrained))
        if other is not None
    }
    examples = int(np.clip(_EXAMPLE_CELLS // max(len(names), 1), 1000, 20_000))
    split = score_split([model, *others.values()], held_out.source, executor, examples)
    ours, theirs = split.scores[0], dict(zip(others, split.scores[1:], strict=True))
    estimates = split_estimates(ours, positive, priced)
    unneeded = set(names) - set(model.needed_columns) - set(model.withheld_columns)
    followed = positive if len(classes) == 2 else int(held_out.source.stratum_counts.argmax()) if classes else 0
    statistics: list[Callable[[], Any]] = [
        partial(measure_cliffs, model, split.examples, positive),
        partial(outage_figures, model, split.examples),
        partial(effect_curves, model, split.examples, followed),
        partial(typical_cases, model, split.examples, positive),
    ]
    cliffs, outages, effects, cases = (executor if held_out.source.shard_count > 1 else SerialExecutor()).map(
        call, statistics
    )
    evaluation: Evaluation = {
        "task": "regression" if ours.kept.is_regression else "classification",
        "objective": model.objective,
        "model_id": model.model_id,
        "date": datetime.now(UTC).date().isoformat(),
        "target": settings.data.target or model.encoder.target,
        "classes": classes,
        "rows": held_out.counts,
        "ranked_rows": len(split.kept),
        "evaluated_on": held_out.name,
        "test": dict.fromkeys(estimates),
        "intervals": {name: None if each is None else interval_of(name, each) for name, each in estimates.items()},
        "routing_columns": list(model.routing_columns),
        "withheld_columns": list(model.withheld_columns),
        "never_read_columns": [name for name in names if name in unneeded],
        "set_aside_columns": dict(model.encoder.set_aside),
        "column_shares": dict(zip(names, ours.mean("reads").tolist(), strict=True)),
        "cliffs": cliffs,
        "suspect_inputs": _suspect_inputs(model, split.examples),
        "segments": [],
        "audits": _audits(model, split, held_out, positive),
        "notices": [],
        "warnings": [],
    }
    if ours.kept.is_regression:
        evaluation["loss"] = loss_facts(model.encoder)
    evaluation[held_out.name] = values_of(estimates)
    if split.kept.segments is not None:
        largest_first = sorted(evaluation["audits"][0]["groups"], key=lambda group: -group["rows"])
        evaluation["segments"] = [as_segment(group) for group in largest_first]
    if settings.selection.agreement is not None:
        evaluation["agreement_asked"] = settings.selection.agreement
    if priced:
        evaluation["cost"] = cost_summary(model, ours)
    if has_vendors(model):
        evaluation["calls"] = calls(model, ours, split.examples, positive)
    if outages:
        evaluation["outages"] = outages
    if priced and model.payoff is not None:
        evaluation["money"] = money(model, ours, theirs.get("no_selection"), rivals.alternatives, held_out.source)

    if "no_selection" in theirs:
        reference = split_estimates(theirs["no_selection"], positive, priced)
        evaluation["no_selection"] = values_of(reference)
        evaluation["difference"] = differences(estimates, reference)
    if "unconstrained" in theirs:
        free = split_estimates(theirs["unconstrained"], positive, priced)
        evaluation["unconstrained"] = compared("Without directions", estimates, free)
        evaluation["monotone"] = {name: sign for name, sign in settings.selection.monotone.items() if sign}
    if rivals.challenger is not None:
        evaluation["challenger"] = _challenge(rivals.challenger, split, positive)

    routes, route_count = route_summaries(model, split, positive)
    details: Details = {
        "picture": mask_picture(names, model.masks(split.examples.cells)),
        "routes": routes,
        "route_count": route_count,
        "scorecards": scorecards(model),
        "effects": effects,
        "effect_of": classes[followed] if classes else None,
        "cases": cases,
        "curves": [],
        "bands": [],
    }
    if ours.kept.is_regression:
        add_number_figures(evaluation, details, model, ours.kept, split.examples)
    else:
        add_class_figures(evaluation, details, model, ours, theirs.get("no_selection"), settings.decision)
    return evaluation, details


def _challenge(challenger: Challenger, split: ScoredSplit, positive: int) -> Comparison:
    ours, said = split.scores[0].kept, challenger.of(split.kept.ids)
    theirs = replace(ours, decisions=said) if ours.is_regression else replace(ours, probabilities=said)
    comparison = compared(challenger.name, outcome_estimates(ours, positive), outcome_estimates(theirs, positive))
    if challenger.training_rows:
        comparison["training_rows"] = challenger.training_rows
    return comparison


def _audits(model: Model, split: ScoredSplit, held_out: HeldOut, positive: int) -> list[Audit]:
    """The segment column comes first, if there is one."""
    columns = dict(held_out.audit_groups(split.kept))
    if split.kept.segments is not None:
        name = held_out.segment_column or "segment"
        columns.pop(name, None)
        columns = {name: Groups(list(held_out.segment_names), split.kept.segments), **columns}
    return [
        {
            "column": name,
            "read_by_model": name in model.needed_columns,
            "groups": by_group(split.scores[0].kept, groups.codes, groups.names, positive),
        }
        for name, groups in columns.items()
    ]


def _suspect_inputs(model: Model, rows: Rows) -> SuspectInputs:
    suspect = suspect_cells(model, rows.cells, model.masks(rows.cells))

    def share(marked: NDArray[np.bool_] | np.bool_) -> float:
        return float(np.average(marked, weights=rows.weights))

    return {
        "policy": model.review.on_suspect_input,
        "missing": share(suspect.marked["missing"].any(axis=1)),
        "unseen": share(suspect.marked["unseen"].any(axis=1)),
        "out_of_range": share(suspect.marked["out_of_range"].any(axis=1)),
        "stopped": share(suspect.stopped),
    }
