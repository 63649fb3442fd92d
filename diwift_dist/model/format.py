"""A saved model: `model.json`, and the safetensors file that it names. docs/model-format.md specifies them."""

import hashlib
import json
import logging
import re
import time
import uuid
from collections.abc import Callable
from contextlib import nullcontext, suppress
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

import safetensors.numpy
from safetensors import SafetensorError

from diwift_dist.errors import InputError, RemoteStorageError
from diwift_dist.model import Model
from diwift_dist.model.saved import Arrays, Saved, separate_arrays
from diwift_dist.runs.folder import MODEL, MODEL_MANIFEST, is_run_folder
from diwift_dist.runs.registry import is_registry, resolve_run
from diwift_dist.storage import Location, passing_lock, storage_errors

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
_FORMAT_1_ESTIMATOR = "estimator.json"
_FORMAT_1_HEADER = ("format_version", "weights", "sha256")
_WEIGHTS = re.compile(r"weights-[0-9a-f]{16}(-[0-9a-f]{12})?\.safetensors")
_LOCK = ".diwift-saving"
_PENDING = ".pending"
"""Ends the name of an empty file that marks weights whose description is still to be written."""
_LONGEST_SAVE = 3600  # seconds, after which a mark is taken for a killed save's
_PAUSES = [0.001 * 1.3**attempt for attempt in range(22)]
"""Seconds before each new attempt at a read that a save may have interrupted; about one in all."""
_LONGEST_RETRY = 20  # seconds, for a store that is slow to fail

Result = TypeVar("Result")


def save_model(model: Model, folder: Location, estimator: Saved | None = None, *, held: bool = False) -> None:
    """The description goes last and names its weights, so a reader never sees half of each model.

    Saves into a local folder take turns. On a store, unless the caller has `held` the folder, each gives its weights
    a name of their own. So weights that have been replaced are never named again, and are safe to delete.
    `estimator` is what the estimator that holds the model keeps beside it.
    """
    content, arrays = separate_arrays(model.without_unread_values().to_saved())
    weights = safetensors.numpy.save(arrays)
    checksum = hashlib.sha256(weights).hexdigest()
    with storage_errors(f"save the model in {folder}"):
        _check_place(folder)
        folder.make_folder()
        with nullcontext(held) if held or not folder.is_local else passing_lock(Path(folder.path, _LOCK)) as alone:
            name = f"weights-{checksum[:16]}{'' if alone else '-' + uuid.uuid4().hex[:12]}.safetensors"
            header = {"format_version": FORMAT_VERSION, "weights": name, "sha256": checksum}
            description = header | content | {"estimator": estimator}
            replaced = _named_files(folder)
            if not alone:
                (folder / (name + _PENDING)).write_bytes(b"")
            (folder / name).write_bytes(weights)
            (folder / MODEL_MANIFEST).write_json(description | {"checksum": _checksum(description)})
            (folder / (name + _PENDING)).remove()
            for file in (replaced | _settled_files(folder, alone)) - _named_files(folder):
                (folder / file).remove()


def _settled_files(folder: Location, alone: bool) -> set[str]:
    """The weights and marks of saves that have ended or died. No later description will name them."""
    files = {file for file in folder.file_times() if _WEIGHTS.fullmatch(file.removesuffix(_PENDING))}
    if alone:
        return files
    times = folder.file_times()  # listed again, so that the mark of any weights that were seen is seen too
    begun_by = max(times.values(), default=0) - _LONGEST_SAVE
    under_way = {file for file, when in times.items() if file.endswith(_PENDING) and when >= begun_by}
    return {file for file in files & times.keys() if under_way.isdisjoint({file, file + _PENDING})}


def _check_place(folder: Location) -> None:
    """Refuse a folder where a saved model would be hidden or do harm."""
    if folder.exists() and not folder.is_folder():
        raise InputError(f"{folder} is a file, and a saved model needs a folder")
    in_run = folder.name == MODEL and is_run_folder(folder.parent)
    if in_run or is_run_folder(folder) or is_registry(folder) or (folder / MODEL / MODEL_MANIFEST).exists():
        raise InputError(f"{folder} belongs to a run or a schedule, which has its own model; save to another folder")


def _named_files(folder: Location) -> set[str]:
    """The other files of the model that is there now. Refuses a model.json that is something else."""
    if not (folder / MODEL_MANIFEST).exists():
        return set()
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        old = _despite_saves((folder / MODEL_MANIFEST).read_json)
        version, name, _ = (old[key] for key in _FORMAT_1_HEADER)
        if name.startswith("weights-") and "/" not in name:
            return {name, _FORMAT_1_ESTIMATOR} if version == 1 else {name}
    raise InputError(f"{folder / MODEL_MANIFEST} is not a diwift model; remove it, or save to another folder")


def _despite_saves(read: Callable[[], Result]) -> Result:
    """Read again if a save may have come between two steps.

    It deletes the weights that the old description named. A store also gives an object's size and its content in two
    answers, so an object that is replaced between them is read short or not at all.
    """
    deadline = time.monotonic() + _LONGEST_RETRY
    for pause in takewhile(lambda _: time.monotonic() < deadline, _PAUSES):
        with suppress(FileNotFoundError, json.JSONDecodeError, RemoteStorageError):
            return read()
        time.sleep(pause)
    return read()


def load_model(folder: Location) -> Model:
    """From a model folder, a run folder or a registry."""
    return load_with_estimator(folder)[0]


def load_with_estimator(folder: Location) -> tuple[Model, Saved | None]:
    """The model, and what its estimator saved, if an estimator saved it."""
    folder = resolve_run(folder)
    with storage_errors(f"read {folder}"):
        if (folder / MODEL / MODEL_MANIFEST).exists():
            folder = folder / MODEL
        if not (folder / MODEL_MANIFEST).exists():
            raise InputError(f"{folder} holds no finished model: it has no {MODEL_MANIFEST}")
        try:
            return _despite_saves(lambda: _restore(folder))
        except InputError:
            raise
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
            raise InputError(f"The model in {folder} is damaged or incomplete: {error!r}") from error


def format_of(folder: Location) -> int:
    """The format version of a run's model, or of a saved one, that is known to load."""
    inner = folder / MODEL / MODEL_MANIFEST
    return _despite_saves((inner if inner.exists() else folder / MODEL_MANIFEST).read_json)["format_version"]


def _restore(folder: Location) -> tuple[Model, Saved | None]:
    description, arrays = _read(folder)
    model = Model.restore(description, arrays)
    if description["format_version"] == 1:
        return model, _format_1_estimator(folder, description, arrays)
    return model, description["estimator"]


def _read(folder: Location) -> tuple[Saved, Arrays]:
    description = (folder / MODEL_MANIFEST).read_json()
    version, checksum = description["format_version"], description.pop("checksum", None)
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} has format version {version}, saved by a newer diwift-dist; upgrade to open it")
    if (version != 1 or checksum) and checksum != _checksum(description):
        raise InputError(f"{folder / MODEL_MANIFEST} is damaged or was edited: its checksum does not match its content")
    file = folder / description["weights"]
    weights = file.read_bytes()
    if hashlib.sha256(weights).hexdigest() != description["sha256"]:
        raise InputError(f"{file} is damaged: its checksum does not match {MODEL_MANIFEST}")
    return description, safetensors.numpy.load(weights)


def _checksum(description: Saved) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def _format_1_estimator(folder: Location, description: Saved, arrays: Arrays) -> Saved | None:
    """That format kept the estimator in a file of its own, tied to the model by a digest of what was saved."""
    file = folder / _FORMAT_1_ESTIMATOR
    if not file.exists():
        return None
    content = {key: value for key, value in description.items() if key not in _FORMAT_1_HEADER}
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(name.encode() + array.tobytes())
    estimator = file.read_json()
    if estimator["model"] == digest.hexdigest()[:16]:
        return estimator
    log.warning("%s was edited or replaced after %s was saved, so the latter is ignored", folder, file.name)
    return None
