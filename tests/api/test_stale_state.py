"""The result of a call doesn't depend on the calls that came before it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from models import SMALL, BlackBox, gaussian, needs_nutpie, regression
from pytensor.graph import Apply, Op

import pymc_lowerbound as plb
from pymc_lowerbound.interop.model import FlatModel


class ShiftedNormal(Op):
    """Instances compare equal, although they hold different values of `shift`."""

    __props__ = ()

    def __init__(self, shift):
        self.shift = shift

    def make_node(self, x):
        return Apply(self, [pt.as_tensor_variable(x)], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(-0.5 * (inputs[0] - self.shift) ** 2)

    def pullback(self, inputs, outputs, cotangents):
        return [-cotangents[0] * (inputs[0] - self.shift)]


LOGP_BUILDERS = {
    "scalar": lambda value, shift: -0.5 * (value - float(shift[0])) ** 2,
    "array modified in place": lambda value, shift: -0.5 * (value - pt.constant(shift)[0]) ** 2,
    "state of an Op": lambda value, shift: ShiftedNormal(float(shift[0]))(value),
}


@pytest.mark.parametrize("sampler", [{}, {"nuts_sampler": "pymc"}], ids=["default", "pymc"])
@pytest.mark.parametrize("name", LOGP_BUILDERS)
def test_sample_follows_values_that_custom_logp_reads(name, sampler):
    shift, options = np.zeros(1), SMALL | sampler
    with pm.Model():
        pm.CustomDist("x", logp=lambda value: LOGP_BUILDERS[name](value, shift))
        plb.check(**options)
        plb.sample(**options)
        shift[0] = 5.0
        actual, expected = (sample(**options)["posterior"]["x"] for sample in (plb.sample, pm.sample))
        assert FlatModel().target().state(np.zeros(1)).grad == pytest.approx(5)
    # The mean has a standard error of under 0.1.
    assert abs(expected.mean() - 5) < 0.5
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_density_of_an_outdated_step_is_not_cached():
    shift = np.zeros(1)
    with pm.Model():
        pm.CustomDist("x", logp=lambda value: LOGP_BUILDERS["scalar"](value, shift))
        step = pm.NUTS()
        shift[0] = 5.0
        plb.check(step, max_evals=10)
        assert FlatModel().target().state(np.zeros(1)).grad == pytest.approx(5)


def test_cache_is_reused_only_under_the_same_compiler_flags():
    def get_cache():
        return FlatModel(model).get_cached("marker", list)

    model = regression()
    first = get_cache()
    assert get_cache() is first
    with pytensor.config.change_flags(numba__fastmath=False):
        assert get_cache() is not first


def test_steps_with_common_function_can_run_in_threads():
    entered = threading.Semaphore(1)

    def compute_logp(x):
        assert entered.acquire(blocking=False), "two threads are inside one compiled function"
        threading.Event().wait(0.001)
        entered.release()
        return -0.5 * x @ x

    with pm.Model():
        pm.Potential("fit", BlackBox(compute_logp)(pm.Flat("x", shape=2)))
        flat = FlatModel()
        flat.target(gradient=False)
    points = np.random.default_rng(0).normal(size=(40, 2))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: flat.target(gradient=False).logp(x), points)) == pytest.approx(
            -0.5 * (points**2).sum(axis=1)
        )


def test_cache_is_thread_local():
    def get_cache():
        return FlatModel(gaussian(2)).get_cached("marker", list)

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(get_cache).result() is not get_cache()


@pytest.mark.parametrize("make_seed", [np.random.default_rng, np.random.PCG64, np.random.RandomState])
def test_stateful_seed_advances(make_seed):
    with pm.Model():
        pm.StudentT("x", nu=3, shape=3)
        step, seed = plb.RandomWalk(h=1.0, adapt=False), make_seed(1)
        first, second, repeated = (
            plb.acceptance(step, rtol=0.1, random_seed=value).value for value in (seed, seed, make_seed(1))
        )
    assert first == repeated != second


@pytest.mark.parametrize("make_seed", [np.random.default_rng, np.random.PCG64, np.random.SeedSequence])
@pytest.mark.parametrize("options", [{}, {"precheck": True}, {"repair": True}], ids=str)
def test_sample_accepts_every_seed_type(make_seed, options):
    run = SMALL | {"draws": 1000}
    with gaussian(2):
        pm.sample(**SMALL)
        expected = pm.sample(**run | {"random_seed": make_seed(1)})
        actual = plb.sample(**run | {"random_seed": make_seed(1)}, **options)
    assert plb.Report.from_idata(actual).status == "clear"
    np.testing.assert_array_equal(actual["posterior"]["x"], expected["posterior"]["x"])


def test_invalid_seed_is_named():
    with gaussian(2), pytest.raises(ValueError, match="random_seed"):
        plb.check(random_seed="one")


@needs_nutpie
def test_nutpie_model_is_reused_only_with_the_same_data_and_coords():
    with pm.Model(coords={"site": ["a"]}):
        pm.Normal("x", pm.Data("shift", [0.0], dims="site"), dims="site")
        first, repeated = (plb.sample(**SMALL)["posterior"]["x"] for _ in range(2))
        pm.set_data({"shift": [9.0]})
        shifted = plb.sample(**SMALL)["posterior"]["x"]
        pm.set_data({"shift": [9.0]}, coords={"site": ["b"]})
        assert plb.sample(**SMALL)["posterior"]["site"].values.tolist() == ["b"]
    np.testing.assert_array_equal(first, repeated)
    assert abs(first.mean()) < 0.5 and abs(shifted.mean() - 9) < 0.5
