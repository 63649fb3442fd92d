"""A model's whole work on a row as expressions, from its values to its prediction. Each back end writes these."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from diwift_dist.costs.payoff import ErrorCost
from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.boosted import BoostedHead, tree_inputs
from diwift_dist.model.expressions import Expression, across, count_passed, expression, look_up, record
from diwift_dist.model.head import Head
from diwift_dist.model.pairs import PairedHead, widened
from diwift_dist.model.predictors import Blend, CompleteRowHead, NetworkHead
from diwift_dist.model.tree import CellSplit, LevelSplit, ScorecardSplit, Split, ThresholdSplit, Tree
from diwift_dist.predict.suspect_input import SoundCells
from diwift_dist.tables.encoder import Column
from diwift_dist.tables.kinds import CategoryColumn
from diwift_dist.tables.kinds.category import loose_keys
from diwift_dist.tables.kinds.column import LARGEST_CELL
from diwift_dist.tables.kinds.number import LEAST_EXPOSURE
from diwift_dist.tables.kinds.ordered import OrderedColumn
from diwift_dist.tables.rows import Masks
from diwift_dist.tables.text import distinct, folded

Reader = Callable[[str, Column], tuple[Expression, Expression]]
"""A back end's reading of the column of some name: its values as doubles, and where it cannot read them.

A value is a number, a date's days since 1970 or a category's code, and NaN if it is missing.
"""


class UnknownPart(InputError):
    def __init__(self, part: object) -> None:
        super().__init__(f"This model has a part that cannot be exported: {part}")


def routing_tree(model: Model) -> Tree:
    if model.objective == "paper":
        raise InputError('A model with objective="paper" selects with a network, and cannot be exported')
    if not isinstance(model.selector, Tree):
        raise InputError('A model with a network as its selector cannot be exported; train with selection.body="tree"')
    return model.selector


def as_scorecard(split: Split) -> ScorecardSplit:
    """A split on one cell is a scorecard with one condition."""
    if isinstance(split, ThresholdSplit | LevelSplit):
        return ScorecardSplit((split,), (1,), 0)
    if isinstance(split, ScorecardSplit):
        return split
    raise UnknownPart(type(split).__name__)


def answers_by_code(condition: CellSplit, column: Column) -> Masks:
    """Whether each of a category's codes, from 0, goes right; and last, whether a missing cell does."""
    codes = np.r_[np.arange(len(column.levels) + 1), np.nan].astype(np.float32)
    return condition.goes_right(np.broadcast_to(codes[:, None], (len(codes), condition.column + 1)))


def tamed(values: Any, least: float, most: float) -> Any:
    """Zero below the least size and held within the most, because PostgreSQL fails on underflow and overflow."""
    size = np.abs(values)
    return np.where(size < least, 0.0, np.where(size > most, np.where(values < 0, -most, most), values))


@dataclass
class Program:
    """Its properties are expressions. Those for each column are as wide as the encoder, and the others have width 1.

    names: the encoder's columns as the user spells them. predicts: false to read only the columns that route.
    """

    model: Model
    names: Sequence[str]
    reader: Reader
    predicts: bool = True
    _codes: dict[int, Expression] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.tree = routing_tree(self.model)
        self.read = self.tree.needed if self.predicts else self.tree.routing
        nothing = expression(np.nan, np.float32), expression(False, bool)
        columns = zip(self.names, self.model.encoder.columns, self.read, strict=True)
        pairs = [self._cell(name, column) if read else nothing for name, column, read in columns]
        self.cells: Any = np.concatenate([cell for cell, _ in pairs])
        self._unreadable: Any = np.concatenate([bad for _, bad in pairs])

    def _cell(self, name: str, column: Column) -> tuple[Any, Any]:
        if column.kind not in ("number", "date", "category", "exposure"):
            raise InputError(f"This model reads {name!r} as {column.kind}, which cannot be exported")
        values: Any
        bad: Any
        values, bad = self.reader(name, column)
        if not isinstance(column, OrderedColumn):
            return values.astype(np.float32), bad
        least = column.scale * 2.0**-150  # what float32 rounds to zero
        cells = column.standardised(tamed(values, least, min(abs(column.center) + column.scale * 1e100, 1e307)))
        cells, bad = column.with_special_values(cells, bad, values)
        if len(column.missing_values):
            gap = np.isin(values, column.missing_values)
            cells, bad = np.where(gap, np.nan, cells), bad & ~gap
        if column.exposure:
            bad = bad | np.isnan(cells) | (cells <= LEAST_EXPOSURE) | (cells >= LARGEST_CELL)
        return cells.astype(np.float32), bad

    @cached_property
    def route(self) -> Any:
        """The leaves are numbered from 0, in the order of the nodes."""
        answers = [self._goes_right(split) for split in self.tree.splits if split is not None]
        if not answers:
            return expression(0, np.int64)
        return record("route", [np.concatenate(answers)], np.int64, self.tree, width=1)  # type: ignore[list-item]

    def _goes_right(self, split: Split) -> Any:
        card = as_scorecard(split)
        answers = np.concatenate([self._holds(condition) for condition in card.conditions])
        if not isinstance(split, ScorecardSplit):
            return answers
        return across(np.add, np.where(answers, np.array(card.points, float), 0.0)) > card.threshold  # type: ignore[arg-type]

    def _holds(self, condition: CellSplit) -> Any:
        at, column = condition.column, self.model.encoder.columns[condition.column]
        if not column.categorical:
            return condition.goes_right(self.cells)
        if at not in self._codes:
            code: Any = np.where(np.isnan(self.cells[at]), len(column.levels) + 1, self.cells[at])
            self._codes[at] = code.astype(np.int64)
        return look_up(answers_by_code(condition, column)[None], self._codes[at])

    @cached_property
    def masks(self) -> Any:
        return look_up(self.tree.reads[self.tree.is_leaf].T, self.route)

    @cached_property
    def lost(self) -> Any:
        """Whether a cell that could not be read leaves the row's route unknown."""
        return self._any_read(self._unreadable, self.tree.routing)

    @cached_property
    def unreadable(self) -> Any:
        """Whether one of the cells in the row's mask could not be read."""
        return self._any_read(self._unreadable, self.read)

    @cached_property
    def stopped(self) -> Any:
        """Whether the row lacks its stake, or the policy for suspect input refers or refuses it."""
        review, stopped = self.model.review, expression(False, bool)
        for stake in self.model.payoff.stakes if self.model.payoff else ():
            stopped = stopped | np.isnan(self.cells[stake.at]) | (self.cells[stake.at] < stake.zero)
        if review.on_suspect_input == "flag":
            return stopped
        suspect = []
        for at, column in enumerate(self.model.encoder.columns):
            sound, cell = SoundCells.of(self.model, at), self.cells[at]
            counts = ("unseen" if column.categorical else "out_of_range") in review.suspect_kinds
            outside = (np.arange(len(sound.edges) + 1) % 2 == 0) & counts
            far = look_up(outside[None], count_passed(cell, np.array(sound.edges).reshape(-1, 1, 1)))
            suspect.append(
                np.where(np.isnan(cell), "missing" in review.suspect_kinds and not sound.may_be_missing, far)
            )
        return stopped | self._any_read(np.concatenate(suspect), self.read)

    def _any_read(self, marks: Any, columns: Masks) -> Any:
        return across(np.bitwise_or, marks[columns] & self.masks[columns]) if columns.any() else expression(False, bool)

    @cached_property
    def predictions(self) -> Any:
        """Each class's probability, or the number in the target's units."""
        if (scale := self.model.encoder.target_scale) is None:
            return self._odds / across(np.add, self._odds)
        encoder = self.model.encoder
        labels = self._head(self.model.predictor) * encoder.loss.link.unit
        for function in encoder.loss.link.inverse:
            labels = getattr(np, function)(labels)
        if encoder.exposure is not None:
            labels = labels * self.cells[encoder.exposure].astype(np.float64)
        return scale.floored(labels * scale.scale + scale.center)

    @cached_property
    def threshold(self) -> Any:
        """Of the second class's probability: a number, an expression where it follows the stake, or None."""
        if self.model.payoff is None or self.model.threshold is not None:
            return self.model.threshold

        def cost(error: ErrorCost) -> Any:
            if (stake := error.stake) is None:
                return expression(error.factor, np.float64)
            above_zero = self.cells[stake.at].astype(np.float64) - float(stake.zero)
            return np.where(above_zero > 0, above_zero * (stake.column.scale * error.factor), 0.0)

        first, second = map(cost, self.model.payoff.by_class)
        at_stake = first + second > 0
        return np.where(at_stake, first, 1.0) / np.where(at_stake, first + second, 2.0)

    @cached_property
    def chosen(self) -> Any:
        """For each class, a test. The first that holds gives the decision."""
        if self.threshold is None:
            return self._odds == 1
        second = self.predictions[1] >= self.threshold
        return np.concatenate([~second, second])

    @cached_property
    def _odds(self) -> Any:
        """Of each class against the likeliest."""
        raw = self._head(self.model.predictor)
        logits: Any = np.concatenate([0.0, raw]) if raw.width == 1 else raw
        return np.exp(logits - across(np.maximum, logits))

    def _head(self, head: Head) -> Any:
        """The raw outputs, as doubles."""
        outputs = self.model.task.n_outputs
        if isinstance(head, Blend):
            return _weighted_sum(head.weights, [self._head(part) for part in head.heads]) + head.intercept
        if isinstance(head, CompleteRowHead):
            whole = np.logical_and.reduce(self.tree.reads[self.tree.is_leaf] | ~head.columns, 1)
            return np.where(look_up(whole[None], self.route), self._head(head.complete), self._head(head.partial))
        shown = self.cells, self.masks
        if isinstance(head, PairedHead):
            shown = widened(head.pairs, *shown)
            head = head.trees
        if isinstance(head, BoostedHead):
            inputs: Any = tree_inputs(head.features, *shown)
            return record("trees", [inputs], np.float64, head, outputs)
        if not isinstance(head, NetworkHead):
            raise UnknownPart(type(head).__name__)
        kept = self.read[head.features.column]
        if not kept.any():
            return np.concatenate(
                [expression(one, np.float64) for one in head.from_inputs(np.zeros((1, len(kept)), np.float32))[0]]
            )
        inputs, results = head.features.subset(kept)(self.cells, self.masks), []
        for network in head.networks:
            (matrix, bias), *later = network.flushed_layers
            trimmed = type(network)(((matrix[kept], bias), *later), network.activation)
            results.append(record("network", [inputs], np.float64, trimmed, outputs))
        return _weighted_sum(head.weights, results)


def _weighted_sum(weights: Any, parts: Sequence[Any]) -> Any:
    first, *others = (part * weight for part, weight in zip(parts, weights, strict=True))
    return sum(others, first)


MISSING_CODE = -1
_SURROGATES, _LAST_WITH_A_CASE_OR_PARTS = range(0xD800, 0xE000), 0x2FA1D


@dataclass(frozen=True)
class Spellings:
    """A category's codes by text. Try `exact` on the text, then `tidy` on it with tidy spaces, then `loose` on its key.

    folds: each character outside ASCII that a key has in another form, such as a capital, and that form.
    """

    exact: dict[str, int]
    tidy: dict[str, int]
    loose: dict[str, int]
    folds: dict[str, str]

    @classmethod
    def of(cls, column: Column) -> "Spellings":
        assert isinstance(column, CategoryColumn)
        exact = {text: _whole(code) for text, code in column.index.exact.items() if text is not None}
        loose = {key: _whole(code) for key, code in column.index.loose.items() if code and _is_tidy(key)}
        keys = loose_keys(pa.array(list(exact), pa.string()))
        pairs = zip(exact.items(), keys, strict=True)
        tidy = {text: code for (text, code), key in pairs if loose.get(key) != code and _is_tidy(text)}
        letters = set("".join(loose))
        return cls(exact, tidy, loose, {form: key for form, key in _folds().items() if letters.issuperset(key)})

    @property
    def accents(self) -> list[str]:
        """The characters that can join the one before them to make a letter of some key."""
        return sorted({part for letter in set("".join(self.loose)) for part in decomposed(letter)[1:]})


def decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)


@cache
def spaces() -> str:
    """Every character that counts as a space."""
    candidates = [chr(point) for point in range(1, 0x10000) if unicodedata.category(chr(point))[0] == "Z" or point < 33]
    candidates += ["\u200b", "\ufeff"]
    text, index = distinct(pa.array(candidates), [""])
    return "".join(space for space, at in zip(candidates, index, strict=True) if not text[at].is_valid)


@cache
def _folds() -> dict[str, str]:
    forms = [chr(point) for point in range(128, _LAST_WITH_A_CASE_OR_PARTS + 1) if point not in _SURROGATES]
    return {form: key for form, key in zip(forms, folded(pa.array(forms)).to_pylist(), strict=True) if form != key}


def _whole(code: float) -> int:
    return MISSING_CODE if np.isnan(code) else int(code)


def _is_tidy(text: str) -> bool:
    return "  " not in text and text == text.strip(" ")
