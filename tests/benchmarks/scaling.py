"""How build time and memory grow with a model: a text encoder as wide as MiniLM, at each depth given."""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import edgewright as ew

WIDTH, HEADS, TOKENS = 384, 12, 128
# Everything is spelled out, as older exporters write it, so that the passes have it all to recognise.
NORM = """m{0} = ReduceMean <axes=[-1]> ({1}) d{0} = Sub({1}, m{0}) p{0} = Pow(d{0}, two)
    e{0} = ReduceMean <axes=[-1]> (p{0}) t{0} = Add(e{0}, tiny) r{0} = Sqrt(t{0}) u{0} = Div(d{0}, r{0})
    g{0} = Mul(u{0}, G{0}) {2} = Add(g{0}, B{0})"""


def encoder(layers):
    random, nodes = np.random.default_rng(0), []
    weights = {name: np.float32(x) for name, x in {"two": 2, "tiny": 1e-12, "one": 1, "half": 0.5}.items()}
    weights |= {"root": np.float32(2**0.5), "depth": np.float32((WIDTH / HEADS) ** 0.5)}
    weights |= {"split": np.array([1, TOKENS, HEADS, -1]), "joined": np.array([1, TOKENS, WIDTH])}

    def drawn(name, *shape):
        weights[name] = random.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)
        return name

    def node(op, *inputs, attributes=""):
        nodes.append(f"v{len(nodes)} = {op} {attributes} ({', '.join(inputs)})")
        return f"v{len(nodes) - 1}"

    def dense(x, inputs, outputs):
        product = node("MatMul", x, drawn(f"W{len(nodes)}", inputs, outputs))
        return node("Add", product, drawn(f"B{len(nodes)}", outputs))

    def norm(x):
        n = len(nodes)
        weights[drawn(f"G{n}", WIDTH)] += 1
        drawn(f"B{n}", WIDTH)
        nodes.append(NORM.format(n, x, f"v{n}"))
        return f"v{n}"

    def heads(x, order):
        return node(
            "Transpose", node("Reshape", dense(x, WIDTH, WIDTH), "split"), attributes=f"<perm={order}>"
        )

    x = "x"
    for _ in range(layers):
        scores = node("Div", node("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1])), "depth")
        mixed = node("MatMul", node("Softmax", scores), heads(x, [0, 2, 1, 3]))
        mixed = node("Reshape", node("Transpose", mixed, attributes="<perm=[0,2,1,3]>"), "joined")
        x = norm(node("Add", dense(mixed, WIDTH, WIDTH), x))
        wide = dense(x, WIDTH, 4 * WIDTH)
        step = node("Add", node("Erf", node("Div", wide, "root")), "one")
        x = norm(node("Add", dense(node("Mul", node("Mul", wide, step), "half"), 4 * WIDTH, WIDTH), x))
    kind = f"float[1,{TOKENS},{WIDTH}]"
    text = (
        f'<ir_version: 8, opset_import: ["" : 17]> encoder ({kind} x) => ({kind} {x}) {{ {" ".join(nodes)} }}'
    )
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in weights.items())
    return model


def write(layers, path):
    onnx.save(encoder(layers), path)


def measure(layers, path):
    os.environ["EDGE_CACHE"] = str(path.with_suffix(".cache"))
    start = time.perf_counter()
    model = ew.load(path)
    loaded = time.perf_counter()
    ew.build(model, threads=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    cells = f"{path.stat().st_size / 1e6:.0f} | {loaded - start:.1f} | {time.perf_counter() - loaded:.1f}"
    print(f"| {layers} | {cells} | {peak:.0f} |", flush=True)


def main():
    print("| Layers | File, MB | Load, s | Build, s | Peak memory, MB |\n|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for layers in map(int, sys.argv[1:] or (6, 60)):
            for job in (write, measure):  # each in a new process, so that the peak is its own
                process = multiprocessing.get_context("spawn").Process(
                    target=job, args=(layers, Path(folder, f"{layers}.onnx"))
                )
                process.start()
                process.join()


if __name__ == "__main__":
    main()
