"""A poor R-hat or ESS for which no cause was found, or a run that is only too short."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import NDArray

from ..core.arrays import Array, rank_indices, suppress_warnings
from ..core.draws import Draws
from ..core.finding import FAILING_ESS, MIN_ESS, Fault, Level
from ..core.run import Chain
from ..symptoms.measure import GOOD_ESS, Element, Symptoms, compute_bulk_ess, count_elements
from ..symptoms.screen import compute_batch_means

FAILING_R_HAT = 1.2
_MIN_ESS_PER_CHAIN = 2.5
"""Chains that never crossed the posterior show up to this ESS, however slow they are."""
_SEPARATED_ESS_RATIO = 6.0
"""Chains whose ESS values sum to this multiple of their joint ESS mix in separate regions."""
_MIN_CORRELATION = 0.5
"""The correlation from which an element counts as part of a direction."""


type Obstacle = Literal["stuck", "separated", "unconverged"]


@dataclass(frozen=True)
class SlowMixing(Fault):
    worst: Element
    direction: list[str]
    """The variables of the slowest linear combination."""
    slow_energy: tuple[float, str] | None
    """A low E-BFMI, and the variable most correlated with the energy."""
    obstacle: Obstacle | None
    """Why no number of draws is recommended."""
    longest_stay: int


@dataclass(frozen=True)
class SoftSymptoms(Fault):
    worst: Element | None
    symptoms: Symptoms


def _compute_normal_scores(values: NDArray[Any]) -> Array:
    ranks = scipy.stats.rankdata(values).reshape(values.shape)
    return scipy.special.ndtri(ranks / (values.size + 1))


def _find_slowest_direction(
    symptoms: Symptoms, worst: Element, explained: set[str]
) -> tuple[list[str], tuple[float, str] | None]:
    """Return `SlowMixing.direction` and `SlowMixing.slow_energy`, ignoring the `explained` variables."""
    if not worst.moves:
        return [], None
    draws = symptoms.draws
    candidates = dict.fromkeys([(worst.variable, worst.index), *symptoms.slowest])
    # With over a quarter as many elements as batches, some combination would look slow by chance.
    max_count = max(1, compute_batch_means(draws.values[worst.variable][..., :1]).size // 4)
    elements = [(name, index) for name, index in candidates if name not in explained][:max_count]
    series = [draws.values[name][..., index] for name, index in elements]
    scores = np.stack(list(map(_compute_normal_scores, series)), axis=-1)
    rows, means = scores.reshape(-1, len(elements)), compute_batch_means(scores).reshape(-1, len(elements))
    total = rows.T @ rows / len(rows) + 1e-6 * np.eye(len(elements))
    direction = scores @ scipy.linalg.eigh(means.T @ means, total)[1][:, -1]

    def find_aligned(series: Array) -> list[str]:
        correlations = np.nan_to_num(np.abs(np.corrcoef(series.ravel(), rows.T)[0, 1:]))
        order = rank_indices(np.arange(len(elements)), correlations, _MIN_CORRELATION * correlations.max())
        return list(dict.fromkeys(elements[k][0] for k in order))

    if draws.energy is None or symptoms.low_bfmi is None:
        return find_aligned(direction), None
    energy_variable = find_aligned(_compute_normal_scores(draws.energy))[0]
    return find_aligned(direction), (symptoms.low_bfmi, energy_variable)


def recommend_draws(draws: Draws, worst: Element, longest_stay: int) -> tuple[int | None, Obstacle | None]:
    """Return the draws per chain that should give `worst` a good ESS, or else the obstacle to that."""
    is_continuous = draws.values[worst.variable].dtype.kind == "f"
    if not worst.moves or (is_continuous and longest_stay >= max(100, draws.length / 4)):
        return None, "stuck"
    values = draws.values[worst.variable][..., worst.index].astype(float)
    if np.nansum([compute_bulk_ess(row[None]) for row in values]) > _SEPARATED_ESS_RATIO * worst.ess_bulk:
        return None, "separated"
    # Chains that differ only in their spread have a good bulk ESS, and R-hat then says more.
    # The maximum over many elements is biased upwards.
    halves, element_count = 2 * len(values), count_elements(draws)
    max_factor = max(1.0, scipy.special.chdtri(halves - 1, min(0.5, 10 / element_count)) / (halves - 1))
    ess = float(np.fmin(worst.ess_bulk, max_factor * halves / max(worst.r_hat**2 - 1, 1e-9)))
    if ess < _MIN_ESS_PER_CHAIN * len(values):
        return None, "unconverged"
    # An ESS is estimated to about 2/√ESS of itself, and that of the longer run has an error too.
    required = draws.length * draws.thinning * GOOD_ESS / ess * (1.25 + 4 / math.sqrt(ess))
    return int(round(required, 1 - int(math.log10(required)))), None


def grade_element(element: Element) -> Level:
    if not element.hard:
        return "note"
    return "fail" if element.r_hat >= FAILING_R_HAT or element.ess_bulk < FAILING_ESS else "warn"


def _find_soft_symptoms(symptoms: Symptoms) -> SoftSymptoms | None:
    """Return a note on whatever else `az.diagnose` would report."""
    # The gate leaves out a discrete element that nearly always keeps one value, and a note doesn't.
    poor = symptoms.find_poor_elements() or [
        e for e in symptoms.elements if e.is_resting and e.gate_ess < MIN_ESS
    ]
    if not poor and symptoms.low_bfmi is None and not symptoms.depth_limit_count:
        return None
    variables = tuple(dict.fromkeys(element.variable for element in poor))
    fault = SoftSymptoms("slow_mixing", "note", variables, "estimate", next(iter(poor), None), symptoms)
    if not symptoms.find_poor_elements():
        return fault
    worst = min(poor, key=lambda element: element.gate_ess)
    with suppress_warnings():
        draws = recommend_draws(symptoms.draws, replace(worst, ess_bulk=min(worst.gate_ess, GOOD_ESS)), 0)[0]
    return replace(fault, details={"recommended_draws": draws})


def find_slow_mixing(symptoms: Symptoms, explained: set[str]) -> Fault | None:
    """Return the fault in the variables that aren't `explained` by another one."""
    hard = [element for element in symptoms.elements if element.hard and element.variable not in explained]
    if not hard:
        return None if explained else _find_soft_symptoms(symptoms)
    worst = max(hard, key=lambda element: grade_element(element) == "fail")
    chains = symptoms.draws.values[worst.variable][..., worst.index].astype(float)
    with suppress_warnings():
        direction, slow_energy = _find_slowest_direction(symptoms, worst, explained)
        longest_stay = max(Chain(row[:1], draws=row[:, None]).find_longest_stay()[1] for row in chains)
        recommended, obstacle = recommend_draws(symptoms.draws, worst, longest_stay)
    variables = tuple(dict.fromkeys([*direction, slow_energy[1]] if slow_energy else direction))
    variables = variables if worst.variable in variables else (worst.variable, *variables)
    values = (worst, direction, slow_energy, obstacle, longest_stay)
    fault = SlowMixing("slow_mixing", grade_element(worst), variables, "estimate", *values)
    details = {"r_hat": worst.r_hat, "ess": worst.ess_bulk, "recommended_draws": recommended}
    affected = dict.fromkeys(element.variable for element in hard if element.variable not in variables)
    return replace(fault, details=details, affected=tuple(affected))
