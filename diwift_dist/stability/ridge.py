"""Ridge logistic regression by Newton's method, in the dual when there are more columns than rows."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

Array = NDArray[np.float64]

_STEPS = 100
_TOLERANCE = 1e-10


def ridge_logistic(x: Array, targets: Array, weights: Array, l2: float) -> Array:
    """For each 0/1 column of `targets`, a row of coefficients w that minimise, with a free intercept b,

    sum_i weights_i * log_loss(x_i . w + b, target_i) + l2 * |w|^2
    """
    if x.shape[1] <= len(x):
        return np.stack([_newton(x, target, weights, l2) for target in targets.T])
    # The solution lies in the span of the rows, so the n x n Gram matrix holds the whole problem.
    values, vectors = np.linalg.eigh(x @ x.T)
    kept = values > values[-1] * len(x) * np.finfo(float).eps
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    solutions = np.stack([_newton(vectors * roots, target, weights, l2) for target in targets.T])
    return (solutions / roots) @ vectors.T @ x


def _newton(x: Array, target: Array, weights: Array, l2: float) -> Array:
    design = np.column_stack([x, np.ones(len(x))])
    penalty = np.append(np.full(x.shape[1], 2 * l2), _TOLERANCE)  # the intercept's only keeps the solve regular
    signs = 1 - 2 * target

    def objective(solution: Array) -> float:
        return float(weights @ np.logaddexp(0, signs * (design @ solution)) + penalty @ solution**2 / 2)

    solution = np.zeros(design.shape[1])
    value = objective(solution)
    for _ in range(_STEPS):
        p = expit(design @ solution)
        gradient = design.T @ (weights * (p - target)) + penalty * solution
        step = np.linalg.solve((design.T * (weights * p * (1 - p))) @ design + np.diag(penalty), gradient)
        if gradient @ step <= _TOLERANCE * value:
            return (solution - step)[:-1]
        while (trial := objective(solution - step)) > value:
            step /= 2
        solution, value = solution - step, trial
    return solution[:-1]
