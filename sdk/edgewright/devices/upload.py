"""A package as the requests that install it. A deploy sends them; an installer holds them."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgewright.devices.connection import Limits
from edgewright.devices.protocol import U64, Field, Kind, frame
from edgewright.errors import InputError
from edgewright.package import MANIFEST, RUNNER, File, Package

SUMS = "SHA256SUMS"
KEEP = 3
_CHUNK_BYTES = 1 << 20
_MAX_KEPT, _MAX_FILES, _MAX_FILE_NAME, _MAX_COMMAND = 64, 1024, 200, 8192  # as in runners/posix


@dataclass(frozen=True)
class Activation:
    after_activate: str | None = None  # a shell command that restarts the user's app
    keep: int = KEEP  # releases, with the active one

    def __post_init__(self) -> None:
        if not isinstance(self.keep, int) or not 1 <= self.keep <= _MAX_KEPT:
            raise InputError(f"A device keeps 1 to {_MAX_KEPT} releases of a model, not {self.keep!r}.")
        command = self.after_activate or ""
        if not isinstance(command, str):
            raise InputError(f"after_activate is one shell command in a string, not {command!r}.")
        if len(command.encode()) > _MAX_COMMAND or "\0" in command:
            raise InputError(f"after_activate takes up to {_MAX_COMMAND} bytes of text. Put it in a script.")

    def policy(self, limits: Limits) -> list[Field]:
        return [limits.check, limits.after_activate, self.after_activate or ""]


class Upload:
    """With no activation it is a scratch release, which is neither checked nor made current."""

    def __init__(self, package: Package, activation: Activation | None, limits: Limits) -> None:
        self.package, self.activation, self._limits = package, activation, limits
        listed = dict(package.files)
        if RUNNER not in listed or SUMS in listed or len(listed) >= _MAX_FILES:
            raise InputError(f"The package of {package.name} is not a release for a device. Build it again.")
        if long := [name for name in listed if len(name) > _MAX_FILE_NAME]:
            raise InputError(f"The name {long[0]} is over the limit of {_MAX_FILE_NAME} bytes.")
        self._sums = "".join(f"{file.sha256}  {name}\n" for name, file in listed.items()).encode()
        manifest = listed.pop(MANIFEST)  # goes last: its checksum names the release
        sums = File(hashlib.sha256(self._sums).hexdigest(), len(self._sums))
        self.files = {**listed, SUMS: sums, MANIFEST: manifest}

    def begin(self) -> list[Field]:
        model = self.package.name if self.activation else ""
        fields: list[Field] = [model, self._limits.lock, int(2 * self._limits.silence) + 1, len(self.files)]
        for name, file in self.files.items():
            fields += [file.sha256, name, U64(file.size)]
        return fields

    def commit(self) -> list[Field]:
        if self.activation is None:
            return [KEEP, 0, 0, ""]
        return [self.activation.keep, *self.activation.policy(self._limits)]

    def requests(self) -> Iterator[bytes]:
        """All of them, for a device that may hold nothing."""
        yield frame(Kind.BEGIN, *self.begin())
        for request, _ in self.chunks([0] * len(self.files)):
            yield request
        yield frame(Kind.COMMIT, *self.commit())

    def missing_bytes(self, held: Sequence[int]) -> int:
        pairs = zip(self.files.values(), held, strict=True)
        return sum({file.sha256: file.size - start for file, start in pairs}.values())

    def chunks(self, held: Sequence[int]) -> Iterator[tuple[bytes, int]]:
        """A PUT request and its count of file bytes, for all past what the device holds of each file."""
        sent = set()
        for index, (name, file) in enumerate(self.files.items()):
            if held[index] == file.size or file.sha256 in sent:
                continue
            sent.add(file.sha256)
            try:
                with (
                    io.BytesIO(self._sums)
                    if name == SUMS
                    else (self.package.folder / name).open("rb") as source
                ):
                    source.seek(held[index])
                    for offset in range(held[index], file.size, _CHUNK_BYTES):
                        size = min(_CHUNK_BYTES, file.size - offset)
                        if len(data := source.read(size)) < size:
                            raise OSError(0, "it is cut short")
                        yield frame(Kind.PUT, index, U64(offset), data), size
            except OSError as error:
                raise InputError(f"Cannot read {self.package.folder / name}: {error.strerror}.") from None
