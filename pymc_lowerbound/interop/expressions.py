"""Values inside a model's graph at flat points: deterministics, sums, products and the likelihood."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from pymc.logprob.utils import ParameterValueError
from pytensor.graph.traversal import ancestors, toposort

from ..core.arrays import Array
from ..core.explanation import Combination, Rewrite, Term
from ..core.model import Elements
from .graphs import INTERPRETED, call_batched, compile_batched, find_parents, to_tensor
from .library_advice import build_library_form
from .model import FlatModel
from .rewrites import HSGP_SUFFIX, build_centred_form, build_zero_sum_form, is_standard_normal
from .source import format_expression, get_operation, strip_indexing, strip_parentheses, strip_views
from .structure import is_opaque

_MAX_FLOATS = 2_000_000
MAX_DETERMINISTIC_ELEMENTS = 2000
_MAX_COLUMNS, _MAX_COMBINATIONS = 200, 40
_KINDS = {"add": "sum", "sub": "sum", "mul": "product", "truediv": "product"}


def _is_cheap(model: Any, expression: Any) -> bool:
    """Return True unless `expression` is random, or needs a loop or the user's own code."""
    inner = [
        v for v in ancestors([expression], blockers=model.free_RVs) if v.owner and v not in model.free_RVs
    ]
    return not any(
        is_opaque(v.owner.op)
        or "Scan" in get_operation(v)
        or "Random" in str(v.type)
        or hasattr(v.owner.op, "ndim_supp")
        for v in inner
    )


def _generate_values(
    flat: FlatModel, key: str, expressions: list[Any], points: Array
) -> Iterator[list[Array]]:
    """Yield the `expressions` at successive batches of `points`, which are small enough for any data."""
    function = flat.get_cached(key, lambda: compile_batched(expressions, flat.model.free_RVs))
    batch_count = min(len(points), 1 + len(points) * flat.signature.data_size // _MAX_FLOATS)
    for batch in np.array_split(points, batch_count):
        yield call_batched(function, list(flat.constrain(batch).values()))


def evaluate_deterministics(flat: FlatModel, points: Array) -> Elements:
    """Return the cheap deterministics, the smallest first, up to `MAX_DETERMINISTIC_ELEMENTS`."""
    model = flat.model
    variables = [v for v in model.deterministics if find_parents(model, [v]) and _is_cheap(model, v)]
    if not variables:
        return Elements([], [], points[:, :0])
    (first,) = _generate_values(flat, "deterministics", variables, points[:1])
    order = np.argsort([values.size for values in first], kind="stable")
    kept = sorted(order[np.cumsum([first[k].size for k in order]) <= MAX_DETERMINISTIC_ELEMENTS])
    labels = [label for k in kept for label in flat.format_labels(variables[k].name, first[k].shape[1:])]
    if not labels:
        return Elements([], [], points[:, :0])
    batches = _generate_values(flat, f"deterministics {kept}", [variables[k] for k in kept], points)
    rows = [
        np.hstack([values.reshape(len(values), -1) for values in batch], dtype=float) for batch in batches
    ]
    return Elements(labels, [""] * len(labels), np.concatenate(rows))


def _collect_operands(model: Any, expression: Any, kind: str, inner: set[Any]) -> list[Any]:
    """Return the leaves of the tree of `kind` under `expression`, and add its other nodes to `inner`."""
    operands = []
    for operand in expression.owner.inputs:
        nested = operand.owner.inputs[0] if operand in model.deterministics else operand
        if _KINDS.get(get_operation(nested)) == kind:
            inner.add(nested)
            operands += _collect_operands(model, nested, kind, inner)
        else:
            operands.append(operand)
    return operands


def _find_rewrite(flat: FlatModel, term: Any) -> Rewrite:
    """Return a form of the summand `term` that leaves the constant to the other terms."""
    model, term = flat.model, strip_views(flat.model, term)
    term = term.owner.inputs[0] if term in model.deterministics else term
    term = strip_indexing(model, term)
    if term in model.free_RVs:
        return build_zero_sum_form(model, term, flat.layout.slots[model.free_RVs.index(term)].shape)
    operands = [strip_views(model, operand) for operand in (term.owner.inputs if term.owner else ())]
    data = [operand for operand in operands if not find_parents(model, [operand]) and operand.ndim]
    free = [operand for operand in operands if find_parents(model, [operand])]
    if get_operation(term) not in ("mul", "Dot") or len(data) != 1 or len(free) != 1:
        return Rewrite("")
    values, name = to_tensor(data[0]).eval(mode=INTERPRETED), format_expression(model, data[0], "x")
    slope = format_expression(model, free[0], "slope")
    if get_operation(term) == "mul":
        return (
            Rewrite(f"{slope} * ({name} - {name}.mean())", "for that term") if np.ptp(values) else Rewrite("")
        )
    # Columns that sum to a constant, as those of splines and of dummies do, duplicate an intercept.
    if free[0] in model.free_RVs and np.ptp(values.sum(axis=-1)) < 1e-8 * np.abs(values).max():
        return _find_rewrite(flat, free[0])
    return Rewrite(f"({name} - {name}.mean(axis=0)) @ {slope}", "for that term")


def _find_trees(model: Any) -> list[tuple[str, Any, list[Any]]]:
    """Return the kind, the root and the variable operands of each sum and product of several such."""
    outputs = [value for rv in model.basic_RVs for value in rv.owner.inputs] + model.potentials
    trees, inner = list[tuple[str, Any, list[Any]]](), set[Any]()
    for node in reversed(list(toposort(outputs, blockers=model.basic_RVs))):
        root = node.outputs[0]
        if (kind := _KINDS.get(get_operation(root))) and root not in inner:
            operands = [v for v in _collect_operands(model, root, kind, inner) if find_parents(model, [v])]
            if len(operands) > 1 and len(trees) < _MAX_COMBINATIONS and _is_cheap(model, root):
                trees.append((kind, root, operands))
    return trees


def evaluate_combinations(flat: FlatModel, points: Array) -> list[Combination]:
    """Return the sums and products in the model, each at `points` and at some of its elements."""
    model, trees = flat.model, _find_trees(flat.model)
    expressions = [
        expression
        for _, root, operands in trees
        for expression in (root, *(operand + 0 * root for operand in operands))
    ]

    def select_columns(values: Array) -> Array:
        rows = values.reshape(len(values), -1)
        return rows[:, :: 1 + rows.shape[1] // _MAX_COLUMNS].astype(float)

    batches = _generate_values(flat, "combinations", expressions, points) if trees else ()
    columns = map(np.concatenate, zip(*(list(map(select_columns, batch)) for batch in batches), strict=True))

    def build_term(kind: str, operand: Any) -> Term:
        text = strip_parentheses(format_expression(model, operand, ""))
        rewrite = _find_rewrite(flat, operand) if kind == "sum" and not flat.library else Rewrite("")
        return Term(tuple(find_parents(model, [operand])), text, rewrite, next(columns))

    return [
        Combination(kind, next(columns), [build_term(kind, operand) for operand in operands])
        for kind, _, operands in trees
    ]


def find_centred_form(flat: FlatModel, scale: str, child: str) -> Rewrite:
    """Return the centred form of `child`, if that is standard normal and `scale` multiplies it."""
    model, rv = flat.model, flat.model[child]
    if flat.library:
        return build_library_form(flat.library, rv, centred=True)
    is_scaled = child.endswith(HSGP_SUFFIX) or any(
        get_operation(root) == "mul"
        and {model[scale], rv} <= {strip_indexing(model, v) for v in root.owner.inputs}
        for root in ancestors(model.basic_RVs + model.potentials)
    )
    if not (is_scaled and is_standard_normal(model, rv)):
        return Rewrite("")
    return build_centred_form(model, rv, scale, flat.layout.slots[model.free_RVs.index(rv)].shape)


def compute_log_likelihoods(flat: FlatModel, points: Array) -> Array:
    """Return the log density of the observations and potentials, or NaN if that isn't cheap to interpret."""
    model = flat.model
    factors = model.observed_RVs + model.potentials
    inputs = [
        value for rv in model.observed_RVs for value in rv.owner.inputs if "Random" not in str(value.type)
    ]
    if not factors or not all(_is_cheap(model, value) for value in inputs + model.potentials):
        return np.full(len(points), np.nan)

    def compile_likelihood() -> Any:
        options = {"inputs": model.value_vars, "on_unused_input": "ignore", "mode": INTERPRETED}
        return model.compile_fn(model.logp(factors), **options)

    function, values = flat.get_cached("likelihood", compile_likelihood), np.full(len(points), -np.inf)
    for k, x in enumerate(points):
        with suppress(ParameterValueError):
            values[k] = function(flat.layout.unflatten(x))
    return values
