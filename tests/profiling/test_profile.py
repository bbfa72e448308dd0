import json
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import edgewright as ew
from browser import open_in_browser
from edgewright.devices.remote import Reading
from edgewright.measure.conditions import assess
from edgewright.measure.limits import breaches
from small_models import DIGITS, DIGITS_DATA, dense

NASTY = '</title></td><script>document.write("run")</script><img src=x>&amp;"'


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    with ew.connect("local", remote_dir=tmp_path_factory.mktemp("device")) as device:
        yield device


@pytest.fixture(scope="module")
def profile(device):
    proto = onnx.load(DIGITS)
    proto.graph.node[0].name = NASTY
    model = ew.load(proto, name="<b>digits")
    return ew.profile(ew.build(model, threads=2), device, model, DIGITS_DATA, seconds=0.1)


def test_what_a_profile_holds(profile):
    latency = profile.latency_ms
    assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    assert profile.runs >= 20
    assert min(profile.load_ms, profile.first_ms) > 0
    assert profile.memory["peak_bytes"] > profile.memory["weights_bytes"] + profile.memory["arena_bytes"]
    assert [step["threads"] for step in profile.thread_sweep] == [1, 2]
    (reference,) = profile.references
    assert reference.name == "onnxruntime"
    assert reference.ratio == pytest.approx(reference.p50_ms / latency["p50"])
    assert 0 <= reference.error < 1e-4
    assert profile.peak_measured


def test_layers_cover_the_source_model(profile):
    proto = onnx.load(DIGITS)
    products = {node.name for node in proto.graph.node[1:] if node.op_type in ("Conv", "Gemm")}
    assert {name for layer in profile.layers for name in layer.sources} >= {NASTY, *products}
    by_hand = 14 * 14 * 16 * 9 + 7 * 7 * (32 * 16 * 9 + 32 * 9 + 64 * 32 + 64 * 9 + 64 * 64) + 64 * 10
    assert sum(layer.macs for layer in profile.layers) == profile.macs == by_hand
    assert sum(layer.share for layer in profile.layers) == pytest.approx(1)
    assert all(layer.roofline > 0 and layer.bound for layer in profile.layers if layer.macs)
    assert profile.layers[-1].snr_db > 80


def test_a_saved_profile_comes_back(profile, tmp_path):
    profile.save(tmp_path / "p.json")
    assert ew.Profile.load(tmp_path / "p.json") == profile
    (tmp_path / "p.json").write_text(json.dumps(profile.to_json() | {"format": 2}))
    with pytest.raises(ew.InputError, match="newer"):
        ew.Profile.load(tmp_path / "p.json")


def test_the_trace_nests_its_layers_in_turn(profile, tmp_path):
    profile.save_trace(tmp_path / "t.json")
    whole, *layers = (
        e for e in json.loads((tmp_path / "t.json").read_text())["traceEvents"] if e["ph"] == "X"
    )
    assert [event["name"] for event in layers] == [layer.name for layer in profile.layers]
    ends = [event["ts"] + event["dur"] for event in layers]
    assert all(
        end <= start for end, start in zip(ends, [*(e["ts"] for e in layers[1:]), whole["dur"]], strict=True)
    )


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.slow
def test_the_report_in_a_browser(profile, tmp_path):
    profile.save_report(tmp_path / "report.html")
    page = Page(open_in_browser(tmp_path / "report.html", tmp_path / "page.png", (1250, 1500)))
    assert not {"script", "img", "b", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert any(text.startswith(NASTY) for text in page.texts)
    assert {"Latency", "Runtimes", "Roofline", "Arena over time", "Error by layer", "Layers"} <= set(
        page.texts
    )
    assert page.tags.count("svg") == 4
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"))
    assert (pixels == (0x25, 0x63, 0xC9)).all(axis=-1).mean() > 0.01  # the charts' bars


def test_a_sessions_own_profile(device):
    with device.deploy(ew.build(ew.load(dense()))) as session:
        assert session.profile(seconds=0.02).macs == 24 * 32 + 32 * 16 + 16 * 8


@pytest.mark.slow
def test_an_emulated_int8_profile_says_so_everywhere(edge_here, tmp_path):
    options = [DIGITS, "--board", "rpi5", "--precision", "int8", "--data", DIGITS_DATA, "--seconds", 0.05]
    shown = edge_here("profile", *options, "--report", "r.html", "--save", "p.json", "--trace", "t.json").out
    saved = json.loads((tmp_path / "p.json").read_text())
    assert (saved["emulated"], saved["instructions"], saved["precision"]) == (True, None, "int8")
    assert saved["references"][0]["ratio"] is None
    assert all(layer["roofline"] is None for layer in saved["layers"])
    assert 15 < saved["layers"][-1]["snr_db"] < 80
    for text in (shown, *((tmp_path / name).read_text() for name in ("r.html", "t.json"))):
        assert "(emulated)" in text
    assert "Quantization error" in (tmp_path / "r.html").read_text()
    assert "emulator cannot show" in edge_here("profile", *options, "--max-latency", 1e9, status=1).err


@pytest.mark.slow
def test_onnxruntime_on_the_device_by_layer_and_beside_ours(edge_here):
    found = edge_here(
        "profile", DIGITS, "--runtime", "onnxruntime", "--compare", "native", "--seconds", 0.05, "--json"
    ).json
    assert [row["name"] for row in found["runtimes"]] == ["onnxruntime", "native"]
    assert all(row["p50_ms"] > 0 and row["error"] < 1e-4 for row in found["runtimes"])
    names = {node.name for node in onnx.load(DIGITS).graph.node if node.op_type == "Conv"}
    assert {layer["name"] for layer in found["layers"] if "Conv" in layer["kernel"]} == names


def test_budgets_in_flags_and_in_the_config(edge_here):
    Path("edge.toml").write_text(
        f'model = "{DIGITS}"\nthreads = 1\n[limits]\nlatency_ms = 1e-6\nmemory_mb = 0.01\n'
    )
    failed = edge_here("profile", "--seconds", 0.01, "--max-error", 1e-12, "--json", status=1).json
    for word, line in zip(("latency", "memory", "error"), failed["breaches"], strict=True):
        assert word in line
    edge_here("profile", "--seconds", 0.01, "--max-latency", 1e6, "--max-memory", 1e6, "--save", "p.json")
    quick = json.loads(Path("p.json").read_text())
    quick["latency_ms"]["p50"] = 1e-6
    Path("p.json").write_text(json.dumps(quick))
    options = [
        "--seconds",
        0.01,
        "--max-latency",
        1e6,
        "--max-memory",
        1e6,
        "--baseline",
        "p.json",
        "--save",
        "p.json",
    ]
    assert "rose by" in edge_here("profile", *options, status=1).err
    assert json.loads(Path("p.json").read_text()) == quick


def test_regressions(profile):
    def slower(factor):
        return replace(profile, latency_ms={"p50": profile.latency_ms["p50"] * factor})

    assert breaches(slower(1.09), profile) == breaches(slower(1.3), profile, slowdown=40) == []
    assert "rose by 11%" in breaches(slower(1.11), profile)[0]
    assert "grew" in breaches(replace(profile, memory=profile.memory | {"arena_bytes": 1 << 20}), profile)[0]
    assert "error grew" in breaches(replace(profile, verification={"error": 0.01}), profile)[0]
    with pytest.raises(ew.InputError, match="threads"):
        breaches(replace(profile, threads=7), profile)


def test_a_throttled_board_shows_in_the_profile(edge_here, tmp_path, monkeypatch):
    files = {
        "class/thermal/thermal_zone0/temp": "84500",
        "devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "1200000",
        "devices/system/cpu/cpufreq/policy0/scaling_governor": "ondemand",
        "devices/platform/soc/soc:firmware/get_throttled": "50005",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setenv("EDGEWRIGHT_SYSFS", str(tmp_path))
    shown = edge_here("profile", DIGITS, "--seconds", 0.01).out
    assert "1200 MHz, governor ondemand, throttled=0x50005" in shown
    for reason in (
        "the board reported under-voltage",
        "the board reported throttling",
        "the chip reached 84",
    ):
        assert f"Disturbed run: {reason}" in shown


STEADY = np.ones(40)
CALM = Reading(0, 50.0, 2400.0, "ondemand", 0)


@pytest.mark.parametrize(
    ("times", "first", "last", "reason"),
    [
        (STEADY, CALM, CALM, None),
        (STEADY, replace(CALM, throttled=0x50000), replace(CALM, throttled=0x50000), None),
        (STEADY, CALM, replace(CALM, mhz=1200.0), "between 1200 and 2400 MHz"),
        (STEADY, CALM, replace(CALM, throttled=0x10001), "under-voltage"),
        (STEADY, CALM, replace(CALM, throttled=0x40000), "throttling"),
        (STEADY, CALM, replace(CALM, celsius=84.0), "84 °C"),
        (np.repeat([1.0, 2.0], 20), CALM, CALM, "2.00 times as long"),
        (np.tile([1.0, 1.0, 1.0, 1.0, 3.0], 8), CALM, CALM, "something else was running"),
    ],
)
def test_a_disturbed_run_is_marked(times, first, last, reason):
    found = assess(times, [first, last], emulated=False).disturbances
    assert [reason in line for line in found] == ([True] if reason else [])


def test_stalls_and_a_median_far_above_the_layers_are_marked():
    stalls = np.tile([*np.ones(19), 20], 4)
    assert "stalls" in assess(stalls, [], emulated=False).disturbances[0]
    assert "3.0 times the sum" in assess(3 * STEADY, [], False, layers_ms=1).disturbances[0]
    assert assess(STEADY, [], False, layers_ms=0.9).disturbances == []


def test_a_small_model_stops_early_unless_the_seconds_are_given(device):
    with device.open(ew.build(ew.load(dense()), threads=1)) as session:
        assert session.profile(details=False).runs <= 20_000
        asked = session.profile(seconds=0.2, details=False)
    assert asked.runs * asked.latency_ms["mean"] >= 199.9
