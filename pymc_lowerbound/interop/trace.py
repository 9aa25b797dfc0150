"""A finished run, read from its trace."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from ..core.arrays import Array
from ..core.kernel import AcceptReject
from ..core.outcome import Skipped
from ..core.run import Chain, Run
from ..core.sampler import Sampler
from .assignment import complete_steps
from .draws import (
    get_diverging,
    get_posterior,
    get_sample_stats,
    get_sampler_library,
    get_statistic,
    get_thinning,
    is_smc,
)
from .external import LIBRARIES, get_option_syntax, read_external_setup, read_nutpie_options
from .graphs import INTERPRETED
from .model import FlatModel
from .setup import Setup, read_setup

MIN_DRAW_COUNT = 10
_SATURATED = 40.0
"""Replaces the infinite unconstrained value of a draw that is on its bound to rounding."""

_SCALE_STATISTICS = {
    "step_size": ("step_size_bar", "step_size"),
    "scaling": ("scaling",),
    "h": ("h",),
    "lamb": ("lambda",),
}
_ACCEPT_STATISTICS = ("acceptance_rate", "mean_tree_accept")
_STEP_CLASS_BY_STATISTIC: dict[str, Any] = {
    "path_length": pm.HamiltonianMC,
    "lambda": pm.DEMetropolisZ,
    "nstep_in": pm.Slice,
    "scaling": pm.Metropolis,
}


def flatten_draws(flat: FlatModel, posterior: Any) -> list[Array]:
    shapes = flat.constrain(flat.layout.flatten(flat.initial_point)[None])
    batches = {}
    for name, example in shapes.items():
        if name not in posterior:
            raise ValueError(
                f"The trace has no draws of {name!r}. It belongs to another model, "
                "or `var_names` left that out."
            )
        dims = [dim for dim in flat.model.named_vars_to_dims.get(name) or () if dim]
        variable = posterior[name]
        if set(dims) == set(variable.dims[2:]):
            variable = variable.transpose("chain", "draw", *dims)
        if variable.shape[2:] != example.shape[1:]:
            raise ValueError(
                f"{name!r} has shape {variable.shape[2:]} in the trace and {example.shape[1:]} in the model. "
                "Pass the model, and the data, that made this trace."
            )
        batches[name] = variable.values
    chains = []
    for chain_index in range(posterior.sizes["chain"]):
        batch = {name: values[chain_index] for name, values in batches.items()}
        # An interrupted run can end in NaN.
        is_complete = ~np.isnan(sum(v.reshape(len(v), -1).sum(axis=1, dtype=float) for v in batch.values()))
        length = int(np.argmin(np.r_[is_complete, False]))
        draws = flat.unconstrain({k: v[:length] for k, v in batch.items()}) if length else np.zeros((0, 0))
        if not np.isfinite(draws.sum()):
            draws = np.nan_to_num(draws, nan=np.nan, posinf=_SATURATED, neginf=-_SATURATED)
        chains.append(draws)
    return chains


def _infer_setup(flat: FlatModel, idata: Any, library: str) -> Setup:
    stats = get_sample_stats(idata)
    unknown = Setup(flat.layout, [], (), Run.why_unknown)
    if is_smc(idata):
        reason = "pm.sample_smc made this trace, so there is no Markov chain to probe"
        return replace(unknown, why_unknown=reason)
    if library in LIBRARIES:
        options = read_nutpie_options({**idata.attrs, **stats.attrs}) if library == "nutpie" else {}
        options |= {"low_rank_modified_mass_matrix": True} if "num_eigenvalues" in stats else {}
        return read_external_setup(flat.layout, library, options, True)
    if "h" in stats or "log_weight" in stats:
        return unknown
    default = read_setup(flat, complete_steps(flat, None, {}))
    kinds = {block.kernel.name for block in default.sampler}
    candidates = [kind for name, kind in _STEP_CLASS_BY_STATISTIC.items() if name in stats]
    if "tree_depth" in stats or ("NUTS" not in kinds and {kind.__name__ for kind in candidates} <= kinds):
        return default if ("tree_depth" in stats) == ("NUTS" in kinds) else unknown
    if not candidates:
        return unknown
    options = {"path_length": float(stats["path_length"][0, 0])} if candidates[0] is pm.HamiltonianMC else {}
    values = flat.model.value_vars if candidates[0] is pm.Metropolis else flat.model.continuous_value_vars
    with flat.model:
        step = candidates[0](values, compile_kwargs={"mode": INTERPRETED}, **options)
    return read_setup(flat, complete_steps(flat, step, {}))


def _add_tuned_scales(chains: list[Chain], sampler: Sampler, stats: Any) -> list[Chain] | None:
    """Return `chains` with their tuned settings, or None if `stats` doesn't match `sampler`."""
    chains = [replace(chain, scales={}, noise={}) for chain in chains]
    for setting, names in _SCALE_STATISTICS.items():
        # Differential evolution stores its noise as `scaling`.
        owners = (setting, "lamb") if setting == "scaling" else (setting,)
        kernels = enumerate(block.kernel for block in sampler)
        blocks = [k for k, v in kernels if v.setting in owners and v.name != "BinaryMetropolis"]
        if name := next((name for name in names if name in stats), None):
            firsts = get_statistic(stats, name)[:, 0]
            if firsts.shape[1] != len(blocks):
                return None
            for (chain, row), (column, k) in itertools.product(
                zip(chains, firsts, strict=True), enumerate(blocks)
            ):
                settings = chain.scales if sampler[k].kernel.setting == setting else chain.noise
                settings[k] = float(row[column])
    return chains


def read_observed_run(idata: Any, draws: list[Array]) -> Run:
    """Read everything but the sampler from `idata`."""
    posterior, stats = get_posterior(idata), get_sample_stats(idata)
    if min(map(len, draws)) < MIN_DRAW_COUNT:
        raise Skipped(f"a chain has {min(map(len, draws))} draws, and {MIN_DRAW_COUNT} are needed")
    if stats and (stats.sizes["chain"], stats.sizes["draw"]) != (len(draws), posterior.sizes["draw"]):
        raise ValueError(
            "The posterior and sample_stats have different draws. Slice the whole trace instead."
        )
    diverging = get_diverging(stats)
    name = next((name for name in _ACCEPT_STATISTICS if name in stats), None)
    steps = get_statistic(stats, "n_steps").sum(axis=2) if "n_steps" in stats else None
    chains = [
        Chain(
            rows[0],
            draws=rows,
            diverging=None if diverging is None else diverging[chain_index, : len(rows)],
            accept=float(np.nanmean(stats[name].values[chain_index])) if name else None,
            depth=float(np.nanmean(np.log2(steps[chain_index].clip(1)))) if steps is not None else None,
            max_step_count=float(np.nanmax(steps[chain_index])) if steps is not None else np.inf,
        )
        for chain_index, rows in enumerate(draws)
    ]
    thinning = get_thinning(posterior)
    tune = int(posterior.attrs.get("tuning_steps") or 0)
    count = int(thinning * max(map(len, draws)))
    mean_cost = 0.0 if steps is None else float(np.nanmean(steps))
    return Run(
        chains,
        count,
        tune if "tuning_steps" in posterior.attrs else 1000,
        None,
        "rebuilt",
        thinned=thinning != 1,
        evaluations=int(mean_cost * (count + tune) * len(chains)),
        seconds=float(posterior.attrs.get("sampling_time") or 0),
        labels=posterior["chain"].values.tolist(),
    )


def read_run(flat: FlatModel, idata: Any, posterior: Any, setup: Setup | None) -> Run:
    """Read the run in `idata`, with untuned kernels from `setup`, which is inferred if None."""
    run = read_observed_run(idata, flatten_draws(flat, posterior))
    stats = get_sample_stats(idata)
    library = get_sampler_library(idata)
    run = replace(run, biases=setup.biases if setup else None, option_syntax=get_option_syntax(library))
    setup = setup or _infer_setup(flat, idata, library)
    if not setup.sampler or (chains := _add_tuned_scales(run.chains, setup.sampler, stats)) is None:
        return replace(run, why_unknown=setup.why_unknown or run.why_unknown)
    others = [block for block in setup.sampler if not block.kernel.can_diverge]
    mean_cost = sum(1 if isinstance(block.kernel, AcceptReject) else len(block.index) for block in others)
    evaluations = run.evaluations + mean_cost * (run.draws + run.tune) * len(chains)
    return replace(run, chains=chains, untuned=setup.sampler, evaluations=evaluations)
