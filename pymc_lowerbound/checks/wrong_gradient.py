"""A gradient that isn't that of the log density."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_origin, get_typical_draws
from ..core.arrays import NO_INDEX, Array, Index
from ..core.density import LogDensity, State, is_regular
from ..core.finding import Fault
from ..core.outcome import NO_GRADIENT, NotApplicable, Outcome, Skipped, build_outcome
from ..core.sampler import get_coordinates

_MAX_RELATIVE_ERROR = 0.1
"""The relative error from which a trajectory soon diverges. An ODE solver's tolerance gives far less."""
_SCREENING_TOLERANCE = 1e-4


@dataclass(frozen=True)
class WrongGradient(Fault):
    analytic_slope: float
    numeric_slope: float


def _compute_slopes(target: LogDensity, state: State, direction: Array) -> tuple[float, float, float]:
    """Return the analytic and finite-difference slopes along `direction`, and the latter's error bound."""
    step = 10 * target.epsilon ** (1 / 3)
    wide, near = (
        (target.logp(state.x + h * direction) - target.logp(state.x - h * direction)) / (2 * h)
        for h in (step, step / 4)
    )
    error = 10 * abs(wide - near) + 400 * target.epsilon * (1 + abs(state.logp)) / step
    return float(state.grad @ direction), near, error


def _find_slope_mismatch(
    target: LogDensity, state: State, index: Index, tolerance: float, rng: Generator
) -> tuple[float, float] | None:
    direction = np.zeros(target.size)
    direction[index] = rng.choice([-1, 1], len(index)) * (0.1 + np.abs(state.x[index]))
    analytic, numeric, error = _compute_slopes(target, state, direction)
    wrong = abs(analytic - numeric) > error + tolerance * max(abs(analytic), abs(numeric))
    return (analytic, numeric) if wrong else None


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    target, run = context.target, context.run
    # A trace that doesn't show its steps is taken to follow the gradient if it can diverge.
    blocks = [block for block in run.untuned or () if block.kernel.uses_gradient]
    guessed = target.continuous if run.untuned is None and run.chains[0].diverging is not None else NO_INDEX
    coordinates = get_coordinates(blocks) if blocks else guessed
    index = np.intersect1d(coordinates, np.flatnonzero(target.differentiable))
    if not len(index):
        raise NotApplicable("no step follows the gradient")
    points = [
        chain.draws[-1] if len(chain.draws) else context.graph.perturb_origin(target, rng)
        for chain in (run.chains * 2)[:2]
    ]
    states = [state for x in (*points, get_origin(context)) if is_regular(state := target.state(x))]
    if len(states) < 2:
        states += filter(is_regular, map(target.state, get_typical_draws(context).pick(3, rng)))
    if len(states) < 2:
        raise Skipped(NO_GRADIENT)
    if not any(_find_slope_mismatch(target, state, index, _SCREENING_TOLERANCE, rng) for state in states):
        return build_outcome()
    wrong: dict[str, tuple[float, float]] = {}
    for group in filter(len, (np.intersect1d(group, index) for group in target.groups())):
        # One point may lie where the density is not differentiable.
        pairs = (_find_slope_mismatch(target, state, group, _MAX_RELATIVE_ERROR, rng) for state in states)
        found = list(filter(None, pairs))
        wrong |= {context.names.variable(group[0]): found[0]} if len(found) > 1 else {}
    if not wrong:
        return build_outcome()
    ops = list(dict.fromkeys(op for name in wrong for op in context.graph.custom_gradients.get(name, ())))
    slopes = next(iter(wrong.values()))
    fault = WrongGradient("wrong_gradient", "fail", tuple(wrong), "estimate", *slopes, details={"ops": ops})
    return build_outcome([fault])
