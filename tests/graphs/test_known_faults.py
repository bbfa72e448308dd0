"""Kinds of fault that converters have shipped, from an ONNX file to every target, against torch or ONNX."""

from functools import cache

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from torch.nn import functional

import edgewright as ew
from circle.real_runtimes import RUN
from edgewright.formats.circle import write_circle
from edgewright.formats.onnx.reader import read_onnx
from edgewright.ir import Graph, evaluate
from edgewright.measure.compare import compare
from edgewright.passes import channels_last, simplify
from graphs.checks import assert_all_close, assert_close, normal, run_as_onnx
from kernels import harness

node = helper.make_node
ISAS = ["c", "neon-dot", "avx2", "avx512-vnni"]


def model(nodes, x, opset=21, **constants):
    """From the input "x" to the output "y"."""
    inputs = [helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)]
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "case", inputs, [helper.make_empty_tensor_value_info("y")], tensors)
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    return onnx.shape_inference.infer_shapes(proto)


def by_reference(proto, x):
    return proto, x, ReferenceEvaluator(proto).run(None, {"x": x})[0]


def transposed_padding(stride=2, groups=1, dilation=1):
    x, w = normal(1, 16, 4, 4), normal(16, 3, 3, 3)
    options = {
        "strides": [stride] * 2,
        "pads": [1] * 4,
        "output_padding": [1, 1],
        "dilations": [dilation] * 2,
    }
    wanted = functional.conv_transpose2d(
        torch.tensor(x), torch.tensor(w), None, stride, 1, 1, groups, dilation
    )
    return (
        model([node("ConvTranspose", ["x", "w"], ["y"], group=groups, **options)], x, w=w),
        x,
        wanted.numpy(),
    )


def average_divisor(counted):
    x, shares = np.ones((1, 1, 3, 3), np.float32), np.float32([2 / 3, 1, 2 / 3] if counted else [1, 1, 1])
    pool = node("AveragePool", ["x"], ["y"], kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=counted)
    return model([pool], x), x, np.outer(shares, shares)[None, None]


def ceil_mode(op, size, taps, **options):
    x, function = (
        normal(1, 2, size, size),
        functional.max_pool2d if op == "MaxPool" else functional.avg_pool2d,
    )
    pool = node(
        op, ["x"], ["y"], kernel_shape=[taps] * 2, strides=[2, 2], pads=[1] * 4, ceil_mode=1, **options
    )
    return model([pool], x, 22), x, function(torch.tensor(x), taps, 2, 1, ceil_mode=True).numpy()


def resize(mode):
    x, scales = normal(1, 1, 3, 3), np.float32([1, 1, 2.5, 2.5])
    return by_reference(model([node("Resize", ["x", "", "s"], ["y"], mode=mode)], x, s=scales), x)


def old_softmax():
    x = normal(2, 3, 4)
    wanted = torch.tensor(x).flatten(1).softmax(1).reshape(x.shape).numpy()
    return model([node("Softmax", ["x"], ["y"])], x, 11), x, wanted


def equal_sizes():
    x, nodes = normal(1, 4, 4, 4), [node("Conv", ["x", "w"], ["t"]), node("Reshape", ["t", "s"], ["y"])]
    return by_reference(model(nodes, x, w=normal(4, 4, 1, 1), s=[1, 32, 2]), x)


def batch_of_two():
    x, layer = normal(2, 1, 2, 2), node("Conv", ["x", "w", "b"], ["y"])
    return by_reference(model([layer], x, w=normal(2, 1, 1, 1), b=np.float32([10, -20])), x)


def wide_layer_norm(dtype):
    """The squares overflow a half float."""
    x = (np.sign(normal(2, 32)) * 300 + normal(2, 32, seed=1)).astype(dtype)
    nodes = [
        node("ReduceMean", ["x"], ["mean"], axes=[-1]),
        node("Sub", ["x", "mean"], ["centred"]),
        node("Mul", ["centred", "centred"], ["squares"]),
        node("ReduceMean", ["squares"], ["variance"], axes=[-1]),
        node("Add", ["variance", "epsilon"], ["padded"]),
        node("Sqrt", ["padded"], ["deviation"]),
        node("Div", ["centred", "deviation"], ["y"]),
    ]
    wanted = functional.layer_norm(torch.tensor(x).float(), [32]).numpy().astype(dtype)
    return model(nodes, x, 13, epsilon=dtype(1e-5)), x, wanted


def scalar_scales():
    x = normal(2, 5)
    nodes = [
        node("Constant", [], ["s"], value=numpy_helper.from_array(np.array(0.05, np.float32))),
        node("Constant", [], ["z"], value=numpy_helper.from_array(np.array(3, np.int8))),
        node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        node("DequantizeLinear", ["q", "s", "z"], ["y"]),
    ]
    return by_reference(model(nodes, x), x)


def quantized(name, scale, zero):
    steps = f"{name} steps"
    return [
        node("QuantizeLinear", [name, scale, zero], [steps]),
        node("DequantizeLinear", [steps, scale, zero], [f"{name} real"]),
    ]


def largest_bytes():
    """Pairs of these products overflow the 16 bits in which AVX2 would add them."""
    x = np.full((2, 64), 255, np.float32)
    nodes = [
        *quantized("x", "one", "z"),
        node("DequantizeLinear", ["w", "one"], ["w real"]),
        node("MatMul", ["x real", "w real"], ["y"]),
    ]
    proto = model(nodes, x, one=np.float32(1), z=np.uint8(0), w=np.full((64, 16), 127, np.int8))
    return proto, x, np.full((2, 16), 64 * 255 * 127, np.float32)


CASES = {
    "transposed padding": transposed_padding,
    "transposed, grouped and dilated": lambda: transposed_padding(3, 2, 2),
    "average without padding": lambda: average_divisor(0),
    "average with padding": lambda: average_divisor(1),
    "ceil_mode drops a window": lambda: ceil_mode("MaxPool", 17, 2),
    "ceil_mode adds a window": lambda: ceil_mode("AveragePool", 6, 3, count_include_pad=1),
    "resize nearest": lambda: resize("nearest"),
    "resize linear": lambda: resize("linear"),
    "old softmax": old_softmax,
    "equal sizes": equal_sizes,
    "batch of two": batch_of_two,
    "wide layer norm": lambda: wide_layer_norm(np.float32),
    "scalar scales": scalar_scales,
    "largest bytes": largest_bytes,
}


@cache
def all_cases():
    """As one graph, with its inputs and the right outputs."""
    inputs, outputs, given, wanted = {}, {}, {}, {}
    for name, make in CASES.items():
        proto, given[f"{name} input"], wanted[name] = make()
        graph = read_onnx(proto)
        inputs[f"{name} input"], outputs[name] = graph.inputs["x"], graph.outputs["y"]
    return simplify(Graph(inputs, outputs)), given, wanted


def run_on(target, graph, inputs, like):
    if target in RUN:
        results = RUN[target](write_circle(graph, target), list(inputs.values()), list(like.values()))
        return dict(zip(like, results, strict=True))
    if target == "onnxruntime":
        return run_as_onnx(graph, inputs)
    return (
        evaluate(channels_last(graph), inputs)
        if target == "evaluator"
        else harness.run(graph, inputs, target)
    )


every_target = pytest.mark.parametrize("target", ["evaluator", "onnxruntime", "tflite", "onert", *ISAS])


@every_target
def test_models(target):
    graph, inputs, wanted = all_cases()
    assert wanted["transposed padding"].shape[2:] == (8, 8)
    assert wanted["ceil_mode drops a window"].shape[2:] == (9, 9)
    assert_all_close(run_on(target, graph, inputs, wanted), wanted)


def test_a_half_float_layer_norm_does_not_overflow():
    proto, x, wanted = wide_layer_norm(np.float16)
    with ew.build(ew.load(proto), verify=False).open() as session:
        np.testing.assert_allclose(session.run({"x": x})["y"], wanted, rtol=np.finfo(np.float16).eps)


def test_strided_input_arrays():
    proto, x, wanted = equal_sizes()
    channels_last_view = np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    with ew.build(ew.load(proto)).open() as session:
        for view in (
            np.asfortranarray(x),
            channels_last_view,
            np.flip(np.flip(x).copy()),
            x.repeat(2, 3)[..., ::2],
        ):
            assert not view.flags.c_contiguous
            assert_close(session.run({"x": view})["y"], wanted)


def quantize(proto, shape, **options):
    samples = [{"x": normal(*shape, seed=seed)} for seed in range(32)]
    return ew.quantize(ew.load(proto), samples, **options), samples[0]


@every_target
def test_a_bias_far_larger_than_its_weights(target):
    w, x = normal(4, 1, 3, 3), normal(1, 4, 6, 6)
    w[1] *= 1e-7
    proto = model([node("Conv", ["x", "w", "b"], ["y"], group=4)], x, w=w, b=np.float32([0, 5, 0, 1]))
    narrow, inputs = quantize(proto, x.shape, all_integer=True, runtime=target if target in RUN else "native")
    assert any(node.op == "conv" and node.inputs[1].quant for node in narrow.graph.nodes)
    y = run_on(target, narrow.graph, inputs, {"y": normal(1, 4, 4, 4)})["y"]
    np.testing.assert_allclose(y[0, 1], 5, atol=0.1)


def test_scores_survive_beside_boxes():
    x = normal(1, 8, 6, 6)
    nodes = [
        node("Conv", ["x", "w"], ["raw"]),
        node("Sigmoid", ["raw"], ["unit"]),
        node("Mul", ["unit", "size"], ["boxes"]),
        node("Conv", ["x", "v"], ["logits"]),
        node("Sigmoid", ["logits"], ["scores"]),
        node("Concat", ["boxes", "scores"], ["y"], axis=1),
    ]
    proto = model(nodes, x, w=normal(4, 8, 1, 1) / 3, v=normal(2, 8, 1, 1) / 3, size=np.float32(640))
    narrow, inputs = quantize(proto, x.shape)
    assert any(node.quantized for node in narrow.graph.nodes)
    wanted = by_reference(proto, inputs["x"])[2]
    got = evaluate(narrow.graph, inputs)["y"].copy()
    np.testing.assert_allclose(got[:, 4:], wanted[:, 4:], atol=0.02)
    assert compare(narrow.criteria, [{"y": wanted}], [{"y": got}]).ok
    got[:, 4:] = 0
    assert not compare(narrow.criteria, [{"y": wanted}], [{"y": got}]).ok


def test_external_data(tmp_path, monkeypatch):
    proto, x, wanted = equal_sizes()
    (tmp_path / "models").mkdir()
    path = tmp_path / "models/net.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="net.weights", size_threshold=0)
    monkeypatch.chdir(tmp_path)
    assert_close(evaluate(ew.load(path).graph, {"x": x})["y"], wanted)
    path.with_suffix(".weights").unlink()
    with pytest.raises(ew.EdgeError, match=r"net\.weights"):
        ew.load(path)
