"""Models with custom operators, from their files to a device."""

import importlib.util
import re
import runpy
import sys

import numpy as np
import onnx
import pytest

import edgewright as ew
from custom import samples
from edgewright.api.kernels import outputs_of
from edgewright.codegen import generate
from edgewright.ir import Graph, placeholder
from edgewright.kernels.choices import Choices
from edgewright.targets.cpu import Cpu
from small_models import EXAMPLES, parse

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
RNG = np.random.default_rng(0)
X, W, GAIN = (RNG.standard_normal(shape, np.float32) for shape in [(2, 5, 16), (16, 24), (24,)])
SAMPLES = RNG.standard_normal((32, *X.shape), np.float32)
KERNELS = """\
import edgewright as ew
from scaling import FACTOR

def application(x, gain, out, eps=0.0):
    out[...] = (x * gain + eps) * FACTOR

def arrangement(x, gain, out):
    x, out = x.tile((3, -1)), out.tile((3, -1))
    return x, gain.unsqueeze(0).tile((1, -1)).expand(x.shape), out

ew.register("mine.Scale", ew.make(arrangement, application, [ew.Tensor(n) for n in ("... n", "n", "... n")]))
"""


def network(operator, attributes="<eps = 0.25>"):
    nodes = f"h = MatMul(x, w)  n = mine.{operator} {attributes} (h, gain)  y = Relu(n)"
    return parse(f"net (float[2, 5, 16] x) => (float[2, 5, 24] y) {{ {nodes} }}", w=W, gain=GAIN)


def rms_norm(x, gain, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gain


@pytest.mark.slow
def test_an_onnx_model_is_verified_run_and_quantized():
    ew.register("mine.Norm", samples.rms_norm)
    model, want = ew.load(network("Norm")), np.maximum(rms_norm(X @ W, GAIN, 0.25), 0)
    assert next(model.source.answers([{"x": X}])).runtime == "onnx.reference"
    np.testing.assert_allclose(ew.build(model).open().run(X)["y"], want, atol=1e-5)
    quantized = ew.quantize(model, [{"x": x} for x in SAMPLES])
    np.testing.assert_allclose(ew.build(quantized).open().run(X)["y"], want, atol=0.1)


def test_a_kernel_that_differs_from_its_reference_is_not_built():
    ew.register("mine.Off", samples.rms_norm, reference=lambda x, gain, eps: rms_norm(x, gain, 40 * eps))
    with pytest.raises(ew.EdgeError, match=r"differs from onnx\.reference"):
        ew.build(ew.load(network("Off")))


@pytest.mark.parametrize("ending", ["circle", "tflite", "onnx"])
def test_other_formats_refuse_it_by_name(tmp_path, ending):
    ew.register("mine.Norm", samples.rms_norm)
    with pytest.raises(ew.UnsupportedError, match=r"(?s)custom operator mine\.Norm.*make_n"):
        ew.load(network("Norm")).save(tmp_path / f"net.{ending}")


def test_nodes_that_no_kernel_takes():
    ew.register("mine.Norm", samples.rms_norm)
    with pytest.raises(ew.UnsupportedError, match=r"(?s)mine\.Absent.*docs/custom-operators\.md"):
        ew.load(network("Absent"))
    with pytest.raises(ew.UnsupportedError, match=r"make_n.*attribute 'axis'"):
        ew.load(network("Norm", "<axis = 1>"))
    with pytest.raises(ew.UnsupportedError, match="takes float32 tensors, not int64"):
        ew.load(parse("net (int64[4] x) => (int64[4] y) { y = mine.Norm(x, x) }"))


@pytest.mark.slow
def test_edge_toml_names_the_kernels_and_the_cache_sees_an_edit(edge, tmp_path):
    onnx.save(network("Scale"), tmp_path / "net.onnx")
    np.savez(tmp_path / "in.npz", x=X)
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "scaling.py").write_text("FACTOR = 2")
    edge("init", "net.onnx", "--operators", "kernels.py")
    for factor in (2, 30):  # in a file that edge.toml does not name
        (tmp_path / "scaling.py").write_text(f"FACTOR = {factor}")
        edge("run", "--input", "in.npz", "--output", "out.npz")
        want = np.maximum((X @ W * GAIN + 0.25) * factor, 0)
        np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], want, atol=1e-3)
    assert "custom operator mine.Scale" in str(edge("profile", "--json").json["layers"])
    np.savez(tmp_path / "data.npz", x=SAMPLES)
    edge("verify", "--board", "rpi5", "--precision", "int8", "--data", "data.npz")
    (tmp_path / "kernels.py").write_text(KERNELS.replace("x * gain", "x.gain"))
    assert "kernels.py, line 5" in edge("build", status=2).err


@pytest.mark.slow
@needs_torch
def test_the_example_and_torchs_own_verdict(tmp_path, monkeypatch, capsys):
    import torch

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["custom_operator.py"])
    example = runpy.run_path(str(EXAMPLES / "custom_operator.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-3]) < 1e-5
    torch.export.save(torch.export.export(*example["network"]()), tmp_path / "net.pt2")
    assert "custom operator demo::squash" in [node.op for node in ew.load(tmp_path / "net.pt2").graph.nodes]
    ew.register("demo::squash", samples.rms_norm)
    with pytest.raises(ew.EdgeError, match="differs from torch"):
        ew.build(ew.load(tmp_path / "net.pt2"))


@pytest.mark.slow
@needs_torch
def test_a_torch_operator_without_a_kernel_points_to_the_docs():
    import torch

    @torch.library.custom_op("tests::unknown", mutates_args=())
    def unknown(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    unknown.register_fake(torch.empty_like)
    module = type("Net", (torch.nn.Module,), {"forward": lambda self, x: unknown(x)})()
    with pytest.raises(ew.UnsupportedError, match=r"(?s)unknown.*docs/custom-operators\.md"):
        ew.load(module, example_inputs=(torch.ones(3),))


def test_tuning_is_offered_other_block_sizes():
    a, b = placeholder((64, 96)), placeholder((96, 80))
    (y,) = outputs_of(samples.matmul.definition.bind([a.shape, b.shape], {}), [a, b])
    graph = Graph({"a": a, "b": b}, {"y": y})
    sources = {generate(graph, Cpu("neon"), choices=Choices(trial=trial)).source for trial in range(3)}
    assert len(sources) == 3


@pytest.mark.parametrize("sizes", [{}, {"m": 7, "n": 16, "k": 9}])
def test_multiply_adds_are_counted(sizes):
    assert samples.matmul.definition.bind([(20, 30), (30, 40)], sizes).macs == 20 * 30 * 40


def test_the_kernels_of_the_manual(tmp_path):
    manual = (EXAMPLES.parent / "docs/custom-operators.md").read_text()
    first, second = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "manual.py").write_text(f"{first}softmax = kernel\n{second}")
    names = runpy.run_path(str(tmp_path / "manual.py"))
    want = np.exp(2 * W) / np.exp(2 * W).sum(1, keepdims=True)
    np.testing.assert_allclose(names["softmax"].evaluate(W, sharpness=2), want, atol=1e-6)
    np.testing.assert_allclose(names["kernel"].evaluate(X[0], W), X[0] @ W, atol=1e-5)


@pytest.mark.slow
@needs_torch
def test_a_torch_operator_with_two_outputs_and_other_arguments():
    import torch

    @torch.library.custom_op("tests::both", mutates_args=())
    def both(x: torch.Tensor, by: list[int], flip: bool = True) -> tuple[torch.Tensor, torch.Tensor]:
        return x * by[0], (-x if flip else x) + by[1]

    def application(x, scaled, moved, by, flip):
        scaled[...], moved[...] = x * by[0], (-x if flip else x) + by[1]

    both.register_fake(lambda x, by, flip=True: (torch.empty_like(x), torch.empty_like(x)))
    ew.register("tests::both", ew.make(samples.in_runs, application, [ew.Tensor("...")] * 3))
    module = type("Net", (torch.nn.Module,), {"forward": lambda self, x: both(x, [2, 5])})()
    model = ew.load(module, example_inputs=(torch.from_numpy(X),))
    np.testing.assert_allclose(list(ew.build(model).open().run(X).values()), [2 * X, 5 - X])
