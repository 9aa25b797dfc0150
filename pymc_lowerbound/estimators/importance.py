"""A(θ) for one kernel, by importance sampling of its noise in log space."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.random import Generator

from ..bounds.confidence import compute_chernoff_bound
from ..core.arrays import Array
from ..core.density import LogDensity, State
from ..core.estimate import Estimate
from ..core.kernel import Kernel
from ..laplace import student
from ..laplace.weights import MAX_PARETO_K, estimate_pareto_k
from .proposals import (
    CellProposal,
    ImportanceProposal,
    ProfileProposal,
    build_gaussian_proposal,
    fit_proposal,
)

RISK = 0.01
_FIRST_BATCH = 8
_CHUNK_FLOATS = 2_000_000
_ROUNDING = 1e-8
_NEARLY_EXACT = 0.1
_CAUTIOUS_TERMS, _SUFFICIENT_TERMS = 24, 100
_COUNTS = np.geomspace(_FIRST_BATCH, 1e12, 400)
_TIMEOUT_EVALUATIONS, _TIMEOUT_FRACTION = 5000, 1 / 200
"""Evaluations, or this fraction of a larger limit, to wait for an acceptance or for stable weights."""


@dataclass(frozen=True, eq=False)
class NoiseDraws:
    noise: Array
    jitter: Array
    log_leave: Array


class NoiseIntegral:
    """The integral over a kernel's noise that gives A at one point."""

    def __init__(self, kernel: Kernel, target: LogDensity, state: State, rng: Generator) -> None:
        self.kernel, self.target, self.state, self.rng = kernel, target, state, rng
        self.size = kernel.noise_size
        self.basis: Array | None = None
        self.has_left = False
        """Whether any draw so far had a positive probability of leaving."""

    def evaluate(self, noise: Array, jitter: Array) -> NoiseDraws:
        actual = noise if self.basis is None else noise @ self.basis.T
        logs = self.kernel.compute_log_leaves(self.target, self.state, actual, jitter, self.rng)
        self.has_left |= bool((logs > -math.inf).any())
        return NoiseDraws(noise, jitter, logs)

    def draw_plain(self, count: int) -> NoiseDraws:
        return self.evaluate(self.rng.standard_normal((count, self.size)), self.rng.random(count))

    def compute_log_integrand(self, noise: Array) -> float:
        return float(self.evaluate(noise[None], np.array([0.5])).log_leave[0] - 0.5 * noise @ noise)


class Mixture:
    """Noise in fixed fractions. Half is the kernel's own, which bounds every weight by 2.

    The other half is antithetic pairs from the proposals. A pair counts as one term.
    """

    def __init__(
        self,
        integral: NoiseIntegral,
        proposals: list[ImportanceProposal],
        pairs: list[int],
        blend: Array | list[int],
    ) -> None:
        """`blend` weighs the proposals into the density that is closest to the integrand."""
        self.integral, self.proposals, self.pairs = integral, proposals, pairs
        self.blend = np.asarray(blend) / np.sum(blend)
        self.plain_count = sum(pairs) or _FIRST_BATCH
        self.plain_fraction = 0.5 if proposals else 1.0
        self.rounds = 0
        self._terms: list[list[Array]] = [[] for _ in range(len(proposals) + 1)]

    @property
    def draws_per_round(self) -> int:
        return self.plain_count + 2 * sum(self.pairs)

    @property
    def drawn(self) -> int:
        return self.rounds * self.draws_per_round

    def _compute_weights(self, draws: NoiseDraws) -> tuple[Array, Array]:
        """Return log weights, and each proposal's density relative to the mixture's."""
        if not self.proposals:
            return draws.log_leave, np.ones((1, len(draws.jitter)))
        plain = student.compute_log_density(draws.noise)
        log_densities = np.array(
            [proposal.log_density(draws.noise, draws.jitter) for proposal in self.proposals]
        )
        fractions = np.log(np.array(self.pairs)[:, None] / self.plain_count)
        mixed = np.logaddexp(plain, np.logaddexp.reduce(log_densities + fractions, axis=0)) - math.log(2)
        return draws.log_leave + plain - mixed, np.exp(log_densities - mixed)

    def run(self, rounds: int, plain: NoiseDraws | None = None) -> tuple[Array, Array, Array]:
        """Add rounds, and return their noise, log weights and relative densities."""
        integral, parts = self.integral, []
        batches = [plain or integral.draw_plain(rounds * self.plain_count)]
        for proposal, pairs in zip(self.proposals, self.pairs, strict=True):
            batches.append(integral.evaluate(*proposal.draw_pairs(rounds * pairs, integral.rng)))
        for stratum, draws in enumerate(batches):
            log_weights, densities = self._compute_weights(draws)
            control = self.blend @ densities
            terms = np.array([log_weights, control])
            if stratum:
                first, second = np.split(terms, 2, axis=1)
                terms = np.array(
                    [np.logaddexp(first[0], second[0]) - math.log(2), (first[1] + second[1]) / 2]
                )
                log_weights = log_weights - math.log(2)
            self._terms[stratum].append(terms)
            parts.append((draws.noise, log_weights, densities.T))
        self.rounds += rounds
        noise, log_weights, densities = (np.concatenate(column) for column in zip(*parts, strict=True))
        return noise, log_weights, densities

    def extend(self, rounds: int) -> None:
        """Add rounds, a few at a time, so that their noise never fills the memory."""
        chunk = max(1, _CHUNK_FLOATS // (self.draws_per_round * max(self.integral.size, 20)))
        for done in range(0, rounds, chunk):
            self.run(min(chunk, rounds - done))

    def summarize(self, risk: float) -> tuple[Estimate, float]:
        """Return the estimate so far, and the terms' standard deviation relative to their mean."""
        strata = [np.concatenate(terms, axis=1) for terms in self._terms]
        logs, control = np.concatenate(strata, axis=1)
        count, top = len(logs), logs.max()
        floor = compute_chernoff_bound(0, count, risk) / self.plain_fraction
        if top == -math.inf:
            return Estimate(-math.inf, math.inf, False, min(1.0, floor), floor, 0), math.inf
        weights = np.exp(logs - top)
        # The blend has a known mean, so dividing by its average removes the mixture's own noise.
        ratio = weights.mean() / control.mean()
        residuals = [np.exp(terms[0] - top) / ratio - terms[1] for terms in strata]
        squares = sum(part.var(ddof=1) * len(part) for part in residuals)
        # Identical terms have no sample variance, so plain sampling adds one pseudo-observation.
        log_value = min(0.0, math.log(ratio) + top)
        error = math.sqrt(squares + (not self.proposals) * math.exp(top)) / count
        error = error * self.get_error_inflation(count, log_value) + _ROUNDING
        upper = (
            compute_chernoff_bound(weights.mean() * math.exp(top) * self.plain_fraction, count, risk)
            / self.plain_fraction
        )
        upper = min(1.0, max(upper, math.exp(log_value)))
        spread = math.sqrt(squares / count)
        # A proposal that fits poorly may have missed a tail, which only many terms would show.
        is_sufficient = not self.proposals or spread < _NEARLY_EXACT or count >= _SUFFICIENT_TERMS
        return Estimate(log_value, error, is_sufficient and _is_trustworthy(weights), upper, floor, 0), spread

    def get_error_inflation(self, terms: Any, log_value: float) -> Any:
        """Few terms understate the spread of skewed weights, unless they lie near their limit of 1."""
        headroom = 1 if self.proposals else np.minimum(1, 7 / terms - math.expm1(log_value))
        return 1 + _CAUTIOUS_TERMS * headroom / terms

    def estimate_draw_count(self, estimate: Estimate, rtol: float) -> float:
        error = estimate.rel_error / self.get_error_inflation(self.drawn, estimate.log_value)
        if self.proposals or error == math.inf:
            return self.drawn * (error / rtol) ** 2 + 2 * _CAUTIOUS_TERMS
        # Near A = 1 the pseudo-observation is most of the error, and it fades much faster than the rest.
        variance = max(0.0, (self.drawn * error) ** 2 - 1) / self.drawn
        errors = (
            np.sqrt(variance * _COUNTS + 1) / _COUNTS * self.get_error_inflation(_COUNTS, estimate.log_value)
        )
        return float(_COUNTS[(errors[:-1] > rtol).sum()])


def _is_trustworthy(weights: Array) -> bool:
    """Return True if the effective number of `weights` is large, or their Pareto tail is light."""
    effective = weights.sum() ** 2 / (weights @ weights)
    if effective > 0.2 * len(weights) or weights.max() < 0.002 * weights.sum():
        return True
    return bool(effective > 30 and estimate_pareto_k(np.log(weights[weights > 0])) < MAX_PARETO_K)


def _allocate_pairs(fractions: Array, total: int) -> list[int]:
    return np.maximum(2, np.round(fractions / fractions.sum() * total)).astype(int).tolist()


def _learn_mixture(
    integral: NoiseIntegral, seed: CellProposal | None, max_evaluations: float, cost: float
) -> Mixture:
    """Refit the proposals on pilot draws, which are then dropped so that they can't bias the result."""
    counter, size = integral.target.counter, integral.size
    stop = counter.count + max_evaluations
    seed = seed or build_gaussian_proposal(np.zeros(size), np.ones(size))
    proposals: list[ImportanceProposal] = [seed, replace(seed, df=1.0)]
    if 30 * size * cost < max_evaluations and integral.kernel.get_jitter_edges() is None:
        proposals.append(ProfileProposal(integral.compute_log_integrand, seed.means[0], seed.scales[0]))
    pairs = int(
        max(16, min((stop - counter.count) / (24 * cost), 100 + 10 * min(size, 100), _CHUNK_FLOATS / size))
    )
    fractions, fit, best = np.ones(len(proposals)), seed, 0.0
    for _ in range(12):
        noise, log_weights, densities = Mixture(
            integral, proposals, _allocate_pairs(fractions, pairs), fractions
        ).run(1)
        if not np.isfinite(log_weights).any():
            break
        weights = scipy.special.softmax(log_weights)
        for _ in range(100):
            fractions = (
                fractions * (weights @ (densities / (densities @ fractions + 1e-300)[:, None])) + 1e-12
            )
        effective = 1 / (weights @ (weights / (densities @ fractions + 1e-300))) / (2 * pairs)
        if effective > 0.8 or 0.05 < effective < 1.2 * best or counter.count + 3 * pairs * cost > stop:
            break
        best, fit = max(best, effective), fit_proposal(noise, log_weights, fit)
        kept = np.flatnonzero(fractions > 0.03)
        proposals = [*(proposals[k] for k in kept), fit, replace(fit, df=4.0)]
        fractions = np.r_[fractions[kept], 1.0, 0.5] / 2.5
    kept = np.flatnonzero(fractions > 0.01 * fractions.sum())
    # A wide part stays whatever the pilots say, since they can't see the tails that they missed.
    proposals = [*(proposals[k] for k in kept), replace(fit, df=1.0)]
    blend = fractions[kept] / fractions.sum()
    return Mixture(
        integral,
        proposals,
        _allocate_pairs(np.r_[blend, 0.1], 48 if 48 * size < _CHUNK_FLOATS else 8),
        np.r_[blend, 0.0],
    )


def integrate(
    integral: NoiseIntegral,
    rtol: float,
    max_evaluations: float,
    build_seed_proposal: Callable[[], CellProposal | None],
    seed_cost: float,
) -> Estimate:
    """Estimate A to `rtol`, or as well as about `max_evaluations` permit. The caller sets `evaluations`."""
    counter = integral.target.counter
    start, test_count = counter.count, 0
    timeout = min(max_evaluations, max(_TIMEOUT_EVALUATIONS, _TIMEOUT_FRACTION * max_evaluations))

    def summarize_sequentially(mixture: Mixture) -> tuple[Estimate, float]:
        nonlocal test_count
        test_count += 1
        # The risks add up to RISK, so the limit holds wherever the sampling stops.
        return mixture.summarize(RISK / (test_count * (test_count + 1)))

    def get_remaining() -> float:
        """Return the evaluations left, up to `timeout` while nothing has been accepted."""
        return (max_evaluations if integral.has_left else timeout) - (counter.count - start)

    mixture = Mixture(integral, [], [], [1])
    first = integral.draw_plain(_FIRST_BATCH)
    mixture.run(1, first)
    cost = max(1.0, (counter.count - start) / _FIRST_BATCH)
    estimate, spread = mixture.summarize(RISK / 2)
    is_plain_cheaper = (
        spread < 2 and mixture.estimate_draw_count(estimate, rtol) * cost < seed_cost + 200 * cost
    )
    remaining = max_evaluations - (counter.count - start)
    if not is_plain_cheaper and integral.size and remaining > 64 * cost:
        seed = build_seed_proposal() if remaining > seed_cost + 64 * cost else None
        timeout = min(max_evaluations, timeout + counter.count - start)
        if seed:
            plain_need = mixture.estimate_draw_count(estimate, rtol) if spread < 2 else math.inf
            mixture = Mixture(integral, [seed, replace(seed, df=2.0)], [6, 2], [1, 0])
            noise = first.noise if integral.basis is None else first.noise @ integral.basis
            mixture.run(1, replace(first, noise=noise))
            estimate, spread = mixture.summarize(RISK / 2)
            if plain_need < mixture.estimate_draw_count(estimate, rtol) and integral.size > 20:
                mixture, spread = Mixture(integral, [], [], [1]), 0.0
                mixture.run(1, first)
        is_plain_sufficient = (
            not mixture.proposals
            and spread < 1
            and mixture.estimate_draw_count(estimate, rtol) < 1000
            and rtol > 0.03
        )
        is_converged = spread < _NEARLY_EXACT or is_plain_sufficient
        if not is_converged and get_remaining() > 400 * cost:
            mixture = _learn_mixture(integral, seed, get_remaining() / 3, cost)
            mixture.extend(int(np.clip(get_remaining() / (4 * cost * mixture.draws_per_round), 1, 4)))
    estimate, _ = summarize_sequentially(mixture)
    while not (estimate.reliable and estimate.rel_error <= rtol):
        needed = 1.15 * mixture.estimate_draw_count(estimate, rtol) / mixture.draws_per_round - mixture.rounds
        if mixture.proposals and not estimate.reliable:
            needed = max(needed, 1.5 * _SUFFICIENT_TERMS / mixture.draws_per_round + 1 - mixture.rounds)
        affordable = get_remaining() / (cost * mixture.draws_per_round)
        rounds = int(min(max(needed, 0.5 * mixture.rounds, 1), 15 * mixture.rounds, affordable))
        # Weights with too heavy a tail don't settle, and without an acceptance there is nothing to refine.
        cannot_converge = estimate.log_value == -math.inf or (
            mixture.proposals and not estimate.reliable and needed > 3 * affordable
        )
        if rounds < 1 or (cannot_converge and mixture.drawn * cost > timeout):
            break
        mixture.extend(rounds)
        estimate, _ = summarize_sequentially(mixture)
    return replace(estimate, reliable=estimate.reliable and estimate.rel_error <= rtol)
