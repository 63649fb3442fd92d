"""Whether a table has several rows for each customer, patient or other entity, and which columns say whose a row is.

A shop or a region also has many rows, but it will be there again when the model is used. So a column counts as an id
only by its name, or because the rows that share its value also share much of the rest.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.tables.ingest.glance import Glance, group_sizes
from diwift_dist.tables.ingest.grouping import Grouping, Hashes
from diwift_dist.tables.ingest.splits import ENTITY_NAME, ID_NAME, Roles, words_of
from diwift_dist.tables.kinds import NumberColumn
from diwift_dist.tables.kinds.inference import kind_of
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import Values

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
