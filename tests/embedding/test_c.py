import ctypes
import platform
import re
import subprocess
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgewright as ew
from edgewright.build.cpu_check import with_cpu_check
from edgewright.build.embedding import c_name
from edgewright.build.toolchain import compile_c, find_toolchain
from edgewright.devices.emulator import emulator_command
from edgewright.ir import Graph, Quant, placeholder
from edgewright.ir.elementwise import convert
from edgewright.targets.boards import find_board, host_board, known_boards
from edgewright.targets.machines import host_machine, misfit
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


UNWARY_APP = """
#include <stdio.h>
#include "model.h"
#include "pool.h"
static unsigned char arena[MODEL_ARENA_BYTES] __attribute__((aligned(EDGE_ALIGNMENT)));
int main(void) {
    static float x[24], y[8];
    const void *inputs[] = {x};
    void *outputs[] = {y};
    edge_threads *pool = edge_pool_open(2);
    int ran = model_run(model_weights, arena, NULL, inputs, outputs, pool);
    int stepped = model_step(0, model_weights, arena, NULL, inputs, outputs, pool);
    edge_pool_close(pool);
    if (ran == EDGE_WRONG_CPU && stepped == EDGE_WRONG_CPU) puts(model_check_cpu());
    else printf("statuses %d and %d", ran, stepped);
}
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "older", "lacks"),
    [
        ("rpi5", "rpi4", "atomics"),
        ("x86-64-v3", "x86-64", "fma"),
        ("x86-64-avxvnni", "x86-64-v3", "avx_vnni"),
        ("bpi-f3", "visionfive2", "with v"),
        ("bpi-f3", "riscv64-v", "256-bit"),
    ],
)
def test_a_library_refuses_an_older_cpu_without_being_asked(tmp_path, board, older, lacks):
    board, older = find_board(board), find_board(older)
    if board.arch == "x86_64" != host_board().arch:
        pytest.skip("there is no C library here for that board")
    library, *headers = ew.export_library(ew.load(dense()), tmp_path / "libmodel.a", board, threads=2)
    tools = find_toolchain(older)
    tools = replace(tools, link=(str(library), *tools.link), stamp=library.read_bytes().hex())
    sources = {"main.c": UNWARY_APP, **{path.name: path for path in headers}}
    app = compile_c(sources, older, "program", toolchain=tools)
    assert lacks.encode() in subprocess.check_output([*emulator_command(older), app])
    if board.emulator or not misfit(host_machine(), board.arch, board.features):
        launcher = emulator_command(board) if board.emulator else []
        assert subprocess.check_output([*launcher, app]) == b"statuses 0 and 0"


def test_the_cpu_check_knows_every_boards_features():
    for board in known_boards().values():
        checked = set(re.findall(r"a CPU with (\w+)", with_cpu_check("model", "", board)["model_cpu.c"]))
        # The kernel sets its bit for "v" only for version 1.0, which holds zve64d.
        assert checked >= set(board.features) - {"zve64d"} or board.os == "none", board.name


@pytest.mark.slow
def test_a_library_holds_its_own_weights(tmp_path):
    """Two models that differ only in a file that the assembler copies, which a compiler's cache can miss."""
    for seed in (0, 1):
        model = ew.load(dense(seed))
        library = ctypes.CDLL(ew.export_library(model, tmp_path / f"lib{seed}.so")[0])
        ew.export_c(model, tmp_path / "c", weights="file")
        weights = (tmp_path / "c/model.weights").read_bytes()
        held = (ctypes.c_char * len(weights)).in_dll(library, "model_weights")
        assert held.raw == weights and ctypes.addressof(held) % 64 == 0
        assert f"MODEL_WEIGHTS_CRC32 {zlib.crc32(weights):#010x}u" in (tmp_path / "c/model.h").read_text()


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
    model, stages = ew.load(Graph({"x": x}, {"y": convert(x, None)})), []
    ew.export_c(model, tmp_path, progress=lambda stage, done, total: stages.append(stage))
    assert stages[-1] == "Generating C"
    header = (tmp_path / "model.h").read_text()
    assert "MODEL_INPUT_0_SCALE 1.25000000e-01f" in header
    assert "MODEL_INPUT_0_ZERO (-3)" in header


def test_a_projects_own_cmake_file_is_left_alone(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("project(mine)\n")
    with pytest.raises(ew.InputError, match="folder of its own"):
        ew.export_c(DIGITS, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["CMakeLists.txt"]
