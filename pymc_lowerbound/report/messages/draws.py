"""Messages about the draws: invalid values, divergences, slow mixing and bias."""

import math

import numpy as np

from ...checks.bias import Disagreement
from ...checks.coalescence import PredictedSymptom
from ...checks.divergences import Divergences
from ...checks.invalid_draws import InvalidDraws
from ...checks.slow_mixing import SlowMixing, SoftSymptoms
from ...core.formatting import (
    UNTRUSTED,
    format_approximate_percent,
    format_count,
    format_list,
    format_percent,
)
from ...core.run import Run
from ...symptoms.measure import GOOD_ESS, Element
from .dispatch import Text, describe_fault


@describe_fault.register
def describe_invalid_draws(fault: InvalidDraws, run: Run) -> Text:
    return (
        f"the summary of {format_list(fault.labels)} can't be trusted: the trace has NaN or infinite values, "
        f"{fault.details['count']:,} in all.",
        "If the trace was edited, masked or joined, select the draws that exist. Otherwise a transform "
        "overflowed: give the variable a prior with lighter tails.",
    )


@describe_fault.register
def describe_divergences(fault: Divergences, run: Run) -> Text:
    counts, fraction = np.asarray(fault.symptoms.divergences), fault.symptoms.diverging_fraction
    total = int(counts.sum())
    message = f"{total:,} of {round(total / fraction):,} transitions ({format_percent(fraction)}) diverged"
    if fault.label:
        message += f", mostly from {'high' if fault.side > 0 else 'low'} values of {fault.label}"
    message += f" ({fault.location})." if fault.location else "."
    if total >= 10 and len(counts) > 1 and counts.max() >= 0.9 * total:
        worst = fault.symptoms.draws.chains[int(counts.argmax())]
        message += f" Chain {worst} has {counts.max():,} of them, so its warm-up may have failed."
    return (
        f"{message} {UNTRUSTED}" if fault.is_alarm else message,
        "Raise target_accept to 0.95, and see whether they go.",
    )


@describe_fault.register
def describe_predicted_symptom(fault: PredictedSymptom, run: Run) -> Text:
    simulation = f"{fault.transition_count:,} simulated transitions of the tuned sampler"
    if fault.code == "divergences":
        message = (
            f"the run is likely to diverge: {format_percent(fault.details['share'])} of {simulation} did. "
            f"Coupled chains didn't coalesce, and stayed apart mostly in {format_list(fault.variables)}."
        )
        return (
            message,
            "Raise target_accept to 0.95, or reparameterise. After a run, plb.sample looks for the cause.",
        )
    message = (
        f"the estimates of {format_list(fault.variables)} would be imprecise: {simulation} imply an ESS "
        f"of about {format_count(max(1, fault.details['ess']))} for {fault.label}, and coupled chains didn't "
        "coalesce."
    )
    return message, "Plan for more draws, or reparameterise. After a run, plb.sample looks for the cause."


def format_element(element: Element) -> str:
    if not element.moves:
        return f"{element.label} never moves"
    r_hat = f"an R-hat of {element.r_hat:.{'2f' if element.r_hat < 100 else '0e'}} and "
    ess = f"a bulk ESS of {math.floor(element.ess_bulk):,}"
    return f"{element.label} has {'' if math.isnan(element.r_hat) else r_hat}{ess}"


@describe_fault.register
def describe_soft_symptoms(fault: SoftSymptoms, run: Run) -> Text:
    symptoms = fault.symptoms
    parts = []
    if worst := fault.worst:
        tail = f", and a tail ESS of {worst.ess_tail:.0f}" if worst.ess_tail < GOOD_ESS else ""
        parts.append(format_element(worst) + tail)
    if symptoms.low_bfmi is not None:
        parts.append(f"E-BFMI is {symptoms.low_bfmi:.2g}")
    if count := symptoms.depth_limit_count:
        parts.append(f"{count:,} tree{'s' * (count > 1)} reached the depth limit")
    advice = "More draws would make the estimates more precise."
    if draws := fault.details.get("recommended_draws"):
        advice = f"draws={draws} should give an R-hat under 1.01 and an ESS of {GOOD_ESS}."
    return f"{'; '.join(parts)}.", advice


@describe_fault.register
def describe_slow_mixing(fault: SlowMixing, run: Run) -> Text:
    variables = format_list([*fault.variables, *fault.affected])
    message = f"the estimates of {variables} can't be trusted: {format_element(fault.worst)}.\n"
    message += "No cause was found."
    if len(fault.direction) > 1:
        message += f" The slowest direction is a combination of {format_list(fault.direction)}."
    if fault.slow_energy:
        bfmi, variable = fault.slow_energy
        message += f" The energy is slow too, with an E-BFMI of {bfmi:.2g}, and follows {variable}."
    return message, {
        "stuck": f"A chain stayed at one value for {fault.longest_stay:,} draws, so more draws won't help. "
        "Try other starts, or a smaller step.",
        "separated": "Each chain mixes in a place of its own, so more draws won't help. "
        "Look for separate modes.",
        "unconverged": "The chains have yet to cross the posterior, so no number of draws can be promised. "
        "Try another parameterisation or sampler, or ten times the draws to learn more.",
        None: f"The run looks only too short: draws={fault.details['recommended_draws']} should give an ESS "
        f"of {GOOD_ESS}.",
    }[fault.obstacle]


@describe_fault.register
def describe_disagreement(fault: Disagreement, run: Run) -> Text:
    comparison, column = fault.comparison, fault.column
    size = f"up to {fault.details['shift']:.2g} posterior sds"
    if not fault.details["shift"]:
        mass = format_approximate_percent(fault.details["missed_mass"])
        side = "above" if comparison.missed_mass[:, column].argmax() else "below"
        size = (
            f"missing a tail: for {comparison.labels[column]}, {mass} of the posterior lies {side} every draw"
        )
    return (
        f"the draws of {format_list(comparison.get_biased_labels())} are biased, by {size}.\nNo "
        "cause was found.",
        "Try a higher target_accept, or reparameterise. Report.compare_draws() has every figure.",
    )
