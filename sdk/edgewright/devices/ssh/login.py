"""Logs in the ways that ssh would: the agent, key files, certificates, and then a prompt."""

import base64
import contextlib
import copy
import os
import socket
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH

from edgewright.devices.connection import printable
from edgewright.devices.prompts import Prompts
from edgewright.devices.ssh.config import Host
from edgewright.errors import EdgeError

_AGENT_SECONDS = 60  # it may be waiting for a touch, or a click
_NO_TERMINAL = "A password can only be typed on a terminal. Add a key with ssh-copy-id."
_UNREADABLE = (OSError, ValueError, UnsupportedAlgorithm, paramiko.SSHException, paramiko.UnknownKeyType)


class Login:
    def __init__(self, transport: paramiko.Transport, host: Host, prompts: Prompts) -> None:
        self._transport, self._host, self._prompts = transport, host, prompts
        self._user = host.get("user")
        self._allowed: list[str] = []  # the methods that the server takes next
        self._hints: list[str] = []

    def run(self) -> None:
        self._attempt(partial(self._transport.auth_none, self._user))
        ways = {
            "publickey": self._by_key,
            "password": self._by_password,
            "keyboard-interactive": self._by_dialogue,
        }
        preferred = self._host.get("preferredauthentications", ",".join(ways)).split(",")
        untried = [way for way in preferred if way in ways]
        while not self._is_over() and (way := next((w for w in untried if w in self._allowed), None)):
            untried.remove(way)
            ways[way]()
        if not self._transport.is_authenticated():
            hints = (
                " ".join(dict.fromkeys(self._hints)) or "Check the user name, or add a key with ssh-copy-id."
            )
            raise EdgeError(
                f"{self._host.target} refused the login of user {self._user} "
                f"(it takes {printable(', '.join(self._allowed).encode())}). {hints}"
            )

    def _is_over(self) -> bool:
        return self._transport.is_authenticated() or not self._transport.is_active()

    def _attempt(self, attempt: Callable[[], list[str]]) -> bool:
        """Whether this method is done with: it succeeded, if only as one step of several, or cannot."""
        try:
            self._allowed = attempt() or self._allowed
        except paramiko.BadAuthenticationType as error:
            self._allowed = error.allowed_types
        except (paramiko.SSHException, EOFError, OSError):
            if not self._allowed:
                raise
            if not self._transport.is_active() and _NO_TERMINAL not in self._hints:
                self._hints.append("It hung up, as after too many keys: set IdentityFile and IdentitiesOnly.")
            return self._is_over()
        return True

    def _by_key(self) -> None:
        if not self._host.says_yes("pubkeyauthentication"):
            return
        with self._agent() as held:
            for key in self._keys(held):
                self._attempt(partial(self._transport.auth_publickey, self._user, key))
                if self._is_over() or "publickey" not in self._allowed:
                    return

    @contextlib.contextmanager
    def _agent(self) -> Iterator[list[paramiko.AgentKey]]:
        setting = self._host.options.get("identityagent", ["SSH_AUTH_SOCK"])[0]
        address = os.environ.get(setting, "") if setting == "SSH_AUTH_SOCK" else str(self._host.path(setting))
        agent = AgentSSH()
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(_AGENT_SECONDS)
            if address and setting != "none":
                with contextlib.suppress(OSError, paramiko.SSHException):  # ssh also does without it
                    link.connect(address)
                    agent._connect(link)
            for key in agent.get_keys():
                key.inner_key = None  # or paramiko would offer a certificate's bare key in its place
            yield list(agent.get_keys())

    def _keys(self, held: list[paramiko.AgentKey]) -> Iterator[paramiko.PKey]:
        """Servers allow few tries, so the keys that are named for this host go first. Questions go last."""
        files = [self._host.path(text) for text in self._host.options.get("identityfile", [])]
        in_agent = {base64.b64encode(key.blob).decode(): key for key in held}
        locked = []
        for file in files:
            public = [
                word for ending in ("-cert.pub", ".pub", "") for word in _words(Path(f"{file}{ending}"))
            ]
            if named := [in_agent.pop(word) for word in public if word in in_agent]:
                yield from (form for key in named for form in self._with_certificates(key, file))
            elif file.is_file():
                try:
                    yield from self._with_certificates(paramiko.PKey.from_path(file), file)
                except TypeError:  # how `cryptography` says that a key is encrypted
                    locked.append(file)
                except _UNREADABLE:
                    self._hints.append(f"The key {file} cannot be read here: add it to ssh-agent.")
        if not self._host.says_yes("identitiesonly"):
            yield from in_agent.values()
        for file in locked:
            if key := self._unlock(file):
                yield from self._with_certificates(key, file)

    def _with_certificates(self, key: paramiko.PKey, file: Path) -> Iterator[paramiko.PKey]:
        named = [self._host.path(text) for text in self._host.options.get("certificatefile", [])]
        bare = key.asbytes()[4 + len(key.get_name()) :]  # a certificate repeats these fields
        for certificate in (*named, Path(f"{file}-cert.pub")):
            with contextlib.suppress(OSError, ValueError):
                blob = paramiko.PublicBlob.from_file(str(certificate))
                if bare in blob.key_blob and "-cert-" not in key.get_name():
                    yield _presenting(key, blob)
        yield _presenting(key, None)

    def _unlock(self, file: Path) -> paramiko.PKey | None:
        with self._prompts.turn:
            for _ in range(self._tries()):
                if file in self._prompts.unlocked:
                    break
                if not (passphrase := self._prompts.ask(f"Passphrase for {file}: ", secret=True)):
                    self._prompts.unlocked[file] = None
                    break
                with contextlib.suppress(*_UNREADABLE):
                    self._prompts.unlocked[file] = paramiko.PKey.from_path(file, passphrase.encode())
        if not self._prompts.unlocked.get(file):
            self._hints.append(
                f"The key {file} needs its passphrase: add it to ssh-agent, or use a terminal."
            )
        return self._prompts.unlocked.get(file)

    def _tries(self) -> int:
        return 0 if self._host.says_yes("batchmode") else int(self._host.get("numberofpasswordprompts", "3"))

    def _by_password(self) -> None:
        for _ in range(self._tries() if self._host.says_yes("passwordauthentication") else 0):
            question = f"Password of {self._user} on {self._host.alias}: "
            if (password := self._prompts.ask(question, secret=True)) is None:
                self._hints.append(_NO_TERMINAL)
                return
            if self._attempt(partial(self._transport.auth_password, self._user, password, fallback=False)):
                return

    def _by_dialogue(self) -> None:
        def answer(title: str, instructions: str, fields: list[tuple[str, bool]]) -> list[str]:
            answers = []
            for text, echo in fields:
                typed = self._prompts.ask(printable(f"({self._host.alias}) {text}".encode()) + " ", not echo)
                if typed is None:  # an empty answer would count towards locking the account
                    self._hints.append(_NO_TERMINAL)
                    raise EOFError
                answers.append(typed.rstrip("\n"))
            return answers

        for _ in range(self._tries() if self._host.says_yes("kbdinteractiveauthentication") else 0):
            if self._attempt(partial(self._transport.auth_interactive, self._user, answer)):
                return


def _presenting(key: paramiko.PKey, certificate: paramiko.PublicBlob | None) -> paramiko.PKey:
    """A copy, since an unlocked key is shared by connections."""
    if isinstance(key, paramiko.AgentKey):
        twin = paramiko.AgentKey(key.agent, key.blob)
        twin.inner_key = None
    else:
        twin = copy.copy(key)
    twin.public_blob = certificate
    return twin


def _words(file: Path) -> list[str]:
    try:
        return file.read_text(errors="replace").split()[:2]
    except OSError:
        return []
