"""What `ssh HOST` would do, as `ssh -G` tells it."""

import hashlib
import os
import pwd
import re
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from edgewright.devices.connection import printable
from edgewright.errors import EdgeError, InputError
from edgewright.files import StrPath, user_path

_TARGET = re.compile(
    r"(?:ssh://)?(?:(?P<user>.+)@)?"
    r"(?:\[(?P<bracketed>[\w:.%-]+)\]|(?P<ipv6>[\w.%]*:[\w.%]*:[\w:.%]*)|(?P<host>\w[\w.+-]*))"
    r"(?::(?P<port>\d{1,5}))?"
)
# ssh puts the user into ProxyCommand and Match exec, which a shell reads.
_USER = re.compile(r"\w[\w.@+-]*")
_TOOL_SECONDS = 30


@dataclass(frozen=True)
class Host:
    target: str  # as the user wrote it
    alias: str
    options: dict[str, list[str]]

    def get(self, key: str, default: str = "") -> str:
        value = self.options.get(key, ["none"])[0]
        return default if value == "none" else value

    def says_yes(self, key: str) -> bool:
        return self.get(key, "no") not in ("no", "false")

    def expand(self, text: str) -> str:
        """Replaces the tokens of ssh_config(5)."""
        account, here = pwd.getpwuid(os.getuid()), socket.gethostname()
        host, port, user = self.get("hostname"), self.get("port"), self.get("user")
        tokens = {"%": "%", "h": host, "p": port, "r": user, "n": self.alias, "j": self.get("proxyjump")}
        tokens |= {"d": account.pw_dir, "u": account.pw_name, "i": str(account.pw_uid)}
        tokens |= {"l": here, "L": here.partition(".")[0], "k": self.get("hostkeyalias", self.alias)}
        tokens["C"] = hashlib.sha1(f"{here}{host}{port}{user}".encode()).hexdigest()
        return re.sub(r"%(.)", lambda found: tokens.get(found[1], found[0]), text)

    def path(self, text: str) -> Path:
        """As for ssh, ~ is the account's home, whatever $HOME says."""
        return user_path(os.path.expandvars(self.expand(re.sub(r"^~(?=/)", "%d", text))))

    def paths(self, key: str) -> list[Path]:
        """For the options that hold several in a line, which `ssh -G` prints without their quotes."""
        return [self.path(text) for text in re.split(r" (?=[/~])", self.get(key)) if text]


def resolve(target: str, config: StrPath | None, through: str | None = None) -> Host:
    """`through` overrides ProxyJump."""
    parts = _TARGET.fullmatch(target)
    if (parts and ":" in (parts["user"] or "")) or (not parts and re.search(r":.*@", target)):
        raise InputError("A device's name cannot hold a password. Use a key, or type it at the prompt.")
    if not parts or not _USER.fullmatch(parts["user"] or "any") or not 0 < int(parts["port"] or 22) < 65536:
        raise InputError(
            f"{target!r} is not a device. Give local, emulator, [user@]host[:port] or an SSH alias."
        )
    if config is not None and not user_path(config).exists():
        raise InputError(f"The SSH configuration {config} does not exist.")
    alias = parts["bracketed"] or parts["ipv6"] or parts["host"]
    flags = {
        "-F": config and user_path(config),
        "-l": parts["user"],
        "-p": parts["port"],
        "-J": through,
    }
    given = [str(word) for flag, value in flags.items() if value for word in (flag, value)]
    done = openssh("ssh", "-G", "-T", *given, "--", alias)
    if done.returncode:
        raise InputError(f"ssh cannot read its configuration for {target}: {printable(done.stderr)}")
    options: dict[str, list[str]] = {}
    for line in os.fsdecode(done.stdout).splitlines():
        key, _, value = line.partition(" ")
        options.setdefault(key, []).append(value)
    return Host(target, alias, options)


def openssh(*command: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(command, input=given, capture_output=True, timeout=_TOOL_SECONDS)
    except FileNotFoundError:
        raise EdgeError(
            f"Reaching a device needs OpenSSH's `{command[0]}`, which reads your SSH settings. "
            "Install it with `sudo apt install openssh-client`."
        ) from None
    except subprocess.TimeoutExpired:
        raise EdgeError(
            f"{command[0]} took over {_TOOL_SECONDS} s. Check for a `Match exec` that hangs."
        ) from None
