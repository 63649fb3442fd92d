"""Columns as Arrow arrays, and cells as text."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.errors import InputError

Table: TypeAlias = pd.DataFrame | pa.Table

# "none" and "unknown" are left out: in a column of categories they are ordinary answers.
MISSING = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n")
_PUNCTUATION = (("[\u2018\u2019]", "'"), ("[\u201c\u201d]", '"'), ("[\u2010-\u2014\u2212]", "-"))
_ONE_TYPE = ("string", "integer", "floating", "mixed-integer-float", "boolean")
_SPACES = r"[\s\p{Z}\x{200b}\x{feff}]+"
_MAYBE_UNTIDY = "[^ -~]|^[ =]| $|  "  # tidying changes no other text, and costs several times as much as this search
_NO_TEXT = pa.scalar(None, pa.string())


def clean_name(name: object) -> str:
    return " ".join(str(name).replace("\ufeff", "").split())


def names_of(table: Table) -> list[str]:
    return [clean_name(name) for name in (table.column_names if isinstance(table, pa.Table) else table.columns)]


def quoted(names: Iterable[object], limit: int = 8) -> str:
    """A list for a message, cut short where it is long."""
    texts = [str(name) for name in names]
    shown = ", ".join(repr(text if len(text) <= 60 else text[:57] + "...") for text in texts[:limit])
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit:,} more"


def locate(wanted: Iterable[str], names: Sequence[str]) -> dict[str, int]:
    """The position of each wanted name that is there. Case and spacing count only to break a tie."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        exact.setdefault(name, []).append(position)
        loose.setdefault(loose_name(name), []).append(position)
    wanted = list(wanted)
    rivals = Counter(loose_name(name) for name in set(wanted))
    found = {}
    for name in wanted:
        positions = exact.get(name) or (loose.get(loose_name(name), []) if rivals[loose_name(name)] == 1 else [])
        if len(positions) > 1:
            raise InputError(f"{len(positions)} columns are named {name!r}; rename or remove the extra ones")
        if positions:
            found[name] = positions[0]
    return found


def loose_name(name: str) -> str:
    return clean_name(name.replace("_", " ")).casefold()


def column_at(table: Table, position: int) -> pa.Array:
    return as_array(table.column(position) if isinstance(table, pa.Table) else table.iloc[:, position])


def as_array(values: "pd.Series | NDArray | pa.Array | pa.ChunkedArray") -> pa.Array:
    """Numbers, dates and truth values keep their type; a mixture becomes text."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        array = values
    elif values.dtype.kind == "c":
        raise InputError("Complex data not supported")
    elif isinstance(values, pd.Series) and isinstance(values.dtype, pd.PeriodDtype):
        array = pa.array(values.dt.to_timestamp())
    elif values.dtype == object and pd.api.types.infer_dtype(values) not in _ONE_TYPE:
        # Arrow would coerce a mixture to its first cell's type, so one cell would change the others.
        array = _spelled(values)
    else:
        try:
            array = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError):
            array = _spelled(values)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        return as_array(array.dictionary).take(array.indices)
    if (extension := getattr(array.type, "extension_name", "")) in ("pandas.period", "pandas.interval"):
        series = pa.table({"": array}).to_pandas()[""]
        return as_array(series) if extension == "pandas.period" else _spelled(series)
    if isinstance(array.type, pa.BaseExtensionType) or array.type == pa.binary_view():  # such as a UUID
        return _spelled(array.to_pylist())
    return array.cast(pa.string()) if array.type == pa.string_view() else array  # a view's rows cannot be filtered


def stack(parts: Sequence[pa.ChunkedArray]) -> pa.Array:
    """One column from several files, which may have given it different types."""
    arrays = [as_array(part) for part in parts]
    return pa.concat_arrays(arrays if len({array.type for array in arrays}) == 1 else list(map(as_text, arrays)))


def _spelled(values: Iterable[object]) -> pa.Array:
    return pa.array([spell(value) for value in values], pa.string())


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def is_date(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def is_categorical(dtype: object) -> bool:
    """Of a pandas column."""
    return isinstance(dtype, pd.CategoricalDtype) or isinstance(getattr(dtype, "pyarrow_dtype", 0), pa.DictionaryType)


def spell(value: object) -> str | None:
    """One Python value as text that has only one reading."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()  # lone surrogates
    if pd.isna(value) is True:
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if isinstance(value, float | Decimal):
        text = f"{value:.16e}" if isinstance(value, float) and abs(value) >= 2**53 else f"{Decimal(str(value)):f}"
        text = text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text
        return text + "0" * (text[-4:-3] == ".")  # 1.234 could be a thousand and more; 1.2340 could not
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def as_text(array: pa.Array) -> pa.Array:
    if is_text(array.type) or pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
        return array.cast(pa.string())
    if pa.types.is_floating(array.type):  # a column of whole numbers turns into floats as soon as it has a gap
        numbers = array.cast(pa.float64()).to_numpy(zero_copy_only=False)
        whole = (np.abs(numbers) < 2**53) & (numbers == np.trunc(numbers))
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, integers, pa.array(numbers, from_pandas=True).cast(pa.string()))
    return _spelled(array.to_pylist())


def distinct(array: pa.Array, missing: Sequence[str] = MISSING) -> tuple[pa.Array, NDArray[np.int32]]:
    """The different values, as tidy text with null for missing, and each cell's index among them."""
    encoded = as_text(array).dictionary_encode(null_encoding="encode")
    text = encoded.dictionary
    if not pa.types.is_integer(array.type) and matches(text, _MAYBE_UNTIDY).any():
        text = pc.utf8_trim(pc.replace_substring_regex(text, _SPACES, " "), " ")
        text = pc.replace_substring_regex(text, '^="(.*)"$', r"\1")  # how exports keep a spreadsheet off a code's zeros
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(missing)), _NO_TEXT, text), encoded.indices.to_numpy()


def folded(text: pa.Array) -> pa.Array:
    """In lower case, with composed accents and typed punctuation."""
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return pc.ascii_lower(text)
    return rewritten(pc.utf8_lower(pc.utf8_normalize(text, "NFC")), _PUNCTUATION)


def keys_of(text: pa.Array) -> pa.Array:
    """What tidy spellings of one value share: "Yes" and "YES", or "7", "07" and "7.0"."""
    return pc.replace_substring_regex(folded(text), r"^(-?)0*(\d+?)(?:[.,]00?)?$", r"\1\2")


def rewritten(text: pa.Array, rules: Iterable[tuple[str, str]]) -> pa.Array:
    """After each pair of a regular expression and its replacement, in turn."""
    for pattern, replacement in rules:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def matches(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return flags(pc.match_substring_regex(text, pattern))


def flags(array: pa.Array) -> NDArray[np.bool_]:
    return (array.fill_null(False) if array.null_count else array).to_numpy(zero_copy_only=False)


_NUMBER = r"-?(?:\d+(?:\.\d+)?(?:e[+-]\d+)?|inf)"
_INTERVAL = re.compile(rf"([(\[])({_NUMBER}), ({_NUMBER})([)\]])")
_RECORD = re.compile(r"\{'left': (.+), 'right': (.+)\}")  # an interval, in the models of 0.2.1
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d")
_PERIOD = re.compile(r"(\d{4}(?:Q[1-4]|-\d\d(?:-\d\d(?: \d\d:\d\d)?)?))(?:/\d{4}-\d\d-\d\d)?")
_DURATION = re.compile(r"-?\d+ days?(,? \+?\d\d?:\d\d:\d\d(\.\d+)?)?|\d\d?:\d\d:\d\d(\.\d+)?")


def other_spellings(text: str) -> list[str]:
    """Such as "(17.0, 25.0]" for "(17, 25]", or "2024-03" for "2024-03-01 00:00:00"."""
    with suppress(ValueError, TypeError, OverflowError):
        return [other for other in _spellings(text) if other != text]
    return []


def _spellings(text: str) -> Iterator[str]:
    if found := _INTERVAL.fullmatch(text):
        yield from (f"{found[1]}{ends}{found[4]}" for ends in _ends(found[2], found[3]))
    elif found := _RECORD.fullmatch(text):
        yield from (f"{a}{ends}{b}" for ends in _ends(found[1], found[2]) for a in "([" for b in ")]")
    elif _MOMENT.fullmatch(text):
        moment = pd.Timestamp(text)
        periods = map(moment.to_period, "DWMQY" if text.endswith("00:00:00") else "")
        yield from (str(period) for period in periods if period.start_time == moment)
        yield text.removesuffix(":00")
    elif found := _PERIOD.fullmatch(text):
        yield str(pd.Period(found[1]).start_time)
    elif _DURATION.fullmatch(text):
        span = pd.Timedelta(re.sub(r", (?=\d)", " +" if text.startswith("-") else " ", text))
        yield from (str(span), str(span.to_pytimedelta()), str(span).removesuffix(" 00:00:00"))


def _ends(left: str, right: str) -> list[str]:
    """Whole numbers become floats as soon as the column has a gap."""
    if left.endswith(")"):
        return [f"{_from_repr(left)}, {_from_repr(right)}"]
    low, high = float(left), float(right)
    whole = [f"{int(low)}, {int(high)}"] if low.is_integer() and high.is_integer() else []
    return [f"{low}, {high}", *whole]


def _from_repr(text: str) -> str | pd.Timestamp | pd.Timedelta:
    if text.startswith(("Timestamp('", "Timedelta('")):
        return text.split("'")[1]
    if text.startswith("datetime.timedelta"):
        return pd.Timedelta(timedelta(**{unit: int(count) for unit, count in re.findall(r"(\w+)=(-?\d+)", text)}))
    return pd.Timestamp(datetime(*map(int, text.partition("(")[2].rstrip(")").split(","))))  # type: ignore[arg-type]
