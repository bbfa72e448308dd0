"""The kernel tests on the other instruction sets, each under its board's emulated CPU."""

import inspect

import numpy as np
import pytest

from edgewright.ir import Quant, constant
from edgewright.ir.linear import Window, conv, matmul
from edgewright.simd import INSTRUCTION_SETS
from edgewright.targets.cpu import Cpu
from kernels import harness, test_layers, test_vectors
from kernels.harness import BOARDS, PORTS, Cases, some_isas
from kernels.test_layers import any_plan, quantized  # noqa: F401 (a fixture)

TESTS = {
    name.removeprefix("test_"): test
    for module in (test_layers, test_vectors)
    for name, test in vars(module).items()
    if name.startswith("test_") and list(inspect.signature(test).parameters) == ["isa"]
}
# These differ from another set only in a multiplier or a width.
ONLY = {"avx-vnni": "integer", "neon-i8mm": "integer", "arm-dsp": "matrix", "rvv128": "matrix"}


def test_every_instruction_set_is_tested():
    assert {*BOARDS, *PORTS} == set(INSTRUCTION_SETS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("isa", "name"), [(isa, name) for isa in PORTS for name in TESTS if ONLY.get(isa, "") in name]
)
def test_port(isa, name):
    TESTS[name](isa)


@some_isas("neon", "neon32", "neon-i8mm", "armv6", "arm-dsp", "helium")
def test_byte_tiles(isa):
    """Tiles of every height, over runs that are unrolled, looped, and looped with a remainder."""
    cases = Cases(5)

    def weights(*shape):
        return constant(cases.rng.integers(-127, 128, shape), quant=Quant.of(0.001))

    def image(*shape):
        return cases.input(cases.rng.integers(-128, 128, shape).astype(np.int8), Quant.of(0.02, 5))

    for rows, inner in [(1, 48), (2, 8), (7, 36), (5, 96), (8, 150), (3, 176), (3, 2100)]:
        cases.output(matmul(image(rows, inner), weights(inner, 11)), f"{rows} x {inner}")
    window = Window.of((3, 3), pads=[(1, 1), (1, 1)])
    y = conv(image(1, 4, 7, 13), weights(6, 3, 3, 13), None, window, 1, True)
    y = conv(quantized(cases, y, wide=False), weights(6, 3, 3, 1), None, window, 6, True)
    cases.output(quantized(cases, y))
    cases.check(isa, tolerance=0)


@pytest.mark.slow
def test_a_microcontrollers_plan_keeps_within_its_arena(monkeypatch):
    monkeypatch.setattr(harness, "Cpu", lambda isa: Cpu(isa, 0, 0))
    cases = Cases(8)
    for _ in range(10):
        test_layers.network(cases, integers=True)
    cases.check("arm-dsp", tolerance=0)
