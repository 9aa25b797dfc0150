"""Tails too heavy for geometric ergodicity."""

import numpy as np
import pytest
import scipy
from runs import collect_alarms, collect_findings, make_gaussian_mixture, make_nuts, make_planned_context
from targets import make_product

from pymc_lowerbound.checks import heavy_tail
from pymc_lowerbound.laplace.typical import PosteriorDraws


@pytest.mark.parametrize(("name", "expected"), [("cauchy", [("heavy_tail", "a")]), ("t5", [])])
def test_student_tails(name, expected):
    target = make_product(name, 1)
    assert collect_alarms(heavy_tail, make_planned_context(target, make_nuts(target))) == expected


def test_the_mass_is_that_beyond_root_n_interquartile_ranges():
    target = make_product("cauchy", 1)
    (finding,) = collect_findings(heavy_tail, make_planned_context(target, make_nuts(target), draws=900))
    assert finding.details["mass"] == pytest.approx(2 * scipy.stats.cauchy.sf(30 * 2), rel=0.15)


def test_distant_mode_is_not_a_heavy_tail():
    typical = PosteriorDraws(np.array([[-1.0], [0], [0], [1]]), np.ones(1), None, np.arange(1), "draws")
    target = make_gaussian_mixture([0.5, 0.5], [[0.0], 100 * typical.spread])
    assert heavy_tail._measure_power(target, typical, typical.middle, np.arange(1), 100) < 1
    assert heavy_tail._measure_tail_powers(target, typical)[0] > 100
