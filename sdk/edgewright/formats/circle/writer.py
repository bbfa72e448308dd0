"""Writes a graph as a circle or .tflite file for one runtime."""

from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np

from edgewright.errors import UnsupportedError
from edgewright.formats.circle.builtins import Builtin, builtin_for, reshaping, with_activation
from edgewright.formats.circle.legalize import Legal, fused_activation, legalize
from edgewright.formats.circle.schema import IDENTIFIERS, OPERATOR_CODES, OPTION_CODES, TYPE_CODES, table
from edgewright.ir.graph import Array, Graph, Value, placeholder
from edgewright.passes import simplify
from edgewright.targets.runtimes import RUNTIMES, Runtime, find_runtime

MAX_BYTES = 2**31 - 2**24  # a flatbuffer's offsets have 31 bits, and onert reads nothing past them
_VERSIONS = {"BROADCAST_TO": 2}  # LiteRT has no first version of these


@dataclass(frozen=True)
class Written:
    content: bytes
    weights_bytes: int
    notes: tuple[str, ...]


def write_circle(graph: Graph, runtime: str = "circle") -> bytes:
    """For "luci", "onert", both of them ("circle"), or LiteRT ("tflite")."""
    return write_with_notes(simplify(graph), runtime).content


def lacking(graph: Graph, runtime: str) -> list[str]:
    """What the runtime cannot take of a simplified graph, even spelled out: a line each."""
    return legalize(graph, find_runtime(runtime)).lacking


def write_with_notes(graph: Graph, runtime: str) -> Written:
    """Takes a simplified graph."""
    target = find_runtime(runtime)
    if not target.operators:
        raise UnsupportedError(f"{runtime} does not run circle files. Choose luci or onert.")
    legal = legalize(graph, target)
    if legal.lacking:
        raise UnsupportedError(_refusal(graph, target, legal.lacking))
    writer = _Writer(legal.graph, target)
    return Written(writer.pack(), writer.weights_bytes, _notes(legal, target))


def _refusal(graph: Graph, target: Runtime, lines: list[str]) -> str:
    others = [each.name for each in RUNTIMES.values() if each.format == "circle" and each.name != "circle"]
    able = [name for name in others if name != target.name and not lacking(graph, name)]
    who = {"circle": "A file for both luci and onert", "tflite": "A .tflite file"}.get(
        target.name, target.name
    )
    listed = "".join(f"\n  {line}" for line in lines[:8]) + (
        f"\n  and {len(lines) - 8} more" * (len(lines) > 8)
    )
    return f"{who} cannot take:{listed}\nUse --runtime {' or '.join([*able, 'native'])}."


def _notes(legal: Legal, target: Runtime) -> tuple[str, ...]:
    ops = sorted({node.op for node in legal.in_float} - {"convert"})
    return (f"For {target.name}, some quantized operators run in float: {', '.join(ops)}.",) if ops else ()


class _AlignedBuffer:
    """The schema asks for 16-byte alignment, which its Python code leaves out."""

    def __init__(self, data: Array) -> None:
        self.data = data

    def Pack(self, builder: flatbuffers.Builder) -> int:
        builder.Prep(16, self.data.nbytes)
        return table("Buffer", data=np.ascontiguousarray(self.data).reshape(-1).view(np.uint8)).Pack(builder)


class _Writer:
    def __init__(self, graph: Graph, runtime: Runtime) -> None:
        self.graph, self.runtime = graph, runtime
        self.tensors: list[Any] = []
        self.buffers: list[Any] = [table("Buffer")]
        self.operators: list[Any] = []
        self.codes: dict[str, int] = {}
        self.indices: dict[object, int] = {}
        self.names = {*graph.inputs, *graph.outputs}
        self.weights_bytes = 0
        self.inputs = {name: self._declare(value, name) for name, value in graph.inputs.items()}
        # An output needs an operator of its own to write it, so an input, a constant or a repeat is copied.
        self.outputs, copies = {}, []
        for name, value in graph.outputs.items():
            if value.node is None or value in self.indices:
                copies.append((value, value := placeholder(value.shape, value.dtype, quant=value.quant)))
            self.outputs[name] = self._declare(value, name)
        self._write_nodes()
        for source, copy in copies:
            self._emit(reshaping(source, source.shape), copy, "copy")

    def _write_nodes(self) -> None:
        fused = {
            node.inputs[0]: (node.output, code)
            for node in self.graph.nodes
            if (code := fused_activation(node, self.graph, self.runtime))
        }
        for node in self.graph.nodes:
            if node.inputs[0] in fused:
                continue
            builtin = builtin_for(node, self.runtime)
            assert builtin, node
            output, activation = fused.get(node.output, (node.output, 0))
            label = output.name or (node.sources[-1] if node.sources else node.op)
            if builtin.drops_axis:
                self._emit(builtin, short := placeholder(output.shape[:-1], output.dtype), label)
                builtin = reshaping(short, output.shape)
            self._emit(with_activation(builtin, activation) if activation else builtin, output, label)

    def _emit(self, builtin: Builtin, output: Value, label: str) -> None:
        operator = table(
            "Operator",
            opcodeIndex=self.codes.setdefault(builtin.name, len(self.codes)),
            inputs=[self._index(value, f"{label}/{place}") for place, value in enumerate(builtin.inputs)],
            outputs=[self._index(output, label)],
        )
        if builtin.options:
            operator.builtinOptionsType = OPTION_CODES[f"{builtin.options}Options"]
            operator.builtinOptions = table(f"{builtin.options}Options", **builtin.fields)
        self.operators.append(operator)

    def _index(self, value: Value, label: str) -> int:
        key = _identity(value)
        if key not in self.indices:
            name = label if label not in self.names else f"{label}#{len(self.tensors)}"
            self.names.add(name)
            self.indices[key] = self._declare(value, name)
        return self.indices[key]

    def _declare(self, value: Value, name: str) -> int:
        dtype = TYPE_CODES[str(value.dtype).upper()]
        tensor = table("Tensor", shape=list(value.shape), type=dtype, name=name, hasRank=True)
        if quant := value.quant:
            tensor.quantization = table(
                "QuantizationParameters",
                scale=quant.scale.ravel(),
                zeroPoint=quant.zero.ravel().astype(np.int64),
                quantizedDimension=int(np.argmax(quant.scale.shape or [0])),
            )
        if value.data is not None:
            tensor.buffer = len(self.buffers)
            self.buffers.append(_AlignedBuffer(value.data))
            self.weights_bytes += value.nbytes
        self.indices[value] = len(self.tensors)
        self.tensors.append(tensor)
        return self.indices[value]

    def pack(self) -> bytes:
        if self.weights_bytes > MAX_BYTES:
            raise UnsupportedError(
                f"The weights take {self.weights_bytes / 2**30:.1f} GiB, and a {self.runtime.format} file "
                "holds 2 GiB. Quantize the model."
            )
        ends = {"inputs": self.inputs, "outputs": self.outputs}
        indices = {role: list(named.values()) for role, named in ends.items()}
        pairs = {
            role: [table("TensorMap", name=name, tensorIndex=index) for name, index in named.items()]
            for role, named in ends.items()
        }
        model = table(
            "Model",
            version=3,
            description="Edgewright",
            operatorCodes=list(map(_operator_code, self.codes)),
            subgraphs=[
                table("SubGraph", name="main", tensors=self.tensors, operators=self.operators, **indices)
            ],
            buffers=self.buffers,
            signatureDefs=[table("SignatureDef", signatureKey="serving_default", **pairs)],
        )
        builder = flatbuffers.Builder(self.weights_bytes + 512 * len(self.tensors))
        builder.Finish(model.Pack(builder), IDENTIFIERS[self.runtime.format])
        return bytes(memoryview(builder.Bytes)[builder.Head() :])


def _operator_code(name: str) -> Any:
    code = OPERATOR_CODES[name]
    return table(
        "OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=_VERSIONS.get(name, 1)
    )


def _identity(value: Value) -> object:
    """Constants that view the same memory alike are stored once, as an unrolled layer's weights are."""
    if value.data is None:
        return value
    data = value.data
    where = data.tobytes() if data.nbytes <= 64 else (data.ctypes.data, data.strides)
    return value.shape, value.dtype, value.quant, where
