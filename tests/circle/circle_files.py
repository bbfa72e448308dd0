"""circle files put together straight from the schema, as other tools write them."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from circle_schema.v0_10 import circle

from edgewright.formats.circle.schema import OPERATOR_CODES, OPTION_CODES, TYPE_CODES, table


@dataclass
class Given:
    """An input of the model. Any other array is a constant."""

    array: np.ndarray
    scale: object = None
    zero: object = 0
    axis: int = 0
    role: str = "input"  # or "constant", "variable"


class Builder:
    def __init__(self):
        self.model = table("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[table("Buffer")])
        self.feed = []
        self.subgraph()

    def subgraph(self):
        self.graph = table("SubGraph", tensors=[], operators=[], inputs=[], outputs=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, given):
        if given is None:
            return -1
        if not isinstance(given, Given):
            array = np.asarray(given)
            plain = not isinstance(given, np.ndarray | np.generic)
            given = Given(
                array.astype(np.float32 if array.dtype.kind == "f" else np.int32) if plain else array,
                role="constant",
            )
        index, array = len(self.graph.tensors), given.array
        tensor = table(
            "Tensor", name=f"t{index}", shape=list(array.shape), type=TYPE_CODES[array.dtype.name.upper()]
        )
        tensor.isVariable = given.role == "variable"
        if given.scale is not None:
            scale, zero = np.broadcast_arrays(np.ravel(given.scale), given.zero)
            tensor.quantization = table(
                "QuantizationParameters",
                scale=scale.tolist(),
                zeroPoint=zero.tolist(),
                quantizedDimension=given.axis,
            )
        if given.role == "constant":
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(table("Buffer", data=np.frombuffer(array.tobytes(), np.uint8)))
        elif given.role == "input":
            self.graph.inputs.append(index)
            self.feed += [array] * (len(self.model.subgraphs) == 1)
        self.graph.tensors.append(tensor)
        return index

    def operator(self, name, inputs, results, options="", **fields):
        """`inputs` are tensors' numbers. `results` are arrays like the outputs, or Givens of them."""
        code = OPERATOR_CODES[name]
        version = 2 if name == "BROADCAST_TO" else 1
        self.model.operatorCodes.append(
            table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), version=version)
        )
        results = [result if isinstance(result, Given) else Given(result) for result in results]
        outputs = [self.tensor(Given(each.array, each.scale, each.zero, role="result")) for each in results]
        operator = table(
            "Operator", opcodeIndex=len(self.model.operatorCodes) - 1, inputs=inputs, outputs=outputs
        )
        if options:
            operator.builtinOptionsType = OPTION_CODES[f"{options}Options"]
            operator.builtinOptions = table(f"{options}Options", **fields)
        self.graph.operators.append(operator)
        self.graph.outputs = outputs
        return outputs


def pack(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), b"CIR0")
    return bytes(builder.Output())


def unpack(content):
    return circle.Model.ModelT.InitFromPackedBuf(bytearray(content))


def one_operator(name, inputs, results, options="", **fields):
    """The file, and the arrays for its inputs."""
    builder = Builder()
    builder.operator(name, [builder.tensor(each) for each in inputs], results, options, **fields)
    return pack(builder.model), builder.feed
