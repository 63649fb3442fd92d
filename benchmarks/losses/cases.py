"""The skewed tables, each with the loss that suits it, and the score that all methods share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import d2_pinball_score, mean_tweedie_deviance

from benchmarks.suite import tables
from benchmarks.suite.tables import Part, Split

POWERS = {"squared_error": 0.0, "poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


@dataclass(frozen=True)
class Case:
    """A table of the suite on at most `rows` rows. `amount` names the column that a positive label loses."""

    table: str
    loss: str
    quantile: float | None = None
    exposure: str | None = None
    amount: str | None = None
    rows: int = 8000

    @property
    def title(self) -> str:
        return self.loss + (f" {self.quantile}" if self.quantile else ", with exposure" if self.exposure else "")

    @property
    def parameters(self) -> dict[str, object]:
        return {"loss": self.loss, "quantile": self.quantile, "exposure_column": self.exposure}

    def load(self, seed: int) -> Split:
        frame = tables.read(self.table)
        frame = frame.sample(min(self.rows, len(frame)), random_state=1)
        if self.amount:
            frame["label"] = pd.factorize(frame["label"], sort=True)[0] * frame[self.amount]
        return tables.divide(frame, "regression", seed)

    def exposures(self, part: Part) -> NDArray[np.float64]:
        return part.X[self.exposure].to_numpy(float) if self.exposure else np.ones(len(part.y))

    def points(self, test: Part, prediction: NDArray) -> float:
        """100 x D², by scikit-learn. With an exposure it is that of the rates, weighted by exposure."""
        if self.quantile:
            return 100 * float(d2_pinball_score(test.y, prediction, alpha=self.quantile))
        exposures = self.exposures(test)
        ours, null = (
            mean_tweedie_deviance(test.y / exposures, rates, sample_weight=exposures, power=POWERS[self.loss])
            for rates in (prediction / exposures, np.full(len(exposures), test.y.sum() / exposures.sum()))
        )
        return 100 * float(1 - ours / null)


CASES = {
    "bike_sharing": Case("bike_sharing", "poisson"),
    "diamonds": Case("diamonds", "gamma"),
    "ames_housing": Case("ames_housing", "gamma"),
    "king_county_houses": Case("king_county_houses", "quantile", quantile=0.9),
    "hmeq_loss": Case("hmeq", "tweedie", amount="LOAN"),
    "motor_claims": Case("motor_claims", "poisson", exposure="Exposure", rows=30_000),
    "miami_housing": Case("miami_housing", "gamma"),
    "employee_salaries": Case("employee_salaries", "gamma"),
}
