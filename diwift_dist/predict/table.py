"""Score a table of any size: a row of output for each row of input, in order."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from diwift_dist.errors import InputError
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.model import Model
from diwift_dist.predict.histograms import Edges, Histograms
from diwift_dist.predict.incoming import Incoming, IncomingBlock, IncomingTable
from diwift_dist.predict.scorer import Scorer
from diwift_dist.predict.suspect_input import KINDS, SuspectCells, Tally
from diwift_dist.review.reasons import adverse_reasons
from diwift_dist.runs.outputs import check_output_file
from diwift_dist.storage import Location
from diwift_dist.tables.encoder import Encoded, Encoder, unseen_warning
from diwift_dist.tables.ingest.fingerprint import Watch, map_where_readable
from diwift_dist.tables.io.files import check_output, table_writer
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tables.text import as_array, as_text, quoted
from diwift_dist.tasks import Classification

_SEPARATOR = "; "
_WORDED_REASONS = 4
_SHARE_DECIMALS = 3  # of log-odds, or of the target's standard deviation
logger = logging.getLogger(__name__)

_JOBS_A_WORKER = 4
_MOST_JOBS = 64  # in flight; the driver holds their output
_ROWS_BETWEEN_MESSAGES = 1_000_000


@dataclass(frozen=True)
class Outputs:
    """For one block of rows."""

    columns: dict[str, pa.Array]
    masks: Masks
    suspect: SuspectCells
    tally: Tally
    predictions: NDArray[np.float64]


@dataclass(frozen=True)
class OutputColumns:
    """The prediction; its probabilities, or its interval; the columns read; the reasons; the suspect cells."""

    scorer: Scorer
    reasons: bool = True
    interval: float | None = None  # in regression, the coverage of "lower" and "upper"
    fees: bool = False  # whether each line of the bill is a column

    @property
    def model(self) -> Model:
        return self.scorer.model

    def __call__(self, encoded: Encoded, place: Callable[[int], str] | None = None, python: bool = False) -> Outputs:
        """Raises, and takes `place` and `python`, as `Scorer.screen` does."""
        model, encoder, cells = self.model, self.model.encoder, encoded.cells
        explanation = model.explain(cells) if self.reasons and len(cells) else None
        predictions, masks = (
            (explanation.predictions, explanation.masks) if explanation else model.predict_with_mask(cells)
        )
        suspect, tally = self.scorer.screen(encoded, masks, place, python)
        if isinstance(model.task, Classification):
            outputs = {"prediction": as_array(encoder.classes).take(model.decide(predictions, cells))}
            outputs |= {f"p_{label}": pa.array(p) for label, p in zip(encoder.classes, predictions.T, strict=True)}
        else:
            outputs = {"prediction": pa.array(model.answers(predictions))}
        if self.interval is not None:
            outputs["lower"], outputs["upper"] = map(
                pa.array, model.interval_bounds(predictions, masks, cells, self.interval).T
            )
        outputs["columns_used"] = _joined(pa.array(encoder.names).take(masks.nonzero()[1]), masks)
        if (costs := model.costs) is not None:
            outputs["cost"] = pa.array(costs.cost(paid := model.calls.paid(cells, masks)))
            if self.fees:
                lines = zip(costs.line_names(encoder.names), costs.bill(paid).T, strict=True)
                outputs |= {f"fee_{name}": pa.array(line) for name, line in lines}
        elif self.fees:
            raise InputError("This model was fitted without costs, so it has no fees to write")
        if self.reasons:
            shares = explanation.shares if explanation else np.zeros(masks.shape)
            strengths = model.task.strengths(shares, model.decide(predictions, cells))
            outputs["reasons"] = _reasons(encoder, cells, masks, shares, strengths)
            if model.review.reason_codes:
                outputs |= _worded_reasons(model, cells, shares)
        outputs["input_flags"] = _flags(encoder, suspect)
        if down := self.scorer.unavailable:
            outputs["unavailable"] = pa.repeat(_SEPARATOR.join(down), len(cells))
        if model.may_refer:
            outputs["referred"] = pa.array(suspect.stopped)
            outputs["prediction"] = pc.if_else(outputs["referred"], None, outputs["prediction"])
        return Outputs(outputs, masks, suspect, tally, predictions)

    def empty(self) -> dict[str, pa.Array]:
        """The columns for no rows."""
        return self(self.model.encoder.encode(pa.table({}), needed=())).columns


def _reasons(encoder: Encoder, cells: Cells, masks: Masks, shares: NDArray, strengths: NDArray) -> pa.Array:
    """Such as "age = 39 (+0.412); job = admin (-0.051)", the strongest first."""
    columns, rows = masks.T.nonzero()
    statements = [pa.array([], pa.string())]
    for at in np.unique(columns):
        column = encoder.columns[at]
        values, index = np.unique(cells[masks[:, at], at], return_inverse=True)
        statements.append(pa.array([f"{column.name} = {text}" for text in column.texts(values)]).take(index))
    decimals = max(0, _SHARE_DECIMALS - round(math.log10(encoder.share_unit)))
    rounded, index = np.unique(shares[rows, columns].round(decimals), return_inverse=True)
    amounts = pa.array([f"({share:+z.{decimals}f})" for share in rounded], pa.string()).take(index)
    items = pc.binary_join_element_wise(pa.concat_arrays(statements), amounts, " ")
    return _joined(items.take(np.lexsort((-strengths[rows, columns], rows))), masks)


def _worded_reasons(model: Model, cells: Cells, shares: NDArray) -> dict[str, pa.Array]:
    """A code and a wording for each rank, and nothing where a row has fewer adverse reasons."""
    assert model.review.adverse is not None  # a fit with reason codes must name it
    found = adverse_reasons(model, cells, shares, _WORDED_REASONS, model.review.adverse, model.review.reason_codes)
    table = np.full((_WORDED_REASONS, 2, len(cells)), None, object)
    table[found.ranks - 1, 0, found.rows], table[found.ranks - 1, 1, found.rows] = found.codes, found.texts
    return {
        f"{name}_{rank}": pa.array(texts, pa.string())
        for rank, pair in enumerate(table, 1)
        for name, texts in zip(("reason_code", "reason"), pair, strict=True)
    }


def _flags(encoder: Encoder, suspect: SuspectCells) -> pa.Array:
    """Such as "age: missing; job: unseen"."""
    marked = np.stack([suspect.marked[kind] for kind in KINDS], axis=2).reshape(-1, len(KINDS) * len(encoder.names))
    texts = pa.array([f"{name}: {text}" for name in encoder.names for text in KINDS.values()])
    return _joined(texts.take(marked.nonzero()[1]), marked)


def _joined(items: pa.Array, masks: Masks) -> pa.Array:
    """One text for each row, from an item for each of its marked cells."""
    offsets = np.r_[0, masks.sum(axis=1).cumsum()].astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, items), _SEPARATOR)


@dataclass
class Summary:
    rows: int = 0
    reads: Counter[str] = field(default_factory=Counter)  # the rows in which each column was read
    unseen: Counter[str] = field(default_factory=Counter)  # of those, the ones with a rare or new category
    missing: Counter[str] = field(default_factory=Counter)  # and the ones flagged for having no value
    histograms: Histograms = field(default_factory=Histograms)
    unseen_values: dict[str, list[str]] = field(default_factory=dict)  # a few for each column
    out_of_range: Counter[str] = field(default_factory=Counter)  # the rows that read a value far from training's
    referred: int = 0
    tally: Tally = field(default_factory=Tally)

    def add(self, other: "Summary") -> None:
        self.rows += other.rows
        self.reads += other.reads
        self.unseen += other.unseen
        self.unseen_values = other.unseen_values | self.unseen_values
        self.missing += other.missing
        self.out_of_range += other.out_of_range
        self.referred += other.referred
        self.tally += other.tally
        self.histograms += other.histograms


Scored = tuple[pa.Table, Summary]


class Scoring:
    """Making one checks the table's header and the output's name, so bad input is refused before an engine starts.

    With `edges`, the summary has `Histograms` over those and `score_edges`. `remedy` is as in `Scorer.judge`.
    """

    def __init__(
        self,
        scorer: Scorer,
        table: str | Location,
        out: Location,
        *,
        keep: Sequence[str] = (),
        reasons: bool = True,
        interval: float | None = None,
        fees: bool = False,
        edges: Edges | None = None,
        score_edges: Sequence[float] = (),
        remedy: str = "--allow-changed {!r}",
    ) -> None:
        check_output(out)
        self._scorer, self._remedy, self._out, self._watch = scorer, remedy, out, Watch([table])
        self._table = IncomingTable(table, scorer.model, keep, scorer.data)
        check_output_file(out, [table])
        typed = all(file.typed for file in self._table.files)
        self._score = _BlockScorer(
            OutputColumns(scorer, reasons, interval, fees), self._table.keep, typed, edges, score_edges
        )
        self._nothing = self._score.outputs.empty()
        if taken := [name for name in self._table.keep if name in self._nothing]:
            raise InputError(f"--keep {quoted(taken)}: the output has a column of that name; rename it in the table")

    def run(self, executor: Executor | None = None) -> Summary:
        """The output appears only once the whole table has passed the batch rule."""
        summary = Summary()
        with table_writer(self._out) as writer, self._watch.unchanged():
            for table, part in self._scored(executor or SerialExecutor()):
                writer.write(table)
                summary.add(part)
                if summary.rows % _ROWS_BETWEEN_MESSAGES < part.rows:
                    logger.info("Scored %s rows", f"{summary.rows:,}")
            if not summary.rows:
                writer.write(pa.table(dict.fromkeys(self._table.keep, pa.array([], pa.string())) | self._nothing))
            self._scorer.judge(summary.tally, remedy=self._remedy)
        if summary.missing and self._scorer.model.review.usual:
            logger.warning("Cells read that are missing, as training's seldom were: %s", _by_column(summary.missing))
        if summary.unseen:
            logger.warning("%s", unseen_warning(summary.unseen, summary.unseen_values))
        if summary.out_of_range:
            logger.warning("Cells read that lie far outside the training range: %s", _by_column(summary.out_of_range))
        if summary.referred:
            logger.warning("Rows referred for review, with no prediction: %s", f"{summary.referred:,}")
        return summary

    def _scored(self, executor: Executor) -> Iterator[Scored]:
        """Block by block, in order. Where a worker cannot read its span, this process reads it and sends the rows."""
        spread = executor.parallelism > 1
        at_once = min(_JOBS_A_WORKER * executor.parallelism, _MOST_JOBS) if spread else 1
        jobs = self._table.jobs(for_workers=spread)
        while wave := list(islice(jobs, at_once)):
            for job, scored in zip(wave, map_where_readable(executor, self._score.job, wave), strict=True):
                yield from scored or executor.map(self._score, list(job.blocks(self._table.model)))


def _by_column(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} in {name!r}" for name, count in counts.most_common(8))


@dataclass(frozen=True)
class _BlockScorer:
    outputs: OutputColumns
    keep: list[str]
    keep_types: bool
    edges: Edges | None
    score_edges: Sequence[float]

    def job(self, incoming: Incoming) -> list[Scored]:
        return [self(block) for block in incoming.blocks(self.outputs.model)]

    def __call__(self, incoming: IncomingBlock) -> Scored:
        model = self.outputs.model
        names = model.encoder.names
        encoded = incoming.encode(model)
        outputs = self.outputs(encoded, incoming.block.place)
        masks, suspect = outputs.masks, outputs.suspect
        kept = {name: as_array(incoming.block.table[name]) for name in self.keep}
        if not self.keep_types:
            kept = {name: pc.utf8_trim(as_text(array), " ") for name, array in kept.items()}
        reads, unseen, missing, far = (
            +Counter(dict(zip(names, marked.sum(axis=0).tolist(), strict=True)))
            for marked in (masks, encoded.unseen & masks, suspect.marked["missing"], suspect.marked["out_of_range"])
        )
        histograms = Histograms()
        if self.edges is not None:
            histograms = Histograms.of(model, encoded.cells, outputs.predictions, masks, self.edges, self.score_edges)
        return pa.table(kept | outputs.columns), Summary(
            len(masks),
            reads,
            unseen,
            missing,
            histograms,
            encoded.unseen_values(masks),
            far,
            int(suspect.stopped.sum()),
            outputs.tally,
        )
