"""onnxruntime, onert and luci behind the runner: on this machine, and on the aarch64 stand-in."""

import importlib.util
import os
import platform
import zipfile
from pathlib import Path

import numpy as np
import pytest

import edgewright as ew
from circle.circle_cases import convolution, make
from circle.real_runtimes import LUCI_LIBRARY, needs_luci
from devices.standin import StandIn
from edgewright.api.verifying import verify
from edgewright.build.runtimes import find_runtime
from edgewright.build.toolchain import compile_c
from edgewright.ir import Graph, evaluate, placeholder
from edgewright.ir import elementwise as e
from edgewright.ir.movement import transpose
from edgewright.targets.boards import find_board

pytestmark = pytest.mark.slow
GUESTS = ["onnxruntime", "onert", pytest.param("luci", marks=needs_luci)]
ARM_LUCI = os.environ.get("EDGE_LUCI_LIBRARY_AARCH64") or (platform.machine() == "aarch64" and LUCI_LIBRARY)
FOREIGN = "x86-64" if platform.machine() == "aarch64" else "rpi5"

# A test double: it has luci's C interface, and misbehaves as it is compiled to.
DOUBLE = r"""
#include <stddef.h>
#include <string.h>
static const char *error = "";
void *Interpreter_new(const void *model, size_t size) { ON_LOAD; return &error; }
void Interpreter_delete(void *handle) {}
void Interpreter_interpret(void *handle) { ON_RUN; }
void Interpreter_writeInputTensor(void *handle, int index, const void *data, size_t size) {}
void Interpreter_readOutputTensor(void *handle, int index, void *data, size_t size) { memset(data, 0, size); }
const char *get_last_error(void) { return error; }
void clear_last_error(void) { error = ""; }
"""


def double(on_load="", on_run="", board="host"):
    source = DOUBLE.replace("ON_LOAD", on_load).replace("ON_RUN", on_run)
    return compile_c({"double.c": source}, find_board(board), "shared")


def small(kind="float32"):
    def build(m):
        return transpose(m.y(e.clip(convolution(m, (1, 9, 8, 4), 6, (3, 3), groups=2), 0)), (0, 3, 1, 2))

    graph, feed = make("small", kind, build)
    return ew.load(graph, name="net"), feed, evaluate(graph, feed)


@pytest.fixture
def local(tmp_path):
    with ew.connect("local", remote_dir=tmp_path / "store") as device:
        yield device


@pytest.mark.parametrize("runtime", GUESTS)
@pytest.mark.parametrize("kind", ["float32", "qint8"])
def test_deploy_run_and_profile(local, runtime, kind):
    model, feed, wanted = small(kind)
    session = local.deploy(ew.build(model, runtime=runtime, threads=2))
    got = session.run(feed)["output 0"].astype(float)
    np.testing.assert_allclose(got, wanted["output 0"], atol=1 if kind == "qint8" else 1e-5)
    report = session.profile(seconds=0.05)
    assert (report.runtime, len(report.thread_sweep)) == (runtime, 2)
    assert min(report.latency_ms["p50"], report.load_ms, report.memory["peak_bytes"]) > 0
    assert sum(layer.macs or 0 for layer in report.layers) == 7 * 6 * 6 * 18 or runtime == "onnxruntime"
    assert report.layers


@pytest.mark.parametrize("runtime", GUESTS[1:])
@pytest.mark.parametrize("case", ["conv, grouped", "arg max", "outputs that no operator writes", "lstm"])
def test_single_steps_give_what_a_run_gives(local, runtime, case):
    graph, feed = make(case, "float32")
    session = local.open(ew.build(ew.load(graph), runtime=runtime))
    session.feed(feed)
    for step in range(len(session.package.steps)):
        session.step(step)
    for index, wanted in enumerate(evaluate(graph, feed).values()):
        got = np.frombuffer(session.read(0, wanted.nbytes, index), wanted.dtype)
        np.testing.assert_allclose(got, wanted.ravel(), atol=1e-5)


@pytest.mark.parametrize("runtime", GUESTS[1:])
def test_verify_names_the_layer_that_diverges(tmp_path, local, runtime):
    def saved(slope):
        x = placeholder([2, 9])
        y = e.sin(e.mul(e.exp(x), slope))
        ew.load(Graph({"x": x}, {"y": y})).save(tmp_path / "net.tflite")
        return ew.load(tmp_path / "net.tflite")

    package = ew.build(saved(2), runtime=runtime)
    layers = verify(package, local, saved(3)).layers
    assert [layer.error > 0.1 for layer in layers] == [False, True, True]


@pytest.mark.parametrize("runtime", GUESTS)
def test_state_is_kept_between_runs(local, runtime):
    total, x, count = placeholder([3]), placeholder([3]), placeholder([], np.int32)
    inputs = {"total": total, 'x "1"\n': x, "count": count}
    outputs = {"more": e.add(count, 1), "y": e.mul(total, e.cast(count, np.float32)), "sum": e.add(total, x)}
    graph = Graph(inputs, outputs, {"count": "more", "total": "sum"})
    session = local.deploy(ew.build(ew.load(graph), runtime=runtime))
    feed = {'x "1"\n': np.float32([1, 2, 3])}
    assert [session.run(feed)["y"].tolist() for _ in range(3)] == [[0, 0, 0], [1, 2, 3], [4, 8, 12]]
    session.reset()
    assert not session.run(feed)["y"].any()


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"on_run": "*(volatile int *)8 = 0"}, "(?i)segmentation|SIGSEGV"),
        ({"on_load": 'error = "Cannot import module."'}, "luci: Cannot import module"),
        ({"on_run": 'error = "Unsupported type."'}, "luci: Unsupported type"),
        ({}, "self-check"),
    ],
)
def test_a_failing_double_of_luci_leaves_the_active_release(local, tmp_path, faults, message):
    model, _, _ = small()
    good = ew.build(model, runtime="onert")
    local.deploy(good).close()
    with pytest.raises(ew.EdgeError, match=message):
        local.deploy(ew.build(model, runtime="luci", library=double(**faults)))
    assert (tmp_path / "store/models/net/current").resolve().name == good.release


def test_luci_is_found_on_the_device_or_the_ways_out_are_named(tmp_path, edge):
    small()[0].save(tmp_path / "net.circle")
    words = ("deploy", "net.circle", "--runtime", "luci")
    message = " ".join(edge(*words, status=1, EDGE_LUCI_LIBRARY="", LD_LIBRARY_PATH="").err.split())
    for part in ("--luci-library", "github.com/Samsung/ONE/releases", "how-to-build", "onert and", "native"):
        assert part in message
    (tmp_path / "libcircle_interpreter_cffi.so").symlink_to(LUCI_LIBRARY or double())
    done = edge(*words, status=0 if LUCI_LIBRARY else 1, EDGE_LUCI_LIBRARY="", LD_LIBRARY_PATH=str(tmp_path))
    assert "no usable" not in done.err


def test_a_wrong_library_is_refused_before_any_push(tmp_path):
    model, _, _ = small()
    (tmp_path / "text.so").write_text("<html>Not found</html>")
    (tmp_path / "cut.so").write_bytes(double().read_bytes()[:900])
    (tmp_path / "cut.whl").write_bytes(b"PK\3\4")
    for library, message in {
        double(board=FOREIGN): f"is built for {find_board(FOREIGN).arch}, but board host is",
        tmp_path / "text.so": "is not a Linux shared library",
        tmp_path / "cut.so": "or it is cut short",
        tmp_path / "cut.whl": "is not a whole wheel",
        tmp_path / "none.so": "does not exist",
        tmp_path: "There is no libcircle_interpreter_cffi.so in",
    }.items():
        with pytest.raises(ew.EdgeError, match=message):
            ew.build(model, runtime="luci", library=library)


def test_what_a_library_needs_is_pushed_with_it(tmp_path):
    """Samsung's own builds of luci are split into several libraries, as onert's is."""
    folder = Path(importlib.util.find_spec("onert").origin).parent
    with zipfile.ZipFile(tmp_path / "onert.whl", "w") as wheel:
        for path in folder.rglob("*.so"):
            wheel.write(path, path.relative_to(folder.parent))
    for given in (tmp_path / "onert.whl", folder, folder / "native/libonert.so"):
        files = find_runtime("onert").library.files(find_board("host"), given, print)
        assert [path.name for path in files] == ["libonert_core.so", "libonert.so", "libbackend_cpu.so"]


@pytest.mark.parametrize("runtime", ["onnxruntime", "onert"])
def test_a_board_with_no_build_is_refused(runtime):
    with pytest.raises(ew.EdgeError, match=f"{runtime} has no published build for riscv64.*--library"):
        ew.build(small()[0], "riscv64", runtime)


def test_a_failed_download_says_how_to_work_offline(tmp_path, monkeypatch):
    for name, value in {"EDGE_CACHE": tmp_path, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(ew.EdgeError, match=r"(?s)Cannot fetch onert==0.1.0.*pip download.*--library PATH"):
        ew.build(small()[0], FOREIGN, "onert")


def test_compare_puts_every_runtime_in_one_table(tmp_path, edge):
    small()[0].save(tmp_path / "net.tflite")
    words = ("profile", "net.tflite", "--compare", "onnxruntime,onert,luci", "--seconds", 0.05, "--json")
    rows = {row["name"]: row for row in edge(*words).json["runtimes"]}
    assert list(rows) == ["native", "onnxruntime", "onert", "luci"]
    if not LUCI_LIBRARY:
        assert "--luci-library" in rows.pop("luci")["failure"]
    for row in rows.values():
        assert min(row["p50_ms"], row["load_ms"], row["peak_bytes"]) > 0
        assert row["error"] < 1e-5
    assert not list((tmp_path / "home").rglob("Microsoft")), "onnxruntime kept telemetry"


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    with StandIn(tmp_path_factory.mktemp("pi")) as board:
        yield board


@pytest.mark.xdist_group("runtimes on the stand-in")
@pytest.mark.parametrize("runtime", ["onnxruntime", "onert", "luci"])
def test_on_a_machine_with_no_python(stand_in, runtime):
    if runtime == "luci" and not ARM_LUCI:
        pytest.skip("EDGE_LUCI_LIBRARY_AARCH64 names no luci library for aarch64")
    library = ARM_LUCI if runtime == "luci" else None
    with stand_in.connect() as device:
        for kind in ("float32", "qint8"):
            model, feed, wanted = small(kind)
            before = device.bytes_sent
            session = device.deploy(ew.build(model, "rpi5", runtime, threads=2, library=library))
            got = session.run(feed)["output 0"].astype(float)
            np.testing.assert_allclose(got, wanted["output 0"], atol=1 if kind == "qint8" else 1e-5)
            assert session.profile(seconds=0.05).latency_ms["p50"] > 0
        assert device.bytes_sent - before < 100_000, "the library went a second time"
