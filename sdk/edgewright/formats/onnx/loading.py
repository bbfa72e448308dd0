"""From a file to a ModelProto with all its weights, and from its tensors to arrays."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, numpy_helper

from edgewright.errors import InputError
from edgewright.formats.onnx.registry import numpy_type
from edgewright.ir.graph import Array
from edgewright.ir.limits import check_tensor

# How other files that people take for ONNX begin: the offset, the bytes and what to say.
_SIGNATURES = [
    (0, b"PK\x03\x04", "a zip archive, such as a torch checkpoint; export the module to .onnx or .pt2"),
    (0, b"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"),
    (0, b"<", "a web page or other markup; download the raw file"),
    (0, b"\x80", "a pickle, such as a torch checkpoint; export the module to .onnx or .pt2"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras model; export it to .onnx or .tflite"),
    (4, b"TFL3", "a TFLite model; rename it to end in .tflite"),
    (4, b"CIR0", "a circle model; rename it to end in .circle"),
    (4, b"ORTM", "in onnxruntime's own format; use the .onnx file that it was made from"),
]


def load_onnx(file: str | os.PathLike[str]) -> onnx.ModelProto:
    path = Path(file)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    for offset, signature, what in _SIGNATURES:
        if content.startswith(signature, offset):
            raise InputError(f"{path} is not an ONNX model: it is {what}")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{path} is cut short, damaged or not an ONNX model; export or download it again")
    _load_external_data(model, path)
    return model


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    folder = path.parent
    for tensor in external_data_helper._get_all_tensors(model):
        if not external_data_helper.uses_external_data(tensor):
            continue
        location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
        if Path(location).is_absolute() or ".." in Path(location).parts:
            raise InputError(f"{path} keeps weights in {location!r}, which is outside the model's folder")
        check_tensor(tuple(tensor.dims), numpy_type(tensor.data_type), tensor.name)
        # A download cache links both the model and its weights to files in one other folder.
        data = Path(os.path.realpath(folder / location.replace("\0", "")))
        if not data.is_relative_to(folder.resolve()) and not (
            path.is_symlink() and data.parent == path.resolve().parent
        ):
            raise InputError(f"{path} keeps weights in {location!r}, a link out of the model's folder")
        if not data.is_file():
            raise InputError(
                f"{path} keeps weights in {location!r}, which is missing; put it beside the model"
            )
        try:
            info = external_data_helper.ExternalDataInfo(tensor)
            start, size = info.offset or 0, data.stat().st_size
            length = size - start if info.length is None else info.length
            if not 0 <= start <= start + length <= size:
                raise ValueError("the file is cut short; copy it again")
            with data.open("rb") as stream:
                stream.seek(start)
                tensor.raw_data = stream.read(length)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {tensor.name!r} from {folder / location}: {error}") from None
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def to_array(tensor: onnx.TensorProto) -> Array:
    check_tensor(tuple(tensor.dims), numpy_type(tensor.data_type), tensor.name)
    if external_data_helper.uses_external_data(tensor):
        raise InputError(f"the weights of {tensor.name!r} are in another file; load the model by its path")
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError):
        raise InputError(
            f"tensor {tensor.name!r} does not hold the {math.prod(tensor.dims)} elements that it declares"
        ) from None


def sparse_to_array(tensor: onnx.SparseTensorProto) -> Array:
    values, indices = to_array(tensor.values), to_array(tensor.indices)
    check_tensor(tuple(tensor.dims), values.dtype, tensor.values.name)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    try:
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)] = values
    except (IndexError, ValueError):
        raise InputError(f"sparse tensor {tensor.values.name!r} has an index outside its shape") from None
    return dense
