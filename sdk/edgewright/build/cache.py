"""The build cache: folders named by a hash of everything that went into them."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from edgewright.errors import EdgeError
from edgewright.resources import resource

LIMIT_BYTES = 4 << 30
_HOUR = 3600
# Tells backup tools to skip a folder, and tells us that it is ours to prune.
_MARK = "CACHEDIR.TAG"


def cache_folder() -> Path:
    if chosen := os.environ.get("EDGE_CACHE"):
        return Path(chosen).absolute()
    return _users_caches() / "edgewright"


def zig_cache() -> Path:
    """Where zig keeps each target's C library, which it would choose itself."""
    folder = Path(os.environ.get("ZIG_GLOBAL_CACHE_DIR") or _users_caches() / "zig").absolute()
    with suppress(OSError):  # only zig needs it, and says so if it is missing
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _users_caches() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def digest(*parts: object) -> str:
    """Bytes count as they are; anything else by its repr."""
    whole = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes | memoryview) else repr(part).encode()
        whole.update(hashlib.sha256(data).digest())
    return whole.hexdigest()


@cache
def sdk_digest() -> str:
    """Of our own code, so that no upgrade or edit can be served an old result."""
    paths = [*Path(__file__).parents[1].rglob("*.py"), *resource("runners").rglob("*.[ch]")]
    return digest(*(path.read_bytes() for path in sorted(paths)))


def cached(kind: str, key: str, make: Callable[[Path], object]) -> Path:
    """The folder for `key`. If there is none, `make` fills an empty one, which then appears whole."""
    folder = cache_folder() / kind / key[:32]
    if folder.is_dir():
        os.utime(folder)
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix="partial-", dir=folder.parent))
    except OSError as error:
        raise EdgeError(
            f"Cannot write the build cache {cache_folder()}: {error.strerror}. "
            "Set EDGE_CACHE to another folder."
        ) from None
    try:
        make(partial)
        if not (mark := folder.parent / _MARK).exists():
            mark.write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
        try:
            partial.rename(folder)
        except OSError:
            if not folder.is_dir():  # else another process made the same thing first
                raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    _prune()
    return folder


def _prune() -> None:
    """Once an hour, drops what was used longest ago, down to the limit. What today used may be open."""
    stamp = cache_folder() / "pruned"
    if stamp.exists() and time.time() - stamp.stat().st_mtime < _HOUR:
        return
    stamp.touch()
    total = 0
    try:
        kinds = [mark.parent for mark in cache_folder().glob(f"*/{_MARK}")]
        entries = [(entry.stat().st_mtime, entry) for kind in kinds for entry in kind.glob("[0-9a-f]" * 32)]
        for used, entry in sorted(entries, reverse=True):
            total += sum(file.lstat().st_size for file in entry.rglob("*"))
            if total > LIMIT_BYTES and time.time() - used > 24 * _HOUR:
                shutil.rmtree(entry.rename(entry.with_name(f"pruned-{entry.name}")))
    except FileNotFoundError:
        pass  # another process is pruning too
