"""Real fits and their evaluation, made once for every test that reads them."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from diwift_dist.config import Settings
from diwift_dist.evaluation.decisions import with_threshold
from diwift_dist.executor import SerialExecutor
from diwift_dist.pipeline.evaluate import evaluate
from diwift_dist.pipeline.fit import Fitted, fit_model, fit_reference
from diwift_dist.stages import MemoryStages
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.frames import dataset_from_frames
from tests.evaluation.customers import ROUTING, customers
from tests.support import QUICK

MARKUP = {
    "plan": "<b id=injected>plan</b>",
    "balance": '"><img id=injected src=x>',
    "region": "</script>{{ 7*7 }}",
    "shoe_size": "</svg></table><!-- größe",
    "prepaid": "<i id=injected>prepaid",
    "north": "n&amp;'\"<u id=injected>",
    "yes": "<s id=injected>yes",
    "no": "<p id=injected>no",
}


@dataclass(frozen=True)
class Run:
    fitted: Fitted
    reference: Fitted
    data: Dataset
    settings: Settings
    stages: MemoryStages

    def evaluate(self, changes=(), **data):
        settings = self.settings.updated(dict(changes))
        fitted = replace(self.fitted, model=with_threshold(self.fitted.model, self.data.valid, settings.decision))
        return evaluate(fitted, self.reference, replace(self.data, **data), settings, SerialExecutor())


def fit(X, y, changes, training_rows):
    train, test = slice(training_rows), slice(training_rows, None)
    data = dataset_from_frames(X[train], y[train], X_test=X[test], y_test=y[test])
    settings, stages = Settings().updated(changes), MemoryStages()
    fitted, reference = (each(data, settings, SerialExecutor(), stages) for each in (fit_model, fit_reference))
    return Run(fitted, reference, data, settings, stages)


@cache
def marked_up():
    """The customers, with markup in their column names, values and labels."""
    X, y = customers(3000)
    X = X.replace(MARKUP).rename(columns=MARKUP).assign(**{"<hr id=injected>": 1})
    return fit(
        X, y.replace(MARKUP), ROUTING | {"selection.price": 0.02, "data.target": "</title><a id=injected>"}, 2400
    )


@cache
def three_classes():
    X, _ = customers(900)
    return fit(X, np.digitize(X["shoe_size"], [39, 44]), QUICK | {"selection.price": 0.02}, 700)


@cache
def noise():
    X, _ = customers(600)
    return fit(X, np.random.default_rng(99).integers(0, 2, 600), QUICK | {"selection.price": 0.02}, 400)
