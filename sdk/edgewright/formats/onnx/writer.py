"""Graph to ONNX."""

import onnx
from onnx import helper

from edgewright.formats.onnx import qdq, spellings_ordered  # noqa: F401  # they register spellings
from edgewright.formats.onnx.emitter import Emitter
from edgewright.formats.onnx.spellings import SPELLINGS, stays_whole
from edgewright.ir.graph import Graph
from edgewright.ir.rewrite import decompose
from edgewright.passes import channels_first
from edgewright.passes.qdq import split_qdq

OPSET = 21  # the first with 4-bit and blocked quantization, and one that deployed runtimes already take


def write_onnx(graph: Graph) -> onnx.ModelProto:
    """Any value may be an output. Tensors and nodes keep their source names where they still have them."""
    graph = decompose(split_qdq(channels_first(graph)), stays_whole)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(
        Emitter(SPELLINGS).graph(graph),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="edgewright",
    )
