"""Collects the `GraphFacts` of a model."""

from functools import partial, singledispatch

from ..core.model import GraphFacts
from . import expressions, structure
from .graphs import find_parents
from .layout import LINEAR_TRANSFORMS
from .model import FlatModel
from .points import draw_prior_points, generate_relabellings


@singledispatch
def read_graph_facts(flat: FlatModel) -> GraphFacts:
    layout, model = flat.layout, flat.model
    improper = structure.find_improper_variables(model)
    rewrites, centred = flat.get_cached(
        ("hierarchy", flat.key, flat.library), lambda: structure.find_hierarchy(flat)
    )
    return GraphFacts(
        origin=layout.flatten(flat.initial_point),
        may_be_improper=layout.get_mask(
            improper + structure.find_custom_variables(model) + find_parents(model, model.potentials)
        ),
        transformed=layout.get_mask(
            s.name for s in layout.slots if s.transform not in (None, "circular", *LINEAR_TRANSFORMS)
        ),
        logarithmic=layout.get_mask(
            s.name for s in layout.slots if s.elementwise and s.transform not in (None, "circular")
        ),
        periodic=layout.get_mask(slot.name for slot in layout.slots if slot.transform == "circular"),
        scales_others=layout.get_mask(rewrites),
        centred=layout.get_mask(centred),
        prior_draws=partial(draw_prior_points, flat),
        rewrites=rewrites,
        custom_gradients=flat.get_cached("custom gradients", lambda: structure.find_custom_gradients(model)),
        relabellings=partial(generate_relabellings, flat),
        deterministics=partial(expressions.evaluate_deterministics, flat),
        combinations=partial(expressions.evaluate_combinations, flat),
        log_likelihoods=partial(expressions.compute_log_likelihoods, flat),
        centred_form=partial(expressions.find_centred_form, flat),
        collapsing_scales=structure.find_collapsing_scales(model),
        black_box=flat.get_cached("black box", lambda: structure.has_black_box(model)),
    )
