"""Quantized models, compiled and run, from Python and from the command line."""

import numpy as np
import pytest
from PIL import Image

import edgewright as ew
from edgewright.ir import Graph, Quant, constant, evaluate, placeholder
from edgewright.ir.elementwise import mul
from edgewright.ir.linear import Window, average_pool, matmul
from edgewright.ir.movement import reshape
from edgewright.ir.operator import apply
from edgewright.ir.reductions import mean, softmax
from kernels.harness import every_isa, run
from quantize.nets import Net, classifier, outputs, quantize, snr
from small_models import DIGITS, DIGITS_DATA

IMAGES = ["--scale", "1/255", "--mean", "0.5", "--std", "0.25"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, model = classifier()
    model.save("net.onnx")
    (tmp_path / "photos").mkdir()
    pixels = net.rng.integers(256, size=(40, 12, 12, 3), dtype=np.uint8)
    for number, each in enumerate(pixels):
        Image.fromarray(each).save(f"photos/{number}.png")
    return model, pixels, (pixels.transpose(0, 3, 1, 2)[:, None] / np.float32(255) - 0.5) / 0.25


@pytest.fixture(scope="module")
def all_integer():
    """Every kind of layer in a mobile classifier, in 8 bits and in 16."""
    net = Net(1, 3, 16, 16)
    x = apply("silu", net.conv(apply("hard_swish", net.conv(net.x, 16, 3)), 16, 3, groups=16))
    x = average_pool(mul(x, apply("sigmoid", net.conv(mean(x, [2, 3]), 16))), Window.of([2, 2], [2, 2]))
    model = net.model(y=softmax(net.dense(reshape(x, (16, 64)), 20), 1), features=x)
    results = [quantize(model, net.samples(32), all_integer=True, budget=budget) for budget in (15, 45)]
    assert all(result.quantization.same_bits for result in results)
    values = {f"{name}{i}": v for i, result in enumerate(results) for name, v in result.graph.outputs.items()}
    return Graph(model.graph.inputs, values), {"x": net.normal(1, 3, 16, 16)}


@every_isa
def test_an_all_integer_model_gives_the_evaluators_bits(all_integer, isa):
    got = run(*all_integer, isa)
    for name, expected in evaluate(*all_integer).items():
        np.testing.assert_array_equal(got[name], expected, err_msg=name)


@every_isa
def test_dot_products_do_not_saturate(isa):
    x = placeholder((4, 64), quant=Quant.of(1, 0, np.uint8))
    graph = Graph({"x": x}, {"y": matmul(x, constant(np.full((64, 16), 127), quant=Quant.of(1)))})
    assert (run(graph, {"x": np.full((4, 64), 255, np.uint8)}, isa)["y"] == 64 * 255 * 127).all()


@pytest.mark.slow
def test_camera_pixels_go_straight_into_the_quantized_model(project):
    model, pixels, floats = project
    result = ew.quantize(model, "photos", images=ew.Images("1/255", 0.5, 0.25, fold=True))
    assert result.quantization.timed
    with ew.build(result, threads=1).open() as session:
        actual = np.stack([session.run({"x": each[None]})["y"] for each in pixels])
    assert snr(outputs(model, floats), actual) > 25


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["onnx", "circle", "tflite"])
def test_edge_quantize(project, edge_here, ending):
    model, _, floats = project
    done = edge_here("quantize", "net.onnx", "--data", "photos", *IMAGES, "-o", f"q.{ending}", "--json")
    report = done.json
    assert report["all_integer"] == (ending != "onnx")
    measured = snr(outputs(model, floats), outputs(ew.load(f"q.{ending}"), floats))
    assert measured == pytest.approx(report["snr_db"]["y"], abs=3)
    assert measured > 20


def test_edge_quantize_shows_each_layer(project, edge_here):
    done = edge_here("quantize", "net.onnx", "--data", "photos", *IMAGES, "-o", "q.onnx", "--board", "rpi5")
    assert all(words in done.out for words in ("layer1", "int8", "20 dB on every output: met", "estimated"))


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "needs real samples"),
        (["--data", "photos"], 2, "--scale 1/255 --mean 0.485,0.456,0.406"),
        (["--data", "photos", *IMAGES, "--precision", "fp32"], 2, "no integer precision"),
        (["--data", "photos", *IMAGES, "--budget", "120dB"], 1, "cannot meet the budget"),
    ],
)
def test_edge_quantize_refuses_and_writes_nothing(project, edge_here, tmp_path, arguments, status, words):
    done = edge_here("quantize", "net.onnx", "-o", "q.onnx", *arguments, status=status)
    assert words in done.err
    assert not (tmp_path / "q.onnx").exists()


@pytest.mark.slow
def test_a_trained_model_deploys_in_int8_to_an_emulated_pi(edge_here):
    options = ["--precision", "int8", "--data", DIGITS_DATA, "--board", "rpi5", "--json"]
    (device,) = edge_here("deploy", DIGITS, *options).json["devices"]
    assert (device["ok"], device["emulated"]) == (True, True)
