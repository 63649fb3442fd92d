"""Every method behind one interface, and the tuning that each of them gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from diwift_dist.baselines import boosting, tabnet
from diwift_dist.baselines.data import BenchmarkData, Judge, MaskedPredictor, Trial, flip_rate
from diwift_dist.baselines.network import sized_trials
from diwift_dist.baselines.selectors import fit_cl2x, fit_invase, fit_l2x, fit_lasso, fit_tree, invase_trials
from diwift_dist.baselines.waterfall import WaterfallSearch
from diwift_dist.estimates import mean
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import fit_model, fit_reference
from diwift_dist.network.runtime import one_thread, seeded
from diwift_dist.seeds import derive_seed
from diwift_dist.tables.rows import Rows, in_memory
from diwift_dist.tasks.metrics import values_of


@dataclass(frozen=True)
class Method:
    title: str
    fit: Callable[..., MaskedPredictor]  # takes the table, and a trial as keywords
    trials: Callable[[BenchmarkData], list[Trial]] = lambda table: [{}]  # the likeliest first
    module: str | None = None  # of an optional package
    is_diwift: bool = False  # the others depend on no setting but the seed, the costs and the bounds
    classes_only: bool = False
    needs_costs: bool = False
    any_loss: bool = True  # or else, in regression, squared error alone

    @property
    def is_installed(self) -> bool:
        return self.module is None or find_spec(self.module) is not None


@dataclass(frozen=True)
class Tuned:
    """A method's best trial on a table, and its mean loss on validation rows."""

    table: BenchmarkData
    scorer: MaskedPredictor
    trial: Trial
    valid_loss: float


def _fit_routed(table: BenchmarkData) -> MaskedPredictor:
    objective = "profit" if table.settings.selection.objective == "profit" else "routed"
    fitted = fit_model(table.data, table.settings.updated({"selection.objective": objective}), stages=table.stages)
    return fitted.on_training_rows(SerialExecutor(), table.stages).model


def _fit_waterfall(table: BenchmarkData, **limits: float) -> MaskedPredictor:
    return WaterfallSearch.of(table.data, table.settings.updated({"selection": limits})).waterfall()


def _waterfall_trials(table: BenchmarkData) -> list[Trial]:
    """One, since it tunes itself. It names the limits, so that a kept result follows them."""
    return [table.settings.selection.model_dump(include={"max_cost", "cost_cap"}, exclude_none=True)]


def _fit_without_selection(table: BenchmarkData) -> MaskedPredictor:
    fitted = fit_reference(table.data, table.settings, stages=table.stages)
    return fitted.on_training_rows(SerialExecutor(), table.stages).model


def _fit_published(table: BenchmarkData, **changes: float) -> MaskedPredictor:
    unpriced: dict[str, object] = {"objective": "paper", "price": "auto", "monotone": {}}
    unpriced |= dict.fromkeys(("max_columns", "costs", "max_cost", "cost_cap", "agreement", "max_routes"))
    settings = table.settings.updated({"selection": unpriced, "paper": changes})
    return fit_model(table.data, settings, stages=table.stages).model


def _paper_trials(table: BenchmarkData) -> list[Trial]:
    return [{}, {"learning_rate": table.settings.paper.learning_rate / 5}, {"initial_logit": 2.0}]


METHODS = {
    "routed": Method("DIWIFT, routed", _fit_routed, is_diwift=True),
    "none": Method("No-selection", _fit_without_selection, is_diwift=True),
    "lightgbm": Method("LightGBM, all columns", boosting.fit, boosting.trials),
    "lightgbm-fixed": Method("LightGBM, fixed columns", boosting.fit, boosting.fixed_trials),
    "waterfall": Method("Waterfall", _fit_waterfall, _waterfall_trials, needs_costs=True),
    "lasso": Method("Lasso", fit_lasso, sized_trials),
    "tree": Method("Tree", fit_tree, sized_trials),
    "l2x": Method("L2X", fit_l2x, sized_trials),
    "cl2x": Method("CL2X", fit_cl2x, sized_trials, classes_only=True),
    "invase": Method("INVASE", fit_invase, invase_trials),
    "tabnet": Method("TabNet", tabnet.fit, tabnet.trials, "pytorch_tabnet", any_loss=False),
    "paper": Method("DIWIFT, as published", _fit_published, _paper_trials, is_diwift=True, classes_only=True),
}


def tune(method: Method, table: BenchmarkData, trials: Sequence[Trial]) -> Tuned:
    """The trial with the lowest validation loss."""
    valid = in_memory(table.data.valid)

    def attempt(trial: Trial) -> Tuned:
        with seeded(derive_seed(table.seed, "trial")):
            scorer = method.fit(table, **trial)
            losses = table.task.row_losses(valid.labels, scorer.predict_with_mask(valid.cells)[0])
        return Tuned(table, scorer, trial, mean(losses, valid.weights).value)

    return min(map(attempt, trials), key=lambda tuned: tuned.valid_loss)


def measure(tuned: Tuned, test: Rows, judge: Judge | None, seed: int) -> dict[str, object]:
    """Accuracy, size and, given a judge, faithfulness on the test rows; then the trial and its validation error."""
    table, metric = tuned.table, tuned.table.task.primary_metric
    with one_thread():
        predictions, masks = tuned.scorer.predict_with_mask(test.cells)
        metrics = values_of(table.estimates(test, predictions, masks))
        if judge is not None:
            metrics["flip_rate"] = flip_rate(table.task, tuned.scorer, test.cells, seed)
            metrics[f"judged_{metric}"] = values_of(table.estimates(test, judge(test.cells, masks), masks))[metric]
    if (target := table.data.encoder.target_scale) is None:
        metrics["valid_log_loss"] = tuned.valid_loss
    elif metric != "r2":
        metrics["valid_loss"] = tuned.valid_loss
    else:
        metrics["valid_rmse"] = (2 * tuned.valid_loss) ** 0.5 * target.scale
    return {**metrics, "trial": tuned.trial}
