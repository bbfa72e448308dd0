"""Takes torch.library operators that have a kernel through the export, as ONNX nodes of their namespace."""

from collections.abc import Callable, Sequence
from typing import Any

from edgewright.ir.graph import Shape

# "namespace::name" -> a function from the inputs' shapes and the other arguments to the outputs' shapes
OUTPUT_SHAPES: dict[str, Callable[[Sequence[Shape], dict[str, Any]], Sequence[Shape]]] = {}


def has_kernel(target: str) -> bool:
    """Of an operator as a .pt2 file names it."""
    return any(target == f"torch.ops.{name.replace('::', '.')}.default" for name in OUTPUT_SHAPES)


def with_onnx_nodes(program: Any) -> Any:
    """The exported program, with those operators replaced. torch's own module is what verifies them."""
    import torch

    graphs = [part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)]
    targets = {node.target for graph in graphs for node in graph.nodes if node.op == "call_function"}
    table = {op: _as_node(op) for op in targets if has_kernel(f"torch.ops.{op}")}
    return program.run_decompositions(table) if table else program


def _as_node(op: Any) -> Callable[..., Any]:
    import torch

    def node(*args: Any, **kwargs: Any) -> Any:
        arguments = {each.name: each.default_value for each in op._schema.arguments}
        arguments |= dict(zip(arguments, args, strict=False)) | kwargs
        tensors = [each for each in arguments.values() if isinstance(each, torch.Tensor)]
        options = {
            name: each for name, each in arguments.items() if not isinstance(each, torch.Tensor | None)
        }
        shapes = OUTPUT_SHAPES[op.name()]([tuple(map(int, tensor.shape)) for tensor in tensors], options)
        outputs = torch.onnx.ops.symbolic_multi_out(
            op.name(), tensors, options, dtypes=[torch.float32] * len(shapes), shapes=shapes, version=1
        )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return node
