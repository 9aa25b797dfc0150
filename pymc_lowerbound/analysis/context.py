"""The inputs of a diagnosis, and the cache of what is computed from them."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import update_wrapper
from typing import Any

import numpy as np
from numpy.random import Generator

from ..core.density import LogDensity
from ..core.model import GraphFacts, Names
from ..core.outcome import Skipped
from ..core.run import Run
from ..core.sampler import Sampler
from ..core.trust_region import TrustRegion
from ..posterior.reference import Reference
from ..symptoms.measure import Symptoms


@dataclass(frozen=True, eq=False)
class DiagnosticContext:
    target: LogDensity
    run: Run
    graph: GraphFacts
    names: Names
    symptoms: Symptoms | None
    """None before the run."""
    seed: int
    budget_multiplier: float = 1.0
    """The factor on each check's number of evaluations."""
    requires_reference: bool = False
    """Whether the user asked for a comparison, whatever the symptoms."""
    earlier_reference: Reference | None = None
    """From another diagnosis of the same model in this call. It doesn't depend on the sampler."""
    results: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def add_trust_region(self) -> DiagnosticContext:
        """Return a context whose probes approach a black box's extreme values gradually."""
        if not self.graph.black_box:
            return self
        visited = [chain.draws if len(chain.draws) else chain.start[None] for chain in self.run.chains]
        prior = np.array(self.graph.prior_draws(100, self.create_rng("frontier")))
        trust_region = TrustRegion(self.target, np.concatenate(visited), prior, self.graph.transformed)
        return replace(self, target=self.target.mask_points(trust_region.allows))

    @property
    def drawn_reference(self) -> Reference | None:
        """The reference, if it is reliable and has been drawn already."""
        reference = self.results.get("reference", self.earlier_reference)
        return reference if isinstance(reference, Reference) and not reference.unreliable_reason else None

    def create_rng(self, label: str) -> Generator:
        return np.random.default_rng([self.seed, *label.encode()])

    @property
    def max_dense(self) -> int:
        """The most coordinates that get a whole column of the Hessian, at one gradient each."""
        return max(8, int(self.budget_multiplier * min(80, 1300 / self.target.gradient_cost)))

    @property
    def untuned(self) -> Sampler:
        if self.run.untuned is None:
            raise Skipped(self.run.why_unknown)
        return self.run.untuned

    def get_measured_ess(self, variables: Collection[str]) -> float:
        return self.symptoms.get_min_ess(variables) if self.symptoms else math.nan

    @property
    def diverging_fraction(self) -> float:
        return self.symptoms.diverging_fraction if self.symptoms else 0.0

    @property
    def failed_labels(self) -> set[str]:
        """The elements with a hard symptom; none before the run."""
        return self.symptoms.failed_labels if self.symptoms else set()

    @property
    def has_hard_symptom(self) -> bool:
        return bool(self.symptoms and self.symptoms.is_hard)


def cache_result[T](
    label: str,
) -> Callable[[Callable[[DiagnosticContext, Generator], T]], Callable[[DiagnosticContext], T]]:
    """Cache a function's result or exception under `label`.

    The label also selects its random stream, so no result depends on which check asked first.
    """

    def decorate(compute: Callable[[DiagnosticContext, Generator], T]) -> Callable[[DiagnosticContext], T]:
        def get_result(context: DiagnosticContext) -> T:
            if label not in context.results:
                try:
                    context.results[label] = compute(context, context.create_rng(label))
                except Exception as error:
                    context.results[label] = error
            if isinstance(result := context.results[label], Exception):
                raise result
            return result

        return update_wrapper(get_result, compute)

    return decorate
