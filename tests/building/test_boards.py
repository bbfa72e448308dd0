from dataclasses import replace

import pytest

import edgewright as ew
from edgewright.resources import resource
from edgewright.simd import INSTRUCTION_SETS
from edgewright.targets.boards import board_for, find_board, known_boards, require_fit
from edgewright.targets.machines import Machine
from small_models import DIGITS, assert_close, dense, digit_samples, in_onnxruntime

A72 = Machine("aarch64", frozenset({"fp", "asimd", "evtstrm", "crc32", "cpuid"}), 4, 1 << 30)
A76 = replace(A72, features=A72.features | {"atomics", "fphp", "asimdhp", "asimdrdm", "asimddp"})


def test_every_board_has_kernels():
    assert {board.isa for board in known_boards().values()} <= set(INSTRUCTION_SETS)


@pytest.mark.parametrize(
    ("machine", "board"),
    [
        (replace(A76, model="Raspberry Pi 5 Model B Rev 1.0"), "rpi5"),
        (replace(A76, model="Radxa ROCK 5B", cpu_parts=frozenset({"0xd0b", "0xd05"})), "rock5b"),
        (replace(A76, cpu_parts=frozenset({"0xd0b"})), "rpi5"),
        (replace(A72, model="Raspberry Pi Zero 2 W Rev 1.0", cpu_parts=frozenset({"0xd03"})), "rpi-zero2w"),
        (replace(A72, model="Raspberry Pi 400 Rev 1.0"), "rpi4"),
        (A76, "aarch64-dotprod"),
        (A72, "aarch64"),
        (Machine("x86_64", frozenset({"sse2", "avx2"})), "x86-64"),
    ],
)
def test_a_machine_is_matched(machine, board):
    assert board_for(machine).name == board


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        (replace(A72, model="Raspberry Pi 4 Model B"), "lacks asimddp.*--board rpi4"),
        (replace(A76, arch="armhf"), "32-bit"),
        (replace(A76, libc="musl"), "musl"),
        (replace(A76, libc_version=(2, 24)), "2.24 is older"),
        (replace(A76, memory_bytes=64 << 20), "needs 100 MiB"),
    ],
)
def test_a_misfit_is_refused(machine, message):
    board = find_board("rpi5")
    with pytest.raises(ew.InputError, match=message):
        require_fit(machine, "pi", board.name, board.arch, board.features, memory_bytes=100 << 20)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rpi5", "rpi4", "rpi3", "jetson-orin-nano", "aarch64", "aarch64-dotprod"])
def test_a_board_runs_on_its_own_cpu(name, tmp_path):
    package = ew.build(DIGITS, name)
    feed = package.cases()[0][0]
    with ew.connect("emulator", remote_dir=tmp_path) as device:
        assert_close(device.deploy(package).run(feed), in_onnxruntime(DIGITS, feed))


@pytest.mark.slow
def test_a_mac_hosts_release_and_library_compile(tmp_path):
    like = find_board("aarch64-dotprod")
    mac = replace(like, os="macos", compile={**like.compile, "zig_target": "aarch64-macos"})
    package, library = ew.build(DIGITS, mac), ew.export_library(DIGITS, tmp_path / "libdigits.dylib", mac)[0]
    assert b"_digits_weights" in library.read_bytes()
    for path in (library, *(package.folder / name for name in ("runner", "model.so", "python-call.so"))):
        assert path.read_bytes()[:4] == bytes.fromhex("cffaedfe")  # Mach-O


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True])
def test_gcc_and_the_users_own_board_and_toolchain(own, tmp_path):
    board, toolchain = "rpi5", "gcc"
    if own:
        board, toolchain = tmp_path / "mine.toml", tmp_path / "tools.toml"
        board.write_text(resource("boards/rpi4.toml").read_text())
        toolchain.write_text('cc = "aarch64-linux-gnu-gcc {gcc_flags}"\nsysroot = "/"\n')
    package = ew.build(ew.load(dense()), board, toolchain=toolchain)
    assert b"GCC: " in (package.folder / "model.so").read_bytes()
    feed = package.cases()[0][0]
    with ew.connect("emulator", remote_dir=tmp_path, board=board) as device:
        assert_close(device.deploy(package).run(feed), in_onnxruntime(dense(), feed))


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("toolchain", 'cc = "no-such-cc"', "no-such-cc, is missing"),
        ("toolchain", 'cc = "gcc {cpu}"', "needs 'cpu'"),
        ("toolchain", 'cc = "gcc"\nsysroot = "absent"', "not a folder"),
        ("board", resource("boards/rpi4.toml").read_text().replace("cores = 4", "cores = 0"), "at least 1"),
        ("board", resource("boards/rpi4.toml").read_text().replace('"neon"', '"avx2"'), "is for x86_64"),
        ("board", 'arch = "aarch64"', "lacks 'isa'"),
        ("board", 'arhc = "aarch64"', "Did you mean 'arch'"),
        ("board", resource("boards/rpi4.toml").read_text().replace('"neon"', '"sve9"'), "sve9"),
    ],
)
def test_a_bad_file_of_the_users_own(option, text, message, tmp_path):
    (tmp_path / "mine.TOML").write_text(text)
    with pytest.raises(ew.InputError, match=message):
        ew.build(ew.load(dense()), **{option: tmp_path / "mine.TOML"})


def test_a_board_without_caches():
    feed = {"image": digit_samples()[0][0]}
    package = ew.build(DIGITS, replace(find_board("host"), l1_kib=0, l2_kib=0))
    assert_close(package.open().run(feed), in_onnxruntime(DIGITS, feed))
