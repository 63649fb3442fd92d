"""Bounded samples, which keep measuring from growing with the table."""

from collections.abc import Iterator

import numpy as np

from diwift_dist.seeds import derive_seed
from diwift_dist.tables.batches import sample
from diwift_dist.tables.rows import BootstrapSource, Rows, RowSource, scan

_PROBE_ROWS = 10_000
_PROBE_CELLS = 1_000_000
_SCORED_CELLS = 2_000_000


def probe_rows(source: RowSource, columns: int, seed: int) -> Rows:
    """The held-out rows on which masks are compared."""
    return uniform_rows(source, min(_PROBE_ROWS, _PROBE_CELLS // columns), seed)


def scored_rows(source: RowSource, columns: int, seed: int) -> Rows:
    """Weighted rows on which accuracy is measured."""
    return sample(source, _SCORED_CELLS // columns, seed)


def out_of_bag_rows(bag: BootstrapSource, columns: int) -> Rows:
    """Rows that were never drawn, with their own weights."""
    pairs = zip(scan(bag.source), scan(bag), strict=True)
    return _at_least(_SCORED_CELLS // columns, (rows.take(drawn.weights == 0) for rows, drawn in pairs))


def uniform_rows(source: RowSource, count: int, seed: int) -> Rows:
    """Up to `count` rows. Unlike `sample`, it does not favour rare classes."""
    rows = _at_least(count, scan(source))
    return rows.take(np.random.default_rng(derive_seed(seed, "probe")).permutation(len(rows))[:count])


def _at_least(count: int, shards: Iterator[Rows]) -> Rows:
    """As many shards as it takes to reach `count` rows."""
    parts: list[Rows] = []
    for rows in shards:
        parts.append(rows)
        if sum(map(len, parts)) >= count:
            break
    return Rows.concatenate(parts)
