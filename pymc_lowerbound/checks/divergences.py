"""Divergent transitions, reported when no other fault explains them."""

from dataclasses import dataclass, replace

from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..analysis.geometry import get_typical_draws
from ..core.finding import WARNING_MASS, Fault
from ..core.formatting import format_value
from ..core.outcome import NotApplicable, Outcome, build_outcome
from ..symptoms.measure import Symptoms


@dataclass(frozen=True)
class Divergences(Fault):
    symptoms: Symptoms
    label: str = ""
    """The element in which their origins are outliers, if any."""
    side: int = 0
    location: str = ""


def find_divergences(symptoms: Symptoms) -> Divergences | None:
    if not (fraction := symptoms.diverging_fraction):
        return None
    if fraction < WARNING_MASS:
        return Divergences("divergences", "note", (), "exact", symptoms)
    return Divergences("divergences", "warn", (), "exact", symptoms, details={"share": fraction})


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    if context.symptoms is None or not (fault := find_divergences(context.symptoms)):
        raise NotApplicable("no transition was seen to diverge")
    typical, names = get_typical_draws(context), context.names
    if outlier := typical.find_outlying_coordinate(context.run.divergence_origins):
        k, x = outlier
        side = 1 if x[k] > typical.centre[k] else -1
        location = format_value(names, x, k, "≈")
        variables = (names.variable(k),)
        fault = replace(fault, variables=variables, label=names.label(k), side=side, location=location)
    return build_outcome([fault])
