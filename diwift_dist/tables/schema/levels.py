"""A category's levels: which spellings are one level in training, and which level a new cell is."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.tables.text import MISSING, distinct, folded, keys_of, matches, rewritten

_TIDY = re.compile(r"[1-9][0-9]*|[A-Za-z](?:[ /-]?[A-Za-z0-9_()&])*")
_NO_AND_YES = (
    ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"), ("0", "1"), ("0", "-1"), ("off", "on"),
    ("falsch", "wahr"), ("nein", "ja"), ("faux", "vrai"), ("non", "oui"), ("falso", "verdadero"),
)  # fmt: skip


class Level(NamedTuple):
    spellings: list[str]  # commonest first
    rows: int


def count_levels(array: pa.Array, missing: Sequence[str], verbatim: bool) -> list[Level]:
    """Commonest first, and then by their text.

    Unless `verbatim`, case makes no difference, nor does a closing .0 where no value has other decimals.
    """
    text, index = distinct(array, missing)
    keys = text if verbatim else folded(text)
    if not (verbatim or matches(keys, r"^\d+[.,]\d*[1-9]").any()):
        keys = rewritten(keys, [(r"^(-?\d+)[.,]00?$", r"\1")])
    counts: dict[str, Counter[str]] = {}
    for key, spelling, rows in zip(keys.to_pylist(), text.to_pylist(), np.bincount(index).tolist(), strict=True):
        if key is not None:
            counts.setdefault(key, Counter())[spelling] += rows
    levels = (
        Level(sorted(rows, key=lambda text: (-rows[text], text)), rows.total()) for _, rows in sorted(counts.items())
    )
    return sorted(levels, key=lambda level: -level.rows)


class LevelIndex:
    """The code of any spelling: i + 1 for `levels[i]`, NaN for a missing value, and 0 for anything else.

    exact: by the level's own text. loose: by `loose_keys`, where only one level has that key.
    """

    def __init__(self, levels: Sequence[str], missing: Sequence[str]) -> None:
        self.exact: dict[str | None, float] = {level: code + 1.0 for code, level in enumerate(levels)}
        keys = loose_keys(pa.array(levels, pa.string()))
        sharing = Counter(keys)
        self.loose = {key: code + 1.0 for code, key in enumerate(keys) if sharing[key] == 1}
        known = set(keys)
        if pair := next(
            (pair for pair in _NO_AND_YES if known == {*pair} or known <= {*pair} & {"true", "false"}), None
        ):
            codes = [self.loose.get(key, 0.0) for key in pair]
            self.loose = {word: code for words in _NO_AND_YES for word, code in zip(words, codes, strict=True)}
        self.loose = dict.fromkeys(MISSING, np.nan) | self.loose
        self.loose |= dict.fromkeys(loose_keys(pa.array(missing, pa.string())), np.nan)
        self.exact |= dict.fromkeys([None, *missing], np.nan)

    def quick_code(self, text: str) -> float | None:
        """What `codes` gives one text, or None if that would take more than lowering its case."""
        tidy = text in MISSING or _TIDY.fullmatch(text)
        return self.exact.get(text) or (self.loose.get(text.lower(), 0.0) if tidy else None)

    def codes(self, text: pa.Array) -> NDArray[np.float32]:
        codes = np.array([self.exact.get(cell, 0.0) for cell in text.to_pylist()], np.float32)
        if (others := codes == 0).any():
            tidy, index = distinct(text.filter(others), [""])
            pairs = zip(tidy.to_pylist(), loose_keys(tidy), strict=True)
            codes[others] = np.array([self.exact.get(cell) or self.loose.get(key, 0.0) for cell, key in pairs])[index]
        return codes


def loose_keys(text: pa.Array) -> list[str]:
    """Without case and the zeros that a program adds or drops when it takes a code for a number."""
    return rewritten(
        keys_of(text), [(r"^(-?)0*(\d+)[.,](\d*[1-9])0*$", r"\1\2.\3"), (r"^(-?\d+)\.0+$", r"\1")]
    ).to_pylist()
