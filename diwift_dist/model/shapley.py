"""Shapley values over the cells that a row's mask shows.

For rows that read k cells, the shares are one fixed linear map of the values of one fixed list of coalitions: all
2^k of them for a few cells, and beyond that the prefixes of some orderings of the cells and of their reverses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import comb

from diwift_dist.tables.rows import Masks

Value = Callable[[NDArray[np.int64], NDArray[np.int64], Masks], NDArray[np.floating]]

EXACT_CELLS = 8
SAMPLED_COALITIONS = 2**EXACT_CELLS
BLOCK_CELLS = 2**20


@dataclass(frozen=True)
class _Design:
    """Share j is the sum over t of weights[t] * (value[with_cell[j, t]] - value[without_cell[j, t]])."""

    coalitions: Masks  # the empty one comes first
    with_cell: NDArray[np.int64]
    without_cell: NDArray[np.int64]
    weights: NDArray[np.float64]


def shapley_shares(value: Value, masks: Masks) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each shown cell's share of its row's value, and the row's value with nothing shown.

    `value(rows, columns, coalitions)` is given the k columns that each of those rows shows, and subsets of the k
    places. It returns each row's value under each subset. A row's shares add up to its value less its base, and
    depend on no other row.
    """
    shares, base = np.zeros(masks.shape), np.zeros(len(masks))
    sizes = masks.sum(axis=1)
    for size in np.unique(sizes).tolist():
        design = _design(size)
        members = np.flatnonzero(sizes == size)
        step = max(1, BLOCK_CELLS // (len(design.coalitions) * max(size, 1)))
        for start in range(0, len(members), step):
            rows = members[start : start + step]
            columns = np.nonzero(masks[rows])[1].reshape(len(rows), size)
            values = np.ascontiguousarray(value(rows, columns, design.coalitions), dtype=np.float64)
            base[rows] = values[:, 0]
            shares[rows[:, None], columns] = _combine(design, values)
    return shares, base


def _combine(design: _Design, values: NDArray[np.float64]) -> NDArray[np.float64]:
    # Not a matrix product, whose rounding would depend on how many rows share the block.
    gains = np.take(values, design.with_cell, axis=1) - np.take(values, design.without_cell, axis=1)
    return (gains * design.weights).sum(axis=2)


@cache
def _design(size: int) -> _Design:
    return _every_coalition(size) if size <= EXACT_CELLS else _antithetic_orderings(size)


def _every_coalition(size: int) -> _Design:
    numbers, bits = np.arange(2**size), 1 << np.arange(size)
    coalitions = (numbers[:, None] & bits) > 0
    terms = 2**size // 2
    without_cell = np.nonzero(~coalitions.T)[1].reshape(size, terms)
    others = coalitions[:terms].sum(axis=1)
    return _Design(coalitions, without_cell + bits[:, None], without_cell, 1 / (size * comb(size - 1, others)))


def _antithetic_orderings(size: int) -> _Design:
    """An ordering and its reverse together are exact for a value with no more than pairwise interactions."""
    rng = np.random.default_rng(size)
    forward = np.array([rng.permutation(size) for _ in range(max(2, SAMPLED_COALITIONS // (2 * size)))])
    positions = np.concatenate([forward, size - 1 - forward])
    prefixes = positions[:, None, :] < np.arange(size + 1)[:, None]
    coalitions, index = np.unique(prefixes.reshape(-1, size), axis=0, return_inverse=True)
    index = index.reshape(len(positions), size + 1)
    before, after = (np.take_along_axis(index, positions + step, axis=1).T for step in (0, 1))
    return _Design(coalitions, after, before, np.full(len(positions), 1 / len(positions)))
