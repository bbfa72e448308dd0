"""Fourier transforms, as products with constant matrices, and their filter banks."""

import math

import numpy as np

from edgewright.formats.onnx.operators.indexing import positions, replaced
from edgewright.formats.onnx.registry import like, number, numpy_type, onnx_op
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.formula import Term
from edgewright.ir.graph import Array, Value, constant
from edgewright.ir.limits import check_tensor
from edgewright.ir.linear import matmul
from edgewright.ir.operator import require

_LONGEST_DIRECT = 512  # a longer transform is split in two, so that its matrices stay small


def _turns(rows: int, columns: int, length: int, sign: int) -> Array:
    check_tensor((rows, columns), np.dtype(np.complex128))
    angles = np.outer(np.arange(rows), np.arange(columns)) % length / length
    turns = np.exp(sign * 2j * np.pi * angles)
    return np.where(angles % 0.25 == 0, turns.round(), turns)


def _times(x: Value, matrix: Array) -> Value:
    """[..., N, 1 or 2] times a complex matrix [N, K], as one real product that gives [..., K, 2]."""
    rows = np.stack([matrix, 1j * matrix], 1)[:, : x.shape[-1]]
    real = np.stack([rows.real, rows.imag], -1).reshape(-1, 2 * matrix.shape[1])
    product = matmul(m.reshape(x, (-1, len(real))), like(x, real))
    return m.reshape(product, (*x.shape[:-2], matrix.shape[1], 2))


def _transform(x: Value, bins: int, sign: int) -> Value:
    """The first bins of the unscaled transform of [..., N, 1 or 2]."""
    *batch, length, parts = x.shape
    first = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if length <= _LONGEST_DIRECT or first == 1:
        return _times(x, _turns(length, bins, length, sign))
    # One step of Cooley and Tukey: down the columns, turn, then along the rows.
    second = length // first
    columns = _transform(m.move_axis(m.reshape(x, (*batch, first, second, parts)), -3, -2), first, sign)
    turns = _turns(second, first, length, sign)[..., None]
    swapped = m.sliced(columns, {-1: slice(None, None, -1)})
    turned = Term(columns) * turns.real + Term(swapped) * (turns.imag * [-1, 1])
    rows = _transform(m.move_axis(turned.value, -3, -2), second, sign)
    return m.sliced(m.reshape(m.move_axis(rows, -3, -2), (*batch, length, 2)), {-2: slice(bins)})


def _resized(x: Value, length: int) -> Value:
    """Cuts or pads the axis before the last."""
    pads = replaced([(0, 0)] * x.rank, x.rank - 2, (0, max(length - x.shape[-2], 0)))
    return m.pad(m.sliced(x, {-2: slice(length)}), pads)


@onnx_op("DFT")
def dft(
    x: Value,
    length: Value | None = None,
    axis: Value | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Value:
    along = number(axis, "axis") if isinstance(axis, Value) else axis
    if along is None:
        along = -2 if opset >= 20 else 1
    require(x.shape[-1] in (1, 2), f"the last axis of {list(x.shape)} is neither real nor complex")
    x = m.move_axis(x, along, -2)
    from_half = inverse and onesided
    size = number(length, "length") if length else 2 * (x.shape[-2] - 1) if from_half else x.shape[-2]
    if from_half:
        # Each bin between the first and the middle stands for its mirror image too.
        half = _resized(x, size // 2 + 1)
        x = e.mul(half, np.where(2 * np.arange(size // 2 + 1) % size, 2, 1)[:, None])
    bins = size // 2 + 1 if onesided and not inverse else size
    result = _transform(_resized(x, size), bins, 1 if inverse else -1)
    result = m.sliced(result, {-1: slice(1)}) if from_half else result
    return m.move_axis(e.div(result, size) if inverse else result, -2, along)


@onnx_op("STFT")
def stft(
    signal: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    signal = m.reshape(signal, (*signal.shape[:2], -1))
    size = number(length, "frame length") if length else window.size if window else signal.shape[1]
    hop = number(step, "frame step")
    starts = e.mul(positions((signal.shape[1] - size) // hop + 1, 1), hop)
    frames = m.gather(signal, e.add(starts, positions(size)), 1)
    frames = e.mul(frames, m.reshape(window, (size, 1))) if window else frames
    return _transform(frames, size // 2 + 1 if onesided else size, -1)


@onnx_op("MelWeightMatrix")
def mel_weights(*inputs: Value, output_datatype: int = 1) -> Value:
    bands, length, rate, low, high = (number(value, "every input") for value in inputs)
    check_tensor((length // 2 + 1, bands), np.dtype(np.float64))
    low, high = (2595 * math.log10(1 + hertz / 700) for hertz in (low, high))
    mels = low + np.arange(bands + 2) * (high - low) / (bands + 2)
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    bins, start, peak, end = np.arange(length // 2 + 1)[:, None], edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (bins - start) / np.maximum(peak - start, 1), (end - bins) / np.maximum(end - peak, 1)
    weights = np.where(bins == peak, 1, np.maximum(np.minimum(rising, falling), 0))
    return constant(weights, numpy_type(output_datatype))
