"""The runner's C under the sanitizers, and on the other systems that it must build for."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import edgewright as ew
from devices.toys import X, toy
from edgewright.build.runner import RUNNER_FLAGS, plan_files, runner_sources
from edgewright.devices.connection import Limits
from edgewright.devices.protocol import HEADER, U64, Kind, frame
from edgewright.devices.upload import Activation, Upload
from edgewright.resources import resource

WARNINGS = ["-Wall", "-Wextra", "-Werror"]
EDGES = [0, 1, 2, 16, 63, 64, 65, 128, 129, 200, 201, 1024, 1025, 2**31 - 1, 2**31, 2**32 - 1]


@pytest.mark.slow
def test_the_pool_under_the_thread_sanitizer(tmp_path):
    sources = [Path(__file__).with_name("pool_check.c"), resource("runners/pool.c")]
    flags = ["-O1", "-g", "-fsanitize=thread", "-pthread", f"-I{resource('runners')}", *WARNINGS]
    subprocess.run(["gcc", *flags, *sources, "-o", tmp_path / "check"], check=True)
    # Older sanitizers cannot start under the address randomisation of newer kernels.
    done = subprocess.run(
        ["setarch", os.uname().machine, "-R", tmp_path / "check"], capture_output=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.slow
def test_it_builds_for_macos(tmp_path):
    sources = [*runner_sources("native"), resource("runners/pool.c")]
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-macos", "-g0"]
    subprocess.run([*zig, *RUNNER_FLAGS, *WARNINGS, *sources, "-o", tmp_path / "runner"], check=True)
    assert (tmp_path / "runner").read_bytes()[:4] == b"\xcf\xfa\xed\xfe"


@pytest.mark.parametrize(
    ("dtype", "wanted", "tolerance", "passes"),
    [
        ("f4", [2, -4, 6, 1.25], 0.25, True),
        ("f4", [2, -4, 6, 1.26], 0.25, False),
        ("f4", [2, -4, 6, np.inf], 1e30, False),
        ("f4", [2, -4, 6, np.nan], 1e30, False),
        ("i1", -1, 1, True),
        ("i1", -2, 1, False),
        ("u1", 255, 1, False),
        ("i8", 1, 0, False),
        ("f2", -6e-8, 1e-7, True),
        ("f2", 0.5, 0.4999, False),
        ("f2", 0.5, 0.5, True),
    ],
)
def test_the_self_check_compares_by_type(local, dtype, wanted, tolerance, passes):
    """The model's 16 bytes are read as each type. With one wanted value, they are zero but for that one."""
    expected = np.zeros(16 // np.dtype(dtype).itemsize, dtype)
    expected[-np.size(wanted) :] = wanted
    plan = plan_files(
        [([X if dtype == "f4" else np.zeros(4, "f4")], [expected])], [tolerance], threads=1, arena_bytes=16
    )
    session = local.open(toy(files=plan))
    if passes:
        session.check()
    else:
        with pytest.raises(ew.EdgeError, match="wrong answer"):
            session.check()


def conversations():
    """Every kind of request, in an order that works."""
    package = toy()
    deploy = list(Upload(package, Activation(), Limits(lock=1, check=5)).requests())
    use = [
        frame(Kind.LOAD, 2, 0),
        frame(Kind.FEED, X.tobytes()),
        frame(Kind.RUN, X.tobytes()),
        frame(Kind.TIME, 1, 2, 3, U64(1000)),
        frame(Kind.TIME_STEPS, 2),
        frame(Kind.STEP, 1),
        frame(Kind.READ, 1, U64(4), 8),
        *map(frame, (Kind.RESET, Kind.MEMORY, Kind.READINGS, Kind.REPORT, Kind.CHECK)),
    ]
    other = list(Upload(toy(3), Activation(), Limits(lock=1, check=5)).requests())
    back = [frame(Kind.ROLLBACK, "toy", package.release, 1, 5, 5, "")]
    return [deploy + use, other, back, [deploy[0], deploy[-1], *use], [frame(Kind.REMOVE, "toy", 1)]]


def mutated(frames, seeded):
    frames = list(frames)
    for _ in range(seeded.choice([1, 1, 2, 4])):
        index = seeded.randrange(len(frames))
        data = bytearray(frames[index])
        at = seeded.randrange(min(len(data), seeded.choice([12, 40, 800])))
        match seeded.randrange(7):
            case 0:
                data[at] = seeded.randrange(256)
            case 1:
                data[at // 4 * 4 : at // 4 * 4 + 4] = seeded.choice(EDGES).to_bytes(4, "little")
            case 2:
                data[at : at + 4] = seeded.choice(EDGES).to_bytes(4, "little")
            case 3:
                data[at : at + 1] = seeded.choice([b"/../", b"\0", b"%n", b"a" * 300])
            case 4:
                del data[at + 1 :]
            case 5:
                data[3:4] = [seeded.choice(list(Kind))]
            case 6:
                frames.insert(seeded.randrange(len(frames)), frames[index])
                continue
        if len(data) >= HEADER.size and seeded.random() < 0.7:  # so that the damage gets past the framing
            data[4:8] = (len(data) - HEADER.size).to_bytes(4, "little")
        frames[index] = bytes(data)
    return frames


@pytest.mark.slow
def test_malformed_frames_never_crash_it(tmp_path):
    """FUZZ_CASES sets how many are tried."""
    runner, store = tmp_path / "runner", tmp_path / "inside/store"
    store.mkdir(parents=True)
    flags = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", *WARNINGS]
    flags.append("-DEDGE_PLAIN_SHA256")  # the other tests use the CPU's own instructions
    subprocess.run(
        ["gcc", *RUNNER_FLAGS, *flags, *runner_sources("native"), "-o", runner, "-ldl"], check=True
    )
    command = [shutil.which("setarch"), os.uname().machine, "-R", runner, store]

    def answer(frames):
        """The runner ends by itself: at an error, at the end of the frames, or soon after the hang-up."""
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(command, cwd=store, env={"PATH": "/nowhere"}, **pipes) as process:
            output, errors = process.communicate(b"".join(frames), timeout=60)
        assert process.returncode in (0, 1, 2, 3) and not errors, errors.decode(errors="replace")
        return process.returncode, output

    valid, seeded, statuses = conversations(), random.Random(7), set()
    for frames in valid:
        (tmp_path / "frames").write_bytes(b"".join(frames))
        with (tmp_path / "frames").open("rb") as file:  # a file never hangs up, so all of it is answered
            done = subprocess.run(command, stdin=file, capture_output=True)
        assert done.returncode == 0 and b"EW\x01\x03" not in done.stdout and not done.stderr
    for case in range(int(os.environ.get("FUZZ_CASES", 250))):
        if case % 25 == 0:
            answer(valid[0]), answer(valid[1])
        statuses.add(answer(mutated(seeded.choices(valid, [5, 1, 2, 5, 0.3])[0], seeded))[0])
    assert statuses >= {0, 1, 2}
    assert list(store.parent.iterdir()) == [store]
