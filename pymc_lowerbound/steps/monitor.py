"""A step that wraps another, and runs the checks on its chain from inside the workers."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from pymc.step_methods.arraystep import PopulationArrayStepShared
from pymc.step_methods.compound import CompoundStep

from ..analysis.context import DiagnosticContext
from ..bounds.efficiency import bound_time_by_jumps
from ..checks.order import run_checks
from ..core.arrays import Array, Index, suppress_warnings
from ..core.budget import Budget, require_budget
from ..core.finding import WARNING_MASS
from ..core.outcome import Status, describe_failure
from ..core.run import Chain, Run
from ..core.sampler import get_coordinates
from ..estimators.movement import get_time_limit
from ..interop.facts import read_graph_facts
from ..interop.setup import bind_step
from ..interop.steps import get_substeps, read_kernels
from ..interop.wrapper import StepWrapper
from ..report.messages import build_finding
from ..report.report import log_finding
from ..report.statistics import (
    FAILED,
    MONITORED,
    OUT_OF_EVALUATIONS,
    Row,
    build_blank_row,
    build_measured_row,
)

_CHECKPOINTS = (50, 100, 200, 400, 800, 1600)
"""After this many draws, a chain with a symptom is checked."""
_LONG_STAY = 64
"""A step that moves one time in five stays this long less than once in a million draws."""
_USUAL_DRAWS = 4000
"""Of all chains, of which a worker knows only its own."""


def _has_symptom(chain: Chain, index: Index) -> bool:
    _, sd, jumps = (moment[index] for moment in chain.later_moments)
    is_slow = (bound_time_by_jumps(sd**2, jumps / len(chain.later_half)) > get_time_limit(_USUAL_DRAWS)).any()
    min_divergences = max(3, WARNING_MASS * len(chain.draws))
    diverges = chain.diverging is not None and chain.diverging.sum() >= min_divergences
    return bool(is_slow or diverges or chain.find_longest_stay()[1] >= _LONG_STAY)


class Monitor(StepWrapper):
    """Wrap a step, so that a plain `pm.sample` records the bounds and the findings on starts and divergences.

    The draws are those of `pm.sample(step=step)`. The results are numeric `lb_*` statistics, which
    `az.summary` and `Report.from_idata` read.

    Parameters
    ----------
    step : step method
        One step, or a compound of them. `pm.DEMetropolis` is refused.
    model : pymc.Model or a library's model, optional
        By default the model in context.
    max_evals : int, optional
        The most evaluations of the density for each chain.
    compile_kwargs : dict, optional
        As in `pm.sample`.

    Notes
    -----
    It measures A when tuning ends. After 50, 100, 200 and so on up to 1,600 draws, it checks the step, the
    start and the walls of a chain that crawls, sticks or diverges. It searches for no traps, tails or modes:
    `diagnose` does. With several monitors in one compound step, all give findings and the first gives A.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     step = plb.Monitor(plb.RandomWalk(h=1e4, adapt=False))
    ...     idata = pm.sample(step=step, chains=1, random_seed=1, progressbar=False)
    >>> plb.Report.from_idata(idata).findings[0].code
    'step_too_wide'
    """

    def __init__(
        self, step: Any, *, model: Any = None, max_evals: int | None = None, compile_kwargs: Any = None
    ) -> None:
        require_budget(max_evals)
        if not step:
            raise ValueError("`step` is empty. Pass the step to watch, as in Monitor(pm.NUTS()).")
        step = CompoundStep(step) if isinstance(step, list | tuple) and len(step) > 1 else step
        step = step[0] if isinstance(step, list | tuple) else step
        for substep in get_substeps(step):
            if isinstance(substep, PopulationArrayStepShared):
                raise ValueError(
                    f"`step` holds {type(substep).__name__}, "
                    "which PyMC runs as a population only if it isn't wrapped. "
                    "Use plb.sample(step=...), or pm.DEMetropolisZ."
                )
        with suppress_warnings():
            self.flat, self.target, self.setup = bind_step(step, model, compile_kwargs)
            self.graph, self.biases = read_graph_facts(self.flat), self.setup.biases
        layout, index = self.flat.layout, get_coordinates(self.setup.sampler)
        self.max_evals, self.index = max_evals, index
        self.variables = [slot.name for slot in layout.slots]
        self.suffix = "" if len(set(index)) == layout.size else f"@{layout.variable(index[0])}"
        self.can_diverge = any("diverging" in stats for stats in step.stats_dtypes)
        self.blank = self._prefix_keys(build_blank_row(self.setup.sampler, self.variables, layout.size))
        super().__init__(step, dict.fromkeys(self.blank, (np.float64, [])))

    def _prefix_keys(self, row: Row) -> Row:
        return {f"lb_{name}{self.suffix}": float(value) for name, value in row.items()}

    def begin_chain(self) -> None:
        super().begin_chain()
        self.row, self.logged = dict(self.blank), set[str]()
        self.chain: Chain | None = None
        self.points: list[Array] = []
        self.explored: dict[str, Any] = {}
        self.diverging: list[bool] = []
        self.tuning_steps = self.transitions = self.first_stay = self.evaluation_count = 0
        self.is_active = True

    def _check(self, chain: Chain, names: Iterable[str]) -> None:
        draws = len(self.points) or 1
        run = Run([chain], draws, self.tuning_steps, self.setup.sampler, "recorded", biases=self.biases)
        counter = Budget(0, 0, True, self.max_evals).create_counter(0)
        counter.count = self.evaluation_count
        # The seed is fixed, since the step's generator must be left alone, and one run must give one result.
        target = replace(self.target, counter=counter)
        context = DiagnosticContext(target, run, self.graph, self.flat, None, 0).add_trust_region()
        context.results.update(self.explored)
        diagnosis = run_checks(context, names)
        # Typical points that don't come from the chain are reused at later checkpoints.
        if getattr(typical := context.results.get("typical"), "source", "draws") != "draws":
            self.explored = {"typical": typical}
        skipped = any(outcome.status is Status.SKIPPED for outcome in diagnosis.outcomes.values())
        failed = skipped * (OUT_OF_EVALUATIONS if counter.count >= counter.limit else FAILED)
        row = build_measured_row(diagnosis, self.flat, self.variables, run.draws)
        self.row |= self._prefix_keys(row | {"failed": failed})
        self.evaluation_count = counter.count
        self.is_active = not (skipped or self.biases)
        for fault in diagnosis.faults:
            if fault.level == "fail" and fault.code not in self.logged:
                self.logged.add(fault.code)
                log_finding(build_finding(fault, run))

    def _run_checkpoint(self, point: Any) -> None:
        """Check the chain. An exception in a worker would lose the run, so it becomes a statistic."""
        try:
            with suppress_warnings():
                if self.chain is None:
                    layout = self.flat.layout
                    self.chain = Chain(layout.flatten(point), read_kernels(self.inner, layout))
                    self._check(self.chain, ("invariance", "bounds"))
                    return
                diverging = np.array(self.diverging) if self.can_diverge else None
                chain = replace(self.chain, draws=np.array(self.points), diverging=diverging)
                if _has_symptom(chain, np.intersect1d(self.index, self.target.continuous)):
                    self._check(chain, MONITORED)
        except Exception as error:
            describe_failure(error)
            self.row |= self._prefix_keys({"failed": FAILED})
            self.is_active = False

    def step(self, point: Any) -> Any:
        if self.sampling and self.is_active and not self.transitions:
            self._run_checkpoint(point)
        end, stats = self.inner.step(point)
        if self.sampling:
            if self.first_stay == self.transitions:
                self.first_stay += all(
                    np.array_equal(end[value.name], point[value.name]) for value in self.vars
                )
                self.row |= self._prefix_keys({"first_stay": self.first_stay})
            self.transitions += 1
            if self.is_active and self.transitions <= _CHECKPOINTS[-1]:
                self.points.append(self.flat.layout.flatten(end))
                self.diverging.append(self.can_diverge and any(part.get("diverging") for part in stats))
                if self.transitions in _CHECKPOINTS:
                    self._run_checkpoint(end)
        else:
            self.tuning_steps += 1
        stats[0].update(self.row)
        return end, stats
