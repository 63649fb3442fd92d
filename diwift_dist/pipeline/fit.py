"""The stages of one fit: pretrain, influence, select and retrain."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from diwift_dist.config import Settings
from diwift_dist.errors import InputError
from diwift_dist.executor import Executor, SerialExecutor
from diwift_dist.model import Model, restore_selector
from diwift_dist.networks.feature_design import design_features
from diwift_dist.networks.features import Features
from diwift_dist.networks.loss import losses
from diwift_dist.networks.predictor import Predictor
from diwift_dist.networks.runtime import resolve_device, seeded
from diwift_dist.networks.tree import TreeSelector
from diwift_dist.seeds import derive_seed
from diwift_dist.stages import Artifact, MemoryStages, Stages, stage_key
from diwift_dist.tables.batches import sample
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.rows import Cells
from diwift_dist.training import retrain as retraining
from diwift_dist.training.focus import focused
from diwift_dist.training.pretrain import pretrain, pretraining_steps
from diwift_dist.training.prices import StabilityPenalty
from diwift_dist.training.problem import Problem
from diwift_dist.training.questions import Plan
from diwift_dist.training.screen import screen
from diwift_dist.training.select import select
from diwift_dist.training.warm_start import carried_over

log = logging.getLogger(__name__)

_DESIGN_ROWS = 50_000
_DESIGN_CELLS = 10_000_000


class Prior(Protocol):
    """How often earlier selectors read each cell."""

    @property
    def key(self) -> str: ...

    @property
    def pull(self) -> float:
        """How hard the selector is drawn towards it, beyond the prices, as a share of the label entropy."""

    def __call__(self, cells: Cells) -> NDArray[np.float32]: ...

    def plan(self, cells: Cells) -> Plan | None:
        """An earlier selector's questions, if it asked any."""


@dataclass(frozen=True)
class Pretrained:
    """A predictor that is valid under any mask, and its features."""

    features: Features
    predictor: Predictor

    def to_tensors(self) -> dict[str, Tensor]:
        return self.features.to_tensors() | self.predictor.to_tensors()

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Pretrained":
        return cls(Features.from_tensors(tensors), Predictor.from_tensors(tensors))


@dataclass(frozen=True)
class Fitted:
    model: Model
    key: str
    facts: dict[str, Any]
    pretrained: Pretrained


@dataclass
class Fitting:
    """Each stage reads only earlier stages' artifacts, so a resumed fit computes what a fresh one would."""

    data: Dataset
    settings: Settings
    executor: Executor
    stages: Stages

    def run(self, name: str, inputs: dict[str, Any], compute: Callable[[], Artifact], stream: str = "") -> Artifact:
        def seeded_compute() -> Artifact:
            with seeded(derive_seed(self.settings.seed, stream or name)):
                return compute()

        return self.stages.run(name, inputs, seeded_compute)

    def open(self, artifact: Artifact) -> tuple[Problem, Predictor]:
        device, stored = resolve_device(self.settings.device), Pretrained.from_tensors(artifact.tensors)
        problem = Problem(stored.features.to(device), self.data.train, self.data.valid, self.settings)
        return problem, stored.predictor.copy(device)

    def open_focused(self, artifact: Artifact) -> tuple[Problem, Predictor]:
        problem, predictor = self.open(artifact)
        shown = artifact.tensors.get("allowed", problem.every_column).to(problem.features.device)
        return focused(problem, predictor, shown), predictor

    def always(self, device: torch.device | None = None) -> Tensor:
        selection, encoder = self.settings.selection, self.data.encoder
        for name in selection.always:
            if name not in encoder.names:
                cause = encoder.set_aside.get(name, "the table has no such column")
                raise InputError(f"Column {name!r} cannot always be read: {cause}")
        if selection.max_columns is not None and len(set(selection.always)) > selection.max_columns:
            raise InputError(f"More columns are always read than max_columns = {selection.max_columns:g} allows")
        return torch.tensor([name in selection.always for name in encoder.names], device=device)

    def pretrain(self, warm_start: Model | None = None, published: bool = False) -> Artifact:
        data, settings = self.data, self.settings

        def compute() -> Artifact:
            count = min(_DESIGN_ROWS, max(_DESIGN_CELLS // len(data.encoder.names), 1000))
            features = design_features(
                data.encoder.columns, sample(data.train, count, derive_seed(settings.seed)), published
            )
            problem = Problem(features.to(resolve_device(settings.device)), data.train, data.valid, settings)
            start = problem.new_predictor()
            if warm_start is not None:
                start = carried_over(warm_start, problem, data.encoder, start)
            predictor = pretrain(problem, start, self.executor, not published, stage_key("pretrain", inputs))
            facts = {"pretrain_steps": pretraining_steps(problem), "label_entropy": problem.entropy}
            return Artifact(Pretrained(features, predictor).to_tensors(), facts)

        inputs = settings.model_dump(
            mode="json", include={"seed", "workers", "effort", "device", "network", "pretrain"}
        )
        inputs |= {"data": data.key, "warm_start": warm_start and warm_start.digest, "published": published}
        return self.run("pretrain", inputs, compute)

    def influence(self, pretrained: Artifact) -> Artifact:
        def compute() -> Artifact:
            problem, predictor = self.open_focused(pretrained)
            screened = screen(problem, predictor, self.always(problem.features.device), self.executor)
            withheld = [vars(entry) | {"column": self.data.encoder.names[entry.column]} for entry in screened.withheld]
            tensors = Pretrained(problem.features, screened.predictor).to_tensors()
            facts = {"influence": screened.solution.facts(), "withheld": withheld}
            return Artifact(tensors | {"allowed": screened.allowed.cpu()}, pretrained.facts | facts)

        settings = self.settings
        inputs = {"after": pretrained.key, "influence": settings.influence, "always": settings.selection.always}
        return self.run("influence", inputs, compute)

    def select(self, screened: Artifact, prior: Prior | None) -> Artifact:
        inputs = {"after": screened.key, "selection": self.settings.selection}

        def compute(penalty: StabilityPenalty | None = None) -> Artifact:
            problem, predictor = self.open_focused(screened)
            allowed = screened.tensors["allowed"].to(problem.features.device)
            chosen = select(problem, predictor, allowed, self.always(allowed.device), self.executor, penalty)
            tensors = Pretrained(problem.features.kept(chosen.selector.needed)[0], chosen.predictor).to_tensors()
            tensors |= {f"selector.{name}": value.cpu() for name, value in chosen.selector.state_dict().items()}
            facts = {"price": chosen.price, "columns_per_row": chosen.columns_per_row}
            return Artifact(tensors, screened.facts | facts | {"selector": chosen.selector.describe()})

        plain, alpha = self.run("select", inputs, compute), self.settings.stability.alpha
        if prior is None or not alpha or not plain.facts["columns_per_row"]:
            return plain

        def factors(cells: Tensor) -> Tensor:
            return torch.exp(-alpha * (2 * cells.new_tensor(prior(cells.cpu().numpy())) - 1))

        penalty = StabilityPenalty(factors, prior.pull, plain.facts["columns_per_row"], prior.plan)
        inputs |= {"prior": prior.key, "alpha": alpha}
        return self.run("select_stably", inputs, lambda: compute(penalty), stream="select")

    def retrain(self, earlier: Artifact) -> Artifact:
        """Behind the earlier stage's selector or, where it has none, with every column."""
        selecting = "selector" in earlier.facts
        objective = self.settings.selection.objective if selecting else "none"

        def compute() -> Artifact:
            problem, start = self.open(earlier) if objective == "paper" else self.open_focused(earlier)
            steps = problem.steps(self.settings.retrain.steps, retraining.USUAL_STEPS)
            if selecting:
                selector = restore_selector(problem.features, earlier.facts["selector"], earlier.tensors)
            else:  # it makes up for the steps that the predictor takes during selection
                selector, steps = TreeSelector.constant(problem.every_column), 2 * steps
            predictor = retraining.retrain(problem, start, selector.masks, steps, plain=objective == "paper")
            may_read_nothing = objective == "routed" and not self.settings.selection.always
            if may_read_nothing and not retraining.finds_signal(problem, predictor, selector.masks):
                log.warning("No column predicts the labels well enough to pay its price, so the model reads nothing.")
                selector = TreeSelector.constant(~problem.every_column)
                problem = problem.restricted(start, selector.needed)[0]
                predictor = retraining.constant_predictor(problem)
            valid = problem.valid_sample
            masks = selector.masks(valid.cells)
            loss = valid.mean(losses(predictor(problem.features.view(valid.inputs, masks)), valid.labels))
            facts = {key: value for key, value in earlier.facts.items() if key not in ("selector", "columns_per_row")}
            facts["valid"] = {"log_loss": loss, "columns_per_row": valid.mean(masks.sum(1).float())}
            withheld = [entry["column"] for entry in facts.setdefault("withheld", [])]
            model = Model(self.data.encoder, problem.features, selector, predictor, objective, withheld)
            return Artifact(model.tensors(), {"model": model.description(), "facts": facts})

        inputs = {"after": earlier.key, "retrain": self.settings.retrain}
        return self.run("retrain" if selecting else "no_selection", inputs, compute)


def fit_model(
    data: Dataset,
    settings: Settings,
    executor: Executor | None = None,
    stages: Stages | None = None,
    *,
    prior: Prior | None = None,
    warm_start: Model | None = None,
) -> Fitted:
    fitting = Fitting(data, settings, executor or SerialExecutor(), stages or MemoryStages())
    fitting.always()
    objective = settings.selection.objective
    if objective == "paper":
        from diwift_dist.pipeline.paper import fit_published

        return fit_published(fitting)
    pretrained = fitting.pretrain(warm_start)
    chosen = pretrained if objective == "none" else fitting.select(fitting.influence(pretrained), prior)
    return fitted_from(fitting.retrain(chosen), pretrained)


def fitted_from(final: Artifact, pretrained: Artifact) -> Fitted:
    model = Model.restore(final.facts["model"], final.tensors)
    return Fitted(model, final.key, final.facts["facts"], Pretrained.from_tensors(pretrained.tensors))


def fit_reference(
    data: Dataset, settings: Settings, executor: Executor | None = None, stages: Stages | None = None
) -> Fitted:
    """The same network, pretrained alike and trained as long, that reads every column."""
    return fit_model(data, settings.updated({"selection.objective": "none"}), executor, stages)
