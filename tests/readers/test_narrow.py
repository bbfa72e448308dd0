"""Models that come in narrow types: dynamically quantized, packed into a few bits, or in bfloat16."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import edgewright as ew
from edgewright.formats.onnx.reader import read_onnx
from edgewright.ir import evaluate
from edgewright.ir.integer import sums_integers
from edgewright.passes import simplify
from readers.onnx_text import RANDOM, Example, check, normal, parse

f32 = np.float32


def integers(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def dynamic(product, **arrays):
    """ONNX's reference is exact. onnxruntime's sums saturate on a CPU without VNNI."""
    nodes = f"q, s, z = DynamicQuantizeLinear(x) sums = {product} y = Cast <to=1> (sums)"
    return Example(nodes, reference=True, **arrays)


@pytest.mark.slow
def test_dynamic_quantization_sums_integers_exactly():
    rows, image, product = normal(2, 5, 70) + 1, normal(1, 4, 6, 7) - 1, "MatMulInteger(q, W, z, Z)"
    examples = {
        "signed": dynamic(product, x=rows, W=integers(np.int8, 70, 19), Z=np.int8(0)),
        "unsigned": dynamic(product, x=rows, W=integers(np.uint8, 70, 19), Z=np.uint8(131)),
        "by column": dynamic(product, x=rows, W=integers(np.uint8, 70, 19), Z=integers(np.uint8, 19)),
        "padded": dynamic(
            "ConvInteger <pads=[1,0,2,1], strides=[2,1]> (q, W, z, Z)",
            x=image,
            W=integers(np.uint8, 6, 4, 3, 3),
            Z=np.uint8(120),
        ),
        "depthwise": dynamic(
            "ConvInteger <pads=[1,1,1,1], group=4> (q, W, z)", x=image, W=integers(np.int8, 4, 1, 3, 3)
        ),
    }
    for example in examples.values():
        assert sum(map(sums_integers, simplify(read_onnx(example.model)).nodes)) == 1
    examples["two computed"] = dynamic("MatMulInteger(q, w, z)", x=rows, w=integers(np.int8, 2, 70, 3))
    check(examples, tolerance=0)


@pytest.mark.slow
def test_onnxruntimes_quantized_operators():
    arrays = {"x": integers(np.uint8, 2, 3, 4), "k": integers(np.uint8, 2, 3, 4), "c": normal(3, 4) > 0}
    arrays |= {"S": f32(0.02), "T": f32(1 / 256), "U": f32(0.037), "Z": np.uint8(0), "M": np.uint8(101)}
    arrays |= {"TABLE": integers(np.uint8, 9, 24), "SCALES": normal(9, 3), "ZEROS": integers(np.uint8, 9, 2)}
    nodes = [
        "QLinearSoftmax <axis=1, opset=11> (x, S, Z, T, Z)",
        "QLinearSoftmax <axis=1, opset=13> (x, S, Z, T, Z)",
        "QLinearWhere(c, x, S, Z, k, S, M, U, M)",
        "GatherBlockQuantized <block_size=16> (TABLE, ids, SCALES)",
        "GatherBlockQuantized <block_size=16> (TABLE, ids, SCALES, ZEROS)",
    ]
    check({text: Example(f"y = com.microsoft.{text}", ids=[[8, 0, 3]], **arrays) for text in nodes})


def test_bfloat16_is_read_as_float32():
    model = parse(
        """m (bfloat16[2,3] x) => (bfloat16[2,4] y) {
           p = MatMul(x, w) wide = Cast <to=1> (p) t = Tanh(wide)
           narrow = Cast <to=16> (t) y = Add(narrow, b) }"""
    )
    w = normal(3, 4).astype(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    bias = helper.make_tensor("b", TensorProto.BFLOAT16, [1], [0.5])
    model.graph.node.insert(0, helper.make_node("Constant", [], ["b"], value=bias))
    read, x = ew.load(model), normal(2, 3)
    assert "bfloat16" in read.graph.notes[0]
    assert model.graph.initializer[0].data_type == TensorProto.BFLOAT16
    for y in (evaluate(read.graph, {"x": x}), read.source.open("onnxruntime")({"x": x})):
        np.testing.assert_allclose(y["y"], np.tanh(x @ w.astype(f32)) + 0.5, atol=1e-6)
