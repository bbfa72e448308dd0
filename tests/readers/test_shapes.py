"""Several shapes in one package, and state that stays in the session."""

import numpy as np
import onnx
import pytest

import edgewright as ew
from edgewright.ort import open_session
from readers.onnx_text import normal, parse

pytestmark = pytest.mark.slow
WIDTH = 320


@pytest.fixture
def model():
    model = parse(
        f"""m (float[1,T,{WIDTH}] x, bool flip) => (float[1,{WIDTH},T] y, float[1,{WIDTH}] z) {{
            h = MatMul(x, W)
            s = If <then_branch = a () => (float[1,T,{WIDTH}] r) {{ r = Neg(h) }},
                    else_branch = b () => (float[1,T,{WIDTH}] r) {{ r = Relu(h) }}> (flip)
            y = Transpose <perm=[0,2,1]> (s) z = ReduceMean <axes=[1], keepdims=0> (s) }}""",
        17,
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(WIDTH, WIDTH) / 16, "W"))
    return model


def test_several_shapes_share_a_package_and_its_weights(model, tmp_path):
    lengths = (1, 7, 40)
    ew.build(ew.load(model, shapes={"x": [(1, n, WIDTH) for n in lengths]}), threads=2).save(
        tmp_path / "m.edge"
    )
    package, reference = ew.Package.load(tmp_path / "m.edge"), open_session(model.SerializeToString(), 1)
    assert package.manifest.weights_bytes < 1.1 * 4 * WIDTH**2
    with package.open() as session:
        for n in lengths:
            inputs = {"x": normal(1, n, WIDTH), "flip": np.array(n == 7)}
            for ours, theirs in zip(session.run(inputs).values(), reference.run(None, inputs), strict=True):
                np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)
        with pytest.raises(ew.EdgeError, match=r"built for the inputs .*\[1, 7, 320\].* not .*\[1, 8, 320\]"):
            session.run({"x": normal(1, 8, WIDTH), "flip": False})
        with pytest.raises(ew.EdgeError, match="index"):
            session.run({"x": normal(1, 40, WIDTH), "flip": False, "shape_index": 3})


def test_several_shapes_from_the_command_line(model, tmp_path, edge_here):
    onnx.save(model, tmp_path / "m.onnx")
    x = normal(1, 3, WIDTH)
    np.savez(tmp_path / "in.npz", x=x)
    options = ["--shape", f"x=1x3x{WIDTH}/1x9x{WIDTH}", "--fix", "flip=0"]
    edge_here(
        "run", tmp_path / "m.onnx", *options, "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz"
    )
    expected = open_session(model.SerializeToString(), 1).run(["y"], {"x": x, "flip": np.array(False)})[0]
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], expected, atol=1e-5, strict=True)


def test_a_key_value_cache_stays_in_the_session():
    model = parse(
        """m (float[1,2,1,8] q, int64[1] at, float[1,2,6,8] cache)
           => (float[1,2,1,8] y, float[1,2,6,8] next) {
           next = TensorScatter(cache, q, at) one = Constant <value_ints=[1]> () seen = Add(at, one)
           y = Attention(q, next, next, , , , seen) }""",
        24,
    )
    tokens = normal(6, 1, 2, 1, 8)
    with ew.build(ew.load(model, states={"cache": "next"}), threads=1).open() as session:
        for step, q in enumerate(tokens):
            keys = np.concatenate(tokens[: step + 1], 2)
            weights = np.exp(q @ keys.swapaxes(2, 3) / np.sqrt(8))
            expected = weights / weights.sum(-1, keepdims=True) @ keys
            np.testing.assert_allclose(session.run({"q": q, "at": [step]})["y"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ((1, 4, WIDTH), "go by input name"),
        ({"x": "1x4x320"}, "whole numbers"),
        ({"x": 4}, "whole numbers"),
        ({"x": (1, 4.5, WIDTH)}, "whole numbers"),
        ({"x": (1, None, WIDTH)}, "whole numbers"),
        ({"x": [(1, 4, WIDTH), 8]}, "whole numbers"),
    ],
)
def test_what_is_not_a_shape_is_refused(model, shapes, cause):
    with pytest.raises(ew.InputError, match=cause):
        ew.load(model, shapes=shapes)
