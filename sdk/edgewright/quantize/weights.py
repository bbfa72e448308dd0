"""Rounds a layer's weights: to the nearest step, or so that the errors cancel on its inputs (GPTQ)."""

from dataclasses import dataclass

import numpy as np

from edgewright.ir import Array, Quant, Value, constant
from edgewright.quantize.layers import GROUP, Layer
from edgewright.quantize.statistics import Moments

BATCH = 32  # columns between two updates of all the later ones


@dataclass(frozen=True)
class Grid:
    """The values that a matrix of [group, output, input] may take: whole steps from `low` to `high`."""

    scale: Array  # [group, output, 1], or with a column for each group of inputs
    low: int
    high: int
    bits: int

    def steps(self, matrix: Array) -> Array:
        groups = self.scale.shape[2]
        return self.scale if groups == 1 else self.scale.repeat(matrix.shape[2] // groups, 2)

    def value(self, layer: Layer, stored: Array) -> Value:
        quant = Quant.of(layer.unmatrix(self.scale), 0, np.int8, self.bits)
        return constant(np.ascontiguousarray(layer.unmatrix(stored)), quant=quant)


def int8_grid(matrix: Array, least: Array | float = 0) -> Grid:
    """`least` is the smallest step that each output may have."""
    scale = np.maximum(np.abs(matrix).max(2, keepdims=True) / 127, np.maximum(least, 1e-20))
    return Grid(scale.astype(np.float32), -127, 127, 8)


def int4_grid(matrix: Array) -> Grid:
    """Each group gets the step with the least squared error, which may clip its largest weight."""
    groups = matrix.reshape(*matrix.shape[:2], -1, GROUP)
    widest = np.maximum(np.maximum(groups.max(3) / 7, groups.min(3) / -8), 1e-20)[..., None]
    steps = np.stack([widest * np.float32(share) for share in (1, 0.95, 0.9, 0.85)])
    errors = [
        np.square(np.clip(np.rint(groups / s), -8, 7) * s - groups).sum(3, keepdims=True) for s in steps
    ]
    scale = np.take_along_axis(steps, np.argmin(errors, 0)[None], 0)[0, ..., 0]
    return Grid(scale, -8, 7, 4)


def nearest(matrix: Array, grid: Grid) -> Array:
    return np.clip(np.rint(matrix / grid.steps(matrix)), grid.low, grid.high).astype(np.int8)


def compensated(matrix: Array, grid: Grid, moments: Moments, factors: Array | None, centred: bool) -> Array:
    """Rounds column by column, and moves each error onto the later columns whose inputs go with this one's.

    `factors`, by column, are what the inputs were divided by since their moments were taken. `centred`
    leaves the error in the outputs' mean alone, for the bias to take.
    """
    feedback = _feedback(moments, factors, centred)

    def columns(part: Array, fill: float = 0) -> Array:
        blocks = moments.in_blocks(np.broadcast_to(part, matrix.shape).astype(np.float32), fill)
        return np.ascontiguousarray(blocks.swapaxes(1, 2))  # [block, column, output]

    exact, scale = columns(matrix), columns(grid.steps(matrix), 1)
    steps, errors = np.empty_like(exact), np.empty_like(exact)
    for start in range(0, exact.shape[1], BATCH):
        stop = min(start + BATCH, exact.shape[1])
        wanted = exact[:, start:stop] + feedback[:, start:stop, :start] @ errors[:, :start]
        for i in range(start, stop):
            column = wanted[:, i - start] + (feedback[:, i, None, start:i] @ errors[:, start:i])[:, 0]
            steps[:, i] = np.minimum(np.maximum(np.rint(column / scale[:, i]), grid.low), grid.high)
            errors[:, i] = exact[:, i] - steps[:, i] * scale[:, i]
    return moments.from_blocks(steps.swapaxes(1, 2)).astype(np.int8)


def _feedback(moments: Moments, factors: Array | None, centred: bool) -> Array:
    """F such that column i should aim at w[i] + sum of F[i, j] * (w[j] - rounded[j]) over j < i.

    With the moments factored as U D U' for a unit upper triangle U, that is U', and needs no inverse.
    """
    products = moments.products.astype(np.float64)
    if centred:
        mean = moments.in_blocks(moments.mean[:, None])
        products -= (1 - 1e-3) * moments.rows * mean * mean.swapaxes(1, 2)
    if factors is not None:
        divisors = moments.in_blocks(factors, 1)
        products /= divisors * divisors.swapaxes(1, 2)
    width = products.shape[1]
    diagonal = np.einsum("bii->bi", products)
    # Correlations seen in few rows are mostly chance, so they are trusted less.
    doubt = 0.01 + 0.25 * width / moments.rows
    diagonal += doubt * diagonal + 0.01 * diagonal.mean(1, keepdims=True) + 1e-30
    upper = np.linalg.cholesky(products[:, ::-1, ::-1])[:, ::-1, ::-1]
    unit = upper / np.einsum("bii->bi", upper)[:, None, :]
    return np.ascontiguousarray(unit.swapaxes(1, 2), np.float32)
