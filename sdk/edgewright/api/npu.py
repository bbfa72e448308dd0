"""A model compiled for a board's NPU."""

from edgewright.api.model import Model
from edgewright.build.vela import NpuModel, compile_for_npu
from edgewright.files import StrPath, write_file
from edgewright.targets.boards import Board, find_board


def export_npu(model: Model, path: StrPath, board: Board | StrPath) -> NpuModel:
    """Writes the .tflite file that Arm's Vela makes of a quantized model, and returns Vela's estimates."""
    compiled = compile_for_npu(model.graph, find_board(board))
    write_file(path, compiled.content)
    return compiled
