"""The demo's table, and a finished run's score against its known truth."""

from dataclasses import dataclass

import pandas as pd

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.runs.folder import METRICS, check_writable
from diwift_dist.runs.outputs import check_output_folder
from diwift_dist.storage import Location
from diwift_dist.synthetic import Synthetic, generate, recovery


@dataclass(frozen=True)
class DemoScore:
    auc: float
    ceiling: float  # the AUC of the true probabilities, on the same rows
    tpr: float
    fdr: float


def write_demo_table(settings: Settings, rows: int, out: Location) -> tuple[Synthetic, Settings]:
    """The table lives in the run folder, so that it is there to try `diwift predict` on."""
    check_writable(out)
    check_output_folder(out)
    known = generate("syn3", settings.seed, rows)
    file, content = out / f"syn3-{rows}-{settings.seed}.parquet", known.table.to_parquet(index=False)
    if not file.exists():
        file.write_bytes(content)
    elif file.read_bytes() != content:
        raise InputError(f"{file} is not the demo's table; choose another --out")
    return known, settings.updated({"data": {"tables": [str(file)], "target": "label", "split_column": "split"}})


def describe_workflow(settings: Settings, out: Location) -> list[str]:
    """A line for each part of a finished run that Ray spread over workers, from its metrics."""
    metrics = (out / METRICS).read_json()
    lines = [f"Ray Train: {metrics['pretrain_steps']:,} pretraining steps on each of {settings.workers} shards"]
    if solve := metrics.get("influence"):
        lines.append(
            f"LiSSA actors: {solve['chains']} chains, whose average left a residual of {solve['residual']:.3f}"
        )
    if tuning := metrics.get("tuning"):
        varied = sorted({key for trial in tuning["trials"] for key in trial["changes"]})
        outcome = "a drawn trial won" if tuning["changes"] else "the run's own settings won"
        lines.append(f"Ray Tune: {len(tuning['trials'])} trials over {', '.join(varied)}; {outcome}")
    if "runs" in (stability := metrics.get("stability", {})):
        agreement = "" if stability["per_row"] is None else f", which agree at per-row Phi {stability['per_row']:.2f}"
        lines.append(
            f"Ray tasks: {stability['runs']} bootstraps{agreement}; "
            f"the final fit was penalised towards them at alpha {stability['alpha']:g}"
        )
    return lines


def score_demo(known: Synthetic, out: Location) -> DemoScore:
    from diwift_dist.model.format import load_model
    from diwift_dist.tasks.metrics import classification_metrics  # here, so that a bad --out is refused at once

    model, test = load_model(out), known.table[known.table["split"] == "test"]
    probabilities, masks = model.predict_with_mask(model.encoder.encode(test).cells)
    auc, ceiling = (
        classification_metrics(test["label"].to_numpy(), scores)["auc"]
        for scores in (probabilities, known.probabilities[test.index])
    )
    assert auc is not None
    assert ceiling is not None
    return DemoScore(auc, ceiling, *recovery(pd.DataFrame(masks, test.index, model.encoder.names), known))
