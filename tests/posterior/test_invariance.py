"""One law for every kernel and every move of the reference sampler: it maps exact draws to exact draws."""

import math
from functools import partial

import arviz as az
import numpy as np
import pytest
from laws import (
    KERNELS,
    SIGNIFICANCE,
    make_count_ridge,
    make_counts,
    make_fixed_totals,
    make_funnel,
    make_labels,
    make_six_funnels,
    make_skewed,
)
from scipy import special, stats
from targets import make_target

from pymc_lowerbound.core.arrays import NO_INDEX, suppress_warnings
from pymc_lowerbound.laplace.profile import Axis, trace_marginal_profile
from pymc_lowerbound.laplace.typical import PosteriorDraws, measure_mean_precision
from pymc_lowerbound.posterior import reference
from pymc_lowerbound.posterior.funnels import Funnels
from pymc_lowerbound.posterior.joint_tuning import JointTuning
from pymc_lowerbound.posterior.jumps import JumpingChains
from pymc_lowerbound.posterior.sweeps import Chains

pytestmark = pytest.mark.quick


def make_typical_set(distribution, rng):
    target, points = distribution.target, distribution.draw_points(100, rng)
    scale, index = points.std(axis=0), target.continuous
    precision = measure_mean_precision(target, points, scale[index], 80) if len(index) else None
    return PosteriorDraws(points, scale, precision, index, "draws")


def make_chains(distribution, rng, scale_count=0, tilted=False):
    """One chain after warm-up, whose first `scale_count` coordinates are hyperparameters."""
    target, typical, joint = distribution.target, make_typical_set(distribution, rng), None
    if scale_count:
        paths = [trace_marginal_profile(target, typical, Axis.along(0, target.size), NO_INDEX)] * tilted
        joint = JointTuning.from_draws(target, typical, np.arange(scale_count), paths, 80)
    chains = Chains(target, typical.middle[None], typical.precision, rng, joint)
    if tilted:
        chains.oversample_tails()
    chains.warm_up(40, math.inf, 0.3)
    return chains


def apply_sweep(chains, x):
    chains.points[0] = x
    points, log_weights = chains.run(1, math.inf)
    return points[0, 0], log_weights[0, 0]


def on_chains(make_distribution, *kept_moves, scale_count=0, **states):
    """Sweeps with only the discrete `kept_moves`, if any are named, and with the given `states`."""

    def make_move(rng):
        chains = make_chains(distribution := make_distribution(), rng, scale_count)
        moves = chains.discrete_moves
        assert all(len(getattr(moves, name)) for name in kept_moves)
        dropped = {"sites", "pairs", "ridges"} - set(kept_moves) if kept_moves else ()
        chains.discrete_moves = moves._replace(**{name: getattr(moves, name)[:0] for name in dropped})
        assert chains.states.uses_marginal_gradient[0] == (scale_count == 6)
        for name, value in states.items():
            chains.states[name] = value
        return distribution, lambda x: apply_sweep(chains, x)[0]

    return make_move


def make_long_trajectories(rng):
    chains = make_chains(distribution := make_skewed(), rng)
    chains.use_long_trajectories(distribution.draw_points(100, rng))
    return distribution, lambda x: apply_sweep(chains, x)[0]


def make_adaptive_steps(rng):
    """The step is too long for most of the funnel, so a chain without halvings would hardly move."""
    chains = make_chains(distribution := make_funnel(), rng)
    chains.use_long_trajectories(distribution.draw_points(100, rng))
    chains.states.global_step = 3.0
    return distribution, lambda x: apply_sweep(chains, x)[0]


class TiltedScale:
    """The marginal of `make_funnel`'s scale under the tilt, by quadrature."""

    def __init__(self, chains):
        self.tilt_power = chains.states.tilt_power[0]
        self.offset = (
            chains.states.max_log_mass[0] - chains.joint.fit_point(chains.target, np.zeros(3)).log_mass
        )
        grid = np.linspace(-12, 12, 24_001)
        density = stats.norm(0, 1.5).pdf(grid) * np.exp(self.compute_tilt(grid))
        cumulative = np.cumsum(density) / density.sum()
        self.cdf = partial(np.interp, xp=grid, fp=cumulative)
        self.ppf = partial(np.interp, xp=cumulative, fp=grid)

    def compute_tilt(self, scale):
        return np.clip(self.tilt_power * (self.offset + 0.5 * (scale / 1.5) ** 2), 0, math.log(20))


def make_tilted_move(rng, uses_joint_moves):
    chains = make_chains(distribution := make_funnel(), rng, 1, tilted=True)
    scale = TiltedScale(chains)
    assert scale.tilt_power > 0 and chains.joint.cell_edges
    chains.states.uses_joint_moves, chains.states.uses_global_moves = uses_joint_moves, not uses_joint_moves

    def move(x):
        end, log_weight = apply_sweep(chains, x)
        assert log_weight == pytest.approx(-scale.compute_tilt(end[0]), abs=1e-3)
        return end

    return distribution._replace(marginals=[scale, *distribution.marginals[1:]]), move


def on_kernel(make_distribution, make_kernel):
    """`make_kernel` takes exact draws, which differential evolution needs as its pool."""

    def make_move(rng):
        distribution = make_distribution()
        target, kernel = distribution.target, make_kernel(distribution.draw_points(50, rng))
        return distribution, lambda x: kernel.step(target, target.state(x, kernel.uses_gradient), rng).state.x

    return make_move


# Each has a function that builds the distribution and the move, and the number of draws.
MOVES = {
    **{name: (on_kernel(*factories), 1000) for name, factories in KERNELS.items()},
    "single sites": (on_chains(make_counts, "sites"), 2000),
    "labels": (on_chains(make_labels, "sites"), 2000),
    "pairs": (on_chains(make_fixed_totals, "pairs"), 2000),
    "count ridge": (on_chains(make_count_ridge, "ridges"), 2000),
    "global NUTS": (on_chains(make_skewed), 1000),
    "global random walk": (on_chains(partial(make_skewed, differentiable=False)), 1000),
    "long trajectories": (make_long_trajectories, 500),
    "locally adaptive steps": (make_adaptive_steps, 2000),
    "joint": (on_chains(make_funnel, scale_count=1, uses_global_moves=False), 1000),
    "joint, without latents": (on_chains(make_skewed, scale_count=3, uses_global_moves=False), 2000),
    "joint, by gradient": (on_chains(make_six_funnels, scale_count=6, uses_global_moves=False), 500),
    "joint, tilted and from a profile": (partial(make_tilted_move, uses_joint_moves=True), 1500),
    "global, tilted": (partial(make_tilted_move, uses_joint_moves=False), 1200),
}


@pytest.mark.parametrize("name", MOVES)
def test_move_preserves_distribution(name):
    (make_move, draw_count), rng = MOVES[name], np.random.default_rng(0)
    with suppress_warnings():
        distribution, move = make_move(rng)
        starts = ends = distribution.draw_points(draw_count, rng)
        for _ in range(3):
            ends = np.array([move(x) for x in ends])
    assert (ends != starts).any(axis=1).mean() > 0.2
    assert distribution.compute_p_value(ends, rng) > SIGNIFICANCE


def get_tuning(chains):
    steps = chains.states[["latent_step", "global_step", "hyperparameter_step", "max_log_mass"]]
    return (
        steps.tolist(),
        chains.ridge_steps.tolist(),
        chains.joint.centre.tolist(),
        chains.joint.metric.root.tolist(),
    )


@pytest.mark.parametrize(("make_distribution", "scale_count"), [(make_count_ridge, 0), (make_funnel, 1)])
def test_tuning_is_fixed_after_warmup(make_distribution, scale_count, monkeypatch):
    tunings, run, assess = {}, Chains.run, reference._assess_sweeps

    def record_tuning(chains, *arguments):
        before, (points, log_weights) = get_tuning(chains), run(chains, *arguments)
        tunings.update(
            dict.fromkeys((x.tobytes() for x in np.concatenate(points)), (before, get_tuning(chains)))
        )
        return points, log_weights

    distribution, rng = make_distribution(), np.random.default_rng(0)
    monkeypatch.setattr(Chains, "run", record_tuning)
    # This ESS is low enough to refit the scales' proposal, and high enough to continue.
    monkeypatch.setattr(reference, "_assess_sweeps", lambda *arguments: assess(*arguments)._replace(ess=90))
    monkeypatch.setattr(reference, "_MAX_SWEEPS", 125)
    with suppress_warnings():
        typical, funnels = (
            make_typical_set(distribution, rng),
            Funnels([], NO_INDEX, {}, np.arange(scale_count)),
        )
        sample = reference.draw_reference(
            distribution.target, typical, funnels, [], reference.ReferenceBudget(1e6, 0), rng
        )
    final = tunings[sample.points[-1].tobytes()][1]
    assert all(tunings[x.tobytes()] == (final, final) for x in sample.points)


def test_count_mean_matches_exact_sum():
    """The count has half of its mass in a narrow mode, where a step that adapts would shrink and stay."""
    counts, rng = np.arange(21, 401), np.random.default_rng(0)
    masses = 0.5 * special.softmax(-0.5 * ((counts - 60) / 1.5) ** 2) + 0.5 / len(counts)
    log_masses = dict(zip(counts.tolist(), np.log(masses).tolist(), strict=True))
    distribution = make_count_ridge()
    precision = make_typical_set(distribution, rng).precision

    def compute_with_gradient(x):
        offset = x[1] - x[0] / 10
        return log_masses.get(x[0], -math.inf) - 50 * offset**2, np.array([0, -100 * offset])

    target = distribution.target.replace_function(compute_with_gradient)
    # Chains from exact draws are independent and stationary, which gives the error of their mean.
    starts = np.array([[count, rng.normal(count / 10, 0.1)] for count in rng.choice(counts, 400, p=masses)])
    chains = Chains(target, starts, precision, rng)
    chains.ridge_steps[:] = 100
    chain_means = chains.run(40, math.inf)[0][:, 10:, 0].mean(axis=1)
    assert abs(np.mean(chain_means) - masses @ counts) < 4 * stats.sem(chain_means)


@pytest.mark.parametrize(("centres", "sds"), [([-6, 6], [1, 1]), ([0, 20], [1, 0.01]), ([0.5, 0], [1, 1e-4])])
def test_jumps_give_modes_their_weights(centres, sds):
    weights, centres, sds, rng = (
        np.array([0.8, 0.2]),
        np.array(centres),
        np.array(sds),
        np.random.default_rng(0),
    )

    def compute_terms(x):
        return np.log(weights / sds) - 0.5 * ((x[0] - centres) / sds) ** 2

    def compute_gradient(x):
        return np.array([special.softmax(compute_terms(x)) @ ((centres - x[0]) / sds**2)])

    target, regions = make_target(1, lambda x: np.logaddexp.reduce(compute_terms(x)), compute_gradient), []
    with suppress_warnings():
        for centre, sd in zip(centres, sds, strict=True):
            # The approximations are off, which may only lower the acceptance.
            points = rng.normal(centre + 0.3 * sd, sd, (50, 1))
            precision = measure_mean_precision(target, np.array([[centre + 0.0]]), np.array([sd]), 8)
            regions.append(PosteriorDraws(points, np.array([sd]), precision, np.arange(1), "pilot"))
        samplers = [Chains(target, region.points[:4], region.precision, rng) for region in regions]
        points = JumpingChains(samplers, regions, np.ones(1, bool), rng).run(400, math.inf)[0][:, 50:, 0]
    hits = (np.abs(points - centres[1]) < 5 * sds[1]) * 1.0
    assert abs(hits.mean() - 0.2) < 4 * np.sqrt(0.16 / float(az.ess(hits, method="mean"))) < 0.1
