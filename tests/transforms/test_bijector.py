import numpy as np
import pymc as pm
import pytensor
import pytest
import scipy
from hierarchies import (
    LATENT_PRIORS,
    LIKELIHOODS,
    hierarchy,
    interpreted,
    log_density,
    measured_log_det,
    rough_points,
    standardise,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from models import EFFECTS, ERRORS, schools

from pymc_lowerbound.core.arrays import suppress_warnings
from pymc_lowerbound.core.outcome import Skipped
from pymc_lowerbound.transforms.basis import fit_common_basis
from pymc_lowerbound.transforms.bijector import BatchedFunction, Bijector
from pymc_lowerbound.transforms.verify import verify_bijector
from pymc_lowerbound.transforms.view import build_transformed_model


@pytest.fixture(scope="module", autouse=True)
def disable_compilers():
    """Even in an interpreted function, PyTensor compiles C for each operation of a softmax or a scan."""
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        yield


def assert_exact(flat, change, rng):
    y = 2 * rng.normal(size=(3, flat.layout.size))
    assert np.allclose(change.inverse(change(y)), y, atol=1e-4)
    far = flat.layout.flatten(flat.initial_point) + 3 * rng.normal(size=y.shape)
    assert np.allclose(change(change.inverse(far)), far, atol=1e-4)
    errors = change.with_jacobian(y / 2)[1] - [measured_log_det(change, row) for row in y / 2]
    assert np.ptp(errors) < 1e-3


@pytest.mark.parametrize("latent", LATENT_PRIORS)
@settings(max_examples=2)
@given(st.sampled_from(sorted(LIKELIHOODS)), st.integers(2, 30), st.integers(0, 1000))
def test_bijector_is_invertible_and_reports_its_jacobian(latent, likelihood, size, seed):
    flat = interpreted(hierarchy(latent, likelihood, size, seed))
    assert_exact(flat, standardise(flat, rough_points(flat, seed)), np.random.default_rng(seed))


def test_transformed_density_includes_jacobian():
    flat = interpreted(hierarchy("gamma", "cauchy", 6))
    change = standardise(flat, points := rough_points(flat))
    new = interpreted(build_transformed_model(flat, change, points[0])).target()
    rows = np.random.default_rng(1).normal(size=(4, flat.layout.size))
    assert np.allclose([new.logp(y) for y in rows], log_density(flat, change, rows))


def test_normal_hierarchy_becomes_standard_normal_beside_the_exact_marginal_of_its_scale():
    flat = interpreted(schools())
    change = standardise(flat, rough_points(flat) * 4)
    rows = np.random.default_rng(0).normal(size=(40, 10))
    rows[:, 1] = np.linspace(-3, 3, 40)
    tau = np.exp(change(rows)[:, 1])
    covariances = (np.diag(ERRORS**2 + value**2) + 25 for value in tau)
    marginal = [scipy.stats.multivariate_normal(cov=value).logpdf(EFFECTS) for value in covariances]
    marginal += scipy.stats.halfcauchy(scale=5).logpdf(tau) + np.log(tau)
    slope = (change(rows + 1e-6)[:, 1] - change(rows - 1e-6)[:, 1]) / 2e-6
    expected = marginal + np.log(slope) - (np.delete(rows, 1, axis=1) ** 2).sum(axis=1) / 2
    # The floor on mu's precision is the one departure from the exact map.
    assert np.ptp(log_density(flat, change, rows) - expected) < 0.05


@pytest.mark.parametrize("latent", ["non-centred", "walk", "zero sum", "potential", "nested"])
def test_gaussian_latents_have_unit_sd_at_every_scale(latent):
    flat = interpreted(hierarchy(latent, "normal", 30))
    change = standardise(flat, rough_points(flat))
    index = next(slot for slot in flat.layout.slots if slot.name in ("latent", "z")).index
    for scale in (-3, 0, 3):
        rows, direction = np.zeros((3, flat.layout.size)), np.random.default_rng(0).normal(size=len(index))
        rows[:, 1], rows[:, index] = scale, np.outer([-1, 0, 1], direction / np.linalg.norm(direction))
        assert np.diff(log_density(flat, change, rows), 2)[0] == pytest.approx(-1, abs=0.1)


def test_long_series_gets_a_sparse_basis_that_whitens_it():
    size = 2000
    differences = scipy.sparse.diags_array([-1.0, 1], offsets=[0, 1], shape=(size - 1, size))
    walk = scipy.sparse.csr_array(differences.T @ differences)
    whole = scipy.sparse.csr_array(100 * walk + scipy.sparse.eye_array(size))
    basis, rows = fit_common_basis(walk, whole), np.random.default_rng(0).normal(size=(3, size))
    images, back = BatchedFunction(
        lambda y: [basis.apply_matrix(y[:]), basis.solve_matrix(basis.apply_matrix(y[:]))], size
    )(rows)
    assert basis.fine.nnz < 40 * size and np.allclose(back, rows)
    assert np.allclose(images @ whole @ images.T, rows @ rows.T)


class HyperbolicStage:
    """x = sinh(y), or with `bounded` tanh(y). It states `fraction` of its log Jacobian."""

    def __init__(self, fraction, bounded=False):
        self.fraction, self.bounded = fraction, bounded

    def forward(self, y):
        x, slope = (np.tanh(y[:]), 1 - np.tanh(y[:]) ** 2) if self.bounded else (np.sinh(y[:]), np.cosh(y[:]))
        return y.replace_at(np.arange(len(y.owners)), x), self.fraction * np.log(slope).sum()

    def inverse(self, points):
        return np.arctanh(points) if self.bounded else np.arcsinh(points)


def test_verification_rejects_locally_wrong_jacobian():
    class PartlyWrong(HyperbolicStage):
        def forward(self, y):
            x, log_det = super().forward(y)
            return x, log_det + (y[0] > -0.3) * 5 * y[0]

    with pm.Model() as model:
        pm.Normal("x", shape=3)
    target, points = interpreted(model).target(), np.random.default_rng(0).normal(size=(50, 3))
    with suppress_warnings(), pytest.raises(Skipped, match="Jacobian"):
        verify_bijector(
            Bijector([PartlyWrong(1)], np.ones(3, bool)), target, points, [], np.random.default_rng(0)
        )


@pytest.mark.parametrize("size", [3, 400])
def test_verification_rejects_wrong_jacobian_and_non_surjective_map(size):
    with pm.Model() as model:
        pm.Normal("x", shape=size)
    target, points = interpreted(model).target(), np.random.default_rng(0).normal(0, 0.2, (50, size))

    def attempt_verification(stage):
        with suppress_warnings():
            verify_bijector(
                Bijector([stage], np.ones(size, bool)), target, points, [], np.random.default_rng(0)
            )

    attempt_verification(HyperbolicStage(1))
    with pytest.raises(Skipped, match="Jacobian"):
        attempt_verification(HyperbolicStage(0))
    with pytest.raises(Skipped, match="come back"):
        attempt_verification(HyperbolicStage(1, bounded=True))


def test_funnel_without_data_compiles_to_a_standard_normal():
    with pm.Model() as model:
        pm.Normal("x", 0, pm.math.exp(pm.Normal("v", 0, 3) / 2), shape=9)
    flat = interpreted(model)
    change = standardise(flat, points := rough_points(flat), scale=0)
    y = np.random.default_rng(0).normal(size=10)
    assert np.allclose(
        interpreted(build_transformed_model(flat, change, points[0])).target().state(y).grad[1:], -y[1:]
    )


def test_blocks_of_unequal_sizes():
    with pm.Model() as model:
        tau = pm.LogNormal("tau")
        pairs = pm.MvNormal("pairs", 0, chol=tau * np.array([[1, 0], [0.5, 1]]), shape=(6, 2))
        pm.Normal("y", pairs.sum(axis=1), observed=np.arange(6.0))
        pm.Normal("w", pm.Normal("singles", 0, tau, shape=7), observed=np.arange(7.0))
    flat = interpreted(model)
    change = standardise(flat, rough_points(flat), scale=0)
    assert change.stages[-1].arrowhead.blocks.shape == (13, 2)
    assert_exact(flat, change, np.random.default_rng(0))
