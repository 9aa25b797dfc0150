"""The screen finds what ArviZ would, and the figures are ArviZ's."""

from dataclasses import replace

import arviz as az
import numpy as np
import pytest
import scipy
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from runs import make_draws

from pymc_lowerbound.symptoms.measure import measure_symptoms


def draw_noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def find_hard_labels(values):
    return [element.label for element in measure_symptoms(make_draws(values)).elements if element.hard]


@given(st.integers(0, 199), st.sampled_from(["shifted", "wider", "slow", "drifting"]), st.booleans())
def test_single_bad_element_is_found(index, fault, heavy):
    values = draw_noise(4, 400, 200)
    column = values[..., index]
    column[:] = {
        "shifted": column + np.c_[[0, 0, 0, 1.2]],
        "wider": column * [[1], [1], [1], [4]],
        "slow": scipy.signal.lfilter([0.3], [1, -0.96], column),
        "drifting": column + np.linspace(0, 2, 400),
    }[fault]
    assert find_hard_labels({"x": np.sinh(3 * values) if heavy else values}) == [f"x[{index}]"]


def test_the_figures_are_those_of_the_summary():
    values = scipy.signal.lfilter([1], [1, -0.9], draw_noise(4, 300, 3), axis=1)
    table = az.summary(xr.Dataset({"x": (("chain", "draw", "k"), values)}), round_to="none")
    for element in measure_symptoms(make_draws({"x": values})).elements:
        expected = table.loc[element.label, ["r_hat", "ess_bulk", "ess_tail"]].tolist()
        assert [element.r_hat, element.ess_bulk, element.ess_tail] == pytest.approx(expected)


def test_thresholds_allow_for_multiple_comparisons():
    values = scipy.signal.lfilter([1], [1, -0.65], draw_noise(2, 1000, 20_000), axis=1)[:, 50:]
    assert not find_hard_labels({"x": values})


def test_single_chain_is_split():
    assert find_hard_labels({"x": draw_noise(1, 2000) + (np.arange(2000) > 1000)}) == ["x[0]"]


def test_only_free_continuous_elements_must_move():
    moving, labels = draw_noise(4, 200), (np.arange(800).reshape(4, 200) < 10).astype(int)
    assert find_hard_labels({"x": moving, "still": np.ones((4, 200))}) == ["still[0]"]
    assert not find_hard_labels({"x": moving, "labels": labels})
    unknown = replace(make_draws({"x": moving, "constant": np.ones((4, 200))}), free={})
    assert not measure_symptoms(unknown).is_hard
