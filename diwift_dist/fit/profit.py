"""Selection under the profit objective: a teacher is cross-fitted, and a buying policy is grown on its answers."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from diwift_dist.arrays import Float32s
from diwift_dist.boosting.trees import BoostingStart, boost, boosting_rows
from diwift_dist.config.run import DecisionSettings
from diwift_dist.costs.payoff import Payoff
from diwift_dist.executor import Executor
from diwift_dist.fit.completion import complete
from diwift_dist.fit.method import Selecting, directions, objective_of
from diwift_dist.fit.select import ADAPTATION_STEPS
from diwift_dist.fit.stage import FitFacts, Selected, TrainedSurrogate
from diwift_dist.model import Model
from diwift_dist.model.boosted import BoostedHead
from diwift_dist.model.head import raw_in_blocks
from diwift_dist.model.tree import Tree
from diwift_dist.network.context import TrainingContext, rows_to_hold
from diwift_dist.network.feature_design import design_tree_features
from diwift_dist.network.pretrain import adapted
from diwift_dist.selection.objective import Objective
from diwift_dist.selection.profit import Market, PolicySearch
from diwift_dist.selection.purchases import Baskets, Book, in_full, offers
from diwift_dist.selection.splitting import Conditions
from diwift_dist.stability.prior import tolerates
from diwift_dist.tables.dataset import fold_numbers
from diwift_dist.tables.encoder import Encoder
from diwift_dist.tables.rows import UNFETCHED_CELL, Cells, Masks, Rows, sample
from diwift_dist.tables.scorable import ever_fetched, is_log

POLICY_ROWS = 16_000  # the most training and validation rows on which a policy is grown
MIN_PART_ROWS = 1000  # of either kind, if there are so many
ROUTING_COLUMNS = 40  # those that the teacher uses most, which a split may test
TEACHER_FOLDS = 4
TEACHER_ROUNDS = 500  # the most, on a middling table
TEACHER_ROWS = 24_000  # that each fold's trees train on, if rows under several masks each can make up so many
TEACHER_COPIES = (2, 4)  # the fewest and the most masks for a row
TEACHER_MIN_GAIN = 0.001  # relative; what the held-out loss must keep falling by


@dataclass(frozen=True)
class CrossFittedTrees:
    """Boosted trees that were trained on random baskets. Each row is answered by those of the fold that left it out.

    folds: [rows]. heads: by fold; None where no tree could split.
    """

    cells: Cells
    folds: NDArray[np.intp]
    heads: dict[int, BoostedHead | None]
    intercept: float

    @classmethod
    def fit(
        cls, encoder: Encoder, rows: Rows, held: Masks, on_offer: Masks, directions: NDArray, rounds: int, seed: int
    ) -> "CrossFittedTrees":
        rng, readable = np.random.default_rng(seed), held | on_offer.any(0)
        folds = fold_numbers(rows.strata, TEACHER_FOLDS, seed, rows.groups, rows.periods)
        totals = np.bincount(rows.labels, rows.weights, 2) + 1e-6
        start = BoostingStart(np.array([logit(totals[1] / totals.sum())], np.float32), None, 0.0)
        copies = int(np.clip(TEACHER_ROWS // len(rows), *TEACHER_COPIES))
        min_gain = TEACHER_MIN_GAIN * encoder.task.loss.null_loss(totals)  # type: ignore[arg-type]

        def masked(part: Rows) -> tuple[Rows, Masks]:
            """Each row several times, with from none to all of the offers. Together the copies weigh as it does."""
            densities = (np.arange(copies).repeat(len(part)) + rng.random(copies * len(part))) / copies * 1.3 - 0.1
            bought = rng.random((len(densities), len(on_offer))) < densities[:, None]
            return Rows.concatenate(
                [replace(part, weights=part.weights / np.float32(copies))] * copies
            ), held | bought @ on_offer

        heads = {}
        for fold in np.unique(folds).tolist():
            train, held_out = rows.take(folds != fold), rows.take(folds == fold)
            features = design_tree_features(encoder, train, readable, directions != 0)
            training = boosting_rows(features, start, *masked(train), training=True)
            validation = boosting_rows(features, start, *masked(held_out), training=False)
            heads[fold] = boost(encoder.task, features, training, validation, directions, rounds, min_gain, seed)
        return cls(rows.cells, folds, heads, start.intercept.item())

    def __call__(self, columns: Masks) -> Float32s:
        log_odds = np.full(len(self.cells), self.intercept, np.float32)
        for fold, head in self.heads.items():
            if head is not None:
                own = self.folds == fold
                cells = self.cells[own]
                log_odds[own] += raw_in_blocks(head, cells, np.broadcast_to(columns, cells.shape), 1)[:, 0]
        return log_odds

    @property
    def usage(self) -> NDArray[np.int64]:
        """[columns]: how many of the trees' nodes test each."""
        return sum((head.split_counts for head in self.heads.values() if head), np.zeros(self.cells.shape[1], np.int64))


@dataclass(frozen=True)
class Buy(Selecting):
    """Choose what each row buys, for the least cost of errors and fees together."""

    decision: DecisionSettings

    def compute(self, executor: Executor) -> Selected:
        context, surrogate = self.open(self.screened.network, self.screened.allowed)
        encoder, selection = self.data.encoder, self.selection
        objective, payoff = objective_of(context, encoder, selection), Payoff.of(self.decision, encoder)
        assert payoff is not None
        limits, allowed = (
            objective.limits,
            (self.screened.allowed.cpu().numpy() & ever_fetched(self.data)) | objective.always,
        )
        held = in_full(objective.always, limits.costs, allowed)
        on_offer = offers(held, limits.costs, allowed)
        rows, valid = self._rows(context)
        rounds, signs = context.steps(selection.steps, TEACHER_ROUNDS), directions(encoder, selection.monotone)
        teacher = CrossFittedTrees.fit(encoder, rows, held, on_offer, signs, rounds, context.seed("teacher"))

        known = None
        if is_log(self.data):
            cells, guessed = complete(rows, context, surrogate, encoder, limits.costs, allowed)
            rows, teacher = replace(rows, cells=cells), replace(teacher, cells=cells)
            known = replace(teacher, cells=np.where(guessed, UNFETCHED_CELL, cells))
        rows = replace(rows, weights=rows.weights / rows.weights.sum())
        book = Book(rows, valid | (not self.screened.facts.get("rows_differ")), payoff, teacher, known)
        previous = self._previous_tree(rows.cells, allowed, objective, held)
        earlier = () if previous is None else previous.surely_read
        baskets = Baskets.search(book, held, on_offer, limits, teacher.usage, earlier)
        most_used = np.argsort(np.argsort(-teacher.usage, kind="stable")) < ROUTING_COLUMNS
        routable = (most_used | objective.always) & allowed & objective.routable
        conditions = Conditions.of(rows.cells, routable, encoder.categorical)
        market = Market(baskets, limits, conditions, self._penalties(baskets))
        policy, shortfall = PolicySearch(market, valid, selection.depth).best(previous)

        tree = policy.tree
        surrogate = adapted(context, surrogate, tree, context.steps(selection.steps, ADAPTATION_STEPS))
        context, surrogate = context.restricted(surrogate, context.features.tensor(tree.needed))
        kind = policy.kind if policy.kind == "previous" or tree.routing.any() else "fixed"
        facts = self.screened.facts | FitFacts(candidate=kind)
        if self.prior is not None:
            facts["prior_held"] = shortfall is None or tolerates(self.prior.alpha, shortfall, book.constant_cost)
        return Selected(TrainedSurrogate(context.features, surrogate), tree, facts)

    def _rows(self, context: TrainingContext) -> tuple[Rows, Masks]:
        """A sample of the training and validation rows in random order, and which are the latter."""
        sources, parts = (context.train, context.valid), []
        share = rows_to_hold(context.features.column_count, POLICY_ROWS) / sum(map(len, sources))
        for source in sources:
            part = sample(source, max(round(share * len(source)), MIN_PART_ROWS), context.seed("policy rows"))
            parts.append(replace(part, weights=part.weights * np.float32(len(source) / len(part))))
        parts[1] = replace(parts[1], ids=parts[1].ids + parts[0].ids.max() + 1)  # rows of two frames may share an id
        rows = Rows.concatenate(parts)
        order = np.random.default_rng(context.seed("policy order")).permutation(len(rows))
        return replace(rows, weights=rows.weights / rows.weights.mean()).take(order), order >= len(parts[0])

    def _previous_tree(self, cells: Cells, allowed: Masks, objective: Objective, held: Masks) -> Tree | None:
        """Recoded, and with whole purchases at today's prices; None if some row may no longer buy what it did."""
        tree = self.prior.prior.previous_tree(cells, allowed, objective.routable) if self.prior else None
        if tree is None:
            return None
        reads = in_full(tree.reads | held, objective.costs, allowed) & tree.is_leaf[:, None]
        return replace(tree, reads=reads) if objective.limits.allow_row(reads).all() else None

    def _penalties(self, baskets: Baskets) -> Float32s:
        """[rows, baskets]: the stability prior on what is bought, in money."""
        rows, bought = baskets.book.rows, baskets.columns & ~baskets.columns[0]
        if self.prior is None:
            return np.zeros(baskets.log_odds.shape, np.float32)
        shares = self.prior.penalties(rows.cells) @ bought.T.astype(np.float32)
        return shares * (rows.weights * np.float32(baskets.book.constant_cost))[:, None]


def for_profit(model: Model, decision: DecisionSettings) -> Model:
    """With the payoff and the threshold for which its policy was grown."""
    payoff = Payoff.of(decision, model.encoder)
    assert payoff is not None
    return replace(model, objective="profit", payoff=payoff, threshold=payoff.threshold)
