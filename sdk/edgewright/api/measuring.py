"""Verifying and profiling a package on a device, beside its source model. Neither changes what is active."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from edgewright.api.device import Device
from edgewright.api.model import Model
from edgewright.build.peak import peak_package
from edgewright.errors import EdgeError, InputError
from edgewright.formats.images import Images
from edgewright.formats.samples import Samples, load_samples
from edgewright.ir import Quant, Value, placeholder
from edgewright.measure import profile as profiling
from edgewright.measure.compare import Comparison, Criteria, compare
from edgewright.measure.layers import measure_peak, under_node_names
from edgewright.measure.profile import Profile, Rival
from edgewright.measure.references import time_on_host
from edgewright.measure.source import DRAWS, EVALUATOR, Arrays, seeded_inputs, without
from edgewright.measure.verify import Verification, layer_errors, run_all, worst_error
from edgewright.package import Package, Tensor
from edgewright.progress import Progress, silent
from edgewright.targets.boards import Peak, host_machine

if TYPE_CHECKING:
    from edgewright.api.recipe import Recipe
    from edgewright.devices.remote import RemoteSession

SAMPLES, EMULATED_SAMPLES = 32, 4


def verify(
    package: Package,
    device: Device,
    model: Model | None = None,
    data: Any = None,
    *,
    progress: Progress | None = None,
) -> Verification:
    """Compares the package on the device with `model` in its own runtime, on `data` or on seeded inputs.

    Without a model, the package's stored outputs stand in for it. `require()` on the result raises if the
    outputs differ, and names the first layer that diverges.
    """
    _check_arguments(package, device, model)
    with device.open(package, progress=progress) as session:
        return _verify(session, model, data, progress or silent)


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
    _check_arguments(package, device, model)
    progress = progress or silent
    feed = _feeds(package, data, 1)[0]
    with device.open(package, progress=progress) as session:
        peak = None if device.emulated else _peak(device, session, progress)
        result = profiling.profile(session, feed, seconds=seconds, peak=peak, progress=progress)
        (outputs,) = run_all(session, [feed])
        verification = _verify(session, model, data, progress)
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


def check_device(device: object) -> None:
    if not isinstance(device, Device):
        raise InputError(f"{device!r} is not a device. Open one with ew.connect.")


def _check_arguments(package: Package, device: Device, model: Model | None) -> None:
    if not isinstance(package, Package):
        raise InputError(f"{package!r} is not a package. Make one with ew.build, or ew.Package.load.")
    check_device(device)
    if model is not None and not isinstance(model, Model):
        raise InputError(f"{model!r} is not a model. Read it with ew.load.")
    if model and (model.inputs, model.outputs) != (package.manifest.inputs, package.manifest.outputs):
        raise InputError(f"{package.name} was not built from this model: their inputs or outputs differ.")


def _values(tensors: Sequence[Tensor]) -> dict[str, Value]:
    quants = {t: None if t.scale is None else Quant.of(t.scale, t.zero, t.dtype) for t in tensors}
    return {t.name: placeholder(t.shape, t.dtype, t.name, quant) for t, quant in quants.items()}


def samples_for(package: Package, data: Any, images: Images | None = None) -> Samples:
    """Files or arrays as the package's inputs. By default, images are prepared as it was built to."""
    return load_samples(
        data, _values(package.manifest.inputs), images or Images.from_json(package.manifest.images)
    )


def _feeds(package: Package, data: Any, count: int) -> list[Arrays]:
    return package.cases()[0] if data is None else list(samples_for(package, data).spread(count))


def _verify(session: RemoteSession, model: Model | None, data: Any, progress: Progress) -> Verification:
    progress("Comparing with the source model", 0, 0)
    package = session.package
    unchecked = package.manifest.unchecked if model is None or data is None else ()
    seeded = "seeded inputs" + "".join(f", but for {name!r}" for name in unchecked)
    # On noise, a model that was quantized for real samples need not be near its source.
    if model is None or (model.quantization and data is None):
        feeds, expected = package.cases()
        criteria = Criteria.from_json(package.manifest.criteria)
        comparison = compare(without(criteria, unchecked), expected, run_all(session, feeds))
        reference = package.manifest.checked_against or EVALUATOR
        return Verification(reference, f"the package's {seeded}", session.emulated, comparison)
    feeds = _feeds(package, data, EMULATED_SAMPLES if session.emulated else SAMPLES)
    for_source = [model.source_inputs(feed) for feed in feeds]
    actual = run_all(session, feeds)
    answer, comparison = model.source.judge(without(model.criteria, unchecked), for_source, actual)
    # The layers are shown for the first sample that fails. A state makes only the very first repeatable.
    passes = (compare(model.criteria, [a], [b]).ok for a, b in zip(answer.outputs, actual, strict=True))
    index = 0 if model.graph.states else next((i for i, ok in enumerate(passes) if not ok), 0)
    layers = layer_errors(session, model.source, feeds[index], for_source[index])
    inputs = seeded if data is None else f"{len(feeds)} sample{'s' * (len(feeds) > 1)}"
    return Verification(
        answer.runtime, inputs, session.emulated, comparison, tuple(layers), model.criteria.snr_db
    )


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
            theirs = profiling.profile(session, _feeds(package, data, 1)[0], seconds=seconds, details=False)
            return _as_rival(ours, theirs, _verify(session, model, data, silent).error)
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


def check_samples(recipe: Recipe, session: RemoteSession) -> Comparison | None:
    """The session beside the source model on the recipe's data, if it has any.

    The source's outputs are cached, so that an unchanged deploy does not read the model again.
    """
    if recipe.data is None:
        return None
    count = EMULATED_SAMPLES if session.emulated else SAMPLES
    board = session.package.manifest.board

    def expectations() -> tuple[Criteria, list[Arrays], list[Arrays]]:
        model, feeds = recipe.model_for(board), _feeds(session.package, recipe.data, count)
        return (
            model.criteria,
            feeds,
            next(model.source.answers(list(map(model.source_inputs, feeds)))).outputs,
        )

    criteria, feeds, expected = recipe.remember(("samples", board, count), expectations)
    actual = run_all(session, feeds)
    session.reset()
    if (comparison := compare(criteria, expected, actual)).ok:
        return comparison
    model = recipe.model_for(board)
    return model.source.judge(criteria, list(map(model.source_inputs, feeds)), actual)[1]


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
