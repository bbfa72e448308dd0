"""edge run"""

from pathlib import Path
from typing import Any

import click

from edgewright.cli.options import BUILDING, CONNECTING, PATH, command, shared
from edgewright.cli.output import note, print_json, print_table, say, shape_text
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.errors import InputError
from edgewright.units import duration


@command(
    "edge run net.onnx --input in.npz --output out.npz",
    "edge run net.edge -i cat.jpg --labels classes.txt --device pi",
)
@click.option(
    "-i", "--input", "given", type=PATH, required=True, help="A .npz keyed by input name, or an image."
)
@click.option("-o", "--output", type=PATH, help="A .npz to write, keyed by output name.")
@shared(*BUILDING, *CONNECTING)
def run(settings: Settings, given: Path, output: Path | None) -> None:
    """Run one inference on a device. With --labels, print the top five classes."""
    from edgewright.api.arrays import read_inputs, top_five, write_arrays
    from edgewright.formats.samples import read_classes

    if not given.is_file():
        raise InputError(f"The input {given} is not a file. Give a .npz keyed by input name, or an image.")
    if output:
        settings.refuse_overwriting(output, given)
    classes = read_classes(settings.labels) if settings.labels else None
    with settings.device_and_package() as (device, package):
        inputs, count = read_inputs(package, given, settings.images)
        if count > 1:
            note(f"{given} holds {count} samples. Running the first.")
        with device.open(package, progress=progress) as session:
            progress("Running")
            outputs, ms = session.run(inputs), session.last_run_ms
        result: dict[str, Any] = {"device": device.name, "emulated": session.emulated, "latency_ms": ms}
    if output:
        write_arrays(output, outputs)
    top = top_five(package, outputs, classes) if classes is not None else []
    if settings.json:
        result["outputs"] = [{"name": n, "shape": a.shape, "dtype": a.dtype.name} for n, a in outputs.items()]
        print_json({**result, "top": [{"label": label, "probability": share} for label, share in top]})
        return
    if top:
        print_table("", ["Class", ">Probability"], [(label, f"{share:.1%}") for label, share in top])
    else:
        rows = [(name, a.dtype, shape_text(a.shape), _preview(a)) for name, a in outputs.items()]
        print_table("", ["Output", "Type", "Shape", "Values"], rows)
    emulated = " (emulated: not a board's speed)" if result["emulated"] else ""
    say(f"The first inference on {result['device']} took {duration(ms)}{emulated}.")
    if output:
        say(f"Wrote {output}.")


def _preview(array: Any) -> str:
    return ", ".join(f"{number:.5g}" for number in array.flat[:5].tolist()) + ", ..." * (array.size > 5)
