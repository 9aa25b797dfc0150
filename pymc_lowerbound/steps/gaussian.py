"""The random walk and MALA as step methods."""

import math
from typing import Any, ClassVar

import numpy as np

from ..core.kernel import Kernel, Transition
from ..core.metric import Metric
from ..core.sampler import Tuning
from ..kernels.gaussian import LangevinKernel, RandomWalkKernel
from .adaptation import Adaptation, learns_correlations
from .base import KernelStep


def parse_covariance(cov: Any, size: int) -> Metric:
    try:
        matrix = np.asarray(1.0 if cov is None else cov, dtype=float)
    except TypeError, ValueError:
        raise ValueError(f"`cov` must be an array of numbers, and is {cov!r}.") from None
    if matrix.shape not in ((), (size,), (size, size)):
        raise ValueError(
            f"`cov` must have shape ({size},) or ({size}, {size}), for the {size} coordinates of `vars` "
            f"on the sampler's unconstrained space. It has shape {matrix.shape}."
        )
    variances = np.diagonal(matrix) if matrix.ndim == 2 else matrix * np.ones(size)
    if not np.isfinite(matrix).all() or (variances <= 0).any():
        raise ValueError("`cov` must be finite and positive definite, with every variance above 0.")
    if matrix.ndim < 2:
        return Metric.from_covariance(variances)
    if (np.abs(matrix - matrix.T) > 1e-6 * np.sqrt(np.outer(variances, variances))).any():
        raise ValueError("`cov` must be symmetric. Pass the covariance, and not its Cholesky factor.")
    try:
        return Metric.from_covariance(matrix)
    except np.linalg.LinAlgError:
        raise ValueError("`cov` isn't positive definite. Add a small amount to its diagonal.") from None


class RandomWalk(KernelStep):
    """Metropolis with one joint proposal, N(θ, h·cov).

    Parameters
    ----------
    vars : list of variables, optional
        By default every continuous variable.
    h : float, optional
        The proposal's variance. The default is the optimal-scaling rule for a whitened target.
    cov : array, optional
        Variances or a covariance matrix on the unconstrained space, in the order of `vars`.
        The default is the identity.
    adapt : bool
        Whether warm-up adapts `h` and `cov`. It learns correlations for up to 50 coordinates.
    model : pymc.Model, optional
        By default the model in context.
    compile_kwargs : dict, optional
        As in `pm.sample`.
    rng : int or Generator, optional
        `pm.sample` replaces it with each chain's own.

    Notes
    -----
    Its statistics are `accept`, `accepted` and `h`. `accepted` is a float, as in `pm.Metropolis`, and PyMC
    refuses a compound step that mixes this with the boolean of `pm.HamiltonianMC` or the `DEMetropolis`
    steps.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     idata = pm.sample(step=plb.RandomWalk(), chains=1, random_seed=1, progressbar=False)
    >>> bool(0.2 < idata.sample_stats["accepted"].mean() < 0.5)
    True
    """

    name = "random_walk"
    stats_dtypes_shapes = KernelStep.stats_dtypes_shapes | {"h": (np.float64, [])}
    kernel_class: ClassVar[type[RandomWalkKernel]] = RandomWalkKernel

    def __init__(
        self,
        vars: Any = None,
        *,
        h: float | None = None,
        cov: Any = None,
        adapt: bool = True,
        model: Any = None,
        compile_kwargs: dict[str, Any] | None = None,
        rng: Any = None,
    ) -> None:
        if h is not None and (np.ndim(h) or isinstance(h, str) or not 0 < h < math.inf):
            raise ValueError(f"`h` is the proposal's variance, and must be a positive number. It is {h!r}.")
        self.bind_model(vars, model, compile_kwargs, rng, self.kernel_class.uses_gradient)
        size = len(self.index)
        h = self.kernel_class.get_optimal_h(size) if h is None else float(h)
        self.adapt = adapt
        self.untuned = self.kernel_class(parse_covariance(cov, size), h)
        self.reset_tuning()

    @property
    def h(self) -> float:
        return self.kernel.h

    @property
    def cov(self) -> Any:
        """A vector of variances, or a matrix."""
        return self.kernel.metric.covariance

    def get_kernel_and_tuning(self) -> tuple[Kernel, Tuning | None]:
        dense = learns_correlations(self.untuned.metric)
        tuning = Tuning(self.untuned.usual_acceptance, "covariance" if dense else "variance")
        return self.kernel, tuning if self.adapt else None

    def reset_tuning(self) -> None:
        super().reset_tuning()
        self.kernel = self.untuned
        self._adaptation = Adaptation(self.untuned) if self.adapt else None

    def stop_tuning(self) -> None:
        if self._adaptation is not None and self._adaptation.history:
            self.kernel = self._adaptation.get_final_kernel()
        self.tune, self._adaptation = False, None

    def record_transition(self, transition: Transition) -> dict[str, Any]:
        stats = {"h": self.kernel.h}
        if self.tune and self._adaptation is not None:
            self.kernel = self._adaptation.update(transition.state.x, transition.statistic)
        return stats


class MALA(RandomWalk):
    """The Metropolis-adjusted Langevin algorithm, with proposal N(θ + h·cov·∇log π / 2, h·cov).

    It takes the arguments of `RandomWalk`, and has its statistics.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     round(plb.acceptance(plb.MALA(h=2, adapt=False), random_seed=1).value, 1)
    0.5
    """

    name = "mala"
    kernel_class = LangevinKernel
