"""Messages about states that the chains never reach: other modes, labellings and discrete values."""

import math

import numpy as np
import scipy

from ...checks.frozen import FrozenVariable
from ...checks.label_switching import LabelSwitching
from ...checks.missed_mode import MissedMode, SeparatedChains
from ...core.finding import WARNING_MASS
from ...core.formatting import format_approximate_percent, format_count, format_list, format_percent
from ...core.run import Run
from ...posterior.modes import IMPASSABLE, MAX_WIDTH_RATIO
from .dispatch import Text, describe_fault

_REQUIRED_MOVES = {
    "single": (
        "{} hardly ever makes that move",
        "Give each variable its own step with a wider proposal, or sum the variable out.",
    ),
    "pair": (
        "reaching it takes two elements changing at once, which {} hardly ever proposes",
        "Tuning can't help. Sum the variable out, or compute one element from the rest.",
    ),
    "group": (
        "reaching it takes several elements changing at once, which {} doesn't propose",
        "Tuning can't help. Give each group of elements that must agree one variable, or sum them out.",
    ),
    "refit": (
        "continuous variables must change at the same moment, which no step here does",
        "Tuning can't help. Sum the variable out, for example with pm.Mixture.",
    ),
}


@describe_fault.register
def describe_frozen_variable(fault: FrozenVariable, run: Run) -> Text:
    moves = fault.details["moves"]
    changes = f"would change about {format_count(moves)}" if run.is_planned else f"changed {moves:.0f}"
    probability = format_approximate_percent(scipy.special.expit(fault.log_odds))
    cause, advice = _REQUIRED_MOVES[fault.required_move]
    message = (
        f"{fault.variables[0]} {"can't move" if fault.is_immobile else 'hardly moves'}. {fault.label} "
        f"{changes} times in {run.total_draws:,} draws, yet another value has {probability} of their joint "
        f"probability: {cause.format(fault.kernel or 'the step')}."
    )
    if fault.affected:
        message += f" The draws of {format_list(fault.affected)} depend on it, and are wrong too."
    return message, advice


@describe_fault.register
def describe_label_switching(fault: LabelSwitching, run: Run) -> Text:
    variables = format_list(fault.variables)
    noun, difference = "labels", "label the components differently"
    advice = "Summaries that don't depend on the labels are unaffected. "
    advice += "An ordered transform removes the copies."
    if fault.is_sign_flip:
        noun, difference = "signs", "give them opposite signs"
        advice = (
            f"Their product is unaffected. Anchor the sign: give {fault.label} a prior on one side of 0, "
            "which changes the prior, and start every chain there with `initvals`."
        )
    message = f"the posterior has copies of its mode that only exchange the {noun} of {variables}."
    if fault.chains_differ:
        verb, difference = ("would be", f"would {difference}") if run.is_planned else ("are", difference)
        message = (
            f"the summary's rows for {variables} {verb} wrong, because the chains {difference}.\n"
            f"Cause: a symmetry, by which the posterior has a copy of its mode for each choice of {noun}."
        )
    return message, advice + " Factors that can rotate need triangular loadings." * ("," in fault.label)


@describe_fault.register
def describe_separated_chains(fault: SeparatedChains, run: Run) -> Text:
    chains = fault.details["chains"]
    subject = f"chain {chains[0]} mixes" if len(chains) == 1 else f"chains {format_list(chains)} mix"
    return (
        f"the summary pools regions whose weights aren't known: {subject} far from the others, near "
        f"{fault.location}.\nCause: separate modes. More draws won't help.",
        "If those chains have a far lower `lp`, start every chain like the others, with `initvals`. Sum "
        "out a discrete variable that differs between them.",
    )


@describe_fault.register
def describe_missed_mode(fault: MissedMode, run: Run) -> Text:
    modes = fault.modes
    mass, fraction = modes.masses[modes.worst], modes.fractions[modes.worst]
    visits = f"no chain {'would reach' if run.is_planned else 'visited'} it"
    if fraction:
        visitors = "the chains would start in it" if run.is_planned else "the draws are in it"
        visits = f"{format_percent(fraction)} of {visitors}"
    barrier = "a region of no density"
    if math.isfinite(modes.barrier):
        barrier = f"a drop of {format_count(modes.barrier)} in log density"
    cause = f"separate modes, with {barrier} between them"
    advice = "Rule out an unwanted mode with a prior, or use a sampler that moves between modes."
    if fault.reflected:
        weights = " and ".join(map(format_percent, np.sort(modes.masses)[:-3:-1]))
        cause = f"two modes with opposite signs of {format_list(fault.reflected)}, which hold {weights}"
        advice = (
            f"Anchor the sign with a prior, on the element of {fault.reflected[0]} that is furthest from 0. "
            "That changes the model."
        )
    elif fault.width_ratio > MAX_WIDTH_RATIO and modes.barrier < IMPASSABLE:
        cause = (
            f"a spike, {format_count(fault.width_ratio)} times narrower than the rest, which every "
            "step passes over"
        )
        advice = (
            "Write a spike and slab as an indicator times a coefficient, or use a smooth shrinkage prior."
        )
    message = (
        f"{'the main' if mass == modes.masses.max() else 'a separate'} mode, near {fault.location}, holds "
        f"{format_approximate_percent(mass)} of the posterior, and {visits}.\nCause: {cause}."
    )
    message += " More draws won't help." * fault.is_alarm
    if modes.masses.max() > 1 - WARNING_MASS:
        location = f", near {fault.main_location}" * (fault.main_location != fault.location)
        starts = 'initvals=finding.details["initvals"]' if "initvals" in fault.details else "initvals=..."
        arguments = ", ".join(filter(None, [starts, run.option_syntax.get("no jitter")]))
        advice = f"Start every chain in the main mode{location}, without jitter: `{arguments}`."
    return message, advice
