"""A snapshot of what a model computes, which shows whether a compiled function is still valid.

PyMC builds the log density anew for each run. That may call user code, such as a `CustomDist`'s `logp`, which
reads values that may have changed. For such a model the snapshot includes the rebuilt graph.
"""

import hashlib
import operator
import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot

_COMPILER_FLAGS = ("floatX", "cast_policy", "mode", "linker", "optimizer", "numba__fastmath", "gcc__cxxflags")
"""Those of `pytensor.config` that can change while the process runs."""
_CALL_SECONDS, _ELEMENT_SECONDS, _PRODUCT_SECONDS = 2e-6, 1e-8, 1e-9
_HIDDEN_COST_SECONDS, _USER_OP_SECONDS = 2.5e-5, 1e-3
"""A loop or a matrix factorization may cost far more than its data suggest, and user code anything."""


@dataclass(frozen=True, eq=False)
class ModelSignature:
    digest: bytes
    """Of the graphs' structure and of their constants' contents, which may be modified in place."""
    ops: list[Any]
    references: list[Any]
    """The graphs' inputs and the model's parts, which a compiled function refers to by identity."""
    compiler_flags: list[Any]
    data_size: int
    """The number of elements in the graph's constants and shared variables."""
    matrix_size: int
    """The number of those that enter a matrix product, which is far cheaper than an elementwise term."""

    @property
    def has_user_ops(self) -> bool:
        return any(map(_is_user_defined, self.ops))

    def estimate_seconds(self, size: int) -> float:
        """Return the nominal time of a gradient in `size` coordinates, from the size of the data."""
        if self.has_user_ops:
            return _USER_OP_SECONDS
        seconds = _CALL_SECONDS + _ELEMENT_SECONDS * (
            size + self.data_size - self.matrix_size + len(self.ops)
        )
        seconds += _PRODUCT_SECONDS * self.matrix_size
        return max(seconds, _HIDDEN_COST_SECONDS * any(map(_has_hidden_cost, self.ops)))

    def compiles_identically(self, other: ModelSignature) -> bool:
        """Return True only if a function compiled under `self` is the one that `other` would compile."""
        return (
            self.digest == other.digest
            and not self.has_user_ops
            and self.ops == other.ops
            and len(self.references) == len(other.references)
            and all(map(operator.is_, self.references, other.references, strict=True))
            and self.compiler_flags == other.compiler_flags
        )


def _has_hidden_cost(op: Any) -> bool:
    """A distribution with a matrix parameter factors it in its log density."""
    if isinstance(op, Blockwise):
        return not isinstance(op.core_op, Dot)
    return isinstance(op, Scan) or 2 in (getattr(op, "ndims_params", None) or ())


def _is_user_defined(op: Any) -> bool:
    """Return True if `op` runs user code at compile time, or has state that its equality may ignore."""
    op = getattr(op, "core_op", op)
    kind = type(getattr(op, "scalar_op", op))
    # PyMC creates the class of a CustomDist at run time, in the module `abc`.
    is_builtin = kind.__module__.startswith(("pytensor.", "pymc.")) or kind.__module__ == "abc"
    return not is_builtin or kind.__name__ in ("FromFunctionOp", "JAXOp")


def _hash_graph(outputs: list[Any], hasher: Any, ops: list[Any], inputs: list[Any]) -> None:
    """Add the graph of `outputs` to `hasher`, and append its operations and inputs to `ops` and `inputs`."""
    numbers: dict[Any, int] = {}

    def add_variable(variable: Any) -> None:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            hasher.update(str(variable.type).encode())
            if not isinstance(variable, Constant):
                inputs.append(variable)
            elif isinstance(data := variable.data, np.ndarray):
                hasher.update(np.ascontiguousarray(data))
            else:
                hasher.update(pickle.dumps(data))
        hasher.update(b"%d," % numbers[variable])

    for node in toposort(outputs):
        ops.append(node.op)
        hasher.update(str(node.op).encode())
        for variable in node.inputs:
            add_variable(variable)
        for variable in node.outputs:
            numbers[variable] = len(numbers)
        if inner_outputs := getattr(getattr(node.op, "core_op", node.op), "inner_outputs", None):
            _hash_graph(list(inner_outputs), hasher, ops, [])
    for variable in outputs:
        add_variable(variable)


def _may_call_user_code(part: Any) -> bool:
    """Return True if building a log density from `part`, an Op or a transform, may run the user's code."""
    part = getattr(part, "core_op", part)
    kinds = [getattr(part, "scalar_op", part).__class__, getattr(part, "args_fn", type(None))]
    is_builtin = all(
        getattr(kind, "__module__", "").startswith(("pytensor.", "pymc.", "builtins")) for kind in kinds
    )
    nested = getattr(part, "transform_list", ())
    return (
        not is_builtin
        or isinstance(part, CustomDistRV | CustomSymbolicDistRV)
        or any(map(_may_call_user_code, nested))
    )


def _count_elements(variables: Iterable[Any]) -> int:
    """Count the elements of the constants and shared variables among `variables`."""
    return sum(
        getattr(leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True), "size", 0)
        for leaf in variables
        if isinstance(leaf, Constant | SharedVariable)
    )


def compute_signature(model: Any) -> ModelSignature:
    hasher, ops, inputs = hashlib.sha1(usedforsecurity=False), list[Any](), list[Any]()
    named = [*model.basic_RVs, *model.deterministics]
    hasher.update(repr([variable.name for variable in named]).encode())
    _hash_graph(outputs := [*named, *model.potentials, *model.rvs_to_values.values()], hasher, ops, inputs)
    products = [node for node in toposort(outputs) if isinstance(getattr(node.op, "core_op", node.op), Dot)]
    matrices = {factor for node in products for factor in node.inputs}
    if any(map(_may_call_user_code, [*ops, *model.rvs_to_transforms.values()])):
        _hash_graph([model.logp()], hasher, ops, inputs)
    parts = [*named, *model.rvs_to_transforms.values(), *model.rvs_to_initial_values.values()]
    flags = [model.check_bounds, *(getattr(pytensor.config, name) for name in _COMPILER_FLAGS)]
    return ModelSignature(
        hasher.digest(),
        ops,
        inputs + parts,
        flags,
        _count_elements(graph_inputs(outputs)),
        _count_elements(matrices),
    )
