"""Parts of a model's graph as source code, in the user's names."""

from typing import Any

import numpy as np

_TRANSPARENT = (
    "DimShuffle",
    "TensorFromXTensor",
    "XTensorFromTensor",
    "ViewOp",
    "SpecifyShape",
    "Alloc",
    "cast",
    "second",
)
_OPERATORS = {"add": " + ", "sub": " - ", "mul": " * ", "truediv": " / ", "pow": " ** "}
_FUNCTIONS = ("exp", "log", "sqrt", "sigmoid", "tanh", "softplus", "abs", "sin", "cos")
_MAX_LENGTH = 48


def get_operation(expression: Any) -> str:
    """Return the name of the elementwise operation that computes `expression`, or else its Op's class."""
    if expression.owner is None:
        return ""
    op = getattr(expression.owner.op, "core_op", expression.owner.op)
    return type(op.scalar_op).__name__.lower() if "Elemwise" in type(op).__name__ else type(op).__name__


def strip_views(model: Any, expression: Any) -> Any:
    """Return `expression` without broadcasts and casts, stopping at any variable that the user named."""
    while expression.name not in model.named_vars and (name := get_operation(expression)) in _TRANSPARENT:
        expression = expression.owner.inputs[name == "second"]
    return expression


def _is_indexing(expression: Any) -> bool:
    return "Subtensor" in (operation := get_operation(expression)) and "Inc" not in operation


def strip_indexing(model: Any, expression: Any) -> Any:
    """Return `expression` without its views, and without one selection of elements."""
    expression = strip_views(model, expression)
    return strip_views(model, expression.owner.inputs[0]) if _is_indexing(expression) else expression


def _format_node(model: Any, expression: Any, depth: int) -> str:
    """Raise `NotImplementedError` at an operation that has no short form. An unnamed array is `x`."""
    expression = strip_views(model, expression)
    if expression.name in model.named_vars:
        return expression.name
    if expression.owner is None:
        values = np.unique(
            data if isinstance(data := getattr(expression, "data", None), np.ndarray | np.number) else []
        )
        return f"{values[0]:.15g}" if len(values) == 1 else "x"
    operation, inputs = get_operation(expression), expression.owner.inputs
    if depth > 4:
        raise NotImplementedError
    if _is_indexing(expression):
        return f"{_format_node(model, inputs[0], depth + 1)}[index]"
    if operation in _FUNCTIONS:
        argument = _format_node(model, inputs[0], depth + 1)
        return f"pt.{operation}({strip_parentheses(argument)})"
    if symbol := " @ " if operation == "Dot" else _OPERATORS.get(operation):
        texts = [_format_node(model, operand, depth + 1) for operand in inputs]
        texts = [text for text in texts if operation != "mul" or text != "1"] or ["1"]
        return f"({symbol.join(texts)})" if len(texts) > 1 else texts[0]
    raise NotImplementedError


def strip_parentheses(text: str) -> str:
    """Remove the outer parentheses that `format_expression` gives a compound expression."""
    return text[1:-1] if text.startswith("(") and text.endswith(")") else text


def format_expression(model: Any, expression: Any, fallback: str) -> str:
    """Format `expression`, or return `fallback` if that would be long. A compound one has parentheses."""
    try:
        text = _format_node(model, expression, 0)
    except NotImplementedError:
        return fallback
    return text if len(text) <= _MAX_LENGTH else fallback
