"""Messages about funnels, and regions that the kernel can neither enter nor leave."""

import math

from ...checks.funnel import Funnel
from ...checks.trap import DivergentFunnel, LongStays
from ...checks.trapped_tail import Trap
from ...core.explanation import Explanation
from ...core.formatting import (
    format_approximate_percent,
    format_count,
    format_list,
    format_percent,
    format_tail,
)
from ...core.run import Run
from .dispatch import Text, describe_fault
from .identification import format_explanation


def format_ess_ceiling(ceiling: float, measured_ess: float, run: Run) -> str:
    """The ceiling is for the mean of the whole posterior, which a bulk ESS needn't respect."""
    if measured_ess > ceiling:
        return f" The bulk ESS is {math.floor(measured_ess):,}." if measured_ess < math.inf else ""
    return f" {run.total_draws:,} draws give an ESS of at most about {format_count(ceiling)}."


def format_funnel(funnel: Funnel, explanation: Explanation | None = None) -> Text:
    """Return the cause, as a clause that names its kind, and the advice."""
    if explanation:
        return format_explanation(explanation)
    scale, latents, rewrite = funnel.scale, format_list(funnel.latent_variables), funnel.rewrite
    verb = "is" if len(funnel.latent_variables) == 1 else "are"
    if not latents:
        return (
            f"the posterior's curvature in {scale} changes too fast for one step size",
            f"Try another transform of {scale}, or a narrower prior.",
        )
    if funnel.shape == "centred":
        form = (
            f"Write {rewrite}"
            if rewrite.code
            else f"Write {latents} in terms of variables that {scale} doesn't scale"
        )
        return (
            f"a funnel, since {latents} {verb} centred on {scale}",
            f"{form}, which keeps the prior. Leave elements centred that the data determine precisely.",
        )
    if funnel.shape == "narrowing":
        return (
            f"a funnel, since the conditional sd of {latents} shrinks with {scale}",
            f"Sample {latents} in units of that sd, or sum it out. A prior for {scale} that avoids the "
            "region also works, and changes the model.",
        )
    if funnel.shape == "tied" and rewrite.code:
        return (
            f"an inverted funnel, since {latents} {verb} non-centred, and the data determine its product "
            f"with {scale}",
            f"Centre it: write {rewrite}, which keeps the prior.",
        )
    return (
        f"a curved ridge, along which {latents} must follow {scale}",
        f"Reparameterise: sample the combination of {scale} and {latents} that the data identify, and "
        "compute one of them from it.",
    )


@describe_fault.register
def describe_divergent_funnel(fault: DivergentFunnel, run: Run) -> Text:
    cause, advice = format_funnel(fault.funnel, fault.explanation)
    return (
        f"{format_tail(fault.label, fault.side)} aren't sampled reliably: "
        f"{format_percent(fault.diverging_fraction)} of transitions diverge, mostly there.\nCause: {cause}.",
        f"{advice} Little mass is out of reach, so a higher target_accept may be enough.",
    )


@describe_fault.register
def describe_long_stays(fault: LongStays, run: Run) -> Text:
    return (
        f"{fault.kernel} stays put for long stretches at values of {fault.elements} that hold mass."
        + format_ess_ceiling(fault.details["ess_ceiling"], fault.measured_ess, run),
        "Use a proposal with heavier tails, or a smaller step.",
    )


def _format_cause(trap: Trap) -> Text:
    if trap.kernel.fixed_widths is not None:
        advice = "Use a wider proposal, with heavier tails than the posterior's."
        return f"{trap.kernel.name} seldom proposes them", advice
    cause, advice = format_funnel(trap.funnel, trap.explanation)
    return f"{cause}. {trap.kernel.name} can't enter or leave that region", advice


def _format_consequence(trap: Trap) -> str:
    values, mass = format_tail(trap.label, trap.side), format_approximate_percent(trap.tail_mass)
    region = f"{'below' if trap.side < 0 else 'above'} {trap.edge:.3g}"
    if (observed := trap.observed_fraction) is None:
        return f"the draws would miss {values}: {mass} of the posterior lies {region}."
    fractions = f"{format_percent(observed) if observed else 'none'} lie {region}, and {mass} of the"
    if observed < trap.tail_mass / 1.5:
        return f"the draws miss {values}: {fractions} posterior does."
    if observed > 1.5 * trap.tail_mass:
        return f"chains stick at {values}: of the draws, {fractions} posterior does."
    return (
        f"how many draws have {values} is down to luck, since chains stick there. "
        f"It is {mass} of the posterior, {region}."
    )


@describe_fault.register
def describe_trap(fault: Trap, run: Run) -> Text:
    cause, advice = _format_cause(fault)
    cause = f"\nCause: {cause}" + ", so more draws won't help." * fault.is_alarm + "." * (not fault.is_alarm)
    if fault.unreliable_reason:
        message = f"{format_tail(fault.label, fault.side)} aren't sampled correctly."
        return f"{message} How much they hold isn't known: {fault.unreliable_reason}.{cause}", advice
    message = _format_consequence(fault)
    if (mass := fault.details["mass"]) > 1.3 * fault.tail_mass:
        message += f" With its other elements and tails, {format_approximate_percent(mass)} is out of reach."
    for setting, remaining in list(fault.details["remedies"].items())[-1:]:
        advice += f" With {setting} alone, {format_approximate_percent(remaining)} would stay out of reach."
    return message + cause, advice
