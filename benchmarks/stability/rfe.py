"""Biased RFE on the prostate table: its front, transfer between disjoint halves, and the time of one fit."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.datasets import load
from benchmarks.results import Record
from diwift_dist import BiasedRFE
from diwift_dist.cli.study import SHAPES
from diwift_dist.executor import SerialExecutor
from diwift_dist.stability import nogueira
from diwift_dist.stability.rfe_front import bootstrap_rfe, rfe_front
from diwift_dist.stability.summary import PartSource
from diwift_dist.tables.rows import MemorySource, Rows

GENES = 20
BOOTSTRAPS = 100
TRANSFER_ALPHAS = (0, 1, 3, 10)
TRANSFER_BOOTSTRAPS = 30
TRANSFER_SPLITS = 5
TIMED_FITS = 9


def prostate() -> Rows:
    frame = load("prostate").frame
    cells = frame.drop(columns=["label", "split"]).to_numpy(np.float32)
    return Rows(cells, frame["label"].to_numpy(), np.ones(len(frame), np.float32), np.arange(len(frame)))


def front(seed: int) -> Record:
    return {"front": rfe_front(prostate(), GENES, SHAPES, BOOTSTRAPS, seed, SerialExecutor())}


def transfer(seed: int) -> Record:
    """One half's bootstrap frequencies are the other half's prior. Accuracy is on the other half's out-of-bag rows."""
    whole = MemorySource(prostate(), 2)
    source, target = (PartSource(whole, part, 2, seed).shard(0) for part in (0, 1))
    prior = bootstrap_rfe(source, TRANSFER_BOOTSTRAPS, seed, BiasedRFE(GENES)).selections.mean(0)
    own = BiasedRFE(GENES).fit(source.cells, source.labels).support_
    rows = {}
    for alpha in TRANSFER_ALPHAS:
        runs = bootstrap_rfe(target, TRANSFER_BOOTSTRAPS, seed, BiasedRFE(GENES, prior=prior, alpha=alpha))
        rows[f"alpha {alpha}"] = {
            "shared": runs.selections[:, own].sum(1).mean(),
            "phi": nogueira(runs.selections).value,
            "accuracy": np.mean(runs.accuracies),
        }
    return {"rows": rows}


def timing() -> Record:
    frame = load("prostate").frame
    genes, seconds = frame.drop(columns=["label", "split"]), []
    for _ in range(TIMED_FITS):
        start = time.process_time()
        BiasedRFE(GENES, shape=3).fit(genes, frame["label"])
        seconds.append(time.process_time() - start)
    return {"seconds": seconds}


def run(study: str, **key: int) -> Record:
    return {"front": front, "transfer": transfer, "timing": timing}[study](**key)


def jobs(seeds: int) -> Iterator[tuple[Record, Callable[..., Record]]]:
    yield {"study": "timing"}, run
    yield from (({"study": "front", "seed": seed}, run) for seed in range(seeds))
    yield from (({"study": "transfer", "seed": seed}, run) for seed in range(TRANSFER_SPLITS))
