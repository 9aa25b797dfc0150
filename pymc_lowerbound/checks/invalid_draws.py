"""Draws of a free variable that are NaN or infinite."""

from dataclasses import dataclass

import numpy as np

from ..core.finding import Fault
from ..symptoms.measure import Symptoms


@dataclass(frozen=True)
class InvalidDraws(Fault):
    labels: list[str]


def find_invalid_draws(symptoms: Symptoms) -> InvalidDraws | None:
    """Check the free variables only, since a deterministic may legitimately be NaN."""
    labels: dict[str, str] = {}
    count = 0
    for name, values in symptoms.draws.values.items():
        # The sum is a quick test, which needs no array of the trace's size.
        if (
            name in symptoms.draws.free
            and not np.isfinite(values.sum())
            and (invalid := ~np.isfinite(values)).any()
        ):
            labels[name] = symptoms.draws.label(name, int(invalid.any(axis=(0, 1)).argmax()))
            count += int(invalid.sum())
    if not labels:
        return None
    details = {"count": count}
    return InvalidDraws("invalid_draws", "fail", tuple(labels), "exact", [*labels.values()], details=details)
