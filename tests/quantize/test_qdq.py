"""Models that come quantized keep their own scales, and those that we save run in onnxruntime."""

import numpy as np
import onnx
import pytest

import edgewright as ew
from edgewright.formats.onnx.writer import write_onnx
from edgewright.ir import Graph, constant, placeholder
from edgewright.ir.integer import sums_integers
from edgewright.ir.movement import gather
from edgewright.ort import onnxruntime, open_session
from edgewright.quantize.assemble import float_nodes
from quantize.nets import Net, classifier, outputs, quantize, snr


def in_onnxruntime(proto, samples, optimize=False):
    """Unoptimised, it computes QDQ in float. Its own int8 kernels saturate on CPUs without VNNI."""
    session = open_session(proto.SerializeToString(), 1, optimize=optimize)
    return np.stack([session.run(None, {"x": x})[0] for x in samples])


def products(model):
    return [node for node in model.graph.nodes if node.op in ("conv", "matmul")]


def parsed(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> {text}')


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": "int16"},
        {"all_integer": True},
        {"all_integer": True, "budget": 50},
        {"runtime": "onnxruntime"},
    ],
    ids=str,
)
def test_a_saved_model_runs_in_onnxruntime_and_reads_back(tmp_path, options):
    net, model = classifier()
    result, fresh = quantize(model, net.samples(), **options), net.samples(16)
    result.save(tmp_path / "q.onnx")
    proto, expected = onnx.load(tmp_path / "q.onnx"), outputs(result, fresh)
    onnx.checker.check_model(proto, full_check=True)
    assert snr(expected, in_onnxruntime(proto, fresh)) > 45
    again = ew.load(tmp_path / "q.onnx")
    assert snr(expected, outputs(again, fresh)) > 45
    assert list(map(sums_integers, products(again))) == list(map(sums_integers, products(result)))
    assert bool(float_nodes(again.graph)) == bool(float_nodes(result.graph))


def test_int4_weights_and_tables_are_saved_small():
    net = Net(1)
    ids = placeholder((1, 40), np.int64, "x")
    model = ew.load(Graph({"x": ids}, {"y": net.dense(gather(constant(net.normal(100, 128)), ids, 0), 256)}))
    data = net.rng.integers(100, size=(32, 1, 40))
    result = quantize(model, data, precision="int4", budget=15)
    proto = write_onnx(result.graph)
    assert proto.ByteSize() < 100 * 128 + 0.8 * 128 * 256
    assert snr(outputs(result, data[:2]), in_onnxruntime(proto, data[:2])) > 90
    assert products(ew.load(proto))[0].inputs[1].quant == products(result)[0].inputs[1].quant


class Reader:
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(({"x": x} for x in self.samples), None)


@pytest.mark.parametrize(
    ("form", "activations", "per_channel"),
    [
        ("QDQ", "QInt8", True),
        ("QDQ", "QUInt8", False),
        ("QOperator", "QUInt8", True),
        ("QOperator", "QUInt8", False),
    ],
)
def test_onnxruntimes_static_quantization(tmp_path, form, activations, per_channel):
    onnxruntime()
    from onnxruntime import quantization as theirs

    net, model = classifier()
    model.save(tmp_path / "f.onnx")
    theirs.quantize_static(
        tmp_path / "f.onnx",
        tmp_path / "q.onnx",
        Reader(net.samples(16)),
        theirs.QuantFormat[form],
        per_channel=per_channel,
        reduce_range=True,
        activation_type=theirs.QuantType[activations],
    )
    proto, read, fresh = onnx.load(tmp_path / "q.onnx"), ew.load(tmp_path / "q.onnx"), net.samples(16)
    assert list(map(sums_integers, products(read))) == [True] * 6
    assert not float_nodes(read.graph)
    stored = {onnx.numpy_helper.to_array(tensor).tobytes() for tensor in proto.graph.initializer}
    assert all(node.inputs[1].quant.scale.tobytes() in stored for node in products(read))
    assert snr(in_onnxruntime(proto, fresh), outputs(read, fresh)) > 45


@pytest.mark.parametrize("fused", [False, True])
def test_onnxruntimes_dynamic_quantization(tmp_path, fused):
    ort = onnxruntime()
    from onnxruntime import quantization as theirs

    net, model = classifier()
    model.save(tmp_path / "f.onnx")
    path = tmp_path / "q.onnx"
    theirs.quantize_dynamic(tmp_path / "f.onnx", path, weight_type=theirs.QuantType.QUInt8)
    if fused:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "fused.onnx")
        ort.InferenceSession(path, options)
        path = tmp_path / "fused.onnx"
    fresh = net.samples(8)
    assert snr(in_onnxruntime(onnx.load(path), fresh), outputs(ew.load(path), fresh)) > 45


@pytest.mark.parametrize("zeros", [False, True])
def test_matmul_n_bits(zeros):
    net = Net(3, 80)
    arrays = {"b": net.rng.integers(256, size=(5, 3, 16), dtype=np.uint8), "s": np.abs(net.normal(15))}
    arrays |= {"z": net.rng.integers(256, size=10, dtype=np.uint8)} if zeros else {}
    proto = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> '
        "g (float[3, 80] x) => (float[3, 5] y) { y = "
        f"com.microsoft.MatMulNBits<K = 80, N = 5, bits = 4, block_size = 32>(x, {', '.join(arrays)}) }}"
    )
    proto.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()
    )
    fresh = net.samples(2)
    assert snr(in_onnxruntime(proto, fresh), outputs(ew.load(proto), fresh)) > 100


def test_scalar_constant_scales():
    proto = parsed("""g (float[4] x) => (float[4] y) {
        scale = Constant<value = float {0.5}>()
        zero = Constant<value = uint8 {2}>()
        q = QuantizeLinear(x, scale, zero)
        y = DequantizeLinear(q, scale, zero) }""")
    assert outputs(ew.load(proto), [np.float32([-3, 0.25, 0.75, 500])]).tolist() == [[-1, 0, 1, 126.5]]


def test_integers_that_are_read_with_another_scale_than_they_were_written():
    proto = parsed("""g (float[2] x) => (float[2] y)
        <float a = {0.5}, float b = {3}, int8 z = {1}, int8 o = {0}> {
        q = QuantizeLinear(x, a, z)
        y = DequantizeLinear(q, b, o) }""")
    assert outputs(ew.load(proto), [np.float32([1, -2])]).tolist() == [[9, -9]]


def test_a_16_bit_sum_that_would_overflow_is_made_in_float():
    proto = parsed("""g (float[1, 2000] x) => (float[1, 1] y) <float s = {1}, int16 z = {0}> {
        q = QuantizeLinear(x, s, z)
        a = DequantizeLinear(q, s, z)
        b = DequantizeLinear(w, s)
        y = MatMul(a, b) }""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full((2000, 1), 100, np.int8), "w"))
    assert outputs(ew.load(proto), [np.full((1, 2000), 30000, np.float32)]).item() == pytest.approx(6e9)
