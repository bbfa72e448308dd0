import platform
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgewright as ew
from edgewright.build.embedding import c_name
from edgewright.build.toolchain import compile_c
from edgewright.devices.emulator import emulator_command
from edgewright.ir import Graph, Quant, placeholder
from edgewright.ir.elementwise import convert
from edgewright.targets.boards import find_board, host_board
from small_models import DIGITS, DIGITS_DATA, assert_close, dense, digit_samples, in_onnxruntime, parse

APP = Path(__file__).with_name("two_models.c")
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-O2", "-ffp-contract=off"]
IMAGES = digit_samples()[0][:2]
X = np.random.default_rng(1).normal(size=(1, 24)).astype(np.float32)


def shell(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode()[:4000]
    assert done.stderr == b""
    return done.stdout


def host_flags():
    return host_board().compile["gcc_flags"].split()


@pytest.fixture(scope="module")
def models():
    floats = ew.load(DIGITS)
    return {"fp32": floats, "int8": ew.quantize(floats, DIGITS_DATA)}


def export_both(folder, digits, board="host"):
    ew.export_c(digits, folder / "digits", board, threads=2)
    ew.export_c(ew.load(dense(), name="dense"), folder / "dense", board, weights="file")
    sources = [*folder.glob("d*/d*.c"), folder / "digits/pool.c"]
    return [APP, *sources, "-I", folder / "digits", "-I", folder / "dense", "-lm", "-pthread"]


def check_app(command, weights, digits):
    written = np.frombuffer(shell(*command, weights, input=IMAGES.tobytes() + X.tobytes()), np.float32)
    for scores, image in zip(written[:20].reshape(2, 1, 10), IMAGES, strict=True):
        feed = {"image": image}
        expected = ew.build(digits).open().run(feed) if digits.quantization else in_onnxruntime(DIGITS, feed)
        assert_close({"scores": scores}, expected)
    assert_close({"y": written[None, 20:]}, in_onnxruntime(dense(), {"x": X}))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    "compiler",
    [
        "gcc",
        "clang",
        "clang -fsanitize=address,undefined -fno-sanitize-recover=all",
        "clang -fsanitize=thread",
    ],
)
def test_two_models_and_two_threads_without_a_warning(models, precision, compiler, tmp_path):
    arguments = export_both(tmp_path, models[precision])
    shell(*compiler.split(), "-std=c99", *STRICT, *host_flags(), *arguments, "-o", tmp_path / "app")
    # This thread sanitizer cannot take the address randomisation of newer kernels.
    launcher = ["setarch", platform.machine(), "-R"] if "thread" in compiler else []
    check_app([*launcher, tmp_path / "app"], tmp_path / "dense/dense.weights", models[precision])


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_gcc_builds_the_arm_code_without_a_warning(models, precision, tmp_path):
    arguments = export_both(tmp_path, models[precision], "rpi5")
    shell(
        "aarch64-linux-gnu-gcc", "-std=c99", *STRICT, "-mcpu=cortex-a76", *arguments, "-o", tmp_path / "app"
    )
    command = [*emulator_command(find_board("rpi5")), tmp_path / "app"]
    check_app(command, tmp_path / "dense/dense.weights", models[precision])


@pytest.mark.slow
@pytest.mark.parametrize("ending", [".a", ".so"])
def test_libraries_link_into_a_cpp_program(models, edge_here, tmp_path, ending):
    onnx.save(dense(), tmp_path / "dense.onnx")
    edge_here("build", DIGITS, "-o", f"lib/libdigits{ending}", "--threads", 2)
    edge_here("build", "dense.onnx", "-o", f"lib/libdense{ending}", "--weights", "file")
    link = ["-Ilib", "-Llib", "-ldigits", "-ldense", "-pthread", f"-Wl,-rpath,{tmp_path}/lib"]
    shell("g++", *STRICT, "-x", "c++", APP, *link, "-o", "app")
    check_app(["./app"], "lib/dense.weights", models["fp32"])
    ew.export_c(ew.load(dense(seed=1), name="dense"), "other", weights="file")
    wrong = subprocess.run(
        ["./app", "other/dense.weights"], input=IMAGES.tobytes() + X.tobytes(), capture_output=True
    )
    assert wrong.returncode == 1  # EDGE_WRONG_WEIGHTS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "older", "lacks"), [("rpi5", "rpi4", b"atomics"), ("x86-64-v3", "x86-64", b"fma")]
)
def test_a_library_says_what_an_older_cpu_lacks(tmp_path, board, older, lacks):
    files = ew.export_c(ew.load(dense()), tmp_path, board)
    main = '#include <stdio.h>\n#include "model.h"\nint main(void) { puts(model_check_cpu() ?: "fine"); }'
    sources = {path.name: path for path in files if path.name in ("model.h", "model_cpu.c")}
    if find_board(board).arch not in ("aarch64", host_board().arch):
        pytest.skip("there is no C library here for that board")
    program = compile_c({**sources, "main.c": main}, find_board(board), "program")

    def on(name):
        return subprocess.run([*emulator_command(find_board(name)), program], capture_output=True).stdout

    assert on(board) == b"fine\n"
    assert lacks in on(older)


@pytest.mark.slow
def test_the_sources_are_the_same_every_time(edge, tmp_path):
    for seed in "12":
        edge("convert", DIGITS, "--to", "c", "--board", "rpi5", "-o", seed, PYTHONHASHSEED=seed)
    first, second = ({path.name: path.read_bytes() for path in (tmp_path / seed).iterdir()} for seed in "12")
    assert first == second
    assert b'inputs[0] is "image": float, shape [1, 1, 28, 28]' in first["digits.h"]


def test_names_stay_text(tmp_path):
    model = parse("net (float[2] x) => (float[2] y) { y = Relu(x) }")
    (node,) = model.graph.node
    nasty = '*/ #error "/* ??/\n\\é'
    node.name = node.input[0] = model.graph.input[0].name = nasty
    node.output[0] = model.graph.output[0].name = nasty + "\\"
    files = ew.export_c(ew.load(model, name='1 $(a) "*'), tmp_path)
    assert "model_1_a.h" in [path.name for path in files]
    shell("gcc", "-std=c99", *STRICT, *host_flags(), "-fsyntax-only", *tmp_path.glob("*.c"))
    assert ew.build(ew.load(model)).open().run({nasty: [-1, 1]})[nasty + "\\"].tolist() == [0, 1]
    assert [c_name(name) for name in ("features", "pool", "网络")] == [
        "features_model",
        "pool_model",
        "model",
    ]


def test_the_header_gives_the_scales(tmp_path):
    x = placeholder([4], quant=Quant.of(0.125, -3))
    ew.export_c(ew.load(Graph({"x": x}, {"y": convert(x, None)})), tmp_path)
    header = (tmp_path / "model.h").read_text()
    assert "MODEL_INPUT_0_SCALE 1.25000000e-01f" in header
    assert "MODEL_INPUT_0_ZERO (-3)" in header


def test_a_projects_own_cmake_file_is_left_alone(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("project(mine)\n")
    with pytest.raises(ew.InputError, match="folder of its own"):
        ew.export_c(DIGITS, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["CMakeLists.txt"]
