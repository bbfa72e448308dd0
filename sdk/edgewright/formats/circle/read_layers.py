"""circle's arithmetic, in our operators: products, pools, norms, activations and recurrent layers."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from edgewright.errors import UnsupportedError
from edgewright.formats.circle.call import READERS, Call, activated, reads, real
from edgewright.formats.circle.schema import SAME, same_pads
from edgewright.ir import elementwise as e
from edgewright.ir import reductions
from edgewright.ir.attention import swap_last
from edgewright.ir.graph import Quant, Shape, Value, constant
from edgewright.ir.limits import MAX_UNROLLED_STEPS
from edgewright.ir.linear import Window, average_pool, image_parts, matmul, pool
from edgewright.ir.movement import axis_of, concat, expand, reshape, sliced, transpose
from edgewright.ir.norms import instance_norm, rms_norm
from edgewright.ir.operator import apply, require
from edgewright.ir.recurrent import gru, lstm


def _ranked(value: Value, rank: int) -> Value:
    require(value.rank == rank, f"a tensor of {list(value.shape)} should have {rank} axes")
    return value


def _window(space: Shape, taps: Shape, options: Any) -> Window:
    axes = "DHW"[-len(taps) :]
    strides = [getattr(options, f"stride{axis}") for axis in axes]
    dilations = [getattr(options, f"dilation{axis}Factor", 1) for axis in axes]
    window = Window.of(taps, strides, dilations)
    return (
        Window.of(taps, strides, dilations, same_pads(space, window)) if options.padding == SAME else window
    )


def _bias(given: Value | None, x: Value, w: Value, size: int) -> Value:
    """An integer bias counts steps of the sum, whatever scale the file gives it."""
    if given is None:
        return constant(np.zeros(size, np.float32 if x.quant else x.dtype))
    require(given.size == size, f"a bias of {list(given.shape)} for {size} channels")
    if given.dtype.kind != "i" or not x.quant or not w.quant or given.data is None:
        return reshape(given, [size])
    require(x.quant.scale.size == 1 and w.quant.scale.size in (1, size), "its scales are not by channel")
    steps = Quant.of(x.quant.scale * w.quant.scale.ravel(), 0, given.dtype)
    return constant(given.data.ravel(), quant=steps)


def _convolution(call: Call, w: Value, options: Any) -> Value:
    x = _ranked(call[0], w.rank)
    require(w.size > 0, "its filter is empty")
    window = _window(x.shape[1:-1], w.shape[1:-1], options)
    bias, groups = _bias(call.optional(2), x, w, w.shape[0]), x.shape[-1] // w.shape[-1]
    result = call.apply("conv", x, w, bias, window=window, groups=groups, channels_last=True)
    return activated(result, options.fusedActivationFunction)


@reads("CONV_2D")
def _conv(call: Call) -> Value:
    return _convolution(call, _ranked(call[1], 4), call.options("Conv2D"))


@reads("DEPTHWISE_CONV_2D")
def _depthwise(call: Call) -> Value:
    return _convolution(call, transpose(_ranked(call[1], 4), (3, 1, 2, 0)), call.options("DepthwiseConv2D"))


@reads("CONV_3D")
def _conv_3d(call: Call) -> Value:
    return _convolution(call, transpose(_ranked(call[1], 5), (4, 0, 1, 2, 3)), call.options("Conv3D"))


@reads("TRANSPOSE_CONV")
def _transpose_conv(call: Call) -> Value:
    options, w, x = call.options("TransposeConv"), _ranked(call[1], 4), _ranked(call[2], 4)
    require(len(call.numbers(0)) == 4 and x.size > 0 and w.size > 0, "its shapes are not those of images")
    space = tuple(call.numbers(0)[1:3])
    require(0 < min(space) <= max(space) < 1 << 16, f"it cannot make an image of {list(space)}")
    forward = _window(space, w.shape[1:3], options)
    require(forward.positions(space) == x.shape[1:3], f"{list(x.shape)} does not grow to {list(space)}")
    require(math.prod(forward.strides) <= MAX_UNROLLED_STEPS, f"strides of {list(forward.strides)}")
    axes = zip(space, x.shape[1:3], forward.strides, forward.taps, forward.pads, strict=True)
    extra = [size - ((given - 1) * stride + taps - sum(pads)) for size, given, stride, taps, pads in axes]
    bias = _bias(call.optional(3), x, w, w.shape[0])
    attrs = {"window": forward, "extra": tuple(extra), "groups": 1, "channels_last": True}
    return activated(call.apply("conv_transpose", x, w, bias, **attrs), options.fusedActivationFunction)


@reads("FULLY_CONNECTED")
def _fully_connected(call: Call) -> Value:
    options, x, w = call.options("FullyConnected"), call[0], _ranked(call[1], 2)
    if options.weightsFormat:
        raise UnsupportedError("its weights are shuffled for one kernel: export the model without that")
    require(w.size > 0, "its weights are empty")
    outputs, depth = w.shape
    rows = x if options.keepNumDims and x.rank > 1 else reshape(x, (-1, depth))
    result = call.apply("matmul", rows, swap_last(w), _bias(call.optional(2), x, w, outputs))
    result = activated(result, options.fusedActivationFunction)
    return reshape(result, [outputs]) if options.keepNumDims and x.rank == 1 else result


@reads("BATCH_MATMUL")
def _batch_matmul(call: Call) -> Value:
    options, a, b = call.options("BatchMatMul"), call[0], call[1]
    return call.apply(
        "matmul", swap_last(a) if options.adjointLhs else a, swap_last(b) if options.adjointRhs else b
    )


def _pool(call: Call, kind: str) -> Value:
    options, x = call.options("Pool2D"), _ranked(call[0], 4)
    window = _window(x.shape[1:3], (options.filterHeight, options.filterWidth), options)
    require(math.prod(window.taps) <= 16 * max(x.size, 256), f"a window of {list(window.taps)} is absurd")
    if kind == "max":
        result = call.apply("pool", x, kind="max", window=window, channels_last=True)
    elif kind == "average":
        result = call.apply("average_pool", x, window=window, counted=((0, 0), (0, 0)), channels_last=True)
    else:
        result = e.sqrt(average_pool(e.mul(x, x), window, channels_last=True))
    return activated(result, options.fusedActivationFunction)


READERS["MAX_POOL_2D"] = partial(_pool, kind="max")
READERS["AVERAGE_POOL_2D"] = partial(_pool, kind="average")
READERS["L2_POOL_2D"] = partial(_pool, kind="l2")


def _reduce(call: Call, kind: str) -> Value:
    x = call[0]
    axes = tuple(sorted({axis_of(x, axis) for axis in call.numbers(1)}))
    result = (
        call.apply("mean", x, axes=axes) if kind == "mean" else call.apply("reduce", x, kind=kind, axes=axes)
    )
    if call.options("Reducer").keepDims:
        return result
    return reshape(result, (size for axis, size in enumerate(x.shape) if axis not in axes))


_REDUCTIONS = {"MEAN": "mean", "SUM": "sum", "REDUCE_PROD": "prod", "REDUCE_MAX": "max", "REDUCE_MIN": "min"}
for _name, _kind in (_REDUCTIONS | {"REDUCE_ANY": "max", "REDUCE_ALL": "min"}).items():
    READERS[_name] = partial(_reduce, kind=_kind)


def _arithmetic(call: Call, op: str) -> Value:
    return activated(call.apply(op, call[0], call[1]), call.options(op.title()).fusedActivationFunction)


def _same(call: Call, op: str, count: int, **attrs: Any) -> Value:
    return call.apply(op, *(call[index] for index in range(count)), **attrs)


def _formula(call: Call, function: Callable[..., Value], count: int) -> Value:
    return function(*map(call.real, range(count)))


def _floor_mod(a: Value, b: Value) -> Value:
    rest = e.fmod(a, b)
    crosses = e.bit_and(e.bit_not(e.equal(rest, 0)), e.bit_xor(e.less(rest, 0), e.less(b, 0)))
    return e.where(crosses, e.add(rest, b), rest)


def _floor_div(a: Value, b: Value) -> Value:
    return e.floor(e.div(a, b)) if a.dtype.kind == "f" else e.div(e.sub(a, _floor_mod(a, b)), b)


def _square(x: Value) -> Value:
    return e.mul(x, x)


_UNARY = {
    "ABS": "absolute", "CEIL": "ceil", "COS": "cos", "EXP": "exp", "FLOOR": "floor", "LOG": "log",
    "HARD_SWISH": "hard_swish", "LOGICAL_NOT": "bit_not", "LOGISTIC": "sigmoid", "NEG": "neg",
    "QUANTIZE": "convert", "ROUND": "rint", "SIN": "sin", "SQRT": "sqrt", "TANH": "tanh",
}  # fmt: skip
_BINARY = {
    "BITWISE_XOR": "bit_xor", "EQUAL": "equal", "LESS": "less", "LESS_EQUAL": "less_equal", "POW": "power",
    "LOGICAL_AND": "bit_and", "LOGICAL_OR": "bit_or", "MAXIMUM": "maximum", "MINIMUM": "minimum",
    "PRELU": "prelu", "RIGHT_SHIFT": "shift_right",
}  # fmt: skip
_CLIPS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_FORMULAS: dict[str, Callable[..., Value]] = {
    "ELU": lambda x: e.where(e.less(x, 0), e.sub(e.exp(e.minimum(x, 0)), 1), x),
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": _floor_mod,
    "GREATER": lambda a, b: e.less(b, a),
    "GREATER_EQUAL": lambda a, b: e.less_equal(b, a),
    "LOG_SOFTMAX": lambda x: reductions.log_softmax(x, -1),
    "NOT_EQUAL": lambda a, b: e.bit_not(e.equal(a, b)),
    "RSQRT": lambda x: e.div(1, e.sqrt(x)),
    "SIGN": lambda x: e.sub(e.cast(e.less(0, x), x.dtype), e.cast(e.less(x, 0), x.dtype)),
    "SQUARE": _square,
    "SQUARED_DIFFERENCE": lambda a, b: _square(e.sub(a, b)),
    "ZEROS_LIKE": lambda x: expand(constant(0, x.dtype), x.shape),
}
READERS.update({op.upper(): partial(_arithmetic, op=op) for op in ("add", "sub", "mul", "div")})
READERS.update({name: partial(_same, op=op, count=1) for name, op in _UNARY.items()})
READERS.update({name: partial(_same, op=op, count=2) for name, op in _BINARY.items()})
READERS.update({name: partial(_same, op="clip", count=1, low=a, high=b) for name, (a, b) in _CLIPS.items()})
for _name, _function in _FORMULAS.items():
    READERS[_name] = partial(_formula, function=_function, count=_function.__code__.co_argcount)


@reads("ADD_N")
def _add_n(call: Call) -> Value:
    return reduce(e.add, call.values)


@reads("DEQUANTIZE")
def _dequantize(call: Call) -> Value:
    return e.cast(call.real(0), np.float32)  # float16 weights come this way too


@reads("CAST")
def _cast(call: Call) -> Value:
    if call[0].quant or call.quant:
        raise UnsupportedError("it casts a quantized tensor")
    return e.cast(call[0], call.outputs[0].dtype)


@reads("LEAKY_RELU")
def _leaky_relu(call: Call) -> Value:
    return call.apply("prelu", call[0], constant(call.options("LeakyRelu").alpha, np.float32))


@reads("GELU")
def _gelu(call: Call) -> Value:
    return call.apply("gelu", call[0], approximate=bool(call.options("Gelu").approximate))


@reads("SOFTMAX")
def _softmax(call: Call) -> Value:
    beta = call.options("Softmax").beta
    return call.apply("softmax", call[0] if beta == 1 else e.mul(call[0], beta), axis=axis_of(call[0], -1))


@reads("L2_NORMALIZATION")
def _l2_normalization(call: Call) -> Value:
    x = call.real(0)
    unit = e.div(x, e.maximum(e.sqrt(reductions.reduce(_square(x), "sum", [-1])), 1e-6))
    return activated(unit, call.options("L2Norm").fusedActivationFunction)


@reads("LOCAL_RESPONSE_NORMALIZATION")
def _local_response(call: Call) -> Value:
    options, x = call.options("LocalResponseNormalization"), _ranked(call.real(0), 4)
    radius = min(options.radius, x.shape[-1])
    window = Window.of([2 * radius + 1], pads=[(radius, radius)])
    sums = reshape(pool(reshape(_square(x), (-1, x.shape[-1], 1)), "sum", window, True), x.shape)
    return e.mul(x, e.power(e.add(e.mul(sums, options.alpha), options.bias), -options.beta))


@reads("INSTANCE_NORM")
def _instance_norm(call: Call) -> Value:
    options, x = call.options("InstanceNorm"), call.real(0)
    last = x.rank != 3  # a sequence has its channels first
    channels = image_parts(x.shape, last)[2]
    scale, bias = (expand(reshape(call.real(index), [-1]), [channels]) for index in (1, 2))
    result = instance_norm(x, scale, bias, options.epsilon, channels_last=last)
    return activated(result, options.fusedActivationFunction)


@reads("RMS_NORM")
def _rms_norm(call: Call) -> Value:
    return rms_norm(call.real(0), reshape(call.real(1), [-1]), call.options("RmsNorm").epsilon)


@reads("ROPE")
def _rope(call: Call) -> Value:
    x, sin, cos = (_ranked(call.real(index), 4) for index in range(3))
    if call.options("RoPE").mode or sin.size != x.shape[-1]:
        raise UnsupportedError("only GPT_NEOX at one position is supported, as in luci and onert")
    half = x.shape[-1] // 2
    turned = concat([e.neg(sliced(x, {-1: slice(half, None)})), sliced(x, {-1: slice(half)})], -1)
    return e.add(e.mul(x, cos), e.mul(turned, sin))


def _sequence(x: Value, time_major: bool) -> Value:
    return _ranked(x, 3) if time_major else transpose(_ranked(x, 3), (1, 0, 2))


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(call: Call) -> Value:
    options = call.options("UnidirectionalSequenceLSTM")
    extras = (*range(9, 12), 16, 17, *range(20, 24))
    if any(map(call.optional, extras)) or not call.optional(1) or options.fusedActivationFunction != 4:
        raise UnsupportedError("only the plain LSTM is supported: no peephole, projection or layer norm")
    if call[0].quant:
        raise UnsupportedError(
            "an all-integer LSTM is not supported: read the float model, and quantize that"
        )

    def gates(first: int) -> Value:  # the file's order is input, forget, candidate, output
        return concat([call.real(first + gate) for gate in (0, 3, 1, 2)], 0)

    shares = matmul(_sequence(call[0], options.timeMajor), swap_last(gates(1)), gates(12))
    require(0 < shares.shape[0] <= MAX_UNROLLED_STEPS, f"it has {shares.shape[0]} steps")
    weights, hidden, cell = swap_last(gates(5)), call[18], call[19]
    if options.cellClip > 0:
        steps = []
        for step in range(shares.shape[0]):
            total = e.add(
                reshape(sliced(shares, {0: slice(step, step + 1)}), shares.shape[1:]), matmul(hidden, weights)
            )
            width = total.shape[1] // 4
            *switches, candidate = (sliced(total, {1: slice(i * width, (i + 1) * width)}) for i in range(4))
            enter, show, keep = (apply("sigmoid", switch) for switch in switches)
            cell = e.add(e.mul(keep, cell), e.mul(enter, e.tanh(candidate)))
            cell = e.clip(cell, -options.cellClip, options.cellClip)
            hidden = e.mul(show, e.tanh(cell))
            steps.append(reshape(hidden, (1, *hidden.shape)))
        states = concat(steps, 0)
    else:
        states, cell = lstm(shares, weights, hidden, cell)
    call.assign(18, reshape(sliced(states, {0: slice(-1, None)}), call[18].shape))
    call.assign(19, cell)
    return _sequence(states, options.timeMajor)


@reads("GRU")
def _gru(call: Call) -> Value:
    x, state = _ranked(call.real(0), 3), call.real(5)
    if call.options("GRU").returnSequences or x.shape[1] != 1:
        raise UnsupportedError("only the last state of one sequence is supported, as in luci")
    require(0 < x.shape[0] <= MAX_UNROLLED_STEPS, f"it has {x.shape[0]} steps")
    # As luci runs it, inputs 1 and 2 weigh the data, and 3 and 4 the state.
    w, r = (swap_last(_ranked(call.real(index), 2)) for index in (1, 3))
    bias, own_bias = (
        real(call.optional(index) or constant(np.zeros(w.shape[1], np.float32))) for index in (2, 4)
    )
    states = gru(matmul(x, w, bias), r, own_bias, reshape(state, (1, -1)), reset_after=True)
    return reshape(sliced(states, {0: slice(-1, None)}), call.outputs[0].shape)
