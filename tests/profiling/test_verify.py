from dataclasses import replace

import numpy as np
import onnx
import pytest

import edgewright as ew
from small_models import dense, parse


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    with ew.connect("local", remote_dir=tmp_path_factory.mktemp("device")) as device:
        yield device


def spoiled(weights, value):
    """A model with one wrong weight, as if it had been misread, beside the right source."""
    proto = dense()
    (tensor,) = (tensor for tensor in proto.graph.initializer if tensor.name == weights)
    array = onnx.numpy_helper.to_array(tensor).copy()
    array[:, 0] = value
    tensor.raw_data = array.tobytes()
    return replace(ew.load(proto), source=ew.load(dense()).source)


@pytest.mark.parametrize(("weights", "layer"), [("a", "make_p"), ("b", "make_q"), ("c", "make_y")])
@pytest.mark.parametrize("value", [0.5, np.nan])
def test_the_first_layer_that_diverges_is_named(device, weights, layer, value):
    model = spoiled(weights, value)
    data = {"x": np.random.default_rng(0).uniform(size=(8, 24)).astype(np.float32)}
    result = ew.verify(ew.build(model, verify=False), device, model, data)
    assert (result.ok, result.reference, result.first_divergent.name) == (False, "onnxruntime", layer)
    with pytest.raises(ew.EdgeError, match=f"first layer that diverges is '{layer}'"):
        result.require()


def test_a_misread_model_is_not_built(tmp_path):
    for make in (ew.build, lambda model: ew.export_c(model, tmp_path)):
        with pytest.raises(ew.EdgeError, match="differs from onnxruntime"):
            make(spoiled("b", 0.5))


def test_an_opset_that_onnxruntime_refuses_has_another_reference(device):
    model = ew.load(parse("net (float[3] x) => (float[3] y) { y = Tanh(x) }", onnx.defs.onnx_opset_version()))
    result = ew.verify(ew.build(model), device, model)
    assert (result.ok, result.reference) == (True, "onnx.reference")


@pytest.mark.parametrize("body", ["y = Log(x) j = Identity(i)", "y = Identity(x) j = Div(i, i)"])
def test_seeded_inputs_keep_to_what_the_model_can_take(device, body):
    package = ew.build(
        ew.load(parse(f"net (float[9] x, int64[9] i) => (float[9] y, int64[9] j) {{ {body} }}"))
    )
    assert np.isfinite(package.cases()[1][0]["y"]).all()
    assert ew.verify(package, device).ok


def test_outputs_whose_size_depends_on_the_data(device):
    model = ew.load(parse("net (float[9] x) => (int64[1, n] y) { r = Relu(x) y = NonZero(r) }"))
    result = ew.verify(ew.build(model), device, model)
    assert (result.ok, result.reference) == (True, "onnxruntime")


def test_a_ranking_of_near_ties_is_left_to_real_samples(device):
    random = np.random.default_rng(0)
    text = """net (float[1, 64] x) => (float[1, 4000] s, int64[1, 2000] order, int64[1, 1] best) {
        s = MatMul(x, w)  top, order = TopK(s, k)  best = ArgMax <axis=1> (s)
    }"""
    model = ew.load(parse(text, w=random.normal(size=(64, 4000)).astype(np.float32), k=np.int64([2000])))
    package = ew.build(model)
    assert package.manifest.unchecked == ("order",)
    assert "'order' may turn on near-ties" in package.manifest.notes[0]
    device.deploy(package).close()
    seeded = ew.verify(package, device, model)
    assert [verdict.name for verdict in seeded.comparison.verdicts] == ["s", "best"]
    assert seeded.ok
    assert "but for 'order'" in seeded.inputs
    assert (
        len(ew.verify(package, device, model, {"x": np.ones((1, 64), np.float32)}).comparison.verdicts) == 3
    )


@pytest.mark.slow
def test_a_torch_module_stands_beside_both_references(device):
    import torch

    module = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU())
    model = ew.load(module, example_inputs=(torch.ones(1, 3, 8, 8),))
    profile = ew.profile(ew.build(model), device, model, seconds=0.02)
    assert [reference.name for reference in profile.references] == ["torch", "onnxruntime"]
    assert (profile.verification["ok"], profile.verification["reference"]) == (True, "torch")
