"""torch models, read through the exporter and held to torch itself."""

import io
import json
import zipfile

import numpy as np
import pytest

import edgewright as ew
from edgewright.errors import InputError, UnsupportedError
from edgewright.formats.onnx.reader import read_onnx
from edgewright.formats.torch import to_onnx
from edgewright.ir import evaluate

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def check(exported):
    """Compares on inputs that the exporter never saw, and returns the graph."""
    random = np.random.default_rng(0)
    arrays = {
        name: random.normal(size=x.shape).astype(x.dtype) if x.dtype.kind == "f" else x
        for name, x in exported.examples.items()
    }
    graph = read_onnx(exported.onnx)
    ours, theirs = evaluate(graph, arrays), exported.run(arrays)
    assert list(ours) == list(theirs)
    for name, expected in theirs.items():
        np.testing.assert_allclose(ours[name], expected, rtol=1e-4, atol=1e-5, err_msg=name, strict=True)
    return graph


def small_net():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.5))


def test_a_module_in_training_mode_is_exported_as_in_eval_mode_and_left_unchanged():
    module, x = small_net(), torch.randn(2, 3, 6, 6)
    module[2].eval()
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    exported = to_onnx(module, x)
    graph = check(exported)
    assert [part.training for part in module.modules()] == [True, True, True, False, True]
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())
    result = evaluate(graph, exported.examples)["output"]
    np.testing.assert_allclose(result, module.eval()(x).detach(), atol=1e-5)
    assert "0/Conv" in [source for node in graph.nodes for source in node.sources]


def test_keyword_arguments_and_nested_outputs():
    class Nested(nn.Module):
        def forward(self, x, pair, *, gain, flip=False, times=1, nothing=None):
            y = -x * times if flip else x
            return {"x": y * gain, "parts": (pair[0] + 1, [pair[1], None]), "mul": x * 2}

    x = torch.randn(3)
    graph = check(to_onnx(Nested(), (x, (x, x)), {"flip": True, "times": 3, "nothing": None, "gain": x}))
    assert list(graph.inputs) == ["x", "pair_0", "pair_1", "gain"]
    assert list(graph.outputs) == ["x_out", "parts_0", "parts_1_0", "mul"]


def test_numbers_among_the_results_become_outputs_and_text_is_left_out():
    class Chatty(nn.Linear):
        def forward(self, x):
            return None, super().forward(x), len(x), "text", 0.5, True, x.argmax().item()

    x = torch.arange(5.0)
    for source in (Chatty(5, 2), torch.export.export(Chatty(5, 2), (x,))):
        graph = check(to_onnx(source, x))
        outputs = evaluate(graph, {"x": np.float32([0, 9, 0, 0, 0])})
        assert list(outputs) == ["output_1", "output_2", "output_4", "output_5", "output_6"]
        assert [array.item() for array in outputs.values() if not array.ndim] == [5, 0.5, True, 1]
    with pytest.raises(UnsupportedError, match="returns no tensor"):
        to_onnx(nn.Identity(), (None,))


def test_a_file_is_converted_again_only_if_its_graph_or_weights_change(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "net.py").write_text(
        "import os, torch\n"
        "def make():\n"
        "    weight, slope, width = map(float, os.environ['NET'].split())\n"
        "    net = torch.nn.Sequential(torch.nn.Linear(1, 1, bias=False), torch.nn.LeakyReLU(slope))\n"
        "    torch.nn.init.constant_(net[0].weight, weight)\n"
        "    return net, (torch.ones(int(width), 1),)\n"
    )
    for weight, slope, width, kept in [
        (2, 0.5, 1, 1),
        (2, 0.5, 1, 1),
        (4, 0.5, 1, 2),
        (4, 2, 1, 3),
        (4, 2, 3, 4),
    ]:
        monkeypatch.setenv("NET", f"{weight} {slope} {width}")
        graph = ew.load(f"{tmp_path}/net.py:make").graph
        result = evaluate(graph, {"input": -np.ones((width, 1), np.float32)})["output"]
        assert result.tolist() == [[-weight * slope]] * width
        assert len(list(tmp_path.glob("cache/exports/*/"))) == kept


def test_a_bfloat16_module_is_read_as_float32():
    module, x = nn.Linear(4, 3).bfloat16(), torch.randn(2, 4)
    graph = ew.load(module, example_inputs=x.bfloat16()).graph
    actual = evaluate(graph, {"input": x.numpy()})["output"]
    np.testing.assert_allclose(actual, module.float()(x).detach(), atol=1e-6, strict=True)


def test_a_module_that_cannot_be_exported_gets_the_cause():
    class Moody(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(UnsupportedError, match="data-dependent"):
        to_onnx(Moody(), torch.ones(2))
    with pytest.raises(InputError, match="fails on its example inputs"):
        to_onnx(small_net(), torch.ones(1, 5, 6, 6))
    with pytest.raises(InputError, match="needs example inputs"):
        to_onnx(small_net())


def test_a_module_with_hidden_state_is_refused_and_left_unchanged():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.total.add_(x)
            return self.total * 2

    module = Counting()
    with pytest.raises(UnsupportedError, match="changes its buffer 'total'"):
        to_onnx(module, torch.ones(2))
    assert not module.total.any()


def test_factory(tmp_path, capsys):
    (tmp_path / "neighbour_of_net.py").write_text("WIDTH = 3")
    (tmp_path / "net.py").write_text(
        "import torch, neighbour_of_net as n\n"
        "def make():\n    print('hello')\n    return torch.nn.Linear(n.WIDTH, 2), (torch.ones(1, 3),)\n"
        "def broken():\n    return 1 / 0\n"
        "def bare():\n    return torch.nn.ReLU()\n"
    )
    assert check(to_onnx(f"{tmp_path}/net.py:make")).outputs["output"].shape == (1, 2)
    assert not capsys.readouterr().out
    for spec, message in {
        "net.py:broken": "line 6, raised ZeroDivisionError",
        "net.py:bare": r"must return \(module, example_inputs\)",
        "net.py:other": "has no function 'other'",
        "net.py": "FILE.py:FUNCTION",
        "gone.py:make": "no such file",
    }.items():
        with pytest.raises(InputError, match=message):
            to_onnx(f"{tmp_path}/{spec}")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("pt2") / "net.pt2"
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(small_net().eval(), (torch.randn(2, 3, 6, 6),), dynamic_shapes=shapes)
    torch.export.save(program, path)
    return path


def edited(saved, folder, ending, edit):
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(folder / "edited.pt2", "w") as target:
        for name in source.namelist():
            target.writestr(name, edit(source.read(name)) if name.endswith(ending) else source.read(name))
    return folder / "edited.pt2"


def test_pt2(saved):
    assert check(to_onnx(saved)).outputs["output"].shape == (2, 4, 4, 4)


class Touch:
    """Makes a file as it is unpickled, and then is `{}`."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return eval, (f"open({str(self.path)!r}, 'w').close() or {{}}",)


def test_a_pt2_that_would_run_code_needs_trust(saved, tmp_path):
    mark, pickled = tmp_path / "ran", io.BytesIO()
    torch.save((Touch(mark), {}), pickled)
    code = f"open({str(mark)!r}, 'w')"
    edits = [
        ("weights_config.json", lambda text: text.replace(b'"use_pickle": false', b'"use_pickle": true')),
        ("model.json", lambda text: text.replace(b'"expr_str": "', f'"expr_str": "{code} and '.encode())),
        ("model.json", lambda text: text.replace(b"torch.ops.aten.relu.default", b"torch.load")),
        ("model.pt", lambda _: pickled.getvalue()),
    ]
    for ending, edit in edits:
        path = edited(saved, tmp_path, ending, edit)
        with pytest.raises(InputError, match="--trust"):
            to_onnx(path)
    guarded = lambda text: json.dumps(json.loads(text) | {"guards_code": [code]})  # noqa: E731
    to_onnx(edited(saved, tmp_path, "model.json", guarded))
    assert not mark.exists()
    trusted = io.BytesIO()
    torch.save(((torch.ones(2, 3, 6, 6),), Touch(mark)), trusted)
    to_onnx(
        edited(saved, tmp_path, "model.pt", lambda _: trusted.getvalue()), torch.ones(2, 3, 6, 6), trust=True
    )
    assert mark.exists()


def test_files_that_are_no_pt2(saved, tmp_path):
    (tmp_path / "short.pt2").write_bytes(saved.read_bytes()[:999])
    torch.save(small_net().state_dict(), tmp_path / "checkpoint.pt2")
    for name, message in {
        "short": "cut short",
        "checkpoint": "torch.export.save",
        "gone": "cannot read",
    }.items():
        with pytest.raises(InputError, match=message):
            to_onnx(tmp_path / f"{name}.pt2")
