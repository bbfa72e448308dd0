"""Files as people really save and name them give what the clean ones give."""

import shutil
import tomllib
from dataclasses import replace

import numpy as np
import onnx
import pytest

from edgewright.resources import resource
from edgewright.targets.boards import find_board
from small_models import DIGITS, assert_close, dense, in_onnxruntime, parse

AWKWARD = "Zoë's modèles (v2) #1, 100%"
X = np.random.default_rng(0).normal(size=(1, 24)).astype(np.float32)
SAVED = {
    "Windows line ends": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "both, and no last line end": lambda text: text.rstrip().replace("\n", "\r\n").encode("utf-8-sig"),
}
each_way = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / AWKWARD).mkdir()
    return tmp_path / AWKWARD


@each_way
def test_a_config_in_another_folder_with_all_that_it_names(edge_here, folder, save):
    text = "net (float[1, n] x, float[3] k) => (float[1, n] y) { y = Mul(x, k) }"
    onnx.save(parse(text), folder / "Réseau.ONNX", format="protobuf")
    with (folder / "K.NPY").open("wb") as file:
        np.save(file, np.float64([1, 3, 2]))
    np.savez(folder.parent / "in.npz", x=np.ones((1, 3), np.float64))
    (folder / "LABELS.TXT").write_bytes(save("thé\ncafé au lait\neau\n"))
    (folder / "MINE.TOML").write_bytes(save(resource("boards/rpi5.toml").read_text()))
    keys = 'model = "Réseau.ONNX"\nboard = "MINE.TOML"\nlabels = "LABELS.TXT"\n'
    (folder / "edge.toml").write_bytes(save(f'{keys}[shapes]\nx = [1, 3]\n[fixed]\nk = "K.NPY"\n'))
    found = edge_here(
        "run", "--config", f"{AWKWARD}/edge.toml", "-i", "in.npz", "-o", "out.npz", "--json"
    ).json
    assert [each["label"] for each in found["top"]] == ["café au lait", "eau", "thé"]
    assert np.load(folder.parent / "out.npz")["y"].tolist() == [[1, 3, 2]]


@each_way
def test_a_board_file(folder, save):
    (folder / "My Pi.Toml").write_bytes(save(resource("boards/rpi5.toml").read_text()))
    assert find_board(folder / "My Pi.Toml") == replace(find_board("rpi5"), name="My Pi")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("option", ["--config", "--board", "--labels"])
def test_another_encoding_is_named_as_the_cause(edge_here, tmp_path, option, encoding):
    (tmp_path / "file.toml").write_text("# café\n", encoding)
    refused = edge_here("run", DIGITS, "-i", DIGITS.with_name("digits.npz"), option, "file.toml", status=2)
    assert "file.toml" in refused.err
    assert "utf-8" in refused.err.lower()


@pytest.mark.parametrize("ending", [".ONNX", ".Circle", ".TFLITE", ".EDGE"])
def test_endings_in_upper_case_are_written_and_read(edge_here, folder, ending):
    onnx.save(dense(), folder / "net.onnx")
    model, given, result = folder / f"NET{ending}", folder / "IN.NPZ", folder / "OUT.NPZ"
    edge_here("build" if ending == ".EDGE" else "convert", folder / "net.onnx", "-o", model)
    with given.open("wb") as file:
        np.savez(file, x=np.asfortranarray(X, ">f8"))
    edge_here("run", model, "-i", given, "-o", result)
    assert_close(dict(np.load(result)), in_onnxruntime(dense(), {"x": X}))


def test_float64_samples_quantize_as_float32_ones_do(edge_here, folder):
    onnx.save(dense(), folder / "net.onnx")
    samples = np.random.default_rng(0).normal(size=(32, 24)).astype(np.float32)
    for kind in ("float32", "float64"):
        np.savez(folder / f"{kind}.npz", x=samples.astype(kind))
        edge_here(
            "quantize", folder / "net.onnx", "--data", folder / f"{kind}.npz", "-o", folder / f"{kind}.tflite"
        )
    assert (folder / "float64.tflite").read_bytes() == (folder / "float32.tflite").read_bytes()


def test_float64_inputs_for_a_model_of_several_shapes(edge_here, tmp_path):
    onnx.save(parse("net (float[n] x) => (float[n] y) { y = Neg(x) }"), tmp_path / "net.onnx")
    np.savez(tmp_path / "in.npz", x=np.float64([1, 2]))
    edge_here("run", "net.onnx", "--shape", "x=2/4", "-i", "in.npz", "-o", "out.npz")
    assert np.load(tmp_path / "out.npz")["y"].tolist() == [-1, -2]


@pytest.mark.slow
def test_a_home_a_cache_and_a_model_with_awkward_names_in_a_plain_locale(edge, folder):
    shutil.copy(DIGITS, folder / "chiffres é.onnx")
    variables = {
        "HOME": str(folder),
        "EDGE_CACHE": str(folder / "cache"),
        "TMPDIR": str(folder),
        "ZIG_GLOBAL_CACHE_DIR": str(folder / ".cache/zig"),  # empty, as on a first use
        "LC_ALL": "C",
    }
    edge("init", f"{AWKWARD}/chiffres é.onnx", "--board", "rpi5", **variables)
    assert tomllib.loads((folder.parent / "edge.toml").read_text())["model"] == f"{AWKWARD}/chiffres é.onnx"
    edge("deploy", **variables)
    edge("profile", "--seconds", 0.05, "--report", folder / "é.html", **variables)
    (model,) = edge("status", "--json", **variables).json["devices"][0]["models"]
    assert (model["name"], model["path"].startswith(str(folder))) == ("chiffres é", True)
    assert "chiffres é" in (folder / "é.html").read_text()
