"""What is timed. The clock counts CPU seconds, which on one thread are the wall time of a quiet machine."""

import platform
import re
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from joblib import cpu_count

from benchmarks.results import Record
from benchmarks.suite import ours
from benchmarks.suite.peers import Boosting
from benchmarks.suite.tables import Split

_REPEATS = 5
_SINGLE_ROWS = 300
_EXPLAINED_ROWS = 100


def _hardware() -> str:
    listing = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    return f"{cpu_count()} cores of {found[1] if found else platform.processor()} ({platform.machine()})"


def _per_row(rows: int, *works: Callable[[], object]) -> list[float]:
    """Each work's median seconds a row. They take turns, so that a slow spell falls on all."""
    repeats = [[timeit.timeit(work, timer=time.process_time, number=1) for work in works] for _ in range(_REPEATS)]
    return list(np.median(repeats, axis=0) / rows)


def diwift(split: Split) -> Record:
    """The default fit, and its scoring beside that of LightGBM on all columns."""
    ours.warm_up()
    start, X = time.process_time(), split.test.X
    estimator = ours.fit(split, 0, {})
    seconds, model = time.process_time() - start, estimator.model_
    boosting = Boosting(split)
    booster, coded, cells = boosting.fit(range(split.width))[0], boosting.test, model.encoder.encode(X).cells
    rows, few = X.head(_SINGLE_ROWS).to_dict("records"), X.head(_EXPLAINED_ROWS)
    scoring = {
        "frame": _per_row(
            len(X), lambda: estimator.predict_proba(X), lambda: booster.predict(boosting.coded(X), num_threads=1)
        ),
        "array": _per_row(
            len(X), lambda: model.predict_with_mask(cells), lambda: booster.predict(coded, num_threads=1)
        ),
        "one": _per_row(
            len(rows),
            lambda: [estimator.predict_one(row) for row in rows],
            lambda: [booster.predict(row, num_threads=1) for row in coded[: len(rows), None]],
        ),
        "explain": _per_row(
            len(few),
            lambda: estimator.explain(few),
            lambda: booster.predict(boosting.coded(few), pred_contrib=True, num_threads=1),
        ),
    }
    fit = {"seconds": seconds, "points": split.points(estimator.predict_proba(X))}
    return fit | {"scoring": scoring, "trees": booster.num_trees(), "hardware": _hardware()}


def tabnet(split: Split) -> Record:
    from benchmarks.speed.tabnet import TabNet

    start = time.process_time()
    network = TabNet().fit(*split.train, *split.valid)
    return {"seconds": time.process_time() - start, "points": split.points(network.predict_proba(split.test.X))}
