"""From torch modules to files, against torch itself."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

import edgewright as ew
from circle.real_runtimes import TARGETS, operators, run_everywhere
from edgewright.formats.circle import read_circle, write_circle

pytestmark = pytest.mark.slow


@cache
def loaded(name):
    from circle import nets

    module, inputs = getattr(nets, name)()
    return module, inputs, ew.load(module, example_inputs=inputs)


@pytest.mark.parametrize("target", [*TARGETS, "circle"])
@pytest.mark.parametrize("name", ["classifier", "assorted"])
def test_float(name, target):
    module, inputs, model = loaded(name)
    results = module(*inputs)
    wanted = [y.detach().numpy() for y in (results if isinstance(results, tuple) else [results])]
    content = write_circle(model.graph, target)
    assert next(iter(read_circle(content).inputs)) == "image"
    for got in run_everywhere(content, target, [x.numpy() for x in inputs], wanted).values():
        for actual, expected in zip(got, wanted, strict=True):
            np.testing.assert_allclose(actual.astype(float), expected, 0, 1e-4 * np.abs(expected).max())


def test_norms_and_activations_fold_and_one_transpose_is_left():
    counts = Counter(name for name, _, _ in operators(write_circle(loaded("classifier")[2].graph)))
    layers = {
        "CONV_2D": 5,
        "DEPTHWISE_CONV_2D": 1,
        "MAX_POOL_2D": 1,
        "ADD": 1,
        "MEAN": 1,
        "FULLY_CONNECTED": 1,
    }
    assert counts == {**layers, "PAD": 2, "PADV2": 1, "RESHAPE": 1, "TRANSPOSE": 1}


@pytest.mark.parametrize("target", [*TARGETS, "circle"])
@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_quantized(precision, target):
    import torch

    module, _, model = loaded("classifier")
    images = np.random.default_rng(0).standard_normal((17, 1, 3, 32, 32)).astype(np.float32)
    samples = [{"image": image} for image in images[1:]]
    if precision == "int16" and target in ("onert", "circle"):
        with pytest.raises(ew.EdgeError, match="has no int16 operators"):
            ew.quantize(model, samples, precision=precision, runtime=target)
        return
    content = write_circle(ew.quantize(model, samples, precision=precision, runtime=target).graph, target)
    layers = [kinds for name, kinds, _ in operators(content) if "CONV" in name or "FULLY" in name]
    assert len(layers) >= 7
    assert all(kind.endswith(precision) and kind.startswith("q") for kinds in layers for kind in kinds)
    wanted = module(torch.from_numpy(images[0])).detach().numpy()
    for (got,) in run_everywhere(content, target, [images[0]], [wanted]).values():
        assert np.linalg.norm(got - wanted) < 0.1 * np.linalg.norm(wanted)  # the quantizer's 20 dB
