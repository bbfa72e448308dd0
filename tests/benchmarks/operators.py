"""Times operators that run on the general kernels beside onnxruntime, at one thread, and prints a table."""

import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import edgewright as ew
from edgewright.ort import open_session
from readers.onnx_text import RANDOM, Example, normal

f32 = np.float32


def examples():
    image, scores = normal(1, 21, 128, 128), normal(32, 8000)
    corners = RANDOM.uniform(0, 600, (1, 4000, 2))
    boxes = np.concatenate([corners, corners + RANDOM.uniform(20, 90, corners.shape)], -1).astype(f32)
    limits = {"MOST": [100], "IOU": f32([0.5]), "LEAST": f32([2.5])}
    return {
        "ArgMax over channels": Example("y = ArgMax <axis=1> (x)", x=image),
        "ArgMax over rows": Example("y = ArgMax <axis=1> (x)", x=scores),
        "TopK": Example("y, y1 = TopK(x, K)", x=scores, K=[50]),
        "Gather": Example("y = Gather(W, i)", W=normal(8000, 384), i=RANDOM.integers(0, 8000, 128)),
        "Pad, reflect": Example('y = Pad <mode="reflect"> (x, P)', x=image, P=[0, 0, 2, 2] * 2),
        "LogSoftmax": Example("y = LogSoftmax(x)", x=scores),
        "Log": Example("y = Log(x)", x=abs(scores)),
        "Softplus": Example("y = Softplus(x)", x=scores),
        "Pow": Example("y = Pow(x, P)", x=scores, P=f32(3)),
        "Sin": Example("y = Sin(x)", x=scores),
        "CumSum": Example("y = CumSum(x, A)", x=scores, A=1),
        "GridSample": Example("y = GridSample(x, g)", x=image, g=np.tanh(normal(1, 128, 128, 2))),
        "NonMaxSuppression": Example(
            "y = NonMaxSuppression(b, s, MOST, IOU, LEAST)", b=boxes, s=normal(1, 20, 4000), **limits
        ),
        "Conv, 3-D": Example(
            "y = Conv <pads=[1,1,1,1,1,1]> (x, W)", x=normal(1, 16, 8, 28, 28), W=normal(32, 16, 3, 3, 3)
        ),
        "Conv, computed filter": Example(
            "y = Conv <pads=[1,1,1,1]> (x, w)", x=normal(1, 32, 28, 28), w=normal(32, 32, 3, 3)
        ),
        "STFT": Example("y = STFT(x, HOP, W)", x=normal(1, 16000, 1), HOP=160, W=normal(512)),
    }


def main():
    print("| Operator | Edgewright, ms | onnxruntime, ms |\n|---|---|---|")
    for name, example in examples().items():
        if sys.argv[1:] and not name.startswith(tuple(sys.argv[1:])):
            continue
        peer = open_session(example.model.SerializeToString(), 1)
        with ew.build(ew.load(example.model), threads=1, verify=False).open() as session:
            runs = [partial(session.run, example.inputs), partial(peer.run, None, example.inputs)]
            times = [min(timeit.repeat(run, number=1, repeat=15)) for run in runs]
        print(f"| {name} | {' | '.join(f'{1000 * time:.3f}' for time in times)} |", flush=True)


if __name__ == "__main__":
    main()
