"""NUTS as nutpie, numpyro and blackjax run it. Setting an unlisted option makes the kernel unknown."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..core.formatting import format_list
from ..core.metric import Metric
from ..core.sampler import MetricRule, Tuning
from ..kernels.nuts import NutsKernel
from .draws import DEFAULT_MAX_DEPTH
from .layout import Layout
from .setup import Setup
from .steps import build_block

LIBRARIES = ("nutpie", "numpyro", "blackjax")
NUTPIE_TUNE = 400
_NO_EFFECT = (
    "draws",
    "tune",
    "chains",
    "cores",
    "seed",
    "save_warmup",
    "zarr_store",
    "forward_mode_differentiation",
)
_NO_EFFECT_PREFIXES = ("store_", "progress_", "num_tune", "num_draws", "num_chains")
_WARM_UP_ONLY = (
    "max_step_size",
    "init_mean",
    "inverse_mass_matrix",
    "window_switch_freq",
    "mass_matrix_switch_freq",
    "mass_matrix_eigval_cutoff",
    "mass_matrix_gamma",
    "early_window_switch_freq",
    "early_gradient_clipping",
    "step_size_adam_learning_rate",
)
"""Their effect can be read from a finished run, but not predicted."""
_INITIAL_STEP_OPTIONS = ("initial_step", "initial_step_size", "find_heuristic_step_size")
"""Step-size adaptation makes these irrelevant."""
_DEFAULTS: dict[str, Any] = {
    "sampler": "nuts",
    "algorithm": "nuts",
    "mindepth": 0,
    "extra_doublings": 0,
    "check_turning": True,
    "trajectory_kind": "Euclidean",
    "exact_normal_trajectory": False,
    "microcanonical_trajectory": False,
    "walnuts": False,
    "transform_adapt": False,
    "blocking": True,
    "return_raw_trace": False,
    "max_step_size": math.pi,
    "window_switch_freq": 80,
    "mass_matrix_switch_freq": 80,
    "mass_matrix_eigval_cutoff": 2.0,
    "mass_matrix_gamma": 1e-5,
    "early_window_switch_freq": 10,
    "early_gradient_clipping": 1e6,
    "step_size_adam_learning_rate": 0.05,
}
"""Options that are understood at one value only. None means unset, for these and for unlisted options."""
_STORED_SCHEMA: dict[str, Any] = {
    "adapt_options": {
        "trajectory_kind": "trajectory_kind",
        "walnuts": "walnuts",
        "gradient_clipping": "gradient_clipping",
        "early_trajectory_kind": None,
        "early_gradient_clipping": None,
        "early_window": None,
        "early_mass_matrix_switch_freq": None,
        "step_size_window": None,
        "mass_matrix_switch_freq": None,
        "mass_matrix_update_freq": None,
        "mass_matrix_window_growth": None,
        "mass_matrix_options": {
            "use_grad_based_estimate": "use_grad_based_mass_matrix",
            "gamma": None,
            "eigval_cutoff": None,
        },
        "step_size_settings": {
            "target_accept": "target_accept",
            "jitter": "step_size_jitter",
            "initial_step": None,
            "adapt_options": {
                "method": "step_size_adapt_method",
                "dual_average": dict.fromkeys(("k", "t0", "gamma", "max_step_size")),
                "adam": dict.fromkeys(("beta1", "beta2", "epsilon", "learning_rate")),
            },
        },
    }
}
"""Maps each nested setting in a nutpie trace to its option name, or to None if it only affects warm-up."""
_ADAPTIVE_METHODS = ("adam", "dual_average", "Adam", "DualAverage")
"""Values of `step_size_adapt_method`, as keyword arguments and as stored in a trace."""
_NUTPIE_RULES: dict[str, MetricRule] = {"diag": "gradient", "draw_diag": "variance", "low_rank": "low rank"}
_STAN_REGULARISER, _STAN_FIRST_UPDATE = 0.01, 20
"""The last window is about half of warm-up, and gets the weight of 5 draws on a variance of 0.001."""


def _parse_fixed_step_size(method: Any) -> float | None:
    """Return the step size in `method`: a numeric string, or `{"Fixed": size}` in a trace. Otherwise None."""
    with suppress(KeyError, TypeError, ValueError):
        return float(method["Fixed"] if isinstance(method, dict) else method)
    return None


def _read_nutpie_kernel(size: int, options: dict[str, Any]) -> tuple[NutsKernel, Tuning]:
    adaptation = options.pop("adaptation", "diag")
    if options.pop("low_rank_modified_mass_matrix", False):
        adaptation = "low_rank"
    if not options.pop("use_grad_based_mass_matrix", True) and adaptation == "diag":
        adaptation = "draw_diag"
    if adaptation not in _NUTPIE_RULES:
        options["adaptation"] = adaptation
    method, jitter = options.pop("step_size_adapt_method", "adam"), options.pop("step_size_jitter", 0.1) or 0
    target_accept = options.pop("target_accept", 0.8)
    fixed_step_size = _parse_fixed_step_size(method)
    if fixed_step_size is None and method not in _ADAPTIVE_METHODS:
        options["step_size_adapt_method"] = method
    # nutpie serializes an infinite `max_energy_error` as null.
    max_energy_error = options.pop("max_energy_error", 1000.0)
    kernel = NutsKernel(
        Metric(np.ones(size)),
        1.0 if fixed_step_size is None else fixed_step_size,
        (1 - jitter, 1 + jitter),
        math.inf if max_energy_error is None else max_energy_error,
        options.pop("maxdepth", 10),
    )
    rule = _NUTPIE_RULES.get(adaptation, "fixed")
    return kernel, Tuning(target_accept if fixed_step_size is None else None, rule)


def get_jax_max_depth(options: Mapping[str, Any]) -> int:
    """Return the tree depth limit after warm-up. numpyro also takes a pair, with that of warm-up first."""
    limit = options.get("max_tree_depth") or options.get("max_num_doublings") or DEFAULT_MAX_DEPTH
    return int(np.ravel(limit)[-1])


def _read_jax_kernel(size: int, options: dict[str, Any]) -> tuple[NutsKernel, Tuning]:
    depth = get_jax_max_depth(options)
    for name in ("max_tree_depth", "max_num_doublings"):
        options.pop(name, None)
    dense = not options.pop("is_mass_matrix_diagonal", True)
    # A list of blocks stays among the options that aren't understood.
    dense = options.pop("dense_mass") if isinstance(options.get("dense_mass"), bool) else dense
    rule: MetricRule = "covariance" if dense else "variance"
    target_accept, limit = options.pop("target_accept", 0.8), options.pop("divergence_threshold", 1000.0)
    return NutsKernel(Metric(np.ones(size)), options.pop("step_size", 1.0), (1.0, 1.0), limit, depth), Tuning(
        target_accept if options.pop("adapt_step_size", True) else None,
        rule if options.pop("adapt_mass_matrix", True) else "fixed",
        first_update=_STAN_FIRST_UPDATE,
        regulariser=_STAN_REGULARISER * options.pop("regularize_mass_matrix", True),
    )


def read_external_setup(layout: Layout, library: str, options: Mapping[str, Any], finished: bool) -> Setup:
    """`options` are those of `nutpie.sample`, or `target_accept` with the `nuts_kwargs` of a JAX sampler."""
    unread = dict(options)
    kernel, tuning = (_read_nutpie_kernel if library == "nutpie" else _read_jax_kernel)(layout.size, unread)
    unknown = [
        f"{name}={value!r}" if np.isscalar(value) else name
        for name, value in unread.items()
        if value is not None
        and name not in _NO_EFFECT + _INITIAL_STEP_OPTIONS + _WARM_UP_ONLY * finished
        and not name.rpartition(".")[2].startswith(_NO_EFFECT_PREFIXES)
        and not (name in _DEFAULTS and np.array_equal(value, _DEFAULTS[name]))
    ]
    if unknown:
        reason = f"{library} was given {format_list(unknown)}, whose effect on the kernel isn't modelled"
        return Setup(layout, [], (), reason)
    return Setup(layout, [], (build_block("NUTS", list(layout.slots), kernel, tuning),))


def _flatten_settings(
    settings: Mapping[str, Any], schema: Mapping[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Yield option names and values. A setting that isn't in `schema` is named by its dotted path."""
    for key, value in settings.items():
        entry = schema.get(key, prefix + key)
        if isinstance(entry, dict) and isinstance(value, dict):
            yield from _flatten_settings(value, entry, f"{prefix}{key}.")
        elif entry is not None:
            yield entry if isinstance(entry, str) else prefix + key, value


def read_nutpie_options(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Read the options from a trace's `attrs`. Older versions of nutpie store none."""
    stored = json.loads(next((value for name, value in attrs.items() if name.endswith("_settings")), "{}"))
    settings = stored.pop("settings", {})
    return dict(_flatten_settings(stored | settings, _STORED_SCHEMA))


def get_option_syntax(library: str) -> dict[str, str]:
    """Return the arguments that select a dense metric, and starts without jitter, in `library`."""
    if library not in LIBRARIES:
        return {"dense": 'init="jitter+adapt_full"', "no jitter": 'init="adapt_diag"'}
    dense = {
        "nutpie": '"adaptation": "low_rank"',
        "numpyro": '"dense_mass": True',
        "blackjax": '"is_mass_matrix_diagonal": False',
    }[library]
    return {"dense": f"nuts={{{dense}}}", "no jitter": 'nuts_sampler="pymc", init="adapt_diag"'}
