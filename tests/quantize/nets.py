"""Small seeded models, and what the tests measure on them."""

import numpy as np

import edgewright as ew
from edgewright.formats.onnx.writer import write_onnx
from edgewright.ir import Graph, constant, evaluate, placeholder
from edgewright.ir.elementwise import add, clip
from edgewright.ir.linear import Window, conv, matmul, pool
from edgewright.ir.movement import reshape
from edgewright.ir.operator import standing_for


class Net:
    """Builds a model of one input, "x"."""

    def __init__(self, *shape, seed=0):
        self.rng = np.random.default_rng(seed)
        self.x = placeholder(shape, name="x")
        self.layers = 0

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def _named(self, name):
        self.layers += 1
        return standing_for(name or f"layer{self.layers}")

    def conv(self, x, outputs, taps=1, groups=1, stride=1, name=""):
        w = self.normal(outputs, x.shape[1] // groups, taps, taps)
        window = Window.of([taps] * 2, [stride] * 2, pads=[(taps // 2,) * 2] * 2)
        with self._named(name):
            return conv(x, constant(w / w[0].size ** 0.5), constant(self.normal(outputs) / 4), window, groups)

    def dense(self, x, outputs=None, w=None, name=""):
        w = self.normal(x.shape[-1], outputs) / x.shape[-1] ** 0.5 if w is None else w
        with self._named(name):
            return matmul(x, constant(w, np.float32), constant(self.normal(w.shape[1]) / 4))

    def model(self, **outputs):
        """Through ONNX, so that onnxruntime is its source."""
        return ew.load(write_onnx(Graph({"x": self.x}, outputs)))

    def samples(self, count=64):
        return self.normal(count, *self.x.shape)


def classifier(seed=0):
    """A stem, a pool, an inverted residual and a dense layer."""
    net = Net(1, 3, 12, 12, seed=seed)
    trunk = pool(clip(net.conv(net.x, 16, 3), 0), "max", Window.of([2, 2], [2, 2]))
    wide = clip(net.conv(clip(net.conv(trunk, 32), 0, 6), 32, 3, groups=32), 0)
    features = clip(net.conv(add(trunk, net.conv(wide, 16)), 16, 3, stride=2), 0)
    return net, net.model(y=net.dense(reshape(features, (1, -1)), 10))


def quantize(model, data, **options):
    """For an x86 board unless another is named, so that the plan is the same on every host."""
    return ew.quantize(model, data, **{"board": "x86-64-vnni", **options})


def outputs(model, samples, name="y"):
    return np.stack([evaluate(model.graph, {"x": x})[name] for x in samples])


def snr(expected, actual):
    return 10 * np.log10(np.var(expected) / max(np.mean(np.square(expected - actual)), 1e-30))


def precisions(model):
    return {layer.name: layer.precision for layer in model.quantization.layers}
