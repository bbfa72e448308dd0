"""How the operators that go step by step are written in ONNX: loops, branches, sorting and scatters."""

from collections.abc import Sequence

import numpy as np
import onnx

from edgewright.formats.onnx.emitter import Emitter, declared, integers
from edgewright.formats.onnx.spellings import spelling, working_type
from edgewright.ir.graph import Graph, Node, Value


def _subgraph(
    inner: Emitter, parameters: dict[str, Value], results: Sequence[str], like: Sequence[Value]
) -> onnx.GraphProto:
    # A subgraph must compute each of its outputs itself.
    outputs = [declared(inner.emit("Identity", name), y) for name, y in zip(results, like, strict=True)]
    return inner.finish([declared(*entry) for entry in parameters.items()], outputs)


@spelling("branch")
def _branch(out: Emitter, node: Node, condition: Value, *inputs: Value, **bodies: Graph) -> list[str]:
    branches = {}
    for attribute, body in (("then_branch", bodies["then"]), ("else_branch", bodies["otherwise"])):
        inner = out.inner()
        branches[attribute] = _subgraph(
            inner, {}, inner.inline(body, list(map(out.name, inputs))), node.outputs
        )
    return out.emit_many("If", [condition], len(node.outputs), **branches)


@spelling("loop")
def _loop(
    out: Emitter, node: Node, limit: Value, go: Value, *inputs: Value, body: Graph, carried: int, bound: int
) -> list[str]:
    """ONNX's loop carries one more value, the count of its steps."""
    inner, state = out.inner(), inputs[:carried]
    parameters = {out.fresh("state"): value for value in (limit, go, limit, *state)}
    step, _, _, *before = parameters
    again, *results = inner.inline(body, [step, *before, *map(out.name, inputs[carried:])])
    count = inner.emit("Add", step, integers(1))
    proto = _subgraph(
        inner, parameters, [again, count, *results], [go, limit, *list(body.outputs.values())[1:]]
    )
    most = out.emit("Min", limit, integers(bound))
    outputs = out.emit_many("Loop", [most, go, integers(0), *state], len(node.outputs), body=proto)
    for i, stack in enumerate(node.outputs[1 + carried :], 1 + carried):
        zeros = out.emit("Expand", np.zeros((), stack.dtype), integers([stack.size]))
        longer = out.emit("Concat", out.reshape(outputs[i], [-1]), zeros, axis=0)
        outputs[i] = out.reshape(out.emit("Slice", longer, *integers([[0], [stack.size]])), stack.shape)
    return outputs


@spelling("top")
def _top(out: Emitter, node: Node, x: Value, count: int, largest: bool) -> str:
    inputs = out.cast(x, working_type(x.dtype)), integers([count])
    return out.emit_many("TopK", inputs, 2, largest=largest)[1]


@spelling("accumulate")
def _accumulate(out: Emitter, node: Node, x: Value, kind: str, axis: int) -> str:
    wide = working_type(x.dtype)
    result = out.cast(x, wide)
    if kind == "sum":
        result = out.emit("CumSum", result, integers(axis))
    else:
        # This opset has no running product. Each round doubles how far back an element has reached.
        for reach in (1 << power for power in range((x.shape[axis] - 1).bit_length())):
            earlier = out.emit("Pad", result, integers([reach, -reach]), np.ones((), wide), integers([axis]))
            result = out.emit("Mul", result, earlier)
    return result if wide == x.dtype else out.cast(result, x.dtype)


@spelling("scatter")
def _scatter(out: Emitter, node: Node, x: Value, indices: Value, updates: Value, kind: str) -> str:
    reduction = {"set": "none", "sum": "add", "prod": "mul"}.get(kind, kind)
    return out.emit("ScatterND", x, out.reshape(indices, [indices.size, 1]), updates, reduction=reduction)
