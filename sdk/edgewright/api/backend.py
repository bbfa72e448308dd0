"""The `onnx.backend` interface, on compiled C. `onnx.backend.test.BackendTest` takes this module.

Shapes are static, so a model is built on its first run, for those inputs' shapes and for the values of any
inputs that decide a shape. It is built again when they change.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep

from edgewright.build.release import assemble
from edgewright.build.runtimes import Job
from edgewright.build.selfcheck import SelfCheck
from edgewright.build.toolchain import find_toolchain
from edgewright.errors import InputError
from edgewright.formats.onnx.counted import trimmed
from edgewright.formats.onnx.reader import read_onnx
from edgewright.formats.onnx.registry import NeedsConstant
from edgewright.ir import Array, Graph, evaluate
from edgewright.measure.source import EVALUATOR
from edgewright.package import Package
from edgewright.passes import simplify
from edgewright.session import Session
from edgewright.targets.boards import find_board


def read_for(model: onnx.ModelProto, arrays: Mapping[str, Array]) -> Graph:
    """The model for these inputs. Those that decide a shape become constants."""
    tensors = {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}
    shapes = {name: array.shape for name, array in tensors.items()}
    fixed: dict[str, Array] = {}
    while True:
        try:
            return read_onnx(model, shapes, fixed)
        except NeedsConstant as error:
            if not error.inputs or not tensors.keys() >= set(error.inputs):
                raise
            fixed |= {name: tensors[name] for name in error.inputs}


def open_graph(graph: Graph, arrays: Mapping[str, Array], threads: int = 1) -> Session:
    """Compiles the graph for this machine, with these inputs as its self-check: seeded ones may not do."""
    board = find_board("host")
    job = Job(simplify(graph), board, threads, find_toolchain(board))
    check = SelfCheck([dict(arrays)], [evaluate(job.graph, arrays)], EVALUATOR)
    return Package.temporary(lambda folder: assemble(folder, "model", "native", job, check, {})).open()


class EdgewrightRep(BackendRep):
    def __init__(self, model: onnx.ModelProto, threads: int) -> None:
        self._model, self._threads = model, threads
        weights = {tensor.name for tensor in model.graph.initializer}
        self._names = [info.name for info in model.graph.input if info.name not in weights]
        self._built: tuple[Graph, Session, dict[str, Array]] | None = None

    def run(self, inputs: Any, **_: Any) -> tuple[Array, ...]:
        if not isinstance(inputs, Mapping):
            listed: Sequence[Any] = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._names):
                raise InputError(f"the model takes {len(self._names)} inputs, not {len(listed)}")
            inputs = dict(zip(self._names, listed, strict=True))
        arrays = {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in inputs.items()}
        if self._built is None or not _serves(self._built[0], self._built[2], arrays):
            graph = read_for(self._model, arrays)
            fixed = {name: np.array(array) for name, array in arrays.items() if name not in graph.inputs}
            self._built = graph, open_graph(graph, arrays, self._threads), fixed
        graph, session, fixed = self._built
        outputs = session.run({name: array for name, array in arrays.items() if name not in fixed})
        return tuple(trimmed(graph, outputs).values())


def _serves(graph: Graph, fixed: Mapping[str, Array], arrays: Mapping[str, Any]) -> bool:
    same_shapes = all(np.shape(arrays.get(name, ())) == value.shape for name, value in graph.inputs.items())
    return same_shapes and all(np.array_equal(arrays.get(name, ()), array) for name, array in fixed.items())


class EdgewrightBackend(Backend):
    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", threads: int = 1, **_: Any
    ) -> EdgewrightRep:
        if not cls.supports_device(device):
            raise InputError(f"the backend runs on the CPU, not on {device}")
        return EdgewrightRep(model, threads)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Array, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        infos = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        version = options.pop("opset_version", onnx.defs.onnx_opset_version())
        graph = onnx.helper.make_graph([node], "node", infos, results)
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible = EdgewrightBackend.is_compatible
prepare = EdgewrightBackend.prepare
run_model = EdgewrightBackend.run_model
run_node = EdgewrightBackend.run_node
supports_device = EdgewrightBackend.supports_device
