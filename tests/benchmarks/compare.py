"""Times ONNX models in Edgewright and in its peers, in turn, on this machine, and prints Markdown tables.

Every runtime has a process of its own, which is stopped while another is timed, so that no one's spinning
threads disturb the next. A peer's figure is for the fastest of its forms of the model, whatever its accuracy.
Each figure is the lowest of the rounds' medians.
"""

import argparse
import contextlib
import json
import re
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import edgewright as ew
from edgewright.build.cache import cache_folder
from edgewright.build.peak import peak_package
from edgewright.measure.layers import measure_peak, peak_gmacs
from edgewright.targets.boards import host_board
from edgewright.targets.machines import host_machine
from prepare import Subject

OURS = "edgewright"
PEERS = ["onnxruntime", "openvino", "litert", "emx"]


class Failed(Exception):
    pass


class Runtime:
    """A worker.py, which runs only while it is asked something."""

    def __init__(self, name, python, log):
        self.name, self._log = name, log
        self._command = [python, Path(__file__).with_name("worker.py"), name]
        self._process = None
        self.version = None

    @property
    def running(self):
        return self._process is not None

    def ask(self, method, *arguments):
        if not self.running:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
            self._process = subprocess.Popen(self._command, text=True, bufsize=1, **pipes)
        self._process.send_signal(signal.SIGCONT)
        print(json.dumps([method, arguments]), file=self._process.stdin)
        line = self._process.stdout.readline()
        if not line:
            self.close()
            raise Failed("it crashed")
        self._process.send_signal(signal.SIGSTOP)
        reply = json.loads(line)
        if "error" in reply:
            raise Failed(reply["error"])
        return reply["result"]

    def close(self):
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process = None


def tell(text):
    print(text, file=sys.stderr, flush=True)


def load_fastest(runtime, subject, forms, precision, threads, seconds):
    """Leaves the fastest form loaded, and returns its path and its signal-to-noise ratio."""
    best = None
    for form in map(str, forms):
        try:
            snr = runtime.ask("load", subject.case(), form, precision, threads)
            entry = (runtime.ask("time", form, seconds) if len(forms) > 1 else 0, form, snr)
            best = min(best or entry, entry)
            runtime.ask("unload", best[1])
        except Failed as error:
            tell(f"  {runtime.name} cannot run {Path(form).name}: {error}")
            if best and not runtime.running:
                runtime.ask("load", subject.case(), best[1], precision, threads)
    return best and best[1:]


def race(subject, entries, precision, threads, options):
    """`entries` maps each runtime to its forms."""
    loaded = {}
    for runtime, forms in entries.items():
        if best := load_fastest(runtime, subject, forms, precision, threads, options.seconds):
            loaded[runtime] = best
    times = {runtime: [] for runtime in loaded}
    for _ in range(options.rounds):
        for runtime, (form, _) in loaded.items():
            times[runtime].append(runtime.ask("time", form, options.seconds))
    results = {}
    for runtime, (form, snr) in loaded.items():
        runtime.ask("unload")
        name = "" if runtime.name == OURS else Path(form).stem
        results[runtime.name] = {
            "ms": min(times[runtime]),
            "rounds": times[runtime],
            "form": name,
            "snr_db": snr,
        }
    return results


def measure(subject, ours, peers, options):
    for precision in options.precision:
        if precision == "int8" and not subject.data:
            tell(f"{subject.name}: int8 needs samples in {subject.name}.npz")
            continue
        entries = {}
        for peer in peers:
            try:
                entries[peer], failures = subject.forms(peer, precision)
            except Failed as error:
                failures = {"any form": error}
            for form, reason in failures.items():
                tell(f"  {peer.name} cannot make {form} of {subject.name}: {reason}")
        for threads in options.threads:
            try:
                package = subject.package(precision, threads)
            except ew.EdgeError as error:
                tell(f"  {OURS} cannot build {subject.name} in {precision}: {error}")
                package = None
            if options.prepare:
                continue
            field = {ours: [package.folder] if package else [], **entries}
            results = race(subject, field, precision, threads, options)
            tell(
                f"{subject.name} {precision} x{threads}: "
                + ", ".join(f"{n} {r['ms']:.4g}" for n, r in results.items())
            )
            facts = {"macs": subject.macs, "arena_bytes": package and package.manifest.arena_bytes}
            yield {
                "model": subject.name,
                "precision": precision,
                "threads": threads,
                **facts,
                "results": results,
            }


def measured_peak(threads):
    with ew.connect("local") as device, device.open(peak_package(host_board(), threads, 1 << 20)) as session:
        return measure_peak(session)


def table(rows, peers, gmacs):
    """Milliseconds, and how many times as fast Edgewright is."""
    head = ["Model", "MMAC", "Edgewright", "Of peak", *peers, "vs onnxruntime", "vs fastest"]
    lines, ratios = [head, ["---", *["---:"] * (len(head) - 1)]], [[], []]
    for row in rows:
        times = {name: result["ms"] for name, result in row["results"].items()}
        ours = times.pop(OURS, None)
        against = [
            ours and ms and ms / ours for ms in (times.get("onnxruntime"), min(times.values(), default=None))
        ]
        for kept, ratio in zip(ratios, against, strict=True):
            kept += [ratio] if ratio else []
        share = f"{row['macs'] / ours / 1e6 / gmacs:.0%}" if ours else "-"
        shown = [f"{ms:.3g}" if ms else "-" for ms in (ours, *map(times.get, peers))]
        speed = [f"{ratio:.2f}x" if ratio else "-" for ratio in against]
        lines.append([row["model"], f"{row['macs'] / 1e6:.4g}", shown[0], share, *shown[1:], *speed])
    means = [f"**{statistics.geometric_mean(kept):.2f}x** of {len(kept)}" if kept else "-" for kept in ratios]
    lines.append(["Geometric mean", *[""] * (len(head) - 3), *means])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("| " + " | ".join(map(str.rjust, line, widths)) + " |" for line in lines)


def processor():
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{host_machine().model or (name and name[1]) or host_machine().arch} ({host_board().isa})"


def parse_options():
    def words(text):
        return [word for word in text.split(",") if word]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="holds NAME.onnx with static shapes, and samples in NAME.npz"
    )
    parser.add_argument("--models", type=words, help="default: all, smallest first")
    parser.add_argument("--peers", type=words, default=PEERS, help=f"default: {','.join(PEERS)}")
    parser.add_argument("--precision", type=words, default=["fp32", "int8"], help="default: fp32,int8")
    parser.add_argument("--threads", type=words, default={1, host_board().cores}, help="default: 1 and all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.08, help="for each runtime in each round")
    parser.add_argument("--python", default=sys.executable, help="of the environment that holds the peers")
    parser.add_argument("--prepare", action="store_true", help="only convert, quantize and compile")
    parser.add_argument("--reuse-quantized", action="store_true", help="even if the quantizer has changed")
    parser.add_argument("--json", type=Path, help="also write every figure, form and accuracy here")
    options = parser.parse_args()
    options.threads = sorted(map(int, options.threads))
    paths = {
        path.stem: path for path in sorted(options.folder.glob("*.onnx"), key=lambda p: p.stat().st_size)
    }
    for key, known in (("models", paths), ("peers", PEERS), ("precision", ["fp32", "int8"])):
        if unknown := set(getattr(options, key) or ()) - set(known):
            parser.error(f"--{key} has no {min(unknown)}: choose from {', '.join(known)}")
    if not paths:
        parser.error(f"{options.folder} holds no .onnx files")
    options.paths = [paths[name] for name in options.models or paths]
    return options


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # a stopped worker would not notice our end
    cache_folder().mkdir(parents=True, exist_ok=True)
    rows, peers = [], []
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((cache_folder() / "benchmark.log").open("w"))
        ours, *wanted = (
            stack.enter_context(contextlib.closing(Runtime(name, options.python, log)))
            for name in (OURS, *options.peers)
        )
        for peer in wanted:
            try:
                peer.version = peer.ask("version")
                peers.append(peer)
            except Failed as error:
                tell(f"Leaving out {peer.name}: {error}")
        for path in options.paths:
            try:
                rows += measure(Subject(path, options.reuse_quantized), ours, peers, options)
            except (ew.EdgeError, Failed) as error:
                tell(f"Leaving out {path.name}: {error}")
    if options.prepare:
        return
    peaks = {threads: measured_peak(threads) for threads in options.threads}
    versions = {peer.name: peer.version for peer in peers}
    print(f"{processor()}; {', '.join(map(' '.join, versions.items()))}. Milliseconds for one Python call.")
    for precision in options.precision:
        for threads, peak in peaks.items():
            if chosen := [row for row in rows if (row["precision"], row["threads"]) == (precision, threads)]:
                gmacs = peak_gmacs(peak, precision)
                print(f"\n### {precision}, {threads} thread{'s' * (threads > 1)} (peak {gmacs:.0f} GMAC/s)\n")
                names = [name for name in versions if any(name in row["results"] for row in chosen)]
                print(table(sorted(chosen, key=lambda row: row["macs"]), names, gmacs))
    if options.json:
        options.json.write_text(
            json.dumps({"processor": processor(), "versions": versions, "rows": rows}, indent=1)
        )


if __name__ == "__main__":
    main()
