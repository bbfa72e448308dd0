"""Runs many kernels in one compiled graph, and in NumPy, against results worked out without them."""

import numpy as np
import pytest

from edgewright.api.kernels import outputs_of
from edgewright.ir import constant
from edgewright.targets.boards import find_board
from kernels.harness import Cases

# Plain C, this machine's own, and the Raspberry Pi 5's.
some_isas = pytest.mark.parametrize(
    "isa",
    [
        "c",
        *(
            pytest.param(isa, marks=pytest.mark.slow)
            for isa in sorted({find_board("host").cpu.isa, "neon-dot"} - {"c"})
        ),
    ],
)


class Checks(Cases):
    def __init__(self, seed):
        super().__init__(seed)
        self.wanted = []

    def case(self, kernel, arrays, *wanted, constants=(), **options):
        values = [constant(a) if i in constants else self.input(a) for i, a in enumerate(arrays)]
        call = kernel.definition.bind([a.shape for a in arrays], options)
        for output, want in zip(outputs_of(call, values), wanted, strict=True):
            self.output(output, f"{kernel} {call.shapes} {options} {constants}")
            self.wanted.append(want)

    def verify(self, isa, threads=1):
        for (name, compiled, evaluated), want in zip(self.results(isa, threads), self.wanted, strict=True):
            tolerance = 1e-5 * np.abs(want[np.isfinite(want)]).max(initial=0)
            for got in (evaluated, compiled):
                assert got.shape == want.shape, name
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, err_msg=name)
