# ruff: noqa: E501 (a case a line)
"""Operators that our writer never makes, read from files as others write them, against the real runtimes."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from circle.circle_files import Builder, Given, one_operator, pack, unpack
from circle.real_runtimes import needs_luci, run_litert, run_luci
from edgewright.errors import InputError
from edgewright.formats.circle import read_circle
from edgewright.formats.circle.schema import TYPE_CODES, table
from edgewright.ir import evaluate
from edgewright.measure.source import stream

RANDOM = np.random.default_rng(0)


def w(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def x(*shape):
    return Given(w(*shape))


def whole(*numbers):
    return Given(np.array(numbers, np.int32))


def bytes_of(dtype, *shape, **quant):
    limits = np.iinfo(dtype)
    return Given(RANDOM.integers(limits.min + 1, limits.max, shape).astype(dtype), **quant)


def y(*shape, dtype=np.float32):
    return [np.zeros(shape, dtype)]


def case(name, inputs, results, options="", **fields):
    return pytest.param(*one_operator(name, inputs, results, options, **fields), results, id=name)


STEP = {"strideH": 1, "strideW": 1}
MASK = Given(w(4, 3) > 0)

# fmt: off
IN_LITERT = [
    case("ADD_N", [x(2, 3), x(2, 3), x(2, 3)], y(2, 3)),
    case("ADD", [x(2, 9), x(9)], y(2, 9), "Add", fusedActivationFunction=2),
    case("ARG_MIN", [x(2, 5, 3), [1]], y(2, 3, dtype=np.int32), "ArgMin", outputType=TYPE_CODES["INT32"]),
    case("BATCH_MATMUL", [x(2, 5, 3), x(4, 5)], y(2, 3, 4), "BatchMatMul", adjointLhs=True, adjointRhs=True),
    case("BATCH_TO_SPACE_ND", [x(12, 2, 3, 2), [2, 3], [[1, 0], [0, 2]]], y(2, 3, 7, 2)),
    case("BITWISE_XOR", [whole(5, -9), whole(3, 7)], y(2, dtype=np.int32)),
    case("CONV_2D", [x(1, 6, 7, 4), w(6, 3, 3, 2), w(6)], y(1, 3, 7, 6), "Conv2D", strideH=2, strideW=1),
    case("CONV_3D", [x(1, 4, 5, 6, 2), w(2, 3, 2, 2, 3), w(3)], y(1, 2, 5, 6, 3), "Conv3D", strideD=2, **STEP),
    *(case("CUMSUM", [x(2, 5, 2), 1], y(2, 5, 2), "Cumsum", exclusive=a, reverse=b) for a in (0, 1) for b in (0, 1)),
    case("DEPTH_TO_SPACE", [x(2, 2, 3, 8)], y(2, 4, 6, 2), "DepthToSpace", blockSize=2),
    case("DEQUANTIZE", [Given(w(5).astype(np.float16))], y(5)),
    case("EMBEDDING_LOOKUP", [whole(2, 0), w(4, 3)], y(2, 3)),
    case("EXPAND_DIMS", [x(2, 3), -1], y(2, 3, 1)),
    case("FILL", [[2, 3], Given(w(1).reshape(()))], y(2, 3)),
    *(case(name, [whole(7, -7, 7, -7, 6), whole(2, 2, -2, -2, -3)], y(5, dtype=np.int32)) for name in ("FLOOR_DIV", "FLOOR_MOD")),
    *(case(name, [x(2, 9), x(9)], y(2, 9)) for name in ("FLOOR_DIV", "FLOOR_MOD", "SQUARED_DIFFERENCE")),
    case("FULLY_CONNECTED", [x(2, 2, 3), w(4, 6), None], y(2, 4), "FullyConnected"),
    case("GATHER", [x(2, 3, 4, 2), whole([3, 0], [1, 1])], y(2, 3, 2, 2), "Gather", axis=2, batchDims=1),
    case("GATHER_ND", [x(3, 4, 2), whole([2, 1], [0, 3])], y(2, 2)),
    *(case(name, [whole(1, 2, 3), whole(2)], y(3, dtype=bool)) for name in ("GREATER", "GREATER_EQUAL", "NOT_EQUAL")),
    *(case(name, [x(2, 9)], y(2, 9)) for name in ("ELU", "LOG_SOFTMAX", "RELU_0_TO_1", "RELU_N1_TO_1", "SIGN", "SQUARE", "ZEROS_LIKE")),
    case("L2_NORMALIZATION", [x(2, 9)], y(2, 9), "L2Norm"),
    case("L2_POOL_2D", [x(1, 4, 5, 2)], y(1, 4, 5, 2), "Pool2D", filterHeight=3, filterWidth=2, **STEP),
    case("LOCAL_RESPONSE_NORMALIZATION", [x(1, 2, 2, 7)], y(1, 2, 2, 7), "LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.6),
    case("MEAN", [x(2, 3, 4), [-1, 0]], y(3), "Reducer"),
    *(case("MIRROR_PAD", [x(3, 4), [[2, 0], [1, 3]]], y(5, 8), "MirrorPad", mode=mode) for mode in (0, 1)),
    case("ONE_HOT", [whole([0, 2], [5, 1]), 3, 2.0, -1.0], y(2, 3, 2), "OneHot", axis=1),
    case("PACK", [x(2, 3), x(2, 3)], y(2, 3, 2), "Pack", valuesCount=2, axis=-1),
    case("RANGE", [2, 11, 4], y(3, dtype=np.int32)),
    case("RANK", [x(2, 3)], y(dtype=np.int32)),
    *(case(name, [MASK, [1]], y(4, dtype=bool), "Reducer") for name in ("REDUCE_ALL", "REDUCE_ANY")),
    case("REDUCE_MIN", [x(2, 3), 0], y(1, 3), "Reducer", keepDims=True),
    case("RESHAPE", [x(2, 3)], y(3, 2), "Reshape", newShape=[3, -1]),
    *(case("RESIZE_NEAREST_NEIGHBOR", [x(1, 3, 4, 2), [7, 9]], y(1, 7, 9, 2), "ResizeNearestNeighbor", **how) for how in ({}, {"alignCorners": True}, {"halfPixelCenters": True})),
    case("REVERSE_V2", [x(2, 3, 4), [1]], y(2, 3, 4)),
    case("RIGHT_SHIFT", [whole(50, -9), whole(3, 1)], y(2, dtype=np.int32)),
    case("RSQRT", [Given(np.abs(w(9)))], y(9)),
    case("SCATTER_ND", [whole([1, 2], [0, 0], [1, 2]), x(3, 2), [2, 3, 2]], y(2, 3, 2)),
    case("SELECT", [Given(np.array([True, False])), x(2, 3), x(2, 3)], y(2, 3)),
    case("SHAPE", [x(2, 3)], y(2, dtype=np.int64), "Shape", outType=TYPE_CODES["INT64"]),
    case("SLICE", [x(4, 5), [1, 2], [-1, 2]], y(3, 2)),
    case("SOFTMAX", [x(2, 9)], y(2, 9), "Softmax", beta=0.3),
    case("SPACE_TO_BATCH_ND", [x(2, 3, 7, 2), [2, 3], [[1, 0], [0, 2]]], y(12, 2, 3, 2)),
    case("SPACE_TO_DEPTH", [x(2, 4, 6, 2)], y(2, 2, 3, 8), "SpaceToDepth", blockSize=2),
    case("SPLIT", [1, x(2, 6)], y(2, 2) * 3, "Split", numSplits=3),
    case("SPLIT_V", [x(2, 6), [1, -1], -1], y(2, 1) + y(2, 5), "SplitV", numSplits=2),
    case("SQUEEZE", [x(1, 3, 1)], y(3), "Squeeze"),
    case("STRIDED_SLICE", [x(4, 5, 6), [-1, 0, 4], [0, 0, 0], [1, 2, -3]], y(3, 2), "StridedSlice", shrinkAxisMask=1, beginMask=2, endMask=2),
    case("STRIDED_SLICE", [x(4, 5, 6), [0, 0, 0, 1], [0, 0, 0, 4], [1] * 4], y(1, 4, 5, 1, 3), "StridedSlice", newAxisMask=5, ellipsisMask=2),
    case("TILE", [x(2, 3), [2, 3]], y(4, 9)),
    case("TOPK_V2", [x(2, 7), 3], y(2, 3) + y(2, 3, dtype=np.int32)),
    case("TRANSPOSE_CONV", [[1, 7, 8, 2], w(2, 3, 3, 3), x(1, 4, 4, 3)], y(1, 7, 8, 2), "TransposeConv", strideH=2, strideW=2),
    case("UNPACK", [x(2, 3)], y(2) * 3, "Unpack", num=3, axis=1),
    case("DEPTHWISE_CONV_2D", [bytes_of(np.uint8, 1, 5, 5, 2, scale=0.05, zero=100), bytes_of(np.uint8, 1, 3, 3, 4, scale=0.004, zero=140, role="constant"), Given(np.int32([900, -70, 0, 5000]), 0.0002, role="constant")],
         [Given(np.zeros((1, 5, 5, 4), np.uint8), 0.04, 60)], "DepthwiseConv2D", depthMultiplier=2, fusedActivationFunction=3, **STEP),
    case("CONCATENATION", [bytes_of(np.uint8, 2, 9, scale=0.05, zero=100), bytes_of(np.uint8, 2, 3, scale=0.02)], [Given(np.zeros((2, 12), np.uint8), 0.07, 80)], "Concatenation", axis=-1),
    case("RESIZE_BILINEAR", [bytes_of(np.int8, 1, 3, 4, 2, scale=0.1), [6, 8]], [Given(np.zeros((1, 6, 8, 2), np.int8), 0.1)], "ResizeBilinear", halfPixelCenters=True),
]
IN_LUCI = [
    case("INSTANCE_NORM", [x(2, 3, 7), w(3), w(1)], y(2, 3, 7), "InstanceNorm", epsilon=0.01, fusedActivationFunction=1),
    case("RMS_NORM", [x(2, 3, 7), w(1)], y(2, 3, 7), "RmsNorm", epsilon=0.01),
    case("ROPE", [x(1, 2, 1, 8), x(1, 1, 1, 8), x(1, 1, 1, 8)], y(1, 2, 1, 8), "RoPE"),
    case("GRU", [x(4, 1, 3), w(6, 3), w(6), w(6, 2), w(6), w(1, 2)], y(1, 1, 2), "GRU"),
]
# fmt: on


def assert_read_as(content, feed, wanted):
    graph = read_circle(content)
    got = evaluate(graph, dict(zip(graph.inputs, feed, strict=True)))
    for actual, expected, value in zip(got.values(), wanted, graph.outputs.values(), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual.astype(float), expected, 1e-5, 1 if value.quant else 1e-5)


@pytest.mark.parametrize(("content", "feed", "results"), IN_LITERT)
def test_matches_litert(content, feed, results):
    assert_read_as(
        content, feed, run_litert(content, feed, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    )


@needs_luci
@pytest.mark.parametrize(("content", "feed", "results"), IN_LUCI)
def test_circles_own_operators_match_luci(content, feed, results):
    assert_read_as(content, feed, run_luci(content, feed, results))


@pytest.mark.parametrize("cell_clip", [0, 0.3])
def test_an_lstms_variables_become_state(cell_clip):
    weights = [
        *(w(4, 3) for _ in range(4)),
        *(w(4, 4) for _ in range(4)),
        *[None] * 3,
        *(w(4) for _ in range(4)),
    ]
    state = [Given(w(2, 4), role="variable") for _ in range(2)]
    inputs = [x(2, 5, 3), *weights, None, None, *state, *[None] * 4]
    options = {"fusedActivationFunction": 4, "cellClip": cell_clip}
    content, (sequence,) = one_operator(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y(2, 5, 4), "UnidirectionalSequenceLSTM", **options
    )
    interpreter = Interpreter(model_content=content[:4] + b"TFL3" + content[8:])
    interpreter.allocate_tensors()
    graph = read_circle(content)
    for outputs in stream(graph, lambda feed: evaluate(graph, feed), [{"t0": sequence}] * 3):
        interpreter.set_tensor(0, sequence)
        interpreter.invoke()
        (got,) = outputs.values()
        np.testing.assert_allclose(
            got, interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), atol=1e-5
        )


@pytest.mark.parametrize("name", ["IF", "WHILE"])
@pytest.mark.parametrize("start", [0.7, 30])
def test_control_flow(name, start):
    b = Builder()
    number = Given(np.float32([start]))
    if name == "IF":
        test = b.operator("LESS", [first := b.tensor(number), b.tensor([9.0])], y(1, dtype=bool))
        b.operator("IF", [*test, first], y(1), "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
        b.subgraph()
        b.operator("NEG", [b.tensor(number)], y(1))
    else:
        b.operator("WHILE", [b.tensor(number)], y(1), "While", condSubgraphIndex=1, bodySubgraphIndex=2)
        b.subgraph()
        b.operator("LESS", [b.tensor(number), b.tensor([9.0])], y(1, dtype=bool))
    b.subgraph()
    b.operator("MUL", [b.tensor(number), b.tensor([2.0])], y(1), "Mul")
    assert_read_as(pack(b.model), b.feed, run_litert(pack(b.model), b.feed))


def dense():
    weights = np.int8([[-8, 7, 3], [0, -1, 5], [2, 2, -4]])
    content, (row,) = one_operator(
        "FULLY_CONNECTED",
        [x(1, 3), Given(weights, [0.5, 1, 2], role="constant"), None],
        y(1, 3),
        "FullyConnected",
    )
    return unpack(content), row, row @ (weights * np.float32([[0.5], [1], [2]])).T


def test_weights_in_four_bits():
    model, row, wanted = dense()
    model.subgraphs[0].tensors[1].type = TYPE_CODES["INT4"]
    model.buffers[1].data = np.uint8([0x78, 0x03, 0x5F, 0x22, 0x0C])
    assert_read_as(pack(model), [row], [wanted])


def test_weights_stored_after_the_flatbuffer():
    model, row, wanted = dense()
    data, model.buffers[1] = model.buffers[1].data.tobytes(), table("Buffer", offset=4096, size=9)
    content = pack(model).ljust(4096, b"\0") + data
    assert_read_as(content, [row], [wanted])
    with pytest.raises(InputError, match="truncated: tensor 't1' lies past its end"):
        read_circle(content[:-1])


def test_an_open_batch_is_noted_and_can_be_set():
    model, _, _ = dense()
    model.subgraphs[0].tensors[0].shapeSignature = [-1, 3]
    pairs = [
        [table("TensorMap", name=name, tensorIndex=index)] for name, index in (("features", 0), ("scores", 2))
    ]
    model.signatureDefs = [table("SignatureDef", inputs=pairs[0], outputs=pairs[1])]
    assert "'features' has open sizes, taken as [1, 3]" in read_circle(pack(model)).notes[0]
    assert read_circle(pack(model), {"features": (5, 3)}).outputs["scores"].shape == (5, 3)
    with pytest.raises(InputError, match="Did you mean 'features'"):
        read_circle(pack(model), {"feature": (5, 3)})
