"""One inference's inputs from a file, and its outputs to a file or to class names."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgewright.api.verifying import samples_for
from edgewright.errors import InputError
from edgewright.files import replacing
from edgewright.formats.images import Images
from edgewright.formats.samples import load_samples
from edgewright.ir import Array, placeholder
from edgewright.measure.source import Arrays
from edgewright.package import Package


def read_inputs(package: Package, path: Path, images: Mapping[str, Any]) -> tuple[Arrays, int]:
    """The file's first sample, and how many it holds. `images` overrides the package's own settings."""
    if package.manifest.variants:
        # The arrays' own shapes pick the variant, so they cannot also be a stack of samples.
        try:
            arrays = dict(np.load(path))
        except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
            raise InputError(
                f"A model of several shapes takes a .npz keyed by input name, not {path}."
            ) from None
        return {name: _as_taken(package, name, array) for name, array in arrays.items()}, 1
    stored = Images.from_json(package.manifest.images)
    if images and not images.get("fold"):
        stored = Images.from_json({**package.manifest.images, **images})
    samples = samples_for(package, path, stored)
    return samples[0], len(samples)


def _as_taken(package: Package, name: str, array: Array) -> Array:
    """In the input's type, by the rules of samples. The session refuses a name that is no input's."""
    tensors = [tensor for tensor in package.manifest.inputs if tensor.name == name]
    if not tensors:
        return array
    return load_samples({name: array}, {name: placeholder(array.shape, tensors[0].dtype, name)})[0][name]


def write_arrays(path: Path, arrays: Arrays) -> None:
    """As np.savez, which cannot take every name, and would change the file's."""
    with replacing(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def top_five(package: Package, outputs: Arrays, classes: Sequence[str]) -> list[tuple[str, float]]:
    from edgewright.measure.classes import top_classes

    if not package.manifest.outputs:
        raise InputError("The model has no outputs to label.")
    fitting = [tensor for tensor in package.manifest.outputs if len(classes) in tensor.shape]
    tensor = (fitting or package.manifest.outputs)[0]
    scores = outputs[tensor.name].astype(np.float32)
    return top_classes((scores - tensor.zero) * tensor.scale if tensor.scale else scores, classes)
