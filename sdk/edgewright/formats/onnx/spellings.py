"""How each operator is written in ONNX. A composite without an entry that fits it is decomposed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from edgewright.errors import UnsupportedError
from edgewright.formats.onnx.emitter import Emitter, Operand, Spelling, element_type, integers
from edgewright.ir.conv_transpose import swap_filter
from edgewright.ir.graph import DType, Node, Shape, Value
from edgewright.ir.linear import Window
from edgewright.ir.movement import Pads
from edgewright.ir.reductions import identity
from edgewright.ir.resize import Sampling

SPELLINGS: dict[str, Spelling] = {}
_FITS: dict[str, Callable[[Node], object]] = {}


def spelling(*ops: str, fits: Callable[[Node], object] = bool) -> Callable[[Spelling], Spelling]:
    def register(function: Spelling) -> Spelling:
        SPELLINGS.update(dict.fromkeys(ops, function))
        _FITS.update(dict.fromkeys(ops, fits))
        return function

    return register


def stays_whole(node: Node) -> bool:
    return node.op in _FITS and node.outputs[0].dtype == np.float32 and bool(_FITS[node.op](node))


def working_type(dtype: DType) -> DType:
    """Runtimes compute on few types. The others go through a wider one, and wrap on the way back."""
    if dtype == np.uint32:
        return np.dtype(np.int64)
    return np.dtype(np.int32) if dtype.kind in "iub" and dtype.itemsize < 4 else dtype


def _computed(out: Emitter, node: Node, op: str, *inputs: Operand, **attrs: Any) -> str:
    """The operator on the working type of those inputs that are Values."""
    own = node.inputs[-1].dtype
    wide = working_type(own)
    result = out.emit(op, *(out.cast(x, wide) if isinstance(x, Value) else x for x in inputs), **attrs)
    is_truth = op in ("Equal", "Less", "LessOrEqual")
    return result if wide == own or is_truth else out.cast(result, node.output.dtype)


_SAME = "add sub mul div neg sqrt exp log tanh erf sin cos tan asin acos atan sinh cosh asinh acosh atanh"
_RENAMED = {op: op.capitalize() for op in f"{_SAME} floor ceil equal less sigmoid".split()} | {
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "absolute": "Abs",
    "rint": "Round",
    "less_equal": "LessOrEqual",
    "hard_swish": "HardSwish",
    "hard_sigmoid": "HardSigmoid",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
}


@spelling(*_RENAMED)
def _renamed(out: Emitter, node: Node, *inputs: Value, **attrs: Any) -> str:
    return _computed(out, node, _RENAMED[node.op], *inputs, **attrs)


@spelling("fmod")
def _fmod(out: Emitter, node: Node, a: Value, b: Value) -> str:
    return _computed(out, node, "Mod", a, b, fmod=1)


@spelling("expm1", "log1p")
def _beside_one(out: Emitter, node: Node, x: Value) -> str:
    """In doubles, which keep a small number's digits; and a tiny one is its own result."""
    wide, one = out.cast(x, np.float64), np.array(1.0)
    if node.op == "expm1":
        result = out.emit("Sub", out.emit("Exp", wide), one)
    else:
        result = out.emit("Log", out.emit("Add", wide, one))
    tiny = out.emit("Less", out.emit("Abs", wide), np.array(1e-8))
    return out.cast(out.emit("Where", tiny, wide, result), x.dtype)


@spelling("bit_and", "bit_or", "bit_xor", "bit_not")
def _bitwise(out: Emitter, node: Node, *inputs: Value) -> str:
    op = node.op.removeprefix("bit_").capitalize()
    return out.emit(op if node.output.dtype == bool else f"Bitwise{op}", *inputs)


@spelling("shift_left", "shift_right")
def _shift(out: Emitter, node: Node, x: Value, count: Value) -> str:
    bits, places = out.cast(x, np.uint64), out.cast(count, np.uint64)
    if node.op == "shift_left" or x.dtype.kind == "u":
        direction = node.op.removeprefix("shift_").upper()
        return out.cast(out.emit("BitShift", bits, places, direction=direction), x.dtype)
    # ONNX shifts in zeros, so a negative number is inverted before and after.
    negative = out.emit("Less", out.cast(x, np.int64), integers(0))
    signs = out.cast(out.emit("Neg", out.cast(negative, np.int64)), np.uint64)
    shifted = out.emit("BitShift", out.emit("BitwiseXor", bits, signs), places, direction="RIGHT")
    return out.cast(out.emit("BitwiseXor", shifted, signs), x.dtype)


@spelling("where")
def _where(out: Emitter, node: Node, condition: Value, a: Value, b: Value) -> str:
    return _computed(out, node, "Where", out.name(condition), a, b)


@spelling("cast")
def _cast(out: Emitter, node: Node, x: Value, dtype: DType) -> str:
    return out.emit("Cast", x, to=element_type(dtype))


@spelling("clip")
def _clip(out: Emitter, node: Node, x: Value, low: float, high: float) -> str:
    if (low, high) == (0, math.inf) and x.dtype == np.float32:
        return out.emit("Relu", x)
    # A missing bound means the largest finite number, which would clip an infinity.
    wide = working_type(x.dtype)
    bounds = ("" if math.isinf(b) and wide.kind != "f" else np.array(b, wide) for b in (low, high))
    return _computed(out, node, "Clip", x, *bounds)


@spelling("saturate")
def _saturate(out: Emitter, node: Node, x: Value, zero: int, low: int, high: int, dtype: DType) -> str:
    shifted = out.emit("Add", out.cast(out.emit("Round", x), np.float64), np.array(float(zero)))
    return out.cast(out.emit("Clip", shifted, np.array(float(low)), np.array(float(high))), dtype)


@spelling("prelu", fits=lambda node: node.inputs[0].shape == node.output.shape)
def _prelu(out: Emitter, node: Node, x: Value, slope: Value) -> str:
    if slope.data is not None and slope.size == 1:
        return out.emit("LeakyRelu", x, alpha=float(slope.data.item()))
    return out.emit("PRelu", x, slope)


@spelling("gelu")
def _gelu(out: Emitter, node: Node, x: Value, approximate: bool) -> str:
    return out.emit("Gelu", x, approximate="tanh" if approximate else "none")


@spelling("reshape")
def _reshape(out: Emitter, node: Node, x: Value, shape: Shape) -> str:
    return out.reshape(x, shape)


@spelling("transpose")
def _transpose(out: Emitter, node: Node, x: Value, axes: Shape) -> str:
    return out.emit("Transpose", x, perm=axes)


@spelling("expand")
def _expand(out: Emitter, node: Node, x: Value, shape: Shape) -> str:
    return out.emit("Expand", x, integers(shape))


@spelling("slice")
def _slice(out: Emitter, node: Node, x: Value, ranges: tuple[range, ...]) -> str:
    # A negative stop counts from the end, so running down to element 0 needs one beyond the whole axis.
    parts = [
        (r.start, r.stop if r.stop >= 0 else -size - 1, axis, r.step) if r else (0, 0, axis, 1)
        for axis, (r, size) in enumerate(zip(ranges, x.shape, strict=True))
        if r != range(size)
    ]
    return out.emit("Slice", x, *integers(parts).T) if parts else out.emit("Identity", x)


@spelling("concat")
def _concat(out: Emitter, node: Node, *parts: Value, axis: int) -> str:
    return out.emit("Concat", *parts, axis=axis)


def _befores_then_afters(pads: Pads) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in pads]


@spelling("pad")
def _pad(out: Emitter, node: Node, x: Value, pads: Pads, value: float) -> str:
    fill = np.array(value, working_type(x.dtype))
    return _computed(out, node, "Pad", x, integers(_befores_then_afters(pads)), fill)


@spelling("gather")
def _gather(out: Emitter, node: Node, x: Value, indices: Value, axis: int) -> str:
    return out.emit(
        "Gather", x, indices if indices.dtype == np.int32 else out.cast(indices, np.int64), axis=axis
    )


@spelling("reduce", "mean")
def _reduce(out: Emitter, node: Node, x: Value, axes: Shape, kind: str = "mean") -> str:
    if not x.size and kind != "mean":
        return out.name(np.full(node.output.shape, identity(kind, x.dtype), x.dtype))
    return _computed(
        out, node, f"Reduce{kind.capitalize()}", x, integers(axes), noop_with_empty_axes=int(not axes)
    )


@spelling("matmul")
def _matmul(out: Emitter, node: Node, a: Value, b: Value, *bias: Value) -> str:
    dtype = node.output.dtype
    if bias and a.rank == b.rank == 2 and dtype.kind == "f":
        return out.emit("Gemm", a, b, *bias)
    product = out.emit("MatMul", out.cast(a, dtype), out.cast(b, dtype))
    return out.emit("Add", product, *bias) if bias else product


def _window(window: Window, padded: bool = True) -> dict[str, Any]:
    attrs: dict[str, Any] = {"kernel_shape": window.taps, "strides": window.strides}
    if max(window.dilations) > 1:
        attrs["dilations"] = window.dilations
    return attrs | {"pads": _befores_then_afters(window.pads)} if padded else attrs


@spelling("conv")
def _conv(
    out: Emitter, node: Node, x: Value, w: Value, bias: Value, window: Window, groups: int, **_: Any
) -> str:
    if x.dtype.kind == "f":
        return out.emit("Conv", x, w, bias, group=groups, **_window(window))
    # ConvInteger is the only exact convolution, and takes bytes.
    total = out.reshape(bias, (-1, *[1] * len(window.taps)))
    for image, image_unit in _bytes(out, x):
        for weights, unit in _bytes(out, w):
            part = out.emit("ConvInteger", image, weights, group=groups, **_window(window))
            total = out.emit("Add", total, out.emit("Mul", part, np.array(image_unit * unit, np.int32)))
    return total


def _bytes(out: Emitter, x: Value) -> list[tuple[str, int]]:
    """Unsigned bytes and their units, which sum to x."""
    if x.dtype == np.uint8:
        return [(out.name(x), 1)]
    if x.dtype.itemsize > 2:
        raise UnsupportedError(f"ONNX has no convolution of {x.dtype}.")
    wide, parts = out.cast(x, np.int32), []
    for sign in (1, -1):
        size = out.emit("Max", out.emit("Mul", wide, np.array(sign, np.int32)), np.array(0, np.int32))
        for unit in (1, 256)[: x.dtype.itemsize]:
            parts.append((out.cast(out.emit("Div", size, np.array(unit, np.int32)), np.uint8), sign * unit))
    return parts


@spelling(
    "conv_transpose",
    fits=lambda node: (
        node.inputs[1].data is not None
        and all(0 <= e < s for e, s in zip(node.attrs["extra"], node.attrs["window"].strides, strict=True))
    ),
)
def _conv_transpose(
    out: Emitter,
    node: Node,
    x: Value,
    w: Value,
    bias: Value,
    window: Window,
    extra: Shape,
    groups: int,
    **_: Any,
) -> str:
    w = swap_filter(w, groups)
    return out.emit("ConvTranspose", x, w, bias, group=groups, output_padding=extra, **_window(window))


@spelling("pool")
def _pool(out: Emitter, node: Node, x: Value, kind: str, window: Window, **_: Any) -> str:
    image = out.name(x) if x.dtype.kind == "f" else out.cast(x, np.float32)
    dtype = x.dtype if x.dtype.kind == "f" else np.float32
    padded = kind == "max" and window.pads_within_taps
    if not padded and window.padded:
        pads = integers(_befores_then_afters(((0, 0), (0, 0), *window.pads)))
        image = out.emit("Pad", image, pads, np.array(identity(kind, x.dtype), dtype))
    result = out.emit("MaxPool" if kind == "max" else "AveragePool", image, **_window(window, padded))
    if kind == "sum":
        result = out.emit("Mul", result, np.array(math.prod(window.taps), dtype))
    return result if x.dtype.kind == "f" else out.cast(out.emit("Round", result), x.dtype)


def _average_fits(node: Node) -> bool:
    window, counted = node.attrs["window"], node.attrs["counted"]
    # onnxruntime takes the padding at the end for that at the start.
    even = all(before == after for before, after in window.pads)
    return even and window.pads_within_taps and (counted == window.pads or not any(map(any, counted)))


@spelling("average_pool", fits=_average_fits)
def _average_pool(out: Emitter, node: Node, x: Value, window: Window, counted: Pads, **_: Any) -> str:
    return out.emit("AveragePool", x, count_include_pad=int(any(map(any, counted))), **_window(window))


@spelling("layer_norm")
def _layer_norm(out: Emitter, node: Node, *inputs: Value, epsilon: float) -> str:
    return out.emit("LayerNormalization", *inputs, epsilon=epsilon)


@spelling("instance_norm")
def _instance_norm(out: Emitter, node: Node, *inputs: Value, epsilon: float, groups: int, **_: Any) -> str:
    if groups == node.output.shape[1]:
        return out.emit("InstanceNormalization", *inputs, epsilon=epsilon)
    return out.emit("GroupNormalization", *inputs, epsilon=epsilon, num_groups=groups)


def _resize_attributes(node: Node) -> dict[str, str] | None:
    """Only the plain forms, on which runtimes agree."""
    samplings = node.attrs["samplings"]
    if len(samplings) != 4 or any(samplings[:2]):
        return None
    used = [each for each in samplings if each]
    forms = [("linear", name) for name in ("half_pixel", "align_corners", "asymmetric")]
    if all(each.size % each.source == 0 for each in used):
        forms.append(("nearest", "asymmetric"))
    for mode, coordinates in forms:
        if all(each.same_as(Sampling(each.source, each.size, mode, coordinates, "floor")) for each in used):
            return {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    return None


@spelling("resize", fits=_resize_attributes)
def _resize(out: Emitter, node: Node, x: Value, **_: Any) -> str:
    return out.emit("Resize", x, "", "", integers(node.output.shape), **(_resize_attributes(node) or {}))


def _recurrent(out: Emitter, node: Node, bias: Operand, states: list[Value], **attrs: Any) -> list[str]:
    """ONNX's layer holds the product that makes the gates. Where there is none, it gets an identity."""
    gates, weights = node.inputs[:2]
    (hidden, width), zeros = weights.shape, np.zeros(weights.shape[1], np.float32)
    terms: list[Operand] = [gates, np.eye(width, dtype=np.float32), zeros]
    if gates.op == "matmul" and gates.producer.inputs[1].rank == 2:
        terms[: len(gates.producer.inputs)] = gates.producer.inputs
    w, r = (out.reshape(out.emit("Transpose", each), (1, width, -1)) for each in (terms[1], weights))
    biases = out.reshape(out.emit("Concat", terms[2], bias, axis=0), (1, -1))
    inputs = [terms[0], w, r, biases, "", *(out.reshape(state, (1, *state.shape)) for state in states)]
    attrs |= {"hidden_size": hidden, "direction": "reverse" if node.attrs["reverse"] else "forward"}
    results = out.emit_many(node.op.upper(), inputs, 1 + len(states), **attrs)
    return [out.reshape(name, value.shape) for name, value in zip(results[::2], node.outputs, strict=True)]


@spelling("lstm")
def _lstm(out: Emitter, node: Node, gates: Value, weights: Value, *states: Value, **_: Any) -> list[str]:
    return _recurrent(out, node, np.zeros(weights.shape[1], np.float32), list(states))


@spelling("gru")
def _gru(out: Emitter, node: Node, *inputs: Value, reset_after: bool, **_: Any) -> list[str]:
    return _recurrent(out, node, inputs[2], [inputs[3]], linear_before_reset=int(reset_after))
