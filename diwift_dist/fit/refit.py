"""The last stage: the predictor trained again, on the training and validation rows together.

Until then no predictor has seen a validation row. So whatever is measured on those rows uses the one from before.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from diwift_dist.config.method import RetrainSettings
from diwift_dist.executor import Executor
from diwift_dist.fit.method import directions
from diwift_dist.fit.retrain import Recipe, Retraining
from diwift_dist.fit.stage import FitFacts, RefitFacts, Retrained, RowsUsed, Screened, Selected, Stage, with_rows_used
from diwift_dist.fit.totals import with_true_total
from diwift_dist.network.context import focused, is_large
from diwift_dist.network.runtime import resolve_device, seeded
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.dataset import Dataset, Fold, folds_of
from diwift_dist.tables.rows import MemorySource, Rows, in_memory

CALIBRATION_PRIOR_ROWS = 1000  # effective validation rows at which, if they do not differ, half their calibration holds
SHIFT_FOLDS = 2  # of the validation rows, where they differ
MIN_FOLD_ROWS = 20


def suits_refit(data: Dataset, retrain: RetrainSettings) -> bool:
    return retrain.refit and not any(is_large(rows, len(data.encoder.names)) for rows in (data.train, data.valid))


@dataclass(frozen=True)
class Refit(Stage[Retrained]):
    """Replay the recipe of `retrained` on all the rows, from the network of `start`.

    That recipe makes up for how the validation rows differ from the training rows, which a predictor that trains on
    both has partly learned. So where they differ, folds of the validation rows choose the recipe anew. Where they do
    not, the calibration that a few of them found is mostly chance, so it is shrunk.
    """

    start: Selected | Screened
    retrained: Retrained
    monotone: Mapping[str, int]

    name = "refit"
    result_type = Retrained

    def compute(self, executor: Executor) -> Retrained:
        train, valid = (rows.take(rows.weights > 0) for rows in map(in_memory, (self.data.train, self.data.valid)))
        valid = replace(valid, ids=valid.ids + train.ids.max() + 1)  # rows from two frames may share an id
        recipe, folds = self.retrained.recipe, []
        assert recipe is not None
        if not self.retrained.facts["rows_differ"]:
            effective_rows = len(np.unique(valid.units)) * self.retrained.facts["null_loss"] / math.log(2)
            recipe = recipe.with_calibration_share(effective_rows / (effective_rows + CALIBRATION_PRIOR_ROWS))
        elif len(valid) >= SHIFT_FOLDS * MIN_FOLD_ROWS:
            folds = folds_of(valid, SHIFT_FOLDS, derive_seed(self.settings.seed, "folds"), always_training=train)
            chosen = executor.map(partial(self._choose, recipe), list(enumerate(folds)), uses_device=True)
            recipe = Recipe.mean([one for one in chosen if one is not None] or [recipe])
        rows = Rows.concatenate([train, valid])
        model = replace(self.retrained.model, predictor=self._retraining(Fold(rows, valid)).replay(recipe))
        model = with_true_total(model, self.data.train, self.data.valid, derive_seed(self.settings.seed, "total"))
        used = with_rows_used(self.retrained.facts, RowsUsed(boost=len(rows)))
        return Retrained(model, used | FitFacts(refit=RefitFacts(rows=len(rows), folds=len(folds))))

    def _choose(self, first: Recipe, numbered: tuple[int, Fold]) -> Recipe | None:
        number, fold = numbered
        with seeded(derive_seed(self.settings.seed, "fold", number), resolve_device(self.settings.device)):
            return self._retraining(fold).choose(first.steps, first.pairs)[1]

    def _retraining(self, fold: Fold) -> Retraining:
        encoder, selector = self.data.encoder, self.retrained.model.selector
        context, surrogate = self.open(self.start.network)
        train, valid = (MemorySource(rows, len(context.train.stratum_counts)) for rows in (fold.train, fold.held_out))
        context = focused(
            replace(context, train=train, valid=valid), surrogate, context.features.tensor(selector.needed)
        )
        context, surrogate = context.restricted(surrogate, context.features.tensor(selector.needed))
        profit = self.retrained.model.objective == "profit"
        return Retraining(context, encoder, surrogate, selector, directions(encoder, self.monotone), profit, len(train))
