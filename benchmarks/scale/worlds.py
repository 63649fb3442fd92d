"""Generated tables whose true probabilities are known, and on which more rows keep paying.

Each has 40 columns, and no row needs over half of them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, ndtri

from diwift_dist.seeds import derive_seed

COLUMNS = 40
BLOCK_ROWS = 100_000

Numbers = NDArray[np.float32]
Drawn = tuple[dict[str, pd.Categorical], Numbers]
"""A table's categories, and each row's log-odds."""
World = Callable[[Numbers, np.random.Generator, np.random.Generator], Drawn]
"""From normal numbers [columns, rows], which it may change; a generator for what is fixed; and one for the rows."""


def _category(shares: NDArray, rows: int, rng: np.random.Generator) -> pd.Categorical:
    codes = rng.choice(len(shares), rows, p=shares / shares.sum())
    return pd.Categorical.from_codes(codes, pd.Index([f"v{code}" for code in range(len(shares))]))


def _zipf(levels: int, power: float) -> NDArray:
    return np.arange(1, levels + 1) ** -power


def rules(numbers: Numbers, fixed: np.random.Generator, rng: np.random.Generator) -> Drawn:
    """600 rules, each of two or three thresholds on 15 of the numbers, and a category of 3,000 levels."""
    shop = _category(_zipf(3000, 0.7), numbers.shape[1], rng)
    logits = fixed.normal(0, 0.6, 3000)[shop.codes] + 0.6 * numbers[0] - 0.4 * numbers[1]
    for _ in range(600):
        columns = fixed.choice(15, fixed.integers(2, 4), replace=False)
        shares, signs = fixed.uniform(0.08, 0.4, len(columns)), fixed.choice([-1, 1], len(columns))
        met = np.all(
            [sign * numbers[at] < ndtri(share) for at, share, sign in zip(columns, shares, signs, strict=True)], 0
        )
        logits += fixed.normal(0, 0.45) * (met - shares.prod())
    return {"shop": shop}, logits - 0.8


def segments(numbers: Numbers, fixed: np.random.Generator, rng: np.random.Generator) -> Drawn:
    """Five columns matter to all. Each of 15 segments, of 0.5 to 3% of the rows, has two more of its own."""
    shares = np.geomspace(0.005, 0.03, 15)
    segment = _category(np.r_[shares, np.full(5, (1 - shares.sum()) / 5)], numbers.shape[1], rng)
    logits = 0.6 * numbers[0] + 0.5 * numbers[1] * numbers[2] + 0.5 * np.sin(2 * numbers[3]) - 0.4 * np.abs(numbers[4])
    for code in range(len(shares)):
        first, second = numbers[5 + 2 * code : 7 + 2 * code]
        own = fixed.choice([-2, 2]) * first + 2.5 * np.sign(second - fixed.normal(0, 0.4))
        logits += (segment.codes == code) * own
    return {"segment": segment}, logits - 0.7


def levels(numbers: Numbers, fixed: np.random.Generator, rng: np.random.Generator) -> Drawn:
    """Categories of 15,000, 6,000 and 2,000 levels, whose effects depend on numbers. Some cells are missing."""
    rows, logits, categories = numbers.shape[1], np.zeros(numbers.shape[1], np.float32), {}
    for at, (name, count) in enumerate({"customer": 15_000, "product": 6000, "branch": 2000}.items()):
        categories[name] = category = _category(_zipf(count, 0.6), rows, rng)
        effect = fixed.normal(0, 0.7, count)[category.codes]
        logits += effect * (1 + 0.6 * np.tanh(numbers[at]))
    for _ in range(60):
        columns = fixed.choice(10, 3, replace=False)
        wave = fixed.normal(0, 1.1, 3).astype(np.float32) @ numbers[columns]
        logits += 0.2 * np.sin(wave + fixed.uniform(0, 2 * np.pi))
    gaps = rng.random(rows) < 0.2
    logits += np.where(gaps, 0.5, 0.4 * numbers[10])
    numbers[10, gaps], numbers[:5] = np.nan, np.exp(numbers[:5])
    return categories, logits - 2.0


def mixed(numbers: Numbers, fixed: np.random.Generator, rng: np.random.Generator) -> Drawn:
    """300 rules on bands of 14 numbers, of which some are seldom used; five categories; and four rare segments.

    In two of the segments, two columns matter only together. Four columns only echo others, and `agent` is noise.
    """
    sizes = {
        "merchant": (5000, 1.0),
        "zip": (2500, 0.3),
        "region": (40, 1.0),
        "channel": (8, 1.5),
        "agent": (4000, 0.5),
    }
    categories = {name: _category(_zipf(*size), numbers.shape[1], rng) for name, size in sizes.items()}
    merchant, zip_code, region, channel, _ = (one.codes for one in categories.values())
    logits = fixed.normal(0, 0.5, 5000)[merchant] + fixed.normal(0, 0.3, 2500)[zip_code]
    logits += fixed.normal(0, 0.4, (40, 8))[region, channel]
    use = _zipf(14, 1.3)
    for _ in range(300):
        met = np.ones(len(logits), bool)
        for at in fixed.choice(14, fixed.integers(2, 5), replace=False, p=use / use.sum()):
            low = fixed.uniform(0, 0.6)
            met &= (numbers[at] > ndtri(low)) & (numbers[at] < ndtri(low + fixed.uniform(0.2, 0.4)))
        logits += fixed.normal(0, 0.8) * met
    for at in range(4):
        inside = region == 12 + 5 * at if at % 2 else (channel == 2 + at) & (numbers[at] > 0.8)
        first, second = numbers[14 + 2 * at : 16 + 2 * at]
        logits += inside * (3 * np.sign(first * second) if at > 1 else 2 * first - 1.5 * np.abs(second) + 1)
    numbers[30:34] = 0.8 * numbers[:4] + 0.6 * numbers[30:34]
    return categories, logits - 1.2


WORLDS: dict[str, World] = {"rules": rules, "segments": segments, "levels": levels, "mixed": mixed}


@dataclass(frozen=True)
class Generated:
    """chances: [rows], the true probability that the label is 1."""

    table: pd.DataFrame
    labels: NDArray[np.int8]
    chances: NDArray[np.float64]


def generate_block(world: str, seed: int, part: str, block: int, rows: int = BLOCK_ROWS) -> Generated:
    """The seed sets the world's rules. Each part and block has rows of its own."""
    rng = np.random.default_rng(derive_seed(seed, world, part, block))
    numbers = rng.standard_normal((COLUMNS, rows), np.float32)
    categories, logits = WORLDS[world](numbers, np.random.default_rng(derive_seed(seed, world)), rng)
    columns = {f"x{at}": numbers[at] for at in range(COLUMNS - len(categories))}
    chances = expit(logits.astype(np.float64))
    return Generated(pd.DataFrame(columns | categories), (rng.random(rows) < chances).astype(np.int8), chances)


def generate(world: str, seed: int, part: str, rows: int) -> Generated:
    starts = range(0, rows, BLOCK_ROWS)
    blocks = [generate_block(world, seed, part, at, min(BLOCK_ROWS, rows - start)) for at, start in enumerate(starts)]
    labels, chances = (np.concatenate([getattr(one, name) for one in blocks]) for name in ("labels", "chances"))
    return Generated(pd.concat([one.table for one in blocks], ignore_index=True), labels, chances)
