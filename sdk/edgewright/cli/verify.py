"""edge verify"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import click

from edgewright.cli.options import BUILDING, CONNECTING, command, shared
from edgewright.cli.output import note, print_json, print_table, say
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.errors import MisreadError
from edgewright.units import brief

if TYPE_CHECKING:
    from edgewright.measure.verify import Verification

_AROUND = 3


@command("edge verify net.onnx --device pi@raspberrypi.local --data samples.npz")
@click.option("--layers", "all_layers", is_flag=True, help="List every layer's error.")
@shared(*(name for name in BUILDING if name != "no_verify"), *CONNECTING)
def verify(settings: Settings, all_layers: bool) -> None:
    """Compare MODEL on a device with the source model, and name the first layer that diverges.

    It runs on --data if there is any, and else on seeded inputs.
    """
    try:
        name, device, result = _compare(settings)
    except MisreadError:  # such a model must still get as far as its layers
        name, device, result = _compare(replace(settings, no_verify=True))
    if settings.json:
        print_json({"device": device, **result.to_json()})
    else:
        layers, first = result.layers, result.first_divergent
        if not all_layers:
            index = layers.index(first) if first else 0
            layers = layers[max(index - _AROUND, 0) : index + _AROUND] if first else ()
        if layers:
            rows = [
                (
                    brief(one.name),
                    brief(one.tensor),
                    _error_text(one.error),
                    f"{one.snr_db:.0f} dB",
                    "<" * (one is first),
                )
                for one in layers
            ]
            print_table("", ["Layer", "Tensor", ">Error", ">SNR", ""], rows)
        verdicts = [(v.name, "ok" if v.ok else "FAILS", v.detail) for v in result.comparison.verdicts]
        print_table("", ["Output", "", "Measure"], verdicts)
        if result.ok:
            say(f"{name} on {device} agrees with {result.reference} on {result.inputs}.", "green")
    result.require()


def _compare(settings: Settings) -> tuple[str, str, Verification]:
    """With the names of the model and the device."""
    from edgewright.api import verifying

    with settings.device_and_package() as (device, package):
        model = None if settings.is_package else settings.recipe.model_for(package.manifest.board)
        if settings.is_package and settings.data:
            note("A package holds no source model to run on --data, so its seeded inputs are used.")
        result = verifying.verify(package, device, model, settings.data, progress=progress)
    return package.name, device.name, result


def _error_text(error: float | None) -> str:
    return "not finite" if error is None else f"{error:.1e}"
