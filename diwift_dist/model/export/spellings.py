"""What `LevelIndex` takes for one level, as plain lists of characters and texts that other runtimes can use."""

import unicodedata
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa

from diwift_dist.tables.encoder import Column
from diwift_dist.tables.kinds import CategoryColumn
from diwift_dist.tables.kinds.category import loose_keys
from diwift_dist.tables.text import distinct, folded

MISSING_CODE = -1
_SURROGATES, _LAST_WITH_A_CASE_OR_PARTS = range(0xD800, 0xE000), 0x2FA1D


@dataclass(frozen=True)
class Spellings:
    """A category's codes by text. Try `exact` on the text, then `tidy` on it with tidy spaces, then `loose` on its key.

    folds: each character outside ASCII that a key has in another form, such as a capital, and that form.
    """

    exact: dict[str, int]
    tidy: dict[str, int]
    loose: dict[str, int]
    folds: dict[str, str]

    @classmethod
    def of(cls, column: Column) -> "Spellings":
        assert isinstance(column, CategoryColumn)
        exact = {text: _whole(code) for text, code in column.index.exact.items() if text is not None}
        loose = {key: _whole(code) for key, code in column.index.loose.items() if code and _is_tidy(key)}
        keys = loose_keys(pa.array(list(exact), pa.string()))
        pairs = zip(exact.items(), keys, strict=True)
        tidy = {text: code for (text, code), key in pairs if loose.get(key) != code and _is_tidy(text)}
        letters = set("".join(loose))
        return cls(exact, tidy, loose, {form: key for form, key in _folds().items() if letters.issuperset(key)})

    @property
    def accents(self) -> list[str]:
        """The characters that can join the one before them to make a letter of some key."""
        return sorted({part for letter in set("".join(self.loose)) for part in decomposed(letter)[1:]})


def decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)


@cache
def spaces() -> str:
    """Every character that counts as a space."""
    candidates = [chr(point) for point in range(1, 0x10000) if unicodedata.category(chr(point))[0] == "Z" or point < 33]
    candidates += ["\u200b", "\ufeff"]
    text, index = distinct(pa.array(candidates), [""])
    return "".join(space for space, at in zip(candidates, index, strict=True) if not text[at].is_valid)


@cache
def _folds() -> dict[str, str]:
    forms = [chr(point) for point in range(128, _LAST_WITH_A_CASE_OR_PARTS + 1) if point not in _SURROGATES]
    return {form: key for form, key in zip(forms, folded(pa.array(forms)).to_pylist(), strict=True) if form != key}


def _whole(code: float) -> int:
    return MISSING_CODE if np.isnan(code) else int(code)


def _is_tidy(text: str) -> bool:
    return "  " not in text and text == text.strip(" ")
