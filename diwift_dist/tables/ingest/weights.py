"""The column that says how much each row counts."""

import numpy as np
from numpy.typing import NDArray

from diwift_dist.tables.ingest.parts import refuse_cells
from diwift_dist.tables.io.reader import Block
from diwift_dist.tables.notation import Notation
from diwift_dist.tables.schema.parsing import Values, parse_numbers
from diwift_dist.tables.schema.target import ANY_READING
from diwift_dist.tables.text import as_array


def has_weights(block: Block, name: str | None) -> bool:
    """Held-out frames have none, even where the training frame does."""
    return name is not None and name in block.table.schema.names


def is_weightless(block: Block, name: str | None) -> NDArray[np.bool_]:
    if not has_weights(block, name):
        return np.zeros(len(block.lines), bool)
    return parse_numbers(as_array(block.table[name]), ANY_READING)[0] == 0


def read_weights(block: Block, name: str, notation: Notation, used: NDArray[np.bool_]) -> Values:
    weights, unreadable = parse_numbers(as_array(block.table[name]), notation)
    refuse_cells(block, name, used & (unreadable | np.isinf(weights)))
    refuse_cells(block, name, used & np.isnan(weights), "is missing, and every row needs a weight; 0 leaves a row out")
    refuse_cells(block, name, used & (weights < 0), "is negative, which a weight cannot be")
    return weights
