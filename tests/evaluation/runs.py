"""A real fit and its evaluation, made once for every test that reads them."""

from dataclasses import dataclass, replace
from functools import cache

from diwift_dist.config import Settings
from diwift_dist.evaluation.assessment import Rivals
from diwift_dist.evaluation.rivals import evaluate, fit_challenger, fit_rivals
from diwift_dist.executor import SerialExecutor
from diwift_dist.fit.fit import Fitted, fit_model
from diwift_dist.fit.record import with_record
from diwift_dist.runs.stages import MemoryStages
from diwift_dist.tables.dataset import Dataset
from diwift_dist.tables.frames import dataset_from_frames
from tests.evaluation.customers import customers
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
    rivals: Rivals
    data: Dataset
    settings: Settings
    stages: MemoryStages

    def evaluate(self, changes=(), model=None, **data):
        settings, executor = self.settings.updated(dict(changes)), SerialExecutor()
        fitted = replace(self.fitted, model=with_record(model or self.fitted.model, self.data, settings, executor))
        rivals = replace(self.rivals, challenger=None) if data else self.rivals
        return evaluate(fitted, rivals, replace(self.data, **data), settings, executor)


@cache
def marked_up():
    """The customers, with markup in their column names, values and labels."""
    X, y = customers(1500)
    X, y = X.replace(MARKUP).rename(columns=MARKUP).assign(**{"<hr id=injected>": 1}), y.replace(MARKUP)
    data = dataset_from_frames(X[:900], y[:900], X_test=X[900:], y_test=y[900:])
    settings = Settings().updated(QUICK | {"selection.price": 0.02, "data.target": "</title><a id=injected>"})
    settings = settings.updated({"decision.positive": MARKUP["yes"]})
    stages, executor = MemoryStages(), SerialExecutor()
    fitted = fit_model(data, settings, executor, stages)
    rivals = replace(fit_rivals(data, settings, executor, stages), challenger=fit_challenger(data, 0, stages))
    return Run(fitted, rivals, data, settings, stages)
