"""ONNX's conformance suite on the compiled C. Cases are built side by side, a few hundred to a compile."""

import re

import numpy as np
import onnx
import pytest

from conformance.cases import all_cases
from edgewright.api import backend
from edgewright.errors import InputError
from readers.onnx_text import run_together

pytestmark = pytest.mark.slow
SHARDS = 8
# The only cases on plain tensors that may be refused.
REFUSED = re.compile(
    "test_(image_decoder|dequantizepacked|averagepool_3d.*include_pad_is_1_ceil_mode_is_True).*"
)
# These expect 1.9e-7, the rounding error of NumPy's float32 transform, where the exact result is 0.
NOISY = {"test_dft_inverse", "test_dft_inverse_opset19"}


@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_case_passes_or_is_refused_by_name(shard):
    every = all_cases()
    cases, graphs, failures = [], [], {}
    # Neighbours share most of their kernels, so a shard is a run of the list.
    for case in every[shard * len(every) // SHARDS : (shard + 1) * len(every) // SHARDS]:
        try:
            graphs.append(backend.read_for(case.model, case.inputs))
            cases.append(case)
        except InputError as error:
            if case.kind != "other" and not REFUSED.fullmatch(case.name):
                failures[case.name] = str(error)
    for case, outputs in zip(cases, run_together(graphs, [case.inputs for case in cases]), strict=True):
        if case.name in NOISY:
            exact = np.fft.ifft(case.inputs["x"].astype(float) @ [1, 1j], axis=1)
            np.testing.assert_allclose(outputs[0].astype(float) @ [1, 1j], exact, rtol=1e-5, atol=1e-7)
        elif problem := case.mismatch(outputs):
            failures[case.name] = problem
    assert not failures, "\n".join(f"{name}: {problem}" for name, problem in failures.items())


def test_the_target_is_met():
    plain = [case.name for case in all_cases() if case.kind == "plain"]
    assert sum(not REFUSED.fullmatch(name) and name not in NOISY for name in plain) >= 1850


def test_the_backend_builds_again_when_a_shape_input_changes():
    (case,) = (case for case in all_cases() if case.name == "test_reshape_reordered_all_dims")
    prepared, x = backend.prepare(case.model), case.inputs["data"]
    for shape in ([4, 2, 3], [4, 2, 3], [2, 6, 2]):
        np.testing.assert_array_equal(prepared.run([x, np.array(shape)])[0], x.reshape(shape))
    (found,) = backend.run_node(onnx.helper.make_node("NonZero", ["x"], ["y"]), [np.array([0, 3, 0, 1])])
    np.testing.assert_array_equal(found, [[1, 3]])
