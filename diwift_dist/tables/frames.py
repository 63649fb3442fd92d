"""Datasets from tables that are already in memory."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.ingest.audit import audit
from diwift_dist.tables.ingest.splits import SPLITS, TEST, TRAIN, UNUSED, VALID, by_name, check_counts, deal, fifths
from diwift_dist.tables.limits import sample_rows
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import MemorySource, Rows
from diwift_dist.tables.schema import target as labelling
from diwift_dist.tables.schema.inference import Hints, infer_schema, refuse_many_columns, varies
from diwift_dist.tables.schema.parsing import evidence, noted
from diwift_dist.tables.text import as_array, column_at, locate, names_of, quoted


def as_frame(X: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """A DataFrame with text for column names. An array's columns get `names`, or else x0, x1, ..."""
    if isinstance(X, pa.Table) or (hasattr(X, "to_pandas") and not isinstance(X, pd.DataFrame)):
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


def dataset_from_frames(
    X: Any,
    y: Any,
    X_val: Any = None,
    y_val: Any = None,
    X_test: Any = None,
    y_test: Any = None,
    *,
    sample_weight: Any = None,
    categorical: Collection[str] = (),
    seed: int = 0,
) -> Dataset:
    """Without validation rows, a stratified fifth of X is held out. Rows with no label or no weight are left out."""
    frame = as_frame(X)
    names = list(frame.columns)
    refuse_many_columns(len(names), "X")
    if 0 in frame.shape:
        unit = "feature" if len(frame) else "sample"
        raise InputError(f"X has 0 {unit}(s) (shape={frame.shape}) while a minimum of 1 is required.")
    labels = _labels(y, len(frame), "y")
    weights = _weights(sample_weight, len(frame))
    classes, notices = _classes(labels[weights > 0])
    codes = np.where(weights > 0, labelling.label_codes(as_array(labels), classes), labelling.NO_LABEL)
    used = np.flatnonzero(codes >= 0)
    if unlabelled := int((weights > 0).sum()) - len(used):
        notices.append(f"Left out {unlabelled:,} row{'s' * (unlabelled > 1)} with no label.")
    splits = np.full(len(frame), UNUSED)
    turns = fifths([VALID] if X_val is None else [])
    splits[used] = deal(codes[used], turns, np.zeros(len(classes), np.int64), derive_seed(seed, "split"))

    encoder, schema_notices = _fit(frame, np.flatnonzero(splits == TRAIN), classes, categorical, X, seed)
    rows = Rows(_cells(encoder, frame, splits != UNUSED, "X"), codes, weights, np.arange(len(frame)))
    parts = {split: rows.take(splits == split) for split in (TRAIN, VALID)}
    for split, what, other, other_labels in ((VALID, "val", X_val, y_val), (TEST, "test", X_test, y_test)):
        if (other is None) != (other_labels is None):
            raise InputError(f"X_{what} and y_{what} must be given together")
        if other is not None:
            parts[split] = _held_out(encoder, as_frame(other, names), other_labels, what, notices)
    return _dataset(encoder, parts, notices + schema_notices)


def dataset_from_table(
    table: pd.DataFrame, target: str = "label", split_column: str = "split", seed: int = 0
) -> Dataset:
    """A table with a column that says train, valid or test. Row ids are positions in the table."""
    absent = [name for name in (target, split_column) if name not in table.columns]
    if absent:
        raise InputError(f"The table has no column {quoted(absent)}")
    splits = by_name(as_array(table[split_column]))
    if (splits == UNUSED).any():
        raise InputError(f"Column {split_column!r} must say train, valid or test in every row")
    features = table.drop(columns=[target, split_column])
    positions = [np.flatnonzero(splits == split) for split in (TRAIN, VALID, TEST)]
    arguments: list[Any] = []
    for rows in positions:
        arguments += [features.iloc[rows], table[target].iloc[rows]] if len(rows) else [None, None]
    data = dataset_from_frames(*arguments, seed=seed)
    parts = {}
    for split, source in enumerate((data.train, data.valid, data.test)):
        if source is not None:
            origin = positions[split] if len(positions[split]) else positions[TRAIN]
            parts[split] = replace(source.shard(0), ids=origin[source.shard(0).ids])
    return replace(data, **_sources(parts, data.encoder), key=_key(data.encoder, parts))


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


def _weights(sample_weight: Any, rows: int) -> NDArray[np.float32]:
    if sample_weight is None:
        return np.ones(rows, np.float32)
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has shape {weights.shape}, expected {(rows,)}")
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise InputError("sample_weight must be finite and not negative")
    if not weights.any():
        raise InputError("Sample weights must contain at least one non-zero number")
    return (weights / weights[weights > 0].mean()).astype(np.float32)


def _classes(labels: NDArray) -> tuple[NDArray, list[str]]:
    if labels.dtype.kind == "f" and (np.isinf(labels).any() or (labels != np.trunc(labels))[~np.isnan(labels)].any()):
        raise InputError("Unknown label type: y is continuous or holds infinity, and a classifier needs class labels")
    groups = labelling.group_spellings(labelling.count_spellings(as_array(labels)))
    labelling.check_classes(groups, "y")
    return labelling.classes_from_values(labels, groups), labelling.merged_notices(groups)


def _fit(
    frame: pd.DataFrame, train: NDArray, classes: NDArray, categorical: Collection[str], original: Any, seed: int
) -> tuple[Encoder, list[str]]:
    names = list(frame.columns)
    locate(names, names)
    declared = locate(categorical, names)
    if absent := [name for name in categorical if name not in declared]:
        raise InputError(f"categorical names {quoted(absent)}, but X has only {quoted(names)}")
    rng = np.random.default_rng(derive_seed(seed, "sample"))
    chosen = np.sort(rng.permutation(train)[: sample_rows(len(names))])
    arrays = {name: column_at(frame, index) for index, name in enumerate(names)}
    sample = {name: array.take(chosen) for name, array in arrays.items()}
    hints = Hints(
        categorical={names[index] for index in declared.values()},
        varying={name for name in names if len(chosen) < len(train) and varies(arrays[name].take(train))},
        notations={name: noted(evidence(array), Notation(comma="thousands")) for name, array in sample.items()},
        # Whoever builds an array has chosen its columns, so none is taken for an id.
        find_ids=hasattr(original, "columns"),
        typed=True,
    )
    schema = infer_schema(sample, chosen, hints)
    return Encoder(schema.columns, classes, schema.set_aside), schema.notices


def _cells(encoder: Encoder, frame: pd.DataFrame, used: NDArray[np.bool_], what: str) -> NDArray[np.float32]:
    encoded = encoder.encode(frame)
    encoded.refuse_bad(used[:, None], lambda row: f"{what}, row {row + 1:,}")
    return encoded.cells


def _held_out(encoder: Encoder, frame: pd.DataFrame, y: Any, what: str, notices: list[str]) -> Rows:
    labels = _labels(y, len(frame), f"y_{what}")
    codes = labelling.label_codes(as_array(labels), encoder.classes)
    if (unknown := codes == labelling.UNKNOWN_LABEL).any():
        raise InputError(f"y_{what} holds the label {quoted(labels[unknown][:1])}, which no training row has")
    if unlabelled := int((codes < 0).sum()):
        notices.append(f"Left out {unlabelled:,} rows of X_{what} that have no label.")
    cells = _cells(encoder, frame, codes >= 0, f"X_{what}")
    return Rows(cells, codes, np.ones(len(frame), np.float32), np.arange(len(frame))).take(codes >= 0)


def _dataset(encoder: Encoder, parts: dict[int, Rows], notices: list[str]) -> Dataset:
    counts = np.zeros((len(SPLITS), len(encoder.classes)), np.int64)
    for split, rows in parts.items():
        counts[split] = np.bincount(rows.labels, minlength=len(encoder.classes))
    notices = notices + check_counts(counts, encoder.classes, "y", sorted(parts))
    data = Dataset(encoder, key=_key(encoder, parts), **_sources(parts, encoder))
    return replace(data, notices=(*notices, *audit(data)))


def _sources(parts: dict[int, Rows], encoder: Encoder) -> dict[str, Any]:
    classes = len(encoder.classes)
    return {name: MemorySource(parts[split], classes) if split in parts else None for split, name in enumerate(SPLITS)}


def _key(encoder: Encoder, parts: dict[int, Rows]) -> str:
    digest = hashlib.sha256(json.dumps(encoder.to_json(), sort_keys=True).encode())
    for split, rows in sorted(parts.items()):
        digest.update(f"{split}:{len(rows)}".encode())
        for array in (rows.cells, rows.labels, rows.weights, rows.ids):
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:32]
