"""Formulas that are written once, in NumPy, and that the exports follow.

Scoring gives a formula arrays. An export gives it an `Expression`, which records each operation instead of doing it,
and a back end then writes the record in its own language. So a formula that is exported may use only:

- arithmetic, comparisons, `&`, `|`, `^`, `~` and the NumPy functions in `ELEMENTWISE` and `_FUNCTIONS`;
- `astype`, `T`, `take`, and getting or setting whole columns;
- `look_up`, `match` and `count_passed`.

Anything else raises a TypeError. A slice is a copy, so assign a result back instead of relying on a view.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike, NDArray

ARITHMETIC = ("add", "subtract", "multiply", "divide", "sin", "exp", "log")
TESTS = ("greater", "greater_equal", "less", "less_equal", "equal", "isnan")
ELEMENTWISE = (
    *ARITHMETIC, *TESTS, "minimum", "maximum", "absolute", "floor", "rint",
    "bitwise_and", "bitwise_or", "bitwise_xor", "invert",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Operation:
    """One step, which gives `width` values for each row. An operand of width 1 serves for all of them.

    A back end knows those of `ELEMENTWISE`, "where" and "cast", and these, each with its `parameter`:
    "constant" (values [width]), "input" (the back end's own), "look_up" (tables [width, entries]), "count_passed"
    (edges [width, edges]), "match" (keys and values), "route" (a `Tree`), "network" (a `Network`) and "trees" (a
    `BoostedHead`).
    """

    name: str
    operands: tuple["Expression", ...]
    dtype: np.dtype
    width: int
    parameter: Any = None


class Expression(NDArrayOperatorsMixin):
    """Stands for an array of [rows, width] or its transpose. parts: each column's operation, and its place in that."""

    def __init__(self, parts: Iterable[tuple[Operation, int]], dtype: DTypeLike) -> None:
        self.parts, self.dtype = tuple(parts), np.dtype(dtype)

    @property
    def width(self) -> int:
        return len(self.parts)

    @property
    def T(self) -> "Expression":
        return Expression(self.parts, self.dtype)

    def take(self, places: ArrayLike, axis: int = 0) -> "Expression":
        return Expression((self.parts[at] for at in np.ravel(places).tolist()), self.dtype)

    def astype(self, dtype: DTypeLike, **layout: object) -> "Expression":
        return self.T if dtype == self.dtype else record("cast", [self], dtype)

    def __iter__(self) -> Iterator["Expression"]:
        return (self.take(at) for at in range(self.width))

    def __getitem__(self, key: Any) -> "Expression":
        return self.take(np.arange(self.width)[key[-1] if isinstance(key, tuple) else key])

    def __setitem__(self, span: slice, values: Any) -> None:
        parts, new = list(self.parts), expression(values, self.dtype).parts
        parts[span] = new * (len(parts[span]) // len(new))
        self.parts = tuple(parts)

    def __bool__(self) -> bool:
        raise TypeError("An exported formula cannot branch on a row's values; use np.where")

    def __array__(self, *arguments: object, **named: object) -> NDArray:
        raise TypeError("An exported formula uses an operation that `model.expressions` does not list")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **named: Any) -> Any:
        if method != "__call__" or ufunc.__name__ not in ELEMENTWISE or set(named) - {"out", "dtype"}:
            return NotImplemented
        dtype = named.get("dtype") or _common_type(inputs)
        operands = [expression(each, dtype) for each in inputs]
        result = record(ufunc.__name__, operands, bool if ufunc.__name__ in TESTS else dtype)
        if "out" not in named:
            return result
        named["out"][0][:] = result
        return named["out"][0]

    def __array_function__(self, function: Callable[..., Any], types: Any, arguments: Any, named: Any) -> Any:
        return _FUNCTIONS[function](*arguments, **named) if function in _FUNCTIONS else NotImplemented


def record(
    name: str, operands: Sequence[Expression], dtype: DTypeLike, parameter: Any = None, width: int | None = None
) -> Expression:
    """A new operation's result, by default as wide as its operands."""
    if width is None:
        (width,) = np.broadcast_shapes((1,), *((operand.width,) for operand in operands))
    operation = Operation(name, tuple(operand.T for operand in operands), np.dtype(dtype), width, parameter)
    return Expression(((operation, at) for at in range(width)), dtype)


def expression(values: Any, dtype: DTypeLike) -> Expression:
    """An expression in that type, or a constant: one value, or one for each column."""
    if isinstance(values, Expression):
        return values.astype(dtype)
    constant = np.asarray(values, dtype).ravel()
    return record("constant", [], dtype, constant, len(constant))


def look_up(tables: NDArray, index: Any) -> Any:
    """[..., width, rows]: each column's entry in its own table. tables: [..., width, entries]. index: [width, rows]."""
    *stacked, width, entries = tables.shape
    if not isinstance(index, Expression):
        return tables.reshape(*stacked, -1).take(index + _table_starts(width, entries), -1)
    if stacked:
        return [look_up(each, index) for each in tables]
    return record("look_up", [index.astype(np.int64)], tables.dtype, tables, width)


@lru_cache(maxsize=256)
def _table_starts(width: int, entries: int) -> NDArray:
    return np.arange(0, width * entries, entries)[:, None]


def match(keys: NDArray[np.int32], values: NDArray[np.float32], wanted: Any) -> Any:
    """For one column of whole numbers: the value under each among the ascending keys, or zero if it is not there."""
    if isinstance(wanted, Expression):
        return record("match", [wanted.astype(np.int64)], values.dtype, (keys, values))
    places = keys[:-1].searchsorted(wanted := wanted.astype(keys.dtype))
    return np.where(keys[places] == wanted, values[places], np.float32(0))


def count_passed(values: Any, edges: NDArray) -> Any:
    """[width, rows]: how many of its ascending edges each value has reached. edges: [edges, width, 1]. NaN gives 0."""
    if isinstance(values, Expression):
        return record("count_passed", [values], np.int64, edges[:, :, 0].T.astype(values.dtype))
    return (values >= edges).view(np.uint8).sum(0, dtype=np.uint8 if len(edges) < 256 else np.intp)


def across(function: Callable[[Any, Any], Any], values: Expression) -> Any:
    """One column from all, combined in pairs so that the result nests only as deep as the logarithm of the width."""
    while values.width > 1:
        half = values.width // 2
        values = _concatenate([function(values[:half], values[half : 2 * half]), values[2 * half :]])
    return values


def _common_type(values: Iterable[Any]) -> np.dtype:
    return np.result_type(*(each.dtype if isinstance(each, Expression) else each for each in values))


def _where(test: Any, chosen: Any, otherwise: Any) -> Any:
    dtype, test = _common_type([chosen, otherwise]), expression(test, bool)
    if dtype.kind == "b":
        return (test & chosen) | (~test & otherwise)
    return record("where", [test, expression(chosen, dtype), expression(otherwise, dtype)], dtype)


def _concatenate(blocks: Sequence[Any], axis: int = 0, dtype: DTypeLike | None = None) -> Expression:
    dtype = dtype or _common_type(blocks)
    return Expression((part for block in blocks for part in expression(block, dtype).parts), dtype)


def _isin(values: Any, wanted: ArrayLike) -> Any:
    """For one column."""
    return across(np.bitwise_or, values == wanted) if np.size(wanted) else expression(False, bool)


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.where: _where,
    np.concatenate: _concatenate,
    np.isin: _isin,
    np.clip: lambda values, low, high: np.minimum(np.maximum(values, low), high),
}
