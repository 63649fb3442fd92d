"""The texts that pandas gives one interval, period, time or duration, depending on how it is held or saved."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta

import pandas as pd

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
