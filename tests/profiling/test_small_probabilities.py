"""A detector that sees nothing gives only tiny probabilities, which onnxruntime itself rounds coarsely."""

import numpy as np
import onnx.parser

import edgewright as ew
from edgewright.measure.compare import compare


def model(body):
    text = f'<ir_version: 9, opset_import: ["": 17]> net (float[4, 50] x) => (float[50, 4] y) {{ {body} }}'
    return ew.load(onnx.parser.parse_model(text))


def judged(model, expected, error):
    runs = [[{"y": np.full((50, 4), value, np.float32)}] for value in (expected, expected + error)]
    return compare(model.criteria, *runs).ok


def test_they_are_judged_to_a_millionth():
    detector = model("k = Constant <value_float = 14.0> () z = Sub (x, k) p = Sigmoid (z) y = Transpose (p)")
    assert judged(detector, 1e-5, 2e-7)
    assert not judged(detector, 1e-5, 2e-6)
    x = np.zeros((4, 50), np.float32)
    with ew.connect("local") as device, device.open(ew.build(detector)) as session:
        np.testing.assert_allclose(session.run({"x": x})["y"], 1 / (1 + np.exp(14)), rtol=1e-5)


def test_other_small_outputs_are_judged_by_their_own_size():
    assert not judged(model("y = Transpose (x)"), 1e-5, 2e-7)
