"""A saved model: `model.json`, and the safetensors file that it names."""

import hashlib
import json

import safetensors.numpy
import safetensors.torch

from diwift_dist.errors import InputError, StorageError
from diwift_dist.model import Model
from diwift_dist.runs.pointer import follow_pointer
from diwift_dist.storage import Location

FORMAT_VERSION = 1
DESCRIPTION = "model.json"


def save_model(model: Model, folder: Location) -> None:
    """The description goes last and names its weights by content, so a reader never sees half of each model."""
    weights = safetensors.torch.save({name: tensor.clone() for name, tensor in model.tensors().items()})
    checksum = hashlib.sha256(weights).hexdigest()
    name = f"weights-{checksum[:16]}.safetensors"
    replaced = _weights_name(folder)
    try:
        (folder / name).write_bytes(weights)
        header = {"format_version": FORMAT_VERSION, "weights": name, "sha256": checksum}
        (folder / DESCRIPTION).write_json(header | model.description())
        if replaced not in (None, name):
            folder.filesystem.delete_file((folder / replaced).path)
    except OSError as error:
        raise StorageError(f"Cannot save the model in {folder}: {error}") from error


def _weights_name(folder: Location) -> str | None:
    try:
        name = (folder / DESCRIPTION).read_json()["weights"]
        return name if name.startswith("weights-") and "/" not in name and (folder / name).exists() else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None


def load_model(folder: Location) -> Model:
    """From a model folder, or from a run folder that holds one."""
    folder = follow_pointer(folder)
    if (folder / "model" / DESCRIPTION).exists():
        folder = folder / "model"
    if not (folder / DESCRIPTION).exists():
        raise InputError(f"{folder} holds no finished model: it has no {DESCRIPTION}")
    try:
        description = (folder / DESCRIPTION).read_json()
        version, name = description["format_version"], description.get("weights")
        if version > FORMAT_VERSION:
            raise InputError(f"{folder} has format version {version}, saved by a newer diwift-dist; upgrade to open it")
        weights = (folder / name).read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["sha256"]:
            raise InputError(f"{folder / name} is damaged: its checksum does not match {DESCRIPTION}")
        return Model.restore(description, safetensors.torch.load(weights))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"The model in {folder} is damaged or incomplete: {error!r}") from error


def saved_digest(folder: Location) -> str:
    """Names the model in a model folder by its saved bytes, so that no later change to the code can move it."""
    description = (folder / DESCRIPTION).read_json()
    arrays = safetensors.numpy.load((folder / description["weights"]).read_bytes())
    content = {key: value for key, value in description.items() if key not in ("format_version", "weights", "sha256")}
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(name.encode() + array.tobytes())
    return digest.hexdigest()[:16]
