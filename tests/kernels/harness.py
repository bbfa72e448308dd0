"""Compiles a graph for any instruction set and runs it: on this machine, or on the board's emulated CPU."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edgewright.build.toolchain import compile_c, find_toolchain
from edgewright.codegen import generate
from edgewright.devices.emulator import emulator_command
from edgewright.ir import Graph, evaluate, placeholder
from edgewright.targets.boards import find_board
from edgewright.targets.cpu import Cpu
from edgewright.targets.machines import host_machine, misfit

BOARDS = {
    "c": "host",
    "neon": "rpi4",
    "neon-dot": "rpi5",
    "avx2": "x86-64-v3",
    "avx512": "x86-64-v4",
    "avx512-vnni": "x86-64-vnni",
}
# test_ports.py runs the kernel tests on these.
PORTS = {
    "avx-vnni": "x86-64-avxvnni",
    "arm-dsp": "cortex-m4",
    "helium": "cortex-m55",
    "armv6": "rpi-zero",
    "neon32": "rpi4-32bit",
    "neon-i8mm": "aarch64-i8mm",
    "rv64": "visionfive2",
    "rvv128": "riscv64-v",
    "rvv256": "bpi-f3",
}
HERE = Path(__file__).parent


def some_isas(*names):
    marked = [pytest.param(isa, marks=() if isa == "c" else pytest.mark.slow) for isa in names]
    return pytest.mark.parametrize("isa", marked)


every_isa = some_isas(*BOARDS)


def launcher(board):
    if not misfit(host_machine(), board.arch, board.features):
        return []
    if board.arch == "x86_64":
        pytest.skip(f"this machine cannot run code for {board.name}")
    return emulator_command(board)


def command_for(isa, sources, flags, arguments):
    """Builds the sources with the driver, and gives the command that runs them."""
    board = find_board((BOARDS | PORTS)[isa])

    def built(board, *extra, link=()):
        files, tools = {name: HERE / name for name in ("driver.c", *extra)}, find_toolchain(board)
        return compile_c(sources | files, board, "program", flags, replace(tools, link=(*tools.link, *link)))

    if isa == "helium":
        image = built(board, "semihosted.c", link=("-T", str(HERE / "semihosted.ld")))
        options = ["-M", "mps3-an547", "-display", "none", "-serial", "none", "-semihosting"]
        return ["qemu-system-arm", *options, "-kernel", image, "-append", " ".join(arguments)]
    if isa == "arm-dsp":  # a core that has the same instructions, and guard pages too
        return ["qemu-arm", "-cpu", "cortex-a7", built(board, "bare.c"), *arguments]
    if isa == "armv6":  # without Debian's C library, it runs on the very core
        bare = replace(board, os="none", compile={**board.compile, "zig_target": "arm-freestanding-eabihf"})
        return ["qemu-arm", "-cpu", "arm1176", built(bare, "bare.c"), *arguments]
    return [*launcher(board), built(board), *arguments]


def run(graph, inputs, isa, threads=1, flags=()):
    library = generate(graph, Cpu(isa), threads)
    sizes = [str(value.nbytes) for value in (*graph.inputs.values(), *graph.outputs.values())]
    command = command_for(isa, library.files, flags, sizes)
    data = library.weights + b"".join(inputs[name].tobytes() for name in graph.inputs)
    result = subprocess.run(command, input=data, capture_output=True, timeout=300)
    assert result.returncode == 0, (result.returncode, result.args, result.stderr)
    outputs, offset = {}, 0
    for name, value in graph.outputs.items():
        outputs[name] = np.frombuffer(result.stdout, value.dtype, value.size, offset).reshape(value.shape)
        offset += value.nbytes
    return outputs


class Cases:
    """Many small models side by side in one graph, so that they take one compile."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.arrays, self.outputs = {}, {}, {}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def input(self, array, quant=None):
        name = f"x{len(self.inputs)}"
        self.arrays[name] = array
        self.inputs[name] = placeholder(array.shape, array.dtype, name, quant)
        return self.inputs[name]

    def output(self, value, label=""):
        self.outputs[f"{len(self.outputs)} {label}"] = value

    def expected(self, value):
        return evaluate(Graph(self.inputs, {"y": value}), self.arrays)["y"]

    def results(self, isa, threads=1):
        """Each output's name, what the C gave, and what the evaluator gave."""
        graph = Graph(self.inputs, self.outputs)
        got = run(graph, self.arrays, isa, threads)
        return [(name, got[name], want) for name, want in evaluate(graph, self.arrays).items()]

    def check(self, isa, threads=1, tolerance=1e-5):
        """Floats are held to a share of the largest value; with 0, and for integers, to every bit."""
        for name, got, want in self.results(isa, threads):
            if want.dtype.kind == "f" and tolerance:
                largest = np.abs(want[np.isfinite(want)]).max(initial=0)
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest, err_msg=name)
            else:
                np.testing.assert_array_equal(got, want, err_msg=name)
