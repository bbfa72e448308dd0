"""Times what lies between the host and a device, against OpenSSH's sshd on 127.0.0.1.

python tests/benchmarks/deploying.py upload | call | fleet | one-by-one | deploy MODEL [BOARD]
"""

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import edgewright as ew
from devices.link import Link
from devices.sshd import Sshd
from devices.standin import StandIn
from devices.toys import EDGE, X, toy

DEVICES, DELAY = 32, 0.01  # seconds each way


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def upload(folder):
    """Both with their login. Ours also checksums, syncs, self-checks and activates."""
    with Sshd(folder, settings="Subsystem sftp internal-sftp") as sshd, Link(sshd.port, 0.005) as link:
        for megabytes, port in ((14, sshd.port), (100, sshd.port), (14, link.port), (100, link.port)):
            sshd.configure(Port=port)
            package, ours, theirs = toy(weights_bytes=megabytes * 10**6), [], []
            scp = ["scp", "-qF", sshd.config, package.folder / "weights.bin", f"board:{sshd.home}/copy"]

            def deploy(package=package):
                with sshd.connect() as device:
                    device.deploy(package).close()

            for _ in range(3):
                shutil.rmtree(sshd.store, ignore_errors=True)
                ours.append(seconds(deploy))
                theirs.append(seconds(lambda scp=scp: subprocess.run(scp, check=True)))
                (sshd.home / "copy").unlink()
            a, b = statistics.median(ours), statistics.median(theirs)
            way = "loopback" if port == sshd.port else "10 ms round trip"
            print(f"{megabytes} MB, {way}: deploy {a:.2f} s, scp {b:.2f} s, {b / a:.0%} of its speed")


def call(folder):
    with Sshd(folder) as sshd:
        for device in (ew.connect("local", remote_dir=folder / "local"), sshd.connect()):
            with device, device.deploy(toy()) as session:
                times = sorted(seconds(lambda: session.run({"x": X})) * 1e3 for _ in range(3000))
            print(f"session.run on {device.name}: median {times[1500]:.3f} ms, p99 {times[2970]:.3f} ms")


@contextlib.contextmanager
def _bench(folder):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(Sshd(folder / f"d{n}", f"d{n}")) for n in range(DEVICES)]
        links = [stack.enter_context(Link(server.port, DELAY)) for server in servers]
        stanzas = (server.stanza(Port=link.port) for server, link in zip(servers, links, strict=True))
        (folder / "config").write_text("".join(stanzas))
        toy(weights_bytes=10**6).save(folder / "toy.edge")
        yield [server.alias for server in servers]


def fleet(folder):
    code = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))\n"
    code += "from edgewright.cli import main; main()"
    with _bench(folder) as names:
        command = [
            sys.executable,
            "-c",
            code,
            "deploy",
            folder / "toy.edge",
            "--ssh-config",
            folder / "config",
        ]
        started = time.perf_counter()
        done = subprocess.run([*command, *(f"--device={n}" for n in names)], capture_output=True, check=True)
        took, peak = time.perf_counter() - started, int(re.search(rb"VmHWM:\s*(\d+)", done.stdout)[1])
    print(f"{DEVICES} devices in one command: {took:.2f} s, at most {peak / 1000:.0f} MB resident")


def one_by_one(folder):
    """In one process, so without the command's start each time."""
    with _bench(folder) as names:
        package, started = ew.Package.load(folder / "toy.edge"), time.perf_counter()
        for name in names:
            with ew.connect(name, ssh_config=folder / "config") as device:
                device.deploy(package).close()
        print(f"{DEVICES} devices one by one: {time.perf_counter() - started:.2f} s")


def deploy(folder, model, board=None):
    """From an empty build cache. With a board, on the emulated machine."""
    environment = os.environ | {"EDGE_CACHE": str(folder / "cache")}
    with (StandIn if board else Sshd)(folder / "device") as server:
        command = [*EDGE, "deploy", model, *server.flags, *(["--board", board] if board else [])]
        for label in ("first", "unchanged", "unchanged"):
            took = seconds(lambda: subprocess.run(command, env=environment, check=True, capture_output=True))
            print(f"{label} deploy: {took:.2f} s")
        if not board:
            with server.connect() as device, device.open(package := ew.build(model)) as session:
                session.run(package.cases()[0][0])
                needed = package.manifest.weights_bytes + package.manifest.arena_bytes
                print(f"resident beyond weights and arena: {(session.peak_memory() - needed) / 1e6:.1f} MB")


if __name__ == "__main__":
    jobs = {job.__name__.replace("_", "-"): job for job in (upload, call, fleet, one_by_one, deploy)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        jobs[sys.argv[1]](Path(scratch), *sys.argv[2:])
