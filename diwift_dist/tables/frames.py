"""Datasets from tables that are already in memory. They take the same steps as files do."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.executor import SerialExecutor
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.leaks import audit
from diwift_dist.tables.ingest.parts import Part
from diwift_dist.tables.ingest.sequence import prepare
from diwift_dist.tables.ingest.splits import TEST, TRAIN, VALID, Roles, assign_roles, with_exact_names
from diwift_dist.tables.io.reader import Block
from diwift_dist.tables.limits import refuse_many_columns
from diwift_dist.tables.log_columns import as_logged
from diwift_dist.tables.rows import MemorySource, Rows
from diwift_dist.tables.schema.target import USE_REGRESSION, classes_from_values, count_spellings
from diwift_dist.tables.text import as_array, clean_name, is_categorical, locate, names_of, quoted

TaskName = Literal["classification", "regression"]


def as_frame(X: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """A DataFrame with text for column names. An array's columns get `names`, or else x0, x1, ..."""
    if (other := _other_library(X)) is not None:  # with Arrow's own types, so that no value is altered
        X = other.to_arrow().to_pandas(types_mapper=pd.ArrowDtype)
    elif not isinstance(X, pd.DataFrame) and hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame):
        return X if list(X.columns) == names_of(X) else X.set_axis(names_of(X), axis=1)
    if hasattr(X, "toarray"):
        raise InputError("Sparse input is not supported; pass X.toarray()")
    # A list that mixes numbers and text would otherwise become all text.
    array = np.asarray(X, object) if isinstance(X, list | tuple) else np.asarray(X)
    if array.ndim != 2:
        raise InputError(
            f"Expected a 2D array of rows and columns, got {array.ndim}D. Reshape your data with X.reshape(-1, 1) "
            "for a single column or X.reshape(1, -1) for a single row"
        )
    if names is not None and len(names) != array.shape[1]:
        raise InputError(f"X has {array.shape[1]} features, but the model is expecting {len(names)} features as input")
    columns = [f"x{index}" for index in range(array.shape[1])] if names is None else list(names)
    return pd.DataFrame(array, columns=columns, copy=False)


def column_labels(X: Any) -> list[object] | None:
    """A frame's own labels, as they are; None for an array."""
    if (other := _other_library(X)) is not None:
        return list(other.columns)
    return list(X.columns) if hasattr(X, "columns") else None


def _other_library(X: Any) -> nw.DataFrame | None:
    """X, if it is a frame that is not pandas' own, such as Polars' or Arrow's."""
    if isinstance(X, pd.DataFrame | np.ndarray):
        return None
    frame = nw.from_native(pa.table(X) if isinstance(X, pa.RecordBatch) else X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise InputError("X is a lazy frame; collect it first")
    return frame if isinstance(frame, nw.DataFrame) else None


def dataset_from_frames(
    X: Any,
    y: Any,
    X_val: Any = None,
    y_val: Any = None,
    X_test: Any = None,
    y_test: Any = None,
    *,
    sample_weight: Any = None,
    sample_weight_val: Any = None,
    groups: Any = None,
    categorical: Collection[str] = (),
    seed: int = 0,
    task: TaskName | None = None,
    settings: DataSettings | None = None,
) -> Dataset:
    """Without validation rows, a fifth of X is held out. Rows with no target or no weight are left out.

    `settings` gives X's columns their roles, as for a file; `task` and `categorical` are short for two of its fields.
    """
    data = settings or DataSettings()
    data = data.model_copy(update={"task": task or data.task, "categorical": (*data.categorical, *categorical)})
    given = {TRAIN: (X, y), VALID: (X_val, y_val), TEST: (X_test, y_test)}
    return _dataset(_frames(given, data, sample_weight, sample_weight_val, groups), seed)


@dataclass(frozen=True)
class _InMemory:
    block: Block

    def read(self, names: Collection[str] | None = None) -> Block:
        return self.block


@dataclass(frozen=True)
class _Frames:
    """Training and held-out frames, as a `Table`."""

    roles: Roles
    parts: list[Part]
    labels: NDArray  # of the training frame, as the user gave them
    held_out = (VALID,)

    @property
    def delimiters(self) -> list[str | None]:
        return [","] * len(self.parts)  # text in a frame is taken to be written as a CSV's is

    def classes(self, groups: list[list[str]]) -> NDArray:
        known = count_spellings(as_array(self.labels))
        if unknown := [group[0] for group in groups if group[0] not in known]:
            raise InputError(f"y_val or y_test holds the label {quoted(unknown[:1])}, which no training row has")
        return classes_from_values(self.labels, groups)


def _frames(
    given: Mapping[int, tuple[Any, Any]], data: DataSettings, sample_weight: Any, sample_weight_val: Any, groups: Any
) -> _Frames:
    """given: X and y by split."""
    X, y = given[TRAIN]
    frame = as_frame(X)
    names = frame.columns.tolist()
    refuse_many_columns(len(names), "X")
    if 0 in frame.shape:
        unit = "feature" if len(frame) else "sample"
        raise InputError(f"X has 0 {unit}(s) (shape={frame.shape}) while a minimum of 1 is required.")
    if len(set(names)) < len(names):
        locate(names, names)  # raises, with the name
    labels = _labels(y, len(frame), "y")
    if (sample_weight is not None or sample_weight_val is not None) and data.weight_column:
        raise InputError("Give sample_weight or a weight column, not both")
    if sample_weight_val is not None:
        if given[VALID][0] is None:
            raise InputError("sample_weight_val weights the rows of X_val, which was not given")
        sample_weight = np.ones(len(frame)) if sample_weight is None else sample_weight
    data = with_exact_names(data.model_copy(update={"target": None}), lambda name, flag: _find(name, names, flag))
    # Whoever builds an array has chosen its columns, so none is taken for an id.
    roles = replace(assign_roles(data, names, "X", "y"), typed=True, find_ids=hasattr(X, "columns"))
    roles = replace(roles, coded=tuple(name for name, dtype in frame.dtypes.items() if is_categorical(dtype)))

    added = {"target": _spare_name("y", names)}
    columns, counted = {added["target"]: labels}, labels
    if sample_weight is not None:
        added["weight_column"] = _spare_name("sample_weight", names)
        columns[added["weight_column"]] = weights = _weights(sample_weight, len(frame))
        counted = labels[weights > 0]
    if groups is not None:
        added["group_column"] = _spare_name("groups", names)
        columns[added["group_column"]] = _labels(groups, len(frame), "groups")
    if data.task == "classification":
        _refuse_continuous(counted)
    roles = replace(roles, data=data.model_copy(update=added))

    everywhere = [*roles.features, *filter(None, [data.segment_column, data.weight_column])]
    parts = [_part(0, TRAIN, "X", frame, everywhere + roles.splitting + roles.dropped_keys, columns)]
    for split, what in ((VALID, "val"), (TEST, "test")):
        other, other_labels = given[split]
        if (other is None) != (other_labels is None):
            raise InputError(f"X_{what} and y_{what} must be given together")
        if other is not None:
            other = as_frame(other, names)
            columns = {added["target"]: _labels(other_labels, len(other), f"y_{what}")}
            if split == VALID and sample_weight_val is not None:
                columns[added["weight_column"]] = _weights(sample_weight_val, len(other), "sample_weight_val")
            elif split == VALID:
                _refuse_unweighted(other, sample_weight, data.weight_column)
            parts.append(_part(len(parts), split, f"X_{what}", other, everywhere, columns))
    return _Frames(roles, parts, labels)


def _refuse_unweighted(valid: pd.DataFrame, sample_weight: Any, weight_column: str | None) -> None:
    """Validation rows calibrate the model, so without weights of their own they would undo those of training."""
    if sample_weight is not None and np.ptp(np.asarray(sample_weight, np.float64)):
        raise InputError(
            "With sample_weight, the rows of X_val need weights too, since they calibrate the model: "
            "pass sample_weight_val, with ones if they are to count equally"
        )
    if weight_column and not locate([weight_column], valid.columns.tolist()):
        raise InputError(f"X_val lacks the weight column {weight_column!r}; validation rows need weights too")


def _part(
    index: int, split: int, what: str, frame: pd.DataFrame, wanted: list[str], added: Mapping[str, NDArray]
) -> Part:
    """Those of the wanted columns that the frame has, and the added ones."""
    names, values = frame.columns.tolist(), _columns(frame)
    positions = {name: at for at, name in enumerate(names)} if split == TRAIN else locate(wanted, names)
    columns = {name: values[positions[name]] for name in wanted if name in positions}
    table = pa.table({name: as_array(values) for name, values in {**columns, **added, **as_logged(frame)}.items()})
    block = Block(table, np.arange(1, len(frame) + 1), f"{what}, row")
    return Part(_InMemory(block), index, index, split, 0, len(frame), whole=True)


def _columns(frame: pd.DataFrame) -> dict[int, NDArray | pd.Series]:
    """By position. Plain numbers are taken out a type at a time, as a Series for each of thousands is slow."""
    by_type = defaultdict(list)
    for at, dtype in enumerate(frame.dtypes):
        by_type[dtype if isinstance(dtype, np.dtype) and dtype.kind in "fiu" else None].append(at)
    columns: dict[int, NDArray | pd.Series] = {at: frame.iloc[:, at] for at in by_type.pop(None, [])}
    for positions in by_type.values():
        columns.update(zip(positions, frame.iloc[:, positions].to_numpy().T, strict=True))
    return columns


def _find(name: str, names: list[str], flag: str) -> str:
    if not (found := locate([name := clean_name(name)], names)):
        setting = {"--date": "dates", "--format": "formats"}.get(flag, flag.removeprefix("--").replace("-", "_"))
        raise InputError(f"{setting} names {name!r}, but X has only {quoted(names)}")
    return names[found[name]]


def _spare_name(name: str, names: list[str]) -> str:
    return _spare_name(name + "'", names) if name in names else name


def _labels(y: Any, rows: int, what: str) -> NDArray:
    if y is None:
        raise InputError(f"Fitting requires {what} to be passed, but the target {what} is None")
    if isinstance(y, pd.Series) and y.hasnans and y.dtype.kind in "iub":  # a nullable type, which numpy makes float
        y = y.astype(object)
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"{what} should be a 1d array with one label for each row, got shape {labels.shape}")
    if len(labels) != rows:
        raise InputError(f"Inconsistent numbers of samples: {rows:,} rows, but {len(labels):,} labels in {what}")
    return labels


def _weights(sample_weight: Any, rows: int, what: str = "sample_weight") -> NDArray[np.float64]:
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (rows,):
        raise InputError(f"{what} has shape {weights.shape}, expected {(rows,)}")
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise InputError(f"{what} must be finite and not negative")
    if not weights.any():
        raise InputError("Sample weights must contain at least one non-zero number")
    return weights


def _refuse_continuous(labels: NDArray) -> None:
    if labels.dtype.kind == "f" and (np.isinf(labels).any() or (labels != np.trunc(labels))[~np.isnan(labels)].any()):
        raise InputError(
            "Unknown label type: y is continuous or holds infinity, and a classifier needs class labels. "
            + USE_REGRESSION
        )


def _dataset(frames: _Frames, seed: int) -> Dataset:
    prepared = prepare(frames, seed, SerialExecutor())
    pieces: dict[int, list[Rows]] = {}
    for part in prepared.parts:
        rows, splits = prepared.encode(part)
        for split in np.unique(splits).tolist():
            pieces.setdefault(split, []).append(rows.take(splits == split))
    by_split = {split: Rows.concatenate(pieces[split]) for split in sorted(pieces)}
    sources = {split: MemorySource(rows, prepared.counts.shape[1]) for split, rows in by_split.items()}
    encoder = replace(prepared.encode.encoder, target=None)  # y is no column of the user's
    data = Dataset(
        encoder,
        sources[TRAIN],
        sources[VALID],
        sources.get(TEST),
        _key(encoder, by_split),
        segment_names=tuple(prepared.segment_names),
        facts={**prepared.facts, "target": None},
    )
    return replace(data, notices=(*prepared.notices, *audit(data, prepared.encode.splitter)))


def _key(encoder: Encoder, by_split: dict[int, Rows]) -> str:
    digest = hashlib.sha256(json.dumps(encoder.to_json(), sort_keys=True).encode())
    for split, rows in by_split.items():
        digest.update(f"{split}:{len(rows)}".encode())
        for array in rows.arrays().values():
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]
