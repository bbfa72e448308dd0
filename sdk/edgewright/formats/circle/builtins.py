"""The one circle operator that computes a node, if a runtime has it and gets it right."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgewright.formats.circle.products import integer_operands
from edgewright.formats.circle.schema import SAME, TYPE_CODES, VALID, same_pads, sampling
from edgewright.ir.attention import swap_last
from edgewright.ir.graph import Node, Quant, Shape, Value, constant
from edgewright.ir.linear import Window
from edgewright.ir.movement import transpose
from edgewright.ir.operator import only_moves
from edgewright.ir.resize import Sampling
from edgewright.targets.runtimes import FIXED_OUTPUTS, Runtime

MAX_RANK = 4  # past this, kernels abort or index wrongly
FUSING = {"ADD", "SUB", "MUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}


@dataclass(frozen=True)
class Builtin:
    name: str
    inputs: Sequence[Value]
    options: str = ""  # the table's name, without "Options"
    fields: dict[str, Any] = field(default_factory=dict)
    typed: Sequence[Value] = ()  # the tensors that choose the kernel, if not just the node's first input
    drops_axis: bool = False  # its result lacks the node's last axis, which has one element


Choose = Callable[[Node, Runtime], Builtin | None]
_CHOICES: dict[str, list[Choose]] = {}


def kind(value: Value) -> str:
    """A value's type, as the runtime table spells it."""
    return f"q{value.dtype}" if value.quant else str(value.dtype)


def builtin_for(node: Node, runtime: Runtime) -> Builtin | None:
    tensors = (*node.inputs, *node.outputs)
    if not all(value.size for value in tensors):
        return None
    if node.op != "reshape" and not all(value.rank <= MAX_RANK for value in tensors):
        return None
    if node.op != "reshape" and not node.outputs[0].rank:
        return None
    for choose in _CHOICES.get(node.op, ()):
        found = choose(node, runtime)
        if found and all(runtime.has(found.name, kind(x)) for x in found.typed or node.inputs[:1]):
            return found
    return None


def has_builtin(op: str) -> bool:
    return op in _CHOICES


def _on_floats(*ops: str, integers: Callable[[Node], bool] = lambda _: False) -> Callable[[Choose], Choose]:
    """Registers a choice for these operators. A quantized node reaches it only if `integers` agrees."""

    def register(choose: Choose) -> Choose:
        def guarded(node: Node, runtime: Runtime) -> Builtin | None:
            return choose(node, runtime) if not node.quantized or integers(node) else None

        for op in ops:
            _CHOICES.setdefault(op, []).append(guarded)
        return choose

    return register


def _one_type(node: Node) -> bool:
    tensors = (*node.inputs, node.output)
    return len(set(map(kind, tensors))) == 1 and all(x.quant and not x.quant.scale.ndim for x in tensors)


def _one_scale(node: Node) -> bool:
    return node.inputs[0].quant == node.output.quant


def _moves(node: Node) -> bool:
    return only_moves(node) and not _quant(node.output).scale.ndim


def _quant(value: Value) -> Quant:
    assert value.quant
    return value.quant


def _near_scales(node: Node) -> bool:
    """Fixed-point sums and products hold only so wide a ratio between their scales."""
    if not _one_type(node):
        return False
    ratios = [float(_quant(x).scale / _quant(node.output).scale) for x in node.inputs]
    if node.op == "mul":
        return 2**-16 <= ratios[0] * float(_quant(node.inputs[1]).scale) < 1
    return all(2**-10 <= ratio < 2**8 for ratio in ratios)


def _fixed_output(node: Node) -> bool:
    scale, zero = FIXED_OUTPUTS[node.op]
    dtype = node.output.dtype
    return _one_type(node) and node.output.quant == Quant.of(scale, zero + 128 * (dtype.kind == "u"), dtype)


def _numbers(numbers: Any) -> Value:
    return constant(numbers, np.int32)


def _plain(ops: dict[str, str], integers: Callable[[Node], bool] = lambda _: False) -> None:
    """Operators with no attributes. Each is "NAME" or "NAME Options"."""

    @_on_floats(*ops, integers=integers)
    def choose(node: Node, _: Runtime) -> Builtin:
        name, _space, options = ops[node.op].partition(" ")
        fields = {"potScaleInt16": False} if name in ("ADD", "SUB") else {}
        return Builtin(name, node.inputs, options, fields, node.inputs[-1:])


_plain({"add": "ADD Add", "sub": "SUB Sub", "mul": "MUL Mul"}, _near_scales)
_plain({"sigmoid": "LOGISTIC", "tanh": "TANH"}, _fixed_output)
_plain({"hard_swish": "HARD_SWISH"}, _one_type)
_plain({op: op.upper() for op in ("ceil", "cos", "exp", "floor", "log", "neg", "sin", "sqrt")})
_plain({op: op.upper() for op in ("equal", "less", "less_equal", "maximum", "minimum")})
_plain({"absolute": "ABS", "div": "DIV Div", "power": "POW", "rint": "ROUND", "where": "SELECT_V2"})
_plain({"bit_and": "LOGICAL_AND", "bit_or": "LOGICAL_OR", "bit_not": "LOGICAL_NOT"})


@_on_floats("clip", integers=_one_scale)
def _relu(node: Node, _: Runtime) -> Builtin | None:
    name = {(0, math.inf): "RELU", (0, 6): "RELU6"}.get((node.attrs["low"], node.attrs["high"]))
    return Builtin(name, node.inputs) if name else None


@_on_floats("fmod")
def _floor_mod(node: Node, _: Runtime) -> Builtin | None:
    positive = all(x.op == "absolute" if x.data is None else x.data.min() >= 0 for x in node.inputs)
    return Builtin("FLOOR_MOD", node.inputs) if positive else None


@_on_floats("prelu")
def _prelu(node: Node, _: Runtime) -> Builtin | None:
    x, slope = node.inputs
    if x.shape != node.output.shape:
        return None
    if slope.data is not None and slope.size == 1:
        return Builtin("LEAKY_RELU", [x], "LeakyRelu", {"alpha": slope.data.item()})
    return Builtin("PRELU", node.inputs)


@_on_floats("gelu")
def _gelu(node: Node, _: Runtime) -> Builtin:
    return Builtin("GELU", node.inputs, "Gelu", {"approximate": node.attrs["approximate"]})


@_on_floats("cast")
def _cast(node: Node, _: Runtime) -> Builtin:
    ends = (node.inputs[0], node.output)
    source, target = (TYPE_CODES.get(str(value.dtype).upper()) for value in ends)
    return Builtin("CAST", node.inputs, "Cast", {"inDataType": source, "outDataType": target}, ends)


@_on_floats("convert", integers=lambda _: True)
def _convert(node: Node, runtime: Runtime) -> Builtin | None:
    x, y = node.inputs[0], node.output
    kinds = {kind(x), kind(y)}
    if x.data is not None or ("float32" not in kinds and kinds != {"qint8", "quint8"}):
        return None
    if x.quant and y.quant:
        both = all(runtime.has("DEQUANTIZE", each) for each in kinds)
        exact = both and x.quant.scale == y.quant.scale
        return Builtin("QUANTIZE", [x], typed=[x if x.dtype == np.uint8 else y]) if exact else None
    return Builtin("QUANTIZE" if y.quant else "DEQUANTIZE", [x], typed=[end for end in (x, y) if end.quant])


@_on_floats("softmax", integers=_fixed_output)
def _softmax(node: Node, _: Runtime) -> Builtin | None:
    last = node.attrs["axis"] == node.output.rank - 1
    return Builtin("SOFTMAX", node.inputs, "Softmax", {"beta": 1.0}) if last else None


@_on_floats("mean", "reduce", integers=lambda node: _one_type(node) and node.attrs["axes"] == (1, 2))
def _reduce(node: Node, _: Runtime) -> Builtin | None:
    name = {None: "MEAN", "sum": "SUM", "max": "REDUCE_MAX", "prod": "REDUCE_PROD"}.get(
        node.attrs.get("kind")
    )
    if not name or not node.attrs["axes"]:
        return None
    axes = [axis % node.output.rank for axis in node.attrs["axes"]]
    return Builtin(name, [node.inputs[0], _numbers(axes)], "Reducer", {"keepDims": True})


@_on_floats("top")
def _arg_max(node: Node, _: Runtime) -> Builtin | None:
    x = node.inputs[0]
    if node.attrs["count"] > 1 or not node.attrs["largest"] or x.rank != 2:
        return None
    return Builtin(
        "ARG_MAX", [x, _numbers([1])], "ArgMax", {"outputType": TYPE_CODES["INT64"]}, drops_axis=True
    )


@_on_floats("rms_norm")
def _rms_norm(node: Node, _: Runtime) -> Builtin | None:
    return Builtin("RMS_NORM", node.inputs, "RmsNorm", node.attrs) if node.output.rank >= 3 else None


@_on_floats("instance_norm")
def _instance_norm(node: Node, _: Runtime) -> Builtin | None:
    y, attrs = node.output, node.attrs
    if y.rank != 4 or not attrs["channels_last"] or attrs["groups"] != y.shape[-1]:
        return None
    return Builtin("INSTANCE_NORM", node.inputs, "InstanceNorm", {"epsilon": attrs["epsilon"]})


@_on_floats("reshape", integers=_moves)
def _reshape(node: Node, _: Runtime) -> Builtin:
    return reshaping(node.inputs[0], node.output.shape)


def reshaping(x: Value, shape: Shape) -> Builtin:
    if not shape:  # which would be an empty constant, and that reads as no constant at all
        return Builtin("SQUEEZE", [x], "Squeeze", {"squeezeDims": list(range(x.rank))})
    return Builtin("RESHAPE", [x, _numbers(shape)], "Reshape", {"newShape": list(shape)})


@_on_floats("transpose", integers=_moves)
def _transpose(node: Node, _: Runtime) -> Builtin:
    return Builtin("TRANSPOSE", [node.inputs[0], _numbers(node.attrs["axes"])], "Transpose")


@_on_floats("expand", integers=_moves)
def _expand(node: Node, _: Runtime) -> Builtin | None:
    x, y = node.inputs[0], node.output
    return Builtin("BROADCAST_TO", [x, _numbers(y.shape)], "BroadcastTo") if x.rank == y.rank else None


@_on_floats("slice", integers=_moves)
def _slice(node: Node, _: Runtime) -> Builtin | None:
    ranges = node.attrs["ranges"]
    if any(part.step != 1 and len(part) > 1 for part in ranges):
        return None
    starts = _numbers([part.start for part in ranges])
    return Builtin("SLICE", [node.inputs[0], starts, _numbers(node.output.shape)], "Slice")


@_on_floats("slice", integers=_moves)
def _strided_slice(node: Node, _: Runtime) -> Builtin:
    steps = [part.step if len(part) > 1 else 1 for part in node.attrs["ranges"]]
    starts = [part.start for part in node.attrs["ranges"]]
    stops = [part[-1] + np.sign(step) for part, step in zip(node.attrs["ranges"], steps, strict=True)]
    to_the_front = sum(1 << axis for axis, stop in enumerate(stops) if stop < 0)
    bounds = map(_numbers, (starts, stops, steps))
    return Builtin("STRIDED_SLICE", [node.inputs[0], *bounds], "StridedSlice", {"endMask": to_the_front})


@_on_floats("concat", integers=_moves)
def _concat(node: Node, _: Runtime) -> Builtin:
    return Builtin("CONCATENATION", node.inputs, "Concatenation", {"axis": node.attrs["axis"]})


@_on_floats("pad", integers=_moves)
def _pad(node: Node, _: Runtime) -> Builtin:
    x, pads, fill = node.inputs[0], _numbers(node.attrs["pads"]), node.attrs["value"]
    if fill == 0:
        return Builtin("PAD", [x, pads], "Pad")
    if x.quant:
        fill = np.clip(np.rint(np.float64(fill) / x.quant.scale) + x.quant.zero, *x.quant.limits)
    return Builtin("PADV2", [x, pads, constant([fill], x.dtype, x.quant)], "PadV2")


@_on_floats("gather", integers=_moves)
def _gather(node: Node, _: Runtime) -> Builtin | None:
    indices = node.inputs[1]
    if kind(indices) not in ("int32", "int64") or not indices.rank:
        return None
    return Builtin("GATHER", node.inputs, "Gather", {"axis": node.attrs["axis"]})


@_on_floats("resize", integers=_one_scale)
def _resize(node: Node, _: Runtime) -> Builtin | None:
    x, y, given = node.inputs[0], node.output, node.attrs["samplings"]
    if x.rank != 4 or given[0] or given[3]:
        return None
    axes = [given[axis] or Sampling(x.shape[axis], x.shape[axis]) for axis in (1, 2)]
    # The runtimes place a nearest neighbour in float32, which is sure only between whole multiples.
    forms = [(False, False, True)] if all(axis.size % axis.source == 0 for axis in axes) else []
    forms += [(True, False, True), (True, True, False), (True, False, False)]
    for linear, corners, centres in forms:
        if all(axis.same_as(sampling(axis.source, axis.size, linear, corners, centres)) for axis in axes):
            name = "RESIZE_BILINEAR" if linear else "RESIZE_NEAREST_NEIGHBOR"
            fields = {"alignCorners": corners, "halfPixelCenters": centres}
            return Builtin(name, [x, _numbers(y.shape[1:3])], name.title().replace("_", ""), fields)
    return None


def sliding(image: Shape, window: Window, result: Shape) -> dict[str, int] | None:
    """The options for a window that gives `result`, if SAME or VALID padding does."""
    if len(image) != 4:
        return None
    space, fields = image[1:3], {"strideH": window.strides[0], "strideW": window.strides[1]}
    for padding, pads in ((VALID, ((0, 0), (0, 0))), (SAME, same_pads(space, window))):
        axes = zip(space, pads, window.pads, window.spans, window.strides, result[1:3], strict=True)
        if all(
            ours[0] == theirs[0] and (size + sum(theirs) - span) // stride + 1 == count
            for size, theirs, ours, span, stride, count in axes
        ):
            return fields | {"padding": padding}
    return None


@_on_floats("pool", "average_pool", integers=_one_scale)
def _pool(node: Node, _: Runtime) -> Builtin | None:
    x, window = node.inputs[0], node.attrs["window"]
    fields = sliding(x.shape, window, node.output.shape)
    if not fields or window.spans != window.taps or node.attrs.get("kind") == "sum":
        return None
    if fields["padding"] == SAME and any(map(any, node.attrs.get("counted", ()))):
        return None
    fields |= {"filterHeight": window.taps[0], "filterWidth": window.taps[1]}
    return Builtin("MAX_POOL_2D" if node.op == "pool" else "AVERAGE_POOL_2D", [x], "Pool2D", fields)


@_on_floats("conv", integers=lambda _: True)
def _conv(node: Node, runtime: Runtime) -> Builtin | None:
    (x, w, bias), window, groups = node.inputs, node.attrs["window"], node.attrs["groups"]
    fields = sliding(x.shape, window, node.output.shape)
    if not fields or bias.data is None:
        return None
    if node.quantized:
        if not (operands := integer_operands(node, runtime)):
            return None
        w, bias = operands
    fields |= {"dilationHFactor": window.dilations[0], "dilationWFactor": window.dilations[1]}
    if groups > 1 and w.shape[-1] == 1 and w.data is not None:
        fields["depthMultiplier"] = w.shape[0] // groups
        return Builtin("DEPTHWISE_CONV_2D", [x, transpose(w, (3, 1, 2, 0)), bias], "DepthwiseConv2D", fields)
    if groups > 1 and not (runtime.grouped_conv and w.data is not None):
        return None
    return Builtin("CONV_2D", [x, w, bias], "Conv2D", fields)


@_on_floats("conv_transpose")
def _conv_transpose(node: Node, _: Runtime) -> Builtin | None:
    (x, w, bias), y, window = node.inputs, node.output, node.attrs["window"]
    fields = sliding(y.shape, window, x.shape)
    if not fields or not is_plain_transposed(node):
        return None
    return Builtin("TRANSPOSE_CONV", [_numbers(y.shape), w, x, bias], "TransposeConv", fields)


def is_plain_transposed(node: Node) -> bool:
    window, constants = node.attrs["window"], all(value.data is not None for value in node.inputs[1:])
    return constants and node.output.rank == 4 and node.attrs["groups"] == 1 and window.spans == window.taps


@_on_floats("matmul", integers=lambda _: True)
def _matmul(node: Node, runtime: Runtime) -> Builtin | None:
    x, w, *bias = node.inputs
    if w.data is None or w.rank > 2 or any(value.data is None for value in bias):
        plain = not node.quantized and not bias and x.data is None and x.rank == w.rank
        return Builtin("BATCH_MATMUL", [x, w], "BatchMatMul") if plain else None
    if x.rank > 2 and not runtime.dense_keeps_axes:
        return None
    inputs = [x, w, *(bias or [constant(np.zeros(w.shape[1], np.float32))])]
    if node.quantized:
        if not (operands := integer_operands(node, runtime)):
            return None
        inputs[1:] = operands
    inputs[1] = swap_last(inputs[1])
    return Builtin("FULLY_CONNECTED", inputs, "FullyConnected", {"keepNumDims": x.rank > 2})


def with_activation(builtin: Builtin, activation: int) -> Builtin:
    return replace(builtin, fields=builtin.fields | {"fusedActivationFunction": activation})
