"""A saved model: `model.json`, and the safetensors file that it names. docs/model-format.md specifies them."""

import hashlib
import json
import logging

import safetensors.numpy
from safetensors import SafetensorError

from diwift_dist.errors import InputError
from diwift_dist.model import Model
from diwift_dist.model.saved import Arrays, Saved, separate_arrays
from diwift_dist.runs.folder import MODEL, MODEL_MANIFEST, is_run_folder
from diwift_dist.runs.registry import is_registry, resolve_run
from diwift_dist.storage import Location, storage_errors

log = logging.getLogger(__name__)

FORMAT_VERSION = 3
_FORMAT_1_ESTIMATOR = "estimator.json"
_FORMAT_1_HEADER = ("format_version", "weights", "sha256")


def save_model(model: Model, folder: Location, estimator: Saved | None = None) -> None:
    """The description goes last and names its weights by content, so a reader never sees half of each model.

    `estimator` is what the estimator that holds the model keeps beside it.
    """
    content, arrays = separate_arrays(model.without_unread_values().to_saved())
    weights = safetensors.numpy.save(arrays)
    checksum = hashlib.sha256(weights).hexdigest()
    name = f"weights-{checksum[:16]}.safetensors"
    header = {"format_version": FORMAT_VERSION, "weights": name, "sha256": checksum}
    description = header | content | {"estimator": estimator}
    with storage_errors(f"save the model in {folder}"):
        outdated = _replaced_files(folder) - {name}
        (folder / name).write_bytes(weights)
        (folder / MODEL_MANIFEST).write_json(description | {"checksum": _checksum(description)})
        for file in outdated:
            (folder / file).remove()


def _replaced_files(folder: Location) -> set[str]:
    """The files of the model that is there now. Refuses a folder where the new one would be hidden or do harm."""
    if folder.exists() and not folder.is_folder():
        raise InputError(f"{folder} is a file, and a saved model needs a folder")
    in_run = folder.name == MODEL and is_run_folder(folder.parent)
    if in_run or is_run_folder(folder) or is_registry(folder) or (folder / MODEL / MODEL_MANIFEST).exists():
        raise InputError(f"{folder} belongs to a run or a schedule, which has its own model; save to another folder")
    if not (folder / MODEL_MANIFEST).exists():
        return set()
    try:
        old = (folder / MODEL_MANIFEST).read_json()
        version, name, _ = (old[key] for key in _FORMAT_1_HEADER)
        if name.startswith("weights-") and "/" not in name:
            return {name, _FORMAT_1_ESTIMATOR} if version == 1 else {name}
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise InputError(f"{folder / MODEL_MANIFEST} is not a diwift model; remove it, or save to another folder")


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
            description, arrays = _read(folder)
            model = Model.restore(description, arrays)
            if description["format_version"] == 1:
                return model, _format_1_estimator(folder, description, arrays)
            return model, description["estimator"]
        except InputError:
            raise
        except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
            raise InputError(f"The model in {folder} is damaged or incomplete: {error!r}") from error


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
