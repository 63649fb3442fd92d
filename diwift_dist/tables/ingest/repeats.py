"""What a sample of a table shows before it is split: copies of rows, and several rows for each customer or patient.

A copy, as a join or oversampling leaves it, is no new evidence. So one row of each is kept, with the weight of one
row. That also undoes oversampling, which would otherwise raise every probability of the oversampled class.

A shop or a region also has many rows, but it will be there again when the model is used. So a column counts as an id
only by its name, or because the rows that share its value also share much of the rest.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.executor import Executor
from diwift_dist.tables.ingest.parts import Part
from diwift_dist.tables.ingest.splits import ENTITY_NAME, ID_NAME, TRAIN, UNUSED, Roles, Splits, may_split, words_of
from diwift_dist.tables.ingest.splitter import Grouping, Hashes, row_hashes, splits_of
from diwift_dist.tables.ingest.targets import ClassTarget, Target
from diwift_dist.tables.kinds import KINDS, NumberColumn
from diwift_dist.tables.kinds.inference import kind_of
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import Values
from diwift_dist.tables.text import as_array, stack

_ROWS = 50_000
_COLUMNS = 120
_PARTS = 32


@dataclass(frozen=True)
class Glance:
    """Rows that are free to train, in the table's order.

    columns: the features, or an even choice of them in a wide table, and the dropped columns that may split the rows.
    labels: the target's cells. ids, sources: each row's place in the table, and its file.
    share: what part of the table's rows these are.
    """

    columns: dict[str, pa.Array]
    labels: pa.Array
    ids: NDArray[np.int64]
    sources: NDArray[np.int64]
    share: float

    @classmethod
    def of(cls, roles: Roles, parts: Sequence[Part], executor: Executor) -> "Glance":
        """It takes no seed, so that every run on one table chooses the same kind of split."""
        free = [part for part in parts if part.split == TRAIN]
        chosen = free[:: -(-len(free) // _PARTS)]
        some = roles.features[:: max(1, -(-len(roles.features) // _COLUMNS))]
        telling = [name for name in roles.features if may_split(name)][:_COLUMNS]
        names = list(dict.fromkeys([*some, *telling, *roles.dropped_keys]))
        looked_at = sum(part.rows for part in chosen)
        share = min(1.0, _ROWS / max(looked_at, 1))
        tables, ids = zip(*executor.map(partial(_some_rows, roles, names, share), chosen), strict=True)
        everywhere = set.intersection(*(set(table.column_names) for table in tables))
        columns = {name: stack([table[name] for table in tables]) for name in names if name in everywhere}
        return cls(
            {name: array for name, array in columns.items() if not pa.types.is_nested(array.type)},
            stack([table[roles.data.target] for table in tables]),
            np.concatenate(ids),
            np.repeat([part.source for part in chosen], list(map(len, ids))),
            share * looked_at / max(sum(part.rows for part in free), 1),
        )

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def codes(self) -> dict[str, NDArray[np.int64]]:
        """By column, a number from zero for each different cell."""
        return {name: codes_of(array) for name, array in self.columns.items()}

    def keys(self, names: Sequence[str]) -> Hashes:
        """Equal where rows agree in these columns. The key of some columns is the sum of each one's."""
        keys = np.zeros(len(self), np.uint64)
        for name in names:
            keys += self._hashes[name]
        return keys

    @cached_property
    def _hashes(self) -> dict[str, Hashes]:
        return {name: pd.util.hash_array(codes + (at << 32)) for at, (name, codes) in enumerate(self.codes.items())}


def _some_rows(roles: Roles, names: list[str], share: float, part: Part) -> tuple[pa.Table, NDArray[np.int64]]:
    block = part.stored.read()
    drawn = np.random.default_rng(part.index).random(part.rows) < share
    rows = np.flatnonzero(drawn & (splits_of(block, part, roles.data) == TRAIN))
    present = set(block.table.column_names)
    table = block.table.select([name for name in (*names, roles.data.target) if name in present])
    return table.take(rows), part.ids[rows]


def codes_of(values: pa.Array) -> NDArray[np.int64]:
    array = as_array(values)
    if pa.types.is_null(array.type):
        return np.zeros(len(array), np.int64)
    return array.dictionary_encode(null_encoding="encode").indices.to_numpy().astype(np.int64)


def group_sizes(keys: NDArray) -> NDArray[np.int64]:
    """[rows]. How many rows have each row's key."""
    index = pd.factorize(keys)[0]
    return np.bincount(index)[index]


MOST_ROWS_FOLDED = 5_000_000  # the driver holds a hash of each

_COPIED_SHARE = 0.25  # of a class's different rows. Fewer repeats are taken to recur among new rows too
_NOTABLE_SHARE = 0.01
_FEWEST_REPEATED = 8
_FEWEST_DIFFERENT = 20
_COLUMNS_VARIED = 8
_USUAL_COPIES = 4  # times the mean. A row with more was common before it was copied


def compared_columns(roles: Roles, glance: Glance) -> list[str]:
    """The features in which a copy equals its original, which are all but the row ids."""
    may_be_ids = set(roles.features) - {*roles.data.text} if roles.find_ids else set()
    return [name for name in roles.features if not (name in may_be_ids and _is_row_id(name, glance))]


def _is_row_id(name: str, glance: Glance) -> bool:
    if name not in glance.columns or glance.codes[name].max(initial=0) + 1 < len(glance):
        return False
    kind = kind_of(glance.columns[name])
    if kind != "number" or ID_NAME.search(name):
        return kind != "date"
    values = KINDS[kind].parse(glance.columns[name], Notation())[0]
    return bool((values == np.trunc(values)).all() and np.ptp(values) < 2 * len(glance) / glance.share)


def has_copies(glance: Glance, names: Sequence[str], by_class: bool) -> bool:
    """Whether far more rows repeat than chance explains, in the table or in one class.

    Chance is judged by near misses. Where rows are equal by chance, many more differ in just one column; a row's near
    misses, times the odds of its own value in that column, is the number of equals that it may expect.
    """
    names = [name for name in names if name in glance.columns]
    keys = glance.keys(names)
    different, sizes = ~pd.Series(keys).duplicated().to_numpy(), group_sizes(keys)
    if different.sum() < _FEWEST_DIFFERENT or (different & (sizes > 1)).sum() < _FEWEST_REPEATED:
        return False
    shares = {name: group_sizes(glance.codes[name]) / len(glance) for name in names}
    chances = []
    for name in sorted(names, key=lambda name: shares[name].mean())[:_COLUMNS_VARIED]:
        near_misses = group_sizes(keys - glance.keys([name])) - sizes
        others = shares[name] - sizes / len(glance)  # a row's own copies do not make its value common
        chances.append(-np.expm1(-near_misses * others / np.maximum(1 - shares[name], 1e-9)))
    if len(names) == 1 or sum(share.mean() < 0.9 for share in shares.values()) < 2:
        return False  # one column's values cannot show what chance is
    labels = codes_of(glance.labels) if by_class else np.zeros(len(glance), np.int64)
    for label in np.unique(labels):
        rows = different & (labels == label)
        repeated, chance = (sizes[rows] > 1).sum(), max(each[rows].sum() for each in chances)
        if repeated >= max(2 * chance + _FEWEST_REPEATED, _NOTABLE_SHARE * glance.share * rows.sum()):
            return True
    return False


def fold_copies(
    roles: Roles, target: Target, names: Sequence[str], parts: Sequence[Part], executor: Executor
) -> list[Part] | None:
    """The parts with their copies marked; None where too few rows have any."""
    if sum(part.rows for part in parts) > MOST_ROWS_FOLDED:
        return None
    found = executor.map(partial(_hashed, roles, target, names), parts)
    hashes, classes, splits = (np.concatenate(arrays) for arrays in zip(*found, strict=True))
    used = np.flatnonzero(splits != UNUSED)
    if (splits[used] != TRAIN).any():  # any copy may be the one that stays, so that given splits keep their shares
        used = np.random.default_rng(0).permutation(used)
    rows = pd.DataFrame({"hash": hashes[used], "class": classes[used], "trains": splits[used] == TRAIN})
    of_row = rows.groupby("hash", sort=False)
    rows["turn"], rows["copies"], rows["training"] = (
        of_row.cumcount(),
        of_row["hash"].transform("size"),
        of_row["trains"].transform("sum"),
    )
    different = rows[rows["turn"] == 0]
    repeated = (different["training"] > 1)[different["training"] > 0].groupby(different["class"]).agg(["mean", "sum"])
    if not ((repeated["mean"] >= _COPIED_SHARE) & (repeated["sum"] >= _FEWEST_REPEATED)).any():
        return None
    means = different.groupby("class")["copies"].agg(lambda copies: copies.clip(upper=copies.quantile(0.95)).mean())
    originals = rows["copies"] / rows["class"].map(means)
    is_copy = np.zeros(len(hashes), bool)
    is_copy[used] = rows["turn"] >= originals.round().where(originals > _USUAL_COPIES, 1)
    marks = np.split(is_copy, np.cumsum([part.rows for part in parts])[:-1])
    return [replace(part, copies=copies) for part, copies in zip(parts, marks, strict=True)]


def _hashed(roles: Roles, target: Target, names: Sequence[str], part: Part) -> tuple[Hashes, NDArray[np.int8], Splits]:
    """Each row's hash, class and given split. Rows that differ in target, weight, time or group are not copies."""
    data, block = roles.data, part.stored.read()
    splits = splits_of(block, part, data)
    values = target.values(block, part.source, splits != UNUSED)
    present = set(block.table.column_names)
    also = (data.weight_column, data.time_column, data.group_column)
    hashes = row_hashes(block.table, [*names, *(name for name in also if name and name in present)])
    classes = values if isinstance(target, ClassTarget) else np.zeros(part.rows)
    return hashes + pd.util.hash_array(values), classes.astype(np.int8), splits


_LASTING = re.compile(
    r"\b(product|prod|item|sku|article|shop|store|branch|outlet|merchant|vendor|supplier|dealer|agent|agency|broker"
    r"|region|state|county|city|town|country|district|area|zone|tract|zip|zipcode|postcode|postal|plz|site|location"
    r"|hospital|clinic|provider|doctor|school|brand|make|model|category|type|class|dept|department|title|role|job"
    r"|division|team|manager|mgr|occupation|industry|diagnosis|diag|icd|drug"
    r"|campaign|channel|plan|route|airport|station|mcc)s?(id)?\b"
)
_OWN_DATE = re.compile(r"birth|born|dob|open|join|sign|since|start|regist|creat|first|hire|admi|origina")
_FEWEST_ENTITIES = 25
_MOST_ROWS_EACH = 60  # on average, unless the column's name says that it is an entity's id
_NAMED_REPEATS = 0.05  # the share of rows that have another of their entity
_UNNAMED_REPEATS = 0.5
_CONSTANT = 0.97  # the agreement, beyond chance, of a column that is constant within an entity
_RELATED = 0.15  # and of one that may prove so
_TOLD_APART = 0.4  # the share of entities that their constant columns must tell apart without the id
_SEEDS = 8
_FEWEST_PAIRS = 40


@dataclass(frozen=True)
class Entities:
    grouping: Grouping
    id_column: str | None  # None where they are known by several columns that stay the same

    @property
    def described(self) -> str:
        if self.id_column:
            return f"the rows of each {self.id_column!r}"
        *others, last = (repr(name) for name in self.grouping.columns[:4])
        more = len(self.grouping.columns) - 4
        listed = f"{', '.join([*others, last])} and {more} more" if more > 0 else f"{', '.join(others)} and {last}"
        return f"rows that agree in {listed}"


def find_entities(roles: Roles, glance: Glance) -> Entities | None:
    return _named(roles, glance) or _recognised(roles, glance)


def without_placeholders(glance: Glance, columns: tuple[str, ...], share: float) -> Grouping:
    """A placeholder, such as 0 for a guest or a row of blanks, has over `share` of the rows and dwarfs other groups."""
    keys, _ = Grouping(columns).shared_keys(pa.table({name: glance.columns[name] for name in columns}))
    values, counts = np.unique(keys, return_counts=True)
    return Grouping(columns, tuple(values[counts > max(share * len(keys), 10 * np.median(counts))].tolist()))


def _named(roles: Roles, glance: Glance) -> Entities | None:
    """Of several ids, such as of accounts and of their holders, the one with the largest groups."""
    found = []
    for name, array in glance.columns.items():
        words = words_of(name)
        dropped = name in roles.dropped_keys and ID_NAME.search(name) and not _LASTING.search(words)
        if not (ENTITY_NAME.search(words) or dropped) or not _holds_ids(array):
            continue
        grouping = without_placeholders(glance, (name,), 0.1)
        keys, alone = grouping.shared_keys(pa.table({name: array}))
        entities = len(np.unique(keys[~alone]))
        if entities >= _FEWEST_ENTITIES and _repeating(keys[~alone], glance) >= _NAMED_REPEATS:
            found.append((entities + int(alone.sum()), name, grouping))
    if not found:
        return None
    _, name, grouping = min(found, key=lambda each: each[0])
    return Entities(grouping, name)


def _holds_ids(array: pa.Array) -> bool:
    kind = kind_of(array)
    return kind == "category" or (kind == "number" and not (np.nan_to_num(_numbers(array)) % 1).any())


def _numbers(array: pa.Array) -> Values:
    values = NumberColumn.parse(array, Notation())[0]
    return np.where(np.isfinite(values), values, np.nan)


def _repeating(keys: Hashes, glance: Glance) -> float:
    """The share of rows that have another of their key, allowing for the rows that the glance left out."""
    repeated = int((group_sizes(keys) > 1).sum())
    return repeated / (len(glance) * glance.share) if repeated >= 10 else 0.0


def _recognised(roles: Roles, glance: Glance) -> Entities | None:
    """By columns that agree together far more often than they would if each row were of another entity."""
    chance = {name: _pairs(codes) / (len(glance) * (len(glance) - 1)) for name, codes in glance.codes.items()}
    names = sorted((name for name in chance if 0 < chance[name] < 0.9), key=chance.__getitem__)
    seeds = [name for name in names if _repeating(glance.keys([name]), glance) >= _UNNAMED_REPEATS][:_SEEDS]
    found = {tuple(_constant_with(seed, names, chance, glance)) for seed in seeds}
    # The widest groups first, since a column that varies within an entity, such as the day, also agrees in part.
    for constant in sorted(filter(None, found), key=lambda constant: (len(np.unique(glance.keys(constant))), constant)):
        if entities := _as_entities(roles, constant, glance):
            return entities
    return None


def _as_entities(roles: Roles, constant: tuple[str, ...], glance: Glance) -> Entities | None:
    if sum(not _LASTING.search(words_of(name)) for name in constant) < 2 or not _are_entities(constant, glance):
        return None
    groups = len(np.unique(glance.keys(constant)))
    sufficient = [name for name in constant if glance.codes[name].max() + 1 >= 0.98 * groups]
    if any(_is_shared(name, glance) for name in sufficient):
        return None  # a product with its price and weight, or a day with its weather
    if not (ids := [name for name in sufficient if roles.find_ids and _looks_like_an_id(name, glance)]):
        return Entities(without_placeholders(glance, constant, 0.02), None)
    if len(np.unique(glance.keys([name for name in constant if name not in ids]))) < _TOLD_APART * groups:
        return None  # a code, with the wider classes that it falls in
    return Entities(without_placeholders(glance, (ids[0],), 0.1), ids[0])


def _is_shared(name: str, glance: Glance) -> bool:
    """Whether a column's values are things that many entities have in common."""
    words = words_of(name)
    return bool(_LASTING.search(words)) or (kind_of(glance.columns[name]) == "date" and not _OWN_DATE.search(words))


def _pairs(keys: NDArray) -> int:
    """The ordered pairs of rows with one key."""
    return int((group_sizes(keys) - 1).sum())


def _constant_with(seed: str, names: list[str], chance: dict[str, float], glance: Glance) -> list[str]:
    """The columns that are constant among rows that share the seed, once up to three more have parted its entities."""
    key = [seed]
    while True:
        index = pd.factorize(glance.keys(key))[0]
        order = np.argsort(index, kind="stable")
        neighbours = index[order[1:]] == index[order[:-1]]
        if neighbours.sum() < _FEWEST_PAIRS:
            return []
        # Each row is paired with a random one of its group, since the next row may resemble it for other reasons.
        order = order[np.lexsort((np.random.default_rng(0).random(len(index)), index[order]))]
        first, second = order[1:][neighbours], order[:-1][neighbours]
        agreement = {
            name: (np.mean(glance.codes[name][first] == glance.codes[name][second]) - chance[name]) / (1 - chance[name])
            for name in names
            if name not in key
        }
        constant = [name for name in agreement if agreement[name] >= _CONSTANT]
        related = [name for name in agreement if _RELATED <= agreement[name] < _CONSTANT]
        # Constant columns confirm the key if they would hardly all agree by chance.
        if constant and np.prod([chance[name] for name in constant]) < 0.05 and len(key) + len(constant) >= 3:
            return sorted([*key, *constant], key=names.index)
        if not related or len(key) == 4:
            return []
        key.append(max(related, key=lambda name: agreement[name] * -np.log(chance[name])))


def _are_entities(constant: tuple[str, ...], glance: Glance) -> bool:
    """Many small groups, of columns that are not just one quantity written in several ways."""
    keys = glance.keys(constant)
    sizes, first = group_sizes(keys), ~pd.Series(keys).duplicated().to_numpy()
    rows_each = 1 + (np.median(sizes) - 1) / glance.share
    if first.sum() < _FEWEST_ENTITIES or rows_each > _MOST_ROWS_EACH or _repeating(keys, glance) < _UNNAMED_REPEATS:
        return False
    numbers = [name for name in constant if kind_of(glance.columns[name]) == "number"]
    ranks = pd.DataFrame({name: _numbers(glance.columns[name])[first] for name in numbers}).corr("spearman").abs()
    restated = int((np.tril(ranks.to_numpy(), -1) > 0.9).any(axis=1).sum()) if numbers else 0
    return len(constant) - restated >= 3


def _looks_like_an_id(name: str, glance: Glance) -> bool:
    """Text, or whole numbers that are named as ids or leave few gaps."""
    array = glance.columns[name]
    if not _holds_ids(array):
        return False
    if kind_of(array) == "category" or ID_NAME.search(name):
        return True
    values = _numbers(array)
    return bool(np.nanmax(values) - np.nanmin(values) < 1.5 * (glance.codes[name].max() + 1) / glance.share)
