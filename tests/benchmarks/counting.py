"""Counts the instructions that one inference runs on an emulated 64-bit Arm board, with one thread.

It needs a QEMU that loads plugins: conda-forge's qemu-execve-aarch64 on the PATH, or $EDGE_QEMU.
"""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import edgewright as ew
from edgewright.api.device import Device
from edgewright.api.recipe import content_digest
from edgewright.build.cache import cached, digest
from edgewright.build.toolchain import compile_c
from edgewright.codegen import generate
from edgewright.codegen.library import Library
from edgewright.devices.emulator import EmulatorConnection, emulator_command
from edgewright.ir.interface import caller_tensors
from edgewright.targets.boards import find_board

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Trace:
    library: Library
    program: Path
    blocks: list  # for each step, an array of [address, instructions, runs]

    @property
    def steps(self):
        return [instructions(blocks) for blocks in self.blocks]


def instructions(blocks):
    return int(blocks[:, 1] @ blocks[:, 2])


def counting_command(board, log):
    qemu = os.environ.get("EDGE_QEMU") or shutil.which("qemu-execve-aarch64")
    if not qemu:
        sys.exit("Install conda-forge's qemu-execve-aarch64, or set EDGE_QEMU to a QEMU that loads plugins.")
    plugin = compile_c({"plugin.c": HERE / "count_plugin.c"}, find_board("host"), "shared")
    return [qemu, "-plugin", f"{plugin},out={log}", *emulator_command(board)[1:]]


def read_phases(log):
    return [np.array(line.split(), np.int64).reshape(-1, 3) for line in log.read_text().splitlines()]


def seeded_inputs(graph):
    """The generated code runs the same instructions on any numbers. Zero is always a valid index."""
    rng = np.random.default_rng(0)
    return {
        name: (rng.standard_normal(value.shape) * (value.dtype.kind == "f")).astype(value.dtype)
        for name, value in caller_tensors(graph)[0].items()
    }


def trace(graph, board):
    """Runs a simplified graph once."""
    library = generate(graph, board.cpu, 1)
    sources = {"model.c": library.source, "model.h": library.header, "driver.c": HERE / "count_driver.c"}
    program = compile_c(sources, board, "program")
    sizes = [value.nbytes for tensors in caller_tensors(graph) for value in tensors.values()]
    arguments = map(str, [len(library.steps), library.state_bytes, *sizes])
    data = library.weights + b"".join(array.tobytes() for array in seeded_inputs(graph).values())
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "phases")
        subprocess.run([*counting_command(board, log), program, *arguments], input=data, check=True)
        return Trace(library, program, read_phases(log)[-len(library.steps) :])


def onnxruntime_count(path, board):
    """Of onnxruntime's own aarch64 build on an ONNX file, in Edgewright's runner. Counts are cached."""

    def count(folder):
        log = folder / "phases"

        class Counting(EmulatorConnection):
            def launcher(self, manifest):
                return counting_command(board, log)

        model = ew.load(path)
        package = ew.build(model, board, "onnxruntime", threads=1, verify=False)
        with tempfile.TemporaryDirectory() as store, Device(Counting(ew.Limits(), board), store) as device:
            session = device.open(package)
            for _ in range(2):  # the first run also loads the model
                before = len(read_phases(log)) if log.exists() else 0
                session.run(seeded_inputs(model.graph))
                session.reset()  # by its answer, the runner has read again
            (folder / "count").write_text(str(max(map(instructions, read_phases(log)[before:]))))
        log.unlink()

    key = digest(content_digest(Path(path)), board.emulator.cpu, importlib.metadata.version("onnxruntime"))
    return int((cached("instructions", key, count) / "count").read_text())
