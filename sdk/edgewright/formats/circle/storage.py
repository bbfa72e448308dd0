"""Gives each quantized tensor a type that a runtime can store, without changing what the graph computes."""

from dataclasses import replace

import numpy as np

from edgewright.formats.circle.builtins import kind
from edgewright.formats.circle.call import real
from edgewright.ir.elementwise import convert, maximum, minimum, mul, rint
from edgewright.ir.graph import DType, Graph, Node, Quant, Value, constant
from edgewright.ir.operator import apply, apply_many
from edgewright.ir.rewrite import Op, remake, rewrite, rule, transform
from edgewright.targets.runtimes import Runtime


def storable(value: Value, runtime: Runtime) -> bool:
    quant = value.quant
    if quant is None:
        return runtime.has("RESHAPE", kind(value))
    whole = quant.scale.ndim == 0 and quant.bits == 8 * quant.dtype.itemsize
    return whole and runtime.has("DEQUANTIZE", kind(value)) and (quant.bits == 8 or not quant.zero.any())


def in_float(node: Node) -> list[Value]:
    """The node's real results, from its real inputs."""
    inputs = list(map(real, node.inputs))
    return inputs if node.op == "convert" else apply_many(node.op, inputs, node.attrs)


def _rounded(x: Value, quant: Quant) -> Value:
    """The real numbers that storing x would leave."""
    scale, zero = quant.spread(x.shape)
    low, high = quant.limits
    steps = rint(mul(x, 1 / scale))
    return mul(minimum(maximum(steps, low - zero), high - zero), scale)


def widen_unstorable(graph: Graph, runtime: Runtime) -> Graph:
    """A tensor that the runtime has no type for stays in float32, rounded as it would have been."""

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        kept = all(old.quant == new.quant for old, new in zip(node.inputs, inputs, strict=True))
        if kept and all(not y.quant or storable(y, runtime) for y in node.outputs):
            return None
        results = zip(in_float(replace(node, inputs=tuple(inputs))), node.outputs, strict=True)
        return [
            _rounded(result, y.quant) if y.quant and not storable(y, runtime) else convert(result, y.quant)
            for result, y in results
        ]

    return transform(graph, visit)


_LAYERS = ("conv", "matmul", "add", "sub", "mul", "average_pool", "mean")


@rule(Op(("clip", "convert"), Op(_LAYERS, name="layer"), name="y"), quantized=True)
def _round_in_the_layer(layer: Value, y: Value) -> Value | None:
    """Rounding keeps order, so it may come before a clip: circle's integer layers cannot write floats."""
    node = layer.producer
    if layer.quant or not y.quant or not node.inputs[0].quant:
        return None
    rounded = apply(node.op, *node.inputs, quant=y.quant, **node.attrs)
    return rounded if y.op == "convert" else remake(y.producer, [rounded])[0]


def round_in_layers(graph: Graph) -> Graph:
    return rewrite(graph, [_round_in_the_layer])


def eight_bits_as(graph: Graph, dtype: DType) -> Graph:
    """int8 and uint8 differ by 128 in every element and in the zero point. The graph's ends keep theirs."""

    def moved(quant: Quant | None) -> Quant | None:
        if quant is None or quant.bits != 8 or quant.dtype.itemsize != 1 or quant.dtype == dtype:
            return quant
        return Quant.of(quant.scale, quant.zero + (128 if dtype.kind == "u" else -128), dtype)

    converted: dict[Value, Value] = {}

    def operand(x: Value) -> Value:
        quant = moved(x.quant)
        if quant is x.quant:
            return x
        if x not in converted:
            flipped = None if x.data is None else (x.data.view(np.uint8) ^ 0x80).view(dtype)
            converted[x] = convert(x, quant) if flipped is None else constant(flipped, quant=quant)
        return converted[x]

    def visit(node: Node, inputs: list[Value]) -> list[Value] | None:
        if not node.quantized:
            return None
        quants = [moved(y.quant) for y in node.outputs]
        if node.op == "convert":
            return [convert(inputs[0], quants[0])]
        return apply_many(node.op, list(map(operand, inputs)), node.attrs, quants)

    outputs = transform(graph, visit).outputs
    return replace(
        graph, outputs={name: convert(outputs[name], y.quant) for name, y in graph.outputs.items()}
    )
