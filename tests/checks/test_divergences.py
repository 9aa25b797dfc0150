"""Divergences without a cause."""

import numpy as np
import pytest
from runs import make_draws

from pymc_lowerbound.checks import divergences
from pymc_lowerbound.symptoms.measure import measure_symptoms


@pytest.mark.parametrize(("count", "level"), [(0, None), (19, "note"), (20, "warn")])
def test_divergences_warn_from_half_a_percent(count, level):
    values = {"x": np.random.default_rng(0).normal(size=(4, 1000))}
    diverging = count > np.arange(4000).reshape(1000, 4).T
    finding = divergences.find_divergences(measure_symptoms(make_draws(values, diverging=diverging)))
    assert (finding and finding.level) == level
