"""Modules that torch quantized, or trained to be quantized, run on integer kernels with torch's scales."""

import numpy as np
import pytest

import edgewright as ew
from edgewright.ir.integer import sums_integers

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def network():
    torch.manual_seed(0)
    nn = torch.nn
    layers = [
        nn.Conv2d(3, 8, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3),
        nn.ReLU(),
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(72, 10)).eval(), torch.randn(16, 1, 3, 12, 12)


def check(module, samples):
    model = ew.load(module, example_inputs=(samples[0],))
    assert sum(map(sums_integers, model.graph.nodes)) == 3
    with ew.build(model, threads=1).open() as session, torch.no_grad():
        actual = [next(iter(session.run({model.inputs[0].name: x.numpy()}).values())) for x in samples]
        errors = np.abs(np.stack([module(x).numpy() for x in samples]) - np.stack(actual))
    # torch adds a float bias where an integer sum holds a rounded one, which can flip a rounding.
    step = [value.quant for node in model.graph.nodes for value in node.outputs if value.quant][-1].scale
    assert errors.max() <= 1.01 * step


def test_pt2e():
    pt2e = pytest.importorskip("torchao.quantization.pt2e.quantize_pt2e")
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    module, samples = network()
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    observed = pt2e.prepare_pt2e(torch.export.export(module, (samples[0],)).module(), quantizer)
    for x in samples:
        observed(x)
    check(pt2e.convert_pt2e(observed), samples)


@pytest.mark.parametrize("version", [0, 1])  # FakeQuantize, and the fused module that is torch's default
def test_fake_quantize(version):
    from torch.ao import quantization as theirs

    module, samples = network()
    module = theirs.QuantWrapper(module).train()
    module.qconfig = theirs.get_default_qat_qconfig("x86", version)
    theirs.prepare_qat(module, inplace=True)
    for x in samples:
        module(x)
    module.apply(theirs.disable_observer)
    check(module.eval(), samples)
