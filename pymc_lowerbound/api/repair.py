"""`repair`, and the way of sampling that it returns."""

from dataclasses import replace
from typing import Any

from ..core.arrays import suppress_warnings
from ..core.budget import require_budget, require_timeout
from ..core.finding import Finding
from ..core.formatting import format_list
from ..core.seeds import consume_seed, derive_generator
from ..interop.libraries import add_library_defaults, call_fit, convert_fit_arguments, is_library_model
from ..interop.model import FlatModel, copy_model, resolve_model
from ..interop.plan import plan_run
from ..interop.setup import require_matching_step
from ..repairs.plan import DEFAULT_DRAWS
from ..repairs.search import Search
from ..repairs.snapshot import ModelSnapshot
from ..report.diagnosed_run import DiagnosedRun
from ..report.messages.repair_hints import is_repairable
from ..report.repair_text import RepairView, format_methods
from ..report.report import Report
from ..transforms.view import TransformedModel
from .check import load_model, predict_run
from .diagnose import diagnose_trace, read_valid_report
from .pipeline import shows_progress
from .running import run_sampler
from .trials import TrialRunner, build_repaired_report, require_plain_trace

_NUTS_ARGUMENTS = ("nuts_sampler", "target_accept", "nuts", "nuts_sampler_kwargs")
"""The reference sampler can't honour these."""


class Repair:
    """A way to sample the same posterior that worked in a trial. `repair` returns one.

    It can be pickled as a model can, with cloudpickle. It follows `pm.set_data` on the original model, with
    its coords, and stays exact, though it may get slow. After any other change it asks for a new repair.

    Attributes
    ----------
    model : pymc.Model
        A new model, with every original variable, dimension and coordinate under its name. In new
        coordinates it also has a helper for each variable, such as `tau_repaired`. Predict with the original.
    options : dict
        Arguments for `pm.sample(model=fix.model, **fix.options)`.
    changes : list of str
        Each change in words. The last has the figures of the trial.
    unresolved : list of Finding
        The alarms that remain, each with the change of model that could fix it.
    tried : list of str
        Every strategy that was considered, and how it fared.
    """

    def __init__(
        self, arguments: dict[str, Any], flat: FlatModel, search: Search, limits: dict[str, Any]
    ) -> None:
        plan = search.best.plan if search.best else search.repair_state.asked
        self.model = plan.transformed.model if plan.transformed else copy_model(flat.model)
        self.options, self.changes = dict(plan.options), search.get_changes()
        self.unresolved, self.tried = search.get_unresolved(), search.history
        diagnosed = search.repair_state.original.diagnosed
        self._original, self._arguments, self._limits = arguments["model"], arguments, limits
        self._status, self._alarms = diagnosed.report.status, diagnosed.alarms
        self._was_interrupted = search.interrupted
        self._bijector = plan.transformed.bijector if plan.transformed else None
        self._uses_reference_sweeps = plan.uses_reference_sweeps
        self._notes = search.get_notes()
        self._methods = format_methods(diagnosed.alarms, self.changes, self.unresolved)
        self._repaired_variables = search.get_repaired_variables()
        context = diagnosed.context
        with suppress_warnings():
            point = context.run.chains[0].start if context else flat.layout.flatten(flat.initial_point)
            self._snapshot = ModelSnapshot(flat, point) if self.changes else None

    def _merge_arguments(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """Return `options` updated with `overrides`, for the original model."""
        options = dict(self.options)
        if self._uses_reference_sweeps and overrides.get("initvals") is not None:
            options["step"] = [step.drop_starts() for step in options["step"]]
        # PyMC refuses a `target_accept` that is given both at the top level and in `nuts`.
        if "target_accept" in (overrides.get("nuts") or overrides.get("nuts_sampler_kwargs") or ()):
            options.pop("target_accept", None)
        return {"draws": DEFAULT_DRAWS} | options | overrides | {"model": self._original}

    def _repair_for_nuts(self, overrides: dict[str, Any]) -> Repair:
        """Search again, for a remedy that suits the NUTS options in `overrides`."""
        options = {name: overrides[name] for name in _NUTS_ARGUMENTS if name in overrides}
        kept = {
            name: value for name, value in self._arguments.items() if name not in ("step", *_NUTS_ARGUMENTS)
        }
        arguments = kept | options | {"progressbar": shows_progress(overrides)}
        flat = load_model(arguments)
        if self._snapshot:
            self._snapshot.match_model(flat)
        diagnosed = _add_alarms(predict_run(flat, arguments, self._limits["max_evals"]), self._alarms)
        fix = _search_for_repair(flat, arguments, diagnosed, self._limits, keeps_library=True)
        if fix._uses_reference_sweeps or not fix.changes:
            raise ValueError(
                "Only a step of this package repairs this model, and it can't honour "
                f"{format_list(options)}. Leave that out."
            )
        return fix

    def _sample_model(self, overrides: dict[str, Any], max_evals: int | None) -> Any:
        arguments = self._merge_arguments(overrides)
        require_plain_trace(arguments)
        flat = load_model(arguments)
        with suppress_warnings():
            flat = self._snapshot.match_model(flat) if self._snapshot else flat
            flat = TransformedModel(self.model, flat, self._bijector) if self._bijector else flat
        require_matching_step(flat, arguments.get("step"), "fix.model")
        sampled = run_sampler(flat, arguments, max_evals)
        unrepairable = [finding for finding in self.unresolved if self.changes and not is_repairable(finding)]
        report = build_repaired_report(
            sampled.diagnosed, self.changes, unrepairable + self._notes, self._repaired_variables
        )
        return sampled.attach_report(bool(arguments.get("quiet")), report)

    def sample(self, draws: int | None = None, *, max_evals: int | None = None, **kwargs: Any) -> Any:
        """Sample with the changes, and diagnose the result. With none, sample as was asked.

        Parameters
        ----------
        draws : int, optional
            By default those of `options`, or 1000.
        max_evals : int, optional
            The most evaluations of the density for the diagnosis.
        **kwargs
            Any argument of `pm.sample`. They take precedence over `options`. `initvals` are values of the
            original variables. In new coordinates, a `step` must be created inside `with fix.model:`.
            If the repair is a step of this package, `nuts_sampler` or `target_accept` first starts a search
            for one that suits NUTS. For a library's model they go to its `fit`, which may need `X` and `y`.

        Returns
        -------
        DataTree
            It holds the original variables, and works with the original model.

        Raises
        ------
        ValueError
            Before any draw, if the model or a shape of its data has changed since the repair, or if an
            argument can't be honoured.
        """
        require_budget(max_evals)
        model = kwargs.pop("model", None)
        if model is not None and model is not self._original and model is not self.model:
            raise ValueError(
                "`model` isn't the model that was repaired. Leave it out, or call plb.repair(model=model)."
            )
        given = kwargs if draws is None else kwargs | {"draws": draws}
        overrides = convert_fit_arguments(self._original, given)
        needs_nuts = any(overrides.get(name) not in (None, "pymc") for name in _NUTS_ARGUMENTS)
        if self._uses_reference_sweeps and needs_nuts and "step" not in overrides:
            return self._repair_for_nuts(overrides).sample(max_evals=max_evals, **given)
        if not is_library_model(self._original):
            return self._sample_model(overrides, max_evals)
        # `options` has replaced the library's sampler settings, so only its choice of variables is kept.
        return call_fit(
            given | {"model": self._original},
            lambda passed: self._sample_model(overrides | {"var_names": passed.get("var_names")}, max_evals),
        )

    def format_methods(self) -> str:
        """Return a paragraph for a paper: what was changed, and how the result was checked.

        The figures are those of the trial. Replace them with those of the run that you report.

        Raises
        ------
        ValueError
            If nothing was changed.
        """
        if not self.changes:
            raise ValueError("The repair changed nothing, so there is no method to describe. See `tried`.")
        return self._methods

    def _build_view(self) -> RepairView:
        return RepairView(self.changes, self.unresolved, self.tried, self._status, self._was_interrupted)

    def __repr__(self) -> str:
        return self._build_view().format_text()

    def _repr_html_(self) -> str:
        return self._build_view().render_html()


def _add_alarms(diagnosed: DiagnosedRun, alarms: list[Finding]) -> DiagnosedRun:
    lost, result = [alarm for alarm in alarms if alarm.kind not in diagnosed.kinds], diagnosed.report.result
    return replace(diagnosed, report=Report(replace(result, findings=[*lost, *result.findings])))


def _diagnose_with_stored_alarms(
    idata: Any, flat: FlatModel, arguments: dict[str, Any], max_evals: int | None
) -> DiagnosedRun:
    """Diagnose `idata`, and keep its stored alarms, which a rebuilt kernel may not reproduce."""
    # A mistaken argument must raise its error now, and not fail each trial.
    with suppress_warnings():
        plan_run(flat, arguments, derive_generator(0))
    diagnosed = diagnose_trace(idata, flat, arguments, max_evals)
    if diagnosed.flat is None:
        planned = predict_run(flat, arguments, max_evals)
        return replace(planned, report=diagnosed.report, symptoms=diagnosed.symptoms)
    stored = read_valid_report(idata)
    return _add_alarms(diagnosed, stored.alarms if stored else [])


def _search_for_repair(
    flat: FlatModel,
    arguments: dict[str, Any],
    diagnosed: DiagnosedRun,
    limits: dict[str, Any],
    keeps_library: bool,
    plan_is_assumed: bool = False,
) -> Repair:
    search = TrialRunner(flat, arguments, is_final=False, **limits).create_search(diagnosed, plan_is_assumed)
    search.keeps_library = keeps_library
    search.try_strategies()
    return Repair(arguments, flat, search, limits)


def repair(
    idata: Any = None,
    *,
    model: Any = None,
    max_evals: int | None = None,
    timeout: float | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    **kwargs: Any,
) -> Repair:
    """Find a way to sample the same posterior that works, by trying strategies in turn.

    One passes if its trial has no alarm, doesn't disagree with the reference sample, and passes the usual
    gate: R-hat ≤ 1.01, bulk and tail ESS ≥ 400, and no divergence. The model is never changed, and nor is its
    posterior. Ctrl-C ends the search, and returns what was found.

    Parameters
    ----------
    idata : DataTree, optional
        The run that failed, or missed that gate. Without one, the run that `kwargs` would make is
        predicted, as by `check`.
    model : pymc.Model or a library's model, optional
        By default the model in context.
    max_evals : int, optional
        The most evaluations of the density for each diagnosis. The search ends once it has used as many.
    timeout : float, optional
        Seconds, after which the search ends with the best trial so far. By default ten times the failed
        run's sampling time, or 300 if that is more.
    random_seed : int or Generator, optional
        For the diagnosis and the trials.
    progressbar : bool
        Whether the trials show their progress.
    **kwargs
        The arguments of `pm.sample` for the run that failed or is planned, such as `step` or `chains`. With
        `nuts_sampler`, new coordinates for that library are tried before a step of our own.

    Returns
    -------
    Repair
        What to change, and what remains.

    Examples
    --------
    >>> with pm.Model():
    ...     x = pm.Normal("x", shape=2)
    ...     fix = plb.repair(step=plb.RandomWalk(h=1e4, adapt=False), random_seed=1, progressbar=False)
    >>> fix.options, fix.unresolved
    ({}, [])
    >>> plb.Report.from_idata(fix.sample(random_seed=2, progressbar=False)).status
    'clear'
    """
    require_budget(max_evals)
    require_timeout(timeout)
    if isinstance(idata, int):
        raise TypeError(f"The first argument of `repair` is the trace. Write repair(draws={idata}).")
    require_plain_trace(kwargs)
    model = resolve_model() if model is None else model
    seed = consume_seed(random_seed)
    arguments = add_library_defaults(
        kwargs | {"model": model, "random_seed": seed, "progressbar": progressbar}
    )
    flat = load_model(arguments)
    if idata is None:
        diagnosed = predict_run(flat, arguments, max_evals)
    else:
        diagnosed = _diagnose_with_stored_alarms(idata, flat, arguments, max_evals)
    limits = {"max_evals": max_evals, "timeout": timeout}
    return _search_for_repair(flat, arguments, diagnosed, limits, "nuts_sampler" in kwargs, idata is not None)
