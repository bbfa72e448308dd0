"""One file that installs a package on a device that has only a shell.

It is a script, then the runner, then the requests that a deploy would send to that runner.
"""

import hashlib
import shlex

from edgewright.devices.connection import Limits
from edgewright.devices.probe import LOADERS
from edgewright.devices.store import shell_folder
from edgewright.devices.upload import Activation, Upload
from edgewright.errors import InputError
from edgewright.files import StrPath, replacing
from edgewright.package import RUNNER, Package

# The numbers have a fixed width, since they count the script's own bytes. The runner compares the requests
# and its own file with the two checksums before it changes anything.
_SCRIPT = """#!/bin/sh
# Installs a model that was built by Edgewright: sh THIS_FILE [FOLDER]
# It checks the release on this device before it makes it the active one. Installer format 1.
name={name} board={board} release={release}
root={root}
root=${{1:-${{EDGE_REMOTE_DIR:-$root}}}}
fail() {{ printf 'Error: %s\\n' "$1" >&2; exit "$2"; }}
case $root in -*) fail "usage: sh $0 [FOLDER]" 2 ;; esac
[ -f "$0" ] || fail "save this installer as a file, and run that" 2
[ $(wc -c < "$0") -eq {size:<12} ] || fail "this installer is damaged; copy it again" 2
[ -e {loader} ] || fail "this is for board $board, whose programs this system cannot start" 2
while read -r line; do
    case $line in {skipped}flags*:* | Features*:*)
        for feature in {features}; do
            case "$line " in
                *" $feature "*) ;;
                *) fail "this is for board $board, but this CPU lacks $feature" 2
            esac
        done
        break
    esac
done < /proc/cpuinfo
runner=$root/.objects/{runner_sha256}.$$
trap 'rm -f "$runner"' EXIT
trap 'exit 130' INT TERM HUP
mkdir -p "$root/.objects" && dd if="$0" of="$runner" bs={block} skip={first:<6} count={blocks} 2>/dev/null &&
    chmod 555 "$runner" || fail "cannot write $root; make room in it, or name another folder" 1
"$runner" "$root" "$0" {offset:<12} {sha256} {runner_padded_sha256} || exit 1
printf '%s: release %s is active in %s\\n' "$name" "$release" "$root/models/$name/current"
exit 0
"""
_BLOCK = 4096


def write_installer(
    package: Package, path: StrPath, *, remote_dir: str | None = None, after_activate: str | None = None
) -> None:
    """Writes the installer. `remote_dir` is its default folder, which its first argument overrides."""
    manifest = package.manifest
    if manifest.os != "linux" or manifest.arch not in LOADERS:
        raise InputError(f"An installer is for a Linux board, and {manifest.board} is not one.")
    upload = Upload(package, Activation(after_activate), Limits())
    runner = _padded((package.folder / RUNNER).read_bytes())

    def script(start: int, size: int, sha256: str) -> bytes:
        text = _SCRIPT.format(
            name=shlex.quote(package.name),
            board=shlex.quote(manifest.board),
            release=package.release,
            root=shell_folder("~/.edgewright" if remote_dir is None else remote_dir),
            loader=LOADERS[manifest.arch],
            features=shlex.join(manifest.features),
            # A 64-bit kernel names them in its own way, and its CPU has all the 32-bit ones.
            skipped='Features*:*" asimd"*) break ;; ' if manifest.arch == "armhf" else "",
            runner_sha256=package.files[RUNNER].sha256,
            runner_padded_sha256=hashlib.sha256(runner).hexdigest(),
            block=_BLOCK,
            first=start // _BLOCK,
            blocks=len(runner) // _BLOCK,
            offset=start + len(runner),
            size=size,
            sha256=sha256,
        )
        return _padded(text.encode())

    start = len(script(0, 0, "0" * 64))
    with replacing(path) as partial:
        with partial.open("wb") as file:
            file.seek(start)
            file.write(runner)
            requests = hashlib.sha256()
            for request in upload.requests():
                file.write(request)
                requests.update(request)
            header = script(start, file.tell(), requests.hexdigest())
            file.seek(0)
            file.write(header)
        if partial.is_file():
            partial.chmod(partial.stat().st_mode | 0o100)


def _padded(content: bytes) -> bytes:
    """To whole blocks, which even the smallest `dd` can cut out."""
    return content + b"\n" * (-len(content) % _BLOCK)
