import gc
import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

import edgewright as ew
from small_models import DIGITS, assert_close, dense, digit_samples, in_onnxruntime, parse, running_sum

X = np.random.default_rng(1).normal(size=(1, 24)).astype(np.float32)


@pytest.fixture(scope="module")
def packages():
    return [ew.build(ew.load(dense(seed)), threads=2) for seed in (0, 1)]


@pytest.fixture(scope="module")
def digits():
    return ew.build(DIGITS, threads=2)


def misaligned(array):
    raw = np.zeros(array.nbytes + 1, np.uint8)
    view = raw[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


FORMS = {
    "dense": lambda a: {"image": a},
    "bare": lambda a: a,
    "transposed": lambda a: {"image": a.T.copy().T},
    "reversed": lambda a: {"image": a[..., ::-1].copy()[..., ::-1]},
    "spaced": lambda a: {"image": a.repeat(2, -1)[..., ::2]},
    "big-endian": lambda a: {"image": a.astype(">f4")},
    "misaligned": lambda a: {"image": misaligned(a)},
    "read-only": lambda a: {"image": np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape)},
    "lists": lambda a: {"image": a.tolist()},
    "another mapping": lambda a: MappingProxyType({"image": a}),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_array_gives_what_its_dense_copy_does(digits, form):
    image = digit_samples()[0][3]
    assert_close(digits.open().run(form(image)), in_onnxruntime(DIGITS, {"image": image}))


@pytest.mark.slow
def test_torch_tensors(digits):
    import torch

    image = digit_samples()[0][3]
    tensor = torch.tensor(image.T.copy(), requires_grad=True).permute(3, 2, 1, 0)
    assert_close(digits.open().run({"image": tensor}), in_onnxruntime(DIGITS, {"image": image}))
    with pytest.raises(ew.InputError, match="not an array of float32"):
        digits.open().run(tensor.bfloat16())


def test_scalars_and_other_types():
    text = """net (int64 n, bool[2] b, double[2] d) => (int64 m, double[2] e) {
        m = Neg(n) z = Neg(d) e = Where(b, d, z)
    }"""
    session = ew.build(ew.load(parse(text))).open()
    for n in (7, np.int64(7), np.array(7, np.longlong)):
        outputs = session.run({"d": [1, 2.5], "n": n, "b": [True, False]})
        assert {name: array.tolist() for name, array in outputs.items()} == {"m": -7, "e": [1, -2.5]}
    with pytest.raises(ew.InputError, match="must be int64, not float64"):
        session.run({"d": [1, 2.5], "n": 7.5, "b": [True, False]})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": X}, r"named \['x'\]"),
        ({"x": X, "z": X}, r"named \['x'\]"),
        ({}, r"named \['x'\]"),
        ({"x": X[0]}, r"shape \[1, 24\], not \[24\]"),
        ({"x": X[:, :23]}, r"shape \[1, 24\], not \[1, 23\]"),
        ({"x": X.astype(np.float64)}, "float32, not float64"),
        ({"x": X.view(np.int32)}, "float32, not int32"),
        ({"x": "text"}, "float32"),
        ({"x": [[1], [2, 3]]}, "not an array"),
        (None, "float32"),
    ],
)
def test_a_wrong_array_is_refused(packages, inputs, message):
    with pytest.raises(ew.InputError, match=message):
        packages[0].open().run(inputs)


def test_an_index_outside_a_tensor_is_an_error():
    model = parse("net (int64[1] i) => (float[1] y) { y = Gather(t, i) }", t=np.float32([5, 6, 7]))
    session = ew.build(ew.load(model)).open()
    with pytest.raises(ew.InputError, match="index outside"):
        session.run([3])
    assert session.run([2])["y"].item() == 7


def test_results_outlive_the_next_call_and_the_session(packages):
    with packages[0].open() as session:
        run, first = session.run, session.run({"x": X})
        session.run({"x": -X})
    session.close()
    assert_close(first, in_onnxruntime(dense(), {"x": X}))
    for use in (lambda: run({"x": X}), lambda: run(X), session.reset, session.refresh):
        with pytest.raises(ew.EdgeError, match="closed"):
            use()


def test_run_outlives_its_session_and_package_and_then_frees_them():
    def threads():
        return len(list(Path("/proc/self/task").iterdir()))

    package = ew.build(ew.load(dense()), threads=2)
    gc.collect()
    before, folder, run = threads(), package.folder, package.open().run
    del package
    assert not folder.exists()
    assert_close(run({"x": X}), in_onnxruntime(dense(), {"x": X}))
    assert str(folder / "model.so") in Path("/proc/self/maps").read_text()
    del run
    assert str(folder / "model.so") not in Path("/proc/self/maps").read_text()
    assert threads() <= before + 1  # a thread that was joined may still be listed


def test_a_hundred_thousand_calls_do_not_grow_memory(packages):
    def use(count):
        for _ in range(count):
            session.run(feed)
        for _ in range(count // 50):
            session.run(X)
            with pytest.raises(ew.InputError):
                session.run({"x": X[0]})
        gc.collect()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return resident, sys.getallocatedblocks(), [sys.getrefcount(o) for o in (X, feed, X.dtype, dict)]

    session, feed = packages[0].open(), {"x": X}
    before, after = use(1000), use(100_000)
    assert after[0] - before[0] < 1 << 20
    assert after[1] - before[1] < 200
    assert after[2] == before[2]


def test_the_state_carries_on_until_it_is_reset():
    session = ew.build(ew.load(running_sum(), states={"sum": "next"})).open()
    ones = np.ones(4, np.float32)
    assert [session.run(ones)["y"][0] for _ in range(3)] == [-1, -2, -3]
    session.reset()
    assert {name: array.tolist() for name, array in session.run(ones).items()} == {"y": [-1] * 4}


def test_the_gil_is_released(digits):
    """No switch is forced, so this thread gets to go on only if `run` lets go."""
    session, feed, stop, runs = digits.open(), {"image": digit_samples()[0][0]}, [], []

    def work():
        while not stop and len(runs) < 20_000:
            runs.append(session.run(feed))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=work)
        thread.start()
        stop.append(True)
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(runs) < 20_000


def test_threads_share_a_session(digits):
    session, images = digits.open(), digit_samples()[0]
    alone = [session.run({"image": image})["scores"] for image in images]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda image: session.run({"image": image})["scores"], [*images] * 8))
    assert np.array_equal(together, alone * 8)


def test_an_app_moves_to_a_new_release_without_missing_a_request(packages, tmp_path):
    answers = [package.open().run(X)["y"].tobytes() for package in packages]
    stop = threading.Event()
    with ew.connect("local", remote_dir=tmp_path) as device, ThreadPoolExecutor(2) as pool:
        device.deploy(packages[0]).close()
        session = ew.Session(tmp_path / "models/model/current")

        def serve(run):
            seen = set()
            while not stop.is_set():
                seen.add(run({"x": X})["y"].tobytes())
            return seen

        servers = [pool.submit(serve, run) for run in (session.run, lambda feed: session.run(feed))]
        try:
            assert not session.refresh()
            for index in (1, 0, 1):
                device.deploy(packages[index]).close()
                assert session.run(X)["y"].tobytes() == answers[1 - index]
                assert session.refresh()
                assert (session.release, session.run(X)["y"].tobytes()) == (
                    packages[index].release,
                    answers[index],
                )
        finally:
            stop.set()
        assert [server.result() for server in servers] == [set(answers)] * 2


def test_a_broken_release_leaves_the_old_one_running(packages, tmp_path):
    (tmp_path / "current").symlink_to(packages[0].folder)
    session = ew.Session(tmp_path / "current")
    (tmp_path / "current").unlink()
    (tmp_path / "current").symlink_to(tmp_path)
    with pytest.raises(ew.InputError, match="not a whole release"):
        session.refresh()
    assert_close(session.run(X), in_onnxruntime(dense(), {"x": X}))


@pytest.mark.parametrize("file", ["weights.bin", "model.so"])
def test_a_file_from_another_build_is_refused(packages, digits, tmp_path, file):
    for index, other in enumerate((packages[1], digits)):
        folder = shutil.copytree(packages[0].folder, tmp_path / str(index))
        shutil.copy(other.folder / file, folder)
        with pytest.raises(ew.InputError, match=f"{file}.* another build"):
            ew.Session(folder).run(X)


@pytest.mark.parametrize("file", ["weights.bin", "model.so", "python-call.so"])
def test_a_flipped_bit_or_a_cut_is_refused(packages, tmp_path, file):
    folder = shutil.copytree(packages[0].folder, tmp_path / "release")
    whole = (folder / file).read_bytes()
    places = [*range(0, len(whole), len(whole) // 20), len(whole) - 1]
    for content in (whole[:-1], *(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places)):
        (folder / file).write_bytes(content)
        with pytest.raises(ew.InputError, match=f"{file} is damaged"):
            ew.Session(folder)


def test_code_for_another_cpu_is_refused(packages, tmp_path):
    foreign = ew.build(ew.load(dense()), "rpi5" if packages[0].manifest.arch == "x86_64" else "x86-64")
    with pytest.raises(ew.InputError, match="Use --board host"):
        foreign.open()
    with pytest.raises(ew.InputError, match="but this Python is"):
        ew.Session(foreign.folder)
    folder = shutil.copytree(packages[0].folder, tmp_path / "newer")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"features": ["warp_drive"]}))
    with pytest.raises(ew.InputError, match="lacks warp_drive"):
        ew.Session(folder)


def test_a_release_opens_with_only_numpy_and_survives_a_fork(packages, tmp_path):
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / folder.name).symlink_to(folder)
    script = f"""
import os, sys
sys.path[:0] = sys.argv[1:]
from session import Session
Session(sys.argv[1]).close()
session = Session(sys.argv[1])
before = session.run({X.tolist()})["y"].tolist()
if not os.fork():
    os._exit(session.run({X.tolist()})["y"].tolist() != before)
assert os.wait()[1] == 0 and "edgewright" not in sys.modules
print(before)
"""
    command = [sys.executable, "-ISB", "-c", script, packages[0].folder, tmp_path]
    printed = subprocess.check_output(command, timeout=60)
    assert_close({"y": np.float32(json.loads(printed))}, in_onnxruntime(dense(), {"x": X}))
