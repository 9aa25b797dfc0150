"""Records each chain's tuned kernel during one call of `pm.sample`, without changing its draws.

Passing a step or a callback would switch off nutpie and the jittered starts. So the functions
through which `pm.sample` makes its samplers are intercepted, for the length of that call.
"""

from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from pymc.step_methods.arraystep import PopulationArrayStepShared
from pymc.step_methods.compound import CompoundStep

from ..core.arrays import Array
from ..core.kernel import Kernel
from ..core.metric import Metric
from ..core.outcome import log_failures
from ..core.run import Run
from ..kernels.opaque import OpaqueKernel
from .dispatch import get_jax_options, intercept_samplers
from .draws import DEFAULT_MAX_DEPTH, MAX_DEPTH_ATTRIBUTE
from .external import NUTPIE_TUNE, get_jax_max_depth, read_external_setup
from .groups import drop_variables, get_group
from .layout import Layout
from .model import FlatModel
from .reuse import cache_pymc_density, compile_nutpie
from .setup import Setup, read_setup
from .steps import get_substeps, read_kernels
from .wrapper import StepWrapper

_STATISTIC = "lowerbound_record_"
_MAX_STORED = 2e7
"""nutpie stores a row for every draw. Past this many numbers, rebuilding its mass matrix is far cheaper."""


@dataclass(eq=False)
class _Record:
    kernels: list[Kernel | None]
    start: Array


class _Recorder(StepWrapper):
    """Returns its step's tuned state from the worker process, as a statistic of the first kept draw."""

    def __init__(self, inner: Any, layout: Layout, number: int) -> None:
        self.layout, self.key = layout, f"{_STATISTIC}{number:06}"
        super().__init__(inner, {self.key: (object, None)})

    def step(self, point: Any) -> Any:
        record = None
        if self.sampling:
            self.sampling = False
            # Without a record the kernel is rebuilt from the trace; an exception here would lose the run.
            with suppress(Exception):
                kernels = [block.kernel for block in read_kernels(self.inner, self.layout)]
                picklable = [None if isinstance(kernel, OpaqueKernel) else kernel for kernel in kernels]
                record = _Record(picklable, self.layout.flatten(point))
        point, stats = self.inner.step(point)
        stats[0][self.key] = record
        return point, stats


def _read_nutpie_scales(stats: Any) -> list[Array] | None:
    """Return each chain's last mass matrix, as standard deviations. Rows are NaN where it didn't change."""
    history = stats["mass_matrix_inv"].values if "mass_matrix_inv" in stats else []
    updates = [rows[np.isfinite(rows[:, 0])] for rows in history]
    return [rows[-1] for rows in updates] if updates and all(map(len, updates)) else None


class Recording:
    def __init__(self, flat: FlatModel, wrap: bool) -> None:
        self.flat, self.wrap = flat, wrap
        self.setup: Setup | None = None
        self.library = "pymc"
        self._records: list[list[Any]] = []
        self._scales: list[Array] | None = None
        self._wrapper_count = 0

    def intercept_samplers(self) -> AbstractContextManager[None]:
        return intercept_samplers(
            self._init_nuts,
            lambda call, *a, **k: self._record_step(call(*a, **k)),
            {"sample": self._record_nutpie, "compile_pymc_model": partial(compile_nutpie, self.flat)},
            self._record_jax,
        )

    def _init_nuts(self, call: Any, *args: Any, **kwargs: Any) -> Any:
        with cache_pymc_density(self.flat):
            result = call(*args, **kwargs)
        is_pair = isinstance(result, tuple) and len(result) == 2
        return (result[0], self._record_step(result[1])) if is_pair else result

    def _record_step(self, step: Any) -> Any:
        """Read the setup of `step` and wrap it. Return it unchanged if that fails."""
        with log_failures():
            self.setup = read_setup(self.flat, step)
            # PyMC recognises a population sampler by its class.
            is_population = any(isinstance(s, PopulationArrayStepShared) for s in get_substeps(step))
            if self.wrap and not is_population:
                return self._wrap_step(step)
        return step

    def _wrap_step(self, step: Any) -> Any:
        """Preserve the nesting of `step`, since each compound step spawns the generators of its substeps."""
        if isinstance(step, list):
            return [self._wrap_step(substep) for substep in step]
        if type(step) is CompoundStep:
            return CompoundStep(self._wrap_step(step.methods))
        self._wrapper_count += 1
        # PyMC logs each step's class name.
        named = type(type(step).__name__, (_Recorder,), {})
        return named(step, self.flat.layout, self._wrapper_count)

    def _record_jax(self, call: Any, *args: Any, **kwargs: Any) -> Any:
        with log_failures():
            self.library = kwargs["nuts_sampler"]
            self.setup = read_external_setup(self.flat.layout, self.library, get_jax_options(kwargs), True)
        idata = call(*args, **kwargs)
        with log_failures():
            if (max_depth := get_jax_max_depth(get_jax_options(kwargs))) != DEFAULT_MAX_DEPTH:
                idata["sample_stats"].attrs[MAX_DEPTH_ATTRIBUTE] = max_depth
        return idata

    def _record_nutpie(self, call: Any, compiled: Any, **kwargs: Any) -> Any:
        self.library, record = "nutpie", False
        with log_failures():
            if function := getattr(compiled, "logp_func", None):
                self.flat.reuse_function(function, is_current=True, is_nutpie=True)
            self.setup = read_external_setup(self.flat.layout, "nutpie", kwargs, True)
            length = kwargs["draws"] + (kwargs["tune"] or NUTPIE_TUNE)
            stored = kwargs["chains"] * length * self.flat.layout.size
            diagonal = any(block.tuning and block.tuning.metric != "low rank" for block in self.setup.sampler)
            record = diagonal and stored <= _MAX_STORED and not kwargs.get("zarr_store")
        if not record:
            return call(compiled, **kwargs)
        idata = call(compiled, **kwargs | {"store_mass_matrix": True, "save_warmup": True})
        with log_failures():
            for name in list(idata.children):
                if name == "warmup_sample_stats":
                    self._scales = _read_nutpie_scales(get_group(idata, name))
                is_warmup = name in ("warmup_posterior", "warmup_sample_stats")
                if is_warmup and not kwargs.get("save_warmup", True):
                    del idata[name]
                elif name.endswith("sample_stats") and not kwargs.get("store_mass_matrix"):
                    drop_variables(idata, name, ["mass_matrix_inv"])
        return idata

    def extract_records(self, idata: Any) -> None:
        """Move the records out of `idata`, which can't be saved with them."""
        for name in ("warmup_sample_stats", "sample_stats"):
            stats = get_group(idata, name)
            keys = sorted(str(key) for key in stats or () if str(key).startswith(_STATISTIC))
            if keys:
                if name == "sample_stats" and stats.sizes["draw"]:
                    firsts = [np.ravel(stats[key].values[:, 0]) for key in keys]
                    self._records = [list(records) for records in zip(*firsts, strict=True)]
                drop_variables(idata, name, keys)

    def add_kernels(self, run: Run) -> Run:
        chains = []
        if run.untuned and self._scales is not None and all(0 in chain.scales for chain in run.chains):
            kernel: Any = run.untuned[0].kernel
            for chain, scales in zip(run.chains, self._scales, strict=True):
                tuned = replace(kernel, metric=Metric(scales), step_size=chain.scales[0])
                chains.append(replace(chain, sampler=(replace(run.untuned[0], kernel=tuned),)))
        elif run.untuned and all(
            isinstance(record, _Record) for records in self._records for record in records
        ):
            for chain, records in zip(run.chains, self._records, strict=False):
                kernels = [kernel for record in records for kernel in record.kernels]
                pairs = zip(run.untuned, kernels, strict=True)
                sampler = tuple(replace(block, kernel=kernel or block.kernel) for block, kernel in pairs)
                chains.append(replace(chain, sampler=sampler, start=records[0].start))
        return replace(run, chains=chains, origin="recorded") if chains else run
