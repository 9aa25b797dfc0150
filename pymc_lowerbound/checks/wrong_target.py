"""A step that samples some other distribution than the posterior.

Only the step itself can show this, so `interop` tests it and the run carries the result.
"""

from dataclasses import dataclass

from numpy.random import Generator

from ..analysis.context import DiagnosticContext
from ..core.finding import Evidence, Fault
from ..core.formatting import get_variable_names
from ..core.model import Names
from ..core.outcome import NotApplicable, Outcome, build_outcome
from ..core.sampler import Bias


@dataclass(frozen=True)
class WrongTarget(Fault):
    cause: str


def _build_fault(bias: Bias, names: Names) -> WrongTarget:
    evidence: Evidence = "exact" if bias.cause in ("swapped", "correlated") else "estimate"
    variables = get_variable_names(names, bias.coordinates)
    return WrongTarget("wrong_target", "fail", variables, evidence, bias.cause)


def build_bias_outcome(biases: list[Bias], names: Names) -> Outcome:
    return build_outcome([_build_fault(bias, names) for bias in biases], *biases)


def run_check(context: DiagnosticContext, rng: Generator) -> Outcome:
    if context.run.biases is None:
        raise NotApplicable("no step was given")
    return build_bias_outcome(context.run.biases, context.names)
