"""The 32-bit Arm and RISC-V boards, from probing to a deploy on the emulated CPU."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import edgewright as ew
from edgewright.devices.probe import LOADERS, parse_probe
from edgewright.ir import evaluate
from edgewright.targets.boards import board_for, find_board
from small_models import DIGITS, DIGITS_DATA, dense

ARMV6 = "Features\t: half thumb fastmult vfp edsp java tls"
ARMV7 = "Features\t: half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt vfpd32 lpae evtstrm"
VECTORS = "isa\t\t: rv64imafdcv_zicsr_zba_zbb_zbs_zve32f_zve64d"


@pytest.mark.parametrize(
    ("kernel", "arch", "cpuinfo", "tree", "board"),
    [
        ("armv6l", "armhf", f"{ARMV6}\nCPU part\t: 0xb76", "Raspberry Pi Zero W Rev 1.1", "rpi-zero"),
        ("armv7l", "armhf", ARMV7, "Raspberry Pi 4 Model B", "rpi4-32bit"),
        ("aarch64", "armhf", "Features\t: fp asimd crc32", "Raspberry Pi 4 Model B", "rpi4-32bit"),
        ("armv7l", "armhf", ARMV7, "Raspberry Pi Zero 2 W", "armv7"),
        ("armv7l", "armhf", "Features\t: vfp edsp neon vfpv3", "BeagleBone Black", "rpi-zero"),
        ("riscv64", "riscv64", "isa\t\t: rv64imafdc_zba_zbb", "StarFive VisionFive 2 v1.3B", "visionfive2"),
        ("riscv64", "riscv64", VECTORS, "Banana Pi BPI-F3", "bpi-f3"),
        ("riscv64", "riscv64", VECTORS, "Another", "riscv64-v"),
        # Some kernels say "v" of the draft vectors, which are other instructions.
        ("riscv64", "riscv64", "isa\t\t: rv64imafdcvsu", "Another", "riscv64"),
    ],
)
def test_a_probed_device_is_matched(kernel, arch, cpuinfo, tree, board):
    text = f"system: Linux\nkernel: {kernel}\nloader: {LOADERS[arch]}\nglibc 2.36\ntree: {tree}\n{cpuinfo}\n"
    assert board_for(parse_probe(text)).name == board


def require_gcc(board):
    if not shutil.which(program := find_board(board).compile["gcc_prefix"] + "gcc"):
        pytest.skip(f"needs {program}")


@pytest.fixture(scope="module")
def digits():
    return ew.quantize(ew.load(DIGITS), DIGITS_DATA, all_integer=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "toolchain"),
    [
        *((board, "zig") for board in ("rpi4-32bit", "rpi-zero", "visionfive2", "bpi-f3")),
        *((board, "gcc") for board in ("rpi4-32bit", "visionfive2")),
    ],
)
def test_a_deployed_integer_model_gives_the_evaluators_bits(digits, board, toolchain, tmp_path):
    if toolchain == "gcc":
        require_gcc(board)
    package = ew.build(digits, board, toolchain=toolchain)
    with ew.connect("emulator", remote_dir=tmp_path) as device:
        session = device.deploy(package)
        (spec,) = session.inputs
        feed = {spec.name: np.random.default_rng(0).random(spec.shape).astype(spec.dtype)}
        for name, expected in evaluate(digits.graph, feed).items():
            np.testing.assert_array_equal(session.run(feed)[name], expected)


@pytest.mark.slow
def test_a_pi_zeros_release_holds_only_armv6_code(digits):
    """Its emulator is an ARMv7, and would not notice. The linker records the newest that any part needs."""
    package = ew.build(digits, "rpi-zero")
    for name in ("runner", "model.so", "python-call.so"):
        attributes = subprocess.check_output(["readelf", "-A", package.folder / name], text=True)
        assert "Tag_CPU_arch: v6" in attributes and "Tag_FP_arch: VFPv2" in attributes, attributes
        assert "Thumb-2" not in attributes and "NEON" not in attributes, attributes


@pytest.mark.slow
def test_debians_gcc_is_refused_for_a_pi_zero():
    require_gcc("rpi-zero")
    with pytest.raises(ew.InputError, match="links ARMv7 code"):
        ew.build(ew.load(dense()), "rpi-zero", toolchain="gcc")


@pytest.mark.slow
def test_vectors_that_are_too_short_are_refused(digits, tmp_path):
    board, short = find_board("bpi-f3"), find_board("riscv64-v")
    device = ew.connect("emulator", remote_dir=tmp_path, board=replace(board, emulator=short.emulator))
    with device, pytest.raises(ew.EdgeError, match="self-check"):
        device.deploy(ew.build(digits, board))
