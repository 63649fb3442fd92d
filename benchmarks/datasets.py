"""The benchmark tables, each as a frame of columns, then `label` and `split`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer

from benchmarks.sources import local_folder, raw_file
from diwift_dist import synthetic
from diwift_dist.errors import InputError
from diwift_dist.seeds import derive_seed

if TYPE_CHECKING:
    from diwift_dist.tables.dataset import Dataset

_ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country label"
)


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    known: synthetic.Synthetic | None = None  # the true columns and probabilities of a synthetic table

    def dataset(self, seed: int = 0) -> "Dataset":
        return dataset_from_table(self.frame, seed=seed)


def dataset_from_table(table: pd.DataFrame, seed: int = 0, task: str = "classification") -> "Dataset":
    """From a frame with `label`, and a `split` that says train, valid or test. Row ids are positions in the frame."""
    from diwift_dist.tables.frames import dataset_from_frames

    places = {split: np.flatnonzero(table["split"] == split) for split in ("train", "valid", "test")}
    X, y, given = table.drop(columns=["label", "split"]), table["label"], []
    for rows in places.values():
        given += [X.iloc[rows], y.iloc[rows]] if len(rows) else [None, None]
    data = dataset_from_frames(*given, seed=seed, task=task)
    for split, rows in places.items():
        if (source := getattr(data, split)) is not None:
            ids = (rows if len(rows) else places["train"])[source.rows.ids]
            data = replace(data, **{split: replace(source, rows=replace(source.rows, ids=ids))})
    return data


def _adult() -> pd.DataFrame:
    names = _ADULT_COLUMNS.split()
    parts = [
        pd.read_csv(raw_file("adult", f"adult/{name}"), names=names, skipinitialspace=True, comment="|")
        for name in ("adult.data", "adult.test")
    ]
    frame = pd.concat(parts, ignore_index=True)
    return frame.assign(label=frame["label"].str.startswith(">").astype(int))


def _bank() -> pd.DataFrame:
    frame = pd.read_csv(raw_file("bank", "bank/bank-full.csv"), sep=";")
    return frame.assign(label=(frame["y"] == "yes").astype(int)).drop(columns="y")


def _bank_time() -> pd.DataFrame:
    """The file is in date order: the first four fifths train."""
    frame = _bank()
    return frame.assign(split=np.where(np.arange(len(frame)) < round(0.8 * len(frame)), "train", "test"))


def _coat_features(side: str) -> pd.DataFrame:
    path = f"coat/user_item_features/{side}_features"
    names = raw_file("coat", f"{path}_map.txt").read().decode().splitlines()
    one_hot = pd.DataFrame(np.loadtxt(raw_file("coat", f"{path}.ascii")).astype(int), columns=names)
    return pd.from_dummies(one_hot, sep=":", default_category="unknown").add_prefix(f"{side}_")


def _coat_shift() -> pd.DataFrame:
    """Ratings of coats that the users chose train; ratings of coats drawn at random are held out."""
    users, items, parts = _coat_features("user"), _coat_features("item"), []
    for split in ("train", "test"):
        ratings = np.loadtxt(raw_file("coat", f"coat/{split}.ascii"))
        user, item = ratings.nonzero()
        pairs = users.iloc[user].reset_index(drop=True).join(items.iloc[item].reset_index(drop=True))
        parts.append(pairs.assign(label=(ratings[user, item] > 3).astype(int), split=split))
    return pd.concat(parts, ignore_index=True)


def _credit() -> pd.DataFrame:
    frame = pd.read_csv(raw_file("credit", "credit/creditcard.csv"))
    return frame.drop(columns="Class").astype(np.float32).assign(label=frame["Class"])


def _prostate() -> pd.DataFrame:
    frame = pd.read_csv(raw_file("prostate", "prostate.csv.gz"), compression="gzip").copy()
    return frame.assign(label=(frame["label"] == "Tumor").astype(int))


def _breast_cancer() -> pd.DataFrame:
    columns, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    return columns.assign(label=1 - benign)


_READERS: dict[str, Callable[[], pd.DataFrame]] = {
    "adult": _adult,
    "bank": _bank,
    "bank_time": _bank_time,
    "coat": lambda: _coat_shift().drop(columns="split"),
    "coat_shift": _coat_shift,
    "credit": _credit,
    "prostate": _prostate,
    "breast_cancer": _breast_cancer,
}
_VALID_SHARE_AFTER_SHIFT = {"bank_time": 0.2, "coat_shift": 0.5}
SMALL = ("adult-600", "adult-3000", "bank-600", "bank-3000")
NAMES = (*_READERS, *SMALL, *synthetic.NAMES)


def _places(labels: pd.Series, rng: np.random.Generator) -> NDArray[np.float64]:
    """Each row's place in (0, 1) in a shuffle of its class, so that cutting anywhere is stratified."""
    by_class = pd.Series(rng.random(len(labels))).groupby(labels.to_numpy())
    return ((by_class.rank() - 0.5) / by_class.transform("size")).to_numpy()


def _fresh_split(name: str, frame: pd.DataFrame, rng: np.random.Generator) -> NDArray[np.str_]:
    names = np.array(["train", "valid", "test"])
    if name not in _VALID_SHARE_AFTER_SHIFT:
        return names[np.digitize(_places(frame["label"], rng), [0.6, 0.8])]
    held_out, part = (frame["split"] != "train").to_numpy(), np.zeros(len(frame), int)
    part[held_out] = np.digitize(_places(frame["label"][held_out], rng), [0, _VALID_SHARE_AFTER_SHIFT[name]])
    return names[part]


def _shrunk(frame: pd.DataFrame, training_rows: int, rng: np.random.Generator) -> pd.DataFrame:
    """Validation shrinks with training, 3:1; the test rows stay, so that differences can be measured."""
    kept = np.ones(len(frame), bool)
    for split, count in (("train", training_rows), ("valid", training_rows // 3)):
        members = np.flatnonzero(frame["split"] == split)
        kept[members[np.argsort(_places(frame["label"].iloc[members], rng))[count:]]] = False
    return frame[kept].reset_index(drop=True)


def load(name: str, seed: int = 0, *, given_split: bool = False) -> Table:
    """A synthetic table drawn with `seed`, or a real one under a stratified 3:1:1 split drawn with it.

    A shifted table always keeps its training rows. `given_split` keeps the split stored in
    $DIWIFT_DATA/tables/NAME.parquet instead.
    """
    if name not in NAMES:
        raise InputError(f"There is no benchmark table {name!r}; choose from {', '.join(NAMES)}")
    if name in synthetic.NAMES:
        drawn = synthetic.generate(name, seed)
        return Table(drawn.table, drawn)
    base, _, training_rows = name.partition("-")
    folder = local_folder()
    if folder and (stored := folder / "tables" / f"{base}.parquet").exists():
        frame = pd.read_parquet(stored)
    elif given_split:
        raise InputError(f"The given split of {base} needs $DIWIFT_DATA/tables/{base}.parquet")
    else:
        frame = _READERS[base]()
    rng = np.random.default_rng(derive_seed(seed, "split", base))
    if not given_split:
        frame = frame.assign(split=_fresh_split(base, frame, rng))
    return Table(_shrunk(frame, int(training_rows), rng) if training_rows else frame)
