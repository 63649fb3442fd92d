"""The last stage: the one read of the test split, beside a network with no selection."""

from typing import Any

from diwift_dist.config import Settings
from diwift_dist.evaluation.decisions import positive_index
from diwift_dist.evaluation.figures import HEADLINE, Figures, by_segment, calibration, decision_rates
from diwift_dist.evaluation.influential import most_influential
from diwift_dist.evaluation.reading import example_count, reading_details
from diwift_dist.evaluation.scoring import score_split
from diwift_dist.executor import Executor
from diwift_dist.pipeline.fit import Fitted
from diwift_dist.pipeline.influence import cell_influence
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import scan


def evaluate(
    fitted: Fitted, reference: Fitted, data: Dataset, settings: Settings, executor: Executor
) -> dict[str, Any]:
    """JSON values: the run's metrics, and under "details" what only the report needs.

    Without test rows, "test" holds nulls and every other figure is from the validation rows; "evaluated_on" names
    the key that has the model's figures.
    """
    model, names = fitted.model, data.encoder.names
    classes = [str(label) for label in data.encoder.classes.tolist()]
    split_name, source = ("test", data.test) if data.test is not None and len(data.test) else ("valid", data.valid)
    split = score_split([model, reference.model], source, executor, example_count(len(names)))
    positive, rate = positive_index(data.encoder.classes, settings.decision), settings.decision.false_positive_rate
    ours, theirs = (Figures(split, scores, positive, rate) for scores in split.scores)
    scores = split.scores[0]
    influences = (values for _, values in cell_influence(fitted.pretrained, data, settings, executor))
    unneeded = set(names) - set(model.needed_columns) - set(model.withheld_columns)
    return {
        **fitted.facts,
        "evaluated_on": split_name,
        "test": dict.fromkeys(HEADLINE),
        split_name: ours.values(),
        "no_selection": theirs.values(),
        "intervals": ours.intervals(),
        "difference": ours.less(theirs),
        "objective": model.objective,
        "target": settings.data.target,
        "classes": classes,
        "rows": {"train": len(data.train), "valid": len(data.valid), "test": len(data.test or ())},
        "ranked_rows": len(split.kept),
        "routing_columns": list(model.routing_columns),
        "withheld_columns": list(model.withheld_columns),
        "never_read_columns": [name for name in names if name in unneeded],
        "set_aside_columns": dict(data.encoder.set_aside),
        "column_shares": dict(zip(names, (scores.reads / scores.weight).tolist(), strict=True)),
        "decision": {
            "positive": classes[positive] if len(classes) == 2 else None,
            "threshold": model.threshold,
            "settings": settings.decision.model_dump(),
            **decision_rates(scores.confusion, positive),
            "confusion": scores.confusion.tolist(),
        },
        "recall_at_false_positive_rate": {"rate": rate, "recall": ours.recall, "no_selection": theirs.recall},
        "calibration": calibration(split, positive),
        "segments": by_segment(split, data.segment_names, positive),
        "notices": list(data.notices),
        "details": {
            "curves": [
                {"class": classes[label], "model": curves, "no_selection": theirs.curves[label]}
                for label, curves in ours.curves.items()
            ],
            **reading_details(model, split.examples, positive),
            "influential": most_influential(data.encoder, zip(scan(data.train), influences, strict=True)),
        },
    }
