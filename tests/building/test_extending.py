"""A new board takes one TOML file, and a new runtime one C file and one class."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from edgewright.resources import resource
from small_models import DIGITS, parse

pytestmark = pytest.mark.slow

CORTEX_M33 = """
format = 1
title = "Arm Cortex-M33"
arch = "thumb"
os = "none"
isa = "arm-dsp"
l2_kib = 0
flash_kib = 2048
ram_kib = 512

[compile]
zig_target = "thumb-freestanding-eabihf"
zig_cpu = "cortex_m33+dsp+fp_armv8d16sp"

[emulator]
program = "qemu-system-arm"
cpu = "cortex-m33"
machine = "mps2-an505"
vectors_start = 0x10000000
flash_start = 0x10000400
flash_bytes = 0x3ffc00
ram_start = 0x38000000
ram_bytes = 0x400000
"""

CAMERA = """
format = 1
arch = "aarch64"
isa = "neon-dot"
cores = 2
features = ["asimd", "asimddp"]
compile = { zig_target = "aarch64-linux-gnu.2.28", zig_cpu = "cortex_a55" }
emulator = { program = "qemu-aarch64", cpu = "cortex-a76" }
peak = { fp32_gmacs = 7.2, int8_gmacs = 28.8, memory_gbps = 3 }
"""

# A runtime that knows one model: a row of floats times a matrix.
DENSE_C = """
#include "runtime.h"

static const float *weights;

static edge_error open_model(const edge_instance *m) {
    size_t size;
    return edge_map("matrix.bin", (const void **)&weights, &size);
}

static edge_error run(const edge_instance *m) {
    const float *x = m->input_data[0];
    float *y = m->output_data[0];
    size_t rows = m->inputs[0].shape[1], columns = m->outputs[0].shape[1];
    for (size_t j = 0; j < columns; j++) {
        y[j] = 0;
        for (size_t i = 0; i < rows; i++) y[j] += x[i] * weights[i * columns + j];
    }
    return NULL;
}

static void close_model(void) {}

const edge_runtime_functions edge_runtime = {.open = open_model, .run = run, .close = close_model};
"""
DENSE_PY = """
from edgewright.build.runtimes import Job, Payload, Runtime


class Dense(Runtime):
    accepts = "native"

    def build(self, job: Job) -> Payload:
        (matmul,) = job.graph.nodes
        matrix = matmul.inputs[1].array
        return Payload({"matrix.bin": matrix.tobytes()}, matrix.nbytes)
"""


def test_a_new_microcontroller(edge_here):
    Path("m33.toml").write_text(CORTEX_M33)
    found = edge_here("profile", DIGITS, "--board", "m33.toml", "--json").json
    assert found["verification"]["ok"] and found["instructions"] > found["macs"]


def test_a_new_linux_board_with_its_roofline(edge_here):
    Path("camera.toml").write_text(CAMERA)
    found = edge_here("profile", DIGITS, "--board", "camera.toml", "--seconds", 0.01, "--json").json
    assert found["verification"]["ok"] and found["board"] == "camera"
    assert found["peak"] == {"fp32_gmacs": 14.4, "int8_gmacs": 57.6, "memory_gbps": 3}


def test_a_new_runtime(edge, tmp_path):
    for folder in ("sdk", "runners", "boards", "toolchains"):
        shutil.copytree(resource(folder), tmp_path / "copy" / folder)
    (tmp_path / "copy/runners/dense.c").write_text(DENSE_C)
    (tmp_path / "copy/sdk/edgewright/build/runtimes/dense.py").write_text(DENSE_PY)
    weights = np.arange(6, dtype=np.float32).reshape(3, 2)
    model = parse("net (float[1, 3] x) => (float[1, 2] y) { y = MatMul(x, w) }", w=weights)
    onnx.save(model, tmp_path / "net.onnx")
    copy = {"PYTHONPATH": str(tmp_path / "copy/sdk")}
    (device,) = edge("deploy", "net.onnx", "--runtime", "dense", "--json", **copy).json["devices"]
    assert Path(device["models"][0]["path"], "matrix.bin").read_bytes() == weights.tobytes()
    found = edge("profile", "net.onnx", "--compare", "dense", "--seconds", 0.01, "--json", **copy).json
    assert [(row["name"], row["error"] < 1e-6) for row in found["runtimes"]] == [
        ("native", True),
        ("dense", True),
    ]
