"""Free text. A whole text is one cell: its score under a `TextModel`, which the ingest fits."""

import base64
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from diwift_dist.arrays import Float32s, Float64s
from diwift_dist.tables.kinds.column import CONSTANT, EMPTY, ROWS_TO_JUDGE_IDS, Column, Sample
from diwift_dist.tables.limits import MAX_TEXT_CHARACTERS
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.schema.parsing import declared_missing
from diwift_dist.tables.text import as_text, distinct, flags, is_text, matches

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


_PROSE = r"(\pL\S* \S*){3}\pL|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{6}"
_ROWS_TO_JUDGE_PROSE = 1000


class TextColumn(Column, kind="text"):
    """Until it has a model, every text scores zero."""

    ordered = True
    scored = True

    @classmethod
    def infer(cls, sample: Sample, name: str, array: pa.Array, notation: Notation) -> Column | None:
        texts = distinct(array)[0]
        if name not in sample.hints.varying and len(texts.unique()) <= 1:
            sample.set_aside[name] = CONSTANT if len(texts.drop_null()) else EMPTY
            return None
        return cls(name, "text", notation=Notation(missing=notation.missing))

    @cached_property
    def model(self) -> TextModel | None:
        return TextModel.from_text(self.text_model) if self.text_model else None

    def encode(self, array: pa.Array, notation: Notation | None = None) -> tuple[NDArray, Masks]:
        texts, index = distinct(array)
        too_long = flags(pc.greater(pc.utf8_length(texts), MAX_TEXT_CHARACTERS))
        usable = flags(texts.is_valid()) & ~too_long & ~declared_missing(texts, self.notation)
        scores = np.full(len(texts), np.nan)
        scores[usable] = self.model.scores(texts.filter(usable).to_pylist()) if self.model else 0
        return self.standardised(scores)[index], too_long[index]

    def refusal(self, cell: pa.Array, python: bool) -> str:
        """It does not quote the text, which may be personal."""
        length = len(as_text(cell)[0].as_py())
        return f"the text has {length:,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}; shorten it"

    def decode(self, cells: NDArray) -> ArrayLike:
        """A cell does not hold its text, so this only describes it."""
        scores = self.values(cells).tolist()
        return np.array([None if score != score else f"(a text scored {score:.3g})" for score in scores], object)

    def translate(self, cells: Cells, source: Column) -> NDArray:
        """The texts are gone, so the source's scores stand in for this model's. Both estimate the same rise."""
        return self.standardised(source.values(cells)) if source.scored else np.full(len(cells), np.nan)

    def summary(self, cells: Cells) -> str:
        return "one score for each text, from its words"

    def roundings(self, value: float) -> list[float]:
        return [0.0, *(float(f"{value:.{digits}g}") for digits in range(1, 17))]

    def value_text(self, value: float) -> str:
        return np.format_float_positional(value, trim="-")


def looks_like_text(array: pa.Array) -> bool:
    """Whether a column holds varied phrases: of four words or more, or as long in a script without spaces."""
    if not is_text(array.type):
        return False
    some = array.drop_null()[:_ROWS_TO_JUDGE_PROSE]
    texts = distinct(some)[0].drop_null()
    return len(texts) >= max(ROWS_TO_JUDGE_IDS, len(some) / 4) and matches(texts, _PROSE).mean() > 1 / 3
