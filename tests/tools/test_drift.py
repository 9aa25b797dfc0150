from functools import cache

import numpy as np
import pymc as pm
import pytest
from models import gaussian, mixed
from scipy import stats

import pymc_lowerbound as plb


@cache
def tailed(beta):
    with pm.Model() as model:
        if beta == "cauchy":
            pm.Cauchy("x", 0, 1)
        else:
            pm.Potential("tail", -((pm.Flat("x", initval=0.3) ** 2 + 1e-2) ** (beta / 2)))
    return model


def hmc(size, count, **options):
    return pm.HamiltonianMC(
        scaling=np.ones(1),
        step_scale=size,
        path_length=size * (count + 0.5),
        adapt_step_size=False,
        step_rand=None,
        **options,
    )


STEPS = {
    "walk": lambda: plb.RandomWalk(h=1, adapt=False),
    "mala": lambda: plb.MALA(h=0.25, adapt=False),
    "hmc": lambda: hmc(0.3, 3),
}
TABLE = {"cauchy": "", 0.5: "", 1.5: "walk mala hmc", 2: "walk mala hmc", 4: "walk"}


@pytest.mark.parametrize("beta", TABLE)
@pytest.mark.parametrize("step", STEPS)
def test_verdict_by_tail_and_kernel(beta, step):
    with tailed(beta):
        result = plb.drift(STEPS[step](), random_seed=0)
    assert result.geometric is (step in TABLE[beta]), result
    if (beta, step) == (4, "hmc"):
        assert "Divergences mark the place" in str(result)


@pytest.mark.parametrize(
    "make",
    [lambda: hmc(2.1, 3), lambda: plb.MALA(h=4.5, adapt=False), lambda: hmc(2 * np.sin(np.pi / 10), 5)],
)
def test_unstable_steps_and_half_periods_on_a_gaussian(make):
    with gaussian(1):
        assert plb.drift(make(), random_seed=0).geometric is False


def test_drift_matches_exact_hamiltonian_flow():
    time = 1.2
    with gaussian(1):
        result = plb.drift(hmc(time / 12, 12), max_evals=300_000, random_seed=0)
    assert result.rate == pytest.approx(np.cos(time) ** 2, abs=0.01)
    # b is the mean of 200 halved squares.
    assert result.offset == pytest.approx(np.sin(time) ** 2 / 2, rel=4 * np.sqrt(2 / 200))
    data = result.to_xarray()
    exact = 2 * stats.norm.cdf(-np.sqrt(2 * data["small_set"].values) / np.tan(time))
    np.testing.assert_allclose(data["overlap"], exact, atol=0.01)
    assert result.upper_bound(500) < 0.01


def compute_true_tv(logp, h, langevin, steps):
    x = np.linspace(-14, 14, 1401)
    density = logp(x)
    log_q = stats.norm.logpdf(x, (x + langevin * h / 2 * np.gradient(density, x))[:, None], np.sqrt(h))
    matrix = np.exp(np.minimum(log_q, log_q.T + density - density[:, None])) * (x[1] - x[0])
    stay, chances = 1 - matrix.sum(axis=1), np.exp(density) / np.exp(density).sum()
    spread, atom, distances = np.zeros(len(x)), 1.0, []
    for _ in range(steps):
        spread, atom = spread @ matrix + spread * stay + atom * matrix[700], atom * stay[700]
        distances.append((np.abs(spread - chances).sum() + atom) / 2)
    return np.array(distances)


@pytest.mark.parametrize(
    ("beta", "h", "langevin"), [(2, 2.0, False), (2, 0.8, True), (1.5, 4.0, False), (1.5, 1.0, True)]
)
def test_exact_tv_lies_between_bounds(beta, h, langevin):
    with tailed(beta):
        result = plb.drift((plb.MALA if langevin else plb.RandomWalk)(h=h, adapt=False), random_seed=0)
    steps, truth = (
        np.arange(1, 201),
        compute_true_tv(lambda x: -((x**2 + 1e-2) ** (beta / 2)), h, langevin, 200),
    )
    # Raising A by four of its errors, of 2% each, allows for the lower bound's Monte Carlo error.
    assert ((1 - min(1, 1.08 * (1 - result.lower_bound(1)))) ** steps <= truth + 1e-9).all()
    assert (truth <= result.upper_bound(steps) + 1e-9).all()
    assert beta != 2 or result.upper_bound(1e7) < 0.01


@pytest.mark.parametrize("make", [pm.NUTS, pm.Slice, pm.Metropolis, plb.Independence])
def test_other_kernels_on_a_gaussian(make):
    with gaussian(2):
        result = plb.drift(make(), random_seed=0)
    assert result.geometric, result
    lines = [line for line in result.plot().lines if line.get_color() == "C0"]
    assert lines and all(line.get_ydata()[-1] < 1 for line in lines)
    upper, lower = result.plot(kind="bounds").lines
    np.testing.assert_allclose(upper.get_ydata(), result.upper_bound(upper.get_xdata()))
    np.testing.assert_allclose(lower.get_ydata(), result.lower_bound(lower.get_xdata()))


def test_drift_plot_matches_closed_form():
    """A Gaussian's slice has the half-width √(x² + 2E), with E exponential. In 2-D, PU = (U + 2) / 3."""
    with gaussian(2):
        result = plb.drift(pm.Slice(), random_seed=0)
    lines = [line for line in result.plot().lines if line.get_color() == "C0"]
    drops, ratios = np.concatenate([line.get_xydata() for line in lines]).T
    # Farther out, the limit on stepping out truncates the slice.
    residuals = (ratios - (1 + (drops + 2) / 3) / (1 + drops))[drops < 60]
    assert abs(residuals.mean()) < 4 * stats.sem(residuals) < 0.1


def test_bounds_plot_matches_closed_form():
    """At the mode of a 2-D Gaussian, the random walk has A = 1 / (1 + h)."""
    with gaussian(2):
        result = plb.drift(plb.RandomWalk(h=3, adapt=False), random_seed=0)
    steps, bounds = result.plot(kind="bounds").lines[1].get_xydata()[:5].T
    # Four errors of A, of 2% each.
    np.testing.assert_allclose(1 - bounds ** (1 / steps), 0.25, rtol=0.08)


@pytest.mark.parametrize("make", [plb.MALA, pm.HamiltonianMC])
def test_drift_uses_tuned_step(make):
    with pm.Model():
        pm.Normal("x", 0, np.full(3, 0.01))
        assert plb.drift(make(), random_seed=0).geometric is True


def test_vacuous_bound_is_labelled():
    with gaussian(30):
        assert "vacuous" in str(plb.drift(plb.MALA(h=0.3, adapt=False), random_seed=0))


def test_user_drift_functions():
    with gaussian(1):
        step = plb.MALA(h=0.5, adapt=False)
        good = plb.drift(step, function=lambda point: point["x"] @ point["x"], random_seed=0)
        negative = plb.drift(step, function=lambda point: point["x"][0], random_seed=0)
    assert good.rate >= (1 - 0.5 / 2) ** 2 - 0.01
    assert "your function" in str(good)
    assert negative.geometric
    assert "must be finite and at least 0" in " ".join(str(negative).split())
    with mixed(), pytest.raises(ValueError, match="'count' is discrete"):
        plb.drift(pm.Metropolis())
