"""The ONNX back end. Each expression is a tensor of [width, rows], computed in its own type so that ties fall alike."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.boosted import NO_NODE, BoostedHead
from diwift_dist.model.export.program import MISSING_CODE, Program, Spellings, decomposed, routing_tree, spaces
from diwift_dist.model.expressions import Expression, Operation, expression, record
from diwift_dist.model.head import Network
from diwift_dist.model.tree import Tree
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.kinds import NumberColumn
from diwift_dist.tables.schema.conventions import ROUNDED_CODE

_ML = "ai.onnx.ml"
_OPSETS = {"": 20, _ML: 3}  # 20 is the first that can match text
_IR_VERSION = 9  # the oldest that has those operator sets
_OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "sin": "Sin", "exp": "Exp", "log": "Log",
    "greater": "Greater", "greater_equal": "GreaterOrEqual", "less": "Less", "less_equal": "LessOrEqual",
    "equal": "Equal", "isnan": "IsNaN", "absolute": "Abs", "floor": "Floor", "rint": "Round", "where": "Where",
    "bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not",
}  # fmt: skip
_DAYS = -719_162, 2_932_897  # the years 1 to 9999
_PATTERN_LENGTH = 20_000  # of one regular expression, well within the memory that RE2 allows itself


def form_needed(column: Column) -> str:
    if column.temporal:
        return f"days since 1970, {'on the local clock' if column.notation.wall_clock else 'in UTC'}"
    return (
        "seconds" if column.notation.format else "fractions (0.12 for 12%)" if column.unit == "%" else "plain numbers"
    )


def to_onnx(model: Model, names: Sequence[str]) -> bytes:
    needed, result = routing_tree(model).needed, "prediction" if model.encoder.target_scale else "probabilities"
    inputs = dict(compress(zip(names, model.encoder.columns, strict=True), needed))
    if not inputs:
        raise InputError("This model reads no column, so its graph would have no input to count the rows by")
    by_row = model.has_threshold and model.threshold is None
    if taken := {result, "mask", *["threshold"] * by_row} & set(inputs):
        raise InputError(f"Column {taken.pop()!r} has the name of one of the graph's outputs; rename it and retrain")

    graph = _Graph(list(inputs))
    program = Program(model, names, graph.read)
    outputs: dict[str, Any] = {
        result: np.where(program.unreadable | program.stopped, np.nan, program.predictions),
        "mask": program.masks[needed] & ~program.lost,
    }
    if by_row:
        outputs["threshold"] = program.threshold
    for name, values in outputs.items():
        tensor = graph.tensor(values, every_row=True)
        graph.nodes.append(helper.make_node("Transpose", [tensor], [name]))
    built = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "diwift",
            [_declared(name, object if column.categorical else float, 1) for name, column in inputs.items()],
            [_declared(name, values.dtype, values.width) for name, values in outputs.items()],
            graph.constants,
        ),
        producer_name="diwift-dist",
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
    )
    facts = {
        "columns": list(inputs),
        "forms": {name: "text" if column.categorical else form_needed(column) for name, column in inputs.items()},
        "classes": model.encoder.to_json()["classes"],
        "threshold": "by row" if by_row else model.threshold,
        "on_suspect_input": model.review.on_suspect_input,
    }
    helper.set_model_props(built, {key: json.dumps(fact) for key, fact in facts.items()})
    onnx.checker.check_model(built)
    return built.SerializeToString()


def _type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(name: str, dtype: DTypeLike, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _type(dtype), ["rows", width])


class _Graph:
    """Methods add nodes and return the name of the result."""

    def __init__(self, input_names: Sequence[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._written: dict[Operation, str] = {}
        self._fixed: set[Operation] = set()  # the same for every row, and so of shape [width, 1]
        self._prefix = "_"
        while any(name.startswith(self._prefix) for name in input_names):
            self._prefix += "_"
        self._one_for_each_row = self.op("Gather", self.op("Shape", input_names[0]), self.constant([1, 0], np.int64))

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = np.float32) -> str:
        name = f"{self._prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def cast(self, values: str, dtype: DTypeLike) -> str:
        return self.op("Cast", values, to=_type(dtype))

    def read(self, name: str, column: Column) -> tuple[Any, Any]:
        tensor = self._codes(name, Spellings.of(column)) if column.categorical else self.op("Transpose", name)
        values: Any = record("input", [], np.float64, tensor)
        if column.categorical:
            return np.where(values < 0, np.nan, values), values < MISSING_CODE
        bad = np.abs(values) > np.finfo(np.float64).max
        if column.temporal:  # such as Unix times, or 20240131, that were not converted
            bad = (values < _DAYS[0]) | (values > _DAYS[1])
            bad |= (values > 190_000) & (values < 210_000) & (column.notation.format == "%Y%m")
        elif isinstance(column, NumberColumn):
            bad |= column.lacks_percent_sign(values)
        return values, bad

    def _codes(self, name: str, spellings: Spellings) -> str:
        """Each distinct text is matched once. A code that a float has rounded gets a number below `MISSING_CODE`."""
        distinct, places = (f"{self._prefix}{part}{len(self.nodes)}" for part in ("distinct", "places"))
        self.nodes.append(helper.make_node("Unique", [name], [distinct, f"{places}_first", places], sorted=0))
        codes = self.op("Mul", self._matches(distinct, ROUNDED_CODE), self.constant(MISSING_CODE - 1))
        forms: dict[str, list[str]] = {}
        for form, letter in spellings.folds.items():
            forms.setdefault(letter, []).append(form)
        loose = {_key_pattern(key, forms): code for key, code in spellings.loose.items()}
        tidy = {_spaced(map(_escaped, text)): code for text, code in spellings.tidy.items()}
        passes = [self._matched_codes(distinct, part) for patterns in (loose, tidy) for part in _parts(patterns)]
        exact = {"keys_strings": list(spellings.exact), "values_floats": list(map(float, spellings.exact.values()))}
        passes += [self.op("LabelEncoder", distinct, domain=_ML, default_float=0.0, **exact)] if spellings.exact else []
        for found in passes:
            codes = self.op("Where", self.op("Equal", found, self.constant(0)), codes, found)
        codes = self.op("Unsqueeze", self.op("Gather", codes, places), self.constant([0], np.int64))
        return self.cast(codes, np.float64)

    def _matches(self, texts: str, pattern: str) -> str:
        return self.cast(self.op("RegexFullMatch", texts, pattern=pattern), np.float32)

    def _matched_codes(self, texts: str, patterns: Mapping[str, int]) -> str:
        """The code of the pattern that each text matches, or 0. One expression tells each bit of its position."""
        bits = []
        for bit in range(len(patterns).bit_length()):
            union = "|".join(pattern for at, pattern in enumerate(patterns, 1) if at >> bit & 1)
            matches = self._matches(texts, f'{_space()}*(?:{union}|="(?:{union})"){_space()}*')
            bits.append(self.op("Mul", matches, self.constant(2**bit)))
        codes = np.zeros(2 ** len(bits))
        codes[1 : len(patterns) + 1] = list(patterns.values())
        return self.op("Gather", self.constant(codes), self.cast(self.op("Sum", *bits), np.int64))

    def tensor(self, values: Expression, every_row: bool = False) -> str:
        """With `every_row`, even what is the same for all rows is repeated for each."""
        starts, blocks, width = {}, [], 0
        operations = dict.fromkeys(operation for operation, _ in values.parts)
        for operation in operations:
            if operation not in self._written:
                self._written[operation] = self._write(operation)
        every_row = every_row or not self._fixed.issuperset(operations)
        for operation in operations:
            block = self._written[operation]
            blocks.append(
                self.op("Expand", block, self._one_for_each_row) if every_row and operation in self._fixed else block
            )
            starts[operation], width = width, width + operation.width
        joined = self.op("Concat", *blocks, axis=0) if len(blocks) > 1 else blocks[0]
        places = [starts[operation] + at for operation, at in values.parts]
        return joined if places == list(range(width)) else self.op("Gather", joined, self.constant(places, np.int64))

    def _write(self, operation: Operation) -> str:
        name, parameter = operation.name, operation.parameter
        if name == "input":
            return str(parameter)
        if name in ("route", "network", "trees"):
            (inputs,) = operation.operands
            by_row = self.op("Transpose", self.tensor(expression(inputs, np.float32), every_row=True))
            writers: dict[str, Any] = {"route": self._route, "network": self._network, "trees": self._trees}
            results = writers[name](by_row, parameter)
            return self.op("Transpose", self.cast(results, operation.dtype))
        operands = [self.tensor(operand) for operand in operation.operands]
        if all(source in self._fixed for operand in operation.operands for source, _ in operand.parts):
            self._fixed.add(operation)
        if name == "constant":
            return self.constant(parameter[:, None], None)
        if name == "cast":
            return self.cast(operands[0], operation.dtype)
        if name in ("minimum", "maximum"):  # runtimes differ on what Min and Max make of NaN
            first, second = operands
            return self.op("Where", self.op("Greater" if name == "minimum" else "Less", first, second), second, first)
        if name == "look_up":
            starts = self.constant(np.arange(len(parameter))[:, None] * parameter.shape[1], np.int64)
            return self.op("Gather", self.constant(parameter.ravel(), None), self.op("Add", operands[0], starts))
        if name == "match":
            entries = {"keys_int64s": parameter[0].tolist(), "values_floats": parameter[1].tolist()}
            return self.op("LabelEncoder", operands[0], domain=_ML, default_float=0.0, **entries)
        if name == "count_passed":
            passed = self.op("GreaterOrEqual", operands[0], self.constant(parameter.T[:, :, None], None))
            counts = self.op("ReduceSum", self.cast(passed, np.float32), self.constant([0], np.int64), keepdims=0)
            return self.cast(counts, np.int64)
        return self.op(_OPERATORS[name], *operands)

    def _route(self, right: str, tree: Tree) -> str:
        """Every split is answered. A row's leaf is the one whose path agrees with all of the answers on it."""
        inner = np.flatnonzero(~tree.is_leaf).tolist()
        turns = np.zeros((len(tree.splits), len(inner)))  # on the way to each node: 1 for right, -1 for left
        for at, node in enumerate(inner):
            turns[tree.children[node]] = turns[node]
            turns[tree.children[node], at] = -1, 1
        agreed = self.op("MatMul", right, self.constant(turns[tree.is_leaf].T))
        return self.op("ArgMin", self.op("Sub", self.constant((turns[tree.is_leaf] > 0).sum(1)), agreed), axis=1)

    def _network(self, inputs: str, network: Network) -> str:
        sums = self.op("Gemm", inputs, *map(self.constant, network.layers[0]))
        for layer in network.layers[1:]:
            relu = network.activation == "relu"
            active = self.op("Relu", sums) if relu else self.op("Mul", sums, self.op("Sigmoid", sums))
            sums = self.op("Gemm", active, *map(self.constant, layer))
        return sums

    def _trees(self, inputs: str, head: BoostedHead) -> str:
        nodes, leaves = [], []
        for number, tree in enumerate(np.ndindex(head.values.shape[:2])):
            inner = int((head.feature[tree] != NO_NODE).sum())
            children = np.where(head.children[tree] < 0, inner + ~head.children[tree].astype(int), head.children[tree])
            tests = (
                head.feature[tree].tolist(),
                head.threshold[tree].tolist(),
                head.default_left[tree].astype(int).tolist(),
            )
            for node in range(inner):
                nodes.append((number, node, "BRANCH_LEQ", *(part[node] for part in tests), *children[node].tolist()))
            for leaf in range(inner + 1):
                nodes.append((number, inner + leaf, "LEAF", 0, 0.0, 0, 0, 0))
                leaves.append((number, inner + leaf, tree[0], float(head.values[tree][leaf])))
        keys = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
        attributes = {
            f"{prefix}_{key}": values
            for prefix, names, table in (("nodes", keys, nodes), ("target", "treeids nodeids ids weights", leaves))
            for key, values in zip(names.split(), zip(*table, strict=True), strict=True)
        }
        return self.op("TreeEnsembleRegressor", inputs, domain=_ML, n_targets=len(head.values), **attributes)


def _escaped(text: str) -> str:
    return "".join(
        each if each == " " or (each.isascii() and each.isalnum()) else rf"\x{{{ord(each):x}}}" for each in text
    )


@cache
def _space() -> str:
    return f"[{_escaped(spaces())}]"


def _spaced(patterns: Iterable[str]) -> str:
    return "".join(f"{_space()}+" if pattern == " " else pattern for pattern in patterns)


def _key_pattern(key: str, forms: Mapping[str, list[str]]) -> str:
    """For the texts whose `loose_keys` is this one. forms: by letter, its other forms outside ASCII."""

    def letter(own: str) -> str:
        others = [own.upper()] if own.isascii() else [decomposed(form) for form in (own, *forms.get(own, ()))]
        each = dict.fromkeys(map(_escaped, [own, *forms.get(own, ()), *others]))
        return f"(?:{'|'.join(each)})" if len(each) > 1 and own != " " else _escaped(own)

    if not (number := re.fullmatch(r"(-?)([0-9]+)(?:\.([0-9]+))?", key)):
        return _spaced(map(letter, key))
    sign, whole, fraction = letter("-") * len(number[1]), number[2], number[3]
    if fraction:
        return f"{sign}0*{whole}[.,]{fraction}0*"
    return rf"{sign}(?:0*{whole}(?:[.,]00?)?|{whole}\.0+)" if str(int(whole)) == whole else rf"{sign}{whole}\.000+"


def _parts(patterns: Mapping[str, int]) -> list[dict[str, int]]:
    parts: dict[int, dict[str, int]] = {}
    for (pattern, code), end in zip(patterns.items(), np.cumsum(list(map(len, patterns))).tolist(), strict=True):
        parts.setdefault(end // _PATTERN_LENGTH, {})[pattern] = code
    return list(parts.values())
