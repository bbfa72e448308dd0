"""Microsoft's onnxruntime, in the release that is installed on this host."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from edgewright.build.runtimes import Job, Payload
from edgewright.build.runtimes.guest import Guest
from edgewright.build.runtimes.libraries import Library, installed_version
from edgewright.errors import EdgeError, UnsupportedError
from edgewright.ort import open_session
from edgewright.targets.boards import Board

if TYPE_CHECKING:
    from edgewright.ir import Graph


class Onnxruntime(Guest):
    accepts = "onnxruntime"
    library = Library("onnxruntime", ("libonnxruntime.so*",), installed_version("onnxruntime") or "1.32.0")

    def model(self, job: Job) -> Payload:
        job.progress("Writing ONNX", 0, 0)
        content = _as_it_is(job) or _rewritten(job.graph)
        constants = {value for node in job.graph.nodes for value in node.inputs if value.data is not None}
        return Payload({"model.onnx": content}, sum(value.nbytes for value in constants))

    def refusals(self, graph: Graph, board: Board) -> list[str]:
        try:
            _rewritten(graph)
        except EdgeError as error:
            return [*super().refusals(graph, board), str(error)]
        return super().refusals(graph, board)


def _as_it_is(job: Job) -> bytes | None:
    """The user's own file, so that onnxruntime is measured as they would run it themselves."""
    if not job.original or job.original.suffix.lower() != ".onnx" or job.graph.counts:
        return None
    from edgewright.formats.onnx.loading import load_onnx

    content = load_onnx(job.original).SerializeToString()
    try:
        session = _open(content)
    except UnsupportedError:
        return None  # such as an opset that it is too old for
    ends = ((session.get_inputs(), job.graph.inputs), (session.get_outputs(), job.graph.outputs))
    return content if all({end.name for end in theirs} == ours.keys() for theirs, ours in ends) else None


def _rewritten(graph: Graph) -> bytes:
    from edgewright.formats.onnx.writer import write_onnx

    content = write_onnx(graph).SerializeToString()
    _open(content)
    return content


def _open(content: bytes) -> Any:
    """Loading it here finds a missing kernel before anything is pushed."""
    try:
        return open_session(content, 1, optimize=False)
    except Exception as error:  # its exceptions share no base
        raise UnsupportedError(
            f"onnxruntime cannot take this model: {error}\nUse --runtime native."
        ) from None
