"""A model's parts from arrays as torch lays them out: as format 1 saved them, and as training hands them over."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from diwift_dist.model.features import FeatureMap
from diwift_dist.model.head import Layer, Network
from diwift_dist.model.predictors import Blend, NetworkHead
from diwift_dist.model.saved import Arrays, Saved
from diwift_dist.model.selectors import Attention, Body, GatedRouter, PublishedRouter, Selector, Turn
from diwift_dist.model.tree import LevelSplit, Split, ThresholdSplit, Tree


def under(prefix: str, arrays: Mapping[str, ArrayLike]) -> Arrays:
    """The arrays whose names start with this word, by the rest of their names."""
    found = (name for name in arrays if name.startswith(f"{prefix}."))
    return {name[len(prefix) + 1 :]: np.asarray(arrays[name]).copy() for name in found}


def network(sizes: Sequence[int], weights: NDArray, relu: bool = False) -> Network:
    """`weights` is one vector: each layer's matrix of [outputs, inputs], then its bias."""
    layers, start = [], 0
    for inputs, outputs in pairwise(sizes):
        middle = start + outputs * inputs
        layers.append((weights[start:middle].reshape(outputs, inputs).T.copy(), weights[middle : middle + outputs]))
        start = middle + outputs
    return Network(tuple(layers), "relu" if relu else "silu")


def blend(features: FeatureMap, ensemble: Arrays) -> Blend:
    members = (under(str(index), ensemble) for index in range(len(ensemble["shares"])))
    networks = tuple(network(each["sizes"].tolist(), each["weights"], bool(each["sharp"])) for each in members)
    return Blend((NetworkHead(features, networks, ensemble["shares"]),), np.ones(1, np.float32), ensemble["intercept"])


def selector(description: Saved, features: FeatureMap, state: Arrays) -> Selector:
    if description["kind"] == "tree":
        return tree(state)
    if description["kind"] == "published":
        return PublishedRouter(_body(features, under("body", state)), state["always"])
    routing = features.restricted(state["turn"] < Turn.LAST)
    return GatedRouter(_body(routing, under("body", state)), state["turn"], state["fixed"])


def tree(state: Arrays) -> Tree:
    """Each node has a threshold, NaN for a category, and a row of the codes that go right."""

    def split(node: int) -> Split | None:
        column, threshold, missing = (state[name][node].item() for name in ("column", "threshold", "missing"))
        if state["children"][node, 0] == state["children"][node, 1]:
            return None
        if np.isnan(threshold):
            return LevelSplit(column, tuple(np.flatnonzero(state["levels"][node]).tolist()), missing)
        return ThresholdSplit(column, threshold, missing)

    return Tree(tuple(map(split, range(len(state["column"])))), state["children"], state["reads"])


def _body(features: FeatureMap, state: Arrays) -> Body:
    def layer(prefix: str) -> Layer:
        return state[f"{prefix}weight"].T.copy(), state[f"{prefix}bias"]

    if "embedding" not in state:
        return Body(features, None, Network((layer("hidden.0."), layer("hidden.2."), layer("output.")), "silu"))
    attention = Attention(state["embedding"], layer("attention.in_proj_"), layer("attention.out_proj."))
    return Body(features, attention, Network((layer("hidden.1."), layer("output.")), "relu"))
