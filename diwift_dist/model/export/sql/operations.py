"""Expressions as terms of SQL. NULL stands for NaN, and in a test for false. Every float is a double."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from diwift_dist.model.boosted import NO_NODE, BoostedHead
from diwift_dist.model.export.sql.query import Query, Term, TooLarge, total
from diwift_dist.model.expressions import ARITHMETIC, TESTS, Expression, Operation
from diwift_dist.model.head import Network
from diwift_dist.model.tree import Tree

MAX_TERMS = 50_000
"""Of weights and tree nodes. SQLite's time to prepare a query grows with the square of this."""
MOST_BRANCHES = 16  # of a CASE that stands for a table; a longer one is a join

_TEMPLATES = {
    "add": "({0} + {1})", "subtract": "({0} - {1})", "multiply": "({0} * {1})", "divide": "({0} / {1})",
    "greater": "({0} > {1})", "greater_equal": "({0} >= {1})", "less": "({0} < {1})", "less_equal": "({0} <= {1})",
    "equal": "({0} = {1})", "isnan": "({0} IS NULL)", "absolute": "abs({0})", "sin": "sin({0})",
    "floor": "floor({0})", "rint": "floor({0} + 0.5e0)",
    "exp": "exp(CASE WHEN {0} < -500 THEN -500 WHEN {0} > 500 THEN 500 ELSE {0} END)",  # PostgreSQL fails past 709
    "log": "ln(CASE WHEN {0} > 0 THEN {0} END)",
    "minimum": "CASE WHEN {0} > {1} THEN {1} ELSE {0} END", "maximum": "CASE WHEN {0} < {1} THEN {1} ELSE {0} END",
    "bitwise_and": "({0} AND {1})", "bitwise_or": "({0} OR {1})", "invert": "({0} IS NOT TRUE)",
    "bitwise_xor": "(({0} IS TRUE) <> ({1} IS TRUE))", "where": "CASE WHEN {0} THEN {1} ELSE {2} END",
}  # fmt: skip
_ACTIVATIONS = {
    "relu": "CASE WHEN {0} > 0 THEN {0} ELSE 0 END",
    "silu": "CASE WHEN {0} > 40 THEN {0} WHEN {0} > -40 THEN {0} / (1 + exp(-{0})) ELSE 0 END",
}


class Writer:
    """Arithmetic in float32 is rounded as NumPy rounds it only where that can break a tie, which is called exact."""

    def __init__(self, query: Query) -> None:
        self.query, self._size = query, 0
        self._written: dict[tuple[Operation, int, bool], Term] = {}
        self._networks: dict[Operation, list[Term]] = {}
        self._true, self._false, self._zero, self._one = (query(query.literal(one)) for one in (True, False, 0.0, 1.0))
        self._flags = {self._zero, self._one}  # the terms that are 0 or 1, by which multiplying needs no rounding

    def __call__(self, values: Expression, exact: bool = False) -> list[Term]:
        return [self._term(operation, at, exact) for operation, at in values.parts]

    def _term(self, operation: Operation, at: int, exact: bool) -> Term:
        key = operation, at, exact and operation.dtype == np.float32
        if key not in self._written:
            self._written[key] = self._write(*key)
        return self._written[key]

    def _write(self, operation: Operation, at: int, exact: bool) -> Term:
        query, name, parameter = self.query, operation.name, operation.parameter
        if name == "input":
            return parameter
        if name == "constant":
            return query(query.literal(parameter[at]))
        if name == "route":
            return self._route(self(operation.operands[0]), parameter)
        if name == "trees":
            return self._trees(self(operation.operands[0], exact=True), parameter, at)
        if name == "network":
            if operation not in self._networks:
                self._networks[operation] = self._network(self(operation.operands[0]), parameter)
            return self._networks[operation][at]
        strict = exact or name in (*TESTS, "cast", "count_passed")
        terms = [self._term(*operand.parts[at % operand.width], strict) for operand in operation.operands]
        if name == "cast":
            return self._cast(terms[0], operation.operands[0], operation.dtype)
        if name == "look_up":
            return self.look_up(terms[0], parameter[at].tolist())
        if name == "match":
            entries = dict(zip(*(each.tolist() for each in parameter), strict=True))
            return query("COALESCE({0}, {1})", query.join(terms[0], entries), 0.0)
        if name == "count_passed":
            edges = parameter[at % len(parameter)].tolist()
            return query(_search(len(edges) + 1, lambda last: f"{{0}} >= {query.literal(edges[last])}", str), terms[0])
        if simpler := self._simplified(name, terms):
            return simpler
        term = query(_TEMPLATES[name], *terms)
        rounds = exact and name in ARITHMETIC and not (name == "multiply" and self._flags.intersection(terms))
        return query(query.dialect.single, term) if rounds else term

    def _simplified(self, name: str, terms: Sequence[Term]) -> Term | None:
        """Without an operand that makes no difference."""
        first, last, true, false = terms[0], terms[-1], self._true, self._false
        neutral = {"add": self._zero, "multiply": self._one, "bitwise_and": true, "bitwise_or": false}.get(name)
        if neutral in terms:
            return last if first is neutral else first
        if name == "subtract" and last is self._zero:
            return first
        if name == "bitwise_and" and false in terms:
            return false
        if name in ("where", "invert") and first in (true, false):
            return (terms[1:] or [false, true])[first is false]
        return None

    def _cast(self, term: Term, source: Expression, dtype: np.dtype) -> Term:
        query = self.query
        if source.dtype.kind == "b":
            self._flags.add(flag := query(_TEMPLATES["where"], term, *((1, 0) if dtype.kind == "i" else (1.0, 0.0))))
            return flag
        if dtype.kind == "i":
            return query("CAST({0} AS INTEGER)", term)
        if source.dtype.kind == "i":
            return query("CAST({0} AS DOUBLE PRECISION)", term)
        return query(query.dialect.single, term) if dtype == np.float32 else term

    def look_up(self, index: Term, entries: Sequence[Any]) -> Term:
        query, literals = self.query, [self.query.literal(entry) for entry in entries]
        starts = [at for at in range(len(literals)) if not at or literals[at] != literals[at - 1]]
        if len(starts) == 1:
            return query(literals[0])
        if len(starts) > MOST_BRANCHES:
            return query.join(index, dict(enumerate(entries)))
        template = _search(len(starts), lambda last: f"{{0}} >= {starts[last + 1]}", lambda at: f"{{{at + 1}}}")
        return query(template, index, *(entries[start] for start in starts))

    def _count(self, terms: int) -> None:
        self._size += terms
        if self._size > MAX_TERMS:
            raise TooLarge(f"The predictor has more than {MAX_TERMS:,} weights and nodes")

    def _route(self, answers: Sequence[Term], tree: Tree) -> Term:
        places, routes = (np.cumsum(marks) - 1 for marks in (~tree.is_leaf, tree.is_leaf))

        def test(node: int, right: bool) -> str:
            return f"{{{places[node]}}}" + " IS NOT TRUE" * (not right)

        children = {node: pair for node, pair in enumerate(tree.children.tolist()) if not tree.is_leaf[node]}
        return self.query(_branches(0, children, test, lambda node: str(routes[node])), *answers)

    def _trees(self, inputs: Sequence[Term], head: BoostedHead, output: int) -> Term:
        """Each input comes twice, with a gap as the greatest and as the least number, so a node is one comparison."""
        filled = [self.query("coalesce({0}, {1})", value, end) for value in inputs for end in (np.inf, -np.inf)]

        def one(tree: tuple[int, int]) -> str:
            def test(node: int, right: bool) -> str:
                place = 2 * int(head.feature[tree][node]) + int(head.default_left[tree][node])
                threshold = np.clip(float(head.threshold[tree][node]), -1e300, 1e300)
                return f"{{{place}}} {'>' if right else '<='} {self.query.literal(threshold)}"

            children = dict(enumerate(head.children[tree][head.feature[tree] != NO_NODE].tolist()))
            self._count(2 * len(children))
            return _branches(0 if children else ~0, children, test, lambda leaf: self._weight(head.values[tree][~leaf]))

        return self.query(total([one((output, at)) for at in range(head.values.shape[1])]), *filled)

    def _network(self, values: list[Term], network: Network) -> list[Term]:
        query = self.query
        for depth, (matrix, bias) in enumerate(network.layers):
            self._count(matrix.size)
            values = [query(_ACTIVATIONS[network.activation], value) for value in values] if depth else values
            units = zip(matrix.T, map(self._weight, bias), strict=True)
            if query.dialect.inner_product and values:
                listed = query(f"[{', '.join(f'{{{at}}}' for at in range(len(values)))}]", *values)
                rows = ((f"CAST('[{','.join(map(str, weights))}]' AS DOUBLE[])", start) for weights, start in units)
                values = [
                    query(f"({start} + {query.dialect.inner_product})", listed, query(row)) for row, start in rows
                ]
                continue
            sums = (
                total([start, *(f"{{{at}}}*{self._weight(weight)}" for at, weight in enumerate(weights) if weight)])
                for weights, start in units
            )
            values = [query(template, *values) for template in sums]
        return values

    def _weight(self, weight: np.float32) -> str:
        """In the few digits that tell one float32 from the next."""
        return self.query.literal(float(str(weight)))


def _search(count: int, passed: Callable[[int], str], value: Callable[[int], str], first: int = 0) -> str:
    """One of `count` values in order, among a few ranges at a time. passed: the test of lying beyond a value."""
    if count == 1:
        return value(first)
    step = -(-count // (count if count <= 4 else max(4, round(count**0.34))))
    parts = [
        (start, _search(min(step, first + count - start), passed, value, start))
        for start in range(first, first + count, step)
    ]
    branches = " ".join(f"WHEN {passed(start - 1)} THEN {part}" for start, part in reversed(parts[1:]))
    return f"CASE {branches} ELSE {parts[0][1]} END"


def _branches(
    node: int, children: dict[int, list[int]], test: Callable[[int, bool], str], leaf: Callable[[int], str]
) -> str:
    """A tree. Each CASE follows the larger subtrees, so that they nest no deeper than the logarithm of the leaves."""

    def size(node: int) -> int:
        return sum(map(size, children[node])) if node in children else 1

    branches = []
    while node in children:
        right = size(children[node][1]) < size(children[node][0])
        branches.append(f"WHEN {test(node, right)} THEN {_branches(children[node][right], children, test, leaf)}")
        node = children[node][not right]
    return f"CASE {' '.join(branches)} ELSE {leaf(node)} END" if branches else leaf(node)
