"""A tuning trial, as Ray Tune's workers run it."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from ray import tune

from diwift_dist.distributed.calls import call

Measure = Callable[[Mapping[str, Any], int], dict[str, float]]


class RungTrainable(tune.Trainable):
    """One step is one rung. A failure is reported, not raised: it would only come again, and cost a warm worker."""

    def setup(self, config: dict[str, Any], measure: Measure, reduction: int) -> None:  # type: ignore[override]
        self._measure, self._reduction = measure, reduction

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        rung, figures, failure = self.iteration, {}, None
        try:
            figures = call(self._measure, dict(self.config), rung).value
            if not math.isfinite(figures["score"]):
                figures, failure = {}, "Its score is not finite"
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
        return {
            "rung": rung,
            "budget": self._reduction**rung,
            "score": figures.get("score", math.inf),
            "figures": list(figures.items()),  # Tune would flatten a dict
            "failure": failure,
        }
