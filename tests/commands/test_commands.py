import shutil
import subprocess
import sys
import tomllib

import numpy as np
import onnx
import pytest

import edgewright as ew
from small_models import (
    DIGITS,
    DIGITS_DATA,
    PIXELS,
    assert_close,
    dense,
    digit_samples,
    in_onnxruntime,
    parse,
)

SEVEN, LABELS = DIGITS.with_name("seven.pgm"), DIGITS.with_name("labels.txt")


@pytest.mark.slow
def test_an_unchanged_deploy_reads_no_model_and_sends_nothing(edge):
    first = edge("deploy", DIGITS, "--data", DIGITS_DATA, "--json").json["devices"][0]
    again = edge("deploy", DIGITS, "--data", DIGITS_DATA, "--json", PYTHONPROFILEIMPORTTIME="1")
    assert first["bytes_sent"] > 0
    assert again.json["devices"][0]["bytes_sent"] == 0
    assert again.json["devices"][0]["models"][0]["release"] == first["models"][0]["release"]
    assert not again.imported & {"onnx", "onnxruntime", "torch"}


@pytest.mark.slow
def test_after_init_the_bare_commands_work(edge_here, tmp_path):
    shutil.copy(DIGITS, tmp_path / "my net.onnx")
    edge_here("init", "my net.onnx", "--threads", 2, "--data", DIGITS_DATA, *PIXELS)
    stored = tomllib.loads((tmp_path / "edge.toml").read_text())
    assert (stored["format"], stored["model"], stored["images"]["scale"]) == (1, "my net.onnx", "1/255")
    (device,) = edge_here("deploy", "--board", "rpi5", "--json").json["devices"]
    assert (device["ok"], device["emulated"], device["models"][0]["name"]) == (True, True, "my net")
    profile = edge_here("profile", "--seconds", 0.05, "--json").json
    assert (profile["emulated"], profile["threads"]) == (False, 2)
    assert edge_here("inspect", "--threads", 3, "--board", "rpi4", "--json").json["threads"] == 3
    assert "--force" in edge_here("init", DIGITS, status=2).err


def test_the_config_of_one_model_does_not_name_another(edge_here, tmp_path):
    (tmp_path / "edge.toml").write_text('model = "a.onnx"\nname = "production"\nboard = "rpi4"\n')
    found = edge_here("inspect", DIGITS, "--json")
    assert (found.json["name"], found.json["board"]) == ("digits", "rpi4")
    assert "not used: name" in found.err


def test_run_writes_the_outputs_by_name(edge_here, tmp_path):
    image = digit_samples()[0][0]
    np.savez(tmp_path / "in.npz", image=image)
    edge_here("run", DIGITS, "--input", "in.npz", "--output", "out.npz")
    assert_close(dict(np.load(tmp_path / "out.npz")), in_onnxruntime(DIGITS, {"image": image}))


@pytest.mark.parametrize("fold", [[], ["--fold-pixels"]])
def test_a_package_remembers_how_to_read_an_image(edge_here, fold):
    edge_here("build", DIGITS, *PIXELS, *fold, "-o", "d.edge")
    assert (
        edge_here("run", "d.edge", "-i", SEVEN, "--labels", LABELS, "--json").json["top"][0]["label"]
        == "seven"
    )
    assert edge_here("verify", "d.edge", "--json").json["ok"]
    assert "not 200" in edge_here("verify", "d.edge", "--threads", 200, status=2).err
    assert edge_here("inspect", "d.edge", "--json").json["inputs"][0]["dtype"] == (
        "uint8" if fold else "float32"
    )
    assert "board host, not rpi5" in edge_here("run", "d.edge", "-i", SEVEN, "--board", "rpi5", status=2).err


def test_only_deploy_changes_what_is_active(edge_here):
    edge_here("run", DIGITS, "-i", DIGITS_DATA)
    edge_here("verify", DIGITS)
    assert edge_here("status", "--json").json["devices"][0]["models"] == []


def test_verify_judges_a_model_that_a_build_refuses_as_misread(edge, tmp_path):
    onnx.save(parse("net (float[8] x) => (float[8] y) { y = mine.Twice(x) }"), tmp_path / "net.onnx")
    (tmp_path / "wrong.py").write_text(
        "import edgewright as ew\n"
        "def arrangement(x, out): return x.tile((-1,)), out.tile((-1,))\n"
        "def thrice(x, out): out[...] = 3 * x\n"
        "kernel = ew.make(arrangement, thrice, [ew.Tensor('n')] * 2)\n"
        "ew.register('mine.Twice', kernel, reference=lambda x: 2 * x)\n"
    )
    edge("build", "net.onnx", "--operators", "wrong.py", status=1)
    assert "FAILS" in edge("verify", "net.onnx", "--operators", "wrong.py", status=1).out


def test_inspect_counts_the_work(edge_here, tmp_path):
    onnx.save(dense(), tmp_path / "net.onnx")
    found = edge_here("inspect", "net.onnx", "--board", "rpi5", "--json").json
    assert found["macs"] == 24 * 32 + 32 * 16 + 16 * 8
    assert found["weights_bytes"] >= 4 * found["macs"]
    assert found["refusals"]["native"] == []
    assert "make_q" in edge_here("inspect", "net.onnx").out


def test_names_stay_text_on_the_terminal(edge_here, tmp_path):
    model = dense()
    model.graph.node[0].name = "[/bold]:smile:\x1b[2J"
    onnx.save(model, tmp_path / "net.onnx")
    assert r"[/bold]:smile:\x1b[2J" in edge_here("inspect", "net.onnx").out


def test_fixed_inputs_and_states(edge_here, tmp_path):
    text = "net (float[2] x, float k, float[2] s) => (float[2] y, float[2] t) { t = Add(x, s) y = Mul(t, k) }"
    onnx.save(parse(text), tmp_path / "net.onnx")
    np.savez(tmp_path / "in.npz", x=np.float32([1, 2]))
    for k in (3, 4):
        edge_here("run", "net.onnx", "--fix", f"k={k}", "--state", "s=t", "-i", "in.npz", "-o", "out.npz")
        assert {name: a.tolist() for name, a in np.load(tmp_path / "out.npz").items()} == {"y": [k, 2 * k]}


def test_an_input_that_is_always_empty_is_fixed(edge_here, tmp_path):
    text = "net (float[n] past, float[2] x) => (float[m] y) { y = Concat<axis=0>(past, x) }"
    onnx.save(parse(text), tmp_path / "net.onnx")
    np.save(tmp_path / "empty.npy", np.float32([]))
    assert "--fix past=" in edge_here("inspect", "net.onnx", "--shape", "past=0", status=2).err
    found = edge_here("inspect", "net.onnx", "--fix", "past=empty.npy", "--json").json
    assert found["outputs"][0]["shape"] == [2]


@pytest.mark.parametrize("ending", [".onnx", ".circle", ".tflite"])
def test_convert_keeps_the_model(edge_here, tmp_path, ending):
    edge_here("convert", DIGITS, "-o", f"out{ending}")
    feed = {"image": digit_samples()[0][0]}
    assert_close(ew.build(tmp_path / f"out{ending}").open().run(feed), in_onnxruntime(DIGITS, feed))


@pytest.mark.parametrize("command", ["build -o libd.a", "convert -o d.tflite"])
def test_whatever_quantizes_reports_the_accuracy(edge_here, command):
    done = edge_here(
        *command.split(), DIGITS, "--precision", "int8", "--data", DIGITS_DATA, "--board", "rpi5"
    )
    assert "20 dB on every output: met" in done.out


def test_quantize_passes_on_the_notes_of_the_writer(edge_here):
    options = [
        DIGITS,
        "--data",
        DIGITS_DATA,
        "--precision",
        "int8",
        "--all-integer",
        "-o",
        "d.tosa",
        "--json",
    ]
    written = edge_here("convert", *options).json["notes"]
    assert written
    assert set(written) <= set(edge_here("quantize", *options).json["notes"])


def test_boards_and_doctor(edge_here):
    names = {board["name"] for board in edge_here("boards", "--json").json["boards"]}
    assert names >= {
        "host",
        "rpi5",
        "rpi4",
        "rpi3",
        "rpi-zero2w",
        "jetson-orin-nano",
        "rock5b",
        "aarch64",
        "x86-64",
    }
    checks = {
        check["what"]: check for check in edge_here("doctor", "--device", "local", "--json").json["checks"]
    }
    assert checks["Compiler for rpi5"]["ok"]
    assert checks["Emulator for rpi5"]["ok"]
    assert checks["Board"]["where"] == "local"


def test_doctor_names_the_package_of_a_missing_emulator(edge, tmp_path):
    assert "qemu-user" in edge("doctor", PATH=str(tmp_path)).out


@pytest.mark.slow
def test_the_api_is_silent_and_keeps_no_telemetry(tmp_path, user_environment):
    script = f"""
import edgewright as ew
stages = []
model = ew.load({str(DIGITS)!r})
package = ew.build(model, progress=lambda stage, done, total: stages.append(stage))
with ew.connect("local") as device:
    assert ew.profile(package, device, model, seconds=0.02).references[0].name == "onnxruntime"
assert "Compiling" in stages and callable(ew.build) and callable(ew.quantize)
assert all(getattr(ew, name) for name in ew.__all__)
"""
    environment = {k: v for k, v in user_environment.items() if k not in ("ORT_DISABLE_TELEMETRY", "CI")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert [path.name for path in (tmp_path / "home").iterdir()] == [".edgewright"]
