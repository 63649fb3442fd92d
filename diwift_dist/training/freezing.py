"""From trained gates to a frozen selector that keeps its budget and names every column it can read."""

import torch
from torch import Tensor

from diwift_dist.networks.selector import RoutedSelector, RoutingStep
from diwift_dist.training.problem import Problem

_RAREST_READ = 0.002
"""A column opened for a smaller share of the sampled rows is shut for good, so that nobody need collect it."""
_BUDGET_STANDARD_ERRORS = 2.5


@torch.no_grad()
def _narrowed(problem: Problem, step: RoutingStep, sees: Tensor, opens: Tensor, body: str) -> RoutingStep:
    """The same step without the features of columns that it will never be shown."""
    narrow = RoutingStep(problem.features, sees, opens, body)
    narrow.body = step.body.narrowed(step.features, sees)
    return narrow


@torch.no_grad()
def freeze(problem: Problem, selector: RoutedSelector, budget: float | None) -> RoutedSelector:
    if budget is not None:
        _keep_budget(problem, selector, budget)
    cells = problem.train_sample.cells
    shown, sees, steps = selector.first.expand(len(cells), -1), selector.first, []
    opened = selector.first | selector.fixed
    for step in selector.steps:
        shown = step.choose(cells, shown)
        opens = shown.float().mean(0) > _RAREST_READ
        if not sees.any():  # it sees nothing, so it chooses the same for every row
            selector = RoutedSelector(opens, selector.fixed | selector.first, [], selector.body)
            steps, opened = [], opened | opens
        else:
            steps.append(_narrowed(problem, step, sees, opens, selector.body))
        shown, sees = shown & opens, opens
    if not steps:
        return RoutedSelector.constant(opened)
    return RoutedSelector(selector.first, selector.fixed, steps, selector.body)


def _keep_budget(problem: Problem, selector: RoutedSelector, budget: float) -> None:
    """Raise the bar for opening a cell, last step first, until fresh rows can be expected to stay within budget."""
    samples = (problem.train_sample, problem.valid_sample)

    def within() -> bool:
        for rows in samples:
            counts = selector.masks(rows.cells).sum(1).float()
            mean = rows.mean(counts)
            error = float(((counts - mean) * rows.weights).norm() / rows.weights.sum())
            if mean + _BUDGET_STANDARD_ERRORS * error > budget + 1e-4:
                return False
        return True

    for step in reversed(selector.steps):
        if within():
            return
        bias = step.body.output.bias
        trained, low, high = bias.clone(), -4.0, 6.0  # powers of two
        for _ in range(8):
            middle = (low + high) / 2
            bias.copy_(trained - 2**middle)
            low, high = (low, middle) if within() else (middle, high)
        bias.copy_(trained - 2**high)
        if not within():
            step.opens.zero_()
    while not within():
        selector.first[(selector.first & ~selector.fixed).nonzero()[-1]] = False
