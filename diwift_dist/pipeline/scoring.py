"""Score a table of any size: a row of output for each row of input, in order."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.config.data import DataSettings
from diwift_dist.errors import InputError
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.model import Model
from diwift_dist.pipeline.predictions import OutputColumns
from diwift_dist.runs.outputs import check_output_file
from diwift_dist.storage import Location
from diwift_dist.tables.incoming import IncomingBlock, IncomingTable
from diwift_dist.tables.ingest.stamps import Watch
from diwift_dist.tables.io.writer import check_output, table_writer
from diwift_dist.tables.schema.reading import unseen_warning
from diwift_dist.tables.text import as_array, as_text, quoted

logger = logging.getLogger(__name__)

Edges = Mapping[str, Sequence[float]]

_BLOCKS_AT_ONCE = 16
_TELLING_ROWS = 10
_ROWS_BETWEEN_MESSAGES = 1_000_000


@dataclass
class Summary:
    rows: int = 0
    reads: Counter[str] = field(default_factory=Counter)  # the rows in which each column was read
    unseen: Counter[str] = field(default_factory=Counter)  # of those, the ones with a rare or new category
    missing: Counter[str] = field(default_factory=Counter)  # and the ones with no value
    histograms: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    unseen_values: dict[str, list[str]] = field(default_factory=dict)  # a few for each column

    def add(self, other: "Summary") -> None:
        self.rows += other.rows
        self.reads += other.reads
        self.unseen += other.unseen
        self.unseen_values = other.unseen_values | self.unseen_values
        self.missing += other.missing
        for name, counts in other.histograms.items():
            self.histograms[name] = self.histograms.get(name, 0) + counts


def histogram(cells: NDArray, edges: Sequence[float]) -> NDArray[np.int64]:
    """Cells up to each edge, then those above the last, then the missing ones."""
    bins = np.where(np.isnan(cells), len(edges) + 1, np.searchsorted(edges, cells))
    return np.bincount(bins, minlength=len(edges) + 2)


class Scoring:
    """Making one checks the table's header and the output's name, so bad input is refused before an engine starts.

    `data` says how the table is saved. The summary has a histogram of cells for each column in `edges`.
    """

    def __init__(
        self,
        model: Model,
        table: str | Location,
        out: Location,
        *,
        keep: Sequence[str] = (),
        reasons: bool = True,
        interval: float | None = None,
        data: DataSettings | None = None,
        edges: Edges | None = None,
    ) -> None:
        check_output(out)
        self._out, self._watch = out, Watch([table])
        self._table = IncomingTable(table, model, keep, data or DataSettings())
        check_output_file(out, [table])
        typed = all(file.typed for file in self._table.files)
        self._score = _BlockScorer(OutputColumns(model, reasons, interval), self._table.keep, typed, edges or {})
        self._nothing = self._score.outputs.empty()
        if taken := [name for name in self._table.keep if name in self._nothing]:
            raise InputError(f"--keep {quoted(taken)}: the output has a column of that name; rename it in the table")

    def run(self, executor: Executor | None = None) -> Summary:
        executor = executor or SerialExecutor()
        at_once = 1 if isinstance(executor, SerialExecutor) else _BLOCKS_AT_ONCE
        summary, blocks = Summary(), iter(self._table)
        with table_writer(self._out) as writer, self._watch.unchanged():
            while wave := list(islice(blocks, at_once)):
                before = summary.rows
                for table, part in executor.map(self._score, wave):
                    writer.write(table)
                    summary.add(part)
                if summary.rows // _ROWS_BETWEEN_MESSAGES > before // _ROWS_BETWEEN_MESSAGES:
                    logger.info("Scored %s rows", f"{summary.rows:,}")
            if not summary.rows:
                writer.write(pa.table(dict.fromkeys(self._table.keep, pa.array([], pa.string())) | self._nothing))
        if empty := [name for name, rows in summary.missing.items() if rows == summary.reads[name] >= _TELLING_ROWS]:
            logger.warning("Every cell that was read of %s is empty; is the export complete?", quoted(empty))
        if summary.unseen:
            logger.warning("%s", unseen_warning(summary.unseen, summary.unseen_values))
        return summary


@dataclass(frozen=True)
class _BlockScorer:
    outputs: OutputColumns
    keep: list[str]
    keep_types: bool
    edges: Edges

    def __call__(self, incoming: IncomingBlock) -> tuple[pa.Table, Summary]:
        model = self.outputs.model
        names = model.encoder.names
        encoded = incoming.encode(model)
        outputs, masks = self.outputs(encoded.cells)
        # The published selector looks at every cell, whatever it then selects.
        encoded.refuse_bad(masks | (model.objective == "paper"), incoming.block.place)
        kept = {name: as_array(incoming.block.table[name]) for name in self.keep}
        if not self.keep_types:
            kept = {name: pc.utf8_trim(as_text(array), " ") for name, array in kept.items()}
        reads, unseen, missing = (
            +Counter(dict(zip(names, marked.sum(axis=0).tolist(), strict=True)))
            for marked in (masks, masks & encoded.unseen, masks & np.isnan(encoded.cells))
        )
        histograms = {
            name: histogram(encoded.cells[:, at], self.edges[name])
            for at, name in enumerate(names)
            if name in self.edges
        }
        return pa.table(kept | outputs), Summary(
            len(masks), reads, unseen, missing, histograms, encoded.unseen_values(masks)
        )
