"""The example model, and tiny ONNX models written in ONNX's own text."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

from edgewright.ort import open_session

EXAMPLES = Path(__file__).parents[1] / "examples"
DIGITS, DIGITS_DATA = EXAMPLES / "digits/digits.onnx", EXAMPLES / "digits/digits.npz"
PIXELS = ["--scale", "1/255", "--mean", "0", "--std", "1"]


def parse(text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "mine": 1]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in weights.items())
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model


def dense(seed=0, width=24):
    """Three layers, from x of [1, width] to y of [1, 8]."""
    random = np.random.default_rng(seed)
    sizes = {"a": (width, 32), "b": (32, 16), "c": (16, 8)}
    return parse(
        f"""net (float[1, {width}] x) => (float[1, 8] y) {{
            p = MatMul(x, a)  first = Relu(p)  q = MatMul(first, b)  second = Tanh(q)  y = MatMul(second, c)
        }}""",
        **{name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in sizes.items()},
    )


def running_sum():
    return parse(
        "net (float[4] x, float[4] sum) => (float[4] y, float[4] next) { next = Add(x, sum) y = Neg(next) }"
    )


def in_onnxruntime(model, feeds):
    session = open_session(model if isinstance(model, Path) else model.SerializeToString())
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))


def digit_samples():
    with np.load(DIGITS_DATA) as stored:
        return stored["image"][:, None], stored["labels"]


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (wanted.shape, wanted.dtype)
        assert np.abs(actual[name] - wanted).max() <= 1e-4 * np.abs(wanted).max()
