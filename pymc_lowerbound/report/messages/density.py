"""Messages about the log density: improper posteriors, heavy tails, walls and wrong gradients."""

import math

from ...checks.heavy_tail import HeavyTail
from ...checks.improper import CollapsingComponent, ImproperPosterior
from ...checks.runaway import Runaway, Underflow
from ...checks.wall import Discontinuity
from ...checks.wrong_gradient import WrongGradient
from ...core.finding import NOTEWORTHY_MASS
from ...core.formatting import UNTRUSTED, format_approximate_percent, format_list
from ...core.run import Run
from .dispatch import Text, describe_fault


@describe_fault.register
def describe_improper_posterior(fault: ImproperPosterior, run: Run | None = None) -> Text:
    escape, elements = fault.escape, fault.elements
    cause = (
        f"the density doesn't fall as {elements} go{'es' * (len(escape.coordinates) == 1)} to the end of the "
        "range, as when classes are separated or predictors are collinear"
        if escape.by_ray
        else f"the mass doesn't thin out towards {'high' if escape.side > 0 else 'low'} values of "
        f"{fault.first_label}: the data don't pin down {elements}, and the prior doesn't either"
    )
    message = f"there is no posterior to sample: {cause}. More draws won't help, and {UNTRUSTED}"
    return message, f"Give {format_list(fault.variables)} a proper prior. No sampler setting can help."


@describe_fault.register
def describe_collapsing_component(fault: CollapsingComponent, run: Run) -> Text:
    name = fault.variables[0]
    return (
        f"a component of the mixture can collapse on {fault.tie_count} equal observations, where the "
        f"density grows without bound as {name} goes to 0. No chain need go there, and one that does will "
        "stick.",
        f"Give {name} a prior that vanishes at 0, such as a LogNormal, or model the rounding.",
    )


@describe_fault.register
def describe_underflow(fault: Underflow, run: Run) -> Text:
    name, mass = fault.variables[0], format_approximate_percent(fault.details["mass"])
    return (
        f"the smallest values of {name} can't be sampled: {mass} of the posterior has an element "
        "under 1e-308.\n"
        f"Cause: underflow, as from a tiny concentration. The data don't bound {fault.label} from below, and "
        f"its prior spreads it over {fault.decades:.0f} powers of ten and more.",
        f"Give {name} a prior that keeps away from 0, such as a concentration of 0.1 or more, or drop the "
        "empty categories. Either changes the model, and no sampler setting can help.",
    )


@describe_fault.register
def describe_runaway(fault: Runaway, run: Run) -> Text:
    end, cause = "ever larger values", "neither the data nor the prior stop it"
    if fault.side < 0:
        end, cause = "its lower limit", "the model fits the data exactly, or the prior doesn't stop it"
    if fault.code == "improper":
        return (
            f"there is no posterior to sample: the mass keeps growing as {fault.label} goes to {end}, "
            f"because {cause}. More draws won't help, and {UNTRUSTED}",
            f"Check that the data have noise, or give {fault.variables[0]} a prior that vanishes faster "
            "there, such as a LogNormal.",
        )
    return (
        f"{fault.label} runs off to {end}: the data don't bound it, and "
        f"{format_approximate_percent(fault.details['mass'])} of the posterior lies over {fault.decades:.0f} "
        f"powers of ten away, where the density loses its precision. {UNTRUSTED}",
        f"Give {fault.variables[0]} a prior with a lighter tail. If the limit is a simpler model, put the "
        "prior on the distance from it.",
    )


@describe_fault.register
def describe_heavy_tail(fault: HeavyTail, run: Run) -> Text:
    elements = fault.elements
    message = (
        f"the tail of {elements} is explored too slowly: its density falls only as the distance to the power "
        f"−{fault.power:.2g}, so nothing draws a chain back."
    )
    if (mass := fault.details["mass"]) >= NOTEWORTHY_MASS:
        message += f" {run.draws:,} draws can't reach {format_approximate_percent(mass)} of the mass."
    if fault.is_alarm:
        message += f" The chain isn't geometrically ergodic, and {UNTRUSTED}"
    advice = f"Give {elements} a prior with lighter tails, or write it as a transform of a uniform variable."
    return message, advice


@describe_fault.register
def describe_discontinuity(fault: Discontinuity, run: Run) -> Text:
    wall, elements = fault.wall, fault.elements
    cause, advice = {
        "edge": (
            "the density drops to zero",
            f"Declare the bound on {elements}, with a truncated prior or a transform, "
            "so that the sampler never meets it.",
        ),
        "nan_gradient": (
            "the gradient isn't finite",
            f"Look for a sqrt, log or power of {elements} inside a switch: both branches are differentiated. "
            "Clip the argument before the function.",
        ),
        "jump": (
            f"the log density jumps by {wall.height:.2g}",
            f"Replace the switch on {elements} with a sigmoid, or sample it with pm.Slice or pm.Metropolis.",
        ),
    }[wall.cause]
    message = f"near {fault.location or elements}, {cause}, which a trajectory can't foresee. "
    message += f"It spoils {format_approximate_percent(wall.fraction)} of transitions."
    if fault.is_alarm:
        message += f" Sampling is slow there, and {UNTRUSTED}"
    return message, f"{advice} A higher target_accept can't remove a wall."


@describe_fault.register
def describe_wrong_gradient(fault: WrongGradient, run: Run) -> Text:
    analytic, numeric = fault.analytic_slope, fault.numeric_slope
    if not analytic:
        error = "is zero, though the density changes"
    elif analytic * numeric < 0:
        error = "has the wrong sign"
    else:
        error = f"is {analytic / numeric if numeric else math.inf:.2g} times the density's slope"
    advice = "Look for a hand-written gradient, a rounding or a comparison on the way to the likelihood"
    if ops := fault.details["ops"]:
        advice = f"Correct the gradient of {format_list(ops)}"
    variables = format_list(fault.variables)
    return (
        f"the gradient for {variables} {error}, so trajectories go astray and the chains crawl or stick. "
        "More draws won't help.",
        f"{advice}; pytensor.gradient.verify_grad tests one. Or sample {variables} with pm.Slice.",
    )
