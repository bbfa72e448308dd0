# ruff: noqa: E501 (a case a line)
"""Small graphs that between them use every entry of the runtime table, and every way round a missing one."""

import zlib

import numpy as np

from edgewright.formats.circle.schema import same_pads
from edgewright.ir import Graph, Quant, constant, evaluate, placeholder
from edgewright.ir import elementwise as e
from edgewright.ir.attention import attention, rotary
from edgewright.ir.control import branch, loop
from edgewright.ir.conv_transpose import conv_transpose
from edgewright.ir.integer import store
from edgewright.ir.linear import Window, average_pool, conv, matmul, pool
from edgewright.ir.movement import concat, expand, gather, pad, reshape, sliced, transpose
from edgewright.ir.norms import instance_norm, layer_norm, rms_norm
from edgewright.ir.operator import apply, as_list
from edgewright.ir.ordering import accumulate, scatter, top
from edgewright.ir.recurrent import gru, lstm
from edgewright.ir.reductions import mean, reduce, softmax
from edgewright.ir.resize import Sampling, resize
from edgewright.targets.runtimes import FIXED_OUTPUTS


class Maker:
    """Makes a case's inputs and weights, in one kind of number as the runtime table names them."""

    def __init__(self, name, kind):
        self.random = np.random.default_rng(zlib.crc32(name.encode()))
        self.quantized = kind.startswith("q")
        self.dtype = np.dtype(kind.removeprefix("q"))
        self.inputs, self.feed = {}, {}

    def x(self, *shape, low=-3, high=4):
        numbers = self.random.uniform(low, high, shape)
        if self.quantized:
            quant = self.range_of(numbers)
            return self.given(store(constant(numbers, np.float32), quant).array, quant)
        if self.dtype.kind == "b":
            return self.given(np.asarray(numbers > 0))
        return self.given(np.asarray(np.abs(numbers) if self.dtype.kind == "u" else numbers, self.dtype))

    def given(self, array, quant=None):
        name = f"input {len(self.inputs)}"
        self.feed[name] = array
        self.inputs[name] = placeholder(array.shape, array.dtype, name, quant)
        return self.inputs[name]

    def w(self, *shape, axis=None):
        """Weights. With `axis`, a quantized case has a scale for each channel, and they differ widely."""
        numbers = self.random.standard_normal(shape) * 0.4
        if not self.quantized:
            return constant(numbers, self.dtype)
        if axis is None:
            quant = (
                self.range_of(numbers) if self.dtype == np.uint8 else Quant.of(np.abs(numbers).max() / 127)
            )
        else:
            others = tuple(i for i in range(len(shape)) if i != axis)
            numbers *= self.random.uniform(0.2, 2, numbers.max(others, keepdims=True).shape)
            quant = Quant.of(np.abs(numbers).max(others, keepdims=True) / 127)
        return constant(store(constant(numbers, np.float32), quant).array, quant=quant)

    def bias(self, size):
        return constant(self.random.standard_normal(size), np.float32)

    def range_of(self, numbers):
        low, high = min(numbers.min(), 0), max(numbers.max(), 1e-3)
        if self.dtype == np.int16:
            return Quant.of(max(-low, high) / 32767, 0, np.int16)
        scale = (high - low) / 255
        return Quant.of(scale, np.rint(-low / scale) + np.iinfo(self.dtype).min, self.dtype)

    def y(self, value, like=None):
        """In a quantized case, the node writes integers: over its own range, or as `like` does."""
        if not self.quantized:
            return value
        node = value.producer
        if like:
            quant = like.quant
        elif node.op in FIXED_OUTPUTS and self.dtype.itemsize == 1:
            scale, zero = FIXED_OUTPUTS[node.op]
            quant = Quant.of(scale, zero + 128 * (self.dtype.kind == "u"), self.dtype)
        else:
            real = e.convert(value, None)
            quant = self.range_of(evaluate(Graph(self.inputs, {"y": real}), self.feed)["y"])
        return apply(node.op, *node.inputs, quant=quant, **node.attrs)


def make(name, kind, build=None):
    maker = Maker(name, kind)
    outputs = as_list((build or CASES[name][0])(maker))
    return Graph(maker.inputs, {f"output {i}": value for i, value in enumerate(outputs)}), maker.feed


def convolution(m, image, outputs, taps, strides=(), dilations=(), pads=(), groups=1, axis=0):
    w = m.w(outputs, *taps, image[-1] // groups, axis=axis)
    return conv(m.x(*image), w, m.bias(outputs), Window.of(taps, strides, dilations, pads), groups, True)


def transposed(m, image, outputs, taps, strides, dilations=(), pads=(), groups=1, extra=()):
    w, window = m.w(outputs, image[1] // groups, *taps), Window.of(taps, strides, dilations, pads)
    return conv_transpose(m.x(*image), w, m.bias(outputs), window, groups, extra=extra)


def pooled(m, kind, image, *window, **options):
    x = m.x(*image, low=-4, high=1)
    if kind == "average":
        return m.y(average_pool(x, Window.of(*window), channels_last=True, **options), x)
    return m.y(pool(x, kind, Window.of(*window), channels_last=True), x if kind == "max" else None)


def resized(m, sizes, *how, image=(2, 3, 4, 2), axes=(1, 2)):
    x = m.x(*image)
    samplings = {axis: Sampling(image[axis], size, *how) for axis, size in zip(axes, sizes, strict=True)}
    return m.y(resize(x, samplings), x)


def clipped(m, layer, *bounds):
    """The layer and its clip share a range that the clip cuts into."""
    layer = m.y(layer)
    return m.y(e.clip(layer, *bounds), layer)


def same_scale(m, *shapes):
    first = m.x(*shapes[0])
    return [first, *(e.convert(m.x(*shape), first.quant) for shape in shapes[1:])]


def indices(m, *numbers, dtype=np.int64):
    return m.given(np.array(numbers, dtype))


def both_ends(m):
    x = m.x(2, 3)
    m.x(4)
    y = reshape(x, [6])
    return [y, x, y, constant(m.feed["input 0"], quant=x.quant)]


def branching(m):
    x, at = m.x(3), indices(m, 1_000_000_000)  # only the branch that is not taken reads with it
    return branch(m.given(np.array(True)), lambda: [e.exp(x)], lambda: [e.mul(x, gather(x, at, 0))])


def looping(m):
    def step(index, total):
        total = e.add(total, e.cast(index, np.float32))
        return [e.less(reshape(reduce(total, "max", [0]), []), 8), total, e.neg(total)]

    return loop(step, [m.x(3)], 9)


FLOAT = ("float32",)
QUANTIZED = ("qint8", "quint8", "qint16")
REAL = FLOAT + QUANTIZED
WHOLE = ("int32", "int64")
NUMBERS = FLOAT + WHOLE
ANY = (*REAL, *WHOLE, "bool")
ONE, SAME3, NONE = (1, 1), [(1, 1), (1, 1)], [(0, 0), (0, 0)]
INF = np.inf

# fmt: off
CASES = {
    "conv": (lambda m: m.y(convolution(m, (2, 7, 6, 3), 5, (3, 3), pads=SAME3)), REAL),
    "conv with one scale": (lambda m: m.y(convolution(m, (1, 7, 6, 3), 5, (3, 2), axis=None)), QUANTIZED),
    "conv to one channel": (lambda m: m.y(convolution(m, (1, 7, 6, 3), 1, (1, 1))), REAL),
    "conv, padded as torch does": (lambda m: m.y(convolution(m, (1, 8, 8, 3), 4, (3, 3), (2, 2), ONE, SAME3)), REAL),
    "conv, dilated": (lambda m: m.y(convolution(m, (1, 9, 8, 3), 4, (3, 3), ONE, (2, 3), [(2, 2), (3, 3)])), REAL),
    "conv, grouped": (lambda m: m.y(convolution(m, (1, 5, 6, 6), 9, (3, 3), pads=SAME3, groups=3)), REAL),
    "conv, 1-D": (lambda m: m.y(convolution(m, (2, 11, 3), 4, (3,), (2,), (2,), [(3, 0)])), REAL),
    "conv, 3-D": (lambda m: m.y(convolution(m, (2, 5, 4, 4, 4), 6, (3, 2, 3), (2, 1, 1), (), [(1, 1)] * 3, 2)), REAL),
    "conv with ReLU6": (lambda m: clipped(m, convolution(m, (1, 6, 6, 3), 4, (3, 3)), 0, 6), REAL),
    "conv with a clip": (lambda m: clipped(m, convolution(m, (1, 6, 6, 3), 4, (3, 3)), -2, 3), REAL),
    "conv, rounded after ReLU": (lambda m: m.y(e.clip(convolution(m, (1, 6, 6, 3), 4, (3, 3)), 0)), QUANTIZED),
    "conv to float": (lambda m: convolution(m, (1, 6, 6, 3), 4, (3, 3)), QUANTIZED),
    "conv of computed weights": (
        lambda m: conv(m.x(1, 4, 5, 5), m.x(4, 2, 3, 3), m.x(4), Window.of((3, 3)), 2), FLOAT),
    "depthwise": (lambda m: m.y(convolution(m, (2, 7, 6, 8), 8, (3, 3), pads=SAME3, groups=8)), REAL),
    "depthwise, multiplied": (lambda m: m.y(convolution(m, (1, 7, 6, 3), 6, (3, 2), (2, 1), groups=3)), REAL),
    "depthwise with ReLU": (lambda m: clipped(m, convolution(m, (1, 7, 6, 8), 8, (3, 3), groups=8), 0), REAL),
    "transposed": (lambda m: transposed(m, (1, 16, 4, 4), 3, (3, 3), (2, 2), ONE, SAME3, extra=ONE), FLOAT),
    "transposed, doubling": (lambda m: transposed(m, (2, 3, 4, 5), 2, (4, 4), (2, 2), ONE, SAME3), FLOAT),
    "transposed, with gaps": (lambda m: transposed(m, (1, 3, 4, 5), 2, (2, 1), (3, 2), extra=(2, 1)), FLOAT),
    "transposed, grouped": (lambda m: transposed(m, (1, 4, 4, 5), 6, (3, 3), (2, 2), groups=2), FLOAT),
    "transposed, dilated": (lambda m: transposed(m, (1, 3, 4, 5), 2, (3, 2), (2, 3), (2, 2), SAME3), FLOAT),
    "transposed, 3-D": (lambda m: transposed(m, (1, 2, 3, 2, 3), 2, (2, 3, 2), (2, 2, 2)), FLOAT),
    "dense": (lambda m: m.y(matmul(m.x(3, 20), m.w(20, 7), m.bias(7))), REAL),
    "dense by channel": (lambda m: m.y(matmul(m.x(3, 20), m.w(20, 7, axis=1), m.bias(7))), QUANTIZED),
    "dense with ReLU": (lambda m: clipped(m, matmul(m.x(2, 3, 20), m.w(20, 7), m.bias(7)), 0), REAL),
    "dense by channel with ReLU": (lambda m: clipped(m, matmul(m.x(2, 3, 20), m.w(20, 7, axis=1)), 0), QUANTIZED),
    "dense, 5-D": (lambda m: m.y(matmul(m.x(2, 1, 2, 3, 8), m.w(8, 4))), REAL),
    "matmul": (lambda m: m.y(matmul(m.x(2, 1, 3, 5), m.x(4, 5, 2), m.bias(2))), REAL),
    "matmul, 2-D": (lambda m: matmul(m.x(3, 5), m.x(5, 2)), FLOAT),
    "matmul, 6-D": (lambda m: matmul(m.x(2, 1, 2, 1, 3, 5), m.x(3, 1, 2, 5, 2)), FLOAT),
    "matmul of constants": (lambda m: [matmul(m.w(3, 5), m.x(2, 5, 4)), matmul(m.x(3, 5), m.w(2, 5, 4))], FLOAT),
    "max pool": (lambda m: pooled(m, "max", (2, 8, 8, 3), (3, 3), (2, 2), ONE, SAME3), REAL),
    "max pool, ceiling": (lambda m: pooled(m, "max", (1, 7, 7, 3), (2, 2), (2, 2), ONE, [(0, 1)] * 2), REAL),
    "max pool, dilated": (lambda m: pooled(m, "max", (1, 8, 7, 3), (2, 3), (1, 2), (3, 2), SAME3), REAL),
    "max pool, 3-D": (lambda m: pooled(m, "max", (1, 4, 5, 6, 2), (2, 3, 2), (2, 2, 1), (), [(1, 1)] * 3), REAL),
    "max pool, rescaled": (lambda m: m.y(pool(m.x(1, 4, 4, 2), "max", Window.of((2, 2)), True)), QUANTIZED),
    "sum pool": (lambda m: pooled(m, "sum", (1, 6, 5, 3), (3, 3), ONE, ONE, SAME3), FLOAT),
    "average": (lambda m: pooled(m, "average", (1, 6, 5, 3), (3, 3), ONE, ONE, SAME3), REAL),
    "average, counting pads": (lambda m: pooled(m, "average", (1, 6, 5, 3), (3, 3), ONE, ONE, SAME3, counted=((1, 1), (1, 1))), REAL),
    "average, padded as torch does": (lambda m: pooled(m, "average", (1, 6, 6, 3), (3, 3), (2, 2), ONE, SAME3), REAL),
    "average, 3-D": (lambda m: pooled(m, "average", (1, 4, 4, 4, 2), (2, 2, 2), (2, 2, 2)), REAL),
    "average, rescaled": (lambda m: m.y(average_pool(m.x(1, 6, 6, 4), Window.of((3, 3)), (), True)), QUANTIZED),
    "mean of an image": (lambda m: m.y(mean(m.x(2, 5, 4, 6), [1, 2])), REAL),
    "means": (lambda m: [m.y(mean(m.x(2, 5, 4), [axis])) for axis in range(3)], REAL),
    "mean, 6-D": (lambda m: mean(m.x(2, 3, 2, 2, 3, 2), [1, 2, 4]), FLOAT),
    "reductions": (lambda m: [reduce(m.x(2, 3, 5), how, [0, 2]) for how in ("sum", "max", "min", "prod")], NUMBERS),
    "reductions of rows": (lambda m: [reduce(m.x(2, 3, 2, 37), how, [3]) for how in ("sum", "max")], NUMBERS),
    "any and all": (lambda m: [reduce(m.x(4, 3), how, [1]) for how in ("max", "min")], ("bool",)),
    "softmax": (lambda m: [m.y(softmax(m.x(*shape), -1)) for shape in ((5,), (2, 9), (2, 3, 4), (2, 2, 3, 4))], REAL),
    "softmax across": (lambda m: m.y(softmax(m.x(2, 3, 2, 2, 4), 1)), REAL),
    "arithmetic": (lambda m: [m.y(op(m.x(2, 3, 4), m.x(2, 3, 4))) for op in (e.add, e.sub, e.mul)], REAL + WHOLE),
    "broadcasting": (lambda m: [m.y(op(m.x(2, 1, 4), m.x(3, 1))) for op in (e.add, e.sub, e.mul)], REAL + WHOLE),
    "broadcasting, 6-D": (lambda m: m.y(e.sub(m.x(2, 1, 2, 1, 3, 1), m.x(3, 1, 2, 1, 2))), REAL + WHOLE),
    "scalars": (lambda m: [e.add(m.x(), m.x()), e.mul(m.x(3), m.x()), e.sub(2, m.x(2, 2))], NUMBERS),
    "to a scalar": (lambda m: reshape(m.x(1, 1), []), ANY),
    "narrow integers": (lambda m: e.add(e.mul(m.x(9), 50), m.x(9)), ("uint8", "int8", "int16")),
    "add with ReLU": (lambda m: clipped(m, e.add(m.x(2, 9), m.x(2, 9)), 0), REAL + WHOLE),
    "mul with a clip": (lambda m: clipped(m, e.mul(m.x(2, 9), m.x(9)), -1, 1), REAL),
    "division": (lambda m: [op(m.x(2, 9, low=-30, high=30), m.x(9, low=1)) for op in (e.div, e.fmod)], NUMBERS),
    "power": (lambda m: [e.power(m.x(2, 5, low=0.1), m.x(5)), e.power(m.x(2, 5), 5)], FLOAT),
    "bounds": (lambda m: [m.y(op(m.x(2, 1, 4), m.x(3, 1))) for op in (e.maximum, e.minimum)], REAL + WHOLE),
    "signs": (lambda m: [e.neg(m.x(9)), e.absolute(m.x(9))], NUMBERS),
    "clips": (lambda m: [m.y(e.clip(x := m.x(20, high=9), *to), x) for to in ((0, INF), (0, 6), (-INF, 1))], REAL),
    "functions": (lambda m: [op(m.x(40)) for op in (e.exp, e.sin, e.cos, e.floor, e.ceil, e.erf)], FLOAT),
    "roots": (lambda m: [op(m.x(9, low=0.1)) for op in (e.sqrt, e.log)], FLOAT),
    "halves": (lambda m: e.rint(m.given(np.arange(-4, 4, 0.25, np.float32))), FLOAT),
    "activations": (lambda m: [m.y(apply(op, m.x(2, 30))) for op in ("sigmoid", "tanh", "silu", "hard_swish")], REAL),
    "gelu": (lambda m: [apply("gelu", m.x(40), approximate=rough) for rough in (False, True)], FLOAT),
    "leaks": (lambda m: [apply("prelu", m.x(2, 9), constant(slope, np.float32)) for slope in (0.1, -0.5, 3)], FLOAT),
    "prelu": (lambda m: [apply("prelu", m.x(2, 3, 4, 5), m.w(*shape)) for shape in ((5,), (3, 1, 1))], FLOAT),
    "comparisons": (lambda m: [op(m.x(2, 1, 9), m.x(3, 1)) for op in (e.equal, e.less, e.less_equal)], ANY),
    "logic": (lambda m: [op(m.x(2, 9), e.bit_not(m.x(9))) for op in (e.bit_and, e.bit_or, e.bit_xor)], ("bool",)),
    "where": (lambda m: e.where(m.given(np.eye(3, dtype=bool)), m.x(2, 1, 3), m.x(3, 1)), (*NUMBERS, "bool")),
    "halves of floats": (lambda m: e.cast(e.neg(e.cast(m.x(9), np.float32)), np.float16), ("float16",)),
    "masked rows": (lambda m: e.equal(reduce(e.add(m.x(3, 3), np.where(np.tri(3, k=-1), 0, -INF)), "max", [1]), -INF), FLOAT),
    "casts": (lambda m: [e.cast(m.x(20, low=0), to) for to in (*NUMBERS, "bool", "uint8")], (*NUMBERS, "bool", "uint8")),
    "rounding to bytes": (lambda m: e.saturate(e.mul(m.x(40), 50), 100, 0, 255, np.uint8), FLOAT),
    "there and back": (lambda m: e.convert(m.y(e.convert(m.given(np.linspace(-3, 5, 50, dtype=np.float32)), Quant.of(1))), None), QUANTIZED),
    "requantizing": (lambda m: e.convert(m.x(50), Quant.of(0.04, 0, m.dtype)), QUANTIZED),
    "four bits": (lambda m: e.convert(e.convert(m.x(50), Quant.of(0.3, 1, bits=4)), None), FLOAT),
    "transposes": (lambda m: [transpose(m.x(2, 3), (1, 0)), transpose(m.x(2, 3, 4, 5), (0, 3, 1, 2))], ANY),
    "transpose, 6-D": (lambda m: transpose(m.x(2, 3, 2, 2, 3, 2), (3, 0, 5, 2, 4, 1)), ANY),
    "slices": (lambda m: [sliced(m.x(4, 9), {1: part}) for part in (slice(2, 7), slice(1, 8, 3))], ANY),
    "slices backwards": (lambda m: sliced(m.x(4, 3, 9), {0: slice(None, None, -1), 2: slice(7, 1, -2)}), ANY),
    "slice, 5-D": (lambda m: sliced(m.x(2, 4, 2, 3, 5), {1: slice(1, 3), 4: slice(0, 5, 2)}), ANY),
    "concat": (lambda m: concat(same_scale(m, (2, 3, 4), (2, 1, 4), (2, 2, 4)), 1), ANY),
    "concat, 5-D": (lambda m: m.y(concat([m.x(2, 2, 2, 3, 2), m.x(2, 2, 2, 1, 2, high=40)], 3)), ANY),
    "pads": (lambda m: [pad(m.x(*(2, 3, 2, 2, 2)[:n]), [(1, 2)] * n, fill) for n in range(1, 6) for fill in (0, 1)], ANY),
    "expand": (lambda m: [expand(m.x(3, 1), (2, 3, 4)), expand(m.x(2, 1, 2, 1, 2), (2, 3, 2, 2, 2))], ANY),
    "lookup of integers": (lambda m: gather(constant([7, -3, 1 << 20], m.dtype), indices(m, 2, -2), 0), WHOLE),
    "gather": (lambda m: gather(m.x(2, 5, 3), constant([[4, -1], [0, 2]], np.int64), 1), ANY),
    "lookup": (lambda m: [gather(m.x(5, 3), indices(m, 4, -2, 0), 0), gather(m.w(5, 3), indices(m, 1, 3), 0)], REAL),
    "lookup of one": (lambda m: gather(m.x(5), m.given(np.array(-2, np.int32)), 0), (*FLOAT, "int32")),
    "nearest": (lambda m: [resized(m, (6, 12), "nearest", "asymmetric", "floor"), resized(m, (7, 10))], REAL),
    "bilinear": (lambda m: [resized(m, (7, 10), "linear", at) for at in ("half_pixel", "align_corners", "asymmetric")], FLOAT),
    "bilinear, doubling": (lambda m: resized(m, (6, 8), "linear", "asymmetric"), REAL),
    "bilinear, channels first": (lambda m: resized(m, (3, 9), "linear", image=(2, 2, 7, 4), axes=(2, 3)), FLOAT),
    "bicubic": (lambda m: resized(m, (7, 10), "cubic"), FLOAT),
    "layer norm": (lambda m: layer_norm(m.x(2, 3, 8), m.w(8), m.w(8), 1e-5), FLOAT),
    "rms norm": (lambda m: [rms_norm(m.x(*rows, 8), m.w(8), 0.1) for rows in ((3,), (2, 3), (2, 2, 3))], FLOAT),
    "instance norm": (lambda m: [instance_norm(m.x(2, 4, *space), m.w(4), m.w(4), 0.1) for space in ((5,), (3, 5))], FLOAT),
    "group norm": (lambda m: instance_norm(m.x(2, 4, 3, 5), m.w(4), m.w(4), 1e-5, groups=2), FLOAT),
    "attention": (lambda m: attention(m.x(2, 4, 3, 8), m.x(2, 2, 5, 8), m.x(2, 2, 5, 6), constant(np.tri(3, 5, dtype=bool))), FLOAT),
    "rotary": (lambda m: [rotary(m.x(1, 2, 3, 8), m.w(3, 4), m.w(3, 4), pairs) for pairs in (False, True)], FLOAT),
    "lstm": (lambda m: lstm(m.x(4, 2, 12), m.w(3, 12), m.x(2, 3), m.x(2, 3), reverse=True), FLOAT),
    "gru": (lambda m: [gru(m.x(4, 2, 9), m.w(3, 9), m.w(9), m.x(2, 3), after) for after in (False, True)], FLOAT),
    "inverse functions": (lambda m: [op(m.x(60, low=-1, high=1)) for op in (e.asin, e.acos, e.atanh, e.tan, e.log1p)], FLOAT),
    "hyperbolic functions": (lambda m: [e.acosh(m.x(40, low=1)), *(op(m.x(60)) for op in (e.atan, e.sinh, e.cosh, e.asinh, e.expm1))], FLOAT),
    "arg max": (lambda m: [top(m.x(*shape), 1, most) for shape in ((9,), (2, 3, 9)) for most in (False, True)], NUMBERS),
    "sorting": (lambda m: [top(e.floor(m.x(2, 12)), count, most) for count in (3, 12) for most in (False, True)], FLOAT),
    "running totals": (lambda m: [accumulate(m.x(2, 7, 3), how, 1) for how in ("sum", "prod")], NUMBERS),
    "scatter": (lambda m: [scatter(m.x(5, 2), at, m.x(3, 2), how) for how in ("set", "sum") for at in (indices(m, 3, -2, 0), constant([4, 0, 2]))], FLOAT),
    "branch": (branching, FLOAT),
    "loop": (looping, FLOAT),
    "outputs that no operator writes": (both_ends, ("float32", "qint8")),
}
# fmt: on


def random_window(m):
    """A convolution or a pool of any geometry. The runtimes pick among their kernels by it."""

    def pick(*choices):
        return choices[m.random.integers(len(choices))]

    taps, strides, dilations = (
        [pick(*sizes), pick(*sizes)] for sizes in ((1, 2, 3, 3, 5), (1, 1, 2, 3), (1, 1, 1, 2))
    )
    if pick(True, False):
        taps, strides, dilations = ([part[0]] * 2 for part in (taps, strides, dilations))
    bare = Window.of(taps, strides, dilations)
    space = [span + pick(0, 1, 2, 3, 8) for span in bare.spans]
    pads = pick(NONE, same_pads(space, bare), same_pads(space, bare), [(n // 2, n // 2) for n in taps])
    channels = pick(1, 2, 3, 8, 16, 24)
    image, what = (
        (pick(1, 2), *space, channels),
        pick("conv", "conv", "depthwise", "depthwise", "max", "average"),
    )
    if what in ("max", "average"):
        return pooled(
            m,
            what,
            image,
            taps,
            strides,
            ONE,
            [(min(a, n - 1), min(b, n - 1)) for (a, b), n in zip(pads, taps, strict=True)],
        )
    groups, outputs = (1, pick(1, 4, 9)) if what == "conv" else (channels, channels * pick(1, 1, 2))
    layer = convolution(m, image, outputs, taps, strides, dilations, pads, groups, pick(0, None))
    return m.y(pick(layer, e.clip(layer, 0), e.clip(layer, 0, 6)))
