"""The releases on a device. The runner changes them; the host only starts it, and sends bytes."""

import re
import shlex
import struct
from dataclasses import dataclass

from edgewright.devices.connection import Connection, LinkError, SilenceError
from edgewright.devices.protocol import DamagedError, Kind, Runner
from edgewright.devices.upload import Activation, Upload
from edgewright.errors import EdgeError, InputError, NewerFormatError
from edgewright.files import check_format, suggest
from edgewright.package import RUNNER, Manifest, Package
from edgewright.progress import Progress, silent

FORMAT = 1
_MAX_FOLDER = 500

# Fields end with NUL, the one byte that no name or manifest holds.
_LIST = """
cd {root} 2>/dev/null || exit 0
printf '%s\\0%s\\0' "$(pwd -P)" "$(cat .format 2>/dev/null)"
for model in models/*; do
    [ -d "$model/releases" ] || continue
    printf '%s\\0%s\\0' "${{model#models/}}" "$(cd "$model/current" 2>/dev/null && pwd -P)"
    cat "$model/history" 2>/dev/null
    printf '\\0'
    for release in "$model"/releases/*; do
        [ -f "$release/manifest.json" ] || continue
        printf '%s\\0' "${{release##*/}}"
        cat "$release/manifest.json"
        printf '\\0'
    done
    printf '\\0'
done
"""


@dataclass(frozen=True)
class Deployment:
    name: str
    release: str
    path: str | None  # where an app finds the active release; a microcontroller has none
    bytes_sent: int
    changed: bool


@dataclass(frozen=True)
class Installed:
    """A model on a device."""

    name: str
    release: str | None  # None after a first deploy that did not finish
    path: str
    earlier: tuple[str, ...]  # what rollbacks lead to, in turn
    manifests: dict[str, Manifest]  # by release; a damaged one is left out


def shell_folder(folder: str) -> str:
    """A folder as one shell word. Only a leading ~ has a meaning."""
    if not folder or not folder.isprintable() or len(folder.encode()) > _MAX_FOLDER:
        raise InputError(
            f"{folder!r} cannot be a folder on a device: give 1 to {_MAX_FOLDER} printable bytes."
        )
    if folder == "~" or folder.startswith("~/"):
        return f'"$HOME"/{shlex.quote(folder[2:])}'
    return shlex.quote(folder if folder.startswith("/") else f"./{folder}")


class Store:
    def __init__(self, connection: Connection, folder: str | None = None) -> None:
        self.connection = connection
        self.folder = connection.default_folder if folder is None else folder
        self._root = shell_folder(self.folder)

    def install(
        self, package: Package, activation: Activation | None, progress: Progress = silent
    ) -> tuple[Runner, Deployment]:
        """Uploads and commits. The runner that comes back is ready to load the release."""
        self.connection.require_fit(package)
        upload = Upload(package, activation, self.connection.limits)
        try:
            return self._install(upload, progress)
        except DamagedError:  # the runner has dropped the bad file, and kept the others
            package.require_whole()
            return self._install(upload, progress)

    def _install(self, upload: Upload, progress: Progress) -> tuple[Runner, Deployment]:
        package, limits = upload.package, self.connection.limits
        progress("Preparing the device", 0, 0)
        runner, sent = self._bootstrap(package)
        notes = []

        def on_note(note: str) -> None:
            notes.append(note)
            progress(note[:1].upper() + note[1:], 0, 0)

        runner.on_note = on_note
        try:
            reply = runner.call(Kind.BEGIN, *upload.begin(), seconds=limits.lock + limits.request)
            held = struct.unpack(f"<{len(upload.files)}Q", reply)
            done, total = 0, upload.missing_bytes(held)
            for request, size in upload.chunks(held):
                progress("Uploading", done, total)
                runner.post(request)
                done += size
            progress("Uploading", done, total)
            seconds = limits.request + limits.check + 2 * limits.after_activate
            root = runner.call(Kind.COMMIT, *upload.commit(), seconds=seconds).decode(errors="replace")
        except BaseException:
            runner.close()
            raise
        path = (
            f"models/{package.name}/current" if upload.activation else f".scratch/releases/{package.release}"
        )
        return runner, Deployment(
            package.name, package.release, f"{root}/{path}", sent + total, "activated" in notes
        )

    def _start(self, program: str, manifest: Manifest) -> Runner:
        words = [shlex.join(self.connection.launcher(manifest)), f"{self._root}/{shlex.quote(program)}"]
        return Runner(self.connection, self.connection.start(f"exec {' '.join(words)} {self._root}"))

    def _bootstrap(self, package: Package) -> tuple[Runner, int]:
        """Starts the package's runner, sending it first unless the device has it whole."""
        file, sent = package.files[RUNNER], 0
        program = f".objects/{file.sha256}"
        # More than one more try: another deploy may collect the file before it starts.
        for tries_left in (2, 1, 0):
            try:
                runner = self._start(program, package.manifest)
                if runner.identity == file.sha256:
                    return runner, sent
                runner.close()
                failure: EdgeError = EdgeError(
                    f"The runner keeps arriving damaged on {self.connection.name}."
                )
            except LinkError as error:
                if isinstance(error, SilenceError) and sent:
                    raise
                failure = error
            if tries_left:
                self._send_runner(program, (package.folder / RUNNER).read_bytes())
                sent += file.size
        package.require_whole()
        if "denied" in str(failure):
            raise EdgeError(f"{failure} If {self.folder} is mounted noexec, name another --remote-dir.")
        raise failure

    def _send_runner(self, program: str, content: bytes) -> None:
        # The input is read to its end in any case, so that the complaint is not lost to a broken pipe.
        script = f"""
            if mkdir -p {self._root}/.objects && cd {self._root} && cat > {program}.$$; then
                [ $(wc -c < {program}.$$) -eq {len(content)} ] && chmod 555 {program}.$$ &&
                    mv -f {program}.$$ {program} || rm -f {program}.$$
            else
                rm -f {program}.$$; cat > /dev/null; echo failed
            fi"""
        if complaint := self.connection.run(f"exec 2>&1\n{script}", content):
            reason = complaint.decode(errors="replace").splitlines()[0].rpartition(": ")[2]
            if complaint.endswith(b"failed\n"):
                raise EdgeError(
                    f"Cannot write {self.folder} on {self.connection.name}: {reason}. "
                    "Name a folder that has room and can be written with --remote-dir."
                )

    def status(self) -> list[Installed]:
        listing = self.connection.run(_LIST.format(root=self._root))
        fields = iter(listing.decode(errors="replace").split("\0")[:-1])
        root, version = next(fields, ""), next(fields, "")
        if version.isdecimal():
            check_format(int(version), FORMAT, f"{root} on {self.connection.name}")
        models = []
        for name in fields:
            current, history = next(fields, "").rpartition("/")[2], next(fields, "").split()
            manifests = {}
            while release := next(fields, ""):
                try:
                    origin = f"Release {release} of {name} on {self.connection.name}"
                    manifests[release] = Manifest.parse(next(fields, "").encode(), origin)
                except NewerFormatError:
                    raise
                except InputError:
                    continue
            if not current and not manifests:
                continue  # only what a removal had to leave, such as root's __pycache__
            earlier = tuple(
                dict.fromkeys(r for r in history if r != current and re.fullmatch(r"[0-9a-f]{16}", r))
            )
            models.append(
                Installed(name, current or None, f"{root}/models/{name}/current", earlier, manifests)
            )
        return models

    def find(self, name: str | None) -> Installed:
        """The model of that name, or else the only one."""
        models = {model.name: model for model in self.status()}
        where = f"{self.folder} on {self.connection.name}"
        if not models:
            raise EdgeError(f"There is no model in {where}.")
        if name is None and len(models) > 1:
            raise InputError(f"{where} holds {', '.join(models)}. Name one with --name.")
        if name is not None and name not in models:
            raise EdgeError(f"There is no model {name!r} in {where}. {suggest(name, models)}")
        return models[name or next(iter(models))]

    def _start_release(self, model: Installed, release: str) -> Runner:
        if release not in model.manifests:
            raise EdgeError(f"Release {release} on {self.connection.name} is damaged. Deploy it again.")
        return self._start(f"models/{model.name}/releases/{release}/{RUNNER}", model.manifests[release])

    def rollback(self, name: str | None, activation: Activation, progress: Progress = silent) -> Installed:
        model, limits = self.find(name), self.connection.limits
        if not model.earlier:
            raise EdgeError(f"{self.connection.name} has no earlier release of {model.name} to go back to.")
        runner = self._start_release(model, model.earlier[0])
        runner.on_note = lambda note: progress(note[:1].upper() + note[1:], 0, 0)
        try:
            fields = [model.name, model.earlier[0], limits.lock, *activation.policy(limits)]
            seconds = limits.lock + limits.request + limits.check + limits.after_activate
            runner.call(Kind.ROLLBACK, *fields, seconds=seconds)
        finally:
            runner.close()
        return self.find(model.name)

    def remove(self, name: str | None) -> Installed:
        """Any release's runner will do, so one that is damaged does not keep the model there."""
        model, limits = self.find(name), self.connection.limits
        failure = EdgeError(
            f"No release of {model.name} on {self.connection.name} is whole. Deploy it first."
        )
        for release in model.manifests:
            try:
                runner = self._start_release(model, release)
            except LinkError as error:
                failure = error
                continue
            try:
                runner.call(Kind.REMOVE, model.name, limits.lock, seconds=limits.lock + limits.request)
            finally:
                runner.close()
            return model
        raise failure
