"""How often the drift check raises an alarm on a model's own log, while nothing changes."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from diwift_dist.estimator.review import labelled_rows
from diwift_dist.model import Model
from diwift_dist.predict.histograms import Histograms
from diwift_dist.predict.table import Summary
from diwift_dist.production.drift import DriftLimits, Profile, answer_drift, drift
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.log_columns import chances
from diwift_dist.tables.rows import UNFETCHED_CELL

TRIALS = 150
PROFILE_ROWS = 2000
BATCH_ROWS = (100, 1000, 10_000)


def false_alarms(model: Model, earlier_log: pd.DataFrame, whole: pd.DataFrame, labels: pd.Series) -> int:
    """The trials with any alarm. Both tables hold the same applicants, of which each trial draws two separate sets.

    The profile is of the log that the model before kept, as in a retraining. The batch is this model's own log.
    """
    logged, cells = (model.encoder.encode(table, needed=()).cells for table in (earlier_log, whole))
    source = labelled_rows(model, logged, labels)
    rows = replace(source.rows, explored=chances(earlier_log).astype(np.float32))
    predictions, masks = model.predict_with_mask(cells)
    cells, rng, raised = np.where(masks, cells, UNFETCHED_CELL), np.random.default_rng(0), 0
    for trial in range(TRIALS):
        drawn = rng.permutation(len(cells))[: PROFILE_ROWS + BATCH_ROWS[trial % len(BATCH_ROWS)]]
        test, now = replace(source, rows=rows.take(drawn[:PROFILE_ROWS])), drawn[PROFILE_ROWS:]
        profile = Profile.of_table(model, Dataset(model.encoder, test, test, test, ""))
        counted = Histograms.of(model, cells[now], predictions[now], masks[now], profile.edges, profile.score_edges)
        reads = Counter(dict(zip(model.encoder.names, masks[now].sum(axis=0).tolist(), strict=True)))
        batch, limits = Summary(len(now), reads, histograms=counted), DriftLimits()
        found = *drift(profile, batch, limits), *answer_drift(profile, model, batch, limits)
        raised += any(one.drifted for one in found)
    return raised
