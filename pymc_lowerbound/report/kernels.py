"""Store and restore each chain's tuned kernel, so that `diagnose` needn't rebuild it."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.metric import Metric
from ..core.run import Run
from ..core.sampler import Block, Sampler
from .result import Result, RunFacts

_MAX_CORRELATED = 300
"""A dense metric of more coordinates would outweigh the draws. It is rebuilt from them instead."""
_SETTINGS = {
    "jitter": "jitter",
    "max_energy_error": "max_energy_error",
    "max_depth": "max_depth",
    "path_length": "path_length",
    "max_steps": "max_steps",
}
"""Stored key to attribute, for the settings of a leapfrog kernel that a trace doesn't show."""


def build_kernel_arrays(run: Run, samplers: list[Sampler | None], columns: int) -> dict[str, Any]:
    starts = np.array([chain.start for chain in run.chains])
    scales, lengths = np.full((len(starts), columns), np.nan), np.full(starts.shape, np.nan)
    flat, size = ("chain", "coordinate"), starts.shape[1]
    arrays: dict[str, Any] = {
        "kernel_scale": (("chain", "block"), scales),
        "kernel_reach": (flat, lengths),
        "start": (flat, starts),
    }
    correlations = np.tile(np.eye(size), (len(starts), 1, 1)) if size <= _MAX_CORRELATED else None
    for chain_index, sampler in enumerate(samplers):
        # The parts of a compound step follow the column for the whole.
        for column, block in enumerate(sampler or (), len(sampler or ()) > 1):
            scales[chain_index, column : column + 1] = block.kernel.scale
            scale = block.kernel.proposal_scale
            lengths[chain_index, block.index] = np.nan if scale is None else scale
            if correlations is not None and (metric := _get_dense_metric(block)):
                correlation = metric.covariance / np.outer(metric.scales, metric.scales)
                correlations[chain_index][np.ix_(block.index, block.index)] = correlation
                arrays["kernel_correlation"] = ((*flat, "other_coordinate"), correlations)
    return arrays


def _get_dense_metric(block: Block) -> Metric | None:
    metric = block.kernel.geometry
    return None if metric is None or metric.is_diagonal else metric


def build_kernel_facts(run: Run, samplers: list[Sampler | None]) -> RunFacts:
    """Return the settings needed to reuse the recorded kernels, or the reason that they are unknown."""
    if run.untuned is None:
        return {"why_unknown": run.why_unknown} if run.biases is not None else {}
    is_dense = any(_get_dense_metric(block) for sampler in samplers for block in sampler or ())
    too_large = is_dense and len(run.chains[0].start) > _MAX_CORRELATED
    blocks = list(map(_encode_block, run.untuned))
    return {"blocks": blocks, "reusable": run.origin == "recorded" and bool(samplers) and not too_large}


def _encode_block(block: Block) -> dict[str, Any]:
    kernel = block.kernel
    settings = {key: getattr(kernel, name) for key, name in _SETTINGS.items() if hasattr(kernel, name)}
    return {"name": block.name, "metric": block.tuning and block.tuning.metric} | settings


def _restore_block(block: Block, stored: dict[str, Any]) -> Block:
    kernel: Any = block.kernel
    settings = {name: stored[key] for key, name in _SETTINGS.items() if key in stored}
    settings |= {"jitter": tuple(stored["jitter"])} if "jitter" in stored else {}
    tuning = block.tuning and replace(block.tuning, metric=stored["metric"] or "fixed")
    return replace(block, kernel=replace(kernel, **settings), tuning=tuning)


def restore_recorded_kernels(run: Run, result: Result) -> Run:
    facts, arrays = result.facts, result.arrays
    if "why_unknown" in facts and run.biases is None:
        return replace(run, untuned=None, why_unknown=facts["why_unknown"])
    blocks = facts.get("blocks", [])
    if run.untuned is None or [block.name for block in run.untuned] != [stored["name"] for stored in blocks]:
        return run
    run = replace(run, untuned=tuple(map(_restore_block, run.untuned, blocks, strict=False)))
    if not facts["reusable"] or facts.get("joined") or arrays.sizes["chain"] != len(run.chains):
        return run
    chains = []
    for chain_index, chain in enumerate(run.chains):
        lengths = np.nan_to_num(arrays["kernel_reach"].values[chain_index], nan=1.0)
        covariance = lengths**2
        if "kernel_correlation" in arrays:
            covariance = arrays["kernel_correlation"].values[chain_index] * np.outer(lengths, lengths)
        chains.append(replace(chain, metric=Metric.from_covariance(covariance)))
    return replace(run, chains=chains, origin="recorded")
