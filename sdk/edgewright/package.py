"""A package: the files of one release and their manifest, as a folder or as a .edge zip."""

from __future__ import annotations

import hashlib
import io
import json
import math
import re
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgewright.errors import EdgeError, InputError
from edgewright.files import StrPath, check_format, replacing, user_path
from edgewright.targets.boards import require_fit
from edgewright.targets.machines import Machine, host_machine

if TYPE_CHECKING:
    from edgewright.session import Arrays, Session

FORMAT = 1
MANIFEST = "manifest.json"
RUNNER = "runner"
#: For a microcontroller: the machine that it is emulated on, and what it takes of the flash and the RAM.
FOOTPRINT = "firmware.json"
MAX_BYTES = 16 << 30
_FILE_NAME = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None = None  # real = (stored - zero) * scale
    zero: int = 0

    @property
    def nbytes(self) -> int:
        import numpy as np

        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class File:
    sha256: str
    size: int
    executable: bool = False


@dataclass(frozen=True)
class Manifest:
    name: str
    runtime: str
    precision: str
    threads: int
    board: str
    os: str
    arch: str
    features: tuple[str, ...]  # that the CPU must have
    inputs: tuple[Tensor, ...]  # those that a caller passes, in order
    outputs: tuple[Tensor, ...]
    states: tuple[Tensor, ...] = ()  # inputs that the model feeds itself
    weights_bytes: int = 0
    weights_crc32: int = 0  # of the native runtime's, for session.py
    arena_bytes: int = 0
    state_bytes: int = 0
    macs: int = 0
    notes: tuple[str, ...] = ()
    checked_against: str = ""  # the runtime that the self-check's expected outputs come from
    unchecked: tuple[str, ...] = ()  # outputs that the self-check cannot judge
    criteria: Mapping[str, Any] = field(default_factory=dict)  # quantize.criteria: how outputs are judged
    images: Mapping[str, Any] = field(default_factory=dict)  # how an image file becomes its input
    variants: Sequence[Mapping[str, Any]] = ()  # the shapes that `shape_index` picks from, if any
    files: Mapping[str, File] = field(default_factory=dict)  # all but the manifest itself
    format: int = FORMAT

    @staticmethod
    def parse(text: bytes, origin: StrPath) -> Manifest:
        try:
            table = json.loads(text)
            check_format(table["format"], FORMAT, origin)
            for key in ("inputs", "outputs", "states"):
                table[key] = tuple(Tensor(**one | {"shape": tuple(one["shape"])}) for one in table[key])
            table["files"] = {name: File(**file) for name, file in table["files"].items()}
            table |= {key: tuple(table.get(key, ())) for key in ("features", "notes", "unchecked")}
            manifest = Manifest(**{f.name: table[f.name] for f in fields(Manifest) if f.name in table})
            too_big = sum(file.size for file in manifest.files.values()) > MAX_BYTES
            check_name(manifest.name)
            _check_types(manifest)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{origin} has a damaged manifest ({error}). Build it again.") from None
        if too_big:
            raise InputError(f"{origin} declares more than the limit of {MAX_BYTES >> 30} GiB of files.")
        for name in manifest.files:
            if not _FILE_NAME.fullmatch(name) or name == MANIFEST:
                raise InputError(f"{origin} names a file outside its own folder, {name!r}. Build it again.")
        return manifest


def _check_types(manifest: Manifest) -> None:
    import numpy as np

    for each in fields(manifest):
        value = getattr(manifest, each.name)
        if each.type in ("int", "str") and type(value).__name__ != each.type:
            raise TypeError(f"{each.name} is {value!r}")
    for tensor in (*manifest.inputs, *manifest.outputs, *manifest.states):
        if np.dtype(tensor.dtype).kind not in "biuf" or not all(
            type(n) is int and n >= 0 for n in tensor.shape
        ):
            raise TypeError(f"{tensor} is no tensor")


def check_name(name: str) -> str:
    """A model's name is a folder on the device."""
    if not name or name[0] == "." or "/" in name or not name.isprintable() or len(name.encode()) > 100:
        raise InputError(
            f"{name!r} cannot name a model: a name has 1 to 100 printable bytes, no '/' and no leading '.'. "
            "Give another with --name."
        )
    return name


class Package:
    """A model built for one board. Its folder is exactly what a release on a device holds."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        text = (folder / MANIFEST).read_bytes()
        self.manifest = Manifest.parse(text, folder)
        #: Names the content of every file, since the manifest holds their checksums.
        self.release = hashlib.sha256(text).hexdigest()[:16]

    def __repr__(self) -> str:
        return f"<Package {self.name!r} for {self.manifest.board}, release {self.release}>"

    def __reduce__(self) -> tuple[Callable[[bytes], Package], tuple[bytes]]:
        """A pickle or a copy holds the files themselves, since this folder may not outlast it."""
        content = io.BytesIO()
        self._write(content)
        return _from_bytes, (content.getvalue(),)

    @property
    def name(self) -> str:
        return self.manifest.name

    @cached_property
    def files(self) -> Mapping[str, File]:
        """Every file in the folder, with the manifest last."""
        return {**self.manifest.files, MANIFEST: describe_file(self.folder / MANIFEST)}

    @cached_property
    def steps(self) -> list[dict[str, Any]]:
        """The layers, as `codegen.library.Step` describes them. onnxruntime has none."""
        return json.loads((self.folder / "steps.json").read_bytes()) if "steps.json" in self.files else []

    def cases(self) -> tuple[list[Arrays], list[Arrays]]:
        """The self-check: seeded inputs to run in turn from a zero state, and the outputs that they give."""
        import numpy as np

        inputs: list[Arrays] = []
        outputs: list[Arrays] = []
        with (self.folder / "check.bin").open("rb") as stream:
            while not inputs or stream.tell() < self.files["check.bin"].size:
                for runs, tensors in ((inputs, self.manifest.inputs), (outputs, self.manifest.outputs)):
                    flat = {t: np.frombuffer(stream.read(t.nbytes), t.dtype) for t in tensors}
                    runs.append({t.name: array.reshape(t.shape).copy() for t, array in flat.items()})
        return inputs, outputs

    def require_fit(self, machine: Machine, device: str) -> None:
        """Refuses a machine that cannot run this package, and names the right board."""
        m = self.manifest
        memory = m.weights_bytes + m.arena_bytes + m.state_bytes
        require_fit(machine, device, m.board, m.arch, m.features, m.os, memory)

    def require_whole(self) -> None:
        """Reads every file again, which tells a damaged build cache from a bad link."""
        for name, file in self.manifest.files.items():
            if describe_file(self.folder / name).sha256 != file.sha256:
                raise EdgeError(f"{name} is damaged on this host. Delete {self.folder}, and build again.")

    def open(self) -> Session:
        """Loads the model into this process."""
        from edgewright.session import Session

        if self.manifest.runtime != "native":
            raise InputError(
                f"Only the native runtime opens in this process, not {self.manifest.runtime}. "
                'Use ew.connect("local").deploy(package).'
            )
        self.require_fit(host_machine(), "This machine")
        return Session(self.folder)

    def save(self, path: StrPath) -> None:
        """Writes a .edge file. The same package always gives the same bytes."""
        with replacing(path) as partial:
            self._write(partial)

    def _write(self, destination: Path | io.BytesIO) -> None:
        with zipfile.ZipFile(destination, "w") as archive:
            for name, file in self.files.items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (0o100755 if file.executable else 0o100644) << 16
                entry.file_size = file.size
                # Weights hardly shrink, and would take most of the time.
                entry.compress_type = zipfile.ZIP_DEFLATED if file.size < 1 << 20 else zipfile.ZIP_STORED
                with (self.folder / name).open("rb") as source, archive.open(entry, "w") as target:
                    shutil.copyfileobj(source, target)

    @staticmethod
    def load(path: StrPath) -> Package:
        """Reads a .edge file, and checks every file in it."""
        return Package.temporary(lambda folder: _unpack(user_path(path), folder, path))

    @staticmethod
    def temporary(fill: Callable[[Path], object]) -> Package:
        """A package in a folder that lasts as long as the object does."""
        folder = Path(tempfile.mkdtemp(prefix="edge-package-"))
        try:
            fill(folder)
            package = Package(folder)
        except BaseException:
            shutil.rmtree(folder)
            raise
        weakref.finalize(package, shutil.rmtree, folder, ignore_errors=True)
        return package


def describe_file(path: Path) -> File:
    with path.open("rb") as stream:
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
    status = path.stat()
    return File(sha256, status.st_size, bool(status.st_mode & 0o100))


def seal(folder: Path, manifest: Manifest) -> None:
    """Makes a folder a package, by writing a manifest that lists all its files."""
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    files = {path.relative_to(folder).as_posix(): describe_file(path) for path in paths}
    (folder / MANIFEST).write_text(json.dumps(asdict(replace(manifest, files=files)), indent=1))


def _from_bytes(content: bytes) -> Package:
    return Package.temporary(lambda folder: _unpack(io.BytesIO(content), folder, "The pickle"))


def _unpack(source: Path | io.BytesIO, folder: Path, path: StrPath) -> None:
    damaged = f"{path} is not a whole .edge package"
    try:
        with zipfile.ZipFile(source) as archive:
            if archive.getinfo(MANIFEST).file_size > 16 << 20:
                raise InputError(f"{damaged}: its manifest is over 16 MiB.")
            text = archive.read(MANIFEST)
            files = Manifest.parse(text, path).files
            for name in set(archive.namelist()) - {MANIFEST, *files}:
                if not name.endswith("/"):
                    raise InputError(f"{damaged}: its manifest does not list {name!r}. Build it again.")
            for name, file in files.items():
                if archive.getinfo(name).file_size == file.size:
                    target = Path(archive.extract(name, folder))
                    target.chmod(0o755 if file.executable else 0o644)
                    if describe_file(target) == file:
                        continue
                raise InputError(f"{damaged}: {name} fails its checksum. Copy or build it again.")
            (folder / MANIFEST).write_bytes(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"{damaged}: {error}. Copy or build it again.") from None
