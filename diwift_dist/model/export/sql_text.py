"""SQL text that DuckDB and SQLite read alike."""

from collections.abc import Mapping, Sequence

import numpy as np

from diwift_dist.errors import InputError

MAX_COLUMNS = 2000  # SQLite's limit for one result
_TERMS_IN_A_ROW = 32  # both engines limit the depth of an expression


class TooLarge(Exception):
    """A predictor that would make an impractical query."""


def identifier(name: str) -> str:
    return '"' + _printable(name).replace('"', '""') + '"'


def text(value: str) -> str:
    return "'" + _printable(value).replace("'", "''") + "'"


def _printable(value: str) -> str:
    if "\0" in value:
        raise InputError(f"{value!r} holds a NUL character, which SQL cannot")
    return value


def number(value: float | np.floating) -> str:
    """With an exponent, or DuckDB would read a DECIMAL; in brackets if negative, or a minus before it would comment."""
    digits = repr(float(value))
    digits = digits if "e" in digits else f"{digits}e0"
    return f"({digits})" if digits.startswith("-") else digits


def total(terms: Sequence[str]) -> str:
    if len(terms) <= _TERMS_IN_A_ROW:
        return f"({' + '.join(terms) or '0e0'})"
    return total([total(terms[start : start + _TERMS_IN_A_ROW]) for start in range(0, len(terms), _TERMS_IN_A_ROW)])


class Query:
    """A chain of steps, each of which selects from the one before. `carried` columns pass through every new step."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.carried: list[str] = []
        self._steps: list[str] = []

    def step(self, comment: str, columns: Mapping[str, str]) -> None:
        """Materialised, or the engines would substitute each step into the next, and the text would grow manifold."""
        if len(self.carried) + len(columns) > MAX_COLUMNS:
            raise TooLarge(f"A step of the query would have more than {MAX_COLUMNS:,} columns")
        selected = [", ".join(self.carried)] * bool(self.carried) + [
            f"{value} AS {name}" for name, value in columns.items()
        ]
        name, body = f"diwift_{len(self._steps) + 1}", ",\n    ".join(selected)
        self._steps.append(f"-- {comment}\n{name} AS MATERIALIZED (\n  SELECT\n    {body}\n  FROM {self.source}\n)")
        self.source = name

    def select(self, outputs: Mapping[str, str]) -> str:
        steps, body = (
            ",\n".join(self._steps),
            ",\n  ".join(f"{value} AS {identifier(name)}" for name, value in outputs.items()),
        )
        return f"WITH\n{steps}\nSELECT\n  {body}\nFROM {self.source}\n"
