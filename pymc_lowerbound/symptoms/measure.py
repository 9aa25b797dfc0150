"""R-hat, ESS, divergences, E-BFMI and tree depth, and which of them show that a run failed."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import arviz as az
import numpy as np
import scipy
from numpy.typing import NDArray

from ..core.arrays import Array, Index, suppress_warnings
from ..core.draws import Draws
from ..core.finding import MIN_ESS, WARNING_MASS
from .screen import Screen, screen_elements

HARD_R_HAT, SOFT_R_HAT = 1.05, 1.01
"""The first is the limit in common use, and the second that of `az.diagnose`."""
_MANY_ELEMENTS, _SOFT_R_HAT_OF_MANY = 100, 1.02
"""The largest of many R-hats exceeds `SOFT_R_HAT` by chance."""
GOOD_ESS = 400
GOOD_EFFICIENCY = 0.1
"""The ESS for each draw at which a default run passes the usual gate."""
MIN_BFMI = 0.3
"""As in `az.diagnose`."""
_MIN_DRAWS = 4
"""ArviZ gives no figures for shorter chains."""
_ALWAYS_CONFIRMED, _MAX_CONFIRMED = 3, 32
"""ArviZ takes about 2 ms for each."""
_SCREEN_ERROR = 2.0
"""The factor by which the screen may overestimate an element's ESS."""


@dataclass(frozen=True)
class Element:
    """ArviZ's figures for one element."""

    variable: str
    label: str
    index: int
    r_hat: float
    ess_bulk: float
    ess_tail: float
    hard: bool
    moves: bool = True
    is_resting: bool = False
    """Whether it is discrete, and has one value in nearly all draws."""
    gate_ess: float = 0.0
    """The least of the bulk ESS and, if it is continuous, the ESS of its 5% and 95% quantiles."""


@dataclass(frozen=True, eq=False)
class Symptoms:
    draws: Draws
    elements: list[Element]
    """The worst ones, by rising bulk ESS."""
    slowest: list[tuple[str, int]]
    """The variables and indices of the worst elements by the screen alone."""
    divergences: Index | None
    """For each chain, like `bfmi` and `at_depth_limit`."""
    bfmi: Array | None
    at_depth_limit: Index | None

    @property
    def diverging_fraction(self) -> float:
        return 0.0 if self.draws.diverging is None else float(self.draws.diverging.mean())

    @property
    def low_bfmi(self) -> float | None:
        """The least E-BFMI of any chain, if that is under `MIN_BFMI`."""
        return self.bfmi.min() if self.bfmi is not None and self.bfmi.min() < MIN_BFMI else None

    @property
    def depth_limit_count(self) -> int:
        return 0 if self.at_depth_limit is None else int(self.at_depth_limit.sum())

    @property
    def failed_labels(self) -> set[str]:
        return {element.label for element in self.elements if element.hard}

    def get_min_ess(self, variables: Collection[str]) -> float:
        """Return the least bulk ESS of `variables`, or inf if none is among the worst."""
        return min((e.ess_bulk for e in self.elements if e.variable in variables), default=math.inf)

    def find_poor_elements(self, lengthening: float = 1.0, margin: float = 1.0) -> list[Element]:
        """Return those of `elements` that would miss the usual gate in a run `lengthening` times as long.

        R-hat² − 1 falls in proportion to the length. The ESS must exceed its limit by the factor `margin`.
        """
        max_r_hat = SOFT_R_HAT if count_elements(self.draws) <= _MANY_ELEMENTS else _SOFT_R_HAT_OF_MANY
        max_r_hat, min_ess = math.sqrt(1 + lengthening * (max_r_hat**2 - 1)), margin * GOOD_ESS / lengthening
        return [
            e for e in self.elements if not e.is_resting and (e.r_hat > max_r_hat or e.gate_ess < min_ess)
        ]

    def passes_gate(self, lengthening: float = 1.0, margin: float = 1.0) -> bool:
        has_symptom = self.diverging_fraction or self.find_poor_elements(lengthening, margin)
        return self.draws.length >= _MIN_DRAWS and not has_symptom

    @property
    def is_hard(self) -> bool:
        return self.diverging_fraction >= WARNING_MASS or bool(self.failed_labels)


def count_elements(draws: Draws) -> int:
    return sum(values.shape[2] for values in draws.values.values())


def compute_bulk_ess(values: NDArray[Any]) -> float:
    return float(az.ess(values, method="bulk"))


def _compute_thresholds(screens: Iterable[Screen], chains: int) -> tuple[float, float]:
    """Return the R-hat and ESS thresholds of a hard symptom, corrected for the number of elements."""
    r_hats = np.concatenate([screen.r_hat[~screen.resting] for screen in screens])
    r_hats = r_hats[np.isfinite(r_hats)]
    halves = 2 * chains
    # R-hat² − 1 is a multiple of a χ², which is taken as no larger than in a run with a good ESS.
    typical = min(np.median(r_hats**2 - 1) if len(r_hats) else 0.0, halves / GOOD_ESS)
    null_quantile = typical * scipy.special.chdtri(halves - 1, 0.01 / max(1, len(r_hats))) / (halves - 1)
    excess = max(1.0, null_quantile / (HARD_R_HAT**2 - 1))
    return math.sqrt(1 + excess * (HARD_R_HAT**2 - 1)), MIN_ESS / excess


def _measure_element(draws: Draws, name: str, index: int, limits: tuple[float, float]) -> Element:
    values = draws.values[name][..., index].astype(float)
    half = values.shape[1] // 2
    split = values if len(values) > 1 else values[0, : 2 * half].reshape(2, half)
    r_hat = float(az.rhat(split)) if split.shape[1] >= _MIN_DRAWS else math.nan
    # The tails are those of `az.summary`, which follow the credible interval.
    tail_probability = (1 - az.rcParams["stats.ci_prob"]) / 2
    ess, tail = compute_bulk_ess(values), float(az.ess(values, method="tail", prob=tail_probability))
    is_hard = r_hat > limits[0] or ess < limits[1]
    is_continuous = draws.values[name].dtype.kind == "f"
    gate_ess = min(ess, float(az.ess(values, method="tail", prob=0.05)) if is_continuous else math.inf)
    return Element(name, draws.label(name, index), index, r_hat, ess, tail, is_hard, gate_ess=gate_ess)


def _find_constant_elements(draws: Draws) -> list[Element]:
    """Find continuous variables that never move. A possible deterministic counts only if none moves."""
    is_constant = {}
    for name, values in draws.values.items():
        same = (values[:, 0] == values[:, -1]).all(axis=0)
        same[same] = (values[..., same] == values[:, :1, same]).all(axis=(0, 1))
        is_constant[name] = same
    nothing_moves = all(same.all() for same in is_constant.values())
    return [
        Element(
            name, draws.label(name, index := int(same.argmax())), index, math.nan, 0.0, 0.0, True, moves=False
        )
        for name, same in is_constant.items()
        if draws.values[name].dtype.kind == "f"
        and (same.any() if draws.free.get(name) else same.all() and (name in draws.free or nothing_moves))
    ]


def _find_worst_elements(draws: Draws, min_count: int) -> tuple[list[Element], list[tuple[str, int]]]:
    screens = {name: screen_elements(values) for name, values in draws.values.items()}
    limits = _compute_thresholds(screens.values(), len(draws.chains))
    names = list(screens)
    ess, r_hat, resting, tail_ess = (np.concatenate(column) for column in zip(*screens.values(), strict=True))
    owner = np.repeat(np.arange(len(names)), [len(screen.ess) for screen in screens.values()])
    indices = np.arange(len(owner)) - np.searchsorted(owner, owner)
    with np.errstate(divide="ignore"):
        margin = np.minimum(ess / limits[1], (limits[0] ** 2 - 1) / (r_hat**2 - 1))
    order = np.argsort(margin)[: np.count_nonzero(~np.isnan(margin))]
    moving = order[~resting[order]]
    candidates = moving[margin[moving] < _SCREEN_ERROR]
    # Each suspect variable has its worst element confirmed, however many another has.
    firsts = candidates[np.unique(owner[candidates], return_index=True)[1]]
    chosen = [*moving[:min_count], *candidates[:_MAX_CONFIRMED], *firsts, *order[resting[order]][:1]]
    by_tail = moving[np.argsort(tail_ess[moving])[:min_count]]
    chosen += list(by_tail[tail_ess[by_tail] < _SCREEN_ERROR * GOOD_ESS])
    elements = []
    for k in dict.fromkeys(chosen):
        element = _measure_element(draws, names[owner[k]], int(indices[k]), limits)
        elements.append(replace(element, hard=False, is_resting=True) if resting[k] else element)
    return elements, [(names[owner[k]], int(indices[k])) for k in moving[: max(min_count, _MAX_CONFIRMED)]]


def measure_symptoms(draws: Draws, min_count: int = _ALWAYS_CONFIRMED) -> Symptoms:
    """Screen all elements of `draws`, and compute ArviZ's statistics for at least the `min_count` worst."""
    elements: list[Element] = []
    slowest: list[tuple[str, int]] = []
    bfmi = None
    if draws.length >= _MIN_DRAWS:
        with suppress_warnings():
            unmoved = _find_constant_elements(draws)
            confirmed, slowest = _find_worst_elements(draws, min_count)
            bfmi = None if draws.energy is None else np.asarray(az.bfmi(draws.energy))
        unmoved_labels = {element.label for element in unmoved}
        elements = unmoved + [element for element in confirmed if element.label not in unmoved_labels]
    divergences, depths = (
        None if flags is None else flags.sum(axis=1) for flags in (draws.diverging, draws.at_depth_limit)
    )
    elements.sort(key=lambda element: element.ess_bulk)
    return Symptoms(draws, elements, slowest, divergences, bfmi, depths)
