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

from diwift_dist.baselines.data import BenchmarkData, MaskedPredictor, Trial
from diwift_dist.network.runtime import seeded
from diwift_dist.tables.rows import Cells, Masks
from diwift_dist.tasks import Regression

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
    network: Any
    is_regression: bool
    inputs: _Inputs

    def predict_with_mask(self, cells: Cells) -> tuple[NDArray[np.float64], Masks]:
        """The mask is the set of columns with any weight in TabNet's own explanation."""
        x = self.inputs(cells)
        predict = self.network.predict if self.is_regression else self.network.predict_proba
        return predict(x).astype(np.float64), self.network.explain(x)[0] > 0


def trials(table: BenchmarkData) -> list[Trial]:
    return [{"width": 8, "sparsity": 1e-3}, {"width": 16, "sparsity": 1e-4}, {"width": 8, "sparsity": 1e-2}]


def fit(table: BenchmarkData, width: int, sparsity: float) -> MaskedPredictor:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it imports a retired part of scipy
        from pytorch_tabnet.metrics import Metric
        from pytorch_tabnet.tab_model import TabNetClassifier, TabNetRegressor

    is_regression = isinstance(table.task, Regression)
    train_y, valid_y = (rows.labels[:, None] if is_regression else rows.labels for rows in (table.train, table.valid))

    class TaskLoss(Metric):
        """The package's own log loss fails when a class has no validation row."""

        # The package takes the first class of this name that was ever defined, so the name must tell tasks apart.
        _name, _maximize = f"loss of {table.task}", False

        def __call__(self, labels: NDArray, predictions: NDArray) -> float:
            labels = labels[:, 0] if is_regression else labels.astype(np.int64)
            return float(table.task.row_losses(labels, predictions).mean())

    columns = table.data.encoder.columns
    is_number = np.array([column.ordered for column in columns])
    missing_codes = np.array([len(column.levels) + 1 for column in columns])
    inputs = _Inputs(np.where(is_number, -4, missing_codes).astype(np.float32), is_number)
    batch = min(_BATCH, max(len(table.train) // 8, 2))
    epochs = math.ceil(_STEP_SHARE * table.steps / (len(table.train) // batch))
    with seeded(table.seed), warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")  # it reports progress through warnings and print
        network = (TabNetRegressor if is_regression else TabNetClassifier)(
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
            seed=table.seed,
            device_name="cpu",
            verbose=0,
        )
        network.fit(
            inputs(table.train.cells),
            train_y,
            eval_set=[(inputs(table.valid.cells), valid_y)],
            eval_metric=[TaskLoss],
            max_epochs=epochs,
            patience=max(10, epochs // 3),
            batch_size=batch,
            virtual_batch_size=batch,
            compute_importance=False,
        )
    return table.unthinned(_TabNet(network, is_regression, inputs))
