"""Biased recursive feature elimination (Hamer and Dupont, 2019): one set of columns for all rows."""

from numbers import Integral, Real
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logsumexp
from scipy.stats import loggamma
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from diwift_dist.errors import InputError

Array = NDArray[np.float64]

_STEPS = 100
_TOLERANCE = 1e-10
_LIGHTEST_LOG_BETA = -20.0  # keeps the solve well conditioned; lighter columns still rank by their own beta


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


class BiasedRFE(SelectorMixin, BaseEstimator):
    """Drop the columns with the smallest weights in a ridge logistic regression, refit, and repeat.

    The loss is summed over rows and the penalty is `l2 * sum(beta_f * w_f ** 2)` on standardised columns, so a
    column with a low beta tends to survive in every fit. With neither `shape` nor `prior`, beta is 1: plain RFE.

    Parameters
    ----------
    n_features_to_select : int or None
        How many columns to keep; None keeps half.
    shape : float or None
        Draw beta from Gamma(shape, 1). A small shape is a strong bias: more stable, and less accurate.
    prior : array or Series of shape (n_features,), or None
        How often another task selected each column, from 0 to 1. Beta is multiplied by `exp(-alpha * prior)`.
        A Series is matched to a DataFrame's columns by name, and a column that it lacks counts as 0.5.
    alpha : float
        The strength of `prior`.
    l2 : float
        The strength of the ridge; in each fit, beta is scaled to a mean of 1.
    step : float
        The share of the remaining columns to drop at a time.
    random_state : int, RandomState or None
        Seeds the Gamma draw. Fits agree only if they share the draw, so the default is fixed.

    Attributes
    ----------
    support_ : boolean array of shape (n_features,)
    ranking_ : array of shape (n_features,); 1 for kept columns, 2 for the last to be dropped, and so on
    beta_ : array of shape (n_features,)
    """

    def __init__(
        self,
        n_features_to_select: int | None = None,
        *,
        shape: float | None = None,
        prior: ArrayLike | None = None,
        alpha: float = 1.0,
        l2: float = 100.0,
        step: float = 0.2,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_features_to_select = n_features_to_select
        self.shape = shape
        self.prior = prior
        self.alpha = alpha
        self.l2 = l2
        self.step = step
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """A sample weight counts as that many copies of its row, so a bootstrap is a set of weights."""
        self._check_parameters()
        validate_data(self, X, y, skip_check_array=True)
        # Checking a frame of 10,000 columns one by one would take longer than the fit.
        values = X.to_numpy(np.float64, na_value=np.nan) if isinstance(X, pd.DataFrame) else X
        x, labels = check_X_y(values, y, dtype=np.float64, ensure_min_samples=2, estimator=self)
        check_classification_targets(labels)
        weights = _row_weights(sample_weight, len(x))
        counted = weights > 0
        x, labels, weights = x[counted], labels[counted], weights[counted]
        classes = np.unique(labels)
        if len(classes) < 2:
            raise InputError("BiasedRFE needs two classes or more, but the rows of non-zero weight hold one class")
        targets = (labels[:, None] == (classes[1:] if len(classes) == 2 else classes)).astype(np.float64)

        log_beta = self._log_beta()
        self.beta_ = np.exp(_with_mean_one(log_beta))
        x = _standardised(x, weights)
        wanted = self.n_features_to_select or max(self.n_features_in_ // 2, 1)
        remaining = np.arange(self.n_features_in_)
        self.ranking_ = np.ones(self.n_features_in_, np.int64)
        while len(remaining) > wanted:
            # The survivors have ever lower betas. Unless these are rescaled the ridge fades, and the bias with it.
            importance = _log_weights(x, targets, weights, self.l2, _with_mean_one(log_beta[remaining]))
            keep = max(wanted, len(remaining) - max(int(self.step * len(remaining)), 1))
            survivors = np.sort(np.argsort(-importance, kind="stable")[:keep])
            remaining, x = remaining[survivors], x.take(survivors, axis=1)
            self.ranking_ += 1
            self.ranking_[remaining] = 1
        self.support_ = self.ranking_ == 1
        return self

    def _check_parameters(self) -> None:
        if self.n_features_to_select is not None:
            check_scalar(self.n_features_to_select, "n_features_to_select", Integral, min_val=1)
        if self.shape is not None:
            check_scalar(self.shape, "shape", Real, min_val=0, max_val=np.inf, include_boundaries="neither")
        check_scalar(self.alpha, "alpha", Real, min_val=0, max_val=np.inf, include_boundaries="left")
        check_scalar(self.l2, "l2", Real, min_val=0, max_val=np.inf, include_boundaries="neither")
        check_scalar(self.step, "step", Real, min_val=0, max_val=1, include_boundaries="neither")
        if nan := [name for name in ("shape", "alpha", "l2", "step") if getattr(self, name) != getattr(self, name)]:
            raise InputError(f"{nan[0]} must be a number, and not NaN")

    def _log_beta(self) -> Array:
        """In logarithms, because a small shape draws numbers that would all round to zero."""
        log_beta = np.zeros(self.n_features_in_)
        if self.shape is not None:
            log_beta += loggamma.rvs(self.shape, size=len(log_beta), random_state=check_random_state(self.random_state))
        if self.prior is not None:
            log_beta -= self.alpha * self._frequencies()
        return log_beta

    def _frequencies(self) -> Array:
        prior = self.prior
        if isinstance(prior, pd.Series) and hasattr(self, "feature_names_in_"):
            if not prior.index.isin(self.feature_names_in_).any():
                raise InputError("prior is matched to the columns by name, but its index names none of them")
            prior = prior.astype(float).reindex(self.feature_names_in_, fill_value=0.5)
        frequencies = np.asarray(prior, np.float64)
        if frequencies.shape != (self.n_features_in_,) or not ((frequencies >= 0) & (frequencies <= 1)).all():
            raise InputError(f"prior must hold a frequency from 0 to 1 for each of the {self.n_features_in_} columns")
        return frequencies

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _row_weights(sample_weight: ArrayLike | None, rows: int) -> Array:
    given = np.ones(rows) if sample_weight is None else sample_weight
    given = np.full(rows, given) if isinstance(given, Real) else given
    weights = check_array(
        given, ensure_2d=False, dtype=np.float64, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise InputError(f"sample_weight has the shape {weights.shape}, but there are {rows} rows")
    if not weights.any():
        raise InputError("Every sample weight is zero")
    return weights


def _with_mean_one(log_beta: Array) -> Array:
    return log_beta - logsumexp(log_beta) + np.log(len(log_beta))


def _log_weights(x: Array, targets: Array, weights: Array, l2: float, log_beta: Array) -> Array:
    """log |w_f| in the biased ridge, which is a plain ridge on the columns divided by sqrt(beta_f)."""
    log_scale = -np.maximum(log_beta, _LIGHTEST_LOG_BETA) / 2
    scaled_weights = np.linalg.norm(ridge_logistic(x * np.exp(log_scale), targets, weights, l2), axis=0)
    with np.errstate(divide="ignore"):
        return np.log(scaled_weights) - log_scale - log_beta


def _standardised(x: Array, weights: Array) -> Array:
    """Constant columns become exact zeros, so that no beta can favour their rounding errors."""
    shares = weights / weights.sum()
    centred = x - x[0]
    centred -= shares @ centred
    deviations = np.sqrt(np.einsum("i,ij,ij->j", shares, centred, centred))
    centred /= np.where(deviations > 0, deviations, 1.0)
    return centred
