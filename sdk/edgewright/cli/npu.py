"""edge convert --to npu"""

from dataclasses import asdict, replace
from pathlib import Path

from edgewright.api.npu import export_npu
from edgewright.build.vela import find_vela, npu_of
from edgewright.cli.accuracy import print_if_quantized
from edgewright.cli.output import print_json, print_table, report_files
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.errors import InputError
from edgewright.targets.boards import find_board
from edgewright.units import amount, brief, duration, size


def convert_for_npu(settings: Settings, output: Path) -> None:
    """A float model is quantized to int8 on the way."""
    board = find_board(settings.board or "host")
    npu_of(board)
    if output.suffix.lower() != ".tflite":
        raise InputError(f"Cannot write an NPU model as {output}: its name must end in .tflite.")
    find_vela()
    settings = replace(settings, runtime="tflite")
    if not settings.precision and settings.recipe.read.precision == "fp32":
        settings = replace(settings, precision="int8")
    model = settings.recipe.model
    progress("Compiling with Vela")
    compiled = export_npu(model, output, board)
    notes = (*model.graph.notes, *compiled.notes)
    if settings.json:
        report = {key: value for key, value in asdict(compiled).items() if key != "content"}
        print_json({"ok": True, "files": [output], **report, "notes": notes, "estimated": True})
        return
    print_if_quantized(settings)
    print_table(
        f"Layers on the {compiled.accelerator}, as Vela estimates them",
        ["Layer", "Operator", "Runs on", ">SRAM", ">Cycles", ">MACs"],
        [
            (
                brief(each.name),
                each.operator,
                "NPU",
                size(each.sram_bytes or 0),
                each.cycles,
                amount(each.macs or 0),
            )
            if each.on_npu
            else (brief(each.name), each.operator, "CPU", None, None, None)
            for each in compiled.layers
        ],
    )
    placed = sum(layer.on_npu for layer in compiled.layers)
    rows = [
        ("On the NPU", f"{placed} of {len(compiled.layers)} layers"),
        (
            "Memory",
            f"{size(compiled.sram_bytes)} of SRAM, {size(compiled.other_memory_bytes)} of DRAM or flash",
        ),
        (
            "Estimate",
            f"{compiled.cycles:,} cycles, {duration(compiled.estimated_ms)}, for the NPU's layers only",
        ),
    ]
    print_table("", ["", ""], rows)
    report_files([output], notes, False)
