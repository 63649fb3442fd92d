"""Functions of a NumPy array or a torch tensor, so that a loss is written once for both. Classes are the last axis."""

import sys
from typing import Any

import numpy as np
from scipy import special

Array = Any
"""A NumPy array or a torch tensor."""


def library(x: Array) -> Any:
    """`numpy` or `torch`, for what they spell alike: `library(x).exp(x)`. A tensor's owner has imported torch."""
    return np if isinstance(x, np.ndarray | np.generic) else sys.modules["torch"]


def sigmoid(x: Array) -> Array:
    return special.expit(x) if library(x) is np else x.sigmoid()


def softplus(x: Array) -> Array:
    return np.logaddexp(0, x) if library(x) is np else library(x).nn.functional.softplus(x)


def softmax(x: Array) -> Array:
    """Over a short last axis torch is five times slower, hence the transposes."""
    return special.softmax(x, -1) if library(x) is np else x.mT.contiguous().softmax(-2).mT


def log_softmax(x: Array) -> Array:
    return special.log_softmax(x, -1) if library(x) is np else x.mT.contiguous().log_softmax(-2).mT


def one_hot(codes: Array, count: int) -> Array:
    xp = library(codes)
    return np.eye(count, dtype=np.int64)[codes] if xp is np else xp.nn.functional.one_hot(codes, count)


def binary_cross_entropy(log_odds: Array, codes: Array) -> Array:
    if library(codes) is np:
        return softplus(log_odds) - codes * log_odds
    fused = library(codes).nn.functional.binary_cross_entropy_with_logits
    return fused(log_odds, codes.to(log_odds.dtype), reduction="none")


def cross_entropy(logits: Array, codes: Array) -> Array:
    if library(codes) is np:
        return -log_softmax(logits)[np.arange(len(codes)), codes]
    return library(codes).nn.functional.cross_entropy(logits, codes, reduction="none")
