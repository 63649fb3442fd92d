"""An evaluator whose losses are known: a logistic model, as a table of what each cell adds to its log-odds."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from diwift_dist.selection.evaluator import Samples


@dataclass(frozen=True)
class KnownLosses:
    """terms: [rows, columns]. With every column, its probabilities are the true ones."""

    cells: np.ndarray
    terms: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    label_share: float = 1.0

    @classmethod
    def of(cls, cells, terms, seed=0):
        labels = terms.sum(1) > np.random.default_rng(seed).logistic(size=len(cells))
        return cls(cells, np.float32(terms), labels.astype(np.int64), np.ones(len(cells), np.float32))

    @property
    def chance_gain(self):
        return float(self.weights @ self.weights / self.weights.sum()) / 2

    def take(self, rows, total_weight=None):
        weights = self.weights[rows]
        weights = weights if total_weight is None else weights * (total_weight / weights.sum())
        return KnownLosses(self.cells[rows], self.terms[rows], self.labels[rows], weights, self.label_share)

    def with_label_share(self, share):
        return replace(self, label_share=share)

    def outputs(self, masks):
        return (self.terms * masks).sum(1, keepdims=True)

    def loss(self, columns, without=None, recentred=False):
        """Its intercept is the true one, so there is none to refit."""
        return float(self.weights @ self._expected(columns if without is None else columns & ~without))

    def gains(self, columns, moves):
        return np.float32([self._expected(columns & ~move) - self._expected(columns | move) for move in moves]).T

    def realised(self, outputs):
        return np.logaddexp(0, outputs[:, 0]) - self.labels * outputs[:, 0]

    def _expected(self, columns):
        targets = self.label_share * self.labels + (1 - self.label_share) * expit(self.terms.sum(1))
        log_odds = self.outputs(columns)[:, 0]
        return np.logaddexp(0, log_odds) - targets * log_odds


def known_samples(cells, terms, seed=0):
    """With no penalties."""
    return Samples(KnownLosses.of(cells, terms, seed), np.zeros_like(cells))
