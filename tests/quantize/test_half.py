"""--precision fp16: dense products in float16, where their range and the budget allow."""

import numpy as np
import pytest

import edgewright as ew
from edgewright.ir.elementwise import mul
from edgewright.ir.norms import layer_norm
from quantize.nets import Net, classifier, outputs, precisions, quantize, snr


def half(model, data, **options):
    return quantize(model, data, precision="fp16", board="rpi5", **options)


def test_only_dense_products_narrow():
    net, model = classifier()
    result, fresh = half(model, net.samples()), net.samples(8)
    # The stem is 3x3 at stride 1, and the third layer is depthwise.
    assert precisions(result) == dict.fromkeys(["layer2", "layer4", "layer5", "layer6"], "float16")
    assert (result.precision, result.inputs, result.outputs) == ("fp16", model.inputs, model.outputs)
    assert 50 < snr(outputs(model, fresh), outputs(result, fresh)) < 90
    assert "float32" in precisions(half(model, net.samples(), budget=50)).values()


@pytest.mark.parametrize("gain", [3e4, 1e-6])
def test_values_outside_its_range_stay_in_float32(gain):
    net = Net(8, 32)
    normed = layer_norm(net.dense(net.x, w=20 * net.normal(32, 32), name="inside"), None, None, 1e-5)
    model = net.model(
        y=net.dense(mul(normed, normed), 32, name="after"), z=net.dense(net.x, w=gain * net.normal(32, 32))
    )
    result, fresh = half(model, net.samples()), net.samples(8)
    assert precisions(result) == {"inside": "float16", "after": "float16"}
    assert snr(outputs(model, fresh), outputs(result, fresh)) > 50
    np.testing.assert_array_equal(outputs(model, fresh, "z"), outputs(result, fresh, "z"))


def test_boards_and_runtimes_without_it_are_refused():
    net, model = classifier()
    with pytest.raises(ew.UnsupportedError, match="rpi4 has no fp16 arithmetic"):
        quantize(model, net.samples(), precision="fp16", board="rpi4")
    with pytest.raises(ew.UnsupportedError, match="onert does not compute in fp16"):
        half(model, net.samples(), runtime="onert")


@pytest.mark.slow
def test_the_emulated_board_keeps_what_was_reported():
    net, model = classifier()
    result, fresh = half(model, net.samples()), net.samples(16)
    with ew.connect("emulator") as device:
        session = device.open(ew.build(result, board="rpi5", threads=1))
        actual = np.stack([session.run({"x": x})["y"] for x in fresh])
    assert snr(outputs(model, fresh), actual) > result.quantization.snr_db["y"] - 3
