"""How closely a device must agree on a model that has both integer and float layers."""

import numpy as np
import pytest

import edgewright as ew
from edgewright.api.building import self_check
from edgewright.build.runner import plan_files
from edgewright.build.selfcheck import is_mixed
from edgewright.ir import Graph, Quant, constant, evaluate, placeholder
from edgewright.ir.elementwise import convert
from edgewright.ir.operator import apply
from edgewright.package import Package, seal


def mixed(seed, outputs, layers=4, width=96):
    """Float products, each rounded to int8."""
    random = np.random.default_rng(seed)
    x = y = placeholder([1, width], name="x")
    for size in [width] * layers + [outputs]:
        y = convert(convert(y, Quant.of(0.04, 0)), None)
        y = apply("matmul", y, constant(random.normal(0, width**-0.5, (width, size)), np.float32))
    return ew.load(Graph({"x": x}, {"y": y}))


@pytest.mark.parametrize("outputs", [1, 200])
def test_the_tolerance_covers_any_one_flipped_rounding(outputs):
    """Each trial makes the flip that another board is likeliest to make: that of a layer's nearest tie."""
    for seed in range(8):
        model = mixed(seed, outputs)
        check = self_check(model, verify=False)
        allowed = check.tolerance(model.graph, "y", exact=True)
        assert is_mixed(model.graph)
        for layer in [node for node in model.graph.nodes if node.op == "matmul"][:-1]:

            def flip(value, array, layer=layer):
                if value is layer.output:
                    steps = array.ravel() / 0.04
                    gaps = np.floor(steps) + 0.5 - steps
                    nearest = np.abs(gaps).argmin()
                    if abs(gaps[nearest]) < 2e-3:
                        array.flat[nearest] += 0.04 * (gaps[nearest] + np.copysign(1e-3, gaps[nearest]))

            moved = evaluate(model.graph, check.inputs[0], flip)["y"]
            assert np.abs(moved - check.outputs[0]["y"]).max() <= allowed


def test_a_device_that_is_off_by_a_tenth_is_refused(local):
    package = ew.build(mixed(0, 200), verify=False)
    local.deploy(package).close()
    ((given,), (wanted,)) = package.cases()

    def fill(folder):
        for name in package.manifest.files:
            (folder / name).hardlink_to(package.folder / name)
        (folder / "check.bin").unlink()
        cases = [([given["x"]], [wanted["y"] * np.float32(1.1)])]
        (folder / "check.bin").write_bytes(plan_files(cases, [0], threads=1)["check.bin"])
        seal(folder, package.manifest)

    with pytest.raises(ew.EdgeError, match="wrong answer"):
        local.deploy(Package.temporary(fill))


def test_an_index_that_cannot_be_checked_is_named():
    graph = mixed(0, 200).graph
    model = ew.load(Graph(graph.inputs, {"sign": apply("less", graph.outputs["y"], constant(0, np.float32))}))
    (note,) = ew.build(model, verify=False).manifest.notes
    assert "'sign'" in note and "self-check leaves it out" in note
