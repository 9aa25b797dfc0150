"""A against how often PyMC's real steps leave the same point."""

import numpy as np
import pymc as pm
import pytest
from models import mixed, skewed
from pymc.step_methods.arraystep import ArrayStepShared
from pymc.step_methods.compound import CompoundStep
from scipy import stats

import pymc_lowerbound as plb

TRIALS = 3000
COVARIANCE = np.array([[1, 0.5, 0, 0], [0.5, 2, 0, 0], [0, 0, 0.3, 0.1], [0, 0, 0.1, 0.5]])


def fixed(size):
    return {"step_scale": size * 4**0.25, "adapt_step_size": False, "is_cov": True}


class Coin(ArrayStepShared):
    """A user-defined step that moves with probability 0.3."""

    name = "coin"

    def __init__(self, vars):
        super().__init__(vars, {})

    def astep(self, q):
        return q.data + (self.rng.random() < 0.3), [{}]


def add_history():
    step = pm.DEMetropolisZ(scaling=0.1)
    step._history = list(np.random.default_rng(0).normal(size=(200, 4)))
    return step


def add_population(model):
    step, rng = pm.DEMetropolis(scaling=0.1), np.random.default_rng(0)
    step.link_population(
        [{k: v + rng.normal(size=v.shape) for k, v in model.initial_point().items()} for _ in range(6)], 0
    )
    return step


CONTINUOUS = {
    "RandomWalk": lambda m: plb.RandomWalk(m.free_RVs[::-1], h=0.5, cov=COVARIANCE),
    "MALA": lambda m: plb.MALA(h=0.5, cov=np.diag(COVARIANCE)),
    "Independence": lambda m: plb.Independence(),
    "Independence, own proposal": lambda m: plb.Independence(proposal=stats.laplace(np.zeros(4), 0.7)),
    "Metropolis": lambda m: pm.Metropolis(scaling=6.0),
    "Metropolis, Cauchy": lambda m: pm.Metropolis(proposal_dist=pm.step_methods.CauchyProposal, scaling=4.0),
    "Metropolis, uniform": lambda m: pm.Metropolis(
        proposal_dist=pm.step_methods.UniformProposal, scaling=9.0, blocked=True
    ),
    "Metropolis, Laplace": lambda m: pm.Metropolis(
        proposal_dist=pm.step_methods.LaplaceProposal, scaling=7.0, blocked=True
    ),
    "Metropolis, matrix": lambda m: pm.Metropolis(S=COVARIANCE, scaling=6.0, blocked=True),
    "HMC": lambda m: pm.HamiltonianMC(scaling=np.diag(COVARIANCE), path_length=3, **fixed(0.6)),
    "NUTS": lambda m: pm.NUTS(scaling=COVARIANCE, **fixed(0.7)),
    "NUTS, shallow": lambda m: pm.NUTS(scaling=np.ones(4), max_treedepth=1, **fixed(0.7)),
    "DEMetropolisZ": lambda m: add_history(),
    "DEMetropolis": add_population,
    "compound": lambda m: CompoundStep(
        [pm.Metropolis([m["rate"]], scaling=5.0), plb.MALA(m.free_RVs[1:], h=1.5)]
    ),
    "own step": lambda m: Coin(m.value_vars),
}


def assert_agrees(model, step, point):
    step.setup_chain(np.random.default_rng(1), 0, 1)
    step.stop_tuning()
    found = plb.acceptance(step, point, model=model, rtol=0.01, random_seed=0)
    history, left = list(getattr(step, "_history", [])), 0
    for _ in range(TRIALS):
        if history:
            step._history = list(history)
        end, _ = step.step({name: value.copy() for name, value in point.items()})
        left += any((end[name] != point[name]).any() for name in point)
    assert 0.05 < found.value < 0.95
    error = np.hypot(np.sqrt(found.value * (1 - found.value) / TRIALS), found.value * found.rel_error)
    assert abs(left / TRIALS - found.value) < 4 * error


@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_steps(name):
    with skewed() as model:
        step = CONTINUOUS[name](model)
    assert_agrees(model, step, {key: np.asarray(value + 0.3) for key, value in model.initial_point().items()})


@pytest.fixture(scope="module")
def discrete():
    with pm.Model() as model:
        bits = pm.Bernoulli("bits", [0.1, 0.2, 0.05])
        kind = pm.Categorical("kind", [0.7, 0.2, 0.1], shape=2)
        pm.Multinomial("split", 4, [0.5, 0.5])
        pm.Normal("y", bits.sum() + kind.sum(), 2, observed=0.0)
    return model


DISCRETE = {
    "BinaryMetropolis": lambda m: pm.BinaryMetropolis([m["bits"]], scaling=0.5),
    "BinaryGibbsMetropolis": lambda m: pm.BinaryGibbsMetropolis([m["bits"]]),
    "CategoricalGibbsMetropolis": lambda m: pm.CategoricalGibbsMetropolis([m["kind"]]),
    "Metropolis, vector": lambda m: pm.Metropolis([m["kind"]]),
    "Metropolis, joint": lambda m: pm.Metropolis([m["split"]]),
    "compound": lambda m: CompoundStep([pm.BinaryGibbsMetropolis([m["bits"]]), pm.Metropolis([m["kind"]])]),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_steps(discrete, name):
    with discrete:
        step = DISCRETE[name](discrete)
    assert_agrees(discrete, step, discrete.initial_point())


def test_discrete_and_continuous_together():
    with mixed() as model:
        step = pm.Metropolis(scaling=5.0)
    assert_agrees(model, step, model.initial_point())


def test_slice_always_leaves():
    with skewed() as model:
        step = pm.Slice()
        found = plb.acceptance(step)
    assert (found.value, found.evidence) == (1, "exact")
    point = model.initial_point()
    assert all((step.step(point)[0]["rate_log__"] != point["rate_log__"]) for _ in range(50))
