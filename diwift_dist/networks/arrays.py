"""Between the tensors that train and the arrays that a model keeps."""

from collections.abc import Mapping

import torch
from torch import Tensor

from diwift_dist.model.saved import Arrays


def as_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def as_tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in arrays.items()}
