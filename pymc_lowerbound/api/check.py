"""The verdict on a run that hasn't been made."""

from typing import Any

from ..core.arrays import suppress_warnings
from ..core.budget import require_budget
from ..core.seeds import consume_seed, derive_generator
from ..interop.libraries import add_library_defaults
from ..interop.model import FlatModel
from ..interop.plan import get_compile_options, plan_run
from ..interop.points import require_support
from ..report.diagnosed_run import DiagnosedRun
from ..report.report import Report
from .pipeline import diagnose_run


def load_model(arguments: dict[str, Any], library: str = "") -> FlatModel:
    """Return the model in `pm.sample`'s `arguments`, or else in context, as it stands now."""
    with suppress_warnings():
        return FlatModel(arguments.get("model"), get_compile_options(arguments), library)


def predict_run(flat: FlatModel, arguments: dict[str, Any], max_evals: int | None) -> DiagnosedRun:
    with suppress_warnings():
        rng = derive_generator(arguments.get("random_seed"))
        run, target = plan_run(flat, arguments, rng), flat.target()
        for number in range(len(run.chains)) if arguments.get("initvals") else [0]:
            require_support(flat, target, run.start(number, target, rng), f"the start of chain {number}")
    return diagnose_run(flat, run, None, max_evals, rng, arguments)


def check(step: Any = None, *, max_evals: int | None = None, **kwargs: Any) -> Report:
    """Judge the run that `pm.sample(step=step, **kwargs)` would make, without making it.

    It finds typical points of the posterior, predicts what warm-up would do to the sampler, and probes that
    sampler for funnels, ridges, walls, other modes, bad starts and mistuned steps.

    Parameters
    ----------
    step : step method or list of them, optional
        By default PyMC's choice.
    max_evals : int, optional
        The most evaluations of the density, by default 200,000, or up to 2.5 million for a small model.
        A healthy one needs a few thousand.
    **kwargs
        Any argument of `pm.sample`, such as `model`, `draws`, `tune`, `initvals`, `target_accept` or
        `random_seed`. What `pm.sample` refuses is refused here too. `model` may be a library's, such as
        Bambi's, or pymc-marketing's after `build_model`. That library's sampler settings then apply.

    Returns
    -------
    Report
        Its status is `unknown` for a model with BART variables or a random log density.

    Notes
    -----
    With `init="map"` or an ADVI init this runs that optimiser, which takes as long as in the real run.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     report = plb.check(plb.RandomWalk(h=1e4, adapt=False), random_seed=1)
    >>> report.status, report.findings[0].code
    ('fail', 'step_too_wide')
    """
    if isinstance(step, int):
        raise TypeError(f"The first argument of `check` is the step. Write check(draws={step}).")
    require_budget(max_evals)
    arguments = kwargs | {"random_seed": consume_seed(kwargs.get("random_seed"))}
    arguments |= {} if step is None else {"step": step}
    arguments = add_library_defaults(arguments)
    return predict_run(load_model(arguments), arguments, max_evals).report
