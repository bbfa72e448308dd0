"""Verifying a package on a device, beside its source model. What is active there does not change."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from edgewright.api.device import Device
from edgewright.api.model import Model
from edgewright.errors import InputError
from edgewright.formats.images import Images
from edgewright.formats.samples import Samples, load_samples
from edgewright.ir import Quant, Value, placeholder
from edgewright.measure.compare import Comparison, Criteria, compare
from edgewright.measure.source import EVALUATOR, Arrays, without
from edgewright.measure.verify import Verification, layer_errors, run_all
from edgewright.package import Package, Tensor
from edgewright.progress import Progress, silent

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
    check_arguments(package, device, model)
    with device.open(package, progress=progress) as session:
        return verify_session(session, model, data, progress or silent)


def check_device(device: object) -> None:
    if not isinstance(device, Device):
        raise InputError(f"{device!r} is not a device. Open one with ew.connect.")


def check_arguments(package: Package, device: Device, model: Model | None) -> None:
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


def feeds_for(package: Package, data: Any, count: int) -> list[Arrays]:
    return package.cases()[0] if data is None else list(samples_for(package, data).spread(count))


def verify_session(
    session: RemoteSession, model: Model | None, data: Any, progress: Progress
) -> Verification:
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
    feeds = feeds_for(package, data, EMULATED_SAMPLES if session.emulated else SAMPLES)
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


def check_samples(recipe: Recipe, session: RemoteSession) -> Comparison | None:
    """The session beside the source model on the recipe's data, if it has any.

    The source's outputs are cached, so that an unchanged deploy does not read the model again.
    """
    if recipe.data is None:
        return None
    count = EMULATED_SAMPLES if session.emulated else SAMPLES
    board = session.package.manifest.board

    def expectations() -> tuple[Criteria, list[Arrays], list[Arrays]]:
        model, feeds = recipe.model_for(board), feeds_for(session.package, recipe.data, count)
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
