"""The Hessian from differences of the gradient, at a cost set by its structure and not its size.

Most large posteriors have an arrowhead Hessian: many *banded* coordinates, which interact only with
their neighbours in some order, and a few *dense* ones, which interact with everything. A few gradients
then give the whole matrix. These are the compiled routines, and `curvature.py` has their Python interface.
"""

import numpy as np

from ..core.arrays import Array, Index
from ..core.compiled import add_scaled, are_finite, compile_helper, compile_routine, dot, fill
from ..core.evaluator import Evaluator, evaluate

MAX_WIDENING = 1e3
"""The factor by which one measurement may raise a scale, so that a flat coordinate's stays finite."""


SIGN_PATTERN_COUNT = 6

type Sparsity = tuple[Index, Array]
"""An order as in `Factor`, and rows of random signs.

There are `SIGN_PATTERN_COUNT` of those if only the diagonal of the banded block is estimated, or else none.
The Hessian is stored as a matrix of blocks: the band in LAPACK's lower form, and then the dense rows.
"""
_STEPS, _SHIFT, _CHANGE, _POINT, _SIZES = range(5)
SCRATCH_ROWS = _SIZES + SIGN_PATTERN_COUNT


@compile_routine
def multiply_shift(evaluator: Evaluator, state: Array, shift: Array, out: Array, x: Array) -> None:
    """Set `out` to H `shift` at the point and gradient in `state`, from the other side at an edge."""
    for sign in (1.0, -1.0):
        add_scaled(x, state[0], sign, shift)
        if evaluate(evaluator, x, out) > -np.inf and are_finite(out):
            for k in range(len(out)):
                out[k] = sign * (state[1, k] - out[k])
            return
    fill(out, 0.0)


@compile_helper
def _measure_blocks(
    evaluator: Evaluator, state: Array, scale: Array, sparsity: Sparsity, blocks: Array, scratch: Array
) -> None:
    order, signs = sparsity
    band_size = order[len(order) - 1]
    size, steps, shift, change = len(scale), scratch[_STEPS], scratch[_SHIFT], scratch[_CHANGE]
    dense_size = size - band_size
    band_count = len(blocks) - dense_size
    period, relative_step = 2 * band_count - 1, evaluator.epsilon**0.2
    # Floating point represents these steps exactly. A second loop keeps the compiler from cancelling x.
    for k in range(size):
        steps[k] = state[0, k] + max(relative_step * scale[k], 4 * evaluator.epsilon * abs(state[0, k]))
    add_scaled(steps, steps, -1.0, state[0])
    for probe in range(dense_size + (len(signs) or min(period, band_size))):
        pattern = probe - dense_size
        fill(shift, 0.0)
        if pattern < 0:
            shift[order[band_size + probe]] = steps[order[band_size + probe]]
        for k in range(0 if pattern < 0 else band_size):
            shift[order[k]] = steps[order[k]] * (signs[pattern, k] if len(signs) else k % period == pattern)
        multiply_shift(evaluator, state, shift, change, scratch[_POINT])
        if pattern < 0:
            row, index = blocks[band_count + probe], order[band_size + probe]
            for k in range(size):
                row[k] = change[k] / steps[index]
            for other in range(probe):
                mean = (row[order[band_size + other]] + blocks[band_count + other, index]) / 2
                row[order[band_size + other]] = blocks[band_count + other, index] = mean
        elif len(signs):
            for k in range(band_size):
                scratch[_SIZES + pattern, k] = change[order[k]] / shift[order[k]]
        else:
            for k in range(pattern, band_size, period):
                for offset in range(min(band_count, band_size - k)):
                    blocks[offset, k] = change[order[k + offset]] / steps[order[k]]
    for k in range(band_size if len(signs) else 0):
        blocks[0, k] = _combine_terms(scratch[_SIZES:], k)


@compile_helper
def _combine_terms(terms: Array, column: int) -> float:
    """Return the larger of Hutchinson's estimate and the median size of its terms, which is positive."""
    total, count = 0.0, len(terms)
    for row in range(count):
        total += terms[row, column]
        size, position = abs(terms[row, column]), row
        while position and terms[position - 1, column] > size:
            terms[position, column] = terms[position - 1, column]
            position -= 1
        terms[position, column] = size
    return max(total / count, (terms[(count - 1) // 2, column] + terms[count // 2, column]) / 2)


@compile_routine
def compute_conditional_scale(out: Array, blocks: Array, sparsity: Sparsity, previous: Array) -> None:
    """Set `out` to each coordinate's sd given the others, but at most `MAX_WIDENING` × `previous`."""
    order = sparsity[0]
    band_size = order[len(order) - 1]
    for k in range(len(out)):
        diagonal = blocks[0, k] if k < band_size else blocks[len(blocks) - len(out) + k, order[k]]
        out[order[k]] = min(1 / np.sqrt(abs(diagonal) + 1e-300), MAX_WIDENING * previous[order[k]])


@compile_routine
def measure_blocks(
    evaluator: Evaluator,
    state: Array,
    scale: Array,
    sparsity: Sparsity,
    blocks: Array,
    scratch: Array,
    max_attempts: int,
) -> None:
    """Fill `blocks`, which starts as zeros. `scale` is a guess at each coordinate's conditional sd.

    While the result shows that to be far too large, it is lowered in place for another attempt.
    """
    max_ratio, revealed = 0.1 * evaluator.epsilon**-0.2, scratch[_CHANGE]
    for _ in range(max_attempts):
        _measure_blocks(evaluator, state, scale, sparsity, blocks, scratch)
        compute_conditional_scale(revealed, blocks, sparsity, scale)
        is_fine = True
        for k in range(len(scale)):
            is_fine &= scale[k] < max_ratio * revealed[k]
            scale[k] = min(scale[k], revealed[k])
        if is_fine:
            return


@compile_routine
def detect_rounding_noise(evaluator: Evaluator, state: Array, logp: float, scale: Array, x: Array) -> bool:
    """Return True if a tiny step contradicts the gradient, as cancellation does deep in a funnel."""
    length = 1e-3 / np.sqrt(len(scale))
    add_scaled(x, state[0], length, scale)
    error = abs(evaluate(evaluator, x, x[:0]) - logp - length * dot(state[1], scale))
    return max(0.01, 30 * evaluator.epsilon * abs(logp)) < error < np.inf
