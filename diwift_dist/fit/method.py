"""The stages of the routed method, in order: pretrain, screen, select and retrain; or settle, under `agreement`."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.boosting.teacher import BoostedTeacher
from diwift_dist.config.method import InfluenceSettings, RetrainSettings, SelectionSettings
from diwift_dist.config.run import DecisionSettings
from diwift_dist.costs.cost_table import cost_model
from diwift_dist.estimates import proportion
from diwift_dist.executor import Executor
from diwift_dist.fit.completion import completed
from diwift_dist.fit.decisions import with_threshold
from diwift_dist.fit.own_log import on_explored_rows
from diwift_dist.fit.retrain import Recipe, Retraining, constant_predictor, first_tree_rows
from diwift_dist.fit.select import select, settling_trees
from diwift_dist.fit.stage import (
    AgreementReached,
    FitFacts,
    PartlyWithheldColumn,
    Retrained,
    RowsUsed,
    Screened,
    Selected,
    Stage,
    TrainedSurrogate,
    ValidationScore,
    WithheldColumn,
    with_rows_used,
)
from diwift_dist.fit.totals import with_true_total
from diwift_dist.influence.screen import screen, shows_harm
from diwift_dist.influence.shift import rows_differ
from diwift_dist.influence.solvers import InfluenceEstimator
from diwift_dist.model import Model
from diwift_dist.model.predictors import Blend, CompleteRowHead
from diwift_dist.model.tree import Tree
from diwift_dist.network.additive import columns_beat_chance, outputs_beat_chance
from diwift_dist.network.context import TrainingContext, is_large, rows_to_hold
from diwift_dist.network.feature_design import design_features
from diwift_dist.network.label_rates import TableTotals
from diwift_dist.network.pretrain import pretrain, pretraining_steps, regularised, warm_start_weights
from diwift_dist.network.runtime import resolve_device
from diwift_dist.paper.selector import unit_range
from diwift_dist.runs.stages import Stages, stage_key
from diwift_dist.seeds import derive_seed
from diwift_dist.selection.evaluator import Evaluator
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.round_thresholds import with_round_thresholds
from diwift_dist.selection.settling import Decisions, within_decisions
from diwift_dist.stability.prior import StabilityPenalty
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import SAMPLE_ROWS, Cells, MemorySource, RowSource, sample
from diwift_dist.tables.scorable import ever_fetched, is_log, require_whole
from diwift_dist.tasks import Classification

SETTLING_ROWS = 50_000  # the most training rows, and validation rows, that the all-columns model decides for it
SETTLING_STEPS = 1400  # in which the surrogate learns those decisions
RETRAIN_STEPS = 600
NO_SELECTION_STEP_FACTOR = 2.0  # makes up for the steps that the surrogate takes during selection

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pretrain(Stage[Screened]):
    """Design the features, and train a network under random masks; or on whole rows, as `published`."""

    warm_start: Model | None = None
    published: bool = False
    until: float = 1.0  # the share of the steps after which the weights are taken
    without: tuple[int, ...] = ()  # columns that get no features; a network that leans on them misjudges the others

    name = "pretrain"
    result_type = Screened

    def compute(self, executor: Executor) -> Screened:
        data, settings = self.data, self.settings
        rows = sample(data.train, rows_to_hold(len(data.encoder.names)), derive_seed(settings.seed))
        kept = ~np.isin(np.arange(len(data.encoder.names)), self.without)
        totals = TableTotals.of(data.encoder, data.train, executor) if is_large(data.train, len(kept)) else None
        features = design_features(data.encoder, rows, totals).kept(torch.from_numpy(kept))[0]
        features = unit_range(features) if self.published else features
        context = TrainingContext.of(data, features.to(resolve_device(settings.device)), settings)
        start = context.new_predictor()
        if self.warm_start is not None:
            start = warm_start_weights(self.warm_start, context, data.encoder, start)
        predictor = pretrain(
            context, start, executor, not self.published, stage_key(self.name, self.inputs), self.until
        )
        predictor = predictor if self.published else regularised(context, predictor, context.every_column)
        facts = FitFacts(pretrain_steps=pretraining_steps(context), null_loss=context.null_loss)
        drawn = facts["pretrain_steps"] * settings.network.batch_size * settings.workers
        facts["rows_used"] = RowsUsed(pretrain=min(len(data.train), drawn))
        facts["rows_differ"] = rows_differ(data, settings.seed)
        if isinstance(context.task, Classification):
            facts["label_entropy"] = context.null_loss
        return Screened(TrainedSurrogate(features, predictor), context.every_column, facts)


@dataclass(frozen=True)
class Screen(Stage[Screened]):
    """Solve for the influence, and withhold the columns whose meaning shifts; `by_rows`, only where it does.

    The solve is skipped where the rows are alike and no column does harm, unless it is spread over several workers.
    """

    pretrained: Screened
    influence: InfluenceSettings
    always: tuple[str, ...]
    by_rows: bool

    name = "influence"
    result_type = Screened

    def compute(self, executor: Executor) -> Screened:
        context, predictor = self.open(self.pretrained.network, self.pretrained.allowed)
        if is_log(self.data) and not (self.pretrained.facts.get("rows_differ") or shows_harm(context, predictor)):
            context = on_explored_rows(context, self.data)  # any other shift is plainer in all the validation rows
        solves = self.pretrained.facts.get("rows_differ", True) or self.settings.workers > 1
        if self.influence.screen and not solves and not shows_harm(context, predictor):
            nothing = FitFacts(withheld=[], withheld_in_part=[], influence_skipped=True)
            return replace(self.pretrained, facts=self.pretrained.facts | nothing)
        screened = screen(context, self.influence, predictor, self.column_mask(self.always), self.by_rows, executor)
        withheld = [
            WithheldColumn(column=self.data.encoder.names[one.column], gain=one.gain, standard_error=one.standard_error)
            for one in screened.withheld
        ]
        facts = self.pretrained.facts | FitFacts(withheld=withheld)
        if screened.solution is not None:
            facts["influence"] = screened.solution.report()
        names = self.data.encoder.names
        in_part = [
            PartlyWithheldColumn(column=names[one.column], by=names[one.split.columns[0]], gain=one.gain)
            for one in screened.regions
        ]
        facts |= FitFacts(withheld_in_part=in_part, influence_skipped=screened.direction is None)
        facts["rows_differ"] = bool(facts.get("rows_differ") or withheld or in_part)
        return Screened(
            TrainedSurrogate(context.features, screened.predictor),
            screened.allowed,
            facts,
            screened.direction,
            screened.regions,
        )


@dataclass(frozen=True)
class Selecting(Stage[Selected]):
    """A stage that chooses each row's columns, perhaps drawn towards earlier selections by a prior."""

    screened: Screened
    selection: SelectionSettings
    prior: StabilityPenalty | None

    stream = "select"
    result_type = Selected

    @property
    def name(self) -> str:
        return "select" if self.prior is None else "select_stably"


@dataclass(frozen=True)
class Select(Selecting):
    """For the least loss at a price on each cell."""

    influence: InfluenceSettings

    def compute(self, executor: Executor) -> Selected:
        context, surrogate = self.open(self.screened.network, self.screened.allowed)
        objective = objective_of(context, self.data.encoder, self.selection)
        estimator = InfluenceEstimator(context.loss, self.influence, executor, context.seed("selection influence"))
        allowed, h = self.screened.allowed.cpu().numpy(), self.screened.direction
        h = None if h is None else h.to(context.features.device)
        teacher = BoostedTeacher(self.data.encoder, executor, context.seed("teacher"))
        regions, differ = self.screened.regions, self.screened.facts["rows_differ"]
        if is_log(self.data):
            allowed = allowed & ever_fetched(self.data)
            context = completed(context, surrogate, self.data.encoder, objective.costs, allowed)
        chosen = select(
            context, self.selection, surrogate, allowed, objective, self.prior, h, regions, estimator, teacher, differ
        )
        network = TrainedSurrogate(
            context.features.kept(context.features.tensor(chosen.selector.needed))[0], chosen.surrogate
        )
        facts = self.screened.facts | FitFacts(price=chosen.price, candidate=chosen.kind)
        facts |= with_rows_used(facts, chosen.rows)
        if self.prior is not None:
            facts["prior_held"] = chosen.prior_held
        return Selected(network, chosen.selector, facts)


@dataclass(frozen=True)
class Retrain(Stage[Retrained]):
    """Train the final predictor behind the frozen selector."""

    selected: Selected
    retrain: RetrainSettings
    always: tuple[str, ...]
    monotone: Mapping[str, int]
    profit: bool

    name = "retrain"
    result_type = Retrained

    def compute(self, executor: Executor) -> Retrained:
        network, selector, encoder = self.selected.network, self.selected.selector, self.data.encoder
        context, surrogate = self.open(network, torch.ones(network.features.column_count, dtype=torch.bool))
        retraining = Retraining(context, encoder, surrogate, selector, directions(encoder, self.monotone), self.profit)
        pairs = retraining.choose_pairs() if self.retrain.pairs else ()
        predictor, recipe = retraining.choose(context.steps(self.retrain.steps, RETRAIN_STEPS), pairs)
        model = Model(encoder, selector, predictor, "routed", [])
        exposure = np.array([column.exposure for column in encoder.columns])
        if not (
            len(set(self.always)) > exposure.sum()
            or outputs_beat_chance(context, valid_outputs(context, model))
            or self._has_signal(context)
        ):
            log.warning("No column predicts the labels well enough to pay its price, so the model reads nothing.")
            model, recipe = replace(model, selector=Tree.leaf(exposure), predictor=constant_predictor(context)), None
        return finished(context, model, self.selected.facts, recipe)

    def _has_signal(self, context: TrainingContext) -> bool:
        """Among all the columns that selection had, since those that it chose go with the training labels anyway."""
        encoder, withheld = self.data.encoder, [one["column"] for one in self.selected.facts.get("withheld", [])]
        rows = sample(self.data.train, rows_to_hold(len(encoder.names), SAMPLE_ROWS), context.seed("signal"))
        return columns_beat_chance(context, design_features(encoder, rows), ~np.isin(encoder.names, withheld))


@dataclass(frozen=True)
class NoSelection(Stage[Retrained]):
    """The same retraining with every column, as the reference."""

    pretrained: Screened
    retrain: RetrainSettings
    monotone: Mapping[str, int]

    name = "no_selection"
    result_type = Retrained

    def compute(self, executor: Executor) -> Retrained:
        context, surrogate = self.open(self.pretrained.network, self.pretrained.allowed)
        allowed = self.pretrained.allowed.to(context.features.device) & context.features.tensor(ever_fetched(self.data))
        context, surrogate = context.restricted(surrogate, allowed)
        selector, encoder = Tree.leaf(allowed.cpu().numpy().copy()), self.data.encoder
        retraining = Retraining(context, encoder, surrogate, selector, directions(encoder, self.monotone))
        steps = round(NO_SELECTION_STEP_FACTOR * context.steps(self.retrain.steps, RETRAIN_STEPS))
        pairs = retraining.choose_pairs() if self.retrain.pairs else ()
        predictor, recipe = retraining.choose(steps, pairs)
        return finished(context, Model(encoder, selector, predictor, "none", []), self.pretrained.facts, recipe)


def directions(encoder: Encoder, monotone: Mapping[str, int]) -> NDArray[np.int64]:
    """[columns]: 1 or -1 for a monotone column, and else 0."""
    return np.array([monotone.get(name, 0) for name in encoder.names])


def objective_of(context: TrainingContext, encoder: Encoder, selection: SelectionSettings) -> Objective:
    always, monotone = np.isin(encoder.names, selection.always), directions(encoder, selection.monotone) != 0
    return Objective.of(selection, cost_model(selection, encoder), always, monotone, context.task, context.null_loss)


def valid_outputs(context: TrainingContext, model: Model) -> Tensor:
    """[validation sample, n_outputs]."""
    cells = context.valid_sample.cells.cpu().numpy()
    return context.features.tensor(model.raw_predict(cells, model.masks(cells))).float()


def finished(context: TrainingContext, model: Model, facts: FitFacts, recipe: Recipe | None = None) -> Retrained:
    """The model with round thresholds and its withheld columns, and the facts with its validation score."""
    valid, model = context.valid_sample, with_true_total(model, context.train, context.valid, context.seed("total"))
    if isinstance(model.selector, Tree):
        cells = torch.cat([context.train_sample.cells, valid.cells]).cpu().numpy()
        model = replace(model, selector=with_round_thresholds(model.selector, model.encoder.columns, cells))
    loss = valid.mean(context.loss.value(valid_outputs(context, model), valid.labels))
    counts = context.features.tensor(model.masks(valid.cells.cpu().numpy()).sum(1)).float()
    score = ValidationScore(loss=loss, columns_per_row=valid.mean(counts))
    if isinstance(context.task, Classification):
        score["log_loss"] = loss
    withheld = facts.get("withheld", [])
    model = replace(model, withheld_columns=[entry["column"] for entry in withheld])
    columns = len(model.encoder.names)
    boosted = first_tree_rows(context.train, columns) if recipe else rows_to_hold(columns)
    facts = facts | with_rows_used(facts, RowsUsed(boost=min(len(context.train), boosted), calibrate=len(valid)))
    return Retrained(model, facts | FitFacts(withheld=withheld, valid=score), recipe)


@dataclass(frozen=True)
class Settle(Stage[Retrained]):
    """Stop each row once it is unlikely to be decided otherwise than by `reference`, the all-columns model.

    A row that stops is scored by a predictor trained on the labels, so its probability is calibrated. One that never
    does is scored by the reference itself.

    refitted: the reference after any refit, whose decisions are those to match. `reference` sets the threshold, and
    stands in the result until `completed` replaces it.
    """

    screened: Screened
    reference: Retrained
    refitted: Retrained
    selection: SelectionSettings
    retrain: RetrainSettings
    decision: DecisionSettings
    prior: StabilityPenalty | None = None

    name = "settle"
    result_type = Retrained

    def compute(self, executor: Executor) -> Retrained:
        selection, encoder, target = self.selection, self.data.encoder, self.selection.agreement
        assert target is not None
        first = with_threshold(self.reference.model, self.data.valid, self.decision, executor)
        reference = replace(first, predictor=self.refitted.model.predictor)
        context, surrogate = self.open(self.screened.network, self.screened.allowed)
        decided, allowed = self._decided_by(reference, context), reference.selector.needed
        objective = objective_of(context, encoder, selection)
        steps = context.steps(selection.steps, SETTLING_STEPS)
        trees = settling_trees(decided, selection, surrogate, allowed, objective, self.prior, steps)

        draft = trees.cheapest(trees.teacher_decisions, target)
        narrower, start = context.restricted(surrogate, context.features.tensor(allowed))
        signs = directions(encoder, selection.monotone)
        retraining = Retraining(narrower, encoder, start, draft, signs, tree_rows=rows_to_hold(len(signs)))
        pairs = retraining.choose_pairs() if self.retrain.pairs else ()
        partial = retraining.choose(context.steps(self.retrain.steps, RETRAIN_STEPS), pairs)[0]
        model = replace(reference, predictor=_settling(partial, reference), objective="routed")
        valid = trees.judge.valid.evaluator

        def decide(tree: Tree, rows: Evaluator) -> Decisions:
            return _decisions(replace(model, selector=tree), rows.cells)

        tree = trees.cheapest(decide, target)
        parts = within_decisions(decide(tree, valid), valid.labels, valid.weights.astype(np.float64))
        share, interval = min(proportion(*part) for part in parts)
        if share < target:
            log.warning("The limits on columns and cost allow an agreement of only %.3f", share)
        reached = AgreementReached(target=target, reached=share, interval=interval, rows=len(valid.labels))
        facts = self.screened.facts | FitFacts(candidate="forward", agreement=reached)
        return finished(context, replace(model, selector=tree, predictor=_settling(partial, first)), facts)

    def completed(self, settled: Retrained, executor: Executor, stages: Stages) -> Retrained:
        """This stage's result, in which the refitted reference scores the rows that never stop."""
        (head,) = settled.model.predictor.heads
        assert isinstance(head, CompleteRowHead)
        return replace(
            self.refitted, model=replace(settled.model, predictor=_settling(head.partial, self.refitted.model))
        )

    def _decided_by(self, reference: Model, context: TrainingContext) -> TrainingContext:
        """A context on samples of the rows, with the reference's decisions as their labels."""
        count = rows_to_hold(context.features.column_count, SETTLING_ROWS)

        def relabelled(source: RowSource) -> RowSource:
            rows = sample(source, count, context.seed("decided"))
            return MemorySource(replace(rows, labels=_decisions(reference, rows.cells)), len(source.stratum_counts))

        whole = require_whole(self.data, "agreement")
        train = relabelled(whole.train)
        if np.count_nonzero(train.stratum_counts) < 2:  # one decision for all teaches nothing, and needs no column
            train = context.train
        return replace(context, train=train, valid=relabelled(whole.valid))


def _settling(partial: Blend, reference: Model) -> Blend:
    head = CompleteRowHead(partial, reference.predictor, reference.selector.needed)
    return Blend((head,), np.ones(1, np.float32), np.zeros_like(partial.intercept))


def _decisions(model: Model, cells: Cells) -> Decisions:
    return model.decide(model.predict_with_mask(cells)[0], cells)
