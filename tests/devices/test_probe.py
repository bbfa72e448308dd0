"""Probes of systems that cannot be started here, written as their shells would print them."""

import pytest

import edgewright as ew
from devices.toys import toy
from edgewright.devices.probe import parse_probe
from edgewright.targets.boards import board_for
from edgewright.targets.machines import host_machine

A72 = "fp asimd evtstrm crc32 cpuid"
A76 = f"{A72} atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"
GLIBC = "loader: /lib/ld-linux-aarch64.so.1\nglibc 2.36"


def machine(system=GLIBC, cores=(A76,) * 4, part="0xd0b", tree="", memory_kib=4_000_000):
    cpuinfo = "".join(
        f"processor\t: {n}\nFeatures\t: {f}\nCPU part\t: {part}\n\n" for n, f in enumerate(cores)
    )
    head = f"system: Linux\nkernel: aarch64\n{system}\ncores: \ntree: {tree}\nMemTotal:  {memory_kib} kB\n"
    return parse_probe(head + cpuinfo)


def test_the_probe_of_this_machine_over_ssh_agrees_with_python(sshd):
    with sshd.connect() as device:
        assert device.facts == host_machine()


def test_boards_are_recognised():
    assert board_for(machine(tree="Raspberry Pi 5 Model B Rev 1.0")).name == "rpi5"
    assert board_for(machine(tree="Radxa ROCK 5B")).name == "rock5b"
    assert machine().cores == 4


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"cores": [A72], "part": "0xd08"}, "lacks .*asimddp.* --board rpi4"),
        ({"cores": [A76, A72], "part": "0xd08"}, "lacks .*asimddp"),
        ({"system": "loader: /lib/ld-linux-armhf.so.3\nglibc 2.36"}, "32-bit"),
        ({"system": "loader: /lib/ld-musl-aarch64.so.1\nloader: /lib/ld-linux-aarch64.so.1"}, "musl"),
        (
            {"system": "loader: /lib/ld-linux-aarch64.so.1\nGNU C Library stable release version 2.27."},
            "2.27",
        ),
        ({"memory_kib": 512}, "MiB"),
    ],
)
def test_a_mismatch_is_named(facts, cause):
    with pytest.raises(ew.InputError, match=cause):
        toy(board="rpi5", weights_bytes=1 << 20).require_fit(machine(**facts), "pi")
