"""Compiles a quantized model for an Ethos-U NPU with Arm's Vela, and reads its report.

Vela is given .tflite, in which it leaves to the CPU what the NPU lacks. From TOSA it cannot.
"""

import csv
import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from edgewright.errors import EdgeError, InputError
from edgewright.formats.circle import write_with_notes
from edgewright.formats.circle.file import File
from edgewright.ir import Graph
from edgewright.passes.edges import describe_edges, integer_edges
from edgewright.targets.boards import Board, Npu, known_boards

TIME_LIMIT = 1800


@dataclass(frozen=True)
class NpuLayer:
    name: str  # of the tensor that it writes
    operator: str
    on_npu: bool
    sram_bytes: int | None = None  # in use while it runs
    cycles: int | None = None  # as Vela estimates them
    macs: int | None = None


@dataclass(frozen=True)
class NpuModel:
    content: bytes  # a .tflite file, with each run of NPU layers as one custom operator
    accelerator: str
    layers: tuple[NpuLayer, ...]
    sram_bytes: int
    other_memory_bytes: int  # DRAM and flash
    cycles: int  # of the NPU's layers only
    estimated_ms: float
    notes: tuple[str, ...]


def npu_of(board: Board) -> Npu:
    if not board.npu:
        names = ", ".join(name for name, each in known_boards().items() if each.npu)
        raise InputError(f"Board {board.name} has no NPU. Give --board with one of: {names}.")
    return board.npu


def find_vela() -> str:
    found = shutil.which("vela", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]))
    if not found:
        raise EdgeError("Compiling for an NPU needs Arm's Vela. Install it with: pip install ethos-u-vela")
    return found


def compile_for_npu(graph: Graph, board: Board) -> NpuModel:
    """Takes a simplified graph. Its float edges become integers, since the NPU has no floats."""
    npu, vela = npu_of(board), find_vela()
    if not any(node.quantized for node in graph.nodes):
        raise InputError("An Ethos-U runs only integers. Quantize the model first, for the runtime 'tflite'.")
    graph = integer_edges(graph)
    written = write_with_notes(graph, "tflite")
    options = {
        "accelerator-config": npu.accelerator,
        "config": "Arm/vela.ini",
        "system-config": npu.system,
        "memory-mode": npu.memory,
        "output-dir": ".",
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "net.tflite").write_bytes(written.content)
        _run(
            [vela, "net.tflite", "--verbose-performance", *(f"--{k}={v}" for k, v in options.items())], folder
        )
        content = (folder / "net_vela.tflite").read_bytes()
        (summary,) = _rows(folder, "net_summary_*.csv")
        layers = (*_on_npu(_rows(folder, "net_per-layer.csv")), *_on_cpu(content))
    if not any(layer.on_npu for layer in layers):
        raise EdgeError(f"Vela put no layer on the {npu.accelerator}. Use the native runtime.")
    used = {key: round(1024 * float(size)) for key, size in summary.items() if key.endswith("_memory_used")}
    sram = used.pop("sram_memory_used")
    if 0 < board.ram_kib << 10 < sram:
        worst = max(layers, key=lambda layer: layer.sram_bytes or 0)
        raise InputError(
            f"The model needs {sram >> 10} KiB of SRAM, most of it at {worst.name!r}, but board {board.name} "
            f"has {board.ram_kib} KiB. Use smaller inputs."
        )
    times = round(float(summary["cycles_total"])), 1e3 * float(summary["inference_time"])
    notes = (*written.notes, *describe_edges(graph))
    return NpuModel(content, npu.accelerator, layers, sram, sum(used.values()), *times, notes)


def _run(command: list[str], folder: Path) -> None:
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", timeout=TIME_LIMIT)
    except subprocess.TimeoutExpired:
        raise EdgeError(f"Vela did not finish in {TIME_LIMIT // 60} minutes.") from None
    if done.returncode or not (folder / "net_vela.tflite").exists():
        last = (done.stderr.strip() or done.stdout.strip() or f"status {done.returncode}").splitlines()[-1]
        raise EdgeError(f"Vela failed: {last}")


def _rows(folder: Path, pattern: str) -> list[dict[str, str]]:
    texts = (path.read_text(errors="replace") for path in folder.glob(pattern))
    return [row for text in texts for row in csv.DictReader(text.splitlines())]


def _on_npu(rows: list[dict[str, str]]) -> Iterator[NpuLayer]:
    """Vela makes several of its operators from some of ours, as from softmax. Those are one layer here."""
    groups: list[list[dict[str, str]]] = []
    for row in (row for row in rows if row["Target"] == "NPU"):
        original, last = row["Original Operator"], groups[-1][-1] if groups else {}
        if original == last.get("Original Operator") and original in ("Softmax", "Mean", "Transpose"):
            groups[-1].append(row)
        else:
            groups.append([row])
    for group in groups:
        cycles, macs = (sum(int(row[key]) for row in group) for key in ("Op Cycles", "MAC Count"))
        sram = max(int(row["Staging Usage"]) for row in group)
        yield NpuLayer(group[-1]["Name"], group[0]["Original Operator"], True, sram, cycles, macs)


def _on_cpu(content: bytes) -> Iterator[NpuLayer]:
    """From the compiled file itself."""
    file = File(content)
    graph = file.model.subgraphs[0]
    for operator in graph.operators:
        if (name := file.operator_name(operator)) != "CUSTOM ethos-u":
            yield NpuLayer(file.tensor(graph, operator.outputs[0]).name, name, False)
