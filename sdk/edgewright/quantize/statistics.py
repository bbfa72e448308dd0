"""What calibration keeps of the samples. Its size depends on the model alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgewright.ir import Array, Value
from edgewright.quantize.layers import Layer, is_real

BINS_BY_CHANNEL, BINS = 64, 2048
MOST_CHANNELS = 16384  # a tensor with more is seen as a whole
MOST_ROWS = 256  # of a product's input, from one sample
LOUD = 0.97  # among the samples' peaks: the largest of 32
RESTLESS, ROOM = 2.5, 2.0  # a loud peak over the median one, and the range that it then gets, over itself
WIDEST_BLOCK = 640  # inputs are correlated only within blocks, which bounds memory and time


class Spread:
    """A tensor's extremes, and then its histogram between them; by channel if it has an `axis`."""

    def __init__(self, value: Value, axis: int | None) -> None:
        channels = 1 if axis is None else value.shape[axis]
        self.axis = axis
        # The lows and highs of the even and of the odd samples. A range always holds zero.
        self.halves = np.zeros((2, 2, channels))
        self.counts = np.zeros((channels, BINS if channels < 8 else BINS_BY_CHANNEL))
        self.peaks: list[float] = []  # each sample's largest size
        self.total = 0  # of one channel; `counts` leaves out exact zeros, which quantize without error

    @property
    def ends(self) -> Array:
        return np.stack([self.low, self.high])

    @property
    def low(self) -> Array:
        return self.halves[:, 0].min(0)

    @property
    def high(self) -> Array:
        return self.halves[:, 1].max(0)

    def _rows(self, array: Array) -> Array:
        return (array if self.axis is None else np.moveaxis(array, self.axis, 0)).reshape(
            len(self.counts), -1
        )

    def widen(self, array: Array) -> None:
        rows = self._rows(array)
        half, lows, highs = self.halves[len(self.peaks) % 2], rows.min(1), rows.max(1)
        half[:] = np.minimum(half[0], lows), np.maximum(half[1], highs)
        self.peaks.append(float(max(-lows.min(), highs.max())))

    def count(self, array: Array) -> None:
        if not self.finite:
            return
        rows, (channels, bins) = self._rows(array), self.counts.shape
        gain = (bins - 0.01) / np.maximum(self.high - self.low, 1e-30)
        starts = np.arange(channels) * bins
        index = (
            rows * gain.astype(np.float32)[:, None] - (self.low * gain).astype(np.float32)[:, None]
        ).astype(np.intp)
        index = np.clip(index, 0, bins - 1, out=index) + starts[:, None]
        counted = np.bincount(index.ravel(), minlength=self.counts.size)
        zeros = np.clip((-self.low * gain).astype(np.float32).astype(np.intp), 0, bins - 1) + starts
        counted[zeros] -= rows.shape[1] - np.count_nonzero(rows, axis=1)
        self.counts += counted.reshape(channels, bins)
        self.total += rows.shape[1]

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.high - self.low).all())

    @property
    def room(self) -> float | None:
        """If loud samples reach far beyond the usual one, unseen ones reach further: what to widen it by."""
        loud = float(np.quantile(self.peaks, LOUD, method="higher"))
        return max(1, ROOM * loud / max(self.peaks)) if loud > RESTLESS * np.median(self.peaks) else None

    @cached_property
    def centres(self) -> Array:
        bins = self.counts.shape[1]
        return self.low[:, None] + (self.high - self.low)[:, None] * (np.arange(bins) + 0.5) / bins

    @cached_property
    def shares(self) -> Array:
        return np.maximum(self.counts, 0) / self.total


class Moments:
    """The mean of the rows that a product multiplies, and their second moments in diagonal blocks."""

    def __init__(self, layer: Layer) -> None:
        groups, outputs, columns = layer.matrix().shape
        blocks = math.ceil(columns / min(WIDEST_BLOCK, max(64, 16 * outputs)))
        width = columns if blocks == 1 else 32 * math.ceil(columns / blocks / 32)
        self.layer, self.rows = layer, 0
        self.sums = np.zeros((groups, columns))
        self.products = np.zeros((groups * blocks, width, width), np.float32)
        self._random = np.random.default_rng(0)
        self._waiting: list[Array] = []

    def add(self, x: Array) -> None:
        rows = self._patches(x)
        self._waiting.append(rows.reshape(len(rows), *self.sums.shape))
        if sum(map(len, self._waiting)) >= MOST_ROWS:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        rows, self._waiting = np.concatenate(self._waiting), []
        self.rows += len(rows)
        self.sums += rows.sum(0)
        blocks = np.ascontiguousarray(self.in_blocks(rows.swapaxes(0, 1)))
        self.products += blocks.swapaxes(1, 2) @ blocks

    def in_blocks(self, matrix: Array, fill: float = 0) -> Array:
        """[group, row, column] as [block, row, column of the block]."""
        (groups, rows, columns), (blocks, width, _) = matrix.shape, self.products.shape
        padded = np.pad(
            matrix, ((0, 0), (0, 0), (0, blocks // groups * width - columns)), constant_values=fill
        )
        return padded.reshape(groups, rows, -1, width).swapaxes(1, 2).reshape(blocks, rows, width)

    def from_blocks(self, blocks: Array) -> Array:
        (groups, columns), (_, rows, width) = self.sums.shape, blocks.shape
        return blocks.reshape(groups, -1, rows, width).swapaxes(1, 2).reshape(groups, rows, -1)[..., :columns]

    @property
    def mean(self) -> Array:
        return self.sums / self.rows

    @property
    def squares(self) -> Array:
        """The mean square of each column, as [group, column]."""
        return self.from_blocks(np.diagonal(self.products, axis1=1, axis2=2)[:, None])[:, 0] / self.rows

    def _patches(self, x: Array) -> Array:
        node = self.layer.node
        places = x.ndim - 1
        if node.op == "conv":
            window = node.attrs["window"]
            x = np.moveaxis(x, self.layer.channel_axis, -1)
            if window.padded:
                x = np.pad(x, ((0, 0), *window.pads, (0, 0)))
            x = sliding_window_view(x, window.spans, tuple(range(1, places)))
            steps = (1, *window.strides, 1, *window.dilations)
            x = x[tuple(slice(None, None, step) for step in steps)]
        count = math.prod(x.shape[:places])
        chosen = (
            self._random.choice(count, MOST_ROWS, replace=False) if count > MOST_ROWS else np.arange(count)
        )
        return x[np.unravel_index(chosen, x.shape[:places])]


@dataclass(frozen=True)
class Statistics:
    spreads: dict[Value, Spread]
    moments: dict[Layer, Moments]


def watched(layers: Sequence[Layer], everything: bool) -> dict[Value, int | None]:
    """The values that may be quantized, each with its channel axis if the products that read it agree."""
    axes: dict[Value, int | None] = {}
    for layer in layers:
        if layer.is_product:
            x = layer.node.inputs[0]
            axis = layer.channel_axis
            axes[x] = axis if axes.get(x, axis) == axis and x.shape[axis] <= MOST_CHANNELS else None
    for layer in layers if everything else ():
        for value in (*layer.node.inputs, *(layer.clip or layer.node).outputs):
            if value.data is None and is_real(value):
                axes.setdefault(value, None)
    return axes


def calibrate(
    layers: Sequence[Layer],
    axes: Mapping[Value, int | None],
    trace: Callable[[], Iterable[tuple[Value, Array]]],
) -> Statistics:
    """`trace` runs the float model on the calibration samples, and yields its values as they appear."""
    spreads = {value: Spread(value, axis) for value, axis in axes.items()}
    moments = {layer: Moments(layer) for layer in layers if layer.is_product}
    readers: dict[Value, list[Moments]] = {}
    for layer, each in moments.items():
        readers.setdefault(layer.node.inputs[0], []).append(each)
    with np.errstate(all="ignore"):
        for value, array in trace():
            if value in spreads:
                spreads[value].widen(array)
            for each in readers.get(value, ()):
                each.add(array)
        for each in moments.values():
            each.flush()
        for value, array in trace():
            if value in spreads:
                spreads[value].count(array)
    return Statistics(spreads, moments)
