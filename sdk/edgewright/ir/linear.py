"""Matrix products, convolution and pooling.

With `channels_last`, images are [N, *space, C] and filters [O, *taps, C / groups]. Without it they are
[N, C, *space] and [O, C / groups, *taps]. Products of 8- and 16-bit integers are summed in int32.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from edgewright.ir.elementwise import broadcast, div
from edgewright.ir.graph import Array, DType, Node, Shape, Value, constant
from edgewright.ir.movement import Pads
from edgewright.ir.operator import Type, apply, composite, core, require
from edgewright.ir.reductions import REDUCTIONS, identity


@dataclass(frozen=True)
class Window:
    """How a filter slides over the spatial axes."""

    taps: Shape
    strides: Shape
    dilations: Shape
    pads: Pads

    @staticmethod
    def of(
        taps: Sequence[int],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[tuple[int, int]] = (),
    ) -> "Window":
        ones = [1] * len(taps)
        sizes = [tuple(map(int, part or ones)) for part in (taps, strides, dilations)]
        pairs = tuple((int(before), int(after)) for before, after in pads or [(0, 0)] * len(taps))
        require(
            all(len(part) == len(pairs) and min(part) > 0 for part in sizes) and min(map(min, pairs)) >= 0,
            f"bad window: taps {taps}, strides {strides}, dilations {dilations}, pads {pads}",
        )
        return Window(sizes[0], sizes[1], sizes[2], pairs)

    @property
    def spans(self) -> Shape:
        return tuple((taps - 1) * step + 1 for taps, step in zip(self.taps, self.dilations, strict=True))

    @property
    def padded(self) -> bool:
        return any(map(any, self.pads))

    @property
    def pads_within_taps(self) -> bool:
        """Whether no window lies wholly in the padding, which other runtimes' pools do not allow."""
        return all(max(pair) < taps for pair, taps in zip(self.pads, self.taps, strict=True))

    def positions(self, space: Shape) -> Shape:
        require(len(space) == len(self.taps), f"a {len(self.taps)}-D window on a {len(space)}-D image")
        axes = zip(space, self.pads, self.spans, self.strides, strict=True)
        sizes = tuple((size + sum(pads) - span) // stride + 1 for size, pads, span, stride in axes)
        require(min(sizes) > 0, f"a window of {list(self.spans)} does not fit an image of {list(space)}")
        return sizes

    def views(self, image: Array, fill: float) -> Iterator[Array]:
        """What each tap sees of a channels-last image."""
        sizes = self.positions(image.shape[1:-1])
        padded = np.pad(image, ((0, 0), *self.pads, (0, 0)), constant_values=fill)
        for tap in itertools.product(*map(range, self.taps)):
            axes = zip(tap, self.dilations, self.strides, sizes, strict=True)
            yield padded[:, *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes)]


def image_parts(shape: Shape, channels_last: bool) -> tuple[int, Shape, int]:
    """The batch, spatial sizes and channels of an image; or the outputs, taps and inputs of a filter."""
    require(len(shape) >= 3, f"shape {list(shape)} has no spatial axis")
    return (shape[0], shape[1:-1], shape[-1]) if channels_last else (shape[0], shape[2:], shape[1])


def image_shape(batch: int, space: Shape, channels: int, channels_last: bool) -> Shape:
    return (batch, *space, channels) if channels_last else (batch, channels, *space)


def _sum_type(a: Value, b: Value, *bias: Value) -> DType:
    narrow = all(value.dtype.kind in "iu" and value.dtype.itemsize < 4 for value in (a, b))
    require(narrow or a.dtype == b.dtype, f"cannot multiply {a.dtype} by {b.dtype}")
    dtype = np.dtype(np.int32) if narrow else a.dtype
    require(all(value.dtype == dtype for value in bias), f"the bias is not {dtype}")
    return dtype


def _widened(x: Array) -> Array:
    """float64 sums narrow integers exactly, and far faster than NumPy's integer loops."""
    return x.astype(np.float64) if x.dtype.kind == "f" or x.dtype.itemsize < 4 else x


def _biased(sums: Array, bias: Array) -> Array:
    return (sums.astype(np.int64).astype(bias.dtype) if bias.dtype == np.int32 else sums) + bias


def _matmul_type(a: Value, b: Value, *bias: Value) -> Type:
    fits = min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2]
    require(fits, f"cannot multiply matrices {list(a.shape)} and {list(b.shape)}")
    require(all(value.shape == b.shape[-1:] for value in bias), "the bias needs one element a column")
    return (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), _sum_type(a, b, *bias)


@core("matmul", _matmul_type)
def _matmul(a: Array, b: Array, bias: Array | None = None) -> Array:
    sums = _widened(a) @ _widened(b)
    return sums if bias is None else _biased(sums, bias)


def matmul(a: Value, b: Value, bias: Value | None = None) -> Value:
    """[..., M, K] times [..., K, N], plus a bias of [N]. The leading axes broadcast."""
    return apply("matmul", a, b, *([bias] if bias else []))


def _conv_type(x: Value, w: Value, bias: Value, window: Window, groups: int, channels_last: bool) -> Type:
    batch, space, channels = image_parts(x.shape, channels_last)
    outputs, taps, inputs = image_parts(w.shape, channels_last)
    require(
        groups > 0 and inputs * groups == channels and outputs % groups == 0 and taps == window.taps,
        f"a filter of {list(w.shape)} in {groups} groups does not fit an image of {list(x.shape)}",
    )
    require(bias.shape == (outputs,), f"a bias of {list(bias.shape)} for {outputs} channels")
    return image_shape(batch, window.positions(space), outputs, channels_last), _sum_type(x, w, bias)


@core("conv", _conv_type)
def _conv(x: Array, w: Array, bias: Array, window: Window, groups: int, channels_last: bool) -> Array:
    if not channels_last:
        result = _conv(np.moveaxis(x, 1, -1), np.moveaxis(w, 1, -1), bias, window, groups, True)
        return np.moveaxis(result, -1, 1)
    inputs = w.shape[-1]
    filters = _widened(w).reshape(groups, len(w) // groups, -1, inputs).transpose(2, 0, 3, 1)
    products = (
        view.reshape(-1, groups, 1) * tap[:, 0]
        if inputs == 1
        else (view.reshape(-1, groups, inputs).swapaxes(0, 1) @ np.ascontiguousarray(tap)).swapaxes(0, 1)
        for view, tap in zip(window.views(_widened(x), 0), filters, strict=True)
    )
    return _biased(reduce(np.add, products).reshape(len(x), *window.positions(x.shape[1:-1]), len(w)), bias)


def conv(
    x: Value, w: Value, bias: Value | None, window: Window, groups: int = 1, channels_last: bool = False
) -> Value:
    """The node always has a bias. Padding is a real zero."""
    bias = bias or constant(np.zeros(w.shape[0], np.float32 if x.quant or w.quant else _sum_type(x, w)))
    return apply("conv", x, w, bias, window=window, groups=groups, channels_last=channels_last)


def _pool_type(x: Value, kind: str, window: Window, channels_last: bool) -> Type:
    batch, space, channels = image_parts(x.shape, channels_last)
    return image_shape(batch, window.positions(space), channels, channels_last), x.dtype


@core("pool", _pool_type)
def _pool(x: Array, kind: str, window: Window, channels_last: bool) -> Array:
    if not channels_last:
        return np.moveaxis(_pool(np.moveaxis(x, 1, -1), kind, window, True), -1, 1)
    return reduce(REDUCTIONS[kind], window.views(x, identity(kind, x.dtype)))


def pool(x: Value, kind: str, window: Window, channels_last: bool = False) -> Value:
    """The "max" or the "sum" of each window. Padding takes no part."""
    return apply("pool", x, kind=kind, window=window, channels_last=channels_last)


@composite("average_pool")
def _average_pool(x: Value, window: Window, counted: Pads, channels_last: bool) -> Value:
    ones = np.pad(np.ones(image_parts(x.shape, channels_last)[1]), counted, constant_values=1)
    rest = tuple((a - c, b - d) for (a, b), (c, d) in zip(window.pads, counted, strict=True))
    counts = _pool(
        ones[None, ..., None], "sum", Window(window.taps, window.strides, window.dilations, rest), True
    )
    counts = counts if channels_last else np.moveaxis(counts, -1, 1)
    return div(pool(x, "sum", window, channels_last), counts if np.ptp(counts) else counts.max())


def average_pool(x: Value, window: Window, counted: Pads = (), channels_last: bool = False) -> Value:
    """`counted` is the part of the window's padding that the divisor includes: by default, none."""
    counted = counted or ((0, 0),) * len(window.taps)
    return apply("average_pool", x, window=window, counted=counted, channels_last=channels_last)


def macs(node: Node) -> int:
    """The multiply-adds of a node that is made of products; 0 for any other."""
    if "call" in node.attrs:  # a custom operator
        return node.attrs["call"].macs
    # A kernel that reads its inputs through strides keeps their shapes in `readings`.
    shapes = [each.shape for each in node.attrs.get("readings", node.inputs)]
    match node.op.removeprefix("strided_"):
        case "conv":
            return node.output.size * math.prod(shapes[1][1:])
        case "matmul":
            return node.output.size * shapes[0][-1]
        case "conv_transpose":
            batch, space, _ = image_parts(shapes[0], node.attrs["channels_last"])
            return batch * math.prod(space) * math.prod(shapes[1])
        case "attention":
            return math.prod(shapes[0][:-1]) * shapes[1][2] * (shapes[1][3] + shapes[2][3])
        case "lstm" | "gru":
            return math.prod(shapes[0]) * shapes[1][0]
    return 0
