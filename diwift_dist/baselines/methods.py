"""Every method behind one interface, and the tuning that each of them gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from diwift_dist.baselines import boosting, invase, l2x, rankings, tabnet
from diwift_dist.baselines.network import sized_trials
from diwift_dist.baselines.task import Task, Trial, in_memory
from diwift_dist.evaluation.faithfulness import Judge, Scorer, flip_rate, judged_auc
from diwift_dist.evaluation.metrics import classification_metrics
from diwift_dist.networks.runtime import one_thread, seeded
from diwift_dist.pipeline.fit import fit_model, fit_reference
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.rows import Rows


@dataclass(frozen=True)
class Method:
    title: str
    fit: Callable[..., Scorer]  # takes a task, and a trial as keywords
    trials: Callable[[Task], list[Trial]] = lambda task: [{}]  # the likeliest first
    module: str | None = None  # of an optional package
    is_diwift: bool = False  # the others depend on no setting but the seed and max_columns

    @property
    def is_installed(self) -> bool:
        return self.module is None or find_spec(self.module) is not None


@dataclass(frozen=True)
class Tuned:
    scorer: Scorer
    trial: Trial
    valid_log_loss: float


def _fit_routed(task: Task) -> Scorer:
    return fit_model(task.data, task.settings.updated({"selection.objective": "routed"}), stages=task.stages).model


def _fit_without_selection(task: Task) -> Scorer:
    return fit_reference(task.data, task.settings, stages=task.stages).model


def _fit_published(task: Task, **changes: float) -> Scorer:
    unpriced = {"objective": "paper", "price": "auto", "max_columns": None}
    settings = task.settings.updated({"selection": unpriced, "paper": changes})
    return fit_model(task.data, settings, stages=task.stages).model


def _paper_trials(task: Task) -> list[Trial]:
    return [{}, {"learning_rate": task.settings.paper.learning_rate / 5}, {"initial_logit": 0.0}]


METHODS = {
    "routed": Method("DIWIFT, routed", _fit_routed, is_diwift=True),
    "none": Method("No-selection", _fit_without_selection, is_diwift=True),
    "lightgbm": Method("LightGBM, all columns", boosting.fit, boosting.trials, "lightgbm"),
    "lightgbm-fixed": Method("LightGBM, fixed columns", boosting.fit, boosting.fixed_trials, "lightgbm"),
    "lasso": Method("Lasso", rankings.fit_lasso, sized_trials),
    "tree": Method("Tree", rankings.fit_tree, sized_trials),
    "l2x": Method("L2X", l2x.fit_l2x, sized_trials),
    "cl2x": Method("CL2X", l2x.fit_cl2x, sized_trials),
    "invase": Method("INVASE", invase.fit, invase.trials),
    "tabnet": Method("TabNet", tabnet.fit, tabnet.trials, "pytorch_tabnet"),
    "paper": Method("DIWIFT, as published", _fit_published, _paper_trials, is_diwift=True),
}


def tune(method: Method, task: Task, trials: Sequence[Trial]) -> Tuned:
    """The trial with the lowest validation log loss."""
    valid = in_memory(task.data.valid)

    def attempt(trial: Trial) -> Tuned:
        with seeded(derive_seed(task.seed, "trial")):
            scorer = method.fit(task, **trial)
            figures = classification_metrics(valid.labels, scorer.score(valid.cells)[0], valid.weights)
        return Tuned(scorer, trial, figures["log_loss"])

    return min(map(attempt, trials), key=lambda tuned: tuned.valid_log_loss)


def measure(tuned: Tuned, test: Rows, judge: Judge | None, seed: int) -> dict[str, Any]:
    """Accuracy, size and, given a judge, faithfulness on the test rows."""
    with one_thread():
        probabilities, masks = tuned.scorer.score(test.cells)
        figures = classification_metrics(test.labels, probabilities, test.weights)
        figures["columns_per_row"] = float(np.average(masks.sum(1), weights=test.weights))
        if judge is not None:
            figures["flip_rate"] = flip_rate(tuned.scorer, test.cells, seed)
            figures["judged_auc"] = judged_auc(judge, test, masks)
    return figures | {"valid_log_loss": tuned.valid_log_loss, "trial": tuned.trial}
