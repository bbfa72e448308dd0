"""The quantizer, judged by the evaluator's integer arithmetic on samples that it never saw."""

import json
import tracemalloc

import numpy as np
import pytest

import edgewright as ew
from circle.real_runtimes import run_everywhere
from edgewright.formats.circle import write_circle
from edgewright.ir import Graph, constant, evaluate, placeholder
from edgewright.ir.conv_transpose import conv_transpose
from edgewright.ir.elementwise import add, clip, mul, tanh
from edgewright.ir.integer import sums_integers
from edgewright.ir.linear import Window, conv
from edgewright.ir.movement import concat, gather
from edgewright.ir.operator import apply
from edgewright.passes import channels_last
from quantize.nets import Net, classifier, outputs, precisions, quantize, snr
from small_models import parse


@pytest.fixture(scope="module")
def trained():
    net, model = classifier()
    return model, net.samples(), net.samples(48)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"precision": "int16"},
        {"precision": "int4"},
        {"all_integer": True},
        {"runtime": "onnxruntime"},
        {"runtime": "tflite"},
        {"runtime": "onert"},
        {"runtime": "luci", "precision": "int16"},
    ],
    ids=str,
)
def test_the_budget_holds_on_new_samples_and_is_reported_truly(trained, options):
    model, data, fresh = trained
    result = quantize(model, data, **options)
    measured = snr(outputs(model, fresh), outputs(result, fresh))
    report = result.quantization
    assert measured >= 20
    assert report.snr_db["y"] == pytest.approx(measured, abs=2)
    assert (report.calibration_samples, report.held_out_samples) == (32, 32)
    assert report.weights_bytes < 0.45 * report.float_weights_bytes
    assert (result.inputs, result.outputs) == (model.inputs, model.outputs)
    assert any(map(sums_integers, result.graph.nodes))
    assert not any(node.quantized for node in model.graph.nodes)
    json.dumps(report.to_json(), allow_nan=False)


def test_a_channels_last_graph(trained):
    model, data, fresh = trained
    result = quantize(ew.load(channels_last(model.graph)), data)
    assert snr(outputs(model, fresh), outputs(result, fresh)) > 28


def test_the_same_data_gives_the_same_model(trained):
    model, data, fresh = trained
    first, second = (outputs(quantize(model, data), fresh[:2]) for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("all_integer", [False, True])
def test_a_tighter_budget_widens_more(trained, all_integer):
    model, data, fresh = trained
    loose, tight = (quantize(model, data, budget=budget, all_integer=all_integer) for budget in (20, "48dB"))
    assert snr(outputs(model, fresh), outputs(loose, fresh)) < 45
    assert snr(outputs(model, fresh), outputs(tight, fresh)) > 47
    assert tight.quantization.all_integer == loose.quantization.same_bits == all_integer


@pytest.mark.parametrize(("board", "wide"), [("x86-64-vnni", "int16"), ("rpi5", "int8 weights")])
def test_only_the_layer_that_hurts_stays_wide(board, wide):
    """Quiet and loud rows share every channel of the first input, and tanh makes them count alike."""
    net = Net(16, 32)
    hidden = tanh(net.dense(net.x, 32, name="first"))
    model = net.model(y=net.dense(clip(net.dense(hidden, 32, name="second"), 0), 32, name="third"))
    data = net.samples(96)
    data[:, 0] *= 200
    result = quantize(model, data[:64], board=board)
    assert precisions(result) == {"first": wide, "second": "int8", "third": "int8"}
    assert result.quantization.layers[0].narrowest_snr_db < 15 < 25 < result.quantization.layers[0].snr_db
    assert snr(outputs(model, data[64:]), outputs(result, data[64:])) > 20


def test_an_input_that_is_sometimes_loud_keeps_room_for_louder_ones():
    net = Net(8, 32)
    model = net.model(y=net.dense(net.x, 32))
    data = net.samples()
    data[::8] *= 4
    result, louder = quantize(model, data), 7 * net.samples(16)
    assert set(precisions(result).values()) == {"int8"}
    assert snr(outputs(model, louder), outputs(result, louder)) > 30


def test_samples_beyond_those_that_steer_the_search_can_still_widen_it():
    net = Net(8, 32)
    model = net.model(y=net.dense(net.dense(net.x, 32), 32), z=net.dense(tanh(net.x), 32, name="bounded"))
    data = net.samples(400)
    calm = quantize(model, data, board="rpi5")
    assert (calm.quantization.held_out_samples, set(precisions(calm).values())) == (200, {"int8"})
    data[np.random.default_rng(0).permutation(400)[150]] *= 8  # held out, but not among the first 64
    result = quantize(model, data, board="rpi5")
    assert [name for name, precision in precisions(result).items() if precision == "int8"] == ["bounded"]
    assert snr(outputs(model, data), outputs(result, data)) > 30


def test_a_loud_channel_is_smoothed_instead_of_widened():
    net = Net(32, 64)
    gains = np.where(np.arange(64) < 2, 100, 1).astype(np.float32)
    model = net.model(y=net.dense(net.x, w=net.normal(64, 64) / gains[:, None], name="dense"))
    data = net.samples(80) * gains
    result = quantize(model, data[:64])
    assert "SmoothQuant" in result.quantization.methods
    assert precisions(result) == {"dense": "int8"}
    assert snr(outputs(model, data[64:]), outputs(result, data[64:])) > 25


def test_uneven_channels_between_two_layers_are_equalised():
    net = Net(16, 32)
    gains = np.geomspace(1, 300, 32).astype(np.float32)
    hidden = clip(net.dense(net.x, w=net.normal(32, 32) * gains), 0)
    model = net.model(y=net.dense(hidden, w=net.normal(32, 32) / gains[:, None]))
    result, fresh = quantize(model, net.samples(), all_integer=True), net.samples(16)
    assert "cross-layer equalisation" in result.quantization.methods
    assert set(precisions(result).values()) == {"int8"}
    assert snr(outputs(model, fresh), outputs(result, fresh)) > 22


def test_int4_in_groups_gains_from_gptq_and_bias_correction():
    net = Net(64, 128)
    w = net.normal(128, 96)
    model = net.model(y=net.dense(net.x, w=w))
    data = net.normal(80, 64, 12) @ net.normal(12, 128) + 0.1 * net.samples(80) + 3
    result = quantize(model, data[:64], precision="int4")
    (product,) = result.graph.nodes
    stored = product.inputs[1]
    assert (stored.quant.bits, stored.quant.scale.shape) == (4, (4, 96))
    assert (stored.array.min(), stored.array.max()) == (-8, 7)
    assert {"GPTQ", "bias correction"} <= set(result.quantization.methods)
    steps = np.abs(w).reshape(4, 32, 96).max(1).repeat(32, 0) / 7
    plain = snr(data[64:] @ w, data[64:] @ (np.rint(w / steps) * steps))
    assert snr(outputs(model, data[64:]), outputs(result, data[64:])) > plain + 10


@pytest.mark.parametrize("options", [{}, {"all_integer": True}, {"runtime": "tflite"}], ids=str)
def test_scores_joined_to_boxes_survive(options):
    net = Net(1, 50, 16)
    boxes = mul(apply("sigmoid", net.dense(net.x, 4)), 640)
    model = net.model(y=concat([boxes, apply("sigmoid", net.dense(net.x, 3))], 2))
    result, fresh = quantize(model, net.samples(), **options), net.samples(8)
    assert list(result.quantization.snr_db) == ["y[:, :, 0:4]", "y[:, :, 4:7]"]
    assert np.abs(outputs(model, fresh) - outputs(result, fresh))[..., 4:].max() < 0.1


@pytest.mark.parametrize("options", [{"all_integer": True}, {"runtime": "onnxruntime"}], ids=str)
def test_tiny_weights_do_not_overflow_their_bias(options):
    net = Net(1, 4, 8, 8)
    w = net.normal(4, 1, 3, 3)
    w[0] *= 1e-7
    model = net.model(y=conv(net.x, constant(w), constant([5, 0, 0, 0], np.float32), Window.of([3, 3]), 4))
    result = quantize(model, net.samples(), **options)
    np.testing.assert_allclose(outputs(result, net.samples(2))[:, :, 0], 5, atol=0.1)
    (product,) = (node for node in result.graph.nodes if node.op == "conv")
    x, stored, bias = product.inputs
    assert bias.array[0] / (x.quant.scale * stored.quant.scale.flat[0]) < 2**30


@pytest.mark.parametrize(("precision", "depth"), [("int16", 2048), ("int8", 140_000)])
def test_long_sums_cannot_overflow(precision, depth):
    net = Net(2, depth)
    model = net.model(y=net.dense(net.x, w=np.ones((depth, 2))))
    data = np.linspace(0.1, 1, 8, dtype=np.float32)[:, None, None] * np.ones((2, depth), np.float32)
    result = quantize(model, np.concatenate([data] * 3), precision=precision)
    assert outputs(result, [100 * data[-1]]).min() > 0.9 * depth
    np.testing.assert_allclose(outputs(result, data), outputs(model, data), rtol=0.02)


def test_an_embedding_table_is_stored_in_bytes():
    net = Net(1)
    ids = placeholder((1, 8), np.int64, "x")
    model = ew.load(Graph({"x": ids}, {"y": net.dense(gather(constant(net.normal(500, 32)), ids, 0), 16)}))
    data = net.rng.integers(500, size=(72, 1, 8))
    result = quantize(model, data[:64])
    assert result.quantization.weights_bytes < 0.3 * result.quantization.float_weights_bytes
    assert snr(outputs(model, data[64:]), outputs(result, data[64:])) > 30


@pytest.mark.parametrize("runtime", ["onert", "tflite"])
def test_an_embedding_table_stays_in_bytes_in_a_file(runtime):
    net = Net(1)
    table = net.normal(2000, 32) * np.geomspace(0.1, 1, 2000, dtype=np.float32)[:, None]
    ids = placeholder((1, 8), np.int64, "x")
    model = ew.load(Graph({"x": ids}, {"y": gather(constant(table), ids, 0)}))
    data = net.rng.integers(-2000, 2000, size=(65, 1, 8))
    content = write_circle(quantize(model, data[1:], runtime=runtime).graph, runtime)
    assert len(content) < 0.3 * table.nbytes
    expected = table[data[0]]
    for (actual,) in run_everywhere(content, runtime, data[:1], [expected]).values():
        assert (np.abs(actual - expected) < np.abs(expected).max(2, keepdims=True) / 250).all()


def test_a_transposed_convolution_becomes_integer_products():
    net = Net(1, 8, 5, 5)
    window = Window.of([3, 3], [2, 2], pads=[(1, 1)] * 2)
    model = net.model(y=conv_transpose(net.x, constant(net.normal(6, 8, 3, 3)), None, window))
    result, fresh = quantize(model, net.samples()), net.samples(8)
    assert any(map(sums_integers, result.graph.nodes))
    assert snr(outputs(model, fresh), outputs(result, fresh)) > 30


def test_a_state_is_calibrated_on_the_stream():
    net = Net(4, 16)
    state = placeholder((4, 16), name="h")
    after = add(mul(state, 0.9), net.x)
    graph = Graph({"x": net.x, "h": state}, {"y": net.dense(state, 16), "next": after}, {"h": "next"})
    result = quantize(ew.load(graph), net.samples())
    inputs = {"x": net.normal(4, 16), "h": 2 * net.normal(4, 16)}
    assert result.graph.states == {"h": "next"}
    assert snr(evaluate(graph, inputs)["y"], evaluate(result.graph, inputs)["y"]) > 28


def test_a_budget_on_labels(trained):
    model, _, _ = trained
    data = classifier()[0].samples(400)
    labels = outputs(model, data).argmax(2).ravel()
    report = quantize(model, data, labels=labels, budget="2%").quantization
    assert (report.held_out_samples, report.float_score) == (336, 100)
    assert report.score >= 98
    with pytest.raises(ew.InputError, match="needs labels"):
        quantize(model, data, budget="2%")
    with pytest.raises(ew.InputError, match="do not fit the output 'y'"):
        quantize(model, data, labels=labels + 10, budget="2%")


def test_a_budget_on_the_users_metric(trained):
    model, data, fresh = trained
    expected = outputs(model, fresh)

    def metric(run):
        return -np.abs(np.stack([run({"x": x})["y"] for x in fresh]) - expected).mean()

    result = quantize(model, data, metric=metric, budget=0.003)
    assert np.abs(outputs(quantize(model, data), fresh) - expected).mean() > 0.004
    assert np.abs(outputs(result, fresh) - expected).mean() < 0.0033


@pytest.mark.parametrize("all_integer", [False, True])
def test_a_budget_that_cannot_be_met_fails(trained, all_integer):
    model, data, _ = trained
    with pytest.raises(ew.EdgeError, match="cannot meet the budget of 110 dB") as refusal:
        quantize(model, data, budget=110, all_integer=all_integer)
    assert refusal.value.exit_status == 1
    assert ("most of the noise from 'layer" in str(refusal.value)) == all_integer


def test_it_says_when_integers_are_not_faster(trained):
    model, data, _ = trained
    assert not quantize(model, data, board="rpi5").quantization.notes
    assert "not faster" in quantize(model, data, board="riscv64").quantization.notes[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"data": None}, "needs real samples"),
        ({"data": np.zeros((1, 3, 12, 12), np.float32)}, "holds one"),
        ({"data": np.zeros((64, 3, 12, 12), np.float32)}, "all 64 samples are the same"),
        (
            {"data": [np.arange(432, dtype=np.float32).reshape(1, 3, 12, 12)] * 8},
            "all 8 samples are the same",
        ),
        ({"precision": "int7"}, "int8, int16, int4"),
        ({"budget": "good"}, "25dB"),
        ({"budget": 0.5}, "needs a unit"),
        ({"budget": float("nan")}, "25dB"),
        ({"metric": print}, "needs a budget"),
        ({"labels": [1, 2, 3]}, "3 labels"),
        ({"precision": "int4", "all_integer": True}, "cannot be all-integer"),
        ({"precision": "int4", "runtime": "luci"}, "luci runs no int4"),
        ({"precision": "int16", "runtime": "onert"}, "onert has no int16"),
    ],
)
def test_bad_requests(trained, options, words):
    model, data, _ = trained
    with pytest.raises(ew.InputError, match=words):
        quantize(model, **{"data": data, **options})


def test_models_that_cannot_be_quantized(trained):
    model, data, _ = trained
    with pytest.raises(ew.InputError, match="quantized already"):
        quantize(quantize(model, data), data)
    net = Net(4)
    with pytest.raises(ew.UnsupportedError, match="no float32 convolution"):
        quantize(net.model(y=tanh(net.x)), net.samples())
    net = Net(4, 4)
    with pytest.raises(ew.InputError, match="'y' holds a NaN"):
        quantize(net.model(y=apply("sqrt", net.dense(net.x, 4))), net.samples())


@pytest.mark.slow
def test_memory_does_not_grow_with_the_samples():
    net = Net(1, 8, 48, 48)
    model = net.model(y=net.conv(net.conv(net.x, 16, 3, stride=4), 4, 3, stride=4))
    peaks = []
    for count in (128, 128, 320):  # the first also imports
        tracemalloc.start()
        quantize(model, (net.normal(1, 8, 48, 48) for _ in range(count)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 8 * net.x.nbytes


def test_layers_inside_branches_are_not_passed_off_as_quantized():
    proto = parse("net (float[N, 8] x) => (float[N, 8] y) { y = MatMul(x, w) }", w=Net(1).normal(8, 8))
    with pytest.raises(ew.UnsupportedError, match="one --shape"):
        quantize(ew.load(proto, shapes={"x": [(1, 8), (4, 8)]}), Net(4, 8).samples())


@pytest.mark.parametrize("runtime", ["onert", "circle"])
@pytest.mark.parametrize(("uneven", "scales"), [(0, [1, 1, 1]), (1, [1, 1]), (3, [32, 32, 32])])
def test_onert_gets_one_scale_a_layer_unless_most_layers_would_stay_float(runtime, uneven, scales):
    """Its float kernels are faster than those with a scale for each channel."""
    net = Net(8, 32)
    heads = {}
    for number in range(3):
        w = net.normal(32, 32)
        w[:, 0] = 0
        w[0, 0] = 3000 if number < uneven else 1  # meets an input that is always zero
        heads[f"y{number}"] = net.dense(net.x, w=w)
    result = quantize(net.model(**heads), net.samples() * (np.arange(32) > 0), runtime=runtime)
    weights = [node.inputs[1].quant for node in result.graph.nodes if sums_integers(node)]
    assert [np.unique(quant.scale).size for quant in weights] == scales
    assert result.quantization.speedup is None
