"""OpenSSH's own server on 127.0.0.1, with keys, a configuration and a home folder of its own.

with Sshd(folder) as server:
    device = server.connect()  # or: edge deploy ... *server.flags
"""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import edgewright as ew


def make_key(path, kind="ed25519", passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-a", "1", "-f", path], check=True)
    return Path(path)


def public(key):
    return " ".join(Path(f"{key}.pub").read_text().split()[:2])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)


class Server:
    """What a client needs to reach a test server, and nothing of the user's own SSH files."""

    def __init__(self, folder, alias, user):
        self.folder, self.alias, self.user = Path(folder), alias, user
        self.folder.mkdir(parents=True, exist_ok=True)
        self.host_key, self.key = make_key(self.folder / "host_key"), make_key(self.folder / "key")
        self.known_hosts, self.config = self.folder / "known_hosts", self.folder / "ssh_config"
        self.known_hosts.write_text(f"{alias} {public(self.host_key)}\n")
        self.flags = ["--device", alias, "--ssh-config", str(self.config)]
        self.port, self.process = free_port(), None

    def stanza(self, **changes):
        """Its part of an ssh_config. A change to None leaves an option out."""
        options = {
            "HostName": "127.0.0.1",
            "Port": self.port,
            "User": self.user,
            "IdentityFile": f'"{self.key}"',
            "IdentityAgent": "none",
            "HostKeyAlias": self.alias,
            "UserKnownHostsFile": f'"{self.known_hosts}"',
            "GlobalKnownHostsFile": "/dev/null",
        }
        lines = [f"  {key} {value}\n" for key, value in (options | changes).items() if value is not None]
        return f"Host {self.alias}\n{''.join(lines)}"

    def configure(self, **changes):
        self.config.write_text(self.stanza(**changes))

    def connect(self, **options):
        return ew.connect(self.alias, ssh_config=self.config, **options)

    def ssh(self, command, check=True, **options):
        """Runs a command through OpenSSH's client."""
        words = ["ssh", "-F", self.config, "-o", "BatchMode=yes", self.alias, command]
        options.setdefault("input", b"")
        done = subprocess.run(words, capture_output=True, timeout=120, **options)
        assert not check or done.returncode == 0, done.stderr
        return done

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()


class Sshd(Server):
    """It has no SFTP, unless `settings` adds it. With `private_mounts`, what a login mounts is its own."""

    def __init__(self, folder, alias="board", settings="", environment="", private_mounts=False):
        super().__init__(folder, alias, getpass.getuser())
        self.home, self.authorized = self.folder / "home", self.folder / "authorized_keys"
        self.store = self.home / ".edgewright"
        self.home.mkdir()
        self.authorized.write_text(public(self.key) + "\n")
        self.settings, self._environment = settings, environment
        self._wrapper = ["unshare", "--mount"] if private_mounts else []

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "these tests need sshd: run tests/run, or install openssh-server"
        config, log = self.folder / "sshd_config", self.folder / "sshd.log"
        for _ in range(5):  # another test may take the port first
            config.write_text(
                f'ListenAddress 127.0.0.1:{self.port}\nHostKey "{self.host_key}"\n{self.settings}\n'
                f'AuthorizedKeysFile "{self.authorized}"\nSetEnv "HOME={self.home}" {self._environment}\n'
                "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nMaxStartups 100\n"
                "KbdInteractiveAuthentication no\nPermitUserRC no\n"
            )
            log.write_text("")
            self.process = subprocess.Popen([*self._wrapper, program, "-D", "-f", config, "-E", log])
            wait_until(lambda: "listening" in log.read_text() or self.process.poll() is not None)
            if self.process.poll() is None:
                return self.configure()
            self.port = free_port()
        raise AssertionError(log.read_text())


def processes_in(folder):
    """The ids of those whose command line names the folder."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.fsencode(folder) in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
    return found
