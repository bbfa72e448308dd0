"""edge inspect"""

from collections import Counter
from typing import Any

import click

from edgewright.cli.options import READING, command, shared
from edgewright.cli.output import note, print_json, print_table, shape_text
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.units import amount, brief, size

_HEAVIEST = 10


@command("edge inspect net.onnx", "edge inspect net.onnx --board cortex-m4 --layers")
@shared(*READING, "board", "threads")
@click.option("--layers", "all_layers", is_flag=True, help=f"List every layer, not the {_HEAVIEST} heaviest.")
def inspect(settings: Settings, all_layers: bool) -> None:
    """Show the inputs, outputs, layers and weights of a model or a package.

    With --board, also the memory that it needs there, and what each runtime cannot take.
    """
    from edgewright.api import inspecting

    settings.check()
    subject = settings.package() if settings.is_package else settings.recipe.read
    if settings.board and not settings.is_package:
        progress(f"Planning for {settings.board}")
    found = inspecting.inspect(subject, settings.board, settings.threads)
    if settings.json:
        print_json(found)
        return
    print_table(found["name"], ["", ""], _totals(found))
    tensors = [
        (
            role[:-1],
            t["name"],
            t["dtype"],
            shape_text(t["shape"]),
            t["scale"] and f"{t['scale']:.6g}, {t['zero']}",
        )
        for role in ("inputs", "outputs", "states")
        for t in found.get(role, ())
    ]
    quantized = any(row[-1] for row in tensors)
    print_table("", ["", "Name", "Type", "Shape", "Scale, zero" if quantized else ""], tensors)
    layers = found["layers"]
    few = not all_layers and len(layers) > 2 * _HEAVIEST
    if layers:
        shown = sorted(layers, key=lambda layer: -layer["macs"])[:_HEAVIEST] if few else layers
        title = f"The {_HEAVIEST} heaviest of {len(layers)} layers (--layers lists all)" if few else "Layers"
        print_table(title, ["Name", "Operator", ">MACs", "Output", ">Weights"], map(_row, shown))
    if "refusals" in found:
        rows = [(name, "\n".join(lines) or "takes it") for name, lines in found["refusals"].items()]
        print_table(f"Runtimes on {found['board']}", ["", ""], rows)
    for text in found["notes"]:
        note(text)


def _totals(found: dict[str, Any]) -> list[tuple[str, object]]:
    plain = ("release", "board", "runtime", "threads", "precision")
    rows: list[tuple[str, object]] = [(key.capitalize(), found[key]) for key in plain if key in found]
    rows.append(("MACs", amount(found["macs"])))
    for part in ("weights", "arena", "state"):
        if found.get(f"{part}_bytes"):
            rows.append((part.capitalize(), size(found[f"{part}_bytes"])))
    counts = Counter(layer["op"] for layer in found["layers"])
    return [*rows, ("Operators", ", ".join(f"{count} {op}" for op, count in counts.most_common()))]


def _row(layer: dict[str, Any]) -> list[object]:
    shape = shape_text(layer["shape"]) if "shape" in layer else None
    weights = size(layer["weights_bytes"]) if layer.get("weights_bytes") else None
    return [
        brief(layer["name"]),
        layer["op"],
        amount(layer["macs"]) if layer["macs"] else None,
        shape,
        weights,
    ]
