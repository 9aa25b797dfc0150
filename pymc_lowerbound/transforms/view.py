"""A model in new coordinates, which the checks probe there and describe in the user's names."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.model import Elements, GraphFacts
from ..interop.facts import read_graph_facts
from ..interop.layout import Layout
from ..interop.model import FlatModel
from ..interop.rewrite import rewrite_model
from .bijector import Bijector
from .vector import Vector


def build_transformed_model(flat: FlatModel, bijector: Bijector, typical: Array) -> Any:
    """Build a model whose helpers start at 0, the posterior's centre. Other variables start at `typical`."""
    slots = flat.layout.slots
    moved = {slot.name for slot in slots if bijector.moved[slot.span].any()}

    def forward(helpers: list[Any]) -> tuple[list[Any], Any]:
        y = Vector.from_pieces(zip(helpers, (slot.shape for slot in slots), strict=True))
        x, log_jacobian = bijector.forward(y)
        return [x[slot.shaped_index] for slot in slots], log_jacobian

    model = rewrite_model(flat, moved, forward)
    for name, batch in flat.constrain(typical[None]).items():
        if name not in moved:
            model.set_initval(model[name], batch[0])
    return model


class TransformedModel(FlatModel):
    """Its layout has each helper at the indices of the original variable, and under that variable's name."""

    def __init__(self, model: Any, original: FlatModel, bijector: Bijector) -> None:
        super().__init__(model, original.options, original.library)
        self.original, self.bijector = original, bijector
        pairs = list(zip(self.layout.slots, original.layout.slots, strict=True))
        self.helpers = [new.name for new, old in pairs if new.name != old.name]
        self.layout = Layout(tuple(replace(old, value_name=new.value_name) for new, old in pairs))

    def unconstrain(self, batches: Mapping[str, Array]) -> Array:
        return self.bijector.inverse(self.original.unconstrain(batches))

    def constrain(self, points: Array) -> dict[str, Array]:
        return self.original.constrain(self.bijector(points))

    def elements(self, points: Array, variables: Collection[str] | None = None) -> Elements:
        return self.original.elements(self.bijector(points), variables)


@read_graph_facts.register
def _(flat: TransformedModel) -> GraphFacts:
    facts = read_graph_facts(flat.original)
    bijector = flat.bijector

    def map_points(points: list[Array]) -> list[Array]:
        return [y for y in bijector.inverse(np.array(points)) if np.isfinite(y).all()] if points else []

    return replace(
        facts,
        origin=flat.layout.flatten(flat.initial_point),
        centred=np.zeros(flat.layout.size, bool),
        rewrites={},
        deterministics=lambda points: facts.deterministics(bijector(points)),
        combinations=lambda points: [],
        log_likelihoods=lambda points: np.full(len(points), np.nan),
        prior_draws=lambda count, rng: map_points(facts.prior_draws(count, rng)),
        relabellings=lambda y: map_points(list(facts.relabellings(bijector(y[None])[0]))),
    )
