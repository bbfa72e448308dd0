"""Runs a native release in this process.

Each release carries a copy of this file, which needs only NumPy and Python 3.8:

    sys.path.insert(0, folder)  # such as ~/.edgewright/models/NAME/current
    from session import Session

    session = Session(folder)
    outputs = session.run({"x": x})
"""

from __future__ import annotations

import _ctypes
import binascii
import contextlib
import ctypes
import hashlib
import json
import mmap
import os
import platform
import re
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import POINTER, c_int, c_ssize_t, c_void_p, py_object
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Arrays = dict[str, NDArray[Any]]

if TYPE_CHECKING or __package__ == "edgewright":
    from edgewright.errors import EdgeError, InputError
else:

    class EdgeError(Exception):
        """The model could not run."""

    class InputError(EdgeError):
        """A bad array or a bad release."""


FORMAT = 1
_HUGE_PAGE = 2 << 20
_NOT_TAKEN, _CLOSED = -1, -2
_FAILURES = {
    _CLOSED: "The session is closed. Open another.",
    1: "Another model.so of this path is still loaded. Close its sessions, or unpack into a new folder.",
    3: "The model computed an index outside a tensor. Check the inputs that hold indices.",
}
_DAMAGED = "{} is damaged, or comes from another build. Deploy it again."
_SELECTOR = "shape_index"
_PYTHON_API = """Py_IncRef Py_DecRef PyObject_Type PyObject_Call PyObject_CallFunctionObjArgs PyTuple_GetItem
    PyLong_AsVoidPtr PyLong_FromLong PyDict_New PyDict_Size PyDict_GetItem PyDict_SetItem PyEval_SaveThread
    PyEval_RestoreThread PyCFunction_NewEx"""


class Spec(NamedTuple):
    """An input or an output. If it has a scale, real = (stored - zero) * scale."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None = None
    zero: int = 0


class Session:
    """An open model. Threads may share it, and take turns; to run at once, each opens its own."""

    def __init__(self, folder: str | os.PathLike[str], threads: int | None = None) -> None:
        """`threads` may lower the number that the model was built for."""
        self._folder, self._threads = Path(folder).expanduser().absolute(), threads
        self._changing = threading.Lock()
        self._use(_Release(self._folder.resolve(), threads))

    def _use(self, release: _Release) -> None:
        self._release = release
        self.inputs: Sequence[Spec] = release.inputs
        self.outputs: Sequence[Spec] = release.outputs
        self.release: str = release.identity
        vars(self)["run"] = release.function(release.otherwise)

    def run(self, inputs: Any, /) -> Arrays:
        """One inference, from arrays or torch tensors by input name to new arrays by output name.

        A model with one input also takes the array alone. Other threads run meanwhile.
        """
        return self._release.otherwise(inputs, _NOT_TAKEN)

    def reset(self) -> None:
        """Zeroes the state, as at the start of a stream."""
        self._release.reset()

    def refresh(self) -> bool:
        """Moves to the release that the folder now leads to, if that is another one.

        Requests go on meanwhile. The state starts from zero. If the new release does not load, this raises
        and the old one stays.
        """
        with self._changing:
            old, folder = self._release, self._folder.resolve()
            if not old.close.alive:
                raise InputError(_FAILURES[_CLOSED])
            if folder == old.folder:
                return False
            old.successor = _Release(folder, self._threads)
            self._use(old.successor)
            old.close()
            return True

    def close(self) -> None:
        """Waits for a run in progress, then frees the memory and the threads."""
        with self._changing:
            self._release.close()

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def prepare_inputs(specs: Sequence[Any], inputs: Any) -> Arrays:
    """Dense arrays in the model's order. Each spec has a name, a shape and a dtype."""
    names = [spec.name for spec in specs]
    if not isinstance(inputs, Mapping):
        if len(names) != 1:
            raise InputError(f"Give the inputs as a dictionary with the keys {names}.")
        inputs = {names[0]: inputs}
    if set(inputs) != set(names):
        raise InputError(f"The model's inputs are named {names}, but it was given {list(inputs)}.")
    return {spec.name: _prepare(spec, inputs[spec.name]) for spec in specs}


def needs_variant(variants: Sequence[Any], inputs: Any) -> bool:
    return bool(variants) and not (isinstance(inputs, Mapping) and _SELECTOR in inputs)


def run_variant(
    run: Callable[[Arrays], Arrays], specs: Sequence[Any], variants: Sequence[Any], inputs: Any
) -> Arrays:
    """For a model of several shapes: picks the one that the inputs have, pads them, and cuts the outputs."""
    largest = [spec for spec in specs if spec.name != _SELECTOR]
    given = inputs if isinstance(inputs, Mapping) else {largest[0].name: inputs}
    shapes = {name: list(np.shape(array)) for name, array in given.items()}
    known = [{spec.name: list(each["inputs"][spec.name]) for spec in largest} for each in variants]
    if shapes not in known:
        raise InputError(f"The model was built for the inputs {' or '.join(map(str, known))}, not {shapes}.")
    index = known.index(shapes)
    padded = {_SELECTOR: np.array(index, np.int64)}
    for spec in largest:
        padded[spec.name] = np.zeros(spec.shape, spec.dtype)
        own = Spec(spec.name, tuple(shapes[spec.name]), spec.dtype)
        padded[spec.name][tuple(map(slice, own.shape))] = _prepare(own, given[spec.name])
    sizes = variants[index]["outputs"]
    return {name: np.array(array[tuple(map(slice, sizes[name]))]) for name, array in run(padded).items()}


def _prepare(spec: Any, given: Any) -> NDArray[Any]:
    dtype = np.dtype(spec.dtype)
    try:
        array = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
        if not hasattr(given, "dtype") and np.can_cast(array.dtype, dtype, "same_kind"):
            array = np.asarray(given, dtype)  # Python's numbers have no width of their own
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"Input {spec.name!r} is not an array of {dtype}: {error}") from None
    if (array.dtype.kind, array.dtype.itemsize) != (dtype.kind, dtype.itemsize):
        raise InputError(f"Input {spec.name!r} must be {dtype}, not {array.dtype}. Convert it with astype.")
    if array.shape != tuple(spec.shape):
        raise InputError(
            f"Input {spec.name!r} must have shape {list(spec.shape)}, not {list(array.shape)}. "
            "Reshape it, or build the model for that shape."
        )
    return np.require(array, dtype, ("C", "A")).view(dtype)


class _Tensor(ctypes.Structure):
    _fields_ = (
        *((name, py_object) for name in ("name", "dtype", "empty_arguments")),
        ("rank", c_ssize_t),
        ("shape", POINTER(c_ssize_t)),
    )


class _Model(ctypes.Structure):
    _fields_ = (
        ("lock", ctypes.c_uint64 * 16),
        *((name, c_void_p) for name in ("run", "weights", "arena", "state", "threads")),
        *((name, c_ssize_t) for name in ("inputs", "outputs")),
        ("tensors", POINTER(_Tensor)),
    )


class _Release:
    """Everything that is loaded from one folder. The structures above mirror runners/python.c."""

    def __init__(self, folder: Path, threads: int | None) -> None:
        self.folder = folder
        self.successor: _Release | None = None
        try:
            text = (folder / "manifest.json").read_bytes()
            manifest = json.loads(text)
            _check_release(folder, manifest)
            self.identity = hashlib.sha256(text).hexdigest()[:16]
            self.inputs, self.outputs = (
                tuple(Spec(t["name"], tuple(t["shape"]), t["dtype"], t["scale"], t["zero"]) for t in tensors)
                for tensors in (manifest["inputs"], manifest["outputs"])
            )
            self.variants = manifest.get("variants", ())
            self._load(manifest, threads)
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{folder} is not a whole release ({error}). Deploy it again.") from None

    def _load(self, manifest: dict[str, Any], threads: int | None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"A session needs at least one thread, not {threads}.")
        self._glue = glue = _load_glue(
            self.folder / "python-call.so", manifest["files"]["python-call.so"]["sha256"]
        )
        memory = _allocate([manifest[f"{part}_bytes"] for part in ("weights", "arena", "state")])
        _read_weights(self.folder / "weights.bin", memory[0], manifest)
        self._state_bytes = manifest["state_bytes"]
        specs = [*self.inputs, *self.outputs]
        self._tensors = (_Tensor * len(specs))(*map(_tensor, specs))
        library = ctypes.CDLL(str(self.folder / "model.so"))
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        pool = glue.edge_pool_open(min(manifest["threads"], threads or cores))
        if not pool:
            raise EdgeError("The system would not start the model's threads. Open it with threads=1.")
        self._model = model = _Model(run=ctypes.cast(library.model_run, c_void_p), threads=pool)
        model.weights, model.arena, model.state = (part.ctypes.data for part in memory)
        model.inputs, model.outputs, model.tensors = len(self.inputs), len(self.outputs), self._tensors
        glue.edge_python_prepare(ctypes.byref(model))
        self._strictly = self.function(lambda inputs, status: status)
        self.close = weakref.finalize(self, _unload, glue, model, library, memory)
        self.close.atexit = False

    def function(self, otherwise: Callable[[Any, int], Any]) -> Callable[[Any], Any]:
        return self._glue.make_function((ctypes.addressof(self._model), otherwise))

    def otherwise(self, inputs: Any, status: int) -> Arrays:
        """What the builtin leaves to Python: converting inputs, following a refresh, and raising."""
        if status == _NOT_TAKEN and not self.successor:
            if needs_variant(self.variants, inputs):
                return run_variant(self.function(self.otherwise), self.inputs, self.variants, inputs)
            result = self._strictly(prepare_inputs(self.inputs, inputs))
            if isinstance(result, dict):
                return result
            status = result
        if status < 0 and self.successor:
            while self.successor.successor:
                self.successor = self.successor.successor
            return self.successor.otherwise(inputs, _NOT_TAKEN)
        raise InputError(_FAILURES.get(status, f"The model failed with status {status}."))

    def reset(self) -> None:
        with _locked(self._glue, self._model):
            if not self._model.run:
                raise InputError(_FAILURES[_CLOSED])
            ctypes.memset(self._model.state, 0, self._state_bytes)


def _tensor(spec: Spec) -> _Tensor:
    dtype, rank = np.dtype(spec.dtype), len(spec.shape)
    return _Tensor(sys.intern(spec.name), dtype, (spec.shape, dtype), rank, (c_ssize_t * rank)(*spec.shape))


def _check_release(folder: Path, manifest: dict[str, Any]) -> None:
    if manifest["format"] > FORMAT:
        raise InputError(f"{folder} has a newer format. Restart the app, to load its new session.py.")
    if manifest["runtime"] != "native":
        raise InputError(f"{folder} is for the {manifest['runtime']} runtime. Build it for native.")
    built = f"{folder} was built for board {manifest['board']}"
    arch = platform.machine().replace("arm64", "aarch64") if sys.maxsize > 1 << 32 else "32-bit"
    if arch != (manifest["arch"] if "64" in manifest["arch"] else "32-bit"):
        raise InputError(f"{built} ({manifest['arch']}), but this Python is {arch}. Build it for this board.")
    if sys.platform == "linux":
        found = cpu_features(Path("/proc/cpuinfo").read_text(), manifest["arch"])
        if missing := sorted(set(manifest["features"]) - found):
            raise InputError(f"{built}, but this CPU lacks {', '.join(missing)}. Build it for this board.")
    for name in ("model.so", "python-call.so"):
        if hashlib.sha256((folder / name).read_bytes()).hexdigest() != manifest["files"][name]["sha256"]:
            raise InputError(_DAMAGED.format(folder / name))


def cpu_features(cpuinfo: str, arch: str) -> frozenset[str]:
    """Those that every core has: big and little ones can differ, and a thread may land on either."""
    cores = [line.split() for line in re.findall(r"^(?:flags|Features)[ \t]*:(.*)", cpuinfo, re.MULTILINE)]
    for letters, words in re.findall(r"^isa[ \t]*: *rv64([a-z]+)(\w*)", cpuinfo, re.MULTILINE):
        cores.append([*letters, *words.split("_")[1:]])
    features = frozenset.intersection(*map(frozenset, cores or [[]]))
    if arch == "armhf" and "asimd" in features:  # a 64-bit kernel names them in its own way
        return features | {"vfp", "edsp", "neon", "vfpv4", "idiva"}
    return features


def _read_weights(path: Path, into: NDArray[np.uint8], manifest: dict[str, Any]) -> None:
    """Checks the very bytes that will run. SHA-256 would take several times as long as the whole load."""
    with path.open("rb") as weights:
        size = weights.readinto(into.data)
    if size != manifest["weights_bytes"] or binascii.crc32(into.data[:size]) != manifest["weights_crc32"]:
        raise InputError(_DAMAGED.format(path))


def _allocate(sizes: Sequence[int]) -> list[NDArray[np.uint8]]:
    """Zeroed, page-aligned blocks, side by side. On huge pages, a large model misses the TLB far less."""
    starts = np.cumsum([0, *(size + -size % 4096 for size in sizes)]).tolist()
    pages = mmap.mmap(-1, starts[-1] + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE)
    if sys.platform == "linux" and starts[-1] >= _HUGE_PAGE // 8:
        with contextlib.suppress(OSError):  # a kernel without them
            pages.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(pages, np.uint8)
    aligned = whole[-whole.ctypes.data % _HUGE_PAGE :]
    return [aligned[starts[index] :][: size or 1] for index, size in enumerate(sizes)]


# By content. They stay loaded, since a builtin function may outlive its session.
_glues: dict[str, Any] = {}


def _load_glue(path: Path, sha256: str) -> Any:
    if sha256 not in _glues:
        glue: Any = ctypes.CDLL(str(path))
        words = [ctypes.cast(ctypes.pythonapi[name], c_void_p).value for name in _PYTHON_API.split()]
        words += [id(dict), id(np.ndarray), id(np.empty), object.__basicsize__]
        ctypes.PYFUNCTYPE(None, c_void_p)(("edge_python_start", glue))((c_void_p * len(words))(*words))
        glue.make_function = ctypes.PYFUNCTYPE(py_object, py_object)(("edge_python_function", glue))
        glue.edge_pool_open.argtypes, glue.edge_pool_open.restype = [c_int], c_void_p
        glue.edge_pool_close.argtypes = [c_void_p]
        _glues[sha256] = glue
    return _glues[sha256]


@contextlib.contextmanager
def _locked(glue: Any, model: _Model) -> Iterator[None]:
    try:
        glue.edge_python_lock(ctypes.byref(model))
        yield
    finally:
        glue.edge_python_unlock(ctypes.byref(model))


def _unload(glue: Any, model: _Model, library: ctypes.CDLL, memory: list[Any]) -> None:
    with _locked(glue, model):
        model.run = None
    glue.edge_pool_close(model.threads)
    _ctypes.dlclose(library._handle)
    memory.clear()
