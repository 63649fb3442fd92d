"""An independent challenger: scikit-learn's gradient-boosted trees, on every column."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from diwift_dist.arrays import Float64s
from diwift_dist.evaluation.outcomes import kept_rows
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.dataset import Dataset, as_rates
from diwift_dist.tables.rows import Cells, Rows, RowSource, sample
from diwift_dist.tasks import Regression

_TRAINING_CELLS = 4_000_000
_MOST_TREES = 3000  # over all classes
_MOST_LEVELS = 255  # of a category in scikit-learn's trees


@dataclass(frozen=True)
class Challenger:
    """Another method's probabilities [rows, classes] or predicted targets [rows], for the rows with these ids."""

    name: str
    ids: NDArray[np.int64]
    predictions: Float64s
    training_rows: int = 0  # unknown for a model that the user brings

    def of(self, ids: NDArray[np.int64]) -> Float64s:
        order = np.argsort(self.ids)
        return self.predictions[order[np.searchsorted(self.ids, ids, sorter=order)]]


def boosted_trees(data: Dataset, source: RowSource, seed: int, refit: bool = False) -> Challenger:
    """Fitted on a sample of the training rows, stopped early on validation rows, and run on `kept_rows(source)`.

    With `refit` it then trains on both, for as many rounds for each row.
    """
    encoder, seed = data.encoder, derive_seed(seed, "challenger") % 2**32
    count = max(_TRAINING_CELLS // len(encoder.names), 2000)
    train, valid = sample(data.train, count, seed), sample(data.valid, count // 4, seed)
    train, valid = as_rates(train, encoder), as_rates(valid, encoder)
    valid = valid.take(np.isin(valid.strata, train.strata))
    regression = isinstance(encoder.task, Regression)
    present = ~np.isnan(train.cells).all(axis=0)
    categories = encoder.categorical

    def inputs(cells: Cells) -> NDArray:
        """Levels come commonest first, so those past the limit join the rare ones."""
        return np.where(categories & (cells >= _MOST_LEVELS), 0, cells)[:, present]

    trees = (HistGradientBoostingRegressor if regression else HistGradientBoostingClassifier)(
        learning_rate=0.1,
        max_iter=min(500, _MOST_TREES // encoder.task.n_outputs),
        min_samples_leaf=int(np.clip(len(train) // 20, 1, 20)),
        l2_regularization=1.0,
        categorical_features=categories[present],
        early_stopping=True,
        n_iter_no_change=15,
        tol=1e-4,
        random_state=seed,
        **(encoder.loss.sklearn if regression else {}),
    )
    with threadpool_limits(1):  # the same bits on every machine
        trees.fit(
            inputs(train.cells),
            train.labels,
            sample_weight=train.weights / train.weights.mean(),
            X_val=inputs(valid.cells),
            y_val=valid.labels,
            sample_weight_val=valid.weights,
        )
        if refit:
            growth, train = 1 + len(valid) / len(train), Rows.concatenate([train, valid])
            rounds = max(round(growth * trees.validation_score_.argmax()), 1)
            trees.set_params(early_stopping=False, max_iter=rounds)
            trees.fit(inputs(train.cells), train.labels, sample_weight=train.weights / train.weights.mean())
        predict = trees.predict if regression else trees.predict_proba
        kept = (rows for rows in kept_rows(source) if len(rows))
        parts = [(rows.ids, predict(inputs(rows.cells)), encoder.exposures(rows.cells)) for rows in kept]
    ids, outputs, exposures = map(np.concatenate, zip(*parts, strict=True))
    if regression:
        return Challenger("Challenger", ids, encoder.decode_targets(outputs * exposures), len(train))
    probabilities = np.zeros((len(outputs), len(encoder.classes)))
    probabilities[:, trees.classes_] = outputs
    return Challenger("Challenger", ids, probabilities, len(train))
