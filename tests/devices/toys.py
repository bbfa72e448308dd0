"""Real packages of a hand-written model, which is quick to build and can be told to misbehave."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

from edgewright.build.release import write_files
from edgewright.build.runner import plan_files
from edgewright.build.toolchain import compile_c, find_toolchain
from edgewright.devices.prompts import Prompts
from edgewright.package import Manifest, Package, Tensor, seal
from edgewright.resources import resource
from edgewright.targets.boards import find_board

X = np.array([1, -2, 3, 0.5], np.float32)
BEHAVIOURS = ["right", "wrong", "nan", "crashes", "hangs", "exits", "chatters", "counts"]

# y = x * weights[0], in two steps through the arena. weights[1] picks the behaviour, and x[0] = 13 crashes.
_MODEL = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include "edge_model.h"

int model_step(int step, const void *weights, void *arena, void *state, const void *const *inputs,
               void *const *outputs, const edge_threads *threads) {
    const float *w = weights, *x = inputs[0];
    float *scratch = arena, *y = outputs[0], *count = state;
    int behaviour = (int)w[1];
    if (step == 0) {
        for (int i = 0; i < 4; i++) scratch[i] = x[i] * w[0];
        return x[0] == 99 ? EDGE_BAD_INDEX : EDGE_OK;
    }
    for (int i = 0; i < 4; i++) y[i] = scratch[i];
    if (behaviour == 1) y[3] += 0.01f;
    if (behaviour == 2) y[3] = __builtin_nanf("");
    if (behaviour == 3 || x[0] == 13) *(volatile int *)8 = 0;
    while (behaviour == 4 || x[0] == 14) usleep(1000);
    if (behaviour == 5) exit(0);
    for (int i = 0; behaviour == 6 && i < 3 << 10; i++) printf("%1023s\n", "noise");
    if (behaviour == 7) y[0] += (*count)++;
    return EDGE_OK;
}

int model_run(const void *weights, void *arena, void *state, const void *const *inputs, void *const *outputs,
              const edge_threads *threads) {
    int status = model_step(0, weights, arena, state, inputs, outputs, threads);
    return status ? status : model_step(1, weights, arena, state, inputs, outputs, threads);
}
"""


def toy(scale=2, behaviour="right", *, name="toy", board="host", weights_bytes=64, files=None):
    """`files` adds to the release, or replaces a part of it."""
    board = find_board(board)
    weights = np.array([scale, BEHAVIOURS.index(behaviour)], np.float32).tobytes()
    weights += np.random.default_rng(scale).bytes(weights_bytes - len(weights))
    library = compile_c({"model.c": _MODEL, "pool.c": resource("runners/pool.c")}, board, "shared")
    plan = plan_files([([X], [X * scale])], [1e-4], threads=2, arena_bytes=16, state_bytes=4, steps=2)
    x, y = (Tensor(name, (4,), "float32") for name in "xy")
    manifest = Manifest(
        name, "native", "fp32", 2, board.name, board.os, board.arch, board.features, (x,), (y,),
        weights_bytes=weights_bytes, arena_bytes=16, checked_against="arithmetic",
    )  # fmt: skip

    def fill(folder):
        parts = {"model.so": library, "weights.bin": weights, **plan}
        write_files(folder, parts, "native", board, find_toolchain(board))
        for relative, content in (files or {}).items():
            (folder / relative).parent.mkdir(exist_ok=True)
            (folder / relative).write_bytes(content)
        seal(folder, manifest)

    return Package.temporary(fill)


def wide_model(side):
    """Two inputs and three outputs, of types that leave each other misaligned."""
    weights = np.random.default_rng(0).normal(size=(side, side)).astype(np.float32)
    nodes = [
        helper.make_node("Greater", ["n", "zero"], ["positive"]),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        helper.make_node("Neg", ["n"], ["minus"]),
    ]
    info = helper.make_tensor_value_info
    inputs = [info("n", 7, [3]), info("x", 1, [4, side])]
    outputs = [info("positive", 9, [3]), info("y", 1, [4, side]), info("minus", 7, [3])]
    constants = [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(np.int64(0), "zero")]
    graph = helper.make_graph(nodes, "wide", inputs, outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


class Typist(Prompts):
    def __init__(self, *answers):
        super().__init__()
        self.answers, self.questions = list(answers), []

    def ask(self, question, secret=False):
        self.questions.append(question)
        return self.answers.pop(0) if self.answers else None


def active(store, *packages):
    """Which of the packages is current in the store, byte for byte. Fails if it is none of them."""
    current = Path(store, "models", packages[0].name, "current")
    package = {package.release: package for package in packages}[current.readlink().name]
    for name in package.files:
        assert (current / name).read_bytes() == (package.folder / name).read_bytes(), name
    assert os.access(current / "runner", os.X_OK)
    return package


def flip_byte(path, at=-1):
    mode, content = path.stat().st_mode, bytearray(path.read_bytes())
    content[at] ^= 0x10
    path.chmod(0o700)
    path.write_bytes(content)
    path.chmod(mode)


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


EDGE = [sys.executable, "-m", "edgewright"]


def edge(*words, **options):
    """The command, in a process of its own with no terminal."""
    command = [*EDGE, *map(str, words)]
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
