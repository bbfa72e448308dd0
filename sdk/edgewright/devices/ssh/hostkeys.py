"""Decides whether a server is the one that the user meant, from their known_hosts files."""

import base64
import hashlib
import hmac
import os
import shlex
import time
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from edgewright.devices.prompts import Prompts
from edgewright.devices.ssh.config import Host, openssh
from edgewright.errors import EdgeError

CERTIFICATE = "-cert-v01@openssh.com"


@dataclass(frozen=True)
class Entry:
    marker: str  # "@cert-authority", "@revoked" or empty
    kind: str
    key: str  # in base64
    file: Path


class KnownHosts:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._bare = host.get("hostkeyalias") or host.get("hostname")
        usual = host.get("hostkeyalias") or host.get("port") == "22"
        self._name = self._bare if usual else f"[{self._bare}]:{host.get('port')}"
        self._entries = self._find(self._name)
        # As for ssh, what is known of a host without a port can vouch for its other ports, but not against.
        self._wider = self._entries + ([] if usual else self._find(self._bare))

    def _find(self, name: str) -> list[Entry]:
        entries = []
        for file in self._host.paths("userknownhostsfile") + self._host.paths("globalknownhostsfile"):
            if not file.is_file():
                continue
            found = openssh("ssh-keygen", "-F", name, "-f", str(file))
            if found.returncode > 1:  # an unreadable file may hold the very key that has changed
                raise EdgeError(f"Cannot read the known hosts in {file}. Check its permissions.")
            for line in found.stdout.decode(errors="replace").splitlines():
                words = line.split() if line.lstrip().startswith("@") else ["", *line.split()]
                if len(words) >= 4 and not words[1].startswith("#"):
                    entries.append(Entry(words[0], words[2], words[3], file))
        return entries

    def prefer(self, algorithms: tuple[str, ...]) -> tuple[str, ...]:
        """A server has keys of several kinds. Ask first for one that can be checked."""

        def rank(algorithm: str) -> tuple[bool, bool, bool]:
            kind = "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
            if algorithm.endswith(CERTIFICATE):
                trusted = any(entry.marker == "@cert-authority" for entry in self._wider)
                return not trusted, not trusted, not trusted
            exact, wide = (
                [e for e in found if not e.marker and e.kind == kind]
                for found in (self._entries, self._wider)
            )
            return not exact, not wide, True

        return tuple(sorted(algorithms, key=rank))

    def verify(self, key: paramiko.PKey, accept_new: bool, prompts: Prompts) -> None:
        target, presented = self._host.target, key.get_base64()
        authority, flaw = self._read_certificate(key)
        if self._is_revoked(key, authority):
            raise EdgeError(
                f"The host key of {target} ({key.fingerprint}) is revoked. Give the device a new one."
            )
        vouched = any(entry.marker == "@cert-authority" and entry.key == authority for entry in self._wider)
        if vouched and not flaw:
            return
        known = [entry for entry in self._entries if not entry.marker]
        if any(not entry.marker and entry.key == presented for entry in known or self._wider):
            return
        if known:
            forget = shlex.join(["ssh-keygen", "-R", self._name, "-f", str(known[0].file)])
            raise EdgeError(
                f"The host key of {target} has changed, to {key.fingerprint}. Someone may be in between. "
                f"If the device was reinstalled, forget the old key with: {forget}"
            )
        if vouched:
            raise EdgeError(f"The host certificate of {target} {flaw}. Sign its key again.")
        self._meet(key, accept_new, prompts)

    def _read_certificate(self, key: paramiko.PKey) -> tuple[str | None, str | None]:
        """The key of its authority, and what is wrong with it. paramiko checks neither."""
        if not key.public_blob:
            return None, None
        try:
            certificate = serialization.load_ssh_public_identity(_public_line(key).encode())
            assert isinstance(certificate, serialization.SSHCertificate)
            certificate.verify_cert_signature()
        except (ValueError, InvalidSignature, UnsupportedAlgorithm):
            return None, None
        signer = certificate.signature_key()
        authority = signer.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
        names = [name.decode(errors="replace") for name in certificate.valid_principals]
        flaw = None
        if certificate.type != serialization.SSHCertificateType.HOST or certificate.critical_options:
            flaw = "is not one for a host"
        elif not certificate.valid_after <= time.time() < certificate.valid_before:
            flaw = "has expired, or is not valid yet"
        elif names and not any(fnmatchcase(self._bare, name) for name in names):
            flaw = f"does not name {self._bare}"
        return authority.split()[1].decode(), flaw

    def _is_revoked(self, key: paramiko.PKey, authority: str | None) -> bool:
        forms = {key.get_base64(), _public_line(key).split()[1], authority}
        if any(entry.marker == "@revoked" and entry.key in forms for entry in self._wider):
            return True
        if not self._host.get("revokedhostkeys"):
            return False
        file = self._host.path(self._host.get("revokedhostkeys"))
        try:
            listed = file.read_bytes()
        except OSError as error:
            raise EdgeError(f"Cannot read RevokedHostKeys {file}: {error.strerror}.") from None
        if listed.startswith(b"SSHKRL"):
            query = openssh(
                "ssh-keygen", "-Q", "-f", str(file), "/dev/stdin", given=_public_line(key).encode()
            )
            return query.returncode != 0
        return not forms.isdisjoint(listed.decode(errors="replace").split())

    def _meet(self, key: paramiko.PKey, accept_new: bool, prompts: Prompts) -> None:
        host, policy = self._host, self._host.get("stricthostkeychecking")
        unknown = f"The host key of {host.target} is not known: {key.get_name()} {key.fingerprint}."
        if not accept_new and policy not in ("accept-new", "false", "no", "off"):
            may_ask = policy == "ask" and not host.says_yes("batchmode")
            answer = prompts.ask(f"{unknown}\nTrust it from now on? [yes/no] ") if may_ask else None
            if answer is None:
                raise EdgeError(f"{unknown} If that is the device's, pass --accept-new-host-key once.")
            if answer.strip().lower() not in ("y", "yes"):
                raise EdgeError(f"The host key of {host.target} was not accepted.")
        name = _hashed(self._name) if host.says_yes("hashknownhosts") else self._name
        for file in host.paths("userknownhostsfile")[:1]:
            try:
                file.parent.mkdir(0o700, exist_ok=True)
                unended = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
                with file.open("a") as lines:  # in one write, since a fleet adds many at once
                    lines.write("\n" * unended + f"{name} {key.get_name()} {key.get_base64()}\n")
            except OSError as error:
                raise EdgeError(f"Cannot record the host key in {file}: {error.strerror}.") from None


def _public_line(key: paramiko.PKey) -> str:
    if key.public_blob:
        return f"{key.public_blob.key_type} {base64.b64encode(key.public_blob.key_blob).decode()}"
    return f"{key.get_name()} {key.get_base64()}"


def _hashed(name: str) -> str:
    salt = os.urandom(20)
    parts = (salt, hmac.digest(salt, name.encode(), hashlib.sha1))
    return "|1|" + "|".join(base64.b64encode(part).decode() for part in parts)
