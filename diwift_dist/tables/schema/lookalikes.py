"""Notices for columns that may be something else than they are read as, where only the user can tell."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from diwift_dist.tables.schema.kinds import FEW_VALUES, TIME_NAME
from diwift_dist.tables.schema.parsing import Values
from diwift_dist.tables.schema.special_values import is_far_nines, listed
from diwift_dist.tables.text import is_text, matches

Advice = Callable[[str, str, str], str]  # a setting, its value and its column, as the user would write them

_SERIAL_DATES = (32_874, 51_136)  # 1990 to 2039, as a spreadsheet counts days


def in_numbers(name: str, values: Values, known: Values, whole: bool, advice: Advice) -> Iterator[str]:
    """known: the distinct values, sorted."""
    for end, rest in ((known[0], known[1:]), (known[-1], known[-2::-1])) if len(known) > 2 else ():
        if is_far_nines(end, rest, int((values == end).sum())):
            missing, special = (advice(setting, listed([end]), name) for setting in ("missing", "special_values"))
            yield (
                f"{name!r} holds {listed([end])}, far from its other values. If that is a code for missing, "
                f"add {missing}; if it has a meaning of its own, add {special}."
            )
    if len(known) <= FEW_VALUES or known[0] < 10_000:
        return
    named = TIME_NAME.search(name)
    if known[-1] <= 60_000 if named else whole and _SERIAL_DATES[0] <= known[0] < known[-1] <= _SERIAL_DATES[1]:
        remedy = advice("formats", "excel", name)
        yield f"{name!r} is read as numbers. If they are a spreadsheet's serial dates, add {remedy}."
    elif (named and whole) or 1e9 < known[0] < known[-1] < 2e9 or 1e12 < known[0] < known[-1] < 2e12:
        remedy = f"{advice('formats', '%d%m%Y', name)} or {advice('formats', 'unix', name)}"
        yield f"{name!r} is read as numbers. If they are dates, name their format, as in {remedy}."


def in_text(name: str, array: pa.Array, advice: Advice) -> Iterator[str]:
    form = r"\d\D+\d+\D+\d|\d\W+\pL+\W+\d" if TIME_NAME.search(name) else r"\d\d.*\d:\d\d"
    if is_text(array.type) and matches(array, form).mean() > 0.5:
        remedy = advice("formats", "%d.%m.%Y %H:%M", name)
        yield f"{name!r} looks like dates or times in a form that is not known; name it, as in {remedy}."
