"""The predictor as steps of a query. In them, c3 is the cell of column 3, and s3 is 1 where the route reads it."""

from collections.abc import Mapping, Sequence
from itertools import count

import numpy as np

from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.boosted import NO_NODE, BoostedHead
from diwift_dist.model.export.values import UnknownPart, routing_tree
from diwift_dist.model.features import FeatureKind, FeatureMap
from diwift_dist.model.head import Head
from diwift_dist.model.predictors import Blend, CompleteRowHead, NetworkHead
from diwift_dist.tables.encoder import LARGEST_CELL
from diwift_dist.tables.rows import Masks

MAX_COLUMNS = 2000  # SQLite's limit for one result
_TERMS_IN_A_ROW = 32  # both engines limit the depth of an expression
MAX_TERMS = 50_000
"""Of weights, tree nodes and table entries. SQLite's time to prepare a query grows with the square of this."""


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


class PredictorQuery:
    def __init__(self, query: Query, model: Model) -> None:
        self.query, self.model, self.tree = query, model, routing_tree(model)
        self._numbers, self._terms = count(), 0

    def outputs(self) -> list[str]:
        """The names of the columns that hold the raw outputs, in the query's last step."""
        query, columns = self.query, self.model.encoder.columns
        outer = [name for name in query.carried if not name.startswith("x")]
        cells, shown = {}, {}
        for at in np.flatnonzero(self.tree.needed).tolist():
            read = self._on_routes(self.tree.reads[:, at])
            value = f"x{at}"
            if columns[at].ordered:
                value = f"({value} - {number(columns[at].center)}) / {number(columns[at].scale)}"
                value = _clipped(value, -LARGEST_CELL, LARGEST_CELL)
            if lookup := columns[at].special_lookup:
                special = " ".join(f"WHEN {number(code)} THEN {number(cell)}" for code, cell in lookup.items())
                value = f"CASE x{at} {special} ELSE {value} END"
            cells[f"c{at}"], shown[f"s{at}"] = f"CASE WHEN {read} THEN {value} END", f"CASE WHEN {read} THEN 1 END"
        query.carried = outer
        query.step("The cells that each route reads, standardised. The others are NULL.", cells | shown | {"one": "1"})
        query.carried = [*outer, *shown]
        query.step("Rounded as the model rounds them.", {name: _single(name) for name in cells} | {"one": "1"})
        query.carried += cells
        raw = self._head(self.model.predictor)
        query.carried = outer
        return self._step("The predictor's outputs.", raw)

    def _step(self, comment: str, expressions: Sequence[str], carry: bool = False) -> list[str]:
        """The names under which a new step holds these."""
        names = [f"v{next(self._numbers)}" for _ in expressions]
        if names:
            self.query.step(comment, dict(zip(names, expressions, strict=True)))
        self.query.carried = self.query.carried + names * carry
        return names

    def _on_routes(self, nodes: Masks) -> str:
        """True for the rows whose leaf is among the marked nodes."""
        return f"route IN ({', '.join(map(str, np.flatnonzero(nodes[self.tree.is_leaf]) + 1)) or 0})"

    def _count(self, terms: int) -> None:
        self._terms += terms
        if self._terms > MAX_TERMS:
            raise TooLarge(f"The predictor has more than {MAX_TERMS:,} weights and nodes")

    def _head(self, head: Head) -> list[str]:
        """An expression for each output, in columns that are carried."""
        if isinstance(head, Blend):
            sums = _weighted_sums(head.weights, [self._head(part) for part in head.heads])
            return [f"({value} + {number(intercept)})" for value, intercept in zip(sums, head.intercept, strict=True)]
        if isinstance(head, CompleteRowHead):
            whole = self._on_routes(np.logical_and.reduce(self.tree.reads[:, head.columns], 1))
            pairs = zip(self._head(head.complete), self._head(head.partial), strict=True)
            return [f"CASE WHEN {whole} THEN {complete} ELSE {partial} END" for complete, partial in pairs]
        if isinstance(head, NetworkHead):
            return self._networks(head)
        if isinstance(head, BoostedHead):
            return self._boosted(head)
        raise UnknownPart(type(head).__name__)

    def _networks(self, head: NetworkHead) -> list[str]:
        """The networks advance side by side, one layer in each step."""
        self._count(sum(matrix.size for network in head.networks for matrix, _ in network.layers))
        inputs = self._step("The networks' inputs.", [f"coalesce({one}, 0e0)" for one in self._features(head.features)])
        values = [inputs] * len(head.networks)
        for depth in range(max(len(network.layers) for network in head.networks)):
            sums = []
            for network, names in zip(head.networks, values, strict=True):
                if depth >= len(network.layers):
                    sums.append(names)
                    continue
                matrix, bias = network.flushed_layers[depth]
                sums.append(
                    [
                        total(
                            [number(one), *(f"{name}*{number(w)}" for name, w in zip(names, weights, strict=True) if w)]
                        )
                        for weights, one in zip(matrix.T, bias, strict=True)
                    ]
                )
            values = self._grouped_step(f"Layer {depth + 1}.", sums)
            activations = [
                [
                    _ACTIVATIONS[network.activation if depth + 1 < len(network.layers) else None].format(name)
                    for name in names
                ]
                for network, names in zip(head.networks, values, strict=True)
            ]
            if activations != values:
                values = self._grouped_step("Its activation.", activations)
        return self._step("The networks' outputs.", _weighted_sums(head.weights, values), carry=True)

    def _grouped_step(self, comment: str, groups: list[list[str]]) -> list[list[str]]:
        names = iter(self._step(comment, [expression for group in groups for expression in group]))
        return [[next(names) for _ in group] for group in groups]

    def _boosted(self, head: BoostedHead) -> list[str]:
        self._count(2 * int((head.feature != NO_NODE).sum()))
        features = self._features(head.features, for_trees=True)
        inputs = self._step("The boosted trees' inputs.", features)
        inputs = self._step("Rounded as the model rounds them.", [_single(name) for name in inputs])

        def below(tree: tuple[int, int], node: int) -> str:
            """Each CASE follows the larger subtrees, so that it nests no deeper than the logarithm of the leaves."""
            branches = []
            while node >= 0 and head.feature[tree][node] != NO_NODE:
                value, threshold = inputs[head.feature[tree][node]], number(head.threshold[tree][node])
                sides = head.children[tree][node].tolist()
                right = size(tree, sides[1]) < size(tree, sides[0])
                test = f"{value} {'>' if right else '<='} {threshold}"
                test += f" OR {value} IS NULL" * bool(head.default_left[tree][node] != right)
                branches.append(f"WHEN {test} THEN {below(tree, sides[right])}")
                node = sides[not right]
            leaf = number(head.values[tree][~node if node < 0 else 0])
            return f"CASE {' '.join(branches)} ELSE {leaf} END" if branches else leaf

        def size(tree: tuple[int, int], node: int) -> int:
            return 1 if node < 0 else sum(size(tree, child) for child in head.children[tree][node].tolist())

        outputs, rounds = head.values.shape[:2]
        sums = [total([below((output, one), 0) for one in range(rounds)]) for output in range(outputs)]
        return self._step("The boosted trees.", sums, carry=True)

    def _features(self, features: FeatureMap, for_trees: bool = False) -> list[str]:
        """An expression for each feature, as `FeatureMap` computes it; NULL where its cell has no value to show."""
        waves = np.flatnonzero((features.kind == FeatureKind.WAVE) & self.tree.needed[features.column]).tolist()
        products = self._step(
            "The cycles' angles.", [f"c{features.column[at]} * {number(features.b[at])}" for at in waves]
        )
        angles = [f"{_single(name)} + {number(features.a[at])}" for name, at in zip(products, waves, strict=True)]
        angle_of = dict(zip(waves, self._step("Rounded as the model rounds them.", angles), strict=True))
        return [self._feature(features, at, angle_of, for_trees) for at in range(features.width)]

    def _feature(self, features: FeatureMap, at: int, angle_of: Mapping[int, str], for_trees: bool) -> str:
        column, kind, a, b = features.column[at], FeatureKind(features.kind[at]), features.a[at], features.b[at]
        x = f"c{column}"
        if not self.tree.needed[column]:
            return "CAST(NULL AS DOUBLE)"
        if kind == FeatureKind.MISSING:
            return f"s{column} * CAST({x} IS NULL AS DOUBLE)"
        if kind == FeatureKind.SPECIAL:
            return f"s{column} * CAST(coalesce({x}, 0) = {number(a)} AS DOUBLE)"
        if kind == FeatureKind.SHOWN and not for_trees:
            return f"s{column} * 1e0"
        if kind == FeatureKind.SHOWN:
            value = f"{x} * 0e0 + 1"
        elif kind == FeatureKind.LEVEL:
            value = f"CAST({x} = {number(a)} AS DOUBLE)"
        elif kind == FeatureKind.VALUE:
            value = _clipped(x, a, b)
        elif kind == FeatureKind.RAMP:
            value = _clipped(f"({x} - {number(a)}) * {number(b)}", 0, 1)
        elif kind == FeatureKind.WAVE:
            value = f"sin({_single(angle_of[at])})"
        elif kind == FeatureKind.SMOOTH:
            value = _interpolated(x, features.knots[column].tolist(), features.scores[column].tolist())
        elif kind == FeatureKind.TABLE:
            table = features.tables[0, (features.kind[:at] == FeatureKind.TABLE).sum()]
            table = table[: len(self.model.encoder.columns[column].levels) + 1 or None]
            self._count(2 * len(table))
            value = f"CASE WHEN {x} IS NOT NULL THEN {_entry(x, table.tolist(), 0)} END"
        else:
            raise UnknownPart(kind.name)
        if self.model.encoder.columns[column].special_values:
            value = f"CASE WHEN {x} >= {number(-LARGEST_CELL)} THEN {value} END"
        return f"({value}) - {number(features.centre[at])}" if features.centre[at] else value


_ACTIVATIONS = {
    None: "{0}",
    "relu": "CASE WHEN {0} > 0 THEN {0} ELSE 0e0 END",
    "silu": "CASE WHEN {0} > -40 THEN {0} / (1 + exp(-{0})) ELSE 0e0 END",
}


def _single(name: str) -> str:
    """A double rounded to float32's 24 bits, by Veltkamp's splitting, since SQLite has no such type."""
    scaled = f"{name} * {number(2**29 + 1)}"
    return f"({scaled} - ({scaled} - {name}))"


def _clipped(value: str, low: float, high: float) -> str:
    low_text, high_text = number(low), number(high)
    return (
        f"CASE WHEN {value} < {low_text} THEN {low_text} WHEN {value} > {high_text} THEN {high_text} ELSE {value} END"
    )


def _interpolated(x: str, knots: list[float], scores: list[float]) -> str:
    branches = [f"WHEN {x} < {number(knots[0])} THEN {number(scores[0])}"]
    for start, stop, score, last in zip(knots, knots[1:], scores, scores[1:], strict=False):
        if stop > start:
            slope = number((last - score) / (stop - start))
            branches.append(f"WHEN {x} < {number(stop)} THEN {number(score)} + ({x} - {number(start)}) * {slope}")
    return f"CASE {' '.join(branches)} WHEN {x} IS NOT NULL THEN {number(scores[-1])} END"


def _entry(x: str, table: list[float], first_code: int) -> str:
    """A search among 32 ranges at a time. A code beyond the table gets its last entry."""
    if len(set(table)) == 1:
        return number(table[0])
    step = -(-len(table) // 32)
    *earlier, last = range(0, len(table), step)
    branches = [
        f"WHEN {x} < {first_code + start + step} THEN {_entry(x, table[start : start + step], first_code + start)}"
        for start in earlier
    ]
    return f"CASE {' '.join(branches)} ELSE {_entry(x, table[last:], first_code + last)} END"


def _weighted_sums(weights: np.ndarray, parts: Sequence[Sequence[str]]) -> list[str]:
    """parts: for each weight, an expression for each output."""
    return [
        total([f"{value} * {number(weight)}" for weight, value in zip(weights, values, strict=True)])
        for values in zip(*parts, strict=True)
    ]
