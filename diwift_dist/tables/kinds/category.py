"""Categories, and which spellings are one level. A cell is i + 1 for `levels[i]`, and 0 for any other value."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from diwift_dist.tables.kinds.column import CONSTANT, EMPTY, FREE_TEXT, RARE, ROWS_TO_JUDGE_IDS, Column, Sample
from diwift_dist.tables.limits import MAX_LEVELS
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.schema.conventions import ROUNDED_CODE, lenient
from diwift_dist.tables.schema.parsing import FEW_VALUES, Values, bare, parse_numbers, plain_numbers
from diwift_dist.tables.schema.times import TIME_NAME
from diwift_dist.tables.text import (
    MISSING,
    as_text,
    distinct,
    flags,
    folded,
    is_text,
    keys_of,
    matches,
    other_spellings,
    quoted,
    rewritten,
    spell,
)

_ROWS_TO_QUOTE = 10  # a value in fewer rows may be personal
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(id|code|zip|zipcode|postcode|plz))$|[a-z](Id|ID|Code)$")
_TIDY = re.compile(r"[1-9][0-9]*|[A-Za-z](?:[ /-]?[A-Za-z0-9_()&])*")
_NO_AND_YES = (
    ("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"), ("0", "1"), ("0", "-1"), ("off", "on"),
    ("falsch", "wahr"), ("nein", "ja"), ("faux", "vrai"), ("non", "oui"), ("falso", "verdadero"),
)  # fmt: skip


class CategoryColumn(Column, kind="category"):
    categorical = True

    @classmethod
    def infer(cls, sample: Sample, name: str, array: pa.Array, notation: Notation) -> Column | None:
        verbatim = name in sample.hints.coded
        told = verbatim or name in sample.hints.data.categorical
        missing = [""] if verbatim or name in sample.hints.data.missing else _usual_missing(sample, name)
        values = count_levels(array, missing, verbatim)
        if notation.missing:
            codes = loose_keys(pa.array(notation.missing))
            keys = loose_keys(pa.array([level.spellings[0] for level in values], pa.string()))
            values = [level for level, key in zip(values, keys, strict=True) if key not in codes]
        filled = sum(level.rows for level in values)
        if name not in sample.hints.varying and len(values) + (filled < len(array)) <= 1:
            sample.set_aside[name] = CONSTANT if filled else EMPTY
            return None
        levels = [level for level in values if level.rows > 1 or len(array) < ROWS_TO_JUDGE_IDS][:MAX_LEVELS]
        intruder = None if told or name in sample.codes else _text_among_numbers(sample, name, notation)
        if not told and len(values) > FEW_VALUES:
            sample.notices += _unknown_dates(sample, name, array)
        hardly_repeats = len(values) > filled / 2 and sum(level.rows for level in levels) < 0.2 * filled
        if hardly_repeats and filled >= ROWS_TO_JUDGE_IDS and name not in sample.hints.data.categorical:
            sample.set_aside[name] = f"it mixes numbers with {intruder}" if intruder else FREE_TEXT
            return None
        if len(levels) == MAX_LEVELS < len(values):
            sample.notices.append(f"{name!r} has {len(values):,} values or more; all but {MAX_LEVELS:,} are pooled.")
        if merged := next((level.spellings for level in levels if len(level.spellings) > 1), None):
            example = f", such as {quoted(merged, 3)}," if len(values) <= ROWS_TO_JUDGE_IDS else ""
            sample.notices.append(f"In {name!r}, different spellings{example} are read as one value.")
        if intruder:
            sample.notices.append(f"{name!r} is read as categories, not numbers, because it holds {intruder}.")
        return cls(
            name, "category", tuple(level.spellings[0] for level in levels), notation=Notation(missing=notation.missing)
        )

    @cached_property
    def index(self) -> "LevelIndex":
        return LevelIndex(self.levels, self.notation.missing)

    def encode(self, array: pa.Array, notation: Notation | None = None) -> tuple[NDArray, Masks]:
        text = as_text(array).dictionary_encode(null_encoding="encode")
        codes, index = self.index.codes(text.dictionary), text.indices.to_numpy()
        rounded = matches(text.dictionary, ROUNDED_CODE) & ((codes == 0) | pa.types.is_floating(array.type))
        return np.where(rounded, np.nan, codes)[index], rounded[index]

    def _quick_cell(self, value: object) -> float | None:
        if type(value) is str and (code := self.index.exact.get(value)):
            return code
        whole = isinstance(value, int | np.integer | np.bool_) or (isinstance(value, float) and value % 1 == 0)
        return self.index.quick_code(spell(value) or "") if whole or isinstance(value, str) else None

    def why_refused(self, cell: pa.Array, python: bool) -> str:
        return "is a code that has lost digits to a float's precision; give the column as text or as whole numbers"

    def decode(self, cells: NDArray) -> ArrayLike:
        return np.array([RARE, *self.levels, None], object)[np.nan_to_num(cells, nan=-1).astype(int)]

    def translate(self, cells: Cells, source: Column) -> NDArray:
        if not source.categorical:
            return super().translate(cells, source)
        codes = self.index.codes(pa.array(source.levels, pa.string()))
        return np.r_[0, codes, np.nan][np.nan_to_num(cells, nan=-1).astype(int)]

    def summary(self, cells: Cells) -> str:
        pooled = int((cells == 0).sum())
        return quoted(self.levels, 4) + (f"; {pooled:,} rare cells pooled" if pooled else "")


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

    exact: by the level's own text, or another that pandas gives it.
    loose: by `loose_keys`, where only one level has that key.
    """

    def __init__(self, levels: Sequence[str], missing: Sequence[str]) -> None:
        spellings = [(other, code) for code, level in enumerate(levels) for other in other_spellings(level)]
        spellings += [(level, code) for code, level in enumerate(levels)]
        self.exact: dict[str | None, float] = {text: code + 1.0 for text, code in spellings}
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


def holds_codes(name: str, array: pa.Array, known: Values, typed: bool) -> bool:
    """Whether what looks like numbers are codes. known: the distinct ones, sorted."""
    whole = len(known) > 0 and known[0] >= 0 and not (known % 1).any()
    repeats = len(known) <= 0.9 * len(array)
    if whole and (known[-1] >= 2**53 or _CODE_NAME.search(name)):
        return repeats and not (known[-1] >= 2**53 and pa.types.is_floating(array.type))
    if not is_text(array.type) or not repeats or not (whole or matches(array, "[A-Za-z]").any()):
        return False
    text = distinct(array, [""])[0]
    digits, filled = matches(text, r"^\d+$"), flags(text.is_valid())
    if whole and matches(text, r"^0\d\d").any():
        return True
    if whole and typed and (digits == filled).all():  # with a "?", that is why the column is text
        return len(known) <= 0.7 * len(array)
    lettered = matches(bare(text), r"^[A-Za-z]+-?\d[\w.]*$").any() or matches(bare(text), r"^\d+-?[A-Z]+$").sum() > 2
    return bool(lettered) and len(known) <= len(array) / 2


def _usual_missing(sample: Sample, name: str) -> list[str]:
    """NA is a value, such as a region, where the column has gaps of another kind or other such abbreviations."""
    array = sample.arrays[name]
    if not is_text(array.type) or not matches(array, r"^\s*NA\s*$").any():
        return list(MISSING)
    others = distinct(array)[0].drop_null()
    is_value = array.null_count > 0 or matches(array, r"^\s*$").any()
    if not is_value and 2 * matches(others, "^[A-Z]{2,5}$").sum() > len(others):
        numbers = (other for other in sample.arrays.values() if plain_numbers(other) is not None)
        is_value = not any(matches(other, "^NA$").any() for other in numbers)  # as R writes every gap
    change = "as missing" if is_value else "as a value"
    sample.notices.append(
        f"In {name!r}, 'NA' is read {'as a value' if is_value else 'as missing'}; to read it {change}, "
        f"add {sample.advice('missing', 'NA' if is_value else '', name)}."
    )
    return [spelling for spelling in MISSING if spelling != "na" or not is_value]


def _text_among_numbers(sample: Sample, name: str, notation: Notation) -> str | None:
    if not is_text((array := sample.arrays[name]).type) or not matches(array, r"\d").any():
        return None
    numbers, bad = parse_numbers(array, lenient(notation))
    if not 0 < bad.sum() <= np.isfinite(numbers).sum():
        return None
    commonest = count_levels(array.filter(bad), [""], verbatim=True)[0]
    return f"text such as {quoted(commonest.spellings)}" if commonest.rows >= _ROWS_TO_QUOTE else "text"


def _unknown_dates(sample: Sample, name: str, array: pa.Array) -> Iterator[str]:
    form = r"\d\D+\d+\D+\d|\d\W+\pL+\W+\d" if TIME_NAME.search(name) else r"\d\d.*\d:\d\d"
    if is_text(array.type) and matches(array, form).mean() > 0.5:
        remedy = sample.advice("formats", "%d.%m.%Y %H:%M", name)
        yield f"{name!r} looks like dates or times in a form that is not known; name it, as in {remedy}."
