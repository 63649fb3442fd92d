"""A linear model on a text's hashed words and character n-grams. It holds buckets, and never a word."""

import base64
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from scipy import sparse

from diwift_dist.arrays import Float32s, Float64s

BUCKETS = 2**20  # for words and their pairs, and as many again for character n-grams
_WORD = r"[^\s!-/:-@\[-`{-~\u2000-\u206f\u3000-\u3002]+"  # \w would cut a word at each of Devanagari's vowel signs
_HASHED_AT_ONCE = 500_000  # characters
_MOST_RISE = 0.99


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@cache
def _hashers() -> tuple[Any, ...]:
    from sklearn.feature_extraction.text import HashingVectorizer  # here, since most models have no text

    shared = {"n_features": BUCKETS, "preprocessor": _folded, "binary": True, "norm": None, "alternate_sign": False}
    return (
        HashingVectorizer(token_pattern=_WORD, ngram_range=(1, 2), dtype=np.float32, **shared),
        HashingVectorizer(analyzer="char_wb", ngram_range=(2, 4), dtype=np.float32, **shared),
    )


def in_batches(texts: Sequence[str]) -> list[slice]:
    """Runs of texts whose n-grams take little memory."""
    batch = np.cumsum([len(text) for text in texts]) // _HASHED_AT_ONCE
    starts = np.unique(batch, return_index=True)[1].tolist()
    return [slice(start, end) for start, end in zip(starts, [*starts[1:], len(texts)], strict=False)]


def hashed(texts: Sequence[str]) -> sparse.csr_array:
    """[texts, 2 BUCKETS]: one for each bucket that a text has."""
    return sparse.csr_array(sparse.hstack([hasher.transform(texts) for hasher in _hashers()], "csr"))


@dataclass(frozen=True, eq=False)
class TextModel:
    """buckets: ascending. rarities: [buckets], inverse document frequencies. weights: [buckets, outputs]."""

    buckets: NDArray[np.int32]
    rarities: Float32s
    weights: Float32s = field(default_factory=lambda: np.zeros((0, 1), np.float32))
    intercepts: Float32s = field(default_factory=lambda: np.zeros(1, np.float32))

    def features(self, found: sparse.csr_array) -> sparse.csr_array:
        """[texts, buckets], from `hashed`. A text's words have a length of one, and so have its n-grams."""
        places = np.searchsorted(self.buckets[:-1], found.indices)
        kept = self.buckets[places] == found.indices
        rows, places = np.repeat(np.arange(found.shape[0]), np.diff(found.indptr))[kept], places[kept]
        values, halves = self.rarities[places].astype(np.float64), 2 * rows + (self.buckets[places] >= BUCKETS)
        values /= np.sqrt(np.bincount(halves, values * values))[halves]
        starts = np.searchsorted(rows, np.arange(found.shape[0] + 1))
        return sparse.csr_array((values, places, starts), (found.shape[0], len(self.buckets)))

    def scores(self, texts: Sequence[str]) -> Float64s:
        """[texts]. Each depends on its own text alone, bit for bit."""
        scores = np.zeros(len(texts))
        for batch in in_batches(texts):
            scores[batch] = as_scores(self.features(hashed(texts[batch])) @ self.weights + self.intercepts)
        return scores

    def to_text(self) -> str:
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        return base64.b64encode(safetensors.numpy.save(arrays)).decode()

    @classmethod
    def from_text(cls, text: str) -> "TextModel":
        return cls(**safetensors.numpy.load(base64.b64decode(text)))


def as_scores(rises: Float64s) -> Float64s:
    """[texts], from [texts, outputs]. Of several classes: the number of the one that rises most, plus its rise."""
    return rises[:, 0] if rises.shape[1] == 1 else rises.argmax(1) + rises.max(1).clip(0, _MOST_RISE)
