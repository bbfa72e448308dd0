"""A damaged file is refused with its cause, or gives a graph that runs. Nothing else is ever raised."""

import random

import numpy as np
import pytest

from circle.circle_cases import make
from circle.circle_files import pack, unpack
from circle.test_circle_reader import IN_LITERT, IN_LUCI
from edgewright.errors import InputError
from edgewright.formats.circle import read_circle, write_circle
from edgewright.formats.circle.schema import OPERATOR_CODES
from edgewright.ir import evaluate

OURS = [
    ("conv, grouped", "qint8", "luci"),
    ("conv with ReLU6", "qint16", "tflite"),
    ("transposed", "float32", "luci"),
    ("max pool", "quint8", "onert"),
    ("attention", "float32", "tflite"),
    ("bilinear", "float32", "luci"),
    ("slices backwards", "int32", "onert"),
    ("instance norm", "float32", "luci"),
]


def ours(name="conv", kind="qint8", target="tflite"):
    return write_circle(make(name, kind)[0], target)


def mutated(content, draw):
    damaged = bytearray(content)
    for _ in range(draw.choice([1, 1, 2, 4])):
        at = draw.randrange(len(damaged) - 3)
        if draw.random() < 0.5:
            damaged[at] ^= 1 << draw.randrange(8)
        else:
            number = draw.choice([0, 1, 2, 3, 5, -1, -2, 255, 1 << 15, (1 << 31) - 1, -(1 << 31)])
            damaged[at & ~3 : (at & ~3) + 4] = number.to_bytes(4, "little", signed=True)
    return bytes(damaged)


def survives(content):
    try:
        graph = read_circle(content)
        values = [*graph.inputs.values(), *(value for node in graph.nodes for value in node.outputs)]
        if all(value.size < 10_000 for value in values):
            evaluate(graph, {name: np.zeros(x.shape, x.dtype) for name, x in graph.inputs.items()})
    except InputError:
        return False
    return True


@pytest.mark.parametrize("source", OURS, ids=lambda source: source[0])
def test_seeded_mutations_of_our_files(source):
    content, draw = ours(*source), random.Random(source[0])
    assert {survives(mutated(content, draw)) for _ in range(250)} == {True, False}


@pytest.mark.slow
def test_seeded_mutations_of_every_other_operator():
    draw = random.Random(0)
    files = [case.values[0] for case in IN_LITERT + IN_LUCI]
    assert {survives(mutated(content, draw)) for content in files for _ in range(40)} == {True, False}


def test_every_truncation_is_refused():
    content = ours()
    for length in range(0, len(content) - 8, 7):
        with pytest.raises(InputError, match=r"truncated|not a circle"):
            read_circle(content[:length])


def _set(path, value):
    def change(model):
        graph = model.subgraphs[0]
        parts = {
            "graph": graph,
            "conv": graph.operators[0],
            "weights": graph.tensors[2],
            "code": model.operatorCodes[0],
        }
        for part, field in (each.split(".") for each in path.split()):
            setattr(parts[part], field, value)

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_set("conv.inputs", [0, 99, 3]), "tensor 99 is out of range: there are 4"),
        (_set("conv.inputs", [0, -2, 3]), "tensor -2 is out of range"),
        (_set("conv.inputs", [1, 2, 3]), "'output 0' is read before anything writes it"),
        (_set("conv.inputs", [0]), "in CONV_2D 'output 0', input 1 is missing"),
        (_set("conv.opcodeIndex", 7), "operator code 7 is out of range"),
        (_set("graph.outputs", [12]), "tensor 12 is out of range"),
        (_set("weights.buffer", 40), "buffer 40 is out of range"),
        (_set("weights.shape", [5, 3, 3, 4]), "has 135 bytes, not 180"),
        (_set("weights.shape", [1 << 30, 1 << 30]), "impossible shape"),
        (_set("weights.type", 5), "has type STRING"),
        (_set("code.builtinCode code.deprecatedBuiltinCode", OPERATOR_CODES["SVDF"]), "not supported: SVDF"),
        (_set("code.builtinCode code.deprecatedBuiltinCode", -77), "not supported: number -77"),
    ],
)
def test_the_message_names_the_cause(change, message, tmp_path):
    model = unpack(ours())
    change(model)
    (tmp_path / "net.circle").write_bytes(pack(model))
    with pytest.raises(InputError, match=f"Cannot read .*net.circle: .*{message}"):
        read_circle(tmp_path / "net.circle")


def test_a_custom_operator_is_named():
    model = unpack(ours())
    code = model.operatorCodes[0]
    code.builtinCode = code.deprecatedBuiltinCode = OPERATOR_CODES["CUSTOM"]
    code.customCode = "TFLite_Detection_PostProcess"
    with pytest.raises(InputError, match="not supported: CUSTOM TFLite_Detection_PostProcess"):
        read_circle(pack(model))
