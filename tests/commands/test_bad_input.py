"""Each gets one message with the cause and the way out, the right status, and leaves no file behind."""

import socket

import numpy as np
import onnx
import pytest

import edgewright as ew
from small_models import DIGITS, dense, parse

BAD = {
    "missing": ("build absent.onnx", "absent.onnx does not exist"),
    "folder": ("build home", "home is not a file"),
    "truncated": ("build cut.onnx", "cut short"),
    "empty": ("build empty.onnx", "not an ONNX model"),
    "checkpoint": ("build weights.pth", "torch.export.save"),
    "wrong kind": ("build in.npz", "Give a .onnx"),
    "no factory": ("build net.py", "net.py:make"),
    "not a package": ("deploy cut.edge", "not a whole .edge package"),
    "package to convert": ("convert cut.edge -o x.onnx", "not a whole .edge package"),
    "unsupported operator": ("build strange.onnx", "Frobnicate"),
    "no model": ("deploy", "edge init"),
    "board": ("build net.onnx --board rpi55", "Did you mean 'rpi5'"),
    "runtime": ("build net.onnx --runtime onxruntime", "Did you mean 'onnxruntime'"),
    "precision": ("build net.onnx --precision int9", "The choices are"),
    "toolchain": ("build net.onnx --toolchain msvc", "The choices are: gcc, zig"),
    "threads": ("build net.onnx --threads 0", "from 1 to 255"),
    "name": ("build net.onnx --name ../up", "cannot name a model"),
    "int8 without data": ("build net.onnx --precision int8", "--data"),
    "missing data": ("build net.onnx --data absent.npz", "absent.npz does not exist"),
    "shape of no input": ("build net.onnx --shape z=1x24", "no input 'z'"),
    "shape that is set": ("build net.onnx --shape x=1x25", "1x24"),
    "shape that is none": ("build net.onnx --shape x=big", "1x3x224x224"),
    "shape of size 0": ("build open.onnx --shape x=1x0", "1x0"),
    "one shape of size 0": ("build open.onnx --shape x=1x4/0x4", "0x4"),
    "state of no output": ("build net.onnx --state x=z", "no output 'z'"),
    "state of another shape": ("build net.onnx --state x=y", "cannot be the next value"),
    "fixed to words": ("build net.onnx --fix x=many", "numbers or a .npy"),
    "input name": ("run net.onnx -i misnamed.npz -o out.npz", "'x'"),
    "input shape": ("run net.onnx -i narrow.npz -o out.npz", "24"),
    "input type": ("run net.onnx -i words.npz -o out.npz", "words.npz"),
    "input missing": ("run net.onnx -i absent.npz", "absent.npz"),
    "output over input": ("run net.onnx -i in.npz -o in.npz", "would destroy"),
    "output over model": ("convert net.onnx -o net.onnx", "would destroy"),
    "quantized over model": ("quantize net.onnx --data in.npz -o net.onnx", "would destroy"),
    "installer over factory": ("build net.py:make --installer -o net.py", "would destroy"),
    "output over model at home": ("convert ~/../net.onnx -o net.onnx", "would destroy"),
    "no labels": ("run net.onnx -i in.npz --labels empty.onnx", "labels"),
    "output ending": ("convert net.onnx -o net.xyz", "must end in"),
    "spec of another format": ("convert net.onnx -o net.circle --tosa-spec TOSA-1.0+FP", ".tosa"),
    "weights of a model file": ("convert net.onnx -o net.circle --weights file", "--to c"),
    "weights of a package": ("build net.onnx --weights file", "library"),
    "package ending": ("build net.onnx -o net.zip", "must end in"),
    "output under a file": ("build net.onnx -o in.npz/net.edge", "Cannot write"),
    "sources into a file": ("convert net.onnx --to c -o in.npz", "Name a folder"),
    "baseline": ("profile net.onnx --baseline in.npz", "--save"),
    "config missing": ("build --config absent.toml", "Cannot read absent.toml"),
}


@pytest.fixture
def files(tmp_path):
    onnx.save(dense(), tmp_path / "net.onnx")
    onnx.save(parse("net (float[2] x) => (float[2] y) { y = mine.Frobnicate(x) }"), tmp_path / "strange.onnx")
    onnx.save(parse("net (float[m, n] x) => (float[m, n] y) { y = Relu(x) }"), tmp_path / "open.onnx")
    for name in ("cut.onnx", "cut.edge", "weights.pth"):
        (tmp_path / name).write_bytes(DIGITS.read_bytes()[:5000])
    for name in ("empty.onnx", "net.py"):
        (tmp_path / name).touch()
    x = np.ones((1, 24), np.float32)
    arrays = {"in": {"x": x}, "misnamed": {"z": x}, "narrow": {"x": x[:, :5]}, "words": {"x": x.astype(str)}}
    for name, content in arrays.items():
        np.savez(tmp_path / f"{name}.npz", **content)
    return lambda: {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}


@pytest.mark.parametrize(("command", "cause"), BAD.values(), ids=BAD)
def test_refusal(edge_here, files, command, cause):
    before = files()
    refused = edge_here(*command.split(), "--json", status=2)
    assert refused.err.count("Error: ") == 1
    assert cause in refused.err
    assert refused.json["ok"] is False
    assert cause in refused.json["error"]
    assert files() == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('bord = "rpi5"', "Did you mean 'board'"),
        ('threads = "four"', "must be a whole number"),
        ("threads = true", "must be a whole number"),
        ("board = rpi5", "not valid TOML"),
        ("format = 2", "Upgrade"),
        ("devices = [1]", "must be text"),
        ("[limits]\nlatency = 3", "Did you mean 'latency_ms'"),
        ("[images]\nmeen = 0", "meen"),
        ("[shapes]\nx = 4", "[shapes]"),
        ("[shapes]\nx = [1, 0]", "no elements"),
        (r'data = "data\train.npz"', "backslash"),
        (r"data = 'C:\Users\photos'", "backslash"),
    ],
)
def test_bad_config(edge_here, files, tmp_path, text, cause):
    (tmp_path / "edge.toml").write_text(f'model = "net.onnx"\n{text}\n')
    assert cause in edge_here("build", status=2).err


def test_a_misspelt_command(edge):
    assert "Did you mean 'deploy'" in edge("depoly", status=2).err


@pytest.mark.parametrize("command", ["deploy", "profile", "verify"])
def test_an_unreachable_device_is_no_reason_to_use_another(edge_here, files, tmp_path, command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{closed.getsockname()[1]}"
        failed = edge_here(command, "net.onnx", "--device", target, "--ssh-config", "/dev/null", status=1)
    assert target in failed.out + failed.err
    assert not (tmp_path / "home/.edgewright").exists()


def test_a_tilde_is_the_home_folder(edge_here, tmp_path):
    model = ew.load(dense())
    model.save("~/net.onnx")
    ew.build("~/net.onnx").save("~/net.edge")
    assert ew.Package.load("~/net.edge").name == "net"
    edge_here("convert", "~/net.onnx", "--to=c", "--output=~/c")
    assert (tmp_path / "home/c/net.h").exists()
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_bad_arguments_in_python(tmp_path):
    model, other = ew.load(dense()), ew.load(DIGITS)
    package = ew.build(model)
    with ew.connect("local", remote_dir=tmp_path) as device:
        for call, cause in [
            (lambda: ew.build(model, threads=1.5), "whole number"),
            (lambda: ew.build(model, threads="2"), "whole number"),
            (lambda: ew.build(model, board=None), "no board"),
            (lambda: ew.build(model, board="RPI5"), "Did you mean 'rpi5'"),
            (lambda: ew.verify(package, device, other), "not built from this model"),
            (lambda: ew.verify(package, "local", model), "ew.connect"),
            (lambda: ew.verify(package, device, DIGITS), "ew.load"),
            (lambda: ew.profile(model, device), "ew.build"),
            (lambda: ew.profile(package, device, seconds=float("nan")), "seconds"),
            (lambda: ew.tune(model, "local"), "ew.connect"),
        ]:
            with pytest.raises(ew.InputError, match=cause):
                call()
