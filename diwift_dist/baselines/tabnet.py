"""TabNet (Arik and Pfister, 2021), through the pytorch-tabnet package."""

import contextlib
import io
import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from diwift_dist.baselines.task import Task, Trial
from diwift_dist.evaluation.faithfulness import Scorer
from diwift_dist.evaluation.metrics import row_losses
from diwift_dist.networks.runtime import seeded
from diwift_dist.tables.rows import Cells, Masks

_BATCH = 1024
_STEP_SHARE = 0.4  # its steps are twice the size of the other networks', at several times their learning rate


@dataclass(frozen=True)
class _Inputs:
    """TabNet takes no missing values: a missing category gets a code of its own, and a number a value out of range."""

    missing: Cells
    is_number: Masks

    def __call__(self, cells: Cells) -> Cells:
        return np.where(np.isnan(cells), self.missing, np.where(self.is_number, np.arcsinh(cells), cells))


@dataclass(frozen=True)
class _TabNet:
    classifier: Any
    inputs: _Inputs

    def score(self, cells: Cells) -> tuple[NDArray[np.float64], Masks]:
        """The mask is the set of columns with any weight in TabNet's own explanation."""
        x = self.inputs(cells)
        return self.classifier.predict_proba(x).astype(np.float64), self.classifier.explain(x)[0] > 0


def trials(task: Task) -> list[Trial]:
    return [{"width": 8, "sparsity": 1e-3}, {"width": 16, "sparsity": 1e-4}, {"width": 8, "sparsity": 1e-2}]


def fit(task: Task, width: int, sparsity: float) -> Scorer:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it imports a retired part of scipy
        from pytorch_tabnet.metrics import Metric
        from pytorch_tabnet.tab_model import TabNetClassifier

    class LogLoss(Metric):
        """The package's own fails when a class has no validation row."""

        _name, _maximize = "diwift_log_loss", False

        def __call__(self, labels: NDArray, probabilities: NDArray) -> float:
            return float(row_losses(labels.astype(np.int64), probabilities).mean())

    columns = task.data.encoder.columns
    is_number = np.array([column.kind != "category" for column in columns])
    missing_codes = np.array([len(column.levels) + 1 for column in columns])
    inputs = _Inputs(np.where(is_number, -4, missing_codes).astype(np.float32), is_number)
    batch = min(_BATCH, max(len(task.train) // 8, 2))
    epochs = math.ceil(_STEP_SHARE * task.steps / (len(task.train) // batch))
    with seeded(task.seed), warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")  # it reports progress through warnings and print
        classifier = TabNetClassifier(
            n_d=width,
            n_a=width,
            lambda_sparse=sparsity,
            cat_idxs=np.flatnonzero(~is_number).tolist(),
            cat_dims=(missing_codes[~is_number] + 1).tolist(),
            cat_emb_dim=2,
            momentum=0.2,
            optimizer_params={"lr": 0.04, "fused": True},
            scheduler_fn=torch.optim.lr_scheduler.CosineAnnealingLR,
            scheduler_params={"T_max": epochs},
            seed=task.seed,
            device_name="cpu",
            verbose=0,
        )
        classifier.fit(
            inputs(task.train.cells),
            task.train.labels,
            eval_set=[(inputs(task.valid.cells), task.valid.labels)],
            eval_metric=[LogLoss],
            max_epochs=epochs,
            patience=max(10, epochs // 3),
            batch_size=batch,
            virtual_batch_size=batch,
            compute_importance=False,
        )
    return task.unthinned(_TabNet(classifier, inputs))
