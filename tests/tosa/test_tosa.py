"""TOSA files pass Arm's validator, and Arm's reference model gives the evaluator's results."""

import numpy as np
import pytest

import edgewright as ew
from circle.circle_cases import CASES, Maker, convolution, make, random_window
from edgewright.errors import InputError, UnsupportedError
from edgewright.formats.tosa import write_tosa
from edgewright.ir import Graph, Quant, constant, evaluate, placeholder
from edgewright.ir import elementwise as e
from edgewright.ir.linear import Window, conv, matmul
from edgewright.ir.movement import transpose
from edgewright.ir.operator import apply, standing_for
from edgewright.ir.reductions import softmax
from edgewright.passes import simplify
from graphs.generator import random_graph
from small_models import DIGITS, DIGITS_DATA
from tosa.arm_tools import needs_tosa_tools, run_reference, validate

# These take or give int64, or need what version 1.0 lacks.
REFUSED = {"arg max", "sorting", "scatter", "branch", "loop", "lookup", "lookup of integers", "casts"}
REFUSED |= {"rounding to bytes", "power", "division"}


def joined(parts):
    """Many graphs as one, since Arm's tools are slow to start."""
    inputs, outputs, feed = {}, {}, {}
    for label, (graph, arrays) in parts.items():
        label = label.replace(",", "")
        inputs |= {f"{label} {name}": x for name, x in graph.inputs.items()}
        outputs |= {f"{label} {name}": y for name, y in graph.outputs.items()}
        feed |= {f"{label} {name}": arrays[name] for name in graph.inputs}
    return Graph(inputs, outputs), feed


def check(graph, feed, folder, spec=None):
    written = write_tosa(simplify(graph), spec)
    validate(written.content, written.needs, folder)
    got = run_reference(written.content, feed, list(graph.outputs), folder)
    for actual, (name, wanted) in zip(got, evaluate(graph, feed).items(), strict=True):
        allowed = (
            1e-4 * np.abs(wanted).max() if wanted.dtype.kind == "f" else int(bool(graph.outputs[name].quant))
        )
        np.testing.assert_allclose(
            actual.astype(float).reshape(wanted.shape), wanted, 0, allowed, err_msg=name
        )
    return written


@needs_tosa_tools
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["float32", "qint8", "qint16", "int32", "bool"])
def test_operators(kind, tmp_path):
    names = [name for name, (_, kinds) in CASES.items() if kind in kinds and name not in REFUSED]
    check(*joined({name: make(name, kind) for name in names}), tmp_path)


@needs_tosa_tools
@pytest.mark.parametrize(("kind", "spec"), [("float32", "FP"), ("qint8", "INT"), ("qint16", "INT+int16")])
def test_random_windows_need_one_profile(kind, spec, tmp_path):
    parts = {f"{kind} {seed}": make(f"{kind} {seed}", kind, random_window) for seed in range(60)}
    assert check(*joined(parts), tmp_path, f"TOSA-1.0+{spec}").needs == f"TOSA-1.0+{spec}"


@needs_tosa_tools
@pytest.mark.slow
def test_random_graphs(tmp_path):
    check(*joined({f"seed {seed}": random_graph(seed) for seed in range(20)}), tmp_path)


@needs_tosa_tools
def test_the_integer_profile_alone_holds_activations_and_softmax(tmp_path):
    def build(m):
        rows = [
            m.y(softmax(m.x(3, count, low=-top, high=top), 1)) for count in (2, 12, 1000) for top in (1, 9)
        ]
        tables = [m.y(apply("gelu", m.x(300), approximate=False)), m.y(e.exp(m.x(300)))]
        return [*rows, *tables, m.y(matmul(m.x(2, 3, 9), m.x(2, 9, 4)))]

    assert check(*make("tables", "qint8", build), tmp_path, "TOSA-1.0+INT").needs == "TOSA-1.0+INT"


@needs_tosa_tools
def test_powers_of_negative_numbers(tmp_path):
    check(
        *make(
            "powers",
            "float32",
            lambda m: [e.power(m.x(9), 5), e.power(m.x(9), 6), e.power(m.x(9, low=0), 1.7)],
        ),
        tmp_path,
    )


def four_bit_layer():
    m = Maker("int4", "qint8")
    w = constant(
        m.random.integers(-7, 8, (5, 3, 3, 3)),
        quant=Quant.of(m.random.uniform(0.1, 0.2, (5, 1, 1, 1)), bits=4),
    )
    with standing_for("stem"):
        y = m.y(conv(m.x(1, 6, 6, 3), w, m.bias(5), Window.of((3, 3)), 1, True))
    return Graph(m.inputs, {"y": y}), m.feed


@needs_tosa_tools
def test_four_bit_weights(tmp_path):
    assert check(*four_bit_layer(), tmp_path).needs == "TOSA-1.0+INT+int4"


@needs_tosa_tools
def test_without_floats_the_edges_become_integers(tmp_path):
    m = Maker("edges", "qint8")
    layer = m.y(convolution(m, (1, 6, 6, 3), 4, (3, 3))).producer
    (stored,), real = m.inputs.values(), placeholder((1, 3, 6, 6))
    rounded = e.convert(transpose(real, (0, 2, 3, 1)), stored.quant)
    y = apply("conv", rounded, *layer.inputs[1:], quant=layer.output.quant, **layer.attrs)
    written = write_tosa(Graph({"x": real}, {"y": e.convert(y, None)}), "TOSA-1.0+INT")
    assert f"is int8, with scale {stored.quant.scale:.9g}, zero point {stored.quant.zero}" in written.notes[1]
    (got,) = run_reference(
        written.content, {"x": m.feed["input 0"].transpose(0, 3, 1, 2).copy()}, ["y"], tmp_path
    )
    np.testing.assert_allclose(got, evaluate(Graph(m.inputs, {"y": layer.output}), m.feed)["y"], 0, 1)


@pytest.mark.parametrize(
    ("graph", "spec", "message"),
    [
        (four_bit_layer()[0], "TOSA-1.0+INT", r"CONV2D on int8 and int4, in 'stem': it needs \+int4"),
        (make("conv", "qint16")[0], "TOSA-1.0+INT", r"CONV2D on int16 and int8: it needs \+int16"),
        (
            make("conv", "float32")[0],
            "TOSA-1.0+INT+int16",
            r"CONV2D on float32: it needs \+FP\n.*--precision int8",
        ),
        (make("conv", "qint8")[0], "TOSA-1.0+FP", r"CONV2D on int8: it needs \+INT"),
        (make("lookup", "float32")[0], None, r"TOSA 1.0 cannot hold:\n  input 'input 1' of int64"),
        (make("power", "float32")[0], None, "power on float32"),
    ],
)
def test_what_lies_outside_the_specification_is_refused_by_name(graph, spec, message):
    with pytest.raises(UnsupportedError, match=message):
        write_tosa(graph, spec)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("TOSA-0.80+BI", "only TOSA 1.0"),
        ("TOSA-1.0+INT+in16", "Did you mean 'int16'"),
        ("TOSA-1.0", "no profile"),
    ],
)
def test_a_bad_specification(spec, message):
    with pytest.raises(InputError, match=message):
        write_tosa(make("conv", "float32")[0], spec)


@needs_tosa_tools
@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "spec"),
    [([], "FP"), (["--precision", "int8"], "INT+FP"), (["--precision", "int16"], "INT+FP+int16")],
)
def test_convert_a_trained_model(edge_here, tmp_path, flags, spec):
    edge_here(
        "convert",
        DIGITS,
        "-o",
        "digits.tosa",
        "--data",
        DIGITS_DATA,
        "--tosa-spec",
        f"TOSA-1.0+{spec}",
        *flags,
    )
    content, graph = (tmp_path / "digits.tosa").read_bytes(), ew.load(DIGITS).graph
    validate(content, f"TOSA-1.0+{spec}", tmp_path)
    ((name, x),) = graph.inputs.items()
    feed = {name: np.load(DIGITS_DATA)[name][0].reshape(x.shape).astype(x.dtype)}
    (got,), (wanted,) = (
        run_reference(content, feed, list(graph.outputs), tmp_path),
        evaluate(graph, feed).values(),
    )
    assert np.linalg.norm(got - wanted) < (0.1 if flags else 1e-4) * np.linalg.norm(wanted)
