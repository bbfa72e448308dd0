"""Depthwise filters and pools whose rows are too wide to write out tap by tap."""

from edgewright.codegen import generate
from edgewright.ir import Graph, constant
from edgewright.ir.elementwise import clip
from edgewright.ir.linear import Window, average_pool, conv, pool
from edgewright.targets.cpu import Cpu
from kernels.harness import Cases, some_isas


@some_isas("c", "avx2", "neon")
def test_wide_windows(isa):
    cases = Cases(0)
    row, image = cases.input(cases.normal(1, 5, 5000)), cases.input(cases.normal(2, 3, 5, 300))
    cases.output(pool(row, "max", Window.of([5000])))
    cases.output(pool(row, "max", Window.of([101], [7], pads=[(50, 9)])))
    cases.output(average_pool(row, Window.of([400], pads=[(200, 200)])))
    far = Window.of([3], dilations=[2048], pads=[(4096, 0)])
    cases.output(conv(row, constant(cases.normal(5, 1, 3)), None, far, 5))
    mixed = clip(conv(image, constant(cases.normal(37, 3, 1, 1)), None, Window.of((1, 1))), 0)
    window = Window.of((2, 131), (1, 2), (1, 2), [(1, 0), (130, 77)])
    cases.output(conv(mixed, constant(cases.normal(37, 1, 2, 131)), None, window, 37))
    assert generate(Graph(cases.inputs, cases.outputs), Cpu(isa), 2).source.count("\n") < 15000
    cases.check(isa, 2)
