"""A stand-in for a Raspberry Pi 5: a whole emulated Cortex-A76 machine with busybox, dropbear and a disk.

    with StandIn(folder) as board:
        device = board.connect()

It is put together from Debian's arm64 packages, once, in the user's cache. apt fetches them with lists of its
own, so this machine's architectures and packages stay as they are.
"""

import fcntl
import hashlib
import lzma
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from devices.sshd import Server, public, wait_until

PASSWORD = "a test's pa$$word"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgewright-tests"
_PACKAGES = ["busybox-static", "dropbear-bin", "libstdc++6"]
_MODULES = ["virtio_mmio", "virtio_net", "virtio_blk", "virtio-rng", "crc32c_generic", "ext4"]
_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin:/usr/bin:/usr/sbin:/usr/lib/dropbear
mkdir -p /proc /sys /dev /tmp /root
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod $module; done
mount -t ext4 /dev/vda /root && chmod 700 /root
mkdir -p /root/.ssh; cp /given/authorized_keys /root/.ssh/
echo "root:$(mkpasswd -m md5 < /given/password):0:0::/root:/bin/sh" > /etc/passwd
dropbearconvert openssh dropbear /given/host_key /host_key
ifconfig lo up; ifconfig eth0 10.0.2.15 up
dropbear -r /host_key && echo stand-in ready
exec sleep 1000000
"""


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, timeout=900, **options)
    assert done.returncode == 0, f"{command}: {done.stderr.decode()}"
    return done.stdout


def _archive(folder):
    names = "".join(f"{path.relative_to(folder)}\n" for path in sorted(folder.rglob("*")))
    return _run("cpio", "-o", "-H", "newc", "-R", "0:0", input=names.encode(), cwd=folder)


def _download(work):
    for folder in ("lists/partial", "archives/partial"):
        (work / folder).mkdir(parents=True)
    (work / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State": work,
        "Dir::State::status": work / "status",
        "Dir::Cache": work,
        "Debug::NoLocking": "true",
    }
    apt = [f"-o{key}={value}" for key, value in settings.items()]
    # The machine's hooks would act on its own lists and caches.
    (work / "apt.conf").write_text(
        "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
    )
    apt += ["-c", work / "apt.conf"]
    subprocess.run(["apt-get", *apt, "update"], capture_output=True, timeout=900)  # some sources lack arm64
    kernel = re.search(
        rb"Depends: (linux-image-\S+)", _run("apt-cache", *apt, "depends", "linux-image-arm64")
    )
    _run("apt-get", *apt, "install", "-y", "--download-only", "--no-install-recommends", *_PACKAGES)
    _run("apt-get", *apt, "download", kernel[1].decode(), cwd=work)


def _assemble(work, target):
    root, kernel = work / "root", work / "kernel"
    for name in ("bin", "sbin", "lib"):  # as in Debian, so packages of either layout land in one place
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    for package in work.glob("archives/*.deb"):
        files = _run("dpkg-deb", "--fsys-tarfile", package)
        _run("tar", "-x", "--keep-directory-symlink", "-C", root, input=files)
    for unneeded in ("usr/share", "usr/lib/aarch64-linux-gnu/gconv"):
        shutil.rmtree(root / unneeded)
    _run("dpkg-deb", "-x", next(work.glob("linux-image-*.deb")), kernel)
    available = {path.name.split(".")[0].replace("-", "_"): path for path in kernel.rglob("*.ko*")}
    (root / "modules").mkdir()

    def add(name):
        """After what it needs. One that is not there is part of the kernel."""
        if path := available.pop(name.replace("-", "_"), None):
            module = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
            for needed in re.search(rb"\0depends=([^\0]*)", module)[1].decode().split(","):
                add(needed)
            (root / f"modules/{len([*root.glob('modules/*')]):02}-{name}.ko").write_bytes(module)

    for name in _MODULES:
        add(name)
    (root / "init").write_text(_INIT)
    (root / "init").chmod(0o755)
    (work / "image").mkdir()
    (work / "image/initrd").write_bytes(_archive(root))
    shutil.copyfile(next(kernel.glob("boot/vmlinuz-*")), work / "image/kernel")
    (work / "image").rename(target)


def image():
    """The folder with the kernel and the initramfs."""
    folder = CACHE / f"standin-{hashlib.sha256(repr((_PACKAGES, _MODULES, _INIT)).encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as work:
                _download(Path(work))
                _assemble(Path(work), folder)
    return folder


class StandIn(Server):
    """/root is on the disk. `stop` is a power cut, and `start` boots it again."""

    def __init__(self, folder, alias="pi", cpu="cortex-a76"):
        super().__init__(folder, alias, "root")
        self._cpu, self._disk, self._initrd = cpu, self.folder / "disk", self.folder / "initrd"
        given = self.folder / "overlay/given"
        given.mkdir(parents=True)
        (given / "authorized_keys").write_text(public(self.key) + "\n")
        (given / "password").write_text(f"{PASSWORD}\n")
        shutil.copyfile(self.host_key, given / "host_key")
        self._initrd.write_bytes((image() / "initrd").read_bytes() + _archive(given.parent))
        _run(shutil.which("mke2fs") or "/sbin/mke2fs", "-q", "-t", "ext4", "-b", "4096", self._disk, "512M")

    def start(self):
        console = self.folder / "console"
        console.write_text("")
        options = {
            "-M": "virt",
            "-cpu": self._cpu,
            "-smp": "2",
            "-m": "1024",
            "-display": "none",
            "-serial": f"file:{console}",
            "-kernel": image() / "kernel",
            "-initrd": self._initrd,
            "-append": "console=ttyAMA0 quiet mitigations=off cryptomgr.notests panic=-1",
            "-netdev": f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22",
            "-drive": f"id=disk,if=none,format=raw,cache=unsafe,file={self._disk}",
        }
        devices = ["virtio-net-device,netdev=net", "virtio-blk-device,drive=disk", "virtio-rng-device"]
        words = [word for pair in (*options.items(), *(("-device", d) for d in devices)) for word in pair]
        self.process = subprocess.Popen(["qemu-system-aarch64", "-nodefaults", "-no-reboot", *words])
        wait_until(lambda: b"stand-in ready" in console.read_bytes() or self.process.poll() is not None, 240)
        assert self.process.poll() is None, console.read_text()
        self.configure(ConnectTimeout=60)
