"""Bare-metal images on qemu-system-arm."""

import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import edgewright as ew
from devices.sshd import processes_in, wait_until
from edgewright.build.firmware import with_image
from edgewright.build.release import write_files
from edgewright.build.runner import plan_files
from edgewright.build.runtimes import Payload
from edgewright.build.toolchain import find_toolchain
from edgewright.devices.connection import Limits
from edgewright.ir import Graph, evaluate, placeholder
from edgewright.ir.movement import reshape
from edgewright.ir.operator import apply
from edgewright.package import Manifest, Package, Tensor, seal
from edgewright.targets.boards import find_board
from small_models import DIGITS, DIGITS_DATA

pytestmark = pytest.mark.slow
CORES = ["cortex-m4", "cortex-m7", "cortex-m55"]

# Takes a count of loops of two instructions, a depth of stack in KiB, and a way to fail. Returns the count.
_MODEL = b"""
#include <stdint.h>
const uint64_t model_weights[1];
__attribute__((noinline)) static void descend(uint32_t depth) {
    char room[1016] = {1};
    __asm__ volatile("" : : "r"(room) : "memory");
    if (depth > 1) descend(depth - 1);
    __asm__ volatile("" : : "r"(room) : "memory");
}
int model_run(const void *w, void *a, void *s, const uint32_t *const *in, uint32_t **out, const void *t) {
    uint32_t loops = out[0][0] = in[0][0];
    __asm__ volatile("1: subs %0, #1\\nbne 1b" : "+l"(loops)::"cc");
    if (in[0][1]) descend(in[0][1]);
    if (in[0][2] == 1) __builtin_trap();
    if (in[0][2] == 2) *(volatile int *)0xf0000000 = 0;
    while (in[0][2] == 3) __asm__ volatile("");
    return 0;
}
int model_step(int step, const void *w, void *a, void *s, const uint32_t *const *in, uint32_t **out,
               const void *t) {
    return model_run(w, a, s, in, out, t);
}
"""


def orders(loops=1, depth=0, fault=0):
    return np.array([loops, depth, fault], np.uint32)


def looper(board, given=None, expected=1):
    board = find_board(board)
    cases = [([orders() if given is None else given], [np.array([expected], np.uint32)])]
    tools = find_toolchain(board)
    payload = with_image(Payload({"model.c": _MODEL}, 0, steps=1), cases, [0], board, tools)
    tensors = (Tensor("orders", (3,), "uint32"),), (Tensor("loops", (1,), "uint32"),)

    def fill(folder):
        write_files(folder, {**payload.files, **plan_files(cases, [0], threads=1)}, "native", board, tools)
        seal(folder, Manifest("loop", "native", "fp32", 1, board.name, "none", "thumb", (), *tensors))

    return Package.temporary(fill)


@pytest.fixture
def emulator():
    with ew.connect("emulator") as device:
        yield device


@pytest.mark.parametrize("core", CORES)
def test_instructions_are_counted_exactly(emulator, core):
    """SysTick wraps every four or five million instructions."""
    session, fixed = emulator.deploy(looper(core)), set()
    for loops in (1, 2, 3, 1001, 2_621_440, 3_000_001, 20_000_003, 7):
        assert session.run(orders(loops))["loops"] == loops
        whole, (step,) = session.count()
        fixed.add((whole - 2 * loops, step - 2 * loops))
    assert len(fixed) == 1 and all(0 < glue < 100 for glue in fixed.pop())


def test_the_stack_is_measured(emulator):
    session = emulator.open(looper("cortex-m4"))
    for depth in (3, 20):
        session.run(orders(depth=depth))
        assert depth * 1016 < session.footprint()["stack_bytes"] < depth * 1040 + 200
    tight = replace(find_board("cortex-m4"), ram_kib=2)
    with pytest.raises(ew.InputError, match=r"does not fit.* 3\.\d kB of stack"):
        emulator.deploy(looper(tight, orders(depth=3)))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (orders(loops=2), "wrong answer"),
        (orders(fault=1), "trap"),
        (orders(fault=2), "memory that does not exist"),
        (orders(depth=300), "stack overflowed"),
        (orders(fault=3), "did not finish in 1 s"),
    ],
)
def test_a_wrong_answer_a_fault_or_a_hang_ends_in_a_message(given, cause):
    package = looper("cortex-m4", given)
    with ew.connect("emulator", limits=Limits(check=1 if "finish" in cause else 60)) as device:
        with pytest.raises(ew.EdgeError, match=cause):
            device.deploy(package)
        assert not processes_in(package.folder)


def test_an_emulator_that_hangs_does_not_outlive_a_host_that_is_killed():
    package = looper("cortex-m4", orders(fault=3))
    code = "import sys, pathlib, edgewright as ew; package = ew.Package(pathlib.Path(sys.argv[1]))\n"
    code += (
        "session = ew.connect('emulator').open(package); session.load(); print(flush=True); session.check()"
    )
    with subprocess.Popen([sys.executable, "-c", code, package.folder], stdout=subprocess.PIPE) as host:
        host.stdout.readline()
        assert len(processes_in(package.folder)) == 2
        host.send_signal(signal.SIGKILL)
    wait_until(lambda: not processes_in(package.folder))


@pytest.fixture(scope="module")
def digits():
    return ew.quantize(ew.load(DIGITS), DIGITS_DATA, all_integer=True)


@pytest.mark.parametrize(("core", "toolchain"), [*((core, "zig") for core in CORES), ("cortex-m4", "gcc")])
def test_an_integer_model_gives_the_evaluators_bits(emulator, digits, core, toolchain):
    if toolchain == "gcc" and not shutil.which("arm-none-eabi-gcc"):
        pytest.skip("needs gcc-arm-none-eabi")
    session = emulator.deploy(ew.build(digits, core, toolchain=toolchain))
    (spec,) = session.inputs
    for seed in range(3):
        feed = {spec.name: np.random.default_rng(seed).random(spec.shape).astype(spec.dtype)}
        for name, expected in evaluate(digits.graph, feed).items():
            np.testing.assert_array_equal(session.run(feed)[name], expected)


def test_the_commands(edge_here, tmp_path):
    board = ["--board", "cortex-m4"]
    (deployed,) = edge_here("deploy", DIGITS, *board, "--json").json["devices"]
    edge_here("verify", DIGITS, *board)
    found = edge_here("profile", DIGITS, *board, "--json", "--report", "report.html").json
    assert found["emulated"] and found["instructions"] == deployed["instructions"] > found["macs"]
    assert sum(layer["instructions"] for layer in found["layers"]) == pytest.approx(
        found["instructions"], 0.02
    )
    memory = found["memory"]
    assert memory["flash_bytes"] == memory["weights_bytes"] + memory["code_bytes"]
    assert memory["ram_bytes"] > memory["arena_bytes"] and memory["stack_bytes"] > 0
    assert "only --device emulator" in edge_here("deploy", DIGITS, *board, "--device", "local", status=2).err

    edge_here("build", DIGITS, *board, "-o", "firmware/libdigits.a")
    assert {path.name for path in (tmp_path / "firmware").iterdir()} >= {"libdigits.a", "digits.h"}
    symbols = subprocess.check_output(["readelf", "-sW", tmp_path / "firmware/libdigits.a"], text=True)
    needed = {line.split()[7] for line in symbols.splitlines() if " UND " in line and len(line.split()) > 7}
    assert all(name.startswith(("__aeabi_", "mem")) for name in needed)  # no heap and no C library


@pytest.mark.parametrize(("limit", "cause"), [("flash_kib", "of flash"), ("ram_kib", "of RAM")])
def test_a_model_that_does_not_fit_is_refused_with_the_layers_to_blame(limit, cause):
    model = ew.load(DIGITS)
    with pytest.raises(ew.InputError, match=rf"kB {cause}.*the board has 1\.0 kB") as refusal:
        ew.build(model, replace(find_board("cortex-m4"), **{limit: 1}))
    assert any(name in str(refusal.value) for node in model.graph.nodes for name in node.sources)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-13)])
def test_the_image_has_every_maths_function(emulator, dtype, tolerance):
    sizes = [0, 1e-20, 1e-6, 0.3, 0.999, 1, 1.5, 2, 3, 5.5, 70, 1e12, np.inf]
    given = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    x = placeholder(given.shape, dtype, "x")
    names = ["expm1", "log1p", "sinh", "cosh", "asinh", "acosh", "atanh", "asin", "acos", "atan"]
    names += ["tanh", "erf"] * (dtype == np.float64)  # float32 has kernels for these
    outputs = {name: apply(name, x) for name in names} | {"power": apply("power", reshape(x, (-1, 1)), x)}
    model = ew.load(Graph({"x": x}, outputs))
    actual = emulator.open(ew.build(model, "cortex-m4")).run({"x": given})
    with np.errstate(all="ignore"):
        for name, expected in evaluate(model.graph, {"x": given}).items():
            np.testing.assert_allclose(actual[name], expected, tolerance, 1e-37, err_msg=name)


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs gcc-arm-none-eabi")
def test_a_maths_function_that_the_toolchain_lacks_is_named():
    x = placeholder((4,), name="x")
    with pytest.raises(ew.UnsupportedError, match=r"calls sinf.*--toolchain zig"):
        ew.build(ew.load(Graph({"x": x}, {"y": apply("sin", x)})), "cortex-m4", toolchain="gcc")


def test_a_missing_emulator_is_named(emulator, monkeypatch):
    package = looper("cortex-m4")
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(ew.EdgeError, match="apt install qemu-system-arm"):
        emulator.deploy(package)
