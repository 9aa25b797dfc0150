"""Warm-up for a Gaussian proposal: its size by stochastic approximation, its shape from the draws."""

import math
from dataclasses import replace

import numpy as np

from ..core.arrays import Array
from ..core.metric import Metric
from ..kernels.gaussian import RandomWalkKernel

_MAX_CORRELATED = 50
"""Warm-up is too short to learn the correlations of more coordinates."""
_FIRST_UPDATE = 30


def learns_correlations(metric: Metric) -> bool:
    return metric.size <= _MAX_CORRELATED or not metric.is_diagonal


class Adaptation:
    def __init__(self, kernel: RandomWalkKernel) -> None:
        self.metric, self.target_accept, self.kernel = kernel.metric, kernel.usual_acceptance, kernel
        self.history: list[Array] = []
        self.next_update = _FIRST_UPDATE
        self.reversals, self.was_high = 0, False
        # The size is that of h × cov together, so a new shape doesn't undo what is known about it.
        self.log_volume = self._compute_log_volume()
        self.log_size = self.mean_log_size = math.log(kernel.h) + self.log_volume

    def _compute_log_volume(self) -> float:
        return self.metric.log_det / self.metric.size

    def _build_kernel(self, log_size: float) -> RandomWalkKernel:
        return replace(self.kernel, metric=self.metric, h=math.exp(log_size - self.log_volume))

    def update(self, x: Array, accept: float) -> RandomWalkKernel:
        self.history.append(x)
        # The gain falls only as the error changes sign, so a scale that is far off is corrected quickly.
        self.reversals += (accept > self.target_accept) != self.was_high
        self.was_high = accept > self.target_accept
        gain = (1 if self.kernel.uses_gradient else 2.5) / (1 + self.reversals) ** 0.55
        self.log_size = min(max(self.log_size + gain * (accept - self.target_accept), -600), 600)
        self.mean_log_size += (self.log_size - self.mean_log_size) / (1 + len(self.history) / 12)
        if len(self.history) >= self.next_update:
            self.next_update = int(1.1 * self.next_update) + 10
            self._update_metric(np.array(self.history[len(self.history) // 2 :]))
        return self._build_kernel(self.log_size)

    def _update_metric(self, draws: Array) -> None:
        size = draws.shape[1]
        moves = int((draws[1:] != draws[:-1]).any(axis=1).sum())
        if moves < 5:
            return
        dense = learns_correlations(self.metric)
        root = np.diag(self.metric.root) if dense and self.metric.is_diagonal else self.metric.root
        centred = draws - draws.mean(axis=0)
        white = np.linalg.solve(root, centred.T).T if dense else centred / root
        variances = white.var(axis=0) + 1e-300
        prior_count = (size if self.kernel.uses_gradient else size**2 / 2 + size) * (1 if dense else 0.1)
        weight = moves / (moves + 5 + prior_count)
        level = (1 - weight) * math.exp(np.log(variances).mean())
        if dense:
            ridge = (level + 1e-10 * variances.max()) * np.eye(size)
            root = root @ np.linalg.cholesky(weight * white.T @ white / len(white) + ridge)
        else:
            root = root * np.sqrt(weight * variances + level)
        self.metric = Metric(root)
        self.log_volume = self._compute_log_volume()

    def get_final_kernel(self) -> RandomWalkKernel:
        return self._build_kernel(self.mean_log_size)
