"""What training needs from any selector."""

from typing import Any, Protocol

from torch import Tensor

from diwift_dist.model import selectors


class Selector(Protocol):
    @property
    def routing(self) -> Tensor:
        """The columns whose values decide the mask."""

    @property
    def needed(self) -> Tensor:
        """The columns that it, or the predictor behind it, can ever read."""

    def masks(self, cells: Tensor) -> Tensor: ...

    def fitted(self) -> selectors.Selector:
        """As a model keeps it."""

    def describe(self) -> dict[str, Any]:
        """JSON that names its kind and, with `state_dict`, restores it."""

    def state_dict(self) -> dict[str, Any]: ...
