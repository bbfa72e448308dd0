"""What each runtime can take. The circle writer, the quantizer and `edge inspect` all read this table.

An operator is listed for a type only where the real runtime gives the right result, which is less than it
accepts: tests/circle runs every entry. Types are NumPy's names, with a "q" in front if quantized.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from edgewright.errors import InputError, UnsupportedError
from edgewright.files import suggest
from edgewright.targets.integers import IntegerRules

# The circle operator that stands for each of the quantizer's.
INTEGER_OPERATORS = {
    "add": "ADD",
    "average_pool": "AVERAGE_POOL_2D",
    "clip": "RELU",
    "concat": "CONCATENATION",
    "conv": "CONV_2D",
    "depthwise": "DEPTHWISE_CONV_2D",
    "gather": "GATHER",
    "hard_swish": "HARD_SWISH",
    "matmul": "CONV_2D",  # with constant weights
    "max_pool": "MAX_POOL_2D",
    "mean": "MEAN",
    "mul": "MUL",
    "pad": "PAD",
    "reshape": "RESHAPE",
    "sigmoid": "LOGISTIC",
    "slice": "SLICE",
    "softmax": "SOFTMAX",
    "sub": "SUB",
    "tanh": "TANH",
    "transpose": "TRANSPOSE",
}

# In circle and .tflite these write int8 with one scale and zero point, whatever their values.
FIXED_OUTPUTS = {"sigmoid": (1 / 256, -128), "softmax": (1 / 256, -128), "tanh": (1 / 128, 0)}


@dataclass(frozen=True, eq=False)
class Runtime:
    name: str
    format: str  # "c", "onnx", "circle", "tflite" or "tosa"
    operators: Mapping[str, frozenset[str]] = field(default_factory=dict)  # type -> circle operators
    per_channel_dense: bool = False  # FULLY_CONNECTED reads a scale for each output
    per_channel_uint8: bool = False  # so do convolutions in uint8
    dense_keeps_axes: bool = False  # FULLY_CONNECTED on more than rows; onert then infers wrong shapes
    slow_per_channel: bool = False  # only uint8 convolutions with one scale have fast kernels
    grouped_conv: bool = False
    int16_weights: bool = False  # an int16 convolution takes int16 weights, not int8

    def has(self, operator: str, kind: str) -> bool:
        return operator in self.operators.get(kind, ())


def _table(**kinds: str) -> dict[str, frozenset[str]]:
    """Everything reshapes. A comparison is listed under its inputs' type, and CAST under both its types."""
    return {kind: frozenset([*names.split(), "RESHAPE", "SQUEEZE"]) for kind, names in kinds.items()}


_COMPARE = "EQUAL LESS LESS_EQUAL "
_FLOAT = _COMPARE + (
    "ABS ADD ARG_MAX AVERAGE_POOL_2D BATCH_MATMUL BROADCAST_TO CAST CONCATENATION CONV_2D COS "
    "DEPTHWISE_CONV_2D DIV EXP FLOOR FLOOR_MOD FULLY_CONNECTED GATHER GELU LEAKY_RELU LOG LOGISTIC "
    "MAX_POOL_2D MAXIMUM MEAN MINIMUM MUL NEG PAD PADV2 POW REDUCE_MAX REDUCE_PROD RELU RELU6 "
    "RESIZE_BILINEAR ROUND SELECT_V2 SIN SLICE SOFTMAX SQRT STRIDED_SLICE SUB SUM TANH TRANSPOSE "
)
_WHOLE = _COMPARE + "ADD CAST CONCATENATION MUL STRIDED_SLICE SUB "
_LOGIC = "CAST LOGICAL_AND LOGICAL_NOT LOGICAL_OR "
_EIGHT_BITS = "AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE PAD SOFTMAX "
_MOST_EIGHT_BITS = (
    _EIGHT_BITS + "ADD FULLY_CONNECTED LOGISTIC MAX_POOL_2D PADV2 QUANTIZE SLICE SUB TANH TRANSPOSE "
)
_LITERT_WHOLE = (
    _WHOLE + "BROADCAST_TO GATHER MAXIMUM MINIMUM NEG PAD PADV2 REDUCE_MAX SELECT_V2 SUM TRANSPOSE "
)
_LITERT_EIGHT_BITS = (
    _MOST_EIGHT_BITS + "GATHER HARD_SWISH MUL RELU RELU6 RESIZE_NEAREST_NEIGHBOR STRIDED_SLICE "
)

LUCI = Runtime(
    "luci",
    "circle",
    per_channel_uint8=True,
    int16_weights=True,
    dense_keeps_axes=True,
    operators=_table(
        float32=_FLOAT + "HARD_SWISH INSTANCE_NORM PRELU RESIZE_NEAREST_NEIGHBOR RMS_NORM TRANSPOSE_CONV",
        int32=_WHOLE + "DIV GATHER SELECT_V2",
        int64=_WHOLE + "DIV SELECT_V2 TRANSPOSE",
        int16="CAST",
        int8="CAST",
        uint8="CAST",
        bool=_LOGIC + "STRIDED_SLICE",
        quint8=_MOST_EIGHT_BITS + "RELU RELU6 RESIZE_NEAREST_NEIGHBOR STRIDED_SLICE",
        # Its int8 layers never write -128, which is where a ReLU's zero lies. Its uint8 ones are right.
        qint8="CONCATENATION DEQUANTIZE QUANTIZE",
        qint16="ADD AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE MAX_POOL_2D MUL QUANTIZE RELU",
    ),
)
ONERT = Runtime(
    "onert",
    "circle",
    slow_per_channel=True,
    per_channel_uint8=True,
    operators=_table(
        float32=_FLOAT + "RMS_NORM",
        int32=_WHOLE + "BROADCAST_TO GATHER MINIMUM NEG REDUCE_MAX SUM TRANSPOSE",
        int64=_WHOLE + "NEG",
        uint8="CAST",
        bool=_LOGIC,
        quint8=_MOST_EIGHT_BITS + "GATHER MUL",
        qint8=_EIGHT_BITS + "ADD MUL SUB",  # its QUANTIZE from floats writes uint8, whatever it is asked for
    ),
)
LITERT = Runtime(
    "tflite",
    "tflite",
    per_channel_dense=True,
    grouped_conv=True,
    dense_keeps_axes=True,
    operators=_table(
        float32=_FLOAT + "CEIL HARD_SWISH PRELU RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV",
        int32=_LITERT_WHOLE + "DIV",
        int64=_LITERT_WHOLE,
        float16="CAST",
        int16="CAST",
        int8="CAST",
        uint8="CAST",
        bool=_LOGIC + "CONCATENATION GATHER STRIDED_SLICE TRANSPOSE",
        quint8=_LITERT_EIGHT_BITS,
        qint8=_LITERT_EIGHT_BITS + "MEAN",
        qint16="ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE FULLY_CONNECTED "
        "MAX_POOL_2D MUL PAD QUANTIZE RELU SLICE STRIDED_SLICE TRANSPOSE",
    ),
)
# A .circle file for no runtime in particular keeps to what both have.
CIRCLE = Runtime(
    "circle",
    "circle",
    slow_per_channel=True,
    per_channel_uint8=True,
    operators={kind: names & LUCI.operators[kind] for kind, names in ONERT.operators.items()},
)
# What the quantizer and the lowerings may count on in TOSA, in circle's words.
_TOSA_INTEGERS = "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEQUANTIZE GATHER HARD_SWISH "
_TOSA_INTEGERS += "LOGISTIC MAX_POOL_2D MUL PAD QUANTIZE SLICE SUB TANH TRANSPOSE "
TOSA = Runtime(
    "tosa",
    "tosa",
    operators=_table(
        float32="AVERAGE_POOL_2D",
        **dict.fromkeys(["int32", "int16", "int8", "bool"], ""),
        qint8=_TOSA_INTEGERS + "SOFTMAX",
        qint16=_TOSA_INTEGERS,
    ),
)
NATIVE = Runtime("native", "c")
ONNXRUNTIME = Runtime("onnxruntime", "onnx")

RUNTIMES = {each.name: each for each in (NATIVE, ONNXRUNTIME, LUCI, ONERT, CIRCLE, LITERT, TOSA)}


def find_runtime(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise InputError(f"There is no runtime {name!r}. {suggest(name, RUNTIMES)}")
    return RUNTIMES[name]


def reader_of(ending: str, runtime: str | None = None) -> str:
    """The runtime that a file with this ending is for: the one asked for, if it reads such files."""
    chosen = find_runtime(runtime or "native")
    return chosen.name if ending == ".onnx" or chosen.format == ending[1:] else ending[1:]


def integer_rules(runtime: str, precision: str = "int8") -> IntegerRules | None:
    """What the quantizer may make for a runtime; None if it takes any mix of types.

    Eight bits are always int8 here. The writer moves them to uint8, exactly, where that has more kernels.
    """
    target = find_runtime(runtime)
    if not target.operators:
        return None
    kinds = ("qint8", "quint8") if precision == "int8" else (f"q{precision}",)
    ops = {op for op, name in INTEGER_OPERATORS.items() if any(target.has(name, kind) for kind in kinds)}
    if not ops:
        raise UnsupportedError(f"{runtime} has no {precision} operators. Use int8, or the native runtime.")
    # A clip is part of the operator before it, and an average with its own scale is a convolution.
    ops |= {"average_pool", "clip", "mean"}
    ops |= {"table"} if target.has("GATHER", "quint8") else set()
    fixed = FIXED_OUTPUTS if precision == "int8" else {}
    return IntegerRules(activations=precision, operators=frozenset(ops), fixed=fixed)
