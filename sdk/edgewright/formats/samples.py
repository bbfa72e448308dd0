"""Samples as users have them: .npz, .npy, images, arrays, iterables and torch DataLoaders.

A sample is read when it is asked for, so memory does not grow with their number.
"""

from __future__ import annotations

import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, overload

import numpy as np

from edgewright.errors import InputError
from edgewright.formats.images import ENDINGS, ImageInput, Images, find_images
from edgewright.ir import Array, Value, constant
from edgewright.ir.integer import store

Sample = dict[str, Array]
LABELS = "labels"  # the key of the class numbers, in a .npz file or a dictionary
MOST_FROM_ITERABLE = 1024  # an iterable may never end


class Samples(Sequence[Sample]):
    """Inputs by name, each with the model's own shape and type."""

    def __init__(self, count: int, read: Callable[[int], Sample], labels: Array | None = None) -> None:
        self._count, self._read = count, read
        self.labels = labels  # class numbers as [sample, row of its batch], if the data has them

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> Samples: ...
    def __getitem__(self, index: int | slice) -> Sample | Samples:
        chosen = range(self._count)[index]
        return self._read(chosen) if isinstance(chosen, int) else self.pick(chosen)

    def pick(self, indices: Sequence[int]) -> Samples:
        labels = None if self.labels is None else self.labels[list(indices)]
        return Samples(len(indices), lambda i: self._read(indices[i]), labels)

    def spread(self, most: int) -> Samples:
        """At most so many, evenly spaced, since data is often sorted by class."""
        count = min(most, self._count)
        return self.pick([i * self._count // count for i in range(count)])


def load_samples(
    data: Any, inputs: Mapping[str, Value], images: Images | None = None, classes: Sequence[str] = ()
) -> Samples:
    """`classes` names the classes in order, so that sub-folders with those names give labels."""
    if isinstance(data, Samples):
        return data
    if isinstance(data, str | os.PathLike):
        return _from_path(Path(data).expanduser(), inputs, images or Images(), classes)
    if isinstance(data, Mapping) or hasattr(data, "shape"):
        return _from_columns(_named(data, inputs, "the data"), inputs, "the data")
    if not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
        raise InputError(
            f"the data is a {type(data).__name__}: give a path, arrays or an iterable of samples"
        )
    return _from_iterable(data, inputs)


def read_classes(path: str | os.PathLike[str]) -> list[str]:
    """Class names, one a line."""
    try:
        return [line.strip() for line in Path(path).read_text("utf-8-sig").rstrip().splitlines()]
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path} as UTF-8 text with one class name a line: {error}") from None


def _from_path(path: Path, inputs: Mapping[str, Value], images: Images, classes: Sequence[str]) -> Samples:
    ending = path.suffix.lower()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_dir() or ending in ENDINGS:
        return _from_images(path, inputs, images, classes)
    if ending not in (".npz", ".npy"):
        raise InputError(f"{path} is not data: give a .npz or .npy file, an image or a folder of images")
    try:
        arrays = (
            np.lib.format.open_memmap(path, "r")
            if ending == ".npy"
            else _mapped(path, [*inputs, LABELS, "arr_0"])
        )
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path} as NumPy arrays of numbers: {error}") from None
    return _from_columns(_named(arrays, inputs, str(path)), inputs, str(path))


def _mapped(path: Path, wanted: Sequence[str]) -> dict[str, Array]:
    """A .npz file's arrays, unpacked to disk instead of memory. A mapping outlives its file's name."""
    arrays: dict[str, Array] = {}
    with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
        for number, member in enumerate(archive.namelist()):
            name = member.removesuffix(".npy")
            if name not in wanted:
                arrays[name] = np.empty(0)  # only its name may be shown
                continue
            unpacked = Path(folder, str(number))
            with archive.open(member) as source, unpacked.open("wb") as copy:
                shutil.copyfileobj(source, copy)
            arrays[name] = np.lib.format.open_memmap(unpacked, "r")
    return arrays


def _from_images(
    path: Path, inputs: Mapping[str, Value], settings: Images, classes: Sequence[str]
) -> Samples:
    files = find_images(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no images ({', '.join(sorted(ENDINGS))})")
    image = ImageInput.of(inputs, settings)
    image.affine()  # refuses unstated settings now, not at the first sample
    count = math.ceil(len(files) / image.batch)
    batches = np.resize(np.arange(len(files)), (count, image.batch))  # the last one starts over

    def read(index: int) -> Sample:
        paths = [files[number] for number in batches[index]]
        return {image.name: _typed(image.read(paths), image.name, image.value, str(paths[0]))}

    numbers = {name: number for number, name in enumerate(classes)}
    folders = [file.parent.name for file in files]
    labels = [numbers.get(name, int(name) if name.isdecimal() else -1) for name in folders]
    return Samples(count, read, np.array(labels)[batches] if min(labels) >= 0 else None)


def _named(item: Any, inputs: Mapping[str, Value], origin: str) -> dict[str, Array]:
    """Arrays by input name, and any labels, from a dictionary, a tuple in the inputs' order, or one array."""
    if isinstance(item, tuple | list) and item and isinstance(item[0], Mapping):
        item = {**item[0], **dict(zip([LABELS], item[1:], strict=False))}
    elif isinstance(item, tuple | list) and item and np.ndim(_array(item[0], origin)) and not _is_list(item):
        item = dict(zip([*inputs, LABELS], item, strict=False))
    elif not isinstance(item, Mapping):
        item = dict(zip(inputs, [item], strict=False))
    if len(inputs) == 1 and list(item) == ["arr_0"]:  # np.savez(path, array)
        item = dict.fromkeys(inputs, item["arr_0"])
    if missing := [name for name in inputs if name not in item]:
        held = ", ".join(map(repr, item)) or "nothing"
        raise InputError(f"{origin} has no array for the input {missing[0]!r}; it holds {held}")
    arrays = {name: _array(item[name], origin) for name in inputs}
    labels = item.get(LABELS)
    numeric = hasattr(labels, "detach") or (
        (np.isscalar(labels) or hasattr(labels, "dtype")) and np.asarray(labels).dtype.kind in "iu"
    )
    if LABELS not in inputs and numeric:
        arrays[LABELS] = _array(labels, origin)
    return arrays


def _is_list(item: Sequence[Any]) -> bool:
    """Whether the item is one array, written as nested lists."""
    return isinstance(item, list) and isinstance(item[0], list)


def _array(given: Any, origin: str) -> Array:
    try:
        array = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except (TypeError, ValueError) as error:
        raise InputError(f"{origin} does not hold arrays of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{origin} holds {type(given).__name__} of {array.dtype}, not numbers")
    return array


def _rows(array: Array, name: str, value: Value, origin: str) -> tuple[Array, int]:
    """The array as rows, and how many of them make one sample."""
    if array.shape == value.shape:
        return array[None], 1
    if array.shape[1:] == value.shape:
        return array, 1
    if value.rank and array.shape[1:] == value.shape[1:] and array.ndim:
        return array, value.shape[0]
    if value.rank and array.shape == value.shape[1:]:
        return array[None], value.shape[0]
    if not array.size:
        raise InputError(f"{origin} holds no samples")
    raise InputError(
        f"{origin}: {name!r} has the shape {list(array.shape)}, but the model takes {list(value.shape)}; "
        "a first axis may count the samples"
    )


def _from_columns(columns: Mapping[str, Array], inputs: Mapping[str, Value], origin: str) -> Samples:
    rows = {name: _rows(columns[name], name, value, origin) for name, value in inputs.items()}
    counts = {name: math.ceil(len(array) / batch) for name, (array, batch) in rows.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"{origin}: the inputs have different numbers of samples: {counts}")
    count = max(counts.values(), default=0)
    if not count:
        raise InputError(f"{origin} holds no samples")

    def read(index: int) -> Sample:
        sample = {}
        for name, (array, batch) in rows.items():
            taken = array[np.arange(index * batch, (index + 1) * batch) % len(array)]
            value = inputs[name]
            sample[name] = _typed(taken.reshape(value.shape), name, value, f"{origin}, sample {index}")
        return sample

    labels = None
    if LABELS in columns and LABELS not in inputs and columns[LABELS].dtype.kind in "iu":
        array, batch = next(iter(rows.values()))
        if columns[LABELS].size and columns[LABELS].size % len(array) == 0:
            by_row = columns[LABELS].reshape(len(array), -1)
            labels = by_row[np.arange(count * batch) % len(array)].reshape(count, -1)
    return Samples(count, read, labels)


def _from_iterable(items: Iterable[Any], inputs: Mapping[str, Value]) -> Samples:
    """Goes through the items once, and keeps them on disk. An item may hold a batch of any size."""
    files = {name: tempfile.TemporaryFile() for name in inputs}  # noqa: SIM115  # closed with the result
    written = dict.fromkeys(inputs, 0)
    labels: list[Array | None] = []
    try:
        for origin, columns in _items(items, inputs):
            for name, value in inputs.items():
                array, _ = _rows(columns[name], name, value, origin)
                written[name] += files[name].write(_typed(array, name, value, origin).tobytes())
            labels.append(columns[LABELS].ravel() if LABELS in columns else None)
            if any(written[name] >= MOST_FROM_ITERABLE * value.nbytes > 0 for name, value in inputs.items()):
                break
        if not labels:
            raise InputError("the data holds no samples")
        columns = {name: _stored_rows(files[name], written[name], value) for name, value in inputs.items()}
    finally:
        for file in files.values():
            file.close()
    if LABELS not in inputs and all(each is not None for each in labels):
        columns[LABELS] = np.concatenate([each for each in labels if each is not None])
    return _from_columns(columns, inputs, "the data")


def _items(items: Iterable[Any], inputs: Mapping[str, Value]) -> Iterator[tuple[str, dict[str, Array]]]:
    for number, item in enumerate(items):
        origin = f"item {number} of the data"
        yield origin, _named(item, inputs, origin)


def _stored_rows(file: IO[bytes], size: int, value: Value) -> Array:
    file.flush()
    if not size:
        raise InputError("the data holds no samples")
    flat = np.memmap(file, value.dtype, "r")
    return flat.reshape(-1, *(value.shape[1:] if size % value.nbytes else value.shape))


def _typed(array: Array, name: str, value: Value, origin: str) -> Array:
    """A contiguous array of the input's type, if the numbers mean the same in it."""
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"{origin}: {name!r} holds a NaN or an infinity")
    if value.quant and array.dtype.kind == "f":
        return np.array(store(constant(array, np.float32), value.quant).array, order="C")
    if value.dtype.kind == "f" and array.dtype == np.uint8:
        raise InputError(
            f"{origin}: {name!r} is uint8, but the model takes {value.dtype}. Store the numbers that it "
            "should see, or give a folder of images with their scale, mean and std"
        )
    with np.errstate(all="ignore"):
        typed = np.array(array, value.dtype, order="C")
    if not (np.isfinite(typed).all() if value.dtype.kind == "f" else np.array_equal(typed, array)):
        raise InputError(f"{origin}: {name!r} holds {array.dtype} values that {value.dtype} cannot")
    return typed
