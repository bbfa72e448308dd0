"""Writes one-layer ONNX models, for the comparison table to time: layer_models.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import onnx

from edgewright.formats.onnx.writer import write_onnx
from edgewright.ir import Graph, constant, placeholder
from edgewright.ir.attention import attention
from edgewright.ir.conv_transpose import conv_transpose
from edgewright.ir.linear import Window, matmul
from edgewright.ir.movement import transpose
from edgewright.ir.norms import instance_norm, layer_norm
from edgewright.ir.recurrent import gru, lstm
from edgewright.ir.reductions import softmax
from edgewright.ir.resize import Sampling, resize


def weights(*shape):
    return constant(np.random.default_rng(0).normal(0, 0.05, shape), np.float32)


def enlarged(x, factor, mode):
    return resize(x, dict.fromkeys([2, 3], Sampling(x.shape[2], x.shape[2] * factor, mode)))


def gates(x, count):
    return matmul(x, weights(x.shape[-1], count), weights(count))


CAUSAL = constant(np.tri(512, dtype=bool))
DOUBLING = Window.of([4, 4], [2, 2], pads=[(1, 1), (1, 1)])
LAYERS = {
    "attention": ([(1, 12, 128, 32)] * 3, attention),
    "causal_attention": ([(1, 4, 512, 64)] * 3, lambda q, k, v: attention(q, k, v, CAUSAL)),
    "cached_attention": ([(1, 9, 1, 64), (1, 3, 512, 64), (1, 3, 512, 64)], attention),
    "softmax": ([(256, 1000)], lambda x: softmax(x, 1)),
    "layer_norm": ([(512, 384)], lambda x: layer_norm(x, weights(384), weights(384), 1e-5)),
    "instance_norm": ([(1, 32, 128, 128)], lambda x: instance_norm(x, weights(32), weights(32), 1e-5)),
    "matmul": ([(4, 256, 256)] * 2, matmul),
    "lstm": ([(100, 1, 64), (1, 128), (1, 128)], lambda x, *s: lstm(gates(x, 512), weights(128, 512), *s)[0]),
    "gru": (
        [(100, 1, 64), (1, 256)],
        lambda x, h: gru(gates(x, 768), weights(256, 768), weights(768), h, True),
    ),
    "linear_resize": ([(1, 21, 64, 64)], lambda x: enlarged(x, 4, "linear")),
    "nearest_resize": ([(1, 32, 64, 64)], lambda x: enlarged(x, 2, "nearest")),
    "conv_transpose": (
        [(1, 128, 32, 32)],
        lambda x: conv_transpose(x, weights(64, 128, 4, 4), None, DOUBLING),
    ),
    "transpose": ([(1, 64, 56, 56)], lambda x: transpose(x, [0, 2, 3, 1])),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, (shapes, layer) in LAYERS.items():
        inputs = {f"x{i}": placeholder(shape) for i, shape in enumerate(shapes)}
        onnx.save(write_onnx(Graph(inputs, {"y": layer(*inputs.values())})), folder / f"{name}.onnx")
