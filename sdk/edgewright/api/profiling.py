"""Profiling a package on a device, beside other runtimes. What is active there does not change."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from edgewright.api.device import Device
from edgewright.api.model import Model
from edgewright.api.verifying import check_arguments, feeds_for, verify_session
from edgewright.build.peak import peak_package
from edgewright.errors import EdgeError
from edgewright.measure import profile as profiling
from edgewright.measure.compare import compare
from edgewright.measure.layers import measure_peak, under_node_names
from edgewright.measure.profile import Profile, Rival
from edgewright.measure.references import time_on_host
from edgewright.measure.source import DRAWS, Arrays, seeded_inputs
from edgewright.measure.verify import run_all, worst_error
from edgewright.package import Package
from edgewright.progress import Progress, silent
from edgewright.targets.boards import Peak
from edgewright.targets.machines import host_machine

if TYPE_CHECKING:
    from edgewright.api.recipe import Recipe
    from edgewright.devices.remote import RemoteSession


def profile(
    package: Package,
    device: Device,
    model: Model | None = None,
    data: Any = None,
    *,
    rivals: Sequence[Package] = (),
    seconds: float | None = None,
    progress: Progress | None = None,
) -> Profile:
    """Times the package on the device, whole and by layer, and verifies it as `verify` does.

    With `model`, its own runtimes are timed on this host. `rivals` are timed on the same device.
    """
    check_arguments(package, device, model)
    progress = progress or silent
    feed = feeds_for(package, data, 1)[0]
    with device.open(package, progress=progress) as session:
        peak = None if device.emulated else _peak(device, session, progress)
        result = profiling.profile(session, feed, seconds=seconds, peak=peak, progress=progress)
        (outputs,) = run_all(session, [feed])
        verification = verify_session(session, model, data, progress)
    noise = {layer.step: layer.snr_db for layer in verification.layers}
    layers = [replace(layer, snr_db=noise.get(step)) for step, layer in enumerate(result.layers)]
    result = replace(result, device=device.name, layers=layers, verification=verification.to_json())
    if model and result.runtime == "onnxruntime":
        result = replace(result, layers=under_node_names(layers, model.source.graph))
    if model:
        progress("Timing the source model on this host", 0, 0)
        result = replace(result, references=list(_references(result, model, feed, outputs)))
    others = [_rival(result, device, rival, model, data, seconds, progress) for rival in rivals]
    return replace(result, runtimes=[_as_rival(result, result, result.error), *others] if others else [])


def _peak(device: Device, session: RemoteSession, progress: Progress) -> Peak | None:
    if session.board is None or "zig_target" not in session.board.compile:
        return None
    progress("Measuring the roofline", 0, 0)
    manifest = session.package.manifest
    probe = peak_package(session.board, manifest.threads, manifest.weights_bytes + manifest.arena_bytes)
    with device.open(probe) as measuring:
        return measure_peak(measuring)


def _references(ours: Profile, model: Model, feed: Arrays, outputs: Arrays) -> Iterator[Rival]:
    seconds = min(ours.runs * ours.latency_ms["mean"] / 1e3, 1.0)
    threads = min(ours.threads, host_machine().cores)
    for run in time_on_host(model.source, model.source_inputs(feed), threads, seconds / 2):
        error = worst_error(compare(model.criteria, [run.outputs], [outputs]))
        ratio = None if ours.emulated else run.p50_ms / ours.latency_ms["p50"]
        yield Rival(run.runtime, "host", threads, run.p50_ms, ratio, error)


def _rival(
    ours: Profile,
    device: Device,
    package: Package,
    model: Model | None,
    data: Any,
    seconds: float | None,
    progress: Progress,
) -> Rival:
    runtime = package.manifest.runtime
    try:
        with device.open(package, progress=progress) as session:
            progress(f"Timing {runtime}", 0, 0)
            theirs = profiling.profile(
                session, feeds_for(package, data, 1)[0], seconds=seconds, details=False
            )
            return _as_rival(ours, theirs, verify_session(session, model, data, silent).error)
    except EdgeError as error:
        return Rival(runtime, "device", failure=str(error))


def _as_rival(ours: Profile, theirs: Profile, error: float | None) -> Rival:
    p50 = theirs.latency_ms["p50"]
    ratio = None if ours.emulated else p50 / ours.latency_ms["p50"]
    return Rival(
        theirs.runtime,
        "device",
        theirs.threads,
        p50,
        ratio,
        error,
        theirs.load_ms,
        theirs.memory["peak_bytes"],
    )


def host_latency(recipe: Recipe, threads: int) -> tuple[str, float] | None:
    """The source model's own runtime, and its median milliseconds on this host, as first measured."""
    threads = min(threads, host_machine().cores)

    def measure() -> tuple[str, float] | None:
        source = recipe.read.source
        for plain in DRAWS:
            for run in time_on_host(source, seeded_inputs(source.graph, 1, plain)[0], threads):
                return run.runtime, run.p50_ms
        return None

    return recipe.remember(("latency", threads, host_machine().cores), measure)
