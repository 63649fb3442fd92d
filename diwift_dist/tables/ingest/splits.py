"""The part that each column of a table plays, and which rows train, validate and test."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.tables.log_columns import LOG_COLUMNS, log_columns
from diwift_dist.tables.schema.times import TIME_NAME
from diwift_dist.tables.text import distinct, keys_of
from diwift_dist.tasks.numeric_losses import LOSSES, NumericLoss, SquaredError

SPLITS = ("train", "valid", "test")
TRAIN, VALID, TEST = range(3)
UNUSED = -1
Splits = NDArray[np.int8]

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("valid", "val", "validation", "validate", "dev"), VALID),
    **dict.fromkeys(("test", "testing", "holdout"), TEST),
}
DROPPED = "it was dropped"
IS_TARGET = "it is the target"
KEEPS_TOGETHER = "it keeps related rows in one split"
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|row|rowid|no|nr|number|ref)\W*$|^id[\W_])|[a-z]I[dD]$")
_ENTITY = (
    "(customer|cust|client|patient|pat|member|user|account|acct|borrower|applicant|debtor|obligor|policy|policyholder"
    "|insured|claimant|subscriber|subject|participant|respondent|person|individual|household|family|student|employee"
    "|loan|contract|card|cardholder|device|company|firm|entity|kunde|kunden|cliente|paciente)"
)
_NUMBERED = "(id|uuid|guid|key|no|nr|nbr|num|number|ref|code|hash)"
ENTITY_NAME = re.compile(
    rf"\b{_ENTITY} ?{_NUMBERED}$|^id {_ENTITY}$|^(id|uuid|guid|mrn|ssn|usubjid|subjid|pid|uid|cid|email)$"
    r"|^(customer|client|patient|member|user|borrower|applicant|subject|participant|person|entity)( name)?$"
)
"""Of a name's `words_of`."""
_SPLITTING = {
    "split_column": "it says which split a row is in",
    "time_column": "it splits the rows by time",
    "group_column": KEEPS_TOGETHER,
    "id_column": "it identifies the rows",
}
_ROLES = {**_SPLITTING, "weight_column": "it weights the rows"}
_SETTINGS_OF_LOSSES = {
    "quantile": ["quantile"],
    "tweedie_power": ["tweedie"],
    "exposure_column": [name for name, loss in LOSSES.items() if loss.multiplicative],
}
_LISTS = {
    "drop": "--drop",
    "audit_columns": "--audit-column",
    "categorical": "--categorical",
    "numeric": "--numeric",
    "dates": "--date",
    "text": "--text",
}


def split_pattern(wanted: Sequence[int]) -> Splits:
    """The split of each of five rows in turn. A stratum of three rows reaches every wanted split."""
    return np.array(
        [TRAIN, VALID if VALID in wanted else TRAIN, TEST if TEST in wanted else TRAIN, TRAIN, TRAIN], np.int8
    )


def stratified_assign(strata: NDArray[np.int64], pattern: Splits, earlier: NDArray[np.int64], seed: int) -> Splits:
    """Each stratum's rows, shuffled, take the pattern's splits in turn.

    earlier: [strata]. The rows assigned before these, so that a table can be split part by part.
    """
    order = np.random.default_rng(seed).permutation(len(strata))
    splits = np.empty(len(strata), np.int8)
    for stratum in np.unique(strata):
        members = order[strata[order] == stratum]
        splits[members] = pattern[(earlier[stratum] + np.arange(len(members))) % len(pattern)]
    return splits


def by_hash(array: pa.Array, pattern: Splits, salt: str) -> Splits:
    """Each value's split depends on that value alone, whatever its type or case; UNUSED where it is missing.

    Saved models are judged on these splits, so the hash must never change.
    """
    text, index = distinct(array)
    splits = [
        UNUSED
        if key is None
        else pattern[int.from_bytes(hashlib.sha256((salt + key).encode()).digest()[:8]) % len(pattern)]
        for key in keys_of(text).to_pylist()
    ]
    return np.array(splits, np.int8)[index]


def by_name(array: pa.Array) -> Splits:
    """The splits that a column spells out; UNUSED for any other value."""
    text, index = distinct(array)
    return np.array([_SPLIT_NAMES.get(key, UNUSED) for key in keys_of(text).to_pylist()], np.int8)[index]


@dataclass(frozen=True)
class Roles:
    data: DataSettings  # with every column under its exact name
    features: list[str]
    set_aside: dict[str, str]  # the columns that no model is given, and why
    table: str  # what messages call the table
    about_target: str  # and its target
    header: tuple[str, ...] = ()  # the names given to a file without a header
    typed: bool = False  # whether the table tells text from numbers
    coded: tuple[str, ...] = ()  # the columns that the table itself types as categories
    find_ids: bool = True  # whether a column may be set aside for looking like a row id

    @property
    def splitting(self) -> list[str]:
        """The columns that decide a training row's split."""
        return [name for role in _SPLITTING if (name := getattr(self.data, role))]

    @property
    def deciding(self) -> list[str]:
        """The columns that decide whether a row is used, and in which split."""
        return [name for name in (self.data.target, self.data.weight_column, *self.splitting) if name]

    @property
    def dropped_keys(self) -> list[str]:
        """The dropped columns that are still read, since they may say whose a row is or when."""
        return [name for name, why in self.set_aside.items() if why == DROPPED and may_split(name)]

    def without(self, name: str, why: str) -> "Roles":
        if name not in self.features:
            return self
        features = [other for other in self.features if other != name]
        return replace(self, features=features, set_aside=self.set_aside | {name: why})


def words_of(name: str) -> str:
    """A column's name as words in lower case: "customer id" for CustomerID and for customer_id."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().lower()


def may_split(name: str) -> bool:
    """Whether a column is named as an id or a time."""
    return bool(ID_NAME.search(name) or ENTITY_NAME.search(words_of(name)) or TIME_NAME.search(name))


def named_columns(data: DataSettings) -> list[str]:
    """The columns that help to find a file's header."""
    named = (data.target, *(getattr(data, role) for role in _ROLES), *data.drop, *data.audit_columns)
    return [name for name in named if name]


def with_exact_names(data: DataSettings, find: Callable[[str, str], str]) -> DataSettings:
    """`find(name, flag)` gives the table's own name for a column."""
    update: dict[str, object] = {}
    for option in ("target", "segment_column", "exposure_column", *_ROLES):
        if (name := getattr(data, option)) is not None:
            update[option] = find(name, "--" + option.replace("_", "-"))
    for option, flag in _LISTS.items():
        update[option] = tuple(find(name, flag) for name in getattr(data, option))
    formats = {find(name, "--format"): pattern for name, pattern in data.formats.items()}
    missing = {name if name == "*" else find(name, "--missing"): codes for name, codes in data.missing.items()}
    special = {find(name, "--special-values"): codes for name, codes in data.special_values.items()}
    data = data.model_copy(update=update | {"formats": formats, "missing": missing, "special_values": special})
    if (exposure := data.exposure_column) and exposure not in data.numeric:
        data = data.model_copy(update={"numeric": (*data.numeric, exposure)})
    numeric = {*data.numeric, *special}
    if clash := sorted(
        {*data.text} & {*data.categorical, *numeric, *data.dates, *formats}
        | {*data.categorical} & {*numeric, *data.dates, *formats}
        | numeric & {*data.dates}
        | {*special} & {*formats}
    ):
        raise InputError(f"{clash[0]!r} is declared to be of two types; keep one of them")
    return data


def loss_of(data: DataSettings) -> NumericLoss:
    """The loss that the settings name. A setting that it would ignore is refused."""
    kind = LOSSES[data.loss]
    if data.task != "regression" and kind is not SquaredError:
        raise InputError(f"The loss {data.loss} is for numbers: add --task regression (in Python, use DIWIFTRegressor)")
    for name, losses in _SETTINGS_OF_LOSSES.items():
        if getattr(data, name) is not None and data.loss not in losses:
            raise InputError(f"{name} is for the loss {' or '.join(losses)}, and the loss is {data.loss}; name one")
    given = {"quantile": data.quantile, "power": data.tweedie_power}
    return kind(**{name: value for name, value in given.items() if value is not None})


def assign_roles(data: DataSettings, names: Sequence[str], table: str, about_target: str) -> Roles:
    """An audit column is set aside exactly as a dropped one is, so that naming one changes no dataset."""
    if data.time_column and data.group_column:
        raise InputError("Rows cannot be split both by time and by group; give --time-column or --group-column")
    if data.target in data.audit_columns:
        raise InputError(f"{data.target!r} cannot be both the target and an audit column")
    if data.target in data.special_values:
        raise InputError(f"{data.target!r} is the target, which cannot have special values")
    dropped = {*data.drop, *data.audit_columns}
    set_aside = {name: DROPPED for name in names if name in dropped}
    set_aside |= {names[at]: LOG_COLUMNS[name] for name, at in log_columns(names).items()}
    set_aside |= {getattr(data, role): why for role, why in _ROLES.items() if getattr(data, role)}
    if data.target in set_aside:
        raise InputError(f"{data.target!r} cannot be the target, because {set_aside[data.target]}")
    features = [name for name in names if name != data.target and name not in set_aside]
    loss_of(data)
    if unread := [name for name in data.text if name not in features and name not in dropped]:
        raise InputError(f"{unread[0]!r} cannot be read as text, because {set_aside.get(unread[0], IS_TARGET)}")
    if (exposure := data.exposure_column) and (exposure not in features or exposure in data.special_values):
        why = "it has special values" if exposure in features else set_aside.get(exposure, IS_TARGET)
        raise InputError(f"{exposure!r} cannot be the exposure, because {why}")
    return Roles(data, features, set_aside, table, about_target)
