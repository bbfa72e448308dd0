"""The files that the manual supposes its reader to have. Each is made when a snippet first names it."""

import shutil

import numpy as np
import onnx
from PIL import Image

import edgewright as ew
from small_models import DIGITS, DIGITS_DATA, parse

CLASSES = 10


def _weights(seed, **shapes):
    random = np.random.default_rng(seed)
    return {name: random.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}


def classifier(seed=0):
    return parse(
        f"""net (float[batch, 3, 224, 224] x) => (float[batch, {CLASSES}] scores) {{
            patches = Conv<strides = [8, 8]>(x, a)  active = Relu(patches)  mixed = Conv(active, b)
            pooled = GlobalAveragePool(mixed)  flat = Flatten(pooled)  scores = MatMul(flat, c)
        }}""",
        **_weights(seed, a=(16, 3, 4, 4), b=(16, 16, 1, 1), c=(16, CLASSES)),
    )


def photos(count=16):
    patches = np.random.default_rng(0).integers(0, 256, (count, 2, 2, 3), np.uint8)
    return [Image.fromarray(patch).resize((224, 224)) for patch in patches]


def samples():
    return np.float32([np.asarray(photo).transpose(2, 0, 1) for photo in photos()]) / 255


def torch_module():
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.patches = torch.nn.Conv2d(3, CLASSES, 4, 8)

        def forward(self, x, mask=None):
            return self.patches(x if mask is None else x * mask).relu().mean((2, 3))

    torch.manual_seed(0)
    return Net().eval()


def _exported(path):
    import torch

    torch.export.save(torch.export.export(torch_module(), (torch.from_numpy(samples()[:1]),)), path)


def _photos(folder):
    folder.mkdir()
    for number, photo in enumerate(photos()):
        photo.save(folder / f"{number}.jpg")


def _voice_detector(path):
    """With Silero's inputs and outputs."""
    text = """net (float[b, n] input, float[2, b, 128] state, int64 sr)
            => (float[b, 1] output, float[2, b, 128] stateN) {
        rate = Cast<to = 1>(sr)  loud = ReduceMean<axes = [1]>(input)  output = Div(loud, rate)
        stateN = Add(state, loud)
    }"""
    onnx.save(parse(text), path)


def _encoder(path):
    text = "net (int64[1, n] ids) => (float[1, n, 8] words) { words = Gather(table, ids) }"
    onnx.save(parse(text, **_weights(0, table=(100, 8))), path)


FILES = {
    "net.onnx": lambda path: onnx.save(classifier(), path),
    "net.pt2": _exported,
    "net.tflite": lambda path: ew.load(classifier()).save(path),
    "net.edge": lambda path: ew.build(classifier(), images=ew.Images(1 / 255, 0, 1)).save(path),
    "kws.tflite": lambda path: ew.quantize(ew.load(DIGITS), DIGITS_DATA, runtime="tflite").save(path),
    "silero.onnx": _voice_detector,
    "encoder.onnx": _encoder,
    "samples.npz": lambda path: np.savez(path, x=samples()),
    "in.npz": lambda path: np.savez(path, x=samples()[:1]),
    "photos": _photos,
    "cat.jpg": lambda path: photos()[0].save(path),
    "classes.txt": lambda path: path.write_text("".join(f"class {n}\n" for n in range(CLASSES))),
    "inventory": lambda path: path.write_text("pi\n"),
    "examples": lambda path: shutil.copytree(DIGITS.parents[1], path),
}
