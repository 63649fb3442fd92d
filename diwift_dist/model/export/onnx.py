"""A model as an ONNX graph. Cells and features are computed as in NumPy, step for step, so that ties fall alike."""

import json
from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.boosted import NO_NODE, BoostedHead
from diwift_dist.model.export.values import (
    LARGEST_VALUE,
    UnknownPart,
    as_scorecard,
    codes_going_right,
    missing_numbers,
    routing_tree,
    spellings,
)
from diwift_dist.model.features import FeatureKind, FeatureMap, Group
from diwift_dist.model.head import Head
from diwift_dist.model.predictors import Blend, CompleteRowHead, NetworkHead
from diwift_dist.model.tree import CellSplit, ThresholdSplit, Tree
from diwift_dist.tables.encoder import LARGEST_CELL, Column
from diwift_dist.tasks import Binary

_ML = "ai.onnx.ml"
_OPSETS = {"": 17, _ML: 3}
_IR_VERSION = 8  # the oldest that has those operator sets
FLOAT, DOUBLE, INT64, BOOL = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL


def to_onnx(model: Model, names: Sequence[str]) -> bytes:
    tree, scale = routing_tree(model), model.encoder.target_scale
    result, needed = "probabilities" if scale is None else "prediction", np.flatnonzero(tree.needed).tolist()
    inputs = {names[at]: model.encoder.columns[at] for at in needed}
    if not inputs:
        raise InputError("This model reads no column, so its graph would have no input to count the rows by")
    if taken := {result, "mask"} & set(inputs):
        raise InputError(f"Column {taken.pop()!r} has the name of one of the graph's outputs; rename it and retrain")

    graph = _Graph(model, list(inputs))
    graph.read(inputs)
    graph.route(tree)
    raw = graph.op("Cast", graph.head(model.predictor), to=DOUBLE)
    if scale is not None:
        for function in model.encoder.loss.link.inverse:
            raw = graph.op(function.capitalize(), raw)
        value = graph.op("Add", graph.op("Mul", raw, graph.double(scale.scale)), graph.double(scale.center))
    elif isinstance(model.task, Binary):
        value = graph.op("Softmax", graph.op("Mul", raw, graph.double([0, 1])), axis=1)
    else:
        value = graph.op("Softmax", raw, axis=1)
    graph.nodes += [
        helper.make_node("Identity", [value], [result]),
        helper.make_node("Identity", [graph.mask], ["mask"]),
    ]

    built = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "diwift",
            [
                helper.make_tensor_value_info(name, TensorProto.STRING if column.categorical else DOUBLE, ["rows", 1])
                for name, column in inputs.items()
            ],
            [
                helper.make_tensor_value_info(result, DOUBLE, ["rows", len(model.encoder.classes) or 1]),
                helper.make_tensor_value_info("mask", BOOL, ["rows", len(inputs)]),
            ],
            graph.constants,
        ),
        producer_name="diwift-dist",
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
    )
    facts = {"columns": list(inputs), "classes": model.encoder.to_json()["classes"], "threshold": model.threshold}
    helper.set_model_props(built, {key: json.dumps(fact) for key, fact in facts.items()})
    onnx.checker.check_model(built)
    return built.SerializeToString()


class _Graph:
    """Methods add nodes and return the name of the result. `cells` and `mask` are [rows, the columns that are read]."""

    cells: str
    mask: str

    def __init__(self, model: Model, input_names: Sequence[str]) -> None:
        self.columns, self.needed = model.encoder.columns, model.selector.needed
        self.place = np.cumsum(self.needed) - 1  # of each of the encoder's columns in `cells`
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in input_names):
            self._prefix += "_"

    def op(self, kind: str, *inputs: str, **attributes: object) -> str:
        name = f"{self._prefix}{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"{self._prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def double(self, value: ArrayLike) -> str:
        return self.constant(value, np.float64)

    def take(self, values: str, places: ArrayLike) -> str:
        """Some columns of a matrix."""
        return self.op("Gather", values, self.constant(places, np.int64), axis=1)

    def clip(self, values: str, low: str, high: str) -> str:
        return self.op("Min", self.op("Max", values, low), high)

    def floats(self, values: str) -> str:
        return self.op("Cast", values, to=FLOAT)

    def joined(self, blocks: Sequence[str], places: Sequence[ArrayLike]) -> str:
        """One matrix from blocks of its columns, each with the places where they belong."""
        return self.take(self.op("Concat", *blocks, axis=1), np.argsort(np.concatenate(places)))

    def read(self, inputs: dict[str, Column]) -> None:
        self.cells = self.op("Concat", *(self._cell(name, column) for name, column in inputs.items()), axis=1)

    def _cell(self, name: str, column: Column) -> str:
        if column.categorical:
            codes = spellings(column)
            lookup = {"keys_strings": list(codes), "values_floats": list(codes.values()), "default_float": 0.0}
            return self.op("LabelEncoder", name, domain=_ML, **lookup)
        present = self.op("LessOrEqual", self.op("Abs", name), self.double(LARGEST_VALUE))
        for code in missing_numbers(column):
            present = self.op("And", present, self.op("Not", self.op("Equal", name, self.double(code))))
        cell = self.op("Div", self.op("Sub", name, self.double(column.center)), self.double(column.scale))
        cell = self.floats(self.clip(cell, self.double(-LARGEST_CELL), self.double(LARGEST_CELL)))
        for value, special in column.special_lookup.items():
            cell = self.op("Where", self.op("Equal", name, self.double(value)), self.constant(special), cell)
        return self.op("Where", present, cell, self.constant(np.nan))

    def route(self, tree: Tree) -> None:
        """Every split is answered. A row's leaf is the one whose path agrees with all of the answers on it."""
        inner, leaves = np.flatnonzero(~tree.is_leaf).tolist(), np.flatnonzero(tree.is_leaf)
        if inner:
            cards = [as_scorecard(split) for split in tree.splits if split is not None]
            conditions = {one: at for at, one in enumerate(dict.fromkeys(c for card in cards for c in card.conditions))}
            points = np.zeros((len(conditions), len(cards)))
            for at, card in enumerate(cards):
                np.add.at(points[:, at], [conditions[one] for one in card.conditions], card.points)
            totals = self.op("MatMul", self._conditions(list(conditions)), self.constant(points))
            right = self.floats(self.op("Greater", totals, self.constant([card.threshold for card in cards])))
            turns = np.zeros((len(tree.splits), len(inner)))  # on the way to each node: 1 for right, -1 for left
            for at, node in enumerate(inner):
                turns[tree.children[node]] = turns[node]
                turns[tree.children[node], at] = -1, 1
            agreed = self.op("MatMul", right, self.constant(turns[leaves].T))
            wrong_turns = self.op("Sub", self.constant((turns[leaves] > 0).sum(1)), agreed)
        else:
            wrong_turns = self.floats(self.op("IsNaN", self.take(self.cells, [0])))
        leaf = self.op("ArgMin", wrong_turns, axis=1, keepdims=0)
        self.mask = self.op("Gather", self.constant(tree.reads[np.ix_(leaves, self.needed)], bool), leaf, axis=0)

    def _conditions(self, conditions: Sequence[CellSplit]) -> str:
        """[rows, conditions]: 1 where each goes right."""
        blocks, places = [], []
        for column in sorted({one.column for one in conditions}):
            places.append([at for at, one in enumerate(conditions) if one.column == column])
            own, cell = [conditions[at] for at in places[-1]], self.take(self.cells, [self.place[column]])
            missing = self.op("IsNaN", cell)
            if self.columns[column].categorical:
                table = np.zeros((len(self.columns[column].levels) + 1, len(own)), bool)
                for at, one in enumerate(own):
                    table[codes_going_right(one, self.columns[column]), at] = True
                code = self.op("Cast", self.take(self.op("Where", missing, self.constant(0), cell), 0), to=INT64)
                answers = self.op("Gather", self.constant(table, bool), code, axis=0)
            else:
                thresholds = [one.threshold for one in own if isinstance(one, ThresholdSplit)]
                answers = self.op("Greater", cell, self.constant(thresholds))
            blocks.append(
                self.op("Where", missing, self.constant([one.missing_right for one in own]), self.floats(answers))
            )
        return self.joined(blocks, places)

    def head(self, head: Head) -> str:
        """[rows, outputs]."""
        if isinstance(head, Blend):
            total = self._weighted_sum(head.weights, [self.head(part) for part in head.heads])
            return self.op("Add", total, self.constant(head.intercept))
        if isinstance(head, CompleteRowHead):
            shown = self.op("MatMul", self.floats(self.mask), self.constant(head.columns[self.needed, None]))
            whole = self.op("Equal", shown, self.constant(head.columns.sum()))
            return self.op("Where", whole, self.head(head.complete), self.head(head.partial))
        if isinstance(head, NetworkHead):
            return self._networks(head)
        if isinstance(head, BoostedHead):
            return self._boosted(head)
        raise UnknownPart(type(head).__name__)

    def _weighted_sum(self, weights: ArrayLike, outputs: Sequence[str]) -> str:
        terms = zip(np.asarray(weights), outputs, strict=True)
        return self.op("Sum", *(self.op("Mul", output, self.constant(weight)) for weight, output in terms))

    def _networks(self, head: NetworkHead) -> str:
        kept = self.needed[head.features.column]
        inputs, outputs = self._features(head.features.subset(kept), hidden=0.0), []
        for network in head.networks:
            (matrix, bias), *later = network.flushed_layers
            sums = self.op("Gemm", inputs, self.constant(matrix[kept]), self.constant(bias))
            for layer in later:
                relu = network.activation == "relu"
                active = self.op("Relu", sums) if relu else self.op("Mul", sums, self.op("Sigmoid", sums))
                sums = self.op("Gemm", active, *map(self.constant, layer))
            outputs.append(sums)
        return self._weighted_sum(head.weights, outputs)

    def _boosted(self, head: BoostedHead) -> str:
        nodes, leaves = [], []
        for number, tree in enumerate(np.ndindex(head.values.shape[:2])):
            inner = int((head.feature[tree] != NO_NODE).sum())
            children = np.where(head.children[tree] < 0, inner + ~head.children[tree].astype(int), head.children[tree])
            for node in range(inner):
                test = (
                    int(head.feature[tree][node]),
                    float(head.threshold[tree][node]),
                    int(head.default_left[tree][node]),
                )
                nodes.append((number, node, "BRANCH_LEQ", *test, *children[node].tolist()))
            for leaf in range(inner + 1):
                nodes.append((number, inner + leaf, "LEAF", 0, 0.0, 0, 0, 0))
                leaves.append((number, inner + leaf, tree[0], float(head.values[tree][leaf])))
        node_keys = [
            "treeids",
            "nodeids",
            "modes",
            "featureids",
            "values",
            "missing_value_tracks_true",
            "truenodeids",
            "falsenodeids",
        ]
        leaf_keys = ("treeids", "nodeids", "ids", "weights")
        attributes = {f"nodes_{key}": values for key, values in zip(node_keys, zip(*nodes, strict=True), strict=True)}
        attributes |= {
            f"target_{key}": values for key, values in zip(leaf_keys, zip(*leaves, strict=True), strict=True)
        }
        inputs = self._features(head.features, hidden=np.nan)
        return self.op("TreeEnsembleRegressor", inputs, domain=_ML, n_targets=len(head.values), **attributes)

    def _features(self, features: FeatureMap, hidden: float) -> str:
        """[rows, width]. `hidden` stands in for a feature of a hidden cell, and for one whose cell has no value."""
        blocks = []
        for group in features.groups:
            cells, shown = (self.take(each, self.place[group.columns]) for each in (self.cells, self.mask))
            shown = self.op("And", shown, self.constant(self.needed[group.columns], bool))
            missing = self.op("IsNaN", cells)
            present = self.op("And", shown, self.op("GreaterOrEqual", cells, self.constant(-LARGEST_CELL)))
            if group.kind == FeatureKind.MISSING:
                values, defined = self.floats(missing), shown
            elif group.kind == FeatureKind.SPECIAL:
                values, defined = self.floats(self.op("Equal", cells, self.constant(group.a[:, 0]))), shown
            elif group.kind == FeatureKind.SHOWN:
                values, defined = self.constant(np.ones(len(group.members))), present if np.isnan(hidden) else shown
            else:
                values = self._compute(features, group, self.op("Where", present, cells, self.constant(0)))
                values, defined = self.op("Sub", values, self.constant(group.centre[:, 0])), present
            blocks.append(self.op("Where", defined, values, self.constant(hidden)))
        return self.joined(blocks, [group.members for group in features.groups])

    def _compute(self, features: FeatureMap, group: Group, x: str) -> str:
        """As `FeatureMap` does, for cells that have a value."""
        if group.kind == FeatureKind.SMOOTH:
            return self._interpolated(features.knots[group.columns], features.scores[group.columns], x)
        if group.kind == FeatureKind.TABLE:
            count, codes = features.tables.shape[1:]
            code = self.op("Cast", self.op("Min", x, self.constant(codes - 1)), to=INT64)
            entry = self.op("Add", code, self.constant(codes * np.arange(count), np.int64))
            return self.op("Gather", self.constant(features.tables[0].ravel()), entry)
        a = self.constant(group.a[:, 0])
        if group.kind == FeatureKind.LEVEL:
            return self.floats(self.op("Equal", x, a))
        b = self.constant(group.b[:, 0])
        if group.kind == FeatureKind.VALUE:
            return self.clip(x, a, b)
        if group.kind == FeatureKind.RAMP:
            return self.clip(self.op("Mul", self.op("Sub", x, a), b), self.constant(0), self.constant(1))
        if group.kind == FeatureKind.WAVE:
            return self.floats(self.op("Sin", self.op("Cast", self.op("Add", self.op("Mul", x, b), a), to=DOUBLE)))
        raise UnknownPart(group.kind.name)

    def _interpolated(self, knots: np.ndarray, scores: np.ndarray, x: str) -> str:
        passed = [
            self.op("Cast", self.op("GreaterOrEqual", x, self.constant(knot)), to=INT64) for knot in knots.T[1:-1]
        ]
        first = self.constant(np.arange(len(knots)) * (knots.shape[1] - 1), np.int64)
        segment = reduce(lambda total, one: self.op("Add", total, one), passed, first)
        parts = knots[:, :-1], np.diff(knots).clip(min=1e-30), scores[:, :-1], np.diff(scores)
        start, length, score, rise = (self.op("Gather", self.constant(part.ravel()), segment) for part in parts)
        share = self.clip(self.op("Div", self.op("Sub", x, start), length), self.constant(0), self.constant(1))
        return self.op("Add", score, self.op("Mul", share, rise))
