"""The stage that takes the place of selection and retraining under `agreement`."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from diwift_dist import hyperparameters as hp
from diwift_dist.config.decision import DecisionSettings
from diwift_dist.config.method import RetrainSettings, SelectionSettings
from diwift_dist.estimates import proportion
from diwift_dist.evaluation.decisions import with_threshold
from diwift_dist.executor import Executor
from diwift_dist.model import Model
from diwift_dist.model.predictors import Blend, CompleteRowHead
from diwift_dist.model.tree import Tree
from diwift_dist.networks.features import Batch
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.pipeline.method import directions, finished, objective_of
from diwift_dist.pipeline.results import AgreementReached, FitFacts, Retrained, Surrogate
from diwift_dist.pipeline.stage import Stage
from diwift_dist.selection.early_stopping import Cascades, Decisions, within_decisions
from diwift_dist.selection.prior import StabilityPenalty
from diwift_dist.tables.batches import sample
from diwift_dist.tables.rows import Cells, MemorySource, RowSource
from diwift_dist.training.context import TrainingContext, rows_to_hold
from diwift_dist.training.retrain import Retraining

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settle(Stage[Retrained]):
    """Stop each row once it is unlikely to be decided otherwise than by `reference`, the all-columns model.

    A row that stops is scored by a predictor trained on the labels, so its probability is calibrated. One that never
    does is scored by the reference itself.
    """

    screened: Surrogate
    reference: Retrained
    selection: SelectionSettings
    retrain: RetrainSettings
    decision: DecisionSettings
    prior: StabilityPenalty | None = None

    name = "settle"
    result_type = Retrained

    def compute(self, executor: Executor) -> Retrained:
        selection, encoder, target = self.selection, self.data.encoder, self.selection.agreement
        assert target is not None
        reference = with_threshold(self.reference.model, self.data.valid, self.decision)
        context, surrogate = self.open(self.screened.network, self.screened.allowed)
        decided, allowed = self._decided_by(reference, context), reference.selector.needed
        objective = objective_of(context, encoder, selection, self.prior)
        steps = context.steps(selection.steps, hp.SETTLING_STEPS)
        cascades = Cascades.grow(decided, surrogate, objective, allowed, selection.depth, steps)

        draft = TreeSelector(cascades.cheapest(cascades.surrogate_decisions, target), context.features.device)
        narrower, start = context.restricted(surrogate, context.features.tensor(allowed))
        retraining = Retraining(narrower, encoder, start, draft.masks, directions(encoder, selection.monotone))
        partial = retraining.run(context.steps(self.retrain.steps, hp.RETRAIN_STEPS))
        head = CompleteRowHead(partial, reference.predictor, allowed)
        predictor = Blend((head,), np.ones(1, np.float32), np.zeros_like(partial.intercept))
        model, valid = replace(reference, predictor=predictor, objective="routed"), decided.valid_sample

        def decide(tree: Tree, rows: Batch) -> Decisions:
            return _decisions(replace(model, selector=tree), rows.cells.cpu().numpy())

        tree = cascades.cheapest(decide, target)
        share, interval = min(proportion(*part) for part in within_decisions(decide(tree, valid), valid))
        if share < target:
            log.warning("The limits on columns and cost allow an agreement of only %.3f", share)
        reached = AgreementReached(target=target, reached=share, interval=interval, rows=len(valid))
        facts = self.screened.facts | FitFacts(candidate="forward", agreement=reached)
        return finished(context, replace(model, selector=tree), facts)

    def _decided_by(self, reference: Model, context: TrainingContext) -> TrainingContext:
        """A context on samples of the rows, with the reference's decisions as their labels."""
        count = rows_to_hold(context.features.column_count, hp.SETTLING_ROWS)

        def relabelled(source: RowSource) -> RowSource:
            rows = sample(source, count, context.seed("decided"))
            return MemorySource(replace(rows, labels=_decisions(reference, rows.cells)), len(source.stratum_counts))

        train = relabelled(self.data.train)
        if np.count_nonzero(train.stratum_counts) < 2:  # one decision for all teaches nothing, and needs no column
            train = context.train
        return replace(context, train=train, valid=relabelled(self.data.valid))


def _decisions(model: Model, cells: Cells) -> Decisions:
    return model.decide(model.predict_with_mask(cells)[0])
