"""Free text. A whole text is one cell: its score under a `TextModel`, which the ingest fits."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from diwift_dist.tables.kinds.column import Column
from diwift_dist.tables.kinds.sample import CONSTANT, EMPTY, ROWS_TO_JUDGE_IDS, Sample
from diwift_dist.tables.kinds.text_model import TextModel
from diwift_dist.tables.limits import MAX_TEXT_CHARACTERS
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.schema.parsing import declared_missing
from diwift_dist.tables.text import as_text, distinct, flags, is_text, matches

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
