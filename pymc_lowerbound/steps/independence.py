"""The independence sampler as a step method."""

import math
from typing import Any

import numpy as np

from ..core.kernel import Transition
from ..core.metric import Metric
from ..interop.model import FlatModel
from ..kernels.independence import CustomIndependenceKernel, IndependenceKernel
from ..laplace.curvature import MAX_DENSE
from ..laplace.optimum import NO_MODE
from .base import KernelStep
from .model_points import find_model_optimum


def get_default_df(size: int) -> float:
    """Return degrees of freedom that grow with `size`, or most proposals would have the wrong radius."""
    return 3 + math.sqrt(size) + size / 4


def _build_kernel(proposal: Any, size: int) -> IndependenceKernel:
    if not (hasattr(proposal, "rvs") and hasattr(proposal, "logpdf")):
        raise TypeError(
            "`proposal` needs the methods `rvs` and `logpdf`, as scipy.stats.multivariate_t(loc, shape, "
            "df) has."
        )
    example = np.ravel(proposal.rvs(random_state=np.random.default_rng(0)))
    if len(example) != size:
        raise ValueError(
            f"`proposal` draws {len(example)} numbers, and `vars` has {size} unconstrained coordinates."
        )
    # Knowing the form lets a small A be estimated by importance sampling.
    kind = type(proposal).__name__
    if kind == "multivariate_normal_frozen":
        return IndependenceKernel(proposal.mean, Metric.from_covariance(proposal.cov))
    if kind == "multivariate_t_frozen":
        return IndependenceKernel(proposal.loc, Metric.from_covariance(proposal.shape), proposal.df)
    if getattr(getattr(proposal, "dist", None), "name", None) == "norm":
        return IndependenceKernel(proposal.mean() * np.ones(size), Metric(proposal.std() * np.ones(size)))
    return CustomIndependenceKernel(example, Metric(np.ones(size)), distribution=proposal)


class Independence(KernelStep):
    """Metropolis-Hastings with a proposal that ignores the current point.

    Its statistics are `accept`, `accepted` and `log_weight`.

    Parameters
    ----------
    vars : list of variables, optional
        By default every continuous variable.
    proposal : frozen SciPy distribution, optional
        Anything with `rvs` and `logpdf`, on the unconstrained space and in the order of `vars`.
        The default is a Student t with the centre and scale of Laplace's approximation.
    model : pymc.Model, optional
        By default the model in context.
    compile_kwargs : dict, optional
        As in `pm.sample`.
    rng : int or Generator, optional
        `pm.sample` replaces it with each chain's own.

    Examples
    --------
    >>> from scipy.stats import multivariate_normal
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     step = plb.Independence(proposal=multivariate_normal([0, 0], 4))
    ...     round(plb.acceptance(step, random_seed=1).value, 2)
    0.25
    """

    name = "independence"
    stats_dtypes_shapes = KernelStep.stats_dtypes_shapes | {"log_weight": (np.float64, [])}

    def __init__(
        self,
        vars: Any = None,
        *,
        proposal: Any = None,
        model: Any = None,
        compile_kwargs: dict[str, Any] | None = None,
        rng: Any = None,
    ) -> None:
        flat = self.bind_model(vars, model, compile_kwargs, rng, gradient=False)
        self.kernel = (
            self._fit_laplace(flat) if proposal is None else _build_kernel(proposal, len(self.index))
        )

    def _fit_laplace(self, flat: FlatModel) -> IndependenceKernel:
        if flat.layout.size > MAX_DENSE:
            raise ValueError(f"The default proposal is limited to {MAX_DENSE:,} parameters. Pass `proposal`.")
        target = flat.target()
        with np.errstate(all="ignore"):
            optimum = find_model_optimum(flat, target)
        if not optimum.is_mode or optimum.precision is None:
            raise ValueError(
                f"The default proposal needs a mode, and {NO_MODE[optimum.ending]}. Pass `proposal`."
            )
        covariance = optimum.precision.covariance(np.searchsorted(target.continuous, self.index))
        df = get_default_df(len(self.index))
        return IndependenceKernel(optimum.x[self.index], Metric.from_covariance(covariance), df)

    def record_transition(self, transition: Transition) -> dict[str, Any]:
        return {"log_weight": transition.state.logp - self.kernel.log_proposal(transition.state.x)}
