"""Messages about what the data leave undetermined."""

from ...checks.identification import Unidentified
from ...core.explanation import Cancellation, Explanation, Plateau, Term
from ...core.formatting import format_list, format_percent
from ...core.run import Run
from .dispatch import Text, describe_fault
from .draws import format_element


def _format_term(term: Term) -> str:
    text = f"`{term.text}`" if " " in term.text or "(" in term.text else term.text
    return text or f"a function of ({', '.join(term.variables)})"


def _format_cancellation(cancellation: Cancellation) -> Text:
    terms, ratio = format_list(map(_format_term, cancellation.terms)), cancellation.ratio
    cause = (
        f"the data identify only the {cancellation.kind} of {terms}, which is {float(f'{ratio:.2g}'):,g} "
        f"times more precise than its {'terms' if cancellation.kind == 'sum' else 'factors'}"
    )
    if cancellation.kind == "product":
        return cause, (
            "Make that product a variable of its own and compute one factor from it, or give one factor an "
            "informative prior. Either changes the prior."
        )
    if rewrites := [str(term.rewrite) for term in cancellation.terms if term.rewrite.code]:
        return (
            cause,
            f"Write {', and '.join(rewrites)}. That changes the prior of the constant that they share.",
        )
    return cause, (
        "Make that sum a variable of its own and compute one term from it, or drop a term, or give one an "
        "informative prior. Each changes the prior."
    )


def format_explanation(explanation: Explanation) -> Text:
    """Return the cause, as a clause, and the advice."""
    if isinstance(explanation, Cancellation):
        return _format_cancellation(explanation)
    assert isinstance(explanation, Plateau)
    flat, steep = ("below", "above")[:: explanation.side][::-1]
    return (
        f"the data don't bound {explanation.label} from {flat}, as when a link function saturates. The "
        f"posterior follows the prior on that side, and falls steeply {steep}",
        f"Give {explanation.variables[0]} a narrower prior, since the prior alone decides that side. With "
        "the prior as it is, raise target_accept to 0.99.",
    )


@describe_fault.register
def describe_unidentified(fault: Unidentified, run: Run) -> Text:
    assert fault.explanation
    symptoms = [format_element(fault.worst)] if fault.worst else []
    if fault.diverging_fraction:
        symptoms.append(f"{format_percent(fault.diverging_fraction)} of transitions diverge")
    effect = (
        f"the estimates of {format_list(fault.variables)} "
        f"{'would be' if run.is_planned else 'are'} unreliable"
    )
    cause, advice = format_explanation(fault.explanation)
    return f"{effect}{': ' * bool(symptoms)}{', and '.join(symptoms)}.\nCause: {cause}.", advice
